"""Runs a program that guesses, and replaces it with a more careful one when a guess fails."""

from __future__ import annotations

import threading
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
        self._build = build
        self._careful: frozenset[Hashable] = frozenset()
        self._lock = threading.Lock()
        self.run = build(self._careful)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        while True:
            run = self.run
            try:
                return run(*inputs)
            except Miss as miss:
                guess = miss.guess
            with self._lock:
                if run is self.run:
                    careful = more_careful(self._careful, guess)
                    self.run, self._careful = self._build(careful), careful
