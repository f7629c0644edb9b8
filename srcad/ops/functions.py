"""Calls of the functions that a program keeps, where copies of their bodies would be long."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from srcad.ir import builder
from srcad.ir.nodes import Block, Function, Op, Value
from srcad.ir.primitive import Fresh
from srcad.ir.types import fits


@dataclasses.dataclass(frozen=True)
class Call(Fresh):
    """`call(*arguments)`. The function takes nothing else from outside, writes only memory of its
    own, and has no effect but to raise. Its results share memory with nothing. It is not recursive.
    """

    label = "call"
    selects = pads = True

    function: Function
    checks: bool  # it holds a `require`
    raises: bool

    def has_effect(self, op: Op) -> bool:
        return self.checks

    def may_raise(self, op: Op) -> bool:
        return self.raises

    def is_well_typed(self, op: Op) -> bool:
        body = self.function.body
        if (len(op.args), len(op.results)) != (len(body.params), len(body.results)):
            return False
        pairs = zip([*op.args, *body.results], [*body.params, *op.results])
        return all(fits(source.type, target.type) for source, target in pairs)


def call_of(function: Function) -> Call:
    inner = list(function.body.walk())
    checks = any(op.primitive.has_effect(op) for op in inner)
    return Call(
        function, checks, any(op.primitive.may_raise(op) and not op.derived for op in inner)
    )


def call(primitive: Call, args: Sequence[Value]) -> Op:
    return builder.emit(primitive, args, [value.type for value in primitive.function.body.results])


def callees(body: Block) -> list[Function]:
    """The functions that `body` leads to, each after those that it calls."""
    found: dict[Function, None] = {}

    def visit(block: Block) -> None:
        for op in block.walk():
            if isinstance(op.primitive, Call) and op.primitive.function not in found:
                visit(op.primitive.function.body)
                found[op.primitive.function] = None

    visit(body)
    return list(found)


def bodies(body: Block) -> list[Block]:
    return [*(function.body for function in callees(body)), body]


def calls_in(body: Block) -> dict[Function, list[Op]]:
    """The calls of each function that `body` leads to, callees first."""
    calls: dict[Function, list[Op]] = {function: [] for function in callees(body)}
    for op in (op for each in bodies(body) for op in each.walk()) if calls else ():
        if isinstance(op.primitive, Call):
            calls[op.primitive.function].append(op)
    return calls
