"""Sums, diagonals and Kronecker products of a sparse matrix that the function has assembled."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from srcad.library.scipy.sparse_entries import (
    SPARSE,
    _noted,
    made,
    real_method,
    settled,
    triplets_of,
    variation,
)
from srcad.library.scipy.standins import real_object
from srcad.library.tools import implements, method, refuse


@method(SPARSE, "sum")
def total(matrix: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    if variation(matrix) is None or dtype is not None or out is not None:
        return real_method(matrix, "sum", axis, dtype, out)
    values, rows, columns = triplets_of(matrix)
    if axis is None:
        return np.sum(values)
    if axis not in (0, 1, -1, -2):
        refuse("the `axis` of a sparse matrix must be 0 or 1")
    sums = np.zeros(matrix.shape[0 if axis % 2 else 1], values.dtype)
    np.add.at(sums, rows if axis % 2 else columns, values)
    if isinstance(matrix, scipy.sparse.spmatrix):
        return np.asmatrix(sums[:, None] if axis % 2 else sums[None, :])
    return sums


@method(SPARSE)
def mean(matrix: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    if variation(matrix) is None or dtype is not None or out is not None:
        return real_method(matrix, "mean", axis, dtype, out)
    m, n = matrix.shape
    return total(matrix, axis) / (m * n if axis is None else (m, n)[axis])


@method(SPARSE)
def diagonal(matrix: Any, k: Any = 0) -> Any:
    if variation(matrix) is None:
        return real_method(matrix, "diagonal", k)
    (values, rows, columns), (m, n) = triplets_of(matrix), matrix.shape
    entries = np.zeros(max(min(m + min(k, 0), n - max(k, 0)), 0), values.dtype)
    is_on_it = columns - rows == k
    np.add.at(entries, np.minimum(rows, columns)[is_on_it], values[is_on_it])
    return entries


@method(SPARSE)
def trace(matrix: Any, offset: Any = 0) -> Any:
    return np.sum(diagonal(matrix, offset))


@implements(scipy.sparse.kron)
def kron(A: Any, B: Any, format: Any = None) -> Any:
    A, B = settled(A), settled(B)
    result = real_object(scipy.sparse.kron, (A, B, format), {})
    are_sparse = isinstance(A, SPARSE) and isinstance(B, SPARSE)
    if not are_sparse or (variation(A) is None and variation(B) is None):
        return made(result)
    (a, i, j), (b, k, m), (rows, columns) = triplets_of(A), triplets_of(B), B.shape
    places = np.ravel(i[:, None] * rows + k), np.ravel(j[:, None] * columns + m)
    return _noted(result, np.ravel(a[:, None] * b), *places)
