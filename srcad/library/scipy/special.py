"""The functions of `scipy.special` that are made of others."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from srcad.library.numpy.core import choose_where, reduce
from srcad.library.numpy.inspection import inexact
from srcad.library.python.numbers import constant
from srcad.library.scipy.special_ufuncs import HURWITZ_ZETA
from srcad.library.tools import (
    UnsupportedError,
    add_rule,
    host,
    implements,
    intrinsic,
    needs_derivative,
    refuse,
    rehearse,
    static,
    unexpectedly,
)
from srcad.library.tools.ir import PYTHON_TYPES, ops
from srcad.library.tools.semantics import arrays, ufuncs

Formula = Callable[..., Any]
_LARGEST_EXPONENT = 80.0  # whose exponential is finite in single precision too


@intrinsic()
def _operands(ufunc: Any, *args: Any) -> Any:
    """The arguments in the dtype that `ufunc` computes in, which is real."""
    values = [arrays.operand(arg) for arg in args]
    trial = [PYTHON_TYPES[v.dtype.kind](1) if v.is_weak else v.dtype.type(1) for v in values]
    with np.errstate(all="ignore"):
        dtype = np.asarray(ufunc(*trial)).dtype
    if dtype.kind != "f":
        refuse(f"cannot differentiate `{ufunc.__name__}` of complex numbers")
    return tuple(ops.cast(value, dtype) for value in values)


@intrinsic()
def _primitive(ufunc: Any, *args: Any) -> Any:
    return ufuncs.call_ufunc(ufunc, *args)


def _composed(ufunc: Any) -> Callable[[Formula], Formula]:
    """Implement a ufunc by a formula in real operands of one dtype."""

    def declare(formula: Any) -> Any:
        @implements(ufunc)
        def converted(*args: Any) -> Any:
            if len(args) != count:
                refuse("cannot differentiate this function with an output array")
            return formula(*_operands(ufunc, *args))

        return formula

    count = ufunc.nin
    return declare


@_composed(special.expit)
def expit(x: Any) -> Any:
    return 1.0 / (1.0 + np.exp(-x))


@_composed(special.logit)
def logit(p: Any) -> Any:
    middle = (p > 0.3) & (p < 0.65)  # where the logarithm of a ratio near 1 would lose digits
    centred = choose_where(middle, 2.0 * p - 1.0, 0.0)
    return choose_where(middle, 2.0 * np.arctanh(centred), np.log(p / (1.0 - p)))


@_composed(special.log_expit)
def log_expit(x: Any) -> Any:
    return -np.logaddexp(0.0, -x)


if hasattr(special, "softplus"):  # from SciPy 1.15
    implements(special.softplus)(lambda x: np.logaddexp(0, x))


@_composed(special.ndtr)
def ndtr(x: Any) -> Any:
    return 0.5 * special.erfc(x * -math.sqrt(0.5))


@_composed(special.xlogy)
def xlogy(x: Any, y: Any) -> Any:
    return x * np.log(choose_where((x == 0) & ((y <= 0) | (y == np.inf)), 1.0, y))


@_composed(special.xlog1py)
def xlog1py(x: Any, y: Any) -> Any:
    return x * np.log1p(choose_where((x == 0) & ((y <= -1) | (y == np.inf)), 0.0, y))


@_composed(special.entr)
def entr(x: Any) -> Any:
    return choose_where(x < 0, -np.inf, -xlogy(x, x))


@_composed(special.rel_entr)
def rel_entr(x: Any, y: Any) -> Any:
    edge = ((x <= 0) | (y <= 0)) & (x == x) & (y == y)
    body = x * (np.log(choose_where(edge, 1.0, x)) - np.log(choose_where(edge, 1.0, y)))
    return choose_where(edge & ((x != 0) | (y < 0)), np.inf, body)


@_composed(special.kl_div)
def kl_div(x: Any, y: Any) -> Any:
    entropy = rel_entr(x, y)
    return choose_where((entropy == np.inf) & ((x < 0) | (y <= 0)), np.inf, entropy - x + y)


@_composed(special.huber)
def huber(delta: Any, r: Any) -> Any:
    loss = choose_where(np.abs(r) <= delta, 0.5 * r * r, delta * (np.abs(r) - 0.5 * delta))
    return choose_where(delta < 0, np.inf, loss)


@_composed(special.pseudo_huber)
def pseudo_huber(delta: Any, r: Any) -> Any:
    length = np.hypot(delta, r) + delta
    loss = delta * r * r / choose_where(length == 0, 1.0, length)
    loss = choose_where(
        np.isinf(r) & (delta < np.inf), choose_where(delta > 0, np.inf, delta), loss
    )
    loss = choose_where(np.isnan(loss) & ((delta == 0) | (r == 0)), 0.0, loss)
    return choose_where(delta < 0, np.inf, loss)


def _box_cox(logarithm: Any, power: Any) -> Any:
    finite = np.isfinite(logarithm) & np.isfinite(power)
    safe = choose_where(finite, logarithm, 0.0)
    at_the_ends = choose_where(power == 0, logarithm, np.expm1(constant(power * logarithm)) / power)
    return choose_where(finite, safe * special.exprel(power * safe), at_the_ends)


@_composed(special.boxcox)
def boxcox(x: Any, power: Any) -> Any:
    return _box_cox(np.log(x), power)


@_composed(special.boxcox1p)
def boxcox1p(x: Any, power: Any) -> Any:
    return _box_cox(np.log1p(x), power)


def log_growth(y: Any, power: Any) -> Any:
    """`log1p(power * y) / power`, which is smooth where `power` is 0."""
    product = power * choose_where((power == 0) & np.isinf(y), 0.0, y)
    small = np.abs(product) < 1e-4
    series = 1.0 - product * (1 / 2 - product * (1 / 3 - product / 4))
    return choose_where(small, y * series, np.log1p(product) / choose_where(small, 1.0, power))


def _whole_order(n: Any) -> Any:
    """SciPy casts it to C's `int`."""
    return np.trunc(np.clip(n, -(2.0**31), 2.0**31))


