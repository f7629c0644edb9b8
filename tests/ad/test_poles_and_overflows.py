"""Finite derivatives whose formulas pass through a pole, an overflow or a zero of the data."""

import math

import numpy as np
import pytest
from scipy import special, stats

import srcad

TIMES, EDGES = np.arange(3.0), np.array([-np.inf, 0.0, np.inf])
SPREAD = np.sum(np.sqrt(1 - np.exp(-TIMES)))

# Each has a function, a point, and the first two derivatives there.
CASES = {
    "over_gamma": (lambda x: 1 / special.gamma(x), 200.0, 0, 0),
    "over_i0": (lambda x: 1 / special.i0(x), 800.0, 0, 0),
    "over_erfi": (lambda x: 1 / (1 + special.erfi(x)), 30.0, 0, 0),
    "over_a_sum": (lambda x: 1 / (1 + np.sum(np.exp(x * TIMES))), 800.0, 0, 0),
    "over_a_dot": (lambda x: 1 / (1 + np.exp(x * TIMES) @ (1 + TIMES)), 800.0, 0, 0),
    "poch_at_a_zero": (lambda x: special.poch(x, 3), 0.0, 2, 6),
    "poch_between_poles": (lambda x: special.poch(x, 2), -3.0, -5, 2),
    "binom_below_zero": (lambda k: special.binom(1.0, k), -1.0, 0.5, 1.5),
    "gammainc_at_zero": (lambda x: special.gammainc(2, x), 0.0, 0, 1),
    "rare_defects": (lambda p: stats.binom.sf(1, 5, p), 0.0, 0, 20),
    "certain_success": (lambda p: stats.geom.cdf(1, p), 1.0, 1, 0),
    "open_bins": (lambda s: np.sum(stats.cauchy.cdf(EDGES, 0.0, s)), 2.0, 0, 0),
    "open_arctan": (lambda s: np.sum(np.arctan((EDGES - s) / s)[::2]), 2.0, 0, 0),
    "open_erf": (lambda s: math.erf((math.inf - s) / s), 2.0, 0, 0),
    "open_logcdf": (lambda s: np.sum(stats.norm.logcdf(EDGES[1:], 0.0, s)), 2.0, 0, 0),
    "over_iv": (lambda x: 1 / special.iv(1, x), 800.0, 0, 0),
    "stacked": (lambda s: np.sum(np.sqrt(np.stack([s * TIMES[:2]] * 2))), 1.0, 1, -0.5),
    "tiled": (lambda s: np.sum(np.sqrt(np.tile(s * TIMES[:2], 2))), 1.0, 1, -0.5),
    "radius": (lambda s: np.sum(np.sqrt(np.hypot(s * TIMES[:2], 0 * TIMES[:2]))), 1.0, 0.5, -0.25),
    "saturated": (lambda s: np.sum(np.sqrt(1 - TIMES[1:2] ** s)), 2.0, 0, 0),
    "root_of_sech": (lambda x: np.sqrt(1 / np.cosh(x)), 900.0, 0, 0),
    "log_logistic": (lambda k: np.sum(1 / (1 + (TIMES[:1] / k) ** -k)), 2.0, 0, 0),
    "spread_from_time_zero": (
        lambda s: np.sum(np.sqrt(s * (1 - np.exp(-(s / s) * TIMES)))),
        1.0,
        SPREAD / 2,
        -SPREAD / 4,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_both_modes_and_the_curvature(name):
    function, x, slope, curvature = CASES[name]
    assert srcad.grad(function, backend="numpy")(x) == pytest.approx(slope)
    assert srcad.jvp(function, (x,), (1.0,), backend="numpy")[1] == pytest.approx(slope)
    assert srcad.hessian(function, backend="numpy")(x) == pytest.approx(curvature)


def test_a_pole_of_gamma_is_no_overflow():
    slope = srcad.grad(lambda x: 1 / special.gamma(x), backend="numpy")(0.0)
    assert np.isnan(slope) or slope == pytest.approx(1.0)


def test_the_far_wing_of_a_line_keeps_its_digits():
    slope = srcad.grad(lambda x: np.log(special.voigt_profile(x, 1.0, 1.0)), backend="numpy")
    assert slope(1e6) == pytest.approx(-2e-6, rel=1e-9)


def test_trimmed_zeros_must_not_move():
    slopes = srcad.grad(lambda c: np.polyval(np.trim_zeros(c, "f"), 2.0), backend="numpy")
    assert slopes(np.ones(2)).tolist() == [2.0, 1.0]
    with pytest.raises(srcad.UnsupportedError, match="trims zeros"):
        slopes(np.arange(2.0))


def test_a_hessian_that_is_lost_throughout_is_refused():
    with pytest.raises(srcad.UnsupportedError, match="coincide"):
        srcad.hessian(lambda a: np.sum(np.linalg.eigvals(a) ** 3).real, backend="numpy")(np.eye(2))


def logarithm(a):
    w, v = np.linalg.eigh(a)
    return v * np.log(w) @ v.T


def rotation(a):
    u, _, vh = np.linalg.svd(a)
    return u @ vh


@pytest.mark.parametrize("function", [logarithm, rotation])
def test_a_tangent_that_is_lost_throughout_is_refused(function):
    with pytest.raises(srcad.UnsupportedError, match="coincide"):
        srcad.jvp(function, (np.eye(2),), (np.ones((2, 2)),), backend="numpy")
