"""Compiles in the short axes of a call that has much work to do.

Beside a thousand rows or steps, an axis of 6 is nearly always part of the model: its states, or its
coordinates. Known, it lets arrays stay on the stack and loops vectorise along the long axis.
"""

from __future__ import annotations

import contextlib
import itertools
import types
from collections.abc import Hashable, Iterator
from typing import cast

import numpy as np

from srcad.frontend.model.signature import Path
from srcad.frontend.model.trace import Restart, trace
from srcad.ir.types import LARGEST_SPECIALISED_EXTENT, Dims, specialised_dims

LONGEST = 32
_FIXED: Path = ("short axes",)  # among the things that a program is specialised on
_MANY_ENTRIES = 1000
_MANY_STEPS = 200
_DEEPEST = 3  # levels of containers that are searched for arrays


def dims(shape: tuple[int, ...], static: set[Path]) -> Dims:
    """What a program that is specialised on `static` knows of a shape."""
    if _FIXED not in static:
        return specialised_dims(shape)
    return tuple(extent if 0 < extent <= LONGEST else None for extent in shape)


def before_unrolling(count: int | None) -> None:
    """Starts again with free axes, if one of them may be why a loop's length is known.

    Unrolling such loops, which nest, would cost the first call far more than the axes gain.
    """
    if _FIXED not in trace.hints.static or count is None or count <= LARGEST_SPECIALISED_EXTENT:
        return
    extents = [
        n for value in trace.inputs for n in value.dims if n and n > LARGEST_SPECIALISED_EXTENT
    ]
    if any(count <= extent + 1 for extent in extents):
        trace.hints.static.remove(_FIXED)
        raise Restart


class Guess:
    """One function's short axes are taken to be constant, until they are seen to change."""

    def __init__(self) -> None:
        self._first: dict[Hashable, list[Dims]] = {}  # for each list of dtypes and ranks

    def apply(self, static: set[Path], function: object, arguments: object, target: str) -> None:
        static.discard(_FIXED)
        given = [arguments, *_captured(function)]
        leaves = [leaf for tree in given for leaf in _leaves(tree, _DEEPEST)]
        if target != "c" or not any(map(_is_large, leaves)):
            return
        arrays = [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]
        kinds = tuple((array.dtype, array.ndim) for array in arrays)
        shapes = [dims(array.shape, {_FIXED}) for array in arrays]
        if self._first.setdefault(kinds, shapes) == shapes:
            static.add(_FIXED)


def _captured(function: object) -> Iterator[object]:
    """What the function itself names outside its arguments, which is often its data."""
    if not isinstance(function, types.FunctionType):
        return
    yield from map(function.__globals__.get, function.__code__.co_names)
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # the cell is empty
            yield cell.cell_contents


def _is_large(leaf: object) -> bool:
    if isinstance(leaf, np.ndarray):
        return leaf.size >= _MANY_ENTRIES
    return isinstance(leaf, int) and leaf >= _MANY_STEPS


def _leaves(tree: object, depth: int) -> Iterator[object]:
    """It goes by exact types, so that none of the user's code runs."""
    if type(tree) in (np.ndarray, int):
        yield tree
    elif (type(tree) is dict or type(tree) is list or type(tree) is tuple) and depth >= 0:
        for item in itertools.islice(tree.values() if type(tree) is dict else tree, LONGEST):
            yield from _leaves(item, depth - 1)
    elif issubclass(type(tree), tuple) and depth >= 0:  # a named tuple
        yield from _leaves(tuple(tuple.__iter__(cast(tuple[object], tree))), depth)
