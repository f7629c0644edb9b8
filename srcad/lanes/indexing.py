"""Batching rules for reads and writes. An index that varies makes them gathers and scatters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from srcad import ops
from srcad.ir.nodes import Const, Op, Value
from srcad.ir.types import INT
from srcad.lanes.batch import Batch, Unbatchable, rule
from srcad.ops.indexing import EVERYTHING

Key = list[Any]


def _translated(batch: Batch, part: Any) -> Any:
    if isinstance(part, slice):
        bounds = (part.start, part.stop, part.step)
        return slice(*(bound and batch.uniform([bound])[0] for bound in bounds))
    return part and batch[part]


def _is_varying(batch: Batch, part: Any) -> bool:
    return isinstance(part, Value) and batch.varies(part)


@rule(ops.Index)
def _index(batch: Batch, op: Op) -> Sequence[Value]:
    array = op.args[0]
    return [read(batch, op, batch[array], batch.varies(array), ops.key_of(op))]


def read(batch: Batch, op: Op, array: Value, has_lanes: bool, key: Key) -> Value:
    """What `op` gives, which is `array[key]`."""
    may_change = batch.dependence.is_written(op.args[0])
    if any(_is_varying(batch, part) for part in key):
        if may_change and op.result.is_array:  # a copy could not stand for this view
            raise Unbatchable
        selected, indices = _indexed_axes_first(batch, array, has_lanes, key)
        return _gathered(batch, selected, has_lanes, indices, 0)
    view = ops.index(array, batch.with_lane([_translated(batch, p) for p in key], EVERYTHING))
    return ops.copy(view) if may_change and not op.result.is_array else view


@rule(ops.Store)
def _store(batch: Batch, op: Op) -> Sequence[Value]:
    write(batch, op, batch[op.args[0]], ops.key_of(op))
    return []


def write(batch: Batch, op: Op, target: Value, key: Key) -> None:
    """Does what `op` does, which writes to `target[key]`. The target has lanes."""
    value, adds = op.args[1], op.as_a(ops.Store).adds
    rank = sum(not isinstance(part, Value) for part in key)
    if any(_is_varying(batch, part) for part in key):
        selected, indices = _indexed_axes_first(batch, target, True, key)
        _scatter(batch, selected, indices, 0, value, adds)
        return
    whole = batch.with_lane([_translated(batch, part) for part in key], EVERYTHING)
    source = batch.line_up(in_dtype(batch, value, target), batch.varies(value), rank)
    if batch.mask is not None:
        idle = Const(target.dtype.type(0)) if adds else ops.index(target, whole)
        source = ops.where(batch.line_up(batch.mask, True, rank), source, idle)
    ops.store(target, whole, source, adds)


def in_dtype(batch: Batch, value: Value, target: Value) -> Value:
    """Python's numbers adapt to the array that they are stored in, and their lanes must too."""
    return ops.cast(batch[value], target.dtype) if value.is_weak else batch[value]


def _indexed_axes_first(
    batch: Batch, array: Value, has_lanes: bool, key: Key
) -> tuple[Value, list[Value]]:
    """A view by the rest of the key, with the axes of the varying indices after any lanes."""
    opened = [EVERYTHING if _is_varying(batch, p) else _translated(batch, p) for p in key]
    remaining = [p for p in key if _is_varying(batch, p) or not isinstance(p, Value)]
    order = sorted(range(len(remaining)), key=lambda k: not isinstance(remaining[k], Value))
    if has_lanes:
        array, opened = batch.lanes_first(array), [EVERYTHING, *opened]
        order = [0, *(axis + 1 for axis in order)]
    indices = [part for part in remaining if isinstance(part, Value)]
    return ops.transpose(ops.index(array, opened), order), indices


def _spread(found: Value, rank: int) -> Value:
    """An array with its lanes first, given `rank` other axes."""
    return ops.index(found, [EVERYTHING, *[None] * (rank + 1 - found.ndim)])


def _index_arrays(batch: Batch, indices: Sequence[Value], rank: int, of_lanes: bool) -> list[Value]:
    """Each has its lanes first, if it has any. Idle lanes read the first entry."""
    arrays = [_spread(ops.arange(batch.width), rank)] if of_lanes else []
    for index in indices:
        found = batch[index]
        if batch.varies(index):
            found = ops.cast(found, INT.dtype)
            if batch.mask is not None:
                found = batch.select(batch.mask, found, Const(0))
            found = _spread(batch.lanes_first(found), rank)
        arrays.append(found)
    return arrays


def _gathered(
    batch: Batch, array: Value, has_lanes: bool, indices: Sequence[Value], rank: int
) -> Value:
    gathered = ops.gather(array, _index_arrays(batch, indices, rank, has_lanes))
    return gathered if batch.outermost else ops.copy(batch.from_lanes_first(gathered))


def _scatter(
    batch: Batch, target: Value, indices: Sequence[Value], rank: int, value: Value, adds: bool
) -> None:
    arrays = _index_arrays(batch, indices, rank, True)
    full_rank = rank + target.ndim - len(arrays)
    source = in_dtype(batch, value, target)
    if batch.varies(value):
        source = _spread(batch.lanes_first(source), full_rank)
    if batch.mask is not None:
        idle = Const(target.dtype.type(0)) if adds else ops.gather(target, arrays)
        source = ops.where(_spread(batch.mask, full_rank), source, idle)
    ops.scatter(target, arrays, source, adds)


@rule(ops.Gather)
def _gather(batch: Batch, op: Op) -> Sequence[Value]:
    array, *indices = op.args
    indices_vary = any(map(batch.varies, indices))
    if not indices_vary and not batch.outermost:
        return batch.emit(op, [batch.wide(array), *batch.uniform(indices)])
    has_lanes = batch.varies(array) or not indices_vary
    source = batch.lanes_first(batch.wide(array)) if has_lanes else batch[array]
    return [_gathered(batch, source, has_lanes, indices, max(index.ndim for index in indices))]


@rule(ops.Scatter)
def _scatter_rule(batch: Batch, op: Op) -> Sequence[Value]:
    target, value, *indices = op.args
    rank = max(index.ndim for index in indices)
    if batch.outermost or batch.mask is not None or any(map(batch.varies, indices)):
        lanes = batch.lanes_first(batch[target])
        _scatter(batch, lanes, indices, rank, value, op.as_a(ops.Scatter).adds)
        return []
    source = batch.line_up(in_dtype(batch, value, target), batch.varies(value), 0)
    return batch.emit(op, [batch[target], source, *batch.uniform(indices)])
