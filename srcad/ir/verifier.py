"""Checks the invariants that passes and back ends rely on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from srcad.ir.nodes import Block, Const, Function, Op, Value
from srcad.ir.primitive import Flow, Passage
from srcad.ir.printer import dump
from srcad.ir.types import ListOf, fits


class VerificationError(AssertionError):
    """The compiler has produced malformed IR."""


def verify(function: Function, outer: Sequence[Value] = ()) -> None:
    """Every value is defined once, before its uses, and regions agree with their operations.

    `outer` are values of the blocks around the function's body, if it is part of a larger one.
    """
    seen: set[Value] = set()

    def fail(what: str, op: Op | None) -> NoReturn:
        raise VerificationError(f"{what} in {op or function.name}\n{dump(function)}")

    def define(values: list[Value], scope: set[Value], op: Op | None) -> None:
        if not seen.isdisjoint(values):
            fail("a value is defined twice", op)
        seen.update(values)
        scope.update(values)

    def use(values: list[Value], scope: set[Value], op: Op | None) -> None:
        for value in values:
            if value not in scope and not isinstance(value, Const):
                fail(f"{value} is out of scope", op)

    def check(block: Block, scope: set[Value], owner: Op | None) -> None:
        define(block.params, scope, owner)
        for op in block.ops:
            if op.block is not block:
                fail("the parent link is stale", op)
            if any(result.op is not op for result in op.results):
                fail("a result is disowned", op)
            use(op.args, scope, op)
            for region in op.regions:
                check(region, scope, op)
            if not op.primitive.is_well_typed(op):
                fail("the operands do not fit", op)
            for flow in op.primitive.flows(op):
                if not _fits(flow):
                    fail(f"{flow.source} flows into {flow.target}", op)
            define(op.results, scope, op)
        use(block.results, scope, owner)
        scope.difference_update(block.params, (r for op in block.ops for r in op.results))

    check(function.body, set(outer), None)


def _fits(flow: Flow) -> bool:
    target = flow.target.type
    if flow.passage is Passage.COLLECTS:
        return isinstance(target, ListOf) and fits(flow.source.type, target.element)
    return fits(flow.source.type, target)
