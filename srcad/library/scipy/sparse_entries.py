"""Sparse matrices whose entries are differentiated.

SciPy makes every matrix, and all values come from that real object. Beside one that is made from
run-time numbers, the compiler notes triplets (values, rows, columns) that vary as it does, and
derivatives pass through those. Any operation that keeps no such note is refused if it needs one.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from srcad.library.numpy.inspection import inexact
from srcad.library.python.numbers import constant
from srcad.library.scipy.standins import is_stand_in, real_object
from srcad.library.tools import (
    getter,
    host,
    implements,
    intrinsic,
    is_constant,
    method,
    needs_derivative,
    portable,
)
from srcad.library.tools.interpreter import callbacks, trace
from srcad.library.tools.ir import Effect, ops
from srcad.library.tools.semantics import attributes, calls
from srcad.library.tools.values import Bound, Method, is_object

SPARSE = scipy.sparse._base._spbase
DENSE_WAY = "dense operands of sparse matrices"
_INDICES = ((None,), np.int64)


@intrinsic()
def real_method(matrix: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    return callbacks.typed(callbacks.call_back(Bound(Method(name), (matrix,)), args, kwargs))


@intrinsic()
def _noted(matrix: Any, values: Any, rows: Any, columns: Any) -> Any:
    matrix = callbacks.typed(matrix)
    if issubclass(attributes.class_of(matrix), SPARSE):
        trace.sparse_entries[matrix] = values, rows, columns
    return matrix


@intrinsic()
def variation(matrix: Any) -> Any:
    return trace.sparse_entries.get(matrix) if is_object(matrix) else None


@intrinsic()
def frozen(matrix: Any) -> Any:
    """The matrix with no derivative, if its triplets stand in for that."""
    if variation(matrix) is None:
        return matrix
    result = ops.stop_gradient(matrix)
    trace.examples[result] = trace.examples[matrix]
    return result


@intrinsic()
def example(matrix: Any) -> Any:
    """The number of axes and the dtype."""
    if is_object(matrix):
        return trace.examples[matrix].ndim, trace.examples[matrix].dtype
    return matrix.origin.example.ndim, attributes.get(matrix, "dtype")


@portable
def sparse_triplets(matrix: Any, dtype: Any) -> Any:
    listed = matrix.tocoo()
    values = listed.data.astype(dtype, casting="safe")
    return values, listed.row.astype(np.int64), listed.col.astype(np.int64)


def _joined(first: Any, second: Any) -> Any:
    return [np.concatenate(pair) for pair in zip(first, second)]


def triplets_of(matrix: Any) -> Any:
    """Triplets that add up to the matrix, in value and in every derivative."""
    dtype, moving = np.result_type(example(matrix)[1], np.float32), variation(matrix)
    like = [((None,), dtype), _INDICES, _INDICES]
    fixed = host(sparse_triplets, (frozen(matrix), dtype), like=like)
    if moving is None:
        return fixed
    return _joined(fixed, (moving[0] - constant(moving[0]), moving[1], moving[2]))


def is_inexact_matrix(matrix: Any) -> Any:
    ndim, dtype = example(matrix)
    return ndim == 2 and dtype.kind in "fc"


def noted_like(copy: Any, matrix: Any) -> Any:
    if variation(matrix) is None or example(copy)[1].kind != example(matrix)[1].kind:
        return copy
    return _noted(copy, *variation(matrix))


def _keeps_floats(options: Any) -> Any:
    return np.dtype(options.get("dtype")).kind in "fc"


def _declare_format(kind: Any, layout: str) -> None:
    @implements(kind)
    def make(arg1: Any, *args: Any, **kwargs: Any) -> Any:
        listed = isinstance(arg1, tuple) and len(arg1) == 2 and isinstance(arg1[1], (tuple, list))
        if listed and len(arg1[1]) == 2 and len(args) < 2 and _keeps_floats(kwargs):
            values, (rows, columns) = (
                np.array(arg1[0], kwargs.get("dtype")),
                [np.array(k) for k in arg1[1]],
            )
            matrix = real_object(kind, ((values, (rows, columns)), *args), kwargs)
            return _noted(matrix, inexact(values), rows.astype(int), columns.astype(int))
        matrix = real_object(kind, (arg1, *args), kwargs)
        if isinstance(arg1, tuple) and len(arg1) == 3 and len(args) < 2 and "dtype" not in kwargs:
            counts = np.diff(arg1[2])
            lines, places = np.repeat(np.arange(len(counts)), counts), np.array(arg1[1], int)
            values = np.array(inexact(arg1[0])[: len(lines)])
            indices = lines, places[: len(lines)]
            return _noted(matrix, values, *(indices if layout == "csr" else indices[::-1]))
        if isinstance(arg1, tuple) or not is_inexact_matrix(matrix):
            return matrix
        if isinstance(arg1, SPARSE):
            return noted_like(matrix, arg1.tocoo() if is_stand_in(arg1) else arg1)
        if not needs_derivative(DENSE_WAY):
            return matrix
        entries = np.array(arg1, example(matrix)[1], ndmin=2)  # even one that is zero may vary
        return _noted(matrix, entries.ravel(), *np.indices(entries.shape).reshape(2, -1))


for _format in ("coo", "csr", "csc"):
    _declare_format(getattr(scipy.sparse, f"{_format}_matrix"), _format)
    _declare_format(getattr(scipy.sparse, f"{_format}_array"), _format)


def _declare_diagonals(maker: Any) -> None:
    @implements(maker)
    def make(diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None) -> Any:
        matrix = real_object(
            maker, (diagonals,), {"offsets": offsets, "shape": shape, "format": format}
        )
        bands = [(diagonals, offsets)] if np.ndim(offsets) == 0 else zip(diagonals, offsets)
        triplets, (m, n) = None, matrix.shape
        for band, offset in bands:
            if not is_constant(band):
                steps = np.arange(min(m + min(offset, 0), n - max(offset, 0)))
                values = np.broadcast_to(np.ravel(inexact(band))[: len(steps)], steps.shape)
                more = [values.copy(), steps - min(offset, 0), steps + max(offset, 0)]
                triplets = more if triplets is None else _joined(triplets, more)
        return matrix if triplets is None else _noted(matrix, *triplets)


for _maker in ("diags", "diags_array"):
    _declare_diagonals(getattr(scipy.sparse, _maker))


def _declare_conversion(name: str) -> None:
    @method(SPARSE, name)
    def convert(matrix: Any) -> Any:
        result = real_method(matrix, name)
        return result if variation(matrix) is None else _noted(result, *variation(matrix))


for _name in ("tocsr", "tocsc", "tocoo"):
    _declare_conversion(_name)


@portable
def tidy_sparse(matrix: Any, name: str) -> None:
    getattr(matrix, name)()


def _declare_tidying(name: str) -> None:
    @method(SPARSE, name, native=True)
    def tidy(matrix: Any) -> None:
        """It changes how the matrix is stored but no entry, so the triplets still hold."""
        args = [callbacks.passed(calls.call(frozen, [matrix])), name]
        # A second time does no harm, so a run that is repeated does it again.
        ops.callback(tidy_sparse, args, types=[], effect=Effect.OPAQUE, only_checks=True)


for _name in ("eliminate_zeros", "sum_duplicates", "sort_indices"):
    _declare_tidying(_name)


@getter(SPARSE, "T")
@method(SPARSE)
def transpose(matrix: Any) -> Any:
    result, moving = real_method(matrix, "transpose"), variation(matrix)
    return result if moving is None else _noted(result, moving[0], moving[2], moving[1])


@method(SPARSE)
def toarray(matrix: Any) -> Any:
    dense, moving = real_method(frozen(matrix), "toarray"), variation(matrix)
    if moving is None or dense.dtype.kind not in "fc":
        return dense
    change = np.zeros_like(dense)
    np.add.at(change, (moving[1], moving[2]), moving[0] - constant(moving[0]))
    return dense + change


def scaled(result: Any, matrix: Any, factor: Any) -> Any:
    if is_constant(factor) and variation(matrix) is None:
        return result
    values, rows, columns = triplets_of(matrix)
    return _noted(result, factor * values, rows, columns)


@method(SPARSE, "__neg__")
def negative(matrix: Any) -> Any:
    return scaled(real_method(matrix, "__neg__"), matrix, -1)


@method(SPARSE, "__truediv__")
def divide(matrix: Any, other: Any) -> Any:
    result = real_method(matrix, "__truediv__", other)
    return scaled(result, matrix, np.divide(1.0, other)) if np.isscalar(other) else result


def _either_varies(left: Any, right: Any) -> Any:
    return isinstance(right, SPARSE) and not (variation(left) is None and variation(right) is None)


def _declare_sum(name: str, sign: int) -> None:
    @method(SPARSE, name)
    def combine(matrix: Any, other: Any) -> Any:
        if isinstance(other, np.ndarray) and other.ndim and needs_derivative(DENSE_WAY):
            return matrix.todense() + sign * other
        result = real_method(matrix, name, other)
        if not _either_varies(matrix, other):
            return result
        values, rows, columns = triplets_of(other)
        return _noted(result, *_joined(triplets_of(matrix), (sign * values, rows, columns)))


_declare_sum("__add__", 1)
_declare_sum("__sub__", -1)


@portable
def matching_pairs(left: Any, right: Any) -> Any:
    """Every pair of positions at which two arrays of indices are equal."""
    order = np.argsort(right, kind="stable")
    starts, stops = (np.searchsorted(right[order], left, side) for side in ("left", "right"))
    first = np.repeat(np.arange(len(left)), stops - starts)
    within = np.arange(len(first)) - np.searchsorted(first, first)
    return first.astype(np.int64), order[starts[first] + within].astype(np.int64)


def _matches(left: Any, right: Any) -> Any:
    return host(matching_pairs, (left, right), like=[_INDICES, _INDICES])


def sparse_by_sparse(left: Any, right: Any) -> Any:
    result = real_method(left, "__matmul__", right)
    if not _either_varies(left, right):
        return result
    (a, rows, inner), (b, outer, columns) = triplets_of(left), triplets_of(right)
    p, q = _matches(inner, outer)
    return _noted(result, a[p] * b[q], rows[p], columns[q])


def _selects_lines(key: Any) -> Any:
    """Whether a key picks whole rows and columns, as slices, one vector or `np.ix_` do."""
    ranks = [-1 if isinstance(part, slice) else np.ndim(part) for part in key]
    if ranks == [2, 2]:
        return all(is_constant(n) and n == 1 for n in (np.shape(key[0])[1], np.shape(key[1])[0]))
    return ranks in ([-1, -1], [-1, 1], [1, -1])


@method(SPARSE, "__getitem__")
def select(matrix: Any, key: Any) -> Any:
    result, moving = real_method(matrix, "__getitem__", key), variation(matrix)
    parts = key if isinstance(key, tuple) else (key, slice(None))
    if moving is not None and not isinstance(result, SPARSE) and np.ndim(result) == 0:
        (values, rows, columns), (m, n) = triplets_of(matrix), matrix.shape
        return np.sum(values[(rows == parts[0] % m) & (columns == parts[1] % n)])
    if moving is None or not _selects_lines(parts):
        return result
    values, rows, columns = moving
    kept, rows = _matches(rows, np.arange(matrix.shape[0])[parts[0]].ravel())
    again, columns = _matches(columns[kept], np.arange(matrix.shape[1])[parts[1]].ravel())
    return _noted(result, values[kept[again]], rows[again], columns)
