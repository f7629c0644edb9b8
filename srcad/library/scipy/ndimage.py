"""`scipy.ndimage`: linear filters."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage

from srcad.library.scipy.convolution import correlate_inside, extended, window
from srcad.library.tools import implements, is_constant, refuse, static, stop_gradient


def _image(x: Any, output: Any, mode: Any, least_rank: int = 1) -> Any:
    x = np.asarray(x)
    if x.dtype.char not in "fd" or output is not None or not isinstance(mode, str):
        refuse("cannot differentiate this filter except on floats, in one mode, with no `output`")
    if x.ndim < least_rank:
        refuse("cannot follow a filter of a single number", "Pass an array.")
    return x


def _over_footprint(x: Any, weights: Any) -> Any:
    """SciPy leaves out the weights that are next to zero, so no NaN gets through those."""
    is_used = np.abs(weights) > np.finfo(np.float64).eps
    weights = np.where(np.isnan(weights), 0.0, weights)
    weights = weights - stop_gradient(np.where(is_used, 0.0, weights))
    if np.all(is_used) or np.all(np.isfinite(x)):
        return correlate_inside(x, weights)
    total = correlate_inside(np.where(np.isfinite(x), x, 0), weights)
    gaps = stop_gradient(np.where(np.isfinite(x), 0, x))
    for offsets in np.ndindex(weights.shape):
        if is_used[offsets]:
            total += stop_gradient(weights[offsets]) * window(gaps, offsets, total.shape)
    return total


def _filtered(
    x: Any, weights: Any, mode: str, cval: Any, is_convolution: bool, summed: Any = correlate_inside
) -> Any:
    if np.iscomplexobj(weights):
        refuse("cannot differentiate this filter with complex weights")
    if weights.ndim != x.ndim or weights.size == 0:
        raise RuntimeError("filter weights array has incorrect shape.")
    if x.size == 0:
        return x.copy()
    margins = [
        ((k - 1) // 2, k // 2) if is_convolution else (k // 2, (k - 1) // 2) for k in weights.shape
    ]
    weights = np.asarray(np.flip(weights) if is_convolution else weights, np.float64)
    return np.asarray(summed(extended(x, margins, mode, cval), weights), x.dtype)


def _along(x: Any, weights: Any, axis: Any, mode: str, cval: Any, is_convolution: bool) -> Any:
    axis = range(x.ndim)[static(axis, "`axis`")]
    line = np.asarray(weights)[tuple([slice(None) if k == axis else None for k in range(x.ndim)])]
    return _filtered(x, line, mode, cval, is_convolution)


def _declare(name: str) -> None:
    @implements(getattr(ndimage, name))
    def whole(
        input: Any, weights: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
    ) -> Any:
        x = _image(input, output, mode)
        return _filtered(x, np.asarray(weights), mode, cval, name == "convolve", _over_footprint)

    @implements(getattr(ndimage, f"{name}1d"))
    def one_axis(
        input: Any,
        weights: Any,
        axis: int = -1,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
    ) -> Any:
        return _along(_image(input, output, mode), weights, axis, mode, cval, name == "convolve")


_declare("convolve")
_declare("correlate")


def _per_axis(value: Any, ndim: int) -> Any:
    if np.ndim(value) and len(value) != ndim:
        raise RuntimeError("sequence argument must have length equal to input rank")
    return [value[axis] if np.ndim(value) else value for axis in range(ndim)]


@implements(ndimage.gaussian_filter1d)
def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Any:
    if not is_constant(order) or order not in (0, 1, 2):
        refuse("cannot differentiate a Gaussian filter of this `order`")
    reach = int(truncate * float(sigma) + 0.5) if radius is None else radius
    if not isinstance(reach, (int, np.integer)) or reach < 0:
        raise ValueError("Radius must be a nonnegative integer.")
    slopes = np.arange(-reach, reach + 1) / (sigma * sigma)
    weights = np.exp(-0.5 * slopes * np.arange(-reach, reach + 1))
    factors = 1.0, slopes, slopes * slopes - 1 / (sigma * sigma)
    weights = weights / np.sum(weights) * factors[int(order)]
    return _along(_image(input, output, mode), weights, axis, mode, cval, False)


@implements(ndimage.gaussian_filter)
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
) -> Any:
    x = _image(input, output, mode, 0).copy()
    sigmas, orders = _per_axis(sigma, x.ndim), _per_axis(static(order, "`order`"), x.ndim)
    for axis in range(x.ndim):
        if sigmas[axis] > 1e-15:
            x = gaussian_filter1d(x, sigmas[axis], axis, orders[axis], None, mode, cval, truncate)
    return x


@implements(ndimage.uniform_filter1d)
def uniform_filter1d(
    input: Any,
    size: Any,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
) -> Any:
    means = _along(_image(input, output, mode), np.ones(size) / size, axis, mode, cval, False)
    if np.all(np.isfinite(means)):
        return means
    # SciPy keeps a running sum, which never recovers from a NaN or an infinity.
    is_spoilt = np.cumsum(~np.isfinite(means), axis) > 0
    return np.where(is_spoilt & np.isfinite(means), np.nan, means)


@implements(ndimage.uniform_filter)
def uniform_filter(
    input: Any, size: Any = 3, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
) -> Any:
    x = _image(input, output, mode, 0).copy()
    for axis, extent in enumerate(_per_axis(size, x.ndim)):
        if extent > 1:
            x = uniform_filter1d(x, extent, axis, None, mode, cval)
    return x


@implements(ndimage.laplace)
def laplace(input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Any:
    x = _image(input, output, mode)
    return sum([_along(x, (1.0, -2.0, 1.0), axis, mode, cval, False) for axis in range(x.ndim)])


def _declare_edges(function: Any, smoothing: Any) -> None:
    @implements(function)
    def edges(
        input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
    ) -> Any:
        x = _along(_image(input, output, mode), (-1.0, 0.0, 1.0), axis, mode, cval, False)
        across = range(x.ndim)[static(axis, "`axis`")]
        for other in (*range(across), *range(across + 1, x.ndim)):
            x = _along(x, smoothing, other, mode, cval, False)
        return x


_declare_edges(ndimage.sobel, (1.0, 2.0, 1.0))
_declare_edges(ndimage.prewitt, (1.0, 1.0, 1.0))
