"""Arrays that both a program and opaque code hold, kept in step when a run is repeated."""

from __future__ import annotations

import collections
import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Saved = Sequence[tuple[Array, Array]]  # arrays, each with a copy
_MOST = 8  # only the latest are followed, since each opaque call saves them all


def holders(array: Array) -> int:
    """A count that grows if the array, or a view of it, is stored somewhere."""
    return sys.getrefcount(array) + (0 if array.base is None else sys.getrefcount(array.base))


def differ(a: Array, b: Array) -> bool:
    return a is not b and a.tobytes() != b.tobytes()


def refill(array: Array, content: Array) -> None:
    if array.flags.writeable and differ(array, content):
        array[...] = content


class SharedArrays:
    """Opaque code may hold an array of an abandoned run, for which this run has another."""

    def __init__(self) -> None:
        self._pairs: collections.deque[tuple[Array, Array]] = collections.deque(maxlen=_MOST)

    def add(self, theirs: Array, ours: Array) -> None:
        if not any(theirs is known for known, _ in self._pairs):
            self._pairs.append((theirs, ours))

    @contextlib.contextmanager
    def in_step(self) -> Iterator[None]:
        """Around a call that may read or write the arrays that opaque code holds."""
        twins = [(theirs, ours, ours.copy()) for theirs, ours in self._pairs if theirs is not ours]
        for theirs, ours, _ in twins:
            refill(theirs, ours)
        yield
        for theirs, ours, before in twins:
            if differ(theirs, before):
                refill(ours, theirs)

    def saved(self) -> Saved:
        return [(theirs, ours.copy("K")) for theirs, ours in self._pairs]

    def restore(self, saved: Saved) -> None:
        for array, content in saved:
            for theirs, ours in self._pairs:
                if theirs is array:
                    refill(ours, content)
