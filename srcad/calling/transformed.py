"""The callable that `grad` and its kin return."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any, cast

from srcad.calling import accumulation, dispatch, explanation, first_calls, labelled
from srcad.calling.dispatch import Args, Dispatcher, Kwargs
from srcad.calling.native_entry import native_entry
from srcad.calling.reloading import follow_autoreload
from srcad.calling.tracebacks import with_users_frames
from srcad.calling.variants import Variant
from srcad.errors import UnsupportedError
from srcad.frontend.model.recipes import Build, Slot, map_recipe
from srcad.lower.sites import Miss
from srcad.runtime.support import Surprise

_GRADIENTS = ("grad", "value_and_grad")
_FAST_SIGNATURES = 4  # how many a call can try without running any Python


class Transformed(functools.partial[Any]):
    """A transformed function. It compiles at its first call with each kind of arguments.

    It is a `partial` only for speed: the target is swapped for a native function that checks the
    arguments itself, so that a call which fits runs no Python at all.
    """

    primal: Callable[..., Any]
    kind: str  # the transformation's name
    options: Args  # its arguments after the function
    _backend: str
    _dispatcher: Dispatcher
    _fast: list[Variant]

    def __new__(
        cls, primal: Callable[..., Any], kind: str, options: Args, backend: str
    ) -> Transformed:
        self = super().__new__(cls, cls._call)
        functools.update_wrapper(self, primal, updated=())
        self.primal, self.kind, self.options, self._backend = primal, kind, options, backend
        self._dispatcher = dispatch.dispatcher_for(primal, kind, options, backend)
        self._install([])
        follow_autoreload()
        return self

    def __init__(self, *args: Any) -> None:
        """`__new__` has done it all."""

    @property
    def has_aux(self) -> bool:
        if self.kind not in _GRADIENTS:
            return False
        _, has_aux, _ = self.options
        return bool(has_aux)

    @property
    def returns_value(self) -> bool:
        return self.kind == "value_and_grad"

    def source(self, *args: Any, target: str = "numpy", **kwargs: Any) -> str:
        """The generated text for these arguments' types: "numpy", "c" or "cuda". Nothing is run."""
        return explanation.source(self._dispatcher, (self.primal, *args), kwargs, target)

    def explain(self, *args: Any, **kwargs: Any) -> explanation.Explanation:
        """What a call with these arguments fuses, saves and leaves to NumPy. Nothing is run."""
        return explanation.explain(self._dispatcher, (self.primal, *args), kwargs)

    def accumulate(self, buffers: Any, *args: Any, **kwargs: Any) -> Any:
        """Add the gradient into `buffers`, which mirror it, and return the function's value."""
        if self.kind not in _GRADIENTS:
            raise TypeError(f"`accumulate` is for `grad` and `value_and_grad`, not `{self.kind}`")
        if "_both" not in vars(self):
            self._both = Transformed(self.primal, "value_and_grad", self.options, self._backend)
        value, gradient = self._both(*args, **kwargs)
        accumulation.add_into(buffers, gradient)
        return value

    def _srcad_become(self, new: Transformed) -> None:
        self.__dict__ = dict(vars(new))
        self._install([])

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._compile_and_run(args, kwargs)
        except UnsupportedError as refusal:
            with_users_frames(refusal)
            raise

    def _compile_and_run(self, args: Args, kwargs: Kwargs) -> Any:
        if self.kind in _GRADIENTS and labelled.chooses_table(
            self.primal, self.options[0], args[1:], kwargs
        ):
            return self._of_tables(args[1:], kwargs)
        variant, inputs = self._dispatcher.find(args, kwargs)
        if self.kind in _GRADIENTS and first_calls.is_due(variant):
            argnums, *_ = self.options
            first_calls.check(variant, self.primal, argnums, self.has_aux, args[1:], kwargs)
            variant, inputs = self._dispatcher.find(args, kwargs)  # the function has run meanwhile
        tries = variant.second_tries
        result = self._dispatcher.run(variant, inputs, args, kwargs)
        is_stale = variant not in self._fast or variant.second_tries != tries
        is_preferred = variant in self._dispatcher.variants[:1]
        if is_stale and is_preferred and variant.target == "c" and _can_start_over(variant):
            others = [other for other in self._fast if other is not variant]
            self._install([variant, *others[: _FAST_SIGNATURES - 1]])
        return result

    def _of_tables(self, args: Args, kwargs: Kwargs) -> Any:
        argnums, *others = self.options

        def transform(function: Callable[..., Any]) -> Transformed:
            return Transformed(function, "value_and_grad", (0, *others), self._backend)

        value, gradient = labelled.differentiate(transform, self.primal, argnums, args, kwargs)
        if self.returns_value:
            return value, gradient
        return (gradient, value[1]) if self.has_aux else gradient

    def _install(self, variants: list[Variant]) -> None:
        """Send calls down a chain of native entries, one for each variant, and then to `_call`."""
        target: Callable[..., Any] = self._call
        for variant in reversed(variants):
            signature, plan = variant.traced.signature, _native_plan(variant)
            entry = native_entry(
                signature, variant.run, plan, target, self._failed, variant.second_tries > 0
            )
            target = entry or target
        self._fast = variants
        # A partial's target is read-only, except through the method that unpickles it.
        state = target, (self.primal,), None, vars(self)
        functools.partial.__setstate__(self, state)  # type: ignore[attr-defined]

    def _failed(self, error: Exception, args: Args, kwargs: Kwargs) -> Any:
        if not isinstance(error, Miss | Surprise):
            raise error
        self._install([])  # the compiler has to drop one of its guesses
        return self._call(*args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else BoundTransformed(self, instance)

    def __reduce__(self) -> Any:
        published = published_as(self.primal)
        if published is self:
            return self.__qualname__
        if isinstance(published, Transformed) and published.primal is self.primal:
            return _of_primal, (published, self.kind, self.options, self._backend)
        return Transformed, (self.primal, self.kind, self.options, self._backend)

    def __repr__(self) -> str:
        return f"<srcad.{self.kind} of {self.primal!r}>"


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


def published_as(function: Any) -> Any:
    """What the function's module has under its name."""
    found: Any = sys.modules.get(getattr(function, "__module__", ""))
    for name in getattr(function, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found


def _can_start_over(variant: Variant) -> bool:
    """Whether a run that stops to report something leaves nothing to undo or to replay."""
    has_written = bool(variant.traced.surprises and variant.traced.written)
    return not (variant.is_journaled or variant.calls_opaque_code or has_written)


def _native_plan(variant: Variant) -> Any:
    """How native code makes the result: it nests tuples of flat results and None by itself."""

    recipe = variant.traced.result
    is_only_tuples = map_recipe(
        recipe,
        leaf=lambda part: part is None or isinstance(part, Slot),
        build=lambda function, parts: False,
        nest=lambda items: isinstance(items, tuple) and all(items),
    )
    if not is_only_tuples:
        return variant.result
    return map_recipe(recipe, lambda slot: None if slot is None else slot.index, Build)


def _of_primal(sibling: Transformed, kind: str, options: Args, backend: str) -> Transformed:
    return Transformed(sibling.primal, kind, options, backend)
