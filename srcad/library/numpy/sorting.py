"""Sorting and searching. NumPy finds the order, and the entries are then gathered by it."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.axes import flat_or_along
from srcad.library.numpy.inspection import strong
from srcad.library.numpy.memory import is_known_out_of_order
from srcad.library.numpy.results import laid_out_like
from srcad.library.tools import (
    has_kernels,
    host,
    implements,
    is_sequential,
    method,
    portable,
    refuse,
    stop_gradient,
    unexpectedly,
)

_SHORT = 64  # up to here, comparing every pair in C takes less time than a call of NumPy
_SHORT_SEARCH = 8


def _order_by_counting(a: Any) -> Any:
    """Ties and NaN leave a place at -1, because only NumPy knows how it would order them."""
    order = np.full(len(a), -1, np.intp)
    for i in range(len(a)):
        if a[i] == a[i]:
            order[np.count_nonzero(a < a[i])] = i
    return order


@method(np.ndarray)
@implements(np.argsort)
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = flat_or_along(a, axis)
    options = {"kind": "stable" if stable else kind} if stable or kind else None
    if a.ndim == 1 and a.dtype.kind != "c" and is_sequential() and len(a) <= _SHORT:
        order = _order_by_counting(a)
        if np.all(order >= 0):
            return order
    return host(np.argsort, (a, axis), options, like=(a.shape, np.intp)).copy()


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = flat_or_along(a, axis)
    return _rearranged(a, argsort(a, axis, kind, stable=stable), axis)


def _rearranged(a: Any, order: Any, axis: int) -> Any:
    result = np.take_along_axis(a, order, axis)
    return laid_out_like(result, a) if a.ndim > 1 and is_known_out_of_order(a) else result


@method(np.ndarray, "sort")
def sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = sort(a, int(axis), kind, stable=stable)


@portable
def partition_order(a: Any, kth: Any, axis: int) -> Any:
    """`np.argpartition` is free to arrange each side differently from `np.partition`."""
    ranks = np.argsort(np.argsort(np.partition(a, kth, axis), axis), axis)
    return np.take_along_axis(np.argsort(a, axis), ranks, axis)


@implements(np.partition)
def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    a, axis = flat_or_along(a, axis)
    order = host(partition_order, (a, kth, axis), like=(a.shape, np.intp))
    return _rearranged(a, order, axis)


@method(np.ndarray, "partition")
def partition_in_place(a: Any, kth: Any, axis: Any = -1) -> None:
    a[...] = partition(a, kth, int(axis))


@method(np.ndarray)
@implements(np.argpartition)
def argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    a, axis = flat_or_along(a, axis)
    return host(np.argpartition, (a, kth, axis), like=(a.shape, np.intp))


def _precedes(x: Any, y: Any) -> Any:
    """The order of `np.sort`, which puts NaN last."""
    return (x < y) | ((y != y) & (x == x))


def _bisect(a: Any, value: Any, side: str) -> Any:
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) >> 1
        if _precedes(a[middle], value) if side == "left" else not _precedes(value, a[middle]):
            low = middle + 1
        else:
            high = middle
    return np.intp(low)


def _guessed_first(a: Any, value: Any, side: str, density: Any) -> Any:
    """On an even grid, the place is one multiplication away."""
    position = (value - a[0]) * density
    if 0 <= position < len(a) - 1:
        below = int(position)
        if a[below] < value < a[below + 1]:
            return np.intp(below + 1)
    return _bisect(a, value, side)


@method(np.ndarray)
@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    a = np.asarray(a) if sorter is None else np.take(a, sorter)
    v = strong(v)
    if a.ndim != 1 or side not in ("left", "right"):
        raise ValueError("searchsorted needs a vector, and a side of 'left' or 'right'")
    if np.result_type(a, v).kind == "c" or not is_sequential():
        return host(np.searchsorted, (a, v, side), like=(v.shape, np.intp)).copy()
    if not v.ndim:
        return _bisect(a, v, side)
    values = v.reshape(-1)
    if np.result_type(a, v).char in "fd" and has_kernels():
        vectors = np.asarray(a, np.float64), np.asarray(values, np.float64)
        found = host(np.searchsorted, (*vectors, side), like=(values.shape, np.intp))
        return found.reshape(v.shape).copy()
    if unexpectedly(not np.all(a[:-1] <= a[1:])):  # each search then depends on the last
        return host(np.searchsorted, (a, v, side), like=(v.shape, np.intp)).copy()
    places = np.zeros(v.size, np.intp)
    if a.dtype.kind == "f" and len(a) > _SHORT_SEARCH:
        density = (len(a) - 1) / (a[-1] - a[0])
        for i in range(len(values)):
            places[i] = _guessed_first(a, values[i], side, density)
    else:
        for i in range(len(values)):
            places[i] = _bisect(a, values[i], side)
    return places.reshape(v.shape)


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    if np.iscomplexobj(x):
        raise TypeError("x may not be complex")
    bins, side = np.asarray(bins), "left" if right else "right"
    if not np.any(bins[:-1] > bins[1:]):  # NaN may stand anywhere
        return searchsorted(bins, x, side)
    if np.any(bins[:-1] < bins[1:]):
        raise ValueError("bins must be monotonically increasing or decreasing")
    return len(bins) - searchsorted(bins[::-1], x, side)


@implements(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
) -> Any:
    """Of equal entries, the first stands for all."""
    ar = np.asarray(ar)
    if ar.dtype.kind not in "fc":
        refuse("integers need no derivative")
    items = ar.reshape(-1) if axis is None else np.moveaxis(ar, axis, 0)
    first, inverse, counts = host(
        _places_of_unique, (stop_gradient(items), axis is None), like=[((None,), np.intp)] * 3
    )
    if axis is None:
        values, inverse = items[first], inverse.reshape(ar.shape)
    else:
        values = np.moveaxis(items[first], 0, axis)
    wanted = (return_index, return_inverse, return_counts)
    extras = [part for part, given in zip((first, inverse, counts), wanted) if given]
    return (values, *extras) if extras else values


@portable
def _places_of_unique(items: Any, is_flat: bool) -> Any:
    _, first, inverse, counts = np.unique(items, True, True, True, None if is_flat else 0)
    return first, inverse.reshape(-1), counts
