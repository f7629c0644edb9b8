"""Products and solves with sparse matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from srcad.library.scipy import (  # noqa: F401
    sparse_assembly,
    sparse_entries,
    sparse_iterative,
    sparse_lu,
    sparse_storage,
    sparse_sums,
)
from srcad.library.scipy.sparse_entries import DENSE_WAY, SPARSE, kept, real_method, variation
from srcad.library.scipy.sparse_storage import storage_of
from srcad.library.tools import (
    add_rule,
    host,
    implements,
    intrinsic,
    method,
    needs_derivative,
    portable,
    reads_object,
    refuse,
)
from srcad.library.tools.interpreter import lifting
from srcad.library.tools.semantics import attributes
from srcad.library.tools.values import is_list, is_numeric


@intrinsic()
def _is_dense(x: Any) -> bool:
    return is_numeric(x) or is_list(x)


def _result_dtype(matrix: Any, x: Any) -> Any:
    ndim, dtype = sparse_entries.example(matrix)
    if ndim != 2:
        refuse("cannot differentiate a product with a sparse vector", "Make it dense.")
    return np.result_type(dtype, x.dtype)


def _dense(x: Any) -> Any:
    if not _is_dense(x) or np.ndim(x) not in (1, 2):
        refuse("expected a dense vector or matrix beside the sparse one", "Use `toarray`.")
    return np.asarray(x)


def _entry_slopes(moving: Any, left: Any, right: Any, flipped: bool) -> Any:
    """The outer product of two factors, at the places of the triplets."""
    if moving is None:
        return None
    terms = left[moving[2 if flipped else 1]] * right[moving[1 if flipped else 2]]
    return terms if terms.ndim == 1 else np.sum(terms, axis=1), None, None


@portable
def sparse_transposed(matrix: Any) -> Any:
    """By SciPy's own method, whatever a subclass has made of it."""
    classes = (cls for cls in type(matrix).__mro__ if cls.__module__.startswith("scipy."))
    return next(vars(cls)["transpose"] for cls in classes if "transpose" in vars(cls))(matrix)


@reads_object
@portable
def sparse_product(matrix: Any, x: Any, flipped: bool, dtype: Any) -> Any:
    product = (sparse_transposed(matrix) if flipped else matrix) @ x
    return np.atleast_1d(product).astype(dtype, casting="safe", copy=False)


@intrinsic()
def _has_own_products(matrix: Any) -> bool:
    return any("mul" in name or name == "dot" for name in _subclass_members(matrix))


@intrinsic()
def _has_own_transpose(matrix: Any) -> bool:
    return "transpose" in _subclass_members(matrix)


def _subclass_members(matrix: Any) -> list[str]:
    bases = attributes.class_of(matrix).__mro__
    return [name for cls in bases if not lifting.is_platform(cls) for name in vars(cls)]


def _product_with(matrix: Any, x: Any, flipped: bool) -> Any:
    if _has_own_products(matrix):
        refuse("cannot differentiate a product that a subclass of sparse matrices defines")
    return _product(kept(matrix), variation(matrix), storage_of(matrix), x, flipped)


def _product(matrix: Any, moving: Any, storage: Any, x: Any, flipped: bool) -> Any:
    dtype = _result_dtype(matrix, x)
    if sparse_storage.is_usable(storage, dtype):
        return sparse_storage.product(storage, x, flipped, dtype)
    like = ((None, *x.shape[1:]), dtype)
    return host(sparse_product, (matrix, x, flipped, dtype), like=like).copy()


def _product_vjp(
    d_y: Any, y: Any, matrix: Any, moving: Any, storage: Any, x: Any, flipped: bool
) -> Any:
    d_x = _product(matrix, moving, storage, d_y, not flipped)
    if moving is not None and sparse_storage.is_usable(storage, y.dtype):
        # These are then the very indices that the product reads, so one pass serves both.
        short = None, moving[1].astype(np.uint32), moving[2].astype(np.uint32)
        slopes = _entry_slopes(short, d_y, x, flipped)
    else:
        slopes = _entry_slopes(moving, d_y, x, flipped)
    return None, slopes, None, d_x, None


@method(SPARSE, "__matmul__", "dot")
def matmul(matrix: Any, x: Any) -> Any:
    if isinstance(x, SPARSE):
        return sparse_entries.sparse_by_sparse(matrix, x)
    return _product_with(matrix, _dense(x), False)


