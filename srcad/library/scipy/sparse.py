"""Products and solves with sparse matrices, which are constants."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from srcad.frontend import attributes
from srcad.frontend.trace import trace
from srcad.frontend.values import Host, is_list, is_numeric
from srcad.library.tools import (
    add_rule,
    getter,
    host,
    implements,
    intrinsic,
    is_sequential,
    method,
    portable,
    refuse,
)

_SPARSE = scipy.sparse._base._spbase
_COMPRESSED = {
    **dict.fromkeys((scipy.sparse.csr_array, scipy.sparse.csr_matrix), "csr"),
    **dict.fromkeys((scipy.sparse.csc_array, scipy.sparse.csc_matrix), "csc"),
}


@intrinsic()
def _is_dense(x: Any) -> bool:
    return is_numeric(x) or is_list(x)


@intrinsic()
def _compression(matrix: Any) -> Any:
    """The format of a compressed matrix from outside the function, whose arrays can be inputs."""
    return _COMPRESSED.get(attributes.class_of(matrix)) if isinstance(matrix, Host) else None


@intrinsic()
def _result_dtype(matrix: Any, x: Any) -> Any:
    if isinstance(matrix, Host):
        example, dtype = matrix.origin.example, attributes.get(matrix, "dtype")
    else:
        example = trace.examples[matrix]
        dtype = example.dtype
    if example.ndim != 2:
        refuse("cannot differentiate a product with a sparse vector", "Make it dense.")
    return np.result_type(dtype, x.dtype)


@portable
def sparse_product(matrix: Any, x: Any, flipped: bool, dtype: Any) -> Any:
    product = (matrix.T if flipped else matrix) @ x
    return np.atleast_1d(product).astype(dtype, casting="safe", copy=False)


def _product(matrix: Any, x: Any, flipped: bool) -> Any:
    dtype, layout = _result_dtype(matrix, x), _compression(matrix)
    if layout is None or not is_sequential():
        like = ((None, *x.shape[1:]), dtype)
        return host(sparse_product, (matrix, x, flipped, dtype), like=like)
    rows, columns = matrix.shape[::-1] if flipped else matrix.shape
    if len(x) != columns:
        raise ValueError("matmul: dimension mismatch")
    starts, places, entries = matrix.indptr, matrix.indices, matrix.data
    result = np.zeros((rows, *x.shape[1:]), dtype)
    for line in range(len(starts) - 1):
        for k in range(starts[line], starts[line + 1]):
            if (layout == "csr") != flipped:
                result[line] += entries[k] * x[places[k]]
            else:
                result[places[k]] += entries[k] * x[line]
    return result


add_rule(
    _product,
    vjp=lambda d_y, y, matrix, x, flipped: (None, _product(matrix, d_y, not flipped), None),
)


def _dense(x: Any) -> Any:
    if not _is_dense(x) or np.ndim(x) not in (1, 2):
        refuse(
            "cannot differentiate with respect to the entries of a sparse matrix", "Make it dense."
        )
    return np.asarray(x)


@method(_SPARSE, "__matmul__", "dot")
def matmul(matrix: Any, x: Any) -> Any:
    return _product(matrix, _dense(x), False)


@method(_SPARSE, "__rmatmul__")
def reflected_matmul(matrix: Any, x: Any) -> Any:
    return _product(matrix, _dense(x).T, True).T


@method(_SPARSE, "__mul__")
def multiply(matrix: Any, x: Any) -> Any:
    if not isinstance(matrix, scipy.sparse.spmatrix):
        refuse("cannot differentiate with respect to the entries of a sparse matrix", "Use `@`.")
    return matmul(matrix, x)


@getter(_SPARSE, "T")
def transposed(matrix: Any) -> Any:
    return matrix.transpose()


@portable
def sparse_solve(matrix: Any, b: Any, flipped: bool, dtype: Any) -> Any:
    x = scipy.sparse.linalg.spsolve(matrix.T if flipped else matrix, b)
    return x.reshape(b.shape).astype(dtype, casting="same_kind", copy=False)


def _solve(matrix: Any, b: Any, flipped: bool) -> Any:
    dtype = _result_dtype(matrix, b)
    return host(sparse_solve, (matrix, b, flipped, dtype), like=(b.shape, dtype))


add_rule(
    _solve, vjp=lambda d_x, x, matrix, b, flipped: (None, _solve(matrix, d_x, not flipped), None)
)


@implements(scipy.sparse.linalg.spsolve)
def spsolve(A: Any, b: Any) -> Any:
    b = _dense(b)
    if _is_dense(A) or b.dtype.kind not in "fc":
        refuse("`spsolve` needs a sparse matrix and floats", "Use `np.linalg.solve`.")
    return _solve(A, b[:, 0] if b.ndim == 2 and b.shape[1] == 1 else b, False)


@portable
def factored_solve(factors: Any, b: Any, trans: str) -> Any:
    return factors.solve(b, trans).astype(b.dtype, casting="safe", copy=False)


def _solve_factored(factors: Any, b: Any, trans: str) -> Any:
    return host(factored_solve, (factors, b, trans), like=(b.shape, b.dtype))


def _solve_factored_vjp(d_x: Any, x: Any, factors: Any, b: Any, trans: str) -> Any:
    return None, _solve_factored(factors, d_x, "T" if trans == "N" else "N"), None


add_rule(_solve_factored, vjp=_solve_factored_vjp)


@method(scipy.sparse.linalg.SuperLU)
def solve(factors: Any, rhs: Any, trans: str = "N") -> Any:
    if _dense(rhs).dtype.char not in "dD" or trans not in ("N", "T"):
        refuse("cannot differentiate this solve except in double precision, unconjugated")
    return _solve_factored(factors, _dense(rhs), trans)
