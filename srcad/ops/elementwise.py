"""Element-wise primitives: broadcasting, promotion, and both modes from a list of partials.

Operands are converted to the primitive's `dtypes` first. A weak result means Python's own
arithmetic, with Python's exceptions.

Complex numbers are pairs of reals. With `p` a partial, the tangent is `p * t` and the cotangent
`g * p`, each reduced to its real part where the value it belongs to is real.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from srcad.ir import builder, layouts
from srcad.ir.layouts import Layout, LayoutOf
from srcad.ir.nodes import Axis, Const, Op, Value, aligned_axes, as_value, is_const
from srcad.ir.primitive import ARITHMETIC, ForwardSweep, Fresh, ReverseSweep, Saturation
from srcad.ir.types import BOOL, INT, PYTHON_TYPES, Array, DType, Scalar, broadcast_dims, numeric
from srcad.ops.shapes import Dim, broadcast, copy, kept_order, shape
from srcad.ops.spelling import dtype_text

Partials = Callable[..., Any]
ELEMENTWISE: dict[str, Elementwise] = {}
LIBRARY_CALL = 20  # the cost of a function such as `exp`, in additions


@dataclasses.dataclass(frozen=True)
class Operator:
    """How Python itself does an operation."""

    text: str
    function: Callable[..., Any]
    is_total: bool = False  # on any of Python's numbers it agrees with NumPy, and never raises
    may_raise: bool = False
    keeps_integers: bool = True  # integers always give an integer
    keeps_bools: bool = False  # otherwise they count as integers
    compares: bool = False
    serves_arrays: bool = True
    neutral: int | None = None  # the right operand that changes nothing
    commutes: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Elementwise(Fresh):
    """`partials(*operands, out)` gives one derivative per operand; without it they are zero.

    There is one object for each function and `dtypes`, so they compare by identity.
    """

    reads_by_entry = True

    title: str
    function: Any
    partials: Partials | None = None
    spelling: str = ""  # its dotted name, if it is not NumPy's
    operator: Operator | None = None
    cost: int = 1  # in additions
    is_quick: bool = False  # an instruction or two; an operator always counts as that
    chooses: bool = False  # each result is one operand or another
    saturates: tuple[Saturation | None, ...] = ()  # for each operand
    # The saturation whose zero slope beats this operation's infinite one. `1 / (1 + exp(800))` and
    # `exp(-inf / t)` are flat. `1 / (1 / x)` and `exp(log(x))` at 0 are not, and stay NaN.
    outgrown_by: Saturation | None = None
    overflows_above: float | None = None  # for one with poles: infinite results past it are none
    is_steep: bool = False  # a slope may be infinite or undefined where the result is finite
    is_logarithm: bool = False  # it grows so slowly at a pole that `exp` does not flatten that
    is_quantile: bool = False  # more slowly still, so that a normal tail does not either
    dtypes: tuple[DType, ...] = ()

    @property
    def name(self) -> str:
        return self.title

    @property
    def compares(self) -> bool:
        return self.operator is not None and self.operator.compares

    @property
    def is_slow(self) -> bool:
        return not self.is_quick and (self.operator is None or not self.operator.serves_arrays)

    def resolve(self, args: Sequence[Value]) -> tuple[DType, ...]:
        """The dtypes that NumPy computes in, and then the result's."""
        weak = [arg.is_weak and arg.dtype.kind != "b" for arg in args]
        kinds = {arg.dtype.kind for arg in args}
        if all(weak) or (self.compares and kinds <= set("biu")):
            weak = [False] * len(args)
        given = [PYTHON_TYPES[a.dtype.kind] if w else a.dtype for a, w in zip(args, weak)]
        return tuple(self.function.resolve_dtypes((*given, None)))

    def python(self, op: Op, *args: str) -> str:
        numpy_decides = not all(arg.is_weak for arg in op.args)
        operator = self.operator
        if operator is not None and (
            op.result.is_weak or (operator.serves_arrays and numpy_decides)
        ):
            return operator.text.format(*args)
        is_single = op.result.dtype.char in "fF"
        if self.spelling and is_single and isinstance(self.function, np.ufunc) and len(args) > 1:
            # Unlike NumPy's, SciPy's ufuncs take a constant for a double.
            if not self.spelling.endswith(f".{self.function.__name__}"):  # a wrapper has no `dtype`
                return f"{dtype_text(op.result.dtype)}({self.spelling}({', '.join(args)}))"
            args = (*args, f"dtype={dtype_text(op.result.dtype)}")
        return f"{self.spelling or f'np.{self.name}'}({', '.join(args)})"

    def may_raise(self, op: Op) -> bool:
        if op.result.is_weak:
            return self.operator is not None and self.operator.may_raise
        if self.function is np.power and op.result.dtype.kind == "i":
            exponent = op.args[1]
            if not isinstance(exponent, Const) or exponent.value < 0:
                return True
        return len({arg for arg in op.args if arg.ndim}) > 1

    def is_cheap(self, op: Op) -> bool:
        return True

    def rounds_reproducibly(self, op: Op) -> bool:
        squares = self.function is np.power and is_const(op.args[1], 2)
        return self.cost < LIBRARY_CALL or squares

    def decides(self, op: Op) -> bool:
        return self.partials is None

    def inputs(self, op: Op) -> Sequence[Value]:
        return op.args if self.partials else ()

    def extent_sources(self, op: Op, axis: int) -> list[Axis | Value]:
        return aligned_axes(op.args, op.result.ndim - axis)

    def layout(self, op: Op, of: LayoutOf) -> Layout:
        return layouts.following(op.result, op.args, of)

    def is_well_typed(self, op: Op) -> bool:
        are_numeric = all(isinstance(arg.type, Scalar | Array) for arg in op.args)
        fit = len(op.args) == len(self.dtypes) and all(a.ndim <= op.result.ndim for a in op.args)
        return are_numeric and fit

    def discards(self, op: Op) -> bool:
        return self.chooses

    def mixes_in_constants(self, op: Op) -> bool:
        return self.chooses

    def saturation(self, op: Op, operand: int) -> Saturation | None:
        exponent = op.args[1] if self.function is np.power and operand == 0 else None
        if isinstance(exponent, Const) and exponent.dtype.kind != "c" and exponent.value < 0:
            return Saturation.DENOMINATOR
        return self.saturates[operand] if self.saturates else None

    def times_partials(self, op: Op, seeds: Sequence[Value | None], masked: Sequence[bool]) -> Any:
        """Each operand's partial, times its seed."""
        assert self.partials is not None
        args = [_in_dtype(arg, dtype) for arg, dtype in zip(op.args, self.dtypes)]
        partials = self.partials(*args, op.result)
        partials = partials if isinstance(partials, tuple) else (partials,)
        return [
            None if seed is None else scale(seed, partial, guarded)
            for seed, partial, guarded in zip(seeds, partials, masked)
        ]

    def vjp(self, op: Op, sweep: ReverseSweep) -> None:
        cotangent = sweep.take(op.result)
        if cotangent is None:
            return
        seeds = [cotangent if sweep.is_active(arg) else None for arg in op.args]
        masked = sweep.is_masked(op.result, self.outgrown_by)
        terms = self.times_partials(op, seeds, [masked] * len(seeds))
        for operand, (arg, term) in enumerate(zip(op.args, terms)):
            if term is not None:
                sweep.add(arg, sweep.settled(op, operand, term, cotangent))

    def jvp(self, op: Op, sweep: ForwardSweep) -> Sequence[Value]:
        seeds = [sweep.tangent(arg) if sweep.is_active(arg) else None for arg in op.args]
        terms = self.times_partials(op, seeds, [sweep.is_masked(arg) for arg in op.args])
        present = [sweep.settled(op, k, term) for k, term in enumerate(terms) if term is not None]
        total = sum(present[1:], present[0]) if present else Const(0.0)
        converted = cast(total, op.result.dtype, op.result.is_weak)
        spans = all(term is not None or not arg.ndim for arg, term in zip(op.args, terms))
        if not spans or converted.ndim < op.result.ndim:
            return [broadcast(converted, shape(op.result))]
        return [copy(converted) if any(converted is seed for seed in seeds) else converted]


