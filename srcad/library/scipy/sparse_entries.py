"""Sparse matrices whose entries are differentiated.

SciPy makes every matrix, and values come from that real object or from its `sparse_storage`. Beside
one that is made from run-time numbers, the compiler notes triplets (values, rows, columns) that
vary as it does, and derivatives pass through those. Any operation that keeps no such note is
refused if it needs one.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import scipy.sparse

from srcad.library.numpy.inspection import inexact
from srcad.library.python.numbers import constant
from srcad.library.scipy import sparse_sharing, sparse_storage
from srcad.library.scipy.sparse_sharing import loan, loans_of, replaced, sharing
from srcad.library.scipy.sparse_storage import SPARSE as SPARSE
from srcad.library.scipy.sparse_storage import Notes, notes_on, storage_of, stored_as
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
    reads_object,
)
from srcad.library.tools.interpreter import callbacks, trace
from srcad.library.tools.ir import Const, Effect, Value, ops
from srcad.library.tools.semantics import attributes, iteration
from srcad.library.tools.values import Bound, Method, is_object

DENSE_WAY = "dense operands of sparse matrices"
_INDICES = ((None,), np.int64)


@intrinsic()
def real_method(matrix: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    return callbacks.typed(callbacks.call_back(Bound(Method(name), (matrix,)), args, kwargs))


@intrinsic()
def _skippable(result: Any, source: Any = None) -> Any:
    """The calls that lead from `source` to `result` need not run just for what they might raise."""
    value = result
    while isinstance(value, Value) and value is not source and value.op is not None:
        if not value.op.is_a(ops.Callback) or value.op.effect is not Effect.PURE:
            break
        value.op.derived = True
        value = next((arg for arg in value.op.args if is_object(arg) and arg.op), None)
    return result


@intrinsic()
def _from_triplets(kind: Any, values: Any, rows: Any, columns: Any, shape: Any) -> Any:
    """Its class and dtype are known, so no run has to stop and report them."""
    if is_object(values):  # as on a path where a variable is still None
        raise ValueError("scipy.sparse does not support dtype object")
    args, named = [(values, (rows, columns))], {"shape": callbacks.passed(shape)}
    op = ops.callback(kind, args, named, refusal=callbacks.refusal_for(kind))
    op.derived = True  # `sparse_storage` has the checks
    trace.examples[op.result] = kind(np.eye(2, dtype=values.dtype))
    return op.result


@intrinsic()
def _with_sound_example(matrix: Any) -> Any:
    """SciPy does not check a trial's made-up indices, and a later trial could crash on them."""
    if is_object(matrix) and not isinstance(matrix, Const):
        tried = trace.examples[matrix]
        if tried.format in ("csr", "csc") and tried.ndim == 2:
            trace.examples[matrix] = type(tried)(tried.shape, dtype=tried.dtype)
    return matrix


@intrinsic()
def _varying(matrix: Any, moving: Any, loans: Any) -> Any:
    matrix = callbacks.typed(matrix)
    if issubclass(attributes.class_of(matrix), SPARSE):
        triplets = None if moving is None else tuple(iteration.unpack(moving))
        loans = tuple(iteration.unpack(loans))
        trace.sparse_entries[matrix] = Notes(triplets, None, loans, _memo(matrix))
    return matrix


@portable
def new_sparse_memo(matrix: Any) -> Any:
    return {}


def _memo(matrix: Any) -> Any:
    """A loop that saved the factors of each turn could run out of memory."""
    if trace.loops:
        return None
    op = ops.callback(new_sparse_memo, [ops.stop_gradient(matrix)])
    op.derived = True
    return op.result


@intrinsic()
def memo_of(matrix: Any) -> Any:
    return notes_on(matrix).memo


def made(matrix: Any, moving: Any = None, storage: Any = None, loans: Any = ()) -> Any:
    """Takes notes on a new matrix. Without a `storage`, one call lists its entries if need be."""
    matrix = _varying(matrix, moving, loans)
    if not isinstance(matrix, SPARSE) or example(matrix)[0] != 2:
        return matrix
    if storage is None:
        dtype = np.result_type(example(matrix)[1], np.float32)
        like = [((None,), dtype), _INDICES, _INDICES]
        fixed = frozen(matrix)
        shape = host(sparse_shape, (fixed,), like=[((), np.int64)] * 2)
        values, rows, columns = host(sparse_triplets, (fixed, dtype), like=like)
        _skippable(shape[0], fixed)
        _skippable(values, fixed)
        storage = sparse_storage.listed(values, rows, columns, shape)
    return stored_as(matrix, storage)


def _noted(matrix: Any, values: Any, rows: Any, columns: Any) -> Any:
    return made(matrix, (values, rows, columns))


