"""Removes what no result, effect or error of the user's depends on. Unread tapes die here."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from srcad.analysis.storage import Storage, StorageClass, is_memory
from srcad.ir.nodes import Block, Op, Value
from srcad.ops import Loop


def remove_dead_code(block: Block, keep: Sequence[Value] = ()) -> None:
    _Liveness(block, keep).sweep(block)


class _Liveness:
    def __init__(self, block: Block, keep: Sequence[Value]) -> None:
        self._storage = Storage.of(block)
        self._ops: set[Op] = set()
        self._values: set[Value] = set()
        self._classes: set[StorageClass] = set()
        self._feeds: dict[Value, list[Value]] = collections.defaultdict(list)
        self._pending: list[Op | Value] = [*block.results, *keep]
        for op in self._storage.start:
            self._link_regions(op)
            if self._must_run(op):
                self._pending.append(op)
        while self._pending:
            item = self._pending.pop()
            self._mark_op(item) if isinstance(item, Op) else self._mark_value(item)

    def _must_run(self, op: Op) -> bool:
        primitive = op.primitive
        if primitive.has_effect(op) or (primitive.may_raise(op) and not op.derived):
            return True
        return not all(map(self._storage.is_local, primitive.written(op)))

    def _link_regions(self, op: Op) -> None:
        if op.name != "loop":
            for region in op.regions:
                for result, value in zip(op.results, region.results):
                    self._feeds[result].append(value)
            return
        loop = Loop(op)
        for initial, carried, following, final in zip(
            loop.initial, loop.carried, loop.following, loop.final
        ):
            self._feeds[final].append(carried)
            self._feeds[carried] += [initial, following]
        for tape, value in zip(loop.tapes, loop.collected):
            self._feeds[tape].append(value)

    def _mark_op(self, op: Op) -> None:
        if op in self._ops or op not in self._storage.start:
            return
        self._ops.add(op)
        self._pending += [*op.args[:3], Loop(op).go_on] if op.name == "loop" else op.args
        parent = self._storage.parent[op]
        if parent is not None:
            self._pending.append(parent)
        if op.name == "custom":
            self._pending += op.results  # its rule may read any of them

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
            if op.name == "loop":
                self._trim_loop(Loop(op))
            elif op.regions:
                kept = [k for k, result in enumerate(op.results) if result in self._values]
                op.results = [op.results[k] for k in kept]
                for region in op.regions:
                    region.results = [region.results[k] for k in kept]

    def _trim_loop(self, loop: Loop) -> None:
        slots = [k for k, carried in enumerate(loop.carried) if carried in self._values]
        tapes = [k for k, tape in enumerate(loop.tapes) if tape in self._values]

        def only(values: list[Value], kept: list[int]) -> list[Value]:
            return [values[k] for k in kept]

        loop.op.args[3:] = only(loop.initial, slots)
        loop.body.params[1:] = only(loop.carried, slots)
        loop.body.results[1:] = only(loop.following, slots) + only(loop.collected, tapes)
        loop.op.results[1:] = only(loop.final, slots) + only(loop.tapes, tapes)
