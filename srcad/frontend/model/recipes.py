"""A recipe says how to make a real Python object out of the values of a running program."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from srcad.frontend.model.values import Static
from srcad.ir.nodes import Value


@dataclasses.dataclass(frozen=True)
class Build:
    """`function(*parts)`."""

    function: Callable[..., Any]
    parts: tuple[Recipe, ...]


@dataclasses.dataclass(frozen=True)
class Slot:
    """Stands for one of a finished program's flat results."""

    index: int


Recipe: TypeAlias = (
    Value | Slot | Static | Build | tuple["Recipe", ...] | list["Recipe"] | dict[Any, "Recipe"]
)


def map_recipe(
    plan: Recipe,
    leaf: Callable[[Any], Any],
    build: Callable[[Any, Any], Any],
    nest: Callable[[Any], Any] = lambda container: container,
) -> Any:
    """Fold a recipe: `leaf(x)` for each value or constant, `build(function, parts)` for each
    Build, and `nest(container)` for each tuple, list or dict of folded parts."""
    if isinstance(plan, Build):
        return build(plan.function, map_recipe(plan.parts, leaf, build, nest))
    if type(plan) is tuple:
        return nest(tuple(map_recipe(part, leaf, build, nest) for part in plan))
    if type(plan) is list:
        return nest([map_recipe(part, leaf, build, nest) for part in plan])
    if type(plan) is dict:
        return nest({key: map_recipe(part, leaf, build, nest) for key, part in plan.items()})
    return leaf(plan)


def values_in(plan: Recipe) -> Iterator[Value]:
    found: list[Recipe] = []
    map_recipe(plan, found.append, lambda function, parts: None)
    return (leaf for leaf in found if isinstance(leaf, Value))
