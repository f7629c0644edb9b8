"""`scipy.interpolate`.

Any spline is differentiable in the point where it is evaluated. Interpolants that are made inside
the function are differentiable in their data too.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.interpolate
from scipy import interpolate

from srcad.library.scipy import interpolate_bsplines as bsplines
from srcad.library.scipy.convolution import multilinear
from srcad.library.scipy.interpolate_pieces import against, interval, within
from srcad.library.scipy.solvers import is_in_solver
from srcad.library.scipy.standins import Remade, is_stand_in, real_object
from srcad.library.tools import (
    UnsupportedError,
    add_rule,
    detach_view,
    host,
    implements,
    intrinsic,
    is_constant,
    is_sequential,
    method,
    needs_derivative,
    portable,
    refuse,
    static,
    stop_gradient,
)
from srcad.library.tools.interpreter import registry
from srcad.library.tools.semantics import attributes
from srcad.library.tools.values import Host

_PLAIN = (
    interpolate.PPoly,
    interpolate.CubicSpline,
    interpolate.CubicHermiteSpline,
    interpolate.PchipInterpolator,
    interpolate.Akima1DInterpolator,
    interpolate.BSpline,
)


@portable
def _called(function: Any, *args: Any) -> Any:
    """SciPy's own `__call__`, past that of a subclass."""
    base = next(cls for cls in type(function).__mro__ if cls.__module__.startswith("scipy."))
    return base.__call__(function, *args)


@portable
def spline_value(spline: Any, x: Any, nu: int, asked: int) -> Any:
    """`asked` is the order in the user's call, of which this may be a derivative."""
    degree = spline._eval_args[2] if hasattr(spline, "_eval_args") else nu
    value = _called(spline, x, nu) if nu <= max(degree, asked) else np.zeros(np.shape(x))
    if nu and not asked and getattr(spline, "ext", 0) == 3:  # constant beyond its ends
        knots = spline.get_knots()
        value = np.where((x < knots[0]) | (x > knots[-1]), 0.0, value)
    return value


@intrinsic()
def _is_plain(spline: Any) -> bool:
    """Whether it is SciPy's own, and from outside the function, so that its arrays are inputs."""
    return isinstance(spline, Host) and attributes.class_of(spline) in _PLAIN


def _piecewise_value(spline: Any, x: Any, nu: int) -> Any:
    knots, c = spline.x, spline.c
    rises, degree = knots[0] <= knots[-1], static(len(c) - 1, "a spline's degree")

    def value(at: Any) -> Any:
        k = interval(knots, at, "right") if rises else interval(-knots, -at, "right")
        total = np.zeros_like(c[0][k]) + against(np.where(at == at, 0.0, np.nan), c[0][k])
        for power in tuple(range(degree, nu - 1, -1)):
            own = math.perm(power, nu) * c[degree - power][k]
            total = total + own if power == degree else total * against(at - knots[k], own) + own
        return total

    low, high = min(knots[0], knots[-1]), max(knots[0], knots[-1])
    return within(x, low, high, spline.extrapolate, value)


def _b_spline_value(spline: Any, x: Any, nu: int) -> Any:
    t, c, k = spline.t, spline.c, static(spline.k, "a spline's degree")

    def value(at: Any) -> Any:
        return bsplines.tensor_value((t,), c, (k,), (at,), (nu,))

    return within(x, t[k], t[-k - 1], spline.extrapolate, value)


def _spline(spline: Any, x: Any, nu: Any, asked: Any) -> Any:
    is_plain = _is_plain(spline) and is_constant(nu) and nu >= 0 and spline.c.dtype == np.float64
    if is_plain and is_sequential():
        value = _piecewise_value if isinstance(spline, interpolate.PPoly) else _b_spline_value
        return np.array(value(spline, x, nu))
    return host(spline_value, (spline, x, nu, asked)).copy()


def _spline_jvp(tangents: Any, y: Any, spline: Any, x: Any, nu: Any, asked: Any) -> Any:
    return _spline(spline, x, nu + 1, asked) * against(tangents[1], y)


