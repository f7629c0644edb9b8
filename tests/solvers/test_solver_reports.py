"""What solvers report, what they refuse, and what is left to SciPy."""

import numpy as np
import pytest
from scipy import integrate, optimize

import srcad


def oscillator(t, y, k):
    return [y[1], -k * y[0]]


@pytest.mark.parametrize(
    "method", ["RK45", *(pytest.param(m, marks=pytest.mark.slow) for m in ("RK23", "DOP853"))]
)
def test_explicit_methods_take_the_steps_of_scipy(method):
    def solve(k):
        return integrate.solve_ivp(oscillator, (0, 9), [1.0, 0.0], method, args=(k,))

    ours, theirs = srcad.jit(solve, backend="numpy")(3.0), solve(3.0)
    assert isinstance(ours, optimize.OptimizeResult)
    assert (ours.nfev, ours.status, ours.message) == (theirs.nfev, theirs.status, theirs.message)
    np.testing.assert_allclose(ours.t, theirs.t, rtol=1e-9)
    np.testing.assert_allclose(ours.y, theirs.y, atol=1e-9)


def with_least_step(k):
    options = {"args": (k,), "min_step": 1e-6}
    return integrate.solve_ivp(oscillator, (0, 1), [1.0, 0.0], "LSODA", **options).y[0, -1]


def test_a_refused_option_is_named_and_works_without_a_derivative():
    with pytest.raises(srcad.UnsupportedError, match=r"option `min_step`(.|\n)*with_least_step"):
        srcad.grad(with_least_step, backend="numpy")(3.0)
    scaled = srcad.grad(lambda a, k: a * with_least_step(k), backend="numpy")
    assert scaled(1.0, 3.0) == with_least_step(3.0)


def test_a_failed_root_warns_and_has_no_derivative():
    def solve(p):
        return optimize.fsolve(lambda z: z**2 + p, 1.0)[0]

    with pytest.warns(RuntimeWarning, match="not making good progress"):
        srcad.jit(solve, backend="numpy")(1.0)
    with (
        pytest.warns(RuntimeWarning),
        pytest.raises(srcad.UnsupportedError, match=r"did not converge(.|\n)*optimize.fsolve"),
    ):
        srcad.grad(solve, backend="numpy")(1.0)


def test_a_function_that_prints_is_called_by_scipy(capsys):
    def integrand(x):
        print("called")
        return x

    assert srcad.jit(lambda b: integrate.quad(integrand, 0, b)[0], backend="numpy")(2.0) == 2.0
    assert capsys.readouterr().out.count("called") == 21


def test_the_result_of_a_minimisation_can_be_returned():
    def search(p):
        return optimize.minimize(lambda x: np.sum((x - p) ** 2), np.zeros(2))

    ours, theirs = srcad.jit(search, backend="numpy")(1.5), search(1.5)
    assert (ours.nit, ours.keys()) == (theirs.nit, theirs.keys())
    np.testing.assert_allclose(ours.x, theirs.x)


@pytest.mark.slow
def test_a_batch_of_solves_calls_no_python():
    def last(k):
        run = integrate.solve_ivp(oscillator, (0, 2), [1.0, 0.0], args=(k,), rtol=1e-9, atol=1e-9)
        return run.y[0, -1]

    slopes, k = srcad.vmap(srcad.grad(last), backend="c"), np.array([1.0, 4.0, 9.0])
    np.testing.assert_allclose(slopes(k), -np.sin(2 * k**0.5) / k**0.5, atol=1e-7)
    assert slopes.explain(k).host_calls == []


def test_a_state_that_the_right_hand_side_clips_in_place_is_refused():
    def level(end):
        def draining(t, y):
            y[y < 0] = 0.0
            return -1.0 - y

        return integrate.solve_ivp(draining, (0, end), [1.0]).y[0, -1]

    compiled = srcad.jit(level, backend="numpy")
    assert compiled(0.5) == pytest.approx(level(0.5))
    with pytest.raises(srcad.UnsupportedError, match="in place"):
        compiled(3.0)


def test_a_minimum_in_a_shallow_kink_is_refused():
    def shrunk(target):
        return optimize.minimize_scalar(lambda z: (z - target) ** 2 + 0.004 * abs(z)).x

    gradient = srcad.grad(shrunk, backend="numpy")
    assert gradient(0.5) == pytest.approx(1.0)
    with pytest.raises(srcad.UnsupportedError, match="kink"):
        gradient(0.001)


def test_a_sign_that_is_written_as_a_quotient_is_a_jump():
    def area(place):
        return integrate.quad(lambda t: (t - place) / abs(t - place), 0.0, 2.1)[0]

    with pytest.raises(srcad.UnsupportedError, match="jump"):
        srcad.grad(area, backend="numpy")(0.7)


def test_an_objective_too_faint_for_scipy_stays_at_the_start():
    def found(target):
        return optimize.minimize(lambda z: 1e-8 * (z[0] - target) ** 2, [0.0]).x[0]

    assert srcad.jit(found, backend="numpy")(0.7) == found(0.7) == 0.0
