"""Python itself makes a view of a dict that is returned, and a generator that has to wait."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from srcad.errors import UnsupportedError
from srcad.frontend.model import flow
from srcad.frontend.model.recipes import Build
from srcad.frontend.model.trace import Raised, refuse, trace
from srcad.frontend.model.values import Datum, Frame, Iterator, View, is_dict, plain
from srcad.frontend.python import read_ahead
from srcad.runtime import portable

Usual = Callable[[Datum], Any]


class Plans:
    """For the result of one call, whose recipe may be made twice."""

    def __init__(self) -> None:
        self._items: dict[Iterator, Datum] = {}  # of the generators that have been run
        self._plans: dict[tuple[Iterator, Usual], Build] = {}  # one object in each recipe

    def plan(self, part: Datum, usual: Usual) -> Any:
        if isinstance(part, View) and is_dict(part.lists[0]):
            kind = part.cls.__name__.partition("_")[2]
            return Build(view_of, (usual(part.lists[0]), kind))
        if not isinstance(part, Iterator):
            return usual(part)
        if (part, usual) not in self._plans:
            self._plans[part, usual] = self._iterator(part, usual)
        return self._plans[part, usual]

    def _iterator(self, part: Iterator, usual: Usual) -> Any:
        if part not in self._items and _can_start_later(part):
            items, _ = flow.attempt(lambda: _unless_it_acts(part), (UnsupportedError, Raised))
            if items is not None:
                self._items[part] = items
            elif made := flow.attempt(lambda: self._call(part, usual), UnsupportedError)[0]:
                return made
        if part not in self._items:
            self._items[part] = read_ahead.handed_over(part)
        return Build(iter, (usual(self._items[part]),))

    def _call(self, generator: Iterator, usual: Usual) -> Build:
        frame = generator.source
        assert isinstance(frame, Frame) and frame.closure and frame.closure.node
        spec, given = frame.closure.node.args, trace.heap[frame]
        args = tuple(given[one.arg] for one in (*spec.posonlyargs, *spec.args))
        args += given[spec.vararg.arg] if spec.vararg else ()
        named = {one.arg: usual((given[one.arg],))[0] for one in spec.kwonlyargs}
        others = usual(given[spec.kwarg.arg]) if spec.kwarg else {}
        return Build(started, (usual(frame.closure), usual(args), named, others))


def _can_start_later(iterator: Iterator) -> bool:
    frame, state = iterator.source, trace.heap.get(iterator.state)
    is_users = isinstance(frame, Frame) and frame.closure and frame.closure.origin is not None
    is_fresh = isinstance(state, dict) and plain(state["position"]) == 0
    return bool(is_users) and is_fresh and not trace.hints.is_final


def _unless_it_acts(generator: Iterator) -> Any:
    """One that only computes is compiled, and so is worth running now."""
    reading = read_ahead.to_its_end(generator)
    if reading.makes_changes or reading.effects or reading.shares_items or reading.may_reuse_items:
        refuse("it has to wait until it is asked")
    return reading.items


def started(function: Any, args: Any, named: dict[str, Any], others: dict[str, Any]) -> Any:
    return function(*args, **named, **others)


@portable
def view_of(mapping: Any, kind: str) -> Any:
    return getattr(mapping, kind)()
