"""Settles what the front end left open about which arrays share memory."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from srcad import ops
from srcad.analysis.layout import Layouts
from srcad.analysis.storage import Storage, root
from srcad.errors import UnsupportedError
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, free_values, is_const, substitute, walk
from srcad.ir.primitive import Aliasing, Effect
from srcad.ir.types import OBJECT, ListOf
from srcad.ops.calls import reached_arrays, sees_order
from srcad.ops.indexing import EVERYTHING, sliced_axis
from srcad.passes.copies import pinned_classes


def protect_outer_arrays(block: Block, variables: Sequence[Value]) -> None:
    """Make the block write to copies of outer arrays. `variables` are such copies already."""
    storage = Storage.of(block)
    outer = [value for value in free_values(block.ops, block.results) if value.is_array]
    written = [value for value in outer if _is_assigned(value, storage)]
    changed = [v.op.args[0] for v in variables if v.op and _is_assigned(v, storage)]
    reached = {arg for op in storage.start for arg in reached_arrays(op)}
    for value in reached.intersection(written):
        raise UnsupportedError(
            "the function writes to a captured array, and also calls opaque code that may read it",
            "Write to a copy made inside the function.",
            _first_write(value, (), storage).position,
        )
    for value in free_values(block.ops):
        if isinstance(value.type, ListOf) and storage.is_written(value):
            raise UnsupportedError(
                "a function that is being differentiated changes a list of its caller's",
                "Build a new list and return it.",
                storage.writers(value)[0].position,
            )
    copying = [variable.op for variable in variables if variable.op]
    readers = [op.args[0] for op in copying]
    others = free_values([op for op in block.ops if op not in copying], block.results)
    readers += [value for value in others if value not in variables]
    with builder.building() as prologue:
        for value in dict.fromkeys([*written, *changed]):
            rest = list(readers)
            rest.remove(value)
            with builder.stamped(_first_write(value, variables, storage).position, False):
                ops.distinct(value, [other for other in rest if other.is_array])
        copies = {value: ops.copy(value, "K") for value in written}
    for value, copy in copies.items():
        copy.name = value.name
    substitute(block.ops, copies)
    block.results = [copies.get(value, value) for value in block.results]
    block.insert(0, prologue.ops)


def _is_assigned(value: Value, storage: Storage) -> bool:
    """Opaque code that merely could reach a captured array writes the real one, if at all."""
    writers = storage.writers(value) if value.is_array else []
    return any(
        not op.is_a(ops.Callback) or (value in op.args and value not in reached_arrays(op))
        for op in writers
    )


def _first_write(value: Value, variables: Sequence[Value], storage: Storage) -> Op:
    copies = [copy for copy in variables if copy.op and copy.op.args[0] is value]
    return next(op for array in (value, *copies) for op in storage.writers(array))


def settle_views(block: Block) -> None:
    """Decide each reshape as NumPy would, wherever a write could tell a view from a copy."""
    _skip_whole_views(block)
    open_ops = [op for op in block.walk() if op.is_a(ops.Detached) or _is_unsettled(op)]
    shown = [
        root(arg) for op in filter(sees_order, block.walk()) for arg in op.args if arg.is_array
    ]
    if not (open_ops or shown):
        return
    storage, layouts = Storage(block.ops, block.results, is_wary=False), Layouts(block)
    relaid: dict[Value, Sequence[int]] = {}
    for array in shown:
        is_fresh = array.op is not None and array.op.aliasing is Aliasing.NONE
        if is_fresh and not layouts.is_c_order(array) and (order := layouts.order(array)):
            relaid[array] = order
    copied = []
    held = [arg for op in filter(_may_hold_operands, storage.start) for arg in op.args]
    pinned = pinned_classes(block, storage) | set(map(storage.find, held))
    for op in open_ops:
        if op.is_a(ops.Detached):
            _check_detached(op, storage)
        elif not storage.written_while_live(op.result, op.args[0]):
            op.primitive = dataclasses.replace(op.as_a(ops.Reshape), view=False)
            if storage.find(op.result) in pinned or storage.passes_through_list(op.result):
                _hand_out(op, layouts)
        else:
            op.primitive = dataclasses.replace(op.as_a(ops.Reshape), view=True)
            if not _reshapes_in_place(op, layouts, relaid):
                copied.append(op)
    for op in copied:
        _copy_operand(op, layouts)
    for array, axes in relaid.items():
        _lay_out(array, axes, block)
    for holder in {op.block for op in open_ops if op.is_a(ops.Detached) and op.block}:
        holder.ops = [op for op in holder.ops if not op.is_a(ops.Detached)]


def pin_layouts(block: Block) -> None:
    """NumPy lays out a result like its operands, and the passes may have replaced those.

    What is reshaped in place must stay C-ordered, or the reshape would be a copy.
    """
    reshapes = [op for op in block.walk() if op.is_a(ops.Reshape) and op.as_a(ops.Reshape).view]
    if not reshapes:
        return
    storage, layouts = Storage.of(block), Layouts(block)
    reshaped = {storage.find(op.result) for op in reshapes}
    made = [op for op in storage.start if op.aliasing is Aliasing.NONE and not op.regions]
    for array in [value for op in made for value in op.results if value.is_array]:
        if storage.find(array) in reshaped and not layouts.of(array).is_c_contiguous(array):
            _lay_out(array, range(array.ndim), block)


def _skip_whole_views(block: Block) -> None:
    """`x[:]` is another object than `x` only to the front end."""
    bases: dict[Value, Value] = {}
    for op in block.walk():
        if op.is_a(ops.Index) and _shows_the_same(op):
            bases[op.result] = bases.get(op.args[0], op.args[0])
    if bases:
        substitute(block.ops, bases)


def _shows_the_same(op: Op) -> bool:
    is_whole = all(part == slice(None) for part in ops.key_of(op))
    return is_whole and op.result.ndim > 0 and op.result.type == op.args[0].type


def _may_hold_operands(op: Op) -> bool:
    """Whether it makes or raises an object."""
    return op.effect is Effect.RAISES or any(result.type == OBJECT for result in op.results)


def _is_unsettled(op: Op) -> bool:
    return isinstance(op.primitive, ops.Reshape) and op.primitive.view is None


def _check_detached(op: Op, storage: Storage) -> None:
    copy, base = op.args
    refusal = UnsupportedError(
        f"cannot follow a write through the view that {op.as_a(ops.Detached).what} gives",
        "Write through indices instead, or `.copy()` the view if you need only its values.",
        op.position,
    )
    at_risk = {
        copy: storage.overwritten_after(copy, op),
        base: storage.written_while_live(copy, base),
    }
    for array in filter(at_risk.get, at_risk):
        writers = [w for w in storage.writers(array) if _may_follow(w, op, storage)]
        assert op.block is not None
        later = set(walk(op.block.ops[op.block.ops.index(op) :]))
        optional = {inner for branch in later if branch.is_a(ops.Branch) for inner in branch.walk()}
        telling = [w for w in writers if not _spares_or_is_opaque(w, array)]
        if storage.flows(copy) or not optional.issuperset(telling):
            raise refusal
        for write in telling:  # only a run that gets here is refused
            with builder.before(write):
                ops.require(False, UnsupportedError, f"{refusal.reason}. {refusal.way_out}")
        for call in [w for w in writers if w in later and w.is_a(ops.Callback)]:
            _require_unchanged(array, call, f"{refusal.reason}. {refusal.way_out}")


def _may_follow(later: Op, op: Op, storage: Storage) -> bool:
    shared = set(storage.ancestors(later)) & set(storage.ancestors(op))
    return storage.start[later] > storage.start[op] or any(o.is_a(ops.Loop) for o in shared)


def _spares_or_is_opaque(writer: Op, array: Value) -> bool:
    """Whether it is opaque code, or writes to an allocation that is plainly another."""
    if writer.is_a(ops.Callback):
        return True
    roots = [root(value) for value in (array, *writer.primitive.written(writer))]
    are_fresh = all(value.op is not None and value.op.aliasing is Aliasing.NONE for value in roots)
    return are_fresh and roots[0] not in roots[1:]


def _require_unchanged(array: Value, call: Op, message: str) -> None:
    """Opaque code seldom writes to what it is given, so the run checks that it has not."""
    with builder.before(call):
        before = ops.copy(array)
    with builder.after(call):
        is_nan = ops.apply("isnan", array) & ops.apply("isnan", before)
        same = ops.apply("equal", array, before) | is_nan
        everywhere = ops.reduce("all", same, range(same.ndim)) if same.ndim else same
        ops.require(everywhere, UnsupportedError, message)


def _reshapes_in_place(op: Op, layouts: Layouts, relaid: dict[Value, Sequence[int]]) -> bool:
    source = op.args[0]
    base, order = root(source), layouts.order(source)
    if order is not None and layouts.is_c_order(source):
        base_order = layouts.order(base)
        if base_order is not None and layouts.is_c_order(base):
            return True
        if base_order is not None and base.op is not None and not base.op.regions:
            relaid[base] = base_order
            return True
    elif _flattens_another_order(op, layouts) or _ravels_gaps(op, layouts):
        return False
    raise UnsupportedError(
        "cannot tell whether this reshape is a view or a copy, and a later write would show it",
        "Reshape an `np.ascontiguousarray` that you keep writing to, or `.copy()` the result.",
        op.position,
    )


def _flattens_another_order(op: Op, layouts: Layouts) -> bool:
    source = op.args[0]
    is_dense = layouts.order(source) is not None
    return is_dense and op.result.ndim == 1 and not layouts.is_c_order(source)


def _ravels_gaps(op: Op, layouts: Layouts) -> bool:
    """Whether it ravels an argument with gaps, or a part of an array that has some as a rule."""
    source = op.args[0]
    ravels = op.as_a(ops.Reshape).ravels  # `reshape` still views gaps that are evenly spaced
    if op.result.ndim != 1:
        return False
    if source.op is None or not source.op.is_a(ops.Index):
        return ravels and source.is_specialised and not source.order
    base, key = source.op.args[0], ops.key_of(source.op)
    if all(n == 1 for n in source.dims) or not layouts.is_c_order(base):
        return False
    axis, part = sliced_axis(source.op, _first_long_axis(source))
    inner = [part for part in key if part is not None][axis + 1 :]
    if not ravels and not _cuts_rows(source, [part, *inner]):
        return False
    if _steps(part):
        return layouts.of(base).is_dense
    return any(part != EVERYTHING and n != 1 for part, n in zip(inner, base.dims[axis + 1 :]))


def _cuts_rows(part: Value, key: Sequence[object]) -> bool:
    """Whether it has several rows, each of adjacent entries, so that no stride reaches all."""
    is_stepless = all(isinstance(one, slice) and _is_stepless(one) for one in key)
    return is_stepless and part.ndim > 1 and 1 not in part.dims


def _is_stepless(part: slice) -> bool:
    return part.step is None or is_const(part.step, 1)


def _first_long_axis(array: Value) -> int:
    return next(axis for axis, n in enumerate(array.dims) if n != 1)


def _steps(part: slice) -> bool:
    return isinstance(part.step, Const) and part.step.value != 1


def _hand_out(op: Op, layouts: Layouts) -> None:
    """Where NumPy has a copy, the caller's writes must not reach the operand."""
    reshape = op.as_a(ops.Reshape)
    if _flattens_another_order(op, layouts):  # native code may hold it in C order
        with builder.before(op):
            op.args[0] = ops.copy(op.args[0])
    elif reshape.ravels and not layouts.of(op.args[0]).is_c_contiguous(op.args[0]):
        op.primitive = dataclasses.replace(reshape, is_handed_out=True)


