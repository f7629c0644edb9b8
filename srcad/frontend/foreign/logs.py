"""Lists from outside that the function only appends to."""

from __future__ import annotations

import types
from typing import Any

from srcad import ops
from srcad.analysis.storage import Storage, root
from srcad.frontend.foreign import reach
from srcad.frontend.model.trace import trace
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value
from srcad.ir.primitive import Effect
from srcad.runtime import portable


def within_reach(opaque: list[Op], block: Block) -> list[Op]:
    """The appends whose items could come back through these opaque calls.

    That is assumed of all until it causes a refusal, since the search is repeated on every call.
    """
    calls = (op for op in block.walk() if op.is_a(ops.Callback))
    appends = [op for op in calls if op.as_a(ops.Callback).keeps_operands]
    if not appends or not trace.offer("private logs", anywhere=True):
        return appends
    reached = reach.Reach(reach.examples_given_to(opaque, block))
    private = {
        log: step for step, log in trace.passed_whole.items() if not reached.includes(step.example)
    }
    logs = dict.fromkeys(private[op.args[1]] for op in appends if op.args[1] in private)
    reach.check_on_every_call(opaque, block, [(step, ()) for step in logs])
    return [op for op in appends if op.args[1] not in private]


def follow_writes(block: Block) -> None:
    """A log is given a copy of an array. If that is written later, one copy serves each append,
    and is brought up to date where the array goes out of scope."""
    appends = [op for op in block.walk() if op in trace.log_entries] if trace.log_entries else []
    if not appends:
        return
    trace.log_entries.difference_update(appends)
    storage = Storage.of(block)
    twins: dict[Value, Value] = {}
    for op in appends:
        for k, copy in enumerate(op.args):
            array = copy.op.args[0] if copy.op is not None and copy.op.is_a(ops.Copy) else None
            if array is None or not _is_written_later(array, op, storage):
                continue
            if array not in twins:
                twins[array] = _twin_of(array, block, storage)
            with builder.before(op):
                op.args[k] = _refreshed(twins[array], array)


def _is_written_later(array: Value, append: Op, storage: Storage) -> bool:
    if not array.is_array or (array.op is None and array not in trace.inputs):
        return False
    since = storage.start.get(array.op, 0) if array.op else 0
    around = (op for op in storage.ancestors(append) if storage.start[op] > since)
    loops = {op for op in around if op.is_a(ops.Loop)}
    return any(
        storage.start[write] > storage.start[append] or loops & set(storage.ancestors(write))
        for write in storage.writers(array)
        if write.is_a(ops.Store, ops.Scatter) and root(write.args[0]) is root(array)
    )


def _twin_of(array: Value, block: Block, storage: Storage) -> Value:
    maker = array.op if array.op in storage.start else None
    home = maker.block if maker and maker.block else block
    with builder.building() as making:
        box = ops.callback(boxed, [array], effect=Effect.ORDERED).result
    home.insert(home.ops.index(maker) + 1 if maker else 0, making.ops)
    with builder.building(home):
        _refreshed(box, array)
    return box


def _refreshed(box: Value, array: Value) -> Value:
    ops.callback(refresh, [box, array], types=[], effect=Effect.ORDERED)
    return ops.callback(getattr, [box, "array"]).result


@portable
def boxed(array: Any) -> Any:
    """In a box, the array is the same one if the run is repeated."""
    return types.SimpleNamespace(array=array.copy())


@portable
def refresh(box: Any, array: Any) -> None:
    box.array[...] = array
