"""Emits a formula's value and slope as its variable leaves a point in one direction.

Each kink or test that is tied at that point is settled by the slopes of its operands.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections.abc import Sequence

import numpy as np

from srcad import ops
from srcad.ad.seams.formulas import Formula, Step
from srcad.ir.nodes import Const, Value, is_const
from srcad.ir.types import DType
from srcad.ops.elementwise import ELEMENTWISE

SIZES = ("absolute", "fabs")
SIGNS = ("sign", "signbit", "heaviside")
EXTREMES = ("maximum", "minimum", "fmax", "fmin")
ORDERINGS = ("less", "less_equal", "greater", "greater_equal")
_ROUNDINGS = 64  # by which two routes to one number may differ
_SMALL_STEP = 1e-5  # as between the halves of a fitted `erf`, whose constants are rounded
_ZERO = Const(0.0)


@dataclasses.dataclass(frozen=True)
class Moving:
    value: Value
    slope: Value = _ZERO

    @property
    def is_still(self) -> bool:
        return self.slope is _ZERO


def evaluate(formula: Formula, inputs: Sequence[Value], side: float) -> Moving:
    """The slope is along `side`, which is 1 or -1. With 0, it is the usual one, by convention."""
    slots = [Moving(inputs[0], Const(side or 1.0)), *map(Moving, inputs[1:])]
    for step, places in formula.steps:
        operands = [
            Moving(ops.cast(slots[place].value, kind.dtype, kind.weak), slots[place].slope)
            for place, kind in zip(places, step.types)
        ]
        if not side or all(operand.is_still for operand in operands):
            slots.append(_usual(step, operands))
        elif step.name == "multiply" and formula.has_root:
            slots.append(_product(step, operands))
        else:
            slots.append(_sided(step, operands))
    return slots[-1]


def is_smooth(usual: Moving, right: Moving, left: Moving) -> Value:
    """Whether the two sides agree with each other, and with the value between them."""
    dtype = usual.value.dtype
    return all_hold(
        are_close(usual.value, right.value, dtype, _SMALL_STEP),
        are_close(usual.value, left.value, dtype, _SMALL_STEP),
        are_close(right.slope, -left.slope, dtype),
    )


def are_close(a: Value, b: Value, dtype: DType, allowed: float = 0.0) -> Value:
    """Whether only rounding tells them apart, as it does `1 - 3 * (1 / 3)` from 0."""
    scale = _apply("maximum", _apply("minimum", _apply("absolute", a), _apply("absolute", b)), 0.1)
    tolerance = allowed + _ROUNDINGS * float(np.finfo(dtype).eps)
    return _apply("less", _apply("absolute", a - b), tolerance * scale)


def all_hold(*conditions: Value) -> Value:
    doubtful = [condition for condition in conditions if not is_const(condition, True)]
    return functools.reduce(operator.and_, doubtful) if doubtful else conditions[0]


def _apply(name: str, *operands: Value | float) -> Value:
    return ops.apply(name, *operands, python=False)


def _usual(step: Step, operands: Sequence[Moving]) -> Moving:
    values, primitive = [operand.value for operand in operands], ELEMENTWISE[step.name]
    if step.name == "cast":
        result = values[0]
    else:
        result = ops.where(*values) if step.name == "where" else _apply(step.name, *values)
    result = ops.cast(result, step.dtype)
    is_still = all(operand.is_still for operand in operands)
    if is_still or primitive.partials is None or step.dtype.kind != "f":
        return Moving(result)
    if step.name == "where":
        return Moving(result, ops.where(values[0], operands[1].slope, operands[2].slope))
    floats = [v if v.dtype.kind == "f" else ops.cast(v, step.dtype) for v in values]
    partials = primitive.partials(*floats, result)
    terms = [
        partial(operand.slope, False) if callable(partial) else operand.slope * partial
        for operand, partial in zip(operands, partials if len(values) > 1 else [partials])
        if not operand.is_still
    ]
    return Moving(result, functools.reduce(operator.add, filter(None, terms), _ZERO))


def _sided(step: Step, operands: Sequence[Moving]) -> Moving:
    name, first, last = step.name, operands[0], operands[-1]
    if name == "copysign":
        size = _sided(Step("absolute", step.types[:1], step.dtype), [first])
        unit = ops.cast(_apply("copysign", 1.0, _leaning(last)), step.dtype)
        return Moving(unit * size.value, unit * size.slope)
    if name in SIGNS:
        return _usual(step, [Moving(_leaning(first)), *operands[1:]])
    usual = _usual(step, operands)
    if name in SIZES:
        is_tie = _is_tie(first, Moving(_ZERO))
        piece = _apply("sign", first.slope) * first.value
        return _settled(is_tie, piece, _apply(name, first.slope), usual)
    if name in EXTREMES:
        slope = _apply(name, first.slope, last.slope)
        piece = ops.where(_apply("equal", slope, first.slope), first.value, last.value)
        return _settled(_is_tie(first, last), piece, slope, usual)
    if ELEMENTWISE[name].compares:
        outcome = _apply(name, first.slope, last.slope)
        return Moving(ops.where(_is_tie(first, last), outcome, usual.value))
    return usual


def _product(step: Step, factors: Sequence[Moving]) -> Moving:
    """At 0, `x * sqrt(abs(x))` owes nothing to the slope of the root."""
    product = _usual(step, factors)
    slope = product.slope
    for zero, other in itertools.permutations(factors):
        is_small = all_hold(_apply("equal", zero.value, 0), _apply("isfinite", zero.slope))
        slope = ops.where(is_small, zero.slope * other.value, slope)
    return Moving(product.value, slope)


def _is_tie(a: Moving, b: Moving) -> Value:
    return all_hold(_apply("equal", a.value, b.value), _apply("not_equal", a.slope, b.slope))


def _leaning(x: Moving) -> Value:
    """A number with the sign that `x` is about to have."""
    return ops.cast(ops.where(_is_tie(x, Moving(_ZERO)), x.slope, x.value), x.value.dtype)


def _settled(is_tie: Value, piece: Value, slope: Value, usual: Moving) -> Moving:
    value = ops.cast(ops.where(is_tie, piece, usual.value), usual.value.dtype)
    return Moving(value, ops.where(is_tie, slope, usual.slope))
