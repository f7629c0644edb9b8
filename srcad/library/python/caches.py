"""Functions from outside under `functools.cache`. The real cache is asked for what it holds."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from srcad.library.tools import intrinsic, portable
from srcad.library.tools.interpreter import (
    Step,
    UnsupportedError,
    behaviours,
    borrowing,
    cached_answers,
    callbacks,
    custom_rules,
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
from srcad.library.tools.ir import BOOL, Effect, Value, builder, is_inexact, ops
from srcad.library.tools.semantics import calls
from srcad.library.tools.values import (
    Closure,
    Host,
    Intrinsic,
    Ref,
    Wrapper,
    is_array,
    is_numeric,
    is_static,
    same_tuple,
)

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
STALE = "the cache holds an answer that its function no longer gives"
_CLEAR_IT = "Call `cache_clear()` after changing what the function reads."
CHANGED = "the function has changed this answer, which a cache holds: change a copy"


@dataclasses.dataclass(frozen=True)
class _Question:
    """A call of a cached function, which the guards repeat before each run."""

    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...]
    text: str  # tells 1 from 1.0

    def __call__(self, cached: Any) -> Any:
        return cached(*self.args, **dict(self.kwargs))


@portable
def answer_as(cls: Any, cached: Any, /, *args: Any, **kwargs: Any) -> Any:
    return cls(cached(*args, **kwargs))


class _OutsideCache:
    """The real cache answers where it can. Only the function's source has a derivative."""

    def __init__(self, step: Step) -> None:
        self._step, self._source = step, step.example.__wrapped__
        self._uncached = lifting.lift(lifting.attribute(step, "__wrapped__"))
        self._behaviours: dict[_Question, behaviours.Behaviour] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_static((args, tuple(kwargs.values()))):
            return self._of_constants(args, kwargs)
        given = list(values_in(recipe((args, tuple(kwargs.values())))))
        if any(map(is_array, (*args, *kwargs.values()))):
            raise TypeError("unhashable type: 'numpy.ndarray'")
        if is_running(self._uncached):
            return self._follow(args, kwargs)
        behaviour = behaviours.of(self._uncached, args, kwargs)
        has_floats = any(is_inexact(value.type) for value in given)
        if behaviour.reads_the_world or not (behaviour.is_pure or has_floats):
            return self._ask(behaviour, args, kwargs)
        if not (behaviour.gives_number or has_floats):  # its user may have changed what it holds
            specialising.try_specialising(given, short_loops_only=bool(trace.loops))
        return self._ask_or_follow(behaviour, args, kwargs)

    def _of_constants(self, args: Args, kwargs: Kwargs) -> Any:
        question = _Question(args, tuple(kwargs.items()), repr((args, kwargs)))
        if question not in self._behaviours:
            self._behaviours[question] = behaviours.of(self._uncached, args, kwargs)
        behaviour = self._behaviours[question]
        # The guards would fill the cache even on a run that does not come this way.
        is_early = bool(trace.conditions) and (behaviour.gives_number or behaviour.gives_array)
        misses_changes = self._misses_changes(args)
        if behaviour.is_pure and not (is_early or misses_changes):
            try:
                answer = trace.signature.step(self._step, "apply", question)
            except Exception:  # the function's own error, which its source gives again
                return self._follow(args, kwargs)
            return lifting.lift(answer)
        if misses_changes and not behaviour.reads_the_world:
            return self._ask_or_follow(behaviour, args, kwargs)
        return self._ask(behaviour, args, kwargs)

    def _ask_or_follow(self, behaviour: behaviours.Behaviour, args: Args, kwargs: Kwargs) -> Any:
        objects = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, Ref)]
        reads_variables = bool(objects) or reach.Reach([self._source]).includes_data()
        is_timeless = behaviour.is_pure and behaviour.gives_numbers and not reads_variables
        # No real cache has seen an object that the function has made, and a solver has no effects.
        is_unasked = trace.owes_effects is not None or any(ref.origin is None for ref in objects)
        if not (is_unasked or trace.hints.is_final) and self._writes_for_real(behaviour, args):
            return self._ask(behaviour, args, kwargs)
        if is_timeless or is_unasked or behaviour.changes_more or trace.hints.is_final:
            return self._follow(args, kwargs)
        reads_new_floats = self._misses_changes(args) and not _store_pending_changes()
        if reads_new_floats and not _store_pending_changes(floats_too=True):
            return self._follow(args, kwargs)
        if behaviour.is_pure and cached_answers.are_changed(name_of(self._uncached)):
            ops.require(self._report(is_new_to, [], args, kwargs), UnsupportedError, CHANGED)
            return self._follow(args, kwargs)
        if not behaviour.is_pure:
            return self._follow_quietly(behaviour, args, kwargs)
        topic = "the source of a cached function", self._step.path
        if behaviour.gives_data and not (reads_new_floats or trace.offer(topic, anywhere=True)):
            return _repeatable(self._ask(behaviour, args, kwargs))
        is_fresh = _repeatable(self._report(is_up_to_date, [], args, kwargs))
        if reads_new_floats:  # so even a stale answer may have a slope
            ops.require(is_fresh, UnsupportedError, f"{STALE}\n{_CLEAR_IT}")
            return self._follow(args, kwargs)
        return self._follow_if(is_fresh, args, kwargs)

    def _writes_for_real(self, behaviour: behaviours.Behaviour, args: Args) -> bool:
        """Whether it writes to arrays, and the real function can do so when the cache misses."""
        if not behaviour.changes_more or behaviour.changes_objects or self._misses_changes(args):
            return False
        topic = "the writes of a cached function", self._step.path
        return outer_changes.is_in_place() and not trace.offer(topic, anywhere=True)

    def _follow(self, args: Args, kwargs: Kwargs) -> Any:
        return watched_call(self._uncached, *args, **kwargs)

    def _follow_if(self, is_fresh: Value, args: Args, kwargs: Kwargs) -> Any:
        """A stale answer has no derivative."""
        site = specialising.new_site("value")
        if site not in trace.hints.observed:
            flow.branch(is_fresh, lambda: None, lambda: specialising.report(site, "value", True))
            return self._follow(args, kwargs)
        refusal = UnsupportedError(STALE, _CLEAR_IT, builder.cursor.position)
        given = [Host(self._step), *map(_real, args)]
        return flow.branch(
            is_fresh,
            lambda: self._follow(args, kwargs),
            lambda: callbacks.typed(
                callbacks.call_back(borrowing.cached_answer, given, kwargs, refusal, Effect.ORDERED)
            ),
        )

    def _follow_quietly(self, behaviour: behaviours.Behaviour, args: Args, kwargs: Kwargs) -> Any:
        """The real function has the effects, if the cache misses."""
        result = behaviours.without_effects(self._uncached, args, kwargs)
        is_fresh = self._report(gives_the_same, [result], args, kwargs)
        behaviours.read_afresh(behaviour.changed)
        ops.require(is_fresh, UnsupportedError, f"{STALE}\n{_CLEAR_IT}")
        return result

    def _ask(self, behaviour: behaviours.Behaviour, args: Args, kwargs: Kwargs) -> Any:
        given: list[Any] = [Host(self._step), *map(_real, args)]
        function: Any = borrowing.cached_answer
        if behaviour.float_class is not None and not behaviour.reads_the_world:
            function, given = answer_as, [behaviour.float_class, *given]
        refusal = callbacks.refusal_for(Host(self._step))
        effect = Effect.OPAQUE if behaviour.changes_more else Effect.ORDERED
        answer = callbacks.call_back(function, given, kwargs, refusal, effect)
        behaviours.read_afresh(behaviour.changed)
        return answer

    def _report(self, test: Any, leading: list[Any], args: Args, kwargs: Kwargs) -> Value:
        given = [*leading, Host(self._step), *(_without_derivative(_real(arg)) for arg in args)]
        named = {key: callbacks.passed(_without_derivative(v)) for key, v in kwargs.items()}
        passed = list(map(callbacks.passed, given))
        return ops.callback(test, passed, named, [BOOL], Effect.ORDERED).result

    def _misses_changes(self, args: Args) -> bool:
        """Whether it may read captured state that has been changed, but not yet stored."""
        roots = [arg.origin.example for arg in args if isinstance(arg, Ref) and arg.origin]
        changed = _pending()
        return bool(changed) and outer_changes.are_within_reach(changed, [self._source, *roots])