add_rule(_spline, jvp=_spline_jvp)


def evaluate_spline(spline: Any, x: Any, nu: int = 0) -> Any:
    if getattr(spline, "axis", 0) != 0:
        refuse("cannot differentiate a spline along any axis but the first")
    values = _spline(spline, np.asarray(x, np.float64), nu, nu)
    if is_in_solver() and (breaks := _rough_breaks(spline, nu)) is not None:
        # The solver looks for jumps and kinks where an index changes, but not inside a rule.
        values = np.where(against(np.searchsorted(breaks, x) >= 0, values), values, np.nan)
    return values


def _rough_breaks(spline: Any, nu: Any) -> Any:
    """Its knots, or None if this derivative of it has a slope all along."""
    if isinstance(spline, interpolate.UnivariateSpline):
        t, _, k = spline._eval_args
        return None if static(k - nu >= 2 and spline.ext in (0, 2)) else t
    if isinstance(spline, interpolate.BSpline):
        return None if static(spline.k - nu >= 2) else spline.t
    is_smooth = isinstance(spline, interpolate.CubicHermiteSpline) and static(nu == 0)
    return None if is_smooth else np.sort(spline.x)


for _kind in (
    interpolate.PPoly,
    interpolate.BPoly,
    interpolate.BSpline,
    interpolate.UnivariateSpline,
):
    method(_kind, "__call__", "inherited __call__")(evaluate_spline)


def _linear(knots: Any, values: Any, x: Any, extrapolates: bool) -> Any:
    """`values` has its samples along the last axis."""
    are_wide = knots.dtype in (np.float64, np.intp) and values.dtype in (np.float64, np.intp)
    if are_wide and values.ndim == 1 and not extrapolates:
        return np.asarray(np.interp(x, knots, values))  # as SciPy does, which shows at a knot
    k = interval(knots, x, "left")
    slope = (values[..., k + 1] - values[..., k]) / (knots[k + 1] - knots[k])
    return np.asarray(slope * (x - knots[k]) + values[..., k])


def _filled(result: Any, knots: Any, x: Any, raises: Any, fill: Any) -> Any:
    """A `fill` of None extrapolates."""
    if fill is None:
        return result
    if raises and np.any((x < knots[0]) | (x > knots[-1])):
        raise ValueError("A value in x_new is outside the interpolation range.")
    below, above = fill if isinstance(fill, tuple) else (fill, fill)
    if np.ndim(below) or np.ndim(above):
        refuse("cannot differentiate `interp1d` with an array as its `fill_value`")
    return np.where(x < knots[0], below, np.where(x > knots[-1], above, result))


def _spoilt(values: Any, samples: Any) -> Any:
    """A NaN among the samples of one curve makes `interp1d` give NaN for all."""
    return np.where(np.any(np.isnan(samples)), np.nan, values)


_CURVED = "interp1d of another kind"
_STEPS = ("nearest", "nearest-up", "previous", "next")


@method(interpolate.interp1d, "__call__", "inherited __call__")
def evaluate_interp1d(self: Any, x: Any) -> Any:
    if self._kind != "linear" and not needs_derivative(_CURVED):
        refuse("cannot differentiate this kind of `interp1d`")
    if self._kind in _STEPS:
        return host(_called, (self, stop_gradient(np.asarray(x))))
    if self.axis != self.y.ndim - 1:
        refuse("cannot differentiate `interp1d` unless it is along the last axis")
    fill = None if self._extrapolate else self.fill_value
    x = np.asarray(x)
    if self._kind == "linear":  # SciPy has chosen its way for good, and each has its own samples
        is_numpys = self._call.__name__ == "_call_linear_np"
        samples = self.y if is_numpys else self._y.T.reshape((*self._y_extra_shape, len(self.x)))
        values = _linear(self.x, samples, x, not is_numpys)
    elif np.any(np.isnan(self.x)):
        raise UnsupportedError("cannot differentiate `interp1d` between points that are NaN")
    else:
        values = np.moveaxis(self._spline(x), -1, 0).reshape((*self.y.shape[:-1], *x.shape))
        values = _spoilt(values, self.y) if self._spline.k > 1 else values
    return _filled(values, self.x, x, self.bounds_error, fill)


