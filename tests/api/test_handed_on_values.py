"""Values whose extent, rank or order in memory a branch, a loop or a call decides."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from differences import differences

import srcad

X = np.array([0.31, -0.9, 0.55, 1.4, -0.7, 1.1, 0.23, 0.81, 1.9])


def compare(function):
    compiled = srcad.value_and_grad(function, backend="numpy")
    for x in (X, X[::-1] * 1.07):
        value, gradient = compiled(x)
        slopes = differences(function, x)
        assert value == pytest.approx(function(x), rel=1e-12)
        np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-6)


def ends_of_sliced_ranges(x):
    r = range(1, 3 * len(x), 2)
    parts = r[1:-1:2], r[40:], r[::-1], r[3:1], r[-2:-40:-3], r[40:2:-1]
    return x[0] * sum(p.start + 3 * p.stop + 7 * p.step + 11 * len(p) for p in parts)


def member_of_a_local_class_changed_in_a_loop(x):
    class Decay:
        rate = x[0]

    total = 0.0
    for v in x:
        total += Decay().rate * v
        Decay.rate = 0.5 * Decay.rate
    return total


def rank_that_grows_in_a_loop(x):
    y = x[:1]
    for k in range(2):
        y = np.stack([y, y * x[k]])
    return np.sum(y**2) * y.ndim


def stack_of_matrices_from_a_loop_and_a_branch(x):
    a = b = np.outer(x[:3], x[3:5])
    for v in x:
        a = a * np.cos(v)
    if x[0] > 1:
        a, b = b * b, a + 1
    return np.sum(np.stack([a, b]) ** 2)


def axis_from_a_rank_that_a_branch_decides(x):
    y = np.outer(x, x) if x[0] < 1 else x
    return np.sum(np.expand_dims(y, y.ndim) ** 2)


def sparse_entries_that_start_as_none(x):
    entries = None
    for v in x:
        entries = x * v if entries is None else entries * np.cos(v)
    rows = np.arange(len(x))
    return np.sum(scipy.sparse.csr_array((entries, (rows, rows % 2))).toarray() ** 2)


@pytest.mark.parametrize("order", "KA")
def test_scipys_order_shows_in_a_flat_matrix(order):
    def f(x):
        factor = scipy.linalg.cholesky(np.outer(x[:3], x[:3]) + np.eye(3))
        return factor.ravel(order) @ np.arange(9.0)

    compare(f)


@pytest.mark.parametrize(
    "function",
    [
        ends_of_sliced_ranges,
        member_of_a_local_class_changed_in_a_loop,
        rank_that_grows_in_a_loop,
        sparse_entries_that_start_as_none,
        stack_of_matrices_from_a_loop_and_a_branch,
        axis_from_a_rank_that_a_branch_decides,
    ],
)
def test_program(function):
    compare(function)
