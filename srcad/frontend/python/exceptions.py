"""Interprets `try` and `with`."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
from collections import abc
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from srcad import ops
from srcad.frontend.foreign import callbacks, raising, seen_classes
from srcad.frontend.model import flow, lifting, unwinding
from srcad.frontend.model.trace import Exit, Raised, fail, refuse, refuse_for_good, trace
from srcad.frontend.model.values import (
    UNBOUND,
    Bound,
    Choice,
    Closure,
    Datum,
    Frame,
    Heap,
    Iterator,
    Poison,
    Ref,
    Thrown,
    is_array,
    is_integer,
    is_list,
    is_numeric,
    is_static,
    plain,
)
from srcad.frontend.numpy import identity
from srcad.frontend.python import (
    attributes,
    calls,
    float_errors,
    generator_managers,
    generators,
    on_failure,
    operators,
    read_ahead,
)
from srcad.frontend.syntax.scopes import (
    assigned,
    has_raise,
    may_leave,
    may_return_true,
    mentioned,
    own_nodes,
    scope_of,
)
from srcad.ir.nodes import Const, Value, as_value
from srcad.ir.primitive import Effect

if TYPE_CHECKING:
    from srcad.frontend.python.statements import Executor

Action = Callable[[], Any]
_USUAL_ERRORS = IndexError, ValueError, ZeroDivisionError
_TRACEBACK = Poison("cannot look into a traceback", "Use the exception itself.")
_CLEANED_UP_EARLY = Poison(
    "cannot tell whether a generator that was left unfinished has cleaned this up yet",
    "Make the generator in the `for` statement itself, or run it to its end.",
)


def throw(error: Datum, hides_context: bool = False) -> NoReturn:
    generators.mind_error(class_of(error))
    raise Raised(error, hides_context)


def raisable(error: Datum, cause: Datum = UNBOUND) -> Any:
    """What `raise error from cause` raises."""
    error = calls.call(error, []) if isinstance(error, type) else callbacks.typed(error)
    if not issubclass(class_of(error), BaseException):
        fail(TypeError, "exceptions must derive from BaseException")
    if trace.handled and not isinstance(seen_classes.class_of(error), type):
        refuse(
            "cannot tell which handler takes this error, whose class varies", "Test it with `if`."
        )
    if cause is UNBOUND or (cause is None and getattr(error, "cause", None) is None):
        return error
    if isinstance(error, Thrown):
        caused = dataclasses.replace(error, cause=None if cause is None else raisable(cause))
        identity.rebind(error, caused)
        if trace.being_handled is error:
            trace.being_handled = caused
        return caused
    given = [callbacks.passed(error), raising.exception(raisable(cause))]
    ops.callback(raising.caused_by, given, effect=Effect.ORDERED)
    return error


def class_of(error: Datum) -> type:
    return type(error.value) if isinstance(error, Const) else attributes.class_of(error)


def attribute(state: Ref, name: str) -> Any:
    """Of an exception of the user's."""
    found = attributes.get_with_hooks(state, name)
    if found is UNBOUND and _may_be_set_by_base(state.cls, name):
        refuse(f"cannot tell the `{name}` that this error's base class sets", "Set it yourself.")
    return found


def _may_be_set_by_base(cls: type, name: str) -> bool:
    """Of what the `__init__` of a standard class does, only the `args` are followed."""
    makers = (vars(base).get("__init__") for base in cls.__mro__ if lifting.is_platform(base))
    names = (getattr(getattr(maker, "__code__", None), "co_names", ()) for maker in makers)
    is_field = hasattr(getattr(cls, name, None), "__objclass__")  # such as `errno`
    return is_field or any(name in mentioned_there for mentioned_there in names)


def _as_datum(error: Datum) -> Any:
    return Thrown(type(error.value), error.value.args, {}) if isinstance(error, Const) else error


def _is_expected(error: type[Exception]) -> bool:
    """Whether a handler names it. Under `except Exception`, every line would become a branch."""
    names = error.__mro__[: error.__mro__.index(Exception)]
    return any(cls in trace.handled for cls in names) and unwinding.can_catch(error)


def check_index(owner: Datum, key: Datum) -> None:
    """Raise here what indexing would raise while running, so that a handler can catch it."""
    if not trace.handled or not _is_expected(IndexError):
        return
    if isinstance(owner, Choice):
        flow.each_option(lambda option: check_index(option, key), owner)
    elif is_list(owner) or is_array(owner) or type(owner) is tuple:
        shape = ops.shape(owner) if isinstance(owner, Value) else [calls.call(len, [owner])]
        for index, extent in zip(key if isinstance(key, tuple) else (key,), shape):
            if is_integer(index) and not isinstance(index, bool):
                at = as_value(index)
                unwinding.require((at < extent) & (at >= -extent), IndexError, "index out of range")
            elif not isinstance(index, slice):
                return


