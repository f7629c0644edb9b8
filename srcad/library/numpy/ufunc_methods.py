"""`reduce`, `accumulate`, `reduceat`, `outer` and `at` of any ufunc."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.axes import axes_of, axis_of, key_with, merged_last, resized
from srcad.library.numpy.core import add_at, into, iota, is_known
from srcad.library.numpy.indices import unravelled
from srcad.library.tools import intrinsic, method, operand, refuse, static, stop_gradient


@method(np.ufunc, "__call__")
def call(ufunc: Any, *args: Any, **options: Any) -> Any:
    return ufunc(*args, **options)


@method(np.ufunc)
def outer(ufunc: Any, A: Any, B: Any, **options: Any) -> Any:
    a, b = np.asarray(A), np.asarray(B)
    return ufunc(a[(..., *(None,) * b.ndim)], b, **options)


@intrinsic()
def _working_dtype(ufunc: Any, dtype: Any) -> Any:
    return ufunc.accumulate(np.ones(1, dtype)).dtype


def _for_stepping(ufunc: Any, a: Any) -> Any:
    """`a` in the dtype that a loop over it would carry."""
    if a.dtype.kind in "biu":
        refuse("integers need no derivative")
    return a.astype(_working_dtype(ufunc, a.dtype), copy=False)


def _log_sum_exp(a: Any, axis: Any, keepdims: Any) -> Any:
    top = stop_gradient(a.max(axis, keepdims=True, initial=-np.inf))
    shift = np.where(np.isfinite(top), top, 0)
    mass = np.exp(a - shift).sum(axis, keepdims=True)
    total = np.where(mass == 0, -np.inf, np.log(np.where(mass == 0, 1, mass)) + shift)
    return total if keepdims else total.squeeze(axes_of(axis, a.ndim))[()]


def _folded(ufunc: Any, rows: Any, initial: Any) -> Any:
    """Combines the entries along the last axis, from the first on."""
    if initial is None and ufunc.identity is None and rows.shape[-1] == 0:
        raise ValueError("zero-size array to a reduction operation which has no identity")
    start = ufunc.identity if initial is None else initial
    total = np.full(rows.shape[:-1], rows[..., 0] if start is None else start, rows.dtype)[()]
    for k in range(1 if start is None else 0, rows.shape[-1]):
        total = ufunc(total, rows[..., k])
    return total


_WITH_DTYPE: Any = ((np.add, np.sum), (np.multiply, np.prod))
_EXTREMES: Any = (
    (np.maximum, np.max),
    (np.minimum, np.min),
    (np.fmax, np.nanmax),
    (np.fmin, np.nanmin),
)
_LOGICAL: Any = ((np.logical_and, np.all), (np.logical_or, np.any))


@method(np.ufunc)
def reduce(
    ufunc: Any,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = np.asarray(array, dtype)
    if not a.ndim and static(axis, "`axis`") in (0, -1):  # NumPy allows this much of a number
        axis = None
    for known, function in _WITH_DTYPE:
        if ufunc is known:
            return function(a, axis, dtype, out, keepdims, initial, where)
    for known, function in _EXTREMES:
        if ufunc is known:
            return function(a, axis, out, keepdims, initial, where)
    for known, function in _LOGICAL:
        if ufunc is known and initial is None:
            return function(a, axis, out, keepdims, where=where)
    if not is_known(where, True):
        refuse("cannot differentiate this reduction with `where`", "Select the entries first.")
    a, axes = _for_stepping(ufunc, a), axes_of(axis, a.ndim)
    if ufunc is np.logaddexp and initial is None:
        return into(out, _log_sum_exp(a, axis, keepdims))
    if len(axes) > 1 and ufunc.identity is None:
        raise ValueError("this reduction is not reorderable, so at most one axis may be specified")
    rows = merged_last(a, axes)
    total = _folded(ufunc, rows, initial)
    if ufunc is np.hypot and initial is None:  # only one root shows the curvature at 0
        total = np.where(total == 0, np.linalg.norm(rows, axis=-1), total)[()]
    return into(out, total[key_with(None, axes, a.ndim)] if keepdims else total)


@method(np.ufunc)
def accumulate(ufunc: Any, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    a = np.asarray(array, dtype)
    axis = axis_of(axis[0] if isinstance(axis, tuple) and len(axis) == 1 else axis, a.ndim)
    if ufunc is np.add or ufunc is np.multiply:
        return (np.cumsum if ufunc is np.add else np.cumprod)(a, axis, dtype, out)
    result = _for_stepping(ufunc, a).copy("K")
    rows = result.swapaxes(0, axis)
    for k in range(1, len(rows)):
        rows[k] = ufunc(rows[k - 1], rows[k])
    return into(out, result)


@method(np.ufunc)
def reduceat(
    ufunc: Any, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    a, starts = _for_stepping(ufunc, np.asarray(array, dtype)), np.asarray(indices, np.intp)
    rows = a.swapaxes(0, axis)
    if np.any((starts < 0) | (starts >= len(rows))):
        raise IndexError("an index is out of bounds in reduceat")
    stops = np.maximum(np.append(starts[1:], len(rows)), starts + 1)
    shape = resized(a.shape, axis_of(axis, a.ndim), len(starts))
    result = np.zeros(shape, a.dtype).swapaxes(0, axis)
    for k in range(len(starts)):
        result[k] = ufunc.reduce(rows[starts[k] : stops[k]])
    return into(out, result.swapaxes(0, axis).astype(a.dtype if dtype is None else dtype))


@method(np.ufunc)
def at(ufunc: Any, a: Any, indices: Any, b: Any = None) -> None:
    if not isinstance(a, np.ndarray):
        raise TypeError("first operand must be array")
    if (b is None) != (ufunc.nin == 1):
        raise ValueError("a second operand is needed by, and only by, a ufunc with two inputs")
    is_sum = ufunc is np.add or (ufunc is np.subtract and a.dtype.kind != "b")
    if is_sum and np.result_type(a, b).kind == a.dtype.kind:
        return add_at(a, indices, b if ufunc is np.add else -np.asarray(b, a.dtype))
    positions = np.asarray(iota(a.size).reshape(a.shape)[indices])
    others = [] if b is None else [np.full(positions.shape, operand(b)).reshape(-1)]
    for k, position in enumerate(positions.reshape(-1)):
        key = unravelled(position, a.shape)
        a[key] = ufunc(a[key], *[other[k] for other in others])
    return None
