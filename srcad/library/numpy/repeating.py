"""Copies of an array that are repeated, shifted, padded or cut into windows."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.axes import (
    along,
    as_tuple,
    axis_of,
    flat_or_along,
    on_axis,
    resized,
    upto,
    volume,
)
from srcad.library.numpy.core import iota, is_known
from srcad.library.numpy.selecting import as_indices
from srcad.library.tools import (
    detach_view,
    host,
    implements,
    is_sequential,
    method,
    refuse,
    with_gaps,
)


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    counts = as_tuple(reps)
    if all(is_known(count, 1) for count in counts):  # only then does it keep its order in memory
        return np.array(A, ndmin=len(counts))
    a = np.array(A, copy=None, ndmin=len(counts))
    pairs = list(zip((1,) * (a.ndim - len(counts)) + counts, a.shape))
    copies = np.full(sum(pairs, ()), a[(None, slice(None)) * a.ndim])
    return copies.reshape([volume(pair) for pair in pairs])


def _owners(counts: Any) -> Any:
    """Each position, as many times as its count."""
    if not is_sequential():
        return host(np.repeat, (iota(len(counts)), counts), like=((None,), np.intp))
    owners, start = np.zeros(counts.sum(), np.intp), 0
    for i in range(len(counts)):
        owners[start : start + int(counts[i])] = i
        start += int(counts[i])
    return owners


@method(np.ndarray)
@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = flat_or_along(a, axis)
    counts, length = as_indices(repeats), a.shape[axis]
    if np.ndim(counts):
        if np.any(counts < 0):
            raise ValueError("repeats may not contain negative values.")
        return a[along(axis, _owners(np.full(length, counts)))]
    copies = np.full(resized(a.shape, axis, length, counts), np.expand_dims(a, axis + 1))
    return copies.reshape(resized(a.shape, axis, length * counts))


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    a, shape = np.asarray(a), as_tuple(new_shape)
    if a.size == 0:
        return np.zeros(shape, a.dtype)
    return np.take(a, iota(volume(shape)).reshape(shape), mode="wrap")


def _paired(first: Any, second: Any) -> Any:
    """Two sequences side by side, where one of a single item is repeated."""
    first, second = as_tuple(first), as_tuple(second)
    if len(first) == 1 or len(second) == 1:
        return [(a, b) for a in first for b in second]
    return list(zip(first, second, strict=True))


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if axis is None and a.ndim != 1:
        return roll(a.reshape(-1), shift, 0).reshape(a.shape)
    moves = _paired(shift, 0 if axis is None else axis)
    for steps, chosen in moves:
        k = axis_of(chosen, a.ndim)
        cut = -int(steps) % max(a.shape[k], 1)
        a = np.concatenate([a[along(k, slice(cut, None))], a[along(k, slice(cut))]], k)
    return a if moves else a.copy("K")


def _per_side(values: Any, rank: int) -> Any:
    """A pair for each axis, from whatever broadcasts to that."""
    rows = as_tuple(values) if np.ndim(values) == 2 else (values,)
    pairs = [as_tuple(row) * 2 if np.size(row) == 1 else as_tuple(row) for row in rows]
    if len(pairs) not in (1, rank) or len(pairs[0]) != 2:
        raise ValueError("operands could not be broadcast to one pair for each axis")
    return pairs * rank if len(pairs) == 1 else pairs


def _source_positions(positions: Any, length: Any, mode: str) -> Any:
    """Where entries outside `range(length)` are copied from."""
    if mode == "wrap":
        return positions % length
    period = 2 * length if mode == "symmetric" else max(2 * length - 2, 1)
    phase = positions % period
    return np.minimum(phase, period - phase - int(mode == "symmetric"))


_STATISTICS = (("maximum", np.max), ("minimum", np.min), ("mean", np.mean), ("median", np.median))


def _margin(core: Any, axis: int, side: int, width: Any, mode: str, value: Any) -> Any:
    """What goes before (side 0) or after (side 1) `core` on one axis."""
    length = core.shape[axis]
    if mode in ("wrap", "reflect", "symmetric"):
        positions = iota(width) + (length if side else -width)
        return core[along(axis, _source_positions(positions, length, mode))]
    edge = core[along(axis, slice(-1, None) if side else slice(1))]
    if mode == "edge":
        return edge
    if mode == "linear_ramp":
        ramp = np.linspace(value, edge.squeeze(axis), width, False, dtype=core.dtype, axis=axis)
        return np.flip(ramp, axis) if side else ramp
    for name, statistic in _STATISTICS:
        if mode == name:
            margin = statistic(core, axis, keepdims=True)
            return margin if core.dtype.kind in "fc" else np.round(margin)
    refuse("cannot differentiate this mode of padding", "Use `np.concatenate`.")


def _oddly_reflected(core: Any, axis: int, side: int, width: Any, mode: str, even: Any) -> Any:
    """Each reflection turns the sign, and each pair of them adds the rise from end to end."""
    length = core.shape[axis]
    span = length if mode == "symmetric" else max(length - 1, 1)
    distances = iota(width) if side else iota(width)[::-1]
    turns = on_axis(distances // span + 1, axis, core.ndim)
    near, far = [_margin(core, axis, end, 1, "edge", 0) for end in (side, 1 - side)]
    rise = 2 * (turns // 2).astype(core.dtype) * (near - far)
    return np.where(turns % 2 == 1, 2 * near - even, even) + rise


@implements(np.pad)
def pad(
    array: Any,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = ...,
    end_values: Any = None,
    reflect_type: Any = None,
) -> Any:
    a = np.asarray(array)
    if reflect_type is not None and mode not in ("reflect", "symmetric"):
        raise ValueError("unsupported keyword arguments for this mode")
    if isinstance(pad_width, dict):
        refuse("cannot take the widths of padding from a dict", "Give a pair for each axis.")
    if (constant_values is not ... and mode != "constant") or (
        end_values is not None and mode != "linear_ramp"
    ):
        raise ValueError("unsupported keyword arguments for this mode")
    widths = _per_side(pad_width, a.ndim)
    for before, after in widths:
        if min(before, after) < 0:
            raise ValueError("index can't contain negative values")
    result = np.zeros_like(a, shape=[n + sum(pair) for n, pair in zip(a.shape, widths)])
    inner = tuple([slice(pair[0], pair[0] + n) for n, pair in zip(a.shape, widths)])
    result[inner] = a
    if constant_values is None:
        if a.dtype.kind != "f":
            refuse("cannot pad this array with `None`", "Give a number.")
        constant_values = np.nan
    given = end_values if constant_values is ... else constant_values
    if mode == "empty" or (mode == "constant" and (given is None or is_known(given, 0))):
        return result
    values = _per_side(0 if given is None else given, a.ndim)
    for axis in upto(a.ndim):
        band = result[(slice(None),) * (axis + 1) + inner[axis + 1 :]]
        core = band[along(axis, inner[axis])]
        if mode != "constant" and (a.shape[axis] == 0) & (sum(widths[axis]) > 0):
            raise ValueError("can't extend an empty axis, except with a constant")
        for side, span in enumerate((slice(inner[axis].start), slice(inner[axis].stop, None))):
            margin = values[axis][side]
            if mode != "constant":
                margin = _margin(core, axis, side, widths[axis][side], mode, margin)
            if reflect_type == "odd":
                margin = _oddly_reflected(core, axis, side, widths[axis][side], mode, margin)
            band[along(axis, span)] = margin
    return result


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, writeable: bool = False
) -> Any:
    windows = base = np.asarray(x)
    axes = upto(base.ndim) if axis is None else as_tuple(axis)
    for width, chosen in zip(as_tuple(window_shape), axes, strict=True):
        k = axis_of(chosen, base.ndim)
        if not 0 <= width <= windows.shape[k]:
            raise ValueError("window shape cannot be negative, or larger than input array shape")
        positions = on_axis(iota(windows.shape[k] - width + 1), 0, 2) + iota(width)
        windows = np.moveaxis(windows[along(k, positions)], k + 1, -1)
    return detach_view(with_gaps(windows), base, "`sliding_window_view`")