def _copy_operand(op: Op, layouts: Layouts) -> None:
    """The run checks that no extent makes the operand contiguous after all."""
    source = op.args[0]
    message = "cannot tell whether this reshape is a view, because an axis has length 1"
    with builder.before(op):
        for axis in (k for k, n in enumerate(source.dims) if n is None):
            ops.require(ops.apply("not_equal", ops.dim(source, axis), 1), UnsupportedError, message)
        if source.op is not None and layouts.order(source) is None:
            first = _first_long_axis(source)
            axis, part = sliced_axis(source.op, first)
            row, whole = _row_size(source, first), _row_size(source.op.args[0], axis)
            message = "cannot tell whether this reshape is a view, because the slice has whole rows"
            if not _steps(part):
                ops.require((row < whole) | (whole < 1), UnsupportedError, message)
        op.args[0] = ops.copy(source)


def _row_size(array: Value, axis: int) -> Value:
    return math.prod(ops.shape(array)[axis + 1 :], start=Const(1))


def _lay_out(array: Value, order: Sequence[int], block: Block) -> None:
    """Fresh arrays are C-ordered to every later stage, so spell out NumPy's other order."""
    assert array.op is not None
    with builder.after(array.op):
        stored = ops.copy(ops.transpose(array, order))
        relaid = ops.transpose(stored, np.argsort(order).tolist())
        relaid.name = array.name
        substitute(block.ops, {array: relaid})
    block.results = [relaid if value is array else value for value in block.results]
