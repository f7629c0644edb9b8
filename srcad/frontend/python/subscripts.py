"""Subscripts on any value. Arrays' own are in `indexing`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad import ops
from srcad.frontend.foreign import callbacks
from srcad.frontend.model import dynamic_lists, flow, lifting, promotion, specialising
from srcad.frontend.model.trace import fail, trace
from srcad.frontend.model.values import (
    UNBOUND,
    Bound,
    Choice,
    Datum,
    DynamicList,
    Host,
    Intrinsic,
    Items,
    NumberLayout,
    Range,
    Ref,
    View,
    Wrapper,
    is_array,
    is_dict,
    is_fixed_list,
    is_instance,
    is_list,
    is_numeric,
    is_object,
    is_static,
    items_in,
    plain,
)
from srcad.frontend.numpy import arrays, identity, indexing, ufuncs
from srcad.frontend.python import (
    attributes,
    calls,
    classes,
    exceptions,
    failures,
    iteration,
    namespaces,
    operators,
    packing,
)
from srcad.ir import builder
from srcad.ir.nodes import Value, as_value
from srcad.ir.primitive import Effect
from srcad.ir.types import INT


def dict_key(key: Datum) -> Any:
    return namespaces.key_of(key)


def _each(action: Callable[..., Any], *values: Datum) -> Any:
    return flow.each_option(lambda *options: calls.call(Intrinsic(action), options), *values)


def _each_key(action: Callable[[Any, Any], Any], owner: Datum, key: Datum) -> Any:
    parts = key if type(key) is tuple else (key,)
    ends = [(p.start, p.stop, p.step) if isinstance(p, slice) else (p,) for p in parts]

    def run(option: Datum, *chosen: Any) -> Any:  # as `Datum`, mypy tries every triple
        given = iter(chosen)
        made = tuple(
            slice(next(given), next(given), next(given)) if isinstance(p, slice) else next(given)
            for p in parts
        )
        whole = made if type(key) is tuple else made[0]
        for part in made if is_array(option) else ():
            promotion.test_class(part, bool | np.bool_)  # a flag is a mask
        if is_array(option) and is_list(whole):
            return packing.call(lambda given: _each(action, option, *given), [whole])
        is_sequence = is_array(option) or is_list(option) or type(option) is tuple
        return action(option, _with_integers(whole) if is_sequence else whole)

    return _each(run, callbacks.typed(owner), *(end for part in ends for end in part))


def get(owner: Datum, key: Datum) -> Any:
    return _each_key(_get, owner, key)


def _get(owner: Datum, key: Datum) -> Any:
    if is_numeric(owner) and not as_value(owner).is_weak:
        return indexing.read(arrays.array(owner), key)
    if is_dict(owner):
        return entry(owner, key)
    if (method := attributes.special(owner, "__getitem__")) is not None:
        if attributes.class_of(owner) in (type(np.r_), type(np.c_)):
            return packing.concatenation(lambda whole: calls.call(method, [whole]), key)
        return calls.call(method, [key])
    if isinstance(owner, Host) or is_object(owner):
        return callbacks.call_back(operator.getitem, [owner, key], {}, effect=Effect.ORDERED)
    if isinstance(owner, type) and lifting.is_transparent(owner) and owner is not set:
        return _specialised_class(owner, key)
    if is_static((owner, key)):
        return callbacks.evaluate(operator.getitem, [owner, key], {})
    if isinstance(owner, str):
        return owner[specialising.static(key, "an index into a string")]
    is_range = attributes.class_of(owner) is range
    if isinstance(owner, View) or not (
        is_list(owner) or is_range or isinstance(owner, tuple | Items)
    ):
        raise TypeError(f"'{attributes.class_of(owner).__name__}' object is not subscriptable")
    owner = items_in(owner) if isinstance(owner, tuple) else owner
    return _sliced(owner, key) if isinstance(key, slice) else _item(owner, arrays.integer(key))


def _specialised_class(cls: Any, key: Datum) -> Any:
    """Calling `Box[float]` makes a `Box`."""
    member = classes.find(cls, "__class_getitem__")
    if member is not None and not lifting.is_platform(member.owner):
        return calls.call(Bound(member.lifted("__func__"), (cls,)), [key])
    return Wrapper(cls, (), trace.signature.constant(cls[callbacks.real_object(key)]))


def _with_integers(key: Datum) -> Any:
    """A sequence's key, with each object that has `__index__` as that integer."""
    if isinstance(key, slice):
        return slice(*map(_with_integers, (key.start, key.stop, key.step)))
    if type(key) is tuple:
        return tuple(map(_with_integers, key))
    if (
        is_instance(key)
        and classes.has(key.cls, "__index__")
        and not issubclass(key.cls, np.ndarray)
    ):
        return arrays.integer(key)
    return key


