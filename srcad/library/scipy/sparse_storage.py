"""The arrays that hold a sparse matrix, from which C multiplies by it without SciPy.

A *storage* is `(layout, is_flipped, is_made, shape, entries, first, second)`. The last two are the
layout's index arrays. If it is flipped, they and the shape describe the transpose.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from srcad.library.python.numbers import constant
from srcad.library.tools import UnsupportedError, intrinsic, is_sequential, portable
from srcad.library.tools.interpreter import lifting, trace
from srcad.library.tools.ir import BOOL, builder, ops
from srcad.library.tools.semantics import attributes
from srcad.library.tools.values import Choice, Host, is_object

SPARSE = scipy.sparse._base._spbase
_LAYOUTS = {
    getattr(scipy.sparse, f"{layout}_{kind}"): layout
    for layout in ("csr", "csc", "coo", "dia")
    for kind in ("array", "matrix")
}


class Replacement(NamedTuple):
    """A new matrix has taken the place of one that SciPy would have scaled."""

    reader: Any  # the matrix that this is a note on
    scaled: Any
    maker: Any  # the operation that makes the new one
    turns: Any  # of the loops around that
    is_sharer: bool  # as far as the compiler can tell. Where it can, it asks the run

    @property
    def reason(self) -> str:
        change = f"the change to this sparse matrix at {self.maker.position.label()}"
        return f"cannot follow {change}. Write `A = A * k` there"

    def require_apart(self, reader: Any) -> None:
        pair = [whole(reader), whole(self.scaled)]
        are_apart = ops.callback(sparse_are_apart, pair, types=[BOOL]).result
        ops.require(are_apart, UnsupportedError, self.reason)

    def check_use(self) -> None:
        is_emitted = any(self.maker in block.walk() for block in builder.cursor.open_blocks)
        # The other side of a branch comes no later. A loop keeps only its last try's operations.
        is_in_loop = list(map(id, self.turns)) != list(map(id, trace.after_turn[: len(self.turns)]))
        if not (is_emitted or is_in_loop) or _is_left_by_merge(self.reader):
            return
        if is_emitted and self.reader is not self.scaled:
            with builder.after(self.maker):
                self.require_apart(self.reader)
        elif self.is_sharer:
            ops.require(False, UnsupportedError, self.reason)


def whole(matrix: Any) -> Any:
    is_outside = isinstance(matrix, Host)
    return lifting.as_object(matrix.origin) if is_outside else ops.stop_gradient(matrix)


@portable
def sparse_are_apart(first: Any, second: Any) -> bool:
    entries: list[Any] = [
        one if type(one) is np.ndarray else getattr(one, "data", 0) for one in (first, second)
    ]
    are_arrays = all(isinstance(one, np.ndarray) for one in entries)
    return first is not second and not (are_arrays and np.may_share_memory(*entries))


class Notes(NamedTuple):
    """What the compiler knows of a matrix that the function makes."""

    triplets: Any = None
    storage: Any = None
    loans: Any = ()  # see `sparse_sharing`
    memo: Any = None  # a dict at run time, in which solves leave its factors
    replacements: tuple[Replacement, ...] = ()
    owner: Any = None  # another matrix, whose entries this one holds
    shown: Any = ()  # arrays that stand for its entries, behind the copies that `.data` has given
    is_unknown: bool = False  # the library has not made it, so its `owner` is only a guess

    def check_use(self) -> None:
        for replacement in self.replacements:
            replacement.check_use()

    def check_use_of(self, outsider: Host, matrix: Any) -> None:
        """Two from outside may hold the same entries. These notes are on `matrix`."""
        own = [one for one in self.replacements if one.is_sharer]
        is_other = isinstance(matrix, Host) and matrix is not outsider
        if own and is_other and isinstance(outsider.origin.example, SPARSE):
            own[0]._replace(scaled=matrix).require_apart(outsider)


def notes_on(matrix: Any) -> Notes:
    has_notes = is_object(matrix) or isinstance(matrix, Host)
    notes: Notes = trace.sparse_entries.get(matrix, Notes()) if has_notes else Notes()
    notes.check_use()
    for other, its in trace.sparse_entries.items() if isinstance(matrix, Host) else ():
        its.check_use_of(matrix, other)
    return notes


def _is_left_by_merge(matrix: Any) -> bool:
    """Whether this may be the path on which a variable still holds the matrix from outside."""
    variables = (v for held in trace.heap.values() if type(held) is dict for v in held.values())
    choices = (v for v in variables if isinstance(v, Choice))
    is_option = any(option is matrix for choice in choices for option in choice.options)
    return is_option and bool(trace.conditions or trace.loops)


@intrinsic()
def _outside_layout(matrix: Any) -> Any:
    """The layout of a matrix from outside the function, whose arrays can be inputs."""
    is_matrix = isinstance(matrix, Host) and getattr(matrix.origin.example, "ndim", 0) == 2
    return _LAYOUTS.get(attributes.class_of(matrix)) if is_matrix else None


@intrinsic()
def _noted_storage(matrix: Any) -> Any:
    return notes_on(matrix).storage


@intrinsic()
def stored_as(matrix: Any, storage: Any) -> Any:
    trace.sparse_entries[matrix] = notes_on(matrix)._replace(storage=storage)
    return matrix


@intrinsic()
def objects_stay_as_made() -> Any:
    return ops.target_in("steady objects")


def storage_of(matrix: Any) -> Any:
    layout = _outside_layout(matrix)
    if layout is None:
        return _noted_storage(matrix)
    if layout == "dia":
        return layout, False, False, matrix.shape, matrix.data, matrix.offsets, None
    if layout == "coo":
        return (layout, False, False, matrix.shape, matrix.data, *matrix.coords)
    shape = matrix.shape if layout == "csr" else matrix.shape[::-1]
    return "csr", layout == "csc", False, shape, matrix.data, matrix.indptr, matrix.indices


def from_triplets(values: Any, rows: Any, columns: Any, shape: Any) -> Any:
    """It raises what SciPy's constructor would, because nothing else may need that to run."""
    if shape is None:
        shape = int(np.max(rows, initial=-1)) + 1, int(np.max(columns, initial=-1)) + 1
        if is_sequential() and len(values) == 0:
            raise ValueError("cannot infer dimensions from zero sized index arrays")
    if is_sequential():
        if len(rows) != len(values) or len(columns) != len(values):
            raise ValueError("all index and data arrays must have the same length")
        if shape[0] < 0 or shape[1] < 0:
            raise ValueError("'shape' elements cannot be negative")
        if np.any((rows < 0) | (rows >= shape[0]) | (columns < 0) | (columns >= shape[1])):
            raise ValueError("an index is negative or exceeds matrix dimensions")
    return listed(constant(values), rows, columns, shape)


