"""Element-wise primitives: broadcasting, promotion, and both modes from a list of partials.

Operands are converted to `attrs["dtypes"]` first. A weak result means Python's own arithmetic.
The front end guards its divisions and powers with `require`, so all that is left to a native
back end is to refuse a weak integer that outgrows 64 bits.

Complex numbers are pairs of reals. With `p` a partial, the tangent is `p * t` and the cotangent
`g * p`, each reduced to its real part where the value it belongs to is real.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from srcad.ir import builder
from srcad.ir.nodes import Const, Op, Value, as_value, is_const
from srcad.ir.primitive import ForwardSweep, Primitive, ReverseSweep, dtype_text
from srcad.ir.types import (
    BOOL,
    INT,
    PYTHON_TYPES,
    Array,
    DType,
    Scalar,
    broadcast_dims,
    numeric,
)
from srcad.ops.shapes import broadcast, copy, shape

Partials = Callable[..., Any]
ELEMENTWISE: dict[str, Elementwise] = {}

OPERATORS: dict[str, tuple[str, Callable[..., Any]]] = {
    "add": ("{} + {}", operator.add),
    "subtract": ("{} - {}", operator.sub),
    "multiply": ("{} * {}", operator.mul),
    "divide": ("{} / {}", operator.truediv),
    "floor_divide": ("{} // {}", operator.floordiv),
    "remainder": ("{} % {}", operator.mod),
    "power": ("{} ** {}", operator.pow),
    "negative": ("-{}", operator.neg),
    "positive": ("+{}", operator.pos),
    "absolute": ("abs({})", abs),
    "invert": ("~{}", operator.invert),
    "bitwise_and": ("{} & {}", operator.and_),
    "bitwise_or": ("{} | {}", operator.or_),
    "bitwise_xor": ("{} ^ {}", operator.xor),
    "left_shift": ("{} << {}", operator.lshift),
    "right_shift": ("{} >> {}", operator.rshift),
    "less": ("{} < {}", operator.lt),
    "less_equal": ("{} <= {}", operator.le),
    "greater": ("{} > {}", operator.gt),
    "greater_equal": ("{} >= {}", operator.ge),
    "equal": ("{} == {}", operator.eq),
    "not_equal": ("{} != {}", operator.ne),
}
COMPARISONS = frozenset(("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"))
# How Python spells the other operations that can have weak results. Only integers use min and max.
WEAK_SPELLINGS: dict[str, tuple[str, Callable[..., Any]]] = {
    "logical_not": ("not {}", operator.not_),
    "maximum": ("max({}, {})", max),
    "minimum": ("min({}, {})", min),
}
_EXPONENTIALS = ("exp", "exp2")
_NEVER_RAISE = COMPARISONS | {"add", "subtract", "multiply", "negative", "absolute", "logical_not"}


class Elementwise(Primitive):
    """`partials(*operands, out)` gives one derivative per operand; without it they are zero."""

    is_cheap = True

    def __init__(
        self, name: str, function: Any, partials: Partials | None = None, spelling: str = ""
    ) -> None:
        super().__init__(name)
        self.function, self.partials = function, partials
        self.spelling = spelling or f"np.{name}"
        self.selects = name in ("where", "maximum", "minimum", "fmax", "fmin", "masked_multiply")
        ELEMENTWISE[name] = self

    def resolve(self, args: Sequence[Value]) -> tuple[DType, ...]:
        """The dtypes that NumPy computes in, and then the result's."""
        weak = [arg.is_weak and arg.dtype.kind != "b" for arg in args]
        kinds = {arg.dtype.kind for arg in args}
        if all(weak) or (self.name in COMPARISONS and kinds <= set("biu")):
            weak = [False] * len(args)
        given = [PYTHON_TYPES[a.dtype.kind] if w else a.dtype for a, w in zip(args, weak)]
        return tuple(self.function.resolve_dtypes((*given, None)))

    def python(self, op: Op, *args: str) -> str:
        if op.result.is_weak and self.name in WEAK_SPELLINGS:
            return WEAK_SPELLINGS[self.name][0].format(*args)
        numpy_decides = op.result.is_weak or not all(arg.is_weak for arg in op.args)
        if self.name in OPERATORS and numpy_decides:
            return OPERATORS[self.name][0].format(*args)
        return f"{self.spelling}({', '.join(args)})"

    def may_raise(self, op: Op) -> bool:
        if op.result.is_weak:
            return self.name in ("divide", "floor_divide", "remainder", "power")
        return len({arg for arg in op.args if arg.ndim}) > 1

    def inputs(self, op: Op) -> Sequence[Value]:
        return op.args if self.partials else ()

    def times_partials(self, op: Op, seeds: Sequence[Value | None], masked: Sequence[bool]) -> Any:
        """Each operand's partial, times its seed."""
        assert self.partials is not None
        args = [_in_dtype(arg, dtype) for arg, dtype in zip(op.args, op.attrs["dtypes"])]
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
        for arg, term in zip(op.args, terms):
            if term is not None:
                sweep.add(arg, term)

    def jvp(self, op: Op, sweep: ForwardSweep) -> Sequence[Value]:
        seeds = [sweep.tangent(arg) if sweep.is_active(arg) else None for arg in op.args]
        terms = self.times_partials(op, seeds, [sweep.is_masked(arg) for arg in op.args])
        for k, (arg, term) in enumerate(zip(op.args, terms)):
            if term is not None and self._flattens(arg, k):
                terms[k] = where(apply("isinf", arg), 0.0, term)
        present = [term for term in terms if term is not None]
        total = sum(present[1:], present[0]) if present else Const(0.0)
        assert isinstance(op.result.type, Scalar | Array)
        converted = cast(total, op.result.dtype, op.result.is_weak)
        spans = all(term is not None or not arg.ndim for arg, term in zip(op.args, terms))
        if not spans or converted.ndim < op.result.ndim:
            return [broadcast(converted, shape(op.result))]
        return [copy(converted) if any(converted is seed for seed in seeds) else converted]

    def _flattens(self, arg: Value, operand: int) -> bool:
        """Forward mode's side of `outgrown_by`: the slope is zero wherever `arg` is infinite."""
        if self.saturation(operand) == "denominator":
            return _computed_from(arg, _EXPONENTIALS)
        logarithms = ("log", "log2", "log10", "log1p")
        return self.name in _EXPONENTIALS and not _computed_from(arg, logarithms)

    def saturation(self, operand: int) -> str:
        """How an infinite operand is flattened to a finite result with slope zero, if it is."""
        if self.name in _EXPONENTIALS or self.name.startswith("logaddexp"):
            return "exponent"
        return "denominator" if (self.name, operand) in (("divide", 1), ("reciprocal", 0)) else ""

    @property
    def outgrown_by(self) -> str:
        """The saturation whose zero slope truly beats this operation's infinite one.

        `1 / (1 + exp(800))` and `exp(-inf / t)` are flat. `1 / (1 / x)` and `exp(log(x))` at 0 are
        not, and stay NaN.
        """
        if self.name in (*_EXPONENTIALS, "expm1", "cosh", "sinh"):
            return "denominator"
        return "exponent" if self.name in ("multiply", "divide", "square", "power") else ""


