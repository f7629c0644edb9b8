"""Batching rules for branches and loops. Where the lanes part ways, they get masks.

Only arrays of static shape may pass through such places: others could differ in shape from lane
to lane, and are long enough to fill vectors by themselves.
"""

from __future__ import annotations

from collections.abc import Sequence

from srcad import ops
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, as_value, is_const
from srcad.ir.types import BOOL, INT, Array, Scalar, Type
from srcad.lanes.batch import Batch, Unbatchable, any_lane, rule
from srcad.ops import LoopParts


def _type_of(batch: Batch, value: Value) -> Type:
    return batch.widened(value.type) if batch.varies(value) else value.type


def _passed(batch: Batch, source: Value, target: Value) -> Value:
    return batch.wide(source) if batch.varies(target) else batch[source]


def _require_selectable(batch: Batch, values: Sequence[Value]) -> None:
    for value in values:
        if not isinstance(value.type, Scalar | Array) or None in value.dims:
            raise Unbatchable
        if value.is_array and not batch.storage.by_value(value):
            raise Unbatchable


def _truth(batch: Batch, condition: Value) -> Value:
    return ops.cast(batch.wide(condition), BOOL.dtype)


@rule(ops.Branch)
def _branch(batch: Batch, op: Op) -> Sequence[Value]:
    if batch.dependence.diverges(op):
        return _both_sides(batch, op)
    sides = []
    for region in op.regions:
        with builder.building() as side:
            batch.run(region.ops)
            side.results = [_passed(batch, *pair) for pair in zip(region.results, op.results)]
        sides.append(side)
    types = [_type_of(batch, result) for result in op.results]
    return ops.branch(batch[op.args[0]], sides[0], sides[1], types).results


def _both_sides(batch: Batch, op: Op) -> Sequence[Value]:
    _require_selectable(batch, op.results)
    condition = _truth(batch, op.args[0])
    masks = batch.within_mask(condition), batch.within_mask(ops.apply("logical_not", condition))
    then, otherwise = (_side(batch, region, mask) for region, mask in zip(op.regions, masks))
    return [batch.select(condition, *pair) for pair in zip(then, otherwise)]


def _side(batch: Batch, region: Block, mask: Value) -> list[Value]:
    with builder.building() as side, batch.masked(mask):
        batch.run(region.ops)
        side.results = [batch.wide(value) for value in region.results]
        # The other side runs next, and may write to what this one has handed on.
        side.results = [
            ops.copy(new) if batch.dependence.is_written(old) else new
            for old, new in zip(region.results, side.results)
        ]
    if all(map(_is_harmless, region.ops)):
        builder.append(side.ops)
        return side.results
    with builder.building() as skipped:
        skipped.results = [
            ops.zeros(batch.with_lane(ops.shape(value), batch.width), value.dtype)
            for value in region.results
        ]
    types = [value.type for value in skipped.results]
    return ops.branch(any_lane(mask), side, skipped, types).results


def _is_harmless(op: Op) -> bool:
    """Whether it can run even if no lane has come here."""
    if op.is_a(ops.Index) and None not in op.args[0].dims:
        parts = [part for part in ops.key_of(op) if part is not None]
        return all(
            part == slice(None) or (isinstance(part, Const) and -extent <= part.value < extent)
            for part, extent in zip(parts, (n or 0 for n in op.args[0].dims))
        )
    if op.is_a(ops.Elementwise) and not op.result.is_weak and op.result.dtype.kind != "i":
        return len({arg.dims for arg in op.args if arg.ndim}) < 2 and None not in op.result.dims
    return op.is_a(ops.Elementwise, ops.Copy, ops.Pack) and not op.primitive.may_raise(op)


@rule(ops.Loop)
def _loop(batch: Batch, op: Op) -> Sequence[Value]:
    loop = LoopParts(op)
    if batch.dependence.diverges(op):
        return _DivergentLoop(batch, loop).emit()
    initial = [_passed(batch, *pair) for pair in zip(loop.initial, loop.carried)]
    body = _body_like(batch, loop)
    with builder.building(body):
        batch.run(loop.body.ops)
        following = [_passed(batch, *pair) for pair in zip(loop.following, loop.carried)]
        collected = [_passed(batch, *pair) for pair in zip(loop.collected, loop.tapes)]
        body.results = [batch[loop.go_on], *following, *collected]
    types = [_type_of(batch, result) for result in op.results]
    return builder.emit(
        op.primitive, [*batch.uniform(loop.bounds), *initial], types, [body]
    ).results


