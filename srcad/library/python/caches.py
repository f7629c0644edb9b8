"""`functools.cache` and `lru_cache`. The real cache is asked for what it holds."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from srcad.library.tools import implements, intrinsic, portable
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
from srcad.library.tools.ir import BOOL, Effect, Value, as_value, builder, is_inexact, ops
from srcad.library.tools.semantics import calls, namespaces
from srcad.library.tools.values import (
    Host,
    Intrinsic,
    Ref,
    Wrapper,
    is_array,
    is_numeric,
    is_static,
    same_tuple,
)

_STALE = "the cache holds an answer that its function no longer gives"
_CLEAR_IT = "Call `cache_clear()` after changing what the function reads."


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

    def reads_variables() -> bool:
        return reach.Reach([step.example.__wrapped__]).includes_data()

    def sees_changes() -> bool:
        return not _reaches_pending_changes(step.example.__wrapped__) or _store_pending_changes()

    def freshness(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Value:
        given = [Host(step), *map(_without_derivative, args)]
        named = {key: _without_derivative(value) for key, value in kwargs.items()}
        return ops.callback(
            is_up_to_date,
            [callbacks.passed(arg) for arg in given],
            {key: callbacks.passed(value) for key, value in named.items()},
            types=[BOOL],
            effect=Effect.ORDERED,
        ).result

    def follow_after_changes(behaviour: _Behaviour, args: Any, kwargs: dict[str, Any]) -> Any:
        """It reads floats that the call has stored, so even a stale answer may have a slope."""
        if behaviour.is_pure and _store_pending_changes(floats_too=True):
            ops.require(freshness(args, kwargs), UnsupportedError, f"{_STALE}\n{_CLEAR_IT}")
        return calls.call(uncached, args, kwargs)

    def follow_unless_stale(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Only the source has a derivative. A stale answer has none."""
        is_fresh = freshness(args, kwargs)
        site = specialising.new_site("value")
        if site not in trace.hints.observed:
            flow.branch(is_fresh, lambda: None, lambda: specialising.report(site, "value", True))
            return calls.call(uncached, args, kwargs)
        refusal = UnsupportedError(_STALE, _CLEAR_IT, builder.cursor.position)
        return flow.branch(
            is_fresh,
            lambda: calls.call(uncached, args, kwargs),
            lambda: callbacks.typed(
                callbacks.call_back(Host(step), args, kwargs, refusal, Effect.ORDERED)
            ),
        )

    def ask_or_follow(behaviour: _Behaviour, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Its source gives what the cache holds, unless that reads variables, which may change."""
        gives_data = behaviour.gives_number or behaviour.gives_array
        if not (gives_data and reads_variables()):
            return calls.call(uncached, args, kwargs)
        if not sees_changes():
            return follow_after_changes(behaviour, args, kwargs)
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
        misses_changes = _reaches_pending_changes(step.example.__wrapped__)
        if behaviour.is_pure and not (is_early or misses_changes):
            try:
                answer = trace.signature.step(step, "apply", question)
            except Exception:  # the function's own error, which its source gives again
                return calls.call(uncached, args, kwargs)
            return lifting.lift(answer)
        if misses_changes and not behaviour.reads_the_world:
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
            gives_data = behaviour.gives_number or behaviour.gives_array
            may_be_stale = behaviour.is_pure and gives_data and reads_variables()
            if may_be_stale and not trace.hints.is_final:
                if sees_changes():
                    return follow_unless_stale(args, kwargs)
                return follow_after_changes(behaviour, args, kwargs)
            return calls.call(uncached, args, kwargs)
        return ask_or_follow(behaviour, args, kwargs)

    return Wrapper(Intrinsic(call), (), step)


@portable
def is_up_to_date(cached: Any, /, *args: Any, **kwargs: Any) -> bool:
    held, fresh = cached(*args, **kwargs), cached.__wrapped__(*args, **kwargs)
    return np.array_equal(held, fresh, equal_nan=True)


def _without_derivative(value: Any) -> Any:
    if isinstance(value, tuple):
        return same_tuple(value, map(_without_derivative, value))
    return ops.stop_gradient(value) if isinstance(value, Value) and is_numeric(value) else value


def _reaches_pending_changes(function: Any) -> bool:
    """Whether it may read captured state that has been changed, but not yet stored."""
    return bool(_pending()) and outer_changes.are_within_reach(_pending(), [function])


def _pending() -> list[Ref]:
    return [ref for ref in trace.heap if ref.origin and not ref.origin.is_argument]


def _store_pending_changes(floats_too: bool = False) -> bool:
    """Let the real function see them. No derivative passes that way."""
    if not all(outer_changes.has_plain_changes(ref, floats_too) for ref in _pending()):
        return False
    outer_changes.write_back(_pending())
    return True


@intrinsic()
def _is_key(key: Any) -> bool:
    """Whether it can be known while compiling, as a dict's keys must be."""
    return flow.attempt(lambda: namespaces.key_of(key), UnsupportedError)[1] is None


def _with_cache(function: Any, maxsize: int | None, typed: bool) -> Any:
    held: dict[Any, Any] = {}

    def cached(*args: Any, **kwargs: Any) -> Any:
        classes = [type(arg) for arg in (*args, *kwargs.values())] if typed else []
        key = args, tuple(kwargs.items()), tuple(classes)
        if not _is_key(key):
            return function(*args, **kwargs)
        if key not in held:
            held[key] = function(*args, **kwargs)
        if maxsize is None:
            return held[key]
        answer = held[key] = held.pop(key)
        if len(held) > maxsize:
            del held[next(iter(held))]
        return answer

    return cached


@implements(functools.cache)
def cache(user_function: Any) -> Any:
    return _with_cache(user_function, None, False)


@implements(functools.lru_cache)
def lru_cache(maxsize: Any = 128, typed: bool = False) -> Any:
    if callable(maxsize):
        return _with_cache(maxsize, 128, typed)
    return lambda user_function: _with_cache(user_function, maxsize, typed)
