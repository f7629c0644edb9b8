"""Functions of sampled data: differences, integrals and convolution."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.axes import along, axes_of, axis_of, on_axis, resized, upto
from srcad.library.numpy.inspection import inexact
from srcad.library.numpy.products import conjugated
from srcad.library.tools import add_rule, host, implements, is_native, refuse, static, unexpectedly


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    n = static(n, "the order of a difference")
    if n == 0:
        return a
    a = np.asarray(a)
    if n < 0 or not a.ndim:
        raise ValueError("diff needs an order that is not negative, and at least one dimension")
    axis = axis_of(axis, a.ndim)
    if prepend is not None or append is not None:
        edge = resized(a.shape, axis, 1)
        parts = [part for part in (prepend, a, append) if part is not None]
        a = np.concatenate([p if np.ndim(p) else np.full(edge, p) for p in parts], axis)
    for _ in upto(n):
        later, earlier = a[along(axis, slice(1, None))], a[along(axis, slice(None, -1))]
        a = later != earlier if a.dtype.kind == "b" else later - earlier
    return a


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = diff(np.reshape(ary, -1))
    parts = [part for part in (to_begin, steps, to_end) if part is not None]
    return np.concatenate(parts, None, dtype=steps.dtype)


def _parabola_slope(f: Any, first: Any, second: Any, at: int) -> Any:
    """The slope at one of three points, given their values and the two gaps between them."""
    span = first + second
    a, b, c = (
        (-(first + span), span, -first),
        (-second, second - first, first),
        (second, -span, second + span),
    )[at]
    # Each value has a weight of its own, as in NumPy, which shows if it is infinite.
    return a / (first * span) * f[0] + b / (first * second) * f[1] + c / (second * span) * f[2]


def _slopes(f: Any, spacing: Any, edge_order: int) -> Any:
    """`np.gradient` along the first axis."""
    if np.ndim(spacing) == 1 and len(spacing) == len(f) < 2:
        raise IndexError("there is no distance between fewer than two coordinates")
    if len(f) <= edge_order:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    slopes = np.zeros_like(f)
    if np.ndim(spacing):
        if np.shape(spacing) != f.shape[:1]:
            raise ValueError("distances must be scalars, or match the length of the dimension")
        gaps = on_axis(diff(inexact(spacing)), 0, f.ndim)
        is_unread = np.all(gaps == gaps[0]) & ~np.isfinite(f[1:-1])  # on an even grid
        middle = np.where(is_unread, 0, f[1:-1])
        slopes[1:-1] = _parabola_slope((f[:-2], middle, f[2:]), gaps[:-1], gaps[1:], 1)
    else:
        if edge_order != 1 and type(spacing) in (int, float) and spacing == 0:
            raise ZeroDivisionError("float division by zero")
        gaps = (spacing * 1.0, spacing * 1.0)
        slopes[1:-1] = (f[2:] - f[:-2]) / (2.0 * spacing)
    if edge_order == 1:
        slopes[0], slopes[-1] = (f[1] - f[0]) / gaps[0], (f[-1] - f[-2]) / gaps[-1]
    else:
        slopes[0] = _parabola_slope(f, gaps[0], gaps[1], 0)
        slopes[-1] = _parabola_slope(f[-3:], gaps[-2], gaps[-1], 2)
    return slopes


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    f, order = inexact(f), static(edge_order, "`edge_order`")
    axes = axes_of(axis, f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings = spacings * len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    slopes = [_slopes(f.swapaxes(0, k), h, order).swapaxes(0, k) for k, h in zip(axes, spacings)]
    return slopes[0] if len(axes) == 1 else tuple(slopes)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = np.asarray(y)
    k = axis_of(axis, y.ndim)
    if x is not None:
        dx = on_axis(diff(x), k, y.ndim) if np.ndim(x) == 1 else diff(x, axis=axis)
    return (dx * (y[along(k, slice(1, None))] + y[along(k, slice(-1))]) / 2.0).sum(axis)


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * np.pi) -> Any:
    p = np.asarray(p)
    if np.result_type(p, period).kind != "f":
        refuse("integers need no derivative")
    steps, half = diff(p, axis=axis), period / 2
    wrapped = np.mod(steps + half, period) - half
    wrapped = np.where((wrapped == -half) & (steps > 0), wrapped + period, wrapped)
    jumps = np.where(np.abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    result = p.astype(np.result_type(p, period))
    result[along(axis_of(axis, p.ndim), slice(1, None))] += jumps.cumsum(axis)
    return result


def _sliding_products(a: Any, v: Any) -> Any:
    """`a[i : i + len(v)] @ v` wherever it fits, for vectors of one dtype."""
    count = len(a) - len(v) + 1
    if not is_native():
        return host(np.correlate, (a, conjugated(v)), like=((count,), a.dtype)).copy()
    result = np.zeros(count, a.dtype)
    if len(v) <= count:
        for k in range(len(v)):
            result += a[k : k + count] * v[k]
    else:
        for i in range(count):
            result[i] = a[i : i + len(v)] @ v
    return result


def _sliding_products_vjp(d_out: Any, out: Any, a: Any, v: Any) -> Any:
    padded, d_v = np.pad(d_out, len(v) - 1), _sliding_products(a, d_out)
    if np.any(np.isnan(d_v)):  # a gap in the data may reach only results that are discarded
        uses = _sliding_products((padded != 0).astype(a.dtype), np.ones(len(v), a.dtype))
        d_v = _sliding_products(np.where((uses == 0) & ~np.isfinite(a), 0, a), d_out)
    return _sliding_products(padded, v[::-1]), d_v


def _sliding_products_jvp(tangents: Any, out: Any, a: Any, v: Any) -> Any:
    d_a, d_v = tangents
    return _sliding_products(d_a, v) + _sliding_products(a, d_v)


add_rule(_sliding_products, vjp=_sliding_products_vjp, jvp=_sliding_products_jvp)


def _vectors(a: Any, v: Any) -> Any:
    a, v = np.atleast_1d(a, v)
    if a.ndim > 1 or v.ndim > 1 or len(a) == 0 or len(v) == 0:
        raise ValueError("the operands must be vectors, and not empty")
    return a.astype(np.result_type(a, v), copy=False), v.astype(np.result_type(a, v), copy=False)


def _convolved(a: Any, v: Any, mode: str, leans_right: Any) -> Any:
    """`leans_right` says which end of an even overlap the mode 'same' keeps."""
    if mode not in ("full", "same", "valid"):
        raise ValueError("mode must be one of 'valid', 'same', or 'full'")
    if len(v) > len(a):
        a, v = v, a
    overhang = len(v) - 1
    if mode == "valid":
        return _sliding_products(a, v[::-1])
    after = overhang if mode == "full" else (overhang + int(leans_right)) // 2
    before = overhang if mode == "full" else overhang - after
    if a.dtype.kind in "fc" and unexpectedly(not np.isfinite(v).all()):  # no zero may meet it
        full = np.zeros(len(a) + overhang, a.dtype)
        for k in range(len(v)):
            full[k : k + len(a)] += a * v[k]
        return full[overhang - before : len(a) + after].copy()
    return _sliding_products(np.pad(a, (before, after)), v[::-1])


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = _vectors(a, v)
    return _convolved(a, v, mode, False)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    if np.ndim(a) == 0 or np.ndim(v) == 0:
        raise ValueError("object of too small depth for desired array")
    a, v = _vectors(a, v)
    return _convolved(a, conjugated(v)[::-1], mode, len(v) > len(a))
