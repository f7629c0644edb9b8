"""Primitives that create, measure and rearrange arrays."""

from __future__ import annotations

import dataclasses
import enum
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from srcad.ir import builder, layouts
from srcad.ir.layouts import Layout, LayoutOf
from srcad.ir.nodes import Axis, Const, Op, Value, as_value
from srcad.ir.primitive import Aliasing, Fresh
from srcad.ir.types import INT, PYTHON_TYPES, Array, Dims, DType, Scalar
from srcad.ops.linear import Linear
from srcad.ops.spelling import dtype_text, tuple_text

TINY = 16  # entries of a static shape whose reductions and products are as cheap as arithmetic
_LONGEST_UNROLLED = 4


def is_unrolled(extents: Sequence[int | None]) -> bool:
    """Whether a sum over these is so short that it is never spread across vector lanes."""
    return all(n is not None and n <= _LONGEST_UNROLLED for n in extents)


def is_tiny(value: Value) -> bool:
    return None not in value.dims and math.prod(n or 0 for n in value.dims) <= TINY


def static_dims(extents: Sequence[Value]) -> Dims:
    return tuple(int(n.value) if isinstance(n, Const) and n.value >= 0 else None for n in extents)


@dataclasses.dataclass(frozen=True)
class Dim(Fresh):
    """One extent of its operand."""

    label = "dim"

    axis: int

    def python(self, op: Op, *args: str) -> str:
        return f"{args[0]}.shape[{self.axis}]"

    def is_cheap(self, op: Op) -> bool:
        return True

    def inputs(self, op: Op) -> Sequence[Value]:
        return ()


@dataclasses.dataclass(frozen=True)
class Broadcast(Fresh, Linear):
    """`broadcast(x, *extents)`: a fresh C-ordered array filled from `x`, in the dtype of `x`."""

    label = "broadcast"
    reads_by_entry = True

    like: Value | None = None  # the array whose layout NumPy's result would follow
    is_blank: bool = False  # no entry is read before it is written, so it need not be filled
    only_fortran: bool = False  # it follows `like` into Fortran order, but into no other
    is_view: bool = False  # in NumPy, where the axes that repeat have no stride

    def python(self, op: Op, *args: str) -> str:
        source, extents = op.args[0], tuple_text(args[1:]) if len(args) != 2 else args[1]
        dtype = "" if source.dtype == np.float64 else f", {dtype_text(source.dtype)}"
        if self.is_blank:
            return f"np.empty({extents}{dtype})"
        if isinstance(source, Const) and source.value == 0 and not np.signbit(source.value.real):
            return f"np.zeros({extents}{dtype})"
        return f"np.full({extents}, {args[0]}{dtype})"

    def may_raise(self, op: Op) -> bool:
        return op.args[0].ndim > 0 or None in op.result.dims

    def is_cheap(self, op: Op) -> bool:
        return True

    def extent_sources(self, op: Op, axis: int) -> list[Axis | Value]:
        return [op.args[1 + axis]]

    def layout(self, op: Op, of: LayoutOf) -> Layout:
        if self.like is not None and self.only_fortran:
            fortran = Layout(tuple(range(op.result.ndim))[::-1], True)
            follows = of(self.like) == fortran and not fortran.is_ascending(self.like)
            return fortran if follows else layouts.c_order(op.result.ndim)
        if self.like is None:
            return layouts.c_order(op.result.ndim)
        return kept_order(op.result, self.like, of)

    def is_well_typed(self, op: Op) -> bool:
        return has_an_extent_for_each_axis(op)

    def transpose(self, op: Op, cotangent: Value, operand: int) -> Value:
        return cotangent


def kept_order(copy: Value, array: Value, of: LayoutOf) -> Layout:
    """That of a copy in order "K". Unlike a ufunc, it puts the axes that only repeat last."""
    op = array.op
    while op is not None and op.is_view:
        op = op.args[0].op
    is_repeated = op is not None and isinstance(op.primitive, Broadcast) and op.primitive.is_view
    if op is None or not is_repeated or array.ndim < 2:
        return layouts.following(copy, [array], of)
    source = op.args[0]
    if op is not array.op or (source.ndim > 1 and not of(source).is_ascending(source)):
        return layouts.UNKNOWN
    extents = [1] * (array.ndim - source.ndim) + list(source.dims)
    return Layout(tuple(sorted(range(array.ndim), key=lambda axis: extents[axis] == 1)), True)


