"""`heapq`. Items end up where CPython puts them, since programs read the list and ties show."""

from __future__ import annotations

import heapq
from typing import Any

from srcad.library.python.containers import own_items
from srcad.library.tools import implements


def _as_list(heap: Any) -> Any:
    """The methods of a subclass play no part."""
    if not isinstance(heap, list):
        raise TypeError("heap argument must be a list")
    return own_items(heap)


def _float_up(heap: Any, item: Any, hole: int, top: int) -> None:
    while hole > top and item < heap[(hole - 1) // 2]:
        heap[hole] = heap[(hole - 1) // 2]
        hole = (hole - 1) // 2
    heap[hole] = item


def _settle(heap: Any, item: Any, top: int) -> None:
    """Put `item` in place of the one at `top`: the hole sinks to a leaf, then the item rises."""
    hole = top
    while 2 * hole + 1 < len(heap):
        child = 2 * hole + 1
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[hole] = heap[child]
        hole = child
    _float_up(heap, item, hole, top)


@implements(heapq.heappush)
def heappush(heap: Any, item: Any, /) -> None:
    heap = _as_list(heap)
    heap.append(item)
    _float_up(heap, item, len(heap) - 1, 0)


@implements(heapq.heapreplace)
def heapreplace(heap: Any, item: Any, /) -> Any:
    heap = _as_list(heap)
    smallest = heap[0]
    _settle(heap, item, 0)
    return smallest


@implements(heapq.heappop)
def heappop(heap: Any, /) -> Any:
    heap = _as_list(heap)
    last = heap.pop()
    return heapreplace(heap, last) if heap else last


@implements(heapq.heappushpop)
def heappushpop(heap: Any, item: Any, /) -> Any:
    heap = _as_list(heap)
    return heapreplace(heap, item) if heap and heap[0] < item else item


@implements(heapq.heapify)
def heapify(heap: Any, /) -> None:
    heap = _as_list(heap)
    for top in reversed(range(len(heap) // 2)):
        _settle(heap, heap[top], top)
