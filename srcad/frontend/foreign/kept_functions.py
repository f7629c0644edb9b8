"""Opaque code gets a nested function with copies of its variables, and may keep it."""

from __future__ import annotations

import types
import weakref
from collections.abc import Iterator, Sequence

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import reach
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import UNUSED, Bound, Closure, Datum, Ref, is_object
from srcad.frontend.syntax.scopes import mentioned, scope_of
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op
from srcad.ir.primitive import Effect

Definition = tuple[str, int]  # a file and a line
Variables = dict[tuple[Ref, str], Datum]
_handed_out = weakref.WeakKeyDictionary[Block, dict[Definition, Variables]]()  # in each pass


def _closures_in(given: Sequence[Datum]) -> Iterator[Closure]:
    for item in given:
        if isinstance(item, Closure) and not item.is_real:
            yield item
        elif isinstance(item, Bound):
            yield from _closures_in([item.function, *item.args])
        elif isinstance(item, tuple):
            yield from _closures_in(item)


def variables_of(closure: Closure) -> Variables:
    assert closure.node is not None
    names = set(mentioned(*closure.node.body)) - set(scope_of(closure.node).locals)
    found: Variables = {}
    own = trace.heap.get(closure.attributes) if closure.attributes else None
    if closure.node.name in names and closure.attributes and isinstance(own, dict):
        found |= {(closure.attributes, name): value for name, value in own.items()}
    frame = closure.parent
    while frame is not None and isinstance(held := trace.heap.get(frame), dict):
        found |= {(frame, name): held[name] for name in names & held.keys()}
        names -= held.keys()
        frame = frame.closure.parent if frame.closure else None
    return found


def check_before(call: Op, arguments: Sequence[Datum]) -> None:
    """Refuse a run in which `call` could get at a function whose variables have been rebound."""
    functions = _handed_out.setdefault(trace.body, {})
    for closure in _closures_in(arguments):
        assert closure.node is not None
        functions[closure.home.file, closure.node.lineno] = variables_of(closure)
    stale = tuple(where for where, variables in functions.items() if are_rebound(variables))
    if stale:
        with builder.before(call):
            given = [list(filter(is_object, call.args)), Const(stale)]
            ops.callback(_check, given, types=[], effect=Effect.ORDERED, only_checks=True)


def are_rebound(variables: Variables) -> bool:
    return any(
        isinstance(held := trace.heap.get(frame), dict)
        and not any(held.get(name, UNUSED) is same for same in (old, UNUSED))
        for (frame, name), old in variables.items()
    )


def _check(roots: list[object], stale: tuple[Definition, ...]) -> None:
    for function in reach.Reach(roots).found(types.FunctionType):
        if (function.__code__.co_filename, function.__code__.co_firstlineno) in stale:
            raise UnsupportedError(
                f"opaque code has kept `{function.__name__}`, and would not see that one of its "
                "variables has been rebound",
                "Give the new value another name, or pass it as an argument.",
            )
