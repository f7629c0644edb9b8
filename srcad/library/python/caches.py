"""`functools.cache` and `lru_cache`. The real cache is asked for what it holds."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from srcad.library import tools
from srcad.library.tools import implements, portable
from srcad.library.tools.interpreter import (
    Step,
    UnsupportedError,
    callbacks,
    flow,
    lifting,
    outer_changes,
    reach,
    recipe,
    registry,
    specialising,
    trace,
    values_in,
)
from srcad.library.tools.ir import Effect, as_value, is_inexact
from srcad.library.tools.semantics import calls
from srcad.library.tools.values import (
    Host,
    Intrinsic,
    Ref,
    Wrapper,
    is_array,
    is_numeric,
    is_static,
)


@dataclasses.dataclass(frozen=True)
class _Question:
    """A call of a cached function, which the guards repeat before each run."""

    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...]
    text: str  # tells 1 from 1.0

    def __call__(self, cached: Any) -> Any:
        return cached(*self.args, **dict(self.kwargs))


@dataclasses.dataclass(frozen=True)
class _Behaviour:
    """What a function does when the cache misses."""

    is_pure: bool = False
    reads_the_world: bool = True  # it draws, or calls opaque code for a result
    gives_number: bool = False
    gives_array: bool = False
    float_class: type | None = None  # of that number, which some paths may give as an integer


def _behaviour(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Behaviour:
    forget = trace.remember()
    path, refusal = flow.attempt(
        lambda: flow.run_path(lambda: calls.call(function, args, kwargs), trace.heap),
        UnsupportedError,
    )
    if refusal is not None:
        return _Behaviour()
    emitted = list(path.block.walk())
    used = {arg for op in emitted for arg in op.args} | {id(path.result)}
    effects = [op for op in emitted if op.effect.is_observable]
    reads = any(value in used or id(value) in used for op in effects for value in op.results)
    changes = any(ref.origin and held is not trace.heap.get(ref) for ref, held in path.heap.items())
    gives_number = is_numeric(path.result) and not is_array(path.result)
    float_class = None
    if gives_number and (number := as_value(path.result)).dtype.kind == "f":
        float_class = float if number.is_weak else number.dtype.type
    forget()
    is_pure = not (effects or changes or path.raises)
    return _Behaviour(is_pure, reads, gives_number, is_array(path.result), float_class)


@portable
def answer_as(cls: Any, cached: Any, /, *args: Any, **kwargs: Any) -> Any:
    return cls(cached(*args, **kwargs))


@registry.lifter(type(functools.cache(abs)))
def _lift_cached(step: Step) -> Any:
    uncached = lifting.lift(lifting.attribute(step, "__wrapped__"))
    behaviours: dict[_Question, _Behaviour] = {}

    def ask_or_follow(behaviour: _Behaviour, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Its source gives what the cache holds, unless that reads variables, which may change."""
        gives_data = behaviour.gives_number or behaviour.gives_array
        may_be_stale = gives_data and reach.Reach([step.example.__wrapped__]).includes_data()
        if not (may_be_stale and _store_pending_changes()):
            return calls.call(uncached, args, kwargs)
        if behaviour.float_class is None:
            return callbacks.call_back(Host(step), args, kwargs, effect=Effect.ORDERED)
        given: list[Any] = [behaviour.float_class, Host(step), *args]
        return callbacks.call_back(answer_as, given, kwargs, effect=Effect.ORDERED)

    def ask(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        question = _Question(args, tuple(kwargs.items()), repr((args, kwargs)))
        if question not in behaviours:
            behaviours[question] = _behaviour(uncached, args, kwargs)
        behaviour = behaviours[question]
        # The guards would fill the cache even on a run that does not come this way.
        is_early = bool(trace.conditions) and (behaviour.gives_number or behaviour.gives_array)
        if behaviour.is_pure and not (is_early or _has_pending_changes()):
            try:
                answer = trace.signature.step(step, "apply", question)
            except Exception:  # the function's own error, which its source gives again
                return calls.call(uncached, args, kwargs)
            return lifting.lift(answer)
        if _has_pending_changes() and not behaviour.reads_the_world:
            return ask_or_follow(behaviour, args, kwargs)
        return callbacks.call_back(Host(step), args, kwargs, effect=Effect.ORDERED)

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_static((args, tuple(kwargs.values()))):
            return ask(args, kwargs)
        given = list(values_in(recipe((args, tuple(kwargs.values())))))
        if any(value.is_array for value in given):
            raise TypeError("unhashable type: 'numpy.ndarray'")
        if trace.frames and any(
            f.closure and f.closure.function is step.example.__wrapped__ for f, _ in trace.frames
        ):
            return calls.call(uncached, args, kwargs)
        behaviour = _behaviour(uncached, args, kwargs)
        has_floats = any(is_inexact(value.type) for value in given)
        if behaviour.reads_the_world or not (behaviour.is_pure or has_floats):
            return callbacks.call_back(Host(step), args, kwargs, effect=Effect.ORDERED)
        if not (behaviour.gives_number or has_floats):  # its user may have changed what it holds
            specialising.try_specialising(given, short_loops_only=bool(trace.loops))
        if has_floats:
            return calls.call(uncached, args, kwargs)
        return ask_or_follow(behaviour, args, kwargs)

    return Wrapper(Intrinsic(call), (), step)


def _has_pending_changes() -> bool:
    """Whether the function has changed captured state, which the real function would not see."""
    return bool(_pending())


def _pending() -> list[Ref]:
    return [ref for ref in trace.heap if ref.origin and not ref.origin.is_argument]


def _store_pending_changes() -> bool:
    """Let the real function see them, unless a derivative may pass through one."""
    if not all(map(outer_changes.has_plain_changes, _pending())):
        return False
    outer_changes.write_back(_pending())
    return True


@implements(functools.cache)
def cache(user_function: Any) -> Any:
    held: dict[Any, Any] = {}

    def cached(*args: Any, **kwargs: Any) -> Any:
        key = args, tuple(kwargs.items())
        if key not in held:
            held[key] = user_function(*args, **kwargs)
        return held[key]

    return cached


@implements(functools.lru_cache)
def lru_cache(maxsize: Any = 128, typed: bool = False) -> Any:
    if maxsize is not None or typed:
        tools.refuse("cannot make a bounded cache inside the function", "Use `functools.cache`.")
    return functools.cache
