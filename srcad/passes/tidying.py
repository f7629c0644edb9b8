"""Writes arithmetic as a person would, for the NumPy adjoint, where it also saves temporaries.

Rules multiply by reciprocals and negate early, which suits native code. Here `a * (1.0 / b)`
becomes `a / b`, and a minus sign moves outwards until a sum takes it.
"""

from __future__ import annotations

import collections
from typing import Any

import numpy as np

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value, is_const, operands


def tidy_arithmetic(body: Block) -> None:
    _Tidier(body).block(body)


class _Tidier:
    def __init__(self, body: Block) -> None:
        self._storage = Storage.of(body)
        self._uses = collections.Counter(value for op in body.walk() for value in operands(op))
        self._uses.update(body.results)

    def block(self, block: Block) -> None:
        original, block.ops = block.ops, []
        for op in original:
            for region in op.regions:
                self.block(region)
            with builder.building() as made, builder.stamped(op.position, op.derived):
                better = self._rewritten(op) if _is_inexact_arithmetic(op) else None
            if better is not None and better.op in made.ops and better.type == op.result.type:
                op.primitive, op.args = made.ops[-1].primitive, made.ops[-1].args
                self._uses.update(new.result for new in made.ops)
                block.insert(len(block.ops), made.ops[:-1])
            block.ops.append(op)

    def _rewritten(self, op: Op) -> Value | None:
        a, b = op.args
        function = ops.function_of(op)
        if function is np.add:
            if negated := self._operands(b, np.negative, op):
                return a - negated[0]
            if negated := self._operands(a, np.negative, op):
                return b - negated[0]
            return None
        if not op.derived:
            return None
        if function is np.multiply and is_const(a, -1):
            return -b
        if negated := self._operands(a, np.negative, op):
            return -self._combined(function, negated[0], b, op)
        if negated := self._operands(b, np.negative, op):
            return -self._combined(function, a, negated[0], op)
        return self._combined(function, a, b, op)

    def _combined(self, function: Any, a: Value, b: Value, user: Op) -> Value:
        if function is np.divide:
            return a / b
        ratio = self._operands(b, np.divide, user)
        if ratio and is_const(ratio[0], 1) and a.ndim <= b.ndim:
            return a / ratio[1]
        return a * b

    def _operands(self, value: Value, function: Any, user: Op) -> list[Value]:
        """Its operands, if `function` makes it for `user` alone and they are still as they were."""
        op = value.op
        if op is None or op.block is not user.block or ops.function_of(op) is not function:
            return []
        is_stable = not any(map(self._storage.is_written, [value, *op.args]))
        is_exact = value.dtype == user.result.dtype == op.args[-1].dtype and not value.is_weak
        return op.args if self._uses[value] == 1 and is_stable and is_exact else []


def _is_inexact_arithmetic(op: Op) -> bool:
    is_arithmetic = ops.function_of(op) in (np.add, np.multiply, np.divide)
    return is_arithmetic and op.result.dtype.kind == "f" and not op.result.is_weak
