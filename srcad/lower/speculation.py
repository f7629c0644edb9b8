"""Runs a program that guesses, and replaces it with a more careful one when a guess fails."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

from srcad.lower.sites import Guess, Miss

Run = Callable[..., tuple[Any, ...]]


def more_careful(careful: frozenset[Hashable], guess: Guess) -> frozenset[Hashable]:
    """Gives up one guess, or on its second failure the whole kind, so that few builds are lost."""
    kind = guess[0]
    repeated = any(isinstance(other, tuple) and other[0] == kind for other in careful)
    return careful | {kind if repeated else guess}


class Speculative:
    """`build(careful)` loads the program without the guesses, or kinds of guess, in `careful`."""

    def __init__(self, build: Callable[[frozenset[Hashable]], Run]) -> None:
        self._variant = functools.cache(build)
        self._careful: frozenset[Hashable] = frozenset()
        self.run = self._variant(self._careful)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        careful = self._careful
        while True:
            run = self._variant(careful)
            try:
                results = run(*inputs)
            except Miss as miss:
                careful = more_careful(careful, miss.guess)
                continue
            # Only after a success, so that one call with bad shapes does not slow the others down.
            self._careful, self.run = careful, run
            return results
