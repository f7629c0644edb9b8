"""The special functions of mathematical physics, with their partial derivatives."""

from __future__ import annotations

import math
from typing import Any

from srcad.library.scipy.special_ufuncs import declare, fixed, neighbours, on_demand
from srcad.library.tools import UnsupportedError
from srcad.library.tools.ir import Value, apply, cast, cos, equal, exp, ops, sin, sqrt, where


def _carlson(x: Any, y: Any, z: Any, like: Value) -> Value:
    return cast(apply("elliprd", x, y, z), like.dtype)


declare("elliprd", lambda x, y, z, out: (fixed("elliprd", "arguments"),) * 3)
declare(
    "elliprf",
    lambda x, y, z, out: (
        on_demand(lambda: _carlson(y, z, x, out) / -6.0),
        on_demand(lambda: _carlson(z, x, y, out) / -6.0),
        on_demand(lambda: _carlson(x, y, z, out) / -6.0),
    ),
)
declare("ellipkm1", lambda p, out: _carlson(0.0, 1.0, p, out) / -6.0)


def _by_parameter(phi: Value, m: Value, out: Value, is_first_kind: bool) -> Value:
    """The slope of an incomplete integral in `m`, by Carlson's form, which is not 0/0 at 0."""

    def up_to(sine: Any, cosine: Any, m: Value) -> Value:
        rest = 1.0 - m * sine * sine
        y, z = (1.0, rest) if is_first_kind else (rest, 1.0)
        slope: Value = sine**3 * _carlson(cosine * cosine, y, z, out)
        return slope / (6.0 if is_first_kind else -6.0)

    turns = apply("rint", phi / math.pi)
    angle = phi - math.pi * turns
    whole = up_to(1.0, 0.0, where(equal(turns, 0), 0.0, m))
    return up_to(sin(angle), cos(angle), m) + 2.0 * turns * whole


def _incomplete(name: str, is_first_kind: bool) -> None:
    def partials(phi: Value, m: Value, out: Value) -> Any:
        root = sqrt(1.0 - m * sin(phi) * sin(phi))
        by_parameter = on_demand(lambda: _by_parameter(phi, m, out, is_first_kind))
        return 1.0 / root if is_first_kind else root, by_parameter

    declare(name, partials)


_incomplete("ellipkinc", True)
_incomplete("ellipeinc", False)


def _kelvin(real: str, imaginary: str, over_x: Any) -> None:
    def quotient(slope: Value, x: Value, part: int) -> Value:
        """`over_x` gives its series, for the functions that are smooth at 0."""
        if over_x is None:
            return slope / x
        return where(equal(x, 0), over_x(x * x)[part], slope / where(equal(x, 0), 1.0, x))

    declare(real, lambda x, out: apply(f"{real}p", x))
    declare(imaginary, lambda x, out: apply(f"{imaginary}p", x))
    declare(f"{real}p", lambda x, out: -apply(imaginary, x) - quotient(out, x, 0))
    declare(f"{imaginary}p", lambda x, out: apply(real, x) - quotient(out, x, 1))


_kelvin("ber", "bei", lambda square: (square / -16.0, 0.5 - square * square / 384.0))
_kelvin("ker", "kei", None)


def _struve(name: str, sense: float) -> None:
    def partials(v: Value, x: Value, out: Value) -> Any:
        source = apply("power", 0.5 * x, v) * apply("rgamma", v + 1.5) / math.sqrt(4 * math.pi)
        # At 0 the lower orders have poles, but the slope is that of the first term of the series.
        slope = neighbours(name, v, x, sense) + source
        return fixed(name, "order"), where(equal(x, 0), 2.0 * (v + 1.0) * source, slope)

    declare(name, partials)


_struve("struve", -1.0)
_struve("modstruve", 1.0)


def _scaled_hankel(name: str, turn: complex) -> None:
    declare(name, lambda v, x, out: (fixed(name, "order"), neighbours(name, v, x, -1) + turn * out))


_scaled_hankel("hankel1e", -1j)
_scaled_hankel("hankel2e", 1j)

declare("hyp0f1", lambda b, x, out: (fixed("hyp0f1", "parameter"), apply("hyp0f1", b + 1, x) / b))
declare(
    "hyperu",
    lambda a, b, x, out: (
        *[fixed("hyperu", "parameters")] * 2,
        -a * apply("hyperu", a + 1.0, b + 1.0, x),
    ),
)


def _owens_t_partials(h: Value, a: Value, out: Value) -> Any:
    by_height = exp(-0.5 * h * h) * apply("erf", a * h * math.sqrt(0.5)) / -math.sqrt(8 * math.pi)
    return by_height, exp(-0.5 * h * h * (1.0 + a * a)) / (2 * math.pi * (1.0 + a * a))


declare("owens_t", _owens_t_partials)


def _legendre_partials(m: Value, v: Value, x: Value, out: Value) -> Any:
    def slope() -> Value:
        is_inside = apply("not_equal", x * x, 1.0)
        everywhere = ops.reduce("all", is_inside, range(x.ndim)) if x.ndim else is_inside
        ops.require(everywhere, UnsupportedError, "cannot differentiate `lpmv` at 1 or -1")
        higher = apply("lpmv", m, v + 1.0, x)
        return ((v + 1.0) * x * out - (v - m + 1.0) * higher) / ((1.0 - x) * (1.0 + x))

    return fixed("lpmv", "order"), fixed("lpmv", "degree"), on_demand(slope)


declare("lpmv", _legendre_partials)


def _orthogonal(name: str, factor: Any) -> None:
    """A family whose slope is `factor` times the polynomial below, with each parameter raised."""

    def partials(n: Value, *rest: Value) -> Any:
        *parameters, x, out = rest
        is_constant = equal(n, 0)
        raised = [parameter + 1.0 for parameter in parameters]
        lower = apply(name, where(is_constant, n, n - 1), *raised, x)
        slope = cast(where(is_constant, 0.0, factor(n, *parameters) * lower), out.dtype)
        return fixed(name, "degree"), *[fixed(name, "parameters") for _ in parameters], slope

    declare(name, partials)


_orthogonal("eval_genlaguerre", lambda n, alpha: -1.0)
_orthogonal("eval_gegenbauer", lambda n, alpha: 2.0 * alpha)
_orthogonal("eval_jacobi", lambda n, alpha, beta: 0.5 * (n + alpha + beta + 1.0))
