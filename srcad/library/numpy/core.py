"""The NumPy functions that map straight onto primitives. The rest of the library builds on them."""

from __future__ import annotations

import enum
import functools
from typing import Any

import numpy as np

from srcad.library.numpy import object_arrays, records
from srcad.library.numpy.results import from_parts
from srcad.library.tools import UnsupportedError, getter, intrinsic, method
from srcad.library.tools.interpreter import flow, promotion, refuse, specialising, trace
from srcad.library.tools.ir import EVERYTHING, Const, DType, Value, as_value, is_const, ops
from srcad.library.tools.semantics import (
    array_objects,
    arrays,
    calls,
    fields,
    identity,
    indexing,
    iteration,
    lasting_views,
    result_types,
    stand_in_views,
    ufuncs,
)
from srcad.library.tools.values import (
    DynamicList,
    Items,
    Range,
    Ref,
    is_array,
    is_instance,
    is_list,
    is_numeric,
    is_static,
    plain,
)

_COPY_MODES = {"ALWAYS": True, "IF_NEEDED": None, "NEVER": False}


def as_dtype(dtype: Any, default: Any = np.float64) -> DType:
    result: DType = np.dtype(default if dtype is None else specialising.static(dtype, "a dtype"))
    if result.kind not in "biufc":
        refuse(f"arrays of dtype `{result}` are not supported", "Use a numeric dtype.")
    return result.newbyteorder("=")


def _attribute(name: str, compute: Any) -> None:
    getter(np.ndarray, name)(intrinsic()(lambda x: compute(as_value(x))))


def _form(name: str, compute: Any) -> None:
    """Of no items NumPy makes a vector of doubles, whatever they would have been."""

    def read(x: Value) -> Any:
        if x not in trace.dtypes_if_empty or trace.is_in_library():
            return compute(x)
        is_alike = x.dtype == trace.dtypes_if_empty[x] if name == "dtype" else x.ndim == 1
        if is_alike or trace.hints.is_final or "rule" in trace.path:
            return compute(x)
        is_filled = ops.dim(x, 0) > 0
        if (check := specialising.assumption()) is not None:
            check(is_filled)
            return compute(x)
        empty = np.zeros(0, trace.dtypes_if_empty[x])
        return flow.branch(is_filled, lambda: compute(x), lambda: getattr(empty, name))

    _attribute(name, read)


_form("shape", lambda x: tuple(map(plain, ops.shape(x))))
_form("ndim", lambda x: x.ndim)
_form("dtype", lambda x: x.dtype)
_attribute("size", arrays.size)
_attribute("device", lambda x: "cpu")
_attribute("itemsize", lambda x: x.dtype.itemsize)


@intrinsic(np.real)
def real(val: Any) -> Value:
    z = arrays.operand(val)
    if z.dtype.kind == "c":
        return _shown_part(z, "real")
    return ops.abridging.real_part(z) if _may_have_been_complex(z) else z


@intrinsic(np.imag)
def imag(val: Any) -> Value:
    z = arrays.operand(val)
    if z.dtype.kind == "c":
        return _shown_part(z, "imag")
    if _may_have_been_complex(z):
        ops.abridging.imaginary_part(z)
    zeros = ops.zeros_like(z)
    if not zeros.is_array or trace.is_in_library():
        return zeros
    return stand_in_views.read_only(identity.another_object(zeros), zeros)


_attribute("real", real)
_attribute("imag", imag)


def _may_have_been_complex(x: Value) -> bool:
    return trace.hints.makes_real and x.dtype.kind == "f" and not isinstance(x, Const)


def _part(z: Value, name: str) -> Value:
    if name == "imag":
        return ops.apply("imag", z)
    return ops.cast(z, np.finfo(z.dtype).dtype, z.is_weak)


def _shown_part(z: Value, name: str) -> Value:
    def write(entries: Value) -> None:
        parts = {other: _part(z, other) for other in ("real", "imag")} | {name: entries}
        indexing.write(z, ..., from_parts(parts["real"], parts["imag"]))

    if not z.ndim:
        return _part(z, name)
    shown = stand_in_views.Shown(z, f"`{name}`", lambda: _part(z, name), write)
    part = stand_in_views.declare(_part(z, name), shown)
    if trace.is_in_library():
        return part
    lasting_views.note_part(part, z, name)
    return identity.with_gaps(part)


def order_of(order: Any, x: Value | None = None, default: str = "K") -> str:
    """ "C", "F" or "K". NumPy's "A" is settled by the array `x`."""
    letter = default if order is None else str(specialising.static(order, "`order`")).upper()
    if letter not in ("C", "F") and (letter not in ("K", "A") or x is None):
        raise ValueError(f"the order {order!r} is not one of those that are allowed here")
    if letter != "A" or x is None:
        return letter
    result_types.show_order()
    if x.ndim < 2 or identity.is_contiguous(x, "C"):
        return "C"
    is_fortran = identity.is_contiguous(x, "F")
    if is_fortran is None:
        refuse("cannot tell the order of this array in memory", "Use the order 'C' or 'F'.")
    return "F" if is_fortran else "C"


