"""The places at which a native program can stop, and what it guesses on the way."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable

from srcad.errors import Position, UnsupportedError, locate

Guess = tuple[str, Hashable]  # a kind of assumption, and the place in the source that makes it
EVERYWHERE: frozenset[Hashable] = frozenset(["everywhere"])


class Miss(Exception):
    """An assumption failed before the program had any effect, so it can be run again without."""

    def __init__(self, guess: Guess) -> None:
        super().__init__(guess[0])
        self.guess = guess


@dataclasses.dataclass(frozen=True)
class Site:
    """A check, or a callback if there is no `error`. A `template` takes the check's numbers."""

    position: Position | None
    error: type[BaseException] | None = None
    message: str = ""
    template: bool = False
    miss: Guess | None = None

    def exception(self, numbers: tuple[int, ...], cause: BaseException | None) -> BaseException:
        if self.miss:
            return Miss(self.miss)
        if self.error is None:
            assert cause is not None
            return locate(cause, self.position)
        message = self.message.format(*numbers) if self.template else self.message
        if self.error is UnsupportedError:
            return refusal(message, self.position)
        return locate(self.error(message), self.position)


TOO_LARGE = (
    "a Python integer here outgrows the 64 bits that native code has\n"
    'Reduce it with `%` sooner, use a float, or pass `backend="numpy"`.'
)


def refusal(message: str, position: Position | None) -> UnsupportedError:
    """The message's second line is the way out."""
    reason, _, way_out = message.partition("\n")
    return UnsupportedError(reason, way_out, position)


def explain(
    sites: list[Site], site: int, numbers: tuple[int, ...], cause: BaseException | None
) -> BaseException:
    """The exception for a failure that the runtime reports. Site -1 is the inputs, or memory."""
    if site >= 0:
        return sites[site].exception(numbers, cause)
    if cause is None or isinstance(cause, OverflowError):
        return refusal(TOO_LARGE, None)
    return cause
