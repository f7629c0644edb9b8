"""`scipy.signal`: the kernels under its resampling and its median filters."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from srcad.library.scipy.ndimage_picking import declare_picking
from srcad.library.tools import implements, needs_derivative, refuse


@implements(signal.upfirdn)
def upfirdn(
    h: Any,
    x: Any,
    up: Any = 1,
    down: Any = 1,
    axis: int = -1,
    mode: str = "constant",
    cval: Any = 0,
) -> Any:
    """Only every `up`-th weight meets a sample, so each result is a short sum."""
    h, x = np.asarray(h), np.moveaxis(np.asarray(x), axis, -1)
    if not needs_derivative("resampling a signal") or mode != "constant":
        refuse("cannot differentiate `upfirdn` unless the signal is extended by a constant")
    if h.ndim != 1 or h.size == 0 or up < 1 or down < 1:
        raise ValueError("h must be 1-D with non-zero length, and up and down at least 1")
    n, up, down = x.shape[-1], int(up), int(down)
    times, reach = np.arange(0, (n - 1) * up + len(h), down), -(-len(h) // up)
    dtype = np.result_type(h.dtype, x.dtype, np.float32)
    weights, samples = (
        np.zeros(reach * up, dtype),
        np.full((*x.shape[:-1], n + 2 * reach), cval, dtype),
    )
    weights[: len(h)], samples[..., reach : reach + n] = h, x
    total = np.zeros((*x.shape[:-1], len(times)), dtype)
    for lag in range(reach):
        total += weights[times % up + lag * up] * samples[..., times // up + reach - lag]
    return np.moveaxis(total, -1, axis)


declare_picking(signal.medfilt, 1)
declare_picking(signal.medfilt2d, 1)
