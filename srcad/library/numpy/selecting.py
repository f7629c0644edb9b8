"""Chooses and reads entries by condition or by index."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.axes import along, flat_or_along, on_axis, resized, upto
from srcad.library.numpy.core import choose_where, into, iota
from srcad.library.numpy.inspection import strong
from srcad.library.numpy.results import exactly_into, laid_out_like
from srcad.library.tools import implements, intrinsic, method, operand, refuse
from srcad.library.tools.ir import trimmed


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if len(choices) == 2:
        return choose_where(condition, choices[0], choices[1])
    if choices:
        raise ValueError("either both or neither of x and y should be given")
    return np.nonzero(condition)


@implements(np.clip)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    return clip_method(a, min if a_min is None else a_min, max if a_max is None else a_max, out)


@method(np.ndarray, "clip")
def clip_method(a: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    a = strong(a)
    if a.dtype.kind in "iu" and a.dtype != np.int64:
        min, max = _within_reach(min, max, np.iinfo(a.dtype))
    if min is None:
        return into(out, np.positive(a) if max is None else np.minimum(a, max))
    if max is not None and not np.ndim(min) and not np.ndim(max):  # a zero then keeps its sign
        return into(out, np.minimum(max, np.maximum(min, a)))
    return into(out, np.maximum(a, min) if max is None else np.minimum(np.maximum(a, min), max))


def _within_reach(low: Any, high: Any, limits: Any) -> Any:
    """A Python integer that no entry could pass need not fit the dtype."""
    if type(low) is int:
        low = max(low, limits.min)
    if type(high) is int and limits.max < 2**63:
        high = min(high, limits.max)
    return low, high


def as_indices(indices: Any) -> Any:
    """Integers, where booleans count as 0 and 1 and an empty list is allowed."""
    values = operand(indices)
    if np.result_type(values).kind in "iu":
        return values
    if np.result_type(values).kind != "b" and np.size(values):
        raise TypeError("Cannot cast the indices to integers according to the rule 'safe'")
    return np.intp(values)


def bounded(indices: Any, length: Any, mode: str) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError("clipmode must be one of 'clip', 'raise', or 'wrap'")
    if mode == "raise":
        return indices
    return np.mod(indices, length) if mode == "wrap" else np.clip(indices, 0, length - 1)


@method(np.ndarray)
@implements(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    a, axis = flat_or_along(a, axis)
    indices = bounded(as_indices(indices), a.shape[axis], mode)
    taken = a[along(axis, indices)]
    return exactly_into(out, taken if np.ndim(indices) and a.ndim == 1 else taken.copy())


def key_along(shape: Any, indices: Any, axis: int) -> Any:
    """The key that follows `indices` on one axis, and stays in place on the others."""
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    rank = len(shape)
    if indices.ndim != rank:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    return tuple([indices if k == axis else on_axis(iota(shape[k]), k, rank) for k in upto(rank)])


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, axis = flat_or_along(arr, axis)
    return arr[key_along(arr.shape, indices, axis)]


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    if np.ndim(condition) != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, np.flatnonzero(condition), axis, out)


@method(np.ndarray, "compress")
def compress_method(a: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return compress(condition, a, axis, out)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return take(arr, np.flatnonzero(condition))


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        raise ValueError("there must be as many cases as conditions, and at least one")
    choices = [operand(choice) for choice in choicelist]
    result = np.result_type(*choices, default).type(default)
    for condition, choice in zip(condlist[::-1], choices[::-1]):
        if np.result_type(condition).kind != "b":
            raise TypeError("invalid entry in condlist: should be boolean ndarray")
        result = np.where(condition, choice, result)
    return result.copy() if result.ndim > 1 else result  # in C order


@method(np.ndarray)
@implements(np.choose)
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    which = bounded(as_indices(a), len(choices), mode)
    if np.any((which < 0) | (which >= len(choices))):
        raise ValueError("invalid entry in choice array")
    return into(out, select([which == k for k in upto(len(choices))], list(choices), False))


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, axis = flat_or_along(arr, axis)
    kept = np.ones(arr.shape[axis], bool)
    if not isinstance(obj, slice) and np.asarray(obj).dtype == bool and np.shape(obj) != kept.shape:
        raise ValueError("a boolean `obj` must be a vector with the length of the axis")
    kept[list(obj) if isinstance(obj, tuple) else obj] = False
    if isinstance(obj, slice) or not np.ndim(obj):
        return laid_out_like(take(arr, np.flatnonzero(kept), axis), arr)
    return arr[along(axis, np.flatnonzero(kept))]  # which has another order in memory


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    arr, axis = flat_or_along(arr, axis)
    length = arr.shape[axis]
    if isinstance(obj, slice) or np.result_type(obj).kind == "b" or np.ndim(obj) > 1:
        refuse("cannot insert at these positions", "Give an integer, or a vector of them.")
    places = as_indices(obj)
    if np.any((places < -length) | (places > length)):
        raise IndexError("the index is out of bounds for the axis")
    places = np.where(places < 0, places + length, places)
    values = np.array(values, arr.dtype, copy=None, ndmin=arr.ndim)
    if not places.ndim:
        values = np.moveaxis(values, 0, axis)
    if places.size == 1:
        targets = places.sum() + iota(values.shape[axis])
    else:
        places = places.reshape(-1)
        targets = places + np.argsort(np.argsort(places, kind="stable"))
    result = np.zeros_like(arr, shape=resized(arr.shape, axis, length + len(targets)))
    is_old = np.ones(length + len(targets), bool)
    is_old[targets] = False
    result[along(axis, targets)] = values
    result[along(axis, is_old)] = arr
    return result


@implements(np.trim_zeros)
def trim_zeros(filt: Any, trim: str = "fb") -> Any:
    if not isinstance(filt, np.ndarray) or filt.ndim != 1:
        refuse("can only trim the zeros of a vector", "Pass a one-dimensional array.")
    if trim.lower() not in ("f", "b", "fb", "bf"):
        refuse(f"cannot follow `trim={trim!r}`", "Give 'f', 'b' or 'fb'.")
    filled, start, stop = np.flatnonzero(filt), 0, 0
    if len(filled) > 0:
        start = int(filled[0]) if "f" in trim.lower() else 0
        stop = int(filled[-1]) + 1 if "b" in trim.lower() else len(filt)
    kept = filt[start:stop]
    if filt.dtype.kind in "fc":
        _trimmed(kept, filt[:start], filt[stop:])
    return kept


_trimmed: Any = intrinsic()(trimmed)
