"""A sparse matrix may hold the very arrays that it was made from, and so see later writes to them.

A *loan* is `(array, original, is_followed)`: an array that the matrix may hold, a copy from the
time when it was made, and whether its triplets see writes to that array.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from srcad.library.scipy.sparse_storage import (
    SPARSE,
    Notes,
    Replacement,
    notes_on,
    objects_stay_as_made,
    sparse_are_apart,
    whole,
)
from srcad.library.tools import UnsupportedError, getter, intrinsic, method, portable, reads_object
from srcad.library.tools.interpreter import Restart, callbacks, lifting, reach, specialising, trace
from srcad.library.tools.ir import BOOL, Array, Const, Effect, Value, builder, ops
from srcad.library.tools.semantics import identity, result_types
from srcad.library.tools.values import Host, is_array, is_object

_ARRAYS = ("data", "indices", "indptr", "row", "col", "offsets")
_STRUCTURE = ("shape", "ndim", "nnz", "size", "dtype", "format", *_ARRAYS[1:])
_REPLACES_OUTSIDE = ("a matrix from outside is replaced",)


def loan(array: Any, is_followed: bool) -> Any:
    return [(array, array.copy(), is_followed)] if isinstance(array, np.ndarray) else []


@intrinsic()
def loans_of(matrix: Any) -> Any:
    return notes_on(matrix).loans


@portable
def sparse_arrays(matrix: Any) -> Any:
    held = matrix.tocsr() if matrix.format in ("lil", "dok") else matrix
    arrays = [part for part in vars(held).values() if isinstance(part, np.ndarray)]
    return [*arrays, *getattr(held, "coords", ())]


@reads_object
@portable
def sparse_as_it_is(matrix: Any, is_steady: bool, loans: Any, kept: Any) -> Any:
    """A copy. The last one, which is `kept`, serves again until the matrix changes."""
    if is_steady:
        return matrix
    held = sparse_arrays(matrix)
    for array, original, is_followed in loans:
        is_held = any(np.may_share_memory(array, part) for part in held)
        if is_held != is_followed and not np.array_equal(array, original, equal_nan=True):
            raise UnsupportedError(
                "cannot follow a write to an array that a sparse matrix was made from. "
                "Make the matrix after the write, or from a copy"
            )
    last = kept.get("copy")
    is_alike = type(last) is type(matrix) and last.shape == matrix.shape
    is_alike = is_alike and last.dtype == matrix.dtype
    if not (is_alike and all(map(np.array_equal, sparse_arrays(last), held))):
        last = kept["copy"] = matrix.copy()
    return last


sparse_as_it_is.is_snapshot = True  # type: ignore[attr-defined]


def as_it_is(matrix: Any) -> Value:
    """The matrix, safe from later changes, which the reverse sweep would otherwise see."""
    is_steady = ops.target_in("steady inputs" if isinstance(matrix, Host) else "steady objects")
    given = [callbacks.passed(matrix), is_steady, notes_on(matrix).loans, Const({})]
    op = ops.callback(sparse_as_it_is, given)
    op.derived = True
    return op.result


def may_be_read_later(matrix: Any) -> bool:
    is_matrix = isinstance(matrix, Host) or is_object(matrix)
    return is_matrix and (result_types.DIFFERENTIATED in trace.path or bool(loans_of(matrix)))


@portable
def sparse_unshared(matrix: Any, is_steady: bool) -> Any:
    return matrix.copy() if is_steady and not matrix.has_canonical_format else matrix


@intrinsic()
def unshared_if_unsorted(matrix: Any) -> Any:
    """Many of SciPy's calls sort a matrix in place, and with it an array that a sweep may read."""
    result = ops.callback(
        sparse_unshared, [matrix, objects_stay_as_made()], refusal=matrix.op.primitive.refusal
    ).result
    trace.examples[result] = trace.examples[matrix]
    return result


@portable
def tidy_sparse(matrix: Any, name: str, has_loans: bool) -> None:
    """The arrays that it was made from stay as they are, since a sweep may read them."""
    tidied = matrix.copy() if has_loans else matrix
    getattr(tidied, name)()
    if has_loans and not all(map(np.array_equal, sparse_arrays(tidied), sparse_arrays(matrix))):
        vars(matrix).update(vars(tidied))


@intrinsic()
def sharing(result: Any, matrix: Any) -> Any:
    """Notes that `result` holds the entries of `matrix`."""
    if is_object(result) or isinstance(result, Host):
        trace.sparse_entries[result] = notes_on(result)._replace(owner=_owner(matrix))
    return result


def _owner(matrix: Any) -> Any:
    """The matrix whose entries it holds. Where the library has no notes, one that it may hold."""
    if matrix in trace.sparse_entries:
        owner = trace.sparse_entries[matrix].owner
        return matrix if owner is None else owner
    source = next((one for one in _sources(matrix) if _is_sparse(one)), None)
    return matrix if source is None else _owner(source)


