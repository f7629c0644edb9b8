"""Arrays that both a program and opaque code hold, kept in step when a run is repeated."""

from __future__ import annotations

import collections
import contextlib
import sys
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from srcad.errors import Position, UnsupportedError

Array = np.ndarray[Any, Any]
Saved = Sequence[tuple[Array, Array]]  # arrays, each with a copy
_MOST = 8  # only the latest are followed, since each opaque call saves them all
# Bytes of a call's inputs that are compared in all, after its opaque calls. A program that has
# finished once is seldom repeated.
_FIRST_BUDGET, _LATER_BUDGET = 2**28, 2**20


def arrays_in(given: object) -> Iterator[Array]:
    if isinstance(given, np.ndarray):
        yield given
    elif isinstance(given, tuple | list | dict):
        for item in given.values() if isinstance(given, dict) else given:
            if item is not given:
                yield from arrays_in(item)


def containers_of(arrays: list[Array], arguments: list[Any]) -> list[object]:
    """For each array, the list, tuple or dict among the arguments that holds it, or None."""
    containers = (one for one in arguments if arrays and isinstance(one, tuple | list | dict))
    found = {id(array): one for one in containers for array in arrays_in(one)}
    return [found.get(id(array)) for array in arrays]


def holders(array: Array, container: object) -> int:
    """A count that grows if the array, a view of it or its container is stored somewhere."""
    return sum(sys.getrefcount(one) for one in (array, array.base, container) if one is not None)


def differ(a: Array, b: Array) -> bool:
    return a is not b and a.tobytes() != b.tobytes()


def refill(array: Array, content: Array) -> None:
    if array.flags.writeable and differ(array, content):
        array[...] = content


def saved_if_rearranged(given: object, before: Sequence[Array]) -> Saved:
    """A container that outlasts the run then has other arrays in the places that are restored."""
    now = list(arrays_in(given))
    is_same = sorted(map(id, now)) == sorted(map(id, before))
    return () if is_same else [(array, array.copy()) for array in now]


class SharedArrays:
    """Opaque code may hold an array of an abandoned run, for which this run has another."""

    def __init__(self) -> None:
        self._pairs: collections.deque[tuple[Array, Array]] = collections.deque(maxlen=_MOST)

    def add(self, theirs: Array, ours: Array) -> None:
        if not self.holds(theirs):
            self._pairs.append((theirs, ours))

    def ours(self, theirs: Any) -> Any:
        return next((ours for known, ours in self._pairs if known is theirs), theirs)

    def holds(self, theirs: Array) -> bool:
        return any(theirs is known for known, _ in self._pairs)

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


class CopiedParts:
    """Arrays of an object that each run makes anew. The program has copies, which may go stale."""

    def __init__(self) -> None:
        self._arrays: dict[Hashable, list[Array]] = collections.defaultdict(list)
        self._in_use: dict[Hashable, Array] = {}  # with what they held when they were taken
        self._keys: dict[tuple[int, str], Hashable] = {}  # the latest, by owner and name

    def note(self, key: Hashable, content: Array, copied: Array, way: Any, may_show: bool) -> None:
        """`way` is the owner, and the name of the attribute."""
        self._arrays[key] += [getattr(*way), copied]
        if may_show:
            self._in_use[key], self._keys[id(way[0]), way[1]] = content, key

    def handed_back(self, owner: object, name: str, value: Any) -> Any:
        """What to assign. `owner.name *= 2` has changed the copy, and means the original."""
        key = self._keys.pop((id(owner), name), None)
        if key is None or not isinstance(value, np.ndarray):
            return value
        *_, original, copied = self._arrays[key]
        content = self._in_use[key]
        is_the_copy = np.may_share_memory(value, copied) or differ(copied, content)
        is_alike = (value.shape, value.dtype) == (copied.shape, copied.dtype)
        if differ(original, content) or not (is_the_copy and is_alike) or differ(copied, value):
            return value
        refill(original, copied)
        self._arrays[key], self._in_use[key] = [copied], copied.copy()
        return original

    def have_changed(self) -> bool:
        in_use = self._in_use.items()
        return any(differ(array, content) for key, content in in_use for array in self._arrays[key])


def changed_meanwhile(position: Position | None = None) -> UnsupportedError:
    return UnsupportedError(
        "opaque code has changed an array that the function took from it earlier",
        "Take the array after that call, or `.copy()` it.",
        position,
    )


class InputHistory:
    """What opaque code has done to a call's arrays, so that a repeated run can go through it."""

    def __init__(self) -> None:
        self._initial: dict[int, tuple[Array, Array]] = {}
        self._latest: dict[int, Array] = {}
        self._compared = 0
        self._has_gaps = False

    def start(self, inputs: Iterable[object]) -> None:
        """Before each run. It finds the arrays as the first run did."""
        for key, (array, content) in self._initial.items():
            if self._has_gaps and differ(array, self._latest[key]):
                raise UnsupportedError(
                    "opaque code changes an array that the function reads, and does so too often "
                    "for the call to be repeated",
                    "Have that code return a new array.",
                )
            refill(array, content)
        for one in inputs:
            if isinstance(one, np.ndarray) and one.flags.writeable and id(one) not in self._initial:
                self._initial[id(one)] = one, one.copy("K")
        self._latest = {key: content for key, (_, content) in self._initial.items()}

    def changes(self, is_first: bool) -> Saved:
        """Those since the last opaque call."""
        self._compared += sum(content.nbytes for content in self._latest.values())
        self._has_gaps |= self._compared > (_FIRST_BUDGET if is_first else _LATER_BUDGET)
        if self._has_gaps:
            return ()
        arrays = (array for array, _ in self._initial.values())
        saved = [(a, a.copy("K")) for a in arrays if differ(a, self._latest[id(a)])]
        self._latest |= {id(array): content for array, content in saved}
        return saved

    def replay(self, saved: Saved) -> None:
        for array, content in saved:
            if id(array) in self._initial:
                refill(array, content)
                self._latest[id(array)] = content


def is_whole(data: Any) -> bool:
    """Whether a copy can take its place. The items of an array of objects may be held apart."""
    arrays = [data, *getattr(data, "__dict__", {}).values()]
    return not any(type(array) is np.ndarray and array.dtype == object for array in arrays)
