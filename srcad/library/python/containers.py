"""Lists, tuples and deques."""

from __future__ import annotations

import collections
import collections.abc
import dataclasses
import heapq
import operator
from typing import Any

from srcad.library import tools
from srcad.library.tools import implements, intrinsic, method
from srcad.library.tools.interpreter import (
    callbacks,
    dynamic_lists,
    lifting,
    registry,
    specialising,
    trace,
)
from srcad.library.tools.ir import Effect
from srcad.library.tools.semantics import (
    arrays,
    calls,
    instances,
    iteration,
    namespaces,
    operators,
    stepping,
    subscripts,
)
from srcad.library.tools.values import Changes, DynamicList, Ref, is_instance, is_static, same_tuple

same_item = operators.same_item


@intrinsic(list)
def list_(iterable: Any = ()) -> Any:
    return iteration.to_list(callbacks.typed(iterable))


@intrinsic(tuple)
def tuple_(iterable: Any = ()) -> Any:
    if type(iterable) is tuple:
        return iterable
    return tuple(iteration.unpack(callbacks.typed(iterable), "the length of a tuple"))


@method(list, "__init__")
def initialise_list(self: Any, iterable: Any = ()) -> None:
    self.clear()
    self.extend(iterable)


@method(list, native=True)
def append(self: Any, item: Any) -> None:
    if isinstance(self, DynamicList):
        dynamic_lists.append(self, item)
    elif _is_log(self):
        trace.appended.add(self)
        kept = callbacks.call_back(list.append, [self, item], {}, effect=Effect.ORDERED)
        kept.op.primitive = dataclasses.replace(kept.op.primitive, keeps_operands=True)
        trace.log_entries.add(kept.op)
    else:
        lifting.write(self, (*lifting.contents(self), item))


def _is_log(items: Ref) -> bool:
    """An outside list that is only appended to is never read, so its growth recompiles nothing."""
    if any((items, loop) in trace.read_in_loops for loop in trace.loops):
        return False
    unread = items.cls is list and items not in trace.heap and items not in trace.initial_contents
    return items.origin is not None and unread and items.origin.path not in trace.hints.static


@intrinsic()
def _pop_last(items: Any) -> Any:
    if isinstance(items, DynamicList):
        return dynamic_lists.pop(items)
    held = list(lifting.contents(items))
    last = held.pop()
    lifting.write(items, tuple(held))
    return lifting.resolved(last)


@method(list)
def extend(self: Any, iterable: Any) -> None:
    for item in self.copy() if iterable is self else iterable:
        self.append(item)


@method(list, "__delitem__")
def delete_items(self: Any, index: Any) -> None:
    if isinstance(index, slice):
        for k in sorted(range(len(self))[index], reverse=True):
            self.pop(k)
    else:
        self.pop(index)


@method(list)
def pop(self: Any, index: Any = -1) -> Any:
    index = operator.index(index)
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
    index = operator.index(index)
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
    if key is None:
        return _refill(self, sorted(self, reverse=reverse))
    items = self.copy()
    self.clear()  # as `key` sees it
    try:
        _refill(items, sorted(items, key=key, reverse=reverse))
    finally:
        self.extend(items)


@method(tuple)
@method(list)
def index(self: Any, value: Any, start: Any = 0, stop: Any = None) -> Any:
    first = start + len(self) if start < 0 else start
    end = stop + len(self) if stop is not None and stop < 0 else stop
    for k, item in enumerate(self):
        if (first <= 0 or k >= first) and (end is None or k < end) and same_item(item, value):
            return k
    raise ValueError("the value is not in the sequence")


@method(tuple)
@method(list)
def count(self: Any, value: Any) -> Any:
    return sum(1 for item in self if same_item(item, value))


@method(list)
def remove(self: Any, value: Any) -> None:
    self.pop(self.index(value))


@intrinsic()
def own_items(items: Any) -> Any:
    """Those that a list holds, whatever its subclass's `__iter__` says."""
    return namespaces.payload(items)


@method(list, "__add__")
def add_lists(self: Any, other: Any) -> Any:
    if not isinstance(other, list):
        return NotImplemented
    joined = list(self)
    joined.extend(own_items(other))
    return joined


@method(list, "__iadd__")
def add_to_list(self: Any, other: Any) -> Any:
    self.extend(other)
    return self


@method(list, "__mul__", "__rmul__")
def repeat_list(self: Any, times: Any) -> Any:
    if not hasattr(times, "__index__"):
        return NotImplemented
    if _is_placeholder(self):
        return _repeated_placeholder(self[0], times)
    return [item for _ in range(times) for item in self]


@intrinsic()
def _is_placeholder(items: Any) -> bool:
    """`[None]` or a list of one text, whose repetition had best stay known while compiling."""
    held = trace.heap.get(items) if isinstance(items, Ref) and not trace.loops else None
    return isinstance(held, tuple) and len(held) == 1 and isinstance(held[0], str | None)


@intrinsic()
def _repeated_placeholder(item: Any, times: Any) -> Any:
    return trace.new(list, (item,) * specialising.static(arrays.integer(times), "a list's length"))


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
    if is_instance(times) and not hasattr(times.cls, "__index__"):
        return NotImplemented
    return tuple(self) * specialising.static(arrays.integer(times), "the length of a tuple")


@method(tuple, "_replace", native=True)
def replace_fields(self: Any, **changes: Any) -> Any:
    if unknown := changes.keys() - set(self._fields):
        raise ValueError(f"Got unexpected field names: {sorted(unknown)}")
    items = [changes.get(name, item) for name, item in zip(self._fields, self)]
    if lifting.is_platform(type(self)._make.__func__):
        return same_tuple(self, items)
    return calls.method(self, "_make", iteration.iterator_of(tuple(items)))


