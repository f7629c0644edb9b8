"""`functools.cache` and `lru_cache`, where the function itself applies them.

Keys that are known while compiling go into a dict. Others are searched for in a list as the program
runs, but only if that could show: otherwise the answer is just computed again.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

from srcad.library.python.caches import (
    CHANGED,
    STALE,
    Args,
    Kwargs,
    are_alike,
    is_running,
    name_of,
    watched_call,
)
from srcad.library.tools import implements, intrinsic, refuse
from srcad.library.tools.interpreter import (
    Restart,
    UnsupportedError,
    behaviours,
    cached_answers,
    callbacks,
    flow,
    recipe,
    trace,
    values_in,
)
from srcad.library.tools.ir import BOOL, is_inexact, ops
from srcad.library.tools.semantics import attributes, namespaces
from srcad.library.tools.values import Frame, Intrinsic, Ref, is_instance, is_numeric, is_static

_NUMBER, _OBJECT = object(), object()  # in the form of a key
_REAL = "caches that Python makes"  # for code that is not followed, or `cache_info`
_REPEATED = "cannot find this call's earlier answer in the cache: keep the answers in an array"


@intrinsic()
def _has_answers_changed(function: Any) -> bool:
    return cached_answers.are_changed(name_of(function))


@intrinsic()
def _is_key(key: Any) -> bool:
    """Whether it can be known while compiling, as a dict's keys must be."""
    return flow.attempt(lambda: namespaces.key_of(key), UnsupportedError)[1] is None


class _History(NamedTuple):
    matters: bool = False
    can_be_searched: bool = False
    is_unrepeatable: bool = False  # calling the function again would give another answer
    can_be_confirmed: bool = True
    keeps_copies: bool = False  # of lists and objects, which serve only to confirm a new answer


@intrinsic()
def _has_floats(key: Args) -> bool:
    return any(is_inexact(value.type) for value in values_in(recipe(key)))


def _state_of_caches() -> set[Ref]:
    frames = [ref for ref in trace.heap if isinstance(ref, Frame) and ref.closure]
    own = [frame for frame in frames if frame.closure and frame.closure.function is _with_cache]
    held = (trace.heap[frame].get(name) for frame in own for name in ("held", "met", "asked"))
    return {*own, *(ref for ref in held if isinstance(ref, Ref))}


class _Overseer:
    """What is known of one cache while compiling."""

    def __init__(self, function: Any) -> None:
        self._function, self._place = function, trace.site()
        self._site = (*self._place, "its history matters")
        self._changes = cached_answers.Changes(self._site)
        self._older = set(trace.heap)
        self._forms: dict[Hashable, int] = {}
        self._has_been_called = self._has_run_time_keys = False
        self._latest = _History()  # of the outermost call, for those inside it

    def _is_known(self, fact: str) -> bool:
        return (*self._place, fact) in trace.hints.static

    def _learn(self, fact: str) -> None:
        """It holds for the earlier calls too."""
        if not self._is_known(fact):
            trace.hints.static.add((*self._place, fact))
            raise Restart

    def history(self, is_key: bool, args: Args, kwargs: Any) -> _History:
        """Whether an earlier call can matter to this one."""
        if not (is_key or self._has_run_time_keys) and self._has_been_called:
            self._learn("keys of both kinds")
        if is_running(self._function):
            return self._latest._replace(can_be_confirmed=False)
        self._has_run_time_keys |= not is_key or self._is_known("keys of both kinds")
        self._has_been_called, self._latest = True, _History()
        if not self._has_run_time_keys:
            return self._latest
        named = attributes.dict_entries(kwargs)
        if not cached_answers.are_changed(self._site):
            own = _state_of_caches()
            with self._changes.hidden(own):
                if not behaviours.of(self._function, args, named, ignored=own).is_pure:
                    self._learn("its history matters")
            return self._latest
        behaviour = behaviours.of(self._function, args, named)
        if not behaviour.gives_data:
            is_confirmed = _has_floats((args, tuple(named.values())))
            self._learn("copies" if is_confirmed and not behaviour.reads_the_world else "no search")
        can_be_searched = not (
            self._is_known("no search")
            or self._is_known("unknown objects")
            or trace.offer(self._site, anywhere=True)
        )
        self._latest = _History(
            True, can_be_searched, behaviour.reads_the_world, keeps_copies=self._is_known("copies")
        )
        return self._latest

    def call(self, args: Args, kwargs: Any) -> Any:
        named = attributes.dict_entries(kwargs)
        call = functools.partial(watched_call, self._function, *args, **named)
        if not self._has_run_time_keys or is_running(self._function):
            return call()
        return cached_answers.watch_arrays_read(self._site, call)

    def in_numbers(self, key: Args) -> Args:
        """The numbers in a key, after one that stands for the rest of it."""
        numbers: list[Any] = []

        def form(part: Any) -> Any:
            if isinstance(part, tuple):
                return tuple(map(form, part))
            if is_numeric(part):
                numbers.append(part)
                return _NUMBER
            if is_static(part):
                return part
            if not self._is_one_object(part):
                self._learn("unknown objects")
            return _OBJECT if self._is_known("unknown objects") else namespaces.key_of(part)

        return self._forms.setdefault(form(key), len(self._forms)), *numbers

    def _is_one_object(self, part: Any) -> bool:
        """One that a loop or a recursion makes stands for many."""
        if not is_instance(part) or part.candidates:
            return False
        hashing: object = part.cls.__hash__
        return hashing is object.__hash__ and (part.origin is not None or part in self._older)


