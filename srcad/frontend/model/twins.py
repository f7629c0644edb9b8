"""One object of Python's that the interpreter holds as two, as `stop_gradient` makes it.

A change to either is made to the other too. What the other cannot be given is lost there, so that
only a read of that part is refused.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

from srcad.frontend.model import lifting
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import Datum, DynamicList, Poison, Ref
from srcad.frontend.numpy import identity

LOST = Poison(
    "cannot follow a change to an object that `stop_gradient` has given a second name",
    "Call `stop_gradient` after the change, or on a copy.",
)
# In place of a list of run-time length. Its holder's twin has the list that was changed.
_OUTDATED = dataclasses.replace(LOST)
Twin = Ref | DynamicList


@dataclasses.dataclass
class _Link:
    """Passes the changes of `source` on to `target`."""

    source: Twin
    target: Twin
    fits: Callable[[Datum], bool]  # whether `target` can hold this very value
    keys: Collection[Any] | None  # the only ones that matter
    busy: list[Twin]  # which the link in the other direction shares

    def __call__(self, new: Any) -> None:
        if self.busy:
            return
        self.busy.append(self.source)
        try:
            self._pass_on(new)
        finally:
            self.busy.pop()

    def _pass_on(self, new: Any) -> None:
        source, target = self.source, self.target
        if isinstance(target, DynamicList):
            identity.rebind(target, _OUTDATED)
            trace.tell_twins(target, LOST)
            return
        old, held = _held(source), _held(target)
        if _count_outdated(new) > _count_outdated(old):
            return
        if not all(isinstance(one, tuple | dict) for one in (old, new, held)):
            if held is not None or any(target in other.candidates for other in trace.merged):
                trace.write(target, LOST)
        elif isinstance(new, tuple):
            known = {id(item): twin for item, twin in zip(old, held)}
            lifting.write(target, tuple(known.get(id(item), self._given(item)) for item in new))
        elif (entries := self._entries(old, new, held)) is not None:
            lifting.write(target, entries)

    def _entries(
        self, old: dict[Any, Any], new: dict[Any, Any], held: dict[Any, Any]
    ) -> dict[Any, Any] | None:
        changed = {
            key: self._given(value)
            for key, value in new.items()
            if (key not in old or value is not old[key]) and (self.keys is None or key in self.keys)
        }
        if self.keys is not None:
            return held | changed if changed else None
        # Of an object from outside, the heap has only the attributes that have been assigned.
        kept = [key for key in held if key not in old and key not in new]
        entries = held | changed
        return {key: entries[key] for key in (*kept, *new) if key in entries}

    def _given(self, value: Datum) -> Datum:
        return value if self.fits(value) else LOST


def _count_outdated(held: Any) -> int:
    return sum(leaf is _OUTDATED for leaf in identity.leaves(held))


def _held(twin: Twin) -> Any:
    """None if it has gone with its branch or its loop, or is no part of the heap."""
    if isinstance(twin, DynamicList):
        return None
    is_as_it_came = twin.origin is not None and twin not in trace.heap
    return lifting.contents(twin) if is_as_it_came else trace.heap.get(twin)


def link(
    original: Twin, copy: Twin, fits: Callable[[Datum], bool], keys: Collection[Any] | None = None
) -> None:
    """`fits` says which values the copy can share. With `keys`, only those are kept alike."""
    busy: list[Twin] = []
    trace.twins.setdefault(original, []).append(_Link(original, copy, fits, keys, busy))
    trace.twins.setdefault(copy, []).append(_Link(copy, original, lambda value: True, keys, busy))


def are_one(a: Datum, b: Datum) -> bool:
    found, pending = set(), [a]
    while pending:
        if (twin := pending.pop()) not in found:
            found.add(twin)
            pending += [link.target for link in trace.twins.get(twin, ())]
    return b in found