def _computed_from(value: Value, names: Sequence[str], depth: int = 6) -> bool:
    op = value.op
    if op is None or not depth or not isinstance(op.primitive, Elementwise):
        return False
    return op.name in names or any(_computed_from(arg, names, depth - 1) for arg in op.args)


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
    weak = all(arg.is_weak for arg in args)
    simplifies = python is None
    if python is None:
        integers = weak and all(arg.dtype.kind in "bi" for arg in args)
        spelled = name in OPERATORS or name in WEAK_SPELLINGS
        python = name in _NEVER_RAISE or (integers and spelled and name not in ("divide", "power"))
    if name == "logical_not" and python and not args[0].ndim:
        weak = True
    python = python and weak
    if python and not name.startswith(("bitwise", "logical")):
        args = [cast(arg, INT.dtype, True) if arg.type == BOOL else arg for arg in args]
    if all(isinstance(arg, Const) for arg in args):
        function = (OPERATORS | WEAK_SPELLINGS)[name][1] if python else primitive.function
        with np.errstate(all="ignore"):
            return Const(function(*(arg.value for arg in args)))  # type: ignore[attr-defined]
    *dtypes, result_dtype = primitive.resolve(args)
    dims = broadcast_dims(*(arg.dims for arg in args))
    result = Scalar(result_dtype, weak=True) if python else numeric(result_dtype, dims)
    if simplifies or result == INT:
        kept = _identity_operand(name, args)
        if kept is not None and kept.type == result:
            return kept
    return builder.emit(primitive, args, [result], dtypes=tuple(dtypes)).result


def _identity_operand(name: str, args: Sequence[Value]) -> Value | None:
    neutral = {"add": 0, "subtract": 0, "multiply": 1, "floor_divide": 1, "power": 1}.get(name)
    if name == "floor_divide" and args[0].dtype.kind == "f":
        return None
    if neutral is not None and is_const(args[1], neutral):
        return args[0]
    if name in ("add", "multiply") and is_const(args[0], neutral):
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

    def times_partials(self, op: Op, seeds: Sequence[Value | None], masked: Sequence[bool]) -> Any:
        return seeds


def selected(condition: Any, inverse: bool = False) -> Callable[[Value, bool], Value]:
    """A partial of 1 where `condition` holds (or does not), which discards the other entries."""
    if inverse:
        return lambda seed, masked: where(condition, 0.0, seed)
    return lambda seed, masked: where(condition, seed, 0.0)


def _masked_multiply(seed: Any, factor: Any) -> Any:
    product = np.multiply(seed, factor)
    return product if seed != 0 else type(product)(0)


def _masked_multiply_partials(seed: Value, factor: Value, out: Value) -> Any:
    return (
        lambda other, masked: apply("masked_multiply", other, factor),
        lambda other, masked: apply("masked_multiply", seed, other),
    )


WHERE = Where("where", np.where, lambda c, x, y, out: (0, selected(c), selected(c, True)))
CAST = Cast("cast", None, lambda x, out: 1)
MaskedMultiply("masked_multiply", _masked_multiply, _masked_multiply_partials, "masked_multiply")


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
    return builder.emit(WHERE, args, [result], dtypes=tuple(dtypes)).result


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
    return builder.emit(CAST, [value], [result], dtypes=(value.dtype,)).result


Value.apply = staticmethod(apply)
