"""Lists whose length, or whose entry at an index, is decided at run time.

A list starts out static. When that proves too little, the place that made it is noted with a layout
for its items, and the next pass makes IR lists there.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from srcad import ops
from srcad.frontend.model import lifting, merging, specialising
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import Restart, refuse, trace
from srcad.frontend.model.values import (
    Choice,
    Datum,
    DynamicList,
    Heap,
    Layout,
    ListLayout,
    Place,
    RecordLayout,
    Ref,
    is_array,
    is_list,
    is_numeric,
    is_object,
    is_static,
    plain,
    same_tuple,
)
from srcad.frontend.numpy import arrays
from srcad.ir.nodes import Value, as_value
from srcad.ir.types import INT, OBJECT, Array, ListOf, Opaque, Scalar, Type, join

EMPTY = "no item yet"
_LEAVES = Scalar, Array, Opaque


class _Mixed(Exception):
    """The items share no layout."""


def new_list(items: Sequence[Datum]) -> Any:
    site = trace.site()
    if site not in trace.hints.lists:
        return trace.new(list, tuple(items))
    layout = trace.hints.lists[site]
    made = DynamicList(site, layout, tuple(ops.list_new(type_) for type_ in _column_types(layout)))
    for item in items:
        append(made, item)
    return made


def _column_types(layout: Layout) -> list[Type]:
    """There is always a column, so that the list has a length."""
    return list(_leaf_types(layout)) or [INT]


def _leaf_types(layout: Layout) -> Iterator[Type]:
    if isinstance(layout, tuple):
        for part in layout:
            yield from _leaf_types(part)
    elif isinstance(layout, RecordLayout):
        yield from _leaf_types(layout.fields)
    elif isinstance(layout, ListLayout):
        yield from map(ListOf, _column_types(layout.item))
    elif isinstance(layout, _LEAVES):
        yield layout


def _layout_of(item: Datum, heap: Heap) -> Any:
    item = lifting.lift(item) if isinstance(item, Step) else item
    if isinstance(item, tuple):
        return same_tuple(item, [_layout_of(part, heap) for part in item])
    if is_list(item):
        if isinstance(item, Ref) and item.origin is not None:
            raise _Mixed
        layout = _common_layout([item], [heap])
        _note(item.site, layout)
        return ListLayout(item.site, trace.hints.lists[item.site])
    if isinstance(item, Ref) and item.origin is None and isinstance(heap.get(item), dict):
        if item.site in trace.hints.changing or not item.site:
            raise _Mixed
        fields = _layout_of(tuple(heap[item].values()), heap)
        return RecordLayout(item.cls, tuple(heap[item]), fields, frozenset([item.site]))
    if isinstance(item, Choice) and all(is_numeric(v) and not is_array(v) for v in item.options):
        return functools.reduce(_joined, (as_value(option).type for option in item.options))
    if is_numeric(item) or (is_object(item) and not trace.must_stay_itself(item)):
        return as_value(item).type
    if isinstance(item, str):
        return OBJECT
    raise _Mixed


def _joined(a: Layout, b: Layout) -> Any:
    if a is EMPTY or b is EMPTY:
        return b if a is EMPTY else a
    if isinstance(a, tuple) and type(a) is type(b) and len(a) == len(b):
        return same_tuple(a, map(_joined, a, b))
    if isinstance(a, ListLayout) and isinstance(b, ListLayout):
        item = _joined(a.item, b.item)
        _note(a.site, item)
        _note(b.site, item)
        return ListLayout(a.site, item)
    if (
        isinstance(a, RecordLayout)
        and isinstance(b, RecordLayout)
        and (a.cls, a.keys) == (b.cls, b.keys)
    ):
        return RecordLayout(a.cls, a.keys, _joined(a.fields, b.fields), a.sites | b.sites)
    common = join(a, b) if isinstance(a, _LEAVES) and isinstance(b, _LEAVES) else None
    if common is None:
        raise _Mixed
    return common


def _common_layout(lists: Sequence[Ref | DynamicList], heaps: Sequence[Heap]) -> Any:
    layout = EMPTY
    for one, heap in zip(lists, heaps):
        if isinstance(one, DynamicList):
            layout = _joined(layout, one.layout)
            continue
        held = heap[one] if one in heap else lifting.initial_contents(one)
        if not isinstance(held, tuple):
            raise _Mixed
        for item in held:
            layout = _joined(layout, _layout_of(item, heap))
    return layout


def _note(site: Place, layout: Layout) -> None:
    trace.hints.lists[site] = _joined(trace.hints.lists.get(site, EMPTY), layout)


def make_dynamic(lists: Sequence[Ref | DynamicList], heaps: Sequence[Heap], *items: Datum) -> bool:
    """Restart with IR lists that can hold all of this. If there is no need, return True."""
    before = dict(trace.hints.lists)
    try:
        if any(getattr(one, "origin", None) for one in lists):
            raise _Mixed
        layout = _common_layout(lists, heaps)
        for item in items:
            layout = _joined(layout, _layout_of(item, trace.heap))
        for one in lists:
            _note(one.site, layout)
    except _Mixed:
        trace.hints.lists = before
        return False
    if trace.hints.lists != before:
        raise Restart
    return all(isinstance(one, DynamicList) for one in lists)


def reconcile(
    a: Ref | DynamicList, b: Ref | DynamicList, heaps: Sequence[Heap], grown_by_loop: bool = False
) -> bool:
    """Two paths disagree on a list's length or form. True if they can share IR lists already."""
    loop = trace.loops[-1] if trace.loops and grown_by_loop else None
    if loop is not None and loop.count is not None and loop.count <= specialising.SHORT_LOOP:
        specialising.unroll(loop, "it grows a list")
    if make_dynamic([a, b], heaps):
        return True
    if loop is not None:
        specialising.unroll(loop, "it grows a list of unlike things")
    return False


