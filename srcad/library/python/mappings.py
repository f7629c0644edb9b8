"""Dicts of every kind, and their views."""

from __future__ import annotations

import collections
import functools
import operator
import types
from collections.abc import Callable
from typing import Any

from srcad.library.python.iterables import NOTHING
from srcad.library.tools import getter, implements, intrinsic, method
from srcad.library.tools.interpreter import callbacks, fail, flow, lifting, payloads, trace
from srcad.library.tools.ir import Effect
from srcad.library.tools.semantics import attributes, calls, iteration, namespaces, read_ahead
from srcad.library.tools.values import Ref, View, is_dict

KEYS, VALUES, ITEMS = type({}.keys()), type({}.values()), type({}.items())  # type: ignore[var-annotated]
_ORDERED_VIEWS = {cls: cls.__subclasses__()[0] for cls in (KEYS, VALUES, ITEMS)}


def _entries(source: Any, named: dict[str, Any]) -> dict[Any, Any]:
    source = callbacks.typed(source)
    if hasattr(attributes.class_of(source), "keys"):
        return attributes.dict_entries(source) | named
    items = iteration.unpack(source, "the number of a dict's keys")
    pairs = (iteration.destructured(item, 2, None) for item in items)
    return {namespaces.key_of(key): value for key, value in pairs} | named


@intrinsic(dict)
def dict_(source: Any = (), /, **named: Any) -> Ref:
    return trace.new(dict, _entries(source, named))


@intrinsic(collections.OrderedDict)
def ordered_dict(source: Any = (), /, **named: Any) -> Ref:
    return trace.new(collections.OrderedDict, _entries(_by_subscript(source), named))


def _by_subscript(source: Any) -> Any:
    """Unlike a dict, an `OrderedDict` heeds the `__getitem__` of a dict that it is filled from."""
    cls: Any = attributes.class_of(source)
    is_own = issubclass(cls, dict) and cls.__getitem__ is not dict.__getitem__
    return calls.call(_pairs, [source]) if is_own else source


def _pairs(mapping: Any) -> Any:
    return [(key, mapping[key]) for key in mapping]


@intrinsic(collections.defaultdict)
def default_dict(factory: Any = None, source: Any = (), /, **named: Any) -> Ref:
    if not (factory is None or calls.call(callable, [factory])):
        raise TypeError("first argument must be callable or None")
    made = trace.new(collections.defaultdict, _entries(source, named))
    made.factory = factory
    return made


getter(collections.defaultdict, "default_factory")(intrinsic()(namespaces.default_factory))


@method(dict)
def fromkeys(cls: Any, iterable: Any, value: Any = None) -> Any:
    made = cls()
    for key in tuple(iterable):
        made[key] = value
    return made


def _view(cls: type, mapping: Ref, entry: Callable[[Ref, Any], Any]) -> View:
    holder = namespaces.payload(mapping)
    lifting.require_followed(holder)  # here, where the real method can still be called instead
    cls = _ORDERED_VIEWS[cls] if holder.cls is collections.OrderedDict else cls
    return View(cls, holder, lambda: namespaces.keys(holder), functools.partial(entry, holder))


@method(dict, native=True)
def keys(self: Ref) -> View:
    return _view(KEYS, self, lambda holder, key: namespaces.shown(key))


@method(dict, native=True)
def values(self: Ref) -> View:
    return _view(VALUES, self, namespaces.lookup)


@method(dict, native=True)
def items(self: Ref) -> View:
    return _view(
        ITEMS, self, lambda holder, key: (namespaces.shown(key), namespaces.lookup(holder, key))
    )


@method(KEYS, "__contains__", native=True)
def has_key(self: Any, key: Any) -> Any:
    if not isinstance(self, View):
        return callbacks.call_back(operator.contains, [self, key], {}, effect=Effect.ORDERED)
    return flow.each_option(lambda one: namespaces.key_of(one) in self.keys(), key)