def check_divisor(dividend: Datum, divisor: Datum) -> None:
    if not trace.handled or not _is_expected(ZeroDivisionError):
        return
    if isinstance(dividend, Choice) or isinstance(divisor, Choice):
        flow.each_option(check_divisor, dividend, divisor)
    elif all(is_numeric(x) and as_value(x).is_weak for x in (dividend, divisor)):
        unwinding.require(ops.apply("not_equal", divisor, 0), ZeroDivisionError, "division by zero")


def refuse_float_traps() -> NoReturn:
    refuse_for_good(
        "cannot raise on floating-point errors", "Test the result with `np.isfinite` instead."
    )


def run_try(scope: Executor, node: ast.Try) -> None:
    def guarded() -> None:
        _except(scope, node) if node.handlers else scope.block(node.body)

    if node.finalbody:
        safeguard = on_failure.Safeguard(
            node, lambda: on_failure.final_block(scope, node), is_exit=False
        )
        clean_up = safeguard.around(lambda: scope.final_block(node.finalbody))
        if any(isinstance(one, ast.If) for one in own_nodes(node.finalbody)):
            safeguard.mind_early_failure(lambda: scope.final_block(node.finalbody))
        refused = (Exception,) if may_leave(node.finalbody) else safeguard.refused
        with safeguard.even_if_unreached(clean_up):
            _finally(guarded, clean_up, refused)
    else:
        guarded()


def _except(scope: Executor, node: ast.Try) -> None:
    # Python evaluates what a clause names only when an error gets there, so that may fail.
    named = [flow.attempt(functools.partial(scope.optional, h.type), Raised) for h in node.handlers]
    late = {
        clause
        for clause, (_, failure) in zip(node.handlers, named)
        if failure is not None or (clause.type and assigned(node.body) & mentioned(clause.type))
    }
    caught = [
        (BaseException,) if kinds is None or clause in late else _classes(kinds)
        for clause, (kinds, _) in zip(node.handlers, named)
    ]

    if any(FloatingPointError in classes for classes in caught) and float_errors.raising():
        refuse_float_traps()

    def clauses_for(error: Datum) -> list[ast.ExceptHandler]:
        return [
            h for h, classes in zip(node.handlers, caught) if issubclass(class_of(error), classes)
        ]

    def takes(clause: ast.ExceptHandler, error: Datum) -> bool:
        return clause not in late or issubclass(
            class_of(error), _classes(scope.optional(clause.type))
        )

    def handle(error: Datum, raise_again: Action) -> None:
        if (clause := next((h for h in clauses_for(error) if takes(h, error)), None)) is None:
            return raise_again()  # type: ignore[no-any-return]
        if clause.name:
            scope.store(clause.name, _as_datum(error))
        with _handling(error, raise_again):
            scope.optional_block(clause.body)
        if clause.name:
            scope.store(clause.name, UNBOUND)

    def body() -> None:
        scope.block(node.body)
        if issubclass(GeneratorExit, sum(caught, ())):
            generators.mind_closing(scope)

    unwinding.catching(
        body,
        lambda error: not clauses_for(error),
        handle,
        lambda: flow.unless_leaving(lambda: scope.block(node.orelse)) if node.orelse else None,
        sum(caught, ()),
    )


@contextlib.contextmanager
def _handling(error: Datum, raise_again: Action | None = None) -> abc.Iterator[None]:
    """Inside, a bare `raise` and `sys.exception` refer to `error`."""
    outer = trace.raise_again, trace.being_handled
    trace.raise_again = raise_again or functools.partial(throw, error)
    trace.being_handled = _as_datum(error)
    try:
        yield
    finally:
        trace.raise_again, trace.being_handled = outer


def _classes(caught: Datum) -> tuple[type[BaseException], ...]:
    if isinstance(caught, tuple):
        return tuple(cls for part in caught for cls in _classes(part))
    if not isinstance(caught, type):
        refuse("cannot tell which exceptions this catches", "Name their classes.")
    return (caught,)


def _finally(body: Action, clean_up: Action, refused: tuple[type[BaseException], ...]) -> None:
    def lets_pass(error: Datum) -> bool:
        with _handling(error):
            clean_up()
        return trace.exit.possible == {0}

    def handle(error: Datum, raise_again: Action) -> None:
        with _handling(error, raise_again):
            clean_up()
        flow.unless_leaving(raise_again)

    unwinding.catching(body, lets_pass, handle, lambda: _regardless(clean_up), refused)


def _regardless(clean_up: Action) -> None:
    """Run `clean_up` on every path, and then go on leaving, unless it leaves by itself."""
    state, trace.exit, before = trace.exit, Exit(), dict(trace.heap)
    clean_up()
    if not state.possible.isdisjoint(trace.suspending):
        _hide_changes(before)
    own = trace.exit
    if own.possible == {0}:
        trace.exit = state
    elif 0 in own.possible:
        code = ops.where(ops.apply("equal", own.code, 0), state.code, own.code)
        trace.exit = Exit(plain(code), own.possible - {0} | state.possible)