def _unfit(target: DynamicList) -> NoReturn:
    if trace.loops:
        del trace.hints.lists[target.site]
        specialising.unroll(trace.loops[-1], "it grows a list of unlike things")
    refuse(
        "a list whose length depends on the data must hold numbers, arrays of one rank, or "
        "containers of those",
        "Keep a separate list for each kind of item.",
    )


def _cells(target: DynamicList, item: Datum) -> list[Value]:
    item = arrays.promoted(item)
    if not make_dynamic([target], [trace.heap], item):
        _unfit(target)

    def leaves(part: Datum) -> Iterator[Any]:
        if isinstance(part, tuple):
            for inner in part:
                yield from leaves(inner)
        elif isinstance(part, DynamicList):
            yield from part.columns
        elif isinstance(part, Ref) and not is_list(part):
            trace.frozen[part] = frozenset([part.site])
            yield from leaves(tuple(lifting.contents(part).values()))
        elif is_static(part) or isinstance(part, Value):
            yield part
        else:
            _unfit(target)

    return [merging.supply(*pair) for pair in zip([*leaves(item), 0], _column_types(target.layout))]


def _item(layout: Layout, cells: Iterator[Value]) -> Any:
    if isinstance(layout, tuple):
        return same_tuple(layout, [_item(part, cells) for part in layout])
    if isinstance(layout, RecordLayout):
        record = trace.new(layout.cls, dict(zip(layout.keys, _item(layout.fields, cells))))
        trace.frozen[record] = layout.sites
        return record
    if isinstance(layout, ListLayout):
        columns = tuple(next(cells) for _ in _column_types(layout.item))
        return DynamicList(layout.site, layout.item, columns)
    return next(cells)


def length(target: DynamicList) -> Value:
    return ops.list_len(target.columns[0])


def append(target: DynamicList, item: Datum) -> None:
    for column, cell in zip(target.columns, _cells(target, item)):
        ops.list_append(column, cell)


def put(target: DynamicList, at: Datum, item: Datum) -> None:
    for column, cell in zip(target.columns, _cells(target, item)):
        ops.list_set(column, at, cell)


def get(target: DynamicList, at: Datum) -> Any:
    return plain(
        _item(target.layout, iter([ops.list_get(column, at) for column in target.columns]))
    )


def pop(target: DynamicList) -> Any:
    return _item(target.layout, iter([ops.list_pop(column) for column in target.columns]))
