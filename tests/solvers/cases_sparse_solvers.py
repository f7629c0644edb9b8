"""Iterative solvers, factors, eigenpairs and sums of sparse matrices."""

import numpy as np
import scipy.sparse
from case import Case
from scipy.sparse import linalg

CHAIN = scipy.sparse.diags_array([-1.0, 3.0, -1.0], offsets=[-1, 0, 1], shape=(6, 6)).tocsr()
WEIGHTS = np.cos(np.arange(6.0))


def entries(rng):
    return (rng.uniform(0.2, 1.0, 6),)


def krylov(d, name):
    matrix = CHAIN + scipy.sparse.diags_array([d, d[1:] ** 2], offsets=[0, 1])
    x, status = getattr(linalg, name)(matrix, np.sin(d), rtol=1e-13)
    assert status == 0
    return x @ WEIGHTS


def matrix_free(d):
    operator = linalg.LinearOperator((6, 6), lambda v: CHAIN @ v + d * v, dtype=float)
    jacobi = linalg.LinearOperator((6, 6), matvec=lambda v: v / (3.0 + d), dtype=float)
    x, _ = linalg.cg(operator, WEIGHTS, rtol=1e-13, M=jacobi)
    return np.sum(((2.0 * operator + jacobi) @ x) ** 2)


def too_few_iterations(d):
    return linalg.cg(CHAIN, d, maxiter=1)[0][0]


def factored_for_time_steps(d):
    step = linalg.factorized((CHAIN + scipy.sparse.diags_array(d[1:], offsets=1)).tocsc())
    return step(step(d)) @ WEIGHTS


def modes_with_a_mass_matrix(d):
    mass = scipy.sparse.diags_array(1.0 + d).tocsc()
    values, vectors = linalg.eigsh(CHAIN.tocsc(), 2, mass, sigma=0.0)
    return values[1] + vectors[:, 0] ** 2 @ WEIGHTS


def largest_eigenvalues(d):
    operator = linalg.LinearOperator((6, 6), lambda v: CHAIN @ v + d * v, dtype=float)
    return linalg.eigsh(operator, k=2, return_eigenvectors=False) @ np.array([1.0, 2.0])


def laplacian_of_a_weighted_ring(w):
    graph = scipy.sparse.csr_matrix((w, (np.arange(6), np.roll(np.arange(6), 1))), shape=(6, 6))
    degrees = np.asarray(graph.sum(axis=0)).ravel()
    laplacian = scipy.sparse.diags(degrees) - graph
    return laplacian.diagonal() ** 2 @ WEIGHTS + laplacian.diagonal(-1)[1] * graph.sum()


CASES = [
    *(
        Case(krylov, lambda rng, n=name: (*entries(rng), n), label=name, step=1e-3)
        for name in ("gmres", "bicgstab")
    ),
    Case(matrix_free, entries, step=1e-3),
    Case(too_few_iterations, entries, verdict="refuse"),
    Case(factored_for_time_steps, entries),
    Case(modes_with_a_mass_matrix, entries, step=1e-3),
    Case(largest_eigenvalues, entries, step=1e-3),
    Case(laplacian_of_a_weighted_ring, entries),
]
