"""The program never calls `__del__`, so nothing may notice what that would do."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from srcad import ops
from srcad.analysis.storage import is_memory, root
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import messages
from srcad.frontend.model import flow, lifting, outer_changes
from srcad.frontend.model.trace import Exit, Restart, refuse_for_good, trace
from srcad.frontend.model.values import Bound, Datum, Frame, Poison, Ref, values_held
from srcad.frontend.python import attributes, calls, read_ahead
from srcad.ir.nodes import Block, Op, Value

_UNTIMED = "cannot tell when this object's `__del__` would run, and it has effects"
_FINALISED = Poison(
    "cannot tell whether a `__del__` has changed this yet",
    "Keep its object in a variable, or clean up in a method that you call.",
)


class _Ending(NamedTuple):
    """What a finaliser would do."""

    changed: Sequence[Ref] = ()  # other objects of the function's
    written: frozenset[Value] = frozenset()
    effects: Sequence[Op] = ()


# In each pass, the last ending of each object, and the state that it left.
_settled = weakref.WeakKeyDictionary[Block, dict[Ref, tuple[Any, _Ending]]]()


def check(instance: Datum, is_copied: bool = False) -> None:
    """What the finaliser does to the function's other objects waits until this one may die."""
    if not _has_finaliser(instance) or "finaliser" in trace.path:
        return
    changed, written, effects = _rehearse(instance)
    if is_copied:
        return _require(not effects)
    warns = [op for op in effects if ops.callee(op) is warnings.warn]  # of one that is left open
    _require(all(_closes_own_file(op) or op in warns for op in effects))
    if not isinstance(instance, Ref):
        return _require(not (changed or warns))
    has_parts = len(state_of(instance)) > 1  # with which it may do more, once they are filled
    if (changed or written or warns or has_parts) and not trace.hints.keeps_variables:
        trace.hints.keeps_variables = True
        raise Restart


def after_statement() -> None:
    if trace.hints.keeps_variables:
        _finalise(trace.heap, trace.frames, None, is_late=True)


def on_return(frame: Frame, result: Datum) -> None:
    """A method that gives nothing may be setting up an object that is in no variable yet."""
    if trace.hints.keeps_variables and not trace.is_in_library():
        _finalise(trace.heap, trace.frames[:-1], frame.arguments[:1] if result is None else result)


def mind_temporary(owner: Datum, member: Datum) -> None:
    """An object that is in no variable dies as soon as a member has been taken from it."""
    if trace.hints.keeps_variables and isinstance(owner, Ref) and not isinstance(member, Bound):
        _finalise([owner], trace.frames, member)


def _finalise(
    objects: Iterable[Ref], frames: Sequence[tuple[Frame, int]], kept: Datum, is_late: bool = False
) -> None:
    """Lose track of what the finalisers change, for the objects that nothing is sure to hold.

    If this `is_late`, the statement may already have read that through another name.
    """
    mortal = [ref for ref in objects if _has_finaliser(ref)]
    if not mortal or "finaliser" in trace.path:
        return
    outside = (ref for ref in trace.heap if ref.origin or ref.copied_from)
    roots = [kept, *(frame for frame, _ in frames), *outside]
    held, settled = _surely_held(list(roots)), _settled.setdefault(trace.body, {})
    for instance in (ref for ref in mortal if ref not in held):
        state, ending = settled.get(instance, (None, _Ending()))
        if not read_ahead.is_same(state_of(instance), state):
            ending = _rehearse(instance)
            _require(all(map(_closes_own_file, ending.effects)))
            _require(not is_late or _objects_beside(instance, roots).isdisjoint(ending.changed))
            trace.heap.update(dict.fromkeys(ending.changed, _FINALISED))
            settled[instance] = state_of(instance), ending
        _require(not ending.written or ending.written.isdisjoint(_memory_beside(instance, roots)))


def _objects_beside(instance: Ref, roots: list[Datum]) -> set[Ref]:
    """Those that can be reached without it."""
    objects = outer_changes.objects_within(roots, {**trace.heap, instance: {}}, through_code=True)
    return {ref for ref in objects if isinstance(ref, Ref) and ref is not instance}


def _memory_beside(instance: Ref, roots: list[Datum]) -> set[Value]:
    """The same for arrays and growing lists."""
    held = (*roots, *map(trace.heap.get, _objects_beside(instance, roots)))
    return {root(value) for value in values_held(held) if is_memory(value)}


def state_of(instance: Ref) -> dict[Any, Any]:
    """What it holds, and what each of its parts does."""
    parts = outer_changes.objects_within([instance], trace.heap)
    return {part: trace.heap.get(part) for part in parts if isinstance(part, Ref)}


def _has_finaliser(instance: Datum) -> bool:
    is_own = isinstance(instance, Ref | tuple) and getattr(instance, "origin", None) is None
    return is_own and hasattr(attributes.kind_of(instance), "__del__")


def _surely_held(roots: list[Datum]) -> set[Ref]:
    """A choice may hold another object, and a closure keeps only some of its frame."""
    held: set[Ref] = set()
    while roots:
        item = roots.pop()
        if isinstance(item, tuple | dict):
            roots += item.values() if isinstance(item, dict) else item
        elif isinstance(item, Ref) and item not in held:
            held.add(item)
            roots.append(trace.heap.get(item))
    return held


def _rehearse(instance: Datum) -> _Ending:
    before, logs = trace.heap, set(trace.appended)

    def run() -> None:
        trace.exit = Exit()  # it may die in a `return`
        calls.method(instance, "__del__")

    with trace.within("finaliser"):
        path, refusal = flow.attempt(lambda: flow.run_path(run, before), UnsupportedError)
    for log in trace.appended - logs:
        lifting.contents(log)  # so that it is no mere log
    if isinstance(refusal, UnsupportedError):
        _require(refusal.reason == _FINALISED.reason)
        return _Ending()
    others = (ref for ref in path.heap if ref is not instance and (ref in before or ref.origin))
    changed = [ref for ref in others if not read_ahead.is_same(path.heap[ref], before.get(ref))]
    _require(not any(ref.origin or isinstance(ref, Frame) for ref in changed))
    done = list(path.block.walk())
    written = frozenset(root(value) for op in done for value in op.primitive.written(op))
    effects = [op for op in done if op.effect.is_observable and not _must_be_muted(op)]
    return _Ending(changed, written, effects)


def _must_be_muted(call: Op) -> bool:
    """Whether it is a message. The program then checks that nobody listens."""
    is_muted = messages.is_muted(call)
    if is_muted is not None:
        ops.require(is_muted, UnsupportedError, _UNTIMED)
    return is_muted is not None


def _closes_own_file(call: Op) -> bool:
    """Python closes that anyway, once the program lets go of it."""
    file, name = messages.method_called(call)
    return name == "close" and isinstance(file, Value) and file.op is not None


def _require(is_unnoticed: bool) -> None:
    if not is_unnoticed:
        refuse_for_good(
            _UNTIMED,
            "Clean up in a method that you call, or in `__exit__`.",
        )
