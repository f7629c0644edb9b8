"""Builtins on numbers, `math` and `operator`."""

from __future__ import annotations

import ast
import functools
import math
import operator
import statistics
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from srcad.library.tools import (
    UnsupportedError,
    host,
    implements,
    intrinsic,
    is_constant,
    method,
    refuse,
)
from srcad.library.tools.interpreter import callbacks, flow, trace, unwinding
from srcad.library.tools.ir import (
    COMPLEX,
    FLOAT,
    INT,
    LIBRARY_CALL,
    Elementwise,
    Saturation,
    Scalar,
    Value,
    as_value,
    declare,
    ops,
)
from srcad.library.tools.semantics import arrays, attributes, calls, operators, subscripts
from srcad.library.tools.values import Host, is_instance, is_numeric, is_object, is_static

_CONVERSIONS = {
    int: ("__int__", "__index__", "__trunc__"),
    float: ("__float__", "__index__"),
    complex: ("__complex__", "__float__", "__index__"),
}


def _number(value: Any, type_: Scalar, fallback: Any) -> Any:
    if attributes.is_followed(value):
        methods = (attributes.special(value, name) for name in _CONVERSIONS[fallback])
        if (own := next(filter(None, methods), None)) is not None:
            return flow.each_option(lambda one: _number(one, type_, fallback), calls.call(own, []))
    if is_instance(value):
        name = attributes.class_of(value).__name__
        raise TypeError(f"{fallback.__name__}() argument must be a number, not '{name}'")
    value = callbacks.typed(value)
    if value is None:
        raise TypeError(f"{fallback.__name__}() argument must be a number, not 'NoneType'")
    if is_static(value) or not is_numeric(value):
        return callbacks.call_back(fallback, [value], {})
    if value.ndim:
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    if value.dtype.kind == "c" and value.is_weak and type_ != COMPLEX:
        raise TypeError(f"{type_}() argument must be a real number, not 'complex'")
    if type_ == INT and value.dtype.kind == "f":
        ops.require(
            ops.apply("equal", value, value), ValueError, "cannot convert float NaN to integer"
        )
        ops.require(
            ops.apply("isfinite", value), OverflowError, "cannot convert float infinity to integer"
        )
        ops.require(
            ops.apply("absolute", value) < 2.0**63,
            UnsupportedError,
            "this integer does not fit in 64 bits",
        )
    return ops.cast(value, type_.dtype, weak=True)


@intrinsic(float)
def float_(x: Any = 0.0) -> Any:
    return flow.each_option(lambda value: _number(value, FLOAT, float), x)


@intrinsic(int)
def int_(x: Any = 0, *base: Any) -> Any:
    if base:
        return callbacks.call_back(int, [x, *base], {})
    return flow.each_option(lambda value: _number(value, INT, int), x)


class FromParts(Elementwise):
    """`complex(a, b)`. Unlike `a + 1j * b`, it keeps an infinite `b` and the sign of a zero."""

    def resolve(self, args: Any) -> Any:
        return FLOAT.dtype, FLOAT.dtype, COMPLEX.dtype

    def python(self, op: Any, *args: str) -> str:
        parts = ", ".join(args)
        if not op.result.ndim:
            return f"np.complex128(complex({parts}))"
        pairs = f"np.ascontiguousarray(np.stack(np.broadcast_arrays({parts}), -1))"
        return f"{pairs}.view(np.complex128)[..., 0]"


def _from_parts(real: Any, imag: Any) -> Any:
    return np.complex128(complex(real, imag))


declare(FromParts("complex", _from_parts, lambda real, imag, out: (1, 1j), is_quick=True))


@intrinsic(complex)
def complex_(real: Any = 0.0, imag: Any = None) -> Any:
    if imag is None:
        return _number(real, COMPLEX, complex)
    given = [callbacks.typed(part) for part in (real, imag)]
    if all(is_numeric(part) and as_value(part).dtype.kind != "c" for part in given):
        made = ops.apply("complex", *map(float_, given))
        return ops.cast(made, COMPLEX.dtype, weak=True)
    parts = [_number(part, COMPLEX, complex) for part in given]
    return operators.binary("add", parts[0], operators.binary("multiply", 1j, parts[1]))


