"""After a refusal, one more pass skips what is refused, to find what else would be.

Only the calls that led to the first refusal are surveyed: any other function that cannot be
followed may still be called as a whole.
"""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Hashable, Iterator

from srcad.errors import Position, UnsupportedError
from srcad.frontend.model import flow
from srcad.frontend.model.trace import LimitReached, trace
from srcad.frontend.model.values import Poison
from srcad.ir import builder

SKIPPED = Poison("this comes from a statement that was refused", "")


@dataclasses.dataclass
class Survey:
    callers: set[Hashable]  # each chain of calls that is surveyed
    found: dict[Hashable, UnsupportedError]  # one for each line

    def note(self, refusal: UnsupportedError) -> None:
        for each in (refusal, *refusal.others):
            is_own_fault = SKIPPED.reason not in each.reason and not isinstance(each, LimitReached)
            if each.position is not None and is_own_fault:
                plain = UnsupportedError(each.reason, each.way_out, each.position)
                self.found.setdefault((each.position.file, each.position.line), plain)


_survey = contextvars.ContextVar[Survey | None]("survey", default=None)


@contextlib.contextmanager
def after(first: UnsupportedError) -> Iterator[Survey]:
    """What the passes made in here refuse on further lines is added to `first.others`."""
    survey, position = Survey(set(), {}), first.position
    while position is not None:
        survey.callers.add(_chain(position.caller))
        position = position.caller
    survey.note(first)
    known = len(survey.found)
    token = _survey.set(survey)
    try:
        yield survey
    finally:
        _survey.reset(token)
    first.others += tuple(survey.found.values())[known:]


def _chain(position: Position | None) -> Hashable:
    return position and (position.file, position.line, position.start, _chain(position.caller))


def is_under_way() -> bool:
    return _survey.get() is not None


def skips(statement: Callable[[], None], may_leave: bool) -> bool:
    """Interpret a statement, and say whether it was refused and undone.

    After one that `may_leave` its block, there is no telling what would run next.
    """
    survey, position = _survey.get(), builder.cursor.position
    assert survey is not None
    if position is None or _chain(position.caller) not in survey.callers:
        statement()
        return False
    _, refusal = flow.attempt(statement, UnsupportedError)
    if not isinstance(refusal, UnsupportedError):
        return False
    if not trace.conditions:  # elsewhere only a run that gets there is refused
        survey.note(refusal)
    if may_leave:
        raise UnsupportedError(SKIPPED.reason)
    return True
