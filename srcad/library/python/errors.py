"""`sys.exit`, and what asks for the exception that is being handled."""

from __future__ import annotations

import functools
import sys
import traceback
import types
from typing import Any

from srcad.library.tools import implements, intrinsic, portable
from srcad.library.tools.interpreter import callbacks, raising, refuse_for_good, registry, trace
from srcad.library.tools.ir import Effect
from srcad.library.tools.semantics import exceptions


@implements(sys.exit)
def exit_(status: Any = None, /) -> None:
    raise SystemExit() if status is None else SystemExit(status)


@intrinsic(sys.exception)
def exception() -> Any:
    if trace.being_handled is None:  # the caller may be handling one
        return callbacks.call_back(sys.exception, [], {}, effect=Effect.ORDERED)
    return trace.being_handled


@intrinsic(sys.exc_info)
def exc_info() -> Any:
    if (error := trace.being_handled) is None:
        return callbacks.call_back(sys.exc_info, [], {}, effect=Effect.ORDERED)
    return exceptions.class_of(error), error, trace.new(Traceback, {})


@intrinsic()
def _refuse_reading() -> None:
    refuse_for_good("cannot look into a traceback", "Use the exception itself.")


@registry.stands_for(types.TracebackType, is_frozen=True)
class Traceback:
    """A program has none of the function's frames, so real code is given no traceback."""

    def __getattr__(self, name: str) -> Any:
        _refuse_reading()

    def __reduce__(self) -> Any:
        return type(None), ()


@portable
def while_handling(error: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        raise error
    except BaseException:
        return function(*args, **kwargs)


def _report(function: Any, *args: Any, **kwargs: Any) -> Any:
    if trace.being_handled is not None:
        function, args = while_handling, (raising.exception(trace.being_handled), function, *args)
    return callbacks.call_back(function, args, kwargs, effect=Effect.ORDERED)


for _reporter in (traceback.format_exc, traceback.print_exc):
    intrinsic(_reporter)(functools.partial(_report, _reporter))
