"""Decides which control flow the host runs, and which mutable scalars live on the device."""

from __future__ import annotations

import enum
import functools

import numpy as np

from srcad_codegen.cuda.commands import TwinCallback
from srcad_codegen.cuda.nests import (
    fits_in_kernel,
    has_wide_loop,
    is_wide,
    nest_of,
    temporaries,
)
from srcad_codegen.cuda.scatters import scatter_target
from srcad_codegen.ir.commands import ListGet
from srcad_codegen.ir.dependence import Name, Summary, summarise
from srcad_codegen.ir.expressions import INT, Apply, Buffer, Expr, Load, Var, leaves
from srcad_codegen.ir.statements import (
    Block,
    Check,
    Command,
    For,
    If,
    Let,
    Statement,
    Store,
    While,
    blocks,
    walk,
)

_NOT_UFUNCS = ("cast", "where")


class Where(enum.Enum):
    HOST = enum.auto()
    KERNEL = enum.auto()
    BY_SIZE = enum.auto()  # in a kernel if the arrays inside it turn out to be small
    BY_ROWS = enum.auto()  # in a kernel unless it turns out to have a few very long rows


class Placement:
    """`remote` holds every cell that a kernel may write, and the values that depend on a kernel.

    `tables` are the arrays that only the host uses, such as a tape of extents.
    """

    def __init__(self, block: Block, rows_in_teams: bool) -> None:
        self.never_on_host = {Where.KERNEL, Where.BY_ROWS} if rows_in_teams else {Where.KERNEL}
        self.remote: set[Name] = set()
        self.tables = {buffer for buffer in temporaries(block) if not is_boxed(buffer.dtype)}
        self.summary = functools.cache(lambda statement: summarise([statement]))
        self._fits = functools.cache(fits_in_kernel)
        self._scatters = functools.cache(scatter_target)
        sizes = None
        while sizes != (len(self.remote), len(self.tables)):
            sizes = len(self.remote), len(self.tables)
            self._visit(block)

    def host_can_compute(self, expr: Expr) -> bool:
        """Whether it could, given the device's scalars."""
        if isinstance(expr, Apply):
            known = expr.op in _NOT_UFUNCS or isinstance(getattr(np, expr.op, None), np.ufunc)
            return known and all(map(self.host_can_compute, expr.operands))
        return not isinstance(expr, Load) or expr.buffer.is_cell or expr.buffer in self.tables

    def needs_device(self, expr: Expr, remote: set[Name]) -> bool:
        names = (leaf.buffer if isinstance(leaf, Load) else leaf for leaf in leaves(expr))
        return not self.host_can_compute(expr) or not remote.isdisjoint(names)

    def where(self, statement: Statement) -> Where:
        """Who runs a loop or a branch that the host has reached."""
        if not self._fits(statement):
            return Where.HOST
        summary = self.summary(statement)
        if self._scatters(statement):
            return Where.KERNEL
        if isinstance(statement, For) and is_wide(statement) and not summary.routines:
            return Where.BY_ROWS if has_wide_loop(nest_of(statement).body) else Where.KERNEL
        wide_inside = any(map(has_wide_loop, blocks(statement)))
        if isinstance(statement, If):
            on_host = wide_inside or self._is_host_branch(statement, summary)
            return Where.HOST if on_host else Where.KERNEL
        return Where.BY_SIZE if wide_inside else Where.KERNEL

    def _is_host_branch(self, branch: If, summary: Summary) -> bool:
        """A branch that the host can decide is still folded into a kernel if it is device work."""
        if self.needs_device(branch.condition, self.remote):
            return False
        if any(place.dtype == INT for place in _written_cells(summary)):
            return True  # likely an extent, which the host will need
        buffers = {name for name in summary.names if isinstance(name, Buffer) and not name.is_cell}
        checks_only = all(isinstance(part, If | Let | Check) for part in walk([branch]))
        return buffers <= self.tables and (checks_only or self.remote.isdisjoint(summary.names))

    def _visit(self, block: Block) -> None:
        for statement in block:
            on_device = True
            match statement:
                case Let(var, value):
                    if on_device := self.needs_device(value, self.remote):
                        self.remote.add(var)
                case Store(buffer, index, value):
                    operands = Load(buffer, index), value
                    on_device = any(self.needs_device(part, self.remote) for part in operands)
                    if on_device and buffer.is_cell:
                        self.remote.add(buffer)
                case Command():
                    self.remote.update(boxed_results(statement))
                case For() | While() | If():
                    where = self.where(statement)
                    if on_device := where is not Where.HOST:
                        self.remote.update(_written_cells(self.summary(statement)))
                    if where not in self.never_on_host:
                        for inner in blocks(statement):
                            self._visit(inner)
                case _:
                    on_device = False
            if on_device and self.tables:
                self.tables.difference_update(self.summary(statement).names)


def _written_cells(summary: Summary) -> list[Buffer]:
    return [place for place in summary.written() if isinstance(place, Buffer) and place.is_cell]


def is_boxed(dtype: str) -> bool:
    """Whether lists and CuPy's functions hold such a scalar as a device array with no axes."""
    return dtype[0] in "fc"


def boxed_results(command: Command) -> list[Var]:
    if not isinstance(command, ListGet | TwinCallback):
        return []
    return [
        result for result in command.results if isinstance(result, Var) and is_boxed(result.dtype)
    ]
