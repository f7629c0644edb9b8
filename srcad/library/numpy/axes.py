"""Bookkeeping of axes and extents. It runs while compiling, and emits next to nothing."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from srcad.library.tools import intrinsic
from srcad.library.tools.interpreter import flow, specialising, trace
from srcad.library.tools.ir import Value, as_value, ops
from srcad.library.tools.semantics import arrays, calls, iteration
from srcad.library.tools.values import is_numeric, is_static, plain


@intrinsic()
def as_tuple(value: Any) -> tuple[Any, ...]:
    """The items of a sequence, or a number on its own."""
    if arrays.is_index_object(value):
        return (arrays.integer(value),)
    if is_numeric(value) and not as_value(value).ndim:
        return (value,)
    return tuple(iteration.unpack(value, "the number of axes"))


@intrinsic()
def axis_of(axis: Any, rank: int) -> int:
    """A valid axis, counted from the first."""
    rank = specialising.static(rank, "a rank")
    return arrays.axis_index(specialising.static(arrays.integer(axis), "an axis"), rank)


@intrinsic()
def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    """One axis, several, or with None all of them."""
    if axis is None:
        return tuple(range(rank))
    chosen = [specialising.static(arrays.integer(k), "an axis") for k in as_tuple(axis)]
    return tuple(np.lib.array_utils.normalize_axis_tuple(chosen, rank))


@intrinsic()
def other_axes(axes: tuple[int, ...], rank: int) -> tuple[int, ...]:
    return tuple(k for k in range(rank) if k not in axes)


@intrinsic()
def upto(count: Any) -> tuple[int, ...]:
    """A range that is always unrolled."""
    return tuple(range(specialising.static(arrays.integer(count), "this count")))


@intrinsic()
def picked(items: tuple[Any, ...], positions: tuple[int, ...]) -> tuple[Any, ...]:
    return tuple(items[k] for k in positions)


@intrinsic()
def along(axis: int, part: Any) -> tuple[Any, ...]:
    """The key that applies `part` to one axis."""
    return (*[slice(None)] * axis, part)


@intrinsic()
def key_with(part: Any, axes: tuple[int, ...], rank: int) -> tuple[Any, ...]:
    """The key with `part` at these places, and whole slices at the rest."""
    return tuple(part if k in axes else slice(None) for k in range(rank))


@intrinsic()
def resized(shape: tuple[Any, ...], axis: int, *extents: Any) -> tuple[Any, ...]:
    """`shape` with one extent replaced by any number of others."""
    return (*shape[:axis], *extents, *shape[axis + 1 :])


@intrinsic()
def volume(extents: tuple[Any, ...]) -> Any:
    return plain(functools.reduce(Value.__mul__, map(as_value, extents))) if extents else 1


def on_axis(vector: Any, axis: int, rank: int) -> Any:
    """A view of `vector` that broadcasts along one axis of an array of this rank."""
    return vector[key_with(None, other_axes((axis,), rank), rank)]


def flat_or_along(a: Any, axis: Any) -> tuple[Any, int]:
    """The array and axis that NumPy works on, where an axis of None means the flattened array."""
    a = np.asarray(a)
    if axis is None or not a.ndim:
        return (a if a.ndim == 1 else a.reshape(-1)), axis_of(0 if axis is None else axis, 1)
    return a, axis_of(axis, a.ndim)


def merged_last(a: Any, axes: tuple[int, ...]) -> Any:
    """`a` with these axes merged into one, at the end."""
    kept = other_axes(axes, a.ndim)
    moved = a.transpose(kept + axes)
    if len(axes) == 1:
        return moved
    return moved.reshape((*picked(a.shape, kept), volume(picked(a.shape, axes))))


@intrinsic()
def counted(count: Any) -> Any:
    """A range that is unrolled if it is short and constant, so that a list of it stays static."""
    is_short = is_static(count) and count <= specialising.SHORT_LOOP
    return tuple(range(count)) if is_short else calls.call(range, [count])


@intrinsic()
def is_one(extent: Any) -> bool:
    """For an extent that decides a rank. Sizes stay free until a run meets a 1 here."""
    site = (*trace.site(), "unit extent")
    matches = ops.apply("equal", extent, 1)
    if is_static(extent) or site in trace.hints.observed:
        return bool(specialising.static(matches, "the rank of the result"))
    flow.branch(matches, lambda: specialising.report(site, "value", True), lambda: None)
    return False
