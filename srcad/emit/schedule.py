"""Decides which operations fold into expressions, and when each variable's life ends."""

from __future__ import annotations

import collections

from srcad import ops
from srcad.ir.nodes import Block, Const, Op, Value, free_values, operands
from srcad.ops import LoopParts

_LARGEST_EXPRESSION = 12  # operations


def unpacks(op: Op) -> bool:
    return isinstance(op.primitive, ops.Callback) and op.primitive.unpacks


class Schedule:
    def __init__(self, body: Block) -> None:
        self.uses = collections.Counter(value for op in body.walk() for value in operands(op))
        self.uses.update(body.results)
        self.folded: set[Value] = set()
        self.dying: dict[
            Op | Block, set[Value]
        ] = {}  # last read by an operation, or before a block
        self._size: dict[Op, int] = {}
        self._fold_extents(body)
        self._fold(body)
        self._trace_lives(body, set())

    def statements(self, block: Block) -> list[Op]:
        return [op for op in block.ops if not op.results or op.results[0] not in self.folded]

    def reads(self, values: list[Value]) -> set[Value]:
        """The variables behind these values, looking through folded expressions."""
        found: set[Value] = set()
        for value in values:
            if value in self.folded and value.op is not None:
                found |= self.reads(value.op.args)
            elif not isinstance(value, Const):
                found.add(value)
        return found

    def _fold_extents(self, body: Block) -> None:
        """`x.shape[0]` of a parameter reads as well as any name, however often it is used."""
        parameters = set(body.params)
        for op in body.walk():
            if op.is_a(ops.Dim) and op.args[0] in parameters and not op.result.name:
                self.folded.add(op.result)

    def _fold(self, block: Block) -> None:
        """An unnamed value folds into its one use on its line, unless a write comes between."""
        waiting: set[Value] = set()
        for op in block.ops:
            size = 1
            for value in LoopParts(op).bounds if op.is_a(ops.Loop) else op.args:
                maker = value.op
                if value in waiting and maker is not None and self._may_join(maker, op, size):
                    self.folded.add(value)
                    size += self._size[maker]
            self._size[op] = size
            for region in op.regions:
                self._fold(region)
            if op.regions or op.primitive.written(op) or op.primitive.has_effect(op):
                waiting.clear()
            elif len(op.results) == 1 and not unpacks(op):  # that takes a statement
                waiting.update(v for v in op.results if self.uses[v] == 1 and not v.name)

    def _may_join(self, maker: Op, user: Op, size: int) -> bool:
        if user.is_a(ops.Loop) and self.uses[LoopParts(user).end]:
            return False
        lines = [op.position and (op.position.file, op.position.line) for op in (maker, user)]
        same_line = lines[0] == lines[1] or maker.is_a(ops.Dim)
        return same_line and size + self._size[maker] <= _LARGEST_EXPRESSION

    def _trace_lives(self, block: Block, live: set[Value]) -> set[Value]:
        """From what is live after the block, what is live before it."""
        live = live | self.reads(block.results)
        for op in reversed(self.statements(block)):
            live.difference_update(op.results)
            read = self.reads(op.args)
            if op.is_a(ops.Loop):
                (body,) = op.regions
                outer = self.reads(free_values(body.ops, body.results)) - set(body.params)
                if self.uses[LoopParts(op).end]:
                    outer |= self.reads([LoopParts(op).step]) | {body.params[0]}
                inside = self._trace_lives(body, live | outer)
                self.dying[body] = (read | set(body.params)) - inside
                read |= outer - set(body.params)
            elif op.regions:
                entries = [self._trace_lives(region, live) for region in op.regions]
                read = read.union(*entries)
                for region, entry in zip(op.regions, entries):
                    self.dying[region] = read - entry
            self.dying[op] = read - live
            live |= read
        return live
