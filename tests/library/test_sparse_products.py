"""Products with sparse matrices, which C computes from their arrays."""

import numpy as np
import pytest
import scipy.sparse.linalg
from differences import differences
from scipy import sparse

import srcad

RNG = np.random.default_rng(0)
ROWS, COLUMNS = RNG.integers(0, 9, 60), RNG.integers(0, 7, 60)  # with repeats
WEIGHTS, X = RNG.normal(size=60), RNG.normal(size=7)
slow = pytest.mark.slow


def walk(matrix, x):
    for _ in range(5):
        x = np.tanh(matrix.T @ np.sin(matrix @ x))
    return np.sum(x**2) + np.sum((x.T @ (-matrix / 3).T) ** 2)


def agrees_with_scipy(function, *args, argnums=0):
    """Gives the calls into Python."""
    native, plain = (srcad.value_and_grad(function, argnums, backend=b) for b in ("c", "numpy"))
    value, slopes = native(*args)
    np.testing.assert_allclose(value, function(*args), rtol=1e-12)
    np.testing.assert_allclose(slopes, plain(*args)[1], rtol=1e-10, atol=1e-13)
    return native.explain(*args).host_calls


def assembled(weights, rows, columns, x):
    matrix = sparse.coo_array((weights, (rows, columns)), shape=(9, len(x))).tocsr()
    for _ in range(5):
        x = np.tanh(matrix.T @ np.sin(matrix @ x))
    return np.sum(x**2)


def test_a_matrix_from_triplets_needs_no_python():
    assert agrees_with_scipy(assembled, WEIGHTS, ROWS, COLUMNS, X) == []
    for rows in (ROWS - 1, ROWS + 1, ROWS[1:]):
        with pytest.raises(ValueError):
            srcad.grad(assembled, backend="c")(WEIGHTS, rows, COLUMNS, X)


@slow
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "dia"])
@pytest.mark.parametrize("x", [X, RNG.normal(size=(7, 5))], ids=["vector", "matrix"])
def test_a_matrix_from_outside_needs_no_python(layout, x):
    matrix = sparse.coo_array((WEIGHTS, (ROWS, COLUMNS))).asformat(layout)
    assert agrees_with_scipy(walk, matrix, x, argnums=1) == []


@slow
def test_other_matrices_are_listed_once():
    def summed(weights, x):
        matrix = sparse.csr_array((weights, (ROWS, COLUMNS)))
        return walk(matrix + 2 * sparse.diags_array(x, shape=(9, 7)), x)

    assert "sparse_product" not in agrees_with_scipy(summed, WEIGHTS, X)


def with_new_diagonal(x, weights):
    matrix = sparse.csr_array((weights, (ROWS, COLUMNS)))
    total = 0.0
    for k in range(len(x)):
        total += np.sum(np.sin(matrix @ x))
        matrix.setdiag(k)
    return total


def with_new_entries(x, weights):
    entries = weights[:7].copy()
    matrix = sparse.csr_array((entries, np.arange(7), np.arange(8)))
    entries *= 3
    return np.sum(np.sin(matrix @ x))


@slow
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("function", [with_new_diagonal, with_new_entries])
def test_a_change_to_a_matrix_is_seen(function):
    np.testing.assert_allclose(srcad.jit(function, backend="c")(X, WEIGHTS), function(X, WEIGHTS))


def scaled_between(x):
    entries = x[:3] * 1
    matrix = sparse.coo_array((entries, ([0, 1, 1], [0, 1, 0])))
    y = matrix @ x[3:5]
    entries *= entries
    return np.sum(np.sin(matrix.T @ y))


def test_each_product_sees_the_entries_as_they_then_are():
    estimate = differences(scaled_between, X)
    slopes = srcad.grad(scaled_between, backend="numpy")(X)
    np.testing.assert_allclose(slopes, estimate, atol=1e-8)


def moves_an_index(x):
    rows = np.arange(7)
    matrix = sparse.coo_array((x, (rows, np.arange(7))))
    rows[0] = 3
    return (matrix @ X)[3]


def writes_to_data(x):
    matrix = sparse.csr_array((WEIGHTS, (ROWS, COLUMNS)))
    matrix.data[:7] = x
    return np.sum(matrix @ X)


def scales_under_another_name(x):
    matrix = other = sparse.csr_array((x, (ROWS[:7], COLUMNS[:7])), shape=(9, 7))
    other *= 2
    return np.sum(matrix @ X)


@pytest.mark.parametrize("function", [moves_an_index, writes_to_data])
def test_changes_that_would_be_missed_are_refused(function):
    with pytest.raises(srcad.UnsupportedError, match="sparse matrix"):
        srcad.grad(function, backend="numpy")(X)


def test_scaling_shows_under_another_name():
    gradient = srcad.grad(scales_under_another_name, backend="numpy")(X)
    np.testing.assert_allclose(gradient, differences(scales_under_another_name, X), atol=1e-8)


def test_a_write_to_shared_entries_is_differentiated():
    def squared_afterwards(x):
        entries = x[:2] * 1
        matrix = sparse.csr_array((entries, np.arange(2), np.arange(3)))
        before = matrix.tocsc()
        entries *= entries
        return np.sum(matrix @ np.ones(2)) + np.sum(before @ np.ones(2))

    slopes = srcad.grad(squared_afterwards, backend="numpy")(X)
    np.testing.assert_allclose(slopes[:2], 2 * X[:2] + 1)


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_a_matrix_is_factorised_once_for_all_its_solves(layout, monkeypatch):
    def stepped(x, steps):
        matrix = sparse.diags([3 + x, x[1:] ** 2], [0, 1], format=layout)
        for _ in range(steps):
            x = np.sin(scipy.sparse.linalg.spsolve(matrix, x))
        return np.sum(x)

    estimate = differences(lambda x: stepped(x, 3), X)
    slopes = srcad.grad(stepped, backend="numpy")
    np.testing.assert_allclose(slopes(X, 3), estimate, atol=1e-8)
    calls, splu = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(scipy.sparse.linalg, "splu", lambda a: calls.append(a) or splu(a))
    slopes(X, 3)
    assert len(calls) == 1
