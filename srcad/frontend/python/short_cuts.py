"""Short cuts in NumPy's and SciPy's own source, such as dropping a coefficient that is zero.

They keep a function's value, and lose its derivative, unless the compared values stay equal.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.frontend.model import flow
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import Datum
from srcad.ir import builder
from srcad.ir.nodes import Const, Op, Value
from srcad.ir.primitive import Effect
from srcad.ir.types import is_inexact
from srcad.ops.abridging import stationary
from srcad.ops.calls import Channel
from srcad.runtime import portable

_ROUNDING = 1e-12  # a bound on a magnitude that is this small is a test for zero


def guard(condition: Datum) -> None:
    """Where `condition` finds floats equal but for rounding, refuse if they can move apart."""
    position = builder.cursor.position
    if not isinstance(condition, Value) or position is None:
        return
    if (found := _equality_behind(condition)) is None:
        return
    comparison, holds_if = found
    floats = [arg for arg in comparison.args if is_inexact(arg.type)]
    refusal = UnsupportedError(
        "this takes a short cut where a value is exactly zero, or equal to another, and so loses "
        "its derivative",
        "Move away from that point, or write the formula out.",
        # Its own span tells this refusal from any other of the same call's.
        dataclasses.replace(position, end=position.end - 1),
    )

    def taken() -> None:
        with builder.stamped(refusal.position, builder.cursor.derived):
            # A probe costs a forward sweep, so it waits for a run that would be refused without.
            can_probe = "rule" not in trace.path and trace.offer(("probe", refusal.position))
        if can_probe:
            return stationary(_gap(comparison), f"{refusal.reason}\n{refusal.way_out}")
        options = {"effect": Effect.ORDERED, "channel": Channel.BITS, "refusal": refusal}
        ops.callback(short_cut, floats, types=[], only_checks=True, **options)  # type: ignore[arg-type]

    flow.branch(condition, *((taken, lambda: None) if holds_if else (lambda: None, taken)))


@portable
def short_cut(*values: object) -> None:
    """Only differentiation takes notice of a call."""


def _gap(comparison: Op) -> Value:
    """The difference of the compared floats wherever they pass for equal, and 0 elsewhere."""
    first, *others = comparison.args
    if ops.function_of(comparison) in (np.equal, np.not_equal):
        return ops.where(ops.apply("equal", first, others[0]), first - others[0], 0.0)
    if not others:
        return ops.where(ops.apply("equal", first, 0), first, 0.0)
    assert first.op is not None  # it takes the magnitude
    return ops.where(first <= others[0], first.op.args[0], 0.0)


def _equality_behind(condition: Value) -> tuple[Op, bool] | None:
    """What compares floats, and the truth of `condition` that comes of equal ones."""
    op = condition.op
    if op is None or op.regions or not op.args:
        return None
    function, floats = ops.function_of(op), [arg for arg in op.args if is_inexact(arg.type)]
    if function in (np.equal, np.not_equal):
        is_test_for_nan = op.args[0] is op.args[1]
        return (op, function is np.equal) if floats and not is_test_for_nan else None
    if function in (np.less, np.less_equal, np.greater, np.greater_equal):
        is_below = function in (np.less, np.less_equal)
        return (op, is_below) if _is_test_for_zero(*op.args) else None
    if len(op.args) > 1:
        return None
    if floats:  # the truth of a number
        return (op, function is np.logical_not) if function in (None, np.logical_not) else None
    found = _equality_behind(op.args[0])
    if found is None or function not in (np.logical_not, np.invert):
        return found
    return found[0], not found[1]


def _is_test_for_zero(size: Value, bound: Value) -> bool:
    is_tiny = isinstance(bound, Const) and bound.dtype.kind == "f" and 0 <= bound.value <= _ROUNDING
    return is_tiny and ops.function_of(size.op) in (np.absolute, np.fabs)
