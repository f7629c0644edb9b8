"""Notices a change to the answer of a cached function that is followed, or to what it reads."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from srcad import ops
from srcad.analysis.storage import Storage, is_memory, root
from srcad.frontend.model import lifting, outer_changes
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import Restart, trace
from srcad.frontend.model.values import (
    UNBOUND,
    Datum,
    Frame,
    Heap,
    Place,
    Poison,
    Ref,
    is_instance,
    values_held,
)
from srcad.frontend.python import read_ahead
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value, free_values


def are_changed(cache: Place) -> bool:
    return cache in trace.hints.static or cache in trace.hints.decided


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


def watch_arrays_read(cache: Place, call: Callable[[], Datum]) -> Datum:
    """A later write to one of them comes to light once the block is finished."""
    block = builder.cursor.block
    start = len(block.ops)
    answer = call()
    read = dict.fromkeys(map(root, filter(is_memory, free_values(block.ops[start:]))))
    if read and not are_changed(cache):
        ops.callback(_kept, list(read), types=[], place=cache)
    return answer


class Changes:
    """What has changed since the first call of a function that `cache` stands for."""

    def __init__(self, cache: Place) -> None:
        self._lost = Poison("a cached function reads what has changed", "", frozenset([cache]))
        self._first: Heap = {}

    @contextlib.contextmanager
    def hidden(self, own: set[Ref]) -> Iterator[None]:
        """Reading any of it starts the pass again. The objects of `own` stay in view."""
        heap, is_first = trace.heap, not self._first
        for ref, held in heap.items():  # one from outside is there only once it has been changed
            self._first.setdefault(ref, held if is_first or ref.origin is None else {})
        trace.heap = {ref: held if ref in own else self._masked(ref) for ref, held in heap.items()}
        try:
            yield
        finally:
            trace.heap = heap

    def _masked(self, ref: Ref) -> Any:
        old, new = self._first[ref], trace.heap[ref]
        if read_ahead.is_same(old, new):
            return new
        is_namespace = isinstance(ref, Frame) or is_instance(ref) or lifting.namespace_of(ref)
        if not (is_namespace and isinstance(old, dict) and isinstance(new, dict)):
            return self._lost

        def is_kept(name: str) -> bool:
            if ref.origin and isinstance(new.get(name), Step):
                return True
            return read_ahead.is_same(old.get(name, UNBOUND), new.get(name, UNBOUND))

        return new | {name: self._lost for name in old | new if not is_kept(name)}


def _kept(*answers: object) -> None:
    """Marks the time from which they should stay as they are."""


def check(block: Block) -> None:
    marks = [op for op in block.walk() if ops.callee(op) is _kept]
    storage = Storage.of(block) if marks else None
    for mark in marks:
        cache = mark.as_a(ops.Callback).place
        assert storage is not None and cache is not None and mark.block is not None
        later = (op for memory in mark.args[1:] for op in _writes_after(mark, memory, storage))
        if not all(op.is_a(ops.Callback) for op in later):
            trace.hints.static.add(cache)
            raise Restart
        mark.block.ops.remove(mark)


def _writes_after(mark: Op, memory: Value, storage: Storage) -> list[Op]:
    """That includes the next turn of a loop that began after the memory was made."""
    maker = root(memory).op
    made = storage.start.get(maker, -1) if maker else -1
    loops = (op for op in storage.ancestors(mark) if op.is_a(ops.Loop))
    since = min(storage.start[op] for op in (mark, *loops) if storage.start[op] > made)
    writes = (op for group in storage.classes_within(memory) for op in storage.writers(group))
    return [op for op in writes if storage.start[op] > since]
