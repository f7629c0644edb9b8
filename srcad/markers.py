"""What users write in a function to steer its derivative. As plain Python it changes nothing."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from srcad.calling.reloading import follow_autoreload
from srcad.calling.transformed import published_as
from srcad.frontend.foreign.custom_rules import lasting
from srcad.frontend.model.registry import add_user_rule
from srcad.trees import flatten

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def stop_gradient(x: T) -> T:
    """`x`, an array, a number or a container of them, as a constant."""
    leaves, rebuild = flatten(x)
    hooks = [getattr(leaf, "__srcad_stop_gradient__", None) for leaf in leaves]
    if not any(hooks):
        return x
    return rebuild(hook() if hook else leaf for hook, leaf in zip(hooks, leaves))  # type: ignore[no-any-return]


def checkpoint(step: F) -> F:
    """`step`, but run again in the reverse sweep, so that only its inputs are saved."""

    @functools.wraps(step)
    def checkpointed_step(*args: Any, **kwargs: Any) -> Any:
        return call_checkpointed(step, args, kwargs)

    stand_in = Checkpointed(checkpointed_step)
    return functools.update_wrapper(stand_in, step, updated=())  # type: ignore[return-value]


class Checkpointed:
    """Stands for a wrapper function, which `pickle` would mistake for the function that it wraps.

    The compiler and the tape see only `function`.
    """

    __slots__ = ("__dict__", "__weakref__", "function")

    def __init__(self, function: Any) -> None:
        self.function, self.__dict__ = function, vars(function)
        follow_autoreload()

    def _srcad_become(self, new: Checkpointed) -> None:
        self.function, self.__dict__ = new.function, vars(new)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        if published_as(self) is not self:
            return checkpoint, (self.function.__wrapped__,)
        # As a decorator it has taken the step's name, so the way to the step is through it.
        self.function.__qualname__ = f"{vars(self)['__qualname__']}.function"
        return Checkpointed, (self.function,)


def checkpointed(iterable: Iterable[T], every: int | None = None) -> Iterable[T]:
    """Loop over this to save the state only once in `every` turns; by default, √n of n."""
    if every is not None and every < 1:
        raise ValueError("`every` must be at least 1")
    return iterable


def call_checkpointed(step: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
    begin_checkpoint()
    result = step(*args, **kwargs)
    end_checkpoint()
    return result


def begin_checkpoint() -> None:
    """Only the compiler gives this a meaning."""


def end_checkpoint() -> None:
    """Only the compiler gives this a meaning."""


def defvjp(fn: Callable[..., Any]) -> Callable[[F], F]:
    """Decorates `rule(d_out, out, *args)`, which returns one gradient for each argument of `fn`."""
    return _declaring(fn, "vjp")


def defjvp(fn: Callable[..., Any]) -> Callable[[F], F]:
    """Decorates `rule(tangents, out, *args)`, which returns the tangent of the result of `fn`."""
    return _declaring(fn, "jvp")


def _declaring(fn: Callable[..., Any], direction: str) -> Callable[[F], F]:
    if not callable(fn):
        raise TypeError(f"def{direction} needs the function that the rule is for, not {fn!r}")

    def declare(rule: F) -> F:
        add_user_rule(
            fn.function if isinstance(fn, Checkpointed) else lasting(fn), **{direction: rule}
        )
        return rule

    return declare
