"""Context managers of `contextlib`, and `np.errstate`."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from srcad.library.python.errors import Traceback
from srcad.library.python.second_choices import if_refused
from srcad.library.tools import implements, intrinsic, method, refuse
from srcad.library.tools.interpreter import refuse_for_good, registry
from srcad.library.tools.semantics import calls, generator_managers

intrinsic(contextlib.contextmanager)(generator_managers.contextmanager)


class Quiet:
    """A context manager that does nothing. Compiled code gives no floating-point warnings."""

    def __init__(self, value: Any = None) -> None:
        self.enter_result = value

    def __enter__(self) -> Any:
        return self.enter_result

    def __exit__(self, *details: Any) -> None:
        pass


@registry.stands_for(contextlib.nullcontext, is_frozen=True)
class NullContext(Quiet):
    def __reduce__(self) -> Any:
        return contextlib.nullcontext, (self.enter_result,)


@implements(contextlib.nullcontext)
def nullcontext(enter_result: Any = None) -> Quiet:
    return NullContext(enter_result)


@intrinsic(np.errstate)
def errstate(**settings: Any) -> Any:
    if any(setting in ("raise", "call") for setting in settings.values()):
        refuse_for_good(
            "cannot raise on floating-point errors", "Test the result with `np.isfinite` instead."
        )
    return calls.call(Quiet, [])


@registry.stands_for(contextlib.suppress, is_frozen=True)
class Suppress:
    def __init__(self, exceptions: Any) -> None:
        self.exceptions = exceptions

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        return kind is not None and issubclass(kind, self.exceptions)

    def __reduce__(self) -> Any:
        return contextlib.suppress, self.exceptions


@implements(contextlib.suppress)
def suppress(*exceptions: Any) -> Suppress:
    return Suppress(exceptions)


@if_refused(contextlib.ExitStack)
def exit_stack() -> ExitStack:
    return ExitStack([])


@method(contextlib.ExitStack, "__enter__")
def enter_real_stack(self: Any) -> Any:
    """No run is needed to learn what it gives, so none has effects before a refusal."""
    if type(self) is not contextlib.ExitStack:
        refuse("cannot follow a subclass of `ExitStack`", "Use a plain one.")
    return self


@registry.stands_for(contextlib.ExitStack)
class ExitStack:
    def __init__(self, exits: list[Any]) -> None:
        self._exits = exits

    def enter_context(self, cm: Any) -> Any:
        entered = cm.__enter__()
        self._exits.append(cm.__exit__)
        return entered

    def push(self, exit: Any) -> Any:
        self._exits.append(getattr(exit, "__exit__", exit))
        return exit

    def callback(self, callback: Any, /, *args: Any, **kwds: Any) -> Any:
        def leave(*details: Any) -> None:
            callback(*args, **kwds)

        self._exits.append(leave)
        return callback

    def pop_all(self) -> ExitStack:
        exits, self._exits = self._exits, []
        return ExitStack(exits)

    def close(self) -> None:
        self.__exit__(None, None, None)

    def __enter__(self) -> ExitStack:
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> Any:
        if not self._exits:
            return False
        leave = self._exits.pop()
        try:
            answer = leave(kind, error, None if kind is None else Traceback())
        except Exception as new:
            if self.__exit__(type(new), new, None):
                return True
            raise
        if kind is not None and answer:
            self.close()
            return True
        return self.__exit__(kind, error, None)
