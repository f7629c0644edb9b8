"""The gamma functions of `math`, and `cmath`. None of it needs SciPy."""

from __future__ import annotations

import cmath
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from srcad.library.python.numbers import FloatFunction, math_function
from srcad.library.tools import implements
from srcad.library.tools.ir import LIBRARY_CALL, Value, declare, ops

_SHIFT = 10  # from here on, the series below is good to a rounding
_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)


def polynomial(x: Value, coefficients: Sequence[Any]) -> Any:
    """Emit the sum of rising powers."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = coefficient + total * x
    return total


def digamma(x: Value) -> Value:
    """Emit the slope of log-gamma in elementary operations, which differentiate further."""
    reflected = x <= 0
    z = ops.where(reflected, 1.0 - x, x)
    far = z + float(_SHIFT)
    inverse = 1.0 / far
    square = inverse * inverse
    result: Value = ops.apply("log", far) - 0.5 * inverse - square * polynomial(square, _SERIES)
    for k in reversed(range(_SHIFT)):
        result = result - 1.0 / (z + float(k))
    angle = math.pi * ops.where(reflected, x - ops.apply("rint", x), 0.25)
    return result - ops.where(reflected, math.pi / ops.apply("tan", angle), 0.0)


def digamma_step(a: Value, b: Value) -> Value:
    """`digamma(a + b) - digamma(a)`, which for a large `a` is too small to get by subtracting."""
    is_far = (a > 1e3) & (a + b > 1e3)
    start = ops.where(is_far, a, 1.0)
    step = ops.where(is_far, b, 0.0)
    product = step / start / (start + step)
    curved = 0.5 + (1.0 / start + 1.0 / (start + step)) / 12.0
    far = ops.apply("log1p", step / start) + product * curved
    return ops.where(is_far, far, digamma(a + b) - digamma(a))


def trigamma(x: Value) -> Value:
    reflected = x <= 0
    z = ops.where(reflected, 1.0 - x, x)
    inverse = 1.0 / (z + float(_SHIFT))
    square = inverse * inverse
    series = polynomial(square, [2 * (k + 1) * term for k, term in enumerate(_SERIES)])
    result = inverse + square * (0.5 + inverse * series)
    for k in reversed(range(_SHIFT)):
        result = result + 1.0 / ((z + float(k)) * (z + float(k)))
    wave = ops.apply("sin", math.pi * ops.where(reflected, x - ops.apply("rint", x), 0.25))
    return ops.where(reflected, math.pi**2 / (wave * wave) - result, result)


def is_pole(x: Value) -> Value:
    return (x <= 0) & ops.apply("equal", ops.apply("floor", x), x)


for _name, _partial, _undefined in (
    ("lgamma", lambda x, out: digamma(x), lambda x: is_pole(x) & ops.apply("isfinite", x)),
    ("gamma", lambda x, out: out * digamma(x), is_pole),
):
    _function = getattr(math, _name)
    declare(
        FloatFunction(
            f"math_{_name}",
            lambda x, f=_function: np.float64(f(x)),
            _partial,
            f"math.{_name}",
            cost=LIBRARY_CALL,
            is_logarithm=_name == "lgamma",
        )
    )
    math_function(_function, f"math_{_name}", _undefined, overflows=True)


def _checked(ufunc: Any, z: Any, error: Any) -> Any:
    """Unlike NumPy, `cmath` raises where a finite operand has no finite result."""
    result = ufunc(complex(z))
    if np.isfinite(z) and not np.isfinite(result):
        raise error("math domain error" if error is ValueError else "math range error")
    return complex(result)


def _complex_function(name: str, error: Any) -> None:
    ufunc = getattr(np, f"arc{name[1:]}" if name.startswith("a") else name)

    @implements(getattr(cmath, name))
    def apply(z: Any) -> Any:
        return _checked(ufunc, z, error)


for _name in ("exp", "sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _complex_function(_name, OverflowError)
for _name in ("sqrt", "log10", "asin", "acos", "atan", "asinh", "acosh", "atanh"):
    _complex_function(_name, ValueError)


@implements(cmath.log)
def log(z: Any, base: Any = None) -> Any:
    natural = _checked(np.log, z, ValueError)
    return natural if base is None else natural / _checked(np.log, base, ValueError)


@implements(cmath.phase)
def phase(z: Any) -> Any:
    return math.atan2(complex(z).imag, complex(z).real)


@implements(cmath.polar)
def polar(z: Any) -> Any:
    return abs(complex(z)), phase(z)


@implements(cmath.rect)
def rect(r: Any, phi: Any) -> Any:
    return complex(r * math.cos(phi), r * math.sin(phi))


def _predicate(name: str) -> None:
    ufunc = getattr(np, name)

    @implements(getattr(cmath, name))
    def apply(z: Any) -> Any:
        return bool(ufunc(complex(z)))


for _name in ("isfinite", "isinf", "isnan"):
    _predicate(_name)


@implements(math.frexp)
def frexp(x: Any) -> tuple[float, int]:
    mantissa, exponent = np.frexp(float(x))
    return float(mantissa), int(exponent)
