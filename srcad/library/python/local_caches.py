"""`functools.cache` and `lru_cache`, where the function itself applies them.

Keys that are known while compiling go into a dict. Others are searched for in a list as the program
runs, but only if that could show: otherwise the answer is just computed again.
"""

from __future__ import annotations

import functools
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
from srcad.library.tools.values import Intrinsic, is_numeric, is_static

_REPEATED = "cannot find this call's earlier answer in the cache: keep the answers in an array"


@intrinsic()
def _has_answers_changed(function: Any, args: Args) -> bool:
    return cached_answers.are_changed(name_of(function)) and all(map(is_numeric, args))


@intrinsic()
def _is_key(key: Any) -> bool:
    """Whether it can be known while compiling, as a dict's keys must be."""
    return flow.attempt(lambda: namespaces.key_of(key), UnsupportedError)[1] is None


class _History(NamedTuple):
    matters: bool = False
    can_be_searched: bool = False
    is_unrepeatable: bool = False  # calling the function again would give another answer
    can_be_confirmed: bool = True


@intrinsic()
def _has_floats(key: Args) -> bool:
    return any(is_inexact(value.type) for value in values_in(recipe(key)))


def _plain_parts(key: Args) -> Args:
    return tuple(part for part in key if is_numeric(part) or is_static(part))


_without_objects: Any = intrinsic()(lambda key: _plain_parts(key))


@intrinsic()
def _history_test(function: Any) -> Any:
    """Makes the test of whether an earlier call of `function` can matter to the next."""
    site = (*trace.site(), "its history matters")
    inputs = cached_answers.Inputs(site)
    latest = _History()  # of the outermost call, for those inside it

    def has_history(args: Args, kwargs: Any) -> _History:
        nonlocal latest
        if is_running(function):
            return latest._replace(can_be_confirmed=False)
        named, latest = attributes.dict_entries(kwargs), _History()
        key = (*args, *named.values())
        inputs.note(function, key)
        if is_static(key) and not cached_answers.are_changed(site):
            return latest
        behaviour = behaviours.of(function, args, named)
        if cached_answers.are_changed(site):
            is_data = behaviour.gives_data and len(_plain_parts(key)) == len(key)
            can_be_searched = is_data and not trace.offer(site, anywhere=True)
            latest = _History(True, can_be_searched, behaviour.reads_the_world)
        elif not (behaviour.is_pure and inputs.are_unchanged()):
            trace.hints.static.add(site)
            raise Restart
        return latest

    return Intrinsic(has_history)


@intrinsic()
def _confirmed(held: Any, function: Any, args: Args, kwargs: Any) -> Any:
    """Equal keys may have different derivatives, so the answer is computed again."""
    result = behaviours.without_effects(function, args, attributes.dict_entries(kwargs))
    given = [callbacks.passed(held), callbacks.passed(result), 1e-6, ops.callback(set, []).result]
    is_fresh = ops.callback(are_alike, given, types=[BOOL]).result
    ops.require(is_fresh, UnsupportedError, f"{STALE}\nPass what changes as an argument.")
    return result


def _with_cache(function: Any, maxsize: int | None, typed: bool) -> Any:
    held: dict[Any, Any] = {}
    met: list[Any] = []  # the keys that only a run knows, with their answers
    asked: list[Any] = []
    has_history = _history_test(function)

    def by_search(history: _History, args: Args, kwargs: Kwargs) -> Any:
        key = (*args, *kwargs.values())
        is_changed = _has_answers_changed(function, key)
        if is_changed or (history.matters and not history.can_be_searched):
            if _without_objects(key) in asked:
                raise UnsupportedError(CHANGED if is_changed else _REPEATED)
            asked.append(_without_objects(key))
        if not history.can_be_searched:
            return watched_call(function, *args, **kwargs)
        for k in range(len(met)):
            if met[k][0] == key:
                met.append(met.pop(k))
                if history.is_unrepeatable or not _has_floats(key):
                    return met[-1][1]
                if not history.can_be_confirmed:
                    raise UnsupportedError(_REPEATED)
                return _confirmed(met[-1][1], function, args, kwargs)
        answer = function(*args, **kwargs)
        met.append((key, answer))
        if maxsize is not None and len(met) > maxsize:
            met.pop(0)
        return answer

    def cached(*args: Any, **kwargs: Any) -> Any:
        classes = [type(arg) for arg in (*args, *kwargs.values())] if typed else []
        is_lone_integer = len(args) == 1 and not kwargs and type(args[0]) is int  # unlike its float
        key = args, tuple(kwargs.items()), tuple(classes), is_lone_integer
        is_key, history = _is_key(key), has_history(args, kwargs)
        if history.can_be_searched or not is_key:
            return by_search(history, args, kwargs)
        if key not in held:
            held[key] = function(*args, **kwargs)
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
        refuse("cannot count the calls of a cache that the function defines", "Define it outside.")

    cached.cache_clear, cached.cache_info = cache_clear, cache_info  # type: ignore[attr-defined]
    return functools.wraps(function)(cached)


@implements(functools.cache)
def cache(user_function: Any) -> Any:
    return _with_cache(user_function, None, False)


@implements(functools.lru_cache)
def lru_cache(maxsize: Any = 128, typed: bool = False) -> Any:
    if callable(maxsize):
        return _with_cache(maxsize, 128, typed)
    return lambda user_function: _with_cache(user_function, maxsize, typed)
