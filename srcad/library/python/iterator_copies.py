"""Copies of iterators. Each class has its own idea of what its copy shares."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

from srcad.library.python.iterables import COPIED
from srcad.library.tools.interpreter import Restart, lifting, refuse, trace
from srcad.library.tools.semantics import calls, iteration, read_ahead, stepping
from srcad.library.tools.values import (
    Intrinsic,
    Items,
    Iterator,
    Poison,
    Ref,
    View,
    is_array,
    is_dict,
    is_list,
)

_UNCOPIED = Poison("cannot copy this iterator", "Turn it into a list first.")
_OF_SEQUENCE: type = type(iter([]))
_OF_SET: type = type(iter(set()))


def shallow(iterator: Iterator) -> Any:
    _require_copyable(iterator)
    if iterator.kind in (zip, map, filter):  # the copy draws on the same iterators
        return dataclasses.replace(iterator)
    if iterator.kind is enumerate and (iterator.state.site, COPIED) not in trace.hints.observed:
        trace.hints.observed[iterator.state.site, COPIED] = True
        raise Restart
    if iterator.kind not in (_OF_SEQUENCE, _OF_SET, reversed, itertools.count, itertools.repeat):
        return _one_of_two(iterator)
    twin, source = _twin(iterator), iterator.source
    assert isinstance(source, Items)
    if iterator.kind is not _OF_SET and all(map(is_list, source.lists)):
        return twin
    if iterator.kind is _OF_SET or isinstance(source, View) or all(map(is_dict, source.lists)):
        return iteration.iterator_of(iteration.to_list(twin))  # Python lists what is left
    sequence = source.lists[0].owner if iterator.kind is reversed else None
    if not (is_list(sequence) or is_array(sequence) or isinstance(sequence, tuple | str)):
        refuse(_UNCOPIED.reason, _UNCOPIED.way_out)
    return twin


def deep(iterator: Iterator, inner: Callable[[Any], Any], is_alone: bool) -> Any:
    """Unless it `is_alone`, what it reads may be copied beside it, and both copies must agree."""
    _require_copyable(iterator)
    source = iterator.source
    lists = source.lists if isinstance(source, Items) else ()
    if iterator.kind is itertools.count:
        return _twin(iterator)
    if iterator.kind is _OF_SEQUENCE and len(lists) == 1 and is_list(lists[0]):
        made = iteration.iterator_of(inner(lists[0]))
        trace.heap[made.state] = trace.heap[made.state] | {
            "position": stepping.position_in(iterator)
        }
        return made
    if not is_alone:
        unusable = dataclasses.replace(iterator, state=trace.new(object, {}))
        trace.heap[unusable.state] = _UNCOPIED
        return unusable
    left = calls.call(map, [Intrinsic(inner), read_ahead.handed_over(_twin(iterator))])
    return dataclasses.replace(iteration.iterator_of(iteration.to_list(left)), kind=iterator.kind)


def _require_copyable(iterator: Iterator) -> None:
    if not any("__reduce__" in vars(base) for base in iterator.kind.__mro__[:-1]):
        refuse(_UNCOPIED.reason, _UNCOPIED.way_out)


def _twin(iterator: Iterator) -> Iterator:
    """One over the same items, with a position of its own."""
    if not isinstance(iterator.source, Items):
        stepping.start_stepping(iterator.state)
        refuse(_UNCOPIED.reason, _UNCOPIED.way_out)
    stepping.position_in(iterator)
    return dataclasses.replace(iterator, state=trace.new(object, lifting.contents(iterator.state)))


def _one_of_two(iterator: Iterator) -> Iterator:
    """They share a part of their state, which cannot show while only one of them is used."""
    site = (*trace.site(), "the original is used")
    stepping.position_in(iterator)
    twin = dataclasses.replace(iterator, state=Ref(object, iterator.state.site))
    trace.heap[twin.state] = lifting.contents(iterator.state)
    idle = twin if site in trace.hints.decided else iterator
    trace.heap[idle.state] = Poison(
        "cannot use both this iterator and its copy", _UNCOPIED.way_out, frozenset([site])
    )
    return twin
