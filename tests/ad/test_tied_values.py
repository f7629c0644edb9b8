"""Functions of eigenvalues and singular values whose slope or value is 0 where those tie."""

import numpy as np
import pytest

import srcad

STRETCH, FLAT = np.diag([2.0, 1.0, 1.0]), np.diag([2.0, 0.0, 0.0])
STEP = np.cos(np.arange(9.0).reshape(3, 3) ** 2)


def mapped(a, function):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return np.sum((u * function(s)) @ vh * STEP[:, : a.shape[1]])


@pytest.mark.parametrize(
    "a, function", [(np.eye(3), np.log), (STRETCH, np.log), (FLAT, np.tanh), (FLAT[:, :2], np.tanh)]
)
def test_vectors_that_a_value_of_zero_hides_are_refused(a, function):
    with pytest.raises(srcad.UnsupportedError, match="does not determine them"):
        srcad.grad(mapped, backend="numpy")(a, function)


def test_a_threshold_that_drops_the_tied_values_is_fine():
    def shrunk(s):
        return np.maximum(s - 0.5, 0.0)

    found = np.sum(srcad.grad(mapped, backend="numpy")(FLAT, shrunk) * STEP)
    ends = [mapped(FLAT + h * STEP, shrunk) for h in (-1e-6, 1e-6)]
    assert found == pytest.approx((ends[1] - ends[0]) / 2e-6)


def squares(a):
    return np.sum(np.linalg.svdvals(a)[::-1] ** 2)


def strain(a):
    return np.sum((np.linalg.eigvalsh(a) - 1) ** 2)


@pytest.mark.parametrize("backend", ["numpy", pytest.param("c", marks=pytest.mark.slow)])
def test_curvature_at_singular_values_of_zero(backend):
    product = srcad.hvp(squares, backend=backend)
    for a in (FLAT, 0 * FLAT, np.outer([1.0, 2.0, 3.0], [2.0, 1.0, 2.0])):
        np.testing.assert_allclose(product(a, STEP), 2 * STEP, atol=1e-12)
    np.testing.assert_allclose(product(FLAT[:2], STEP[:2]), 2 * STEP[:2], atol=1e-12)


def tangent_of(function):
    return lambda a: srcad.jvp(function, (a,), (STEP,))[1]


@pytest.mark.parametrize(
    "slope, a",
    [(lambda a: np.sum(srcad.grad(squares)(a) * STEP), FLAT), (tangent_of(strain), STRETCH)],
)
def test_a_second_reverse_sweep_is_refused_where_the_first_slope_is_zero(slope, a):
    with pytest.raises(srcad.UnsupportedError, match="second reverse sweep"):
        srcad.grad(slope, backend="numpy")(a)


def test_a_second_tangent_must_split_a_tie_as_the_first_does():
    def second(step):
        return srcad.jvp(tangent_of(strain), (STRETCH,), (step,), backend="numpy")[1]

    lower = np.tril(STEP)
    assert second(STEP) == pytest.approx(2 * np.sum((lower + np.tril(STEP, -1).T) ** 2))
    assert np.isnan(second(STEP.T))


def test_an_empty_matrix_has_an_empty_gradient():
    gradient = srcad.grad(lambda a: np.sum(np.linalg.eig(a)[1].real), backend="numpy")
    assert gradient(np.zeros((0, 0))).shape == (0, 0)


def test_curvature_at_complex_singular_values_of_zero():
    product = srcad.hvp(lambda a: squares(a * (1 + 2j)), backend="numpy")
    np.testing.assert_allclose(product(FLAT, STEP), 10 * STEP, atol=1e-12)


CRITICAL = np.array([[0.0, 1.0], [-1.0, -2.0]])


def test_a_slope_of_zero_does_not_hide_defective_eigenvalues():
    def misplacement(a):
        return sum((pole + 1) ** 2 for pole in np.linalg.eigvals(a)).real

    with pytest.raises(srcad.UnsupportedError, match="share one eigenvector"):
        srcad.grad(misplacement, backend="numpy")(CRITICAL)


def test_defective_eigenvalues_may_be_discarded():
    def instability(a):
        return np.maximum(np.max(np.linalg.eigvals(a).real), 0.0) + a[0, 0]

    assert srcad.grad(instability, backend="numpy")(CRITICAL).tolist() == [[1, 0], [0, 0]]


def test_parallel_eigenvectors_are_refused():
    with pytest.raises(srcad.UnsupportedError, match="share one eigenvector"):
        srcad.jvp(np.linalg.eigvals, (np.eye(3, k=1),), (STEP,), backend="numpy")


def test_no_false_curvature_beside_a_block_that_rounding_splits():
    a = STEP @ np.array([[1.0, 1, 0], [0, 1, 0], [0, 0, 3]]) @ np.linalg.inv(STEP)
    product = srcad.hvp(lambda a: np.max(np.linalg.eigvals(a).real), backend="numpy")
    assert np.isnan(product(a, STEP)).all()
