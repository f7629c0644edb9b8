"""Sparse matrices that are put together from blocks, from a dense array, or entry by entry."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import scipy.sparse

from srcad.library.numpy.inspection import inexact
from srcad.library.scipy.sparse_entries import (
    DENSE_WAY,
    SPARSE,
    _joined,
    _matches,
    _noted,
    example,
    format_of,
    is_inexact_matrix,
    made,
    noted_like,
    real_method,
    settled,
    triplets_of,
    variation,
)
from srcad.library.scipy.sparse_sharing import loan
from srcad.library.scipy.standins import real_object
from srcad.library.tools import (
    UnsupportedError,
    implements,
    intrinsic,
    is_constant,
    method,
    needs_derivative,
    refuse,
)
from srcad.library.tools.interpreter import callbacks, registry


def _varying(block: Any) -> Any:
    if isinstance(block, SPARSE):
        return variation(block)
    if block is None or not needs_derivative(DENSE_WAY):
        return None
    return variation(scipy.sparse.coo_array(np.atleast_2d(block)))


def _shape(block: Any) -> Any:
    return (1, *block.shape)[-2:] if isinstance(block, SPARSE) else np.atleast_2d(block).shape


def _real(block: Any) -> Any:
    """Blocks that are being edited, as SciPy's own."""
    if isinstance(block, (list, tuple)):
        return [_real(one) for one in block]
    return settled(block)


def _placed(result: Any, placings: Any) -> Any:
    """`placings` has each block, with the row and the column at which it starts."""
    movings, triplets = [_varying(block) for block, _, _ in placings], None
    if all(moving is None for moving in movings):
        return made(result)
    for moving, (block, row, column) in zip(movings, placings):
        moving = _beside_varying(block) if moving is None else moving
        if moving is not None:
            more = [moving[0], moving[1] + row, moving[2] + column]
            triplets = more if triplets is None else _joined(triplets, more)
    return made(result, triplets)


def _beside_varying(block: Any) -> Any:
    """Once a matrix has triplets, no derivative passes any other way, so each block needs some."""
    if isinstance(block, SPARSE):  # these are empty, but refused if the block has a derivative
        return [part[:0] for part in triplets_of(block)] if example(block)[1].kind in "fc" else None
    if is_constant(block):
        return None
    entries = inexact(np.atleast_2d(block))
    return entries.flatten(), *np.indices(entries.shape).reshape(2, -1)


def _grid(rows: Any) -> Any:
    def starts(lines: Any, axis: int) -> Any:
        found = [0]
        for line in lines:
            extents = [_shape(block)[axis] for block in line if block is not None]
            found.append(found[-1] + (extents[0] if extents else 0))
        return found

    tops, lefts = starts(rows, 0), starts(list(zip(*rows)), 1)
    return [(b, tops[i], lefts[j]) for i, row in enumerate(rows) for j, b in enumerate(row)]


def _along_diagonal(blocks: Any) -> Any:
    placings, row, column = [], 0, 0
    for block in blocks:
        placings.append((block, row, column))
        row, column = row + _shape(block)[0], column + _shape(block)[1]
    return placings


def _declare_joining(maker: Any, place: Any) -> None:
    @implements(maker)
    def join(blocks: Any, *args: Any, **options: Any) -> Any:
        blocks = _real(blocks)
        result = real_object(maker, (blocks, *args), options)
        is_listed = isinstance(blocks, list) and is_inexact_matrix(result)
        return _placed(result, place(blocks)) if is_listed else result


_declare_joining(scipy.sparse.bmat, _grid)
_declare_joining(scipy.sparse.block_array, _grid)
_declare_joining(scipy.sparse.hstack, lambda blocks: _grid([blocks]))
_declare_joining(scipy.sparse.vstack, lambda blocks: _grid([[block] for block in blocks]))
_declare_joining(scipy.sparse.block_diag, _along_diagonal)