@method(tuple, "_asdict", native=True)
def fields_as_dict(self: Any) -> Any:
    return trace.new(dict, dict(zip(self._fields, self)))


@intrinsic(tuple.__new__)
def new_tuple(cls: type, iterable: Any = ()) -> Any:
    return instances.allocate(cls, [iterable])


@implements(collections.abc.Sequence.__iter__)
def each_item(self: Any) -> Any:
    """The original runs until an IndexError, which as a rule comes at its length."""
    if not _ends_at_its_length(self):
        yield from stepping.by_index(self)
        return
    count = len(self)
    for k in _positions(count):
        yield self[k]
        if len(self) != count:
            raise tools.UnsupportedError(iteration.RESIZED)


@intrinsic()
def _ends_at_its_length(sequence: Any) -> bool:
    return iteration.ends_at_its_length(iteration.by_position(sequence))


@implements(heapq.nlargest)
def nlargest(n: Any, iterable: Any, key: Any = None) -> Any:
    if tools.is_constant(n) and n <= 0:
        return []
    items = list(iterable)
    if tools.is_constant(n) and n == 1 and _are_objects(items) and items:
        return [max(items, key=key)]  # which asks `>`, where a sort asks `<`
    return sorted(items, key=key, reverse=True)[: max(n, 0)]


@intrinsic()
def _are_objects(items: Any) -> bool:
    if isinstance(items, DynamicList):
        return len(items.columns) > 1
    held = trace.heap.get(items)
    return isinstance(held, tuple) and any(is_instance(v) or isinstance(v, tuple) for v in held)


@implements(heapq.nsmallest)
def nsmallest(n: Any, iterable: Any, key: Any = None) -> Any:
    if tools.is_constant(n) and n <= 0:
        return []
    return sorted(iterable, key=key)[: max(n, 0)]


@implements(collections.deque)
def deque(iterable: Any = (), maxlen: Any = None) -> Deque:
    made = Deque(maxlen)
    made.extend(iterable)
    return made


@intrinsic()
def _watched_iterator(items: Any, changes: Any) -> Any:
    source = iteration.indexable(items)
    counter = Changes(items, lambda: subscripts.get(changes, 0), "deque mutated during iteration")
    return iteration.new_iterator(dataclasses.replace(source, lists=(counter,)))


@registry.stands_for(collections.deque)
class Deque:
    """A `collections.deque` kept in a list, so that its left end is slow if it is long."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, maxlen: Any) -> None:
        if maxlen is not None and maxlen < 0:
            raise ValueError("maxlen must be non-negative")
        self._items: list[Any] = []
        self._changes = [0]  # in a list, since an object in a growing list cannot be assigned to
        self._maxlen = maxlen

    @property
    def maxlen(self) -> Any:
        return self._maxlen

    def _to_change(self) -> Any:
        self._changes[0] += 1
        return self._items

    def append(self, item: Any) -> None:
        self._to_change().append(item)
        if self.maxlen is not None and len(self._items) > self.maxlen:
            self._items.pop(0)

    def appendleft(self, item: Any) -> None:
        self._to_change().insert(0, item)
        if self.maxlen is not None and len(self._items) > self.maxlen:
            self._items.pop()

    def extend(self, iterable: Any) -> None:
        for item in self._items.copy() if iterable is self else iterable:
            self.append(item)

    def extendleft(self, iterable: Any) -> None:
        for item in self._items.copy() if iterable is self else iterable:
            self.appendleft(item)

    def insert(self, index: Any, item: Any) -> None:
        if self.maxlen is not None and len(self._items) >= self.maxlen:
            raise IndexError("deque already at its maximum size")
        self._to_change().insert(index, item)

    def pop(self) -> Any:
        return self._to_change().pop()

    def popleft(self) -> Any:
        return self._to_change().pop(0)

    def rotate(self, n: Any = 1) -> None:
        if len(self._items) > 1:
            cut = -n % len(self._items)
            _refill(self._to_change(), self._items[cut:] + self._items[:cut])

    def copy(self) -> Any:
        return collections.deque(self._items, self.maxlen)

    __copy__ = copy

    def __reduce__(self) -> Any:
        return collections.deque, (self._items, self.maxlen)

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Any:
        return _watched_iterator(self._items, self._changes)

    def __getitem__(self, index: Any) -> Any:
        return self._items[operator.index(index)]

    def __setitem__(self, index: Any, item: Any) -> None:
        self._items[operator.index(index)] = item

    def __delitem__(self, index: Any) -> None:
        del self._to_change()[operator.index(index)]

    def __eq__(self, other: Any) -> Any:
        return (
            self._items == list(other) if isinstance(other, collections.deque) else NotImplemented
        )

    def __iadd__(self, other: Any) -> Any:
        self.extend(other)
        return self

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, collections.deque):
            return NotImplemented
        return self.copy().__iadd__(other)

    def __mul__(self, times: Any) -> Any:
        return collections.deque(self._items * times, self.maxlen)

    __rmul__ = __mul__

    def __imul__(self, times: Any) -> Any:
        repeated = list(self * times)
        self._to_change().clear()
        self._items.extend(repeated)
        return self

    def __getattr__(self, name: str) -> Any:
        if name in ("clear", "remove", "reverse"):
            return lambda *args: getattr(self._to_change(), name)(*args)
        if name in ("count", "index"):
            return getattr(self._items, name)
        if hasattr(collections.deque, name) and name != "__dict__":
            tools.refuse(f"`deque.{name}` is not supported", "Use a list.")
        raise AttributeError(f"'collections.deque' object has no attribute '{name}'")
