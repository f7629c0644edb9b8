"""Gives NumPy a list of numbers in the dtype that the path decides, as for `[max(0, v), 1]`.

Such a list is taken in its widest type for as long as some number in it is not whole. Once a run
finds otherwise, the types are kept apart, and the call has a branch for each dtype.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.frontend.model import dynamic_lists, flow, promotion, registry, specialising
from srcad.frontend.model.payloads import PAYLOAD
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import (
    Choice,
    ChoiceLayout,
    Datum,
    DynamicList,
    NumberLayout,
    is_array,
    is_fixed_list,
    is_instance,
    is_list,
    is_numeric,
)
from srcad.frontend.python import attributes, calls
from srcad.ir.nodes import as_value
from srcad.ir.types import Array, DType, Scalar

_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}  # a kind can hold those of a lower rank
_FIELDS = {list: PAYLOAD, collections.deque: "_items", collections.UserList: "data"}
Entry = tuple[Datum, list[DType]]  # a number, an array or a list of them, and its possible dtypes


def call(action: Callable[[list[Datum]], Any], args: Sequence[Datum], first: int = 0) -> Any:
    """`action(args)`, in which NumPy makes arrays of the lists among them."""
    for k, arg in enumerate(args[first:], first):
        if (isinstance(arg, tuple) or is_list(_unwrapped(arg))) and promotion.is_users_arithmetic():
            before, after = args[:k], args[k + 1 :]
            return _with_dtype(
                lambda items: call(action, [*before, items, *after], k + 1),  # noqa: B023
                arg,
                [*before, *after],
            )
    return action(list(args))


def concatenation(action: Callable[[Datum], Any], key: Datum) -> Any:
    """`action(key)` for `np.r_`, whose slices and directives stay as they are."""
    parts = key if isinstance(key, tuple) else (key,)
    slices = [part for part in parts if isinstance(part, slice)]
    promotion.doubt(*(end for part in slices for end in (part.start, part.stop, part.step)))

    def rejoined(given: list[Any]) -> Any:
        packed = iter(given[0])
        return action(tuple(p if isinstance(p, slice | str) else next(packed) for p in parts))

    return call(rejoined, [tuple(part for part in parts if not isinstance(part, slice | str))])


def _with_dtype(action: Callable[[Datum], Any], items: Datum, others: Sequence[Datum]) -> Any:
    entries = list(_entries(items))
    if not entries or not all(dtypes for _, dtypes in entries):
        return action(items)
    least = max(min(map(_rank, dtypes)) for _, dtypes in entries)
    most = max(max(map(_rank, dtypes)) for _, dtypes in entries)
    numbers = [number for number, _ in entries]
    if any(isinstance(other, type | np.dtype) for other in others):
        return action(items)
    precision_varies = _precision_varies(entries, most)
    is_stated = any(is_array(other) and _rank(other.dtype) >= most for other in others)
    if not precision_varies and (least == most or is_stated or _is_assumed_wide(numbers, most)):
        return action(items)
    if trace.hints.packs_wide_because or trace.hints.promotes_because:
        promotion.require_wide(not precision_varies and _any_is_wide(numbers, most))
        return action(items)
    promotion.doubt(*(part for number in numbers for part in _options(number)))
    if any(isinstance(number, DynamicList) for number in numbers):
        promotion.doubt_lists()
    trace.packs_narrowly = True

    def converted(dtype: Any) -> Any:
        with trace.within(dtype.name):
            return action(calls.call(_converted, [items, dtype]))

    with trace.within("dtype"):
        dtypes = calls.call(_dtype_of, [items])
    return flow.each_option(converted, dtypes)


def _precision_varies(entries: Sequence[Entry], most: int) -> bool:
    """Whether the widest kind can come in several dtypes. A sum has that of its terms."""
    possible: set[DType] = {np.dtype(bool)}
    for number, dtypes in entries:
        own = dtypes[:1] if promotion.is_running_total(number) else dtypes
        own = [*own, np.result_type(*own)] if isinstance(number, DynamicList) else own
        possible = {np.result_type(earlier, dtype) for earlier in possible for dtype in own}
    return sum(_rank(dtype) == most for dtype in possible) > 1


def _rank(dtype: DType) -> int:
    return _RANKS[dtype.kind]


def _unwrapped(value: Datum) -> Any:
    """The list inside a deque or the like, if the function has made that."""
    held = trace.heap.get(value) if is_instance(value) else None
    for cls, field in _FIELDS.items():
        if isinstance(held, dict) and issubclass(attributes.class_of(value), cls):
            return held.get(field, value)
    return value


def _options(value: Datum) -> Sequence[Datum]:
    return value.options if isinstance(value, Choice) else (value,)


def _entries(value: Datum) -> Iterator[Entry]:
    """What is no number has no dtypes."""
    value = _unwrapped(value)
    held = trace.heap.get(value) if is_fixed_list(value) and value.origin is None else value
    if isinstance(held, tuple):
        for item in tuple.__iter__(held):
            yield from _entries(item)
    elif isinstance(value, DynamicList):
        yield from ((value, dtypes) for dtypes in map(_dtypes_of, _leaves(value)))
    elif is_array(value):
        yield value, [value.dtype]
    elif all(is_numeric(option) and not is_array(option) for option in _options(value)):
        yield value, [t.dtype for option in _options(value) for t in promotion.types_of(option)]
    else:
        yield value, []


def _leaves(value: Datum) -> list[Any]:
    return list(dynamic_lists.leaves_of(value.layout)) if isinstance(value, DynamicList) else []


def _dtypes_of(leaf: Any) -> list[DType]:
    if isinstance(leaf, ChoiceLayout):
        return [option.dtype for option in leaf.options]
    if isinstance(leaf, NumberLayout):
        return [type_.dtype for type_ in (leaf.wide, *leaf.narrow)]
    return [leaf.dtype] if isinstance(leaf, Scalar | Array) else []


def _is_assumed_wide(numbers: Sequence[Datum], most: int) -> bool:
    """Emit the check that some number needs the widest kind, unless a run has failed it."""
    parts = [*numbers, *(leaf for number in numbers for leaf in _leaves(number))]
    is_apart = any(isinstance(part, Choice | ChoiceLayout) for part in parts)
    check = None if is_apart or "rule" in trace.path else specialising.assumption()
    if check is not None:
        check(_any_is_wide(numbers, most))
    return check is not None


def _any_is_wide(numbers: Sequence[Datum], most: int) -> Any:
    with trace.within("assumed"):
        found = [calls.call(_has_wide, [number, most]) for number in dict.fromkeys(numbers)]
    return functools.reduce(functools.partial(ops.apply, "logical_or"), found)


@registry.intrinsic()
def _is_single(value: Datum) -> bool:
    return all(map(is_numeric, _options(value)))


@registry.intrinsic()
def _is_wide(number: Any, most: int) -> Any:
    value = as_value(number)
    return _rank(value.dtype) >= most and (value.is_array or promotion.needs_its_kind(value))


def _has_wide(items: Any, most: int) -> Any:
    """In the subset, as are the next two."""
    if _is_single(items):
        return _is_wide(items, most)
    for item in items:
        if _has_wide(item, most):
            return True
    return len(items) == 0


def _dtype_of(items: Any) -> Any:
    if _is_single(items):
        return _own_dtype(items)
    if len(items) == 0:
        return np.dtype(float)
    dtype = _dtype_of(items[0])
    for item in items:
        dtype = np.promote_types(dtype, _dtype_of(item))
    return dtype


def _converted(items: Any, dtype: Any) -> Any:
    if _is_single(items):
        return _cast(items, dtype)
    converted = [_converted(item, dtype) for item in items]
    return tuple(converted) if isinstance(items, tuple) else converted


@registry.intrinsic()
def _own_dtype(number: Any) -> DType:
    return as_value(number).dtype


@registry.intrinsic()
def _cast(number: Any, dtype: DType) -> Any:
    return ops.cast(number, dtype)
