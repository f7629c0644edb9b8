"""`scipy.ndimage`: an image's values between its pixels."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage

from srcad.library.scipy.convolution import folded, multilinear
from srcad.library.tools import host, implements, is_constant, needs_derivative, refuse


def _checked(input: Any, output: Any, order: Any, mode: Any) -> Any:
    x = np.asarray(input)
    if x.dtype.char not in "fd" or output is not None or not is_constant((order, mode)):
        refuse("cannot differentiate this resampling except on floats, with no `output`")
    is_linear = order == 1 and mode in ("constant", "nearest")
    if not is_linear and not (needs_derivative("resampling") and (order, mode) == (3, "constant")):
        refuse("cannot differentiate this resampling, unless it is linear, or cubic and constant")
    return x


def _spline_coefficients(x: Any) -> Any:
    """Those of the cubic B-spline through the pixels, mirrored at the edges."""
    for axis, n in enumerate(x.shape):
        inverse = host(ndimage.spline_filter1d, (np.eye(n), 3, 0), like=((n, n), np.float64))
        x = np.moveaxis(np.tensordot(inverse, x, (1, axis)), 0, axis)
    return x


def _cubic(grid: Any, places: Any, corner: Any = ()) -> Any:
    axis = len(corner)
    if axis == grid.ndim:
        return grid[corner]
    low = np.floor(places[axis]).astype(int)
    t, s = places[axis] - low, 1.0 - (places[axis] - low)
    weights = s**3, 3 * t * t * (t - 2) + 4, 3 * s * s * (s - 2) + 4, t**3
    taps = [folded(low + k, grid.shape[axis], "mirror") for k in (-1, 0, 1, 2)]
    return sum([w * _cubic(grid, places, (*corner, tap)) for w, tap in zip(weights, taps)]) / 6


def _resampled(x: Any, coordinates: Any, order: int, mode: str, cval: Any) -> Any:
    places, cells, outside = [], [], False
    for axis, n in enumerate(x.shape):
        at = coordinates[axis]
        outside = outside | ~((at >= 0) & (at <= n - 1))
        place = np.where(at >= 0, np.where(at > n - 1, n - 1.0, at), 0.0)
        low = np.clip(np.floor(place).astype(int), 0, max(n - 2, 0))
        places.append(place)
        high = np.minimum(low + 1, n - 1)
        if mode == "nearest":  # beyond an edge, SciPy reads that pixel alone
            cells.append((np.where(at >= n - 1, high, low), np.where(at < 0, low, high), at % 1))
        else:
            cells.append((low, high, place - low))
    values = multilinear(x, cells) if order == 1 else _cubic(_spline_coefficients(x), places)
    return (np.where(outside, cval, values) if mode == "constant" else values).astype(x.dtype)


@implements(ndimage.map_coordinates)
def map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: int = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
) -> Any:
    x, places = _checked(input, output, order, mode), np.asarray(coordinates, np.float64)
    if len(places) != x.ndim:
        raise RuntimeError("invalid shape for coordinate array")
    return _resampled(x, places, order, mode, cval)


@implements(ndimage.shift)
def shift(
    input: Any,
    shift: Any,
    output: Any = None,
    order: int = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
) -> Any:
    x = _checked(input, output, order, mode)
    if np.ndim(shift) and len(shift) != x.ndim:
        raise RuntimeError("sequence argument must have length equal to input rank")
    steps = np.broadcast_to(np.asarray(shift, np.float64), (x.ndim,))
    pixels = np.indices(x.shape)
    places = [pixels[axis] - steps[axis] for axis, _ in enumerate(x.shape)]
    return _resampled(x, places, order, mode, cval)


def _declare_fixed_motion(function: Any) -> None:
    """Moving an image of each coordinate in the same way tells where the results come from."""

    @implements(function)
    def moved(
        input: Any,
        *motion: Any,
        output: Any = None,
        order: int = 3,
        mode: Any = "constant",
        cval: Any = 0.0,
        **options: Any,
    ) -> Any:
        is_needed = needs_derivative("resampling")
        if not is_needed or len(motion) > 1 or {"prefilter", "grid_mode"} & set(options):
            refuse("cannot differentiate this resampling with these options")
        x = _checked(input, output, order, mode)
        pixels, places = np.indices(x.shape).astype(np.float64), []
        linearly = {**options, "order": 1, "mode": mode, "cval": np.nan}
        for axis, n in enumerate(x.shape):
            like = (None,) * x.ndim, np.float64
            places.append(
                np.minimum(host(function, (pixels[axis], *motion), linearly, like), n - 1)
            )
        return _resampled(x, places, order, mode, cval)


for _function in (ndimage.zoom, ndimage.rotate, ndimage.affine_transform):
    _declare_fixed_motion(_function)