def entry(mapping: Ref, key: Datum, missing: Datum = None) -> Any:
    """`missing` is the `__missing__` of a subclass."""
    stored = dict_key(key)

    def found(held: Datum) -> Any:
        if held is not UNBOUND:
            return held
        if missing is not None:
            return calls.call(missing, [key])
        if (factory := namespaces.default_factory(mapping)) is None:
            fail(KeyError, key)
        with trace.within(("key", stored)):
            namespaces.store(mapping, stored, made := calls.call(factory, []))
        return made

    return flow.each_option(found, namespaces.lookup(mapping, stored))


def _position(index: Datum, length: Datum) -> Any:
    """A valid index from the start."""
    at = as_value(index)
    inside = (at < length) & (at >= -as_value(length))
    flow.branch(inside, lambda: None, lambda: fail(IndexError, "index out of range"))
    return plain(ops.where(at < 0, at + length, at))


def _item(sequence: Datum, index: Datum) -> Any:
    if isinstance(sequence, DynamicList):
        return dynamic_lists.get(sequence, index)
    items = iteration.indexable(sequence)
    if not (items.is_static and isinstance(index, Value)):
        return items.at(_position(index, items.length))
    specialising.try_specialising([index], short_loops_only=True)
    options = iteration.unpack(sequence)
    numbers = [
        as_value(option) for option in options if is_numeric(option) and not is_array(option)
    ]
    layout = dynamic_lists.number_layout(numbers) if 0 < len(numbers) == len(options) else None
    if layout and not (isinstance(layout, NumberLayout) and promotion.lists_keep_types()):
        picked = ops.index(arrays.operand(tuple(options)), [index])
        picked = ops.cast(picked, picked.dtype, all(number.is_weak for number in numbers))
        if isinstance(layout, NumberLayout):
            for number in numbers:
                dynamic_lists.mind_digits(layout, number)
            promotion.note_item(picked, layout.narrow)
        return picked
    if is_list(sequence) and all(map(is_list, options)):
        dynamic_lists.make_dynamic([sequence], [trace.heap])
    if layout is None and not all(map(is_array, options)):
        specialising.try_specialising([index])
    return flow.each_option(
        lambda option: option, Choice(as_value(_position(index, len(options))), tuple(options))
    )


def _sliced(sequence: Datum, part: slice) -> Any:
    items = iteration.indexable(sequence)
    if items.is_static and not is_static(part):
        bounds = [bound for bound in (part.start, part.stop, part.step) if isinstance(bound, Value)]
        if is_fixed_list(sequence) and sequence.origin is None and trace.loops:
            specialising.try_specialising(bounds, short_loops_only=True)
            dynamic_lists.make_dynamic([sequence], [trace.heap])
    if items.is_static:
        chosen = [
            items.at(k) for k in range(items.length)[specialising.static(part, "a slice of a list")]
        ]
        return dynamic_lists.new_list(chosen) if is_list(sequence) else tuple(chosen)
    if isinstance(sequence, range | Range):
        start, stop, step = (k * sequence.step for k in _indices(part, as_value(items.length)))
        return Range(plain(start + sequence.start), plain(stop + sequence.start), plain(step))
    positions = ops.index(ops.arange(items.length), indexing.basic_key([part]))
    chosen_items = Items(
        plain(ops.dim(positions, 0)), lambda k: items.at(arrays.integer(ops.index(positions, [k])))
    )
    return iteration.to_list(chosen_items) if is_list(sequence) else chosen_items


