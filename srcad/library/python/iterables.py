"""Builtins that make iterables, measure them or step through them."""

from __future__ import annotations

import collections
import dataclasses
import enum
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from srcad.library.tools import UnsupportedError, intrinsic, method
from srcad.library.tools import values as abstract
from srcad.library.tools.interpreter import (
    callbacks,
    lifting,
    refuse,
    registry,
    showing,
    specialising,
    trace,
    unwinding,
)
from srcad.library.tools.ir import INT, Effect, as_value, ops
from srcad.library.tools.semantics import (
    arrays,
    attributes,
    calls,
    iteration,
    operators,
    read_ahead,
    stepping,
    user_calls,
)
from srcad.library.tools.values import (
    Host,
    Items,
    Range,
    is_instance,
    is_numeric,
    is_object,
    is_static,
    plain,
)


class _Absence(enum.Enum):
    NOTHING = enum.auto()


NOTHING = _Absence.NOTHING  # an argument that was not given
FOREVER = 2**62
COPIED = "is copied"
_CLOSED = abstract.Poison("cannot follow a generator that has been closed", "Make another.")
_MAPPINGS: list[Any] = [{}, collections.OrderedDict()]
_VIEWS = [view for one in _MAPPINGS for view in (one.keys(), one.values(), one.items())]
_SEQUENCES: list[Any] = [(), [], b"", range(0), np.zeros(0), collections.deque()]
_SAMPLES = {type(one): one for one in (*_SEQUENCES, *_MAPPINGS, *_VIEWS, frozenset[Any]())}


@intrinsic(len)
def len_(obj: Any) -> Any:
    obj = callbacks.typed(obj)
    may_have_own = isinstance(obj, abstract.Thrown) or attributes.is_followed(obj)
    if is_instance(obj) or (may_have_own and attributes.special(obj, "__len__")):
        count = arrays.integer(calls.call(calls.special_method(obj, "__len__", "has no len()"), []))
        if not lifting.is_platform(attributes.kind_of(obj)):
            unwinding.require(as_value(count) >= 0, ValueError, "__len__() should return >= 0")
        return count
    if isinstance(obj, Host) or is_object(obj):
        is_text = attributes.class_of(obj) is str
        return showing.asked(len, obj, INT, Effect.PURE if is_text else Effect.ORDERED)
    if (
        isinstance(obj, abstract.Iterator)
        or (isinstance(obj, Range) and obj.state is not None)
        or (is_numeric(obj) and not as_value(obj).ndim)
        or obj is None
    ):
        raise TypeError(f"object of type '{attributes.class_of(obj).__name__}' has no len()")
    if isinstance(obj, str):
        return callbacks.evaluate(len, [obj], {})
    return len(obj) if is_static(obj) or isinstance(obj, tuple) else iteration.indexable(obj).length


@intrinsic(range)
def range_(*args: Any) -> Any:
    bounds = [arrays.integer(arg) for arg in args]
    if is_static(tuple(bounds)) or not 0 < len(bounds) < 4:
        return range(*bounds)
    start, stop, step = [0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1][:3]
    unwinding.require(ops.apply("not_equal", step, 0), ValueError, "range() step must not be zero")
    return Range(start, stop, step)


@intrinsic(slice)
def slice_(*args: Any) -> slice:
    return slice(*args)


def _runs_once(value: Any) -> bool:
    """Whether its items can only be had in order, each when it is asked for."""
    return _is_generator(value) or stepping.is_stepped(value)


def _is_generator(value: Any) -> bool:
    return isinstance(value, abstract.Iterator) and not isinstance(value.source, Items)


def _opened(iterable: Any) -> Any:
    """An object's own iterator, which `enumerate` and `zip` ask for at once."""
    iterable = callbacks.typed(iterable)
    return iteration.iterator_of(iterable) if is_instance(iterable) else iterable


@intrinsic(enumerate)
def enumerate_(iterable: Any, start: Any = 0) -> Any:
    if (trace.site(), COPIED) in trace.hints.observed:
        with trace.within(COPIED):
            return calls.call(_Enumerate, [iterable, arrays.integer(start)])
    if _runs_once(iterable := _opened(iterable)):
        return calls.call(_counting, [iterable, arrays.integer(start)])
    return iteration.new_iterator(_numbered(iteration.indexable(iterable), arrays.integer(start)))


def _numbered(items: Items, first: Any) -> Items:
    return Items(
        items.length,
        lambda k: (plain(as_value(k) + first), items.at(k)),
        items.is_static,
        items.lists,
        lambda: _numbered(iteration.snapshot(items), first),
    )


def _counting(iterable: Any, number: Any) -> Iterator[Any]:
    for item in iterable:
        yield number, item
        number += 1


