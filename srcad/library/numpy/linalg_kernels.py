"""Solves, determinants and Cholesky factors of stacks of square matrices, with their rules.

Native code does small matrices in scalar loops, where a callback would cost more than the work.
Operands arrive checked, in one dtype and with equal batch shapes.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from srcad.library.numpy.products import conjugated
from srcad.library.tools import (
    add_rule,
    cupy_twin,
    has_kernels,
    host,
    intrinsic,
    is_constant,
    is_native,
    is_unused,
    native_kernel,
    portable,
    stop_gradient,
)
from srcad.library.tools.ir import degenerate

LARGEST_IN_LOOPS = 32
_LARGEST_AFRESH = 16  # beyond it, keeping the factors of one matrix beats eliminating twice


def transposed(a: Any) -> Any:
    return np.transpose(a, (*range(a.ndim - 2), a.ndim - 1, a.ndim - 2))


@intrinsic()
def coinciding(values: Any) -> Any:
    """Marks eigenvalues or singular values among which a run has found a tie."""
    return degenerate(values)


def adjoint(a: Any) -> Any:
    return conjugated(transposed(a))


def below_diagonal(a: Any) -> Any:
    """How far each entry lies below the diagonal."""
    return np.arange(a.shape[-2])[:, None] - np.arange(a.shape[-1])


def triangle(a: Any, lower: bool, strict: bool = False) -> Any:
    depth = below_diagonal(a) if lower else -below_diagonal(a)
    return np.where(depth >= int(strict), a, 0)


def hermitian(a: Any, lower: bool = True) -> Any:
    """The matrix that LAPACK sees when it reads one triangle."""
    depth = below_diagonal(a) if lower else -below_diagonal(a)
    mirrored = np.where(depth > 0, a, adjoint(a))
    return np.where(depth == 0, a.real, mirrored) if a.dtype.kind == "c" else mirrored


def order_of(a: Any) -> Any:
    """The order of a square matrix, as a constant if either extent is one."""
    return a.shape[-2] if is_constant(a.shape[-2]) else a.shape[-1]


def _is_small(a: Any) -> Any:
    """Where a kernel needs no callback, loops gain only if their bounds are constants."""
    fits = order_of(a) <= LARGEST_IN_LOOPS
    if is_constant(fits):
        return fits and is_native()
    return is_native() and not has_kernels() and fits


def _working_copy(a: Any) -> Any:
    """NumPy computes in double precision, whatever it is given."""
    return np.array(a, np.complex128 if a.dtype.kind == "c" else np.float64, order="C")


def _for_each(kernel: Any, stacks: Any, *options: Any) -> None:
    if stacks[0].ndim == 2:
        kernel(*stacks, *options)
    else:
        for k in range(len(stacks[0])):
            _for_each(kernel, [stack[k] for stack in stacks], *options)


def _swap_rows(a: Any, i: Any, j: Any) -> None:
    for column in range(a.shape[1]):
        a[i, column], a[j, column] = a[j, column], a[i, column]


def _eliminate(a: Any, b: Any) -> Any:
    """Make `a` upper triangular by partial pivoting, with `b` in step. Gives the swaps' sign."""
    n, sign = order_of(a), 1.0
    for k in range(n):
        best, largest = k, abs(a[k, k])
        for i in range(k + 1, n):
            if abs(a[i, k]) > largest:
                best, largest = i, abs(a[i, k])
        if best != k:
            sign = -sign
            _swap_rows(a, k, best)
            if b is not None:
                _swap_rows(b, k, best)
        scale = 1.0 / (a[k, k] + (largest == 0))  # a column of zeros is left as it is
        for i in range(k + 1, n):
            factor = a[i, k] * scale
            for j in range(k + 1, n):
                a[i, j] -= factor * a[k, j]
            if b is not None:
                for j in range(b.shape[1]):
                    b[i, j] -= factor * b[k, j]
    return sign


def _substitute(a: Any, b: Any, lower: bool) -> None:
    n = order_of(a)
    for step in range(n):
        i = step if lower else n - 1 - step
        if a[i, i] == 0:
            raise LinAlgError("Singular matrix")
        for k in range(i) if lower else range(i + 1, n):
            for j in range(b.shape[1]):
                b[i, j] -= a[i, k] * b[k, j]
        for j in range(b.shape[1]):
            b[i, j] = b[i, j] / a[i, i]


