"""A solver's function may keep scratch arrays and counts, if its result owes nothing to them."""

import types

import numpy as np
import pytest
from scipy import integrate, optimize

import srcad


def test_scratch_arrays_and_counts(backend, capsys):
    work, state, log = np.zeros(3), types.SimpleNamespace(calls=0), []

    def root(p):
        def miss(z):
            state.calls += 1
            log.append(z[0])
            if state.calls % 5 == 0:
                print(f"{state.calls} calls")
            work[0] = z[0] ** 3
            work[0] += z[0]
            return work[:1] + work[2] - p

        return optimize.fsolve(miss, 0.5)[0]

    root(2.0)
    wanted = state.calls, log.copy(), capsys.readouterr().out
    state.calls, log[:] = 0, []
    assert srcad.value_and_grad(root, backend=backend)(2.0) == pytest.approx((1.0, 0.25))
    assert (state.calls, log, capsys.readouterr().out) == wanted


@pytest.mark.slow
def test_odeint_may_be_given_the_same_array_each_time():
    def decayed(k):
        rates = np.empty(1)

        def slope(y, t):
            rates[0] = -k * y[0]
            return rates

        return integrate.odeint(slope, [1.0], [0.0, 1.0])[-1, 0]

    assert srcad.grad(decayed, backend="numpy")(0.5) == pytest.approx(-np.exp(-0.5), rel=1e-6)


def returned(z, p, work, state):
    work[:] = z - p
    return work


def carried(z, p, work, state):
    work[0] += 1e-3
    return z - p * work


def read_afterwards(z, p, work, state):
    work[:] = z
    return work - p


def counted(z, p, work, state):
    state["calls"] += 1
    return z - p * (state["calls"] > 2)


@pytest.mark.parametrize(
    ("miss", "reason"),
    [
        (returned, "while SciPy still holds it"),
        (carried, "what an earlier call has left"),
        (read_afterwards, "something else reads an array"),
        (counted, "only counts that it does not use"),
    ],
)
def test_state_that_shows_is_refused(miss, reason):
    def root(p):
        work = np.zeros(1)
        found = optimize.fsolve(miss, 0.5, args=(p, work, {"calls": 0}))
        return found[0] + work[0] if miss is read_afterwards else found[0]

    with pytest.raises(srcad.UnsupportedError, match=reason):
        srcad.grad(root, backend="numpy")(0.5)


@pytest.mark.parametrize("count", [1, 6])
def test_a_scalar_equation_may_ask_opaque_code_for_a_constant(count):
    twice = eval("lambda k: 2.0 * k")

    def root(rate, k):
        return optimize.brentq(lambda t: t**3 - rate * twice(k + 1.0), 0, 5, xtol=1e-14)

    def total(rate, count):
        return sum(root(rate, k) for k in range(count))

    value, slope = srcad.value_and_grad(total, backend="numpy")(1.4, count)
    assert (value, slope) == pytest.approx((total(1.4, count), total(1.4, count) / (3 * 1.4)))


def test_a_scalar_equation_may_draw_the_same_numbers_in_each_call():
    def mean_growth(seed, scale):
        np.random.seed(seed)
        return np.mean(np.exp(scale * np.random.randn(20)))

    def root(scale):
        return optimize.brentq(lambda t: np.exp(t) * mean_growth(1, scale) - 2, -5, 5, xtol=1e-14)

    expected = srcad.hessian(lambda scale: -np.log(mean_growth(1, scale)), backend="numpy")(0.4)
    assert srcad.hessian(root, backend="numpy")(0.4) == pytest.approx(expected)


def test_the_derivative_of_a_root_uses_up_no_draws():
    def root(p, rng):
        return optimize.newton(lambda t: t**3 - p + 0.0 * rng.normal(), 1.0, tol=1e-14)

    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    value, slope = srcad.value_and_grad(root, backend="numpy")(8.0, ours)
    assert (value, slope) == pytest.approx((root(8.0, theirs), 1 / 12))
    assert ours.normal() == theirs.normal()


@pytest.mark.parametrize(
    "miss",
    [
        lambda t, p, rng: t - p + rng.normal(),
        lambda t, p, rng: t + (1e-5 if t > 5e-6 * p else -1e-5) + 0.0 * rng.normal(),
    ],
)
def test_a_root_of_noise_or_at_a_jump_has_no_derivative(miss):
    def root(p, rng):
        return optimize.brentq(miss, -50, 50, args=(p, rng))

    with pytest.raises(srcad.UnsupportedError, match="did not converge"):
        srcad.grad(root, backend="numpy")(1.0, np.random.default_rng(0))


def test_a_print_inside_an_expression_is_not_repeated(capsys):
    def root(x):
        return optimize.brentq(lambda t: print("called") or t - x, 0.0, 3.0)

    root(1.0)
    wanted = capsys.readouterr().out
    assert srcad.grad(root, backend="numpy")(1.0) == pytest.approx(1.0)
    assert capsys.readouterr().out == wanted
