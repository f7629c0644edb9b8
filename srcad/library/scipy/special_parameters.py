"""Slopes in the shapes of the incomplete gamma and beta functions, and in Bessel functions' order.

Each is an integral or a series, summed over a fixed number of terms on a new last axis. The terms
are elementary, so they can be differentiated again. The sums are in double precision.
"""

from __future__ import annotations

import math
from typing import Any

from srcad.library.python.special import digamma, digamma_step
from srcad.library.tools import UnsupportedError
from srcad.library.tools.ir import (
    FLOAT,
    Value,
    apply,
    as_value,
    cast,
    cos,
    equal,
    exp,
    log,
    ops,
    sin,
    sqrt,
    where,
)

_LARGEST_ORDER, _LARGEST_ARGUMENT = 50, 300  # of J and Y, whose integrands oscillate


def _spread(*operands: Any) -> list[Value]:
    """The operands, ready to broadcast against a vector of terms."""
    values = [cast(operand, FLOAT.dtype) for operand in operands]
    return [ops.index(v, [*[slice(None)] * v.ndim, None]) if v.ndim else v for v in values]


def _total(terms: Value) -> Value:
    return ops.reduce("sum", terms, [terms.ndim - 1])


def _steps(count: int) -> Value:
    return cast(ops.arange(count), FLOAT.dtype)


def _fixed(value: Value) -> Value:
    """For the placing of nodes, on which an integral does not depend."""
    return ops.stop_gradient(value)


def _half_line(rate: Value) -> tuple[Value, Value]:
    """Nodes and weights on (0, inf), for what falls off at about this rate or far more slowly."""
    s = 0.1 * _steps(200) - 3.6
    nodes = exp(s - exp(-s)) / _fixed(rate)
    return nodes, 0.1 * nodes * (1.0 + exp(-s))


def _interval(length: Any, count: int) -> tuple[Value, Value]:
    """Nodes and weights on (0, length), by the tanh-sinh rule."""
    step = 6.4 / count
    s = step * _steps(count + 1) - 3.2
    angle = math.pi * apply("sinh", s)
    left, right = 1.0 / (1.0 + exp(-angle)), 1.0 / (1.0 + exp(angle))
    return length * left, length * (step * math.pi * apply("cosh", s) * left * right)


def gamma_shape_slope(a: Value, x: Value) -> Value:
    """Of `gammainc`. The integral is over `log(t)`, from `x` away from the mode."""
    is_end = equal(x, 0) | equal(x, math.inf)
    a, x = _spread(a, where(is_end, 1.0, x))
    sense = where((x > a) & (x > 1), 1.0, -1.0)
    nodes, weights = _half_line(apply("absolute", a - x) + sqrt(x) + 1.0)
    shift = apply("minimum", sense * nodes, 50.0)  # nothing is left there, and `exp` is finite
    start = a * log(x) - x - apply("gammaln", a)
    density = exp(start + a * shift - x * apply("expm1", shift))
    return where(is_end, 0.0, -_total(sense * weights * density * (log(x) - digamma(a) + shift)))


def _softplus(u: Value) -> Value:
    return apply("logaddexp", 0.0, u)


def _beta_slope_at_odds(a: Value, b: Value, odds: Value, first: bool) -> Value:
    """Of `betainc`, where `odds` is `log(x / (1 - x))`."""
    a, b, odds = _spread(a, b, odds)
    x, rest = exp(-_softplus(-odds)), exp(-_softplus(odds))
    sense = where(x * (b + 1.0) > rest * (a + 1.0), 1.0, -1.0)
    nodes, weights = _half_line(
        apply("absolute", a * rest - b * x) + sqrt((a + b) * x * rest) + 1.0
    )
    u = odds + sense * nodes
    log_t, log_rest = -_softplus(-u), -_softplus(u)
    density = exp(a * log_t + b * log_rest - apply("betaln", a, b))
    score = log_t + digamma_step(a, b) if first else log_rest + digamma_step(b, a)
    return -_total(sense * weights * density * score)


def beta_shape_slope(a: Value, b: Value, x: Value, first: bool) -> Value:
    is_end = equal(x, 0) | equal(x, 1)
    inside = cast(where(is_end, 0.5, x), FLOAT.dtype)
    odds = log(inside) - apply("log1p", -inside)
    return where(is_end, 0.0, _beta_slope_at_odds(a, b, odds, first))


def student_shape_slope(df: Value, t: Value) -> Value:
    """Of `stdtr`, whose tail is half of `betainc(df / 2, 1 / 2, df / (df + t * t))`."""
    is_end = apply("isinf", t) | apply("isinf", df)
    df, t = (cast(where(is_end, 1.0, value), FLOAT.dtype) for value in (df, t))
    size = apply("maximum", apply("absolute", t), 1e-30)  # the slope is linear in a smaller `t`
    odds = log(df) - 2.0 * log(size)
    edge = exp(
        -0.5 * df * _softplus(-odds) - 0.5 * _softplus(odds) - apply("betaln", 0.5 * df, 0.5)
    )
    tail = 0.25 * _beta_slope_at_odds(0.5 * df, as_value(0.5), odds, True) + 0.5 * edge / df
    return where(is_end, 0.0, -tail * (t / size))


