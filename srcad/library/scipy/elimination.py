"""LU factors of a Jacobian, for the many solves of Newton's method and its derivatives.

Native code passes over zeros, so a banded matrix costs no more than reading it. NumPy keeps the
inverse instead. A singular matrix raises nothing: its solutions are not finite.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.tools import add_rule, host, is_native, portable
from srcad.library.tools.solvers import subroutine


@portable
def inverse_or_nan(a: Any) -> Any:
    try:
        return np.linalg.inv(a)
    except np.linalg.LinAlgError:
        return np.full_like(a, np.nan)


def _size(entry: Any) -> Any:
    return abs(entry.real) + abs(entry.imag) if np.iscomplexobj(entry) else abs(entry)


@subroutine
def factor(a: Any, marks: Any) -> None:
    """Overwrite `a` with its factors, whose diagonal is inverted, and fill the (3, n) `marks`.

    Those are each step's pivot row, the end of its column's multipliers, and the end of its row.
    """
    n = len(a)
    if not is_native():
        a[:] = host(inverse_or_nan, (a,), like=(a.shape, a.dtype))
        return
    for k in range(n):
        best, largest, bottom = k, _size(a[k, k]), k + 1
        for i in range(k + 1, n):
            size = _size(a[i, k])
            if size != 0:
                bottom = i + 1
            if size > largest:
                best, largest = i, size
        end = k + 1
        for j in range(k, n):
            a[k, j], a[best, j] = a[best, j], a[k, j]
            if a[k, j] != 0:
                end = j + 1
        marks[0, k], marks[1, k], marks[2, k] = best, bottom, end
        a[k, k] = 1.0 / a[k, k]
        for i in range(k + 1, bottom):
            multiplier = a[i, k] * a[k, k]
            a[i, k] = multiplier
            if multiplier != 0:
                for j in range(k + 1, end):
                    a[i, j] -= multiplier * a[k, j]


def factors_of(matrix: Any) -> Any:
    a, marks = matrix.copy(), np.zeros((3, len(matrix)), np.int64)
    factor(a, marks)
    return a, marks


@subroutine
def solve_in_place(a: Any, marks: Any, x: Any) -> None:
    if not is_native():
        x[:] = a @ x
        return
    for k in range(len(a)):
        pivot = x[marks[0, k]]
        x[marks[0, k]] = x[k]
        x[k] = pivot
        for i in range(k + 1, marks[1, k]):
            x[i] -= a[i, k] * pivot
    for k in range(len(a) - 1, -1, -1):
        rest = x[k]
        for j in range(k + 1, marks[2, k]):
            rest -= a[k, j] * x[j]
        x[k] = rest * a[k, k]


@subroutine
def _solve_transposed_in_place(a: Any, marks: Any, x: Any) -> None:
    if not is_native():
        x[:] = x @ a
        return
    for k in range(len(a)):
        known = x[k] * a[k, k]
        x[k] = known
        for j in range(k + 1, marks[2, k]):
            x[j] -= a[k, j] * known
    for k in range(len(a) - 1, -1, -1):
        rest = x[k]
        for i in range(k + 1, marks[1, k]):
            rest -= a[i, k] * x[i]
        x[k] = x[marks[0, k]]
        x[marks[0, k]] = rest


def solve(a: Any, marks: Any, b: Any, transposed: bool) -> Any:
    """The factors count as constants."""
    x = b.copy()
    if transposed:
        _solve_transposed_in_place(a, marks, x)
    else:
        solve_in_place(a, marks, x)
    return x


def newton_shift(a: Any, marks: Any, residual: Any, transposed: bool) -> Any:
    """Zero, with the derivatives of `solve`.

    Taking it from a root leaves the root's value alone, and makes one more order of its
    derivatives exact. This is the implicit function theorem.
    """
    return np.zeros_like(residual)


def _solve_jvp(tangents: Any, x: Any, a: Any, marks: Any, b: Any, transposed: bool) -> Any:
    return solve(a, marks, tangents[2], transposed)


def _solve_vjp(d_x: Any, x: Any, a: Any, marks: Any, b: Any, transposed: bool) -> Any:
    return None, None, solve(a, marks, d_x, not transposed), None


add_rule(solve, jvp=_solve_jvp, vjp=_solve_vjp)
add_rule(newton_shift, jvp=_solve_jvp, vjp=_solve_vjp)
