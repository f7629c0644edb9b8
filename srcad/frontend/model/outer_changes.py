"""What becomes of the changes that a function makes to objects that it did not create.

Under `jit` they all take effect. A differentiated function works on copies of its arguments and of
every array. Its changes to captured numbers, such as a call counter, take effect unless it also
changes captured arrays, in which case it works on a copy of all its captured state.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.frontend.foreign import callbacks
from srcad.frontend.model import lifting
from srcad.frontend.model.recipes import values_in
from srcad.frontend.model.reifying import recipe
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import refuse, trace
from srcad.frontend.model.values import UNBOUND, Datum, Frame, Heap, Ref, is_dict, is_list
from srcad.ir import builder
from srcad.ir.nodes import Block, Value, free_values, substitute
from srcad.ir.primitive import Effect


def leave(before: Heap, block: Block) -> None:
    """End a differentiated call that began with the heap `before`."""
    changed = [
        ref
        for ref, held in trace.heap.items()
        if held is not before.get(ref) and (ref in before or ref.origin)
    ]
    for ref in changed:
        if isinstance(ref, Frame) and _rebinds(before[ref], trace.heap[ref]):
            refuse(
                "a function that is being differentiated rebinds a variable of its caller's",
                "Return the new value instead.",
            )
    outer = [ref for ref in changed if ref.origin is not None]
    _guard_against_aliases(outer, block)
    captured = [ref for ref in outer if ref.origin and not ref.origin.is_argument]
    if captured and not _changes_captured_arrays(captured, block):
        write_back(captured)
    for ref in changed:
        if ref in before:
            trace.heap[ref] = before[ref]
        else:
            del trace.heap[ref]


def _rebinds(before: dict[str, Datum], after: dict[str, Datum]) -> bool:
    return any(name in before and value is not before[name] for name, value in after.items())


def _changes_captured_arrays(captured: list[Ref], block: Block) -> bool:
    storage = Storage.of(block)
    if any(
        storage.is_written(value) and not step.is_argument for value, step in trace.inputs.items()
    ):
        return True
    return any(
        value.is_array
        for ref in captured
        for new in _changes(ref).values()
        for value in values_in(recipe(new))
    )


def _changes(ref: Ref) -> dict[Any, Any]:
    held = lifting.contents(ref)
    entries = dict(enumerate(held)) if isinstance(held, tuple) else held
    return {key: value for key, value in entries.items() if not isinstance(value, Step)}


def _guard_against_aliases(changed: list[Ref], block: Block) -> None:
    if changed and any(op.effect is Effect.OPAQUE for op in block.walk()):
        refuse(
            "the function changes an object from outside and also calls opaque code, which would "
            "not see the change",
            "Make the change outside the function, or to an object that the function creates.",
        )
    steps = trace.signature.steps
    for ref in changed:
        for other in trace.outside_refs.values():
            if other is not ref and other.cls is ref.cls:
                origins = [r.origin for r in (ref, other) if r.origin and r.site[0] == "outside"]
                if len(origins) == 2:
                    earlier, later = sorted(origins, key=steps.index)
                    later.check("differs", earlier)


def finish_in_place(block: Block) -> None:
    """End a call whose changes all take effect."""
    changed = [ref for ref in trace.heap if ref.origin is not None]
    _guard_against_aliases(changed, block)
    write_back(changed)


def write_back(refs: list[Ref]) -> None:
    for ref in refs:
        assert ref.origin is not None
        target = lifting.as_object(ref.origin)
        if is_list(ref):
            _emit(operator.setitem, target, slice(None), lifting.contents(ref))
        elif is_dict(ref) and ref.site[0] == "outside":
            _emit(ref.cls.clear, target)  # type: ignore[attr-defined]
            for key, value in lifting.contents(ref).items():
                _emit(operator.setitem, target, key, value)
        else:
            set_attribute = setattr if issubclass(ref.cls, type) else object.__setattr__
            setter = operator.setitem if ref.cls is dict else set_attribute
            for key, value in _changes(ref).items():
                _emit(setter, target, key, value)


def _emit(function: Callable[..., Any], *args: Datum) -> None:
    if args[-1] is not UNBOUND:
        ops.callback(
            function, [callbacks.passed(arg) for arg in args], types=[], effect=Effect.ORDERED
        )


def reach_captured_arrays(block: Block) -> None:
    """Opaque code can get at any array that the function did not receive directly."""
    reachable = [
        value
        for value, step in trace.inputs.items()
        if value.is_array and not _is_passed_plainly(step)
    ]
    if not any(op.effect is Effect.OPAQUE for op in block.walk()):
        return
    for op in block.walk():
        callback = op.primitive
        # What goes into a log could come back through opaque code.
        if isinstance(callback, ops.Callback) and (
            callback.keeps_operands or callback.effect is Effect.OPAQUE
        ):
            op.args = [*op.args[: len(op.args) - callback.reached], *reachable]
            op.primitive = dataclasses.replace(
                callback, effect=Effect.OPAQUE, reached=len(reachable)
            )


def _is_passed_plainly(step: Step) -> bool:
    while step.parent is not None:
        if step.parent in trace.passed_whole:
            return False
        step = step.parent
    return step.is_argument


def check_writable(originals: dict[Value, Value], storage: Storage) -> None:
    """Writes to the keys stand for writes to the values, so they raise if those are read-only."""
    for array, original in originals.items():
        step = trace.inputs.get(original)
        stores = (
            [op for op in storage.writers(array) if not op.is_a(ops.Callback)]
            if array.is_array
            else []
        )
        if step is None or not stores:
            continue
        if getattr(step.example.flags, "writeable", True):
            step.checks[0][1].writable = True
            continue
        lifting.attribute(lifting.attribute(step, "flags"), "writeable").check("is", False)
        for op in stores:
            with builder.before(op), builder.stamped(op.position, False):
                ops.require(False, ValueError, "assignment destination is read-only")


def isolate(block: Block) -> None:
    """Give a block copies of the outer arrays, which may change before its pullback is called."""
    with builder.building() as prologue:
        copies = {value: ops.copy(value, "K") for value in free_values(block.ops) if value.is_array}
    substitute(block.ops, copies)
    block.insert(0, prologue.ops)
