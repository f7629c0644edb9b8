"""Lowers element-wise operations."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.ir import types as ir
from srcad.ir.nodes import Const, Op
from srcad.lower import arrays, guards, special
from srcad.lower.arrays import Formula
from srcad.lower.context import Lowering, Total, rule
from srcad.lower.numpy_kernels import lower_by_inner_loop
from srcad.lower.sites import TOO_LARGE
from srcad.lower.writer import Writer
from srcad_codegen.ir.expressions import (
    BOOL,
    FALSE,
    INT,
    ONE,
    TRUE,
    ZERO,
    Affine,
    Expr,
    Index,
    constant,
)
from srcad_codegen.ir.operations import kind, literal_value, spell
from srcad_codegen.ir.statements import Store

_LARGEST_EXPANDED_POWER = 16
_LIMIT = 9.223372036854e18  # just short of 2**63
_LOWEST = Affine.of(-(2**63))
_INDEX_OPERATIONS = {"add", "subtract", "multiply", "negative", "maximum", "minimum"}
_INDEX_OPERATIONS |= {"floor_divide", "remainder", "where"}


def _like(number: float, x: Expr) -> Expr:
    return constant(number, x.dtype)


def masked_multiply(writer: Writer, seed: Expr, factor: Expr) -> Expr:
    zero = _like(0, seed)
    product = writer.apply("multiply", seed, factor)
    return writer.apply("where", writer.test("equal", seed, zero), zero, product)


def _reciprocal(writer: Writer, x: Expr) -> Expr:
    if kind(x.dtype) == "c":  # whose zeros differ in sign from those of a quotient
        return writer.apply("reciprocal", x)
    return writer.apply("divide", _like(1, x), x)


def _heaviside(writer: Writer, x: Expr, at_zero: Expr) -> Expr:
    step = writer.apply("maximum", writer.apply("sign", x), _like(0, x))
    return writer.apply("where", writer.test("equal", x, _like(0, x)), at_zero, step)


def _logistic(writer: Writer, x: Expr) -> Expr:
    denominator = writer.apply("add", _like(1, x), writer.apply("exp", writer.apply("negative", x)))
    return writer.apply("divide", _like(1, x), denominator)


def _log_add_exp(writer: Writer, a: Expr, b: Expr) -> Expr:
    gap = writer.apply("negative", writer.apply("absolute", writer.apply("subtract", a, b)))
    gap = writer.apply("where", writer.test("equal", a, b), _like(0, a), gap)  # of infinities too
    rest = writer.apply("log1p", writer.apply("exp", gap))
    return writer.apply("add", writer.apply("maximum", a, b), rest)


def _cube_root(writer: Writer, x: Expr) -> Expr:
    """The library's may fall just short for a perfect cube, which `int` would then show."""
    root = writer.apply("cbrt", x)
    whole = writer.apply("rint", root)
    cube = writer.apply("multiply", writer.apply("multiply", whole, whole), whole)
    return writer.apply("where", writer.test("equal", cube, x), whole, root)


def _of_parts(test: str, combine: str) -> Callable[[Writer, Expr], Expr]:
    """A test of a number that, for a complex one, combines the tests of its parts."""

    def write(writer: Writer, x: Expr) -> Expr:
        if kind(x.dtype) != "c":
            return writer.test(test, x)
        real = np.finfo(x.dtype).dtype.name
        parts = [writer.apply(part, x, dtype=real) for part in ("real", "imag")]
        return writer.test(combine, *(writer.test(test, part) for part in parts))

    return write


def _scaled(factor: float) -> Callable[[Writer, Expr], Expr]:
    return lambda writer, x: writer.apply("multiply", x, _like(factor, x))


# Operations made of others, with the kinds of operand for which that is right.
_COMPOSITES: dict[str, tuple[str, Callable[..., Expr]]] = {
    "square": ("iufc", lambda writer, x: writer.apply("multiply", x, x)),
    "reciprocal": ("fc", _reciprocal),
    "masked_multiply": ("iufc", masked_multiply),
    "heaviside": ("f", _heaviside),
    "cbrt": ("f", _cube_root),
    "expit": ("f", _logistic),
    "logaddexp": ("f", _log_add_exp),
    "isnan": ("biufc", _of_parts("isnan", "logical_or")),
    "isinf": ("fc", _of_parts("isinf", "logical_or")),
    "isfinite": ("fc", _of_parts("isfinite", "logical_and")),
    "float_power": ("f", lambda writer, x, y: writer.apply("power", x, y)),
    **dict.fromkeys(("deg2rad", "radians"), ("f", _scaled(math.pi / 180))),
    **dict.fromkeys(("rad2deg", "degrees"), ("f", _scaled(180 / math.pi))),
    **{name: ("f", formula) for name, formula in special.FORMULAS.items()},
}


