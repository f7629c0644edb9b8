"""Versions that serve only where the real function would be refused, since that one is exact."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from srcad.library.tools import intrinsic
from srcad.library.tools.interpreter import F, callbacks, lifting, recipe, trace, values_in
from srcad.library.tools.ir import is_inexact
from srcad.library.tools.semantics import calls, read_ahead
from srcad.library.tools.values import Iterator


def if_refused(real: Any) -> Callable[[F], F]:
    """For a maker of objects, any use of which may be what is refused."""
    return only_if(real, lambda args: trace.offer(real, anywhere=True))


def if_differentiated(real: Any) -> Callable[[F], F]:
    """For a function of an iterable."""
    return only_if(real, lambda args: trace.offer(real) and may_hold_floats(args[:1]))


def may_hold_floats(args: tuple[Any, ...]) -> bool:
    if not args or isinstance(args[0], Iterator):
        return True
    return any(is_inexact(value.type) for value in values_in(recipe(args)))


def only_if(real: Any, is_wanted: Callable[[tuple[Any, ...]], bool]) -> Callable[[F], F]:
    def declare(function: F) -> F:
        @intrinsic(real)
        def choose(*args: Any, **kwargs: Any) -> Any:
            if is_wanted(args):
                return calls.call(function, args, kwargs)
            is_lazy = lifting.package_of(real) == "itertools"
            if args and isinstance(args[0], Iterator) and not is_lazy:  # it is tried more than once
                args = (read_ahead.handed_over(args[0]), *args[1:])
            return callbacks.call_unknown(real, args, kwargs)

        return function

    return declare