_composed(special.inv_boxcox)(lambda y, power: np.exp(log_growth(y, power)))
_composed(special.inv_boxcox1p)(lambda y, power: np.expm1(log_growth(y, power)))
_composed(special.log1p)(lambda x: np.log1p(x))
_composed(special.expm1)(lambda x: np.expm1(x))
_composed(special.exp2)(lambda x: np.exp2(x))
_composed(special.exp10)(lambda x: 10.0**x)
_composed(special.cbrt)(lambda x: np.cbrt(x))
_composed(special.cosm1)(lambda x: -2.0 * np.sin(0.5 * x) ** 2)
_composed(special.yn)(lambda n, x: special.yv(_whole_order(n), x))
_composed(special.kn)(lambda n, x: special.kv(_whole_order(n), choose_where(n != n, n, x)))
_composed(special.chdtr)(lambda v, x: special.gammainc(0.5 * v, 0.5 * x))
_CHDTRC_CLIPS = bool(special.chdtrc(1.0, -1.0) == 1)  # later releases give NaN


@_composed(special.chdtrc)
def chdtrc(v: Any, x: Any) -> Any:
    return special.gammaincc(0.5 * v, 0.5 * (np.maximum(x, 0) if _CHDTRC_CLIPS else x))


@_composed(special.voigt_profile)
def voigt_profile(x: Any, sigma: Any, gamma: Any) -> Any:
    is_sharp = sigma == 0
    width = choose_where(is_sharp, 1.0, sigma) * math.sqrt(2.0)
    across, up = constant(x / width), constant(gamma / width)
    is_far = (np.isinf(across) | np.isinf(up)) & ~np.isnan(across) & ~np.isnan(up)
    grows = choose_where(across == 0, np.inf * np.sign(width), np.nan)
    limit = choose_where(
        is_sharp & np.isinf(gamma), np.nan, choose_where(up == -np.inf, grows, 0.0)
    )
    x, gamma = choose_where(is_far, 1.0, x), choose_where(is_far, 1.0, gamma)
    blurred = special.wofz((x + 1j * gamma) / width).real / (width * math.sqrt(math.pi))
    profile = choose_where(is_sharp, gamma / math.pi / (x * x + gamma * gamma), blurred)
    profile = choose_where(is_sharp & (x == 0) & (gamma == 0), np.inf, profile)
    return choose_where(is_far, limit, profile)


@implements(special.zeta)
def zeta(x: Any, q: Any) -> Any:
    if q is None:
        refuse("cannot differentiate Riemann's zeta function")
    return _primitive(HURWITZ_ZETA, x, q)


