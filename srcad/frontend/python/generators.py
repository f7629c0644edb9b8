"""Runs a generator's body, with each `yield` replaced by the loop body that consumes it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from srcad import ops
from srcad.frontend.model import flow, lifting, unwinding
from srcad.frontend.model.trace import Exit, Raised, Restart, fail, trace
from srcad.frontend.model.values import Datum, Frame, Poison, Thrown, plain
from srcad.frontend.python import exceptions, statements
from srcad.frontend.syntax.scopes import returns_value, scope_of
from srcad.ir import builder
from srcad.ir.nodes import Value

Consumer = Callable[[Any], None]
_RETURNED = Poison("cannot follow what a generator returns", "Yield it, or keep it in an object.")


class _Closed(GeneratorExit):
    """Carries an error of a generator's consumer past the generator's own handlers."""


def run(frame: Frame, consumer: Consumer, receives_errors: bool = False) -> None:
    position, handled, around = builder.cursor.position, trace.handled, trace.generator
    error, frames = (trace.being_handled, trace.raise_again), trace.frames

    def consume(item: Datum) -> None:
        inside = trace.path, trace.handled, trace.node, trace.generator, trace.frames
        own_error = trace.being_handled, trace.raise_again
        trace.being_handled, trace.raise_again = error
        trace.path, trace.generator = [*trace.path, "consumer"], around
        trace.frames = frames
        trace.handled = trace.handled if receives_errors else handled
        try:
            with builder.stamped(position, builder.cursor.derived):
                consumer(item)
            if frame in trace.named_generators:
                trace.suspending |= trace.exit.possible - {0}
        finally:
            trace.path, trace.handled, trace.node, trace.generator, trace.frames = inside
            trace.being_handled, trace.raise_again = own_error

    assert frame.closure is not None
    node, suspending = frame.closure.node, trace.suspending
    if node is not None and returns_value(node):
        trace.generator_result = _RETURNED
    may_stop = node in trace.hints.stopped
    if not (receives_errors or frame in trace.eager_generators):
        trace.generator = node, len(handled)
    if frame.closure.origin is not None:  # the user's code, even where the library consumes it
        trace.frames = [*frames, (frame, len(trace.conditions))]
    try:
        with trace.within(trace.node):
            body = functools.partial(_run_until_stopped if may_stop else _run_body, frame)
            if node in trace.hints.closed and frame not in trace.named_generators:
                _closing(functools.partial(_shielded, body), consume)
            elif may_stop or (scope_of(node).has_handlers and not receives_errors):
                _shielded(body, consume)
            else:
                body(consume)
    finally:
        trace.generator, trace.frames = around, frames
    trace.suspending = suspending


def mind_error(cls: type) -> None:
    """An error is about to be raised. Only a generator that needs it gets a handler for its end."""
    if trace.generator is not None and issubclass(cls, StopIteration):
        node, outer = trace.generator
        if node not in trace.hints.stopped and not issubclass(cls, trace.handled[outer:]):
            trace.hints.stopped.add(node)
            raise Restart


def mind_closing(scope: statements.Executor) -> None:
    """Its code would notice a GeneratorExit here. Other generators just leave with their loops."""
    is_left = scope.is_being_closed() and scope.frame not in trace.named_generators
    if is_left and scope.node not in trace.hints.closed:
        trace.hints.closed.add(scope.node)
        raise Restart


def _closing(body: Callable[[Consumer], None], consume: Consumer) -> None:
    """`body(consume)` for a generator that gets a GeneratorExit where its consumer leaves."""
    waiting, exits, abandoned = trace.new(object, {"exit": 0}), {0}, trace.new_exit()

    def is_open() -> Value:
        return ops.apply("equal", trace.heap[waiting]["exit"], 0)

    def abandon() -> None:
        """Python does no more with one that yields again."""
        trace.exit = Exit.by(abandoned)

    def consume_or_close(item: Datum) -> None:
        consume(item)
        exits.update(trace.exit.possible)
        trace.heap[waiting], trace.exit = {"exit": trace.exit.code}, Exit()
        flow.branch(is_open(), lambda: None, lambda: fail(GeneratorExit))

    def is_another(error: Datum) -> bool:
        return exceptions.class_of(error) is not GeneratorExit

    def handle(error: Datum, raise_again: Callable[[], None]) -> None:
        if is_another(error):
            raise_again()

    def on_yield(item: Datum) -> None:
        flow.branch(is_open(), lambda: consume_or_close(item), abandon)

    unwinding.catching(lambda: body(on_yield), is_another, handle, lambda: None)
    code = plain(trace.heap.pop(waiting)["exit"])
    trace.exit = Exit(code, frozenset(exits)) if isinstance(code, Value) else Exit.by(code)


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
