"""The errors of arithmetic that Python and NumPy raise, and that native code must test for."""

from __future__ import annotations

import numpy as np

from srcad import ops
from srcad.ir.nodes import Const, Op
from srcad.lower import arrays
from srcad.lower.context import Lowering
from srcad.lower.sites import Site
from srcad.lower.writer import Writer
from srcad_codegen.ir.expressions import TRUE, Affine, Expr, Index, constant, is_zero
from srcad_codegen.ir.operations import kind, literal_value
from srcad_codegen.ir.statements import Check

_DIVISIONS = (np.divide, np.floor_divide, np.remainder)


def check_operands(lowering: Lowering, op: Op) -> None:
    """A derived operation needs no check: it repeats one that has passed, or is not the user's."""
    function = ops.function_of(op)
    if op.derived:
        return
    if function in _DIVISIONS and op.result.is_weak:
        divisor = lowering.scalar(op.args[1], op.args[1].dtype.name)
        guard(lowering, _is_nonzero(lowering, divisor), ZeroDivisionError, "division by zero")
    elif function in (np.left_shift, np.right_shift) and op.result.is_weak:
        count = lowering.index(op.args[1])
        guard(lowering, _is_natural(lowering, count), ValueError, "negative shift count")
    elif function is np.power and not _is_natural_constant(op):
        if op.result.dtype.kind == "i":
            _check_integer_exponents(lowering, op)
        elif op.result.is_weak and op.args[1].dtype.kind != "c":
            base, exponent = (lowering.scalar(arg, arg.dtype.name) for arg in op.args)
            is_natural = _is_natural(lowering, exponent)
            defined = lowering.test("logical_or", _is_nonzero(lowering, base), is_natural)
            guard(lowering, defined, ZeroDivisionError, "0.0 cannot be raised to a negative power")


def _is_natural_constant(op: Op) -> bool:
    exponent = op.args[1]
    return isinstance(exponent, Const) and exponent.value.real >= 0


def _check_integer_exponents(lowering: Lowering, op: Op) -> None:
    """All of them, even where the program reads only some of the powers."""
    message = "Integers to negative integer powers are not allowed."
    exponent = op.args[1]
    if exponent.dtype.kind != "i":
        return
    bases = lowering.array(op.args[0]).shape

    def is_allowed(number: Expr) -> Expr:
        holds = _is_natural(lowering, number)
        for extent in bases:  # NumPy looks at no exponent if there is no base
            if not lowering.facts.proves(extent - 1):
                holds = lowering.test("logical_or", holds, lowering.let(is_zero(extent)))
        return holds

    if not exponent.ndim:
        number = lowering.scalar(exponent, exponent.dtype.name)
        guard(lowering, is_allowed(number), ValueError, message)
        return
    exponents = lowering.array(exponent)

    def check(index: Index) -> None:
        entry = arrays.read(lowering, exponents, index)
        lowering.check(is_allowed(entry), ValueError, message)

    lowering.nest(exponents.shape, check)


def _is_natural(writer: Writer, number: Expr) -> Expr:
    if isinstance(number, Affine) and writer.facts.proves(number):
        return TRUE
    return writer.test("greater_equal", number, constant(0, number.dtype))


def _is_nonzero(writer: Writer, number: Expr) -> Expr:
    if isinstance(number, Affine) and any(map(writer.facts.proves, (number - 1, -number - 1))):
        return TRUE
    if kind(number.dtype) == "b":
        return number
    return writer.test("not_equal", number, constant(0, number.dtype))


def guard(writer: Writer, condition: Expr, error: type[BaseException], message: str) -> None:
    if literal_value(condition) is not True:
        site = writer.site(Site(writer.position, error, message))
        writer.emit(Check(condition, site, explicit=True))
