"""Lays out temporary arrays so that neighbouring threads touch neighbouring elements."""

from __future__ import annotations

import collections
import dataclasses
import math

from srcad_codegen.cuda.arithmetic import expressions
from srcad_codegen.cuda.nests import is_wide
from srcad_codegen.ir.expressions import Buffer, Index, Load, Var, View, leaves
from srcad_codegen.ir.rewrite import Relocation, Rewriter
from srcad_codegen.ir.statements import Alloc, Block, Command, For, Store, blocks

_SHORT_ROW = 16  # elements; such rows share few sectors, and a gather wants them together


def thread_axes_last(block: Block) -> Block:
    """Moves last the axis that threads run along, such as the members of an ensemble's tape."""
    survey = _Survey()
    survey.visit(block, None)
    rewriter = Rewriter()
    for buffer in survey.temporaries:
        if len(survey.axes[buffer]) != 1 or buffer in survey.fixed:
            continue
        (axis,) = survey.axes[buffer]
        row = [extent.constant for extent in buffer.shape[axis + 1 :]]
        if None in row or math.prod(filter(None, row)) > _SHORT_ROW:
            rewriter.buffers[buffer] = dataclasses.replace(buffer, shape=_last(buffer.shape, axis))
            rewriter.relocations[buffer] = _relocation(buffer, axis)
    return rewriter.block(block) if rewriter.relocations else block


def _last(index: Index, axis: int) -> Index:
    return (*index[:axis], *index[axis + 1 :], index[axis])


def _relocation(buffer: Buffer, axis: int) -> Relocation:
    return lambda index: (buffer, _last(index, axis))


class _Survey:
    def __init__(self) -> None:
        self.temporaries: list[Buffer] = []  # that threads share
        self.fixed: set[Buffer] = set()  # commands see their layout
        self.axes: dict[Buffer, set[int]] = collections.defaultdict(set)

    def visit(self, block: Block, thread: Var | None) -> None:
        """`thread` is the variable of the innermost wide loop around `block`."""
        for statement in block:
            match statement:
                case Alloc(Buffer(space="heap", storage=None) as buffer) if thread is None:
                    self.temporaries.append(buffer)
                case Command(operands=operands):
                    self.fixed.update(view.buffer for view in operands if isinstance(view, View))
                case Store(buffer, index):
                    self.note(Load(buffer, index), thread)
            for expr in expressions(statement):
                for leaf in leaves(expr):
                    if isinstance(leaf, Load):
                        self.note(leaf, thread)
            if isinstance(statement, For) and is_wide(statement):
                self.visit(statement.body, statement.var)
            else:
                for inner in blocks(statement):
                    self.visit(inner, thread)

    def note(self, access: Load, thread: Var | None) -> None:
        for axis, position in enumerate(access.index):
            if thread and position.coefficient(thread):
                self.axes[access.buffer].add(axis)
