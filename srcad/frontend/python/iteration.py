"""Iterating over anything: as a loop in the IR where that can be, and unrolled where it must."""

from __future__ import annotations

import functools
import itertools
import sys
import types
from collections.abc import Callable
from typing import Any, TypeGuard

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import callbacks
from srcad.frontend.model import dynamic_lists, flow, lifting, long_lists, specialising, unwinding
from srcad.frontend.model.trace import LoopInfo, fail, refuse, trace
from srcad.frontend.model.values import (
    UNBOUND,
    Changes,
    Choice,
    Datum,
    DynamicList,
    Frame,
    Host,
    Items,
    Iterator,
    Poison,
    Range,
    Ref,
    is_array,
    is_dict,
    is_fixed_list,
    is_instance,
    is_list,
    is_numeric,
    is_object,
    is_static,
    plain,
)
from srcad.frontend.python import (
    attributes,
    calls,
    classes,
    generators,
    namespaces,
    stepping,
    subscripts,
)
from srcad.ir import builder
from srcad.ir.nodes import Op, Value, as_value, walk

Body = Callable[[Any], None]
RESIZED = "a list changed its length while a `for` ran over it: use `while` and an index"
_CONSUMED = Poison(
    "cannot resume an iterator that a loop has already used",
    "Make the iterator again, or turn it into a list first.",
)


def new_iterator(source: Items | Frame) -> Iterator:
    lists = source.lists if isinstance(source, Items) else ()
    lengths = tuple(map(_length_of, lists))
    kind: type = type(iter([])) if isinstance(source, Items) else types.GeneratorType
    return Iterator(source, trace.new(object, {"position": 0, "lengths": lengths}), kind)


def length_check(items: Items) -> Callable[[], None]:
    """What emits a check that its lists are as long as they are now."""
    lengths = list(map(_length_of, items.lists))

    def check() -> None:
        for target, length in zip(items.lists, lengths):
            require_length(target, length)

    return check


