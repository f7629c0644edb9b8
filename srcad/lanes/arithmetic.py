"""Batching rules for element-wise operations, reductions and products."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.ir.nodes import Const, Op, Value
from srcad.lanes.batch import Batch, Unbatchable, rule
from srcad.ops.indexing import EVERYTHING
from srcad.ops.shapes import is_tiny

_DIVISIONS = (np.divide, np.floor_divide, np.remainder)
_NEVER_LARGER = (np.floor_divide, np.remainder, np.where, np.maximum, np.minimum, np.bitwise_and)
_SMALL_STEP = 2**15  # no run is long enough for a count in such steps to outgrow 64 bits


@rule(ops.Elementwise)
def _elementwise(batch: Batch, op: Op) -> Sequence[Value]:
    if op.result.is_weak:
        _keep_pythons_errors(batch, op)
    args = []
    for position, (arg, dtype) in enumerate(zip(op.args, op.as_a(ops.Elementwise).dtypes)):
        found = batch[arg]
        if batch.varies(arg):
            found = ops.cast(found, dtype) if arg.is_weak else found
            if position and batch.mask is not None and _may_reject_exponent(op):
                found = batch.select(batch.mask, found, Const(found.dtype.type(1)))
        args.append(batch.line_up(found, batch.varies(arg), op.result.ndim))
    if not any(map(batch.varies, op.args)):  # each lane goes on to write to its own
        args[0] = batch.line_up(batch.wide(op.args[0]), True, op.result.ndim)
        if op.args[0].is_weak:
            args[0] = ops.cast(args[0], op.as_a(ops.Elementwise).dtypes[0])
    results = batch.emit(op, args)
    if op.result.is_weak and ops.function_of(op) is np.power and not op.derived:
        overflows = ops.apply("isinf", results[0]) & ops.apply("isfinite", args[0])
        message = "Numerical result out of range"
        batch.require(ops.apply("logical_not", overflows), OverflowError, message)
    return results


def _may_reject_exponent(op: Op) -> bool:
    return ops.function_of(op) is np.power and op.result.dtype.kind == "i"


def _keep_pythons_errors(batch: Batch, op: Op) -> None:
    """Lanes compute as NumPy does. Where Python's numbers may differ, they take turns."""
    function, last = ops.function_of(op), op.args[-1]
    if op.derived:
        return
    if op.result.dtype.kind == "i" and function not in _NEVER_LARGER:
        is_step = isinstance(last, Const) and abs(last.value) < _SMALL_STEP
        is_count = function in (np.add, np.subtract) and is_step
        if not is_count and not (op.is_a(ops.Cast) and last.dtype.kind in "bi"):
            raise Unbatchable
    elif function in _DIVISIONS:
        divides = ops.apply("not_equal", batch[last], 0)
        batch.require(divides, ZeroDivisionError, "division by zero")
    elif op.primitive.may_raise(op):
        is_natural = isinstance(last, Const) and last.dtype.kind == "i" and last.value >= 0
        if function is not np.power or not is_natural:
            raise Unbatchable


@rule(ops.Reduce)
def _reduce(batch: Batch, op: Op) -> Sequence[Value]:
    reduction = op.as_a(ops.Reduce)
    moved = dataclasses.replace(reduction, axes=tuple(map(batch.axis, reduction.axes)))
    return batch.emit(op, [batch.wide(op.args[0])], moved)


@rule(ops.Cumulative, ops.Concatenate)
def _along_axis(batch: Batch, op: Op) -> Sequence[Value]:
    primitive = op.primitive
    assert isinstance(primitive, ops.Cumulative | ops.Concatenate)
    moved = dataclasses.replace(primitive, axis=batch.axis(primitive.axis))
    return batch.emit(op, [batch.wide(arg) for arg in op.args], moved)


@rule(ops.Matmul)
def _matmul(batch: Batch, op: Op) -> Sequence[Value]:
    a, b = op.args
    masked = op.as_a(ops.Matmul).masked
    if is_tiny(a) and is_tiny(b) and max(a.ndim, b.ndim) < 3 and a.dtype.kind in "fc":
        return [_sum_of_products(batch, op)]
    if batch.varies(a) != batch.varies(b):
        side = 0 if batch.varies(a) else 1
        if op.args[side].ndim == 1 and op.args[1 - side].ndim < 3:
            return [_vectors_as_matrix(batch, op, side)]
    rank = max(a.ndim, b.ndim, 2)
    factors = []
    for side, arg in enumerate(op.args):
        key = [EVERYTHING] * arg.ndim
        if arg.ndim == 1:
            key = [EVERYTHING, None] if side else [None, EVERYTHING]  # type: ignore[list-item]
        if batch.varies(arg) or (side and not batch.varies(a)):
            lanes = batch.lanes_first(batch.wide(arg))
            factors.append(ops.index(lanes, [EVERYTHING, *[None] * (rank - len(key)), *key]))
        else:
            factors.append(ops.index(batch[arg], key))
    product = ops.matmul(factors[0], factors[1], masked)
    kept = [0 if arg.ndim == 1 else EVERYTHING for arg in op.args]
    product = ops.index(product, [*[EVERYTHING] * (rank - 1), *kept])
    return [ops.copy(batch.from_lanes_first(product))]


def _vectors_as_matrix(batch: Batch, op: Op, side: int) -> Value:
    """The lanes' vectors are the rows, or the columns, of one matrix."""
    vectors, shared = batch[op.args[side]], batch[op.args[1 - side]]
    masked = op.as_a(ops.Matmul).masked
    if side != (0 if batch.outermost else 1):
        shared = ops.transpose(shared, range(shared.ndim)[::-1])
        masked = None if masked is None else 1 - masked
    factors = (vectors, shared) if batch.outermost else (shared, vectors)
    return ops.matmul(*factors, masked)


def _sum_of_products(batch: Batch, op: Op) -> Value:
    """Tiny matrices multiply entry by entry, with the lanes side by side."""
    a, b = op.args
    keys: list[list[Any]] = [
        [*[EVERYTHING] * a.ndim, *[None] * (b.ndim - 1)],
        [EVERYTHING] * b.ndim,
    ]
    factors = []
    for arg, key in zip(op.args, keys):
        has_lanes = batch.varies(arg) or (arg is b and not batch.varies(a))
        found = batch.wide(arg) if has_lanes else batch[arg]
        found = ops.index(found, batch.with_lane(key, EVERYTHING) if has_lanes else key)
        factors.append(batch.line_up(found, has_lanes, a.ndim + b.ndim - 1))
    if a.dims[-1] != b.dims[0]:
        raise Unbatchable  # the plain product raises
    masked = op.as_a(ops.Matmul).masked
    if masked is None:
        terms = factors[0] * factors[1]
    else:
        terms = ops.apply("masked_multiply", factors[masked], factors[1 - masked])
    return ops.reduce("sum", terms, [batch.axis(a.ndim - 1)])
