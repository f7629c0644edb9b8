"""The callable that `grad` and its kin return."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, cast

from srcad.calling import accumulation, dispatch, explanation
from srcad.calling.dispatch import Args, Dispatcher, Kwargs, Variant
from srcad.calling.native_entry import native_entry
from srcad.frontend.driver import Slot
from srcad.lower.sites import Miss
from srcad.markers import published_as

_FAST_SIGNATURES = 4  # how many a call can try without running any Python


class Transformed(functools.partial[Any]):
    """A transformed function. It compiles at its first call with each kind of arguments.

    It is a `partial` only for speed: the target is swapped for a native function that checks the
    arguments itself, so that a call which fits runs no Python at all.
    """

    primal: Callable[..., Any]
    _recipe: tuple[Any, ...]  # the transformation's name and options
    _backend: str
    _dispatcher: Dispatcher
    _fast: list[Variant]

    def __new__(
        cls, primal: Callable[..., Any], recipe: tuple[Any, ...], backend: str
    ) -> Transformed:
        self = super().__new__(cls, print)
        functools.update_wrapper(self, primal, updated=())
        self.primal, self._recipe, self._backend, self._fast = primal, recipe, backend, []
        self._dispatcher = dispatch.dispatcher_for(primal, recipe[0], recipe[1:], backend)
        self._aim(self._call)
        return self

    def __init__(self, *args: Any) -> None:
        """`__new__` has done it all."""

    @property
    def has_aux(self) -> bool:
        return self._recipe[0] in ("grad", "value_and_grad") and bool(self._recipe[2])

    @property
    def returns_value(self) -> bool:
        return bool(self._recipe[0] == "value_and_grad")

    def source(self, *args: Any, target: str = "numpy", **kwargs: Any) -> str:
        """The generated text for these arguments' types: "numpy", "c" or "cuda". Nothing is run."""
        return explanation.source(self._dispatcher, (self.primal, *args), kwargs, target)

    def explain(self, *args: Any, **kwargs: Any) -> explanation.Explanation:
        """What a call with these arguments fuses, saves and leaves to NumPy. Nothing is run."""
        return explanation.explain(self._dispatcher, (self.primal, *args), kwargs)

    def accumulate(self, buffers: Any, *args: Any, **kwargs: Any) -> Any:
        """Add the gradient into `buffers`, which mirror it, and return the function's value."""
        kind, *options = self._recipe
        if kind not in ("grad", "value_and_grad"):
            raise TypeError(f"`accumulate` is for `grad` and `value_and_grad`, not `{kind}`")
        if "_both" not in vars(self):
            self._both = Transformed(self.primal, ("value_and_grad", *options), self._backend)
        value, gradient = self._both(*args, **kwargs)
        accumulation.add_into(buffers, gradient)
        return value

    def _aim(self, target: Callable[..., Any]) -> None:
        functools.partial.__setstate__(self, (target, (self.primal,), None, vars(self)))  # type: ignore[attr-defined]

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        variant, inputs = self._dispatcher.find(args, kwargs)
        result = self._dispatcher.run(variant, inputs, args, kwargs, [])
        simple = not (variant.is_journaled or variant.calls_opaque_code or variant.traced.surprises)
        if simple and variant.target == "c" and variant not in self._fast:
            self._install([variant, *self._fast[: _FAST_SIGNATURES - 1]])
        return result

    def _install(self, variants: list[Variant]) -> None:
        target: Callable[..., Any] = self._call
        for variant in reversed(variants):
            (plan,) = _plan(variant.traced.result) or [variant.result]
            signature = variant.traced.signature
            target = native_entry(signature, variant.run, plan, target, self._failed) or target
        self._fast = variants
        self._aim(target)

    def _failed(self, error: Exception, args: Args, kwargs: Kwargs) -> Any:
        if not isinstance(error, Miss):
            raise error
        self._install([])  # the back end has to drop one of its guesses
        return self._call(*args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else BoundTransformed(self, instance)

    def __reduce__(self) -> Any:
        published = published_as(self.primal)
        if published is self:
            return self.__qualname__
        if isinstance(published, Transformed) and published.primal is self.primal:
            return _of_primal, (published, self._recipe, self._backend)
        return Transformed, (self.primal, self._recipe, self._backend)

    def __repr__(self) -> str:
        return f"<srcad.{self._recipe[0]} of {self.primal!r}>"


class BoundTransformed(functools.partial[Any]):
    """A transformed method of one object."""

    @property
    def _unbound(self) -> Transformed:
        return cast(Transformed, self.func)

    @property
    def primal(self) -> Callable[..., Any]:
        return types.MethodType(self._unbound.primal, self.args[0])

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.primal)

    def source(self, *args: Any, **kwargs: Any) -> str:
        return Transformed.source(self._unbound, *self.args, *args, **kwargs)

    def explain(self, *args: Any, **kwargs: Any) -> explanation.Explanation:
        return Transformed.explain(self._unbound, *self.args, *args, **kwargs)

    def accumulate(self, buffers: Any, *args: Any, **kwargs: Any) -> Any:
        return self._unbound.accumulate(buffers, *self.args, *args, **kwargs)


def _plan(result: Any) -> list[Any] | None:
    """`[plan]` if the result is nested tuples of flat results, which native code can build."""
    if result is None or isinstance(result, Slot):
        return [result and result.index]
    parts = [_plan(part) for part in result] if type(result) is tuple else [None]
    return [tuple(part[0] for part in parts if part)] if all(parts) else None


def _of_primal(sibling: Transformed, recipe: tuple[Any, ...], backend: str) -> Transformed:
    return Transformed(sibling.primal, recipe, backend)
