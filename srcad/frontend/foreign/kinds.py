"""The kinds of result that a run reports, as `support.describe` gives them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from srcad.frontend.model.trace import trace
from srcad.ir.types import OBJECT, Array, Scalar, Type

Kind = tuple[Any, ...]


def has_lists(kind: Kind) -> bool:
    return kind[0] == "sequence" and (kind[1] == "list" or any(map(has_lists, kind[2:])))


def representable(kind: Kind) -> Kind:
    """Native code holds an integer beyond 64 bits, such as a factorial, as a float."""
    match kind:
        case "sequence", name, *parts:
            return "sequence", name, *map(representable, parts)
    if kind != ("huge", "int") or not trace.bounds_integers:
        return kind
    trace.rounds_integers = True
    return "huge", "float"


def leaf_types(kind: Kind) -> Iterator[Type]:
    match kind:
        case "sequence", _, *parts:
            for part in parts:
                yield from leaf_types(part)
        case "array" | "matrix", name, rank:
            yield Array(np.dtype(name), (None,) * rank)
        case "scalar", name:
            yield Scalar(np.dtype(name))
        case "number" | "huge", name:
            yield Scalar(np.dtype(name), weak=True)
        case _:
            yield OBJECT
