"""`copy.copy` and `copy.deepcopy`."""

from __future__ import annotations

import collections
import copy
import functools
import types
from collections.abc import Callable
from typing import Any

from srcad.library.python import iterator_copies
from srcad.library.tools import intrinsic
from srcad.library.tools.interpreter import (
    Restart,
    addresses,
    callbacks,
    dynamic_lists,
    flow,
    lifting,
    payloads,
    refuse,
    registry,
    split_copies,
    trace,
)
from srcad.library.tools.ir import Effect, builder, ops
from srcad.library.tools.semantics import (
    attributes,
    calls,
    classes,
    instances,
    iteration,
    namespaces,
    sameness,
    stepping,
)
from srcad.library.tools.values import (
    Bound,
    Choice,
    Closure,
    DynamicList,
    Host,
    Intrinsic,
    Iterator,
    Method,
    Range,
    Ref,
    Thrown,
    Wrapper,
    is_array,
    is_dict,
    is_instance,
    is_list,
    is_object,
    is_static,
    items_in,
    with_items,
)

Inner = Callable[[Any], Any]
_PROTOCOL = 4  # the one that the `copy` module asks for
_REAL_MEMO = "the memo of opaque objects"
_OWN_WAY = "cannot follow this class's own way of copying", "Give it a `__copy__` method."


def _own(value: Any, name: str) -> Any:
    return attributes.special(value, name) if is_instance(value) and _defines(value, name) else None


def _defines(value: Ref, name: str) -> bool:
    member = classes.find(value.cls, name)
    if member is None or member.is_builtin:
        return False
    return lifting.package_of(member.raw) != "dataclasses"  # whose state is just the fields


def _copied(value: Any, inner: Inner, note: Callable[[Ref], None]) -> Any:
    """A copy of one level, with `inner` applied to what it holds. `note` sees it before that."""
    if is_array(value):
        return ops.copy(value, "K")
    if isinstance(value, tuple) and _is_made_its_own_way(type(value)):
        own = attributes.special(value, "__getnewargs__")
        parts = map(inner, iteration.unpack(calls.call(own, [])))
        return calls.call(attributes.get(type(value), "__new__"), [type(value), *parts])
    if isinstance(value, tuple):
        return with_items(value, map(inner, items_in(value)))
    if isinstance(value, Wrapper) and value.keywords is not None:
        function, *args = map(inner, (attributes.get(value, "func"), *value.args))
        named = attributes.dict_entries(inner(value.keywords))
        return calls.call(functools.partial, [function, *args], named)
    if type(value) is Bound and _is_copied_with_its_object(value):
        return Bound(value.function, tuple(map(inner, value.args)))
    if isinstance(value, DynamicList):
        return iteration.to_list(calls.call(map, [Intrinsic(inner), value]))
    if is_list(value):
        note(items := dynamic_lists.new_list(()))
        for item in iteration.unpack(value):
            calls.method(items, "append", inner(item))
        return items
    if isinstance(value, frozenset) and any(_copied_key(key, inner) is not key for key in value):
        refuse("cannot copy the objects in a frozen set", "Use a set.")
    if isinstance(value, Thrown):
        if value.state is not None:
            refuse(*_OWN_WAY)
        return Thrown(value.cls, inner(value.args), value.kwargs)
    if not isinstance(value, Ref):
        return value
    if is_dict(value) or value.cls is namespaces.Variables:
        entries = attributes.dict_entries(value)
        made = namespaces.new_like(value, {}) if is_dict(value) else trace.new(dict, {})
        note(made)
        if made.cls is collections.defaultdict:
            made.factory = inner(made.factory)
        trace.heap[made] = {_copied_key(key, inner): inner(item) for key, item in entries.items()}
        return made
    return _copied_instance(value, inner, note)


def _is_made_its_own_way(cls: type) -> bool:
    """Whether it is a named tuple with a `__new__` of the user's, which Python's copy calls."""
    maker = classes.find(cls, "__new__") if hasattr(cls, "_fields") else None
    return maker is not None and not (maker.is_builtin or maker.is_generated)


def _is_copied_with_its_object(method: Bound) -> bool:
    """A built-in method is shared by the copy, and any other is bound again."""
    if not isinstance(method.function, Method):
        return isinstance(method.function, Closure)
    member = getattr(attributes.class_of(method.args[0]), method.function.name, None)
    return not isinstance(member, types.MethodDescriptorType | types.WrapperDescriptorType | None)


