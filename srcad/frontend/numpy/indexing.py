"""NumPy's indexing, in terms of views and of gathers and scatters over leading axes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np

from srcad import ops
from srcad.frontend.foreign import callbacks
from srcad.frontend.model.trace import refuse, trace
from srcad.frontend.model.values import Datum, is_array, is_list, is_numeric, plain
from srcad.frontend.numpy import arrays, identity, overlaps, stand_in_views
from srcad.frontend.python import calls
from srcad.ir.nodes import Value, as_value
from srcad.ir.types import INT
from srcad.ops.indexing import EVERYTHING

_INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean "
    "arrays are valid indices"
)


def basic_key(parts: Sequence[Datum]) -> list[Any]:
    key = []
    for part in parts:
        if isinstance(part, slice):
            bounds = [
                b if b is None else arrays.integer(b) for b in (part.start, part.stop, part.step)
            ]
            if bounds[2] is not None:
                ops.require(
                    ops.apply("not_equal", bounds[2], 0), ValueError, "slice step cannot be zero"
                )
            part = slice(*bounds)
        key.append(part)
    return key


def _parts(array: Value, key: Datum) -> list[Any]:
    """One part for each axis or new axis: None, a slice, an integer, or an array of them."""
    parts = [_part(callbacks.typed(part)) for part in (key if isinstance(key, tuple) else [key])]
    spans = [
        part.ndim if _is_mask(part) else part is not None and part is not ... for part in parts
    ]
    if sum(spans) > array.ndim:
        raise IndexError(
            f"too many indices for array: array is {array.ndim}-dimensional, but {sum(spans)} "
            "were indexed"
        )
    if sum(part is ... for part in parts) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    expanded: list[Any] = []
    for part in parts:
        axis = sum(earlier is not None and earlier is not ... for earlier in expanded)
        if part is ...:
            expanded += [EVERYTHING] * (array.ndim - sum(spans)) or [...]
        elif _is_mask(part):
            _check_mask(array, part, axis)
            expanded += ops.positions(part)
        else:
            expanded.append(part)
    return expanded


def _part(part: Datum) -> Any:
    if part is None or part is ...:
        return part
    if isinstance(part, slice):
        return basic_key([part])[0]
    if isinstance(part, str):
        raise IndexError(_INVALID)
    index = arrays.operand(arrays.integer(part) if arrays.is_index_object(part) else part)
    if (is_list(part) or isinstance(part, tuple)) and index.dims == (0,):
        index = ops.cast(index, INT.dtype)
    if index.dtype.kind not in "biu":
        trace.doubt_promotion()
        raise IndexError(_INVALID)
    if index.dtype.kind == "b" and not index.ndim:
        refuse("cannot index with a single boolean among other indices", "Use `if`.")
    return index if index.ndim else as_value(arrays.integer(index))


def _is_mask(part: Datum) -> TypeGuard[Value]:
    return isinstance(part, Value) and part.dtype.kind == "b"


def _check_mask(array: Value, mask: Value, first: int) -> None:
    for axis in range(mask.ndim):
        same = ops.apply("equal", ops.dim(mask, axis), ops.dim(array, first + axis))
        ops.require(same, IndexError, "boolean index did not match the shape of the indexed array")


@dataclasses.dataclass
class _Advanced:
    """A view with the indexed axes first, and where NumPy puts the axes of the indices."""

    view: Value
    indices: list[Value]
    order: list[int]  # the axes of the gathered array, in the order of NumPy's result


def _advanced(array: Value, parts: list[Any]) -> _Advanced | None:
    if not any(isinstance(part, Value) and part.ndim for part in parts):
        return None
    places = [k for k, part in enumerate(parts) if isinstance(part, Value)]
    adjacent = places[-1] - places[0] + 1 == len(places)
    parts = [part for part in parts if part is not ...]
    places = [k for k, part in enumerate(parts) if isinstance(part, Value)]
    view = ops.index(array, [EVERYTHING if isinstance(part, Value) else part for part in parts])
    others = [axis for axis in range(view.ndim) if axis not in places]
    rank = max(parts[k].ndim for k in places)
    order = list(range(rank, rank + len(others)))
    at = places[0] if adjacent else 0
    order[at:at] = range(rank)
    return _Advanced(ops.transpose(view, [*places, *others]), [parts[k] for k in places], order)


def _has_ellipsis(key: Datum) -> bool:
    return any(part is ... for part in (key if isinstance(key, tuple) else [key]))


def _has_array(key: Datum) -> bool:
    return any(is_array(p) or is_list(p) for p in (key if isinstance(key, tuple) else [key]))


def _without_lone_truth(array: Value, key: Datum) -> tuple[Value, Datum]:
    """A single boolean is a mask for a new axis of length 1."""
    if is_numeric(key) and not as_value(key).ndim and as_value(key).dtype.kind == "b":
        return ops.index(array, [None], True), ops.broadcast(arrays.strong(as_value(key)), [1])
    return array, key


def read(array: Value, key: Datum) -> Value:
    array, key = _without_lone_truth(array, key)
    parts = _parts(array, key)
    advanced = _advanced(array, parts)
    if advanced is None:
        view = ops.index(array, [part for part in parts if part is not ...], _has_ellipsis(key))
        if view.is_array and _has_array(key) and not trace.is_in_library():
            return ops.copy(view)  # it is advanced indexing, though the array has no axes
        return identity.owned(identity.as_another_object(view, array), array)
    return ops.transpose(ops.gather(advanced.view, advanced.indices), advanced.order)


def write(array: Value, key: Datum, value: Datum, add: bool = False) -> None:
    """`array[key] = value`; with `add`, what `np.add.at` does."""
    array, key = _without_lone_truth(array, key)
    stand_in_views.writing(array, lambda target: _write(target, key, value, add))


def _write(array: Value, key: Datum, value: Datum, add: bool) -> None:
    convert = arrays.as_array_of if _has_array(key) else arrays.as_entries
    source = ops.cast(convert(value, array.dtype), array.dtype)
    only = key[0] if isinstance(key, tuple) and len(key) == 1 else key
    only = _part(only) if is_list(only) and source.ndim else only
    if not add and _is_mask(only):
        overlaps.check_masked_assignment(array, only, source)
    if (
        not add
        and not source.ndim
        and is_numeric(key)
        and _is_mask(key)
        and 0 < key.ndim <= array.ndim
    ):
        _check_mask(array, key, 0)
        mask = ops.index(key, [*[EVERYTHING] * key.ndim, *[None] * (array.ndim - key.ndim)])
        return ops.store(array, [], ops.where(mask, source, array))
    parts = _parts(array, key)
    advanced = _advanced(array, parts)
    if advanced is None:
        basic = [plain(part) for part in parts if part is not ...]
        rank = array.ndim + sum(p is None for p in parts) - sum(isinstance(p, Value) for p in parts)
        if source.ndim > rank and (is_list(value) or isinstance(value, tuple)):
            raise ValueError("setting an array element with a sequence.")
        if not add and source.ndim == rank and overlaps.has_items_to_reread(array, value, rank):
            calls.call(overlaps.assign_in_turn, [ops.index(array, basic, True), value, source])
            return None
        overlaps.check_assignment(array, basic, source)
        return ops.store(array, basic, source, add)
    missing = len(advanced.order) - source.ndim
    if source.ndim and missing >= 0 and advanced.order != sorted(advanced.order):
        source = ops.transpose(
            ops.index(source, [None] * missing), np.argsort(advanced.order).tolist()
        )
    elif missing < 0 and advanced.order != sorted(advanced.order):
        refuse("the right side has more axes than the indexed array", "Drop its leading axes.")
    indices = advanced.indices
    if not add and _runs_in_fortran_order([source, *indices], len(advanced.order)):
        source, *indices = (_transposed(x) for x in (source, *indices))
    ops.scatter(advanced.view, indices, source, add)


def _transposed(x: Value) -> Value:
    return ops.transpose(x, range(x.ndim)[::-1]) if x.ndim else x


def _runs_in_fortran_order(operands: Sequence[Value], rank: int) -> bool:
    """NumPy follows their order in memory, which decides who wins where an index repeats."""
    whole = [operand for operand in operands if operand.ndim]
    if rank < 2 or not operands[0].ndim or any(x.ndim != rank or 1 in x.dims for x in whole):
        return False
    return all(identity.is_in_order(operand, "F") for operand in whole)