def _small_exponent(op: Op) -> float | None:
    """The exponent of a power that a few products, square roots and a division can compute."""
    if (
        ops.function_of(op) is not np.power
        or not isinstance(op.args[1], Const)
        or op.args[1].dtype.kind == "c"
    ):
        return None
    exponent, base = float(op.args[1].value), op.result.dtype.kind
    if not abs(exponent) <= _LARGEST_EXPANDED_POWER or (base not in "fc" and exponent < 0):
        return None
    return exponent if exponent % (0.25 if base == "f" else 1) == 0 else None


def _expanded_power(writer: Writer, base: Expr, exponent: float) -> Expr:
    if exponent % 1 and exponent != 0.5:  # unlike sqrt, pow ignores the signs of -inf and -0.0
        is_lowest = writer.test("equal", base, _like(-math.inf, base))
        base = writer.apply("add", base, _like(0, base))
        base = writer.apply("where", is_lowest, _like(math.inf, base), base)
    factors, root, fraction = [], base, abs(exponent) % 1
    while fraction:
        root = writer.apply("sqrt", root)
        is_factor, fraction = divmod(2 * fraction, 1)
        if is_factor:
            factors.append(root)
    remaining, square = int(abs(exponent)), base
    while remaining:
        if remaining & 1:
            factors.append(square)
        if remaining := remaining >> 1:
            square = writer.apply("multiply", square, square)
    result = factors.pop() if factors else _like(1, base)
    for factor in factors:
        result = writer.apply("multiply", result, factor)
    return writer.apply("divide", _like(1, base), result) if exponent < 0 else result


def _complex_power(writer: Writer, op: Op, base: Expr, exponent: int) -> Expr:
    """By the steps of NumPy and Python, which decide the side of a branch cut that it lies on."""
    if op.result.is_array and exponent in (-1, 2):
        return _reciprocal(writer, base) if exponent < 0 else writer.apply("multiply", base, base)
    one, square = _like(1, base), base
    power = None if exponent in (1, 2, 3) and not op.result.is_weak else one
    for bit in range(abs(exponent).bit_length()):
        square = writer.apply("multiply", square, square) if bit else square
        if abs(exponent) >> bit & 1:
            power = writer.apply("multiply", power, square) if power else square
    assert power is not None
    if exponent < 0 and op.result.is_weak:  # it may have underflowed
        is_nonzero = writer.test("not_equal", power, _like(0, base))
        guards.guard(writer, is_nonzero, ZeroDivisionError, "0.0 to a negative or complex power")
    power = writer.apply("divide", one, power) if exponent < 0 else power
    if op.result.is_weak or not exponent:
        return power
    at_zero = constant(0 if exponent > 0 else complex(math.nan, math.nan), base.dtype)
    return writer.apply("where", writer.test("equal", base, _like(0, base)), at_zero, power)


def _operand_dtypes(op: Op) -> list[str]:
    if ops.function_of(op) in (np.logical_and, np.logical_or, np.logical_xor, np.logical_not):
        return [BOOL] * len(op.args)
    return [dtype.name for dtype in op.as_a(ops.Elementwise).dtypes]


def _has_native_form(op: Op, dtypes: list[str]) -> bool:
    if op.is_a(ops.Cast) or _small_exponent(op) is not None:
        return True
    if len(set(dtypes[1:] if op.is_a(ops.Where) else dtypes)) > 1:
        return False
    if op.name in _COMPOSITES:
        return kind(dtypes[-1]) in _COMPOSITES[op.name][0]
    return spell(op.name, dtypes[-1]) is not None


@rule(ops.Elementwise)
def lower_elementwise(lowering: Lowering, op: Op) -> None:
    guards.check_operands(lowering, op)
    dtypes = _operand_dtypes(op)
    if not _has_native_form(op, dtypes):
        lower_by_inner_loop(lowering, op, dtypes)
        return
    for slot, arg in enumerate(op.args):
        if isinstance(total := lowering.values.get(arg), Total):
            _accumulate(lowering, op, total, lowering.scalar(op.args[1 - slot], dtypes[0]))
            return

    if op.is_a(ops.CommonExtent):
        other, own = lowering.shape(op.args[1:])
        if other == ONE or (own != ONE and lowering.guess("broadcast", own - other, equal=True)):
            lowering.values[op.result] = own
            return

    given = {arg: lowering.array(arg) for arg in op.args if arg.ndim}
    shape = arrays.common_shape(lowering, [array.shape for array in given.values()])
    given = {arg: arrays.stretched(lowering, array, shape) for arg, array in given.items()}
    numbers = [None if x.ndim else lowering.scalar(x, dtype) for x, dtype in zip(op.args, dtypes)]

    def evaluate(index: Index) -> Expr:
        entries = {arg: arrays.read(lowering, array, index) for arg, array in given.items()}
        operands = [
            number or lowering.cast(entries[arg], dtype)
            for arg, number, dtype in zip(op.args, numbers, dtypes)
        ]
        result = _compute(lowering, op, operands)
        if op.as_a(ops.Elementwise).compares and {x.type for x in op.args} == {ir.INT, ir.FLOAT}:
            return _compared_exactly(lowering, op, operands, result)
        if _raises_on_overflow(op):
            _check_overflow(lowering, operands, result)
        return result

    cost = _cost(op)
    formula = Formula(op.result.dtype.name, shape, evaluate, list(given.values()), cost)
    lowering.define(op.result, formula)