@registry.lifter(type(functools.cache(abs)))
def _lift_cached(step: Step) -> Any:
    return custom_rules.with_rule(step, Wrapper(Intrinsic(_OutsideCache(step)), (), step))


def _repeatable(answer: Any) -> Any:
    """A repeated run asks the cache again, so the next program is free to ask otherwise."""
    asks = borrowing.cached_answer, answer_as, is_up_to_date
    latest = reversed(builder.cursor.block.ops)
    call = next(op for op in latest if any(ops.callee(op) is ask for ask in asks))
    callback = call.as_a(ops.Callback)
    call.primitive = dataclasses.replace(callback, only_checks=not callback.lends)
    return answer


def name_of(function: Any) -> tuple[Any, ...]:
    return "cache", id(calls.real_function(function) or getattr(function, "node", None))


@intrinsic()
def watched_call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return cached_answers.watch(name_of(function), lambda: calls.call(function, args, kwargs))


def is_running(function: Any) -> bool:
    if not isinstance(function, Closure):
        return False
    running = (frame.closure for frame, _ in trace.frames if frame.closure)
    if function.is_real:
        return any(one.is_real and one.function is function.function for one in running)
    return any(one.node is function.node for one in running)


def _real(arg: Any) -> Any:
    """An object from outside is a key as itself, and not as a changed copy."""
    is_stored = isinstance(arg, Ref) and arg.origin is not None and not arg.origin.is_argument
    return Host(arg.origin) if is_stored else arg


