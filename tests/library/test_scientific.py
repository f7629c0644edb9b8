"""What the samples cannot show of linear algebra and SciPy: edges, errors and higher orders."""

import math
import subprocess
import sys

import numpy as np
import pytest
import sampling
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from samples_scipy_special import DISTRIBUTIONS
from scipy import optimize, special, stats

import srcad

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
BOTH = pytest.mark.parametrize("backend", ["numpy", "c"])
MATRIX = np.array([[3.0, 0.5, -0.2], [0.4, 5.0, 0.7], [-0.6, 0.3, 8.0]])


def grad(function):
    return srcad.grad(function, backend="numpy")


def small_factorisations(a):
    factor, (sign, logarithm) = np.linalg.cholesky(a), np.linalg.slogdet(a[::-1])
    solved = np.linalg.solve(a[::-1], factor) + np.linalg.inv(a[:, ::-1])
    return np.sum(np.sin(solved)) + sign * logarithm + np.linalg.det(a[::-1] / len(a))


def test_native_loops_agree_with_lapack_on_either_side_of_the_size_limit():
    native = srcad.value_and_grad(small_factorisations, backend="c")
    reference = srcad.value_and_grad(small_factorisations, backend="numpy")
    for n in (5, 32, 33, 60):
        a = np.random.default_rng(n).uniform(-1, 1, (n, n)) + n * np.eye(n)
        for ours, theirs in zip(native(a), reference(a)):
            np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)
    singular = np.eye(5)
    singular[1, 0], singular[0, 1] = 0.5, 2.0  # yet its lower triangle is definite
    for matrix, message in ((-np.eye(5), "definite"), (singular, "Singular")):
        with pytest.raises(np.linalg.LinAlgError, match=message):
            native(matrix)


def test_small_matrices_need_no_callbacks():
    assert srcad.grad(small_factorisations, backend="c").explain(MATRIX).host_calls == []


def test_large_triangular_solve():
    a = np.random.default_rng(0).uniform(-1, 1, (101, 101)) + 20 * np.eye(101)
    gradient = grad(lambda b: scipy.linalg.solve_triangular(a, b).sum())(np.ones(101))
    np.testing.assert_allclose(gradient, np.linalg.solve(np.triu(a).T, np.ones(101)))


def matrix_logarithm_entry(a):
    w, v = np.linalg.eigh(a)
    return ((v * np.log(w)) @ v.T)[1, 0]


@pytest.mark.parametrize("scale", [1.0, 2.0])
def test_vectors_of_a_repeated_eigenvalue_are_refused(scale):
    with pytest.raises(srcad.UnsupportedError, match="repeated"):
        grad(matrix_logarithm_entry)(scale * np.eye(3))
    tangent = np.ones((3, 3))
    with pytest.raises(srcad.UnsupportedError, match="coincide"):
        srcad.jvp(matrix_logarithm_entry, (np.eye(3),), (tangent,), backend="numpy")


def test_a_simple_eigenvector_beside_repeated_ones():
    gradient = grad(lambda a: np.prod(np.linalg.eigh(a)[1][1:, -1]))(np.diag([1.0, 1.0, 3.0]))
    np.testing.assert_allclose(gradient, [[0, 0, 0], [0, 0, 0], [0, 0.5, 0]])


def test_singular_values_alone_may_repeat():
    gradient = grad(lambda a: np.sum(np.linalg.svd(a)[1]))(np.eye(4, 2))
    np.testing.assert_allclose(gradient, np.eye(4, 2))


def test_a_truncated_pseudo_inverse_is_refused():
    with pytest.raises(srcad.UnsupportedError, match="truncated"):
        grad(lambda a: np.linalg.pinv(a, 0.5).sum())(MATRIX)


def sparse_system(a):
    matrix = scipy.sparse.diags([a[0], a[1, 1:]], [0, 1], format="csc")
    return np.sum(scipy.sparse.linalg.spsolve(a[2, 2] * matrix @ matrix, a[1]) ** 2)


SMOOTH = {
    "solves": small_factorisations,
    "eigh": matrix_logarithm_entry,
    "svd": lambda a: np.sum(np.linalg.svd(a[:2])[2] ** 4),
    "qr": lambda a: np.sum(np.linalg.qr(a)[0] ** 4),
    "expm": lambda a: scipy.linalg.expm(a / 8)[0, 1] ** 2,
    "fft": lambda a: np.sum(np.abs(np.fft.rfft(a)) ** 3),
    "special": lambda a: np.sum(special.gammaln(a) * special.psi(a)) + math.lgamma(a[2, 0]),
    "sparse": sparse_system,
    "root": lambda a: optimize.brentq(lambda x: x**3 + a[0, 0] * x - a[1, 1], 0, 5),
}