def _raises_on_overflow(op: Op) -> bool:
    """Among Python's numbers, a power does, and the size of a complex number."""
    if op.derived or not op.result.is_weak or op.result.dtype.kind not in "fc":
        return False
    function = ops.function_of(op)
    return function is np.power or (function is np.absolute and op.args[0].dtype.kind == "c")


def _check_overflow(writer: Writer, operands: list[Expr], result: Expr) -> None:
    overflows = _of_parts("isinf", "logical_or")(writer, result)
    for operand in operands:
        known = literal_value(operand)
        if known is None or not np.isfinite(known):
            is_finite = _of_parts("isfinite", "logical_and")(writer, operand)
            overflows = writer.test("logical_and", overflows, is_finite)
    fits = writer.test("logical_not", overflows)
    guards.guard(writer, fits, OverflowError, "Numerical result out of range")


def _cost(op: Op) -> int:
    exponent = _small_exponent(op)
    if exponent is None:
        return op.as_a(ops.Elementwise).cost
    if exponent % 1:
        return 10 if exponent % 0.5 else 5  # square roots, and a product or two
    return 9 if exponent < 0 else 1


def _accumulate(lowering: Lowering, op: Op, total: Total, term: Expr) -> None:
    combine = op.name
    if ops.function_of(op) is np.subtract:
        combine, term = "add", lowering.apply("negative", term)
    lowering.emit(Store(total.cell, (), term, combine))
    lowering.values[op.result] = total


def _compute(writer: Writer, op: Op, operands: list[Expr]) -> Expr:
    dtype, is_python_int = op.result.dtype.name, op.result.type == ir.INT
    if is_python_int:
        _check_python_int(writer, op.name, operands)
    if op.is_a(ops.Cast):
        return writer.cast(operands[0], dtype)
    if (exponent := _small_exponent(op)) is not None:
        if kind(dtype) == "c" and not op.derived:
            return _complex_power(writer, op, operands[0], int(exponent))
        return _expanded_power(writer, operands[0], exponent)
    if op.name in _COMPOSITES:
        return _COMPOSITES[op.name][1](writer, *operands)
    if dtype == INT and op.name in _INDEX_OPERATIONS:
        if is_python_int:
            return writer.integer(op.name, *operands)
        return _wrapping(writer, op, operands)
    compares_indices = op.as_a(ops.Elementwise).compares and operands[0].dtype == INT
    may_settle = compares_indices and not any(
        _may_have_wrapped(writer, x) for x, arg in zip(operands, op.args) if not arg.is_weak
    )
    if may_settle and (settled := _settle(writer, op.name, *map(Affine.of, operands))):
        return settled
    if compares_indices and op.name == "greater_equal" and not op.result.is_weak:
        # `a - b >= 0` would be taken for a guard on indices, and printed as `a >= b`.
        return writer.test("less_equal", *operands[::-1])
    return writer.apply(op.name, *operands, dtype=dtype)


def _compared_exactly(lowering: Lowering, op: Op, rounded: list[Expr], outcome: Expr) -> Expr:
    """Python compares an integer with a float as it is, which shows where it rounds to a tie."""
    side = int(op.args[1].type == ir.INT)
    known = literal_value(rounded[1 - side])
    if not op.result.is_weak or isinstance(op.args[side], Const) or (known and abs(known) < 2**53):
        return outcome
    integer = lowering.index(op.args[side])
    if known == 0 or magnitude(lowering, integer) <= 2**53:
        return outcome
    fits = lowering.test("less", rounded[side], _like(2.0**63, rounded[side]))
    is_tie = lowering.test("logical_and", fits, lowering.test("equal", *rounded))
    exact = [integer, lowering.cast(rounded[1 - side], INT)][:: -1 if side else 1]
    return lowering.apply("where", is_tie, lowering.test(op.name, *exact), outcome)


def _wrapping(writer: Writer, op: Op, operands: list[Expr]) -> Expr:
    """NumPy's integers wrap around, and then nothing follows from what they were made of."""
    if op.name == "multiply" and math.prod(_size(writer, x) for x in operands) > 2**63:
        return writer.apply(op.name, *operands)
    if op.name in ("maximum", "minimum"):
        operands = [writer.opaque(x) if _may_have_wrapped(writer, x) else x for x in operands]
    if op.name in ("floor_divide", "remainder"):
        operands = [writer.opaque(x) if _size(writer, x) > 2**63 else x for x in operands]
    return writer.integer(op.name, *operands)


