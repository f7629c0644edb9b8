"""The table of NumPy's ufuncs and their partial derivatives.

A partial is a formula in the operands and the result. Where a product with the seed would be
wrong or wasteful, it is instead a function `(seed, masked)` that applies the derivative itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from srcad.ir.nodes import Const, Op, Value, is_const
from srcad.ir.types import DType
from srcad.ops.elementwise import Elementwise, Partials, apply, cast, scale, where

UFUNCS: dict[Any, Elementwise] = {}


def register(ufunc: Any, partials: Partials | None = None, spelling: str = "") -> None:
    """Make `ufunc` a primitive. One from outside NumPy needs its dotted name as `spelling`."""
    UFUNCS[ufunc] = Elementwise(ufunc.__name__, ufunc, partials, spelling)


def elementwise(ufunc: Any, spelling: str = "") -> Callable[[Partials], Partials]:
    def declare(partials: Partials) -> Partials:
        register(ufunc, partials, spelling)
        return partials

    return declare


def _unary(name: str) -> Callable[[Any], Value]:
    return lambda x: apply(name, x)


exp, log, sqrt, sign = map(_unary, ("exp", "log", "sqrt", "sign"))
sin, cos, sinh, cosh = map(_unary, ("sin", "cos", "sinh", "cosh"))


def equal(x: Any, y: Any) -> Value:
    return apply("equal", x, y)


def _like(x: Value, other: Value) -> Value:
    """`x` in the precision of `other`."""
    return cast(x, other.dtype)


for _flat in (
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.left_shift, np.right_shift),
    *(np.isnan, np.isinf, np.isfinite, np.signbit),
    *(np.floor, np.ceil, np.trunc, np.rint, np.floor_divide, np.spacing),
    np.sign,  # of reals: the front end expands the sign of a complex number
):
    register(_flat)

register(np.add, lambda x, y, out: (1, 1))
register(np.subtract, lambda x, y, out: (1, -1))
register(np.multiply, lambda x, y, out: (y, x))
register(np.negative, lambda x, out: -1)
register(np.positive, lambda x, out: 1)
register(np.square, lambda x, out: 2.0 * x)
register(np.reciprocal, lambda x, out: -(out * out))
register(np.sqrt, lambda x, out: 0.5 / out)
register(np.cbrt, lambda x, out: 1.0 / (3.0 * out * out))
register(np.exp, lambda x, out: out)
register(np.exp2, lambda x, out: math.log(2.0) * out)
register(np.expm1, lambda x, out: exp(x))
register(np.log, lambda x, out: 1.0 / x)
register(np.log2, lambda x, out: math.log2(math.e) / x)
register(np.log10, lambda x, out: math.log10(math.e) / x)
register(np.log1p, lambda x, out: 1.0 / (1.0 + x))
register(np.sin, lambda x, out: cos(x))
register(np.cos, lambda x, out: -sin(x))
register(np.tan, lambda x, out: 1.0 + out * out)
register(np.arcsin, lambda x, out: 1.0 / sqrt((1.0 - x) * (1.0 + x)))
register(np.arccos, lambda x, out: -1.0 / sqrt((1.0 - x) * (1.0 + x)))
register(np.arctan, lambda x, out: 1.0 / (1.0 + x * x))
register(np.sinh, lambda x, out: cosh(x))
register(np.cosh, lambda x, out: sinh(x))
register(np.tanh, lambda x, out: 1.0 - out * out)
register(np.arcsinh, lambda x, out: 1.0 / cosh(out))
register(np.arccosh, lambda x, out: 1.0 / (sqrt(x - 1.0) * sqrt(x + 1.0)))
register(np.arctanh, lambda x, out: 1.0 / ((1.0 - x) * (1.0 + x)))
register(np.fabs, lambda x, out: sign(x))
register(np.conjugate, lambda x, out: lambda seed, masked: apply("conjugate", seed))
register(np.remainder, lambda x, y, out: (1, -apply("rint", (x - out) / y)))
register(np.fmod, lambda x, y, out: (1, -apply("rint", (x - out) / y)))
register(np.copysign, lambda x, y, out: (sign(x) * apply("copysign", 1.0, _like(y, out)), 0))
register(np.nextafter, lambda x, y, out: (1, 0))
register(np.heaviside, lambda x, y, out: (0, _like(equal(x, 0), out)))
register(np.ldexp, lambda x, n, out: (lambda seed, masked: apply("ldexp", seed, n), 0))
for _to_radians in (np.deg2rad, np.radians):
    register(_to_radians, lambda x, out: math.pi / 180.0)
for _to_degrees in (np.rad2deg, np.degrees):
    register(_to_degrees, lambda x, out: 180.0 / math.pi)


@elementwise(np.divide)
def divide_partials(x: Value, y: Value, out: Value) -> Any:
    inverse = 1.0 / y
    return inverse, -(out * inverse)


@elementwise(np.absolute)
def absolute_partial(x: Value, out: Value) -> Any:
    if x.dtype.kind == "c":
        return apply("conjugate", x) / where(equal(out, 0), 1.0, out)
    return sign(x)


def power_partials(x: Value, y: Value, out: Value) -> Any:
    def by_exponent(seed: Value, masked: bool) -> Value | None:
        flat = equal(x, 0) & (y >= 0) if out.dtype.kind == "f" else equal(x, 0)
        return scale(seed, where(flat, 0.0, out * log(where(flat, 1.0, _like(x, out)))), masked)

    if is_const(y, 0) or is_const(y, 1):
        return y, by_exponent
    if isinstance(y, Const):
        return y * _like(x, out) ** (y - 1), by_exponent
    return y * _like(x, out) ** where(equal(y, 0) & equal(x, 0), 1.0, y - 1), by_exponent


register(np.power, power_partials)
register(np.float_power, power_partials)


@elementwise(np.arctan2)
def arctan2_partials(y: Value, x: Value, out: Value) -> Any:
    radius = apply("hypot", x, y)
    return x / radius / radius, -(y / radius / radius)


@elementwise(np.hypot)
def hypot_partials(x: Value, y: Value, out: Value) -> Any:
    length = where(equal(out, 0), 1.0, out)
    return x / length, y / length


def _log_add_partials(exponential: str) -> Partials:
    def partials(x: Value, y: Value, out: Value) -> Any:
        gap = where(equal(x, y) & apply("isinf", x), 0.0, y - x)
        return 1.0 / (1.0 + apply(exponential, gap)), 1.0 / (1.0 + apply(exponential, -gap))

    return partials


register(np.logaddexp, _log_add_partials("exp"))
register(np.logaddexp2, _log_add_partials("exp2"))


def extreme_partials(x: Value, y: Value, out: Value) -> Any:
    """The winner takes all, and a tie shares evenly. A NaN that is passed on is the winner."""

    def share(mine: Value, other: Value) -> Callable[[Value, bool], Value]:
        def applied(seed: Value, masked: bool) -> Value:
            lost = apply("not_equal", mine, out) & equal(other, out)
            return where(lost, 0.0, where(equal(mine, other), 0.5 * seed, seed))

        return applied

    return share(x, y), share(y, x)


for _extreme in (np.maximum, np.minimum, np.fmax, np.fmin):
    register(_extreme, extreme_partials)


class ImaginaryPart(Elementwise):
    """A fresh copy of the imaginary part. `cast` takes the real part."""

    def resolve(self, args: Sequence[Value]) -> tuple[DType, ...]:
        return args[0].dtype, np.finfo(args[0].dtype).dtype

    def python(self, op: Op, *args: str) -> str:
        return f"np.array({args[0]}.imag)" + ("" if op.result.ndim else "[()]")


ImaginaryPart("imag", lambda z: np.asarray(z).imag[()], lambda z, out: -1j)