def _solve_in_place(a: Any, b: Any) -> None:
    _eliminate(a, b)
    _substitute(a, b, False)


def _solve_afresh(a: Any, b: Any) -> Any:
    if not _is_small(a):
        return host(np.linalg.solve, (a, b), like=(b.shape, b.dtype)).copy()
    x = _working_copy(b)
    _for_each(_solve_in_place, (_working_copy(a), x))
    return np.asarray(x, b.dtype)


def _solve_afresh_vjp(d_x: Any, x: Any, a: Any, b: Any) -> Any:
    d_b = _solve_afresh(transposed(a), d_x)
    return -(d_b @ transposed(x)), d_b


@native_kernel("factorise", "nn->nn,n")
@portable
def factorised(a: Any) -> Any:
    """NumPy keeps LU factors to itself, so pivots of zero say that the matrix is still whole."""
    return a.copy(), np.zeros(a.shape[:-1], np.int64)


@native_kernel("solve_factorised", "nn,n,nk->nk", bool)
@portable
def solve_factorised(factors: Any, pivots: Any, b: Any, flipped: bool) -> Any:
    if pivots.any():
        raise ValueError("only native code can use these factors")
    return np.linalg.solve(factors.mT if flipped else factors, b)


def _factors(a: Any) -> Any:
    if not has_kernels():
        return a.copy(), np.zeros((0,) * (a.ndim - 1), np.int64)
    return host(factorised, (a,), like=[(a.shape, a.dtype), (a.shape[:-1], np.int64)])


def _solve_by(a: Any, b: Any, factors: Any, pivots: Any, flipped: bool) -> Any:
    """The value comes from the factors, and the derivative goes to `a`."""
    if not has_kernels():
        return _solve_afresh(transposed(factors) if flipped else factors, b)
    return host(solve_factorised, (factors, pivots, b, flipped), like=(b.shape, b.dtype)).copy()


def _solve_by_vjp(
    d_x: Any, x: Any, a: Any, b: Any, factors: Any, pivots: Any, flipped: bool
) -> Any:
    d_b = _solve_by(a, d_x, factors, pivots, not flipped)
    is_vector = is_constant(x.shape[-1]) and x.shape[-1] == 1
    d_a = (-d_b) * transposed(x) if is_vector else -(d_b @ transposed(x))
    return transposed(d_a) if flipped else d_a, d_b, None, None, None


def solve(a: Any, b: Any) -> Any:
    """Where it can, it factorises once for the solve and all its derivatives."""
    n = order_of(a)
    limit = _LARGEST_AFRESH if a.ndim == 2 else LARGEST_IN_LOOPS
    if a.dtype.char in "fF" or (is_constant(n) and n <= limit):
        return _solve_afresh(a, b)
    factors, pivots = _factors(stop_gradient(a))
    return _solve_by(a, b, factors, pivots, False)


def inverse(a: Any) -> Any:
    if not _is_small(a):
        return host(np.linalg.inv, (a,), like=(a.shape, a.dtype)).copy()
    x = _working_copy(np.broadcast_to(below_diagonal(a) == 0, a.shape).astype(a.dtype))
    _for_each(_solve_in_place, (_working_copy(a), x))
    return np.asarray(x, a.dtype)


def _inverse_vjp(d_x: Any, x: Any, a: Any) -> Any:
    return -(transposed(x) @ d_x @ transposed(x))


@native_kernel("solve_triangle", "nn,nk->nk", lambda: True)
@cupy_twin("triangular_solver(lower=True)")
@portable
def solve_lower_triangle(a: Any, b: Any) -> Any:
    """Halves the system, so that nearly all the work is in matrix products."""
    half = a.shape[-1] // 2
    if half < 24:  # reversed, it is upper triangular, which needs no pivoting
        flipped = np.linalg.solve(np.tril(a)[..., ::-1, ::-1], b[..., ::-1, :])
        return flipped[..., ::-1, :].copy()
    top = solve_lower_triangle(a[..., :half, :half], b[..., :half, :])
    rest = b[..., half:, :] - a[..., half:, :half] @ top
    return np.concatenate([top, solve_lower_triangle(a[..., half:, half:], rest)], axis=-2)