def _copied_key(key: Any, inner: Inner) -> Any:
    shown = namespaces.shown(key)
    made = shown if is_static(shown) else inner(shown)
    return key if made is shown else namespaces.key_of(made)


def _copied_instance(value: Ref, inner: Inner, note: Callable[[Ref], None]) -> Ref:
    if _defines(value, "__reduce_ex__"):
        return _rebuilt(calls.method(value, "__reduce_ex__", _PROTOCOL), inner, note)
    if _defines(value, "__reduce__") and not lifting.is_platform(value.cls):
        return _rebuilt(calls.method(value, "__reduce__"), inner, note)
    if _defines(value, "__new__"):
        refuse(*_OWN_WAY)
    fields, fill = namespaces.fields_of(value), _own_filling(value)
    made: Ref = trace.new(value.cls, {}) if fill is None else instances.allocate(value.cls)
    note(made)
    if value in trace.unordered:
        trace.unordered[made] = set(trace.unordered[value])
    if (payload := fields.pop(payloads.PAYLOAD, None)) is not None and fill is None:
        with trace.within("payload"):
            items = _copied(payload, inner, lambda made: None)
        namespaces.store(made, payloads.PAYLOAD, items)
    _copy_state(value, made, fields, inner)
    if fill is not None:
        calls.call(fill, [made, value, Intrinsic(inner)])
    return made


def _own_filling(value: Ref) -> Callable[..., None] | None:
    """Python fills the copy of a container through its methods, which a subclass may override."""
    if issubclass(value.cls, list) and any(_defines(value, n) for n in ("append", "__iter__")):
        return _fill_list
    if issubclass(value.cls, dict) and any(_defines(value, n) for n in ("__setitem__", "items")):
        return _fill_dict
    return None


def _fill_list(made: Any, original: Any, inner: Any) -> None:
    for item in original:
        made.append(inner(item))


def _fill_dict(made: Any, original: Any, inner: Any) -> None:
    for key, item in original.items():
        made[key] = inner(item)


def _copy_state(value: Ref, made: Ref, fields: dict[str, Any], inner: Inner) -> None:
    getter, setter = _own(value, "__getstate__"), _own(made, "__setstate__")
    if getter is None and setter is None:
        for name, item in fields.items():
            namespaces.store(
                made, name, made if item is value and name == "__dict__" else inner(item)
            )
        return
    state = _usual_state(value.cls, fields) if getter is None else calls.call(getter, [])
    _with_state(made, inner(state))


def _usual_state(cls: type, fields: dict[str, Any]) -> Any:
    """What `object.__getstate__` gives."""
    slots = {name: fields[name] for name in namespaces.slots(cls) if name in fields}
    others = {name: item for name, item in fields.items() if name not in slots}
    state = trace.new(dict, others) if others else None
    return (state, trace.new(dict, slots)) if slots else state


def _rebuilt(reduced: Any, inner: Inner, note: Callable[[Ref], None]) -> Ref:
    """The object that a class's own `__reduce__` describes."""
    if not isinstance(reduced, tuple) or any(part is not None for part in reduced[3:]):
        refuse(*_OWN_WAY)
    maker, args, *rest = reduced
    made = calls.call(maker, [inner(arg) for arg in iteration.unpack(args)])
    if not is_instance(made):
        refuse(*_OWN_WAY)
    note(made)
    return _with_state(made, inner(rest[0]) if rest else None)


def _with_state(made: Ref, state: Any) -> Ref:
    setter = _own(made, "__setstate__")
    if setter is not None and state is not None:
        calls.call(setter, [state])
    elif state is not None:
        lifting.write(made, lifting.contents(made) | attributes.dict_entries(state))
    return made


def _may_be_shared(value: Any) -> bool:
    return isinstance(value, Ref | tuple) or is_array(value)


def _may_be_one_record(a: Ref, b: Any) -> bool:
    """Each reading of a dynamic list gives another. A loop over it stands for all its items."""
    are_alike = isinstance(b, Ref) and a.cls is b.cls and not trace.loops
    return are_alike and trace.is_record(a) and trace.is_record(b)


def _either(condition: Any, first: Any, second: Any) -> Any:
    return flow.branch(condition, lambda: first, lambda: second)


