"""Native code guesses, and is replaced with more careful code when a guess fails."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Hashable
from typing import Any, Self

from srcad import emit
from srcad.backends import progress
from srcad.backends.executable import Run
from srcad.ir.compilation import compiling
from srcad.ir.nodes import Function
from srcad.lower import Lowered
from srcad.lower.sites import Guess, Miss


class SpeculativeExecutable(abc.ABC):
    """`careful` lists the guesses about extents and indices that the code must do without."""

    def __init__(self, function: Function, careful: frozenset[Hashable] = frozenset()) -> None:
        self.function, self.careful = function, careful

    @abc.abstractmethod
    def _lower(self) -> Lowered: ...

    @abc.abstractmethod
    def _link(self, callbacks: list[Run]) -> Run:
        """The code itself, which raises `Miss` if one of its guesses fails."""

    @functools.cached_property
    def lowered(self) -> Lowered:
        return self._lower()

    @property
    def host_calls(self) -> list[str]:
        return self.lowered.host_calls

    @property
    def makes_guesses(self) -> bool:
        return any(site.miss for site in self.lowered.sites)

    def without(self, guesses: frozenset[Hashable]) -> Self:
        return type(self)(self.function, self.careful | guesses) if guesses else self

    def load(self) -> Run:
        return Retrying(self._load_without) if self.makes_guesses else self._load_without()

    @compiling()
    def _load_without(self, guesses: frozenset[Hashable] = frozenset()) -> Run:
        if not guesses:
            return self._build()
        cause = "a guess about extents or indices failed"
        with (
            progress.reported(self.function.name, cause),
            progress.stage("generating and building"),
        ):
            return self.without(guesses)._build()

    def _build(self) -> Run:
        ops = self.lowered.callbacks
        functions = emit.callbacks(ops).load() if ops else {}
        return self._link([functions[f"callback_{number}"] for number in range(len(ops))])


def _more_careful(careful: frozenset[Hashable], guess: Guess) -> frozenset[Hashable]:
    """Gives up one guess, or on its second failure the whole kind, so that few builds are lost."""
    kind = guess[0]
    repeated = any(isinstance(other, tuple) and other[0] == kind for other in careful)
    return careful | {kind if repeated else guess}


class Retrying:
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
                careful = _more_careful(careful, miss.guess)
                continue
            # Only after a success, so that one call with bad shapes does not slow the others down.
            self._careful, self.run = careful, run
            return results
