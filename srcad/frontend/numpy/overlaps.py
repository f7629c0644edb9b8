"""The cases where NumPy's assignment does not act as if its right side were copied first.

Between overlapping vectors whose strides differ but point the same way, as in `a[::2] = a[:4]`,
NumPy copies entry by entry: backwards if the source starts first, and otherwise forwards. Where
that could read an entry that it has already replaced, the program checks that the two are apart.
Through a mask, NumPy always copies forwards. The arrays of a list are assigned one after another.
"""

from __future__ import annotations

import collections
import itertools
from typing import Any, NamedTuple

import numpy as np

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.frontend.model import flow
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import Datum, DynamicList, is_array, is_fixed_list
from srcad.frontend.numpy import arrays, identity
from srcad.frontend.python import attributes, calls, iteration
from srcad.ir import builder
from srcad.ir.nodes import Const, Value, as_value
from srcad.ir.types import Array
from srcad.ops.checks import as_if_distinct
from srcad.ops.indexing import sliced_axis

_REREADS = "this assignment reads entries that it has replaced. `.copy()` the right side"


def _behind_aliases(array: Value) -> Value:
    """The array of which it is a whole view, such as `x[:]`."""
    op = array.op
    if op is None or not op.is_a(ops.Index) or op.args[0].ndim != array.ndim:
        return array
    is_whole = all(isinstance(part, slice) and part == slice(None) for part in ops.key_of(op))
    return _behind_aliases(op.args[0]) if is_whole else array


def _key_within(array: Value, source: Value) -> list[Any] | None:
    """The key that takes the vector `source` from `array`."""
    op = _behind_aliases(source).op
    if source.ndim != 1 or op is None or not op.is_a(ops.Index):
        return None
    return ops.key_of(op) if _behind_aliases(op.args[0]) is _behind_aliases(array) else None


def check_masked_assignment(array: Value, mask: Value, source: Value) -> None:
    if mask.ndim != array.ndim:  # NumPy reads both first
        return
    if mask is not array and array.dtype == mask.dtype:
        _check_places(_check_mask_unchanged, array, mask, mask)
    if source.ndim > 1:
        raise TypeError("an assignment through a mask requires a 0 or 1-dimensional input")
    if source.ndim == 1:
        _check_places(_check_forward_copy, array, source, mask)


def _check_places(check: Any, array: Value, other: Value, *args: Value) -> None:
    """Call `check` with the places of `array` and of `other` in the memory that they share."""
    written, read = _views_down_to_root(array), _views_down_to_root(other)
    root = next((view for view in written if view in read), None)
    if root is not None:
        written_at, read_at = places_in(root, array), places_in(root, other)
        is_in_c_order = identity.is_contiguous(root, "C") is not False
        calls.call(check, [written_at, read_at, is_in_c_order, *args])
    elif may_share(array, other) or _may_come_round(read[-1]):
        if check is _check_mask_unchanged:
            ops.distinct(array, [other])
        else:
            _check_addresses(array, other, *args)


def _check_addresses(array: Value, source: Value, *mask: Value) -> None:
    """For memory that only a run can tell. Native code may give a matrix another order there."""
    axes: set[int | None] = {None}
    if array.ndim == 1:
        axes = {stride.axis for stride in _strides(array) | _strides(source)}
    in_any_order = len(axes) > 1 or None in axes
    flow.branch(
        ops.target_in("cuda") if mask else False,  # where the host cannot read the mask
        lambda: ops.distinct(array, [source]),
        lambda: as_if_distinct(array, source, *mask, in_any_order=in_any_order),
    )


def _views_down_to_root(array: Value) -> list[Value]:
    op = array.op
    if op is None or not op.is_a(ops.Index, ops.Transpose, ops.Reshape) or not op.is_view:
        return [array]
    is_copy = op.is_a(ops.Reshape) and op.args[0].ndim > 1
    if is_copy and identity.is_contiguous(op.args[0], "C") is False:
        return [array]
    return [array, *_views_down_to_root(op.args[0])]


def places_in(root: Value, array: Value) -> Value:
    """Where the entries of `array` are among those of `root`, of which it is a view."""
    places = ops.reshape(ops.arange(arrays.size(root)), ops.shape(root), view=False)
    views = _views_down_to_root(array)
    for view in reversed(views[: views.index(root)]):
        assert view.op is not None
        type_ = Array(places.dtype, view.dims)
        places = builder.emit(view.op.primitive, [places, *view.op.args[1:]], [type_]).result
    return places


