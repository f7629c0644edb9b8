"""A loop over independent members runs in lanes in C, with the results of the plain loop."""

import re

import numpy as np
import pytest

import srcad

RATES = np.array([0.4, 0.5, 0.3])
STARTS = np.random.default_rng(0).uniform(-1, 1, (37, 2))


def bouncing(rates, starts, steps):
    total, highest = 0.0, np.zeros(len(starts))
    for m in range(len(starts)):
        state = starts[m] + 1.0
        for _ in range(steps):
            state = state + 0.05 * np.array([state[1], -20 * rates[0] - rates[1] * state[1]])
            if state[0] < 0:
                state = -rates[2] * state
            total += state[0] ** 2
        highest[m] = state[0]
    return total + np.sum(np.sin(highest))


def decaying(rates, starts, out):
    times = []
    for m in range(1, len(starts)):
        x, time = starts[m, 0] + 2, 0.0
        while x > 0.5:
            x -= rates[0] * np.exp(-rates[1] * x) * x
            time += x * rates[2]
        out[m] += x
        times.append(time)
    return times


def coupled(rates, starts, out):
    """Each member starts where the one before it ended."""
    for m in range(1, len(starts)):
        x = out[m - 1] + starts[m, 0] + 2
        while x > 0.5:
            x -= rates[0] * np.exp(-rates[1] * x) * x * rates[2]
        out[m] = x


def has_lanes(transformed, *args):
    return (
        re.search(r"double \w+\[SR_PADDED\(16\)\];", transformed.source(*args, target="c"))
        is not None
    )


def test_a_gradient_with_branches_and_small_arrays():
    gradient = srcad.value_and_grad(bouncing, (0, 1), backend="c")
    value, (d_rates, d_starts) = gradient(RATES, STARTS, 30)
    expected = srcad.grad(bouncing, (0, 1), backend="numpy")(RATES, STARTS, 30)
    assert value == pytest.approx(bouncing(RATES, STARTS, 30))
    np.testing.assert_allclose(d_rates, expected[0])
    np.testing.assert_allclose(d_starts, expected[1])
    assert has_lanes(gradient, RATES, STARTS, 30)


@pytest.mark.parametrize(("f", "is_independent"), [(decaying, True), (coupled, False)])
def test_members_with_their_own_trip_counts(f, is_independent):
    compiled, got, expected = srcad.jit(f, backend="c"), np.ones(37), np.ones(37)
    assert compiled(RATES, STARTS, got) == pytest.approx(f(RATES, STARTS, expected))
    np.testing.assert_allclose(got, expected)
    on_its_own = srcad.jit(
        lambda rates, starts: f(rates, starts, np.ones(len(starts))), backend="c"
    )
    assert on_its_own(RATES, STARTS) == pytest.approx(f(RATES, STARTS, np.ones(37)))
    assert has_lanes(on_its_own, RATES, STARTS) == is_independent
    short = np.ones(20)  # the caller's array keeps what the members before the error wrote
    with pytest.raises(IndexError):
        compiled(RATES, STARTS, short)
    np.testing.assert_allclose(short, expected[:20])
