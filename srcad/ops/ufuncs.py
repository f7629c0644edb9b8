"""The table of NumPy's ufuncs: each one's partial derivatives, cost and operator.

A partial is a formula in the operands and the result. Where a product with the seed would be
wrong or wasteful, it is instead a function `(seed, masked)` that applies the derivative itself.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from srcad.errors import UnsupportedError
from srcad.ir.nodes import Const, Op, Value, is_const
from srcad.ir.primitive import ReverseSweep, Saturation
from srcad.ir.types import DType
from srcad.ops.checks import require
from srcad.ops.elementwise import (
    LIBRARY_CALL,
    Elementwise,
    Operator,
    Partials,
    Where,
    apply,
    cast,
    declare,
    function_of,
    scale,
    where,
)
from srcad.ops.reductions import reduce

UFUNCS: dict[Any, Elementwise] = {}


EXPONENT, DENOMINATOR = Saturation.EXPONENT, Saturation.DENOMINATOR


def register(ufunc: Any, partials: Partials | None = None, **facts: Any) -> None:
    """Make `ufunc` a primitive. `facts` are the fields of `Elementwise`."""
    UFUNCS[ufunc] = declare(Elementwise(ufunc.__name__, ufunc, partials, **facts))


library_call = functools.partial(register, cost=LIBRARY_CALL)


def elementwise(ufunc: Any, **facts: Any) -> Callable[[Partials], Partials]:
    def decorate(partials: Partials) -> Partials:
        register(ufunc, partials, **facts)
        return partials

    return decorate


def _unary(name: str) -> Callable[[Any], Value]:
    return lambda x: apply(name, x)


exp, log, sqrt, sign = map(_unary, ("exp", "log", "sqrt", "sign"))
sin, cos, sinh, cosh = map(_unary, ("sin", "cos", "sinh", "cosh"))


def equal(x: Any, y: Any) -> Value:
    return apply("equal", x, y)


def is_not(flags: Value) -> Value:
    return apply("logical_not", flags, python=False)


def keeps_zero(function: object) -> bool:
    if not isinstance(function, np.ufunc) or function.nin != 1:
        return False
    with np.errstate(all="ignore"):
        return bool(function(0.0) == 0)


def _like(x: Value, other: Value) -> Value:
    """`x` in the precision of `other`."""
    return cast(x, other.dtype)


for _ufunc, _sign, _function in (
    (np.less, "<", operator.lt),
    (np.less_equal, "<=", operator.le),
    (np.greater, ">", operator.gt),
    (np.greater_equal, ">=", operator.ge),
    (np.equal, "==", operator.eq),
    (np.not_equal, "!=", operator.ne),
):
    register(
        _ufunc, operator=Operator(f"{{}} {_sign} {{}}", _function, is_total=True, compares=True)
    )
register(np.bitwise_and, operator=Operator("{} & {}", operator.and_, keeps_bools=True))
register(np.bitwise_or, operator=Operator("{} | {}", operator.or_, keeps_bools=True))
register(np.bitwise_xor, operator=Operator("{} ^ {}", operator.xor, keeps_bools=True))
register(np.invert, operator=Operator("~{}", operator.invert))
register(np.left_shift, operator=Operator("{} << {}", operator.lshift))
register(np.right_shift, operator=Operator("{} >> {}", operator.rshift))
register(
    np.floor_divide, operator=Operator("{} // {}", operator.floordiv, may_raise=True, neutral=1)
)
register(
    np.logical_not,
    operator=Operator("not {}", operator.not_, keeps_bools=True, serves_arrays=False),
)
for _flat in (np.logical_and, np.logical_or, np.logical_xor, np.ceil, np.trunc, np.spacing):
    register(_flat)
for _test in (np.isnan, np.isinf, np.isfinite, np.signbit):
    register(_test)
for _quick in (np.floor, np.rint, np.sign):  # the front end expands the sign of a complex number
    register(_quick, is_quick=True)

_PLUS = Operator("{} + {}", operator.add, is_total=True, neutral=0, commutes=True)
_MINUS = Operator("{} - {}", operator.sub, is_total=True, neutral=0)
_TIMES = Operator("{} * {}", operator.mul, is_total=True, neutral=1, commutes=True)
_OVER = Operator("{} / {}", operator.truediv, may_raise=True, keeps_integers=False)
_MODULO = Operator("{} % {}", operator.mod, may_raise=True)
_POWER = Operator("{} ** {}", operator.pow, may_raise=True, keeps_integers=False, neutral=1)

register(np.add, lambda x, y, out: (1, 1), operator=_PLUS)
register(np.subtract, lambda x, y, out: (1, -1), operator=_MINUS)
register(np.multiply, lambda x, y, out: (y, x), operator=_TIMES, outgrown_by=EXPONENT)
register(np.negative, lambda x, out: -1, operator=Operator("-{}", operator.neg, is_total=True))
register(np.positive, lambda x, out: 1, operator=Operator("+{}", operator.pos))
register(np.square, lambda x, out: 2.0 * x, is_quick=True, outgrown_by=EXPONENT)
register(np.reciprocal, lambda x, out: -(out * out), saturates=(DENOMINATOR,))
register(np.sqrt, lambda x, out: 0.5 / out, cost=8, is_steep=True)
library_call(np.cbrt, lambda x, out: 1.0 / (3.0 * out * out), is_steep=True)
library_call(np.exp, lambda x, out: out, saturates=(EXPONENT,), outgrown_by=DENOMINATOR)
library_call(
    np.exp2, lambda x, out: math.log(2.0) * out, saturates=(EXPONENT,), outgrown_by=DENOMINATOR
)
library_call(np.expm1, lambda x, out: exp(x), outgrown_by=DENOMINATOR)
library_call(np.log, lambda x, out: 1.0 / x, is_logarithm=True)
library_call(np.log2, lambda x, out: math.log2(math.e) / x, is_logarithm=True)
library_call(np.log10, lambda x, out: math.log10(math.e) / x, is_logarithm=True)
library_call(np.log1p, lambda x, out: 1.0 / (1.0 + x), is_logarithm=True)
library_call(np.sin, lambda x, out: cos(x))
library_call(np.cos, lambda x, out: -sin(x))
library_call(np.tan, lambda x, out: 1.0 + out * out)
library_call(
    np.arctan,
    lambda x, out: where(apply("isinf", x), 0.0, 1.0 / (1.0 + x * x)),  # flat to every order
    saturates=(Saturation.BOUND,),
)
library_call(np.sinh, lambda x, out: cosh(x), outgrown_by=DENOMINATOR)
library_call(np.cosh, lambda x, out: sinh(x), outgrown_by=DENOMINATOR)
library_call(np.tanh, lambda x, out: 1.0 - out * out, saturates=(Saturation.BOUND,))
library_call(np.arcsinh, lambda x, out: 1.0 / cosh(out))
library_call(np.arctanh, lambda x, out: 1.0 / ((1.0 - x) * (1.0 + x)), is_logarithm=True)
register(np.fabs, lambda x, out: sign(x))
register(np.conjugate, lambda x, out: lambda seed, masked: apply("conjugate", seed))
library_call(np.remainder, lambda x, y, out: (1, -apply("rint", (x - out) / y)), operator=_MODULO)
register(np.fmod, lambda x, y, out: (1, -apply("rint", (x - out) / y)))
register(np.copysign, lambda x, y, out: (sign(x) * apply("copysign", 1.0, _like(y, out)), 0))
register(np.nextafter, lambda x, y, out: (1, 0))
register(np.heaviside, lambda x, y, out: (0, _like(equal(x, 0), out)))
register(np.ldexp, lambda x, n, out: (lambda seed, masked: apply("ldexp", seed, n), 0))
for _to_radians in (np.deg2rad, np.radians):
    register(_to_radians, lambda x, out: math.pi / 180.0)
for _to_degrees in (np.rad2deg, np.degrees):
    register(_to_degrees, lambda x, out: 180.0 / math.pi)


# On a branch cut only the result tells which side was taken, so complex slopes are made from it.
@elementwise(np.arcsin, cost=LIBRARY_CALL, is_steep=True)
def arcsin_partial(x: Value, out: Value) -> Any:
    return 1.0 / (cos(out) if x.dtype.kind == "c" else sqrt((1.0 - x) * (1.0 + x)))


@elementwise(np.arccos, cost=LIBRARY_CALL, is_steep=True)
def arccos_partial(x: Value, out: Value) -> Any:
    return -1.0 / (sin(out) if x.dtype.kind == "c" else sqrt((1.0 - x) * (1.0 + x)))


@elementwise(np.arccosh, cost=LIBRARY_CALL, is_steep=True)
def arccosh_partial(x: Value, out: Value) -> Any:
    return 1.0 / (sinh(out) if x.dtype.kind == "c" else sqrt(x - 1.0) * sqrt(x + 1.0))


class OverLength(Where):
    """`where(length == 0, 0, seed * (0.5 / length))`, which a second differentiation looks for."""


class OverWrittenRoot(OverLength):
    """The same, for a root that the user wrote and from which nothing is discarded."""

    def vjp(self, op: Op, sweep: ReverseSweep) -> None:
        product = op.args[2].op
        if product is not None and function_of(product) is np.multiply:
            seed = product.args[0]
            if sweep.is_active(seed):
                is_lost = op.args[0] & equal(seed, 0)
                require(
                    apply("logical_not", anywhere(is_lost)),
                    UnsupportedError,
                    "a second reverse sweep cannot find the curvature of this square root at 0. "
                    "Use `srcad.hvp` or `srcad.hessian`",
                )
        super().vjp(op, sweep)


class Radius(Where):
    """`where(size == 0, 1, size)`, by which the slope of `hypot` or a complex `abs` is divided."""


def _radius(size: Value) -> Value:
    radius = where(equal(size, 0), 1.0, size)
    if radius.op is not None:
        radius.op.primitive = _marked(Radius, radius.op.as_a(Elementwise))
    return radius


def anywhere(condition: Value) -> Value:
    return reduce("any", condition, range(condition.ndim)) if condition.ndim else condition


@functools.cache
def _marked(kind: type[Where], choice: Elementwise) -> Where:
    return kind(**vars(choice))


def unchecked(op: Op) -> None:
    """Something else has seen to the curvature at 0, so a second reverse sweep need not refuse."""
    if op.is_a(OverWrittenRoot):
        op.primitive = _marked(OverLength, op.as_a(Elementwise))


@dataclasses.dataclass(frozen=True)
class _LengthPartials:
    is_written: bool  # by the user, as a root of a sum of squares
    is_levelled: bool = False  # all that is computed from it has slope 0 where it is 0

    def __call__(self, square: Value, *rest: Value) -> Any:
        *exponent, out = rest

        def applied(seed: Value, masked: bool) -> Value:
            term = where(equal(out, 0), 0.0, scale(seed, 0.5 / out, masked))
            if term.op is not None:
                kind = OverWrittenRoot if self.is_written and not masked else OverLength
                term.op.primitive = _marked(kind, term.op.as_a(Elementwise))
            return term

        return applied, *[0 for _ in exponent]


@functools.cache
def length_like(root: Elementwise, is_written: bool = True) -> Elementwise:
    """The same square root, for a sum of squares: like `abs`, it has slope 0 at 0."""
    return dataclasses.replace(root, partials=_LengthPartials(is_written), is_steep=False)


@functools.cache
def levelled(root: Elementwise) -> Elementwise:
    return dataclasses.replace(root, partials=_LengthPartials(is_written=False, is_levelled=True))


def is_levelled(op: Op) -> bool:
    partials = op.primitive.partials if isinstance(op.primitive, Elementwise) else None
    return isinstance(partials, _LengthPartials) and partials.is_levelled


def is_length(op: Op) -> bool:
    primitive = op.primitive
    return isinstance(primitive, Elementwise) and isinstance(primitive.partials, _LengthPartials)


def length(square: Value) -> Value:
    root = sqrt(square)
    if root.op is not None:
        root.op.primitive = length_like(root.op.as_a(Elementwise), is_written=False)
    return root


@elementwise(np.divide, operator=_OVER, cost=4, saturates=(None, DENOMINATOR), outgrown_by=EXPONENT)
def divide_partials(x: Value, y: Value, out: Value) -> Any:
    inverse = 1.0 / y
    return inverse, -(out * inverse)


@elementwise(np.absolute, operator=Operator("abs({})", abs, is_total=True))
def absolute_partial(x: Value, out: Value) -> Any:
    if x.dtype.kind == "c":
        return apply("conjugate", x) / _radius(out)
    return sign(x)


class Side(enum.Enum):
    """Where a zero belongs: with the positive numbers, the negative ones, or by its sign bit."""

    RIGHT = enum.auto()
    LEFT = enum.auto()
    OF_THE_BIT = enum.auto()


@functools.cache
def leaning(size: Elementwise, side: Side) -> Elementwise:
    """An absolute value or a `copysign` whose slope at 0 is that of one side."""

    def partial(x: Value, out: Value) -> Value:
        if side is Side.OF_THE_BIT:
            return apply("copysign", 1.0, x)
        return where(equal(x, 0), 1.0 if side is Side.RIGHT else -1.0, sign(x))

    def signed(x: Value, y: Value, out: Value) -> Any:
        return partial(x, out) * apply("copysign", 1.0, _like(y, out)), 0

    return dataclasses.replace(size, partials=signed if size.function is np.copysign else partial)


def power_partials(x: Value, y: Value, out: Value) -> Any:
    def by_exponent(seed: Value, masked: bool) -> Value | None:
        flat = equal(x, 0) & (y >= 0) if out.dtype.kind == "f" else equal(x, 0)
        return scale(seed, where(flat, 0.0, out * log(where(flat, 1.0, _like(x, out)))), masked)

    if is_const(y, 0) or is_const(y, 1):
        return y, by_exponent
    if isinstance(y, Const):
        return y * _like(x, out) ** (y - 1), by_exponent
    return y * _like(x, out) ** where(equal(y, 0) & equal(x, 0), 1.0, y - 1), by_exponent


library_call(
    np.power,
    power_partials,
    operator=_POWER,
    saturates=(None, EXPONENT),
    outgrown_by=EXPONENT,
    is_steep=True,
)
register(np.float_power, power_partials, is_steep=True)


@elementwise(np.arctan2, cost=LIBRARY_CALL, is_steep=True)
def arctan2_partials(y: Value, x: Value, out: Value) -> Any:
    radius = apply("hypot", x, y)
    return x / radius / radius, -(y / radius / radius)


@elementwise(np.hypot, cost=LIBRARY_CALL)
def hypot_partials(x: Value, y: Value, out: Value) -> Any:
    radius = _radius(out)
    return x / radius, y / radius


def _steady_hypot_partials(x: Value, y: Value, out: Value) -> Any:
    """The factor is 1, but near an axis its slope takes the place of terms that would cancel."""
    cosine, sine = hypot_partials(x, y, out)
    total = cosine * cosine + sine * sine
    factor = where(total > 0.5, 1.5 - 0.5 * total, 1.0)
    return tuple(
        lambda seed, masked, slope=slope: scale(seed * factor, slope, masked)
        for slope in (cosine, sine)
    )


@functools.cache
def with_steady_curvature(hypot: Elementwise) -> Elementwise:
    return dataclasses.replace(hypot, partials=_steady_hypot_partials)


def _log_add_partials(exponential: str) -> Partials:
    def partials(x: Value, y: Value, out: Value) -> Any:
        gap = where(equal(x, y) & apply("isinf", x), 0.0, y - x)
        return 1.0 / (1.0 + apply(exponential, gap)), 1.0 / (1.0 + apply(exponential, -gap))

    return partials


library_call(np.logaddexp, _log_add_partials("exp"), saturates=(EXPONENT, EXPONENT))
library_call(np.logaddexp2, _log_add_partials("exp2"), saturates=(EXPONENT, EXPONENT))


def _extreme_partials(beats: str, passes_nan: bool) -> Partials:
    """The winner takes all, and a tie shares evenly. A NaN that is passed on is the winner.

    The operands are compared with each other. The result may have been saved while they were
    recomputed, and then it need not equal either.
    """

    def share(mine: Value, other: Value) -> Callable[[Value, bool], Value]:
        def applied(seed: Value, masked: bool) -> Value:
            lost = apply(beats, other, mine)
            missing, present = (other, mine) if passes_nan else (mine, other)
            if not isinstance(missing, Const) or missing.value != missing.value:
                lost = lost | (apply("not_equal", missing, missing) & equal(present, present))
            return where(lost, 0.0, where(equal(mine, other), 0.5 * seed, seed))

        return applied

    return lambda x, y, out: (share(x, y), share(y, x))


for _extreme, _builtin, _beats in ((np.maximum, max, "greater"), (np.minimum, min, "less")):
    # Only integers use Python's own, which does not pass a NaN on.
    _operator = Operator(f"{_builtin.__name__}({{}}, {{}})", _builtin, serves_arrays=False)
    _partials = _extreme_partials(_beats, passes_nan=True)
    register(_extreme, _partials, operator=_operator, is_quick=True, chooses=True)
register(np.fmax, _extreme_partials("greater", passes_nan=False), chooses=True)
register(np.fmin, _extreme_partials("less", passes_nan=False), chooses=True)


class ImaginaryPart(Elementwise):
    """A fresh copy of the imaginary part. `cast` takes the real part."""

    def resolve(self, args: Sequence[Value]) -> tuple[DType, ...]:
        return args[0].dtype, np.finfo(args[0].dtype).dtype

    def python(self, op: Op, *args: str) -> str:
        return f"np.array({args[0]}.imag)" + ("" if op.result.ndim else "[()]")


declare(ImaginaryPart("imag", lambda z: np.asarray(z).imag[()], lambda z, out: -1j))