def laid_out(x: Value, order: Any) -> Value:
    """A copy in the given memory order."""
    order = order_of(order, x)
    if order == "F":
        return _reversed_axes(ops.copy(_reversed_axes(x)))
    return ops.copy(x, order)


def _reversed_axes(x: Value) -> Value:
    return ops.transpose(x, range(x.ndim)[::-1])


def _contiguous(x: Value, order: str) -> Value:
    """`x` if it is in this order already, and otherwise a copy."""
    is_contiguous = identity.is_contiguous(x, order)
    if is_contiguous is not None:
        return x if is_contiguous else laid_out(x, order)
    source = x if order == "C" else _reversed_axes(x)
    flat = ravel(source)
    result = flat if x.ndim == 1 else ops.reshape(flat, ops.shape(source), view=None)
    result = result if order == "C" else _reversed_axes(result)
    trace.maybe_same.add(result)
    return result


@intrinsic(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: Any = False,
    ndmin: int = 0,
) -> Any:
    copy = _COPY_MODES[copy.name] if isinstance(copy, enum.Enum) else copy
    if records.is_structured(dtype) or getattr(object, "cls", None) in records.ARRAYS:
        if ndmin or order not in ("K", "C", None) or (copy is False and dtype is not None):
            refuse("cannot follow these options for a structured array", "Leave them out.")
        return calls.call(records.converted, [object, dtype, copy, subok])
    if not ndmin and object_arrays.is_wanted(object, dtype):
        return calls.call(object_arrays.converted, [object, dtype, copy])
    if subok and array_objects.is_array_object(object):
        entries = array(
            array_objects.entries_of(object), dtype, copy=copy, order=order, ndmin=ndmin
        )
        return calls.method(object, "_kept_by_array", entries)
    if object_arrays.is_object_dtype(dtype):  # whose items need not have one shape
        refuse("cannot follow this array of objects", "Use a list, or an array of numbers.")
    if dtype is not None and _holds_none(object) and as_dtype(dtype, np.dtype(int)).kind == "f":
        object = tuple(np.nan if item is None else item for item in iteration.unpack(object))
    wanted = [as_dtype(dtype)] if dtype is not None and is_instance(object) else []
    if copy is True and (own := arrays.by_protocol(object, *wanted, copy=True)) is not None:
        object, copy = own, None  # NumPy trusts it to have made one
    elif wanted and (own := arrays.by_protocol(object, *wanted)) is not None:
        object = own
    is_built = is_list(object) or isinstance(object, tuple | range)
    is_made = is_built or (is_numeric(object) and not is_array(object))
    source = arrays.array(
        arrays.as_array_of(object, as_dtype(dtype)) if is_made and dtype is not None else object
    )
    result = arrays.converted(source, as_dtype(dtype, source.dtype))
    is_new = result is not source or is_made
    copy = specialising.static(copy, "`copy`")
    order = "K" if order == "A" and not copy else order_of(order, source)
    if copy is False and (is_new or order != "K" and not identity.is_contiguous(source, order)):
        refuse("`copy=False` may not be possible here", "Use `copy=None`.")
    if order != "K" and not copy and not is_new:
        result = _contiguous(result, order)
    elif (copy and not is_new) or (order != "K" and result.ndim > 1):
        result = identity.owned(laid_out(result, order))
    missing = specialising.static(ndmin, "`ndmin`") - result.ndim
    if isinstance(object, DynamicList | Items | Range | range) and not ndmin:
        trace.dtypes_if_empty[result] = as_dtype(dtype)
        return _vector_if_empty(result)
    return ops.index(result, [None] * missing, True) if missing > 0 else result


def _vector_if_empty(rows: Value) -> Any:
    # A choice would slow every run of a program that cannot wait until one needs it.
    if rows.ndim == 1 or trace.is_in_library() or trace.hints.is_final:
        return rows
    is_empty = ops.apply("equal", ops.dim(rows, 0), 0)
    if not promotion.needs_arrays_apart(is_empty):
        return rows
    empty = np.zeros(0, trace.dtypes_if_empty[rows])
    return flow.branch(is_empty, lambda: ops.literal(empty), lambda: rows)


def _holds_none(items: Any) -> bool:
    held = trace.heap.get(items) if isinstance(items, Ref) else items
    return type(held) is tuple and any(item is None for item in held)


def check_device(device: Any) -> None:
    if device not in (None, "cpu"):
        raise ValueError(f'Device not understood. Only "cpu" is allowed, but received: {device}')


@intrinsic(np.asarray)
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: Any = None
) -> Any:
    check_device(device)
    return array(a, dtype, copy=copy, order=order)


@intrinsic(np.asanyarray)
def asanyarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return array(a, dtype, copy=copy, order=order, subok=True)


@intrinsic(np.copy)
def copy(a: Any, order: str = "K", subok: bool = False) -> Value:
    return laid_out(arrays.array(a), order)


@method(np.ndarray, "copy", native=True)
def copy_method(a: Any, order: str = "C") -> Any:
    return identity.owned(laid_out(a, order or "C")) if is_array(a) else a


