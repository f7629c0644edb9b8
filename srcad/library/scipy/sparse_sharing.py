"""A sparse matrix may hold the very arrays that it was made from, and so see later writes to them.

A *loan* is `(array, original, is_followed)`: an array that the matrix may hold, a copy from the
time when it was made, and whether its triplets see writes to that array.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.scipy.sparse_storage import SPARSE, notes_on, objects_stay_as_made
from srcad.library.tools import UnsupportedError, intrinsic, method, portable
from srcad.library.tools.interpreter import callbacks, trace
from srcad.library.tools.ir import Effect, Value, builder, ops
from srcad.library.tools.semantics import result_types
from srcad.library.tools.values import Host, is_array

_ARRAYS = ("data", "indices", "indptr", "row", "col", "offsets")


def loan(array: Any, is_followed: bool) -> Any:
    return [(array, array.copy(), is_followed)] if isinstance(array, np.ndarray) else []


@intrinsic()
def loans_of(matrix: Any) -> Any:
    return notes_on(matrix).loans


@portable
def sparse_as_it_is(matrix: Any, is_steady: bool, loans: Any) -> Any:
    if is_steady:
        return matrix
    held = [part for part in vars(matrix).values() if isinstance(part, np.ndarray)]
    held += getattr(matrix, "coords", ())
    for array, original, is_followed in loans:
        is_held = any(np.may_share_memory(array, part) for part in held)
        if is_held != is_followed and not np.array_equal(array, original, equal_nan=True):
            raise UnsupportedError(
                "cannot follow a write to an array that a sparse matrix was made from. "
                "Make the matrix after the write, or from a copy"
            )
    return matrix.copy()


def as_it_is(matrix: Value) -> Value:
    """The matrix, safe from later writes, which the reverse sweep would otherwise see."""
    loans = notes_on(matrix).loans
    if not loans:
        return matrix
    op = ops.callback(sparse_as_it_is, [matrix, objects_stay_as_made(), loans])
    op.derived = True
    return op.result


@method(SPARSE, "any attribute", native=True)
def attribute(matrix: Any, name: str) -> Any:
    """An array comes as a copy, so a write to it would be lost."""
    found = callbacks.call_back(getattr, [matrix, name], {}, effect=Effect.PURE)
    if name in _ARRAYS and is_array(found):
        ops.detached(found, ops.copy(found), f"`.{name}` of a sparse matrix")
    return found


@method(SPARSE, "set attribute", native=True)
def assign(matrix: Any, name: str, value: Any) -> None:
    """`matrix.data *= 2` hands the copy back."""
    block = builder.cursor.block
    block.ops[:] = [op for op in block.ops if not (op.is_a(ops.Detached) and op.args[0] is value)]
    callbacks.call_back(setattr, [matrix, name, value], {})


@intrinsic()
def replaced(matrix: Any, result: Any) -> None:
    """A new matrix takes the place of one that SciPy changes, which its other names would miss."""
    if matrix in trace.loop_of and matrix.op is None:  # the loop hands the new one on under it
        return
    if isinstance(matrix, Host) and (trace.loops or trace.conditions):  # a merge keeps it as it is
        return
    notes, replacement = notes_on(matrix), (result.op, tuple(trace.after_turn))
    trace.sparse_entries[matrix] = notes._replace(replacements=(*notes.replacements, replacement))


@intrinsic()
def is_the_callers(matrix: Any) -> bool:
    """Whether a change must reach the caller. A function that is differentiated has a copy."""
    return isinstance(matrix, Host) and result_types.DIFFERENTIATED not in trace.path
