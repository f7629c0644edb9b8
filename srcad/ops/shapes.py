"""Primitives that create, measure, rearrange and join arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.ir import builder
from srcad.ir.nodes import Const, Op, Value, as_value, is_const
from srcad.ir.primitive import Primitive, dtype_text, tuple_text
from srcad.ir.types import INT, Array, Dims, DType, Scalar
from srcad.ops.linear import Linear


def static_dims(extents: Sequence[Value]) -> Dims:
    return tuple(int(n.value) if isinstance(n, Const) and n.value >= 0 else None for n in extents)


def _first_known(extents: Sequence[int | None]) -> int | None:
    return next((n for n in extents if n is not None), None)


class Dim(Primitive):
    """`dim(x, axis=)`: one extent."""

    is_cheap = True

    def python(self, op: Op, *args: str) -> str:
        return f"{args[0]}.shape[{op.attrs['axis']}]"

    def inputs(self, op: Op) -> Sequence[Value]:
        return ()


class Broadcast(Linear):
    """`broadcast(x, *extents)`: a fresh C-ordered array filled from `x`, in the dtype of `x`.

    `attrs["like"]` holds the array whose layout NumPy's result would follow, if there is one.
    """

    is_cheap = True

    def python(self, op: Op, *args: str) -> str:
        source, extents = op.args[0], tuple_text(args[1:]) if len(args) != 2 else args[1]
        dtype = "" if source.dtype == np.float64 else f", {dtype_text(source.dtype)}"
        if is_const(source, 0) and not np.signbit(source.value.real):  # type: ignore[attr-defined]
            return f"np.zeros({extents}{dtype})"
        return f"np.full({extents}, {args[0]}{dtype})"

    def may_raise(self, op: Op) -> bool:
        return op.args[0].ndim > 0 or None in op.result.dims

    def transpose(self, op: Op, cotangent: Value, operand: int) -> Value:
        return cotangent


class Copy(Linear):
    """`copy(x, order=)`: a fresh array. Back ends may treat the order "K" as "C".

    A copy of a scalar is a variable of its own to differentiate by. No back end sees one.
    """

    is_cheap = True

    def python(self, op: Op, *args: str) -> str:
        return f"{args[0]}.copy()" if op.attrs["order"] == "C" else f"np.copy({args[0]})"

    def transpose(self, op: Op, cotangent: Value, operand: int) -> Value:
        return cotangent


class Transpose(Linear):
    """`transpose(x, axes=)`: a view."""

    is_view = is_cheap = True

    def python(self, op: Op, *args: str) -> str:
        axes = op.attrs["axes"]
        if axes == tuple(reversed(range(len(axes)))):
            return f"{args[0]}.T"
        return f"{args[0]}.transpose{tuple_text(axes)}"

    def transpose(self, op: Op, cotangent: Value, operand: int) -> Value:
        return transpose(cotangent, np.argsort(op.attrs["axes"]).tolist())


class Reshape(Linear):
    """`reshape(x, *extents, view=)`, in C order. Sizes that differ raise ValueError.

    With `view`, `x` is C-contiguous and the result must share its memory. Without, no write can
    tell a view from a copy, and a back end gives whichever it likes. The front end leaves `view`
    as None, for `srcad.passes.aliasing` to settle.
    """

    is_view = is_cheap = True

    def python(self, op: Op, *args: str) -> str:
        return f"{args[0]}.reshape({', '.join(args[1:]) or '()'})"

    def may_raise(self, op: Op) -> bool:
        return True

    def transpose(self, op: Op, cotangent: Value, operand: int) -> Value:
        return reshape(cotangent, shape(op.args[0]))


class Arange(Primitive):
    """`arange(n)`: the int64 array 0 to n - 1, for n >= 0."""

    is_cheap = True

    def python(self, op: Op, *args: str) -> str:
        return f"np.arange({args[0]})"


class Literal(Primitive):
    """`literal(array=)`: a fresh copy of an array written out in the source."""

    is_cheap = True

    def python(self, op: Op, *args: str) -> str:
        array = op.attrs["array"]
        text = repr(array.tolist()).replace("inf", "np.inf").replace("nan", "np.nan")
        if array.size == 0:
            return f"np.zeros({array.shape}, {dtype_text(array.dtype)})"
        return f"np.array({text}, {dtype_text(array.dtype)})"


class Pack(Linear):
    """`pack(*items)`: scalars or equal-shaped arrays of one dtype, along a new first axis."""

    is_cheap = True
    linear_operands = None

    def python(self, op: Op, *args: str) -> str:
        return f"np.array([{', '.join(args)}])"

    def may_raise(self, op: Op) -> bool:
        return op.result.ndim > 1

    def transpose(self, op: Op, cotangent: Value, operand: int) -> Value:
        return ops.index(cotangent, [operand])


class Concatenate(Linear):
    """`concatenate(*arrays, axis=)`, of one dtype and rank. Other extents must be equal."""

    linear_operands = None
    is_cheap = True

    def python(self, op: Op, *args: str) -> str:
        return f"np.concatenate([{', '.join(args)}], axis={op.attrs['axis']})"

    def may_raise(self, op: Op) -> bool:
        return op.result.ndim > 1

    def transpose(self, op: Op, cotangent: Value, operand: int) -> Value:
        axis = op.attrs["axis"]
        start = sum((dim(array, axis) for array in op.args[:operand]), as_value(0))
        span = slice(start, start + dim(op.args[operand], axis))
        return ops.index(cotangent, [*[slice(None)] * axis, span])


DIM, BROADCAST, COPY = Dim("dim"), Broadcast("broadcast"), Copy("copy")
TRANSPOSE, RESHAPE, ARANGE = Transpose("transpose"), Reshape("reshape"), Arange("arange")
LITERAL, PACK, CONCATENATE = Literal("literal"), Pack("pack"), Concatenate("concatenate")


def dim(x: Value, axis: int) -> Value:
    known = x.dims[axis]
    if known is not None:
        return Const(known)
    return builder.emit(DIM, [x], [INT], axis=axis % x.ndim).result


def shape(x: Value) -> list[Value]:
    return [dim(x, axis) for axis in range(x.ndim)]


def broadcast(x: Any, extents: Sequence[Any], **attrs: Any) -> Value:
    source, sizes = as_value(x), [as_value(n) for n in extents]
    if source.ndim > len(sizes):
        raise ValueError("cannot broadcast an array to a shape with fewer dimensions")
    result = Array(source.dtype, static_dims(sizes))
    return builder.emit(BROADCAST, [source, *sizes], [result], **attrs).result


def zeros(extents: Sequence[Any], dtype: DType) -> Value:
    return broadcast(dtype.type(0), extents)


def zeros_like(x: Value) -> Value:
    """Zero with the type of a scalar or an array."""
    if isinstance(x.type, Scalar):
        return ops.cast(0, x.dtype, x.type.weak)
    return zeros(shape(x), x.dtype)


def copy(x: Value, order: str = "C") -> Value:
    """A fresh array; scalars need no copy."""
    if not x.is_array:
        return x
    return builder.emit(COPY, [x], [x.type], order=order).result


def variable(x: Value) -> Value:
    """A copy that is a new value even if `x` is a scalar."""
    return builder.emit(COPY, [x], [x.type], order="K").result


def transpose(x: Value, axes: Sequence[int]) -> Value:
    if sorted(axes) != list(range(x.ndim)):
        raise ValueError("axes don't match array")
    if list(axes) == sorted(axes):
        return x
    result = Array(x.dtype, tuple(x.dims[axis] for axis in axes))
    return builder.emit(TRANSPOSE, [x], [result], axes=tuple(axes)).result


def reshape(x: Value, extents: Sequence[Any], view: bool | None = False, **attrs: Any) -> Value:
    sizes = [as_value(n) for n in extents]
    result = Array(x.dtype, static_dims(sizes))
    if None not in (*x.dims, *result.dims) and math.prod(x.dims) != math.prod(result.dims):  # type: ignore[arg-type]
        raise ValueError(f"cannot reshape array of shape {x.dims} into shape {result.dims}")
    return builder.emit(RESHAPE, [x, *sizes], [result], view=view, **attrs).result


def arange(count: Any) -> Value:
    size = as_value(count)
    return builder.emit(ARANGE, [size], [Array(INT.dtype, static_dims([size]))]).result


def literal(array: np.ndarray[Any, Any]) -> Value:
    return builder.emit(LITERAL, [], [Array(array.dtype, array.shape)], array=array).result


def pack(items: Sequence[Value]) -> Value:
    if len({item.ndim for item in items}) > 1:
        raise ValueError("setting an array element with a sequence: the shape is inhomogeneous")
    inner = [_first_known(extents) for extents in zip(*(item.dims for item in items))]
    return builder.emit(PACK, items, [Array(items[0].dtype, (len(items), *inner))]).result


def concatenate(arrays: Sequence[Value], axis: int) -> Value:
    if len({array.ndim for array in arrays}) > 1:
        raise ValueError("all the input arrays must have same number of dimensions")
    dims = [_first_known(extents) for extents in zip(*(array.dims for array in arrays))]
    lengths = [array.dims[axis] for array in arrays]
    dims[axis] = None if None in lengths else sum(n or 0 for n in lengths)
    return builder.emit(
        CONCATENATE, arrays, [Array(arrays[0].dtype, tuple(dims))], axis=axis
    ).result