def _reach(v: Value, x: Value) -> Value:
    """Beyond this, `exp(|v| t - x cosh(t))` is less than `exp(-50)` of its peak."""
    peak = apply("arcsinh", apply("absolute", v) / x)
    return _fixed(peak + 2.0 * apply("arcsinh", 5.0 / sqrt(apply("hypot", x, v))))


def k_order_slope(v: Value, x: Value, scaled: bool) -> Value:
    """The integral of `t sinh(v t) exp(-x cosh(t))`, which is even, by the trapezoidal rule."""
    v, x = _spread(v, x)
    step = _reach(v, x) / 256.0
    t = step * _steps(256)
    decay = -2.0 * x * apply("sinh", 0.5 * t) ** 2 - (0.0 if scaled else x)
    sense = where(v < 0, -1.0, 1.0)
    growth = sense * v * t
    return _total(-0.5 * sense * step * t * exp(growth + decay) * apply("expm1", -2.0 * growth))


def _series_slope(v: Value, x: Value, k: Value, shift: Any) -> Value:
    """The slopes of terms `k` of the power series of I, each over `exp(shift)`, for `v > -1`."""
    half = log(0.5 * x)
    size = (v + 2.0 * k) * half - apply("gammaln", k + 1.0) - apply("gammaln", v + k + 1.0)
    return exp(size - shift) * (half - digamma(v + k + 1.0))


def i_order_slope(v: Value, x: Value, scaled: bool) -> Value:
    """By the series' terms around the largest. Where those vary slowly, evenly spaced ones do."""
    is_end, is_reflected = equal(x, 0) & (v > 0), v < 0
    order, point = where(is_reflected, -v, v), where(is_end, 1.0, x)
    n, z = _spread(order, point)
    largest = 0.5 * (apply("hypot", n, z) - n)
    stride = apply("floor", sqrt(largest) / 5.0) + 1.0
    first = apply("maximum", apply("floor", largest) - 48.0 * stride, 0.0)
    terms = _series_slope(n, z, first + stride * _steps(96), z if scaled else 0.0)
    slope = _total(stride * terms)
    # I(-n) = I(n) + 2 sin(n pi) K(n) / pi
    angle, k = math.pi * order, apply("kve", order, point)
    mirrored = cos(angle) * k + sin(angle) / math.pi * k_order_slope(order, point, True)
    reflected = -slope - 2.0 * mirrored * exp(-2.0 * point if scaled else -point)
    return where(is_end, 0.0, where(is_reflected, reflected, slope))


def _require_few_waves(v: Value, x: Value) -> None:
    beyond = (apply("absolute", v) > _LARGEST_ORDER) | (x > _LARGEST_ARGUMENT)
    is_beyond = ops.reduce("any", beyond, range(beyond.ndim)) if beyond.ndim else beyond
    message = (
        "cannot differentiate `jv` or `yv` with respect to its order, where "
        f"that is above {_LARGEST_ORDER} or the argument above {_LARGEST_ARGUMENT}"
    )
    ops.require(apply("logical_not", is_beyond), UnsupportedError, message)


def j_order_slope(v: Value, x: Value) -> Value:
    """By Schläfli's integrals, or by the series where J is too small for those."""
    _require_few_waves(v, x)
    is_end = equal(x, 0) & (v > 0)
    point = where(is_end, 1.0, x)
    is_small = point * point < 20.0 * (v + 1.0)
    n, z = _spread(where(is_small, v, 0.0), where(is_small, point, 1.0))
    k = _steps(48)
    series = _total(cos(math.pi * k) * _series_slope(n, z, k, 0.0))
    n, z = _spread(v, point)
    angle, weights = _interval(math.pi, 1024)
    waves = _total(weights * angle * sin(z * sin(angle) - n * angle))
    t, weights = _interval(_reach(n, z), 1024)
    turn = t * sin(math.pi * n) - math.pi * cos(math.pi * n)
    tail = _total(weights * turn * exp(-z * apply("sinh", t) - n * t))
    return where(is_end, 0.0, where(is_small, series, (waves + tail) / math.pi))


def y_order_slope(v: Value, x: Value) -> Value:
    _require_few_waves(v, x)
    n, z = _spread(v, x)
    angle, weights = _interval(math.pi, 1024)
    waves = _total(weights * angle * cos(z * sin(angle) - n * angle))
    t, weights = _interval(_reach(n, z), 1024)
    decay, turn = -z * apply("sinh", t), t * cos(math.pi * n) + math.pi * sin(math.pi * n)
    tail = _total(weights * (t * exp(decay + n * t) - turn * exp(decay - n * t)))
    return -(waves + tail) / math.pi