@intrinsic(bool, operator.truth)
def bool_(x: Any = False) -> Any:
    return ops.cast(operators.truth(x), np.dtype(bool), weak=True)


@intrinsic(abs, operator.abs)
def abs_(x: Any) -> Any:
    return operators.unary("absolute", x)


@intrinsic()
def _own(value: Any, name: str) -> Any:
    """The special method that a class of the user's gives `value`, or else None."""
    if issubclass(attributes.class_of(value), Fraction | Decimal):
        return attributes.get(value, name, None)
    return None if isinstance(value, Host) or is_object(value) else attributes.special(value, name)


@implements(pow)
def pow_(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is not None and (own := _own(base, "__pow__")) is not None:
        return own(exp, mod)
    return base**exp if mod is None else host(pow, (base, exp, mod))


@implements(divmod)
def divmod_(x: Any, y: Any) -> Any:
    for own, other in ((_own(x, "__divmod__"), y), (_own(y, "__rdivmod__"), x)):
        if own is not None and (result := own(other)) is not NotImplemented:
            return result
    return x // y, x % y


@implements(round)
def round_(number: Any, ndigits: Any = None) -> Any:
    if (own := _own(number, "__round__")) is not None:
        return own() if ndigits is None else own(ndigits)
    if type(number) is complex:
        raise TypeError("type complex doesn't define __round__ method")
    if ndigits is None:
        return int(number if isinstance(number, (int, np.integer)) else np.rint(number))
    return host(round, (constant(number), ndigits))


@intrinsic()
def constant(x: Any) -> Any:
    """The operand of a step function, whose derivative is zero."""
    return ops.stop_gradient(x) if isinstance(x, Value) else x


for _name, _function in operators.FUNCTIONS.items():
    if _name in ("negative", "positive", "invert"):
        intrinsic(_function)(functools.partial(operators.unary, _name))
    elif _name != "absolute":
        intrinsic(_function)(functools.partial(operators.binary, _name))
        if _in_place := getattr(operator, f"i{_function.__name__.rstrip('_')}", None):
            intrinsic(_in_place)(functools.partial(operators.in_place, _name))

intrinsic(operator.getitem)(lambda a, b: subscripts.get(a, b))
intrinsic(operator.setitem)(lambda a, b, c: subscripts.assign(a, b, c))
intrinsic(operator.delitem)(lambda a, b: subscripts.delete(a, b))
intrinsic(operator.is_)(lambda a, b: operators.compare(ast.Is(), a, b))
intrinsic(operator.is_not)(lambda a, b: operators.compare(ast.IsNot(), a, b))
intrinsic(operator.index)(lambda a: arrays.integer(a))
intrinsic(operator.not_)(lambda a: operators.negation(operators.truth(a)))
intrinsic(operator.contains)(lambda a, b: operators.compare(ast.In(), b, a))


def math_function(function: Any, name: str, domain: Any = None, overflows: bool = False) -> None:
    """`function` is the ufunc `name` on floats, but raises where that gives NaN or infinity."""

    def apply(*args: Any) -> Any:
        raises = trace.dialect is None
        if is_static(args) and raises:
            return callbacks.evaluate(function, args, {})
        if name in ("log", "log2", "log10") and _may_outgrow_floats(args[0]):
            unwinding.require(args[0] > 0, ValueError, "math domain error")
            return ops.callback(getattr(math, name), args, types=[FLOAT]).result
        floats = [float_(arg) for arg in args]
        if domain is not None and raises:
            unwinding.require(
                ops.apply("logical_not", domain(*map(as_value, floats))),
                ValueError,
                "math domain error",
            )
        result = ops.apply(name, *floats, python=False)
        if overflows and raises:
            finite = functools.reduce(operator.and_, (ops.apply("isfinite", x) for x in floats))
            unwinding.require(
                ops.apply("logical_not", ops.apply("isinf", result) & finite),
                OverflowError,
                "math range error",
            )
        return ops.cast(result, result.dtype, weak=True)

    intrinsic(function)(apply)


def _may_outgrow_floats(number: Any) -> bool:
    """Whether it may be a huge integer, such as a factorial."""
    if trace.bounds_integers or not isinstance(number, Value) or number.type != INT:
        return False
    return number.op is None or not number.op.is_a(ops.Dim, ops.Cast)


def _is_infinite(x: Value) -> Value:
    return ops.apply("isinf", x)


def _outside_unit(x: Value) -> Value:
    return ops.apply("absolute", x) > 1


def _power_undefined(x: Value, y: Value) -> Value:
    fractional = ops.apply("isfinite", x) & (ops.apply("floor", y) < y)
    return ((x < 0) & fractional) | (ops.apply("equal", x, 0) & (y < 0) & ops.apply("isfinite", y))


def natural_log(x: Any) -> Any:
    """Stands for `math.log` of one argument."""
    return math.log(x)


for _name in (
    "tanh",
    "cbrt",
    "fabs",
    "copysign",
    "isnan",
    "isinf",
    "isfinite",
    "degrees",
    "radians",
):
    math_function(getattr(math, _name), _name)
for _name in ("exp", "exp2", "expm1", "sinh", "cosh"):
    math_function(getattr(math, _name), _name, overflows=True)
for _name in ("sin", "cos", "tan"):
    math_function(getattr(math, _name), _name, _is_infinite)
for _function, _name in ((natural_log, "log"), (math.log2, "log2"), (math.log10, "log10")):
    math_function(_function, _name, lambda x: x <= 0)
math_function(math.log1p, "log1p", lambda x: x <= -1)
math_function(math.sqrt, "sqrt", lambda x: x < 0)
math_function(math.asin, "arcsin", _outside_unit)
math_function(math.acos, "arccos", _outside_unit)
math_function(math.atan, "arctan")
math_function(math.atan2, "arctan2")
math_function(math.asinh, "arcsinh")
math_function(math.acosh, "arccosh", lambda x: x < 1)
math_function(math.atanh, "arctanh", lambda x: ops.apply("absolute", x) >= 1)
math_function(math.pow, "power", _power_undefined, overflows=True)
math_function(math.fmod, "fmod", lambda x, y: _is_infinite(x) | ops.apply("equal", y, 0))


class FloatFunction(Elementwise):
    """A function of `math` that NumPy lacks. It only ever sees scalars."""

    def resolve(self, args: Any) -> Any:
        return FLOAT.dtype, FLOAT.dtype

    def python(self, op: Any, *args: str) -> str:
        return f"np.float64({self.spelling}({args[0]}))"


def _gaussian(x: Value) -> Value:
    return 2.0 / math.sqrt(math.pi) * ops.apply("exp", -(x * x))


def _float_function(name: str, partial: Any) -> None:
    function = getattr(math, name)
    declare(
        FloatFunction(
            f"math_{name}",
            np.frompyfunc(lambda x: np.float64(function(x)), 1, 1),
            partial,
            f"math.{name}",
            cost=LIBRARY_CALL,
            saturates=(Saturation.TAIL,),
        )
    )
    math_function(function, f"math_{name}")


_float_function("erf", lambda x, out: _gaussian(x))
_float_function("erfc", lambda x, out: -_gaussian(x))


@implements(math.log)
def log(x: Any, base: Any = None) -> Any:
    return natural_log(x) if base is None else natural_log(x) / natural_log(base)


@implements(math.hypot)
def hypot(*coordinates: Any) -> Any:
    length = 0.0
    for k, coordinate in enumerate(coordinates):
        length = np.hypot(length, float(coordinate)) if k else abs(float(coordinate))
    return float(length)


@implements(math.dist)
def dist(p: Any, q: Any) -> Any:
    return math.hypot(*[a - b for a, b in zip(p, q, strict=True)])


def _rounding(function: Any, ufunc: Any) -> None:
    special = f"__{function.__name__}__"

    @implements(function)
    def rounded(x: Any) -> Any:
        if (own := _own(x, special)) is not None:
            return own()
        if _own(x, "__float__") is not None:
            x = float(x)
        return int(x if isinstance(x, (int, np.integer)) else ufunc(x))


_rounding(math.floor, np.floor)
_rounding(math.ceil, np.ceil)
_rounding(math.trunc, np.trunc)


@implements(math.modf)
def modf(x: Any) -> Any:
    whole = float(np.trunc(x))
    fraction = 0.0 if math.isinf(x) else float(x) - whole
    return (-(0.0 - fraction) if x < 0 else fraction), whole  # a zero has the sign of `x`


def _lost_in_sum(x: Any, y: Any) -> Any:
    total = x + y
    return (x - total) + y if abs(x) >= abs(y) else (y - total) + x


@implements(math.fsum)
def fsum(seq: Any) -> Any:
    """Neumaier's compensated sum, which matches the exact one to within a rounding."""
    total, lost, has_nan, has_infinity = 0.0, 0.0, False, False
    for item in seq:
        x = float(item)
        lost += constant(_lost_in_sum(total, x))
        total += x
        has_nan, has_infinity = has_nan | math.isnan(x), has_infinity | math.isinf(x)
    if not (math.isfinite(total) or has_nan or has_infinity):
        raise OverflowError("intermediate overflow in fsum")
    if math.isnan(total) and not has_nan:
        raise ValueError("-inf + inf in fsum")
    return total + lost if math.isfinite(lost) else total


def _halves(x: Any) -> Any:
    """Two floats that add up to `x`, short enough for their products to be exact."""
    mantissa, exponent = np.frexp(x)
    high = float(np.ldexp(np.rint(mantissa * 2.0**26), exponent - 26))
    return high, x - high


def _lost_in_product(x: Any, y: Any) -> Any:
    (x_high, x_low), (y_high, y_low) = _halves(x), _halves(y)
    return x_high * y_high - x * y + x_high * y_low + x_low * y_high + x_low * y_low


def sumprod(p: Any, q: Any, /) -> Any:
    """As in Python, products of plain floats are summed in extended precision."""
    total, lost = 0, 0.0
    for a, b in zip(p, q, strict=True):
        product = a * b
        new = total + product
        if type(new) is float:
            lost += _lost_in_product(constant(float(a)), constant(float(b)))
            lost += constant(_lost_in_sum(float(total), float(product)))
        total = new
    return total + lost if type(total) is float and math.isfinite(lost) else total


if hasattr(math, "sumprod"):  # Python 3.12
    implements(math.sumprod)(sumprod)


def root_of_product(x: Any, y: Any) -> Any:
    """Stands for a helper of `statistics.correlation`, which recurses to avoid overflow."""
    root = math.sqrt(x) * math.sqrt(y)
    if 1e-100 < root < 1e100:  # its square is safe, so a step of Newton's method can polish it
        root += constant(sumprod((x, root), (y, -root)) / (2.0 * root))
    return root


if hasattr(statistics, "_sqrtprod"):
    implements(statistics._sqrtprod)(root_of_product)


@implements(math.prod)
def prod(iterable: Any, *, start: Any = 1) -> Any:
    for item in iterable:
        start = start * item
    return start


@implements(math.isclose)
def isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    a, b = float(a), float(b)
    near = abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)
    return bool(a == b or (near and math.isfinite(a) and math.isfinite(b)))


@method(np.ndarray)
def item(x: Any, *index: Any) -> Any:
    if index:
        x = (
            x.ravel()[index[0]]
            if len(index) == 1 and not isinstance(index[0], tuple)
            else x[index if len(index) > 1 else index[0]]
        )
    elif x.size != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    else:
        x = x[(0,) * x.ndim]
    if x.dtype.kind not in "biufc" or not is_constant(x.dtype):
        refuse("cannot convert this dtype")
    return {"b": bool, "i": int, "u": int, "f": float, "c": complex}[x.dtype.kind](x)


@method(np.ndarray)
def tolist(x: Any) -> Any:
    return [row.tolist() for row in x] if x.ndim else x.item()
