"""`itertools.groupby`."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from typing import Any

from srcad.library.python.consumers import unused
from srcad.library.python.containers import same_item
from srcad.library.python.second_choices import may_hold_floats
from srcad.library.tools import intrinsic, values
from srcad.library.tools.interpreter import callbacks, trace
from srcad.library.tools.semantics import calls, read_ahead, stepping
from srcad.library.tools.values import Closure, Frame, Intrinsic, Range, is_array, is_list

_EXPIRED = values.Poison("`groupby` has moved past this group", "Make it a list in the loop.")


@intrinsic(itertools.groupby)
def groupby(iterable: Any, key: Any = None) -> Any:
    """The real one is given a list of a generator's items, and a key with copies of its variables.
    It would miss a change to what either reads."""
    source, items_for = _taken_apart(iterable)
    has_own_key = isinstance(key, Closure) and not key.is_real
    is_sequence = is_array(source) or is_list(source) or isinstance(source, tuple | range | Range)
    may_miss = is_sequence and (has_own_key or source is not iterable)
    if may_miss and not trace.offer("groups that are read ahead", anywhere=True):
        if source is not iterable:
            stepping.position_in(iterable)
            trace.heap[iterable.state] = _EXPIRED
        return calls.call(_groups, [source, items_for, key])
    if trace.offer(itertools.groupby) and may_hold_floats((iterable,)):
        return calls.call(_groups_read_ahead, [iterable, key])
    return callbacks.call_unknown(itertools.groupby, [iterable, key], {})


def _taken_apart(iterable: Any) -> tuple[Any, Any]:
    """What a generator expression with one `for` runs over, and what it makes of one of those."""
    frame = iterable.source if isinstance(iterable, values.Iterator) else None
    closure = frame.closure if isinstance(frame, Frame) else None
    if not (isinstance(frame, Frame) and closure and closure.node and _has_one_loop(closure.node)):
        return iterable, Intrinsic(lambda item: (item,))
    return frame.arguments[0], Intrinsic(lambda item: calls.call(closure, [(item,)]))


def _has_one_loop(node: ast.FunctionDef) -> bool:
    loops = [part for part in ast.walk(node) if isinstance(part, ast.For)]
    return node.name == "<comprehension>" and len(loops) == 1


def _groups(source: Any, items_for: Any, key: Any) -> Iterator[Any]:
    """Reads each item, and calls `key`, exactly when Python does."""
    position = start = 0
    item = own = unused()
    is_waiting = False

    def has_item() -> bool:
        nonlocal position, item, own, is_waiting
        while not is_waiting and position < len(source):
            position += 1
            for item in items_for(source[position - 1]):
                own, is_waiting = item if key is None else key(item), True
        return is_waiting

    def members(label: Any, first: int) -> Iterator[Any]:
        nonlocal is_waiting
        while start == first and has_item() and (position == first or same_item(label, own)):
            is_waiting = False
            yield item

    while has_item():
        label, start = own, position
        yield label, members(label, start)
        for _ in members(label, start):
            pass
    start = -1


def _groups_read_ahead(iterable: Any, key: Any) -> Iterator[Any]:
    for label, run in _read_ahead(_runs(iterable, key)):
        group = iter(run)
        yield label, group
        _expire(group)


def _runs(iterable: Any, key: Any) -> Iterator[Any]:
    run: list[Any] = []
    label = unused()
    for item in iterable:
        own = item if key is None else key(item)
        if run and not same_item(label, own):
            yield label, run.copy()
            run.clear()
        if not run:
            label = own
        run.append(item)
    if run:
        yield label, run


_read_ahead: Any = intrinsic()(read_ahead.items_of)


@intrinsic()
def _expire(group: Any) -> None:
    trace.heap[group.state] = _EXPIRED
