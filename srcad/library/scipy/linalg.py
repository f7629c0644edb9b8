"""`scipy.linalg`: solves and factorisations.

The `overwrite_*` keywords are ignored here. The front end puts a result where SciPy would.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from srcad.library.numpy import linalg_factors as factors
from srcad.library.numpy import linalg_kernels as kernels
from srcad.library.numpy.inspection import inexact
from srcad.library.numpy.linalg import matrices, solve_with
from srcad.library.numpy.linalg_kernels import (
    adjoint,
    below_diagonal,
    hermitian,
    transposed,
    triangle,
)
from srcad.library.python.numbers import constant
from srcad.library.scipy import linalg_functions, linalg_structured
from srcad.library.scipy.linalg_functions import finite, scaled_length, square
from srcad.library.tools import (
    UnsupportedError,
    add_rule,
    host,
    implements,
    is_constant,
    is_sequential,
    native_kernel,
    portable,
    refuse,
    static,
)

__all__ = ["linalg_functions", "linalg_structured"]


@implements(scipy.linalg.solve)
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: Any = None,
    transposed: bool = False,
) -> Any:
    a, b = square(a, check_finite), finite(b, check_finite)
    if assume_a in ("pos", "positive definite"):
        factor = kernels.cholesky(hermitian(a.T if transposed else a, lower != transposed))
        return solve_with(_solve_twice, factor, b)
    if assume_a in ("her", "hermitian"):
        a = hermitian(a, lower)
    elif assume_a in ("sym", "symmetric"):
        a = triangle(a, lower) + kernels.transposed(triangle(a, lower, strict=True))
    elif assume_a in ("lower triangular", "upper triangular"):
        a = triangle(a, assume_a == "lower triangular")
    elif assume_a not in (None, "gen", "general"):
        refuse(f"cannot differentiate `solve` with `assume_a={assume_a!r}`")
    return solve_with(kernels.solve, kernels.transposed(a) if transposed else a, b)


@implements(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a, lower, trans = square(a, check_finite), bool(static(lower)), static(trans, "`trans`")
    if unit_diagonal:
        a = np.where(below_diagonal(a) == 0, 1, a)
    if trans in (1, "T", 2, "C"):
        a, lower = transposed(a) if trans in (1, "T") else adjoint(a), not lower
    elif trans not in (0, "N"):
        refuse(f"`trans={trans!r}` is not one of SciPy's choices")
    return solve_with(kernels.solve_triangular, a, finite(b, check_finite), lower)


@implements(scipy.linalg.inv)
def inv(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return kernels.inverse(square(a, check_finite))


@implements(scipy.linalg.det)
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    a = square(a, check_finite)
    if a.ndim > 2 and is_constant(a.shape[-1]) and a.shape[-1] == 1 and a.dtype.char in "dD":
        return a[..., 0, 0]  # a view, as in SciPy
    return kernels.determinant(a).astype(np.result_type(a.dtype, np.float64))


@implements(scipy.linalg.cholesky)
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return np.linalg.cholesky(square(a, check_finite), upper=not lower)


def _keeps_unused_triangle(overwrite_a: bool) -> bool:
    """Whether `cho_factor` leaves the input's entries there or zeros, which varies by release."""
    factor, _ = scipy.linalg.cho_factor(np.eye(2) + 1, overwrite_a=overwrite_a)
    return bool(factor[1, 0])


_KEEPS_UNUSED_TRIANGLE = {flag: _keeps_unused_triangle(flag) for flag in (False, True)}


@implements(scipy.linalg.cho_factor)
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    factor = cholesky(a, lower, check_finite=check_finite)
    if factor.ndim != 2:
        refuse("cannot differentiate `cho_factor` of a stack of matrices", "Use `cholesky`.")
    if _KEEPS_UNUSED_TRIANGLE[bool(static(overwrite_a))]:
        factor = factor + triangle(inexact(a), not lower, strict=True)
    return factor, lower


