"""The interpreter's containers as trees: what `srcad.trees` is to real ones."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from srcad.frontend.model.trace import refuse, trace
from srcad.frontend.model.values import (
    Choice,
    Datum,
    Ref,
    is_dict,
    is_instance,
    is_list,
    is_numeric,
    same_tuple,
)
from srcad.frontend.python import attributes, iteration
from srcad.ir.nodes import as_value


def is_float(leaf: Datum) -> bool:
    return is_numeric(leaf) and as_value(leaf).dtype.kind == "f"


def children(tree: Datum) -> dict[Any, Any] | None:
    """A container's items by key, position or field; None for a leaf."""
    if isinstance(tree, tuple) or is_list(tree):
        return dict(
            enumerate(iteration.unpack(tree, "the length of a list that is differentiated"))
        )
    if is_dict(tree):
        return attributes.dict_entries(tree)
    if is_instance(tree) and dataclasses.is_dataclass(tree.cls):
        return {
            field.name: attributes.get(tree, field.name) for field in dataclasses.fields(tree.cls)
        }
    return None


def map_leaves(function: Callable[..., Any], tree: Datum, *others: Datum) -> Any:
    """`function(leaf, *matching)` at each leaf. None in one of `others` matches any subtree."""
    items = children(tree)
    if items is None:
        return function(tree, *others)
    parts = [dict.fromkeys(items) if other is None else children(other) for other in others]
    if any(part is None or part.keys() != items.keys() for part in parts):
        raise ValueError("these values do not have the same nesting of containers")
    mapped = {
        key: map_leaves(function, item, *(p[key] for p in parts if p))
        for key, item in items.items()
    }
    if isinstance(tree, tuple):
        return same_tuple(tree, mapped.values())
    if is_list(tree):
        return trace.new(list, tuple(mapped.values()))
    assert isinstance(tree, Ref)
    return trace.new(tree.cls, attributes.fields_of(tree) | mapped if is_instance(tree) else mapped)


def leaves(tree: Datum) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    if any(isinstance(leaf, Choice) for leaf in found):
        refuse(
            "the type or rank of this value depends on the path taken",
            "Give it one type on every path.",
        )
    return found


def with_floats(tree: Datum, replacements: Iterable[Datum], keep_others: bool = False) -> Any:
    """`tree` with its float leaves replaced in order. The others become None, unless kept."""
    remaining = iter(replacements)
    return map_leaves(
        lambda leaf: next(remaining) if is_float(leaf) else leaf if keep_others else None, tree
    )
