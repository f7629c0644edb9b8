"""The order of a set's members, which follows from all that has been done to the set.

No copy keeps it. So a real set is made again by the same steps each time that one is needed.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

from srcad.frontend.model import lifting
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import Ref

_MOST_STEPS = 300  # to make one set; after that it is made from its members alone


@dataclasses.dataclass(frozen=True)
class History:
    make: Callable[[], Any]  # gives a collection that the caller may change
    steps: int = 1


def of_constant(collection: Any) -> History:
    return History(lambda: collection)


def after(action: Callable[..., Any], operands: Sequence[History]) -> History:
    steps = 1 + sum(operand.steps for operand in operands)
    return History(lambda: action(*[operand.make() for operand in operands]), steps)


def note(payload: Ref, members: Collection[Any], history: History) -> None:
    """`history` gives the set `members`, which `payload` holds on this path."""
    if history.steps > _MOST_STEPS:
        listed = list(members)
        history = History(lambda: set(listed))
    trace.set_histories.setdefault(payload, []).append((frozenset(members), history))


def of_payload(payload: Ref, members: Sequence[Any], is_only_read: bool) -> History:
    """The latest history that led to these members, or to the first of them, which are in the
    order of their arrival."""
    wanted = frozenset(members)
    known = [pair for ref in (*payload.candidates, payload) for pair in _noted(ref, is_only_read)]
    exact = [pair for pair in known if pair[0] == wanted]
    earlier = [pair for pair in known if pair[0] <= wanted]
    before, history = (exact or earlier or known or [(frozenset(), History(set))])[-1]
    if before == wanted:
        return history

    def changed(real: set[Any]) -> set[Any]:
        for member in before - wanted:
            real.discard(member)
        real.update([member for member in members if member not in before])
        return real

    return of_payload(payload, members, False) if is_only_read else after(changed, [history])


def remade(history: History, members: Collection[Any]) -> set[Any]:
    """For a set that leaves the function. An outside set in its history may have changed since."""
    made: set[Any] = history.make()
    return made if made == set(members) else set(members)


def _noted(payload: Ref, is_only_read: bool) -> list[tuple[frozenset[Any], History]]:
    noted: list[tuple[frozenset[Any], History]] = trace.set_histories.get(payload, [])
    if payload.origin is None:
        return noted
    keys, real = list(lifting.initial_contents(payload)), payload.origin.example.owner
    if type(real) is not set or trace.hints.has_own_keys:
        history = History(lambda: set(keys))
    else:
        history = of_constant(real) if is_only_read else History(real.copy)
    return [(frozenset(keys), history), *noted]
