"""Polynomials whose highest coefficient comes first. `series` has those of `np.polynomial`."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy import degrees
from srcad.library.numpy.axes import upto
from srcad.library.numpy.core import iota
from srcad.library.numpy.degrees import trimseq
from srcad.library.numpy.fallbacks import check_followed, is_made_of, leave_to_numpy
from srcad.library.numpy.inspection import inexact, strong
from srcad.library.numpy.linalg import square_matrices
from srcad.library.numpy.linalg_factors import eigenvalues_real_if_possible
from srcad.library.tools import (
    detach_view,
    implements,
    method,
    needs_derivative,
    refuse,
    stop_gradient,
    unexpectedly,
)
from srcad.library.tools.interpreter import registry

_KIND = "a `poly1d`"


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    if isinstance(x, np.poly1d):
        composed = Poly1d(np.zeros(1, int))
        for coefficient in _whole(p):
            composed = composed * x + coefficient
        return composed
    if isinstance(x, np.ndarray) and type(x) is not np.ndarray:  # it has arithmetic of its own
        total = 0 * x
        for coefficient in _whole(p):
            total = total * x + coefficient
        return total
    p, x = _whole(p), strong(x)
    total = np.zeros(np.broadcast_shapes(p.shape[1:], x.shape), np.result_type(p, x))[()]
    if total.dtype != x.dtype and unexpectedly(len(p) == 0):
        refuse("cannot follow a polynomial without coefficients")
    for coefficient in p:
        total = total * x + coefficient
    return total


def _coefficients(p: Any) -> Any:
    if is_made_of(p, Poly1d):
        return p.terms
    return np.asarray(p.coeffs if isinstance(p, np.poly1d) else p)


def _may_be_abridged(p: Any) -> bool:
    return degrees.may_be_abridged(_coefficients(p))


def _whole(p: Any) -> Any:
    """The coefficients, for a formula to which leading zeros make no difference."""
    terms = _coefficients(p)
    return degrees.whole(terms[::-1])[::-1] if _may_be_abridged(p) else terms


def _lowest(terms: Any, count: Any) -> Any:
    """The last `count` coefficients. The others are zeros."""
    return degrees.shortened(terms[::-1], count)[::-1].copy()


def _like(result: Any, *given: Any) -> Any:
    is_object = any(isinstance(p, np.poly1d) for p in given)
    return Poly1d(_or_zero(result)) if is_object else result


@implements(np.polyder)
def polyder(p: Any, m: Any = 1) -> Any:
    if m < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    terms = _whole(p)
    for _ in upto(m):
        terms = terms[:-1] * iota(len(terms))[:0:-1]
    if _may_be_abridged(p):
        terms = _lowest(terms, max(len(_coefficients(p)) - m, 0))
    return _like(terms, p)


@implements(np.polyint)
def polyint(p: Any, m: Any = 1, k: Any = None) -> Any:
    if m < 0:
        raise ValueError("Order of integral must be positive (see polyder)")
    terms, constants = _whole(p), np.atleast_1d(0.0 if k is None else k)
    if len(constants) != 1 and len(constants) < m:
        raise ValueError("k must be a scalar or a rank-1 array of length 1 or >m.")
    for step in upto(m):
        constant = constants[step % len(constants)]
        terms = np.append(terms / (len(terms) - iota(len(terms))), constant)
    if _may_be_abridged(p):
        terms = _lowest(terms, len(_coefficients(p)) + m)
    return _like(terms, p)


def _combined(ufunc: Any, a1: Any, a2: Any) -> Any:
    first, second = np.atleast_1d(_whole(a1), _whole(a2))
    length = max(len(first), len(second))
    terms = ufunc(
        np.pad(first, (length - len(first), 0)), np.pad(second, (length - len(second), 0))
    )
    if terms.ndim == 1 and (_may_be_abridged(a1) or _may_be_abridged(a2)):
        terms = _lowest(terms, max(_coefficients(a1).size, _coefficients(a2).size))
    return _like(terms, a1, a2)


@implements(np.polyadd)
def polyadd(a1: Any, a2: Any) -> Any:
    return _combined(np.add, a1, a2)


@implements(np.polysub)
def polysub(a1: Any, a2: Any) -> Any:
    return _combined(np.subtract, a1, a2)


def _without_leading_zeros(terms: Any) -> Any:
    return trimseq(terms[::-1])[::-1] if len(terms) else np.zeros(1, terms.dtype)


def _count(terms: Any) -> Any:
    """How many are left without the leading zeros."""
    return degrees.significant(terms[::-1])


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Any:
    first, second = np.atleast_1d(_whole(a1), _whole(a2))
    if isinstance(a1, np.poly1d) or isinstance(a2, np.poly1d):
        return Poly1d(np.convolve(first, second))
    product = np.convolve(_or_zero(first), _or_zero(second))
    return _lowest(product, _count(first) + _count(second) - 1)


def _or_zero(terms: Any) -> Any:
    return terms if len(terms) else np.zeros(1, terms.dtype)


@implements(np.poly)
def poly(seq_of_zeros: Any) -> Any:
    zeros = np.atleast_1d(seq_of_zeros)
    if zeros.ndim == 2 and zeros.dtype.kind == "f" and needs_derivative("a matrix's polynomial"):
        if zeros.shape[0] != zeros.shape[1] or not zeros.size:
            raise ValueError("input must be 1d or non-empty square 2d array.")
        return _with_zeros(np.linalg.eigvals(zeros)).real.copy()
    if zeros.ndim != 1 or zeros.dtype.kind != "f":
        refuse("can only differentiate `np.poly` of real zeros", "Multiply the factors out.")
    return _with_zeros(zeros)


def _with_zeros(zeros: Any) -> Any:
    terms = np.zeros(len(zeros) + 1, zeros.dtype)
    terms[0] = 1
    for zero in zeros:
        terms[1:] -= zero * terms[:-1]
    return terms


@implements(np.roots)
def roots(p: Any) -> Any:
    """The eigenvalues of the companion matrix, as in NumPy."""
    terms = inexact(np.atleast_1d(_coefficients(p)))
    if terms.ndim != 1:
        raise ValueError("Input must be a rank-1 array.")
    terms = _without_leading_zeros(terms)
    last = terms[:0]
    if unexpectedly(len(terms) > 1 and terms[-1] == 0 and terms[-2] != 0):
        terms, last = _without_root_at_zero(terms)
    kept = trimseq(terms)
    companion = np.eye(max(len(kept) - 1, 0), k=-1, dtype=kept.dtype)
    companion[:1] = -kept[1:] / kept[:1]
    found = eigenvalues_real_if_possible(square_matrices(companion))
    return np.concatenate((found, np.zeros(len(terms) - len(kept), found.dtype), last))


def _without_root_at_zero(terms: Any) -> Any:
    """NumPy drops the last coefficient, but that moves every root. So divide its factor out."""
    root = terms.dtype.type(0)
    for _ in range(3):  # Newton's steps stay at 0, and each doubles the derivatives that are right
        root = root - np.polyval(terms, root) / np.polyval(np.polyder(terms), root)
    quotient = terms[:-1].copy()
    for k in range(1, len(quotient)):
        quotient[k] += root * quotient[k - 1]
    return quotient, np.full(1, root)


@implements(np.polydiv)
def polydiv(u: Any, v: Any) -> Any:
    rest = np.atleast_1d(_coefficients(u)) + 0.0
    divisor = np.atleast_1d(v.coeffs if isinstance(v, np.poly1d) else v) + 0.0
    if len(rest) == 0 or len(divisor) == 0:
        raise IndexError("a polynomial has no coefficients")
    rest = rest.astype(np.result_type(rest, divisor))
    steps = len(rest) - len(divisor) + 1
    quotient = np.zeros(max(steps, 1), rest.dtype)
    for k in range(steps):
        quotient[k] = (1.0 / divisor[0]) * rest[k]
        rest[k : k + len(divisor)] -= quotient[k] * divisor
    is_dropped = np.cumprod(np.abs(rest[:-1]) <= 1e-8) > 0  # as NumPy does
    rest[:-1] -= stop_gradient(np.where(is_dropped, rest[:-1], 0))
    rest = _without_leading_zeros(rest[is_dropped[: max(steps, 0)].sum() :])
    return _like(quotient, u, v), _like(rest, u, v)


@implements(np.polyfit)
def polyfit(x: Any, y: Any, deg: Any, rcond: Any = None, *, w: Any = None, cov: Any = False) -> Any:
    x, y = np.asarray(x) + 0.0, np.asarray(y) + 0.0
    if deg < 0:
        raise ValueError("expected deg >= 0")
    if x.ndim != 1 or y.ndim not in (1, 2) or len(x) != len(y) or len(x) == 0:
        raise TypeError("expected a vector x that is not empty, and one row of y for each entry")
    design = np.vander(x, int(deg) + 1)
    if w is not None:
        if np.shape(w) != x.shape:
            raise TypeError("expected one weight for each entry of x")
        design, y = (design.T * w).T, (y.T * w).T
    scale = np.sqrt((design * design).sum(0))
    cutoff = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    design = design / scale
    solution = np.linalg.lstsq(design, y, cutoff)[0]
    if not cov:
        return (solution.T / scale).T
    if y.ndim != 1 or design.dtype.kind == "c" or y.dtype.kind == "c":
        refuse("can only follow the covariance of one real fit", "Fit the columns one by one.")
    spread = np.linalg.inv(design.T @ design) / np.outer(scale, scale)
    if cov != "unscaled":
        if len(x) <= len(scale):
            raise ValueError("the number of data points must exceed order to scale the covariance")
        spread = spread * np.sum((y - design @ solution) ** 2) / (len(x) - len(scale))
    return solution / scale, spread


@registry.stands_for(np.poly1d)
class Poly1d:
    """What `np.poly1d` makes inside a function. It keeps its leading zeros."""

    def __init__(self, terms: Any) -> None:
        self.terms = terms

    def __call__(self, val: Any) -> Any:
        return polyval(self, val)

    def __getattr__(self, name: str) -> Any:
        if name in ("coeffs", "coefficients", "coef", "c"):
            kept = _without_leading_zeros(self.terms)
            is_copy = unexpectedly(len(kept) < len(self.terms))
            return detach_view(kept, self.terms, f"`.{name}` of {_KIND}") if is_copy else kept
        if name in ("order", "o"):
            return len(_without_leading_zeros(self.terms)) - 1
        if name in ("roots", "r"):
            return np.roots(self.terms)
        if not hasattr(np.poly1d, name):
            raise AttributeError(f"'poly1d' object has no attribute '{name}'")
        return leave_to_numpy(_KIND, f"`{name}`")

    def __reduce__(self) -> Any:
        return np.poly1d, (self.terms,)

    def __eq__(self, other: Any) -> Any:
        if not isinstance(other, np.poly1d):
            return NotImplemented
        return self.coeffs.shape == other.coeffs.shape and np.all(self.coeffs == other.coeffs)

    def __pos__(self) -> Any:
        return self

    def __setitem__(self, power: Any, value: Any) -> None:
        if power < 0:
            raise ValueError("Does not support negative powers.")
        if power >= len(self.terms):
            self.terms = np.pad(self.terms, (power + 1 - len(self.terms), 0))
        self.terms[-1 - power] = value

    def __array__(self) -> Any:
        return self.coeffs

    def __len__(self) -> Any:
        return self.order

    def __iter__(self) -> Any:
        return iter(self.coeffs)

    def __getitem__(self, power: Any) -> Any:
        return self.terms[-1 - power] if 0 <= power < len(self.terms) else self.terms.dtype.type(0)

    def __add__(self, other: Any) -> Any:
        return polyadd(self, other)

    def __radd__(self, other: Any) -> Any:
        return polyadd(other, self)

    def __sub__(self, other: Any) -> Any:
        return polysub(self, other)

    def __rsub__(self, other: Any) -> Any:
        return polysub(other, self)

    def __mul__(self, other: Any) -> Any:
        return polymul(self, other)

    def __rmul__(self, other: Any) -> Any:
        return polymul(other, self)

    def __neg__(self) -> Any:
        return Poly1d(-self.terms)

    def __truediv__(self, other: Any) -> Any:
        return Poly1d(self.terms / other) if np.isscalar(other) else polydiv(self, poly1d(other))

    def __rtruediv__(self, other: Any) -> Any:
        return Poly1d(other / self.coeffs) if np.isscalar(other) else polydiv(other, self)

    def __pow__(self, power: Any) -> Any:
        is_scalar = np.isscalar(power)
        if not is_scalar or int(power) != power or power < 0:
            raise ValueError("Power to non-negative integers only.")
        product = Poly1d(np.ones(1, int))
        for _ in upto(power):
            product = product * self
        return product

    def deriv(self, m: Any = 1) -> Any:
        return polyder(self, m)

    def integ(self, m: Any = 1, k: Any = 0) -> Any:
        return polyint(self, m, k)


@implements(np.poly1d)
def poly1d(c_or_r: Any, r: bool = False) -> Any:
    check_followed(_KIND)
    terms = np.poly(c_or_r) if r else np.atleast_1d(_whole(c_or_r))
    if terms.ndim > 1:
        raise ValueError("Polynomial must be 1d only.")
    return Poly1d(_or_zero(terms) if unexpectedly(len(terms) == 0) else terms)


method(np.poly1d, "__call__")(polyval)
