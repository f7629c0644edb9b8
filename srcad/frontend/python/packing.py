"""Gives NumPy a list of numbers in the dtype that the path decides, as for `[max(0, v), 1]`.

Such a list is taken in its widest type for as long as some number in it is not whole. Once a run
finds otherwise, the types are kept apart, and the call has a branch for each kind of dtype.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.frontend.model import flow, promotion, registry, specialising
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import (
    Choice,
    ChoiceLayout,
    Datum,
    DynamicList,
    ListLayout,
    NumberLayout,
    is_array,
    is_fixed_list,
    is_list,
    is_numeric,
)
from srcad.frontend.python import calls, operators
from srcad.ir.nodes import as_value
from srcad.ir.types import Array, DType, Scalar

_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}  # a kind can hold those of a lower rank
Entry = tuple[Datum, list[DType]]  # a number, an array or a list of them, and its possible dtypes


def call(action: Callable[[list[Datum]], Any], args: Sequence[Datum], first: int = 0) -> Any:
    """`action(args)`, in which NumPy makes arrays of the lists among them."""
    if trace.hints.packs_wide_because is not None:
        return action(list(args))
    for k, arg in enumerate(args[first:], first):
        if (isinstance(arg, tuple) or is_list(arg)) and promotion.may_mix_in_lists():
            before, after = args[:k], args[k + 1 :]
            return _with_dtype(
                lambda items: call(action, [*before, items, *after], k + 1),  # noqa: B023
                arg,
                [*before, *after],
            )
    return action(list(args))


def _with_dtype(action: Callable[[Datum], Any], items: Datum, others: Sequence[Datum]) -> Any:
    entries = list(_entries(items))
    if not entries or not all(dtypes for _, dtypes in entries):
        return action(items)
    least = max(min(map(_rank, dtypes)) for _, dtypes in entries)
    most = max(max(map(_rank, dtypes)) for _, dtypes in entries)
    numbers = [number for number, _ in entries]
    has_choices = any(isinstance(n, DynamicList) and _has_choice(n.layout) for n in numbers)
    if least == most or any(_states_dtype(other, most) for other in others):
        return action(items)
    if not has_choices and _is_assumed_wide(numbers, most):
        return action(items)
    promotion.doubt(*(part for number in numbers for part in _options(number)))
    if any(isinstance(number, DynamicList) for number in numbers):
        promotion.doubt_lists()

    trace.packs_narrowly = True

    def from_rank(rank: int) -> Any:
        fitting = [dtype for _, dtypes in entries for dtype in dtypes if _rank(dtype) <= rank]
        if rank == most and has_choices:
            return action(calls.call(_converted, [items, np.result_type(*fitting)]))
        if rank == most:
            return action(items)
        if max(map(_rank, fitting)) < rank:
            return from_rank(rank + 1)
        with trace.within(("rank", rank)):
            fits = operators.truth(calls.call(_all_fit, [items, rank]))

        def narrowly() -> Any:
            with trace.within(("narrow", rank)):
                return action(calls.call(_converted, [items, np.result_type(*fitting)]))

        return flow.branch(fits, narrowly, lambda: from_rank(rank + 1))

    return from_rank(least)


def _rank(dtype: DType) -> int:
    return _RANKS[dtype.kind]


def _states_dtype(other: Datum, most: int) -> bool:
    if is_numeric(other):
        return is_array(other) and _rank(other.dtype) >= most
    return isinstance(other, type | np.dtype)


def _options(value: Datum) -> Sequence[Datum]:
    return value.options if isinstance(value, Choice) else (value,)


def _entries(value: Datum) -> Iterator[Entry]:
    """What is no number has no dtypes."""
    held = trace.heap.get(value) if is_fixed_list(value) and value.origin is None else value
    if isinstance(held, tuple):
        for item in tuple.__iter__(held):
            yield from _entries(item)
    elif isinstance(value, DynamicList):
        yield from ((value, dtypes) for dtypes in _dtypes_in(value.layout))
    elif is_array(value):
        yield value, [value.dtype]
    elif all(is_numeric(option) and not is_array(option) for option in _options(value)):
        yield value, [t.dtype for option in _options(value) for t in promotion.types_of(option)]
    else:
        yield value, []


def _dtypes_in(layout: Any) -> Iterator[list[DType]]:
    if isinstance(layout, tuple):
        for part in layout:
            yield from _dtypes_in(part)
    elif isinstance(layout, ListLayout):
        yield from _dtypes_in(layout.item)
    elif isinstance(layout, ChoiceLayout):
        yield [option.dtype for option in layout.options]
    elif isinstance(layout, NumberLayout):
        yield [type_.dtype for type_ in (layout.wide, *layout.narrow)]
    else:
        yield [layout.dtype] if isinstance(layout, Scalar | Array) else []


def _has_choice(layout: Any) -> bool:
    if isinstance(layout, ListLayout):
        return _has_choice(layout.item)
    is_nested = isinstance(layout, tuple) and any(map(_has_choice, layout))
    return is_nested or isinstance(layout, ChoiceLayout)


def _is_assumed_wide(numbers: Sequence[Datum], most: int) -> bool:
    """Emit the check that some number needs the widest kind, unless a run has failed it."""
    is_apart = any(isinstance(number, Choice) for number in numbers)
    check = None if is_apart or "rule" in trace.path else specialising.assumption()
    if check is None:
        return False
    with trace.within("assumed"):
        found = [calls.call(_has_wide, [number, most]) for number in dict.fromkeys(numbers)]
    check(functools.reduce(functools.partial(ops.apply, "logical_or"), found))
    return True


@registry.intrinsic()
def _is_single(value: Datum) -> bool:
    return all(map(is_numeric, _options(value)))


@registry.intrinsic()
def _is_wide(number: Any, most: int) -> Any:
    value = as_value(number)
    if value.is_array or _rank(value.dtype) < most:
        return False
    if most == _RANKS["c"]:
        return ops.apply("not_equal", ops.apply("imag", value), 0.0)
    if most == _RANKS["i"]:
        return (value < 0) | (value > 1)
    return ops.apply("not_equal", ops.apply("floor", value), value)


def _has_wide(items: Any, most: int) -> Any:
    """In the subset, as are the two below."""
    if _is_single(items):
        return _is_wide(items, most)
    for item in items:
        if _has_wide(item, most):
            return True
    return len(items) == 0


def _all_fit(items: Any, rank: int) -> Any:
    if _is_single(items):
        return _fits(items, rank)
    fit = len(items) > 0  # an empty list makes floats
    for item in items:
        fit = fit & _all_fit(item, rank)
    return fit


def _converted(items: Any, dtype: Any) -> Any:
    if _is_single(items):
        return _cast(items, dtype)
    converted = [_converted(item, dtype) for item in items]
    return tuple(converted) if isinstance(items, tuple) else converted


@registry.intrinsic()
def _fits(number: Any, rank: int) -> bool:
    return _rank(as_value(number).dtype) <= rank


@registry.intrinsic()
def _cast(number: Any, dtype: DType) -> Any:
    return ops.cast(number, dtype)