@intrinsic()
def _overseer(function: Any) -> Any:
    overseer = _Overseer(function)
    parts = overseer.history, overseer.call, overseer.in_numbers
    return tuple(Intrinsic(part, _REAL) for part in parts)


@intrinsic()
def _confirmed(held: Any, function: Any, args: Args, kwargs: Any) -> Any:
    """Equal keys may have different derivatives, so the answer is computed again."""
    result = behaviours.without_effects(function, args, attributes.dict_entries(kwargs))
    given = [callbacks.passed(held), callbacks.passed(result), 1e-6, ops.callback(set, []).result]
    is_fresh = ops.callback(are_alike, given, types=[BOOL]).result
    ops.require(is_fresh, UnsupportedError, f"{STALE}\nPass what changes as an argument.")
    return result


@intrinsic()
def _confirmed_and_watched(held: Any, function: Any, args: Args, kwargs: Any) -> Any:
    return cached_answers.watch(name_of(function), lambda: _confirmed(held, function, args, kwargs))


@intrinsic()
def _real_copy(answer: Any) -> Any:
    held = ops.stop_gradient(ops.callback(copy.deepcopy, [callbacks.passed(answer)]).result)
    trace.examples[held] = object()  # so that no run stops to learn its type
    return held


@intrinsic()
def _offer_real() -> None:
    trace.offer(_REAL, anywhere=True)


@intrinsic()
def _is_left_real() -> bool:
    return (_REAL, "offered") in trace.hints.observed


@intrinsic()
def _real_cache(function: Any, maxsize: Any, typed: Any) -> Any:
    return callbacks.call_back(_made_by_python, [function, maxsize, typed], {})


def _made_by_python(function: Any, maxsize: int | None, typed: bool) -> Any:
    return functools.lru_cache(maxsize, typed)(function)


def _with_cache(function: Any, maxsize: int | None, typed: bool) -> Any:
    if _is_left_real():
        return _real_cache(function, maxsize, typed)
    held: dict[Any, Any] = {}
    met: list[Any] = []  # the keys that only a run knows, with their answers
    asked: list[Any] = []
    history_of, call, in_numbers = _overseer(function)

    def by_search(history: _History, key: Args, args: Args, kwargs: Kwargs) -> Any:
        for k in range(len(met)):
            if met[k][0] == key:
                met.append(met.pop(k))
                is_taken_as_it_is = history.is_unrepeatable or not _has_floats(key)
                if is_taken_as_it_is and not history.keeps_copies:
                    return met[-1][1]
                if is_taken_as_it_is or not history.can_be_confirmed:
                    raise UnsupportedError(_REPEATED)
                if not history.keeps_copies:
                    return _confirmed(met[-1][1], function, args, kwargs)
                if _has_answers_changed(function):
                    raise UnsupportedError(CHANGED)
                return _confirmed_and_watched(met[-1][1], function, args, kwargs)
        answer = call(args, kwargs) if history.keeps_copies else function(*args, **kwargs)
        met.append((key, _real_copy(answer) if history.keeps_copies else answer))
        if maxsize is not None and len(met) > maxsize:
            met.pop(0)
        return answer

    def computed(history: _History, key: Args, is_key: bool, args: Args, kwargs: Kwargs) -> Any:
        is_changed = _has_answers_changed(function) and not is_key
        if is_changed or history.matters:
            if in_numbers(key) in asked:
                raise UnsupportedError(CHANGED if is_changed else _REPEATED)
            asked.append(in_numbers(key))
        return call(args, kwargs)

    def cached(*args: Any, **kwargs: Any) -> Any:
        classes = [type(arg) for arg in (*args, *kwargs.values())] if typed else []
        is_lone_integer = len(args) == 1 and not kwargs and type(args[0]) is int  # unlike its float
        key = args, tuple(kwargs.items()), tuple(classes), is_lone_integer
        is_key = _is_key(key)
        history = history_of(is_key, args, kwargs)
        if history.can_be_searched:
            return by_search(history, in_numbers(key), args, kwargs)
        if not is_key:
            return computed(history, key, is_key, args, kwargs)
        if key not in held:
            held[key] = computed(history, key, is_key, args, kwargs)
        if maxsize is None:
            return held[key]
        answer = held[key] = held.pop(key)
        if len(held) > maxsize:
            del held[next(iter(held))]
        return answer

    def cache_clear() -> None:
        for kept in (held, met, asked):
            kept.clear()

    def cache_info() -> None:
        _offer_real()
        refuse("cannot count the calls of a cache that the function defines", "Define it outside.")

    cached.cache_clear, cached.cache_info = cache_clear, cache_info  # type: ignore[attr-defined]
    cached.cache_parameters = lambda: {"maxsize": maxsize, "typed": typed}  # type: ignore[attr-defined]
    return functools.wraps(function)(cached)


@implements(functools.cache)
def cache(user_function: Any) -> Any:
    return _with_cache(user_function, None, False)


@implements(functools.lru_cache)
def lru_cache(maxsize: Any = 128, typed: bool = False) -> Any:
    if callable(maxsize):
        return _with_cache(maxsize, 128, typed)
    return lambda user_function: _with_cache(user_function, maxsize, typed)
