"""Adds, drops, reorders and reverses axes. Nearly all of it gives views."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.axes import as_tuple, axes_of, axis_of, is_one, key_with, other_axes, upto
from srcad.library.tools import getter, implements, intrinsic, method, static


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Any:
    a = np.asarray(a)
    rank = a.ndim + len(as_tuple(axis))
    return a[key_with(None, axes_of(axis, rank), rank)]


@method(np.ndarray)
@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if axis is None:
        axis = tuple([k for k in upto(a.ndim) if is_one(a.shape[k])])
    axes = axes_of(axis, a.ndim)
    for k in axes:
        if a.shape[k] != 1:
            raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return a[(*key_with(0, axes, a.ndim), ...)]


@intrinsic()
def _moved(source: tuple[int, ...], destination: tuple[int, ...], rank: int) -> tuple[int, ...]:
    if len(source) != len(destination):
        raise ValueError("`source` and `destination` must have the same number of elements")
    order = list(other_axes(source, rank))
    for place, axis in sorted(zip(destination, source)):
        order.insert(place, axis)
    return tuple(order)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    a = np.asarray(a)
    return a.transpose(_moved(axes_of(source, a.ndim), axes_of(destination, a.ndim), a.ndim))


@method(np.ndarray)
@implements(np.swapaxes)
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    a = np.asarray(a)
    first, second = axis_of(axis1, a.ndim), axis_of(axis2, a.ndim)
    return a if first == second else a.transpose(_moved((first, second), (second, first), a.ndim))


@implements(np.rollaxis)
def rollaxis(a: Any, axis: Any, start: Any = 0) -> Any:
    axis, start = axis_of(axis, a.ndim), static(start, "an axis")
    start = start + a.ndim if start < 0 else start
    return moveaxis(a, axis, start - 1 if axis < start else start)


@getter(np.ndarray, "mT")
def _transposed_matrices(x: Any) -> Any:
    return swapaxes(x, -1, -2)


@implements(np.matrix_transpose)
def matrix_transpose(x: Any) -> Any:
    return swapaxes(x, -1, -2)


def _at_least(function: Any, *keys: Any) -> None:
    """`keys[n]` raises an array of rank `n` to the wanted rank."""

    @implements(function)
    def at_least(*arys: Any) -> Any:
        arrays = [np.asarray(a) for a in arys]
        raised = tuple([a[keys[a.ndim]] if a.ndim < len(keys) else a for a in arrays])
        return raised[0] if len(raised) == 1 else raised


_at_least(np.atleast_1d, None)
_at_least(np.atleast_2d, (None, None), None)
_at_least(np.atleast_3d, (None, None, None), (None, ..., None), (..., None))


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    m = np.asarray(m)
    return m[key_with(slice(None, None, -1), axes_of(axis, m.ndim), m.ndim)]


@implements(np.flipud)
def flipud(m: Any) -> Any:
    return flip(m, 0)


@implements(np.fliplr)
def fliplr(m: Any) -> Any:
    return flip(m, 1)


@implements(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    m = np.asarray(m)
    first, second = axes_of(axes, m.ndim)
    turns = static(k % 4, "the number of turns")
    if turns % 2 == 0:
        return flip(m, (first, second)) if turns else m
    return flip(m, second if turns == 1 else first).swapaxes(first, second)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return np.asarray(np.atleast_1d(a), dtype, "C")


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> Any:
    return np.asarray(np.atleast_1d(a), dtype, "F")


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    a = np.asarray(a, dtype, order)
    if not np.isfinite(a).all():
        raise ValueError("array must not contain infs or NaNs")
    return a
