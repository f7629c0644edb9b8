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
    folded: dict[int, Any] = {}  # a part that is reached twice stands for one object

    def fold(part: Recipe) -> Any:
        if type(part) is tuple:
            return nest(tuple(map(fold, part)))
        if type(part) not in (Build, list, dict):
            return leaf(part)
        if id(part) not in folded:
            folded[id(part)] = fold_object(part)
        return folded[id(part)]

    def fold_object(part: Any) -> Any:
        if isinstance(part, Build):
            return build(part.function, fold(part.parts))
        if isinstance(part, list):
            return nest([fold(item) for item in part])
        return nest({key: fold(item) for key, item in part.items()})

    return fold(plan)


def values_in(plan: Recipe) -> Iterator[Value]:
    found: list[Recipe] = []
    map_recipe(plan, found.append, lambda function, parts: None)
    return (leaf for leaf in found if isinstance(leaf, Value))
