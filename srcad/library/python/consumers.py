"""Builtins that consume an iterable, and `functools.reduce`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from srcad.library.python.iterables import NOTHING
from srcad.library.tools import implements, intrinsic, portable
from srcad.library.tools import values as abstract
from srcad.library.tools.interpreter import callbacks, folding, showing, specialising
from srcad.library.tools.ir import INT, Array, as_value, ops, static_dims
from srcad.library.tools.semantics import arrays, calls, copies, iteration, namespaces, user_calls
from srcad.library.tools.values import is_numeric, is_static

unused = arrays.unused


@implements(sum)
def sum_(iterable: Any, start: Any = 0) -> Any:
    if isinstance(start, str):
        raise TypeError("sum() can't sum strings [use ''.join(seq) instead]")
    total = start
    for item in iterable:
        total = total + item
    return total


@implements(any)
def any_(iterable: Any) -> bool:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


@implements(all)
def all_(iterable: Any) -> bool:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


def _extreme(sign: int, args: Any, key: Any, default: Any) -> Any:
    """The first item that no later one beats."""
    if len(args) > 1 and default is not NOTHING:
        raise TypeError("Cannot specify a default for max() or min() with multiple arguments")
    best, score, found = unused(), unused(), False
    for item in args[0] if len(args) == 1 else args:
        rank = item if key is None else key(item)
        if not found:
            best, score, found = item, rank, True
        elif (rank > score) if sign > 0 else (rank < score):
            best, score = item, rank
    if found:
        return best
    if default is NOTHING:
        raise ValueError("max() or min() of an empty sequence")
    return default


@intrinsic()
def _are_integers(args: Any) -> bool:
    return len(args) == 2 and all(is_numeric(a) and as_value(a).type == INT for a in args)


@intrinsic()
def _of_integers(name: str, args: Any) -> Any:
    return ops.apply(name, *args)


@implements(max)
def max_(*args: Any, key: Any = None, default: Any = NOTHING) -> Any:
    return (
        _of_integers("maximum", args)
        if key is None and default is NOTHING and _are_integers(args)
        else _extreme(1, args, key, default)
    )


@implements(min)
def min_(*args: Any, key: Any = None, default: Any = NOTHING) -> Any:
    return (
        _of_integers("minimum", args)
        if key is None and default is NOTHING and _are_integers(args)
        else _extreme(-1, args, key, default)
    )


@implements(sorted)
def sorted_(iterable: Any, *, key: Any = None, reverse: bool = False) -> Any:
    items = list(iterable)
    keys = items if key is None else [key(item) for item in items]
    return [items[k] for k in _sorting_order(keys, reverse)]


@intrinsic()
def _sorting_order(keys: Any, reverse: Any) -> Any:
    reverse = specialising.static(reverse, "`reverse`")
    if isinstance(keys, abstract.Ref) and is_static(fixed := tuple(iteration.unpack(keys))):
        folding.guard(stable_order, [fixed, reverse], {})
        return tuple(stable_order(fixed, reverse)[0].tolist())
    count = as_value(iteration.indexable(keys).length)
    is_fixed = isinstance(keys, abstract.Ref)
    changes = copies.changed_by_comparing(iteration.unpack(keys)) if is_fixed else []
    counters = tuple(copies.counts_among(changes))
    given, counting = callbacks.passed((keys, counters))
    types: list[Any] = [Array(np.dtype(int), static_dims([count])), *(INT for _ in counters)]
    call = ops.callback(stable_order, [given, reverse, *counting], types=types, unpacks=True)
    showing.before_reading(call, sorted, [keys])
    if is_fixed:
        copies.mind_comparisons(call, changes)
    for (owner, name), total in zip(counters, call.results[1:]):
        namespaces.store(owner, name, total)
    return call.results[0]


@portable
def stable_order(keys: Any, reverse: bool, *counters: Any) -> Any:
    """And then what has become of the `counters`, each an object and the name of its attribute."""
    order = np.array(sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse), dtype=int)
    return order, *(object.__getattribute__(*counter).__index__() for counter in counters)


@intrinsic()
def _is_given(argument: Any) -> bool:
    """For an opaque object, `is` would be left to the running program."""
    return argument is not NOTHING


@intrinsic(functools.reduce)
def reduce(function: Any, iterable: Any, initial: Any = NOTHING) -> Any:
    return calls.call(_reduced, [user_calls.relayed(function), iterable, initial])


def _reduced(function: Any, iterable: Any, initial: Any = NOTHING) -> Any:
    started = _is_given(initial)
    total = initial if started else unused()
    for item in iterable:
        total, started = function(total, item) if started else item, True
    if not started:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total