@pytest.mark.parametrize("function", SMOOTH.values(), ids=SMOOTH)
def test_second_derivatives(function):
    direction, gradient = np.cos(np.arange(9.0)).reshape(3, 3), grad(function)
    expected = (gradient(MATRIX + 1e-6 * direction) - gradient(MATRIX - 1e-6 * direction)) / 2e-6
    product = srcad.hvp(function, backend="numpy")(MATRIX, direction)
    np.testing.assert_allclose(product, expected, atol=1e-6 * np.abs(expected).max())


def test_impossible_states_do_not_spoil_a_log_sum_exp():
    closed = np.array([[0.0, 0.0], [-np.inf, -np.inf]])
    gradient = grad(lambda a: special.logsumexp(special.logsumexp(a + closed, axis=1)))
    np.testing.assert_allclose(gradient(np.zeros((2, 2))), [[0.5, 0.5], [0, 0]])


def test_a_weight_of_zero_has_a_slope():
    gradient = grad(lambda b: special.logsumexp(np.log([1.0, 3.0]), b=b))(np.array([1.0, 0.0]))
    np.testing.assert_allclose(gradient, [1, 3])


@pytest.mark.slow
@pytest.mark.parametrize("sample", DISTRIBUTIONS)
def test_every_formula_of_a_distribution(sample):
    sampling.check_values(sample, "f8", "C", "numpy")
    sampling.check_derivatives(sample, "f8", "C", "numpy")


def test_invalid_parameters_and_points_outside_the_support():
    density = srcad.jit(lambda x, a: stats.gamma.logpdf(x, a), backend="numpy")
    x, a = np.array([-1.0, 0.0, 0.0, 1.0, np.nan]), np.array([2.0, 1.0, 0.5, -1.0, 1.0])
    np.testing.assert_allclose(density(x, a), stats.gamma.logpdf(x, a))


@BOTH
def test_draws_happen_once_and_in_order(backend):
    def walk(scale, rng):
        position = 0.0
        for _ in range(20):
            position = np.sin(position + rng.normal(0.0, scale)) + rng.uniform(high=scale)
        return position

    ours, theirs = np.random.default_rng(5), np.random.default_rng(5)
    value, _ = srcad.value_and_grad(walk, backend=backend)(0.3, ours)
    assert value == pytest.approx(walk(0.3, theirs))
    assert ours.random() == theirs.random()


def edited_after_assembly(x, weights):
    matrix = scipy.sparse.diags(weights, format="csr")
    matrix[0, 0] = 7.0
    return np.sum((x[0] * matrix) @ x)


def test_a_sparse_matrix_that_is_edited():
    x, weights = np.array([1.0, 2.0]), np.array([3.0, 4.0])
    np.testing.assert_allclose(grad(edited_after_assembly)(x, weights), [22, 4])
    with pytest.raises(srcad.UnsupportedError):
        srcad.grad(edited_after_assembly, 1, backend="numpy")(x, weights)


@BOTH
def test_a_sparse_matrix_from_outside_is_read_on_every_call(backend):
    matrix = scipy.sparse.csr_array(MATRIX)
    gradient = srcad.grad(lambda x, a: np.sum(a @ x + matrix.T @ x), backend=backend)
    for _ in range(2):
        expected = matrix.sum(axis=0) + matrix.sum(axis=1)
        np.testing.assert_allclose(gradient(np.ones(3), matrix.copy()), expected)
        matrix.data *= 2


def test_scipy_is_imported_only_as_far_as_it_is_used(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import math, sys, numpy as np, srcad\n"
        "f = lambda a: np.linalg.cholesky(a).sum() + math.lgamma(a[0, 0])\n"
        "srcad.grad(f, backend='numpy')(np.eye(2))\n"
        "assert 'scipy' not in sys.modules\n"
        "from scipy.special import erf\n"
        "srcad.grad(lambda x: erf(x), backend='numpy')(1.0)\n"
        "assert 'scipy.stats' not in sys.modules\n"
    )
    subprocess.run([sys.executable, script], check=True)


def test_a_distribution_draws_from_the_generator_that_it_keeps():
    def noisy(scale):
        noise = stats.norm(0.0, scale)
        noise.random_state = 3
        return noise.rvs() - noise.rvs()

    assert srcad.grad(noisy, backend="numpy")(2.0) == pytest.approx(noisy(1.0))


def test_an_operator_gives_its_matrix_after_opaque_code_has_had_it():
    def scaled(t):
        operator = scipy.sparse.linalg.aslinearoperator(MATRIX)
        return scipy.sparse.linalg.svds(operator, 1)[1][0] * t * operator.A[0, 0]

    assert srcad.grad(scaled, backend="numpy")(2.0) == pytest.approx(3 * np.linalg.norm(MATRIX, 2))
