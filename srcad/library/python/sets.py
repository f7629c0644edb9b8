"""Sets, whose members are known while compiling. Python's own sets answer every question."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from srcad.library.python.mappings import ITEMS, KEYS
from srcad.library.tools import intrinsic, method
from srcad.library.tools.interpreter import callbacks, flow, lifting, payloads, specialising
from srcad.library.tools.ir import as_value
from srcad.library.tools.semantics import (
    attributes,
    calls,
    instances,
    iteration,
    namespaces,
    operators,
)
from srcad.library.tools.values import (
    UNBOUND,
    Choice,
    Ref,
    View,
    is_instance,
    is_numeric,
    is_static,
)

_QUESTIONS = (
    "copy union intersection difference symmetric_difference issubset issuperset isdisjoint"
)
_CHANGES = "update intersection_update difference_update symmetric_difference_update clear pop"
_OPERATORS = ("or", "and", "sub", "xor")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def _is_set(value: Any) -> bool:
    return is_instance(value) and issubclass(value.cls, set)


def _with_real(action: Callable[..., Any], values: Sequence[Any], done: Sequence[Any] = ()) -> Any:
    """`action` on the real sets and members, on a path for each way that the data can fill them."""
    if not values:
        return action(*done)
    first, rest = callbacks.typed(values[0]), values[1:]
    if isinstance(first, Choice):
        return flow.each_option(lambda one: _with_real(action, [one, *rest], done), first)
    if _is_set(first) and isinstance(lifting.contents(first).get(payloads.PAYLOAD), Choice):
        return namespaces.on_each_payload(first, lambda: _with_real(action, values, done))
    if _is_set(first):
        held = lifting.contents(namespaces.payload(first))

        def present(*marks: Any) -> Any:
            members = {key for key, mark in zip(held, marks) if mark is not UNBOUND}
            return _with_real(action, rest, [*done, members])

        return flow.each_option(present, *held.values())
    if isinstance(first, frozenset):
        return _with_real(action, rest, [*done, first])
    members = [namespaces.key_of(item) for item in iteration.unpack(first, "a set's size")]
    is_view = isinstance(first, View) and first.cls in (KEYS, ITEMS)
    return _with_real(action, rest, [*done, dict.fromkeys(members).keys() if is_view else members])


def _fill(target: Ref, members: Any) -> Ref:
    lifting.write(namespaces.payload(target), dict.fromkeys(members))
    return target


def _lifted(result: Any) -> Any:
    if isinstance(result, frozenset):
        return frozenset(specialising.static(tuple(result), "a frozen set's member"))
    return _fill(instances.allocate(set), result) if isinstance(result, set) else result


@intrinsic(set)
def set_(iterable: Any = ()) -> Any:
    return _with_real(lambda members: _lifted(set(members)), [iterable])


@intrinsic(frozenset)
def frozen_set(iterable: Any = ()) -> Any:
    return _with_real(lambda members: _lifted(frozenset(members)), [iterable])


@method(set, "__init__", native=True)
def initialise(self: Ref, iterable: Any = ()) -> None:
    _with_real(lambda members: _fill(self, members), [iterable])


@method(set, native=True)
def add(self: Ref, item: Any) -> None:
    holder = namespaces.payload(self)
    flow.each_option(lambda one: namespaces.store(holder, namespaces.key_of(one), None), item)


@method(set, native=True)
def discard(self: Ref, item: Any) -> None:
    holder = namespaces.payload(self)
    flow.each_option(lambda one: namespaces.remove(holder, namespaces.key_of(one)), item)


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
    members = _with_real(lambda real: tuple(map(namespaces.shown, real)), [self])
    return calls.call(_each, [self, members])


def _each(self: Any, members: Any) -> Any:
    for member in members:
        yield member
        if set.__len__(self) != len(members):
            raise RuntimeError("Set changed size during iteration")


def _ask(name: str, /, *operands: Any) -> Any:
    return _with_real(lambda real, *others: _lifted(getattr(real, name)(*others)), operands)


def _change(name: str, self: Ref, /, *others: Any) -> Any:
    def change(real: set[Any], *more: Any) -> Any:
        result = getattr(real, name)(*more)
        _fill(self, real)
        return self if result is real else namespaces.shown(result)

    if name.startswith("__") and not _is_set_like(others[0], views=False):
        return NotImplemented
    return _with_real(change, [self, *others])


def _is_set_like(value: Any, views: bool = True) -> bool:
    return issubclass(
        attributes.class_of(value), (set, frozenset, KEYS, ITEMS) if views else (set, frozenset)
    )


def _operate(name: str, is_reflected: bool, self: Any, other: Any) -> Any:
    takes_any_iterable = isinstance(self, View) and name in _OPERATORS
    if not (_is_set_like(other) or takes_any_iterable):
        return NotImplemented
    function = getattr(operator, f"__{name}__")
    operands = [other, self] if is_reflected else [self, other]
    return _with_real(lambda a, b: _lifted(function(a, b)), operands)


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
