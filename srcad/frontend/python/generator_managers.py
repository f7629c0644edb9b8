"""Sees through `contextlib.contextmanager`, and through context managers used as decorators."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from srcad.frontend.foreign import callbacks
from srcad.frontend.model import lifting, registry
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import Bound, Closure, Datum
from srcad.frontend.python import calls
from srcad.frontend.syntax.scopes import scope_of

_REAL_MAKER: Any = contextlib.contextmanager(lambda: iter(()))
_REAL_MANAGER = type(_REAL_MAKER())
_DECORATED = _REAL_MAKER()(print).__code__


def generator_function(function: Datum) -> Any:
    """What `contextlib.contextmanager` made `function` from, if it did and that is the user's."""
    if isinstance(function, Bound):
        inner = generator_function(function.function)
        return None if inner is None else dataclasses.replace(function, function=inner)
    if not isinstance(function, Closure):
        return None
    if function.parent is not None:
        is_ours = function.function is _maker_of
        return trace.heap[function.parent]["generator"] if is_ours else None
    if function.origin is None or function.function.__code__ is not _REAL_MAKER.__code__:
        return None
    step = _captured(function.origin, "func")
    return lifting.lift(step) if calls.is_followed_generator(step.example) else None


def _captured(function: Step, name: str) -> Step:
    position = function.example.__code__.co_freevars.index(name)
    cell = lifting.item(lifting.attribute(function, "__closure__"), position)
    return lifting.attribute(cell, "cell_contents")


def contextmanager(func: Datum) -> Any:
    """`contextlib.contextmanager`, called inside the compiled function."""
    node = func.node if isinstance(func, Closure) and not func.is_real else None
    if node is not None and scope_of(node).is_generator:
        return calls.call(_maker_of, [func])
    return _real_maker_of(func)


@registry.intrinsic()
def _real_maker_of(func: Datum) -> Any:
    return callbacks.call_unknown(lifting.lift_constant(contextlib.contextmanager), [func], {})


def _maker_of(generator: Callable[..., Any]) -> Callable[..., Any]:
    """In the subset. A `with` takes the generator from here, and never makes this call."""

    @functools.wraps(generator)
    def make(*args: Any, **kwargs: Any) -> Any:
        return _real_maker_of(generator)(*args, **kwargs)

    return make


def is_decorated(function: Closure) -> bool:
    """Whether its decorator is the user's context manager, and a call of the whole was refused."""
    if function.origin is None or function.function.__code__ is not _DECORATED:
        return False
    manager = _captured(function.origin, "self").example
    if type(manager) is _REAL_MANAGER:
        is_followed = calls.is_followed_generator(getattr(manager, "func", None))
    else:
        is_followed = lifting.is_transparent(type(manager))
    return is_followed and trace.offer_to_follow(function.origin.path)


def follow_decorated(function: Closure, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Any:
    assert function.origin is not None
    manager, inner = _captured(function.origin, "self"), _captured(function.origin, "func")
    if type(manager.example) is not _REAL_MANAGER:
        return calls.call(_within, [lifting.lift(manager), lifting.lift(inner), *args], kwargs)
    parts = [lifting.attribute(manager, name) for name in ("func", "args", "kwds")]
    return calls.call(_within_generator, [*map(lifting.lift, [*parts, inner]), *args], kwargs)


def _within(manager: Any, inner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """In the subset."""
    with manager._recreate_cm():
        return inner(*args, **kwargs)


def _within_generator(
    generator: Any, given: Any, named: Any, inner: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """In the subset."""
    with _maker_of(generator)(*given, **named):
        return inner(*args, **kwargs)