@portable
def step_places(knots: Any, kind: str, x: Any) -> Any:
    """The sample that a staircase takes at each point, or -1 where it gives NaN."""
    ramp = np.arange(len(knots), dtype=float)
    places = scipy.interpolate.interp1d(knots, ramp, kind, fill_value="extrapolate")(x)
    return np.where(np.isnan(places), -1, places).astype(np.intp)


_DEGREES = {"linear": 1, "slinear": 1, "quadratic": 2, "cubic": 3, 1: 1, 2: 2, 3: 3}


@registry.stands_for(interpolate.interp1d)
class _Line(Remade):
    _assignable = ("bounds_error",)

    def __init__(self, x: Any, y: Any, kind: Any, axis: int, raises: Any, fill: Any) -> None:
        self.x, self.y = x, y
        self._axis, self.bounds_error, self._fill = axis % self.y.ndim, raises, fill
        self._curve, self._kind, degree = None, kind, _DEGREES.get(kind, 0)
        if degree > 1:
            samples = np.moveaxis(self.y, axis, -1)
            self._curve = bsplines.make_interp_spline(
                x, samples, degree, axis=-1, check_finite=False
            )

    def __call__(self, x: Any) -> Any:
        x, samples = np.asarray(x), np.moveaxis(self.y, self._axis, -1)
        if self._kind in _STEPS:
            steps = host(step_places, (self.x, self._kind, x), like=(x.shape, np.intp))
            values = np.where(steps < 0, np.nan, samples[..., steps])
        elif self._curve is None:
            values = _linear(self.x, samples, x, self._fill is None)
        else:
            values = _spoilt(self._curve(x), self.y)
        values = _filled(values, self.x, x, self.bounds_error, self._fill)
        places = tuple(range(x.ndim))
        return np.moveaxis(values, [k - x.ndim for k in places], [k + self._axis for k in places])


@implements(interpolate.interp1d)
def interp1d(
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: Any = -1,
    copy: Any = True,
    bounds_error: Any = None,
    fill_value: Any = np.nan,
    assume_sorted: Any = False,
) -> Any:
    extrapolates, axis = isinstance(fill_value, str), static(axis, "`axis`")
    is_known = kind in _DEGREES or (kind in _STEPS and needs_derivative(_CURVED))
    if not is_known or (extrapolates and (fill_value != "extrapolate" or bounds_error)):
        refuse("cannot differentiate this kind of `interp1d`")
    if np.ndim(x) != 1 or len(x) != np.shape(y)[axis]:
        raise ValueError("x and y arrays must be equal in length along interpolation axis.")
    raises = not extrapolates if bounds_error is None else bounds_error
    fill = None if extrapolates else fill_value
    options = {
        "bounds_error": bounds_error,
        "fill_value": fill_value,
        "assume_sorted": assume_sorted,
    }
    order = np.arange(len(x)) if assume_sorted else np.argsort(x, kind="stable")
    line = _Line(
        np.asarray(x)[order], np.take(np.asarray(y), order, axis), kind, axis, raises, fill
    )
    if assume_sorted and not copy:  # SciPy then keeps the arrays that it is given
        detach_view(line.x, x, "`interp1d` without a copy")
        detach_view(line.y, y, "`interp1d` without a copy")
    return line.remember(interpolate.interp1d, x, y, kind, axis, **options)