Kind = TypeVar("Kind", bound=Elementwise)


def declare(primitive: Kind) -> Kind:
    """Make it known to `apply` by its name."""
    ELEMENTWISE[primitive.name] = primitive
    ARITHMETIC[primitive.name] = functools.partial(apply, primitive.name)
    return primitive


@functools.cache
def _computing_in(primitive: Elementwise, *dtypes: DType) -> Elementwise:
    return dataclasses.replace(primitive, dtypes=dtypes)


def function_of(op: Op | None) -> Any:
    """The ufunc that `op` applies, or None if it is no element-wise operation."""
    if op is None or not isinstance(op.primitive, Elementwise):
        return None
    return op.primitive.function


def _in_dtype(value: Value, dtype: DType) -> Value:
    """An operand as a rule sees it. Weak numbers stay weak, and so adapt by themselves."""
    keeps = value.is_weak and (isinstance(value, Const) or value.dtype.kind == dtype.kind)
    return value if keeps or dtype.kind not in "fc" else cast(value, dtype)


def scale(seed: Value, partial: Any, masked: bool) -> Value | None:
    """`seed * partial`. If `masked`, a zero in `seed` wins over an infinite or NaN partial."""
    if callable(partial):
        return partial(seed, masked)  # type: ignore[no-any-return]
    factor = as_value(partial)
    if is_const(factor, 0):
        return None
    if is_const(factor, -1):
        return -seed
    single = seed.dtype.kind == "f" and seed.dtype.itemsize < 8
    if single and not factor.is_array and not factor.is_weak and factor.dtype.kind == "f":
        factor = cast(factor, seed.dtype)
    finite = isinstance(factor, Const) and math.isfinite(abs(factor.value))
    if not masked or finite or (isinstance(seed, Const) and seed.value != 0):
        return seed * factor
    return apply("masked_multiply", cast(seed, seed.dtype) if factor.is_weak else seed, factor)


