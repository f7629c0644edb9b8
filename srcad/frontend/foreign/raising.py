"""The errors that end a program, as the real exceptions that it raises."""

from __future__ import annotations

from typing import Any

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import callbacks
from srcad.frontend.model import flow, outer_changes
from srcad.frontend.model.trace import Raised, trace
from srcad.frontend.model.values import Datum, Thrown
from srcad.ir import builder
from srcad.ir.primitive import Effect
from srcad.runtime import portable, support


def emit_raise(raised: Raised) -> None:
    thrown = raised.thrown
    if thrown is None:
        return
    with builder.stamped(raised.position, builder.cursor.derived):
        for stored in outer_changes.keep_before_error():
            del trace.heap[stored]  # so the error carries the real object
        if not isinstance(thrown, Thrown):
            error = callbacks.passed(thrown)
        elif (context := _context_of(raised, thrown)) is not None:
            error = ops.callback(amid, [exception(thrown), context, raised.hides_context]).result
        elif (message := _plain_message(thrown)) is not None:
            return ops.require(False, thrown.cls, message)
        else:
            error = exception(thrown)
        ops.callback(support.throw, [error], types=[], effect=Effect.RAISES)


def _context_of(raised: Raised, thrown: Thrown) -> Any:
    """The error that was being handled, if it can be made."""
    context = raised.context
    if not isinstance(context, Thrown) or trace.hints.is_final:
        return None
    if not context.identities.isdisjoint(thrown.identities):
        return None
    return flow.attempt(lambda: exception(context), UnsupportedError)[0]


@portable
def amid(error: BaseException, context: BaseException, is_hidden: bool) -> BaseException:
    error.__context__, error.__suppress_context__ = context, is_hidden
    return error


def exception(thrown: Datum) -> Any:
    if not isinstance(thrown, Thrown):
        return callbacks.passed(thrown)
    error = callbacks.passed(thrown)
    if thrown.cause is None:
        return error
    return ops.callback(caused_by, [error, exception(thrown.cause)]).result


@portable
def caused_by(error: BaseException, cause: BaseException) -> BaseException:
    error.__cause__ = cause
    return error


def _plain_message(thrown: Thrown) -> str | None:
    """The text of an exception that every back end can raise without calling Python."""
    if thrown.kwargs or thrown.cls.__module__ not in ("builtins", "srcad", "numpy.linalg"):
        return None
    is_exit = thrown.cls is SystemExit  # whose argument is the process's status
    if (is_exit or thrown.cause is not None) and not trace.hints.is_final:
        return None
    match thrown.args:
        case ():
            return ""
        case (str(message),):
            return message
    return None