@implements(special.polygamma)
def polygamma(n: Any, x: Any) -> Any:
    order = np.where(np.equal(n, 0), 1, n)[()]
    higher = (-1.0) ** (order + 1) * special.gamma(order + 1.0) * zeta(order + 1, x)
    return np.where(np.equal(n, 0), special.psi(x), higher)


@implements(special.multigammaln)
def multigammaln(a: Any, d: Any) -> Any:
    a = np.asarray(a)
    if d != int(d):
        raise ValueError("d should be a positive integer (dimension)")
    if np.any(a <= 0.5 * (d - 1)):
        raise ValueError("condition a > 0.5 * (d-1) not met")
    if not isinstance(d, (int, np.integer)):
        refuse("cannot follow `multigammaln` with a dimension that is not an integer")
    if d < 1:
        raise UnsupportedError("cannot follow `multigammaln` in no dimensions")
    halves = (0.5 * np.arange(d)).astype(inexact(a).dtype)
    terms = reduce("sum", special.gammaln(a[..., None] - halves), -1)
    return d * (d - 1) * 0.25 * np.log(np.pi) + terms


@implements(special.lambertw)
def lambertw(z: Any, k: Any = 0, tol: Any = 1e-8) -> Any:
    z = np.asarray(z)
    if np.ndim(k) or z.dtype.char in "fF":
        refuse("`lambertw` needs one branch and double precision")
    return _lambert(z, k, tol)


def _lambert(z: Any, k: Any, tol: Any) -> Any:
    return host(special.lambertw, (z, k, tol), like=(z.shape, np.complex128))


add_rule(_lambert, jvp=lambda tangents, w, z, k, tol: tangents[0] / (z + np.exp(w)))


def _several(x: Any, name: str, count: int) -> Any:
    return host(
        getattr(special, name), (x,), like=[(x.shape, x.dtype) for _ in (0, 1, 2, 3)[:count]]
    )


def _several_jvp(tangents: Any, out: Any, x: Any, name: str, count: int) -> Any:
    if name == "airy":
        slopes: Any = out[1], x * out[0], out[3], x * out[2]
    elif name == "fresnel":
        x = choose_where(np.isinf(x), 1.0, x)
        slopes = np.sin(0.5 * math.pi * x * x), np.cos(0.5 * math.pi * x * x)
    else:
        x = choose_where(np.isinf(x), 1.0, x)
        slopes = np.sinc(x / math.pi), np.cos(x) / x
    return tuple([slope * tangents[0] for slope in slopes])


def _level_at_infinity(x: Any) -> Any:
    """For an integral that levels off, though its slope goes on oscillating."""
    return choose_where(np.isinf(x), constant(x), x)


add_rule(_several, jvp=_several_jvp)
_composed(special.airy)(lambda x: _several(x, "airy", 4))
_composed(special.fresnel)(lambda x: _several(_level_at_infinity(x), "fresnel", 2))
_composed(special.sici)(lambda x: _several(_level_at_infinity(x), "sici", 2))


def _spherical(z: Any, n: Any, name: str) -> Any:
    return host(getattr(special, name), (n, z), like=(z.shape, z.dtype))


def _spherical_slope(z: Any, n: Any, name: str) -> Any:
    lower, higher = _spherical(z, np.maximum(n - 1, 0), name), _spherical(z, n + 1, name)
    below, above = {"spherical_in": (1, 1), "spherical_kn": (-1, -1)}.get(name, (1, -1))
    return (below * n * lower + above * (n + 1) * higher) / (2 * n + 1)


def _spherical_jvp(tangents: Any, out: Any, z: Any, n: Any, name: str) -> Any:
    return tangents[0] * _spherical_slope(z, n, name)


add_rule(_spherical, jvp=_spherical_jvp)


def _declare_spherical(name: str) -> None:
    @implements(getattr(special, name))
    def evaluate(n: Any, z: Any, derivative: bool = False) -> Any:
        is_double = np.result_type(n).kind in "iu" and np.result_type(z, 1.0).char in "dD"
        if not is_double or (derivative and not needs_derivative("slopes of spherical functions")):
            refuse("cannot differentiate this function except in double precision")
        order, points = np.broadcast_arrays(n, inexact(z))
        return (_spherical_slope if derivative else _spherical)(
            _level_at_infinity(points[()]), order, name
        )


