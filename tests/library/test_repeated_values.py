"""Symmetric functions of eigenvalues and singular values are smooth where those repeat."""

import numpy as np
import pytest

import srcad

RNG = np.random.default_rng(0)
TURN = np.linalg.qr(RNG.normal(size=(4, 4)))[0]
TIED = TURN @ np.diag([2.0, 2.0, 1.0, 2.0]) @ TURN.T


def hermitian(a):
    return a + a.T + 1j * ((a - TIED) - (a - TIED).T)


CASES = {
    "eigh": (lambda a: np.sum(np.log(np.linalg.eigh(a)[0])) ** 2, TIED),
    "complex": (lambda a: np.sum(np.log(np.linalg.eigvalsh(hermitian(a)))) ** 2, TIED),
    "svdvals": (lambda a: np.sum(np.log(np.linalg.svdvals(a))) ** 2, 2 * TURN[:, :3]),
    "svd": (lambda a: np.sum(np.linalg.svd(a)[1] ** 3), np.diag([1.0, 3.0, 1.0]) @ TURN[:3]),
    "nuclear": (lambda a: np.linalg.norm(a, "nuc"), TURN @ TIED),
}


@pytest.mark.parametrize(
    "name",
    ["svd", *(pytest.param(name, marks=pytest.mark.slow) for name in CASES if name != "svd")],
)
def test_hessian_of_a_symmetric_function(name):
    function, a = CASES[name]
    step, gradient = RNG.normal(size=a.shape), srcad.grad(function, backend="numpy")
    slope = (function(a + 1e-6 * step) - function(a - 1e-6 * step)) / 2e-6
    assert np.sum(gradient(a) * step) == pytest.approx(slope, 1e-6)
    expected = (gradient(a + 1e-5 * step) - gradient(a - 1e-5 * step)) / 2e-5
    np.testing.assert_allclose(srcad.hvp(function, backend="numpy")(a, step), expected, atol=1e-5)


def chain(x, leak):
    a = np.array([[x[0], leak * x[1], 0.0], [x[1], x[0], 0.0], [0.0, x[1], 3 * x[0]]])
    return np.sum(np.linalg.eigvals(a).real ** 2 * np.array([1.0, 2.0, 2.0]))


def test_a_matrix_that_stays_triangular_may_be_defective():
    x, gradient = np.array([1.0, 2.0]), srcad.grad(chain, backend="numpy")
    np.testing.assert_allclose(gradient(x, 0.0), [2 * chain(x, 0.0), 0.0])


@pytest.mark.slow
def test_a_defective_matrix_that_can_leave_its_triangle_is_refused():
    with pytest.raises(srcad.UnsupportedError, match="share one eigenvector"):
        srcad.grad(chain, 1, backend="numpy")(np.array([1.0, 2.0]), 0.0)


def test_the_sum_of_defective_eigenvalues_is_the_trace():
    block = np.array([[2.0, 1.0], [0.0, 2.0]])
    total = srcad.grad(lambda a: np.sum(np.linalg.eigvals(a).real) ** 2, backend="numpy")
    np.testing.assert_allclose(total(block), 8 * np.eye(2))


def test_defective_eigenvalues_that_rounding_splits_serve_a_symmetric_function():
    def poles(p):
        return np.linalg.eigvals(np.array([[0.0, 1.0], [-p[0], -p[1]]]))

    critical = np.array([2.0, np.sqrt(8.0)])
    squares = srcad.grad(lambda p: np.sum(poles(p) ** 2).real, backend="numpy")
    np.testing.assert_allclose(squares(critical), [-2.0, 2 * critical[1]], rtol=1e-6)
    with pytest.raises(srcad.UnsupportedError, match="share one eigenvector"):
        srcad.grad(lambda p: np.max(poles(p).real), backend="numpy")(critical)


def test_a_gradient_of_a_tangent_is_refused_at_a_repeated_value():
    def slope(a):
        return srcad.jvp(lambda a: np.sum(np.linalg.eigvalsh(a) ** 3), (a,), (np.ones((2, 2)),))[1]

    with pytest.raises(srcad.UnsupportedError, match="second reverse sweep"):
        srcad.grad(slope, backend="numpy")(np.eye(2))


def test_a_simple_singular_vector_beside_the_sum_of_repeated_values():
    def f(a):
        u, s, _ = np.linalg.svd(a)
        return u[0, 0] * u[1, 0] + s.sum()

    expected = np.eye(3) + np.array([[0, 1, 0], [2, 0, 0], [0, 0, 0]]) / 3
    gradient = srcad.grad(f, backend="numpy")(np.diag([2.0, 1.0, 1.0]))
    np.testing.assert_allclose(gradient, expected, atol=1e-14)
