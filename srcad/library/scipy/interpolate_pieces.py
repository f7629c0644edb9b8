"""Piecewise polynomials that the function makes: cubic splines and their kin."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.linalg
from scipy import interpolate

from srcad.library.scipy.standins import Remade
from srcad.library.tools import implements, refuse, static
from srcad.library.tools.interpreter import registry


def against(a: Any, values: Any) -> Any:
    """`a` with axes added to meet the trailing ones of `values`."""
    return np.asarray(a)[(..., *[None] * (np.ndim(values) - np.ndim(a)))]


def interval(knots: Any, x: Any, side: Any) -> Any:
    return np.clip(np.searchsorted(knots, x, side) - 1, 0, len(knots) - 2)


def placed(values: Any, x: Any, axis: int) -> Any:
    """The axes of `x` lead in `values`. They go where the samples' axis was."""
    places = tuple(range(np.ndim(x)))
    return np.moveaxis(np.asarray(values), places, [k + axis for k in places])


def within(x: Any, low: Any, high: Any, extrapolate: Any, function: Any) -> Any:
    x = np.asarray(x, np.float64)
    if isinstance(extrapolate, str):
        return function(low + (x - low) % (high - low))
    values = function(x)
    return (
        values if extrapolate else np.where(against((x < low) | (x > high), values), np.nan, values)
    )


