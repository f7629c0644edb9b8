"""Removes what no result, effect or error of the user's depends on. Unread tapes die here."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from srcad import ops
from srcad.analysis.storage import Storage, StorageClass, is_memory
from srcad.ir.nodes import Block, Op, Value, is_const
from srcad.passes.rewriting import remove, users_of


def remove_dead_code(block: Block, keep: Sequence[Value] = ()) -> None:
    _Liveness(block, keep).sweep(block)


def remove_safe_reads(block: Block) -> None:
    """Drops an unused `x[i]` whose `i` runs over `range(len(x))`, so that it cannot raise."""
    users = users_of(block)
    for loop in [ops.LoopParts(op) for op in block.walk() if op.is_a(ops.Loop)]:
        for op in users[loop.index]:
            if op is not None and _reads_row_of_turn(op, loop) and not users[op.result]:
                remove(op)


def _reads_row_of_turn(op: Op, loop: ops.LoopParts) -> bool:
    length = loop.stop.op
    if length is None or length.primitive != ops.Dim(0) or loop.kind == "while":
        return False
    if not (op.is_a(ops.Index) and is_const(loop.start, 0) and is_const(loop.step, 1)):
        return False
    is_by_row = ops.key_of(op)[0] is loop.index and len(op.args) == 2
    return is_by_row and op.args[0] is length.args[0]


class _Liveness:
    def __init__(self, block: Block, keep: Sequence[Value]) -> None:
        self._storage = Storage.of(block)
        self._ops: set[Op] = set()
        self._values: set[Value] = set()
        self._classes: set[StorageClass] = set()
        self._feeds: dict[Value, list[Value]] = collections.defaultdict(list)
        self._pending: list[Op | Value] = [*block.results, *keep]
        for op in self._storage.start:
            for flow in op.primitive.flows(op):
                self._feeds[flow.target].append(flow.source)
            if self._must_run(op):
                self._pending.append(op)
        while self._pending:
            item = self._pending.pop()
            if isinstance(item, Op):
                self._mark_op(item)
            else:
                self._mark_value(item)

    def _must_run(self, op: Op) -> bool:
        primitive = op.primitive
        if primitive.has_effect(op) or (primitive.may_raise(op) and not op.derived):
            return True
        return not all(map(self._storage.is_local, primitive.written(op)))

    def _mark_op(self, op: Op) -> None:
        if op in self._ops or op not in self._storage.start:
            return
        self._ops.add(op)
        self._pending += op.primitive.needed(op)
        parent = self._storage.parent[op]
        if parent is not None:
            self._pending.append(parent)

    def _mark_value(self, value: Value) -> None:
        if value in self._values:
            return
        self._values.add(value)
        self._pending += self._feeds.get(value, ())
        if value.op is not None:
            self._pending.append(value.op)
        if is_memory(value) and self._storage.find(value) not in self._classes:
            self._classes.add(self._storage.find(value))
            self._pending += self._storage.writers(value)

    def sweep(self, block: Block) -> None:
        block.ops = [op for op in block.ops if op in self._ops]
        for op in block.ops:
            for region in op.regions:
                self.sweep(region)
            op.primitive.trim(op, self._values.__contains__)
