"""Forward mode: each active operation is followed by the one that computes its tangent.

Tangents mirror the memory of the values: a view of an array has the same view of its tangent.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from srcad import ops
from srcad.ad.curvature import Curvature
from srcad.ad.observers import Observer
from srcad.ad.singularities import Singularities
from srcad.analysis.activity import Activity
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value
from srcad.ir.primitive import Aliasing, ForwardSweep
from srcad.ir.types import fits
from srcad.ops import LoopParts
from srcad.ops.checks import Undone


def push_forward(
    block: Block,
    inputs: Sequence[Value],
    seeds: Sequence[Value],
    outputs: Sequence[Value],
    dense_seeds: bool = True,
    observer: Callable[[Storage, ForwardSweep], Observer] = Curvature,
) -> list[Value]:
    """Append the block's operations and their tangents at the cursor; return those of `outputs`."""
    sweep = Sweep(Storage.of(block), inputs, seeds, outputs, dense_seeds, observer)
    sweep.run(block.ops)
    with builder.stamped(builder.cursor.position, True):
        return [sweep.tangent(value) for value in outputs]


class Sweep:
    def __init__(
        self,
        storage: Storage,
        inputs: Sequence[Value],
        seeds: Sequence[Value],
        outputs: Sequence[Value],
        dense_seeds: bool,
        observer: Callable[[Storage, ForwardSweep], Observer],
    ) -> None:
        self._storage = storage
        self._activity = Activity(storage, inputs, outputs, dense_seeds)
        self._seeds = dict(zip(inputs, seeds))
        self._tangents: dict[Value, Value] = {}
        self.is_active, self.is_masked = self._activity.is_active, self._activity.tangent_is_masked
        singularities = Singularities(storage, self._activity)
        self.settled = singularities.settled
        self._observer = observer(storage, self)

    def tangent(self, value: Value) -> Value:
        return self._tangents.get(value) or ops.zeros_like(value)

    def run(self, forward: Sequence[Op]) -> None:
        for op in forward:
            with builder.stamped(op.position, True):
                self.before(op)
                builder.append([op])
                if op.is_a(ops.Loop):
                    self._loop(op)
                elif op.is_a(ops.Branch):
                    self._branch(op)
                elif op.primitive == Undone(forwards=True):
                    self._spoil(*op.args)
                elif self._activity.touches(op):
                    for result, tangent in zip(op.results, self.plain(op)):
                        self._bind(result, self._observer.revised(op, tangent), op)

    def before(self, op: Op) -> None:
        self._observer.before(op)

    def plain(self, op: Op) -> Sequence[Value]:
        if op.results and op.results[0] in self._seeds:
            return [self._seeds[op.result]]
        reads_active = any(map(self.is_active, op.primitive.inputs(op)))
        if not reads_active and not op.is_a(ops.ListNew, ops.NewTable):
            return [
                ops.zeros_like(result) if self.is_active(result) else result
                for result in op.results
            ]
        if isinstance(op.primitive, ops.Custom) and op.primitive.rule is not None:
            tangents = [self._tangents.get(arg) for arg in op.args]
            masked = any(self.is_masked(arg) for arg in op.args if self.is_active(arg))
            return op.primitive.rule.push_forward(op, tangents, masked)
        return op.primitive.jvp(op, self)

    def _bind(self, value: Value, tangent: Value, op: Op) -> None:
        if not self.is_active(value):
            return
        borrowed = op.is_view or op.aliasing is Aliasing.TAKES_ITEM
        if value.is_array and not borrowed:
            if not fits(tangent.type, value.type):
                tangent = ops.broadcast(tangent, ops.shape(value))
            elif self._storage.is_written(value) or op.is_a(ops.Custom) or value in self._seeds:
                tangent = ops.copy(tangent)  # memory of its own, in C order
        tangent.name = tangent.name or (value.name and f"d_{value.name}")
        self._tangents[value] = tangent

    def _spoil(self, value: Value, flags: Value) -> None:
        assert value.op is not None
        tangent = ops.where(flags, math.nan, self.tangent(value))
        self._bind(value, ops.cast(tangent, value.dtype, value.is_weak), value.op)

    def _region(self, region: Block) -> None:
        forward, region.ops = region.ops, []
        self.run(forward)

    def _loop(self, op: Op) -> None:
        loop = LoopParts(op)
        pairs = enumerate(zip(loop.carried, loop.final))
        slots = [k for k, values in pairs if any(map(self.is_active, values))]
        builder.cursor.block.ops.pop()  # the initial tangents come first
        initial = [self.tangent(loop.initial[k]) for k in slots]
        builder.append([op])
        carried = [Value(loop.carried[k].type, f"d_{loop.carried[k].name}") for k in slots]
        self._tangents.update({loop.carried[k]: param for k, param in zip(slots, carried)})
        with builder.building(loop.body):
            self._region(loop.body)
            following = [self.tangent(loop.following[k]) for k in slots]
            taped = {
                tape: self.tangent(value)
                for value, tape in zip(loop.collected, loop.tapes)
                if self.is_active(tape)
            }
        for k, *parts in zip(slots, initial, carried, following):
            self._tangents[loop.final[k]] = LoopParts(op).carry(*parts)
        for tape, tangent in taped.items():
            self._tangents[tape] = LoopParts(op).collect(tangent)
            self._tangents[tape].type = tape.type

    def _branch(self, op: Op) -> None:
        slots = [k for k, result in enumerate(op.results) if self.is_active(result)]
        for region in op.regions:
            with builder.building(region):
                self._region(region)
                region.results += [self.tangent(region.results[k]) for k in slots]
        for k in slots:
            result = op.results[k]
            self._tangents[result] = op.add_result(result.type, result.name and f"d_{result.name}")
