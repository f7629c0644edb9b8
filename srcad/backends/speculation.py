"""Native code guesses, and is replaced with more careful code when a guess fails."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

from srcad import emit
from srcad.backends import progress
from srcad.backends.executable import Run
from srcad.ir.compilation import compiling
from srcad.ir.nodes import Function, Op
from srcad.lower import Lowered
from srcad.lower.sites import Guess, Miss, Site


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
        def build(guesses: frozenset[Hashable]) -> Run:
            program = self.without(guesses)
            return program._link(callback_functions(program.lowered.callbacks))

        return speculating(self.function.name, self.lowered.sites, build)


def callback_functions(ops: Sequence[Op]) -> list[Run]:
    functions = emit.callbacks(ops).load() if ops else {}
    return [functions[f"callback_{number}"] for number in range(len(ops))]


def speculating(
    name: str, sites: Sequence[Site], build: Callable[[frozenset[Hashable]], Run]
) -> Run:
    """`build(guesses)` loads the program without those. `sites` are of the one that makes all."""

    @compiling()
    def load_without(guesses: frozenset[Hashable]) -> Run:
        if not guesses:
            return build(guesses)
        cause = "a guess about extents, indices or infinities failed"
        with progress.reported(name, cause), progress.stage("generating and building"):
            return build(guesses)

    makes_guesses = any(site.miss for site in sites)
    return Retrying(load_without) if makes_guesses else load_without(frozenset())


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
