"""`itertools`."""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from srcad.library.python.consumers import unused
from srcad.library.python.iterables import FOREVER, Stepped
from srcad.library.tools import UnsupportedError, implements, intrinsic, static, values
from srcad.library.tools.interpreter import F, callbacks, lifting, recipe, refuse, trace, values_in
from srcad.library.tools.ir import Value, as_value, is_inexact, ops
from srcad.library.tools.semantics import calls, iteration, read_ahead, subscripts
from srcad.library.tools.values import DynamicList, Intrinsic, Items, Range, Ref, is_array, is_list

_CHANGED_IN_FIRST_ROUND = "cannot follow items that change in the first round of `cycle`"


def _opening(real: Any, *places: int) -> Callable[[F], F]:
    """A generator that stands for `real`, which asks these arguments for iterators at once."""

    def declare(function: F) -> F:
        @intrinsic(real)
        def start(*args: Any, **kwargs: Any) -> Any:
            given = list(args)
            for k in (k for k in places if k < len(args)):
                with trace.within(("opened", k)):
                    given[k] = iteration.opened(args[k])
            return calls.call(function, given, kwargs)

        return function

    return declare


@_opening(itertools.accumulate, 0)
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
    yield from from_iterable(iterables)


@implements(calls.CHAIN_FROM_ITERABLE)
def from_iterable(iterables: Any) -> Iterator[Any]:
    for iterable in iterables:
        yield from iterable


@intrinsic()
def _pool(iterable: Any) -> Any:
    """An iterable's present items by position, to be run over many times."""
    if (numbers := lifting.long_list(iterable)) is not None:
        return Items(
            ops.dim(numbers, 0), lambda k: ops.cast(ops.index(numbers, [k]), numbers.dtype, True)
        )
    if is_list(iterable):
        return iteration.indexable(calls.method(iterable, "copy"))
    is_reusable = isinstance(iterable, range | Range) and getattr(iterable, "state", None) is None
    return iterable if is_reusable else iteration.snapshot(iterable)


@implements(itertools.product)
def product(*iterables: Any, repeat: int = 1) -> Any:
    return _nested(tuple([_pool(iterable) for iterable in iterables]) * repeat, ())


def _nested(pools: Any, chosen: Any) -> Iterator[Any]:
    if pools:
        for item in pools[0]:
            yield from _nested(pools[1:], (*chosen, item))
    else:
        yield chosen


def _size(r: Any) -> Any:
    if r < 0:
        raise ValueError("r must be non-negative")
    return static(r)


def _ordered(pool: Any, count: int, first: Any, gap: int, chosen: Any) -> Iterator[Any]:
    if count:
        for k in range(first, len(pool)):
            yield from _ordered(pool, count - 1, k + gap, gap, (*chosen, pool[k]))
    else:
        yield chosen


@implements(itertools.combinations)
def combinations(iterable: Any, r: int) -> Any:
    return _ordered(_pool(iterable), _size(r), 0, 1, ())


@implements(itertools.combinations_with_replacement)
def combinations_with_replacement(iterable: Any, r: int) -> Any:
    return _ordered(_pool(iterable), _size(r), 0, 0, ())


@_opening(itertools.pairwise, 0)
def pairwise(iterable: Any) -> Iterator[Any]:
    previous, started = unused(), False
    for item in iterable:
        if started:
            yield previous, item
        previous, started = item, True


@intrinsic()
def _endless(function: Any, times: Any = FOREVER) -> Any:
    items = Items(times, lambda k: calls.call(function, [k]), snapshot=lambda: items)
    return iteration.new_iterator(items)


@implements(itertools.count)
def count(start: Any = 0, step: Any = 1) -> Any:
    if isinstance(start, int) and isinstance(step, int):
        return _endless(lambda k: start + k * step)
    return _RunningCount(start, step)


class _RunningCount(Stepped):
    """Floats are added up, and so round otherwise than a product would."""

    def __init__(self, start: Any, step: Any) -> None:
        self.following, self.step = start, step

    def __next__(self) -> Any:
        current, self.following = self.following, self.following + self.step
        return current


@implements(itertools.repeat)
def repeat(object: Any, times: Any = FOREVER) -> Any:
    return _endless(lambda k: object, max(operator.index(times), 0))


@implements(itertools.cycle)
def cycle(iterable: Any) -> Any:
    """The first round reads each item when it is asked for, and the others repeat that."""
    pool, first_round = _pools_of_cycle(iterable)

    def item(k: int) -> Any:
        if k < len(pool):
            first_round(k)
        return pool[k % len(pool)]

    return _endless(item, FOREVER if len(pool) else 0)


@intrinsic()
def _pools_of_cycle(iterable: Any) -> tuple[Any, Any]:
    """Its items as they are now, and what keeps one of them true to a later change."""
    is_generator = isinstance(iterable, values.Iterator) and not isinstance(iterable.source, Items)
    is_plain = (
        is_array(iterable) or is_list(iterable) or isinstance(iterable, tuple | range | Range)
    )
    live = None if is_generator or is_plain else iteration.indexable(iterable)
    pool = read_ahead.items_of(iterable) if is_generator else calls.call(_pool, [live or iterable])
    held = trace.heap.get(iterable) if isinstance(iterable, Ref) else None

    def first_round(k: Any) -> None:
        if live is not None:
            now = subscripts.get(Items(live.length, live.at, live.is_static), k)
            _require_same(subscripts.get(pool, k), now, _CHANGED_IN_FIRST_ROUND)
        if isinstance(iterable, values.Iterator):
            if trace.hints.stepped & {iterable.state.site}:
                refuse("cannot use an iterator that `cycle` has been given", "Make it a list.")
        elif is_array(iterable) and iterable.ndim == 1:
            ops.store(pool.at(slice(None)), [as_value(k)], ops.index(iterable, [k]))
        elif not live and held is not None and not read_ahead.is_same(trace.heap[iterable], held):
            refuse(_CHANGED_IN_FIRST_ROUND, "Copy it.")

    return pool, Intrinsic(first_round)


