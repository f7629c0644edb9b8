"""What every primitive declares, and what a derivative rule may ask of the sweep that runs it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from srcad.ir.nodes import Op, Value
from srcad.ir.types import DType


class ReverseSweep(Protocol):
    """Rules may also use any operand or result of their operation: the sweep makes it available."""

    def is_active(self, value: Value) -> bool: ...

    def is_masked(self, value: Value, saturation: str = "") -> bool:
        """Whether every use of this value may discard entries of it, or flatten them so."""

    def take(self, value: Value) -> Value | None:
        """The finished cotangent of a result, of the result's shape; None if it is zero."""

    def add(self, value: Value, cotangent: Value) -> None:
        """Accumulate a contribution, summing the axes along which `value` was broadcast."""

    def buffer(self, value: Value) -> Value:
        """The cotangent of an array or a list, as memory to update in place."""


class ForwardSweep(Protocol):
    def is_active(self, value: Value) -> bool: ...

    def is_masked(self, value: Value) -> bool:
        """Whether zeros in this value's tangent may stand for constant entries."""

    def tangent(self, value: Value) -> Value:
        """The tangent, with the type and shape of `value`; zeros if it is not active."""


class Primitive:
    """A kind of operation. By default it is pure, gives fresh results and has no derivative."""

    is_view = False  # an array result shares memory with the first operand
    is_cheap = False  # recomputing it in the reverse sweep beats saving its result
    selects = False  # it may pass over some entries of its operands

    def __init__(self, name: str) -> None:
        self.name = name

    def python(self, op: Op, *args: str) -> str:
        """An expression (a statement, if there is no result) over the operands' own text."""
        raise NotImplementedError(self.name)

    def written(self, op: Op) -> Sequence[Value]:
        """The operands whose memory it may change."""
        return ()

    def has_effect(self, op: Op) -> bool:
        """Whether it must run, and in order, even if nothing uses its results."""
        return False

    def may_raise(self, op: Op) -> bool:
        return False

    def inputs(self, op: Op) -> Sequence[Value]:
        """The operands whose values, and not just whose shapes, flow into results or writes."""
        return op.args

    def vjp(self, op: Op, sweep: ReverseSweep) -> None:
        raise NotImplementedError(self.name)

    def jvp(self, op: Op, sweep: ForwardSweep) -> Sequence[Value]:
        """Emit the tangent computation, which runs just after `op`; one value per result."""
        raise NotImplementedError(self.name)


def dtype_text(dtype: DType) -> str:
    return "np.bool_" if dtype.kind == "b" else f"np.{dtype.type.__name__}"


def tuple_text(items: Sequence[object]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"