def _sources(value: Any) -> Iterator[Any]:
    """The objects and arrays from which calls into Python have made it, the nearest first."""
    if value in trace.loop_of and value.op is None:
        given = [trace.loop_of[value][1][0]]
    elif is_object(value) and value.op is not None:
        given = value.op.args if value.op.is_a(ops.Callback) else identity.merged_from(value)[::-1]
    else:
        given = []
    for one in given:
        yield _as_host(one)
    for one in filter(is_object, given):
        yield from () if _is_sparse(one) else _sources(one)


def _as_host(value: Any) -> Any:
    steps = (step for step, whole in trace.passed_whole.items() if whole is value)
    step = next((step for step in steps if isinstance(step.example, SPARSE)), None)
    return value if step is None else lifting.lift(step)


def _is_sparse(value: Any) -> bool:
    if isinstance(value, Host):
        return isinstance(value.origin.example, SPARSE)
    return is_object(value) and isinstance(trace.examples.get(value), SPARSE)


@portable
def sparse_entries_of(matrix: Any) -> Any:
    return matrix.data.copy()


def _copied_entries(matrix: Any, like: Any) -> Value:
    """A write to the very array would count as one to all that opaque code can reach."""
    types, refusal = [Array(like.dtype, (None,) * like.ndim)], callbacks.refusal_for(getattr)
    return ops.callback(
        sparse_entries_of, [callbacks.passed(matrix)], {}, types, refusal=refusal
    ).result


@portable
def refill_sparse(matrix: Any, entries: Any) -> None:
    matrix.data[...] = entries


def _is_copy_from(matrix: Any, value: Any) -> bool:
    maker = value.op if is_array(value) else None
    return maker is not None and ops.callee(maker) is sparse_entries_of and maker.args[1] is matrix


@method(SPARSE, "any attribute", native=True)
def attribute(matrix: Any, name: str) -> Any:
    """An array comes as a copy, so a write to it would be lost."""
    if name in _STRUCTURE and _notes(matrix).replacements:  # no scaling has changed these
        example, matrix = trace.examples[matrix], whole(matrix)
        trace.examples[matrix] = example
    like = getattr(trace.examples.get(matrix), "data", None) if name == "data" else None
    has_numbers = isinstance(like, np.ndarray) and like.dtype.kind in "fc"
    if has_numbers and trace.offer(("entries as a copy", builder.cursor.position)):
        found = _copied_entries(matrix, like)
    else:
        found = callbacks.call_back(getattr, [matrix, name], {}, effect=Effect.PURE)
    if name in _ARRAYS and is_array(found):
        base = ops.copy(found)
        ops.detached(found, base, f"`.{name}` of a sparse matrix")
        if name == "data" and not trace.is_in_library():
            _note_shown(matrix, base)
    return found


def _note_shown(matrix: Any, base: Value) -> None:
    notes = _notes(matrix)
    trace.sparse_entries[matrix] = notes._replace(shown=(*notes.shown, base))


def _notes(matrix: Any) -> Notes:
    owner = _owner(matrix)
    unknown = Notes(owner=None if owner is matrix else owner, is_unknown=True)
    notes: Notes = trace.sparse_entries.get(matrix, unknown)
    return notes


@getter(SPARSE, "data")
@intrinsic()
def entries(matrix: Any) -> Any:
    if not (isinstance(matrix, Host) and hasattr(matrix.origin.example, "data")):
        return attribute(matrix, "data")
    notes_on(matrix)  # it may have been replaced
    found = lifting.lift(lifting.attribute(matrix.origin, "data"))
    if trace.is_in_library() or not is_array(found):
        return found
    if not trace.hints.observed.setdefault(_REPLACES_OUTSIDE, False):
        return found
    found, base = ops.copy(found), ops.copy(found)
    ops.detached(found, base, "`.data` of a sparse matrix")
    _note_shown(matrix, base)
    return found


@method(SPARSE, "__copy__", native=True)
def shallow_copy(matrix: Any) -> Any:
    """A run that is repeated makes it again, so that it shares the entries of that run."""
    return callbacks.call_back(copy.copy, [matrix], {}, effect=Effect.PURE)


@method(SPARSE, "set attribute", native=True)
def assign(matrix: Any, name: str, value: Any) -> None:
    """`matrix.data *= 2` hands the copy back."""
    block = builder.cursor.block
    block.ops[:] = [op for op in block.ops if not (op.is_a(ops.Detached) and op.args[0] is value)]
    if name == "data" and _is_copy_from(matrix, value):
        refusal = callbacks.refusal_for(setattr)
        callbacks.call_back(refill_sparse, [matrix, ops.copy(value)], {}, refusal)
    else:
        callbacks.call_back(setattr, [matrix, name, value], {})