def has_an_extent_for_each_axis(op: Op) -> bool:
    extents = op.args[1:]
    are_integers = all(not n.ndim and n.dtype.kind in "biu" for n in extents)
    return are_integers and len(extents) == op.result.ndim


class Purpose(enum.Enum):
    ARGUMENT = enum.auto()  # what a differentiated function gets in place of its argument
    SNAPSHOT = enum.auto()  # entries that the reverse sweep needs, and a write would replace


@dataclasses.dataclass(frozen=True)
class Copy(Fresh, Linear):
    """A fresh array. Back ends may give C order even where it `keeps_order`.

    A copy of a scalar is a variable of its own to differentiate by. No back end sees one.
    """

    label = "copy"
    reads_by_entry = True

    keeps_order: bool
    purpose: Purpose | None = dataclasses.field(default=None, compare=False)

    def python(self, op: Op, *args: str) -> str:
        return f"np.copy({args[0]})" if self.keeps_order else f"{args[0]}.copy()"

    def is_cheap(self, op: Op) -> bool:
        return True

    def extent_sources(self, op: Op, axis: int) -> list[Axis | Value]:
        return [(op.args[0], axis)]

    def layout(self, op: Op, of: LayoutOf) -> Layout:
        if self.keeps_order:
            return kept_order(op.result, op.args[0], of)
        return layouts.c_order(op.result.ndim)

    def transpose(self, op: Op, cotangent: Value, operand: int) -> Value:
        return cotangent


class View(Linear):
    """Its result shows entries of its first operand."""

    def is_cheap(self, op: Op) -> bool:
        return True

    def shows_every_entry(self, op: Op) -> bool:
        """If so, `transpose` turns a cotangent into the operand's with no buffer to add it to."""
        return True


@dataclasses.dataclass(frozen=True)
class Transpose(View):
    label = "transpose"

    axes: tuple[int, ...]

    def python(self, op: Op, *args: str) -> str:
        if self.axes == tuple(reversed(range(len(self.axes)))):
            return f"{args[0]}.T"
        return f"{args[0]}.transpose{tuple_text(self.axes)}"

    def aliasing(self, op: Op) -> Aliasing:
        return Aliasing.VIEW

    def extent_sources(self, op: Op, axis: int) -> list[Axis | Value]:
        return [(op.args[0], self.axes[axis])]

    def layout(self, op: Op, of: LayoutOf) -> Layout:
        order, is_dense = of(op.args[0])
        return Layout(None if order is None else tuple(map(self.axes.index, order)), is_dense)

    def is_well_typed(self, op: Op) -> bool:
        return sorted(self.axes) == list(range(op.args[0].ndim))

    def transpose(self, op: Op, cotangent: Value, operand: int) -> Value:
        return transpose(cotangent, np.argsort(self.axes).tolist())


@dataclasses.dataclass(frozen=True)
class Reshape(View):
    """`reshape(x, *extents)`, in C order. Sizes that differ raise ValueError.

    With `view`, `x` is C-contiguous and the result must share its memory. Without, no write can
    tell a view from a copy, and a back end gives whichever it likes. The front end leaves `view`
    as None, for `srcad.passes.aliasing` to settle.
    """

    label = "reshape"

    view: bool | None
    ravels: bool = False  # NumPy's `ravel` never gives gaps, where its `reshape` may
    is_handed_out: bool = False  # the caller could tell such a `ravel` from a view with gaps

    def python(self, op: Op, *args: str) -> str:
        if self.is_handed_out and op.result.ndim == 1:
            return f"{args[0]}.ravel()"
        return f"{args[0]}.reshape({', '.join(args[1:]) or '()'})"

    def aliasing(self, op: Op) -> Aliasing:
        return Aliasing.VIEW if self.view else Aliasing.VIEW_OR_COPY

    def may_raise(self, op: Op) -> bool:
        return True

    def extent_sources(self, op: Op, axis: int) -> list[Axis | Value]:
        return [op.args[1 + axis]]

    def layout(self, op: Op, of: LayoutOf) -> Layout:
        if self.ravels or of(op.args[0]).is_c_contiguous(op.args[0]):
            return layouts.c_order(op.result.ndim)
        return layouts.UNKNOWN

    def is_well_typed(self, op: Op) -> bool:
        return has_an_extent_for_each_axis(op)

    def transpose(self, op: Op, cotangent: Value, operand: int) -> Value:
        array = cotangent if cotangent.is_array else broadcast(cotangent, [])
        return reshape(array, shape(op.args[0]))