@implements(scipy.linalg.cho_solve)
def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factor = square(c_and_lower[0], check_finite)
    _require_regular(factor)
    lower = factor if c_and_lower[1] else adjoint(factor)
    return solve_with(_solve_twice, lower, finite(b, check_finite))


def _require_regular(factor: Any) -> None:
    """SciPy raises nothing here, and which entries are then not finite is up to its BLAS."""
    if np.any(np.diagonal(factor, 0, -2, -1) == 0):
        raise UnsupportedError("cannot compile a solve with the factors of a singular matrix")


def _solve_twice(lower: Any, b: Any) -> Any:
    return kernels.solve_triangular(adjoint(lower), kernels.solve_triangular(lower, b, True), False)


@portable
def order_from_swaps(pivots: Any) -> Any:
    order = list(range(len(pivots)))
    for row, pivot in enumerate(pivots):
        order[row], order[pivot] = order[pivot], order[row]
    return np.array(order, np.int64)


def _row_order(pivots: Any) -> Any:
    if not is_sequential():
        return host(order_from_swaps, (pivots,), like=(pivots.shape, np.int64)).copy()
    order = np.arange(len(pivots))
    for row in range(len(pivots)):
        order[row], order[pivots[row]] = order[pivots[row]], order[row]
    return order


native_kernel("lu", "nn->nn,n", lambda overwrite_a, check_finite: 0)(scipy.linalg.lu_factor)


def _lu(a: Any) -> Any:
    return host(
        scipy.linalg.lu_factor,
        (a, False, False),
        like=[(a.shape, a.dtype), (a.shape[:1], np.int32)],
    )


def _unit_lower(both: Any) -> Any:
    return np.where(below_diagonal(both) == 0, 1, triangle(both, True))


def _lu_jvp(tangents: Any, out: Any, a: Any) -> Any:
    lower, upper = _unit_lower(out[0]), triangle(out[0], False)
    left = kernels.solve_triangular(lower, tangents[0][_row_order(out[1])], True)
    inner = kernels.solve_triangular(upper.T, left.T, True).T
    return lower @ triangle(inner, True, strict=True) + triangle(inner, False) @ upper, None


def _one_square_matrix(a: Any, check_finite: bool) -> Any:
    a = matrices(finite(a, check_finite))
    if a.ndim != 2:
        refuse("cannot differentiate the LU factors of a stack of matrices")
    if a.shape[0] != a.shape[1]:
        raise UnsupportedError("cannot compile the LU factors of a matrix that is not square")
    return a


@implements(scipy.linalg.lu_factor)
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return _lu(_one_square_matrix(a, check_finite))