@registry.stands_for(interpolate.PPoly)
class _Pieces(Remade):
    _assignable, _watched = ("x", "c", "extrapolate"), ("x", "c")
    _takes_changes = True

    def __init__(self, x: Any, terms: Any, extrapolate: Any, axis: int) -> None:
        """`terms` are by rising powers of the distance from an interval's start."""
        self.x, self.c, self.extrapolate, self.axis = x, np.stack(terms[::-1]), extrapolate, axis

    @property
    def _terms(self) -> Any:
        return [self.c[k] for k in tuple(range(len(self.c)))][::-1]

    def _like(self, terms: Any, extrapolate: Any) -> Any:
        made = _Pieces(self.x, terms, extrapolate, self.axis)
        return made.remember(
            interpolate.PPoly.construct_fast, made.c, self.x, extrapolate, self.axis
        )

    def _slopes(self, nu: int) -> Any:
        terms = [math.perm(k, nu) * term for k, term in enumerate(self._terms) if k >= nu]
        return terms or [np.zeros_like(self._terms[0])]

    def __call__(self, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
        nu = static(nu, "the order of a derivative")
        if nu < 0:
            raise ValueError("Order of derivative cannot be negative")

        def value(at: Any) -> Any:
            k, total = interval(self.x, at, "right"), None
            for power, term in list(enumerate(self._terms))[nu:][::-1]:
                own = math.perm(power, nu) * term[k]
                total = own if total is None else total * against(at - self.x[k], own) + own
            if nu < len(self._terms) - 1:
                return total
            level = np.zeros_like(self._terms[0][k]) if total is None else total
            return np.where(against(np.isnan(at), level), np.nan, level)

        mode = self.extrapolate if extrapolate is None else extrapolate
        return placed(within(x, self.x[0], self.x[-1], mode, value), x, self.axis)

    def derivative(self, nu: Any = 1) -> Any:
        nu = static(nu, "the order of a derivative")
        return (
            self.antiderivative(-nu) if nu < 0 else self._like(self._slopes(nu), self.extrapolate)
        )

    def antiderivative(self, nu: Any = 1) -> Any:
        nu = static(nu, "the order of a derivative")
        if nu <= 0:
            return self.derivative(-nu)
        terms = [term / (k + 1) for k, term in enumerate(self._terms)]
        h = against(self.x[1:] - self.x[:-1], terms[0])
        areas: Any = sum([term * h ** (k + 1) for k, term in enumerate(terms)])
        before = np.concatenate((np.zeros_like(areas[:1]), np.cumsum(areas[:-1], axis=0)))
        mode = False if isinstance(self.extrapolate, str) else self.extrapolate
        return self._like([before, *terms], mode).antiderivative(nu - 1)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        area, mode = self.antiderivative(), self.extrapolate if extrapolate is None else extrapolate
        if not isinstance(mode, str):
            return np.asarray(area(b, 0, mode) - area(a, 0, mode))
        low, high = self.x[0], self.x[-1]
        turns = (b - low) // (high - low) - (a - low) // (high - low)
        return np.asarray(turns * area(high) + area(b, 0, mode) - area(a, 0, mode))


@implements(interpolate.PPoly)
def piecewise_polynomial(c: Any, x: Any, extrapolate: Any = None, axis: Any = 0) -> Any:
    if np.iscomplexobj(c) or static(axis, "`axis`") != 0 or np.ndim(c) < 2 or np.ndim(x) != 1:
        refuse("cannot differentiate a `PPoly` that is complex, or not along the first axis")
    powers, knots = np.ascontiguousarray(c, np.float64), np.ascontiguousarray(x, np.float64)
    if len(knots) < 2 or powers.shape[1] != len(knots) - 1 or not len(powers):
        raise ValueError("number of coefficients != len(x)-1")
    if not np.all(knots[1:] >= knots[:-1]):
        refuse("cannot differentiate a `PPoly` whose breakpoints do not rise")
    made = _Pieces(knots, powers, True if extrapolate is None else extrapolate, 0)
    made.c = powers  # SciPy shares it with the caller
    return made.remember(interpolate.PPoly, c, x, extrapolate, axis)


@registry.stands_for(interpolate.CubicSpline)
class _Cubic(_Pieces):
    pass


@registry.stands_for(interpolate.CubicHermiteSpline)
class _Hermite(_Pieces):
    pass


@registry.stands_for(interpolate.PchipInterpolator)
class _Pchip(_Pieces):
    pass


@registry.stands_for(interpolate.Akima1DInterpolator)
class _Akima(_Pieces):
    pass


def samples(x: Any, y: Any, axis: Any, check_finite: Any = True) -> Any:
    """The checked points, the values with their samples first, and the axis that those were on."""
    if np.iscomplexobj(y):
        refuse("cannot differentiate a spline with complex values")
    x, y = np.array(x, np.float64), np.array(y, np.float64)
    axis = static(axis, "`axis`") % y.ndim
    if x.ndim != 1 or len(x) < 2 or len(x) != y.shape[axis] or not np.all(x[1:] > x[:-1]):
        raise ValueError("`x` must be a strictly increasing sequence, as long as `y`.")
    if check_finite and not np.all(np.isfinite(y)):
        raise ValueError("`y` must contain only finite values.")
    return x, np.moveaxis(y, axis, 0), axis


def _chords(x: Any, y: Any) -> Any:
    steps = against(x[1:] - x[:-1], y)
    return steps, (y[1:] - y[:-1]) / steps


def _hermite_terms(x: Any, y: Any, slopes: Any) -> Any:
    steps, chords = _chords(x, y)
    bend = (slopes[:-1] + slopes[1:] - 2.0 * chords) / steps
    return y[:-1], slopes[:-1], (chords - slopes[:-1]) / steps - bend, bend / steps


def _end_condition(kind: Any, other: Any, h: Any, chords: Any, outwards: float) -> Any:
    """The equation for the slopes at the first two knots: their factors, and the right side."""
    if not (isinstance(kind, str) and kind == "not-a-knot"):
        order, value = (
            {"clamped": (1, 0.0), "natural": (2, 0.0)}[kind] if isinstance(kind, str) else kind
        )
        if order == 1:
            return 1.0, 0.0, value + 0.0 * chords[0]
        if order != 2:
            raise ValueError("The specified derivative order must be 1 or 2.")
        return 2.0, 1.0, 3.0 * chords[0] + 0.5 * outwards * h[0] * np.asarray(value)
    if len(h) == 1:
        return 1.0, 0.0, chords[0]
    if len(h) == 2 and isinstance(other, str) and other == kind:  # one parabola
        return 1.0, 1.0, 2.0 * chords[0]
    span = h[0] + h[1]
    return h[1], span, ((h[0] + 2.0 * span) * h[1] * chords[0] + h[0] ** 2 * chords[1]) / span


def _spline_slopes(x: Any, y: Any, first: Any, last: Any) -> Any:
    h, (steps, chords) = x[1:] - x[:-1], _chords(x, y)
    bands, right = np.zeros((3, len(x))), np.zeros(y.shape)
    bands[0, 2:], bands[1, 1:-1], bands[2, :-2] = h[:-1], 2.0 * (h[:-1] + h[1:]), h[1:]
    right[1:-1] = 3.0 * (steps[1:] * chords[:-1] + steps[:-1] * chords[1:])
    bands[1, 0], bands[0, 1], right[0] = _end_condition(first, last, h, chords, -1.0)
    bands[1, -1], bands[2, -2], right[-1] = _end_condition(last, first, h[::-1], chords[::-1], 1.0)
    return solve_bands(1, bands, right)


def solve_bands(width: int, bands: Any, right: Any) -> Any:
    columns = right.reshape(len(right), -1) if right.ndim > 2 else right
    solution = scipy.linalg.solve_banded((width, width), bands, columns, check_finite=False)
    return solution.reshape(right.shape)


def _periodic_slopes(x: Any, y: Any) -> Any:
    """The curvature is linear in the common slope at the ends, and must match there."""
    if not np.allclose(y[0], y[-1], rtol=1e-15, atol=1e-15):
        raise ValueError("The first and last `y` point must be identical when bc_type='periodic'.")
    flat = _spline_slopes(x, y, "clamped", "clamped")
    tilted = _spline_slopes(x, np.zeros(y.shape), (1, 1.0), (1, 1.0))
    steps, chords = _chords(x, y)
    miss = (3.0 * chords[0] - flat[1]) / steps[0] + (3.0 * chords[-1] - flat[-2]) / steps[-1]
    return flat + tilted * miss / ((2.0 + tilted[1]) / steps[0] + (2.0 + tilted[-2]) / steps[-1])


@implements(interpolate.CubicSpline)
def cubic_spline(
    x: Any, y: Any, axis: Any = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Any:
    knots, values, place = samples(x, y, axis)
    ends = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    is_periodic = isinstance(bc_type, str) and bc_type == "periodic"
    named = [end for end in ends if isinstance(end, str) and not is_periodic]
    if any(end not in ("not-a-knot", "natural", "clamped") for end in named):
        refuse("cannot differentiate a cubic spline with these ends")
    slopes = (
        _periodic_slopes(knots, values) if is_periodic else _spline_slopes(knots, values, *ends)
    )
    mode = ("periodic" if is_periodic else True) if extrapolate is None else extrapolate
    made = _Cubic(knots, _hermite_terms(knots, values, slopes), mode, place)
    return made.remember(interpolate.CubicSpline, x, y, axis, bc_type, extrapolate)


@implements(interpolate.CubicHermiteSpline)
def hermite_spline(x: Any, y: Any, dydx: Any, axis: Any = 0, extrapolate: Any = None) -> Any:
    knots, values, place = samples(x, y, axis)
    terms = _hermite_terms(knots, values, samples(x, dydx, axis)[1])
    made = _Hermite(knots, terms, True if extrapolate is None else extrapolate, place)
    return made.remember(interpolate.CubicHermiteSpline, x, y, dydx, axis, extrapolate)


def _monotone_end(steps: Any, chords: Any) -> Any:
    slope = ((2.0 * steps[0] + steps[1]) * chords[0] - steps[0] * chords[1]) / (steps[0] + steps[1])
    overshoots = (np.sign(chords[0]) != np.sign(chords[1])) & (
        np.abs(slope) > 3 * np.abs(chords[0])
    )
    return np.where(
        np.sign(slope) != np.sign(chords[0]), 0.0, np.where(overshoots, 3 * chords[0], slope)
    )


@implements(interpolate.PchipInterpolator)
def pchip(x: Any, y: Any, axis: Any = 0, extrapolate: Any = None) -> Any:
    """Fritsch and Butland's weighted harmonic mean of the chords."""
    knots, values, place = samples(x, y, axis)
    (steps, chords), slopes = _chords(knots, values), np.zeros(values.shape)
    if len(knots) == 2:
        slopes[:] = chords
    else:
        left, right = 2.0 * steps[1:] + steps[:-1], steps[1:] + 2.0 * steps[:-1]
        rises = np.sign(chords[1:]) * np.sign(chords[:-1]) > 0
        total = np.where(rises, left * chords[1:] + right * chords[:-1], 1.0)
        slopes[1:-1] = np.where(rises, (left + right) * chords[1:] * chords[:-1] / total, 0.0)
        slopes[0], slopes[-1] = (
            _monotone_end(steps, chords),
            _monotone_end(steps[::-1], chords[::-1]),
        )
    mode = True if extrapolate is None else extrapolate
    made = _Pchip(knots, _hermite_terms(knots, values, slopes), mode, place)
    return made.remember(interpolate.PchipInterpolator, x, y, axis, extrapolate)


@implements(interpolate.pchip_interpolate)
def pchip_interpolate(xi: Any, yi: Any, x: Any, *, axis: Any = 0) -> Any:
    return pchip(xi, yi, axis)(x)


@implements(interpolate.Akima1DInterpolator)
def akima(x: Any, y: Any, axis: Any = 0, **options: Any) -> Any:
    knots, values, place = samples(x, y, axis)
    method, extrapolate = options.get("method", "akima"), options.get("extrapolate") or False
    if method not in ("akima", "makima"):
        refuse(f"`Akima1DInterpolator` has no method {method!r}")
    m = _chords(knots, values)[1]
    for _ in (1, 2):  # two more chords at each end, in arithmetic progression
        second, inner = min(1, len(m) - 1), max(len(m) - 2, 0)
        m = np.concatenate((2.0 * m[:1] - m[second], m, 2.0 * m[-1:] - m[inner]))
    weights = np.abs(m[1:] - m[:-1]) + (0.5 * np.abs(m[1:] + m[:-1]) if method == "makima" else 0.0)
    total = weights[2:] + weights[:-2]
    is_clear = total > 1e-9 * np.max(total)
    leaning = m[1:-2] + weights[:-2] / np.where(is_clear, total, 1.0) * (m[2:-1] - m[1:-2])
    slopes = np.where(is_clear, leaning, 0.5 * (m[3:] + m[:-3]))
    made = _Akima(knots, _hermite_terms(knots, values, slopes), extrapolate, place)
    return made.remember(interpolate.Akima1DInterpolator, x, y, axis, **options)