def _matrices(matrix: Any) -> list[Any]:
    """All that there are so far, and the objects whose class no run has told yet."""
    known = dict.fromkeys((matrix, _owner(matrix), *trace.sparse_entries, *trace.examples))
    ops_so_far = (op for block in builder.cursor.open_blocks for op in block.ops)
    makers = [op for op in ops_so_far if op.regions or op.effect is Effect.OPAQUE]
    objects = [one for op in makers for one in op.results if is_object(one)]
    return [*filter(_is_sparse, known), *(one for one in objects if one not in trace.examples)]


def _sharers(matrix: Any) -> list[Any]:
    """The matrices that are likely to hold the same entries, itself among them."""
    return [one for one in _matrices(matrix) if _owner(one) is _owner(matrix)]


def _outdate_held_arrays(owner: Any) -> None:
    """One that it was made from must not be read again, once a run has shown that it is held."""
    notes = _notes(owner)
    given = _sources(owner) if notes.is_unknown else (array for array, _, _ in notes.loans)
    for array in [one for one in given if is_array(one) and one.dtype.kind in "fc"]:
        with builder.after(owner.op):
            are_apart = ops.callback(sparse_are_apart, [whole(owner), array], types=[BOOL]).result
            if check := specialising.assumption():
                check(are_apart)
                continue
            if array.op is None:
                reason = "cannot scale a sparse matrix in place that holds an array from outside"
                ops.require(are_apart, UnsupportedError, f"{reason}. Write `A = A * k`")
                continue
            base = ops.copy(array)
            ops.detached(array, base, "a sparse matrix")
        ops.store(base, [], ops.cast(0, base.dtype))


def _require_not_kept(matrix: Any) -> None:
    """Opaque code that has been given the matrix must not hold it still."""
    blocks = builder.cursor.open_blocks
    calls = filter(reach.is_watched, (op for block in blocks for op in block.walk()))
    for call in [op for op in calls if matrix in op.args[1:]]:
        others = [one for one in call.args if is_object(one) and one is not matrix]
        roots = [one for one in others if one.op is None or one.op.block in blocks]
        is_kept = ops.callback(_leads_to, [roots, matrix], types=[BOOL]).result
        reason = "cannot scale a sparse matrix in place that opaque code has kept"
        ops.require(
            ops.apply("logical_not", is_kept), UnsupportedError, f"{reason}. Write `A = A * k`"
        )


def _leads_to(roots: list[object], matrix: Any) -> bool:
    return reach.Reach(roots).surely_includes(matrix)


@intrinsic()
def is_the_callers(matrix: Any) -> bool:
    """Whether a change must reach the caller. A function that is differentiated has a copy."""
    return isinstance(_owner(matrix), Host) and result_types.DIFFERENTIATED not in trace.path


@intrinsic()
def replaced(matrix: Any, result: Any) -> None:
    """A new matrix takes the place of one that SciPy changes, which its other names would miss.

    Writing the entries would not do: a run that is repeated gets objects back from the journal.
    """
    if is_object(owner := _owner(matrix)) and owner.op is not None:
        _outdate_held_arrays(owner)
    if is_object(matrix):
        _require_not_kept(matrix)
    if matrix in trace.loop_of and matrix.op is None:  # the loop hands the new one on under it
        return outdate_entries(matrix)
    if isinstance(matrix, Host) and trace.conditions and (check := specialising.assumption()):
        return check(False)  # its other names are right as long as no run comes here
    if isinstance(_owner(matrix), Host) and trace.hints.observed.get(_REPLACES_OUTSIDE) is False:
        trace.hints.observed[_REPLACES_OUTSIDE] = True
        raise Restart
    sharers = _sharers(matrix)
    for one in _matrices(matrix):
        is_for_a_sweep = is_object(one) and one.op is not None and ops.is_snapshot(one.op)
        if one is not result and not is_for_a_sweep:
            notes = _notes(one)
            replacement = Replacement(one, matrix, result.op, (*trace.after_turn,), one in sharers)
            replacements = *notes.replacements, replacement
            trace.sparse_entries[one] = notes._replace(replacements=replacements)
    outdate_entries(matrix)
    if is_object(matrix) and matrix.op is not None and matrix.op.block is builder.cursor.block:
        identity.rebind(matrix, result)


@intrinsic()
def outdate_entries(matrix: Any) -> None:
    """The copies that `.data` has given must not be read again."""
    for base in (base for one in _sharers(matrix) for base in _notes(one).shown):
        if any(base.op in block.ops for block in builder.cursor.open_blocks):
            ops.store(base, [], ops.cast(0, base.dtype))
