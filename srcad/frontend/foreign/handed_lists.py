"""Opaque code gets a copy of a list whose length the data decides, and may change that copy."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import reach
from srcad.frontend.model import reifying
from srcad.ir import builder
from srcad.ir.nodes import Block, Op
from srcad.ir.primitive import Effect
from srcad.runtime import portable


def check(block: Block) -> None:
    """Refuse a run in which it does, if the function goes on to use the list."""
    calls = filter(reach.is_watched, block.walk())
    handed = [(call, copying) for call in calls for copying in dict.fromkeys(_copies_for(call))]
    if not handed:
        return
    storage = Storage.of(block)
    checked = {op.args[1].op for op in storage.start if ops.callee(op) is require_same_list}
    needed = [pair for pair in handed if pair[1] not in checked and _is_used_after(*pair, storage)]
    for call, copying in needed:
        with builder.after(call), builder.stamped(call.position, False):
            given = [copying.result, builder.repeat(copying, copying.args).result]
            ops.callback(require_same_list, given, {}, [], Effect.ORDERED, only_checks=True)


def _copies_for(op: Op) -> Iterator[Op]:
    for maker in (arg.op for arg in op.args if arg.op and arg.op.is_a(ops.Callback)):
        if ops.callee(maker) is reifying.list_of_columns:
            yield maker
        elif maker.as_a(ops.Callback).place is None:  # it builds an object around them
            yield from _copies_for(maker)


def _is_used_after(call: Op, copying: Op, storage: Storage) -> bool:
    column = copying.args[-1]
    loops = {op for op in storage.ancestors(call) if op.is_a(ops.Loop)}
    if column.op is not None and column.op.is_a(ops.ListNew) and column.op in storage.start:
        loops -= set(storage.ancestors(column.op))  # each of their turns makes another list
    if loops or storage.flows(column):
        return True
    later = (op for op, time in storage.start.items() if time > storage.start[call])
    return any(column in op.args for op in later)


@portable
def require_same_list(theirs: Any, ours: Any) -> None:
    def is_same(a: Any, b: Any) -> bool:
        if a is b or type(a) is not type(b):
            return a is b
        if isinstance(a, list | tuple):
            return len(a) == len(b) and all(map(is_same, a, b))
        if isinstance(a, dict):
            return is_same(list(a.items()), list(b.items()))
        if isinstance(a, np.ndarray | np.generic | int | float | complex):
            return bool(np.array_equal(a, b, equal_nan=True))
        return a == b if isinstance(a, str) else is_same(a.__getstate__(), b.__getstate__())

    if not is_same(theirs, ours):
        raise UnsupportedError(
            "opaque code has changed a list whose length the data decides",
            "Have that code return a new list, or pass it a copy.",
        )