@method(dict, "copy", "__copy__", native=True)
def copy_dict(self: Ref) -> Ref:
    if is_dict(self) and self.cls is not payloads.DictPayload:
        made = namespaces.new_like(self, dict(lifting.contents(self)))
        if self in trace.unordered:
            trace.unordered[made] = set(trace.unordered[self])
        return made
    return dict_(self)


@method(dict, "update", "__init__", native=True)
def update(self: Ref, source: Any = (), /, **named: Any) -> None:
    if issubclass(attributes.class_of(self), collections.OrderedDict):
        source = _by_subscript(source)
    if read_ahead.may_read(source, self):
        iteration.iterate(source, lambda pair: update(self, (pair,)))
        source = ()
    holder, more = namespaces.payload(self), _entries(source, named)
    lifting.write(holder, lifting.contents(holder) | more)


@method(dict)
def get(self: Any, key: Any, default: Any = None, /) -> Any:
    return self[key] if key in self else default  # noqa: SIM401


@method(dict)
def setdefault(self: Any, key: Any, default: Any = None) -> Any:
    if key not in self:
        self[key] = default
    return self[key]


@method(dict, "__delitem__", native=True)
def delete_key(self: Ref, key: Any) -> None:
    holder, stored = namespaces.payload(self), namespaces.key_of(key)
    flow.branch(namespaces.has(holder, stored), lambda: None, lambda: fail(KeyError, key))
    namespaces.remove(holder, stored)


@method(dict, "pop")
def pop_key(self: Any, key: Any, default: Any = NOTHING) -> Any:
    if key not in self:
        if default is NOTHING:
            raise KeyError(key)
        return default
    value = self[key]
    del self[key]
    return value


@method(dict, "popitem")
def pop_last_item(self: Any) -> Any:
    return popitem(self)


@method(collections.OrderedDict)
def popitem(self: Any, last: bool = True) -> Any:
    if not self:
        raise KeyError("popitem(): dictionary is empty")
    key = tuple(self)[-1 if last else 0]
    return key, self.pop(key)


@method(dict, native=True)
def move_to_end(self: Ref, key: Any, last: bool = True) -> None:
    stored, held = namespaces.key_of(key), dict(lifting.contents(self))
    if stored not in namespaces.keys(self):
        fail(KeyError, key)
    moved = {stored: held.pop(stored)}
    flow.branch(
        calls.call(bool, [last]),
        lambda: lifting.write(self, held | moved),
        lambda: lifting.write(self, moved | held),
    )


@method(dict, "clear", native=True)
def clear_dict(self: Ref) -> None:
    holder = namespaces.payload(self)
    if holder is self:
        return lifting.write(self, {})
    for key in namespaces.keys(holder):
        namespaces.remove(holder, key)


@method(dict, "__or__")
def merge_dicts(self: Any, other: Any) -> Any:
    if not isinstance(other, dict):
        return NotImplemented
    merged = self.copy()
    merged.update(other)
    return merged


@method(dict, "__ror__")
def merge_into_other(self: Any, other: Any) -> Any:
    if not isinstance(other, dict):
        return NotImplemented
    merged = self.copy()
    merged.clear()
    merged.update(other)
    merged.update(self)
    return merged


@method(dict, "__ior__")
def merge_into_dict(self: Any, other: Any) -> Any:
    self.update(other)
    return self


for _name, _reading in (("keys", keys), ("values", values), ("items", items)):
    method(types.MappingProxyType, _name, native=True)(_reading)
method(types.MappingProxyType)(get)


@method(types.MappingProxyType, "copy", native=True)
def copy_shown(self: Ref) -> Any:
    """The copy is of the class of the mapping that it shows."""
    if self.origin is None:
        return dict_(self)
    shown = lifting.lift(trace.signature.step(self.origin, "apply", payloads.shown_by))
    return calls.method(shown, "copy")


_may_read: Any = intrinsic()(read_ahead.may_read)


@implements(collections._count_elements)  # type: ignore[attr-defined]
def count_elements(mapping: Any, iterable: Any) -> None:
    for element in iterable if _may_read(iterable, mapping) else tuple(iterable):
        mapping[element] = mapping.get(element, 0) + 1