@implements(scipy.linalg.lu)
def lu(
    a: Any, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    both, pivots = _lu(_one_square_matrix(a, check_finite))
    lower, upper = _unit_lower(both), triangle(both, False)
    permutation = (np.arange(len(both))[:, None] == _row_order(pivots)).astype(both.real.dtype)
    return (permutation @ lower, upper) if permute_l else (permutation, lower, upper)


@implements(scipy.linalg.lu_solve)
def lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    if np.ndim(lu_and_piv[1]) != 1:
        refuse("cannot follow `lu_solve` unless the pivots are a vector")
    both, b, order = lu_and_piv[0], finite(b, check_finite), _row_order(np.asarray(lu_and_piv[1]))
    if both.ndim != 2 or b.ndim > 2:
        refuse("cannot differentiate `lu_solve` of a stack of systems")
    if len(b) != len(both):
        raise ValueError("Shapes of lu and b are incompatible")
    _require_regular(both)
    if trans == 0:
        half = solve_triangular(both, b[order], 0, True, True, check_finite=False)
        return solve_triangular(both, half, check_finite=False)
    half = solve_triangular(both, b, trans, check_finite=False)
    return solve_triangular(both, half, trans, True, True, check_finite=False)[np.argsort(order)]


@native_kernel(
    "solve_bands",
    "dn,w,nk->nk",
    message="singular matrix",
    rejection=(ValueError, "invalid values for the number of lower and upper diagonals"),
)
@portable
def solve_bands(bands: Any, widths: Any, b: Any) -> Any:
    return scipy.linalg.solve_banded(widths.tolist(), bands, b, check_finite=False)


native_kernel(
    "cholesky_bands",
    "dn->dn",
    lambda overwrite_ab, lower: lower,
    "a leading minor is not positive definite",
)(scipy.linalg.cholesky_banded)


def _banded(bands: Any, b: Any, below: Any, above: Any) -> Any:
    widths = np.array([below, above]).astype(np.int64, casting="safe")
    return host(solve_bands, (bands, widths, b), like=(b.shape, b.dtype))


def _rows_of_bands(bands: Any, above: Any) -> Any:
    """The row of the matrix that each entry belongs to, kept in range, and whether there is one."""
    rows = np.arange(bands.shape[0])[:, None] - above + np.arange(bands.shape[1])
    inside = (rows >= 0) & (rows < bands.shape[1])
    return np.where(inside, rows, 0), inside


def _transposed_bands(bands: Any, below: Any) -> Any:
    rows, inside = _rows_of_bands(bands, below)
    return np.where(inside, np.take_along_axis(bands[::-1], rows, 1), 0)


def _banded_vjp(d_x: Any, x: Any, bands: Any, b: Any, below: Any, above: Any) -> Any:
    d_b = _banded(_transposed_bands(bands, below), d_x, above, below)
    rows, inside = _rows_of_bands(bands, above)
    return np.where(inside, -np.sum(d_b[rows] * x, axis=-1), 0), d_b, None, None


@implements(scipy.linalg.solve_banded)
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    bands = matrices(finite(ab, check_finite))
    if bands.ndim != 2 or np.ndim(b) > 2:
        refuse("cannot differentiate `solve_banded` of a stack of systems")
    return solve_with(_banded, bands, finite(b, check_finite), *l_and_u)


@implements(scipy.linalg.solveh_banded)
def solveh_banded(ab: Any, b: Any, *, lower: bool = False, check_finite: bool = True) -> Any:
    half, width = matrices(finite(ab, check_finite)), len(ab) - 1
    lower = bool(static(lower, "`lower`"))
    if half.dtype.kind == "c":
        refuse("cannot differentiate `solveh_banded` of a complex matrix", "Use `solve_banded`.")
    other = _transposed_bands(half, width if lower else 0)
    bands = np.concatenate((other[:-1], half) if lower else (half, other[1:]))
    factor = host(
        scipy.linalg.cholesky_banded, (constant(half), False, lower), like=(half.shape, half.dtype)
    )
    if np.any(factor[0 if lower else -1] <= 0):  # reading it keeps the call, which is what raises
        raise LinAlgError("the matrix is not positive definite")
    return solve_banded((width, width), bands, b, check_finite=check_finite)


def _eigenpairs(a: Any, b: Any, lower: bool, check_finite: bool) -> Any:
    a = hermitian(square(a, check_finite), lower)
    if b is None:
        return np.linalg.eigh(a)
    factor = kernels.cholesky(hermitian(square(b, check_finite), lower))
    half = solve_with(kernels.solve_triangular, factor, a, True)
    w, v = np.linalg.eigh(solve_with(kernels.solve_triangular, factor, adjoint(half), True))
    return w, solve_with(kernels.solve_triangular, adjoint(factor), v, False)


@implements(scipy.linalg.eigh)
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    check_finite: bool = True,
    subset_by_index: Any = None,
    driver: Any = None,
) -> Any:
    if eigvals_only and b is None and subset_by_index is None:
        return np.linalg.eigvalsh(square(a, check_finite), "L" if static(lower) else "U")
    w, v = _eigenpairs(a, b, bool(static(lower)), check_finite)
    if subset_by_index is not None and w.size:
        first, last = subset_by_index
        if not 0 <= first <= last < w.shape[-1]:
            raise ValueError("Requested eigenvalue indices are not valid.")
        w, v = w[..., first : last + 1], v[..., first : last + 1]
    if eigvals_only:
        return w
    if v.dtype.kind == "c":
        refuse("cannot differentiate SciPy's complex eigenvectors", "Use `np.linalg.eigh`.")
    given = (constant(np.asarray(a)), None if b is None else constant(np.asarray(b)))
    options = {"lower": lower, "subset_by_index": subset_by_index, "driver": driver}
    theirs = host(scipy.linalg.eigh, given, options, like=[(w.shape, w.dtype), (v.shape, v.dtype)])[
        1
    ]
    return w, _like_scipys(v, theirs)