@intrinsic(zip)
def zip_(*iterables: Any, strict: bool = False) -> Any:
    iterables = _for_each(_opened, iterables)
    generators = [k for k, iterable in enumerate(iterables) if _is_generator(iterable)]
    if not generators and not any(map(stepping.is_stepped, iterables)):
        return _zip_by_position(iterables, strict) if iterables else iter_(())
    first = generators[0] if generators else 0
    iterables = _for_each(lambda it: it if it is iterables[first] else _ahead(it), iterables, "run")
    before, driver, after = iterables[:first], iterables[first], iterables[first + 1 :]
    if strict or any(map(stepping.is_stepped, (*before, *after))):
        before = _for_each(iteration.iterator_of, before, "before")
        after = _for_each(iteration.iterator_of, after, "after")
        return calls.call(_zip_in_steps, [before, driver, after, strict])
    heads, tails = _side_by_side(before), _side_by_side(after, "after")
    checks = [abstract.Intrinsic(iteration.length_check(rows)) for rows in (heads, tails)]
    return calls.call(_zip_with_generator, [heads, driver, tails, *checks])


def _for_each(action: Any, iterables: Any, label: Any = "") -> tuple[Any, ...]:
    results = []
    for k, iterable in enumerate(iterables):
        with trace.within((label, k)):
            results.append(action(iterable))
    return tuple(results)


def _ahead(iterable: Any) -> Any:
    return read_ahead.items_of(iterable) if _is_generator(iterable) else iterable


def _zip_in_steps(before: Any, driver: Any, after: Any, strict: bool) -> Iterator[Any]:
    head = _next_of_each(before, strict)
    if head is not None:
        for item in driver:
            tail = _next_of_each(after, strict)
            if tail is None:
                if strict:
                    raise ValueError("zip() arguments differ in length")
                return
            yield (*head, item, *tail)
            head = _next_of_each(before, strict)
            if head is None:
                if strict:
                    _require_no_more(driver)
                break
        else:
            if strict and before:
                raise ValueError("zip() arguments differ in length")
    elif strict:
        _require_no_more(driver)
    if strict:
        for iterator in after:
            _require_no_more(iterator)


def _next_of_each(iterators: Any, strict: bool) -> Any:
    """None if one of them has ended."""
    if not iterators:
        return ()
    try:
        first = next(iterators[0])
    except StopIteration:
        for other in iterators[1:] if strict else ():
            _require_no_more(other)
        return None
    others = _next_of_each(iterators[1:], strict)
    if others is None and strict:
        raise ValueError("zip() arguments differ in length")
    return None if others is None else (first, *others)


def _require_no_more(iterator: Any) -> None:
    for _ in iterator:
        raise ValueError("zip() arguments differ in length")


def _zip_by_position(iterables: Any, strict: bool) -> Any:
    sources = _for_each(iteration.indexable, iterables, ("", "items"))
    rows, agree = _side_by_side(sources), as_value(True)
    for other in sources[1:] if strict else ():
        agree = agree & ops.apply("equal", sources[0].length, other.length)
    if plain(agree) is True:
        return iteration.new_iterator(rows)
    if plain(agree) is not False and not unwinding.can_catch(ValueError):
        if trace.hints.is_final or "rule" in trace.path:
            ops.require(agree, ValueError, "zip() arguments differ in length")
            return iteration.new_iterator(rows)
        if (check := specialising.assumption()) is not None:
            check(agree)
            return iteration.new_iterator(rows)
    with trace.within("strict"):
        return calls.call(_checked_at_the_end, [rows, plain(agree)])


def _checked_at_the_end(rows: Any, agree: Any) -> Iterator[Any]:
    yield from rows
    if not agree:
        raise ValueError("zip() arguments differ in length")


def _side_by_side(iterables: Any, label: str = "") -> Items:
    sources = _for_each(iteration.indexable, iterables, (label, "items"))
    length = as_value(sources[0].length if sources else FOREVER)
    for other in sources[1:]:
        length = ops.apply("minimum", length, other.length)
    unrolled = any(source.is_static for source in sources)
    lists = tuple(one for source in sources for one in source.lists)

    def snapshot() -> Items:
        return _side_by_side(_for_each(iteration.snapshot, sources, "snapshot"))

    return Items(
        plain(length), lambda k: tuple(s.at(k) for s in sources), unrolled, lists, snapshot
    )


def _zip_with_generator(
    before: Any, generator: Any, after: Any, check_before: Any, check_after: Any
) -> Iterator[Any]:
    """The generator drives the loop, and runs exactly as far as Python would run it."""
    k = 0
    if len(before):
        for item in generator:
            if k >= len(after):
                check_after()
                break
            yield (*before[k], item, *after[k])
            k += 1
            if k >= len(before):
                check_before()
                break
    else:
        check_before()


def _of_real_class(made: Any, maker: Callable[[Any], Any], iterable: Any) -> Any:
    """Python has a class of iterator for each kind of container."""
    sample = iterable if type(iterable) is str else _SAMPLES.get(attributes.class_of(iterable))
    if sample is None or not isinstance(made, abstract.Iterator) or type(iterable) is Items:
        return made
    return dataclasses.replace(made, real_class=type(maker(sample)))


