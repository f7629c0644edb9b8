"""What keeps items in order. Each is followed only where a derivative needs it."""

from __future__ import annotations

import bisect
import functools
import heapq
from collections.abc import Iterator
from typing import Any

from srcad.library.python.second_choices import only_if
from srcad.library.tools import UnsupportedError, intrinsic
from srcad.library.tools.interpreter import behaviours, callbacks, flow, recipe, trace, values_in
from srcad.library.tools.semantics import calls
from srcad.library.tools.values import is_array, is_list


def _is_wanted(sequences: tuple[Any, ...]) -> bool:
    """They must be finite, since they are read to their ends at once."""
    is_finite = all(is_array(one) or is_list(one) or type(one) is tuple for one in sequences)
    return trace.offer_to_follow("orderings") and is_finite


def _declare_search(real_search: Any, real_insertion: Any, goes_last: bool) -> None:
    def search(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> int:
        if lo < 0:
            raise ValueError("lo must be non-negative")
        end = len(a) if hi is None or hi == -1 else hi
        while lo < end:
            middle = (lo + end) // 2
            other = a[middle] if key is None else key(a[middle])
            if x < other if goes_last else not other < x:
                end = middle
            else:
                lo = middle + 1
        return int(lo)

    @intrinsic(real_search)
    def choose(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("key") is not None:
            found, refusal = flow.attempt(
                lambda: calls.call(search, args, kwargs), UnsupportedError
            )
            if refusal is None:
                return found
        return callbacks.call_unknown(real_search, args, kwargs)

    @only_if(real_insertion, lambda args: _is_wanted(args[:1]))
    def insort(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> None:
        a.insert(search(a, x if key is None else key(x), lo, hi, key=key), x)


_declare_search(bisect.bisect_right, bisect.insort_right, True)
_declare_search(bisect.bisect_left, bisect.insort_left, False)


def _needs_following(args: tuple[Any, ...]) -> bool:
    """A real key would go on seeing the arrays of a run that has been abandoned."""
    is_offered = trace.offer(functools.cmp_to_key, anywhere=True)
    return is_offered or any(value.is_array for value in values_in(recipe(args)))


@only_if(functools.cmp_to_key, _needs_following)
def cmp_to_key(mycmp: Any) -> Any:
    """A sort compares copies, so only a function that changes nothing can stay the program's."""
    return lambda obj: Compared(obj, mycmp) if _is_pure(mycmp, obj) else _real_key(mycmp)(obj)


@intrinsic()
def _is_pure(compare: Any, obj: Any) -> bool:
    return behaviours.of(compare, (obj, obj), {}).is_pure


@intrinsic()
def _real_key(compare: Any) -> Any:
    return callbacks.call_unknown(functools.cmp_to_key, [compare], {})


class Compared:
    def __init__(self, obj: Any, compare: Any) -> None:
        self.obj, self._compare = obj, compare

    def __lt__(self, other: Any) -> Any:
        return self._compare(self.obj, other.obj) < 0

    def __gt__(self, other: Any) -> Any:
        return self._compare(self.obj, other.obj) > 0

    def __le__(self, other: Any) -> Any:
        return self._compare(self.obj, other.obj) <= 0

    def __eq__(self, other: Any) -> Any:
        return self._compare(self.obj, other.obj) == 0


def _merged(first: Any, second: Any, key: Any, reverse: bool) -> Any:
    result, i, j = [], 0, 0
    while i < len(first) and j < len(second):
        a, b = (first[i], second[j]) if key is None else (key(first[i]), key(second[j]))
        if a < b if reverse else b < a:
            result.append(second[j])
            j += 1
        else:
            result.append(first[i])
            i += 1
    for k in range(i, len(first)):
        result.append(first[k])
    for k in range(j, len(second)):
        result.append(second[k])
    return result


@only_if(heapq.merge, _is_wanted)
def merge(*iterables: Any, key: Any = None, reverse: bool = False) -> Iterator[Any]:
    result = iterables[0] if iterables else ()
    for other in iterables[1:]:
        result = _merged(result, other, key, reverse)
    yield from result