def apply(name: str, *operands: Any, python: bool | None = None) -> Value:
    """Emit an element-wise operation.

    Between Python numbers, `python` chooses Python's arithmetic over NumPy's. The default takes
    it wherever it cannot raise, and for integers, and gives `x` itself for the likes of `x * 1`.
    """
    primitive = ELEMENTWISE[name]
    args = [as_value(operand) for operand in operands]
    operator = _python_operator(primitive, args, python)
    if operator is not None and not operator.keeps_bools:
        args = [cast(arg, INT.dtype, True) if arg.type == BOOL else arg for arg in args]
    constants = [arg.value for arg in args if isinstance(arg, Const)]
    if len(constants) == len(args):
        with np.errstate(all="ignore"):
            return Const((operator or primitive).function(*constants))
    *dtypes, result_dtype = primitive.resolve(args)
    dims = broadcast_dims(*(arg.dims for arg in args))
    result = numeric(result_dtype, dims) if operator is None else Scalar(result_dtype, weak=True)
    if python is None or result == INT:
        kept = _unchanged_operand(primitive, args)
        if kept is not None and kept.type == result:
            return kept
    return builder.emit(_computing_in(primitive, *dtypes), args, [result]).result


def _python_operator(
    primitive: Elementwise, args: Sequence[Value], wanted: bool | None
) -> Operator | None:
    """Python's own operator, if that is what applies."""
    operator = primitive.operator
    if operator is None or wanted is False:
        return None
    if primitive.function is np.logical_not:  # `not` gives Python's bool for any scalar
        return None if args[0].ndim else operator
    if not all(arg.is_weak for arg in args):
        return None
    integers = all(arg.dtype.kind in "bi" for arg in args)
    agrees = operator.is_total or (integers and operator.keeps_integers)
    return operator if wanted or agrees else None


def _unchanged_operand(primitive: Elementwise, args: Sequence[Value]) -> Value | None:
    operator = primitive.operator
    if operator is None or operator.neutral is None:
        return None
    if primitive.function is np.floor_divide and args[0].dtype.kind == "f":
        return None
    if is_const(args[1], operator.neutral):
        return args[0]
    if operator.commutes and is_const(args[0], operator.neutral):
        return args[1]
    return None


def _common_dtype(args: Sequence[Value]) -> DType:
    return np.result_type(*(PYTHON_TYPES[a.dtype.kind]() if a.is_weak else a.dtype for a in args))


class Where(Elementwise):
    """`where(condition, x, y)`. Unlike NumPy's, it gives a scalar for scalars."""

    def resolve(self, args: Sequence[Value]) -> tuple[DType, ...]:
        common = _common_dtype(args[1:])
        return BOOL.dtype, common, common, common

    def python(self, op: Op, *args: str) -> str:
        if op.result.ndim:
            return f"np.where({', '.join(args)})"
        chosen = f"{args[1]} if {args[0]} else {args[2]}"
        exact = all(arg.type == op.result.type for arg in op.args[1:])
        return chosen if exact else f"{dtype_text(op.result.dtype)}({chosen})"


class CommonExtent(Where):
    """The choice of `b` where `a` is one, and else of `a`, between two extents that broadcast."""


