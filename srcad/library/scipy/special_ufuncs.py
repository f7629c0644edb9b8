"""SciPy's special functions that are element-wise primitives, with their partial derivatives."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from scipy import special

from srcad.library.python.special import digamma, digamma_step, is_pole, polynomial, trigamma
from srcad.library.scipy import special_parameters as parameters
from srcad.library.tools import UnsupportedError
from srcad.library.tools.ir import (
    Partials,
    Saturation,
    Value,
    apply,
    builder,
    cast,
    cos,
    equal,
    exp,
    library_call,
    log,
    ops,
    sign,
    sin,
    sqrt,
    where,
)

_TWO_OVER_ROOT_PI = 2.0 / math.sqrt(math.pi)
_ROOT_TWO_PI = math.sqrt(2.0 * math.pi)
_TAIL = (Saturation.TAIL,)
_EXPONENTIAL = {"outgrown_by": Saturation.DENOMINATOR}
_ODD_FACTORIALS = [float(math.prod(range(1, 2 * k + 2, 2))) for k in range(14)]


def declare(name: str, partials: Partials | None = None, **facts: Any) -> None:
    library_call(getattr(special, name), partials, spelling=f"scipy.special.{name}", **facts)


def on_demand(partial: Callable[[], Value]) -> Callable[[Value, bool], Value | None]:
    """A partial that is emitted only for an operand that is differentiated."""
    return lambda seed, masked: ops.elementwise.scale(seed, partial(), masked)


def fixed(name: str, parameter: str) -> Callable[[Value, bool], NoReturn]:
    """The partial for a parameter in which SciPy offers no derivative."""

    def refuse(seed: Value, masked: bool) -> NoReturn:
        raise UnsupportedError(
            f"cannot differentiate `scipy.special.{name}` with respect to its {parameter}",
            "Give the calling function a rule with `@srcad.defvjp`, or use `srcad.stop_gradient`.",
            builder.cursor.position,
        )

    return refuse


def _psi(x: Value) -> Value:
    return digamma(x) if x.dtype.kind == "f" else apply("psi", x)


def _spence_partial(x: Value, out: Value) -> Value:
    gap = 1.0 - x
    is_near = apply("absolute", gap) < 0.01  # where the quotient's own slope would cancel
    series = polynomial(where(is_near, gap, 0.0), [-1.0 / k for k in range(1, 11)])
    return where(is_near, series, log(x) / where(is_near, 1.0, gap))


def _real(name: str, x: Value) -> Value:
    if x.dtype.kind == "c":
        fixed(name, "complex argument")(x, False)
    return x


def _with_gaussian_tail(x: Value, near: Value, sense: float) -> Value:
    """The slope of `dawsn` (sense 1) or a multiple of that of `erfcx`, where `near` cancels."""
    if x.dtype.kind == "c":
        return near
    is_far = (apply("absolute", x) if sense > 0 else x) > 10
    inverse = 1.0 / where(is_far, x, 1.0)
    w = 0.5 * inverse * inverse
    return where(is_far, -w * polynomial(sense * w, _ODD_FACTORIALS), near)


def _erfcx_partial(x: Value, out: Value) -> Value:
    near = x * out * math.sqrt(math.pi) - 1.0
    return _TWO_OVER_ROOT_PI * _with_gaussian_tail(x, near, -1.0)


def _wofz_partial(z: Value, out: Value) -> Value:
    """Far out in the upper half plane, where the formula cancels, by the series of `dawsn`."""
    is_far = (apply("absolute", z) > 30) & (ops.cast(-1j * z, np.finfo(z.dtype).dtype) >= 0)
    inverse = 1.0 / where(is_far, z, 1.0)
    w = 0.5 * inverse * inverse
    far = -1j * _TWO_OVER_ROOT_PI * w * polynomial(w, _ODD_FACTORIALS[:8])
    return where(is_far, far, 1j * _TWO_OVER_ROOT_PI - 2.0 * z * out)


declare("erf", lambda x, out: _TWO_OVER_ROOT_PI * exp(-(x * x)), saturates=_TAIL)
declare("erfc", lambda x, out: -_TWO_OVER_ROOT_PI * exp(-(x * x)), saturates=_TAIL)
declare("erfi", lambda x, out: _TWO_OVER_ROOT_PI * exp(x * x), **_EXPONENTIAL)
declare("erfcx", _erfcx_partial, **_EXPONENTIAL)
declare("wofz", _wofz_partial)
declare("dawsn", lambda x, out: _with_gaussian_tail(x, 1.0 - 2.0 * x * out, 1.0))
declare("erfinv", lambda x, out: exp(out * out) / _TWO_OVER_ROOT_PI, is_quantile=True)
declare("erfcinv", lambda x, out: -exp(out * out) / _TWO_OVER_ROOT_PI, is_quantile=True)
declare("ndtri", lambda x, out: _ROOT_TWO_PI * exp(0.5 * out * out), is_quantile=True)
declare("ndtri_exp", lambda x, out: _ROOT_TWO_PI * exp(x + 0.5 * out * out), is_quantile=True)
declare("expit", lambda x, out: out * apply("expit", -x))


def _log_ndtr_partial(x: Value, out: Value) -> Value:
    left = _real("log_ndtr", x) < 0
    tail = 2.0 / apply("erfcx", where(left, x, 0.0) * -math.sqrt(0.5))
    body = exp(where(left, 0.0, -0.5 * x * x - out))
    return where(left, tail, body) / _ROOT_TWO_PI


declare("log_ndtr", _log_ndtr_partial)

declare("gamma", lambda x, out: out * _psi(x), overflows_above=1.0)
declare("gammaln", lambda x, out: _psi(x), is_logarithm=True)
declare("loggamma", lambda x, out: _psi(x), is_logarithm=True)
declare("gammasgn")
declare("psi", lambda x, out: trigamma(_real("digamma", x)))
declare("betaln", lambda a, b, out: (-digamma_step(a, b), -digamma_step(b, a)), is_logarithm=True)
HURWITZ_ZETA = special._ufuncs._zeta
library_call(
    HURWITZ_ZETA,
    lambda s, q, out: (fixed("zeta", "exponent"), -s * apply("_zeta", s + 1.0, q)),
    spelling="scipy.special.zeta",
)


def _rgamma_partial(x: Value, out: Value) -> Value:
    """By reflection on the left, where the poles of digamma meet the zeros of `out`."""
    left = _real("rgamma", x) < 0.5
    z = where(left, 1.0 - x, x)
    wave = cos(math.pi * x) - sin(math.pi * x) * _psi(z) / math.pi
    return where(left, apply("gamma", where(left, z, 1.0)) * wave, -out * _psi(z))


def _beta_partials(a: Value, b: Value, out: Value) -> Any:
    """Where only `gamma(a + b)` has a pole, the value is 0 and the slope is that of `rgamma`."""
    vanishes = is_pole(a + b) & equal(out, 0)
    p, q = where(vanishes, a, 1.0), where(vanishes, b, 1.0)
    size, inverse = apply("gamma", p) * apply("gamma", q), apply("rgamma", p + q)
    turning = _rgamma_partial(p + q, inverse)
    return tuple(
        where(vanishes, size * (turning + inverse * _psi(own)), -out * digamma_step(*pair))
        for own, pair in ((p, (a, b)), (q, (b, a)))
    )


declare("rgamma", _rgamma_partial)
declare("beta", _beta_partials)


def _binom_end(n: Value, part: Value) -> tuple[Value, Value]:
    """`digamma(part + 1)` without its poles, and their product with the zeros of `binom`."""
    is_past = (part < -0.5) & (n > -1)
    size = apply("beta", where(is_past, n + 1.0, 1.0), where(is_past, -part, 1.0))
    turning = where(is_past, size * cos(math.pi * (part + 1.0)), 0.0)
    return _psi(where(is_past, -part, part + 1.0)), turning


def _binom_partials(n: Value, k: Value, out: Value) -> Any:
    (top, at_top), (bottom, at_bottom) = _binom_end(n, n - k), _binom_end(n, k)
    return out * (_psi(n + 1.0) - top) + at_top, out * (top - bottom) - at_top + at_bottom


def _poch_partials(z: Value, m: Value, out: Value) -> Any:
    """At a pole of `gamma(z)`, by reflection. The poles cancel if `z + m` is one too."""
    end, reflects = z + m, is_pole(z)
    cancels = reflects & is_pole(end)
    vanishes = reflects & apply("logical_not", cancels)
    start = where(reflects, 1.0 - z, z)
    step = digamma_step(start, where(reflects, where(cancels, 1.0 - end, end) - start, m))
    size = apply("gamma", where(vanishes, end, 1.0)) * apply("gamma", where(vanishes, start, 1.0))
    return out * step + where(vanishes, size * cos(math.pi * z), 0.0), out * _psi(end)


declare("binom", _binom_partials)
declare("poch", _poch_partials)


def _times_powers(rest: Value, *powers: tuple[Value, Value]) -> Value:
    """`exp(rest)` times each `base ** exponent`. A base of 0 has no logarithm to differentiate."""
    factor: Any = 1.0
    for base, exponent in powers:
        is_zero = equal(base, 0)
        rest = rest + exponent * log(where(is_zero, 1.0, base))
        factor = factor * where(is_zero, base, 1.0) ** exponent
    return apply("multiply", exp(rest), factor)


def _gamma_density(a: Value, x: Value) -> Value:
    is_end = equal(x, math.inf)
    x = where(is_end, 1.0, x)
    return where(is_end, 0.0, _times_powers(-x - apply("gammaln", a), (x, a - 1.0)))


def _beta_density(a: Value, b: Value, x: Value) -> Value:
    return _times_powers(-apply("betaln", a, b), (x, a - 1.0), (1.0 - x, b - 1.0))


def _student_density(df: Value, t: Value) -> Value:
    decay = 0.5 * (df + 1.0) * apply("log1p", t * t / df)
    return exp(-decay - apply("betaln", 0.5 * df, 0.5)) / sqrt(df)


Formula = Callable[..., Value]


def _distribution(
    name: str, inverse: str, density: Formula, slopes: Sequence[Formula], sense: float
) -> None:
    """An integral of `density` and its inverse. `slopes` are the lower integral's, by shape."""

    def by_shapes(factor: Any, *args: Value) -> Any:
        return [on_demand(lambda f=f: factor * f(*args)) for f in slopes]  # type: ignore[misc]

    def forward(*args: Value) -> Any:
        return *by_shapes(sense, *args[:-1]), sense * density(*args[:-1])

    def backward(*args: Value) -> Any:
        *shapes, _, out = args
        stretch = 1.0 / density(*shapes, out)
        return *by_shapes(-stretch, *shapes, out), sense * stretch

    saturates = (*[None for _ in slopes], Saturation.BOUND)
    declare(name, forward, is_steep=True, saturates=saturates)
    declare(inverse, backward)


