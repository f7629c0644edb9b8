"""The NumPy functions that map straight onto primitives. The rest of the library builds on them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from srcad.library.tools import UnsupportedError, getter, implements, intrinsic, method
from srcad.library.tools.interpreter import refuse, specialising
from srcad.library.tools.ir import EVERYTHING, Const, DType, Value, as_value, is_const, ops
from srcad.library.tools.semantics import arrays, indexing, iteration, ufuncs
from srcad.library.tools.values import is_array, is_numeric, is_static, plain


def as_dtype(dtype: Any, default: Any = np.float64) -> DType:
    result: DType = np.dtype(default if dtype is None else specialising.static(dtype, "a dtype"))
    if result.kind not in "biufc":
        refuse(f"arrays of dtype `{result}` are not supported", "Use a numeric dtype.")
    return result.newbyteorder("=")


def _attribute(name: str, compute: Any) -> None:
    getter(np.ndarray, name)(intrinsic()(lambda x: compute(as_value(x))))


_attribute("shape", lambda x: tuple(map(plain, ops.shape(x))))
_attribute("ndim", lambda x: x.ndim)
_attribute("dtype", lambda x: x.dtype)
_attribute("size", arrays.size)
_attribute("itemsize", lambda x: x.dtype.itemsize)


@intrinsic(np.real)
def real(val: Any) -> Value:
    z = arrays.operand(val)
    return _part(z, ops.cast(z, np.finfo(z.dtype).dtype, z.is_weak)) if z.dtype.kind == "c" else z


@intrinsic(np.imag)
def imag(val: Any) -> Value:
    z = arrays.operand(val)
    return _part(z, ops.apply("imag", z)) if z.dtype.kind == "c" else ops.zeros_like(z)


_attribute("real", real)
_attribute("imag", imag)


def _part(z: Value, part: Value) -> Value:
    if part.is_array:
        ops.detached(part, z, "`real` or `imag`")
    return part


def _laid_out(x: Value, order: Any) -> Value:
    """A copy in the given memory order."""
    if order == "F":
        return transpose(ops.copy(transpose(x)))
    return ops.copy(x, "C" if order == "C" else "K")


def _contiguous(x: Value) -> Value:
    """A view if `x` is in C order already, and otherwise a copy."""
    flat = ravel(x)
    return flat if x.ndim == 1 else ops.reshape(flat, ops.shape(x), view=None)


@intrinsic(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: Any = False,
    ndmin: int = 0,
) -> Value:
    source = arrays.array(object)
    result = arrays.converted(source, as_dtype(dtype, source.dtype))
    if order in ("C", "F") and not copy and result is object:
        result = _contiguous(result) if order == "C" else transpose(_contiguous(transpose(result)))
    elif (copy and result is object) or (order in ("C", "F") and result.ndim > 1):
        result = _laid_out(result, order)
    return (
        ops.index(
            result, [None] * max(specialising.static(ndmin, "`ndmin`") - result.ndim, 0), True
        )
        if ndmin
        else result
    )


@intrinsic(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Value:
    return array(a, dtype, copy=copy, order=order)


@intrinsic(np.copy)
def copy(a: Any, order: str = "K", subok: bool = False) -> Value:
    return _laid_out(arrays.array(a), order)


@method(np.ndarray, "copy", native=True)
def copy_method(a: Any, order: str = "C") -> Any:
    return _laid_out(a, order) if is_array(a) else a


@method(np.ndarray, native=True)
@intrinsic(np.astype)
def astype(
    x: Any,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Value:
    value, target = as_value(x), as_dtype(dtype)
    if not np.can_cast(value.dtype, target, casting):
        raise TypeError(
            f"Cannot cast array data from {value.dtype} to {target} by the rule '{casting}'"
        )
    return (
        array(value, target, copy=copy, order=order) if value.is_array else ops.cast(value, target)
    )


def _scalar_type(cls: Any, value: Any = 0) -> Value:
    source = arrays.operand(value)
    return (
        arrays.converted(source, np.dtype(cls)) if source.ndim else ops.cast(source, np.dtype(cls))
    )


for _cls in {np.dtype(code).type for code in "?bhilqBHILQefdgFDG"}:
    intrinsic(_cls)(functools.partial(_scalar_type, _cls))


@intrinsic(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Value:
    value, extents = arrays.operand(fill_value), arrays.extents(shape)
    fill = ops.cast(value, as_dtype(dtype, value.dtype))
    result = ops.broadcast(fill, extents)
    return _laid_out(result, "F") if order == "F" and result.ndim > 1 else result


@intrinsic(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> Value:
    like = arrays.operand(a)
    result = full(
        tuple(ops.shape(like)) if shape is None else shape,
        fill_value,
        as_dtype(dtype, like.dtype),
        order,
    )
    if order in "KA" and shape is None and result.op and result.op.is_a(ops.Broadcast):
        result.op.primitive = ops.Broadcast(like)
    return result


def _filled_with(number: int, *functions: Any) -> None:
    def plain_form(shape: Any, dtype: Any = None, order: str = "C") -> Value:
        return full(shape, number, as_dtype(dtype), order)

    def like_form(
        a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
    ) -> Value:
        return full_like(a, number, dtype, order, subok, shape)

    intrinsic(*functions[::2])(plain_form)
    intrinsic(*functions[1::2])(like_form)


_filled_with(0, np.zeros, np.zeros_like, np.empty, np.empty_like)
_filled_with(1, np.ones, np.ones_like)


@intrinsic(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Value:
    source = arrays.operand(array)
    result = ops.broadcast(arrays.strong(source), arrays.extents(shape))
    if source.is_array:
        ops.detached(result, source, "`np.broadcast_to`")
    return result


@intrinsic()
def iota(count: Any) -> Any:
    """`np.arange` of one integer."""
    return ops.arange(ops.apply("maximum", arrays.integer(count), 0))


@implements(np.arange)
def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    if stop is None or start is None:
        start, stop = 0, start if stop is None else stop
    step = 1 if step is None else step
    if np.asarray(start + stop + step).dtype.kind in "iu":
        result = iota(len(range(start, stop, step)))
        if not (is_known(start, 0) and is_known(step, 1)):
            result = int(start) + int(step) * result
    else:
        result = start + iota(int(np.ceil((stop - start) / step))) * ((start + step) - start)
    return result if dtype is None else result.astype(dtype)


@intrinsic()
def is_known(value: Any, number: Any) -> bool:
    """Whether `value` is this constant."""
    return is_static(value) and bool(value == number)


@intrinsic(np.transpose)
def transpose(a: Any, axes: Any = None) -> Value:
    x = arrays.operand(a)
    if axes is None:
        return ops.transpose(x, range(x.ndim)[::-1])
    order = specialising.static(tuple(iteration.unpack(axes)), "the order of the axes")
    return ops.transpose(x, [arrays.axis_index(axis, x.ndim) for axis in order])


_attribute("T", transpose)


@method(np.ndarray, "transpose", native=True)
def transpose_method(a: Any, *axes: Any) -> Value:
    return transpose(a, axes[0] if len(axes) == 1 and not is_numeric(axes[0]) else axes or None)


@intrinsic(np.reshape)
def reshape(
    a: Any, shape: Any = None, order: str = "C", *, newshape: Any = None, copy: Any = None
) -> Value:
    x, wanted = arrays.array(a), arrays.extents(newshape if shape is None else shape)
    if order == "F":
        return transpose(reshape(transpose(x), tuple(wanted[::-1]), copy=copy))
    if order != "C":
        refuse(f"cannot reshape in the order {order!r}", "Use 'C' or 'F'.")
    x = ops.copy(x) if copy else x
    if sum(is_const(n, -1) for n in wanted) > 1:
        raise ValueError("can only specify one unknown dimension")
    long_axes = [axis for axis, n in enumerate(x.dims) if n != 1]
    long_extents = [n for n in wanted if not is_const(n, 1)]
    if len(long_axes) == len(long_extents) <= 1:  # only axes of length 1 come and go
        return _with_unit_axes(x, wanted)
    return ops.reshape(x, [_resolved(k, wanted, x) for k in range(len(wanted))], view=None)


def _resolved(k: int, wanted: list[Value], x: Value) -> Value:
    extent = wanted[k]
    if not is_const(extent, -1):
        if not isinstance(extent, Const) and getattr(extent.op, "name", "") != "dim":
            ops.require(
                extent >= 0, UnsupportedError, "an extent of -1 must be written as a constant"
            )
        return extent
    others = functools.reduce(Value.__mul__, wanted[:k] + wanted[k + 1 :], as_value(1))
    ops.require(
        ops.apply("not_equal", others, 0),
        ValueError,
        "cannot reshape an array of size 0 with an unknown extent",
    )
    return arrays.size(x) // ops.apply("maximum", others, 1)


def _with_unit_axes(x: Value, wanted: list[Value]) -> Value:
    squeezed = (
        ops.index(x, [0 if n == 1 else EVERYTHING for n in x.dims], True) if 1 in x.dims else x
    )
    for extent in (n for n in wanted if not is_const(n, 1) and not is_const(n, -1)):
        fits = ops.apply("equal", ops.dim(squeezed, 0), extent) | ops.apply("equal", extent, -1)
        ops.require(fits, ValueError, "cannot reshape the array into this shape")
        if isinstance(extent, Const) and squeezed.dims == (None,):
            squeezed = ops.index(squeezed, [slice(extent)])
            squeezed.type = type(squeezed.type)(squeezed.dtype, (extent.value,))  # type: ignore[call-arg,arg-type]
    return ops.index(squeezed, [None if is_const(n, 1) else EVERYTHING for n in wanted], True)


@method(np.ndarray, "reshape", native=True)
def reshape_method(a: Any, *shape: Any, order: str = "C", copy: Any = None) -> Value:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@method(np.ndarray, native=True)
@intrinsic(np.ravel)
def ravel(a: Any, order: str = "C") -> Value:
    """Unlike `reshape(-1)`, it copies a vector with gaps."""
    x = arrays.array(a)
    if order not in ("C", "F"):
        refuse(f"cannot ravel in the order {order!r}", "Use 'C' or 'F'.")
    return ops.reshape(
        transpose(x) if order == "F" else x, [arrays.size(x)], view=None, ravels=True
    )


@method(np.ndarray, native=True)
def flatten(a: Any, order: str = "C") -> Value:
    x = arrays.array(a)
    return ravel(_laid_out(x, order), order)


@intrinsic()
def join(parts: Any, axis: Any) -> Any:
    """`np.concatenate` of a fixed number of arrays."""
    values = [arrays.operand(part) for part in iteration.unpack(parts)]
    if not values or not values[0].ndim:
        raise ValueError("need at least one array, of at least one dimension, to concatenate")
    return ops.concatenate(
        arrays.common(values),
        arrays.axis_index(specialising.static(axis, "`axis`"), values[0].ndim),
    )


@intrinsic()
def has_fixed_length(sequence: Any) -> bool:
    return isinstance(sequence, tuple) or getattr(sequence, "cls", None) is list


@intrinsic()
def choose_where(condition: Any, x: Any, y: Any) -> Any:
    """`np.where` with three arguments, but giving a NumPy scalar where all are scalars."""
    truth = ops.cast(arrays.operand(condition), np.dtype(bool))
    return arrays.strong(ops.where(truth, arrays.operand(x), arrays.operand(y)))


@intrinsic()
def reduce(kind: Any, a: Any, axis: Any = None, keepdims: Any = False) -> Any:
    """A sum, prod, max, min, any, all, or (over one axis) argmax or argmin."""
    x = arrays.array(a)
    axes = specialising.static(axis, "`axis`")
    chosen = (
        range(x.ndim) if axes is None else np.lib.array_utils.normalize_axis_tuple(axes, x.ndim)
    )
    if x.dtype.kind == "c" and kind.endswith(("max", "min")):
        refuse("complex numbers have no order", "Compare their absolute values or real parts.")
    return ops.reduce(kind, x, chosen, bool(specialising.static(keepdims, "`keepdims`")))


@intrinsic()
def accumulate(kind: Any, a: Value, axis: Any) -> Any:
    """A running sum or prod, in the dtype of `a`."""
    return ops.cumulative(kind, a, arrays.axis_index(specialising.static(axis, "`axis`"), a.ndim))


@intrinsic(np.matmul)
def matmul(x1: Any, x2: Any, out: Any = None) -> Value:
    product = ufuncs.arithmetic("matmul", [arrays.operand(x1), arrays.operand(x2)])
    return product if out is None else into(out, product)


@intrinsic()
def into(out: Any, result: Any) -> Any:
    """What `out=` does: `result` itself if `out` is None."""
    if out is None:
        return result
    ufuncs.write_into(out, as_value(result))
    return out


@intrinsic()
def add_at(a: Any, indices: Any, b: Any) -> None:
    indexing.write(a, indices, b, add=True)
