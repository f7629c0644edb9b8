"""Keeps, of the spellings that a program offers, those that suit one target."""

from __future__ import annotations

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value
from srcad.ir.primitive import Effect
from srcad.ir.types import OBJECT
from srcad.ops.pause import Pause


def resolve_target(body: Block, target: str, is_shipped: bool = False) -> None:
    """Answer each `TargetIn`, and put the chosen region in place of each branch that it decides.

    Beside the targets, "kernels" is C that runs in this process, and "steady objects" is a program
    in which no Python object changes once it is made. "Steady inputs" adds that the caller cannot
    change one either, as it could before it calls a pullback.
    """
    facts = {target}
    if target == "c" and not is_shipped:
        facts.add("kernels")
    if _has_steady_objects(body):
        facts.add("steady objects")
        if not any(op.is_a(Pause) for op in body.ops):
            facts.add("steady inputs")
    known: dict[Value, Value] = {}

    def visit(op: Op) -> list[Op]:
        is_affected = any(arg in known for arg in op.args)
        op.args = [known.get(arg, arg) for arg in op.args]
        is_decided = is_affected and all(isinstance(arg, Const) for arg in op.args)
        match op.primitive, op.args:
            case ops.TargetIn(targets), _:
                known[op.result] = Const(not facts.isdisjoint(targets))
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


def _has_steady_objects(body: Block) -> bool:
    """No opaque code runs, and no array changes once an object may be holding on to it."""
    operations = list(body.walk())
    questions = ops.TargetIn(("steady objects",)), ops.TargetIn(("steady inputs",))
    if not any(op.primitive in questions for op in operations):
        return False
    calls = [op for op in operations if op.is_a(ops.Callback)]
    if any(op.effect is Effect.OPAQUE and not op.as_a(ops.Callback).only_checks for op in calls):
        return False
    storage = Storage.of(body)
    makers = [op for op in calls if any(result.type == OBJECT for result in op.results)]
    return not any(storage.overwritten_after(arg, op) for op in makers for arg in op.args)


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
