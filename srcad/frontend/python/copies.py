"""Real code formats and sorts copies of the function's objects, which their methods may change."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import callbacks, effects, showing
from srcad.frontend.model import flow, lifting
from srcad.frontend.model.trace import Raised, Restart, trace
from srcad.frontend.model.values import Choice, Datum, Heap, Poison, Ref, is_instance, items_in
from srcad.frontend.python import calls, classes, finalisers, operators, read_ahead
from srcad.ir.nodes import Op
from srcad.ir.primitive import Effect
from srcad.runtime import portable

# Python takes the first of these that a class has.
_METHODS: dict[Any, tuple[str, ...]] = {
    format: ("__format__", "__str__", "__repr__"),
    str: ("__str__", "__repr__"),
    repr: ("__repr__",),
    ascii: ("__repr__",),
}
_COMPARED = Poison(
    "cannot tell how often a sort has called `__lt__`, which changes this",
    "Sort with a `key` that gives numbers.",
)
_SHOWN = Poison(
    "cannot tell whether `__repr__` has changed this, since it may have been called on a copy",
    "Call `repr` on the object itself.",
)


class _Undo(Exception):
    pass


def _heaps_after(*actions: Callable[[], Any]) -> list[Heap]:
    """The heap after each action, or after as much as can be followed. They leave no trace."""
    heaps: list[Heap] = []

    def run() -> None:
        for action in actions:
            try:
                action()
            finally:
                heaps.append(dict(trace.heap))

    def rehearse() -> None:
        with contextlib.suppress(UnsupportedError, Restart, Raised):
            flow.run_path(run, trace.heap, is_certain=True)
        raise _Undo

    hints, trace.hints = trace.hints, trace.hints.copy()
    try:
        flow.attempt(rehearse, _Undo)
    finally:
        trace.hints = hints
    return heaps


def _changed(before: Heap, after: Heap) -> list[Ref]:
    lasting = (ref for ref in after if ref in trace.heap or ref.origin is not None)
    return [ref for ref in lasting if not read_ahead.is_same(after[ref], before.get(ref))]


def _own_method(instance: Ref, names: Sequence[str]) -> str | None:
    """The first of `names` that does not come from `object`, if the user wrote that."""
    for name in names:
        member = classes.find(instance.cls, name)
        if member and member.owner is not object:
            is_platform = lifting.is_platform(member.owner) or lifting.is_platform(member.raw)
            return None if is_platform or member.is_generated else name
    return None


def _own_text(function: Any, value: Datum, specification: Datum = "") -> Any:
    """The text from its own method, where a copy would not do for `value`. Or else None."""
    if not is_instance(value) or lifting.is_platform(value.cls):
        return None
    name = _own_method(value, _METHODS[function])
    if name is None or (name != "__format__" and specification != ""):
        return None

    def run() -> Any:
        with trace.within("text"):
            return calls.method(value, name, *([specification] if name == "__format__" else []))

    is_finalised = value.origin is None and hasattr(value.cls, "__del__")
    if is_finalised or any(_changed(trace.heap, heap) for heap in _heaps_after(run)):
        return flow.attempt(run, UnsupportedError)[0]
    return None


def asks_for_text(function: object, args: Sequence[Datum]) -> bool:
    """Whether this call only turns an object into text, as an f-string would."""
    fits = len(args) == 1 or (len(args) == 2 and function is format)
    is_text = any(function is shows for shows in _METHODS)
    return is_text and fits and effects.runs_code(args[:1], {})


def text(function: Any, value: Datum, *specification: Datum) -> Any:
    own = _own_text(function, value, *specification)
    if own is None:
        return callbacks.text(function, [value, *specification])
    return callbacks.text(_escaped, [own]) if function is ascii else own


@portable
def _escaped(text: str) -> str:
    return text.encode("ascii", "backslashreplace").decode()


def as_printed(args: list[Datum]) -> list[Datum]:
    """The arguments of `print`, with their text for those that must not be copied."""
    texts = []
    for k, arg in enumerate(args):
        with trace.within(k):
            texts.append(_own_text(str, arg))
    return [arg if own is None else own for arg, own in zip(args, texts)]


def mind_methods(copied: Sequence[Ref], may_be_shown: bool = True) -> None:
    """Copies are finalised, and what their texts change is lost, though a cache can fill again."""
    for instance in copied:
        if not is_instance(instance) or lifting.is_platform(instance.cls):
            continue
        finalisers.check(instance, is_copied=True)
        if not may_be_shown or _own_method(instance, ["__repr__"]) is None:
            continue
        for after in _heaps_after(functools.partial(calls.method, instance, "__repr__")):
            for ref in (ref for ref in _changed(trace.heap, after) if ref.origin is None):
                _lose(ref, trace.heap[ref], after[ref], _SHOWN)


def _lose(ref: Ref, before: Any, after: Any, lost: Poison) -> None:
    """What differs between the two, unless it was empty."""
    if not (isinstance(before, dict) and isinstance(after, dict)):
        trace.heap[ref] = lost
        return
    filled = (name for name in after if before.get(name) is not None)
    if names := [name for name in filled if not read_ahead.is_same(after[name], before[name])]:
        trace.write(ref, {**lifting.contents(ref), **dict.fromkeys(names, lost)})


def _instances_in(key: Datum) -> Iterator[Ref]:
    if isinstance(key, tuple | Choice):
        for part in key.options if isinstance(key, Choice) else items_in(key):
            yield from _instances_in(part)
    elif is_instance(key) and not lifting.is_platform(key.cls) and _own_method(key, ["__lt__"]):
        yield key


def mind_comparisons(sort: Op, keys: Sequence[Datum]) -> None:
    """Lose track of what each comparison changes anew, as it would a count but not a cache."""
    objects = list(_instances_in(tuple(keys))) if len(keys) > 1 else []

    def changed_anew(some: Sequence[Ref]) -> list[tuple[Ref, Any, Any]]:
        def compare() -> None:
            for instance in some:
                operators.binary("less", instance, instance)

        heaps = _heaps_after(compare, compare)
        refs = _changed(*heaps) if len(heaps) > 1 else []
        return [(ref, heaps[0].get(ref), heaps[1][ref]) for ref in refs]

    changes = changed_anew(objects) if objects and changed_anew(objects[:1]) else []
    for ref, once, twice in changes:
        if ref.origin is None:
            _lose(ref, once, twice, _COMPARED)
    place = (*trace.site(), "changes outside objects")
    if any(ref.origin for ref, _, _ in changes):
        trace.hints.observed[place] = True  # a later pass may be unable to follow that far
    if place in trace.hints.observed:
        sort.primitive = dataclasses.replace(sort.as_a(ops.Callback), effect=Effect.OPAQUE)
        showing.count_turn(sort)
