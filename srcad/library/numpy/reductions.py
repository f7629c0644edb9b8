"""Sums, products, extremes, their running forms, and the first two moments."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.axes import axes_of, flat_or_along, picked, resized, volume
from srcad.library.numpy.core import accumulate, is_known, reduce
from srcad.library.numpy.inspection import inexact
from srcad.library.numpy.results import exactly_into
from srcad.library.tools import implements, intrinsic, method
from srcad.library.tools.ir import length
from srcad.library.tools.semantics import arrays
from srcad.library.tools.values import plain


def converted(a: Any, dtype: Any) -> Any:
    return a if dtype is None else a.astype(dtype, copy=False)


def _working_dtype(a: Any, dtype: Any, out: Any) -> Any:
    """Without a `dtype`, the output takes part in the promotion."""
    return np.result_type(np.asarray(a), out) if dtype is None and out is not None else dtype


def _selected(a: Any, where: Any, filler: Any) -> Any:
    if is_known(where, True):
        return a
    return np.where(np.broadcast_to(where, a.shape), a, a.dtype.type(filler))


def _start(initial: Any, like: Any) -> Any:
    if np.ndim(initial):
        raise ValueError("setting an array element with a sequence.")
    return like.dtype.type(initial)


@method(np.ndarray, "sum")
@implements(np.sum)
def sum_(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    dtype = _working_dtype(a, dtype, out)
    terms = _selected(np.asarray(a, dtype), where, 0)
    total = converted(reduce("sum", terms, axis, keepdims), dtype)
    return exactly_into(out, total if initial is None else total + _start(initial, total))


@method(np.ndarray)
@implements(np.prod)
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    dtype = _working_dtype(a, dtype, out)
    factors = _selected(np.asarray(a, dtype), where, 1)
    total = converted(reduce("prod", factors, axis, keepdims), dtype)
    return exactly_into(out, total if initial is None else total * _start(initial, total))


def _extreme(kind: str, ufunc: Any, *functions: Any) -> None:
    @method(np.ndarray, kind)
    @implements(*functions)
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        if initial is None:
            if not is_known(where, True):
                raise ValueError("to use a where mask, one has to specify 'initial'")
            return exactly_into(out, reduce(kind, a, axis, keepdims))
        start = _start(initial, np.asarray(a))
        a = _selected(np.asarray(a), where, start)
        if a.size == 0:
            return exactly_into(out, reduce("any", a, axis, keepdims).astype(a.dtype) + start)
        return exactly_into(out, ufunc(reduce(kind, a, axis, keepdims), start))


_extreme("max", np.maximum, np.max, np.amax)
_extreme("min", np.minimum, np.min, np.amin)


def _logical(kind: str, neutral: bool) -> None:
    @method(np.ndarray, kind)
    @implements(getattr(np, kind))
    def logical(
        a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
    ) -> Any:
        truths = _selected(np.asarray(a, bool), where, neutral)
        return exactly_into(out, reduce(kind, truths, axis, keepdims))


_logical("any", False)
_logical("all", True)


def _position(kind: str) -> None:
    @method(np.ndarray, kind)
    @implements(getattr(np, kind))
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        values, chosen = flat_or_along(a, axis)
        found = reduce(kind, values, chosen, keepdims)
        return exactly_into(
            out, found.reshape((1,) * np.ndim(a)) if keepdims and axis is None else found
        )


_position("argmax")
_position("argmin")


def _running(kind: str, neutral: int) -> None:
    @method(np.ndarray, f"cum{kind}")
    @implements(getattr(np, f"cum{kind}"))
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        a, axis = flat_or_along(a, axis)
        dtype = _working_dtype(a, dtype, out)
        if dtype is None and a.dtype.kind in "biu":
            dtype = np.uint64 if a.dtype.kind == "u" else np.int64
        return exactly_into(out, accumulate(kind, converted(a, dtype), axis))

    def cumulative(
        x: Any,
        *,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: bool = False,
    ) -> Any:
        if axis is None and np.ndim(x) > 1:
            raise ValueError("For arrays which have more than one dimension `axis` is required.")
        x, axis = flat_or_along(x, axis)
        result = running(x, axis, dtype)
        if include_initial:
            start = np.full(resized(x.shape, axis, 1), neutral, result.dtype)
            result = np.concatenate([start, result], axis)
        return exactly_into(out, result)

    if hasattr(np, f"cumulative_{kind}"):  # NumPy 2.1
        implements(getattr(np, f"cumulative_{kind}"))(cumulative)


_running("sum", 0)
_running("prod", 1)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return reduce("sum", np.asarray(a, bool), axis, keepdims)


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return exactly_into(out, reduce("max", a, axis, keepdims) - reduce("min", a, axis, keepdims))


def _count(a: Any, axis: Any, keepdims: Any, where: Any) -> Any:
    if is_known(where, True):
        return volume(picked(a.shape, axes_of(axis, a.ndim)))
    return reduce("sum", np.broadcast_to(where, a.shape), axis, keepdims)


@method(np.ndarray)
@implements(np.mean)
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    a = inexact(a) if dtype is None else np.asarray(a, dtype)
    wide = a.astype(np.float32) if a.dtype == np.float16 else a
    total = converted(reduce("sum", _selected(wide, where, 0), axis, keepdims), wide.dtype)
    return exactly_into(out, converted(total / _count(a, axis, keepdims, where), a.dtype))


def squared_modulus(z: Any) -> Any:
    return z.real * z.real + z.imag * z.imag if z.dtype.kind == "c" else (z * z).real


@implements(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    if correction is not None and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    a = np.asarray(a)
    if mean is None:
        one_centre = len(axes_of(axis, a.ndim)) == a.ndim
        mean = np.mean(a, axis, dtype, keepdims=not one_centre, where=where)
    total = sum_(squared_modulus(a - mean), axis, dtype, keepdims=keepdims, where=where)
    freedom = _count(a, axis, keepdims, where)
    if correction is not None or not is_known(ddof, 0):
        freedom = np.maximum(freedom - (ddof if correction is None else correction), 0)
    return exactly_into(out, converted(total / freedom, total.dtype))


@intrinsic()
def root(square: Any) -> Any:
    """The square root of a sum of squares, which has slope 0 at 0 as `abs` has."""
    return plain(length(arrays.operand(square)))


@implements(np.std)
def std(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **options: Any
) -> Any:
    return exactly_into(out, root(np.var(a, axis, dtype, None, *args, **options)))


def _spread_method(function: Any, name: str) -> None:
    @method(np.ndarray, name)
    def spread(a: Any, *args: Any, **options: Any) -> Any:
        if "correction" in options:
            raise TypeError("only the function, and not the method, takes `correction`")
        return function(a, *args, **options)


_spread_method(np.var, "var")
_spread_method(np.std, "std")