def range_length(numbers: Range) -> Any:
    span, step = as_value(numbers.stop) - numbers.start, as_value(numbers.step)
    return plain(ops.as_count(span if plain(step) == 1 else -(-span // step)))


def items_of(value: Datum) -> Items | None:
    """`value` by position; None if it can only be run from start to end."""
    if isinstance(value, Items):
        return value
    if (data := long_lists.items_of(value)) is not None:
        return data
    if isinstance(value, DynamicList):
        at = functools.partial(dynamic_lists.get, value)
        return Items(dynamic_lists.length(value), at, lists=(value,))
    if is_fixed_list(value):
        at = functools.partial(_entry, value)
        return Items(len(lifting.contents(value)), at, is_static=True, lists=(value,))
    if is_dict(value):
        keys = [namespaces.shown(key) for key in namespaces.keys(value)]
        return Items(len(keys), keys.__getitem__, is_static=True, lists=(value,))
    if isinstance(value, range):
        value = Range(value.start, value.stop, value.step)
    if isinstance(value, Range):
        _use_up(value)
        return _timeless(
            range_length(value), lambda k: plain(as_value(k) * value.step + value.start)
        )
    if is_array(value) and value.ndim:
        return _rows(value)
    if isinstance(value, Iterator):
        is_whole = isinstance(value.source, Items) and not stepping.is_stepped(value)
        return _remaining(value) if is_whole else None
    if is_numeric(value) or value is None:
        fail(TypeError, f"'{attributes.class_of(value).__name__}' object is not iterable")
    if _iterates_its_own_way(value):
        return None
    if isinstance(value, tuple) or (is_static(value) and hasattr(value, "__iter__")):
        fixed = tuple(map(namespaces.shown, value) if isinstance(value, frozenset) else value)
        return Items(len(fixed), lambda k: fixed[k], True)
    if is_instance(value):
        return _items_of_instance(value)
    if isinstance(value, Host) or is_object(value):
        return callbacks.items_of_object(value)
    refuse(f"cannot iterate over a `{attributes.class_of(value).__name__}`", "Loop over a list.")


def _timeless(length: Datum, at: Callable[[Any], Any]) -> Items:
    return Items(length, at, snapshot=lambda: _timeless(length, at))


def _rows(array: Value) -> Items:
    length = plain(ops.dim(array, 0))
    if array.ndim > 1:  # they are views
        return _timeless(length, lambda k: ops.index(array, [k]))
    return Items(length, lambda k: ops.index(array, [k]), snapshot=lambda: _rows(ops.copy(array)))


def snapshot(value: Datum) -> Items:
    """Its present items by position, whatever becomes of it."""
    items = indexable(value)
    return items.snapshot() if items.snapshot else indexable(to_list(items))


def _iterates_its_own_way(value: Datum) -> bool:
    """Whether it is a constant, such as a tuple or a class, with an `__iter__` of the user's."""
    is_constant = attributes.is_followed(value) and not is_instance(value)
    member = classes.find(type(value), "__iter__") if is_constant else None
    return member is not None and not member.is_builtin


def _use_up(numbers: range | Range) -> None:
    """A reversed range is only made an iterator if it is used more than once."""
    if isinstance(numbers, Range) and (state := numbers.state) in trace.heap and state is not None:
        if trace.heap[state] is _CONSUMED:
            stepping.start_stepping(state)
        trace.heap[state] = _CONSUMED


def _entry(items: Ref, k: int) -> Any:
    return lifting.resolved(lifting.contents(items)[k])


def _items_of_instance(value: Ref) -> Items | None:
    if classes.has(value.cls, "__iter__"):
        return None
    if not classes.has(value.cls, "__getitem__"):
        fail(TypeError, f"'{value.cls.__name__}' object is not iterable")
    if not classes.has(value.cls, "__len__"):
        return None
    items = by_position(value)
    return items if ends_at_its_length(items) else None


def by_position(sequence: Datum) -> Items:
    length = Changes(sequence, lambda: calls.call(len, [sequence]))
    return Items(length.count(), functools.partial(subscripts.get, sequence), lists=(length,))


def ends_at_its_length(items: Items) -> bool:
    """Python's loop ignores `__len__`, and ends at the first IndexError."""

    def look_past_the_end() -> None:
        message = "this object has more items than its `__len__` says: give it an `__iter__`"
        unwinding.catching(
            lambda: items.at(items.length),
            lambda error: False,
            lambda error, raise_again: None,
            lambda: ops.require(False, UnsupportedError, message),
            (IndexError,),
        )

    with trace.within("past the end"):
        path = flow.run_path(look_past_the_end, trace.heap, is_certain=True)
    emitted = list(path.block.walk())
    if path.raises or any(op.is_a(ops.Callback) or op.primitive.written(op) for op in emitted):
        return not path.raises
    if any(op.is_a(ops.Require) and plain(op.args[0]) is False for op in path.block.ops):
        return False
    builder.append(path.block.ops)
    return True


def _remaining(iterator: Iterator) -> Items:
    source, position = iterator.source, _consume(iterator)
    assert isinstance(source, Items)
    if source.is_static:
        position = specialising.static(position, "the position in this iterator")
    if plain(position) == 0:
        return source
    left = plain(as_value(source.length) - position)
    return Items(
        left, lambda k: source.at(plain(as_value(k) + position)), source.is_static, source.lists
    )


def _consume(iterator: Iterator) -> Any:
    position = stepping.position_in(iterator)
    trace.heap[iterator.state] = _CONSUMED
    return position


def indexable(value: Datum) -> Items:
    """`value` by position, after running it into a list if need be."""
    if isinstance(value, Choice):
        if all(option is None or is_numeric(option) for option in value.options):
            length = flow.each_option(lambda option: indexable(option).length, value)
            return Items(length, lambda k: flow.each_option(lambda o: indexable(o).at(k), value))
        lists = flow.each_option(to_list, value)
        if isinstance(lists, Choice):
            lists = lists.options[specialising.static(lists.tag, "the number of items here")]
        return indexable(lists)
    items = items_of(value) or items_of(to_list(value))
    assert items is not None
    return items


def to_list(value: Datum, note: Body = lambda item: None) -> Any:
    with trace.within((trace.node, "list")):
        made = dynamic_lists.new_list(())

    def add(item: Datum) -> None:
        note(item)
        calls.method(made, "append", item)

    iterate(items_of(value) if is_object(value) or isinstance(value, Host) else value, add)
    return made


def unpack(value: Datum, what: str = "the number of items here") -> list[Any]:
    """All the items, of which there must be a fixed number."""
    if isinstance(value, Choice) and any(option is None for option in value.options):
        value = flow.each_option(lambda o: items_of(o) if o is None else o, value)  # None raises
    if isinstance(value, tuple) and not _iterates_its_own_way(value):
        return list(value)
    if isinstance(value, Ref) and value.cls is list:
        return [lifting.resolved(item) for item in lifting.contents(value)]
    found: list[Any] = []
    items = items_of(value) if not isinstance(value, Choice) else None
    if items is None:
        items = indexable(value)
    count = specialising.static(items.length, what)
    if count > specialising.MAX_UNROLLED:
        refuse(
            f"this takes {count:,} items apart, and the limit is {specialising.MAX_UNROLLED:,}",
            "Keep the items in an array.",
        )
    for k in range(count):
        with trace.within(("item", k)):
            found.append(items.at(k))
    return found


def loop_info(count: Datum) -> LoopInfo:
    site = tuple(
        part for part in trace.site() if not (isinstance(part, tuple) and part[0] == "item")
    )
    # Learning it afresh for each call of a helper would restart the pass once for each.
    is_short = isinstance(count, int) and count <= specialising.SHORT_LOOP
    if is_short and sum(other[-1] == site[-1] for other in trace.hints.unrolled) > 1:
        trace.hints.unrolled.add(site)
    return LoopInfo(site, count if isinstance(count, int) else None)


def iterate(value: Datum, body: Body) -> None:
    """Run `body` on each item, until it leaves by some exit."""
    if isinstance(value, Choice):
        flow.each_option(lambda option: iterate(option, body), value)
    elif isinstance(value, range | Range):
        _use_up(value)
        _iterate_range(Range(value.start, value.stop, value.step), body)
    elif stepping.turns_out_an_iterator(value) or (
        stepping.is_stepped(value) and not is_instance(value)
    ):
        iterate(stepping.as_generator(value), body)
    elif (items := items_of(value)) is not None:
        _iterate_items(value, items, body)
    elif isinstance(value, Iterator):
        _consume(value)
        assert isinstance(value.source, Frame)
        generators.run(value.source, body)
    else:
        iterator = iterator_of(value)
        iterate(stepping.as_generator(iterator) if is_instance(iterator) else iterator, body)


def opened(value: Datum) -> Any:
    """For what asks for an iterator at once and reads it later, as `map` does."""
    if is_instance(value) and not lifting.is_platform(value.cls):
        return iterator_of(value)
    if value is None or is_numeric(value):
        items_of(value)  # raises unless it is an array
    return value


def iterator_of(value: Datum) -> Any:
    """What `iter` gives."""
    if isinstance(value, Iterator) or (stepping.is_stepped(value) and not is_instance(value)):
        return value
    if _iterates_its_own_way(value) or (is_instance(value) and classes.has(value.cls, "__iter__")):
        made = calls.call(calls.special_method(value, "__iter__", "is not iterable"), [])
        if is_list(made) or is_array(made) or isinstance(made, tuple | range):
            fail(TypeError, f"iter() returned a '{attributes.class_of(made).__name__}'")
        return made
    if is_instance(value):
        items = items_of(value)
        return calls.call(stepping.by_index, [value]) if items is None else new_iterator(items)
    return new_iterator(indexable(value))


def _iterate_range(numbers: Range, body: Body) -> None:
    bounds = numbers.start, numbers.stop, numbers.step
    info = loop_info(len(range(*bounds)[: sys.maxsize]) if is_static(bounds) else None)
    if info.site in trace.hints.unrolled or info.count in (0, 1):
        items = items_of(numbers)
        assert items is not None
        _unroll(lambda: items.length, items, body)
    else:
        flow.loop("forward", bounds, info, body)


def _iterate_items(value: Datum, items: Items, body: Body) -> None:
    if items.is_static:
        body = functools.partial(_unrolled_turn, items, body)
    if isinstance(value, Ref) and value.cls is list and items.is_static:
        return _unroll(lambda: len(lifting.contents(value)), items, body)
    info, lengths = loop_info(items.length), list(map(_length_of, items.lists))

    keys = {one: list(lifting.contents(one)) for one in items.lists if is_dict(one)}

    def turn(item: Datum) -> None:
        start = len(builder.cursor.block.ops)
        body(item)
        for one, length in zip(items.lists, lengths):
            _check_same_length(one, length, builder.cursor.block.ops[start:])
        for mapping, before in keys.items():
            if (
                trace.exit.possible == {0}
                and list(lifting.contents(mapping))[: len(before)] != before
            ):
                refuse("a dict's keys change while a `for` runs over it", "Loop over `list(...)`.")

    if items.is_static or info.site in trace.hints.unrolled or info.count in (0, 1):
        _unroll(lambda: items.length, items, turn)
    else:
        flow.loop("forward", [0, items.length, 1], info, lambda index: turn(items.at(index)))


def _unrolled_turn(items: Items, body: Body, item: Datum) -> None:
    start = len(builder.cursor.block.ops)
    body(item)
    for one in items.lists:
        long_lists.mind_unrolled_turn(one, builder.cursor.block.ops[start:])


def _is_keyed(target: Datum | Changes) -> TypeGuard[Ref]:
    return isinstance(target, Ref) and not is_fixed_list(target)


def _length_of(target: Datum | Changes) -> Any:
    """Of a list, or of what has keys, of which a branch may have added or removed some."""
    if isinstance(target, Changes):
        return target.count()
    if not _is_keyed(target):
        return indexable(target).length
    held = lifting.contents(target)
    unsure = [key for key, item in held.items() if isinstance(item, Choice) or item is UNBOUND]
    return plain(sum((namespaces.has(target, key) for key in unsure), len(held) - len(unsure)))


def _check_same_length(target: Datum, length: Datum, emitted: list[Op]) -> None:
    resizes = any(op.is_a(ops.ListAppend, ops.ListPop) for op in walk(emitted))
    if 0 in trace.exit.possible and (resizes or not isinstance(target, DynamicList)):
        require_length(target, length, unless=ops.apply("not_equal", trace.exit.code, 0))


def require_length(target: Datum | Changes, length: Datum, unless: Datum = False) -> None:
    now = _length_of(target)
    if isinstance(target, Changes) and target.complaint:
        if now is not length:
            is_same = plain(ops.apply("equal", now, length) | unless)
            unwinding.require(is_same, RuntimeError, target.complaint)
    elif _is_keyed(target):
        if is_dict(target):  # assigning to an outside object's attribute adds it to the heap
            is_same = plain(ops.apply("equal", now, length) | unless)
            message = "dictionary changed size during iteration"
            flow.branch(is_same, lambda: None, lambda: fail(RuntimeError, message))
    elif now is not length:
        ops.require(ops.apply("equal", now, length) | unless, UnsupportedError, RESIZED)


def _unroll(length: Callable[[], Any], items: Items, body: Body) -> None:
    info = loop_info(None)
    k, count, last = 0, 0, None
    while 0 in trace.exit.possible:
        if (current := length()) is not last:
            count, last = specialising.of_unrolled_loop(current, info), current
            specialising.limit_unrolling(count, info)
        if k >= count:
            break
        with trace.within(("item", k)):
            flow.unless_leaving(lambda: body(items.at(k)))  # noqa: B023
        k += 1


def destructured(value: Datum, count: int, star: int | None) -> tuple[Any, ...]:
    """The items for `count` targets, of which the one at `star` is starred."""
    may_go_on = isinstance(value, Iterator) and unwinding.can_catch(ValueError)
    if star is None and (may_go_on or stepping.is_stepped(value)):
        value = calls.call(itertools.islice, [value, count + 1])  # it may be endless
    if star is None and not isinstance(value, tuple | Choice):
        items = indexable(callbacks.typed(value))
        if isinstance(items.length, Value):
            message = f"wrong number of values to unpack (expected {count})"
            unwinding.require(ops.apply("equal", items.length, count), ValueError, message)
        if isinstance(items.length, Value) or items.length == count:
            return tuple(items.at(k) for k in range(count))
        fail(ValueError, f"wrong number of values to unpack (expected {count}, got {items.length})")
    found = unpack(value)
    if len(found) < count - 1 if star is not None else len(found) != count:
        fail(ValueError, f"wrong number of values to unpack (expected {count}, got {len(found)})")
    if star is None:
        return tuple(found)
    end = len(found) - (count - star - 1)
    return (*found[:star], dynamic_lists.new_list(found[star:end]), *found[end:])
