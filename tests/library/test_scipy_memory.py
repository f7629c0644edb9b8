"""SciPy's results lie in memory as LAPACK leaves them, wherever a program can tell."""

import numpy as np
import pytest
from scipy import linalg

import srcad

X = np.array([0.3, -0.9, 0.55])
is_fortran = eval("lambda a: float(a.flags.f_contiguous)")  # so that it has no source


def matrix(x):
    return np.outer(x, x[::-1]) + 3 * np.eye(3)


def written_through_ravel(x):
    factors = linalg.lu_factor(matrix(x))[0]
    factors.ravel()[1] = 7.0
    return factors


def shown_to_opaque_code(x):
    return is_fortran(2 * linalg.qr(matrix(x))[0]), is_fortran(matrix(x).T + 1)


def read_as_bytes(x):
    both = linalg.qr(matrix(x))[0], matrix(x).T.copy()
    return [np.frombuffer(one.tobytes("A")) for one in both]


def overwritten_in_a_loop(x):
    factors, u, total = linalg.lu_factor(matrix(x)), x.copy(), 0.0
    for _ in range(20 * len(x)):
        solution = linalg.lu_solve(factors, u, overwrite_b=True)
        total += np.sum(u)
        u = solution + x
    return total


def overwritten_after_a_branch(x):
    u = 2 * x if x[0] > 0 else 3 * x
    linalg.lu_solve(linalg.lu_factor(matrix(x)), u, overwrite_b=True)
    return u


@pytest.mark.parametrize(
    "function",
    [
        *(written_through_ravel, shown_to_opaque_code, read_as_bytes),
        *(overwritten_in_a_loop, overwritten_after_a_branch),
    ],
)
@pytest.mark.parametrize("backend", ["numpy", pytest.param("c", marks=pytest.mark.slow)])
def test_it_agrees_with_the_plain_function(function, backend):
    np.testing.assert_allclose(srcad.jit(function, backend=backend)(X), function(X))