@native_kernel("solve_triangle", "nn,nk->nk", lambda: False)
@cupy_twin("triangular_solver(lower=False)")
@portable
def solve_upper_triangle(a: Any, b: Any) -> Any:
    flipped = solve_lower_triangle(a[..., ::-1, ::-1].copy(), b[..., ::-1, :].copy())
    return flipped[..., ::-1, :].copy()


def solve_triangular(a: Any, b: Any, lower: bool) -> Any:
    if not _is_small(a):
        callback = solve_lower_triangle if lower else solve_upper_triangle
        return host(callback, (a, b), like=(b.shape, b.dtype)).copy()
    x = b.copy()
    _for_each(_substitute, (a, x), lower)
    return x


def _solve_triangular_vjp(d_x: Any, x: Any, a: Any, b: Any, lower: bool) -> Any:
    d_b = solve_triangular(transposed(a), d_x, not lower)
    return triangle(-(d_b @ transposed(x)), lower), d_b, None


def _factor_in_place(a: Any) -> None:
    n = order_of(a)
    for i in range(n):
        for j in range(i + 1):
            rest = a[i, j]
            for k in range(j):
                rest -= a[i, k] * conjugated(a[j, k])
            if j < i:
                a[i, j] = rest / a[j, j]
                a[j, i] = 0.0
            elif rest.real <= 0:
                raise LinAlgError("Matrix is not positive definite")
            else:
                a[i, i] = np.sqrt(rest.real)


def cholesky(a: Any) -> Any:
    if not _is_small(a):
        return host(np.linalg.cholesky, (a,), like=(a.shape, a.dtype)).copy()
    factor = _working_copy(a)
    _for_each(_factor_in_place, (factor,))
    return np.asarray(factor, a.dtype)


def _lower_half(a: Any) -> Any:
    """The lower triangle with half of the diagonal, so that it and its adjoint add up to `a`."""
    return np.where(below_diagonal(a) == 0, 0.5 * a.real, triangle(a, True))


def _between_inverses(upper: Any, inner: Any) -> Any:
    return solve_triangular(upper, adjoint(solve_triangular(upper, inner, False)), False)


def _cholesky_vjp(d_factor: Any, factor: Any, a: Any) -> Any:
    if a.dtype.kind == "f" and not _is_small(a) and has_kernels():
        return _lower_half(_symmetric_cotangent(factor, d_factor))
    upper = transposed(factor)
    whole = _between_inverses(upper, _lower_half(upper @ triangle(d_factor, True)))
    return _lower_half(whole + adjoint(whole))


@native_kernel("cholesky_cotangent", "nn,nn->nn")
@portable
def cholesky_cotangent(factor: Any, d_factor: Any) -> Any:
    """The cotangent of a real matrix's lower triangle, plus its transpose."""
    inner = np.tril(factor.mT @ np.tril(d_factor))
    half = solve_upper_triangle(factor.mT, inner + np.tril(inner, -1).mT)
    return solve_upper_triangle(factor.mT, half.mT)


def _symmetric_cotangent(factor: Any, d_factor: Any) -> Any:
    return host(cholesky_cotangent, (factor, d_factor), like=(factor.shape, factor.dtype))


def _symmetric_cotangent_jvp(tangents: Any, out: Any, factor: Any, d_factor: Any) -> Any:
    upper, moved = transposed(factor), transposed(triangle(tangents[0], True))
    inner = moved @ triangle(d_factor, True) + upper @ triangle(tangents[1], True)
    half = _between_inverses(upper, _lower_half(inner))
    half = half - solve_triangular(upper, moved @ out, False)
    return half + transposed(half)


def _pivots_in_place(a: Any) -> None:
    """Leave numbers on the diagonal whose product is the determinant."""
    if _eliminate(a, None) < 0:
        a[0, 0] = -a[0, 0]


def _pivots(a: Any) -> Any:
    work = _working_copy(a)
    _for_each(_pivots_in_place, (work,))
    return work


def determinant(a: Any) -> Any:
    if not _is_small(a):
        return host(np.linalg.det, (a,), like=(a.shape[:-2], a.dtype))
    pivots = _pivots(a)
    product = np.ones(a.shape[:-2], pivots.dtype)[()]
    for k in range(order_of(a)):
        product = product * pivots[..., k, k]
    return product.astype(a.dtype)


