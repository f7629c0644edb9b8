"""Weighted means, order statistics, correlations and histograms."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.axes import axes_of, is_one, key_with, merged_last, on_axis, upto
from srcad.library.numpy.core import add_at, into
from srcad.library.numpy.inspection import inexact
from srcad.library.numpy.products import conjugated
from srcad.library.numpy.selecting import as_indices
from srcad.library.tools import (
    UnsupportedError,
    implements,
    operand,
    refuse,
    rehearse,
    static,
    stop_gradient,
    unexpectedly,
)


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False
) -> Any:
    a = np.asarray(a)
    if weights is None:
        mean = a.mean(axis, keepdims=keepdims)
        total = mean.dtype.type(a.size / mean.size) if returned else None
    else:
        w = _aligned(np.asarray(weights), a, axis)
        dtype = np.result_type(a, w) if a.dtype.kind in "fc" else np.result_type(a, w, np.float64)
        total = w.sum(axis, dtype, keepdims=keepdims)
        if np.any(total == 0):
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        mean = np.multiply(a, w, dtype=dtype).sum(axis, keepdims=keepdims) / total
    return (mean, np.full(mean.shape, total)[()]) if returned else mean


def _aligned(weights: Any, a: Any, axis: Any) -> Any:
    if weights.ndim == a.ndim and weights.shape == a.shape:
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    axes = axes_of(axis, a.ndim)
    if weights.shape != tuple([a.shape[k] for k in axes]):
        raise ValueError("Shape of weights must be consistent with shape of a along the axis.")
    return np.moveaxis(weights[(..., *(None,) * (a.ndim - len(axes)))], upto(len(axes)), axes)


# The plotting positions of Hyndman and Fan's continuous methods.
_ALPHA_AND_BETA = (
    ("interpolated_inverted_cdf", 0, 1),
    ("hazen", 0.5, 0.5),
    ("weibull", 0, 0),
    ("median_unbiased", 1 / 3, 1 / 3),
    ("normal_unbiased", 3 / 8, 3 / 8),
)
_ROUNDINGS = (("lower", np.floor), ("higher", np.ceil), ("nearest", np.rint))


def _fractional_rank(count: Any, q: Any, method: str) -> Any:
    if method == "linear":
        return (count - 1) * q
    if method == "midpoint":
        return 0.5 * (np.floor((count - 1) * q) + np.ceil((count - 1) * q))
    if method == "inverted_cdf":
        return np.ceil(count * q - 1)
    for name, rounding in _ROUNDINGS:
        if method == name:
            return rounding((count - 1) * q)
    for name, alpha, beta in _ALPHA_AND_BETA:
        if method == name:
            return count * q + (alpha + q * (1 - alpha - beta)) - 1
    refuse(f"cannot differentiate the quantile method {method!r}", "Use 'linear'.")


def _ranked(rows: Any, rank: Any) -> Any:
    """`rows[..., rank]`, where the last axes of `rank` go with the other axes of `rows`."""
    lines = np.indices(rows.shape[:-1], sparse=True)
    return rows[(*lines, rank.astype(np.intp))]


def _quantiles(a: Any, q: Any, axis: Any, method: str, keepdims: Any, skips_nan: bool) -> Any:
    a, q = np.asarray(a), operand(q)
    if a.dtype.kind == "c":
        refuse("complex numbers have no order", "Use their absolute values or real parts.")
    if skips_nan and np.ndim(q) and a.size == 0:  # NumPy leaves out the axes of `q`
        raise UnsupportedError("cannot follow the quantiles of an empty array")
    if not np.all((q >= 0) & (q <= 1)):
        raise ValueError("Quantiles must be in the range [0, 1]")
    if method == "linear" and np.result_type(q).kind in "iu":
        method = "lower"
    axes = axes_of(axis, a.ndim)
    rows = np.sort(merged_last(a, axes))
    if skips_nan and rows.shape[-1] == 0:
        if a.dtype.kind != "f":  # NumPy's NaN then changes the dtype
            raise UnsupportedError("cannot follow the quantiles of an empty array")
        rows = np.full((*rows.shape[:-1], 1), np.nan, a.dtype)
    count = (rows == rows).sum(-1) if skips_nan else rows.shape[-1]
    levels = np.asarray(q, np.float64)[(..., *(None,) * (rows.ndim - 1))]
    last = np.maximum(count - 1, 0)
    rank = _fractional_rank(count, levels, method)
    below = np.floor(rank)
    result = _ranked(rows, np.clip(below, 0, last))
    if method not in ("lower", "higher", "nearest", "inverted_cdf"):
        above = _ranked(rows, np.clip(below + 1, 0, last))
        share = (rank - below).astype(np.result_type(inexact(a), q))
        gap = above - result
        result = np.where(share < 0.5, result + gap * share, above - gap * (1 - share))
    if a.dtype.kind == "f" and not skips_nan:
        result = np.where(np.isnan(rows[..., -1]), np.nan, result)
    return result[(..., *key_with(None, axes, a.ndim))] if keepdims else result


def _quantile_function(function: Any, whole: int, skips_nan: bool) -> None:
    @implements(function)
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,  # only permits what would then be undefined
        method: str = "linear",
        keepdims: Any = False,
    ) -> Any:
        if isinstance(axis, tuple) and unexpectedly(np.size(a) == 0):
            rehearse(function, (a, q, axis))
        level = q if whole == 1 else operand(q) / whole
        return into(out, _quantiles(a, level, axis, method, keepdims, skips_nan))


_quantile_function(np.quantile, 1, False)
_quantile_function(np.percentile, 100, False)
_quantile_function(np.nanquantile, 1, True)
_quantile_function(np.nanpercentile, 100, True)


def _median_function(function: Any, skips_nan: bool) -> None:
    @implements(function)
    def median(
        a: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        keepdims: Any = False,
    ) -> Any:
        a = inexact(a)
        axes = axes_of(axis, a.ndim)
        if isinstance(axis, tuple) and unexpectedly(a.size == 0):
            rehearse(function, (a, axis))
        rows = np.sort(merged_last(a, axes))
        if rows.shape[-1] == 0:
            rows = np.full((*rows.shape[:-1], 1), np.nan, a.dtype)
        count = (rows == rows).sum(-1) if skips_nan else np.intp(rows.shape[-1])
        lower, upper = _ranked(rows, (count - 1) // 2), _ranked(rows, count // 2)
        middle = lower / 2 + upper / 2  # their sum could overflow
        middle = middle if skips_nan else np.where(np.isnan(rows[..., -1]), np.nan, middle)
        return into(out, middle[key_with(None, axes, a.ndim)] if keepdims else middle)


_median_function(np.median, False)
_median_function(np.nanmedian, True)

_COV_KEEPS_LONE_ROWS = np.cov([[0.0, 1.0]], rowvar=False, bias=True).ndim == 0


def _variables(m: Any, rowvar: bool, dtype: Any, is_second: bool) -> Any:
    """A single row stays one variable, though from NumPy 2.2 only as the second argument."""
    if np.ndim(m) > 2:
        raise ValueError("the observations have more than 2 dimensions")
    rows = np.array(m, dtype, copy=None, ndmin=2)
    keeps_lone_row = is_second or np.ndim(m) < 2 or _COV_KEEPS_LONE_ROWS
    return rows if rowvar or (keeps_lone_row and is_one(len(rows))) else rows.T


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    given = [np.asarray(part) for part in (m, y) if part is not None]
    dtype = np.result_type(*given, np.float64) if dtype is None else dtype
    x = np.concatenate([_variables(part, rowvar, dtype, k > 0) for k, part in enumerate(given)])
    ddof = (0 if bias else 1) if ddof is None else ddof
    if fweights is None and aweights is None:
        centred = x - x.mean(1, keepdims=True)
        weighted, freedom = centred, x.shape[1] - ddof
    else:
        reliability: Any = 1.0 if aweights is None else np.asarray(aweights, float)
        if fweights is not None and np.any(np.round(fweights) != np.asarray(fweights)):
            raise TypeError("fweights must be integer")
        for given_weights in (fweights, aweights):
            if given_weights is not None and np.shape(given_weights) != x.shape[1:]:
                raise RuntimeError("incompatible numbers of samples and weights")
        weights: Any = reliability * (1.0 if fweights is None else np.asarray(fweights, float))
        if np.any(weights < 0):
            raise ValueError("weights cannot be negative")
        centred = x - average(x, 1, weights, keepdims=True)
        weighted = centred * weights
        freedom = weights.sum() - ddof * (weights * reliability).sum() / weights.sum()
    products = centred @ conjugated(weighted.T)
    result = (products / np.maximum(freedom, 0)).astype(products.dtype, copy=False)
    return result[0, 0] if is_one(len(x)) else result


def within_rounding(x: Any, low: float, high: float) -> Any:
    """Clips what only rounding carries past an end, and so keeps its slope and curvature there."""
    still = stop_gradient(x)
    return np.clip(still, low, high) + np.where(np.isinf(still), 0, x - still)[()]


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviations = np.sqrt(np.diag(c).real)
    scaled = c / deviations[:, None] / deviations
    return scaled if scaled.dtype.kind == "c" else within_rounding(scaled, -1, 1)


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    labels = np.asarray(as_indices(x), np.intp)
    if labels.ndim != 1 or minlength < 0 or np.any(labels < 0):
        raise ValueError("bincount needs a vector of labels, and nothing may be negative")
    if weights is not None and np.shape(weights) != labels.shape:
        raise ValueError("The weights and list don't have the same length.")
    length = max(int(labels.max(initial=-1)) + 1, int(minlength))
    totals = np.zeros(length, np.intp if weights is None else np.float64)
    add_at(totals, labels, 1 if weights is None else weights)
    return totals


def _even_edges(values: Any, count: Any, limits: Any) -> Any:
    if limits is not None:
        first, last = limits
    else:
        first, last = (values.min(), values.max()) if len(values) else (0, 1)
    if count < 1 or not (np.isfinite(first) and np.isfinite(last) and first <= last):
        raise ValueError("`bins` must be positive, and the range must be finite and in order")
    margin = 0.5 if first == last else 0.0
    dtype = np.result_type(first, last, inexact(values))
    return np.linspace(first - margin, last + margin, count + 1, dtype=dtype)


def _binned(values: Any, bins: Any, limits: Any) -> Any:
    """The edges, and each value's cell. The first cell and the last are outside the bins."""
    if np.ndim(bins):
        edges = np.asarray(bins)
        if np.any(edges[:-1] > edges[1:]):
            raise ValueError("`bins` must increase monotonically")
        return edges, np.searchsorted(edges, values, "right") - (values == edges[-1])
    edges = _even_edges(values, bins, limits)
    first, last, count = edges[0], edges[-1], len(edges) - 1
    is_inside = (values >= first) & (values <= last)
    position = np.where(is_inside, (values - first) * (count / (last - first)), 0)
    guess = np.minimum(position.astype(np.intp), count - 1)  # rounding may put it one off
    is_above = (values >= edges[guess + 1]) & (guess < count - 1)
    return edges, np.where(is_inside, guess + 1 + is_above - (values < edges[guess]), 0)


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if isinstance(bins, str):
        refuse("cannot differentiate an estimate of the bins", "Give their number or edges.")
    if weights is not None and np.shape(weights) != np.shape(a):
        raise ValueError("weights should have the same shape as a.")
    values = np.reshape(a, -1)
    weights = np.intp(1) if weights is None else np.reshape(weights, -1)
    edges, cells = _binned(values, bins, range)
    totals = np.zeros(len(edges) + 1, weights.dtype)
    add_at(totals, cells, weights)
    inside = totals[1:-1]
    if np.ndim(bins) and totals.dtype.kind == "f":  # NumPy takes differences of a running sum
        inside = np.where(np.cumsum(~np.isfinite(totals[:-2])) > 0, np.nan, inside)
    return (inside / np.diff(edges).astype(float) / inside.sum() if density else inside), edges