def _hide_changes(before: Heap) -> None:
    """A loop may have left a generator, which Python cleans up only once it is let go of."""
    for ref, held in trace.heap.items():
        if ref not in before and ref.origin is None:
            continue
        old = before.get(ref, {})
        if isinstance(held, dict) and isinstance(old, dict):
            changed = [key for key in held if not read_ahead.is_same(held[key], old.get(key))]
            trace.heap[ref] = held | dict.fromkeys(changed, _CLEANED_UP_EARLY)
        elif not read_ahead.is_same(held, old):
            trace.heap[ref] = _CLEANED_UP_EARLY


def run_with(scope: Executor, items: Sequence[ast.withitem], body: Action) -> None:
    if not items:
        return body()  # type: ignore[no-any-return]
    item = items[0]

    def inside(entered: Datum) -> None:
        if item.optional_vars is not None:
            scope.assign(item.optional_vars, entered)
        run_with(scope, items[1:], body)

    expression, generator = item.context_expr, None
    with scope.at(expression):
        if isinstance(expression, ast.Call):
            function = scope.evaluate(expression.func)
            generator = generator_managers.generator_function(function)
            manager = scope.call(generator or function, expression)
        else:
            manager = scope.evaluate(expression)
    if generator is not None:
        _manage_by_generator(manager, inside)
        generators.mind_closing(scope)
    else:
        with trace.within(id(item)), float_errors.managed_by(manager):
            flow.each_option(lambda option: _manage(scope, item, option, inside), manager)


def _manage(
    scope: Executor, item: ast.withitem, manager: Datum, inside: Callable[[Datum], None]
) -> None:
    complaint = "does not support the context manager protocol"
    enter, leave = (calls.special_method(manager, n, complaint) for n in ("__enter__", "__exit__"))
    with trace.within("enter"):
        entered = calls.call(enter, [])
    safeguard = on_failure.Safeguard(item, lambda: leave, is_exit=True)

    def leave_by(error: Datum) -> Any:
        traceback = _TRACEBACK if _is_followed(leave) else None
        with trace.within("error"), _handling(error):
            verdict = calls.call(leave, [class_of(error), _as_datum(error), traceback])
            return plain(operators.truth(callbacks.typed(verdict)))

    swallows = safeguard.around(leave_by)
    if _is_followed(leave) and not _may_swallow(leave):
        for cls in _USUAL_ERRORS if _looks_at_the_error(leave) else [Exception]:
            safeguard.mind_early_failure(functools.partial(leave_by, Thrown(cls, (), {})))

    @safeguard.around
    def leave_normally() -> None:
        with trace.within("exit"):
            calls.call(leave, [None, None, None])

    def body() -> None:
        inside(entered)
        if _looks_at_the_error(leave):
            generators.mind_closing(scope)

    with safeguard.even_if_unreached(leave_normally):
        unwinding.catching(
            body,
            lambda error: is_static(verdict := swallows(error)) and not verdict,
            lambda error, raise_again: flow.branch(swallows(error), lambda: None, raise_again),
            lambda: _regardless(leave_normally),
            (Exception,) if _may_swallow(leave) else safeguard.refused,
        )


def _is_followed(method: Datum) -> bool:
    return isinstance(method, Bound) and isinstance(method.function, Closure)


def _looks_at_the_error(leave: Datum) -> bool:
    if not (isinstance(leave, Bound) and isinstance(leave.function, Closure)):
        return False
    node = calls.with_source(leave.function).node
    return node is not None and not mentioned(*node.body).isdisjoint(scope_of(node).parameters[1:])


def _may_swallow(leave: Datum) -> bool:
    """One that raises another error swallows the first too."""
    if isinstance(leave, Bound) and isinstance(leave.function, Closure):
        node = calls.with_source(leave.function).node
        return node is None or may_return_true(node) or has_raise(node)
    return False  # an opaque one is asked when the error comes


def _manage_by_generator(generator: Datum, inside: Callable[[Datum], None]) -> None:
    """The body takes the place of the `yield`. Its errors go into the generator; its exits wait."""
    assert isinstance(generator, Iterator) and isinstance(generator.source, Frame)
    progress, exits = trace.new(object, {"yields": 0, "exit": 0}), {0}

    def in_place_of_yield(entered: Datum) -> None:
        first = ops.apply("equal", trace.heap[progress]["yields"], 0)
        flow.branch(first, lambda: None, lambda: fail(RuntimeError, "generator didn't stop"))
        trace.heap[progress] = {"yields": 1, "exit": 0}
        inside(entered)
        exits.update(trace.exit.possible)
        trace.heap[progress] = {"yields": 1, "exit": trace.exit.code}
        trace.exit = Exit()

    generators.run(generator.source, in_place_of_yield, receives_errors=True)
    yields, code = map(plain, trace.heap.pop(progress).values())
    ops.require(ops.apply("equal", yields, 1), RuntimeError, "generator didn't yield")
    trace.exit = Exit(code, frozenset(exits)) if isinstance(code, Value) else Exit.by(code)
