"""Checks the invariants that passes and back ends rely on."""

from __future__ import annotations

from srcad.ir.nodes import Block, Const, Function, Op, Value
from srcad.ir.printer import dump
from srcad.ir.types import ListOf, fits
from srcad.ops.control import Loop


class VerificationError(AssertionError):
    """The compiler has produced malformed IR."""


def verify(function: Function) -> None:
    """Every value is defined once, before its uses, and regions agree with their operations."""
    seen: set[Value] = set()

    def require(holds: bool, what: str, op: Op | None) -> None:
        if not holds:
            raise VerificationError(f"{what} in {op or 'the function'}\n{dump(function)}")

    def define(values: list[Value], scope: set[Value], op: Op | None) -> None:
        require(seen.isdisjoint(values), "a value is defined twice", op)
        seen.update(values)
        scope.update(values)

    def use(values: list[Value], scope: set[Value], op: Op | None) -> None:
        for value in values:
            require(isinstance(value, Const) or value in scope, f"{value} is out of scope", op)

    def flow(sources: list[Value], targets: list[Value], op: Op) -> None:
        require(len(sources) == len(targets), "counts differ", op)
        for source, target in zip(sources, targets):
            require(fits(source.type, target.type), f"{source} flows into {target}", op)

    def check(block: Block, scope: set[Value], owner: Op | None) -> None:
        define(block.params, scope, owner)
        for op in block.ops:
            require(op.block is block, "the parent link is stale", op)
            require(all(result.op is op for result in op.results), "a result is disowned", op)
            use(op.args, scope, op)
            for region in op.regions:
                check(region, scope, op)
            if op.name == "loop":
                loop = Loop(op)
                flow(loop.initial, loop.carried, op)
                flow(loop.following, loop.carried, op)
                flow(loop.carried, loop.final, op)
                require(len(loop.collected) == len(loop.tapes), "counts differ", op)
                for value, tape in zip(loop.collected, loop.tapes):
                    holds = isinstance(tape.type, ListOf) and fits(value.type, tape.type.element)
                    require(holds, f"{value} is collected into {tape}", op)
            else:
                for region in op.regions:
                    flow(region.results, op.results, op)
            define(op.results, scope, op)
        use(block.results, scope, owner)
        scope.difference_update(block.params, (r for op in block.ops for r in op.results))

    check(function.body, set(), None)