def _require_same(kept: Any, now: Any, complaint: str) -> None:
    if isinstance(kept, tuple) and isinstance(now, tuple):
        for pair in zip(kept, now):
            _require_same(*pair, complaint)
    elif all(values.is_numeric(one) and not is_array(one) for one in (kept, now)):
        is_same = ops.apply("equal", kept, now) | ops.apply("not_equal", kept, kept)
        ops.require(is_same, UnsupportedError, complaint)


@_opening(itertools.islice, 0)
def islice(iterable: Any, *bounds: Any) -> Any:
    part = slice(*tuple([end if end is None else operator.index(end) for end in bounds]))
    start, step = part.start or 0, 1 if part.step is None else part.step
    if start < 0 or step < 1 or (part.stop is not None and part.stop < 0):
        raise ValueError("islice() needs bounds that are not negative, and a positive step")
    return _slice_of(iterable, start, part.stop, step)


def _slice_of(iterable: Any, start: Any, stop: Any, step: Any) -> Iterator[Any]:
    if stop is None or stop > 0 or start > 0:
        for k, item in enumerate(iterable):
            if k >= start and (k - start) % step == 0 and (stop is None or k < stop):
                yield item
            if stop is not None and k + 1 >= max(start, stop):
                break


@_opening(itertools.starmap, 1)
def starmap(function: Any, iterable: Any) -> Iterator[Any]:
    for items in iterable:
        yield function(*items)


@_opening(itertools.takewhile, 1)
def takewhile(predicate: Any, iterable: Any) -> Iterator[Any]:
    for item in iterable:
        if not predicate(item):
            break
        yield item


@_opening(itertools.dropwhile, 1)
def dropwhile(predicate: Any, iterable: Any) -> Iterator[Any]:
    dropping = True
    for item in iterable:
        dropping = dropping and bool(predicate(item))
        if not dropping:
            yield item


@_opening(itertools.filterfalse, 1)
def filterfalse(function: Any, iterable: Any) -> Iterator[Any]:
    for item in iterable:
        if not (item if function is None else function(item)):
            yield item


@_opening(itertools.compress, 0, 1)
def compress(data: Any, selectors: Any) -> Iterator[Any]:
    for item, selected in zip(data, selectors):
        if selected:
            yield item


def _for_floats(real: Any) -> Callable[[F], F]:
    """An implementation for sequences of floats. Anything else is left to the real function."""

    def declare(function: F) -> F:
        @intrinsic(real)
        def choose(*args: Any, **kwargs: Any) -> Any:
            sequences = [a for a in args if is_array(a) or is_list(a) or isinstance(a, tuple)]
            has_floats = any(is_inexact(v.type) for v in values_in(recipe(tuple(sequences))))
            is_simple = all(isinstance(a, int) or any(a is s for s in sequences) for a in args)
            if is_simple and (has_floats or any(isinstance(arg, DynamicList) for arg in args)):
                return calls.call(function, args, kwargs)
            return callbacks.call_unknown(real, args, kwargs)

        return function

    return declare


@_for_floats(itertools.tee)
def tee(iterable: Any, n: int = 2, /) -> Any:
    pool = _unchanging_pool(iterable)
    return tuple([iter(pool) for _ in tuple(range(static(n)))])


@intrinsic()
def _unchanging_pool(iterable: Any) -> Any:
    """`tee` reads an item when the first of its iterators asks, and so would see a change."""
    pool, changed = calls.call(_pool, [iterable]), "cannot follow a change to what `tee` was given"
    held = trace.heap.get(iterable) if isinstance(iterable, Ref) else None

    def at(k: Any) -> Any:
        item = pool.at(k)
        if isinstance(iterable, Ref):
            if not read_ahead.is_same(trace.heap.get(iterable), held):
                refuse(changed, "Give it a copy.")
        elif isinstance(item, Value) and not item.ndim and not isinstance(iterable, tuple):
            _require_same(item, iteration.indexable(iterable).at(k), changed)
        return item

    return dataclasses.replace(pool, at=at)


@_for_floats(itertools.zip_longest)
def zip_longest(*iterables: Any, fillvalue: Any = None) -> Iterator[Any]:
    for k in range(max([len(iterable) for iterable in iterables])):
        yield _row(iterables, k, fillvalue)


def _row(sequences: Any, k: Any, fill: Any) -> Any:
    if not sequences:
        return ()
    return (sequences[0][k] if k < len(sequences[0]) else fill, *_row(sequences[1:], k, fill))


@_for_floats(itertools.permutations)
def permutations(iterable: Any, r: Any = None) -> Any:
    pool = _pool(iterable)
    return _arranged(pool, _size(len(pool) if r is None else r), (), ())


def _arranged(pool: Any, count: int, taken: Any, chosen: Any) -> Iterator[Any]:
    if count:
        for k in range(len(pool)):
            if k not in taken:
                yield from _arranged(pool, count - 1, (*taken, k), (*chosen, pool[k]))
    else:
        yield chosen
