"""Ranges, grids, and diagonal and triangular matrices."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from srcad.library.numpy.axes import axis_of, on_axis, upto
from srcad.library.numpy.core import iota, is_known
from srcad.library.tools import (
    UnsupportedError,
    detach_view,
    implements,
    intrinsic,
    method,
    operand,
    with_gaps,
)
from srcad.library.tools.interpreter import refuse
from srcad.library.tools.ir import DType
from srcad.library.tools.semantics import arrays


@implements(np.arange)
def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    if stop is None or start is None:
        start, stop = 0, start if stop is None else stop
    step = 1 if step is None else step
    natural = _range_dtype(start, stop, step)
    if step == 0:
        raise ZeroDivisionError("division by zero")
    if natural.kind == "i":
        if np.result_type(start, stop).char in "bBhHiI":  # their difference wraps around
            stop = int(start) + int(stop - start)
        result = iota(len(range(int(start), int(stop), int(step))))
        if not (is_known(start, 0) and is_known(step, 1)):
            result = int(start) + int(step) * result
        return result if dtype is None else result.astype(dtype)
    number = np.dtype(natural if dtype is None else dtype).type
    first, second = number(start), number(start + step)  # NumPy goes on from these two
    count = np.ceil((stop - start) / step)
    if not np.isfinite(count):
        raise ValueError("arange: cannot compute length")
    return first + iota(int(count)).astype(number) * (second - first)


@intrinsic()
def _range_dtype(*bounds: Any) -> DType:
    values = [arrays.operand(bound) for bound in bounds]
    if any(value.ndim or value.dtype.kind == "c" for value in values):
        refuse("cannot follow `np.arange` between these bounds", "Give it real numbers.")
    return np.result_type(np.intp, *(value.dtype for value in values))


def _rows_and_columns(rows: Any, columns: Any, k: Any) -> Any:
    """Indices that are equal on the diagonal `k`."""
    return (iota(rows) if is_known(k, 0) else iota(rows) + k)[:, None], iota(columns)


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C") -> Any:
    if min(operator.index(N), operator.index(N if M is None else M)) < 0:
        raise ValueError("negative dimensions are not allowed")
    rows, columns = _rows_and_columns(N, N if M is None else M, k)
    return (rows == columns).astype(dtype, "K" if order == "C" else order)


@implements(np.identity)
def identity(n: Any, dtype: Any = None) -> Any:
    return eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    rows, columns = _rows_and_columns(N, N if M is None else M, k)
    return (rows >= columns).astype(dtype, copy=False)


def _matrix_indices(m: Any, k: Any) -> Any:
    return _rows_and_columns(m.shape[-2 if m.ndim > 1 else -1], m.shape[-1], k)


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    rows, columns = _matrix_indices(m, k)
    return np.where(rows >= columns, m, m.dtype.type(0))


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    rows, columns = _matrix_indices(m, k)
    return np.where(rows <= columns, m, m.dtype.type(0))


@method(np.ndarray)
@implements(np.diagonal)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    a = np.asarray(a)
    matrices = np.moveaxis(a, (axis1, axis2), (-2, -1))
    count = min(matrices.shape[-2] + min(offset, 0), matrices.shape[-1] - max(offset, 0))
    rows = columns = iota(count)
    if not is_known(offset, 0):
        rows, columns = rows + max(-offset, 0), columns + max(offset, 0)
    return detach_view(with_gaps(matrices[..., rows, columns]), a, "`np.diagonal`")


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> Any:
    v = np.asarray(v)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    if is_known(k, 0):
        rows, columns = _rows_and_columns(len(v), len(v), k)
        return np.where(rows == columns, v, np.zeros((), v.dtype))
    size = len(v) + abs(k)
    result, start = np.zeros(size * size, v.dtype), k if k >= 0 else -k * size
    result[start : start + len(v) * (size + 1) : size + 1] = v
    return result.reshape(size, size)


@implements(np.diagflat)
def diagflat(v: Any, k: Any = 0) -> Any:
    return diag(np.reshape(v, -1), k)


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    if num < 0:
        raise ValueError("the number of samples must be non-negative")
    start, stop = operand(start), operand(stop)
    working = np.result_type(start, stop, 1.0).type
    start, stop = working(start), working(stop)
    intervals = int(num) - 1 if endpoint else int(num)
    step = (stop - start) / max(intervals, 1)
    counts = on_axis(iota(num), 0, step.ndim + 1)
    result = counts.astype(working) * step + start
    if endpoint:
        result = np.where(counts == max(intervals, 1), stop, result)
    result = np.moveaxis(result, 0, axis_of(axis, result.ndim))
    if dtype is not None:
        result = (np.floor(result) if np.dtype(dtype).kind in "iu" else result).astype(dtype)
    if retstep and step.ndim and intervals < 1:  # NumPy gives one NaN for all the steps
        raise UnsupportedError("cannot follow `retstep` between arrays where there is no step")
    return (result, np.where(intervals > 0, step, np.nan)) if retstep else result


@implements(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    if np.ndim(base):
        start, stop, base = np.broadcast_arrays(start, stop, base)
    result = np.moveaxis(np.power(base, linspace(start, stop, num, endpoint)), 0, axis)
    return result if dtype is None else result.astype(dtype)


@implements(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None, axis: Any = 0
) -> Any:
    working = np.result_type(np.asarray(start), np.asarray(stop), np.float64).type
    start, stop = working(start), working(stop)
    if np.any(start == 0) or np.any(stop == 0):
        raise ValueError("Geometric sequence cannot include zero")
    sign = np.sign(start)
    result = sign * logspace(np.log10(start / sign), np.log10(stop / sign), num, endpoint)
    result[:1] = start
    if endpoint and num > 1:
        result[-1] = stop
    result = np.moveaxis(result, 0, axis)
    return result if dtype is None else result.astype(dtype)


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    rank = len(xi)
    places = (1, 0, *upto(rank)[2:]) if indexing == "xy" and rank > 1 else upto(rank)
    lines = [on_axis(np.reshape(x, -1), place, rank) for x, place in zip(xi, places)]
    if sparse:
        return tuple([line.copy() if copy else line for line in lines])
    shape = tuple([lines[places[k]].shape[k] for k in upto(rank)])
    return tuple([np.full(shape, line) if copy else np.broadcast_to(line, shape) for line in lines])


@implements(np.vander)
def vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    x = np.asarray(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    count = len(x) if N is None else N
    result = np.ones((len(x), count), np.result_type(x, np.int64))
    power = np.ones(len(x), result.dtype)
    for k in range(1, count):
        power = power * x
        result[:, k if increasing else count - 1 - k] = power
    return result