def may_share(array: Datum, other: Datum) -> bool:
    """Whether `other`, or an array among its items, may be a view of the same memory."""
    if isinstance(other, tuple) or (is_fixed_list(other) and other.origin is None):
        return any(may_share(array, item) for item in iteration.unpack(other))
    return is_array(array) and is_array(other) and not _origins(array).isdisjoint(_origins(other))


def has_items_to_reread(array: Value, items: Datum, rank: int) -> bool:
    """Whether assigning a sequence with this many axes to `array` may change its later items."""
    if not rank or is_array(items):
        return False
    if isinstance(items, DynamicList) or attributes.class_of(items) is collections.deque:
        return rank > 1
    if not isinstance(items, tuple) and not (is_fixed_list(items) and items.origin is None):
        return False
    parts = iteration.unpack(items)
    is_nested = bool(parts) and has_items_to_reread(array, parts[0], rank - 1)
    return is_nested or may_share(array, tuple(parts[1:]))


def assign_in_turn(view: Any, items: Any, whole: Any) -> None:
    """In the subset. Only a sequence that has to be broadcast is made into an array first."""
    if whole.shape != view.shape:
        view[...] = whole
    else:
        for k, item in enumerate(items):
            view[k, ...] = item


def _origins(array: Value) -> set[Value]:
    """The arrays whose memory control flow may have handed on to it."""
    found: set[Value] = set()
    pending = [array]
    while pending:
        *_, root = views = _views_down_to_root(pending.pop())
        if root not in found:
            found.add(root)
            if any(view in trace.gapped or view in trace.shown for view in views):
                pending.append(identity.views_behind(views[0])[-1])
            pending += _handed_on(root)
    return found


def _handed_on(array: Value) -> list[Value]:
    """What control flow may make it. Inside a loop, only the first turn is known."""
    start = trace.loop_of[array][1][:1] if array in trace.loop_of else ()
    sources = (*identity.merged_from(array), *start)
    return [source for source in sources if is_array(source) and source.ndim == array.ndim]


def _may_come_round(source: Value) -> bool:
    """Whether an earlier turn of a loop, which is still to be read, may have left a view here."""
    return source in trace.loop_of and not trace.hints.is_final


def _check_forward_copy(places: Any, read: Any, is_dense: bool, mask: Any) -> None:
    """In the subset. Between dense vectors, each run of marked entries moves as a whole."""
    written = places[mask]
    count = len(written)
    if len(read) == count > 1:
        changed_in = np.full(max(written.max(), read.max()) + 1, count)
        changed_in[written] = np.where(written == read, count, np.arange(count))
        turns_ago = np.arange(count) - changed_in[read]
        is_in_run = (written - read == turns_ago) & (read[1] - read[0] == 1) & is_dense
        if np.any((turns_ago > 0) & ~is_in_run):
            raise UnsupportedError(_REREADS)


def _check_mask_unchanged(places: Any, read: Any, is_dense: bool, mask: Any) -> None:
    """In the subset. NumPy reads the mask as it goes."""
    turns = np.arange(mask.size).reshape(mask.shape)
    changed_in = np.full(max(places.max(initial=0), read.max(initial=0)) + 1, mask.size)
    changed_in[places[mask]] = turns[mask]
    if np.any(changed_in[read] < turns):
        raise UnsupportedError("this assignment changes its own mask. `.copy()` the mask")


def check_assignment(array: Value, key: list[Any], source: Value) -> None:
    source_key = _key_within(array, source)
    is_direct = source.op is not None and source.op.is_a(ops.Index) and source.op.args[0] is array
    if source_key is None or (array.ndim == 1 and not is_direct):
        return _check_any_views(array, key, source)
    padded = [*key, *[slice(None)] * (array.ndim - sum(part is not None for part in key))]
    written, read = _line(array, padded), _line(array, source_key)
    if written is None or read is None:
        return _check_any_views(array, key, source)
    if written[0] == read[0] or written[0][1] * read[0][1] < 0:
        return
    (written_stride, written_start), (read_stride, read_start) = written, read
    if written_stride[0] == read_stride[0]:
        axis = written_stride[0]
        backwards = read_start[axis] < written_start[axis]
        spreads = abs(written_stride[1]) > abs(read_stride[1])
        risky = ops.apply("not_equal", backwards, spreads) | (written_stride[1] < 0)
    elif array.ndim == 2:  # a row and a column, which meet at one entry
        row, column = (written, read) if written_stride[0] == 1 else (read, written)
        along_row, along_column = column[1][1] - row[1][1], row[1][0] - column[1][0]
        risky = (
            ops.apply("not_equal", along_row, along_column) & (along_row > 0) & (along_column > 0)
        )
    else:
        return _check_any_views(array, key, source)
    flow.branch(risky, lambda: ops.distinct(ops.index(array, padded), [source]), lambda: None)