@method(np.ndarray, native=True)
def astype(
    x: Any,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    if is_array(x) and object_arrays.is_wanted(x, dtype):
        return calls.call(object_arrays.converted, [x, dtype, copy])
    value, target = as_value(x), as_dtype(dtype)
    if not np.can_cast(value.dtype, target, casting):
        raise TypeError(
            f"Cannot cast array data from {value.dtype} to {target} by the rule '{casting}'"
        )
    if not value.is_array:
        return ops.cast(value, target)
    return array(value, target, copy=specialising.static(copy, "`copy`") or None, order=order)


@intrinsic(np.astype)
def astype_function(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    check_device(device)
    if not is_numeric(x) or as_value(x).is_weak:
        refuse("`np.astype` takes only NumPy's arrays and scalars", "Use `np.asarray`.")
    return astype(x, dtype, copy=copy)


def _scalar_type(cls: Any, value: Any = 0) -> Value:
    entries = arrays.as_array_of(value, np.dtype(cls))
    return entries if entries.ndim else ops.cast(entries, np.dtype(cls))


for _cls in {np.dtype(code).type for code in "?bhilqBHILQefdgFDG"}:
    intrinsic(_cls)(functools.partial(_scalar_type, _cls))


@intrinsic(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Value:
    source = arrays.operand(array)
    result = ops.broadcast(arrays.strong(source), arrays.extents(shape))
    if source.is_array:
        ops.detached(result, source, "`np.broadcast_to`")
    pairs = zip(result.dims[::-1], [*source.dims[::-1], *[1] * result.ndim])
    repeats = any(before == 1 and after != 1 for after, before in pairs)
    return identity.with_gaps(result) if repeats and not trace.is_in_library() else result


@intrinsic()
def iota(count: Any) -> Any:
    """`np.arange` of one integer."""
    return ops.arange(ops.as_count(arrays.integer(count)))


@intrinsic()
def is_known(value: Any, number: Any) -> bool:
    """Whether `value` is this constant."""
    return is_static(value) and bool(value == number)


@intrinsic(np.transpose)
def transpose(a: Any, axes: Any = None) -> Value:
    x = arrays.strong(arrays.operand(a))
    if axes is None:
        return identity.as_another_object(_reversed_axes(x), x)
    order = specialising.static(tuple(iteration.unpack(axes)), "the order of the axes")
    moved = ops.transpose(x, [arrays.axis_index(axis, x.ndim) for axis in order])
    return identity.as_another_object(moved, x)


_attribute("T", transpose)


@method(np.ndarray, "transpose", native=True)
def transpose_method(a: Any, *axes: Any) -> Value:
    return transpose(a, axes[0] if len(axes) == 1 and not is_numeric(axes[0]) else axes or None)


@intrinsic(np.reshape)
def reshape(
    a: Any, shape: Any = None, order: str = "C", *, newshape: Any = None, copy: Any = None
) -> Value:
    x, wanted = arrays.array(a), arrays.extents(newshape if shape is None else shape)
    wanted = [Const(-1) if isinstance(n, Const) and n.value < 0 else n for n in wanted]
    order = order_of(order, x, "C")
    if order == "F":
        return transpose(reshape(transpose(x), tuple(wanted[::-1]), copy=copy))
    if order != "C":
        raise ValueError("order 'K' is not permitted for reshaping")
    if copy is False and not identity.is_contiguous(x, "C"):
        refuse("`copy=False` may not be possible here", "Use `copy=None`.")
    x = ops.copy(x) if copy else x
    if sum(is_const(n, -1) for n in wanted) > 1:
        raise ValueError("can only specify one unknown dimension")
    long_axes = [axis for axis, n in enumerate(x.dims) if n != 1]
    long_extents = [n for n in wanted if not is_const(n, 1)]
    if len(long_axes) == len(long_extents) <= 1:  # only axes of length 1 come and go
        return identity.as_another_object(_with_unit_axes(x, wanted), x)
    return as_value(fields.reshaped(x, [_resolved(k, wanted, x) for k in range(len(wanted))]))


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
    source = _reversed_axes(x) if _flat_order(order, x) == "F" else x
    source = ops.copy(source, "C") if identity.has_gaps_in_numpy(x) else source
    return ops.reshape(source, [arrays.size(x)], view=None, ravels=True)


def _flat_order(order: Any, x: Value) -> str:
    letter = order_of(order, x, "C")
    if letter != "K":
        return letter
    result_types.show_order()
    for candidate in "CF":
        if x.ndim < 2 or identity.is_in_order(x, candidate):
            return candidate
    refuse("cannot tell the order of this array in memory", "Use the order 'C' or 'F'.")


@method(np.ndarray, native=True)
def flatten(a: Any, order: str = "C") -> Value:
    x = arrays.array(a)
    order = _flat_order(order, x)
    return ravel(laid_out(x, order), order)


@intrinsic()
def join(axis: Any, *parts: Any) -> Any:
    """`np.concatenate` of a fixed number of arrays."""
    values = [arrays.operand(part) for part in parts]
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
    if not x.ndim and axes in (0, -1):  # ufuncs allow this much of a number
        axes = None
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
