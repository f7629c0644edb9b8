"""The `finally` blocks and `__exit__` methods that must run if a compiled program fails."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad.errors import SrcadError, UnsupportedError
from srcad.runtime.support import Surprise

Cleanup = tuple[Callable[..., Any], bool]  # and whether it is an `__exit__`
FAILURES = Exception, SystemExit  # unlike an interrupt, they come again if the run is repeated


class _Running(threading.local):
    pending: list[Cleanup] | None = None
    postponed: list[Cleanup] | None = None
    has_stored = True


_running = _Running()


def push(function: Callable[..., Any], is_exit: bool) -> None:
    if _running.pending is not None:
        _running.pending.append((function, is_exit))


def pop() -> None:
    if _running.pending:
        _running.pending.pop()


def note_stores(are_complete: bool) -> None:
    """Whether the outside objects hold what an error in the next statement would leave."""
    _running.has_stored = are_complete


def has_stored() -> bool:
    return _running.has_stored


def with_cleanups(run: Callable[..., Any], postpones: bool) -> Callable[..., Any]:
    """A program that `postpones` them has changes to store first. Its caller calls `finish`."""

    def guarded(*inputs: Any) -> Any:
        pending: list[Cleanup] = []
        outer, _running.pending = _running.pending, pending
        try:
            return run(*inputs)
        except Surprise:  # the run is repeated, and gets to the same place
            raise
        except BaseException as error:
            if postpones and isinstance(error, FAILURES) and not isinstance(error, SrcadError):
                _running.postponed = pending
            else:
                _unwind(pending, error)
            raise
        finally:
            _running.pending = outer

    return guarded


def finish(error: BaseException) -> None:
    """Run those of the program that failed last."""
    pending, _running.postponed = _running.postponed, None
    _unwind(pending or [], error)


@np.errstate()  # what they restore are the settings that the program has run under
def _unwind(pending: list[Cleanup], error: BaseException) -> None:
    while pending:
        function, is_exit = pending.pop()
        try:
            if not is_exit:
                function()
            elif function(type(error), error, error.__traceback__):
                raise UnsupportedError(
                    f"cannot go on after a context manager has swallowed this error: {error}",
                    "Test for the condition with `if` instead.",
                )
        except BaseException as another:
            _unwind(pending, another)
            raise
