"""Weighted sums of neighbours in any number of dimensions: convolution and interpolation."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.core import is_known


def _offsets(shape: Any, flat: Any) -> Any:
    offsets: Any = ()
    for extent in shape[:0:-1]:
        flat, offsets = flat // extent, (flat % extent, *offsets)
    return flat, *offsets


def window(x: Any, starts: Any, shape: Any) -> Any:
    return x[tuple([slice(start, start + extent) for start, extent in zip(starts, shape)])]


def correlate_inside(x: Any, weights: Any) -> Any:
    """The weighted sum of each window that fits in `x`."""
    shape = tuple([n - k + 1 for n, k in zip(x.shape, weights.shape)])
    total = np.zeros(shape, np.result_type(x.dtype, weights.dtype))
    for flat in range(weights.size):
        offsets = _offsets(weights.shape, flat)
        total += weights[offsets] * window(x, offsets, shape)
    return total


def extended(x: Any, margins: Any, mode: str, fill: Any = 0.0) -> Any:
    """`x` with a margin before and after each axis, in one of the modes of `scipy.ndimage`."""
    if mode in ("constant", "grid-constant"):
        shape = tuple([n + before + after for n, (before, after) in zip(x.shape, margins)])
        result = np.full(shape, fill, x.dtype)
        window(result, [before for before, _ in margins], x.shape)[...] = x
        return result
    for axis, margin in enumerate(margins):
        if not (is_known(margin[0], 0) and is_known(margin[1], 0)):
            n = x.shape[axis]
            x = np.take(x, folded(np.arange(-margin[0], n + margin[1]), n, mode), axis)
    return x


def folded(places: Any, n: Any, mode: str) -> Any:
    if mode == "nearest":
        return np.clip(places, 0, n - 1)
    if mode in ("wrap", "grid-wrap"):
        return places % n
    if mode in ("reflect", "grid-mirror"):
        return np.minimum(places % (2 * n), 2 * n - 1 - places % (2 * n))
    if mode != "mirror":
        raise RuntimeError("boundary mode not supported")
    period = max(2 * n - 2, 1)
    return np.minimum(places % period, period - places % period)


def multilinear(grid: Any, cells: Any, corner: Any = ()) -> Any:
    """Each axis has a cell: the indices of its two ends, and the fraction of the way between."""
    if len(corner) == len(cells):
        return grid[corner]
    low, high, fraction = cells[len(corner)]
    near, far = multilinear(grid, cells, (*corner, low)), multilinear(grid, cells, (*corner, high))
    return (1.0 - fraction) * near + fraction * far