def _check_any_views(array: Value, key: list[Any], source: Value) -> None:
    """The same for views of views, as in `a[:6][::2] = a[:3]`, and for what control flow picks."""
    if source.ndim != 1 or not may_share(array, source):
        return
    target = ops.index(array, key, True)
    if target.ndim != 1:
        return
    pairs = itertools.product(_strides(target), _strides(source))
    if not all(written.is_safe_with(read) for written, read in pairs):
        _check_places(_check_strided_copy, target, source)


class _Stride(NamedTuple):
    """How a vector runs through an array. An axis of None is not known."""

    root: Value
    axis: int | None
    step: int
    factors: tuple[Value, ...]  # of the step, which only a run knows

    def is_safe_with(self, other: _Stride) -> bool:
        if self.root is not other.root:
            return True
        if self.axis is None or (self.axis, self.factors) != (other.axis, other.factors):
            return False
        return self.step == other.step or self.step * other.step < 0


def _strides(vector: Value) -> set[_Stride]:
    found, seen, pending = set(), set(), [_Stride(vector, 0, 1, ())]
    while pending:
        stride = pending.pop()
        if stride in seen:
            continue
        seen.add(stride)
        if len(_views_down_to_root(stride.root)) > 1:
            pending.append(_in_base(stride))
        elif sources := _handed_on(stride.root):
            pending += [stride._replace(root=source) for source in sources]
        else:
            found.add(stride)
    return found


def _in_base(stride: _Stride) -> _Stride:
    view, axis, step, factors = stride
    op = view.op
    assert op is not None
    base = op.args[0]
    if axis is None or op.is_a(ops.Reshape):
        return _Stride(base, base.ndim - 1 if axis == view.ndim - 1 else None, step, factors)
    if op.is_a(ops.Transpose):
        return _Stride(base, op.as_a(ops.Transpose).axes[axis], step, factors)
    if [part for part in ops.key_of(op) if not isinstance(part, Value)][axis] is None:
        return _Stride(base, None, step, factors)
    axis, part = sliced_axis(op, axis)
    own = as_value(1 if part.step is None else part.step)
    if isinstance(own, Const):
        return _Stride(base, axis, step * own.value, factors)
    return _Stride(base, axis, step, (*factors, own))


def _check_strided_copy(written: Any, read: Any, is_in_c_order: Any) -> None:
    """In the subset. In another order, the places do not tell which way NumPy copies."""
    count = len(written)
    if len(read) == count > 1 and (written[1] - written[0]) * (read[1] - read[0]) > 0:
        turns, rest = np.divmod(read - written[0], written[1] - written[0])
        is_written = (rest == 0) & (turns >= 0) & (turns < count)
        turns = np.where(is_written, turns, np.arange(count))
        turns_ago = np.where(read[turns] == read, 0, np.arange(count) - turns)
        is_backwards = (read.min() < written.min()) == (written[0] < written[1])
        rereads = turns_ago < 0 if is_backwards else turns_ago > 0
        if np.any(rereads if is_in_c_order else turns_ago != 0):
            raise UnsupportedError(_REREADS)


def _line(array: Value, key: list[Any]) -> tuple[tuple[int, int], list[Value]] | None:
    """For a key with one slice of known step: its axis and step, and where it starts."""
    slices = [(axis, part) for axis, part in enumerate(key) if isinstance(part, slice)]
    if len(slices) != 1 or len(key) != array.ndim:
        return None
    axis, part = slices[0]
    step = as_value(1 if part.step is None else part.step)
    if not isinstance(step, Const):
        return None
    start = [as_value(part.start or 0) if k == axis else as_value(p) for k, p in enumerate(key)]
    wrapped = [ops.where(at < 0, at + ops.dim(array, k), at) for k, at in enumerate(start)]
    return (axis, step.value), wrapped