@intrinsic(reversed)
def reversed_(sequence: Any) -> Any:
    return _of_real_class(_backwards(sequence), reversed, sequence)


def _backwards(sequence: Any) -> Any:
    if isinstance(sequence, range | Range):
        count = iteration.indexable(sequence).length
        last = plain((as_value(count) - 1) * sequence.step + sequence.start)
        backwards = plain(-as_value(sequence.step))
        stop = plain(as_value(sequence.start) + backwards)
        if trace.site() in trace.hints.stepped:
            return iteration.new_iterator(iteration.indexable(Range(last, stop, backwards)))
        return Range(last, stop, backwards, trace.new(object, {}))
    if (own := attributes.special(sequence, "__reversed__")) is not None:
        return calls.call(own, [])
    cls = attributes.class_of(sequence)
    lacks_positions = is_instance(sequence) and not hasattr(cls, "__getitem__")
    if lacks_positions or isinstance(sequence, abstract.Iterator | frozenset):
        raise TypeError(f"'{cls.__name__}' object is not reversible")
    items = (iteration.by_position if is_instance(sequence) else iteration.indexable)(sequence)

    def at(k: Any) -> Any:
        position = as_value(items.length) - 1 - k
        if abstract.is_list(sequence):
            is_inside = position < iteration.indexable(sequence).length
            ops.require(is_inside, UnsupportedError, iteration.RESIZED)
        return items.at(plain(position))

    read = abstract.Changes(sequence, lambda: 0)  # whose length may change
    return iteration.new_iterator(Items(items.length, at, items.is_static, (read,)))


@intrinsic(iter)
def iter_(iterable: Any, sentinel: Any = NOTHING) -> Any:
    if sentinel is not NOTHING:
        return calls.call(_Calls, [iterable, sentinel])
    iterable = callbacks.typed(iterable)
    return _of_real_class(iteration.iterator_of(iterable), iter, iterable)


_same_item = operators.same_item


class Stepped:
    def __iter__(self) -> Any:
        return self


@registry.stands_for(enumerate)
class _Enumerate(Stepped):
    """One that is copied. The copy draws on the same iterator, and counts for itself."""

    def __init__(self, iterable: Any, number: Any) -> None:
        self._items, self._number = iter(iterable), number

    def __next__(self) -> Any:
        item = next(self._items)
        self._number += 1
        return self._number - 1, item

    def __reduce__(self) -> Any:
        return enumerate, (self._items, self._number)


class _Calls(Stepped):
    def __init__(self, function: Any, sentinel: Any) -> None:
        self.function, self.sentinel, self.has_ended = function, sentinel, False

    def __next__(self) -> Any:
        if not self.has_ended:
            item = self.function()
            if not _same_item(self.sentinel, item):
                return item
            self.has_ended = True
        raise StopIteration


@intrinsic(next)
def next_(iterator: Any, default: Any = NOTHING) -> Any:
    if is_instance(iterator):
        advance = calls.special_method(iterator, "__next__", "is not an iterator")
        return calls.call(_next_of_object, [advance, default])
    if _is_generator(iterator):
        return calls.call(_first, [iterator, default])
    if (isinstance(iterator, Host) or is_object(iterator)) and not trace.handled:
        given = [iterator] if default is NOTHING else [iterator, default]
        return callbacks.call_back(next, given, {})
    if default is NOTHING:
        return stepping.next_or_stop(iterator)
    return stepping.step(iterator, lambda: default)


method(abstract.Iterator, "__next__", native=True)(next_)
method(abstract.Iterator, "__iter__", native=True)(iter_)


@method(abstract.Iterator, native=True)
def send(self: Any, value: Any) -> Any:
    """A generator that reads the value of its `yield` is refused, so none is kept."""
    if value is not None:
        refuse("cannot send a value to a generator", "Write a class with a method.")
    return next_(self)


@method(abstract.Iterator, native=True)
def close(self: Any) -> None:
    trace.heap[self.state] = _CLOSED


def _next_of_object(advance: Any, default: Any) -> Any:
    if default is NOTHING:
        return advance()
    try:
        return advance()
    except StopIteration:
        return default


def _first(iterator: Any, default: Any) -> Any:
    for item in iterator:
        return item
    if default is NOTHING:
        raise StopIteration
    return default


@intrinsic(map)
def map_(function: Any, iterable: Any, *others: Any) -> Any:
    sources = _for_each(iteration.opened, (iterable, *others))
    return calls.call(_mapped, [user_calls.relayed(function), *sources])


def _mapped(function: Any, iterable: Any, *others: Any) -> Iterator[Any]:
    if others:
        for items in zip(iterable, *others):
            yield function(*items)
    else:
        for item in iterable:
            yield function(item)


@intrinsic(filter)
def filter_(function: Any, iterable: Any) -> Any:
    return calls.call(_filtered, [function, *_for_each(iteration.opened, [iterable])])


def _filtered(function: Any, iterable: Any) -> Iterator[Any]:
    for item in iterable:
        if item if function is None else function(item):
            yield item