def _like_scipys(v: Any, theirs: Any) -> Any:
    """SciPy's vectors with the derivatives of NumPy's, whose LAPACK driver picks other signs."""
    v = v * np.sign(np.sum(v * theirs, axis=-2, keepdims=True))
    return theirs + (v - constant(v))


@implements(scipy.linalg.eigh_tridiagonal)
def eigh_tridiagonal(d: Any, e: Any, eigvals_only: bool = False) -> Any:
    d, e = finite(d, True), finite(e, True)
    if d.ndim != 1 or e.shape != (len(d) - 1,):
        raise ValueError("d must be a vector with one more element than e")
    w, v = np.linalg.eigh(np.diag(d) + np.diag(e, -1))
    if eigvals_only:
        return w
    like = [(w.shape, w.dtype), (v.shape, v.dtype)]
    theirs = host(scipy.linalg.eigh_tridiagonal, (constant(d), constant(e)), like=like)[1]
    return w, _like_scipys(v, theirs)


@implements(scipy.linalg.eigvalsh)
def eigvalsh(a: Any, b: Any = None, **options: Any) -> Any:
    return scipy.linalg.eigh(a, b, eigvals_only=True, **options)


@implements(scipy.linalg.eigvals)
def eigvals(a: Any, *, check_finite: bool = True) -> Any:
    return factors.complex_eigenvalues(square(a, check_finite))


@implements(scipy.linalg.eig)
def eig(a: Any, *, check_finite: bool = True) -> Any:
    w, v = np.linalg.eig(square(a, check_finite))
    return w.astype(np.result_type(w.dtype, np.complex64)), v


@implements(scipy.linalg.svd)
def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    if lapack_driver != "gesdd" and compute_uv:
        refuse("cannot differentiate the vectors that this driver gives", "Use 'gesdd'.")
    a = finite(a, check_finite)
    return tuple(np.linalg.svd(a, full_matrices)) if compute_uv else np.linalg.svdvals(a)


@implements(scipy.linalg.svdvals)
def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.svdvals(finite(a, check_finite))


@implements(scipy.linalg.qr)
def qr(a: Any, overwrite_a: bool = False, *, mode: str = "full", check_finite: bool = True) -> Any:
    if mode not in ("full", "economic", "r"):
        refuse(f"cannot differentiate `qr` in the mode {mode!r}", "Use the mode 'economic'.")
    q, r = np.linalg.qr(finite(a, check_finite), "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@implements(scipy.linalg.pinv)
def pinv(a: Any, *, rtol: Any = None, check_finite: bool = True) -> Any:
    return np.linalg.pinv(finite(a, check_finite), rtol=rtol)


@implements(scipy.linalg.lstsq)
def lstsq(
    a: Any, b: Any, cond: Any = None, *, check_finite: bool = True, lapack_driver: Any = None
) -> Any:
    if lapack_driver not in (None, "gelsd"):
        refuse("cannot differentiate `lstsq` with this LAPACK driver", "Use the default one.")
    a, b = finite(a, check_finite), finite(b, check_finite)
    x, misfit, rank, s = np.linalg.lstsq(a, b, np.finfo(a.dtype).eps if cond is None else cond)
    return x, misfit[0] if b.ndim == 1 and len(misfit) else misfit, int(rank), s


@implements(scipy.linalg.norm)
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    a = finite(a, check_finite)
    if a.ndim == 1 and axis is None and not keepdims and (ord is None or ord == 2):
        return scaled_length(a)
    return np.linalg.norm(a, ord, axis, keepdims)


add_rule(_lu, jvp=_lu_jvp)
add_rule(_banded, vjp=_banded_vjp)
