"""New arrays that are filled with one value."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy import object_arrays, records
from srcad.library.numpy.core import as_dtype, check_device, laid_out, order_of
from srcad.library.tools import intrinsic
from srcad.library.tools.interpreter import refuse
from srcad.library.tools.ir import Const, ops
from srcad.library.tools.semantics import arrays, calls
from srcad.library.tools.values import is_dict


@intrinsic(np.full)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None
) -> Any:
    check_device(device)
    if records.is_structured(dtype):
        if order != "C":
            refuse("cannot follow a structured array in this order", "Leave `order` out.")
        return calls.call(records.filled, [shape, fill_value, dtype])
    is_of_objects = object_arrays.is_object_dtype(dtype) or (dtype is None and is_dict(fill_value))
    if is_of_objects and object_arrays.is_followed():
        return calls.call(object_arrays.filled, [shape, fill_value])
    value, extents = arrays.operand(fill_value), arrays.extents(shape)
    target = as_dtype(dtype, value.dtype)
    if isinstance(value, Const) and value.dtype.kind == "f" and target.kind in "iu":
        with np.errstate(invalid="ignore"):  # here even NaN is cast
            value = Const(np.array(value.value).astype(target)[()])
    arrays.require_fit(value, target)
    fill = ops.cast(arrays.strong(value) if value.dtype.kind == "f" else value, target)
    result = ops.broadcast(fill, extents)
    is_fortran = order_of(order, default="C") == "F"
    return laid_out(result, "F") if is_fortran and result.ndim > 1 else result


@intrinsic(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> Any:
    like = arrays.operand(a)
    order = order_of(order, like)
    result = full(
        tuple(ops.shape(like)) if shape is None else shape,
        fill_value,
        as_dtype(dtype, like.dtype),
        "C" if order == "K" else order,
    )
    follows = order == "K" and like.ndim == result.ndim > 1
    if follows and result.op and result.op.is_a(ops.Broadcast):
        result.op.primitive = ops.Broadcast(like, only_fortran=shape is not None)
    return result


def _filled_with(number: int, *functions: Any, is_empty: bool = False) -> None:
    def plain_form(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Any:
        check_device(device)
        if is_empty and object_arrays.is_object_dtype(dtype):
            return full(shape, None, dtype, order)
        return full(shape, number, np.float64 if dtype is None else dtype, order)

    def like_form(
        a: Any,
        dtype: Any = None,
        order: str = "K",
        subok: bool = True,
        shape: Any = None,
        *,
        device: Any = None,
    ) -> Any:
        check_device(device)
        return full_like(a, number, dtype, order, subok, shape)

    intrinsic(*functions[::2])(plain_form)
    intrinsic(*functions[1::2])(like_form)


_filled_with(0, np.zeros, np.zeros_like)
_filled_with(0, np.empty, np.empty_like, is_empty=True)
_filled_with(1, np.ones, np.ones_like)
