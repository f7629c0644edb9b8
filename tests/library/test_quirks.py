"""Where NumPy and SciPy depart from the plain formula, the library departs with them."""

import numpy as np
import pytest
from differences import differences
from scipy import interpolate, ndimage, signal, stats
from scipy.spatial import distance

import srcad

X = np.array([0.3, -0.9, 0.55, 1.4, -0.7, 1.1])
GRID = np.linspace(0.0, 1.0, 6)
CROSS = np.array([[0.0, 1.0, 0.0], [1.0, -4.0, 1.0], [0.0, 1.0, 0.0]])
GAP = np.where(np.arange(6) == 2, np.nan, 1.0)
WIDE = np.linspace(-12.0, 12.0, 200)


def falling_table(x):
    return np.interp(GRID * 0.9, GRID[::-1], x)


def knots_beside_a_gap(x):
    return interpolate.interp1d(GRID, x * GAP)(GRID)


def lone_point_on_a_grid(x):
    return interpolate.RegularGridInterpolator((GRID[:2], GRID[:3]), x.reshape(2, 3))((0.1, 0.3))


def stencil_beside_a_gap(x):
    return ndimage.convolve(np.outer(x, x) + np.diag(GAP), CROSS)


def running_mean_over_a_gap(x):
    return ndimage.uniform_filter1d(x * GAP, 3)


def tails_of_a_convolution(x):
    return signal.convolve(np.exp(-(WIDE**2) * x[3]), np.exp(-(WIDE**2)), "same")


def logarithms_of_shares_near_one(x):
    return stats.expon.logcdf(50.0 + x) + stats.chi2.logsf(1e-6 * (2.0 + x), 8)


def ends_of_the_support(x):
    return stats.t.ppf([0, 1], x[3]), stats.genpareto.isf([0, 1], x[1])


def covariance_changed_after_freezing(x):
    covariance = np.diag(x[:2] ** 2)
    frozen = stats.multivariate_normal(x[2:4], covariance)
    covariance *= 2.0
    return frozen.logpdf(x[4:])


def size_by_position(x):
    return stats.norm.rvs(x[0], 2.0, 5, random_state=1)


def parallel_vectors(x):
    return distance.cdist(np.outer(GRID + 1, x), np.outer(GRID + 3, x), "cosine") >= 0


def vectorize_calls_once_more(x):
    calls = []

    def counted(entry):
        calls.append(entry)
        return entry * len(calls)

    return np.vectorize(counted)(x)


def first_row_gives_integers(x):
    return np.apply_along_axis(lambda row: 0 if row[0] < 0.5 else 5 * row[1], 1, x.reshape(3, 2))


def changed_interpolants(x):
    line, spline = interpolate.interp1d(GRID, x), interpolate.make_interp_spline(GRID, x)
    line.bounds_error, spline.c = False, 2.0 * spline.c
    return line(2.0 * GRID) + interpolate.splev(GRID / 2, spline)


def objects_times_a_list(x):
    return (np.array([x[0], x[1]], object) * [1, 2]).sum()


def composed_polynomials(x):
    return np.poly1d(x[:3])(np.poly1d(x[3:5]))(GRID)


def writes_through_ravel(x):
    rows = x.reshape(2, 3)
    results = np.gradient(rows, axis=1), np.add.reduceat(rows, [0, 2], 1)
    for result in results:
        result.ravel()[1] = 7.0
    return np.hstack(results)


def imaginary_parts_that_are_not_finite(x):
    z, w = x + 0j, x + 0j
    z.imag = np.where(x > 1, np.inf, GAP)
    w.imag[:2] = -np.inf
    return z.real, z.imag, w.real, w.imag


def copies_of_a_field(x):
    table = np.zeros(6, [("mass", float), ("charge", float)])
    table["mass"] = x
    for copy in (np.ascontiguousarray(table["mass"]), table["mass"][1:].ravel()):
        copy *= 2.0
    return table["mass"]


def slopes_across_a_gap(x):
    return np.gradient(x * GAP, np.arange(6.0))


def row_beside_columns(x):
    return np.cov(x[:3, None], x[None, 3:], rowvar=False)


@pytest.mark.parametrize(
    "function",
    [
        falling_table,
        knots_beside_a_gap,
        lone_point_on_a_grid,
        stencil_beside_a_gap,
        running_mean_over_a_gap,
        tails_of_a_convolution,
        logarithms_of_shares_near_one,
        ends_of_the_support,
        covariance_changed_after_freezing,
        size_by_position,
        parallel_vectors,
        vectorize_calls_once_more,
        first_row_gives_integers,
        changed_interpolants,
        objects_times_a_list,
        composed_polynomials,
        writes_through_ravel,
        imaginary_parts_that_are_not_finite,
        copies_of_a_field,
        slopes_across_a_gap,
        row_beside_columns,
    ],
)
def test_the_value_is_that_of_the_plain_function(function):
    ours, theirs = srcad.jit(function, backend="numpy")(X), function(X)
    assert np.shape(ours) == np.shape(theirs)
    np.testing.assert_allclose(ours, theirs, rtol=1e-9)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.pad(a, 1),
        lambda a: np.insert(a, 1, 0.5, 0),
        lambda a: np.delete(a, 1, 0),
        lambda a: np.piecewise(a, [a > 0], [1.0, np.sin]),
        lambda a: np.vectorize(abs)(a),
    ],
)
def test_ravel_copies_a_result_that_keeps_fortran_order(function):
    def written(x):
        result = function(x.reshape(2, 3).T)
        result.ravel()[1] = 7.0
        return np.sum(result**2)

    assert srcad.jit(written, backend="numpy")(X) == pytest.approx(written(X))


@pytest.mark.parametrize(
    "function",
    [lambda x: np.cumsum(x[:1], out=np.zeros(4)), lambda x: np.dot(x, x, out=np.zeros(2))],
)
def test_only_ufuncs_broadcast_to_their_output(function):
    for version in (function, srcad.jit(function, backend="numpy")):
        with pytest.raises(ValueError):
            version(X)


def test_weights_of_zero_have_derivatives():
    image = np.outer(X, GRID)
    gradient = srcad.grad(lambda w: ndimage.correlate(image, w)[2, 2], backend="numpy")(CROSS)
    np.testing.assert_allclose(gradient, image[1:4, 1:4])


def new_fill_value(x):
    line = interpolate.interp1d(GRID, x, bounds_error=False)
    line.fill_value = 2.0
    return line(3.0) * x[0]


def new_bandwidth(x):
    density = stats.gaussian_kde(GRID)
    density.set_bandwidth(0.2)
    return density(x).sum()


def roots_of_a_lowered_spline(x):
    spline = interpolate.CubicSpline(GRID, GRID**2)
    spline.c[-1] -= 0.3
    return spline.roots(extrapolate=False)[0] * spline(x[0])


def test_the_roots_are_those_of_the_changed_spline():
    gradient = srcad.grad(roots_of_a_lowered_spline, backend="numpy")(X)
    np.testing.assert_allclose(gradient, differences(roots_of_a_lowered_spline, X), 1e-6, 1e-9)


@pytest.mark.parametrize("function", [new_fill_value, new_bandwidth])
def test_a_change_that_a_stand_in_would_miss_is_refused(function):
    with pytest.raises(srcad.UnsupportedError):
        srcad.grad(function, backend="numpy")(X)
