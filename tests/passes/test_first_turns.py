"""Loops whose variables start as a number or `None`, and then hold arrays."""

import numpy as np
import pytest

import srcad

RNG = np.random.default_rng(0)


def taps(x, w):
    out = 0
    for i in range(3):
        for j in range(5, 0, -2):
            out += w[i + j] * x[i : i + 4, j : j + 2]
    return np.sum(np.sin(out * out))


def steps(x, w):
    total, previous = 0.5, None
    for k in range(1, len(x)):
        if previous is not None:
            total = total + np.sin(previous * x[k])
        previous = w[k] * x[k]
    return np.sum(total * total) + np.sum(sum(row * w[0] for row in x[1:]))


def test_a_sum_that_starts_from_a_number_needs_no_flag():
    args = RNG.random((7, 8)), RNG.random(8)
    srcad.check(taps, *args, argnums=(0, 1), backend="numpy")
    assert "kind" not in srcad.grad(taps, (0, 1), backend="numpy").source(*args)


@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_the_first_turn_may_be_the_only_one_or_not_run(backend):
    for rows in (7, 6, 2, 1):
        srcad.check(steps, RNG.random((rows, 8)), RNG.random(8), argnums=(0, 1), backend=backend)