def _declare_triangle(maker: Any, keeps: Any) -> None:
    @implements(maker)
    def triangle(A: Any, k: Any = 0, format: Any = None) -> Any:
        result, moving = real_object(maker, (A, k, format), {}), _varying(_real(A))
        if moving is None:
            return result
        is_kept = keeps(moving[2] - moving[1], k)
        return _noted(result, *[part[is_kept] for part in moving])


_declare_triangle(scipy.sparse.tril, operator.le)
_declare_triangle(scipy.sparse.triu, operator.ge)


@implements(scipy.sparse.spdiags)
def spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: Any = None) -> Any:
    result = real_object(scipy.sparse.spdiags, (data, diags, m, n, format), {})
    if not needs_derivative(DENSE_WAY):
        return result
    bands, (height, width) = np.atleast_2d(inexact(data)), result.shape
    columns = np.indices(bands.shape)[1]
    rows = columns - np.atleast_1d(diags)[:, None]
    is_inside = (rows >= 0) & (rows < height) & (columns < width)
    moving = bands[is_inside], rows[is_inside], columns[is_inside]
    return made(result, moving, None, loan(data, False))


def _declare_copy(name: str) -> None:
    @method(SPARSE, name)
    def duplicate(matrix: Any, *args: Any, **options: Any) -> Any:
        result = real_method(matrix, name, *args, **options)
        is_copied = name == "copy" or options.get("copy", name == "astype")
        return noted_like(result, matrix, not is_copied and format_of(result) == format_of(matrix))


for _name in ("copy", "astype", "asformat", "todia", "tobsr"):
    _declare_copy(_name)


@method(SPARSE)
def todense(matrix: Any) -> Any:
    if variation(matrix) is None:
        return real_method(matrix, "todense")
    dense = matrix.toarray()
    return np.asmatrix(dense) if isinstance(matrix, scipy.sparse.spmatrix) else dense


@method(SPARSE)
def multiply(matrix: Any, other: Any) -> Any:
    other = settled(other)
    result = real_method(matrix, "multiply", other)
    if not needs_derivative(DENSE_WAY):
        return result
    values, rows, columns = triplets_of(matrix)
    if result.shape != matrix.shape or isinstance(other, SPARSE) and other.shape != matrix.shape:
        raise UnsupportedError("cannot differentiate a product that stretches a sparse factor")
    if not isinstance(other, SPARSE):
        factors = np.broadcast_to(np.asarray(other), matrix.shape)[rows, columns]
        return _noted(result, values * factors, rows, columns)
    (factors, i, j), width = triplets_of(other), matrix.shape[1]
    p, q = _matches(rows * width + columns, i * width + j)
    return _noted(result, values[p] * factors[q], rows[p], columns[p])


_SHARING_OR_CHANGING = tuple(
    "data rows getrowview resize setdiag update pop popitem clear setdefault".split()
)


class Editable:
    """A `lil` or a `dok` matrix that is given differentiated entries. A dense array holds them."""

    _kind: Any

    def __init__(self, entries: Any, may_vary: Any) -> None:
        self._entries, self._may_vary, self.shape = entries, may_vary, entries.shape

    def _real(self) -> Any:
        rows, columns = np.nonzero(self._may_vary)
        real = real_object(self._kind, (self._entries,), {})
        return _noted(real, self._entries[rows, columns], rows, columns)

    def __getitem__(self, key: Any) -> Any:
        is_entry = isinstance(key, tuple) and all(isinstance(k, (int, np.integer)) for k in key)
        return self._entries[key] if is_entry else self._real()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        value = _real(value)
        value = value.toarray() if isinstance(value, SPARSE) else np.asarray(value)
        shape = np.shape(self._may_vary[key])
        self._entries[key] = value.reshape(-1) if len(shape) == 1 and value.ndim == 2 else value
        self._may_vary[key] = True

    def copy(self) -> Any:
        return _editable(self._kind)(self._entries.copy(), self._may_vary.copy())

    def __getattr__(self, name: str) -> Any:
        if name in _SHARING_OR_CHANGING:
            refuse(f"cannot follow `{name}` of this sparse matrix", "Assign to its entries.")
        if name == f"to{self._kind.__name__[:3]}":
            return lambda copy=False: self.copy() if copy else self
        return getattr(self._real(), name)

    def _updated(self, total: Any) -> Any:
        """`+=` changes a `lil` matrix in place, and replaces a `dok` one."""
        if not self._kind.__name__.startswith("lil"):
            return total
        if not isinstance(total, SPARSE):
            self[:, :] = total
            return self
        self._entries[...] = total.toarray()
        self._may_vary[...] = self._entries != 0
        if (moving := variation(total)) is not None:
            self._may_vary[moving[1], moving[2]] = True
        return self

    def __iadd__(self, other: Any) -> Any:
        return self._updated(self._real() + _real(other))

    def __isub__(self, other: Any) -> Any:
        return self._updated(self._real() - _real(other))

    def __reduce__(self) -> Any:
        return self._kind, (self._entries,)


