"""What in a loop's body is the same at every turn, and could run before the loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from srcad.analysis.storage import Storage, is_memory
from srcad.ir.nodes import Block, Op, Value, free_values


def independent(body: Block, of: Iterable[Value], may_move: Callable[[Op], bool]) -> list[Op]:
    """The operations that may move, and use neither those values nor the result of one that stays.

    Only values are followed here, so `may_move` must answer for memory.
    """
    varying, found = set(of), []
    for op in body.ops:
        if varying.isdisjoint(inputs_of(op)) and may_move(op):
            found.append(op)
        else:
            varying.update(op.results)
    return found


def inputs_of(op: Op) -> list[Value]:
    return free_values([op]) if op.regions else op.args


def needed_for(values: Iterable[Value], operations: Sequence[Op]) -> list[Op]:
    """Those of the operations that the values are made by, in their order."""
    needed, found = set(values), []
    for op in reversed(operations):
        if not needed.isdisjoint(op.results):
            found.append(op)
            needed.update(inputs_of(op))
    return found[::-1]


def changes_any(loop: Op, values: Iterable[Value], storage: Storage) -> bool:
    """Whether the loop may write to the memory of one of them."""
    return any(is_memory(v) and storage.find(v) in storage.writes(loop) for v in values)


def could_be_noticed(loop: Op, storage: Storage, counts_checks: bool) -> bool:
    """Whether the loop does something that an error ahead of it would prevent."""
    return any(
        (op.primitive.has_effect(op) if counts_checks else op.effect.is_observable)
        or not all(map(storage.is_local, op.primitive.written(op)))
        for op in loop.walk()
    )
