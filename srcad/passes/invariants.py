"""Moves out of loops the costly arrays that are the same in every turn.

A matrix that each time step solves with is then factorised once. That comes before
differentiation, so its cotangent is summed over the turns, and then goes back through it once.
"""

from __future__ import annotations

from srcad import ops
from srcad.analysis.invariance import changes_any, could_be_noticed, independent, inputs_of
from srcad.analysis.storage import Storage, is_memory
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, free_values, is_const
from srcad.ir.types import Array, Scalar
from srcad.ops import LoopParts
from srcad.passes.rewriting import is_long, remove


def hoist_costly_arrays(body: Block) -> None:
    storage = None
    for op in [op for op in body.walk() if op.primitive == ops.Loop("forward")][::-1]:
        loop = LoopParts(op)
        if loop.tapes or not isinstance(loop.step, Const):
            continue
        if not any(map(_is_costly, _invariants(loop, None))):
            continue
        storage = storage or Storage.of(body)
        moved = _with_costly_results(_invariants(loop, storage))
        if moved and not could_be_noticed(op, storage, counts_checks=False):
            _move_ahead(loop, moved)
            storage = None


def _is_costly(op: Op) -> bool:
    if op.derived or not any(value.is_array and is_long(value.dims) for value in op.results):
        return False
    return any(
        inner.is_a(ops.Callback, ops.Matmul, ops.Loop)
        or (inner.is_a(ops.Elementwise) and not inner.primitive.rounds_reproducibly(inner))
        for inner in op.walk()
    )


def _invariants(loop: LoopParts, storage: Storage | None) -> list[Op]:
    """Without a `storage`, it is a quick guess that overlooks writes."""

    def may_move(op: Op) -> bool:
        return _is_plain(op) and (storage is None or _keeps_to_itself(op, loop, storage))

    return independent(loop.body, loop.body.params, may_move)


def _is_plain(op: Op) -> bool:
    values = [value for value in (*inputs_of(op), *op.results) if not isinstance(value, Const)]
    are_numbers = all(isinstance(value.type, Array | Scalar) for value in values)
    return are_numbers and not op.is_a(ops.Marker)


def _keeps_to_itself(op: Op, loop: LoopParts, storage: Storage) -> bool:
    """The loop changes nothing that it reads, and nothing changes or keeps what it makes."""
    if op.is_a(ops.Dim):
        return True
    if changes_any(loop.op, inputs_of(op), storage):
        return False
    inside = set(op.walk())
    handed_on = {storage.find(value) for value in loop.following if is_memory(value)}
    return op.is_view or all(
        inside.issuperset(storage.writers(value))
        and storage.find(value) not in handed_on
        and not storage.passes_through_list(value)
        for value in filter(is_memory, op.results)
    )


def _with_costly_results(invariants: list[Op]) -> list[Op]:
    """The costly operations, the checks that come before those, and all that both need."""
    needed: set[Value] = set()
    moved: list[Op] = []
    for op in reversed(invariants):
        is_check = bool(moved) and any(inner.primitive.has_effect(inner) for inner in op.walk())
        if is_check or _is_costly(op) or not needed.isdisjoint(op.results):
            moved.append(op)
            needed.update(free_values([op]))
    return moved[::-1]


def _move_ahead(loop: LoopParts, moved: list[Op]) -> None:
    """They could fail, so a loop that may have no turns goes into a branch with them."""
    assert isinstance(loop.step, Const) and loop.op.block is not None
    for op in moved:
        remove(op)
    with builder.before(loop.op):
        runs = loop.stop > loop.start if loop.step.value > 0 else loop.stop < loop.start
        if is_const(runs, True):
            builder.append(moved)
            return
        taken, skipped = Block(), Block([], [], [loop.start, *loop.initial])
        branch = ops.branch(runs, taken, skipped, [])
    remove(loop.op)
    taken.insert(0, [*moved, loop.op])
    branch.results, loop.op.results = loop.op.results, []
    for value in branch.results:
        value.op = branch
        taken.results.append(loop.op.add_result(value.type, value.name))