@intrinsic()
def variation(matrix: Any) -> Any:
    return notes_on(matrix).triplets


@intrinsic()
def frozen(matrix: Any) -> Any:
    """The matrix with no derivative, if its triplets stand in for that."""
    if not is_object(matrix):
        return matrix
    result = sparse_sharing.as_it_is(matrix) if loans_of(matrix) else matrix
    return _without_derivative(result, matrix)


@intrinsic()
def kept(matrix: Any) -> Any:
    """`frozen`, for a matrix that the reverse sweep reads too."""
    if not sparse_sharing.may_be_read_later(matrix):
        return frozen(matrix)
    return _without_derivative(sparse_sharing.as_it_is(matrix), matrix)


def _without_derivative(result: Value, matrix: Any) -> Value:
    result = result if variation(matrix) is None else ops.stop_gradient(result)
    if is_object(matrix):
        trace.examples[result] = trace.examples[matrix]
    else:
        attributes.get(matrix, "dtype")  # a guard, since the example tells it from here on
        trace.examples[result] = matrix.origin.example
    return result


@intrinsic()
def example(matrix: Any) -> Any:
    """The number of axes and the dtype."""
    if is_object(matrix):
        return trace.examples[matrix].ndim, trace.examples[matrix].dtype
    return matrix.origin.example.ndim, attributes.get(matrix, "dtype")


@reads_object
@portable
def sparse_triplets(matrix: Any, dtype: Any) -> Any:
    if matrix.format == "dia":  # a product reads its stored zeros, which `tocoo` would drop
        columns = np.indices(matrix.data.shape, np.int64)[1]
        rows = columns - matrix.offsets[:, None]
        is_inside = (rows >= 0) & (rows < matrix.shape[0]) & (columns < matrix.shape[1])
        values = matrix.data[is_inside].astype(dtype, casting="safe")
        return values, rows[is_inside], columns[is_inside]
    listed = matrix.tocoo()
    values = listed.data.astype(dtype, casting="safe")
    return values, listed.row.astype(np.int64), listed.col.astype(np.int64)


@portable
def sparse_shape(matrix: Any) -> Any:
    return tuple(map(np.int64, matrix.shape))


def _joined(first: Any, second: Any) -> Any:
    return [np.concatenate(pair) for pair in zip(first, second)]


def settled(matrix: Any) -> Any:
    """SciPy's own matrix, for one that is being edited."""
    return matrix._real() if is_stand_in(matrix) and isinstance(matrix, SPARSE) else matrix


def _change(values: Any) -> Any:
    """Zero, with the derivatives of `values`."""
    return np.where(np.isfinite(values), values - constant(values), 0)


def triplets_of(matrix: Any) -> Any:
    """Triplets that add up to the matrix, in value and in every derivative."""
    dtype, moving = np.result_type(example(matrix)[1], np.float32), variation(matrix)
    like = [((None,), dtype), _INDICES, _INDICES]
    fixed = host(sparse_triplets, (frozen(matrix), dtype), like=like)
    if moving is None:
        return fixed
    return _joined(fixed, (_change(moving[0]), moving[1], moving[2]))


def is_inexact_matrix(matrix: Any) -> Any:
    ndim, dtype = example(matrix)
    return ndim == 2 and dtype.kind in "fc"


def noted_like(copy: Any, matrix: Any, may_share: bool = False) -> Any:
    if example(copy)[1].kind != example(matrix)[1].kind:
        return made(copy)
    return _converted(copy, matrix, may_share)


def _keeps_floats(options: Any) -> Any:
    return np.dtype(options.get("dtype")).kind in "fc"


def _is_shape(shape: Any) -> Any:
    if not isinstance(shape, (tuple, list)):
        return shape is None
    return len(shape) == 2 and all(isinstance(n, (int, np.integer)) for n in shape)


def _converted(result: Any, matrix: Any, may_share: bool, storage: Any = None) -> Any:
    """Takes notes on the same matrix in some format."""
    moving, loans = variation(matrix), loans_of(matrix)
    if may_share and example(result)[1] == example(matrix)[1]:
        return sharing(made(result, moving, storage, loans), matrix)
    if not loans:
        return made(result, moving, storage)
    return made(result, moving and (moving[0].copy(), moving[1], moving[2]), storage)


@intrinsic()
def format_of(matrix: Any) -> Any:
    return (trace.examples[matrix] if is_object(matrix) else matrix.origin.example).format