def _determinant_vjp(d_det: Any, det: Any, a: Any) -> Any:
    return np.asarray(d_det)[..., None, None] * _cofactors(a, det)


def _cofactors(a: Any, det: Any) -> Any:
    n = order_of(a)
    if is_constant(n) and 0 < n <= 3:
        return _small_cofactors(a, n)
    if np.all(det != 0):
        return np.asarray(det)[..., None, None] * transposed(inverse(a))
    if is_constant(n) and n == 4:
        return _checkerboard(a) * determinant(_minors(a))
    return _singular_cofactors(a)


def _small_cofactors(a: Any, n: int) -> Any:
    cofactors = np.ones(a.shape, a.dtype)
    for i, j in ((0, 0), (0, 1), (1, 0), (1, 1)) if n == 2 else ():
        cofactors[..., i, j] = (-1) ** (i + j) * a[..., 1 - i, 1 - j]
    cycles = ((0, 1, 2), (1, 2, 0), (2, 0, 1)) if n == 3 else ()
    for i, p, q in cycles:
        for j, r, s in cycles:
            cofactors[..., i, j] = a[..., p, r] * a[..., q, s] - a[..., p, s] * a[..., q, r]
    return cofactors


def _checkerboard(a: Any) -> Any:
    return (1 - 2 * (below_diagonal(a) % 2)).astype(a.dtype)


def _minors(a: Any) -> Any:
    """Entry `[..., i, j]` is the matrix without row `i` and column `j`."""
    places = np.arange(order_of(a) - 1)
    kept = places + (places >= np.arange(order_of(a))[:, None])
    return a[..., kept[:, None, :, None], kept[None, :, None, :]]


@portable
def cofactors_by_svd(a: Any) -> Any:
    u, s, vh = np.linalg.svd(a)
    others = np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]).prod(axis=-1)
    rotation = np.linalg.det(u @ vh)[..., None, None]
    return rotation * ((u * others[..., None, :]) @ vh).conj()


def _singular_cofactors(a: Any) -> Any:
    return host(cofactors_by_svd, (a,), like=(a.shape, a.dtype))


def _singular_cofactors_jvp(tangents: Any, cofactors: Any, a: Any) -> Any:
    slopes = _singular_cofactors(_minors(a)) * _minors(tangents[0])
    return _checkerboard(a) * np.sum(slopes, axis=(-2, -1))


def log_determinant(a: Any) -> Any:
    batch, real = a.shape[:-2], a.real.dtype
    if not _is_small(a):
        return host(np.linalg.slogdet, (a,), like=[(batch, a.dtype), (batch, real)])
    pivots = _pivots(a)
    sign, total = np.ones(batch, pivots.dtype)[()], np.zeros(batch)[()]
    for k in range(order_of(a)):
        sign = sign * np.sign(pivots[..., k, k])
        total = total + np.log(np.abs(pivots[..., k, k]))
    return (sign + 0.0).astype(a.dtype), total.astype(real)


def _log_determinant_vjp(d_out: Any, out: Any, a: Any) -> Any:
    if a.dtype.kind != "c" and is_unused(d_out[1]):
        return None
    seed = d_out[1] - 1j * (1j * d_out[0] * out[0]).real if a.dtype.kind == "c" else d_out[1]
    # A singular matrix has a logarithm of -inf and no error, so its slope must not raise either.
    singular = np.asarray(out[0] == 0)[..., None, None]
    slope = transposed(inverse(np.where(singular, below_diagonal(a) == 0, a)))
    return np.asarray(seed)[..., None, None] * np.where(singular, np.nan, slope)


add_rule(_solve_afresh, vjp=_solve_afresh_vjp)
add_rule(_solve_by, vjp=_solve_by_vjp)
add_rule(inverse, vjp=_inverse_vjp)
add_rule(solve_triangular, vjp=_solve_triangular_vjp)
add_rule(cholesky, vjp=_cholesky_vjp)
add_rule(_symmetric_cotangent, jvp=_symmetric_cotangent_jvp)
add_rule(determinant, vjp=_determinant_vjp)
add_rule(_singular_cofactors, jvp=_singular_cofactors_jvp)
add_rule(log_determinant, vjp=_log_determinant_vjp)
