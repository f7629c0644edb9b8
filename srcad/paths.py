"""Names for the leaves of nested containers."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any


def named_leaves(name: str, tree: Any) -> Iterator[tuple[str, Any]]:
    """Each leaf with the expression that gets it from `name`, in the order of `flatten`."""
    if isinstance(tree, dict):
        children = [(f"[{key!r}]", item) for key, item in tree.items()]
    elif isinstance(tree, tuple) and hasattr(tree, "_fields"):
        children = [(f".{field}", item) for field, item in zip(tree._fields, tree)]
    elif isinstance(tree, (list, tuple)):
        children = [(f"[{position}]", item) for position, item in enumerate(tree)]
    elif dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        children = [(f".{f.name}", getattr(tree, f.name)) for f in dataclasses.fields(tree)]
    else:
        yield name, tree
        return
    for suffix, child in children:
        yield from named_leaves(name + suffix, child)
