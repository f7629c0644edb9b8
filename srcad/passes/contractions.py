"""Recognises a matrix product however it is spelled.

Each rewrite multiplies the same pairs of numbers and adds the same products. Only the order of the
additions changes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from srcad import ops
from srcad.analysis.extents import Extents
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value
from srcad.ir.types import fits
from srcad.ops.indexing import EVERYTHING
from srcad.passes.rewriting import is_long, remove, replace_uses, users_of


def find_contractions(body: Block) -> None:
    candidates = [op for op in body.walk() if _summed_product(op) or _shares_a_matrix(op)]
    if not candidates:
        return
    storage, users, extents = Storage.of(body), users_of(body), Extents()
    replacements: dict[Value, Value] = {}
    for op in candidates:
        product = _summed_product(op)
        if product and (users[product.result] != [op] or product.block is not op.block):
            continue
        with builder.before(product or op):
            new = _as_matmul(op, product, extents) if product else _flattened(op)
            if storage.is_written(op.result):  # a write needs memory that is no reshape's
                new = ops.copy(new)
            if not fits(new.type, op.result.type):
                new = ops.broadcast(
                    new, [n or ops.dim(new, k) for k, n in enumerate(op.result.dims)]
                )
        replacements[op.result] = new
        for old in filter(None, (product, op)):
            remove(old)
    replace_uses(body, replacements)


# A stack of matrices or vectors against one matrix


def _shares_a_matrix(op: Op) -> bool:
    if not op.is_a(ops.Matmul) or op.result.dtype.kind != "f" or 0 in op.result.dims:
        return False
    a, b = op.args
    if a.ndim == 2 and b.ndim > 2 and b.dims[-1] == 1:
        return _is_large_matrix(a) and is_long(b.dims[:-2])
    return a.ndim > 2 and _is_large_matrix(b) and is_long(a.dims[:-2])


def _is_large_matrix(value: Value) -> bool:
    return value.ndim == 2 and all(is_long([extent]) for extent in value.dims)


def _flattened(op: Op) -> Value:
    """The stack's axes become more rows, so that the matrix's cotangent is one product too."""
    (a, b), masked = op.args, op.as_a(ops.Matmul).masked
    if a.ndim > 2:
        return _rows_times(a, b, masked)
    leading = [EVERYTHING] * (b.ndim - 1)
    vectors, other_side = ops.index(b, [*leading, 0]), None if masked is None else 1 - masked
    return ops.index(_rows_times(vectors, ops.transpose(a, [1, 0]), other_side), [*leading, None])


def _rows_times(stack: Value, matrix: Value, masked: int | None) -> Value:
    *leading, _ = range(stack.ndim)
    product = ops.matmul(_grouped(stack, [leading, [stack.ndim - 1]]), matrix, masked)
    return _ungrouped(product, [*ops.shape(stack)[:-1], ops.dim(matrix, 1)])


def _grouped(x: Value, groups: Sequence[Sequence[int]]) -> Value:
    """One axis for each group of axes. The axes in no group have length 1."""
    order = [axis for group in groups for axis in group]
    rest = [axis for axis in range(x.ndim) if axis not in order]
    moved = ops.index(ops.transpose(x, [*rest, *order]), [0] * len(rest))
    if len(groups) == len(order):
        return moved
    sizes = [math.prod((ops.dim(x, axis) for axis in group), start=Const(1)) for group in groups]
    return ops.reshape(moved, sizes)


def _ungrouped(x: Value, extents: Sequence[Value]) -> Value:
    return x if x.ndim == len(extents) else ops.reshape(x, extents)


# Broadcast, multiply and sum


def _summed_product(op: Op) -> Op | None:
    """The multiplication that `op` sums, if each factor lacks a long axis of the result."""
    if not isinstance(op.primitive, ops.Reduce) or op.primitive.kind != "sum":
        return None
    product = op.args[0].op
    if product is None or ops.function_of(product) is not np.multiply:
        return None
    if op.result.dtype.kind != "f" or any(arg.dtype != op.result.dtype for arg in product.args):
        return None
    if op.result.dtype == np.float16:  # a matrix product would not round or overflow term by term
        return None
    groups = _roles(op, product)
    if groups is None or 0 in product.result.dims:
        return None
    _, *others = groups
    dims = product.result.dims
    return product if all(is_long(dims[axis] for axis in group) for group in others) else None


def _roles(op: Op, product: Op) -> tuple[list[int], ...] | None:
    """The axes of the product that are the batch, the rows, the summed ones and the columns."""
    rank, summed = product.result.ndim, op.as_a(ops.Reduce).axes
    roles: tuple[list[int], ...] = [], [], [], []
    batch, rows, inner, columns = roles
    for axis in range(rank):
        in_a, in_b = (_spans(arg, axis - rank) for arg in product.args)
        if axis in summed and in_a != in_b:
            return None
        if in_a and in_b:
            (inner if axis in summed else batch).append(axis)
        elif in_a or in_b:
            (rows if in_a else columns).append(axis)
    return roles


def _spans(value: Value, from_end: int) -> bool:
    return value.ndim >= -from_end and value.dims[from_end] != 1


def _as_matmul(op: Op, product: Op, extents: Extents) -> Value:
    reduction, rank = op.as_a(ops.Reduce), product.result.ndim
    roles = _roles(op, product)
    assert roles is not None
    batch, rows, inner, columns = roles
    a, b = (ops.index(arg, [None] * (rank - arg.ndim)) for arg in product.args)
    a, b = _stretched(a, b, inner, extents)
    leading = [[axis] for axis in batch]
    result = ops.matmul(
        _grouped(a, [*leading, rows, inner]), _grouped(b, [*leading, inner, columns])
    )
    outer = [*(ops.dim(a, axis) for axis in rows), *(ops.dim(b, axis) for axis in columns)]
    result = _ungrouped(result, [*ops.shape(result)[:-2], *outer])
    present = [*batch, *rows, *columns]
    kept = [axis for axis in range(rank) if reduction.keepdims or axis not in reduction.axes]
    result = ops.transpose(result, np.argsort(present).tolist())
    return ops.index(result, [EVERYTHING if axis in present else None for axis in kept])


def _stretched(a: Value, b: Value, axes: Sequence[int], extents: Extents) -> tuple[Value, Value]:
    """Unlike a matrix product, a multiplication stretches an axis that turns out to be 1 long."""
    if all(extents.key((a, axis)) == extents.key((b, axis)) for axis in axes):
        return a, b
    common = {axis: ops.common_extent(ops.dim(a, axis), ops.dim(b, axis)) for axis in axes}
    first, second = (
        ops.broadcast(x, [common.get(axis) or ops.dim(x, axis) for axis in range(x.ndim)])
        for x in (a, b)
    )
    return first, second
