"""Runs a generator's body, with each `yield` replaced by the loop body that consumes it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from srcad.frontend.model import flow, lifting, unwinding
from srcad.frontend.model.trace import Raised, Restart, fail, trace
from srcad.frontend.model.values import Datum, Frame, Thrown
from srcad.frontend.python import exceptions, statements
from srcad.frontend.syntax.scopes import scope_of
from srcad.ir import builder

Consumer = Callable[[Any], None]


class _Closed(GeneratorExit):
    """Carries an error of a generator's consumer past the generator's own handlers."""


def run(frame: Frame, consumer: Consumer, receives_errors: bool = False) -> None:
    position, handled, around = builder.cursor.position, trace.handled, trace.generator

    def consume(item: Datum) -> None:
        inside = trace.path, trace.handled, trace.node, trace.generator
        trace.path, trace.generator = [*trace.path, "consumer"], around
        trace.handled = trace.handled if receives_errors else handled
        try:
            with builder.stamped(position, builder.cursor.derived):
                consumer(item)
            if frame in trace.named_generators:
                trace.suspending |= trace.exit.possible - {0}
        finally:
            trace.path, trace.handled, trace.node, trace.generator = inside

    assert frame.closure is not None
    node, suspending = frame.closure.node, trace.suspending
    if not (receives_errors or frame in trace.eager_generators):
        trace.generator = node, len(handled)
    try:
        with trace.within(trace.node):
            if node in trace.hints.stopped:
                _shielded(functools.partial(_run_until_stopped, frame), consume)
            elif scope_of(node).has_handlers and not receives_errors:
                _shielded(functools.partial(_run_body, frame), consume)
            else:
                _run_body(frame, consume)
    finally:
        trace.generator = around
    trace.suspending = suspending


def mind_error(cls: type) -> None:
    """An error is about to be raised. Only a generator that needs it gets a handler for its end."""
    if trace.generator is not None and issubclass(cls, StopIteration):
        node, outer = trace.generator
        if node not in trace.hints.stopped and not issubclass(cls, trace.handled[outer:]):
            trace.hints.stopped.add(node)
            raise Restart


def _run_body(frame: Frame, consume: Consumer) -> None:
    statements.Executor(frame, consume).run()


def _run_until_stopped(frame: Frame, consume: Consumer) -> None:
    """A StopIteration ends the likes of `map`, and is a fault in a real generator."""

    def is_another(error: Datum) -> bool:
        return not issubclass(exceptions.class_of(error), StopIteration)

    def handle(error: Datum, raise_again: Callable[[], None]) -> None:
        assert frame.closure is not None
        if is_another(error):
            raise_again()
        elif lifting.package_of(frame.closure.function) != "srcad":
            message = "generator raised StopIteration"
            raise Raised(Thrown(RuntimeError, (message,), {}, cause=error))

    body = functools.partial(_run_body, frame, consume)
    unwinding.catching(body, is_another, handle, lambda: None, (StopIteration,))


def _shielded(body: Callable[[Consumer], None], consume: Consumer) -> None:
    """`body(consume)` for a generator, which sees an error of its consumer's as being closed."""

    def close(error: Datum, raise_again: Callable[[], None]) -> None:
        fail(_Closed, error)

    def consume_or_close(item: Datum) -> None:
        unwinding.catching(lambda: consume(item), lambda error: True, close, lambda: None)

    def is_own(error: Datum) -> bool:
        return exceptions.class_of(error) is not _Closed

    def reopen(error: Datum, raise_again: Callable[[], None]) -> None:
        if isinstance(error, Thrown) and error.cls is _Closed:
            flow.each_option(exceptions.throw, error.args[0])
        raise_again()

    unwinding.catching(lambda: body(consume_or_close), is_own, reopen, lambda: None)