@intrinsic(copy.copy)
def shallow_copy(x: Any) -> Any:
    x = callbacks.typed(x)
    if isinstance(x, Host) or is_object(x):
        if registry.method_of(attributes.class_of(x), "__copy__"):
            return calls.call(attributes.special(x, "__copy__"), [])
        return callbacks.call_back(copy.copy, [x], {}, effect=Effect.ORDERED)
    if type(x) is tuple:
        return x
    if isinstance(x, Range) and x.state is not None:
        stepping.start_stepping(x.state)
    if isinstance(x, Iterator):
        return iterator_copies.shallow(x)
    own = _own(x, "__copy__")
    return _copied(x, lambda item: item, lambda made: None) if own is None else calls.call(own, [])


@intrinsic(copy.deepcopy)
def deep_copy(x: Any, memo: Any = None) -> Any:
    copies = trace.new(dict, {}) if memo is None else memo
    originals: list[Any] = []  # kept alive, so that their ids stay their own
    site = (*trace.site(), "copies several opaque objects")
    if site in trace.hints.static and _REAL_MEMO not in lifting.contents(copies):
        namespaces.store(copies, _REAL_MEMO, ops.callback(dict, [], effect=Effect.ORDERED).result)
    opaque: list[Any] = []
    records: list[Ref] = []
    split_copies.begin(copies)

    def visit(value: Any) -> Any:
        if isinstance(value, Choice) and any(map(_may_be_shared, value.options)):
            # Whichever it is may also be reached in another way, and must be copied once.
            return Choice(value.tag, tuple(map(visit, value.options)))
        if is_array(value) and value in trace.inputs:
            alike = (a for a in originals if is_array(a) and a in trace.inputs)
            same = (a for a in alike if a.type == value.type and sameness.are_identical(a, value))
            value = next(same, value)
        if not (isinstance(value, Ref | Host | DynamicList | Iterator) or is_array(value)):
            return flow.each_option(lambda option: one(option, lambda made: None), value)
        if addresses.of(value) not in lifting.contents(copies):
            if isinstance(value, Ref) and any(_may_be_one_record(value, one) for one in records):
                trace.keep_whole(value)
            if isinstance(value, Ref) and trace.is_record(value):
                records.append(value)
            originals.append(value)
            with trace.within(len(originals)):
                note = functools.partial(namespaces.store, copies, addresses.of(value))
                note(array_once(value) if is_array(value) else one(value, note))
                if not is_array(value):
                    split_copies.note(copies, value, lifting.contents(copies)[addresses.of(value)])
        return lifting.contents(copies)[addresses.of(value)]

    def visit_item(item: Any) -> Any:
        """Of a list of run-time length. Its values end with the turn, and so do their entries."""
        count, entries = len(originals), lifting.contents(copies)
        made = visit(item)
        del originals[count:]
        trace.heap[copies] = entries
        return made

    def array_once(array: Any) -> Any:
        """A branch may have made it one of the arrays that have been copied already."""
        made = ops.copy(array, "K")
        split_copies.note(copies, array, made)
        for earlier in filter(is_array, originals[:-1]):
            if (is_same := sameness.may_be_one_array(earlier, array)) is not False:
                made = _either(is_same, lifting.contents(copies)[id(earlier)], made)
        return made

    def one(value: Any, note: Callable[[Ref], None]) -> Any:
        if isinstance(value, Host) or is_object(value):
            return really(value)
        if isinstance(value, Iterator):
            return iterator_copies.deep(value, visit, is_alone=value is x and memo is None)
        if isinstance(value, DynamicList):
            return iteration.to_list(calls.call(map, [Intrinsic(visit_item), value]))
        own = _own(value, "__deepcopy__")
        return _copied(value, visit, note) if own is None else calls.call(own, [copies])

    def really(value: Any) -> Any:
        """Opaque objects may be one, or hold one another, so Python copies them with one memo."""
        opaque.append(value)
        shared = lifting.contents(copies).get(_REAL_MEMO)
        if shared is None and len(opaque) > 1:
            trace.hints.static.add(site)
            raise Restart
        start = len(builder.cursor.block.ops)
        made = callbacks.call_back(copy.deepcopy, [value, shared], {}, effect=Effect.ORDERED)
        split_copies.note_calls(copies, builder.cursor.block.ops[start:])
        return made

    made = visit(x)
    if memo is None:
        del trace.heap[copies]
    return made
