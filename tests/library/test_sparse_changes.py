"""A derivative reads a sparse matrix as it was at each use, whatever changes it afterwards."""

import copy
import io
import pickle

import numpy as np
import pytest
from scipy import integrate, optimize, sparse
from scipy.sparse import linalg

import srcad

ROWS, COLUMNS = np.array([0, 1, 2, 0, 1, 2]), np.array([0, 1, 2, 1, 2, 0])
X, V = np.array([3.0, 4.0, 5.5, 1.4, -0.7, 1.1]), np.array([1.0, 2.0, -1.5])
pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")


def matrix(entries):
    return sparse.csr_array((entries, (ROWS, COLUMNS)), shape=(3, 3))


OUTSIDE = matrix(X)
OPAQUE = {}
exec("def double(matrix): matrix.data *= 2\ndef ask(f): return f()", OPAQUE)
double = OPAQUE["double"]


def afresh(function, x):
    OUTSIDE.data[:] = matrix(X).data
    return function(x.copy())


def doubled_by_opaque_code(x):
    y = OUTSIDE @ x[:3]
    double(OUTSIDE)
    return np.sum(np.sin(y) + OUTSIDE @ x[3:])


def new_diagonal_in_each_turn(x):
    made, total = matrix(X), 0.0
    for k in range(len(x)):
        total += np.sum(np.sin(made @ x[:3]))
        made.setdiag(k + 1.0)
    return total


def changed_between_solves(x):
    made = OUTSIDE.copy()
    y = linalg.spsolve(made, x[:3])
    made[0, 0] = 7.0
    return y @ linalg.spsolve(made, x[3:])


def changed_after_solvers(x):
    y = linalg.gmres(OUTSIDE, x[:3], rtol=1e-13)[0]
    path = integrate.solve_ivp(lambda t, u: -0.1 * (OUTSIDE @ u), (0, 1), y, rtol=1e-9, atol=1e-11)
    double(OUTSIDE)
    return np.sum(path.y[:, -1] ** 2)


def entries_scaled(x):
    made = OUTSIDE.tocsc()
    flipped = made.T
    made.data *= 2
    return np.sum(np.sin(made @ x[:3]) * (flipped @ x[3:])) * (V @ x[:3])


def changed_after_a_checkpoint(x):
    made = OUTSIDE.tocsc()
    y, factors = srcad.checkpoint(lambda v: np.sin(made @ v))(x[:3]), linalg.splu(made)
    made.setdiag(1.0)
    return np.sum(factors.U @ y)


def unsorted(x):
    return sparse.csc_array((np.exp(x / 9), np.array([1, 0, 2, 1, 2, 0]), np.array([0, 2, 4, 6])))


def sorted_on_request(x):
    made = unsorted(x)
    made.sort_indices()
    return np.sum(np.sin(made @ V))


def sorted_by_scipy(x):
    return np.sum(np.sin(linalg.splu(unsorted(x)).solve(V)))


def zeros_eliminated(x):
    entries = np.tanh(x / 9 * [1, 0, 1, 1, 1, 1])
    made = sparse.csr_array((entries, np.array([0, 1, 1, 2, 0, 2]), np.array([0, 2, 4, 6])))
    made.eliminate_zeros()
    return np.sum(np.sin(made @ V))


def scaled_with_its_array(x):
    entries = np.sin(x)
    made = sparse.coo_array((entries, (ROWS, COLUMNS)))
    made *= 2
    return np.sum(np.sin(made @ V)) + np.sum(entries)


def scale(given):
    given *= 2.0


def scaled_on_another_path(x):
    if x[0] < 0:
        scale(OUTSIDE)
    return np.sum(OUTSIDE @ x[:3])


def scaled_in_a_loop(x):
    scaled, total = OUTSIDE, 0.0
    for _ in range(10 * len(x)):
        total += np.sum(scaled @ V) * x[0]
        scaled *= 1.01
    return total


def scaled_under_another_name(x):
    made = matrix(x)
    scale(made)
    return np.sum(np.sin(made @ V))


def scaled_beside_what_it_spares(x):
    made = matrix(X)
    entries, flipped, sizes = made.data, made.T, abs(made)
    made *= x[0]
    return len(entries) * flipped.nnz * np.sum(np.sin(made @ V + sizes @ x[:3]))


def scaled_beside_its_bands(x):
    bands = np.ones((1, 3))
    made = sparse.spdiags(bands, [0], 3, 3)
    made *= x[0]
    made /= 7
    return np.sum(np.sin(made @ V))


def operator_that_counts(x):
    calls = []
    operator = linalg.LinearOperator((3, 3), lambda v: calls.append(1) or x[:3] * v)
    return np.sum(operator @ V) * len(calls)


def operator_with_matmat(x):
    made = linalg.LinearOperator((3, 3), lambda v: x[:3] * v, matmat=lambda m: x[:3, None] * m)
    return np.sum((2 * made + made @ made) @ np.outer(V, V)) * made.H.shape[0]


def operator_left_to_scipy(x):
    made = linalg.aslinearoperator(np.diag(V))
    return (made**2).matvec(V) @ x[:3]


def operator_on_the_right(x):
    return np.sum(np.sin(V @ linalg.aslinearoperator(np.outer(x[:3], x[3:]))))


def operator_after_opaque_code(x):
    made = linalg.LinearOperator((3, 3), lambda v: V * v, lambda v: V * v)
    solution = linalg.lsqr(made, V)[0]
    return solution @ (made @ x[:3])


def result_after_opaque_code(x):
    result = optimize.minimize_scalar(lambda t: (t - 2) ** 2)
    pickle.dump(result, io.BytesIO())
    return result.x * x[0]


