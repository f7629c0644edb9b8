"""Calls on constants are made while compiling, though a constant may have methods of the user's.

An enum's `__lt__` or a named tuple's `__repr__` may read a variable, so the guards repeat the call.
"""

from __future__ import annotations

import enum
import functools
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from srcad.frontend.foreign import reach, showing
from srcad.frontend.model import lifting, outer_changes
from srcad.frontend.model.recipes import Recipe, map_recipe
from srcad.frontend.model.trace import refuse, trace
from srcad.frontend.model.values import is_static, items_in, plain

_MAKERS = "__new__", "__init__"
_CONSTANTS = tuple, frozenset, str, bytes, enum.Enum, type


def guard(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """The program is about to rely on what this call gives."""
    constants = list(_of_users_classes((*args, *kwargs.values())))
    methods = [method for one in constants for method in _special_methods(type(one))]
    if not methods or trace.hints.is_final:
        return
    if reach.Reach(methods).includes_data() or any(map(_has_attributes, constants)):
        if outer_changes.are_within_reach(showing.pending(), methods):
            refuse(reach.MISSED_CHANGE, reach.WAY_OUT)
        call = trace.signature.constant(functools.partial(function, *args, **kwargs))
        outcome = trace.signature.step(call, "apply", _outcome)
        outcome.check("equal", outcome.example)


def guard_recipe(callee: Recipe, arguments: Recipe, keywords: Iterable[str]) -> None:
    """The same, for the recipes that `trial_calls.try_call` takes."""
    function, (positional, named) = map_recipe((callee, arguments), plain, lambda f, a: f(*a))
    guard(function, positional, dict(zip(keywords, named)))


def is_changeable_key(key: object) -> bool:
    """Whether it is a constant whose own `__eq__` or `__hash__` may give another answer later."""
    if not isinstance(key, _CONSTANTS) or not lifting.has_own_equality(key) or trace.hints.is_final:
        return False
    methods = type(key).__eq__, type(key).__hash__
    return is_static(key) and (reach.Reach(methods).includes_data() or _has_attributes(key))


def _of_users_classes(constants: tuple[Any, ...]) -> Iterator[Any]:
    for one in constants:
        if isinstance(one, _CONSTANTS) and not lifting.is_platform(type(one)):
            yield one
        if isinstance(one, tuple) or type(one) is list:
            yield from _of_users_classes(items_in(one) if isinstance(one, tuple) else tuple(one))


def _special_methods(cls: type) -> list[object]:
    return [
        member
        for base in cls.__mro__
        for name, member in vars(base).items()
        if name.startswith("__") and name not in _MAKERS
        if isinstance(member, types.FunctionType) and not lifting.is_platform(member)
    ]


def _has_attributes(constant: object) -> bool:
    return any(not name.endswith("_") for name in getattr(constant, "__dict__", ()))


def _outcome(call: Callable[[], Any]) -> str:
    try:
        result = call()
    except Exception as error:
        return type(error).__name__
    return repr(result.tolist() if isinstance(result, np.ndarray) else result)