def _assembled(kind: Any, layout: str, data: Any, places: Any, args: Any, kwargs: Any) -> Any:
    values, loans = np.asarray(data, kwargs.get("dtype")), []
    rows, columns = np.asarray(places[0]), np.asarray(places[1])
    if layout == "coo" and not kwargs.get("copy"):
        loans = loan(values, True) + loan(places[0], False) + loan(places[1], False)
    else:
        values, rows, columns = values.copy(), rows.copy(), columns.copy()
    moving = inexact(values), rows.astype(int), columns.astype(int)
    shape = args[0] if args else kwargs.get("shape")
    are_vectors = (values.ndim, rows.ndim, columns.ndim) == (1, 1, 1)
    are_plain = values.dtype.char in "fdFDl" and rows.dtype.kind + columns.dtype.kind == "ii"
    has_options = len(args) + len(kwargs) > int(shape is not None) + int("dtype" in kwargs)
    if are_vectors and are_plain and not has_options and _is_shape(shape):
        matrix = _from_triplets(kind, values, rows, columns, shape)
        return made(matrix, moving, sparse_storage.from_triplets(*moving, shape), loans)
    return made(real_object(kind, ((values, (rows, columns)), *args), kwargs), moving, None, loans)


def _declare_format(kind: Any, layout: str) -> None:
    @implements(kind)
    def make(arg1: Any, *args: Any, **kwargs: Any) -> Any:
        listed = isinstance(arg1, tuple) and len(arg1) == 2 and isinstance(arg1[1], (tuple, list))
        if listed and len(arg1[1]) == 2 and len(args) < 2 and _keeps_floats(kwargs):
            return _assembled(kind, layout, arg1[0], arg1[1], args, kwargs)
        matrix = _with_sound_example(real_object(kind, (arg1, *args), kwargs))
        if isinstance(arg1, tuple) and len(arg1) == 3 and len(args) < 2 and "dtype" not in kwargs:
            counts = np.diff(arg1[2])
            lines, places = np.repeat(np.arange(len(counts)), counts), np.array(arg1[1], int)
            values, loans = inexact(arg1[0])[: len(lines)], []
            if kwargs.get("copy"):
                values = values.copy()
            else:
                loans = loan(arg1[0], True) + loan(arg1[1], False) + loan(arg1[2], False)
                matrix = sparse_sharing.unshared_if_unsorted(matrix)
            indices = lines, places[: len(lines)]
            moving = values, *(indices if layout == "csr" else indices[::-1])
            return made(matrix, moving, None, loans)
        if isinstance(arg1, tuple) or not is_inexact_matrix(matrix):
            return matrix
        if isinstance(arg1, SPARSE):
            source = arg1.tocoo() if is_stand_in(arg1) else arg1
            holders = ("coo", "csr", "csc") if layout == "coo" else (layout,)
            return noted_like(
                matrix, source, format_of(source) in holders and not kwargs.get("copy")
            )
        if not needs_derivative(DENSE_WAY):
            return made(matrix)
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
        return made(matrix, triplets)


for _maker in ("diags", "diags_array"):
    _declare_diagonals(getattr(scipy.sparse, _maker))


def _declare_conversion(name: str) -> None:
    @method(SPARSE, name)
    def convert(matrix: Any) -> Any:
        result, storage = real_method(matrix, name), storage_of(matrix)
        is_own = storage is not None and storage[2] and storage[0] == "coo"
        is_own = is_own and example(matrix)[1].char in "fdFDil"  # repeated truths do not add up
        is_own = is_own and format_of(matrix) != "dia"  # its stored zeros are dropped
        result, is_itself = _skippable(result, matrix), name == f"to{format_of(matrix)}"
        return _converted(result, matrix, is_itself, storage if is_own else None)


for _name in ("tocsr", "tocsc", "tocoo"):
    _declare_conversion(_name)


def _declare_tidying(name: str) -> None:
    @method(SPARSE, name, native=True)
    def tidy(matrix: Any) -> None:
        """It changes how the matrix is stored but no entry, so the triplets still hold."""
        is_noted = variation(matrix) is not None
        held = callbacks.passed(ops.stop_gradient(matrix) if is_noted else matrix)
        args = [held, name, bool(loans_of(matrix))]
        # A second time does no harm, so a run that is repeated does it again.
        ops.callback(
            sparse_sharing.tidy_sparse, args, types=[], effect=Effect.OPAQUE, only_checks=True
        )


for _name in ("eliminate_zeros", "sum_duplicates", "sort_indices"):
    _declare_tidying(_name)


@getter(SPARSE, "T")
@method(SPARSE)
def transpose(matrix: Any) -> Any:
    result, moving = real_method(matrix, "transpose"), variation(matrix)
    moving = None if moving is None else (moving[0], moving[2], moving[1])
    storage = sparse_storage.transposed(storage_of(matrix))
    result = made(_skippable(result, matrix), moving, storage, loans_of(matrix))
    return result if format_of(matrix) in ("dia", "lil", "dok") else sharing(result, matrix)


