"""Builtins that make or consume iterables, and their kin in `itertools` and `functools`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from srcad.library.tools import implements, intrinsic, portable, static
from srcad.library.tools import values as abstract
from srcad.library.tools.interpreter import (
    callbacks,
    fail,
    flow,
    lifting,
    refuse,
    specialising,
    trace,
)
from srcad.library.tools.ir import INT, Array, Effect, as_value, builder, ops, static_dims, walk
from srcad.library.tools.semantics import arrays, attributes, calls, iteration
from srcad.library.tools.values import (
    Host,
    Items,
    Range,
    is_instance,
    is_numeric,
    is_object,
    is_static,
    plain,
)

NOTHING = ...  # an argument that was not given
FOREVER = 2**62


@intrinsic(len)
def len_(obj: Any) -> Any:
    obj = callbacks.typed(obj)
    if is_instance(obj):
        return calls.method(obj, "__len__")
    if isinstance(obj, Host) or is_object(obj):
        return ops.callback(len, [callbacks.passed(obj)], types=[INT], effect=Effect.ORDERED).result
    if (
        isinstance(obj, abstract.Iterator)
        or (is_numeric(obj) and not as_value(obj).ndim)
        or obj is None
    ):
        raise TypeError(f"object of type '{attributes.class_of(obj).__name__}' has no len()")
    return len(obj) if is_static(obj) else iteration.indexable(obj).length


@intrinsic(range)
def range_(*args: Any) -> Any:
    bounds = [arrays.integer(arg) for arg in args]
    if is_static(tuple(bounds)) or not 0 < len(bounds) < 4:
        return range(*bounds)
    start, stop, step = [0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1][:3]
    ops.require(ops.apply("not_equal", step, 0), ValueError, "range() arg 3 must not be zero")
    return Range(start, stop, step)


@intrinsic(slice)
def slice_(*args: Any) -> slice:
    return slice(*args)


def _runs_once(value: Any) -> bool:
    return isinstance(value, abstract.Iterator) and not isinstance(value.source, Items)


@intrinsic(enumerate)
def enumerate_(iterable: Any, start: Any = 0) -> Any:
    if _runs_once(iterable):
        return calls.call(_counting, [iterable, start])
    items, first = iteration.indexable(callbacks.typed(iterable)), arrays.integer(start)
    numbered = Items(
        items.length,
        lambda k: (plain(as_value(k) + first), items.at(k)),
        items.is_static,
        items.lists,
    )
    return iteration.new_iterator(numbered)


def _counting(iterable: Any, number: Any) -> Iterator[Any]:
    for item in iterable:
        yield number, item
        number += 1


@intrinsic(zip)
def zip_(*iterables: Any, strict: bool = False) -> Any:
    lazy = next((k for k, iterable in enumerate(iterables) if _runs_once(iterable)), None)
    if lazy is not None and not strict:
        before, after = (
            _side_by_side(iterables[:lazy]),
            _side_by_side(iterables[lazy + 1 :], "after"),
        )
        return calls.call(_zip_with_generator, [before, iterables[lazy], after])
    return iteration.new_iterator(_side_by_side(iterables, strict=strict)) if iterables else ()


def _side_by_side(iterables: Any, label: str = "", strict: bool = False) -> Items:
    sources, block = [], builder.cursor.block
    start = len(block.ops)
    for k, iterable in enumerate(iterables):
        with trace.within((label, k)):
            sources.append(iteration.indexable(callbacks.typed(iterable)))
    acts = (
        op.is_a(ops.Store, ops.Scatter) or op.effect.is_observable for op in walk(block.ops[start:])
    )
    if any(map(_runs_once, iterables)) and any(acts):
        refuse("cannot interleave two generators that write or have effects", "Make one a list.")
    length = as_value(sources[0].length if sources else FOREVER)
    for other in sources[1:]:
        if strict:
            same = ops.apply("equal", length, other.length)
            ops.require(same, ValueError, "zip() arguments differ in length")
        length = ops.apply("minimum", length, other.length)
    unrolled = any(source.is_static for source in sources)
    lists = tuple(one for source in sources for one in source.lists)
    return Items(plain(length), lambda k: tuple(s.at(k) for s in sources), unrolled, lists)


def _zip_with_generator(before: Any, generator: Any, after: Any) -> Iterator[Any]:
    """The generator drives the loop, and runs exactly as far as Python would run it."""
    k = 0
    if len(before):
        for item in generator:
            if k >= len(after):
                break
            yield (*before[k], item, *after[k])
            k += 1
            if k >= len(before):
                break


@intrinsic(reversed)
def reversed_(sequence: Any) -> Any:
    if isinstance(sequence, range | Range):
        count = iteration.indexable(sequence).length
        last = plain((as_value(count) - 1) * sequence.step + sequence.start)
        backwards = plain(-as_value(sequence.step))
        return Range(last, plain(as_value(sequence.start) + backwards), backwards)
    items = iteration.indexable(sequence)
    flipped = Items(
        items.length, lambda k: items.at(plain(as_value(items.length) - 1 - k)), items.is_static
    )
    return iteration.new_iterator(flipped)


@intrinsic(iter)
def iter_(iterable: Any) -> Any:
    if isinstance(iterable, abstract.Iterator):
        return iterable
    return (
        calls.method(iterable, "__iter__")
        if is_instance(iterable)
        else iteration.new_iterator(iteration.indexable(iterable))
    )


@intrinsic(next)
def next_(iterator: Any, default: Any = NOTHING) -> Any:
    if isinstance(iterator, Host) or is_object(iterator):
        return callbacks.call_back(
            next, [iterator] if default is NOTHING else [iterator, default], {}
        )
    if is_instance(iterator):
        return calls.method(iterator, "__next__")
    if _runs_once(iterator):
        return calls.call(_first, [iterator, default])
    if not isinstance(iterator, abstract.Iterator) or not isinstance(
        items := iterator.source, Items
    ):
        raise TypeError(f"'{attributes.class_of(iterator).__name__}' object is not an iterator")
    position = lifting.contents(iterator.state)["position"]
    if items.is_static:
        position = specialising.static(position, "the position in this iterator")

    def advance() -> Any:
        trace.heap[iterator.state] = {"position": plain(as_value(position) + 1)}
        return items.at(position)

    return flow.branch(
        as_value(position) < items.length,
        advance,
        lambda: fail(StopIteration) if default is NOTHING else default,
    )


def _first(iterator: Any, default: Any) -> Any:
    for item in iterator:
        return item
    if default is NOTHING:
        raise StopIteration
    return default


@implements(map)
def map_(function: Any, iterable: Any, *others: Any) -> Iterator[Any]:
    if others:
        for items in zip(iterable, *others):
            yield function(*items)
    else:
        for item in iterable:
            yield function(item)


@implements(filter)
def filter_(function: Any, iterable: Any) -> Iterator[Any]:
    for item in iterable:
        if item if function is None else function(item):
            yield item


@implements(sum)
def sum_(iterable: Any, start: Any = 0) -> Any:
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


unused = arrays.unused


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
        if key is None and _are_integers(args)
        else _extreme(1, args, key, default)
    )


@implements(min)
def min_(*args: Any, key: Any = None, default: Any = NOTHING) -> Any:
    return (
        _of_integers("minimum", args)
        if key is None and _are_integers(args)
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
        return tuple(stable_order(fixed, reverse).tolist())
    count = as_value(iteration.indexable(keys).length)
    like = Array(np.dtype(int), static_dims([count]))
    return ops.callback(stable_order, [callbacks.passed(keys), reverse], types=[like]).result


@portable
def stable_order(keys: Any, reverse: bool) -> Any:
    return np.array(sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse), dtype=int)


@implements(functools.reduce)
def reduce(function: Any, iterable: Any, initial: Any = NOTHING) -> Any:
    started = initial is not NOTHING
    total = initial if started else unused()
    for item in iterable:
        total, started = function(total, item) if started else item, True
    if not started:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


@implements(itertools.accumulate)
def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    started = initial is not None
    total = initial if started else unused()
    if started:
        yield total
    for item in iterable:
        total = item if not started else total + item if func is None else func(total, item)
        started = True
        yield total


@implements(itertools.chain)
def chain(*iterables: Any) -> Iterator[Any]:
    for iterable in iterables:
        yield from iterable


@intrinsic()
def _pool(iterable: Any) -> Any:
    """An iterable by position, to be run over many times."""
    return iterable if isinstance(iterable, range | Range) else iteration.indexable(iterable)


@implements(itertools.product)
def product(*iterables: Any, repeat: int = 1) -> Any:
    return _nested(tuple([_pool(iterable) for iterable in iterables]) * repeat, ())


def _nested(pools: Any, chosen: Any) -> Iterator[Any]:
    if pools:
        for item in pools[0]:
            yield from _nested(pools[1:], (*chosen, item))
    else:
        yield chosen


def _ordered(pool: Any, count: int, first: Any, gap: int, chosen: Any) -> Iterator[Any]:
    if count:
        for k in range(first, len(pool)):
            yield from _ordered(pool, count - 1, k + gap, gap, (*chosen, pool[k]))
    else:
        yield chosen


@implements(itertools.combinations)
def combinations(iterable: Any, r: int) -> Any:
    return _ordered(_pool(iterable), static(r), 0, 1, ())


@implements(itertools.combinations_with_replacement)
def combinations_with_replacement(iterable: Any, r: int) -> Any:
    return _ordered(_pool(iterable), static(r), 0, 0, ())


@implements(itertools.pairwise)
def pairwise(iterable: Any) -> Iterator[Any]:
    previous, started = unused(), False
    for item in iterable:
        if started:
            yield previous, item
        previous, started = item, True


@intrinsic()
def _endless(function: Any, times: Any = FOREVER) -> Any:
    return iteration.new_iterator(Items(times, lambda k: calls.call(function, [k])))


@implements(itertools.count)
def count(start: Any = 0, step: Any = 1) -> Any:
    return _endless(lambda k: start + k * step)


@implements(itertools.repeat)
def repeat(object: Any, times: Any = FOREVER) -> Any:
    return _endless(lambda k: object, times)


@implements(itertools.cycle)
def cycle(iterable: Any) -> Any:
    pool = _pool(iterable)
    return _endless(lambda k: pool[k % len(pool)])


@implements(itertools.islice)
def islice(iterable: Any, *bounds: Any) -> Iterator[Any]:
    part = slice(*bounds)
    start, step = part.start or 0, part.step or 1
    if part.stop is None or part.stop > start:
        for k, item in enumerate(iterable):
            if k >= start and (k - start) % step == 0:
                yield item
            if part.stop is not None and k + 1 >= part.stop:
                break


@implements(itertools.starmap)
def starmap(function: Any, iterable: Any) -> Iterator[Any]:
    for items in iterable:
        yield function(*items)