def _indices(part: slice, length: Value) -> tuple[Value, Value, Value]:
    """`part.indices(length)`."""
    step = as_value(1 if part.step is None else arrays.integer(part.step))
    ops.require(ops.apply("not_equal", step, 0), ValueError, "slice step cannot be zero")
    shift = ops.cast(step < 0, INT.dtype, weak=True)

    def place(end: Datum, default: Value) -> Value:
        if end is None:
            return default
        k = as_value(arrays.integer(end))
        k = ops.apply("maximum", ops.where(k < 0, k + length, k), 0 - shift)
        return ops.cast(ops.apply("minimum", k, length - shift), INT.dtype, weak=True)

    first, last = shift * (length - 1), length - shift * (length + 1)
    return place(part.start, first), place(part.stop, last), step


def assign(owner: Datum, key: Datum, value: Datum) -> None:
    _each_key(lambda o, k: _assign(o, k, value), owner, key)


def _assign(owner: Datum, key: Datum, value: Datum) -> None:
    identity.insist_on_array(owner)
    if is_array(owner):
        _each(lambda option: indexing.write(owner, key, option), callbacks.typed(value))
    elif is_dict(owner):
        namespaces.store(owner, dict_key(key), value)
    elif not is_list(owner) and (method := attributes.special(owner, "__setitem__")):
        calls.call(method, [key, value])
    elif isinstance(owner, Host) or is_object(owner):
        callbacks.call_back(operator.setitem, [owner, key, value], {})
    elif is_list(owner):
        _assign_in_list(owner, key, value)
    else:
        raise TypeError(
            f"'{attributes.class_of(owner).__name__}' object does not support item assignment"
        )


def delete(owner: Datum, key: Datum) -> None:
    calls.call(calls.special_method(owner, "__delitem__", "doesn't support item deletion"), [key])


def _assign_in_list(owner: Ref | DynamicList, key: Datum, value: Datum) -> None:
    if isinstance(owner, DynamicList):
        if isinstance(key, slice):
            calls.call(_replace_slice, [owner, key, value])
            return None
        return dynamic_lists.put(owner, arrays.integer(key), value)
    if isinstance(key, Value):
        specialising.try_specialising([key], short_loops_only=True)
        dynamic_lists.make_dynamic([owner], [trace.heap], value)
    items = list(lifting.contents(owner))
    items[specialising.static(key, "an index into this list")] = (
        iteration.unpack(value) if isinstance(key, slice) else value
    )
    lifting.write(owner, tuple(items))


def _replace_slice(items: Any, part: Any, given: Any) -> None:
    """In the subset."""
    new, places = list(given), range(len(items))[part]
    if places.step == 1:
        tail = items[max(places.start, places.stop) :]
        for _ in range(len(items) - places.start):
            items.pop()
        items.extend(new)
        items.extend(tail)
    elif len(new) == len(places):
        for k, item in zip(places, new):
            items[k] = item
    else:
        raise ValueError("attempt to assign a sequence of another size to an extended slice")


def update(owner: Datum, key: Datum, name: str, evaluate: Callable[[], Any]) -> None:
    """`owner[key] op= evaluate()`, in Python's order of evaluation."""
    exceptions.check_index(owner, key)
    failures.before(operator.getitem, [owner, key], {})
    old = get(owner, key)
    block = builder.cursor.block
    load = (
        old.op
        if isinstance(old, Value) and is_array(owner) and old.op and old.op.is_a(ops.Index)
        else None
    )
    load = load if load and load.args[0] is owner and block.ops[-1:] == [load] else None
    before = len(block.ops)
    value = evaluate()
    failures.before(operators.IN_PLACE.get(name), [old, value], {})
    if load is not None and is_array(old):
        operators.in_place(name, old, value)  # a view: assigning it back would change nothing
        return
    writes = any(inner.primitive.written(inner) for op in block.ops[before:] for inner in op.walk())
    scalar = is_numeric(value) and not as_value(value).ndim
    if (
        load
        and is_array(owner)
        and scalar
        and not writes
        and ufuncs.accumulate(owner, ops.key_of(load), name, as_value(value))
    ):
        block.ops.remove(load)
        return
    assign(owner, key, operators.in_place(name, old, value))
