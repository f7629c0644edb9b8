"""Notices a change to the answer of a cached function that is followed, or to what it reads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from srcad import ops
from srcad.analysis.storage import Storage, is_memory, root
from srcad.frontend.foreign import kept_functions
from srcad.frontend.model import outer_changes
from srcad.frontend.model.trace import Restart, trace
from srcad.frontend.model.values import Closure, Datum, Place, Ref, values_held
from srcad.frontend.python import read_ahead
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value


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


class Inputs:
    """The variables, objects and arrays that a nested function has read in its calls so far."""

    def __init__(self, cache: Place) -> None:
        self._cache = cache
        self._variables: kept_functions.Variables = {}
        self._objects: dict[Ref, Any] = {}
        self._memory: list[Value] = []

    def note(self, function: Datum, args: tuple[Datum, ...]) -> None:
        read: kept_functions.Variables = {}
        pending = [function]
        while pending:
            code = pending.pop()
            if isinstance(code, Closure) and code.origin and not code.is_real:
                new = {k: v for k, v in kept_functions.variables_of(code).items() if k not in read}
                read |= new
                pending += new.values()
        found = outer_changes.objects_within([*args, *read.values()], trace.heap)
        objects = {ref: trace.heap.get(ref) for ref in found if isinstance(ref, Ref)}
        self._variables, self._objects = read | self._variables, objects | self._objects
        self._memory = list(filter(is_memory, values_held((*read.values(), *objects.values()))))

    def are_unchanged(self) -> bool:
        """Writes to the arrays come to light once the block is finished."""
        if self._memory:
            ops.callback(_kept, self._memory, types=[], place=self._cache)
        return not kept_functions.are_rebound(self._variables) and all(
            read_ahead.is_same(trace.heap.get(ref, held), held)
            for ref, held in self._objects.items()
        )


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
    return [op for op in storage.writers(memory) if storage.start[op] > since]