@dataclasses.dataclass(frozen=True)
class Arange(Fresh):
    """`arange(n)`: the int64 array 0 to n - 1, for n >= 0."""

    label = "arange"

    def python(self, op: Op, *args: str) -> str:
        return f"np.arange({args[0]})"

    def is_cheap(self, op: Op) -> bool:
        return True

    def extent_sources(self, op: Op, axis: int) -> list[Axis | Value]:
        return [op.args[0]]


@dataclasses.dataclass(frozen=True, eq=False)
class Literal(Fresh):
    """A fresh copy of an array that is written out in the source."""

    label = "literal"

    array: np.ndarray[Any, Any]

    def python(self, op: Op, *args: str) -> str:
        dtype = dtype_text(self.array.dtype)
        if self.array.size == 0:
            return f"np.zeros({self.array.shape}, {dtype})"
        if self.array.dtype.kind == "c" and not np.isfinite(self.array).all():
            return f"np.array({self.array.astype(str).tolist()}, {dtype})"
        text = repr(self.array.tolist()).replace("inf", "np.inf").replace("nan", "np.nan")
        return f"np.array({text}, {dtype})"

    def is_cheap(self, op: Op) -> bool:
        return True

    def layout(self, op: Op, of: LayoutOf) -> Layout:
        return layouts.c_order(op.result.ndim)


def dim(x: Value, axis: int) -> Value:
    known = x.dims[axis]
    if known is not None:
        return Const(known)
    return builder.emit(Dim(axis % x.ndim), [x], [INT]).result


def shape(x: Value) -> list[Value]:
    return [dim(x, axis) for axis in range(x.ndim)]


def broadcast(x: Any, extents: Sequence[Any], is_blank: bool = False) -> Value:
    source, sizes = as_value(x), [as_value(n) for n in extents]
    if source.ndim > len(sizes):
        raise ValueError("cannot broadcast an array to a shape with fewer dimensions")
    result = Array(source.dtype, static_dims(sizes))
    return builder.emit(Broadcast(is_blank=is_blank), [source, *sizes], [result]).result


def zeros(extents: Sequence[Any], dtype: DType) -> Value:
    return broadcast(dtype.type(0), extents)


def zeros_like(x: Value) -> Value:
    """Zero with the type of a scalar or an array."""
    if isinstance(x.type, Scalar):
        return Const(PYTHON_TYPES[x.dtype.kind](0) if x.type.weak else x.dtype.type(0))
    return zeros(shape(x), x.dtype)


def copy(x: Value, order: str = "C") -> Value:
    """A fresh array; scalars need no copy."""
    if not x.is_array:
        return x
    return builder.emit(Copy(keeps_order=order != "C"), [x], [x.type]).result


def variable(x: Value, purpose: Purpose | None = None) -> Value:
    """A copy that is a new value even if `x` is a scalar."""
    return builder.emit(Copy(True, purpose), [x], [x.type]).result


def transpose(x: Value, axes: Sequence[int]) -> Value:
    if sorted(axes) != list(range(x.ndim)):
        raise ValueError("axes don't match array")
    if list(axes) == sorted(axes):
        return x
    result = Array(x.dtype, tuple(x.dims[axis] for axis in axes))
    return builder.emit(Transpose(tuple(axes)), [x], [result]).result


def reshape(
    x: Value, extents: Sequence[Any], view: bool | None = False, ravels: bool = False
) -> Value:
    sizes = [as_value(n) for n in extents]
    result = Array(x.dtype, static_dims(sizes))
    if None not in (*x.dims, *result.dims) and math.prod(x.dims) != math.prod(result.dims):  # type: ignore[arg-type]
        raise ValueError(f"cannot reshape array of shape {x.dims} into shape {result.dims}")
    return builder.emit(Reshape(view, ravels), [x, *sizes], [result]).result


def arange(count: Any) -> Value:
    size = as_value(count)
    return builder.emit(Arange(), [size], [Array(INT.dtype, static_dims([size]))]).result


def literal(array: np.ndarray[Any, Any]) -> Value:
    return builder.emit(Literal(array), [], [Array(array.dtype, array.shape)]).result