@portable
def is_up_to_date(cached: Any, /, *args: Any, **kwargs: Any) -> bool:
    return are_alike(cached(*args, **kwargs), cached.__wrapped__(*args, **kwargs), 0.0, set())


@portable
def is_new_to(cached: Any, /, *args: Any, **kwargs: Any) -> bool:
    misses = cached.cache_info().misses
    cached(*args, **kwargs)
    return bool(cached.cache_info().misses > misses)


@portable
def gives_the_same(computed: Any, cached: Any, /, *args: Any, **kwargs: Any) -> bool:
    """Compiled code may round differently."""
    misses = cached.cache_info().misses
    held = cached(*args, **kwargs)
    return cached.cache_info().misses > misses or are_alike(held, computed, 1e-6, set())


@portable
def are_alike(held: Any, fresh: Any, tolerance: float, seen: set[int]) -> bool:
    """Whether `held` has all the numbers and strings of `fresh`."""
    if held is fresh or id(held) in seen:
        return True
    if isinstance(fresh, np.ndarray | np.number | float | complex):
        a, b = np.asarray(held), np.asarray(fresh)
        if a.shape != b.shape or a.dtype.kind not in "biufc" or b.dtype.kind not in "biufc":
            return a.shape == b.shape and a.dtype.kind == b.dtype.kind
        margin = tolerance * np.max(np.abs(b), initial=0.0, where=np.isfinite(b))
        return np.allclose(a, b, 0.0, margin, equal_nan=True)
    if isinstance(fresh, int | str | set | None):
        return bool(np.all(held == fresh))
    if type(held) is not type(fresh):
        return False
    seen.add(id(held))
    if isinstance(fresh, tuple | list):
        pairs = zip(held, fresh)
        return len(held) == len(fresh) and all(are_alike(*p, tolerance, seen) for p in pairs)
    if isinstance(fresh, dict):
        is_whole = held.keys() == fresh.keys()
        return is_whole and all(are_alike(held[k], fresh[k], tolerance, seen) for k in fresh)
    names = [*getattr(fresh, "__dict__", ()), *getattr(fresh, "__slots__", ())]
    parts = ((getattr(held, name, None), getattr(fresh, name, None)) for name in names)
    return all(b is None or are_alike(a, b, tolerance, seen) for a, b in parts)


def _without_derivative(value: Any) -> Any:
    if isinstance(value, tuple):
        return same_tuple(value, map(_without_derivative, value))
    return ops.stop_gradient(value) if isinstance(value, Value) and is_numeric(value) else value


def _pending() -> list[Ref]:
    return [ref for ref in trace.heap if ref.origin and not ref.origin.is_argument]


def _store_pending_changes(floats_too: bool = False) -> bool:
    """Let the real function see them. No derivative passes that way."""
    if not all(outer_changes.has_plain_changes(ref, floats_too) for ref in _pending()):
        return False
    outer_changes.write_back(_pending())
    return True
