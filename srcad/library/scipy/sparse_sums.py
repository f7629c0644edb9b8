"""Sums, diagonals and Kronecker products of a sparse matrix that the function has assembled."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from srcad.library.numpy.core import is_known
from srcad.library.scipy.sparse_entries import (
    DENSE_WAY,
    SPARSE,
    _joined,
    _noted,
    either_varies,
    made,
    real_method,
    settled,
    triplets_of,
    variation,
)
from srcad.library.scipy.standins import real_object
from srcad.library.tools import implements, method, needs_derivative, refuse


def _declare_sum(name: str, sign: int) -> None:
    @method(SPARSE, f"__{name}__")
    def combine(matrix: Any, other: Any) -> Any:
        if _is_dense_term(other):
            return matrix.todense() + sign * other
        other = settled(other)
        result = real_method(matrix, f"__{name}__", other)
        if _is_zero(other) and variation(matrix) is not None:
            return matrix.copy()
        if not either_varies(matrix, other):
            return made(result)
        values, rows, columns = triplets_of(other)
        return _noted(result, *_joined(triplets_of(matrix), (sign * values, rows, columns)))

    @method(SPARSE, f"__r{name}__")
    def combine_reflected(matrix: Any, other: Any) -> Any:
        if _is_dense_term(other):
            return other + sign * matrix.todense()
        if _is_zero(other) and variation(matrix) is not None:  # `sum` starts so
            return sign * matrix
        return real_method(matrix, f"__r{name}__", other)


def _is_dense_term(other: Any) -> Any:
    return isinstance(other, np.ndarray) and other.ndim and needs_derivative(DENSE_WAY)


def _is_zero(other: Any) -> Any:
    return type(other) in (int, float) and is_known(other, 0)


_declare_sum("add", 1)
_declare_sum("sub", -1)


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


def _as_sparse(factor: Any) -> Any:
    is_dense = type(factor) is np.ndarray and factor.ndim == 2 and needs_derivative(DENSE_WAY)
    return scipy.sparse.coo_array(factor) if is_dense else factor


@implements(scipy.sparse.kron)
def kron(A: Any, B: Any, format: Any = None) -> Any:
    A, B = settled(A), settled(B)
    result = real_object(scipy.sparse.kron, (A, B, format), {})
    A, B = [_as_sparse(factor) for factor in (A, B)]
    are_sparse = isinstance(A, SPARSE) and isinstance(B, SPARSE)
    if not are_sparse or (variation(A) is None and variation(B) is None):
        return made(result)
    (a, i, j), (b, k, m), (rows, columns) = triplets_of(A), triplets_of(B), B.shape
    places = np.ravel(i[:, None] * rows + k), np.ravel(j[:, None] * columns + m)
    return _noted(result, np.ravel(a[:, None] * b), *places)
