"""`np.linalg`: singular values and vectors, and least squares."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from srcad.library.numpy import linalg_kernels as kernels
from srcad.library.numpy.inspection import inexact
from srcad.library.numpy.linalg import matrices, square_matrices
from srcad.library.numpy.linalg_factors import (
    UNDETERMINED,
    aligning,
    are_repeated,
    check_second_sweep,
    completed,
    if_split_alike,
    is_nested,
    only_forwards_at_ties,
    over_gaps,
    phase_rate,
    rank_bound,
    rarely,
    rounding_of,
    watched,
    with_spare_columns,
)
from srcad.library.numpy.linalg_kernels import adjoint, coinciding
from srcad.library.numpy.products import conjugated
from srcad.library.numpy.reductions import squared_modulus
from srcad.library.tools import (
    UnsupportedError,
    add_rule,
    has_kernels,
    host,
    implements,
    intrinsic,
    refuse,
    static,
    stop_gradient,
)
from srcad.library.tools.ir import sloping, steep

_SVDResult: Any = type(np.linalg.svd(np.eye(1)))


def _svd(a: Any, full: bool) -> Any:
    batch, (m, n), k = a.shape[:-2], a.shape[-2:], rank_bound(a)
    like = [
        ((*batch, m, m if full else k), a.dtype),
        ((*batch, k), a.real.dtype),
        ((*batch, n if full else k, n), a.dtype),
    ]
    return host(np.linalg.svd, (a, full), like=like)


def _singular_vectors(u: Any, s: Any, vh: Any) -> Any:
    m, n, is_complex = u.shape[-2], vh.shape[-1], u.dtype.kind == "c"
    arbitrary, vanishing = are_repeated(s) | (is_complex and m < n), s <= rounding_of(s)
    u = with_spare_columns(u, arbitrary | (vanishing & (is_complex or m > n)))
    v = with_spare_columns(adjoint(vh), arbitrary | (vanishing & (is_complex or m < n)))
    return u, v


def _svd_jvp(tangents: Any, out: Any, a: Any, full: bool) -> Any:
    d_a, s, k = tangents[0], out[1], rank_bound(a)
    whole_u, whole_v = _singular_vectors(*out)
    u, v = (whole_u[..., :k], whole_v[..., :k]) if full else (whole_u, whole_v)
    moved = d_a @ v
    mixed = adjoint(u) @ moved
    sums = s[..., None, :] + s[..., :, None]
    flat = sums <= rounding_of(s)[..., None]
    together = over_gaps(0.5 * (mixed + adjoint(mixed)), s)
    apart = (mixed - adjoint(mixed)) * np.where(flat, 0, 0.5 / np.where(flat, 1, sums))
    vanishing = s <= rounding_of(s)
    inverse = np.where(vanishing, 0, 1 / np.where(vanishing, 1, s))[..., None, :]
    d_u = u @ (together + apart) + (moved - u @ mixed) * (inverse * (a.shape[-2] > k))
    outside = adjoint(d_a) @ u - v @ adjoint(mixed)
    d_v = v @ (together - apart) + outside * (inverse * (a.shape[-1] > k))
    if a.dtype.kind == "c":
        turn = phase_rate(v[..., 0, :], d_v[..., 0, :])
        d_u, d_v = d_u + u * turn, d_v + v * turn
    if full:
        d_u, d_v = completed(whole_u, d_u), completed(whole_v, d_v)
    return d_u, np.sum(conjugated(u) * moved, axis=-2).real, adjoint(d_v)


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    a = matrices(x)
    return _values(a, *_svd(a, False))


@implements(np.linalg.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if not static(compute_uv, "`compute_uv`"):
        return svdvals(kernels.hermitian(square_matrices(a)) if hermitian else a)
    if hermitian:
        refuse("cannot differentiate singular vectors with `hermitian=True`", "Use `eigh`.")
    a = matrices(a)
    u, s, vh = _svd(a, bool(static(full_matrices, "`full_matrices`")))
    left, right = _singular_vectors(u, s, vh)
    # Where only rounding keeps a value from 0, `f(s)` is not 0 either, and the vectors tell.
    arbitrary = np.where(s <= rounding_of(s), (s == 0) & _lack_vectors(a, s), are_repeated(s))
    values = _values(a, u, s, vh)
    if rarely(np.any(arbitrary)):
        left, right = _guarded(left, arbitrary), _guarded(right, arbitrary)
        values = _sloping(values, arbitrary * np.sqrt(np.arange(s.size) + np.pi).reshape(s.shape))
    return _SVDResult(left, values, adjoint(right))


def _lack_vectors(a: Any, s: Any) -> Any:
    has_spare = a.shape[-2] != a.shape[-1] or a.dtype.kind == "c"
    return are_repeated(s) | (has_spare & (s <= rounding_of(s)))


@intrinsic()
def _relied_on(vectors: Any, flags: Any) -> Any:
    """`(u * f(s)) @ vh` relies on the vectors even where `f(s)` is 0."""
    return steep(vectors, flags, UNDETERMINED, needs_slope=True)


@intrinsic()
def _sloping(values: Any, weights: Any) -> Any:
    return sloping(values, weights)


def _guarded(vectors: Any, arbitrary: Any) -> Any:
    flags = np.zeros(vectors.shape, bool)
    flags[..., : arbitrary.shape[-1]] = arbitrary[..., None, :]
    return _relied_on(vectors, flags)


def _values(a: Any, u: Any, s: Any, vh: Any) -> Any:
    """`s`, with second derivatives that hold where its values repeat or vanish."""
    is_covered = is_nested() or np.all(s > rounding_of(s))
    if a.dtype.kind != "c" and rarely(np.any(_lack_vectors(a, s)) and is_covered):
        k = rank_bound(a)
        s = coinciding(_tied_values(a, *stop_gradient((u[..., :k], s, vh[..., :k, :]))))
    elif a.dtype.kind == "c" and is_nested() and rarely(np.any(_lack_vectors(a, s))):
        halves = np.concatenate((a.real, -a.imag), -1), np.concatenate((a.imag, a.real), -1)
        doubled = svdvals(np.concatenate(halves, -2))  # the real form has each value twice
        means = 0.5 * (doubled[..., ::2] + doubled[..., 1::2])
        s = stop_gradient(s) + (means - stop_gradient(means))
    return watched(s, _lack_vectors(a, s))


def _tied_values(a: Any, u: Any, s: Any, vh: Any) -> Any:
    return s


def _known_svd(a: Any, u: Any, s: Any, vh: Any) -> Any:
    """`svd(a)`, which is at hand, with its derivative."""
    return u, s, vh


def _aligned(u: Any, s: Any, vh: Any, d_a: Any) -> Any:
    """The vectors along which `d_a` splits each repeated value, the largest first."""
    mixed = adjoint(u) @ d_a @ adjoint(vh)
    turn = aligning(-0.5 * (mixed + adjoint(mixed)), -s)
    return u @ turn, adjoint(turn) @ vh


def _leaving_zero(d_a: Any, u: Any, s: Any, vh: Any) -> Any:
    """Which values are 0 and lack vectors, and the factors with which `d_a` makes them grow."""
    is_zero = (s <= rounding_of(s)) & _lack_vectors(d_a, s)
    kept_u, kept_vh = u * ~is_zero[..., None, :], vh * ~is_zero[..., None]
    rest = d_a - kept_u @ (adjoint(kept_u) @ d_a)
    rest = rest - (rest @ adjoint(kept_vh)) @ kept_vh
    left, speeds, right = _svd(np.nan_to_num(stop_gradient(rest)), False)
    places = np.arange(s.shape[-1])
    shift = (places[:, None] == places - np.sum(~is_zero, axis=-1)[..., None, None]).astype(s.dtype)
    speeds = np.sum(speeds[..., None] * shift, axis=-2)
    return is_zero, left @ shift, speeds, adjoint(shift) @ right


def _tied_values_jvp(tangents: Any, out: Any, a: Any, u: Any, s: Any, vh: Any) -> Any:
    u, s, vh = _known_svd(a, u, s, vh)
    u, vh = _aligned(only_forwards_at_ties(u, s), s, vh, tangents[0])
    rates = np.sum(u * (tangents[0] @ adjoint(vh)), axis=-2)
    along = np.sum(stop_gradient(u) * (a @ adjoint(stop_gradient(vh))), axis=-2)
    is_zero = np.zeros(s.shape, bool)
    if np.any(s <= rounding_of(s)):
        is_zero, _, speeds, _ = _leaving_zero(tangents[0], u, s, vh)
        rates = rates + stop_gradient(np.where(is_zero, speeds - rates, 0))
    return if_split_alike(rates, along, out, is_zero)


def _tied_values_vjp(d_out: Any, out: Any, a: Any, u: Any, s: Any, vh: Any) -> Any:
    return _composed(a, d_out, u, s, vh), None, None, None


def _composed(a: Any, g: Any, u: Any, s: Any, vh: Any) -> Any:
    """The matrix with the singular vectors of `a` and the values `g`."""
    return (u * g[..., None, :]) @ vh


def _over_values(top: Any, bottom: Any, g: Any, s: Any) -> Any:
    """`top / bottom`, made of `g` and `s`. A slope at a value of 0 means a kink."""
    vanishes = bottom <= rounding_of(s)
    noise = np.sqrt(np.finfo(s.dtype).eps) * np.max(np.abs(g), axis=-1, keepdims=True, initial=0)
    at_zero = np.where(np.abs(top) <= noise, 0, np.nan).astype(s.dtype)
    return np.where(vanishes, at_zero, top / np.where(vanishes, 1, bottom))


def _turned(d_a: Any, g: Any, u: Any, s: Any, vh: Any) -> Any:
    """How `_composed` changes as its vectors turn. It is its own transpose."""
    right, left = d_a @ adjoint(vh), adjoint(u) @ d_a
    mixed, ratios = adjoint(u) @ right, _over_values(g, s, g, s)
    together = over_gaps(mixed + adjoint(mixed), s) * (g[..., None, :] - g[..., :, None])
    sums = g[..., None, :] + g[..., :, None], s[..., None, :] + s[..., :, None]
    means = _over_values(*sums, g[..., None, :], s[..., None, :])
    within = 0.5 * (together + (mixed - adjoint(mixed)) * means)
    outside = ((right - u @ mixed) * ratios[..., None, :]) @ vh
    return outside + u @ (within @ vh + ratios[..., None] * (left - mixed @ vh))


def _composed_jvp(tangents: Any, out: Any, a: Any, g: Any, u: Any, s: Any, vh: Any) -> Any:
    u, s, vh = _known_svd(a, u, s, vh)
    u, vh = _aligned(u, s, vh, tangents[0])
    turned = _turned(tangents[0], g, u, s, vh)
    if np.any(s <= rounding_of(s)):
        is_zero, left, _, right = _leaving_zero(tangents[0], u, s, vh)
        u, vh = np.where(is_zero[..., None, :], left, u), np.where(is_zero[..., None], right, vh)
    return turned + (u * tangents[1][..., None, :]) @ vh


def _composed_vjp(d_out: Any, out: Any, a: Any, g: Any, u: Any, s: Any, vh: Any) -> Any:
    check_second_sweep(g, s)
    u, s, vh = _known_svd(a, u, s, vh)
    d_g = np.sum(u * (d_out @ adjoint(vh)), axis=-2)
    return _turned(d_out, g, u, s, vh), d_g, None, None, None


def pseudo_inverse(a: Any, cutoff: Any) -> Any:
    if not has_kernels():
        shape = (*a.shape[:-2], a.shape[-1], a.shape[-2])
        return host(np.linalg.pinv, (a, cutoff), like=(shape, a.dtype)).copy()
    u, s, vh = _svd(a, False)
    is_kept = s > np.asarray(cutoff)[..., None] * np.max(s, axis=-1, keepdims=True, initial=0)
    return (adjoint(vh) * np.where(is_kept, 1 / s, 0)[..., None, :]) @ adjoint(u)


def _pseudo_inverse_jvp(tangents: Any, p: Any, a: Any, cutoff: Any) -> Any:
    """It holds among matrices of one rank, so nothing but rounding may have been cut off."""
    dropped = np.max(np.abs(a - a @ (p @ a)), initial=0)
    if dropped > 8 * np.sqrt(np.finfo(a.dtype).eps) * np.max(np.abs(a), initial=0):
        raise UnsupportedError("cannot differentiate a pseudo-inverse that is truncated by `rcond`")
    d_a, d_adjoint = tangents[0], adjoint(tangents[0])
    left = (p @ adjoint(p)) @ (d_adjoint - (d_adjoint @ a) @ p)
    right = (d_adjoint - (p @ a) @ d_adjoint) @ adjoint(p)
    return left + (right - p @ d_a) @ p


def default_cutoff(a: Any) -> Any:
    return max(a.shape[-2], a.shape[-1]) * np.finfo(a.dtype).eps


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Any:
    if np.asarray(a).dtype.kind not in "fc" and np.size(a) == 0:  # NumPy keeps their dtype
        raise UnsupportedError("cannot follow the pseudo-inverse of an empty matrix of integers")
    a = kernels.hermitian(square_matrices(a)) if hermitian else matrices(a)
    if rcond is not None and rtol is not ...:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if rcond is None:
        rcond = 1e-15 if rtol is ... else default_cutoff(a) if rtol is None else rtol
    return pseudo_inverse(a, rcond)


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = matrices(a), inexact(b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise LinAlgError("Array must be two-dimensional")
    if len(a) != len(b):
        raise LinAlgError("Incompatible dimensions")
    dtype = np.result_type(a.dtype, b.dtype)
    a = np.asarray(a, np.result_type(dtype, np.float64))
    cutoff = default_cutoff(a) if rcond is None else rcond if 0 < rcond < 1 else 2.0**-53
    x, s = pseudo_inverse(a, cutoff) @ b, np.linalg.svdvals(a)
    rank = np.sum(s > cutoff * np.max(s, initial=0)).astype(np.int32)
    misfit = np.atleast_1d(np.sum(squared_modulus(b - a @ x), axis=0))
    count = len(misfit) if rank == a.shape[1] < a.shape[0] else 0
    real = np.finfo(dtype).dtype
    return x.astype(dtype), misfit[:count].astype(real), rank, s.astype(real)


add_rule(_svd, jvp=_svd_jvp)
add_rule(_known_svd, jvp=lambda tangents, out, a, u, s, vh: _svd_jvp(tangents, out, a, False))
add_rule(_tied_values, vjp=_tied_values_vjp, jvp=_tied_values_jvp)
add_rule(_composed, vjp=_composed_vjp, jvp=_composed_jvp)
add_rule(pseudo_inverse, jvp=_pseudo_inverse_jvp)
