"""Lists whose length, or whose entry at an index, is decided at run time.

A list starts out static. When that proves too little, the place that made it is noted with a layout
for its items, and the next pass makes IR lists there.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from srcad import ops
from srcad.frontend.model import flow, lifting, merging, promotion, specialising
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import Restart, refuse, trace
from srcad.frontend.model.values import (
    Choice,
    ChoiceLayout,
    Datum,
    DynamicList,
    Heap,
    Layout,
    ListLayout,
    NumberLayout,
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
from srcad.ir.nodes import Const, Value, as_value
from srcad.ir.types import INT, OBJECT, Array, ListOf, Opaque, Scalar, Type, join

EMPTY = "no item yet"
_LEAVES = Scalar, Array, Opaque

UNLIKE_ITEMS = (
    "a list whose length depends on the data must hold numbers, arrays of one rank, or "
    "containers of those, and all of one kind"
)
ONE_KIND = "Keep a separate list for each kind of item."
_NO_ARRAYS = ("no arrays in dynamic lists",)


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
    elif isinstance(layout, NumberLayout):
        yield layout.wide
        yield from (INT, *layout.narrow) if promotion.lists_keep_types() else ()
    elif isinstance(layout, ChoiceLayout):
        yield layout.options[0]
        yield INT
        yield from layout.options[1:]
    elif isinstance(layout, _LEAVES):
        yield layout


def leaves_of(layout: Layout) -> Iterator[Layout]:
    """What the tuples and the lists of an item hold, at any depth."""
    if isinstance(layout, tuple):
        for part in layout:
            yield from leaves_of(part)
    elif isinstance(layout, ListLayout):
        yield from leaves_of(layout.item)
    else:
        yield layout


def _layout_of(item: Datum, heap: Heap) -> Any:
    item = lifting.lift(item) if isinstance(item, Step) else item
    if isinstance(item, tuple):
        if type(item).__iter__ is not tuple.__iter__:
            raise _Mixed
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
    if _is_number(item):
        return number_layout(item.options if isinstance(item, Choice) else [item])
    if isinstance(item, Choice) and trace.packs_narrowly and all(map(is_array, item.options)):
        return _of_dtypes([as_value(option).type for option in item.options])
    if is_array(item) and _keeps_arrays_out():
        raise _Mixed
    if is_numeric(item) or (is_object(item) and not trace.must_stay_itself(item)):
        return as_value(item).type
    if isinstance(item, str):
        return OBJECT
    raise _Mixed


def take_arrays_out() -> None:
    """Start again, to keep arrays only in fixed lists, where one can be replaced by name."""
    if _NO_ARRAYS not in trace.hints.observed:
        trace.hints.observed[_NO_ARRAYS] = True
        trace.hints.lists.clear()
        raise Restart


def _keeps_arrays_out() -> bool:
    return _NO_ARRAYS in trace.hints.observed and not trace.offer(_NO_ARRAYS, anywhere=True)


def _is_number(item: Datum) -> bool:
    options = item.options if isinstance(item, Choice) else (item,)
    return all(is_numeric(option) and not is_array(option) for option in options)


def number_layout(numbers: Sequence[Datum]) -> Scalar | NumberLayout:
    return _of_kinds([type_ for number in numbers for type_ in promotion.types_of(number)])


def _of_kinds(types: Sequence[Scalar], is_mixed: bool = False) -> Scalar | NumberLayout:
    """Numbers of one kind share its widest type."""
    wide = functools.reduce(_common_type, types)
    if _wraps_soon(wide) and INT in types and (is_mixed or promotion.is_users_arithmetic()):
        wide = INT
    kinds = sorted({_kind(type_) for type_ in types} - {_kind(wide)})
    if not kinds or not (is_mixed or promotion.is_users_arithmetic()):
        return wide
    alike = ([type_ for type_ in types if _kind(type_) == kind] for kind in kinds)
    return NumberLayout(wide, tuple(functools.reduce(_common_type, group) for group in alike))


def _of_dtypes(types: Sequence[Any]) -> ChoiceLayout:
    if not all(isinstance(type_, Array) for type_ in types):
        raise _Mixed
    names = sorted({type_.dtype.name for type_ in types})
    alike = ([type_ for type_ in types if type_.dtype.name == name] for name in names)
    return ChoiceLayout(tuple(functools.reduce(_common_type, group) for group in alike))


def _kind(type_: Type) -> str:
    assert isinstance(type_, Scalar)
    if type_.dtype.kind == "f":  # they round differently, and only Python's raise
        return "float" if type_.weak else type_.dtype.name
    return type_.dtype.name if _wraps_soon(type_) else type_.dtype.kind.replace("u", "i")


def _wraps_soon(type_: Scalar) -> bool:
    """No other integer can stand for one of these, nor the other way round."""
    return type_.dtype.kind in "iu" and type_.dtype.itemsize < 4


def _types_in(layout: Scalar | NumberLayout) -> list[Scalar]:
    return [layout] if isinstance(layout, Scalar) else [layout.wide, *layout.narrow]


def _common_type(a: Any, b: Any) -> Any:
    common = join(a, b) if isinstance(a, _LEAVES) and isinstance(b, _LEAVES) else None
    if common is None:
        raise _Mixed
    return common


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
    if isinstance(a, Scalar | NumberLayout) and isinstance(b, Scalar | NumberLayout):
        is_mixed = isinstance(a, NumberLayout) or isinstance(b, NumberLayout)
        return _of_kinds([*_types_in(a), *_types_in(b)], is_mixed)
    if isinstance(a, ChoiceLayout) or isinstance(b, ChoiceLayout):
        return _of_dtypes([*getattr(a, "options", [a]), *getattr(b, "options", [b])])
    return _common_type(a, b)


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
        specialising.unroll(loop, "it grows a list of unlike things", ONE_KIND)
    return False


def _unfit(target: DynamicList) -> NoReturn:
    if trace.loops:
        del trace.hints.lists[target.site]
        specialising.unroll(trace.loops[-1], "it grows a list of unlike things", ONE_KIND)
    refuse(UNLIKE_ITEMS, ONE_KIND)


def _cells(target: DynamicList, item: Datum) -> list[Value]:
    if not make_dynamic([target], [trace.heap], item):
        _unfit(target)

    def leaves(part: Datum, layout: Any) -> Iterator[Any]:
        if isinstance(layout, NumberLayout) and promotion.lists_keep_types():
            yield from flow.each_option(lambda number: _tagged(number, layout), part)
        elif isinstance(layout, ChoiceLayout):
            yield from flow.each_option(lambda array: _tagged_array(array, layout), part)
        elif isinstance(part, tuple):
            for pair in zip(part, layout):
                yield from leaves(*pair)
        elif isinstance(part, DynamicList):
            yield from part.columns
        elif isinstance(part, Ref) and not is_list(part):
            trace.frozen[part] = frozenset([part.site])
            yield from leaves(tuple(lifting.contents(part).values()), layout.fields)
        elif is_static(part) or isinstance(part, Value) or _is_number(part):
            if isinstance(layout, NumberLayout):
                mind_digits(layout, part)
            yield arrays.promoted(part)
        else:
            _unfit(target)

    cells = [*leaves(item, target.layout), 0]
    return [merging.supply(*pair) for pair in zip(cells, _column_types(target.layout))]


def mind_digits(layout: NumberLayout, number: Datum) -> None:
    """`number` is about to be kept in the wide type."""
    options = number.options if isinstance(number, Choice) else (number,)
    if any(map(_wraps_soon, layout.narrow)):
        promotion.doubt_lists()
    if any(_rounds_differently(option, layout.wide) for option in options):
        promotion.doubt_lists()
    if layout.wide.dtype.kind in "fc" and any(map(promotion.may_be_rounded, options)):
        promotion.doubt_lists()


def _rounds_differently(number: Datum, wide: Scalar) -> bool:
    """Whether it is a float of another precision, and no constant that both hold, as 0.0 is."""
    value = as_value(number)
    if isinstance(value, Const) and value.is_weak and value.dtype.kind == wide.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return repr(float(wide.dtype.type(value.value))) != repr(value.value)
    dtypes = {type_.dtype for type_ in promotion.types_of(value) if type_.dtype.kind == "f"}
    return wide.dtype.kind == "f" and bool(dtypes - {wide.dtype})


def _tagged(number: Datum, layout: NumberLayout) -> tuple[Any, ...]:
    """The number in the wide type, which of the types it has, and a cell for each narrow one."""
    promotion.doubt(number)
    kinds = list(map(_kind, _types_in(layout)))
    tag = kinds.index(_kind(as_value(number).type))
    narrow = (
        merging.supply(number if k == tag else False, type_)
        for k, type_ in enumerate(layout.narrow, 1)
    )
    return merging.supply(number, layout.wide), tag, *narrow


def _tagged_array(array: Value, layout: ChoiceLayout) -> tuple[Any, ...]:
    tag = [option.dtype for option in layout.options].index(array.dtype)
    first, *others = (
        array if k == tag else ops.zeros([n or 0 for n in option.dims], option.dtype)
        for k, option in enumerate(layout.options)
    )
    return first, tag, *others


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
    cell = next(cells)
    if isinstance(layout, ChoiceLayout):
        return Choice(next(cells), (cell, *(next(cells) for _ in layout.options[1:])))
    if isinstance(layout, NumberLayout) and promotion.lists_keep_types():
        return Choice(next(cells), (cell, *(next(cells) for _ in layout.narrow)))
    if isinstance(layout, NumberLayout):
        promotion.note_item(cell, layout.narrow)
    return cell


def widened(target: DynamicList) -> DynamicList:
    """A way to read the list in which its numbers have one type, as those of an array do."""
    columns, kept = iter(target.columns), []

    def wide(layout: Layout) -> Any:
        if isinstance(layout, tuple):
            return same_tuple(layout, map(wide, layout))
        if isinstance(layout, ListLayout) and any(_leaf_types(layout.item)):
            return ListLayout(layout.site, wide(layout.item))
        own = [next(columns) for _ in _leaf_types(layout)]
        kept.extend(own[:1] if isinstance(layout, NumberLayout) else own)
        return layout.wide if isinstance(layout, NumberLayout) else layout

    layout = wide(target.layout)
    return DynamicList(target.site, layout, tuple(kept) or target.columns)


def length(target: DynamicList) -> Value:
    return ops.list_len(target.columns[0])


def is_same(a: DynamicList, b: DynamicList) -> bool:
    """The library asks only so as to copy a list that is to extend itself."""
    makers = [one.columns[0].op for one in (a, b)]
    if a.columns[0] is b.columns[0] or trace.is_in_library():
        return a.columns[0] is b.columns[0]
    if a.layout == b.layout and not all(op and op.is_a(ops.ListNew) for op in makers):
        refuse("cannot tell whether these are the same list", "Compare their positions instead.")
    return False


def append(target: DynamicList, item: Datum) -> None:
    trace.tell_twins(target)
    for column, cell in zip(target.columns, _cells(target, item)):
        ops.list_append(column, cell)


def put(target: DynamicList, at: Datum, item: Datum) -> None:
    trace.tell_twins(target)
    for column, cell in zip(target.columns, _cells(target, item)):
        ops.list_set(column, at, cell)


def get(target: DynamicList, at: Datum) -> Any:
    return plain(
        _item(target.layout, iter([ops.list_get(column, at) for column in target.columns]))
    )


def pop(target: DynamicList) -> Any:
    trace.tell_twins(target)
    return _item(target.layout, iter([ops.list_pop(column) for column in target.columns]))
