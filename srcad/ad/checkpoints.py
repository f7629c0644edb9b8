"""The operations between two checkpoint markers, which the reverse sweep runs a second time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from srcad import ops
from srcad.ad.cotangents import is_true_view
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value, free_values, operands, walk
from srcad.ir.primitive import Effect
from srcad.ir.types import ListOf


class Segment:
    """The tail of `preceding`, from the marker that the next one closes."""

    def __init__(self, preceding: Sequence[Op], storage: Storage) -> None:
        self._storage = storage
        self.begin, depth = len(preceding), 1
        while depth:
            self.begin -= 1
            marker = preceding[self.begin].primitive
            if isinstance(marker, ops.Checkpoint):
                depth += -1 if marker.begins else 1
        own = preceding[self.begin + 1 :]
        self._ops = [*_view_chains(free_values(own)), *own]
        self.outer = free_values(self._ops)
        self.made = [value for op in own for value in op.results]
        written = {group for op in own for group in storage.writes(op)}
        self.overwritten = [v for v in self.outer if v.is_array and storage.find(v) in written]

    def can_repeat(
        self,
        outputs: Sequence[Value],
        is_tracked: Callable[[Value], bool],
        is_active: Callable[[Value], bool],
    ) -> bool:
        """A random draw cannot run twice, and copies would not alias as the originals might."""
        inside = set(walk(self._ops))
        used_inside = {value for op in inside for value in operands(op)}
        if any(op.effect.is_observable and not used_inside.isdisjoint(op.results) for op in inside):
            return False
        if any(op.effect is Effect.OPAQUE and op.primitive.written(op) for op in inside):
            return False
        is_changeable = any(op.effect is Effect.OPAQUE for op in self._storage.start)
        if is_changeable and any(map(ops.is_snapshot, inside)):
            return False
        later = {v for op in self._storage.start if op not in inside for v in operands(op)}
        leaving = [value for value in self.made if value in later or value in outputs]
        for value in [*self.outer, *leaving]:
            if isinstance(value.type, ListOf) and (is_active(value) or self._changes(value)):
                return False
            if value.is_array and not self._storage.by_value(value):
                return False
        return all(is_tracked(value) for value in leaving if is_active(value))

    def _changes(self, value: Value) -> bool:
        return self._storage.overwritten_after(value, self._ops[-1]) or any(
            self._storage.find(value) in self._storage.writes(op) for op in self._ops
        )

    def repeat(self, variables: Sequence[Value]) -> tuple[Block, dict[Value, Value]]:
        """The segment again, without its printing, and on copies of what it takes from outside."""
        with builder.building() as block:
            copies = {v: ops.variable(v) for v in self.outer if v.is_array or v in variables}
            builder.clone(self._ops, copies)
        drop_effects(block)
        return block, copies


def _view_chains(values: Sequence[Value]) -> list[Op]:
    chains: dict[Op, None] = {}

    def visit(value: Value) -> None:
        if value.op is not None and is_true_view(value.op):
            visit(value.op.args[0])
            chains[value.op] = None

    for value in values:
        visit(value)
    return list(chains)


def drop_effects(block: Block) -> None:
    block.ops = [op for op in block.ops if not op.effect.is_observable]
    for op in block.ops:
        for region in op.regions:
            drop_effects(region)
