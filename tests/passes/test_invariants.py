"""Costly arrays that are the same in every turn leave their loops."""

import numpy as np
import pytest
import scipy.linalg

import srcad

RNG = np.random.default_rng(0)
A, X = 0.1 * RNG.normal(size=(6, 6)), RNG.normal(size=6)


def stepped(a, x, steps):
    for _ in range(steps):
        x = np.sin(scipy.linalg.expm(0.5 * a) @ x)
    return np.sum(x)


def with_a_changing_operand(a, x, steps):
    a = a.copy()
    for _ in range(steps):
        x = np.exp(a) @ x / 6
        a[0] = x
    return np.sum(x)


def with_a_changed_result(a, x, steps):
    for _ in range(steps):
        weights = np.exp(a)
        weights[0] += x
        x = np.linalg.solve(weights + 3 * np.eye(6), x)
    return np.sum(x)


@pytest.mark.parametrize("function", [stepped, with_a_changing_operand, with_a_changed_result])
def test_slopes(function):
    both = srcad.value_and_grad(function, backend="numpy")
    for steps in (3, 0):
        value, slopes = both(A, X, steps)
        np.testing.assert_allclose(value, function(A, X, steps))
        rise = function(A + 1e-6 * A.T, X, steps) - function(A - 1e-6 * A.T, X, steps)
        np.testing.assert_allclose(np.sum(slopes * A.T), rise / 2e-6, atol=1e-8)


def test_it_is_computed_once_and_only_if_the_loop_runs():
    source = srcad.grad(stepped).source(A, X, 3)
    assert source.index("expm(") < source.index("    for ")
    compiled = srcad.jit(stepped, backend="numpy")
    assert compiled(A[:5], X, 0) == np.sum(X)
    with pytest.raises(ValueError):
        compiled(A[:5], X, 1)


def test_arrays_that_are_kept_stay_apart():
    def copies(x, count):
        return [np.exp(x) for _ in range(count)]

    first, second, _ = srcad.jit(copies, backend="numpy")(X, 3)
    assert not np.shares_memory(first, second)
