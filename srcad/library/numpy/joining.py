"""Joins and splits arrays. The number of parts may be known only at run time."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.axes import along, axis_of, counted, resized
from srcad.library.numpy.core import has_fixed_length, join
from srcad.library.numpy.memory import is_known_out_of_order
from srcad.library.numpy.results import exactly_into
from srcad.library.tools import implements, may_share


def _joined(parts: Any, axis: Any, prepare: Any) -> Any:
    """Concatenate `prepare(part)` for each part."""
    if has_fixed_length(parts):
        return join(axis, *[prepare(part) for part in parts])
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
    result = _cast(result, dtype, casting)
    if out is None or not has_fixed_length(arrays) or not may_share(out, arrays[1:]):
        return exactly_into(out, result)
    exactly_into(np.empty_like(out), result)  # for its errors
    start, k = 0, axis_of(axis or 0, out.ndim)
    for part in arrays:  # each is read when the earlier ones have been written
        piece = _flattened(part) if axis is None else np.asarray(part)
        out[along(k, slice(start, start + piece.shape[k]))] = piece
        start += piece.shape[k]
    return out


@implements(np.stack)
def stack(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Any:
    if len(arrays) == 0:
        raise ValueError("need at least one array to stack")
    if out is not None and may_share(out, arrays):
        parts = [np.expand_dims(part, axis) for part in arrays]
        return concatenate(parts, axis, out, dtype=dtype, casting=casting)
    is_transposed = np.ndim(arrays[0]) > 1 and is_known_out_of_order(arrays[0])
    if has_fixed_length(arrays) and (axis_of(axis, np.ndim(arrays[0]) + 1) or is_transposed):
        result = join(axis, *[np.expand_dims(part, axis) for part in arrays])
    else:
        result = np.moveaxis(np.array(arrays), 0, axis)
        result = result.copy() if axis_of(axis, result.ndim) else result
    return exactly_into(out, _cast(result, dtype, casting))


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    return _cast(_joined(tup, 0, np.atleast_2d), dtype, casting)


if hasattr(np, "row_stack"):  # deprecated
    implements(np.row_stack)(vstack)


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


def _depth(arrays: Any) -> int:
    if isinstance(arrays, tuple):
        raise TypeError("only lists can be used to arrange blocks")
    return 1 + _depth(arrays[0]) if isinstance(arrays, list) else 0


def _block_rank(arrays: Any, depth: int) -> int:
    if _depth(arrays) != depth:
        raise ValueError("List depths are mismatched.")
    if not depth:
        return np.ndim(arrays)
    parts = arrays if has_fixed_length(arrays) else [arrays[0]]  # the others are like it
    return max([_block_rank(part, depth - 1) for part in parts])


def _assembled(arrays: Any, depth: int, rank: int) -> Any:
    if not depth:
        return np.array(arrays, copy=None, ndmin=rank)
    return concatenate([_assembled(part, depth - 1, rank) for part in arrays], -depth)


@implements(np.block)
def block(arrays: Any) -> Any:
    depth = _depth(arrays)
    if not depth:
        return np.array(arrays)
    return _assembled(arrays, depth, max(depth, _block_rank(arrays, depth)))


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    is_sequence = isinstance(ary, (list, tuple))
    ary, cuts = np.asarray(ary), indices_or_sections
    axis = axis_of(axis, ary.ndim)
    length = len(ary) if is_sequence else ary.shape[axis]  # as in NumPy, whatever the axis
    if np.ndim(cuts):
        edges = [0, *cuts, length]
        return [ary[along(axis, slice(*span))] for span in zip(edges[:-1], edges[1:])]
    if cuts <= 0:
        raise ValueError("number sections must be larger than 0.")
    size, extra = divmod(length, int(cuts))
    return [
        ary[along(axis, slice(k * size + min(k, extra), (k + 1) * size + min(k + 1, extra)))]
        for k in counted(int(cuts))
    ]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    if not np.ndim(indices_or_sections) and np.size(ary, axis) % indices_or_sections:
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


def _splits_along(function: Any, axis: int, least_rank: int) -> None:
    @implements(function)
    def split_along(ary: Any, indices_or_sections: Any) -> Any:
        if np.ndim(ary) < least_rank:
            raise ValueError("the array has too few dimensions to be split this way")
        return split(ary, indices_or_sections, min(axis, np.ndim(ary) - 1))


_splits_along(np.vsplit, 0, 2)
_splits_along(np.hsplit, 1, 1)
_splits_along(np.dsplit, 2, 3)


def unstack(x: Any, *, axis: Any = 0) -> Any:
    return tuple(np.moveaxis(x, axis, 0))


if hasattr(np, "unstack"):  # NumPy 2.1
    implements(np.unstack)(unstack)
