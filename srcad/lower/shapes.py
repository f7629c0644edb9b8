"""Lowers the operations that create, measure, rearrange and join arrays."""

from __future__ import annotations

import math

import numpy as np

from srcad import ops
from srcad.ir.nodes import Op
from srcad.lower import arrays
from srcad.lower.arrays import Array, Formula
from srcad.lower.context import Lowering, rule
from srcad_codegen.ir import commands
from srcad_codegen.ir.expressions import INT, ONE, ZERO, Affine, Buffer, Expr, Index, View, constant

SMALL_ARRAY = 64  # elements, up to which an array of constant shape is handled entry by entry


def _new_shape(lowering: Lowering, op: Op) -> Index:
    shape = lowering.shape(op.args[1:])
    lowering.require(shape, ValueError, "negative dimensions are not allowed")
    return shape


@rule(ops.Dim)
def lower_dim(lowering: Lowering, op: Op) -> None:
    lowering.values[op.result] = lowering.array(op.args[0]).shape[op.as_a(ops.Dim).axis]


@rule(ops.Broadcast)
def lower_broadcast(lowering: Lowering, op: Op) -> None:
    shape = _new_shape(lowering, op)
    if op.as_a(ops.Broadcast).is_blank:
        lowering.new(op.result, shape)
        return
    lowering.define(op.result, arrays.stretched(lowering, lowering.array(op.args[0]), shape, True))


@rule(ops.Copy)
def lower_copy(lowering: Lowering, op: Op) -> None:
    lowering.define(op.result, lowering.array(op.args[0]))


@rule(ops.Transpose)
def lower_transpose(lowering: Lowering, op: Op) -> None:
    array = lowering.array(op.args[0])
    lowering.values[op.result] = arrays.permuted(lowering, array, op.as_a(ops.Transpose).axes)


@rule(ops.Arange)
def lower_arange(lowering: Lowering, op: Op) -> None:
    count = lowering.index(op.args[0])
    lowering.assume(count)
    lowering.define(op.result, Formula(INT, (count,), lambda index: index[0]))


@rule(ops.Literal)
def lower_literal(lowering: Lowering, op: Op) -> None:
    values = op.as_a(ops.Literal).array
    if values.size > 4 * SMALL_ARRAY:
        lowering.delegate(op)
        return
    target = lowering.new(op.result, tuple(map(Affine.of, values.shape)))
    for index, value in np.ndenumerate(values):
        entry = constant(value.item(), target.dtype)
        arrays.write(lowering, target, tuple(map(Affine.of, index)), entry)


@rule(ops.Reshape)
def lower_reshape(lowering: Lowering, op: Op) -> None:
    array, shape = lowering.array(op.args[0]), _new_shape(lowering, op)
    sizes = lowering.product(array.shape), lowering.product(shape)
    lowering.require_equal(*sizes, "cannot reshape array of size {} into a shape of size {}")
    shape = lowering.canonical(shape)
    if op.as_a(ops.Reshape).is_handed_out and isinstance(array, View):
        array = lowering.memory(array, contiguous=True)
    result = _regrouped(lowering, array, shape)
    size = sizes[0].constant
    if not result and size and size <= SMALL_ARRAY and op.result not in lowering.plan.in_memory:
        result = _renumbered(lowering, array, shape)
    if not result:
        # What nothing writes may lie in a tape's slot, whose rows have room to spare.
        is_free = lowering.classes.is_immutable(op.result)
        source = lowering.memory(array, contiguous=is_free or not op.as_a(ops.Reshape).view)
        buffer = Buffer(source.dtype, shape, None, source.buffer.hint)
        lowering.emit(commands.Reshape((buffer,), (source,)))
        result = View.whole(buffer)
        lowering.note_alias(result, source)
    lowering.values[op.result] = result


def _regrouped(lowering: Lowering, array: Array, shape: Index) -> Array | None:
    """The reshape as an index map, if it only splits axes into parts of constant length."""
    rank = len(array.shape)
    remaining = [axis for axis, n in enumerate(array.shape) if not lowering.same(n, ONE)]
    steps, step = [], 1
    for extent in reversed(shape):
        if extent == ONE:
            steps.append(arrays.along(None, rank))
            continue
        if not remaining or not step:
            return None
        steps.append(arrays.along(remaining[-1], rank, step))
        if lowering.same(extent * step, array.shape[remaining[-1]]):
            remaining.pop()
            step = 1
        elif extent.terms:
            return None
        else:
            step *= extent.offset
    if remaining:
        return None
    return arrays.remapped(lowering, array, shape, (ZERO,) * rank, steps[::-1])


def _renumbered(lowering: Lowering, array: Array, shape: Index) -> Array | None:
    """A small reshape by index arithmetic, which folds away once its loops are unrolled."""
    old = lowering.canonical(array.shape)
    if any(extent.terms for extent in (*old, *shape)):
        return None

    def evaluate(index: Index) -> Expr:
        flat = ZERO
        for position, extent in zip(index, shape):
            flat = flat * extent.offset + position
        inner = []
        for axis, extent in enumerate(old):
            stride = Affine.of(math.prod(n.offset for n in old[axis + 1 :]))
            whole = lowering.integer("floor_divide", flat, stride)
            inner.append(lowering.integer("remainder", whole, extent))
        return arrays.read(lowering, array, tuple(inner))

    return Formula(array.dtype, shape, evaluate, [array])


def _join(lowering: Lowering, op: Op, parts: list[Array], axis: int, message: str) -> None:
    shape = list(parts[0].shape)
    for part in parts[1:]:
        for other, extent in enumerate(part.shape):
            if other != axis:
                lowering.require_equal(shape[other], extent, message)
    shape[axis] = sum((part.shape[axis] for part in parts), ZERO)
    target = lowering.new(op.result, tuple(shape))
    origin = [ZERO] * len(shape)
    steps = [arrays.along(each, len(shape)) for each in range(len(shape))]
    for part in parts:
        arrays.assign(lowering, arrays.window(target, part.shape, tuple(origin), steps), part)
        origin[axis] += part.shape[axis]


@rule(ops.Pack)
def lower_pack(lowering: Lowering, op: Op) -> None:
    parts = []
    for value in op.args:
        item = lowering.array(value, op.result.dtype.name)
        axes = [None, *range(len(item.shape))]
        parts.append(arrays.arranged(lowering, item, axes, (ONE, *item.shape)))
    _join(lowering, op, parts, 0, "all the items must have one shape, but have extents {} and {}")


@rule(ops.Concatenate)
def lower_concatenate(lowering: Lowering, op: Op) -> None:
    message = "all dimensions but the concatenation axis must match, but have extents {} and {}"
    _join(lowering, op, list(map(lowering.array, op.args)), op.as_a(ops.Concatenate).axis, message)
