"""`np.linalg`: eigenvalues and QR.

Each rule is the textbook tangent. Where a vector has no derivative, as for a repeated eigenvalue,
the rule gives it none, and `determined` stops anything from relying on that.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from srcad.library.numpy import linalg_kernels as kernels
from srcad.library.numpy.linalg import matrices, square_matrices
from srcad.library.numpy.linalg_kernels import adjoint, below_diagonal, hermitian, triangle
from srcad.library.numpy.products import conjugated
from srcad.library.tools import (
    UnsupportedError,
    add_rule,
    has_kernels,
    host,
    implements,
    intrinsic,
    is_unused,
    native_kernel,
    portable,
    refuse,
    static,
    stop_gradient,
    unexpectedly,
)
from srcad.library.tools.interpreter import specialising, trace
from srcad.library.tools.ir import SECOND_SWEEP, ops, stationary, steep, summands, tied
from srcad.library.tools.semantics import result_types
from srcad.library.tools.values import Intrinsic

_EighResult: Any = type(np.linalg.eigh(np.eye(1)))
_EigResult: Any = type(np.linalg.eig(np.eye(1)))
_EIG_MAY_BE_REAL = np.linalg.eigvals(np.eye(1)).dtype.kind == "f"  # from NumPy 2.5, never
_QRResult: Any = type(np.linalg.qr(np.eye(1)))
_TIE = 64  # values this many roundings apart, or fewer, are equal
UNDETERMINED = (
    "cannot differentiate these eigenvectors, singular vectors or basis vectors: the matrix does "
    "not determine them, as happens when a value is repeated. Use only the values, or give the "
    "function around the factorisation a rule with `srcad.defvjp`"
)
_DEFECTIVE = (
    "cannot differentiate these eigenvalues: they coincide and share one eigenvector, as at "
    "critical damping, so their slopes are infinite. Use traces, `det` or `expm` of the matrix "
    "instead"
)


def determined(vectors: Any, arbitrary: Any, values: Any = None) -> Any:
    """`vectors` and `values` themselves, where the columns marked `arbitrary` have no slope."""
    return vectors, values


def _determined_vjp(d_out: Any, out: Any, vectors: Any, arbitrary: Any, values: Any) -> Any:
    d_vectors, d_values = d_out
    if is_unused(d_vectors):
        return None, None, d_values
    used = np.any(d_vectors != 0, axis=-2)
    if values is not None:  # `v * f(w)` relies on `v` even where `f(w)` is 0
        used = used | (d_values != 0) | ~np.any(used)
    if np.any(used & arbitrary):
        raise UnsupportedError(UNDETERMINED)
    return d_vectors, None, d_values


def _determined_jvp(tangents: Any, out: Any, vectors: Any, arbitrary: Any, values: Any) -> Any:
    return np.where(arbitrary[..., None, :], np.nan, tangents[0]), tangents[2]


def _diagonal(a: Any) -> Any:
    return np.diagonal(a, 0, -2, -1)


def rounding_of(values: Any) -> Any:
    largest = np.max(np.abs(values), axis=-1, keepdims=True, initial=0)
    return _TIE * np.finfo(values.dtype).eps * largest


def _gaps(values: Any) -> Any:
    gaps = values[..., None, :] - values[..., :, None]
    return gaps, np.abs(gaps) <= rounding_of(values)[..., None]


def are_repeated(values: Any) -> Any:
    return np.sum(_gaps(values)[1], axis=-1) > 1


def over_gaps(a: Any, values: Any) -> Any:
    gaps, is_tied = _gaps(values)
    return a * np.where(is_tied, 0, 1 / np.where(is_tied, 1, gaps))


def phase_rate(entry: Any, d_entry: Any) -> Any:
    """The rate of phase that keeps an entry of each complex vector real, as LAPACK does."""
    tiny = np.abs(entry) < np.sqrt(np.finfo(entry.dtype).eps)
    return -1j * np.where(tiny, 0, d_entry.imag / np.where(tiny, 1, entry.real))[..., None, :]


def _eigh(a: Any, lower: bool) -> Any:
    like = [(a.shape[:-1], a.real.dtype), (a.shape, a.dtype)]
    return host(np.linalg.eigh, (a, "L" if lower else "U"), like=like)


def _eigh_jvp(tangents: Any, out: Any, a: Any, lower: bool) -> Any:
    v, w = determined(out[1], are_repeated(out[0]), out[0])
    moved = hermitian(tangents[0], lower) @ v
    d_v = v @ over_gaps(adjoint(v) @ moved, w)
    if a.dtype.kind == "c":
        row = 0 if lower else -1
        d_v = d_v + v * phase_rate(v[..., row, :], d_v[..., row, :])
    return np.sum(conjugated(v) * moved, axis=-2).real, d_v


def _is_lower(uplo: Any) -> bool:
    if uplo.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return bool(uplo.upper() == "L")


@intrinsic()
def rarely(condition: Any) -> Any:
    """Whether a derivative needs the way round a rare case, which is compiled on demand."""
    if result_types.DIFFERENTIATED not in trace.path or "rule" in trace.path:
        return False
    check = specialising.assumption()
    if check is None:
        return condition
    check(ops.apply("logical_not", condition))
    return False


@intrinsic()
def is_nested() -> bool:
    """Whether this may be differentiated twice."""
    return list(trace.path).count(result_types.DIFFERENTIATED) > 1


@intrinsic()
def _tied(values: Any, flags: Any) -> Any:
    return tied(values, flags)


def watched(values: Any, arbitrary: Any = False) -> Any:
    """`values`, so that a second reverse sweep stops at those whose vectors are arbitrary."""
    return _tied(values, are_repeated(values) | arbitrary) if is_nested() else values


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    a, lower = square_matrices(a), _is_lower(UPLO)
    w, v = _eigh(a, lower)
    if rarely(np.any(are_repeated(w))):
        w = kernels.coinciding(_spectrum(a, lower)[0])
    v, w = determined(v, are_repeated(w), w)
    return _EighResult(watched(w), v)


@native_kernel("spectrum", "nn->n,nn", bool, "Eigenvalues did not converge")
@portable
def eigh_with_any_signs(a: Any, lower: bool) -> Any:
    return np.linalg.eigh(a, "L" if lower else "U")


def _spectrum(a: Any, lower: bool) -> Any:
    """Eigenvalues, and vectors that only its rules use. Those hold where values repeat too."""
    if not has_kernels():
        return _eigh(a, lower)
    like = [(a.shape[:-1], a.real.dtype), (a.shape, a.dtype)]
    return host(eigh_with_any_signs, (a, lower), like=like)


def _known_eigh(s: Any, w: Any, v: Any) -> Any:
    """`eigh(s)`, which is at hand, with its derivative."""
    return w, v


def aligning(change: Any, w: Any) -> Any:
    """The turn of the vectors of each repeated value that makes `change` diagonal among them."""
    is_tied = _gaps(w)[1]
    within = np.where(is_tied, np.nan_to_num(stop_gradient(change)), 0)
    apart = 4 * w.shape[-1] * np.max(np.abs(within), axis=(-2, -1), keepdims=True, initial=0)
    is_diagonal = below_diagonal(within) == 0
    offsets = np.where(is_diagonal, apart * np.argmax(is_tied, axis=-1)[..., None], 0)
    return _eigh((within + offsets).astype(change.dtype), True)[1]


def _aligned(v: Any, w: Any, d_s: Any) -> Any:
    """Among the eigenvectors of each repeated value, those along which `d_s` splits it."""
    return v @ aligning(adjoint(v) @ d_s @ v, w) if np.any(are_repeated(w)) else v


def only_forwards_at_ties(vectors: Any, w: Any) -> Any:
    """A reverse sweep over a tangent would not know how that has turned the vectors."""
    return vectors


def _only_forwards_vjp(d_out: Any, out: Any, vectors: Any, w: Any) -> Any:
    if np.any(d_out != 0):
        check_second_sweep(np.sum(np.abs(d_out), axis=-2), w)
    return d_out, None


def if_split_alike(rates: Any, along: Any, w: Any, is_zero: Any) -> Any:
    """`rates` of `w`, for a second forward sweep, which must split a repeated value as the first.

    Then `w` moves as `along` does, which holds the first sweep's vectors still.
    """
    return rates


def _split_alike_jvp(tangents: Any, out: Any, rates: Any, along: Any, w: Any, is_zero: Any) -> Any:
    d_rates, d_along, d_w, _ = tangents
    is_split = np.any(_gaps(w)[1] & ~_gaps(rates)[1], axis=-1) | is_zero
    noise = rounding_of(d_w) * np.finfo(w.dtype).eps ** -0.5
    return np.where(is_split & (np.abs(d_along - d_w) > noise), np.nan, d_rates)


def _spectrum_jvp(tangents: Any, out: Any, a: Any, lower: bool) -> Any:
    d_s = hermitian(tangents[0], lower)
    w, v = _known_eigh(hermitian(a, lower), *out)
    v = _aligned(only_forwards_at_ties(v, w), w, d_s)
    rates, still = np.sum(conjugated(v) * (d_s @ v), axis=-2).real, stop_gradient(v)
    along = np.sum(conjugated(still) * (hermitian(a, lower) @ still), axis=-2).real
    return if_split_alike(rates, along, out[0], False), None


def _spectrum_vjp(d_out: Any, out: Any, a: Any, lower: bool) -> Any:
    whole = conjugated(_composed(hermitian(a, lower), d_out[0], *out))
    return np.where(below_diagonal(a) == 0, whole, triangle(2 * whole, lower)), None


def _composed(s: Any, g: Any, w: Any, v: Any) -> Any:
    """The matrix with the eigenvectors of `s` and the eigenvalues `g`."""
    return (v * g[..., None, :]) @ adjoint(v)


def _turned(d_s: Any, g: Any, w: Any, v: Any) -> Any:
    """How `_composed` changes as its vectors turn, in their own basis."""
    return over_gaps(adjoint(v) @ d_s @ v, w) * (g[..., None, :] - g[..., :, None])


def _composed_jvp(tangents: Any, out: Any, s: Any, g: Any, w: Any, v: Any) -> Any:
    w, v = _known_eigh(s, w, v)
    v = _aligned(v, w, tangents[0])
    return (v @ _turned(tangents[0], g, w, v) + v * tangents[1][..., None, :]) @ adjoint(v)


def check_second_sweep(g: Any, w: Any) -> None:
    used = (g != 0) | ~np.any(g != 0)
    if np.any(used & are_repeated(w)):
        raise UnsupportedError(SECOND_SWEEP)


def _composed_vjp(d_out: Any, out: Any, s: Any, g: Any, w: Any, v: Any) -> Any:
    check_second_sweep(g, w)
    w, v = _known_eigh(s, w, v)
    change = conjugated(0.5 * (d_out + adjoint(d_out)))
    d_s = conjugated(v @ _turned(change, g, w, v) @ adjoint(v))
    return d_s, np.sum(conjugated(v) * (change @ v), axis=-2).real, None, None


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    a, lower = square_matrices(a), _is_lower(UPLO)
    w = _spectrum(a, lower)[0]
    if unexpectedly(np.any(np.isnan(w))):  # LAPACK meets a NaN otherwise if it needs no vectors
        own = host(np.linalg.eigvalsh, (stop_gradient(a), UPLO), like=(w.shape, w.dtype))
        w = np.where(np.any(np.isnan(w), -1, keepdims=True) & ~np.isnan(own), own, w)
    return watched(w)


@native_kernel(
    "eig",
    "nn->n,nn",
    message="Eigenvalues did not converge",
    rejection=(LinAlgError, "Array must not contain infs or NaNs"),
)
@portable
def complex_eig(a: Any) -> Any:
    dtype = np.result_type(a.dtype, np.complex64)
    return tuple(part.astype(dtype) for part in np.linalg.eig(a))


def _eig(a: Any) -> Any:
    dtype = np.result_type(a.dtype, np.complex64)
    return host(complex_eig, (a,), like=[(a.shape[:-1], dtype), (a.shape, dtype)])


def _invertible(v: Any) -> Any:
    """Vectors that are exactly parallel become NaN, where solving with them would raise."""
    is_singular = kernels.log_determinant(stop_gradient(v))[0] == 0
    return np.where(np.asarray(is_singular)[..., None, None], np.nan, v)


def _is_defective(a: Any, w: Any, v: Any) -> Any:
    """The values that rounding cannot tell from another whose vector is all but the same."""
    left, right = np.abs(kernels.inverse(v)), np.abs(v)
    sensitivity = np.sum(left * kernels.transposed(np.abs(a) @ right), axis=-1)
    eps = np.finfo(w.dtype).eps
    is_near = np.abs(_gaps(w)[0]) <= _TIE * eps * sensitivity[..., None] + rounding_of(w)[..., None]
    is_crowded = (np.sum(is_near, axis=-1) > 1) | np.isnan(sensitivity)
    return is_crowded & ~(np.sum(left, axis=-1) < eps**-0.25)


def _unless_defective(d_w: Any, is_defective: Any, w: Any, v: Any) -> Any:
    return np.where(is_defective, np.nan, d_w)


def _unless_defective_vjp(d_out: Any, out: Any, d_w: Any, is_defective: Any, w: Any, v: Any) -> Any:
    if np.any(is_defective & (d_out != 0)) and not _slopes_cancel(d_out, is_defective, w, v):
        raise UnsupportedError(_DEFECTIVE)
    return d_out, None, None, None


def _slopes_cancel(d_w: Any, is_defective: Any, w: Any, v: Any) -> Any:
    """Whether rounding has split the values far enough, and the function treats them alike.

    Their huge slopes then make a difference quotient, which keeps about half of the digits.
    """
    eps = np.finfo(w.dtype).eps
    if not np.max(np.abs(kernels.inverse(v))) < eps**-0.6:
        return False
    allowed = eps**-0.25 * np.max(np.abs(d_w)) * np.abs(_gaps(w)[0]) / np.max(np.abs(w))
    are_alike = np.abs(_gaps(d_w)[0]) <= allowed
    return np.all(are_alike | ~is_defective[..., None])


def _eig_jvp(tangents: Any, out: Any, a: Any) -> Any:
    w, v = out[0], _invertible(out[1])
    a, still_w, still_v = stop_gradient((a, w, v))
    is_defective = _is_defective(a, still_w, still_v)
    v, w = determined(v, are_repeated(w) | is_defective, w)
    mixed = kernels.solve(v, tangents[0] @ v)
    d_v = v @ over_gaps(mixed, w)
    d_v = d_v - v * np.sum((np.conjugate(v) * d_v).real, axis=-2, keepdims=True)
    sizes = np.abs(v.real) * (v.imag == 0)
    is_largest = sizes == np.max(sizes, axis=-2, keepdims=True, initial=0)
    largest = is_largest & (np.cumsum(is_largest, axis=-2) == 1)
    entry, d_entry = np.sum(v * largest, axis=-2), np.sum(d_v * largest, axis=-2)
    d_w = _unless_defective(_diagonal(mixed), is_defective, still_w, still_v)
    return d_w, d_v + v * phase_rate(entry, d_entry)


def complex_eigenpairs(a: Any) -> Any:
    w, v = _eig(a)
    v, w = determined(v, are_repeated(w), w)
    return _with_sound_slopes(a, w, v), v


@intrinsic()
def _are_real(verdict: Any) -> Any:
    """It decides a dtype, so outside loops the program is specialised on it."""
    return verdict if trace.loops else static(verdict, "whether the eigenvalues are real")


@implements(np.linalg.eig)
def eig(a: Any) -> Any:
    a = square_matrices(a)
    w, v = complex_eigenpairs(a)
    if _EIG_MAY_BE_REAL and a.dtype.kind != "c" and _are_real(np.all(w.imag == 0)):
        return _EigResult(w.real.copy(), v.real.copy())
    return _EigResult(w, v)


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    a = square_matrices(a)
    return eigenvalues_real_if_possible(a) if _EIG_MAY_BE_REAL else complex_eigenvalues(a)


@intrinsic()
def _stay_zero(entries: Any) -> None:
    stationary(entries, _DEFECTIVE)


@intrinsic()
def _steep(values: Any, flags: Any) -> Any:
    return steep(values, flags, _DEFECTIVE)


def _is_jordan_triangle(a: Any) -> Any:
    """Whether it is triangular, and some eigenvalues on its diagonal share one eigenvector."""
    is_triangular = not np.any(triangle(a, True, True)) or not np.any(triangle(a, False, True))
    if not rarely(is_triangular and np.any(are_repeated(_diagonal(a)))):
        return False
    return np.linalg.svdvals(_eig(a)[1])[-1] < np.finfo(a.dtype).eps ** 0.25


@intrinsic()
def _sum_marker() -> Any:
    """What marks eigenvalues, and whether nothing but their sum is known to be differentiated."""
    place = specialising.new_site("value")
    return Intrinsic(lambda w: summands(w, place)), trace.hints.observed.get(place, False)


def _with_sound_slopes(a: Any, w: Any, v: Any) -> Any:
    """The eigenvalues `w`, with the derivatives that they keep even where `a` is defective."""
    mark, are_only_summed = _sum_marker()
    if are_only_summed:
        mean = np.mean(_diagonal(a), axis=-1, keepdims=True)
        w = stop_gradient(w) + (mean - stop_gradient(mean))
    elif a.ndim == 2 and _is_jordan_triangle(stop_gradient(a)):
        w = _from_diagonal(a)
    elif rarely(np.any(are_repeated(w))):
        a, still_w, v = stop_gradient((a, w, v))
        is_steep = are_repeated(still_w) & _is_defective(a, still_w, _invertible(v))
        w = _steep(watched(kernels.coinciding(w)), is_steep)
    return mark(w)


def _from_diagonal(a: Any) -> Any:
    """Those of a triangular matrix have the slopes of its diagonal while it stays triangular."""
    depth = below_diagonal(a)
    is_empty = depth < 0 if np.any(triangle(a, True, True)) else depth > 0
    _stay_zero(np.where(is_empty, a, 0).ravel())
    numbered = np.where(depth == 0, np.arange(len(a), dtype=a.dtype), stop_gradient(a))
    order = np.rint(_eig(numbered)[0].real).astype(int)  # in which LAPACK takes the diagonal
    return _diagonal(a)[order].astype(np.result_type(a.dtype, np.complex64))


def complex_eigenvalues(a: Any) -> Any:
    return _with_sound_slopes(a, *_eig(a))


def eigenvalues_real_if_possible(a: Any) -> Any:
    w = complex_eigenvalues(a)
    return w.real.copy() if a.dtype.kind != "c" and _are_real(np.all(w.imag == 0)) else w


def completed(basis: Any, d_leading: Any) -> Any:
    """The tangent of a whole basis, whose other columns only stay orthogonal to the first."""
    k = d_leading.shape[-1]
    d_rest = -(basis[..., :k] @ (adjoint(d_leading) @ basis[..., k:]))
    return np.concatenate((d_leading, d_rest), axis=-1)


def with_spare_columns(basis: Any, arbitrary: Any) -> Any:
    """`determined`, for a basis with more columns than flags. A lone real one is determined."""
    spare = basis.shape[-1] - arbitrary.shape[-1]
    loose = np.any(arbitrary, axis=-1, keepdims=True) | (spare > 1) | (basis.dtype.kind == "c")
    flags = np.broadcast_to(loose, (*arbitrary.shape[:-1], spare))
    return determined(basis, np.concatenate((arbitrary, flags), axis=-1))[0]


def rank_bound(a: Any) -> Any:
    return min(a.shape[-2], a.shape[-1])


def _qr(a: Any, complete: bool) -> Any:
    batch, (m, n) = a.shape[:-2], a.shape[-2:]
    k = m if complete else rank_bound(a)
    like = [((*batch, m, k), a.dtype), ((*batch, k, n), a.dtype)]
    return host(np.linalg.qr, (a, "complete" if complete else "reduced"), like=like)


def _qr_jvp(tangents: Any, out: Any, a: Any, complete: bool) -> Any:
    d_a, k = tangents[0], rank_bound(a)
    q, r = out[0][..., :k], out[1][..., :k, :]
    if np.any(np.abs(_diagonal(r)) <= rounding_of(_diagonal(r))):
        raise UnsupportedError("cannot differentiate the QR factors of a rank-deficient matrix")
    moved = adjoint(kernels.solve_triangular(adjoint(r[..., :k]), adjoint(d_a[..., :k]), True))
    mixed = adjoint(q) @ moved
    rotation = triangle(mixed, True, strict=True)
    rotation = rotation - adjoint(rotation)
    if a.dtype.kind == "c":
        rotation = rotation + np.where(below_diagonal(mixed) == 0, 1j * mixed.imag, 0)
    d_q, d_r = moved - q @ (mixed - rotation), triangle(adjoint(q) @ d_a - rotation @ r, False)
    if not complete:
        return d_q, d_r
    zeros = np.zeros_like(out[1][..., k:, :])
    return completed(out[0], d_q), np.concatenate((d_r, zeros), axis=-2)


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        refuse(f"cannot differentiate `qr` in the mode {mode!r}", "Use the mode 'reduced'.")
    a = matrices(a)
    q, r = _qr(a, mode == "complete")
    if mode == "complete":
        q = with_spare_columns(q, np.zeros((*a.shape[:-2], rank_bound(a)), bool))
    return r if mode == "r" else _QRResult(q, r)


add_rule(determined, vjp=_determined_vjp, jvp=_determined_jvp)
add_rule(_eigh, jvp=_eigh_jvp)
add_rule(_known_eigh, jvp=lambda tangents, out, s, w, v: _eigh_jvp(tangents, out, s, True))
add_rule(only_forwards_at_ties, vjp=_only_forwards_vjp, jvp=lambda tangents, *_: tangents[0])
add_rule(if_split_alike, vjp=lambda d_out, *_: (d_out, None, None, None), jvp=_split_alike_jvp)
add_rule(_spectrum, vjp=_spectrum_vjp, jvp=_spectrum_jvp)
add_rule(_composed, vjp=_composed_vjp, jvp=_composed_jvp)
add_rule(_unless_defective, vjp=_unless_defective_vjp)
add_rule(_eig, jvp=_eig_jvp)
add_rule(_qr, jvp=_qr_jvp)
