"""Takes items from an iterator one at a time, for loops that must not read ahead."""

from __future__ import annotations

import operator
from collections import abc
from collections.abc import Callable
from typing import Any

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import callbacks, showing
from srcad.frontend.model import flow, lifting, specialising
from srcad.frontend.model.trace import Restart, fail, trace
from srcad.frontend.model.values import (
    Datum,
    Host,
    Intrinsic,
    Items,
    Iterator,
    Poison,
    Range,
    Ref,
    Thrown,
    is_instance,
    is_object,
    plain,
)
from srcad.frontend.python import attributes, calls, exceptions, iteration
from srcad.ir.nodes import as_value
from srcad.ir.primitive import Effect
from srcad.ir.types import BOOL
from srcad.runtime import portable


def is_stepped(value: Datum) -> bool:
    """Whether a loop over `value` asks for each item in turn, and leaves the rest."""
    if isinstance(value, Iterator):
        return value.state.site in trace.hints.stepped and isinstance(value.source, Items)
    if isinstance(value, Host) or is_object(value) or is_instance(value):
        return hasattr(attributes.class_of(value), "__next__")
    return False


def turns_out_an_iterator(value: Datum) -> bool:
    """An object of unknown class is taken for a collection, until a run finds otherwise."""
    if not is_object(value) or attributes.class_of(value) is not object:
        return False
    site = specialising.new_site("value")
    is_known = site in trace.hints.observed
    found = ops.callback(is_iterator, [value], types=[BOOL]).result
    if is_known:
        ops.require(found, UnsupportedError, "this is an iterator at one time and not at another")
    else:
        flow.branch(found, lambda: specialising.report(site, "type", True), lambda: None)
    return is_known


@portable
def is_iterator(value: object) -> bool:
    return hasattr(value, "__next__")


def start_stepping(state: Ref) -> None:
    if state.site not in trace.hints.stepped:
        trace.hints.stepped.add(state.site)
        raise Restart


def position_in(iterator: Iterator) -> Any:
    """How many items it has given. One that is used again after a loop has to be stepped."""
    state = iterator.state
    if isinstance(trace.heap.get(state), Poison):
        start_stepping(state)
    held = lifting.contents(state)
    if isinstance(iterator.source, Items):
        for target, length in zip(iterator.source.lists, held["lengths"]):
            iteration.require_length(target, length)
    return held["position"]


def step(iterator: Datum, exhausted: Callable[[], Any]) -> Any:
    """The next item of anything but a generator, or else the result of `exhausted`."""
    if isinstance(iterator, Host) or is_object(iterator):
        args = [callbacks.passed(iterator), NotImplemented]
        item = ops.callback(next, args, effect=Effect.ORDERED).result
        showing.before_iterating(item)
        ended = ops.callback(operator.is_, [item, NotImplemented], types=[BOOL]).result
        return flow.branch(ended, exhausted, lambda: callbacks.typed(item))
    if not isinstance(iterator, Iterator) or not isinstance(items := iterator.source, Items):
        if isinstance(iterator, Range) and iterator.state is not None:
            start_stepping(iterator.state)
        fail(TypeError, f"'{attributes.class_of(iterator).__name__}' object is not an iterator")
    position = position_in(iterator)
    if items.is_static:
        position = specialising.static(position, "the position in this iterator")

    def advance() -> Any:
        held = trace.heap[iterator.state]
        trace.heap[iterator.state] = {**held, "position": plain(as_value(position) + 1)}
        return items.at(position)

    return flow.branch(as_value(position) < items.length, advance, exhausted)


def as_generator(iterator: Datum) -> Any:
    take = next if is_instance(iterator) else Intrinsic(next_or_stop)
    return calls.call(_until_stopped, [iterator, take])


def next_or_stop(iterator: Datum) -> Any:
    return step(iterator, lambda: exceptions.throw(Thrown(StopIteration, (), {})))


def _until_stopped(iterator: Any, take: Any) -> abc.Iterator[Any]:
    """In the subset."""
    while True:
        try:
            item = take(iterator)
        except StopIteration:
            return
        yield item


def by_index(sequence: Any) -> abc.Iterator[Any]:
    """In the subset: how Python iterates over an object that only has `__getitem__`."""
    k = 0
    while True:
        try:
            item = sequence[k]
        except IndexError:
            return
        yield item
        k += 1
