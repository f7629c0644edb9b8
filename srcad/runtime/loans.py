"""What real code is given for an iterator, a view or a nested function, and the checks on that."""

from __future__ import annotations

from typing import Any

from srcad.errors import UnsupportedError
from srcad.runtime import portable


@portable
class ReadAhead:
    """An iterator over the items that another has given already."""

    def __init__(self, items: list[Any], number: int) -> None:
        self.items, self.position = items, 0
        self.has_ended = self.is_stale = False

    def __iter__(self) -> Any:
        return self

    def __length_hint__(self) -> int:
        return len(self.items) - self.position

    def __next__(self) -> Any:
        if self.is_stale and not self.has_ended:
            raise UnsupportedError(
                "code that is not followed reads on from an iterator whose source has changed",
                "Make it a list, or make the change first.",
            )
        if self.position == len(self.items):
            self.has_ended = True
            raise StopIteration
        self.position += 1
        return self.items[self.position - 1]


@portable
def expire(iterator: Any) -> None:
    iterator.is_stale = True


@portable
def expire_if_rest_differs(iterator: Any, before: Any, now: Any) -> None:
    """Each item was made from the entry of the array at its own position."""
    rest = slice(iterator.position, None)
    iterator.is_stale |= before[rest].tobytes() != now[rest].tobytes()


@portable
def is_used_up(iterator: Any, ends_at_last_item: bool) -> bool:
    return bool(iterator.has_ended or (ends_at_last_item and not iterator.__length_hint__()))


@portable
def require_used_up(iterator: Any, ends_at_last_item: bool) -> None:
    if not is_used_up(iterator, ends_at_last_item):
        raise UnsupportedError(
            "code that is not followed has left unread a part of an iterator that has effects",
            "Give it a list of the items that it takes, as `islice` chooses them.",
        )


@portable
def stand_in(real: Any, number: int) -> Any:
    return real


MAKERS = ReadAhead, stand_in


@portable
def attributes_in(real: Any) -> dict[str, Any]:
    return dict(real if isinstance(real, dict) else vars(real))


@portable
def is_as_it_was(real: Any, before: dict[str, Any]) -> bool:
    now = attributes_in(real)
    return now.keys() == before.keys() and all(now[key] is before[key] for key in now)