_BY_GAMMA_SHAPE = [parameters.gamma_shape_slope]
_BY_BETA_SHAPES = [functools.partial(parameters.beta_shape_slope, first=f) for f in (True, False)]
_distribution("gammainc", "gammaincinv", _gamma_density, _BY_GAMMA_SHAPE, 1.0)
_distribution("gammaincc", "gammainccinv", _gamma_density, _BY_GAMMA_SHAPE, -1.0)
_distribution("betainc", "betaincinv", _beta_density, _BY_BETA_SHAPES, 1.0)
_distribution("betaincc", "betainccinv", _beta_density, _BY_BETA_SHAPES, -1.0)
_distribution("stdtr", "stdtrit", _student_density, [parameters.student_shape_slope], 1.0)


def neighbours(name: str, order: Any, x: Value, sense: float) -> Value:
    return 0.5 * (apply(name, order - 1.0, x) + sense * apply(name, order + 1.0, x))


def _bessel(name: str, slope: Formula, by_order: Formula) -> None:
    def partials(v: Value, x: Value, out: Value) -> Any:
        return on_demand(lambda: by_order(v, _real(name, x))), slope(v, x, out)

    declare(name, partials, is_steep=True, overflows_above=1.0 if name == "iv" else None)


def _cylinder(name: str, by_order: Formula) -> None:
    _bessel(name, lambda v, x, out: neighbours(name, v, x, -1.0), by_order)