@method(SPARSE)
def toarray(matrix: Any) -> Any:
    dense, moving = real_method(frozen(matrix), "toarray"), variation(matrix)
    if moving is None or dense.dtype.kind not in "fc":
        return dense
    change = np.zeros_like(dense)
    np.add.at(change, (moving[1], moving[2]), _change(moving[0]))
    return dense + change


def scaled(result: Any, matrix: Any, factor: Any) -> Any:
    storage = storage_of(matrix) if example(matrix)[1].char in "dD" else None
    storage = None if storage is None else sparse_storage.times(storage, factor)
    result = result if storage is None else _skippable(result, matrix)
    if is_constant(factor) and variation(matrix) is None:
        return made(result, None, storage)
    values, rows, columns = variation(matrix) if is_constant(factor) else triplets_of(matrix)
    return made(result, (factor * values, rows, columns), storage)


@method(SPARSE, "__neg__")
def negative(matrix: Any) -> Any:
    return scaled(real_method(matrix, "__neg__"), matrix, -1)


@method(SPARSE, "__truediv__")
def divide(matrix: Any, other: Any) -> Any:
    result = real_method(matrix, "__truediv__", other)
    is_number: bool = np.isscalar(other)
    if is_number:
        return scaled(result, matrix, 1.0 / other)
    is_dense = type(other) is np.ndarray and isinstance(result, SPARSE)
    if not (is_dense and needs_derivative(DENSE_WAY)):
        return result
    values, rows, columns = triplets_of(matrix)
    divisors = np.broadcast_to(other, matrix.shape)[rows, columns]
    return _noted(result, values / divisors, rows, columns)


def _declare_update(name: str, operation: Any) -> None:
    @method(SPARSE, name)
    def update(matrix: Any, other: Any) -> Any:
        is_number = np.isscalar(other)
        if not is_number:
            return NotImplemented
        if sparse_sharing.is_the_callers(matrix):
            real_method(matrix, name, other)
            return matrix
        for array, _, is_followed in loans_of(matrix):
            if is_followed and array.dtype.kind in "fc":
                array *= other if operation is operator.mul else 1.0 / other
                sparse_sharing.outdate_entries(matrix)
                return matrix
        result, dtype = operation(matrix, other), example(matrix)[1]
        if example(result)[1] != dtype and format_of(matrix) not in ("lil", "dok"):
            nothing = np.zeros(0, dtype)
            nothing *= operation(1, other)  # raises unless the product fits
            result = result.astype(dtype)
        replaced(matrix, result)
        return result


_declare_update("__imul__", operator.mul)
_declare_update("__itruediv__", operator.truediv)


def either_varies(left: Any, right: Any) -> Any:
    return isinstance(right, SPARSE) and not (variation(left) is None and variation(right) is None)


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
    right = settled(right)
    result = real_method(left, "__matmul__", right)
    if not either_varies(left, right):
        return made(result)
    (a, rows, inner), (b, outer, columns) = triplets_of(left), triplets_of(right)
    p, q = _matches(inner, outer)
    return _noted(result, a[p] * b[q], rows[p], columns[q])


def _selects_lines(key: Any, result: Any) -> Any:
    """Whether a key picks whole rows and columns, as slices, one vector or `np.ix_` do."""
    ranks = [-1 if isinstance(part, slice) else np.ndim(part) for part in key]
    if ranks == [2, 2]:
        return all(is_constant(n) and n == 1 for n in (np.shape(key[0])[1], np.shape(key[1])[0]))
    if ranks in ([0, -1], [-1, 0]):
        return example(result)[0] == 2
    return ranks in ([-1, -1], [-1, 1], [1, -1])


@method(SPARSE, "__getitem__")
def select(matrix: Any, key: Any) -> Any:
    result, moving = real_method(matrix, "__getitem__", key), variation(matrix)
    parts = key if isinstance(key, tuple) else (key, slice(None))
    if moving is not None and not isinstance(result, SPARSE) and np.ndim(result) == 0:
        (values, rows, columns), (m, n) = triplets_of(matrix), matrix.shape
        return np.sum(values[(rows == parts[0] % m) & (columns == parts[1] % n)])
    if moving is None or not _selects_lines(parts, result):
        return result
    values, rows, columns = moving
    kept, rows = _matches(rows, np.arange(matrix.shape[0])[parts[0]].ravel())
    again, columns = _matches(columns[kept], np.arange(matrix.shape[1])[parts[1]].ravel())
    return _noted(result, values[kept[again]], rows[again], columns)
