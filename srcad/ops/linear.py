"""Linear primitives: declaring the transpose gives both modes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from srcad.ir import builder
from srcad.ir.nodes import Op, Value
from srcad.ir.primitive import ForwardSweep, Primitive, ReverseSweep


class Linear(Primitive):
    """Jointly linear in its first `linear_operands` operands (in all of them, if None)."""

    linear_operands: ClassVar[int | None] = 1

    def inputs(self, op: Op) -> Sequence[Value]:
        return op.args[: self.linear_operands]

    def transpose(self, op: Op, cotangent: Value, operand: int) -> Value:
        raise NotImplementedError(self.name)

    def vjp(self, op: Op, sweep: ReverseSweep) -> None:
        cotangent = sweep.take(op.result)
        for operand, value in enumerate(self.inputs(op)):
            if cotangent is not None and sweep.is_active(value):
                sweep.add(value, self.transpose(op, cotangent, operand))

    def jvp(self, op: Op, sweep: ForwardSweep) -> Sequence[Value]:
        tangents = [sweep.tangent(value) for value in self.inputs(op)]
        return builder.repeat(op, [*tangents, *op.args[len(tangents) :]]).results
