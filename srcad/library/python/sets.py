"""Sets, whose members are known while compiling. Python's own sets answer every question."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from srcad.library.python.mappings import ITEMS, KEYS
from srcad.library.tools import intrinsic, method
from srcad.library.tools.interpreter import (
    History,
    callbacks,
    flow,
    lifting,
    payloads,
    refuse_size,
    set_orders,
    specialising,
    trace,
)
from srcad.library.tools.ir import as_value
from srcad.library.tools.semantics import (
    attributes,
    calls,
    instances,
    iteration,
    namespaces,
    operators,
    read_ahead,
)
from srcad.library.tools.values import (
    UNBOUND,
    Choice,
    Iterator,
    Ref,
    is_instance,
    is_numeric,
    is_static,
)

_QUESTIONS = (
    "copy union intersection difference symmetric_difference issubset issuperset isdisjoint"
)
_CHANGES = "update intersection_update difference_update symmetric_difference_update clear pop"
_MOST_FILLINGS = 2_000
_OPERATORS = ("or", "and", "sub", "xor")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def _is_set(value: Any) -> bool:
    return is_instance(value) and issubclass(value.cls, set)


def _with_histories(
    action: Callable[..., Any],
    values: Sequence[Any],
    changes: bool = False,
    done: Sequence[History] = (),
) -> Any:
    """`action` on how to make the real sets and members, on a path for each way that the data can
    fill them. It `changes` the first at most."""
    if not values:
        return action(*done)
    first, rest = callbacks.typed(values[0]), values[1:]

    def going_on(history: History) -> Any:
        return _with_histories(action, rest, False, [*done, history])

    if isinstance(first, Choice):
        return flow.each_option(
            lambda one: _with_histories(action, [one, *rest], changes, done), first
        )
    if _is_set(first) and isinstance(lifting.contents(first).get(payloads.PAYLOAD), Choice):
        return namespaces.on_each_payload(
            first, lambda: _with_histories(action, values, changes, done)
        )
    if _is_set(first):
        holder = namespaces.payload(first)
        held = lifting.contents(holder)

        def present(*marks: Any) -> Any:
            if any(isinstance(mark, Choice) for mark in held.values()):
                _count_filling()
            members = [key for key, mark in zip(held, marks) if mark is not UNBOUND]
            return going_on(set_orders.of_payload(holder, members, not changes))

        return flow.each_option(present, *held.values())
    if isinstance(first, frozenset):
        return going_on(set_orders.of_constant(first))
    members: Any = [namespaces.key_of(item) for item in iteration.unpack(first, "a set's size")]
    cls = attributes.class_of(first)
    if issubclass(cls, (KEYS, ITEMS)):
        members = dict.fromkeys(members).keys()
    elif cls is dict:
        members = dict.fromkeys(members)
    elif cls in (set, frozenset):  # from opaque code
        members = cls(members)
    return going_on(set_orders.of_constant(members))


def _count_filling() -> None:
    """Each member that the data decides doubles the paths of every later operation."""
    trace.set_fillings += 1
    if trace.set_fillings > _MOST_FILLINGS:
        refuse_size("the data can fill this set in too many ways", "Use an array of flags.")


def _fill(target: Ref, members: set[Any], history: History) -> Ref:
    lifting.write(namespaces.payload(target), dict.fromkeys(members))
    set_orders.note(namespaces.payload(target), members, history)
    return target


def _computed(function: Callable[..., Any], *operands: Any) -> Any:
    """What a function that changes no set gives for the real ones."""

    def compute(*histories: History) -> Any:
        history = set_orders.after(function, histories)
        result = history.make()
        if isinstance(result, frozenset) and not is_static(tuple(result)):
            return frozenset(specialising.static(tuple(result), "a frozen set's member"))
        if isinstance(result, set):
            return _fill(instances.allocate(set), result, history)
        return result

    return _with_histories(compute, operands)


@intrinsic(set)
def set_(iterable: Any = ()) -> Any:
    return _computed(set, iterable)


@intrinsic(frozenset)
def frozen_set(iterable: Any = ()) -> Any:
    return _computed(frozenset, iterable)


@method(set, "__init__", native=True)
def initialise(self: Ref, iterable: Any = ()) -> None:
    def refill(source: History) -> None:
        history = set_orders.after(set, [source])
        _fill(self, history.make(), history)

    _with_histories(refill, [iterable])


@method(set, native=True)
def add(self: Ref, item: Any) -> None:
    holder = namespaces.payload(self)
    flow.each_option(lambda one: namespaces.store(holder, namespaces.key_of(one), None), item)


@method(set, native=True)
def discard(self: Ref, item: Any) -> None:
    holder = namespaces.payload(self)

    def remove_one(one: Any) -> None:
        key, held = namespaces.key_of(one), lifting.contents(holder)
        if key in held and not any(isinstance(mark, Choice) for mark in held.values()):
            _change("difference_update", self, (one,))  # the gap that it leaves shows later
        else:
            namespaces.remove(holder, key)

    flow.each_option(remove_one, item)


@method(set)
def remove(self: Any, item: Any) -> None:
    if not set.__contains__(self, item):
        raise KeyError(item)
    set.discard(self, item)


@method(set, "__contains__", native=True)
def contains(self: Ref, item: Any) -> Any:
    return flow.each_option(
        lambda one: _with_member(namespaces.payload(self), one), callbacks.typed(item)
    )


def _with_member(holder: Ref, item: Any) -> Any:
    if _is_set(item):
        item = frozen_set(item)
    if not (is_numeric(item) and not is_static(item)):
        return namespaces.has(holder, namespaces.key_of(item))
    found: Any = False  # a number that only the running program knows is compared with each member
    for key in filter(is_numeric, lifting.contents(holder)):
        found = (operators.same_item(item, key) & as_value(namespaces.has(holder, key))) | found
    return found


@method(set, "__len__", native=True)
def size(self: Ref) -> Any:
    holder = namespaces.payload(self)
    return calls.call(sum, [tuple(namespaces.has(holder, key) for key in lifting.contents(holder))])


@method(set, "__iter__", native=True)
def iterate(self: Ref) -> Any:
    members = _computed(lambda real: tuple(map(namespaces.shown, real)), self)
    return dataclasses.replace(calls.call(_each, [self, members]), kind=type(iter(set())))


def _each(self: Any, members: Any) -> Any:
    for member in members:
        yield member
        if set.__len__(self) != len(members):
            raise RuntimeError("Set changed size during iteration")


def _has_none_of(self: Any, items: Any) -> bool:
    return not any(item in self for item in items)


def _has_all_of(self: Any, items: Any) -> bool:
    return all(item in self for item in items)


def _ask(name: str, /, *operands: Any) -> Any:
    stops_early = {"isdisjoint": _has_none_of, "issuperset": _has_all_of}.get(name)
    if stops_early and isinstance(operands[-1], Iterator):
        return calls.call(stops_early, operands)
    return _computed(lambda real, *others: getattr(real, name)(*others), *operands)


def _change(name: str, self: Ref, /, *others: Any) -> Any:
    def changed(real: set[Any], *more: Any) -> set[Any]:
        getattr(real, name)(*more)
        return real

    def change(*histories: History) -> Any:
        real, *more = (history.make() for history in histories)
        result = getattr(real, name)(*more)
        _fill(self, real, set_orders.after(changed, histories))
        return self if result is real else namespaces.shown(result)

    each = {"update": add, "difference_update": discard}.get(name)
    if each and any(read_ahead.may_read(other, self) for other in others):
        for k, other in enumerate(others):
            with trace.within(k):
                iteration.iterate(other, functools.partial(each, self))
        return None
    if name.startswith("__") and not _is_set_like(others[0], views=False):
        return NotImplemented
    return _with_histories(change, [self, *others], changes=True)


def _is_set_like(value: Any, views: bool = True) -> bool:
    return issubclass(
        attributes.class_of(value), (set, frozenset, KEYS, ITEMS) if views else (set, frozenset)
    )


def _operate(name: str, is_reflected: bool, self: Any, other: Any) -> Any:
    takes_any_iterable = issubclass(attributes.class_of(self), (KEYS, ITEMS)) and name in _OPERATORS
    if not (_is_set_like(other) or takes_any_iterable):
        return NotImplemented
    function = getattr(operator, f"__{name}__")
    operands = [other, self] if is_reflected else [self, other]
    return _computed(function, *operands)


def _register() -> None:
    for cls in (set, frozenset, KEYS, ITEMS):
        for name in _QUESTIONS.split():
            if hasattr(cls, name):
                method(cls, name, native=True)(functools.partial(_ask, name))
        for name in _OPERATORS + _COMPARISONS:
            method(cls, f"__{name}__", native=True)(functools.partial(_operate, name, False))
        for name in _OPERATORS:
            method(cls, f"__r{name}__", native=True)(functools.partial(_operate, name, True))
    for name in (*_CHANGES.split(), *(f"__i{name}__" for name in _OPERATORS)):
        method(set, name, native=True)(functools.partial(_change, name))


_register()
