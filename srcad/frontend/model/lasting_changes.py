"""Ends a differentiated call: takes back, keeps or stores each change that it has made.

`outer_changes.py` says which changes last.
"""

from __future__ import annotations

import functools
from typing import Any

from srcad import ops
from srcad.frontend.foreign import lazy_values
from srcad.frontend.model import lifting, merging, outer_changes
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import Restart, refuse, trace
from srcad.frontend.model.values import (
    Datum,
    Frame,
    Heap,
    Ref,
    is_numeric,
)
from srcad.ir.nodes import Block, Value
from srcad.ir.primitive import Effect
from srcad.runtime import support


def leave(before: Heap, block: Block) -> list[Value]:
    """End a differentiated call that began with the heap `before`. Gives the values that it has
    left in a compiled caller's objects."""
    changed = _changed_since(before)
    for ref in changed:
        if isinstance(ref, Frame) and _rebinds(before[ref], trace.heap[ref]):
            refuse(
                "a function that is being differentiated rebinds a variable of its caller's",
                "Return the new value instead.",
            )
    outer = [ref for ref in changed if ref.origin is not None]
    outer_changes.guard_against_aliases(outer)

    captured, callers = _captured_among(changed, before)
    if outer_changes.changes_captured_arrays(captured, before, block) or _stores_arrays(
        callers, before
    ):
        captured, callers = lazy_values.keep_only_those(captured, before, block), []
    left = hand_over(callers, before, block)
    outer_changes.keep_from_opaque_code([ref for ref in outer if ref not in captured], block)
    kept = _store_or_keep(captured, before, block)
    for ref in changed:
        if ref in kept or ref in callers:
            continue
        if ref in before:
            trace.heap[ref] = before[ref]
        else:
            del trace.heap[ref]
    return left


def leave_by_error(before: Heap, block: Block) -> list[Value]:
    """The same for a call that is certain to raise. What it has changed is stored after it."""
    changed = [ref for ref in _changed_since(before) if not isinstance(ref, Frame)]
    return hand_over(changed, before, block)


def _changed_since(before: Heap) -> list[Ref]:
    return [
        ref
        for ref, held in trace.heap.items()
        if held is not before.get(ref) and (ref in before or ref.origin)
    ]


def _store_or_keep(captured: list[Ref], before: Heap, block: Block) -> list[Ref]:
    """Gives the objects whose changes the program goes on from, and stores only at its end."""
    kept = [ref for ref in captured if _may_be_called_again() and not _forgets(ref, before)]
    stored = [ref for ref in captured if ref not in kept]
    outer_changes.keep_from_opaque_code(stored, block)
    outer_changes.write_back(stored)
    if kept:
        ops.callback(support.itself, [None], types=[], effect=Effect.ORDERED)  # it has an effect
        outer_changes.replace_values(kept, before, functools.cache(_passed_through))
    return kept


def _forgets(ref: Ref, before: Heap) -> bool:
    """Opaque code between two gradients may see their changes, if the program never reads them."""
    keys = tuple(outer_changes.changes_of(ref))
    if ref in before or _is_read(ref, keys) or _is_reshaped(ref):
        return False
    if not trace.offer("storing at once", anywhere=True):
        return False
    trace.forgotten.append((ref, keys))
    return True


def _is_read(ref: Ref, keys: tuple[Any, ...]) -> bool:
    """Whether the program may depend on what these entries held, or on their absence."""
    holder = lifting.namespace_of(ref) or ref.origin
    if holder is None or type(holder.example) is not dict or ref.site in trace.hints.read_later:
        return True
    entries = (trace.signature.known.get((holder, "item", key)) for key in keys)
    is_read = any(step in trace.lifted or step in trace.passed_whole for step in entries)
    return is_read or any(lazy_values.was_found_empty(ref, key) for key in keys)


def _is_reshaped(ref: Ref) -> bool:
    """Whether it is a dict that has gained, lost or moved entries, and not just new values."""
    initial, now = lifting.initial_contents(ref), lifting.contents(ref)
    is_moved = any(isinstance(v, Step) and v is not initial.get(key) for key, v in now.items())
    return is_moved or (bool(initial) and list(now) != list(initial))


def start_again_if_stale() -> None:
    """What a differentiated call has stored at once must not be read by the code after it."""
    stale = {ref.site for ref, keys in trace.forgotten if _is_read(ref, keys)}
    if stale:
        trace.hints.read_later |= stale
        raise Restart


def _captured_among(changed: list[Ref], before: Heap) -> tuple[list[Ref], list[Ref]]:
    """Those that the call was not given: from outside, and made by a compiled caller."""
    arguments: list[Datum] = []
    for frame, _ in reversed(trace.frames):
        if frame.closure and not lifting.is_platform(frame.closure.function):
            break
        arguments += frame.arguments[1:]  # a transformation takes the function first
    else:
        return list(filter(outer_changes.is_captured, changed)), []
    given = outer_changes.objects_within(arguments, before)
    origins = {item.origin if isinstance(item, Ref) else item for item in given}

    def is_given(ref: Ref) -> bool:
        step = ref.origin
        while step is not None and step not in origins:
            step = step.parent
        return step is not None or ref in given

    others = [ref for ref in changed if not isinstance(ref, Frame) and not is_given(ref)]
    return [ref for ref in others if ref.origin], [ref for ref in others if not ref.origin]


def hand_over(changed: list[Ref], before: Heap, block: Block) -> list[Value]:
    """What the block has put in these objects, and in new ones that they hold, is a result too."""
    made = merging.defined_in(block)
    copies: dict[Value, Value] = {}

    def detached(value: Value) -> Value:
        if value in made and value not in copies:
            copies[value] = ops.variable(value) if is_numeric(value) else value
        return copies.get(value, value)

    outer_changes.replace_values(changed, before, detached)
    return list(copies.values())


def _may_be_called_again() -> bool:
    """Whether the differentiated call is one of several that the program may make."""
    callers = (frame.closure.function for frame, _ in trace.frames if frame.closure)
    is_repeated = (
        bool(trace.loops) or "vmap" in outer_changes.transformations()
    )  # whose loop may be unrolled
    return is_repeated or not all(map(lifting.is_platform, callers))


def _passed_through(value: Value) -> Value:
    if value.op is None:
        return value
    return ops.callback(support.itself, [value], types=[value.type], effect=Effect.ORDERED).result


def _rebinds(before: dict[str, Datum], after: dict[str, Datum]) -> bool:
    return any(name in before and value is not before[name] for name, value in after.items())


def _stores_arrays(changed: list[Ref], before: Heap) -> bool:
    """Whether an attribute or a key has been given an array. A list may be a log of arrays."""
    return any(
        isinstance(new, Value) and new.is_array and new is not old.get(key)
        for ref in changed
        if isinstance(held := trace.heap[ref], dict) and isinstance(old := before[ref], dict)
        for key, new in held.items()
    )
