"""Real code formats and sorts copies of the function's objects, which their methods may change."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import callbacks, effects, messages, reach, showing
from srcad.frontend.model import (
    dynamic_lists,
    flow,
    lifting,
    outer_changes,
    promotion,
    real_objects,
    registry,
    reifying,
    specialising,
)
from srcad.frontend.model.recipes import values_in
from srcad.frontend.model.trace import Raised, Restart, trace
from srcad.frontend.model.values import (
    Choice,
    Datum,
    DynamicList,
    Heap,
    NumberLayout,
    Poison,
    Ref,
    is_instance,
    is_numeric,
    is_static,
    items_in,
)
from srcad.frontend.python import calls, classes, finalisers, operators, read_ahead
from srcad.frontend.syntax.scopes import named_after
from srcad.ir.nodes import Block, Op, as_value
from srcad.ir.primitive import Effect
from srcad.ir.types import INT
from srcad.runtime import portable

# Python takes the first of these that a class has.
_METHODS: dict[Any, tuple[str, ...]] = {
    format: ("__format__", "__str__", "__repr__"),
    str: ("__str__", "__repr__"),
    repr: ("__repr__",),
    ascii: ("__repr__",),
}
_CONTAINERS = list, dict
Change = tuple[Ref, Any, Any]  # an object, with its contents after one call and after two
_COMPARED = Poison(
    "cannot tell how often a sort has called `__lt__`, which changes this",
    "Sort with a `key` that gives numbers.",
)
_SHOWN = Poison(
    "cannot tell whether `__repr__` has changed this, since it may have been called on a copy",
    "Call `repr` on the object itself.",
)


@dataclasses.dataclass(frozen=True, eq=False)
class _Cached(Poison):
    """A field that only the first call of `__repr__` changes."""

    state: dict[Any, Any] = dataclasses.field(default_factory=dict)  # of its object, before that


class _Undo(Exception):
    pass


def _heaps_after(*actions: Callable[[], Any], block: Block | None = None) -> list[Heap]:
    """The heap after each action, or after as much as can be followed.

    They leave no trace, but for their operations in `block`.
    """
    heaps: list[Heap] = []

    def run() -> None:
        for action in actions:
            try:
                action()
            finally:
                heaps.append(dict(trace.heap))

    def rehearse() -> None:
        with contextlib.suppress(UnsupportedError, Restart, Raised):
            flow.run_path(run, trace.heap, block, is_certain=True)
        raise _Undo

    hints, trace.hints = trace.hints, trace.hints.copy()
    try:
        flow.attempt(rehearse, _Undo)
    finally:
        trace.hints = hints
    return heaps


def _is_silent(op: Op) -> bool:
    is_check = op.is_a(ops.Callback) and op.as_a(ops.Callback).only_checks
    return is_check or not (op.effect.is_observable or op.primitive.written(op))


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

    if name == "__repr__":
        recall_cache(value)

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


def _shows(function: Datum) -> bool:
    return any(function is shows for shows in (*_METHODS, print))


def mind_classes(function: Datum, args: Sequence[Datum]) -> None:
    """`repr` tells NumPy's numbers from Python's, and so does the text of a container."""
    if not _shows(function):
        return
    if trace.promoted:
        quotes_numbers = function is repr or function is ascii
        quoted = tuple(arg for arg in args if quotes_numbers or not is_numeric(arg))
        promotion.hand_to_python(values_in(reifying.recipe(quoted)), shows_class=True)
    for items in (arg for arg in args if isinstance(arg, DynamicList)):
        if any(isinstance(leaf, NumberLayout) for leaf in dynamic_lists.leaves_of(items.layout)):
            promotion.doubt_lists()


def lose_originals(copied: Sequence[Ref], lost: Poison) -> None:
    """Opaque code may change its copies. An object that real code makes would need none."""
    real_objects.leave((ref for ref in copied if ref.origin), lost.reason, lost.way_out)
    replaceable = set(filter(real_objects.could_be_made_real, copied))  # before any is lost
    for ref in (ref for ref in copied if ref.cls not in registry.FROZEN):
        real = registry.STAND_INS.get(ref.cls)
        can_be_real = real is not None and lifting.package_of(real) in ("numpy", "scipy")
        can_be_real |= ref in replaceable
        trace.heap[ref] = dataclasses.replace(lost, stand_in=ref.site) if can_be_real else lost


def leave_real_before_stop() -> None:
    """A run is about to stop. After it, a lost stand-in could not give way to the real object,
    since the opaque code has had its copy. So those that the function goes on to use do so now."""
    lost = {
        ref: held for ref, held in trace.heap.items() if isinstance(held, Poison) and held.stand_in
    }
    for frame, _ in trace.frames if lost else ():
        variables = trace.heap.get(frame)
        if not (frame.closure and frame.closure.node and isinstance(variables, dict)):
            continue
        names = named_after(frame.closure.node, trace.site())
        used = outer_changes.objects_within([variables.get(name) for name in names], trace.heap)
        for ref in (ref for ref in lost if ref in used and ref.origin is None):
            trace.leave_real(lost[ref])


def mind_methods(call: Op, function: Datum, args: Sequence[Datum], copied: Sequence[Ref]) -> None:
    """Copies are finalised, and what their texts change is done again to the originals, or lost."""
    objects = [ref for ref in copied if is_instance(ref) and not lifting.is_platform(ref.cls)]
    for instance in objects:
        finalisers.check(instance, is_copied=True)
    own = [ref for ref in objects if _own_method(ref, ["__repr__"])]
    if call.effect is Effect.OPAQUE:
        return real_objects.leave_standard(args, reach.MISSED_CHANGE, reach.WAY_OUT)
    if not own:
        return
    if _shows(function) and _show_originals(args, copied):
        return
    before = dict(trace.heap)
    for instance in own:
        _lose_what_text_changes(instance)
    if _changed(before, trace.heap) and _is_assumed_muted(call):
        trace.heap.update(before)


def _is_assumed_muted(call: Op) -> bool:
    check = specialising.assumption()
    if check is None or (is_muted := messages.is_muted(call)) is None:
        return False
    check(is_muted)
    return True


def _show_originals(args: Sequence[Datum], copied: Sequence[Ref]) -> bool:
    """Call `__repr__` as the text of these containers does, if that can be told and repeated."""
    shown = list(_instances_listed(tuple(args)))
    is_known = all(ref in shown or ref.cls in _CONTAINERS for ref in copied)
    if not is_known or any(map(is_instance, args)):
        return False
    if not all(ref.origin is None and _own_method(ref, ["__repr__"]) for ref in shown):
        return False

    def show() -> None:
        for k, instance in enumerate(shown):
            with trace.within(("text", k)):
                calls.method(instance, "__repr__")

    block = Block()
    changed = _changed(trace.heap, _heaps_after(show, block=block)[0])
    if any(ref.origin for ref in changed) or not all(map(_is_silent, block.walk())):
        return False  # the copies have done that already
    # A path that stops to learn from a run hides what it would go on to change.
    stops = any(op.effect is Effect.RAISES for op in block.walk())
    if not changed and (trace.hints.is_final or not stops):
        return False
    return flow.attempt(show, UnsupportedError)[1] is None


def _instances_listed(value: Datum) -> Iterator[Ref]:
    """Those within tuples, lists and the values of dicts, as often as they occur."""
    if type(value) is tuple:
        for item in value:
            yield from _instances_listed(item)
    elif isinstance(value, Ref) and value.cls in _CONTAINERS:
        held = trace.heap.get(value)
        yield from _instances_listed(tuple(held.values()) if isinstance(held, dict) else held)
    elif is_instance(value):
        yield value


def _lose_what_text_changes(instance: Ref) -> None:
    show = functools.partial(calls.method, instance, "__repr__")
    heaps = _heaps_after(show, show)
    is_cache = len(heaps) == 2 and not _changed(*heaps)
    state = finalisers.state_of(instance)
    for after in heaps[:1]:
        for ref in (ref for ref in _changed(trace.heap, after) if ref.origin is None):
            lost = _SHOWN
            if is_cache and ref is instance:
                lost = _Cached(lost.reason, lost.way_out, state=state)
            _lose(ref, trace.heap[ref], after[ref], lost)


def recall_caches(args: Sequence[Datum]) -> None:
    for ref in outer_changes.objects_within(list(args), trace.heap):
        recall_cache(ref)


def recall_cache(instance: Datum) -> None:
    """Give the lost fields of a cache values from which `__repr__` comes to the same end."""
    if not is_instance(instance) or not isinstance(held := trace.heap.get(instance), dict):
        return
    states = {name: lost.state for name, lost in held.items() if isinstance(lost, _Cached)}
    if not states:
        return
    old = {name: state[instance][name] for name, state in states.items()}
    trace.heap[instance] = held | old
    now = finalisers.state_of(instance)
    trace.heap[instance] = held
    if all(_is_same_state(now, state) for state in states.values()):
        # A computed value may be that of a branch or a loop which has ended.
        trace.heap[instance] = held | {name: old[name] for name in old if is_static(old[name])}
    if not _blank_unread(instance):
        trace.heap[instance] = held


def _is_same_state(a: dict[Any, Any], b: dict[Any, Any]) -> bool:
    return a.keys() == b.keys() and all(read_ahead.is_same(a[ref], b[ref]) for ref in a)


def _blank_unread(instance: Ref) -> bool:
    """Any value will do for the lost fields if `__repr__` replaces them without a look."""
    held = trace.heap[instance]
    lost = [name for name in held if isinstance(held[name], _Cached)]
    if not lost:
        return True
    heaps = _heaps_after(functools.partial(calls.method, instance, "__repr__"), lambda: None)
    is_followed = len(heaps) == 2
    if not is_followed or any(isinstance(heaps[0][instance].get(name), Poison) for name in lost):
        return False
    trace.heap[instance] = held | dict.fromkeys(lost, ...)
    return True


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


def changed_by_comparing(keys: Sequence[Datum]) -> list[Change]:
    """What each comparison changes anew, as it would a count but not a cache."""
    objects = list(_instances_in(tuple(keys))) if len(keys) > 1 else []

    def changed_anew(some: Sequence[Ref]) -> list[Change]:
        def compare() -> None:
            for instance in some:
                operators.binary("less", instance, instance)

        heaps = _heaps_after(compare, compare)
        refs = _changed(*heaps) if len(heaps) > 1 else []
        return [(ref, heaps[0].get(ref), heaps[1][ref]) for ref in refs]

    return changed_anew(objects) if objects and changed_anew(objects[:1]) else []


def counts_among(changes: Sequence[Change]) -> list[tuple[Ref, str]]:
    """The integer fields of the function's objects, which can be read back from their copies."""

    def is_integer(value: Datum) -> bool:
        return is_numeric(value) and as_value(value).type == INT

    return [
        (ref, name)
        for ref, once, twice in changes
        if ref.origin is None and is_instance(ref) and not lifting.is_platform(ref.cls)
        if all(isinstance(held, dict) for held in (trace.heap[ref], once, twice))
        for name, now in trace.heap[ref].items()
        if all(map(is_integer, (now, once.get(name), twice.get(name))))
        if once[name] is not twice[name]
    ]


def mind_comparisons(sort: Op, changes: Sequence[Change]) -> None:
    """Lose track of what the sort has changed in its copies."""
    for ref, once, twice in changes:
        if ref.origin is None:
            _lose(ref, once, twice, _COMPARED)
    place = (*trace.site(), "changes outside objects")
    if any(ref.origin for ref, _, _ in changes):
        trace.hints.observed[place] = True  # a later pass may be unable to follow that far
    if place in trace.hints.observed:
        sort.primitive = dataclasses.replace(sort.as_a(ops.Callback), effect=Effect.OPAQUE)
        showing.count_turn(sort)
