"""Joins and splits arrays. The number of parts may be known only at run time."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.axes import along, axis_of, resized
from srcad.library.numpy.core import has_fixed_length, into, join
from srcad.library.tools import implements


def _joined(parts: Any, axis: Any, prepare: Any) -> Any:
    """Concatenate `prepare(part)` for each part."""
    if has_fixed_length(parts):
        return join([prepare(part) for part in parts], axis)
    if len(parts) == 0:
        raise ValueError("need at least one array to concatenate")
    first = prepare(parts[0])
    axis = axis_of(axis, first.ndim)
    length = 0
    for part in parts:
        extents = prepare(part).shape
        if resized(extents, axis) != resized(first.shape, axis):
            raise ValueError("all the input array dimensions except for the axis must match")
        length += extents[axis]
    result = np.zeros(resized(first.shape, axis, length), first.dtype)
    start = 0
    for part in parts:
        piece = prepare(part)
        result[along(axis, slice(start, start + piece.shape[axis]))] = piece
        start += piece.shape[axis]
    return result


def _cast(result: Any, dtype: Any, casting: str) -> Any:
    return result if dtype is None else result.astype(dtype, casting=casting, copy=False)


def _flattened(part: Any) -> Any:
    return np.reshape(part, -1)


@implements(np.concatenate)
def concatenate(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Any:
    result = _joined(arrays, 0, _flattened) if axis is None else _joined(arrays, axis, np.asarray)
    return into(out, _cast(result, dtype, casting))


@implements(np.stack)
def stack(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Any:
    if len(arrays) == 0:
        raise ValueError("need at least one array to stack")
    if has_fixed_length(arrays) and axis_of(axis, np.ndim(arrays[0]) + 1):
        result = join([np.expand_dims(part, axis) for part in arrays], axis)
    else:
        result = np.moveaxis(np.array(arrays), 0, axis)
        result = result.copy() if axis_of(axis, result.ndim) else result
    return into(out, _cast(result, dtype, casting))


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    return _cast(_joined(tup, 0, np.atleast_2d), dtype, casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    if len(tup) == 0:
        raise ValueError("need at least one array to concatenate")
    return _cast(_joined(tup, int(np.ndim(tup[0]) > 1), np.atleast_1d), dtype, casting)


@implements(np.dstack)
def dstack(tup: Any) -> Any:
    return _joined(tup, 2, np.atleast_3d)


def _column(part: Any) -> Any:
    return np.atleast_2d(part).T if np.ndim(part) < 2 else np.asarray(part)


@implements(np.column_stack)
def column_stack(tup: Any) -> Any:
    return _joined(tup, 1, _column)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate((arr, values), axis)