def listed(values: Any, rows: Any, columns: Any, shape: Any) -> Any:
    """Short, unsigned indices take less memory to read, and one comparison to check."""
    extents = int(shape[0]), int(shape[1])
    return "coo", False, True, extents, values, rows.astype(np.uint32), columns.astype(np.uint32)


def transposed(storage: Any) -> Any:
    return None if storage is None else (storage[0], not storage[1], True, *storage[3:])


def times(storage: Any, factor: Any) -> Any:
    layout, is_flipped, _, shape, entries, first, second = storage
    return layout, is_flipped, True, shape, entries * constant(factor), first, second


def is_usable(storage: Any, dtype: Any) -> Any:
    """The notes on a matrix that the function makes would miss a later change to it."""
    if storage is None or not is_sequential():
        return False
    return not storage[2] or (dtype.char in "fdFD" and objects_stay_as_made())


def product(storage: Any, x: Any, flipped: bool, dtype: Any) -> Any:
    layout, is_flipped, _, shape, entries, first, second = storage
    flipped = flipped != is_flipped
    rows, columns = shape[::-1] if flipped else shape
    if len(x) != columns:
        raise ValueError("matmul: dimension mismatch")
    result = np.zeros((rows, *x.shape[1:]), dtype)
    if layout == "coo":
        if first.dtype == np.uint32 and max(rows, columns) > 2**32:
            raise UnsupportedError("cannot compile a product with so long a sparse matrix")
        targets, sources = (second, first) if flipped else (first, second)
        for k in range(len(entries)):
            result[targets[k]] += entries[k] * x[sources[k]]
    elif layout == "dia":
        _add_diagonals(result, entries, first, x, flipped)
    else:
        _add_rows(result, entries, first, second, x, flipped)
    return result


def _add_rows(result: Any, entries: Any, starts: Any, places: Any, x: Any, flipped: bool) -> None:
    for line in range(len(starts) - 1):
        for k in range(starts[line], starts[line + 1]):
            if flipped:
                result[places[k]] += entries[k] * x[line]
            else:
                result[line] += entries[k] * x[places[k]]


def _add_diagonals(result: Any, entries: Any, offsets: Any, x: Any, flipped: bool) -> None:
    rows, columns = (len(x), len(result)) if flipped else (len(result), len(x))
    for k in range(len(offsets)):
        offset = int(offsets[k])
        for j in range(max(offset, 0), min(columns, rows + offset, entries.shape[1])):
            if flipped:
                result[j] += entries[k, j] * x[j - offset]
            else:
                result[j - offset] += entries[k, j] * x[j]
