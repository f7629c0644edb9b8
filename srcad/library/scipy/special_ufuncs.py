"""SciPy's special functions that are element-wise primitives, with their partial derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NoReturn

from scipy import special

from srcad.library.python.special import digamma
from srcad.library.tools import UnsupportedError
from srcad.library.tools.ir import (
    Partials,
    Value,
    apply,
    builder,
    cast,
    cos,
    equal,
    exp,
    library_call,
    log,
    sign,
    sin,
    sqrt,
    where,
)

_TWO_OVER_ROOT_PI = 2.0 / math.sqrt(math.pi)
_ROOT_TWO_PI = math.sqrt(2.0 * math.pi)


def _declare(name: str, partials: Partials | None = None) -> None:
    library_call(getattr(special, name), partials, spelling=f"scipy.special.{name}")


def _fixed(name: str, parameter: str) -> Callable[[Value, bool], NoReturn]:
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


def _ratio(value: Value, x: Value, limit: float) -> Value:
    """`value / x`, and `limit` at 0."""
    return where(equal(x, 0), limit, value / where(equal(x, 0), 1.0, x))


def _real(name: str, x: Value) -> Value:
    if x.dtype.kind == "c":
        _fixed(name, "complex argument")(x, False)
    return x


_declare("erf", lambda x, out: _TWO_OVER_ROOT_PI * exp(-(x * x)))
_declare("erfc", lambda x, out: -_TWO_OVER_ROOT_PI * exp(-(x * x)))
_declare("erfi", lambda x, out: _TWO_OVER_ROOT_PI * exp(x * x))
_declare("erfcx", lambda x, out: 2.0 * x * out - _TWO_OVER_ROOT_PI)
_declare("wofz", lambda x, out: 1j * _TWO_OVER_ROOT_PI - 2.0 * x * out)
_declare("dawsn", lambda x, out: 1.0 - 2.0 * x * out)
_declare("erfinv", lambda x, out: exp(out * out) / _TWO_OVER_ROOT_PI)
_declare("erfcinv", lambda x, out: -exp(out * out) / _TWO_OVER_ROOT_PI)
_declare("ndtri", lambda x, out: _ROOT_TWO_PI * exp(0.5 * out * out))
_declare("ndtri_exp", lambda x, out: _ROOT_TWO_PI * exp(x + 0.5 * out * out))
_declare("expit", lambda x, out: out * (1.0 - out))


def _log_ndtr_partial(x: Value, out: Value) -> Value:
    left = _real("log_ndtr", x) < 0
    tail = 2.0 / apply("erfcx", where(left, x, 0.0) * -math.sqrt(0.5))
    body = exp(where(left, 0.0, -0.5 * x * x - out))
    return where(left, tail, body) / _ROOT_TWO_PI


_declare("log_ndtr", _log_ndtr_partial)

_declare("gamma", lambda x, out: out * _psi(x))
_declare("gammaln", lambda x, out: _psi(x))
_declare("loggamma", lambda x, out: _psi(x))
_declare("gammasgn")
_declare("psi", lambda x, out: apply("_zeta", 2.0, _real("digamma", x)))
_declare("beta", lambda a, b, out: (out * (_psi(a) - _psi(a + b)), out * (_psi(b) - _psi(a + b))))
_declare("betaln", lambda a, b, out: (_psi(a) - _psi(a + b), _psi(b) - _psi(a + b)))
HURWITZ_ZETA = special._ufuncs._zeta
library_call(
    HURWITZ_ZETA,
    lambda s, q, out: (_fixed("zeta", "exponent"), -s * apply("_zeta", s + 1.0, q)),
    spelling="scipy.special.zeta",
)


def _rgamma_partial(x: Value, out: Value) -> Value:
    """By reflection on the left, where the poles of digamma meet the zeros of `out`."""
    left = _real("rgamma", x) < 0.5
    z = where(left, 1.0 - x, x)
    wave = cos(math.pi * x) - sin(math.pi * x) * _psi(z) / math.pi
    return where(left, apply("gamma", where(left, z, 1.0)) * wave, -out * _psi(z))


_declare("rgamma", _rgamma_partial)
_declare(
    "binom",
    lambda n, k, out: (
        out * (_psi(n + 1.0) - _psi(n - k + 1.0)),
        out * (_psi(n - k + 1.0) - _psi(k + 1.0)),
    ),
)
_declare("poch", lambda z, m, out: (out * (_psi(z + m) - _psi(z)), out * _psi(z + m)))


def _power_log(exponent: Value, x: Value) -> Value:
    return exponent * log(where(equal(exponent, 0) & equal(x, 0), 1.0, x))


def _gamma_density(a: Value, x: Value) -> Value:
    return exp(_power_log(a - 1.0, x) - x - apply("gammaln", a))


def _beta_density(a: Value, b: Value, x: Value) -> Value:
    return exp(_power_log(a - 1.0, x) + _power_log(b - 1.0, 1.0 - x) - apply("betaln", a, b))


def _student_density(df: Value, t: Value) -> Value:
    decay = 0.5 * (df + 1.0) * apply("log1p", t * t / df)
    return exp(-decay - apply("betaln", 0.5 * df, 0.5)) / sqrt(df)


def _distribution(name: str, inverse: str, density: Callable[..., Value], sense: float) -> None:
    """An integral of `density` and its inverse, with slopes in the last argument alone."""

    def forward(*args: Value) -> Any:
        *shapes, x, _ = args
        return *[_fixed(name, "shape") for _ in shapes], sense * density(*shapes, x)

    def backward(*args: Value) -> Any:
        *shapes, _, out = args
        return *[_fixed(inverse, "shape") for _ in shapes], sense / density(*shapes, out)

    _declare(name, forward)
    _declare(inverse, backward)


_distribution("gammainc", "gammaincinv", _gamma_density, 1.0)
_distribution("gammaincc", "gammainccinv", _gamma_density, -1.0)
_distribution("betainc", "betaincinv", _beta_density, 1.0)
_distribution("betaincc", "betainccinv", _beta_density, -1.0)
_distribution("stdtr", "stdtrit", _student_density, 1.0)


def _neighbours(name: str, order: Any, x: Value, sense: float) -> Value:
    return 0.5 * (apply(name, order - 1.0, x) + sense * apply(name, order + 1.0, x))


def _bessel(name: str, slope: Callable[[Value, Value, Value], Value]) -> None:
    _declare(name, lambda v, x, out: (_fixed(name, "order"), slope(v, x, out)))


def _cylinder(name: str, family: str) -> None:
    _bessel(name, lambda v, x, out: _neighbours(family, v, x, -1.0))


for _name in ("jv", "yv", "hankel1", "hankel2"):
    _cylinder(_name, _name)
_bessel("iv", lambda v, x, out: _neighbours("iv", v, x, 1.0))
_bessel("kv", lambda v, x, out: -_neighbours("kv", v, x, 1.0))
_bessel("ive", lambda v, x, out: _neighbours("ive", v, x, 1.0) - sign(_real("ive", x)) * out)
_bessel("kve", lambda v, x, out: out - _neighbours("kve", v, x, 1.0))
_declare("j0", lambda x, out: -apply("j1", x))
_declare("j1", lambda x, out: _neighbours("jv", 1.0, x, -1.0))
_declare("y0", lambda x, out: -apply("y1", x))
_declare("y1", lambda x, out: apply("y0", x) - out / x)
_declare("i0", lambda x, out: apply("i1", x))
_declare("i1", lambda x, out: _neighbours("iv", 1.0, x, 1.0))
_declare("i0e", lambda x, out: apply("i1e", x) - sign(x) * out)
_declare("i1e", lambda x, out: _neighbours("ive", 1.0, x, 1.0) - sign(x) * out)
_declare("k0", lambda x, out: -apply("k1", x))
_declare("k1", lambda x, out: -apply("k0", x) - out / x)
_declare("k0e", lambda x, out: out - apply("k1e", x))
_declare("k1e", lambda x, out: out - apply("k0e", x) - out / x)

_declare("exp1", lambda x, out: -exp(-x) / x)
_declare("expn", lambda n, x, out: (_fixed("expn", "order"), ((n - 1) * out - exp(-x)) / x))
_declare("expi", lambda x, out: exp(x) / x)
_declare("spence", lambda x, out: _ratio(log(x), 1.0 - x, -1.0))
_declare("wrightomega", lambda x, out: out / (1.0 + out))
_declare(
    "hyp1f1",
    lambda a, b, x, out: (
        *[_fixed("hyp1f1", "parameters")] * 2,
        a / b * apply("hyp1f1", a + 1.0, b + 1.0, x),
    ),
)
_declare(
    "hyp2f1",
    lambda a, b, c, x, out: (
        *[_fixed("hyp2f1", "parameters")] * 3,
        a * b / c * apply("hyp2f1", a + 1.0, b + 1.0, c + 1.0, x),
    ),
)


def _series_slope(name: str, factor: float, *parameters: float) -> None:
    """For a hypergeometric function by another name, whose usual formula is 0/0 at 0."""

    def partial(x: Value, out: Value) -> Value:
        return factor * cast(apply(f"hyp{len(parameters) - 1}f1", *parameters, x), out.dtype)

    _declare(name, partial)


_series_slope("ellipk", math.pi / 8, 1.5, 1.5, 2.0)
_series_slope("ellipe", -math.pi / 8, 0.5, 1.5, 2.0)
_series_slope("exprel", 0.5, 2.0, 3.0)
