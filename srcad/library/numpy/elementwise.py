"""Element-wise functions that are built from ufuncs, and comparisons of whole arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from srcad.library.numpy.core import into
from srcad.library.numpy.inspection import strong
from srcad.library.numpy.results import complex_of
from srcad.library.tools import (
    add_rule,
    detach_view,
    host,
    implements,
    intrinsic,
    method,
    operand,
    static,
    stop_gradient,
)
from srcad.library.tools.interpreter import Restart, specialising, trace
from srcad.library.tools.ir import Value, made_real, ops


@method(np.ndarray, "round")
@implements(np.round, np.around)
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    a, digits = strong(a), static(decimals, "the number of decimals")
    if a.dtype.kind == "c":
        return into(out, complex_of(round_(a.real, digits), round_(a.imag, digits)))
    if a.dtype.kind in "iu" and digits >= 0:
        return into(out, a.copy())
    if digits < 0:
        return into(out, (np.rint(a / 10.0**-digits) * 10.0**-digits).astype(a.dtype))
    return into(out, np.rint(a * 10.0**digits) / 10.0**digits if digits else np.rint(a))


@implements(np.fix)
def fix(x: Any, out: Any = None) -> Any:
    return np.trunc(x, out=out)


@implements(np.modf)
def modf(x: Any, out1: Any = None, out2: Any = None) -> Any:
    x = strong(x) * 1.0
    whole = np.trunc(x)
    return into(out1, np.where(np.isinf(x), 0, np.fmod(x, 1))), into(out2, whole)


@implements(np.divmod)
def divmod_(x1: Any, x2: Any) -> Any:
    return np.floor_divide(x1, x2), np.remainder(x1, x2)


@implements(np.frexp)
def frexp(x: Any) -> Any:
    x = strong(x) * 1.0
    _, exponent = host(np.frexp, (stop_gradient(x),), like=[(x.shape, x.dtype), (x.shape, np.intc)])
    return np.ldexp(x, -exponent), exponent


@method(np.ndarray, "conj", "conjugate")
def conjugate(a: Any) -> Any:
    if np.iscomplexobj(a):
        return complex(np.conjugate(a)) if type(a) is complex else np.conjugate(a)
    return a


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    z = strong(z)
    radians = np.arctan2(z.imag, z.real)
    return radians * (180 / np.pi) if deg else radians


@implements(np.sinc)
def sinc(x: Any) -> Any:
    """The series near 0 keeps the derivatives accurate, where the quotient's would cancel."""
    y = np.pi * strong(x)
    square = y * y
    series = 1 - square / 6 * (1 - square / 20 * (1 - square / 42 * (1 - square / 72)))
    return np.where(np.abs(y) < 0.1, series, np.sin(y) / y)


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    value = strong(x)
    if value.dtype.kind == "c":
        parts = [nan_to_num(part, True, nan, posinf, neginf) for part in (value.real, value.imag)]
        result = complex_of(*parts)
    elif value.dtype.kind == "f":
        number, largest = value.dtype.type, np.finfo(value.dtype).max
        result = np.where(np.isnan(value), number(nan), value)
        result = np.where(value == np.inf, number(largest if posinf is None else posinf), result)
        result = np.where(value == -np.inf, number(-largest if neginf is None else neginf), result)
    else:
        result = value.copy()
    return result if copy or not isinstance(x, np.ndarray) else into(x, result)


@implements(np.isposinf)
def isposinf(x: Any, out: Any = None) -> Any:
    return np.equal(x, np.inf, out=out)


@implements(np.isneginf)
def isneginf(x: Any, out: Any = None) -> Any:
    return np.equal(x, -np.inf, out=out)


@implements(np.real_if_close)
def real_if_close(a: Any, tol: Any = 100) -> Any:
    a = np.asarray(a)
    if a.dtype.kind != "c":
        return a
    limit = np.finfo(a.dtype).eps * tol if tol > 1 else tol
    if not _decided(np.all(np.abs(a.imag) < limit)):
        return a
    kept = a.real if a.ndim else detach_view(np.asarray(a.real), a, "`np.real_if_close`")
    return _made_real(kept, a)


@intrinsic()
def _decided(is_real: Any) -> Any:
    """A constant, except in a loop whose turns have turned out to differ."""
    if not trace.loops:
        return specialising.static(is_real, "the dtype of the result")
    if "rule" in trace.path:  # a pullback cannot start over
        return is_real
    for guess in (True, False):
        if (check := specialising.assumption()) is not None:
            check(ops.apply("equal", is_real, guess))
            return guess
    return is_real


@intrinsic()
def _made_real(kept: Any, z: Any) -> Any:
    if not trace.hints.makes_real:
        trace.hints.makes_real = True
        raise Restart
    if isinstance(kept, Value):
        made_real(kept, z)
    return kept


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    x, y = operand(a), operand(b) * 1.0
    close = ((np.abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y)) | (x == y)
    return close | (np.isnan(x) & np.isnan(y)) if equal_nan else close


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return bool(np.all(isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    x, y = np.asarray(a1), np.asarray(a2)
    if x.ndim != y.ndim or x.shape != y.shape:
        return False
    return bool(np.all((x == y) | (np.isnan(x) & np.isnan(y)) if equal_nan else x == y))


def _fused(x: Any, y: Any, z: Any) -> Any:
    """It is rounded only once, so Python computes it."""
    return np.float64(host(_FMA, (x, y, z), like=((), np.float64)))


def fma(x: Any, y: Any, z: Any) -> float:
    return float(_fused(float(x), float(y), float(z)))


_FMA = getattr(math, "fma", None)  # Python 3.13
if _FMA is not None:
    implements(_FMA)(fma)
    add_rule(
        _fused,
        vjp=lambda d_out, out, x, y, z: (d_out * y, d_out * x, d_out),
        jvp=lambda tangents, out, x, y, z: np.float64(
            tangents[0] * y + tangents[1] * x + tangents[2]
        ),
    )