def _with_scaled_tail(v: Any, x: Value, out: Value, sense: float, near: Value) -> Value:
    """The slope of `ive` (sense -1) or `kve`, by the asymptotic series where `near` cancels."""
    if x.dtype.kind == "c":
        return near
    is_far = apply("absolute", x) > 200.0 * (1.0 + v * v)
    inverse = 1.0 / where(is_far, x, math.inf)
    terms: list[Any] = [1.0]
    for k in range(1, 8):
        terms.append(terms[-1] * (4.0 * v * v - (2 * k - 1) ** 2) * (sense / (8 * k)))
    size = apply("absolute", inverse)
    slope = polynomial(size, [-(k + 0.5) * term for k, term in enumerate(terms)])
    return where(is_far, out * inverse * slope / polynomial(size, terms), near)


def _ive_slope(v: Any, x: Value, out: Value) -> Value:
    near = neighbours("ive", v, x, 1.0) - sign(_real("ive", x)) * out
    return _with_scaled_tail(v, x, out, -1.0, near)


def _kve_slope(v: Value, x: Value, out: Value) -> Value:
    return _with_scaled_tail(v, x, out, 1.0, out - neighbours("kve", v, x, 1.0))


def _i1_slope(x: Value, out: Value, even: str, scale: Any) -> Value:
    """`i0(x) - i1(x) / x` or its scaled form. Near 0 the quotient is a series times `scale`."""
    is_near = apply("absolute", x) < 0.05
    series = scale * polynomial(x * x, [1 / 2, 1 / 16, 1 / 384, 1 / 18432, 1 / 1474560])
    return apply(even, x) - where(is_near, series, out / where(is_near, 1.0, x))


