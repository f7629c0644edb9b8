"""Draws from the function's own lists are made by position, so that each item stays itself.

A generator never looks at the items, so its stream is the same.
"""

from __future__ import annotations

import random
from typing import Any

import numpy as np

from srcad.library.tools import implements, intrinsic, method
from srcad.library.tools.interpreter import callbacks, trace, untouched
from srcad.library.tools.ir import Const
from srcad.library.tools.values import (
    Bound,
    Closure,
    DynamicList,
    Host,
    Method,
    Ref,
    is_list,
    is_static,
)


@intrinsic()
def draw(rng: Any, name: str, *args: Any, **options: Any) -> Any:
    """Call the real method, or for no generator the real function of `np.random`."""
    real = getattr(np.random, name) if rng is None else Bound(Method(name), (rng,))
    return callbacks.typed(callbacks.call_back(real, args, options))


@intrinsic()
def holds_own_items(sequence: Any) -> bool:
    """Whether real code could only be given copies of the items of this list or tuple."""
    if isinstance(sequence, Ref) and sequence.cls is list:
        sequence = trace.heap.get(sequence)
    if isinstance(sequence, DynamicList):
        return True
    return type(sequence) is tuple and not all(map(_is_real, sequence))


def _is_real(item: Any) -> bool:
    match item:
        case tuple():
            return all(map(_is_real, item))
        case Ref():
            return item.origin is not None
        case Closure():
            return item.is_real
    return is_static(item) or isinstance(item, Const | Host)


@intrinsic()
def is_own_list(sequence: Any) -> bool:
    is_made = isinstance(sequence, Ref) and sequence.origin is None
    return is_list(sequence) and (is_made or holds_own_items(sequence))


@intrinsic()
def drawn_from(sequence: Any) -> Any:
    untouched.note_draw(sequence)
    return sequence


def shuffle_by_position(rng: Any, items: Any) -> None:
    order = np.arange(len(items))
    draw(rng, "shuffle", order)
    items[:] = [items[k] for k in order]


def shuffle(rng: Any, x: Any) -> None:
    if is_own_list(x):
        shuffle_by_position(rng, x)
    else:
        draw(rng, "shuffle", x)


def choice(rng: Any, seq: Any) -> Any:
    if not holds_own_items(seq):
        return draw(rng, "choice", seq)
    return drawn_from(seq)[draw(rng, "choice", range(len(seq)))]


def _several(name: str) -> Any:
    def several(rng: Any, population: Any, *args: Any, **options: Any) -> Any:
        if not holds_own_items(population):
            return draw(rng, name, population, *args, **options)
        positions = draw(rng, name, range(len(population)), *args, **options)
        items = drawn_from(population)
        return [items[k] for k in positions]

    return several


def _declare(name: str, implementation: Any) -> None:
    method(random.Random, name)(implementation)
    shared = getattr(random, name).__self__

    @implements(getattr(random, name))
    def from_global_state(*args: Any, **kwargs: Any) -> Any:
        return implementation(shared, *args, **kwargs)


_declare("shuffle", shuffle)
_declare("choice", choice)
for _name in ("choices", "sample"):
    _declare(_name, _several(_name))
