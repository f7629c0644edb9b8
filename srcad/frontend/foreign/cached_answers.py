"""Notices a change to the answer of a cached function whose source has been followed."""

from __future__ import annotations

from collections.abc import Callable

from srcad import ops
from srcad.analysis.storage import Storage, is_memory, root
from srcad.frontend.model import outer_changes
from srcad.frontend.model.trace import Restart, trace
from srcad.frontend.model.values import Datum, Place, Ref, values_held
from srcad.ir import builder
from srcad.ir.nodes import Block


def are_changed(cache: Place) -> bool:
    return cache in trace.hints.static


def watch(cache: Place, call: Callable[[], Datum]) -> Datum:
    """Only those parts of the answer count that the call has made."""
    before, block = set(trace.heap), builder.cursor.block
    start = len(block.ops)
    answer = call()
    if are_changed(cache):
        return answer
    found = outer_changes.objects_within([answer], trace.heap)
    made = [ref for ref in found if isinstance(ref, Ref) and not (ref.origin or ref in before)]
    for ref in made:
        ref.keepers += (cache,)
    held = values_held((answer, *(trace.heap.get(ref) for ref in made)))
    if memory := [v for v in held if is_memory(v) and root(v).op in block.ops[start:]]:
        ops.callback(_kept, memory, types=[], place=cache)
    return answer


def _kept(*answers: object) -> None:
    """Marks the time from which they should stay as they are."""


def check(block: Block) -> None:
    marks = [op for op in block.walk() if ops.callee(op) is _kept]
    storage = Storage.of(block) if marks else None
    for mark in marks:
        cache = mark.as_a(ops.Callback).place
        assert storage is not None and cache is not None and mark.block is not None
        writes = (op for answer in mark.args[1:] for op in storage.writers(answer))
        later = (op for op in writes if storage.start[op] > storage.start[mark])
        if not all(op.is_a(ops.Callback) for op in later):
            trace.hints.static.add(cache)
            raise Restart
        mark.block.ops.remove(mark)