@implements(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if np.isscalar(sample):
        raise TypeError("the sample must be an array or a sequence")
    columns = sample.T if isinstance(sample, np.ndarray) and sample.ndim == 2 else sample
    columns = inexact(np.atleast_2d(columns))
    if columns.ndim > 2:
        raise ValueError("the sample has more than two dimensions")
    columns = columns if range is None else columns.astype(np.float64, copy=False)
    axes = upto(len(columns))
    if not np.isscalar(bins) and len(bins) != len(axes):
        raise ValueError("The dimension of bins must be equal to the dimension of the sample x.")
    if weights is not None and np.shape(weights) != columns.shape[1:]:
        raise ValueError("The weights and list don't have the same length.")
    binned = [
        _binned(
            columns[k], bins if np.isscalar(bins) else bins[k], None if range is None else range[k]
        )
        for k in axes
    ]
    edges = [line for line, _ in binned]
    totals = np.zeros([len(line) + 1 for line in edges])
    add_at(totals, tuple([cells for _, cells in binned]), 1.0 if weights is None else weights)
    inside = totals[(slice(1, -1),) * len(axes)]
    if not density:
        return inside, edges
    shares = inside / inside.sum()
    for k in axes:
        shares = shares / on_axis(np.diff(edges[k]), k, len(axes))
    return shares, edges


@implements(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if not np.isscalar(bins) and static(len(bins) != 2, "whether `bins` is a pair"):
        bins = (bins, bins)
    totals, edges = histogramdd([x, y], bins, range, density, weights)
    return totals, edges[0], edges[1]