def _i1e_slope(x: Value, out: Value) -> Value:
    near = _i1_slope(x, out, "i0e", exp(-apply("absolute", x))) - sign(x) * out
    return _with_scaled_tail(1.0, x, out, -1.0, near)


_cylinder("jv", parameters.j_order_slope)
_cylinder("yv", parameters.y_order_slope)
for _name in ("hankel1", "hankel2"):  # their argument is always made complex
    declare(_name, lambda v, x, out, f=_name: (fixed(f, "order"), neighbours(f, v, x, -1.0)))
_i_by_order, _k_by_order = parameters.i_order_slope, parameters.k_order_slope
_bessel("iv", lambda v, x, _: neighbours("iv", v, x, 1.0), lambda v, x: _i_by_order(v, x, False))
_bessel("kv", lambda v, x, _: -neighbours("kv", v, x, 1.0), lambda v, x: _k_by_order(v, x, False))
_bessel("ive", _ive_slope, lambda v, x: _i_by_order(v, x, True))
_bessel("kve", _kve_slope, lambda v, x: _k_by_order(v, x, True))
declare("j0", lambda x, out: -apply("j1", x))
declare("j1", lambda x, out: neighbours("jv", 1.0, x, -1.0))
declare("y0", lambda x, out: -apply("y1", x))
declare("y1", lambda x, out: apply("y0", x) - out / x)
declare("i0", lambda x, out: apply("i1", x), **_EXPONENTIAL)
declare("i1", lambda x, out: _i1_slope(x, out, "i0", 1.0), **_EXPONENTIAL)
declare("i0e", lambda x, out: _with_scaled_tail(0, x, out, -1.0, apply("i1e", x) - sign(x) * out))
declare("i1e", _i1e_slope)
declare("k0", lambda x, out: -apply("k1", x))
declare("k1", lambda x, out: -apply("k0", x) - out / x)
declare("k0e", lambda x, out: _with_scaled_tail(0, x, out, 1.0, out - apply("k1e", x)))
declare("k1e", lambda x, out: _with_scaled_tail(1, x, out, 1.0, out - apply("k0e", x) - out / x))

declare("sindg", lambda x, out: math.radians(1.0) * apply("cosdg", x))
declare("cosdg", lambda x, out: -math.radians(1.0) * apply("sindg", x))

declare("exp1", lambda x, out: -exp(-x) / x)


def _expn_partials(n: Value, x: Value, out: Value) -> Any:
    lower = cast(apply("expn", apply("maximum", n - 1, 0), x), out.dtype)
    return fixed("expn", "order"), -where(n >= 1, lower, (out + exp(-x)) / x)


declare("expn", _expn_partials)
declare("expi", lambda x, out: exp(x) / x)
declare("spence", _spence_partial)
declare("wrightomega", lambda x, out: out / (1.0 + out))


def _hypergeometric(name: str) -> None:
    def partials(*args: Value) -> Any:
        """A series that ends does so before any pole of its lower parameter, unknown to SciPy."""
        *upper, lower, x, out = args
        factor = math.prod(upper[1:], start=upper[0])
        is_line = functools.reduce(operator.or_, [equal(one, -1) for one in upper])
        raised = apply(name, *[one + 1.0 for one in (*upper, lower)], x)
        slope = factor / lower * where(is_line | equal(factor, 0), 1.0, raised)
        return *[fixed(name, "parameters") for _ in (*upper, lower)], slope

    declare(name, partials)


_hypergeometric("hyp1f1")
_hypergeometric("hyp2f1")


def _series_slope(name: str, factor: float, *parameters: float) -> None:
    """For a hypergeometric function by another name, whose usual formula is 0/0 at 0."""

    def partial(x: Value, out: Value) -> Value:
        return factor * cast(apply(f"hyp{len(parameters) - 1}f1", *parameters, x), out.dtype)

    declare(name, partial)


_series_slope("ellipk", math.pi / 8, 1.5, 1.5, 2.0)
_series_slope("ellipe", -math.pi / 8, 0.5, 1.5, 2.0)
_series_slope("exprel", 0.5, 2.0, 3.0)
