"""Lists, tuples, dicts and sets."""

from __future__ import annotations

import collections
import dataclasses
from typing import Any

from srcad.library import tools
from srcad.library.tools import implements, intrinsic, method
from srcad.library.tools.interpreter import (
    callbacks,
    dynamic_lists,
    lifting,
    refuse_for_good,
    specialising,
    trace,
)
from srcad.library.tools.ir import Effect
from srcad.library.tools.semantics import arrays, attributes, calls, iteration, subscripts
from srcad.library.tools.values import DynamicList, Items, Ref, is_dict, is_static, same_tuple

NOTHING = ...  # an argument that was not given


@intrinsic(list)
def list_(iterable: Any = ()) -> Any:
    return iteration.to_list(callbacks.typed(iterable))


@intrinsic(tuple)
def tuple_(iterable: Any = ()) -> Any:
    return tuple(iteration.unpack(callbacks.typed(iterable), "the length of a tuple"))


@intrinsic(frozenset)
def frozen_set(iterable: Any = ()) -> Any:
    return frozenset(specialising.static(tuple_(iterable), "a set's member"))


@implements(set)
def set_(iterable: Any = ()) -> Set:
    return Set(frozenset(iterable))


class Set:
    """A mutable set of constants."""

    def __init__(self, members: frozenset[Any]) -> None:
        self.members = members

    def add(self, item: Any) -> None:
        self.update((item,))

    def update(self, items: Any) -> None:
        self.members |= frozenset(items)

    def discard(self, item: Any) -> None:
        self.members -= frozenset((item,))

    def remove(self, item: Any) -> None:
        if item not in self:
            raise KeyError(item)
        self.discard(item)

    def __contains__(self, item: Any) -> bool:
        return item in self.members

    def __len__(self) -> int:
        return len(self.members)

    def __iter__(self) -> Any:
        return iter(self.members)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (Set, frozenset)) and self.members == frozenset(other)

    def __le__(self, other: Any) -> bool:
        return self.members <= frozenset(other)

    def __ge__(self, other: Any) -> bool:
        return self.members >= frozenset(other)

    def __or__(self, other: Any) -> Set:
        return Set(self.members | frozenset(other))

    def __and__(self, other: Any) -> Set:
        return Set(self.members & frozenset(other))

    def __sub__(self, other: Any) -> Set:
        return Set(self.members - frozenset(other))

    def __rsub__(self, other: Any) -> Set:
        return Set(frozenset(other) - self.members)

    __ror__ = union = __or__
    __rand__ = intersection = __and__
    difference = __sub__

    def __getattr__(self, name: str) -> Any:
        tools.refuse(f"`set.{name}` is not supported", "Use a dict or a boolean array.")


@method(frozenset, "add", "update", "discard", "remove", "pop", "clear", native=True)
def _change_set(*args: Any) -> None:
    refuse_for_good(
        "cannot change a set that comes from outside the function", "Change a `set(...)` of it."
    )


@method(list, native=True)
def append(self: Any, item: Any) -> None:
    if isinstance(self, DynamicList):
        dynamic_lists.append(self, item)
    elif _is_log(self):
        trace.appended.add(self)
        kept = callbacks.call_back(list.append, [self, item], {}, effect=Effect.ORDERED)
        kept.op.primitive = dataclasses.replace(kept.op.primitive, keeps_operands=True)
    else:
        trace.write(self, (*lifting.contents(self), item))


def _is_log(items: Ref) -> bool:
    """An outside list that is only appended to is never read, so its growth recompiles nothing."""
    unread = items not in trace.heap and items not in trace.initial_contents
    return items.origin is not None and unread and items.origin.path not in trace.hints.static


@intrinsic()
def _pop_last(items: Any) -> Any:
    if isinstance(items, DynamicList):
        return dynamic_lists.pop(items)
    held = list(lifting.contents(items))
    last = held.pop()
    trace.write(items, tuple(held))
    return lifting.resolved(last)


@method(list)
def extend(self: Any, iterable: Any) -> None:
    for item in self.copy() if iterable is self else iterable:
        self.append(item)


@method(list, "pop", "__delitem__")
def pop(self: Any, index: Any = -1) -> Any:
    if isinstance(index, slice):
        for k in sorted(range(len(self))[index], reverse=True):
            self.pop(k)
        return None
    item = self[index]
    for k in _positions(index + len(self) if index < 0 else index, len(self) - 1):
        self[k] = self[k + 1]
    _pop_last(self)
    return item


@intrinsic()
def _positions(*bounds: Any) -> Any:
    """A range, unrolled if it is constant so that the list can stay static."""
    return tuple(range(*bounds)) if is_static(bounds) else calls.call(range, bounds)


@method(list)
def insert(self: Any, index: Any, item: Any) -> None:
    at = min(max(index + len(self) if index < 0 else index, 0), len(self))
    self.append(item)
    for k in _positions(len(self) - 1, at, -1):
        self[k] = self[k - 1]
    self[at] = item


@method(list)
def clear(self: Any) -> None:
    for _ in _positions(len(self)):
        _pop_last(self)


@method(list, "copy")
def copy_list(self: Any) -> Any:
    return list(self)


def _refill(items: Any, new: Any) -> None:
    for k, item in enumerate(new):
        items[k] = item


@method(list)
def reverse(self: Any) -> None:
    _refill(self, list(reversed(self)))


@method(list)
def sort(self: Any, *, key: Any = None, reverse: bool = False) -> None:
    _refill(self, sorted(self, key=key, reverse=reverse))


@method(tuple)
@method(list)
def index(self: Any, value: Any) -> Any:
    for k, item in enumerate(self):
        if item == value:
            return k
    raise ValueError("the value is not in the sequence")


