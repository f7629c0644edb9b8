"""Moves ahead of a loop over members all the work that they have in common."""

from __future__ import annotations

from srcad import ops
from srcad.analysis.invariance import changes_any, independent
from srcad.analysis.storage import Storage, StorageClass, is_memory
from srcad.ir.nodes import Op, definitions, free_values, operands
from srcad.ops import LoopParts


def hoist_common_work(op: Op, storage: Storage) -> None:
    loop, written = LoopParts(op), storage.writes(op)
    outer = [value for value in free_values([op]) if is_memory(value)]
    changes_list = changes_any(op, [value for value in outer if not value.is_array], storage)
    if loop.carried or changes_list or any(inner.effect.is_observable for inner in op.walk()):
        return
    touched = {inner: _classes(inner, storage) & written for inner in loop.body.ops}
    unstable = {storage.find(value) for value in outer} & written

    def may_move(inner: Op) -> bool:
        return not _is_pinned(inner) and unstable.isdisjoint(touched[inner])

    while True:
        moved = independent(loop.body, [loop.index], may_move)
        leaving = set(moved)
        # Memory may move only with all of its writes, and if nothing that stays sees it earlier.
        seen: set[StorageClass] = set()
        spoilt: set[StorageClass] = set()
        for inner in loop.body.ops:
            if inner in leaving:
                spoilt |= storage.writes(inner) & seen
            else:
                seen |= touched[inner]
                spoilt |= storage.writes(inner)
        if spoilt <= unstable:
            break
        unstable |= spoilt
    assert op.block is not None
    loop.body.ops = [inner for inner in loop.body.ops if inner not in leaving]
    op.block.insert(op.block.ops.index(op), moved)


def _is_pinned(op: Op) -> bool:
    """Each member needs a table of its own, whose twins start at zero."""
    return op.is_a(ops.Checkpoint) or any(inner.is_a(ops.NewTable) for inner in op.walk())


def _classes(op: Op, storage: Storage) -> set[StorageClass]:
    values = (
        value
        for inner in op.walk()
        if not inner.is_a(ops.Dim)
        for value in (*operands(inner), *definitions(inner))
    )
    return {storage.find(value) for value in values if is_memory(value)}
