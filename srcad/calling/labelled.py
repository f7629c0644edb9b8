"""Gradients with respect to a pandas Series or DataFrame, which keep its labels."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Place = int | str  # a position among the arguments, or a keyword


def _is_table(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    if pandas is None or type(value) not in (pandas.Series, pandas.DataFrame):
        return False
    dtypes = [value.dtype] if value.ndim == 1 else value.dtypes
    return all(dtype.kind == "f" for dtype in dtypes)


def _places(function: Callable[..., Any], argnums: Any, args: Args) -> list[Place]:
    names = list(inspect.signature(function).parameters)
    places: list[Place] = []
    for which in argnums if isinstance(argnums, tuple) else (argnums,):
        position = names.index(which) if which in names else which
        if isinstance(position, int) and -len(args) <= position < len(args):
            places.append(position % len(args))
        elif isinstance(position, int) and position < len(names):
            places.append(names[position])
        else:
            places.append(which)
    return places


def chooses_table(function: Callable[..., Any], argnums: Any, args: Args, kwargs: Kwargs) -> bool:
    if "pandas" not in sys.modules or not any(map(_is_table, (*args, *kwargs.values()))):
        return False
    given = dict(enumerate(args)) | kwargs
    return any(_is_table(given.get(place)) for place in _places(function, argnums, args))


def differentiate(
    transform: Callable[[Callable[..., Any]], Callable[..., Any]],
    function: Callable[..., Any],
    argnums: Any,
    args: Args,
    kwargs: Kwargs,
) -> tuple[Any, Any]:
    """The value and the gradient. `transform` is `value_and_grad` in the first argument."""
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    places = _places(function, argnums, args)
    chosen = [given.pop(place) for place in places]
    labels = tuple(_labels_of(value) if _is_table(value) else None for value in chosen)
    entries = [value.to_numpy(copy=True) if _is_table(value) else value for value in chosen]
    over_entries = transform(_with_labels(function, tuple(places), len(args)))
    value, gradients = over_entries(entries, labels, given)
    labelled = tuple(map(_labelled, gradients, labels))
    return value, labelled if isinstance(argnums, tuple) else labelled[0]


def _labels_of(table: Any) -> tuple[type, Kwargs]:
    across = {"name": table.name} if table.ndim == 1 else {"columns": table.columns}
    return type(table), {"index": table.index, **across}


def _labelled(entries: Any, labels: tuple[type, Kwargs] | None) -> Any:
    return entries if labels is None else labels[0](entries, **labels[1])


def _with_labels(function: Any, places: tuple[Place, ...], count: int) -> Callable[..., Any]:
    def call(entries: Any, labels: Any, others: Any) -> Any:
        """In the subset."""
        given = {**others}
        for place, values, its_labels in zip(places, entries, labels):
            given[place] = _labelled(values, its_labels)
        args = [given.pop(k) for k in range(count)]
        return function(*args, **given)

    return call