class MaskedMultiply(Elementwise):
    """`seed * factor`, but zero wherever `seed` is zero. It is bilinear, so it nests."""

    def resolve(self, args: Sequence[Value]) -> tuple[DType, ...]:
        return (_common_dtype(args),) * 3


class Cast(Elementwise):
    """Conversion to the result's type. From complex to real it keeps the real part."""

    def python(self, op: Op, *args: str) -> str:
        source, result = op.args[0], op.result
        text = args[0]
        if source.dtype.kind == "c" and result.dtype.kind not in "cb":
            text = f"{text}.real"
        if result.is_array:
            return f"{text}.astype({dtype_text(result.dtype)})"
        return f"{result.type if result.is_weak else dtype_text(result.dtype)}({text})"

    def layout(self, op: Op, of: LayoutOf) -> Layout:
        return kept_order(op.result, op.args[0], of)

    def times_partials(self, op: Op, seeds: Sequence[Value | None], masked: Sequence[bool]) -> Any:
        return seeds


def selected(condition: Any, inverse: bool = False) -> Callable[[Value, bool], Value]:
    """A partial of 1 where `condition` holds (or does not), which discards the other entries."""
    if inverse:
        return lambda seed, masked: where(condition, 0.0, seed)
    return lambda seed, masked: where(condition, seed, 0.0)


def _where_partials(condition: Value, x: Value, y: Value, out: Value) -> Any:
    return 0, selected(condition), selected(condition, inverse=True)


def _masked_multiply(seed: Any, factor: Any) -> Any:
    product = np.multiply(seed, factor)
    return product if seed != 0 else type(product)(0)


def _masked_multiply_partials(seed: Value, factor: Value, out: Value) -> Any:
    return (
        lambda other, masked: apply("masked_multiply", other, factor),
        lambda other, masked: apply("masked_multiply", seed, other),
    )


WHERE = declare(Where("where", np.where, _where_partials, is_quick=True, chooses=True))
_COMMON_EXTENT = CommonExtent("where", np.where, is_quick=True, chooses=True)
CAST = declare(Cast("cast", np.ndarray.astype, lambda x, out: 1, is_quick=True))
declare(
    MaskedMultiply(
        "masked_multiply",
        _masked_multiply,
        _masked_multiply_partials,
        spelling="masked_multiply",
        chooses=True,
    )
)


def where(condition: Any, x: Any, y: Any) -> Value:
    """Weak if `x` and `y` are, and then a plain conditional expression."""
    args = [as_value(condition), as_value(x), as_value(y)]
    *dtypes, dtype = WHERE.resolve(args)
    dims = broadcast_dims(*(arg.dims for arg in args))
    weak = not dims and args[1].is_weak and args[2].is_weak
    if not dims:
        args[1:] = [cast(arg, dtype, weak) for arg in args[1:]]
        if isinstance(args[0], Const):
            return args[1] if args[0].value else args[2]
    result = Array(dtype, dims) if dims else Scalar(dtype, weak)
    return builder.emit(_computing_in(WHERE, *dtypes), args, [result]).result


def as_count(number: Any) -> Value:
    """`max(number, 0)`. An extent stays itself, so that it is still known to be one."""
    value = as_value(number)
    op = value.op
    is_clamped = op is not None and function_of(op) is np.maximum and is_const(op.args[1], 0)
    if is_clamped or (op is not None and op.is_a(Dim)):
        return value
    return apply("maximum", value, 0)


def common_extent(a: Value, b: Value) -> Value:
    """The extent that broadcasting gives to axes of these two."""
    is_stretched = apply("equal", a, 1)
    if isinstance(is_stretched, Const) or a.type != INT or b.type != INT:
        return where(is_stretched, b, a)
    primitive = _computing_in(_COMMON_EXTENT, BOOL.dtype, INT.dtype, INT.dtype)
    return builder.emit(primitive, [is_stretched, b, a], [INT]).result


def cast(operand: Any, dtype: DType, weak: bool = False) -> Value:
    """`operand` in another dtype; itself if nothing changes. A 0-d array becomes a scalar."""
    value = as_value(operand)
    result = Array(dtype, value.dims) if value.ndim else Scalar(dtype, weak)
    if value.type == result:
        return value
    if isinstance(value, Const):
        number = value.value.real if dtype.kind not in "cb" else value.value
        with np.errstate(all="ignore"):
            return Const(PYTHON_TYPES[dtype.kind](number) if weak else dtype.type(number))
    return builder.emit(_computing_in(CAST, value.dtype), [value], [result]).result
