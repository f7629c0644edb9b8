"""A slope of 0 that undoes an infinite one must not pass for a discarded entry."""

import numpy as np
import pytest
from scipy import optimize, special

import srcad

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
POINT, WEIGHTS = np.array([0.0, 0.5, 0.25]), np.array([0.0, 2.0, 3.0])


def of_a_diagonal(v):
    factor = np.diag(np.sqrt(v))
    return np.trace(factor @ factor.T)


def of_a_written_diagonal(v):
    factor = np.zeros((3, 3))
    for i in range(3):
        factor[i, i] = np.sqrt(v[i])
    return np.sum(factor @ factor.T)


def in_a_branch(v):
    roots, total = np.sqrt(v), 0.0
    for i in range(len(v)):
        if v[i] < 0.4:
            total += roots[i] * roots[i]
    return total


def first_slopes(f):
    """By a gradient, a row and a column of a Jacobian."""
    rows = srcad.jacobian(lambda v: f(v) * np.ones(2), mode="reverse", backend="numpy")
    columns = srcad.jacobian(f, mode="forward", backend="numpy")
    return srcad.grad(f, backend="numpy")(POINT)[0], rows(POINT)[0, 0], columns(POINT)[0]


@pytest.mark.parametrize(
    "f",
    [
        of_a_diagonal,
        of_a_written_diagonal,
        in_a_branch,
        lambda v: np.sum(np.sin(np.cbrt(v))[:2] ** 3),
        lambda v: np.sum(((np.sqrt(v) - WEIGHTS) ** 2)[:2]),
        lambda v: -4 * special.j0(np.sqrt(v))[0],
        lambda v: np.sum(special.expit(special.logit(v))),
        lambda v: -np.sum(special.expit(special.logit(1 - v))),
        lambda v: np.sum(special.ndtr(special.ndtri(v))),
        lambda v: -np.tanh(np.arctanh(1 - v))[0],
        lambda v: np.logaddexp(np.log(v), 0.0)[0],
        lambda v: 1 / np.sum(1 / v[:2]),
        lambda v: -np.arctan(1 / v)[0],
        lambda v: np.sum(np.cbrt(v * v * v)),
    ],
)
def test_a_slope_of_one_is_right_or_nan(f):
    assert all(np.isnan(slope) or np.isclose(slope, 1) for slope in first_slopes(f))


@pytest.mark.parametrize(
    "f",
    [
        lambda v: np.sum(np.where(v > 0, np.sqrt(v), 0) ** 2),
        lambda v: np.sum(np.sin(np.sqrt(v))[1:] ** 2),
        lambda v: np.exp(-np.sum(np.where(v > 0, v * np.log(v), 0))),
        lambda v: np.sum(np.sin(v[1] * np.sqrt(v * WEIGHTS))[:2] ** 2),
        lambda v: np.sum((WEIGHTS * np.sqrt(v) * np.sqrt(v))[:2]),
        lambda v: np.sum((1 / (1 + v[1] / (v[2] * WEIGHTS)))[:2]),
        lambda v: np.exp(-1 / v)[0],
        lambda v: (1 / (1 + 1 / v**2))[0],
        lambda v: special.ndtr(np.log(v))[0],
    ],
)
def test_a_true_zero_stays(f):
    assert first_slopes(f) == (0, 0, 0)


def test_a_zero_may_first_come_in_a_later_native_call():
    gradient = srcad.grad(in_a_branch, backend="c")
    np.testing.assert_allclose(gradient(POINT + 0.01), [1, 0, 1])
    np.testing.assert_allclose(gradient(POINT), [np.nan, 0, 1])


def test_a_pullback_may_meet_the_zero_inside_a_solver():
    def f(v):
        return optimize.brentq(
            lambda z: z - np.sum((np.sqrt(v * WEIGHTS) * z)[:2] ** 2) / 8 - 1, 0, 3
        )

    _, pull_back = srcad.vjp(f, POINT, backend="numpy")
    z = f(POINT)
    np.testing.assert_allclose(pull_back(1.0)[0], [0, z * z / (4 - z), 0], 1e-6)


def test_a_guarded_root_needs_no_test():
    def f(v):
        return np.sum(np.where(v > 0, np.sin(np.sqrt(v)), 0) ** 2)

    assert "shortcut" not in srcad.grad(f).source(POINT, target="numpy")
    assert "shortcut" in srcad.grad(of_a_diagonal).source(POINT + 1, target="numpy")
