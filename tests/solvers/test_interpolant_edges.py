"""Splines and distances at NaN, at repeated knots, and with options that change their formula."""

import numpy as np
import pytest
from scipy import interpolate
from scipy.spatial import distance

import srcad

Y = np.array([0.3, -0.9, 0.55, 1.4, -0.7, 1.1])
T = np.array([0.0, 1.0, 2.5, 3.0, 4.2, 5.0])
AT = np.array([-0.5, 0.4, 2.7, 4.4, 5.6])
GAP = np.array([0.0, 0.0, np.nan, 0.0, 0.0, 0.0])
HELD = interpolate.UnivariateSpline(T, Y, s=0, ext="const")
KNOTS = np.array([0.0, 0.0, 0.0, 1.0, 1.0, 2.0, 2.0, 2.0, 2.0])


def surface(y, **degrees):
    return interpolate.RectBivariateSpline(T, T, np.diag(GAP) + np.outer(y, y), **degrees)(AT, AT)


def on_a_grid(y, method):
    return interpolate.RegularGridInterpolator((T,), y)(AT[1:4], method=method)


def after_a_write(make):
    def value(y):
        samples = y.copy()
        curve = make(samples)
        samples *= 2.0
        return curve(AT[1:4])

    return value


def grid_of(knots, method):
    return lambda y: interpolate.RegularGridInterpolator((knots,), y, method)


OUTER_GRID = interpolate.RegularGridInterpolator((T,), Y, "slinear")
CASES = {
    "lines share their samples": after_a_write(lambda y: interpolate.make_interp_spline(T, y, 1)),
    "a falling grid shares them": after_a_write(grid_of(T[::-1], "linear")),
    "a grid's spline does not": after_a_write(grid_of(T, "slinear")),
    "a grid's spline from outside": lambda y: OUTER_GRID(y + 1.0),
    "nan in a curve": lambda y: interpolate.InterpolatedUnivariateSpline(T, y + GAP)(AT),
    "nan in lines": lambda y: interpolate.splev(AT, interpolate.splrep(T, y + GAP, k=1)),
    "nan in one row": lambda y: interpolate.interp1d(T, np.stack([y + GAP, y]), "cubic")(AT[1:4]),
    "nan in a surface": lambda y: surface(y),
    "nan in facets": lambda y: surface(y, kx=1, ky=1),
    "top derivative at nan": lambda y: interpolate.CubicSpline(T, y)(T + GAP, 3),
    "top derivative of a b-spline": lambda y: interpolate.make_interp_spline(T, y, 1)(T + GAP, 1),
    "slope beyond held ends": lambda y: HELD(5.0 * y, 1),
    "repeated last knot": lambda y: interpolate.BSpline(KNOTS, y, 2)(AT),
    "falling points": lambda y: interpolate.interp1d(
        T[::-1], y, assume_sorted=True, fill_value="extrapolate"
    )(AT),
    "axis of one point": lambda y: interpolate.interpn((T, [1.0]), y[:, None], [[0.5, 1.0]]),
    "method of the call": lambda y: on_a_grid(y, "linear") + on_a_grid(y, "nearest"),
    "chebyshev beside nan": lambda y: distance.pdist((y + GAP).reshape(3, 2), "chebyshev"),
}


@pytest.mark.parametrize("name", CASES)
def test_value(name):
    np.testing.assert_allclose(srcad.jit(CASES[name], backend="numpy")(Y), CASES[name](Y))


@pytest.mark.parametrize(
    "f", [lambda y: HELD(y, 4), lambda y: distance.pdist(y.reshape(3, 2), w=[1.0, -2.0])]
)
def test_an_invalid_call_raises(f):
    with pytest.raises(ValueError, match="must hold|non-negative"):
        srcad.jit(f, backend="numpy")(Y)


def test_the_cosine_distance_curves_where_it_is_zero():
    u = np.array([3.0, 4.0])
    hessian = srcad.hessian(lambda v: distance.cosine(u, v), backend="numpy")(u.copy())
    np.testing.assert_allclose(hessian, (np.eye(2) - np.outer(u, u) / 25) / 25, atol=1e-15)
