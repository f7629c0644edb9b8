"""`scipy.interpolate`.

Any spline is differentiable in the point where it is evaluated. Linear interpolants and cubic
splines that are made inside the function are differentiable in their data too.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg
from scipy import interpolate

from srcad.library.scipy.convolution import multilinear
from srcad.library.scipy.standins import real_object
from srcad.library.tools import add_rule, host, implements, method, portable, refuse


@portable
def spline_value(spline: Any, x: Any, nu: int) -> Any:
    degree = spline._eval_args[2] if hasattr(spline, "_eval_args") else nu
    value = spline(x, nu) if nu <= degree else np.zeros(np.shape(x))
    if nu and getattr(spline, "ext", 0) == 3:  # constant beyond its ends
        knots = spline.get_knots()
        value = np.where((x < knots[0]) | (x > knots[-1]), 0.0, value)
    return value


def _spline(spline: Any, x: Any, nu: Any) -> Any:
    return host(spline_value, (spline, x, nu))


def _spline_jvp(tangents: Any, y: Any, spline: Any, x: Any, nu: Any) -> Any:
    return _spline(spline, x, nu + 1) * _against(tangents[1], y)


def _against(a: Any, values: Any) -> Any:
    """`a` with axes added to meet the trailing ones of `values`."""
    return np.asarray(a)[(..., *[None] * (np.ndim(values) - np.ndim(a)))]


add_rule(_spline, jvp=_spline_jvp)


def evaluate_spline(spline: Any, x: Any, nu: int = 0) -> Any:
    if getattr(spline, "axis", 0) != 0:
        refuse("cannot differentiate a spline along any axis but the first")
    return _spline(spline, np.asarray(x, np.float64), nu)


for _kind in (
    interpolate.PPoly,
    interpolate.BPoly,
    interpolate.BSpline,
    interpolate.UnivariateSpline,
):
    method(_kind, "__call__")(evaluate_spline)


def _interval(knots: Any, x: Any, side: Any) -> Any:
    return np.clip(np.searchsorted(knots, x, side) - 1, 0, len(knots) - 2)


def _linear(knots: Any, values: Any, x: Any, raises: Any, fill: Any) -> Any:
    """`values` has its samples along the last axis. A `fill` of None extrapolates."""
    x = np.asarray(x)
    k = _interval(knots, x, "left")
    slope = (values[..., k + 1] - values[..., k]) / (knots[k + 1] - knots[k])
    result = np.asarray(slope * (x - knots[k]) + values[..., k])
    if fill is None:
        return result
    if raises and np.any((x < knots[0]) | (x > knots[-1])):
        raise ValueError("A value in x_new is outside the interpolation range.")
    below, above = fill if isinstance(fill, tuple) else (fill, fill)
    if np.ndim(below) or np.ndim(above):
        refuse("cannot differentiate `interp1d` with an array as its `fill_value`")
    return np.where(x < knots[0], below, np.where(x > knots[-1], above, result))


@method(interpolate.interp1d, "__call__")
def evaluate_interp1d(self: Any, x: Any) -> Any:
    if self._kind != "linear" or self.axis != self.y.ndim - 1:
        refuse("cannot differentiate `interp1d` unless it is linear, along the last axis")
    fill = None if self._extrapolate else self.fill_value
    return _linear(self.x, self.y, x, self.bounds_error, fill)


class _Line:
    def __init__(self, x: Any, y: Any, **options: Any) -> None:
        self._given, self._options = (x, y), options
        order = np.argsort(x, kind="stable")
        self.x, self.y = np.asarray(x)[order], np.asarray(y)[..., order]

    def __call__(self, x: Any) -> Any:
        fill, raises = self._options["fill_value"], self._options["bounds_error"]
        return _linear(
            self.x, self.y, x, raises is None or raises, None if isinstance(fill, str) else fill
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(real_object(interpolate.interp1d, self._given, self._options), name)


@implements(interpolate.interp1d)
def interp1d(
    x: Any, y: Any, kind: Any = "linear", *, bounds_error: Any = None, fill_value: Any = np.nan
) -> Any:
    if kind != "linear" or (
        isinstance(fill_value, str) and (fill_value != "extrapolate" or bounds_error)
    ):
        refuse("cannot differentiate `interp1d` unless it is linear", "Use `CubicSpline`.")
    if np.ndim(x) != 1 or len(x) != np.shape(y)[-1]:
        raise ValueError("x and y arrays must be equal in length along interpolation axis.")
    return _Line(x, y, bounds_error=bounds_error, fill_value=fill_value)


def _end_condition(kind: str, h: Any, chords: Any) -> Any:
    """The equation for the slopes at the first two knots: their factors, and the right side."""
    if kind == "clamped":
        return 1.0, 0.0, 0.0 * chords[0]
    if kind == "natural":
        return 2.0, 1.0, 3.0 * chords[0]
    if len(h) == 1:
        return 1.0, 0.0, chords[0]
    if len(h) == 2:  # one parabola
        return 1.0, 1.0, 2.0 * chords[0]
    span = h[0] + h[1]
    return h[1], span, ((h[0] + 2.0 * span) * h[1] * chords[0] + h[0] ** 2 * chords[1]) / span


class _Cubic:
    def __init__(self, x: Any, y: Any, bc_type: str) -> None:
        self._given, self._options = (x, y), {"bc_type": bc_type}
        h = x[1:] - x[:-1]
        steps = _against(h, y)
        chords = (y[1:] - y[:-1]) / steps
        bands, right = np.zeros((3, len(x))), np.zeros_like(y)
        bands[0, 2:], bands[1, 1:-1], bands[2, :-2] = h[:-1], 2.0 * (h[:-1] + h[1:]), h[1:]
        right[1:-1] = 3.0 * (steps[1:] * chords[:-1] + steps[:-1] * chords[1:])
        bands[1, 0], bands[0, 1], right[0] = _end_condition(bc_type, h, chords)
        bands[1, -1], bands[2, -2], right[-1] = _end_condition(bc_type, h[::-1], chords[::-1])
        slopes = scipy.linalg.solve_banded((1, 1), bands, right)
        bend = (slopes[:-1] + slopes[1:] - 2.0 * chords) / steps
        self.x = x
        self.c = np.stack(
            (bend / steps, (chords - slopes[:-1]) / steps - bend, slopes[:-1], y[:-1])
        )

    def __call__(self, x: Any, nu: int = 0) -> Any:
        if nu not in (0, 1, 2, 3):
            refuse("the order of a cubic spline's derivative must be 0, 1, 2 or 3")
        k = _interval(self.x, x, "right")
        factors = ((1, 1, 1, 1), (3, 2, 1), (6, 2), (6,))[nu]
        total = factors[0] * self.c[0][k]
        offset = _against(np.asarray(x) - self.x[k], total)
        for power, factor in enumerate(factors[1:], 1):
            total = total * offset + factor * self.c[power][k]
        return np.asarray(total)

    def __getattr__(self, name: str) -> Any:
        return getattr(real_object(interpolate.CubicSpline, self._given, self._options), name)


@implements(interpolate.CubicSpline)
def cubic_spline(x: Any, y: Any, *, bc_type: Any = "not-a-knot") -> Any:
    if bc_type not in ("not-a-knot", "natural", "clamped") or np.ndim(y) > 2 or np.iscomplexobj(y):
        refuse("cannot differentiate a cubic spline with these ends or values")
    x, y = np.array(x, np.float64), np.array(y, np.float64)
    if x.ndim != 1 or len(x) < 2 or len(x) != len(y) or not np.all(x[1:] > x[:-1]):
        raise ValueError("`x` must be a strictly increasing sequence, as long as `y`.")
    return _Cubic(x, y, bc_type)


@method(interpolate.RegularGridInterpolator, "__call__")
def evaluate_grid(self: Any, xi: Any) -> Any:
    rank = len(self.grid)
    if self.method != "linear" or self.values.ndim != rank:
        refuse("cannot differentiate this interpolator unless it is linear, in single values")
    points = np.stack(np.broadcast_arrays(*xi), -1) if isinstance(xi, tuple) else np.asarray(xi)
    points = points.reshape(-1, rank) if points.ndim == 1 else points
    if points.shape[-1] != rank:
        raise ValueError("The requested sample points xi have the wrong dimension")
    cells, outside = [], False
    for axis, knots in enumerate(self.grid):
        x = points[..., axis]
        k, outside = _interval(knots, x, "right"), outside | (x < knots[0]) | (x > knots[-1])
        cells.append((k, k + 1, (x - knots[k]) / (knots[k + 1] - knots[k])))
    if self.bounds_error and np.any(outside):
        raise ValueError("One of the requested xi is out of bounds")
    values = multilinear(self.values, cells)
    return values if self.fill_value is None else np.where(outside, self.fill_value, values)
