"""`scipy.linalg`: structured matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from srcad.library.python.numbers import constant
from srcad.library.tools import host, implements, portable, refuse


def _vector(x: Any) -> Any:
    if np.ndim(x) > 1:
        refuse("cannot differentiate a stack of structured matrices")
    return np.atleast_1d(x)


@implements(scipy.linalg.toeplitz)
def toeplitz(c: Any, r: Any = None) -> Any:
    column = _vector(c)
    row = np.conjugate(column) if r is None else _vector(r)
    entries = np.concatenate((column[::-1], row[1:]))
    return entries[np.arange(len(column))[::-1, None] + np.arange(len(row))]


@implements(scipy.linalg.hankel)
def hankel(c: Any, r: Any = None) -> Any:
    column = _vector(c)
    row = np.zeros_like(column) if r is None else _vector(r)
    return np.concatenate((column, row[1:]))[np.arange(len(column))[:, None] + np.arange(len(row))]


@implements(scipy.linalg.circulant)
def circulant(c: Any) -> Any:
    column = _vector(c)
    return column[np.arange(len(column))[:, None] - np.arange(len(column))]


@portable
def has_singular_minor(column: Any, row: Any) -> Any:
    """Levinson's recursion fails on one, though the whole matrix may be regular."""
    try:
        scipy.linalg.solve_toeplitz((column, row), column, check_finite=False)
    except np.linalg.LinAlgError:
        return np.True_
    return np.False_


@implements(scipy.linalg.solve_toeplitz)
def solve_toeplitz(c_or_cr: Any, b: Any, check_finite: bool = True) -> Any:
    matrix = toeplitz(*c_or_cr) if isinstance(c_or_cr, tuple) else toeplitz(c_or_cr)
    matrix = matrix.astype(np.result_type(matrix, np.float64))
    if host(has_singular_minor, (constant(matrix[:, 0]), constant(matrix[0])), like=((), np.bool_)):
        raise LinAlgError("Singular principal minor")
    return scipy.linalg.solve(matrix, b, check_finite=check_finite)


@implements(scipy.linalg.block_diag)
def block_diag(*arrs: Any) -> Any:
    blocks = [np.atleast_2d(block) for block in arrs]
    if not blocks or any(block.ndim > 2 for block in blocks):
        refuse("cannot differentiate `block_diag` of stacks of matrices")
    shape = sum(len(block) for block in blocks), sum(block.shape[1] for block in blocks)
    result = np.zeros(shape, np.result_type(*[block.dtype for block in blocks]))
    row, column = 0, 0
    for block in blocks:
        result[row : row + len(block), column : column + block.shape[1]] = block
        row, column = row + len(block), column + block.shape[1]
    return result


@implements(scipy.linalg.khatri_rao)
def khatri_rao(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.ndim != 2 or b.ndim != 2:
        refuse("`khatri_rao` needs two matrices")
    if a.shape[1] != b.shape[1]:
        raise ValueError("The number of columns for both arrays should be equal.")
    return (a[:, None, :] * b).reshape(-1, a.shape[1])
