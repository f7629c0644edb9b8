"""Nested dicts, lists, tuples, NamedTuples and dataclasses, seen as their leaves."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nesting with `function` applied to each leaf. No constructor of the user's runs."""
    if isinstance(tree, dict):
        mapped = copy.copy(tree)
        mapped.update({key: map_leaves(function, item) for key, item in tree.items()})
        return mapped
    if isinstance(tree, list | tuple):
        items = [map_leaves(function, item) for item in tree]
        return tuple.__new__(type(tree), items) if isinstance(tree, tuple) else items
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        rebuilt = object.__new__(type(tree))
        for field in dataclasses.fields(tree):
            object.__setattr__(rebuilt, field.name, map_leaves(function, getattr(tree, field.name)))
        return rebuilt
    return function(tree)


def children(tree: Any) -> dict[Any, Any] | None:
    """A container's items by key, position or field; None for a leaf."""
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    if isinstance(tree, list | tuple):
        return dict(enumerate(tree))
    return tree if isinstance(tree, dict) else None


def flatten(tree: Any) -> tuple[list[Any], Callable[[Iterable[Any]], Any]]:
    """The leaves, None included, and a function that puts other leaves in their places."""
    leaves: list[Any] = []
    skeleton = map_leaves(leaves.append, tree)

    def rebuild(replacements: Iterable[Any]) -> Any:
        remaining = iter(replacements)
        return map_leaves(lambda _: next(remaining), skeleton)

    return leaves, rebuild
