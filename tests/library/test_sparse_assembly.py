"""Sparse matrices that are put together from others keep the derivative of every part."""

import numpy as np
import pytest
from differences import differences
from scipy import sparse
from scipy.sparse.linalg import spsolve

import srcad

ROWS, COLUMNS = np.array([0, 1, 2, 0, 1, 2]), np.array([0, 1, 2, 1, 2, 0])
X, V = np.array([3.0, 4.0, 5.5, 1.4, -0.7, 1.1]), np.array([1.0, 2.0, -1.5])


def matrix(x):
    return sparse.csr_matrix((x, (ROWS, COLUMNS)), shape=(3, 3))


OUTSIDE = matrix(X)


def scaled_on_either_side(x):
    scaled = OUTSIDE.copy()
    if x[0] < 0:
        scaled *= 2.0
    else:
        scaled *= 3.0
    return np.sum(scaled @ x[:3])


def edited(x):
    lists = matrix(x).tolil()
    lists[0, 2] = x[0] * x[1]
    return lists


def add_to(total, part):
    total += part


def row_as_a_block(x):
    return np.sum((sparse.vstack([matrix(x), matrix(x)[0], sparse.eye(3)]) @ V) ** 2)


def dense_border(x):
    bordered = sparse.bmat([[matrix(x), x[:3, None]], [x[None, 3:], None]], "csc")
    return np.sum(spsolve(bordered, np.ones(4)) ** 2)


def edited_operands(x):
    return spsolve(edited(x), V) @ ((matrix(x) + edited(x)) @ V)


def edited_by_other_names(x):
    lists = edited(x)
    lists.tolil()[1, 0] = x[3]
    add_to(lists, matrix(x * x))
    return np.sum((lists.tocsr() @ V) ** 2)


def infinite_entry(x):
    return np.exp(-matrix(x + np.where(ROWS > COLUMNS, np.inf, 0.0)).toarray()).sum()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "function",
    [
        scaled_on_either_side,
        row_as_a_block,
        dense_border,
        edited_operands,
        edited_by_other_names,
        infinite_entry,
    ],
)
def test_it_agrees_with_differences(function):
    value, slopes = srcad.value_and_grad(function, backend="numpy")(X)
    estimate = differences(function, X)
    np.testing.assert_allclose(value, function(X), rtol=1e-12)
    np.testing.assert_allclose(slopes, estimate, rtol=1e-6, atol=1e-6)


def test_a_repeated_link_is_true_only_once():
    def neighbours(x):
        return sparse.coo_array((x > 0, (ROWS, ROWS // 2))).tocsr() @ x[:2]

    np.testing.assert_allclose(srcad.jit(neighbours, backend="c")(X), neighbours(X))


def test_jit_scales_the_callers_matrix():
    def doubled(given):
        given *= 2.0
        return given @ V

    given = matrix(X)
    np.testing.assert_allclose(srcad.jit(doubled, backend="numpy")(given), 2 * OUTSIDE @ V)
    np.testing.assert_allclose(given.toarray(), 2 * OUTSIDE.toarray())


def block_with_no_rule(x):
    return np.sum(sparse.vstack([matrix(x), matrix(x).power(2)]) @ V)


def bands_changed_later(x):
    bands = x.reshape(2, 3).copy()
    banded = sparse.spdiags(bands, [0, 1], 3, 3)
    bands[0, 0] = x[5]
    return np.sum(banded @ V)


def scaled_in_a_branch(x):
    scaled = alias = matrix(x)
    if x[0] > 0:
        scaled *= 2.0
    return np.sum(alias @ V)


def scaled_in_a_loop(x):
    scaled = alias = sparse.csr_matrix(OUTSIDE)
    for _ in range(20 * len(x)):
        scaled *= 1.01
    return np.sum(alias @ x[:3])


def refilled(x):
    OUTSIDE.data[:] = x
    return np.sum(OUTSIDE @ x[:3])


@pytest.mark.parametrize(
    "function",
    [block_with_no_rule, bands_changed_later, scaled_in_a_branch, scaled_in_a_loop, refilled],
)
def test_a_derivative_that_would_be_lost_is_refused(function):
    with pytest.raises(srcad.UnsupportedError):
        srcad.grad(function, backend="numpy")(X)
