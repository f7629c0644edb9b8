"""B-splines that the function makes, in one and two dimensions."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from scipy import interpolate

from srcad.library.numpy import linalg_kernels as kernels
from srcad.library.numpy.linalg import solve_with
from srcad.library.scipy.interpolate_pieces import against, placed, samples, solve_bands, within
from srcad.library.scipy.standins import Remade
from srcad.library.tools import UnsupportedError, implements, method, refuse, rehearse, static
from srcad.library.tools.interpreter import registry


def basis(t: Any, k: int, x: Any, nu: int = 0) -> Any:
    """The first of the k + 1 B-splines that are not zero at `x`, and their `nu`th derivatives."""
    last = np.clip(np.searchsorted(t, x, "right") - 1, k, len(t) - k - 2)
    values = [np.full(np.shape(x), 1.0 if nu <= k else 0.0)]
    if nu >= k:  # `x` then enters no product
        values = [np.where(np.isnan(x), np.nan, values[0])]
    for degree, _ in enumerate((None,) * k, 1):
        raised: list[Any] = [0.0]
        for r, value in enumerate(values):
            left, right = t[last - degree + 1 + r], t[last + 1 + r]
            down, up = (right - x, x - left) if degree <= k - nu else (-degree, degree)
            share = value / np.where(right > left, right - left, np.inf)
            raised[r:] = raised[r] + share * down, share * up
        values = raised
    return last - k, values


def tensor_value(knots: Any, table: Any, degrees: Any, points: Any, orders: Any) -> Any:
    bases = [basis(*given) for given in zip(knots, degrees, points, orders)]

    def total(corner: Any) -> Any:
        if len(corner) == len(bases):
            return table[corner]
        first, weights = bases[len(corner)]
        terms = [total((*corner, first + r)) for r, _ in enumerate(weights)]
        return sum(
            [
                _times(weight, term, len(table.shape) - len(bases))
                for weight, term in zip(weights, terms)
            ]
        )

    return total(())


def _times(weight: Any, term: Any, trailing: int) -> Any:
    return np.asarray(weight)[(..., *[None] * trailing)] * term


def _not_a_knot(x: Any, k: int) -> Any:
    inner = x if k % 2 else 0.5 * (x[1:] + x[:-1])
    skipped = (k + 1) // 2
    return _with_ends(x, inner[skipped : len(inner) - skipped], k)


def _with_ends(x: Any, inner: Any, k: int) -> Any:
    return np.concatenate((np.full(k + 1, x[0]), inner, np.full(k + 1, x[-1])))


def _through(t: Any, k: int, x: Any, y: Any, first_end: Any = (), last_end: Any = ()) -> Any:
    """Coefficients that interpolate. An end's conditions are pairs of an order and a value."""
    count = len(t) - k - 1
    if len(x) <= k - len(first_end) - len(last_end) or count != len(x) + len(first_end) + len(
        last_end
    ):
        raise ValueError("The number of points does not match the degree, knots and conditions.")
    groups = [(x[:1], nu, np.full(y[:1].shape, value, np.float64)) for nu, value in first_end]
    groups.append((x, 0, y))
    groups += [(x[-1:], nu, np.full(y[:1].shape, value, np.float64)) for nu, value in last_end]
    bands, done = np.zeros((2 * k + 1, count)), 0
    for points, nu, _ in groups:
        first, weights = basis(t, k, points, nu)
        for r, weight in enumerate(weights):
            bands[k + done + np.arange(len(points)) - first - r, first + r] = weight
        done += len(points)
    return solve_bands(k, bands, np.concatenate([group[2] for group in groups]))


def _as_in_fitpack(t: Any, k: int, x: Any, y: Any) -> Any:
    """A NaN spreads to all of a curve's coefficients, and to the earlier ones of straight lines."""
    if k > 1:
        return _through(t, k, x, y)
    return np.where(np.cumsum(np.isnan(y)[::-1], axis=0)[::-1] > 0, np.nan, y)


def through_grid(grid: Any, values: Any, degrees: Any) -> Any:
    knots = [_not_a_knot(x, k) for x, k in zip(grid, degrees)]
    for axis, k in enumerate(degrees):
        solved = _as_in_fitpack(knots[axis], k, grid[axis], np.moveaxis(values, axis, 0))
        values = np.moveaxis(solved, 0, axis)
    return knots, values


