"""Nested dicts, lists, tuples, NamedTuples and dataclasses, seen as their leaves."""

from __future__ import annotations

import copy
import dataclasses
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

# Axes for the leaves of a tree: one for them all, or else (key, axes) for each child.
Axes: TypeAlias = "int | None | tuple[tuple[Any, Axes], ...]"


def children(tree: Any) -> dict[Any, Any] | None:
    """A container's items by key, position or field; None for a leaf."""
    if isinstance(tree, dict):
        return tree
    if isinstance(tree, list | tuple):
        return dict(enumerate(tree))
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return None


def is_named_tuple(tree: Any) -> bool:
    return isinstance(tree, tuple) and hasattr(tree, "_fields")


def with_children(tree: Any, items: dict[Any, Any]) -> Any:
    """A container like `tree` that holds `items`. No constructor of the user's runs."""
    if isinstance(tree, dict):
        rebuilt = copy.copy(tree)
        rebuilt.update(items)
        return rebuilt
    if isinstance(tree, list):
        return list(items.values())
    if isinstance(tree, tuple):
        return tuple.__new__(type(tree), items.values())
    record = object.__new__(type(tree))
    for field, item in items.items():
        object.__setattr__(record, field, item)
    return record


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nesting with `function` applied to each leaf."""
    items = children(tree)
    if items is None:
        return function(tree)
    return with_children(tree, {key: map_leaves(function, item) for key, item in items.items()})


def named_leaves(name: str, tree: Any) -> Iterator[tuple[str, Any]]:
    """Each leaf with the expression that gets it from `name`, in the order of `flatten`."""
    items = children(tree)
    if items is None:
        yield name, tree
        return
    for key, item in items.items():
        if is_named_tuple(tree):
            access = f".{tree._fields[key]}"
        else:
            access = f"[{key!r}]" if isinstance(tree, dict | list | tuple) else f".{key}"
        yield from named_leaves(name + access, item)


def flatten(tree: Any) -> tuple[list[Any], Callable[[Iterable[Any]], Any]]:
    """The leaves, None included, and a function that puts other leaves in their places."""
    leaves: list[Any] = []
    skeleton = map_leaves(leaves.append, tree)

    def rebuild(replacements: Iterable[Any]) -> Any:
        remaining = iter(replacements)
        return map_leaves(lambda _: next(remaining), skeleton)

    return leaves, rebuild


def frozen_axes(
    axes: Any,
    what: str,
    children_of: Callable[[Any], dict[Any, Any] | None] = children,
    value_of: Callable[[Any], Any] = lambda leaf: leaf,
) -> Axes:
    """A tree of integers and None, in a form that can be hashed and compared."""
    items = children_of(axes)
    if items is not None:
        return tuple((key, frozen_axes(items[key], what, children_of, value_of)) for key in items)
    axis = value_of(axes)
    if axis is not None and (isinstance(axis, bool) or not hasattr(axis, "__index__")):
        raise TypeError(f"`{what}` must hold only integers and None, not {axis!r}")
    return None if axis is None else operator.index(axis)
