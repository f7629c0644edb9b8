"""The `id` of an object. One from outside is guarded to keep it only if another call could tell."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from srcad.frontend.model import lifting, outer_changes
from srcad.frontend.model.recipes import Recipe, map_recipe
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import Ref

_LOWEST = 2**32  # an integer below this is no object's address, nor its hash


def _source(ref: Ref) -> Ref:
    """A derivative works on a copy of an argument, which passes for that."""
    while ref.is_parameter and ref.copied_from is not None:
        ref = ref.copied_from
    return ref


def of(value: object) -> int:
    if not isinstance(value, Ref):
        return id(value)
    source = _source(value)
    return id(source if source.origin is None else source.origin.example)


def taken(ref: Ref) -> int:
    """By the user's code, which may do anything with it."""
    source = _source(ref)
    if source.origin is not None:
        trace.addressed.add(source.origin)
    for other in trace.outside_refs.values():
        if other is not source and other.cls is source.cls:
            lifting.guard_distinct(source, other)
    return of(ref)


def guard_if_kept(result: Recipe) -> None:
    """At the end of a pass: an address may leave the function, or meet one that has."""
    if not trace.addressed or trace.hints.is_final:
        return
    examples = [step.example for step in trace.signature.steps]
    map_recipe(result, examples.append, lambda function, parts: None, examples.append)
    if outer_changes.has_made_any() or any(map(_may_be_or_hold_one, examples)):
        for step in trace.addressed:
            step.check("is", step.example)


def _may_be_or_hold_one(value: object) -> bool:
    if type(value) is int:
        return value >= _LOWEST
    bases: Iterator[Any] = (b for b in (dict, set, frozenset, tuple) if b in type(value).__mro__)
    return any(_may_be_or_hold_one(key) for base in bases for key in base.__iter__(value))