def written_through_its_rows(x):
    made = sparse.lil_matrix(np.eye(3))
    before, row = made @ x[:3], made.getrowview(0)
    row[0, 1] = 5.0
    between = made @ x[:3]
    made.data[1][0] = OPAQUE["ask"](np.random.default_rng(0).random)
    return np.sum(np.sin(before) + 2 * np.sin(between) + made @ x[3:])


def read_before_a_run_is_repeated(x):
    made = OPAQUE["ask"](OUTSIDE.tolil)
    before = made @ x[:3]
    made[0, 2] = 5.0
    return np.sum(np.sin(before) + made @ x[3:]) + OPAQUE["ask"](float)


@pytest.mark.parametrize("function", [written_through_its_rows, read_before_a_run_is_repeated])
def test_the_first_call_sees_each_change_in_its_turn(function):
    compiled = srcad.jit(function, backend="numpy")
    np.testing.assert_allclose(afresh(compiled, X), afresh(function, X))


@pytest.mark.parametrize(
    "function",
    [
        written_through_its_rows,
        *(doubled_by_opaque_code, new_diagonal_in_each_turn, changed_between_solves),
        *(changed_after_solvers, sorted_on_request, sorted_by_scipy, zeros_eliminated),
        *(entries_scaled, changed_after_a_checkpoint, scaled_under_another_name),
        *(scaled_beside_what_it_spares, scaled_beside_its_bands),
        *(scaled_with_its_array, scaled_on_another_path, scaled_in_a_loop, operator_that_counts),
        *(operator_with_matmat, operator_left_to_scipy, operator_on_the_right),
        *(operator_after_opaque_code, result_after_opaque_code),
    ],
)
@pytest.mark.parametrize("backend", ["numpy", pytest.param("c", marks=pytest.mark.slow)])
def test_it_agrees_with_differences(function, backend):
    value, slopes = afresh(srcad.value_and_grad(function, backend=backend), X)
    steps = 1e-6 * np.eye(len(X))
    differences = [(afresh(function, X + h) - afresh(function, X - h)) / 2e-6 for h in steps]
    np.testing.assert_allclose(value, afresh(function, X), rtol=1e-9)
    np.testing.assert_allclose(slopes, differences, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("backend", ["numpy", pytest.param("c", marks=pytest.mark.slow)])
@pytest.mark.parametrize("apply", [lambda a, v: a @ v, linalg.spsolve])
def test_a_pullback_reads_the_matrix_as_it_was(apply, backend):
    given = matrix(X)
    expected = V @ apply(given, np.eye(3))
    _, pull_back = srcad.vjp(lambda v: apply(given, v), V, backend=backend)
    given.data *= 2
    np.testing.assert_allclose(pull_back(V)[0], expected)


def test_scaling_keeps_the_dtype():
    def scaled(dtype, factor):
        made = OUTSIDE.astype(dtype)
        made *= factor
        return made.toarray()

    compiled = srcad.jit(scaled, backend="numpy")
    assert compiled(np.float32, np.float64(0.1)).dtype == np.float32
    with pytest.raises(TypeError):
        compiled(np.int64, 0.5)


def through_a_transpose(x):
    made = matrix(x)
    flipped = made.T
    made *= 2
    return np.sum(flipped @ V)


def through_a_conversion(x):
    scale(OUTSIDE.tocsr())
    return np.sum(OUTSIDE @ x[:3])


def in_a_branch(x):
    if x[0] > 0:
        scale(OUTSIDE)
    return np.sum(OUTSIDE @ x[:3])


def read_by_a_method(x):
    scale(OUTSIDE)
    return OUTSIDE.max() * x[0]


def read_as_an_array(x):
    scale(OUTSIDE)
    return OUTSIDE.data @ x


def through_what_shares(share):
    def function(x):
        made = matrix(X)
        other = share(made, x)
        made *= 2
        return np.sum(other @ x[:3])

    return function


FLIPPED = OUTSIDE.T


def through_another_from_outside(x):
    scale(OUTSIDE)
    return np.sum(FLIPPED @ x[:3])


@pytest.mark.parametrize(
    "function",
    [
        *(through_a_transpose, through_a_conversion, in_a_branch, read_by_a_method),
        *(read_as_an_array, through_another_from_outside),
        through_what_shares(lambda made, x: made.real),
        through_what_shares(lambda made, x: copy.copy(made)),
        through_what_shares(lambda made, x: made if x[0] > 0 else abs(made)),
    ],
)
def test_scaling_that_another_name_would_miss_is_refused(function):
    with pytest.raises(srcad.UnsupportedError, match="change to this sparse matrix"):
        srcad.grad(function, backend="numpy")(X)


def test_the_array_that_a_scaled_matrix_holds_is_not_read_again():
    def function(x):
        bands = np.ones((1, 3))
        made = sparse.spdiags(bands, [0], 3, 3)
        for _ in range(10 * len(x)):
            made *= 1.01
        return np.sum(made @ x[:3] + bands)

    with pytest.raises(srcad.UnsupportedError, match="a sparse matrix"):
        srcad.grad(function, backend="numpy")(X)


@pytest.mark.slow
def test_a_stored_zero_on_a_diagonal_meets_infinity():
    def product(x, v):
        banded = sparse.diags_array(x)
        return banded @ v, banded.tocsr() @ v

    args = np.array([0.0, 1.0]), np.array([np.inf, 1.0])
    np.testing.assert_array_equal(srcad.jit(product, backend="c")(*args), product(*args))
