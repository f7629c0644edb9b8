"""Gathers what each turn of a loop computes into arrays with an axis for the turns."""

from __future__ import annotations

from collections.abc import Sequence

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, as_value
from srcad.ir.types import INT
from srcad.lanes.extents import Foresight
from srcad.ops import LoopParts, control
from srcad.ops.indexing import EVERYTHING

_RAGGED = "the members of a batch must all give results of one shape"


def stacked(op: Op, values: Sequence[Value], axes: Sequence[int]) -> list[Value]:
    """`op` is the last operation so far, a loop from 0. `values` are made in its body."""
    loop = LoopParts(op)
    with builder.before(op):
        foresight = Foresight([op])
        shapes = [foresight.shape(value) for value in values]
    unknown = [value for value, shape in zip(values, shapes) if shape is None]
    if unknown and not _may_run_twice(loop):
        return [_from_tape(op, value, axis) for value, axis in zip(values, axes)]
    with builder.before(op):
        probed = _shapes_of_first(loop, unknown) if unknown else {}
        stacks = [
            _stack(probed[value] if shape is None else shape, loop.stop, value, axis)
            for value, shape, axis in zip(values, shapes, axes)
        ]
    with builder.building(loop.body):
        for stack, value, axis in zip(stacks, values, axes):
            if value in probed:
                _require_shape(value, probed[value])
            ops.store(stack, [*[EVERYTHING] * axis, loop.index], value)
    return stacks


def _stack(shape: Sequence[Value], count: Value, like: Value, axis: int) -> Value:
    return ops.zeros([*shape[:axis], count, *shape[axis:]], like.dtype)


def _require_shape(value: Value, shape: Sequence[Value]) -> None:
    for own, wanted in zip(ops.shape(value), shape):
        ops.require(ops.apply("equal", own, wanted), ValueError, _RAGGED)


def _may_run_twice(loop: LoopParts) -> bool:
    storage = Storage.of(loop.body)
    if loop.carried or any(op.effect.is_observable for op in storage.start):
        return False
    return all(storage.is_local(v) for op in storage.start for v in op.primitive.written(op))


def _if_any(count: Value, measuring: Block, likes: Sequence[Value]) -> dict[Value, list[Value]]:
    """The shapes that a block yields the extents of. With no members, unknown extents are 0."""
    empty = Block(results=[Const(0) for _ in measuring.results])
    extents = iter(ops.branch(count > 0, measuring, empty, [INT] * len(empty.results)).results)
    return {v: [next(extents) if n is None else as_value(n) for n in v.dims] for v in likes}


def _unknown_extents(value: Value, like: Value) -> list[Value]:
    return [ops.dim(value, axis) for axis, n in enumerate(like.dims) if n is None]


def _shapes_of_first(loop: LoopParts, values: Sequence[Value]) -> dict[Value, list[Value]]:
    """Runs the first turn ahead of the loop. All that its shapes do not need is dead code."""
    with builder.building() as probe, builder.stamped(loop.op.position, True):
        copies: dict[Value, Value] = {loop.index: Const(0)}
        builder.clone(loop.body.ops, copies)
        probe.results = [n for v in values for n in _unknown_extents(copies.get(v, v), v)]
    for op, original in zip(probe.walk(), loop.body.walk()):
        op.derived = original.derived  # it runs first, so its checks are not repeats
    return _if_any(loop.stop, probe, values)


def _from_tape(op: Op, value: Value, axis: int) -> Value:
    count = LoopParts(op).stop
    with builder.building(LoopParts(op).body):
        kept = ops.copy(value)
    tape = LoopParts(op).collect(kept)
    with builder.building() as measuring:
        measuring.results = _unknown_extents(ops.list_get(tape, 0), value)
    shape = _if_any(count, measuring, [value])[value]
    stack = _stack(shape, count, value, axis)

    def place(member: Value) -> None:
        item = ops.list_get(tape, member)
        _require_shape(item, shape)
        ops.store(stack, [*[EVERYTHING] * axis, member], item)

    control.counted_loop(0, count, place)
    return stack
