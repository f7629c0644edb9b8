"""Keeps, of the spellings that a program offers, those that suit one target."""

from __future__ import annotations

from srcad import ops
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value


def resolve_target(body: Block, target: str) -> None:
    """Answer each `TargetIn`, and put the chosen region in place of each branch that it decides."""
    known: dict[Value, Value] = {}

    def visit(op: Op) -> list[Op]:
        is_affected = any(arg in known for arg in op.args)
        op.args = [known.get(arg, arg) for arg in op.args]
        is_decided = is_affected and all(isinstance(arg, Const) for arg in op.args)
        match op.primitive, op.args:
            case ops.TargetIn(targets), _:
                known[op.result] = Const(target in targets)
                return []
            case ops.Require(), [Const() as holds] if holds.value:
                return []
            case ops.Branch(), [Const() as condition] if is_decided:
                chosen = op.regions[0 if condition.value else 1]
                resolve(chosen)
                known.update(zip(op.results, chosen.results))
                return chosen.ops
        if is_decided and (constant := _folded(op)) is not None:
            known[op.result] = constant
            return []
        for region in op.regions:
            resolve(region)
        return [op]

    def resolve(block: Block) -> None:
        kept = [new for op in block.ops for new in visit(op)]
        block.ops = []
        block.insert(0, kept)
        block.results = [known.get(value, value) for value in block.results]

    resolve(body)


def _folded(op: Op) -> Const | None:
    """The result of an operation on constants, such as the test of how a branch was left."""
    with builder.building():
        if op.is_a(ops.Cast):
            result = ops.cast(op.args[0], op.result.dtype, op.result.is_weak)
        elif op.is_a(ops.Where):
            result = ops.where(*op.args)
        elif op.is_a(ops.Elementwise) and op.result.dtype.kind == "b":
            result = ops.apply(op.name, *op.args, python=op.result.is_weak)
        else:
            return None
    return result if isinstance(result, Const) and result.type == op.result.type else None
