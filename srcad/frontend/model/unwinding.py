"""Takes an exception from the path that raises it to the `try` or `with` that deals with it.

An exception that nothing catches runs its clean-ups where it is raised, and the program ends there.
One that may be caught leaves its path by the exit RAISING, and waits in its handler's box.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from srcad import ops
from srcad.errors import Position
from srcad.frontend.foreign import raising
from srcad.frontend.model import flow
from srcad.frontend.model.trace import MAX_REGION_DEPTH, RAISING, Exit, Handler, Raised, fail, trace
from srcad.frontend.model.values import UNUSED, Datum
from srcad.ir import builder

_MAX_CHECKED_DEPTH = 20


class _MayBeCaught(Exception):
    pass


def catching(
    action: Callable[[], Any],
    lets_pass: Callable[[Datum], bool],
    handle: Callable[[Datum, Callable[[], None]], Any],
    otherwise: Callable[[], Any],
    handled: tuple[type[BaseException], ...] = (),
) -> None:
    """Run `action`, then `handle(error, raise_again)` where it raises and `otherwise` elsewhere.

    `lets_pass` does what `handle` would, if that is certain to end by raising the error again.
    `handled` are the errors that may be caught, and so are refused if an operation raises them.
    """
    box = trace.new(object, {"error": UNUSED, "context": UNUSED})
    outer = trace.handlers, trace.handled
    trace.handlers = (*flow.handlers_in_reach(), Handler(box, lets_pass, trace.handled))
    trace.handled += handled
    certain = None
    try:
        path = flow.run_region(action, in_line=True)
    except Raised as raised:
        if raised.thrown is None:
            raise
        certain = raised
    finally:
        trace.handlers, trace.handled = outer
    position = certain.position if certain else builder.cursor.position

    def handle_one(error: Datum) -> None:
        def raise_amid(earlier: Any) -> None:
            with builder.stamped(_caught_by(position, outer[1]), builder.cursor.derived):
                again = Raised(error)
            again.context, again.hides_context = earlier or (None, False)
            raise again

        trace.exit = Exit()
        handle(error, lambda: flow.each_option(raise_amid, context))

    if certain is None and path.raises:
        raise Raised()
    held, state = trace.heap.pop(box), trace.exit
    error, context = held["error"], _context_of(certain) if certain else held["context"]

    # The error has arrived. A check on the way to its handler must not pass it on to the next.
    if certain is not None or state.possible == {RAISING}:
        trace.exit = Exit()
        flow.each_option(handle_one, certain.thrown if certain else error)
    elif RAISING in state.possible:
        trace.exit = state.without(RAISING)
        is_raising = ops.apply("equal", state.code, RAISING)
        flow.branch(is_raising, lambda: flow.each_option(handle_one, error), otherwise)
    else:
        otherwise()


def _context_of(raised: Raised) -> tuple[Datum, bool] | None:
    return None if raised.context is None else (raised.context, raised.hides_context)


def end_path(raised: Raised) -> bool:
    """End the current path with `raised`. Says whether the program ends with it."""
    handlers = trace.handlers

    def clean_up() -> None:
        forks = len(trace.forks)
        for k in reversed(range(len(handlers))):
            trace.handlers, trace.exit = handlers[:k], Exit()
            if not handlers[k].lets_pass(raised.thrown) or len(trace.forks) > forks:
                raise _MayBeCaught

    if handlers and raised.thrown is not None and flow.depth() < MAX_REGION_DEPTH:
        try:
            _, caught = flow.attempt(clean_up, (_MayBeCaught, Raised))
        finally:
            trace.handlers = handlers
        if caught is not None and not (isinstance(caught, Raised) and caught.is_emitted):
            trace.heap[handlers[-1].box] = {"error": raised.thrown, "context": _context_of(raised)}
            trace.exit = Exit.by(RAISING)
            return False
        if caught is not None:  # a clean-up stops to report something, and must do so for real
            return _stops_in(clean_up, handlers)
        raised.position = _caught_by(raised.position, handlers[0].handled_outside)
    raising.emit_raise(raised)
    return True


def _stops_in(clean_up: Callable[[], None], handlers: tuple[Handler, ...]) -> bool:
    try:
        clean_up()
    except Raised:
        return True
    finally:
        trace.handlers = handlers
    raise AssertionError("interpreting the same code twice gave two outcomes")


def _caught_by(position: Position | None, handled: Any) -> Position | None:
    return None if position is None else dataclasses.replace(position, handled=handled)


def can_catch(error: type[BaseException]) -> bool:
    """Whether a check for it is worth a branch, which slows the code and deepens it."""
    return issubclass(error, trace.handled) and flow.depth() < _MAX_CHECKED_DEPTH


def require(condition: Datum, error: type[BaseException], message: str) -> None:
    """A check that an `except` block around it can catch."""
    if can_catch(error):
        flow.branch(condition, lambda: None, lambda: fail(error, message))
    else:
        ops.require(condition, error, message)
