"""Batching rules for the operations that create, rearrange and hold arrays."""

from __future__ import annotations

from collections.abc import Sequence

from srcad import ops
from srcad.analysis.storage import root
from srcad.ir import builder
from srcad.ir.nodes import Op, Value
from srcad.ir.types import BOOL
from srcad.lanes.batch import Batch, Unbatchable, rule
from srcad.ops.indexing import EVERYTHING


@rule(ops.Dim)
def _dim(batch: Batch, op: Op) -> Sequence[Value]:
    return [ops.dim(batch[op.args[0]], batch.axis(op.as_a(ops.Dim).axis))]


@rule(ops.Broadcast)
def _broadcast(batch: Batch, op: Op) -> Sequence[Value]:
    extents = batch.with_lane(batch.uniform(op.args[1:]), batch.width)
    return [ops.broadcast(batch.aligned(op.args[0], op.result.ndim), extents)]


@rule(ops.Copy)
def _copy(batch: Batch, op: Op) -> Sequence[Value]:
    return [ops.copy(batch.wide(op.args[0]))]


@rule(ops.StopGradient)
def _stop_gradient(batch: Batch, op: Op) -> Sequence[Value]:
    return batch.emit(op, [batch.wide(op.args[0])])


@rule(ops.Arange, ops.Literal)
def _constant(batch: Batch, op: Op) -> Sequence[Value]:
    """It varies only because each lane goes on to write to its own."""
    made = builder.repeat(op, batch.uniform(op.args)).result
    extents = batch.with_lane(ops.shape(made), batch.width)
    return [ops.broadcast(batch.line_up(made, False, made.ndim), extents)]


@rule(ops.Transpose)
def _transpose(batch: Batch, op: Op) -> Sequence[Value]:
    axes = [batch.axis(axis) for axis in op.as_a(ops.Transpose).axes]
    lanes = 0 if batch.outermost else len(axes)
    return [ops.transpose(batch[op.args[0]], batch.with_lane(axes, lanes))]


@rule(ops.Reshape, ops.Unbroadcast)
def _to_extents(batch: Batch, op: Op) -> Sequence[Value]:
    source = op.args[0]
    if isinstance(op.primitive, ops.Reshape) and op.primitive.view:
        # What was contiguous for one member is so for all, unless it is a part of each lane.
        is_part = batch.outermost and not _is_whole(source)
        if is_part or root(source) not in batch.contiguous:
            raise Unbatchable
    extents = batch.with_lane(batch.uniform(op.args[1:]), batch.width)
    return batch.emit(op, [batch.wide(source), *extents])


def _is_whole(array: Value) -> bool:
    while array.op is not None and array.op.is_a(ops.Reshape):
        array = array.op.args[0]
    return root(array) is array


@rule(ops.Pack)
def _pack(batch: Batch, op: Op) -> Sequence[Value]:
    items = [ops.cast(batch.wide(item), op.result.dtype) for item in op.args]
    if not batch.outermost:
        return batch.emit(op, items)
    return [ops.concatenate([ops.index(item, [EVERYTHING, None]) for item in items], 1)]


@rule(ops.Require)
def _require(batch: Batch, op: Op) -> Sequence[Value]:
    requirement = op.as_a(ops.Require)
    holds = ops.cast(batch[op.args[0]], BOOL.dtype)
    batch.require(holds, requirement.error, requirement.message)
    return []


@rule(ops.ListNew, ops.ListAppend, ops.ListSet, ops.ListGet, ops.ListPop)
def _list(batch: Batch, op: Op) -> Sequence[Value]:
    """The lanes share a list, and each item has lanes."""
    if batch.mask is not None and op.primitive.written(op):
        raise Unbatchable
    if not op.args:
        return batch.emit(op, [])
    items, *others = op.args
    if not batch.varies(items):
        raise Unbatchable
    kept = [batch.wide(others.pop(0))] if op.is_a(ops.ListAppend, ops.ListSet) else []
    return batch.emit(op, [batch[items], *kept, *batch.uniform(others)])


@rule(ops.ListLength)
def _length(batch: Batch, op: Op) -> Sequence[Value]:
    return [ops.list_len(batch[op.args[0]])]