@method(SPARSE, "__rmatmul__")
def reflected_matmul(matrix: Any, x: Any) -> Any:
    if _has_own_transpose(matrix) and not _has_own_products(matrix):  # which SciPy calls here
        return (matrix.transpose() @ _dense(x).T).T
    return _product_with(matrix, _dense(x).T, True).T


def _declare_multiplication(name: str, product: Any) -> None:
    @method(SPARSE, name)
    def multiply(matrix: Any, x: Any) -> Any:
        if _is_dense(x) and np.ndim(x) == 0:
            return sparse_entries.scaled(real_method(matrix, name, x), matrix, x)
        if isinstance(matrix, scipy.sparse.spmatrix):
            return product(matrix, x)
        return matrix.multiply(x) if needs_derivative(DENSE_WAY) else real_method(matrix, name, x)


_declare_multiplication("__mul__", matmul)
_declare_multiplication("__rmul__", reflected_matmul)


@reads_object
@portable
def sparse_solve(matrix: Any, b: Any, flipped: bool, dtype: Any) -> Any:
    if not getattr(matrix, "has_canonical_format", True):
        matrix = matrix.copy()  # SciPy would reorder entries that the derivative may read
    x = scipy.sparse.linalg.spsolve(sparse_transposed(matrix) if flipped else matrix, b)
    return x.reshape(b.shape).astype(dtype, casting="same_kind", copy=False)


@reads_object
@portable
def sparse_solve_again(matrix: Any, b: Any, flipped: bool, dtype: Any, memo: Any) -> Any:
    """Keeps the factors in `memo`, beside the arrays of the matrix that they are for."""
    is_plain = (
        matrix.format in ("csr", "csc") and matrix.dtype == dtype and np.dtype(dtype).char in "dD"
    )
    if not (is_plain and matrix.shape == (len(b), len(b)) and b.size):
        return sparse_solve(matrix, b, flipped, dtype)
    by_columns = matrix if matrix.format == "csc" else sparse_transposed(matrix)
    parts = matrix.data, matrix.indices, matrix.indptr
    if not (memo and all(map(np.array_equal, parts, memo["parts"]))):
        try:
            factors = scipy.sparse.linalg.splu(by_columns.copy())
        except RuntimeError:  # it is singular, which `spsolve` has its own way to say
            return sparse_solve(matrix, b, flipped, dtype)
        memo.update(factors=factors, parts=[part.copy() for part in parts])
    how = "T" if flipped == (matrix.format == "csc") else "N"
    return np.ascontiguousarray(memo["factors"].solve(b.astype(dtype), how))


def _solve(matrix: Any, moving: Any, memo: Any, b: Any, flipped: bool) -> Any:
    dtype = _result_dtype(matrix, b)
    if memo is None:
        return host(sparse_solve, (matrix, b, flipped, dtype), like=(b.shape, dtype))
    return host(sparse_solve_again, (matrix, b, flipped, dtype, memo), like=(b.shape, dtype))


def _solve_vjp(d_x: Any, x: Any, matrix: Any, moving: Any, memo: Any, b: Any, flipped: bool) -> Any:
    d_b = _solve(matrix, moving, memo, d_x, not flipped)
    if np.any(np.isnan(d_b[:1])):  # the matrix is singular, but the solution may be discarded
        d_b = np.where(np.all(d_x == 0, 0), 0, d_b)
    return None, _entry_slopes(moving, -d_b, x, flipped), None, d_b, None


@implements(scipy.sparse.linalg.spsolve)
def spsolve(A: Any, b: Any) -> Any:
    A, b = sparse_entries.settled(A), _dense(b)
    if _is_dense(A) or _result_dtype(A, b).kind not in "fc":
        refuse("`spsolve` needs a sparse matrix of floats", "Use `np.linalg.solve`.")
    b = b[:, 0] if b.ndim == 2 and b.shape[1] == 1 else b
    return _solve(kept(A), variation(A), sparse_entries.memo_of(A), b, False)


add_rule(_product, vjp=_product_vjp)
add_rule(_solve, vjp=_solve_vjp)


@implements(scipy.sparse.issparse)
def issparse(x: Any) -> bool:
    return isinstance(x, (scipy.sparse.sparray, scipy.sparse.spmatrix))


@implements(scipy.sparse.isspmatrix)
def isspmatrix(x: Any) -> bool:
    return isinstance(x, scipy.sparse.spmatrix)
