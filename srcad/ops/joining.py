"""Primitives that join arrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from srcad.ir import builder, layouts
from srcad.ir.layouts import Layout, LayoutOf
from srcad.ir.nodes import Axis, Op, Value, as_value
from srcad.ir.primitive import Fresh
from srcad.ir.types import Array
from srcad.ops.indexing import EVERYTHING, index
from srcad.ops.linear import Linear
from srcad.ops.shapes import dim


class _Join(Fresh, Linear):
    linear_operands = None
    pads = reads_by_entry = True

    def may_raise(self, op: Op) -> bool:
        return op.result.ndim > 1

    def is_cheap(self, op: Op) -> bool:
        return True

    def layout(self, op: Op, of: LayoutOf) -> Layout:
        return layouts.c_order_if_all_are(op.result, op.args, of)


@dataclasses.dataclass(frozen=True)
class Pack(_Join):
    """`pack(*items)`: scalars or equal-shaped arrays of one dtype, along a new first axis."""

    label = "pack"

    def python(self, op: Op, *args: str) -> str:
        return f"np.array([{', '.join(args)}])"

    def extent_sources(self, op: Op, axis: int) -> list[Axis | Value]:
        return [(op.args[0], axis - 1)]

    def transpose(self, op: Op, cotangent: Value, operand: int) -> Value:
        return index(cotangent, [operand])


@dataclasses.dataclass(frozen=True)
class Concatenate(_Join):
    """`concatenate(*arrays)`, of one dtype and rank. Other extents must be equal."""

    label = "concatenate"

    axis: int

    def python(self, op: Op, *args: str) -> str:
        return f"np.concatenate([{', '.join(args)}], axis={self.axis})"

    def extent_sources(self, op: Op, axis: int) -> list[Axis | Value]:
        return [] if axis == self.axis else [(op.args[0], axis)]

    def transpose(self, op: Op, cotangent: Value, operand: int) -> Value:
        start = sum((dim(array, self.axis) for array in op.args[:operand]), as_value(0))
        span = slice(start, start + dim(op.args[operand], self.axis))
        return index(cotangent, [*[EVERYTHING] * self.axis, span])


def _first_known(extents: Sequence[int | None]) -> int | None:
    return next((n for n in extents if n is not None), None)


def pack(items: Sequence[Value]) -> Value:
    if len({item.ndim for item in items}) > 1:
        raise ValueError("setting an array element with a sequence: the shape is inhomogeneous")
    inner = [_first_known(extents) for extents in zip(*(item.dims for item in items))]
    return builder.emit(Pack(), items, [Array(items[0].dtype, (len(items), *inner))]).result


def concatenate(arrays: Sequence[Value], axis: int) -> Value:
    if len({array.ndim for array in arrays}) > 1:
        raise ValueError("all the input arrays must have same number of dimensions")
    dims = [_first_known(extents) for extents in zip(*(array.dims for array in arrays))]
    lengths = [array.dims[axis] for array in arrays]
    dims[axis] = None if None in lengths else sum(n or 0 for n in lengths)
    return builder.emit(Concatenate(axis), arrays, [Array(arrays[0].dtype, tuple(dims))]).result