@registry.stands_for(interpolate.RegularGridInterpolator)
class _Grid(Remade):
    _assignable, _watched = ("values", "method", "bounds_error", "fill_value"), ("values",)

    def __init__(self, points: Any, values: Any, method: str, raises: Any, fill: Any) -> None:
        self.method, self.bounds_error, self.fill_value = method, raises, fill
        self.values, grid = np.asarray(values, np.result_type(np.asarray(values), 1.0)), []
        for axis, given in enumerate(points):
            knots = np.ascontiguousarray(given, np.float64)  # SciPy shares it with the caller
            if knots[0] > knots[-1]:
                knots, self.values = knots[::-1].copy(), np.flip(self.values, axis)
            if len(knots) != self.values.shape[axis] or not np.all(knots[1:] > knots[:-1]):
                raise ValueError("The points must be strictly monotonic, and match the values.")
            grid.append(knots)
        self.grid = tuple(grid)
        # SciPy makes a spline at once, so only the plain method sees later changes to the values.
        self._fitted = self.values if method == "linear" else self.values.copy()

    def __call__(self, xi: Any, method: Any = None, **nu: Any) -> Any:
        if nu or method not in (None, self.method):
            return real_object(*self._recipe())(xi, method, **nu)
        return evaluate_grid(self, xi)


@implements(interpolate.RegularGridInterpolator)
def grid_interpolator(
    points: Any,
    values: Any,
    method: Any = "linear",
    bounds_error: Any = True,
    fill_value: Any = np.nan,
) -> Any:
    if method not in _GRID_DEGREES or np.ndim(values) != len(points):
        refuse(_GRID_REFUSAL)
    given = points, values, method, bounds_error, fill_value
    return _Grid(*given).remember(interpolate.RegularGridInterpolator, *given)


@implements(interpolate.interpn)
def interpn(
    points: Any,
    values: Any,
    xi: Any,
    method: Any = "linear",
    bounds_error: Any = True,
    fill_value: Any = np.nan,
) -> Any:
    return grid_interpolator(points, values, method, bounds_error, fill_value)(
        _points(xi, len(points))
    )


def _points(xi: Any, rank: int) -> Any:
    """The coordinates go along the last axis. Only a tuple of numbers gives a lone point."""
    if isinstance(xi, tuple) and len(xi) > 1:
        return np.stack(np.broadcast_arrays(*xi), -1)
    points = np.asarray(xi[0] if isinstance(xi, tuple) else xi)
    return points.reshape(-1, rank) if points.ndim == 1 else points


_GRID_DEGREES = {"linear": 1, "slinear": 1, "cubic": 3, "quintic": 5}
_GRID_REFUSAL = "cannot differentiate this interpolator unless it is a spline, in single values"


@method(interpolate.RegularGridInterpolator, "__call__", "inherited __call__")
def evaluate_grid(self: Any, xi: Any) -> Any:
    rank = len(self.grid)
    if self.method not in _GRID_DEGREES or self.values.ndim != rank:
        refuse(_GRID_REFUSAL)
    points = _points(xi, rank)
    if points.shape[-1] != rank:
        raise ValueError("The requested sample points xi have the wrong dimension")
    if points.dtype.kind == "c":
        refuse("cannot differentiate an interpolator at complex points")
    cells, outside = [], False
    for axis, knots in enumerate(self.grid):
        x = points[..., axis]
        k, outside = interval(knots, x, "right"), outside | (x < knots[0]) | (x > knots[-1])
        width = knots[k + 1] - knots[k] + (0.0 if len(knots) > 1 else np.inf)
        cells.append((k, k + 1, (x - knots[k]) / width))
    if self.bounds_error and (np.any(outside) or np.any(np.isnan(points))):
        raise ValueError("One of the requested xi is out of bounds")
    if self.method == "linear":
        values = multilinear(self.values, cells)
    elif self.method == "slinear":
        values = multilinear(self._fitted if is_stand_in(self) else self._spline.c, cells)
    else:
        degrees = (_GRID_DEGREES[self.method],) * rank
        if is_stand_in(self):
            knots, table = bsplines.through_grid(self.grid, self._fitted, degrees)
        else:
            knots, table = self._spline.t, self._spline.c
        at = [points[..., axis] for axis, _ in enumerate(degrees)]
        values = bsplines.tensor_value(knots, table, degrees, at, (0,) * rank)
    if self.fill_value is not None:
        is_known = ~np.any(np.isnan(points), axis=-1)
        values = np.where(outside & is_known, self.fill_value, values)
    return np.asarray(values)
