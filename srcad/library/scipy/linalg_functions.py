"""`scipy.linalg`: functions of matrices, and matrix equations."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from srcad.library.numpy.inspection import inexact
from srcad.library.numpy.linalg import matrices
from srcad.library.numpy.linalg_kernels import adjoint, transposed
from srcad.library.numpy.products import conjugated
from srcad.library.python.numbers import constant
from srcad.library.tools import add_rule, host, implements, native_kernel, refuse, unexpectedly


def finite(a: Any, check_finite: bool) -> Any:
    a = inexact(a)
    for part in (a.real, a.imag) if a.dtype.kind == "c" else (a,):
        if check_finite and not np.all(np.isfinite(part)):
            raise ValueError("array must not contain infs or NaNs")
    return a


def square(a: Any, check_finite: bool = False) -> Any:
    a = finite(a, check_finite)
    if a.ndim < 2 or a.dtype.char not in "fdFD":
        refuse("expected a matrix in single or double precision")
    if a.shape[-1] != a.shape[-2]:
        raise ValueError("expected square matrix")
    return a


def scaled_length(x: Any) -> Any:
    """As BLAS finds it, even if the squares of the entries overflow or underflow."""
    length, limits = np.linalg.norm(x), np.finfo(x.dtype)
    is_small = length < np.sqrt(limits.tiny / limits.eps)
    if unexpectedly(length == np.inf or (is_small and np.any(x != 0))):
        scale = np.max(np.abs(constant(x)))
        if scale < np.inf:
            return np.linalg.norm(x / scale) * scale
    return length


native_kernel("exponential", "nn->nn")(scipy.linalg.expm)


def _analytic(a: Any, name: str) -> Any:
    """A logarithm or a root may be complex, which only a call can tell."""
    like = None if name in ("logm", "sqrtm") else (a.shape, a.dtype)
    return host(getattr(scipy.linalg, name), (a,), like=like)


def _size(a: Any) -> Any:
    largest = np.max(np.abs(constant(a)), axis=(-2, -1), keepdims=True, initial=0)
    return np.where(largest == 0, 1, largest)


def _slope(a: Any, direction: Any, name: str) -> Any:
    """The function of `[[a, e], [0, a]]` has its derivative along `e` in the upper right corner."""
    n, scale = a.shape[-1], _size(direction) / _size(a)
    top = np.concatenate((a, direction / scale), axis=-1)
    bottom = np.concatenate((np.zeros_like(a), a), axis=-1)
    return _analytic(np.concatenate((top, bottom), axis=-2), name)[..., :n, n:] * scale


add_rule(
    _analytic,
    vjp=lambda d_out, out, a, name: (transposed(_slope(a, transposed(d_out), name)), None),
    jvp=lambda tangents, out, a, name: _slope(a, tangents[0], name),
)


def _declare(name: str) -> None:
    @implements(getattr(scipy.linalg, name))
    def apply(A: Any) -> Any:
        return _analytic(square(A), name)


for _name in ("expm", "logm", "sqrtm", "sinm", "cosm", "tanm", "sinhm", "coshm", "tanhm"):
    _declare(_name)


def _operands(*given: Any, real: bool = False) -> Any:
    """Single matrices in one dtype."""
    values = [matrices(np.atleast_2d(a)) for a in given]
    dtype = np.result_type(*[a.dtype for a in values])
    if any(a.ndim != 2 for a in values) or (real and dtype.kind == "c"):
        refuse("cannot differentiate this equation for stacked or complex matrices")
    return [np.asarray(a, dtype) for a in values]


def _sylvester(a: Any, b: Any, q: Any) -> Any:
    return host(scipy.linalg.solve_sylvester, (a, b, q), like=(q.shape, q.dtype))


def _sylvester_vjp(d_x: Any, x: Any, a: Any, b: Any, q: Any) -> Any:
    d_q = _sylvester(a.T, b.T, d_x)
    return -(d_q @ x.T), -(x.T @ d_q), d_q


@implements(scipy.linalg.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    return _sylvester(*_operands(a, b, q))


@implements(scipy.linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    a, q = _operands(a, q)
    return _sylvester(a, adjoint(a), q)


def _stein(a: Any, q: Any) -> Any:
    return host(scipy.linalg.solve_discrete_lyapunov, (a, q), like=(q.shape, q.dtype))


def _stein_vjp(d_x: Any, x: Any, a: Any, q: Any) -> Any:
    d_q = _stein(a.T, d_x)
    return d_q @ conjugated(a) @ x.T + conjugated(d_q.T @ a @ x), d_q


@implements(scipy.linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Any, q: Any) -> Any:
    return _stein(*[_double(x) for x in _operands(a, q)])


def _double(a: Any) -> Any:
    return np.asarray(a, np.result_type(a.dtype, np.float64))


def _riccati(a: Any, b: Any, q: Any, r: Any, discrete: bool) -> Any:
    solver = scipy.linalg.solve_discrete_are if discrete else scipy.linalg.solve_continuous_are
    return host(solver, (a, b, q, r), like=(q.shape, q.dtype))


def _riccati_jvp(tangents: Any, x: Any, a: Any, b: Any, q: Any, r: Any, discrete: bool) -> Any:
    """The gain is optimal, so its own change drops out."""
    d_a, d_b, d_q, d_r, _ = tangents
    gain = (
        np.linalg.solve(r + b.T @ x @ b, b.T @ x @ a) if discrete else np.linalg.solve(r, b.T @ x)
    )
    closed, moved = a - b @ gain, x @ (d_a - d_b @ gain)
    half = 0.5 * (d_q + gain.T @ d_r @ gain) + (closed.T @ moved if discrete else moved)
    if discrete:
        return _stein(closed.T, half + half.T)
    return _sylvester(closed.T, closed, -(half + half.T))


@implements(scipy.linalg.solve_discrete_are)
def solve_discrete_are(a: Any, b: Any, q: Any, r: Any) -> Any:
    a, b, q, r = [_double(x) for x in _operands(a, b, q, r, real=True)]
    return _riccati(a, b, q, r, True)


@implements(scipy.linalg.solve_continuous_are)
def solve_continuous_are(a: Any, b: Any, q: Any, r: Any) -> Any:
    a, b, q, r = [_double(x) for x in _operands(a, b, q, r, real=True)]
    return _riccati(a, b, q, r, False)


add_rule(_sylvester, vjp=_sylvester_vjp)
add_rule(_stein, vjp=_stein_vjp)
add_rule(_riccati, jvp=_riccati_jvp)