@method(tuple)
@method(list)
def count(self: Any, value: Any) -> Any:
    return sum(1 for item in self if item == value)


@method(list)
def remove(self: Any, value: Any) -> None:
    self.pop(self.index(value))


@method(list, "__add__")
def add_lists(self: Any, other: Any) -> Any:
    if not isinstance(other, list):
        return NotImplemented
    joined = list(self)
    joined.extend(other)
    return joined


@method(list, "__iadd__")
def add_to_list(self: Any, other: Any) -> Any:
    self.extend(other)
    return self


@method(list, "__mul__", "__rmul__")
def repeat_list(self: Any, times: Any) -> Any:
    return [item for _ in range(times) for item in self]


@method(list, "__imul__")
def repeat_in_place(self: Any, times: Any) -> Any:
    repeated = self * times
    self.clear()
    self.extend(repeated)
    return self


@method(tuple, "__add__", native=True)
def add_tuples(self: Any, other: Any) -> Any:
    return (*self, *other) if isinstance(other, tuple) else NotImplemented


@method(tuple, "__mul__", "__rmul__", native=True)
def repeat_tuple(self: Any, times: Any) -> Any:
    return tuple(self) * specialising.static(arrays.integer(times), "the length of a tuple")


@method(tuple, "_replace", native=True)
def replace_fields(self: Any, **changes: Any) -> Any:
    if unknown := changes.keys() - set(self._fields):
        raise ValueError(f"Got unexpected field names: {sorted(unknown)}")
    return same_tuple(self, [changes.get(name, item) for name, item in zip(self._fields, self)])


@method(tuple, "_asdict", native=True)
def fields_as_dict(self: Any) -> Any:
    return trace.new(dict, dict(zip(self._fields, self)))


def _entries(source: Any, named: dict[str, Any]) -> dict[Any, Any]:
    if is_dict(source):
        return attributes.dict_entries(source) | named
    pairs = (
        iteration.unpack(pair) for pair in iteration.unpack(source, "the number of a dict's keys")
    )
    return {subscripts.dict_key(key): value for key, value in pairs} | named


@intrinsic(dict)
def dict_(source: Any = (), /, **named: Any) -> Ref:
    return trace.new(dict, _entries(source, named))


@intrinsic(collections.OrderedDict)
def ordered_dict(source: Any = (), /, **named: Any) -> Ref:
    return trace.new(collections.OrderedDict, _entries(source, named))


@intrinsic(collections.defaultdict)
def default_dict(factory: Any, source: Any = (), /, **named: Any) -> Ref:
    made = trace.new(collections.defaultdict, _entries(source, named))
    trace.factories[made] = factory
    return made


@method(dict, native=True)
def keys(self: Ref) -> Any:
    return tuple(attributes.dict_keys(self))


@method(dict, native=True)
def values(self: Ref) -> Any:
    return _view(self, lambda key, value: value)


@method(dict, native=True)
def items(self: Ref) -> Any:
    return _view(self, lambda key, value: (key, value))


def _view(mapping: Ref, entry: Any) -> Items:
    """Each value is read when a loop gets to it, since the loop may have replaced it by then."""
    names = attributes.dict_keys(mapping)
    return Items(len(names), lambda k: entry(names[k], subscripts.get(mapping, names[k])), True)


@method(dict, "copy", native=True)
def copy_dict(self: Ref) -> Ref:
    return trace.new(dict, dict(lifting.contents(self)))


@method(dict, native=True)
def update(self: Ref, source: Any = (), /, **named: Any) -> None:
    trace.write(self, lifting.contents(self) | _entries(source, named))


@method(dict)
def get(self: Any, key: Any, default: Any = None) -> Any:
    return self[key] if key in self else default  # noqa: SIM401


@method(dict)
def setdefault(self: Any, key: Any, default: Any = None) -> Any:
    if key not in self:
        self[key] = default
    return self[key]


@method(dict, "__delitem__", native=True)
def delete_key(self: Ref, key: Any) -> None:
    entries = dict(lifting.contents(self))
    del entries[subscripts.dict_key(key)]
    trace.write(self, entries)


@method(dict, "pop")
def pop_key(self: Any, key: Any, default: Any = NOTHING) -> Any:
    if key not in self and default is not NOTHING:
        return default
    value = self[key]
    del self[key]
    return value


@method(dict, "clear", native=True)
def clear_dict(self: Ref) -> None:
    trace.write(self, {})


@method(dict, "__or__")
def merge_dicts(self: Any, other: Any) -> Any:
    return {**self, **other}


@method(dict, "__ior__")
def merge_into_dict(self: Any, other: Any) -> Any:
    self.update(other)
    return self


@implements(collections.deque)
def deque(iterable: Any = (), maxlen: Any = None) -> Deque:
    made = Deque(maxlen)
    made.extend(iterable)
    return made


class Deque:
    """A `collections.deque` kept in a list, so that its left end is slow if it is long."""

    def __init__(self, maxlen: Any) -> None:
        self.items: list[Any] = []
        self.maxlen = maxlen

    def append(self, item: Any) -> None:
        self.items.append(item)
        if self.maxlen is not None and len(self.items) > self.maxlen:
            self.items.pop(0)

    def appendleft(self, item: Any) -> None:
        self.items.insert(0, item)
        if self.maxlen is not None and len(self.items) > self.maxlen:
            self.items.pop()

    def extend(self, iterable: Any) -> None:
        for item in iterable:
            self.append(item)

    def pop(self) -> Any:
        return self.items.pop()

    def popleft(self) -> Any:
        return self.items.pop(0)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        return self.items[index]

    def __setitem__(self, index: Any, item: Any) -> None:
        self.items[index] = item

    def __getattr__(self, name: str) -> Any:
        tools.refuse(f"`deque.{name}` is not supported", "Use a list.")