for _kind in "jyik":
    _declare_spherical(f"spherical_{_kind}n")


def _top(a: Any, axis: Any) -> Any:
    """The maximum, as a shift that changes no derivative."""
    top = reduce("max", constant(a), axis, True)
    return choose_where(np.isfinite(top), top, 0.0)


@implements(special.logsumexp)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a, axis = np.atleast_1d(inexact(a)), static(axis, "`axis`")
    if a.dtype.kind == "c" or np.iscomplexobj(b):
        refuse("cannot differentiate `logsumexp` of complex numbers")
    if a.ndim > 1 and axis is None and unexpectedly(a.size == 0):
        rehearse(special.logsumexp, (a,), {"keepdims": keepdims})  # some versions raise
    counted = a if b is None else np.where(np.equal(b, 0), -np.inf, a)
    top = np.max(constant(counted), axis=axis, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0.0)
    if b is None:
        terms = np.exp(a - top)
    else:
        unweighted = np.equal(b, 0) & ~(a - top < _LARGEST_EXPONENT)
        terms = np.multiply(b, np.exp(np.where(unweighted, -np.inf, a - top)))
    total = reduce("sum", terms, axis, keepdims)
    empty = total == 0  # its logarithm has no slope, which must not spoil the others
    size = choose_where(empty, 1.0, np.abs(total) if return_sign else total)
    shift = top if keepdims else reduce("sum", top, axis)
    result = choose_where(empty, -np.inf, np.log(size) + shift)
    if return_sign:  # that of an empty sum is the sign of its logarithm
        return result, np.sign(total) - (counted.size == 0)
    return result


@implements(special.softmax)
def softmax(x: Any, axis: Any = None) -> Any:
    x = np.asarray(x)
    weights = np.exp(x - reduce("max", constant(x), axis, True))
    return weights / reduce("sum", weights, axis, True)


@implements(special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Any:
    shifted = np.asarray(x) - _top(np.asarray(x), axis)
    return shifted - np.log(reduce("sum", np.exp(shifted), axis, True))


def _orthogonal(ufunc: Any, first: Any, following: Any) -> None:
    """A polynomial of integer degree, by its three-term recurrence."""

    def of_many(degrees: Any, x: Any) -> Any:
        if degrees.dtype.kind not in "iu" or not needs_derivative("an array of degrees"):
            refuse("the degrees of the polynomial must be integers")
        if np.any(degrees < 0):
            raise UnsupportedError("cannot differentiate a polynomial of negative degree")
        x = np.asarray(x, np.result_type(x, np.float64))[()]
        result = np.where(degrees == 0, evaluate(0, x), 0.0)
        previous, current = x * 0 + 1, first(x)
        for k in range(1, int(np.max(degrees, initial=0)) + 1):
            result = np.where(degrees == k, current, result)
            previous, current = current, following(k, x, current, previous)
        return result[()]

    @implements(ufunc)
    def evaluate(n: Any, x: Any) -> Any:
        if not isinstance(n, (int, np.integer)):
            return of_many(np.asarray(n), inexact(x))
        if n < 0:
            raise UnsupportedError("cannot differentiate a polynomial of negative degree")
        x = inexact(x)[()]
        current, upcoming = x * 0 + 1, first(x)
        if n == 0 and ufunc is not special.eval_chebyt and ufunc is not special.eval_chebyu:
            is_one = np.isinf(x) | (ufunc is special.eval_legendre)  # SciPy has a short cut
            return np.where(is_one, 1, current)[()]
        for k in range(1, int(n) + 1):
            current, upcoming = upcoming, following(k, x, upcoming, current)
        return current


_orthogonal(
    special.eval_legendre, lambda x: +x, lambda k, x, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1)
)
_orthogonal(
    special.eval_laguerre,
    lambda x: 1 - x,
    lambda k, x, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1),
)
_orthogonal(special.eval_chebyt, lambda x: +x, lambda k, x, p, q: 2 * x * p - q)
_orthogonal(special.eval_chebyu, lambda x: 2 * x, lambda k, x, p, q: 2 * x * p - q)
_orthogonal(special.eval_hermite, lambda x: 2 * x, lambda k, x, p, q: 2 * (x * p - k * q))
_orthogonal(special.eval_hermitenorm, lambda x: +x, lambda k, x, p, q: x * p - k * q)