def _body_like(batch: Batch, loop: LoopParts) -> Block:
    params = [Value(_type_of(batch, param), param.name) for param in loop.body.params]
    batch.values.update(zip(loop.body.params, params))
    return Block(params)


class _DivergentLoop:
    """It runs until its last lane is done. The others keep the values that they ended with."""

    def __init__(self, batch: Batch, loop: LoopParts) -> None:
        _require_selectable(batch, loop.carried)
        self._batch, self._loop = batch, loop
        self._start, self._step = batch.uniform([loop.start, loop.step])
        self._stops_vary = loop.kind != "while" and batch.varies(loop.stop)
        if self._stops_vary and not isinstance(self._step, Const):
            raise Unbatchable
        self._is_rising = not isinstance(self._step, Const) or self._step.value > 0
        # A tape has items that not every lane has made, which only a derivative knows to skip.
        find = batch.storage.find
        measured = {find(op.args[0]) for op in batch.storage.start if op.is_a(ops.ListLength)}
        if not measured.isdisjoint(map(find, loop.tapes)):
            raise Unbatchable

    def emit(self) -> Sequence[Value]:
        batch, loop = self._batch, self._loop
        initial = [batch.wide(value) for value in loop.initial]
        first = self._first_mask()
        stop = any_lane(first) if loop.kind == "while" else self._furthest_stop()
        first_end = ops.broadcast(ops.cast(self._start, INT.dtype), [batch.width])
        body = _body_like(batch, loop)
        index, *carried = body.params
        # It is carried as wide as the numbers beside it, or it would not share their vectors.
        first = ops.cast(first, INT.dtype)
        flags, end = Value(first.type, "going"), Value(first_end.type, "end")
        with builder.building(body):
            going = ops.apply("not_equal", flags, 0)
            active = going & self._is_in_range(index) if self._stops_vary else going
            with batch.masked(active):
                held = [self._kept(*pair) for pair in zip(loop.carried, carried)]
                batch.run(loop.body.ops)
                following = [batch.wide(value) for value in loop.following]
                collected = [_passed(batch, *pair) for pair in zip(loop.collected, loop.tapes)]
            following = [batch.select(active, *pair) for pair in zip(following, held)]
            next_end = ops.where(active, index + self._step, end)
            still, go_on = going, as_value(True)
            if not is_const(loop.go_on, True):
                still = active & _truth(batch, loop.go_on)
                ahead = still & self._is_in_range(index + self._step) if self._stops_vary else still
                go_on = any_lane(ahead)
            body.params += [flags, end]
            body.results = [go_on, *following, ops.cast(still, INT.dtype), next_end, *collected]
        types = [INT, *(param.type for param in body.params[1:])]
        types += [_type_of(batch, tape) for tape in loop.tapes]
        args = [self._start, stop, self._step, *initial, first, first_end]
        _, *results = builder.emit(loop.op.primitive, args, types, [body]).results
        count = len(initial)
        ends = batch.wide(loop.stop) if loop.is_counted else results[count + 1]
        return [ops.cast(ends, INT.dtype), *results[:count], *results[count + 2 :]]

    def _kept(self, carried: Value, found: Value) -> Value:
        return ops.copy(found) if self._batch.dependence.is_written(carried) else found

    def _first_mask(self) -> Value:
        batch, loop = self._batch, self._loop
        if loop.kind == "while":
            return batch.within_mask(_truth(batch, loop.stop))
        return batch.mask or ops.broadcast(BOOL.dtype.type(True), [batch.width])

    def _is_in_range(self, index: Value) -> Value:
        stops = self._batch[self._loop.stop]
        return index < stops if self._is_rising else index > stops

    def _furthest_stop(self) -> Value:
        batch = self._batch
        if not self._stops_vary:
            return batch[self._loop.stop]
        stops = ops.cast(batch[self._loop.stop], INT.dtype)
        if batch.mask is not None:
            stops = ops.where(batch.mask, stops, self._start)
        furthest = ops.reduce("max" if self._is_rising else "min", stops, [0])
        return ops.cast(furthest, INT.dtype, weak=True)