@registry.stands_for(interpolate.BSpline)
class _BSpline(Remade):
    _assignable, _watched = ("t", "c", "extrapolate"), ("t", "c")
    _takes_changes = True

    def __init__(self, t: Any, c: Any, k: int, extrapolate: Any, axis: int) -> None:
        self.t, self.c, self.k, self.extrapolate, self.axis = t, c, k, extrapolate, axis
        self.remember(interpolate.BSpline.construct_fast, t, c, k, extrapolate, axis)

    @property
    def tck(self) -> Any:
        return self.t, self.c, self.k

    def __call__(self, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
        t, k, nu = self.t, self.k, static(nu, "the order of a derivative")
        mode = self.extrapolate if extrapolate is None else extrapolate
        values = within(
            x, t[k], t[-k - 1], mode, lambda at: tensor_value((t,), self.c, (k,), (at,), (nu,))
        )
        return placed(values, x, self.axis)

    def derivative(self, nu: Any = 1) -> Any:
        t, k, nu = self.t, self.k, static(nu, "the order of a derivative")
        if nu == 0:
            return _BSpline(t, self.c.copy(), k, self.extrapolate, self.axis)
        if not 0 < nu <= k:
            refuse("the order of this derivative must be between 0 and the spline's degree")
        c = self.c[: len(t) - k - 1]
        slopes = k * (c[1:] - c[:-1]) / against(t[k + 1 : -1] - t[1 : -k - 1], c)
        padded = np.concatenate((slopes, np.zeros((k, *c.shape[1:]))))
        return _BSpline(t[1:-1], padded, k - 1, self.extrapolate, self.axis).derivative(nu - 1)

    def antiderivative(self, nu: Any = 1) -> Any:
        t, k, nu = self.t, self.k, static(nu, "the order of a derivative")
        if nu <= 0:
            return self.derivative(-nu)
        c = self.c[: len(t) - k - 1]
        areas = np.cumsum(c * against(t[k + 1 :] - t[: -k - 1], c), axis=0) / (k + 1)
        padded = np.concatenate((np.zeros_like(areas[:1]), areas, *[areas[-1:]] * (k + 2)))
        mode = False if isinstance(self.extrapolate, str) else self.extrapolate
        longer = np.concatenate((t[:1], t, t[-1:]))
        return _BSpline(longer, padded, k + 1, mode, self.axis).antiderivative(nu - 1)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        area, mode = self.antiderivative(), self.extrapolate if extrapolate is None else extrapolate
        low, high = self.t[self.k], self.t[-self.k - 1]
        if isinstance(mode, str):
            turns = (b - low) // (high - low) - (a - low) // (high - low)
            return np.asarray(
                turns * (area(high) - area(low)) + area(b, 0, mode) - area(a, 0, mode)
            )
        a, b = (a, b) if mode else (_clamped(a, low, high), _clamped(b, low, high))
        return np.asarray(area(b, 0, True) - area(a, 0, True))


def _clamped(x: Any, low: Any, high: Any) -> Any:
    """Unlike `np.clip`, it gives a point on the edge its whole slope."""
    return np.where(x < low, low, np.where(x > high, high, x))


@implements(interpolate.BSpline)
def bspline(t: Any, c: Any, k: Any, extrapolate: Any = True, axis: Any = 0) -> Any:
    if np.iscomplexobj(c):
        refuse("cannot differentiate a spline with complex values")
    t, c, k = np.ascontiguousarray(t, np.float64), np.asarray(c), static(k, "a spline's degree")
    axis = static(axis, "`axis`") % c.ndim
    if len(t) < 2 * k + 2 or c.shape[axis] < len(t) - k - 1 or np.any(t[1:] < t[:-1]):
        raise ValueError("Knots, coefficients and degree are inconsistent.")
    shared = np.ascontiguousarray(np.moveaxis(c, axis, 0), np.float64)  # as SciPy's may be
    return _BSpline(t, shared, k, extrapolate, axis)


def _conditions(end: Any) -> Any:
    named = {"clamped": [(1, 0.0)], "natural": [(2, 0.0)], "not-a-knot": []}
    if isinstance(end, str) and end not in named:
        refuse(f"cannot differentiate `make_interp_spline` with {end!r} ends", "Use `CubicSpline`.")
    return named[end] if isinstance(end, str) else [(static(nu), value) for nu, value in end or ()]


@implements(interpolate.make_interp_spline)
def make_interp_spline(
    x: Any,
    y: Any,
    k: Any = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: Any = 0,
    check_finite: Any = True,
) -> Any:
    given = np.asarray(y)
    (x, y, axis), k = samples(x, given, axis, check_finite), static(k, "a spline's degree")
    if k < 1:
        refuse("cannot differentiate `make_interp_spline` of degree 0")
    is_one_for_both = bc_type is None or isinstance(bc_type, str)
    first, last = map(_conditions, (bc_type, bc_type) if is_one_for_both else bc_type)
    if t is None and k == 1 and not (first or last):
        shared = np.ascontiguousarray(np.moveaxis(given, axis, 0), np.float64)  # as in SciPy
        return _BSpline(_not_a_knot(x, k), shared, k, True, axis)
    if t is None:
        t = _with_ends(x, x[1:-1], k) if first or last else _not_a_knot(x, k)
    t = np.array(t, np.float64)
    return _BSpline(t, _through(t, k, x, y, first, last), k, True, axis)


@implements(interpolate.make_lsq_spline)
def make_lsq_spline(x: Any, y: Any, t: Any, k: Any = 3, w: Any = None) -> Any:
    x, y, t, k = np.asarray(x, float), np.asarray(y, float), np.array(t, float), static(k)
    if np.any(x[1:] < x[:-1]) or x[0] < t[k] or x[-1] > t[-k - 1]:
        rehearse(interpolate.make_lsq_spline, (x, y, t, k))  # which may raise something else
        raise ValueError("Expect x to be sorted, and within the knots.")
    weights = np.ones(len(x)) if w is None else np.asarray(w, float)
    if y.shape[:1] != x.shape or weights.shape != x.shape:
        raise ValueError("Shapes of x, y and w are incompatible")
    design = tensor_value((t,), np.eye(len(t) - k - 1), (k,), (x,), (0,)) * weights[:, None]
    q, r = np.linalg.qr(design)
    if len(r) == r.shape[1] and np.any(np.diagonal(r) == 0):
        raise UnsupportedError("the points do not determine this spline: give it fewer knots")
    c = solve_with(kernels.solve_triangular, r, q.T @ (y * against(weights, y)), False)
    return _BSpline(t, c, k, True, 0)


def _fitpack_knots(x: Any, y: Any, k: Any, s: Any) -> Any:
    if s is None or static(s != 0, "the smoothing") or np.ndim(y) != 1:
        refuse("cannot differentiate a smoothing spline", "Pass `s=0`, or use `make_lsq_spline`.")
    (x, y, _), k = samples(x, y, 0, check_finite=False), static(k, "a spline's degree")
    if not 1 <= k <= 5:
        refuse("the degree of this spline must be between 1 and 5")
    t = _not_a_knot(x, k)
    return t, np.concatenate((_as_in_fitpack(t, k, x, y), np.zeros(k + 1))), k


@implements(interpolate.splrep)
def splrep(x: Any, y: Any, *, k: Any = 3, s: Any = 0) -> Any:
    return _fitpack_knots(x, y, k, s or 0)


@implements(interpolate.splprep)
def splprep(x: Any, *, u: Any = None, k: Any = 3, s: Any = None) -> Any:
    if s is None or static(s != 0, "the smoothing"):
        refuse("cannot differentiate a smoothing spline", "Pass `s=0`, or use `make_lsq_spline`.")
    points = np.array(x, np.float64)
    if points.ndim != 2:
        raise ValueError("Expect one vector for each coordinate.")
    if u is None:
        lengths = np.cumsum(np.linalg.norm(points[:, 1:] - points[:, :-1], axis=0))
        u = np.concatenate(([0.0], lengths / lengths[-1]))
    t, c, k = make_interp_spline(u, points.T, k).tck
    return [t, [c[:, axis].copy() for axis in tuple(range(static(len(points))))], k], np.array(u)


@implements(interpolate.splev)
def splev(x: Any, tck: Any, der: Any = 0, ext: Any = 0) -> Any:
    t, c, k = tck.tck if isinstance(tck, interpolate.BSpline) else tck
    if np.ndim(c) != 1:
        if not isinstance(c, list):
            refuse("cannot differentiate `splev` for an array of coefficients with several axes")
        return [splev(x, (t, each, k), der, ext) for each in c]
    x, spline = np.asarray(x, np.float64), bspline(t, c, k)
    low, high = spline.t[spline.k], spline.t[-spline.k - 1]
    if not 0 <= der <= k or ext not in (0, 1, 2, 3):
        raise ValueError("`der` or `ext` is out of range")
    if ext == 2 and np.any((x < low) | (x > high)):
        raise ValueError("Found x value not in the domain")
    if ext == 3 and der:
        refuse("cannot differentiate the derivative of a spline with `ext=3`")
    values = spline(_clamped(x, low, high) if ext == 3 else x, der)
    return np.where((x < low) | (x > high), 0.0, values) if ext == 1 else values


@registry.stands_for(interpolate.InterpolatedUnivariateSpline)
class _Univariate(Remade):
    _assignable, _takes_changes = ("ext",), True

    def __init__(self, tck: Any, ext: Any) -> None:
        self._tck, self.ext = tck, _extension(ext)
        self._fitted = self.get_coeffs().copy()

    def get_coeffs(self) -> Any:
        t, c, k = self._tck
        return c[: len(t) - k - 1]

    def _recipe(self) -> Any:
        current = self.get_coeffs().copy()
        return _with_coefficients, (*super()._recipe(), current, self._fitted), {}

    def __call__(self, x: Any, nu: Any = 0, ext: Any = None) -> Any:
        return splev(x, self._tck, nu, self.ext if ext is None else _extension(ext))

    def _derived(self, spline: Any, ext: int) -> Any:
        made = _Univariate(spline.tck, ext)
        return made.remember(interpolate.UnivariateSpline._from_tck, spline.tck, ext)

    def derivative(self, n: Any = 1) -> Any:
        return self._derived(bspline(*self._tck).derivative(n), 1 if self.ext == 3 else self.ext)

    def antiderivative(self, n: Any = 1) -> Any:
        return self._derived(bspline(*self._tck).antiderivative(n), self.ext)

    def integral(self, a: Any, b: Any) -> Any:
        return float(bspline(*self._tck).integrate(a, b, False))


def _with_coefficients(maker: Any, args: Any, kwargs: Any, current: Any, fitted: Any) -> Any:
    made = maker(*args, **kwargs)
    if not np.array_equal(current, fitted, equal_nan=True):
        made = copy.deepcopy(made)  # it may share the arguments, which serve again
        made.get_coeffs()[:] = made._eval_args[1][: len(current)] = current
    return made


def _extension(ext: Any) -> Any:
    return ("extrapolate", "zeros", "raise", "const").index(ext) if isinstance(ext, str) else ext


@implements(interpolate.InterpolatedUnivariateSpline)
def interpolated(x: Any, y: Any, *, k: Any = 3, ext: Any = 0) -> Any:
    return univariate(x, y, k=k, s=0, ext=ext)


@implements(interpolate.UnivariateSpline)
def univariate(x: Any, y: Any, *, k: Any = 3, s: Any = None, ext: Any = 0) -> Any:
    made = _Univariate(_fitpack_knots(x, y, k, s), ext)
    return made.remember(interpolate.InterpolatedUnivariateSpline, x, y, k=k, ext=ext)


@method(interpolate.BivariateSpline, "__call__")
def evaluate_surface(self: Any, x: Any, y: Any, dx: Any = 0, dy: Any = 0, grid: Any = True) -> Any:
    """FITPACK holds a surface constant beyond its edges."""
    (tx, ty, c), degrees = self.tck[:3], static(tuple(self.degrees), "a spline's degrees")
    x, y, orders = np.asarray(x, np.float64), np.asarray(y, np.float64), static((dx, dy))
    if grid:
        x, y = np.ravel(x)[:, None], np.ravel(y)[None, :]
        if np.any(x[1:] < x[:-1]) or np.any(y[:, 1:] < y[:, :-1]):
            raise ValueError("x and y must be strictly increasing when `grid` is True")
    if not all(nu == 0 or 0 < nu < k for nu, k in zip(orders, degrees)):
        raise ValueError("The order of a derivative must be less than the spline's degree.")
    points = [_clamped(at, t[k], t[-k - 1]) for at, t, k in zip((x, y), (tx, ty), degrees)]
    table = c.reshape(len(tx) - degrees[0] - 1, len(ty) - degrees[1] - 1)
    return np.asarray(tensor_value((tx, ty), table, degrees, points, orders))


@method(interpolate.BivariateSpline)
def ev(self: Any, xi: Any, yi: Any, dx: Any = 0, dy: Any = 0) -> Any:
    return evaluate_surface(self, xi, yi, dx, dy, False)


@registry.stands_for(interpolate.RectBivariateSpline)
class _Surface(Remade):
    def __init__(self, knots: Any, table: Any, degrees: Any) -> None:
        self.tck, self.degrees = (*knots, table.flatten()), degrees

    __call__ = evaluate_surface
    ev = ev

    def integral(self, xa: Any, xb: Any, ya: Any, yb: Any) -> Any:
        (tx, ty, c), (kx, ky) = self.tck, self.degrees
        strips = bspline(tx, c.reshape(len(tx) - kx - 1, -1), kx).integrate(xa, xb, False)
        return float(bspline(ty, strips, ky).integrate(ya, yb, False))


@implements(interpolate.RectBivariateSpline)
def rect_spline(x: Any, y: Any, z: Any, *, kx: Any = 3, ky: Any = 3, s: Any = 0) -> Any:
    if static(s != 0, "the smoothing") or np.ndim(z) != 2:
        refuse("cannot differentiate a smoothing spline", "Pass `s=0`.")
    degrees = static((kx, ky), "a spline's degrees")
    (rows, values, _), columns = samples(x, z, 0, False), samples(y, z, 1, False)[0]
    knots, table = through_grid((rows, columns), values, degrees)
    made = _Surface(knots, table, degrees)
    return made.remember(interpolate.RectBivariateSpline, x, y, z, kx=kx, ky=ky)
