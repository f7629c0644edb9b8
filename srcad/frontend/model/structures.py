"""The interpreter's containers as trees: what `srcad.trees` is to real ones."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from srcad.frontend.model.payloads import PAYLOAD
from srcad.frontend.model.trace import refuse, trace
from srcad.frontend.model.values import (
    Choice,
    Datum,
    Poison,
    Ref,
    is_dict,
    is_instance,
    is_list,
    is_numeric,
    same_tuple,
)
from srcad.frontend.numpy import array_objects
from srcad.frontend.python import attributes, iteration, namespaces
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
    if array_objects.is_array_object(tree):
        return {PAYLOAD: array_objects.entries_of(tree)}
    if is_instance(tree) and issubclass(tree.cls, np.float64):
        return {PAYLOAD: namespaces.lookup(tree, PAYLOAD)}
    if is_instance(tree) and tree.is_parameter:
        return namespaces.fields_of(tree)
    if _has_items(tree):
        return children(namespaces.payload(tree))
    if is_instance(tree) and dataclasses.is_dataclass(tree.cls):
        held = namespaces.fields_of(tree)
        names = [field.name for field in dataclasses.fields(tree.cls)]
        return {name: held[name] if name in held else attributes.get(tree, name) for name in names}
    return None


def is_matrix(tree: Datum) -> bool:
    return is_instance(tree) and attributes.class_of(tree) is np.matrix


def subtrees(tree: Datum) -> Iterator[Any]:
    yield tree
    for child in (children(tree) or {}).values():
        yield from subtrees(child)


def other_attributes(tree: Datum) -> dict[str, Any]:
    """What a container of the user's class holds besides its children."""
    own = children(tree) if is_instance(tree) else None
    if own is None or attributes.variables(tree) is not tree:
        return {}
    is_record = dataclasses.is_dataclass(tree.cls) or tree.is_parameter
    fields = namespaces.fields_of(tree).items()
    return {k: held for k, held in fields if k != PAYLOAD and not (is_record and k in own)}


def derived_attributes(tree: Datum) -> list[str]:
    """Those of a dataclass, such as the work of `__post_init__`."""
    is_record = is_instance(tree) and dataclasses.is_dataclass(tree.cls)
    return list(other_attributes(tree)) if is_record else []


def _has_items(tree: Datum) -> bool:
    """Whether its class derives from `dict` or `list`."""
    is_container = is_instance(tree) and issubclass(tree.cls, dict | list)
    return is_container and tree.cls is not namespaces.Variables  # type: ignore[union-attr]


def as_parameter(value: Datum) -> Any:
    """A plain object as a tree of its attributes. Anything else stays as it is."""
    if not is_instance(value) or children(value) is not None or issubclass(value.cls, set):
        return value
    made = trace.new(value.cls, namespaces.fields_of(value))
    made.is_parameter, made.copied_from = True, value
    return made


@contextlib.contextmanager
def hiding_originals(parameters: Iterable[Datum]) -> Iterator[None]:
    """A plain object that is reached some other way would give constants for its parameters."""
    originals = [p.copied_from for p in parameters if isinstance(p, Ref) and p.is_parameter]
    before = {ref: trace.heap.get(ref) for ref in originals if ref is not None}
    trace.heap.update(dict.fromkeys(before, _REACHED_AGAIN))
    try:
        yield
    finally:
        for ref, held in before.items():
            trace.heap[ref] = held
            if held is None:
                del trace.heap[ref]


_REACHED_AGAIN = Poison(
    "the object that is being differentiated is also reached in another way, such as through a "
    "global, one of its own bound methods or a reference back to it",
    "Use only the argument.",
)


def map_leaves(function: Callable[..., Any], tree: Datum, *others: Datum) -> Any:
    """`function(leaf, *matching)` at each leaf. None in one of `others` matches any subtree."""
    items = children(tree)
    if items is None:
        return function(tree, *others)
    if isinstance(tree, Ref) and tree.is_parameter:
        others = tuple(map(as_parameter, others))
    parts = [dict.fromkeys(items) if other is None else children(other) for other in others]
    if any(part is None or part.keys() != items.keys() for part in parts):
        raise ValueError("these values do not have the same nesting of containers")
    mapped = {
        key: map_leaves(function, item, *(p[key] for p in parts if p))
        for key, item in items.items()
    }
    return _like(tree, mapped)


def _like(tree: Any, items: dict[Any, Any]) -> Any:
    if isinstance(tree, tuple):
        return same_tuple(tree, items.values())
    if is_matrix(tree) and getattr(items[PAYLOAD], "ndim", None) != 2:  # such as its Jacobian
        return items[PAYLOAD]
    if is_list(tree):
        made = trace.new(list, tuple(items.values()))
    elif is_dict(tree):
        made = namespaces.new_like(tree, items)
    else:
        if _has_items(tree):
            items = {PAYLOAD: _like(namespaces.payload(tree), items)}
        fields = namespaces.fields_of(tree)
        made = trace.new(tree.cls, {} if attributes.variables(tree) is not tree else fields)
        made.is_parameter = tree.is_parameter
        shared = {} if attributes.variables(tree) is tree else {"__dict__": made}
        trace.heap[made] = trace.heap[made] | shared | items
    made.copied_from = tree if isinstance(tree, Ref) else None
    return made


def leaves(tree: Datum) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    if any(isinstance(leaf, Choice) for leaf in found):
        refuse(
            "the type or rank of this value depends on the path taken",
            "Give it one type on every path.",
        )
    return found


def with_leaves(
    tree: Datum, chosen: Iterable[bool], replacements: Iterable[Datum], keep_others: bool = False
) -> Any:
    """`tree` with its chosen leaves replaced in order. The others become None, unless kept."""
    marks, remaining = iter(chosen), iter(replacements)

    def replaced(leaf: Datum) -> Any:
        if next(marks):
            return next(remaining)
        return leaf if keep_others else None

    def forget_derived(original: Datum, copy: Datum) -> None:
        if names := derived_attributes(original):
            assert is_instance(copy)
            trace.heap[copy] = trace.heap[copy] | dict.fromkeys(names)
        for key, child in (children(original) or {}).items():
            if not array_objects.is_array_object(original):
                forget_derived(child, (children(copy) or {})[key])

    made = map_leaves(replaced, tree)
    if keep_others:
        link_copies(made, {})
    elif any(map(derived_attributes, subtrees(tree))):
        forget_derived(tree, made)
    return made


def link_copies(tree: Datum, copies: dict[Ref | None, list[Ref]]) -> None:
    """A container under two names has a copy for each: a change to one makes the other unsure."""
    if isinstance(tree, Ref) and tree.copied_from is not None:
        same = copies.setdefault(tree.copied_from, [])
        if tree in same:
            return
        for other in same:
            other.candidates |= {tree}
            tree.candidates |= {other}
        same.append(tree)
    if _has_items(tree):
        return link_copies(namespaces.payload(tree), copies)
    for child in (children(tree) or {}).values():
        link_copies(child, copies)