def _operator(function: Any, is_reflected: bool) -> Any:
    if is_reflected:
        return lambda self, other: function(_real(other), self._real())
    return lambda self, *other: function(self._real(), *_real(other))


def _refuse_in_place(self: Any, other: Any) -> Any:
    refuse("cannot follow this change in place of a sparse matrix", "Assign the result instead.")


_OPERATORS: dict[str, Any] = {"__imul__": _refuse_in_place, "__itruediv__": _refuse_in_place}
_OPERATORS |= {"__array_ufunc__": None, "__len__": _operator(len, False)}
_OPERATORS |= {"__bool__": _operator(bool, False), "__iter__": _operator(iter, False)}
for _stem in ("neg", "abs", "pow", "eq", "ne", "lt", "le", "gt", "ge", "contains"):
    _OPERATORS[f"__{_stem}__"] = _operator(getattr(operator, _stem), False)
for _stem in ("add", "sub", "mul", "matmul", "truediv"):
    _OPERATORS[f"__{_stem}__"] = _operator(getattr(operator, _stem), False)
    _OPERATORS[f"__r{_stem}__"] = _operator(getattr(operator, _stem), True)
_EDITABLE: dict[type, type] = {}


@intrinsic()
def _editable(kind: type) -> type:
    return _EDITABLE[kind]


def _for_editing(kind: Any, matrix: Any, moving: Any) -> Any:
    if not is_inexact_matrix(matrix):
        return matrix
    entries = matrix.toarray().copy()
    may_vary = entries != 0
    if moving is not None:
        may_vary[moving[1], moving[2]] = True
    return _editable(kind)(entries, may_vary)


_EDITING = "entries that are written to a sparse matrix"


def _declare_editable(kind: Any) -> None:
    _EDITABLE[kind] = type(kind.__name__, (Editable,), {**_OPERATORS, "_kind": kind})
    registry.STAND_INS[_EDITABLE[kind]] = kind

    @implements(kind)
    def make(arg1: Any, *args: Any, **options: Any) -> Any:
        matrix = real_object(kind, (arg1, *args), options)
        if not needs_derivative(_EDITING):
            return matrix
        moving = None if isinstance(arg1, tuple) else _varying(_real(arg1))
        return _for_editing(kind, matrix if moving is None else _noted(matrix, *moving), moving)


def _declare_conversion(name: str) -> None:
    @method(SPARSE, name)
    def convert(matrix: Any) -> Any:
        result, moving = real_method(matrix, name), variation(matrix)
        if not needs_derivative(_EDITING):
            return result
        result = result if moving is None else _noted(result, *moving)
        return _for_editing(type(result), result, moving)


for _layout in ("lil", "dok"):
    _declare_editable(getattr(scipy.sparse, f"{_layout}_matrix"))
    _declare_editable(getattr(scipy.sparse, f"{_layout}_array"))
    _declare_conversion(f"to{_layout}")


@method(SPARSE, "__setitem__", native=True)
def set_entries(matrix: Any, key: Any, value: Any) -> None:
    needs_derivative(_EDITING)
    callbacks.call_back(operator.setitem, [matrix, key, value], {})