def _may_have_wrapped(writer: Writer, number: Expr) -> bool:
    return writer.facts.magnitude(writer.facts.canonical(Affine.of(number))) > 2**63


def _size(writer: Writer, number: Expr) -> int:
    """A bound that leaves out a small offset: nothing counts to within that of the limit."""
    value = writer.facts.canonical(Affine.of(number))
    return writer.facts.magnitude(Affine(value.terms) if value.terms else value)


def _settle(writer: Writer, comparison: str, left: Affine, right: Affine) -> Expr | None:
    """The outcome of a comparison between integers, if it is known."""
    gap = right - left
    if ZERO in (left, right):
        writer.guess_not_empty(left + right)
    if writer.facts.magnitude(writer.facts.canonical(gap)) >= 2**63:
        return None
    proves = writer.facts.proves
    possible = {
        "less": not proves(-gap),
        "equal": not (proves(gap - 1) or proves(-gap - 1)),
        "greater": not proves(gap),
    }
    accepted = {"less", "greater"} if comparison == "not_equal" else set(comparison.split("_"))
    outcomes = {order in accepted for order, may_be in possible.items() if may_be}
    if len(outcomes) != 1:
        return None
    return TRUE if outcomes.pop() else FALSE


def _check_python_int(writer: Writer, name: str, operands: list[Expr]) -> None:
    """Python's integers never wrap, so a result beyond 64 bits is refused."""
    if name == "cast":
        (value,) = operands
        if kind(value.dtype) == "f":
            not_a_number = "cannot convert float NaN to integer"
            writer.check(writer.test("equal", value, value), ValueError, not_a_number)
            infinite = "cannot convert float infinity to integer"
            writer.check(writer.test("isfinite", value), OverflowError, infinite)
        if kind(value.dtype) == "f" or value.dtype == "uint64":
            _check_fits(writer, writer.cast(value, "float64"))
        return
    if name in ("negative", "absolute", "floor_divide"):
        _check_sign_change(writer, operands)
    if name not in ("add", "subtract", "multiply", "power", "left_shift"):
        return
    sizes = [magnitude(writer, Affine.of(operand)) for operand in operands]
    if name in ("power", "left_shift"):
        largest = 2**63 if sizes[1] > 63 else max(sizes[0] ** sizes[1], sizes[0] << sizes[1])
    else:
        largest = sizes[0] * sizes[1] if name == "multiply" else sum(sizes)
    if largest >= 2**63 and not _guess_small_factors(writer, name, operands):
        left, right = (writer.cast(operand, "float64") for operand in operands)
        if name == "left_shift":
            name, right = "multiply", writer.apply("exp2", right)
        _check_fits(writer, writer.apply(name, left, right))


def _check_sign_change(writer: Writer, operands: list[Expr]) -> None:
    """The lowest integer has no opposite. No checked arithmetic gives it, but a caller may."""
    value = Affine.of(operands[0])
    divisor = Affine.of(operands[1]) if len(operands) > 1 else -ONE
    if writer.input_vars.isdisjoint(value.variables()) or writer.facts.proves(divisor):
        return
    if magnitude(writer, value) >= 2**63:
        fits = [writer.test("not_equal", *x) for x in ((value, _LOWEST), (divisor, -ONE))]
        writer.check(writer.test("logical_or", *fits), UnsupportedError, TOO_LARGE)


def _guess_small_factors(writer: Writer, name: str, operands: list[Expr]) -> bool:
    """For a product or power of loop counters. Unlike its size, theirs is checked only once."""
    factors = list(map(Affine.of, operands))
    count = factors.pop().constant if name == "power" else 2
    counts_turns = all(var in writer.loop_starts for x in factors for var in x.variables())
    if name not in ("multiply", "power") or count not in (2, 3) or not counts_turns:
        return False
    limit = Affine.of(2 ** (62 // count))
    return all(writer.guess("factor", limit - x * sign) for x in factors for sign in (1, -1))


def magnitude(writer: Writer, value: Affine) -> int:
    for var in value.variables():
        if var in writer.input_vars and var not in writer.facts.bits:
            bound = Affine((), 2**40 - 1)
            if writer.guess("integer", bound - var) and writer.guess("integer", bound + var):
                writer.facts.bits[var] = 40
    return writer.facts.magnitude(value)


def _check_fits(writer: Writer, estimate: Expr) -> None:
    fits = writer.test("less", writer.apply("absolute", estimate), _like(_LIMIT, estimate))
    if literal_value(fits) is not True:
        writer.check(fits, UnsupportedError, TOO_LARGE)
