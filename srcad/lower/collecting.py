"""Lowers the saving of a value at the end of each iteration of a loop."""

from __future__ import annotations

import math

from srcad.ir import types as ir
from srcad.ir.nodes import Value
from srcad.lower import arrays
from srcad.lower.arrays import Formula
from srcad.lower.context import Lowering, Representation, Total, is_native
from srcad.lower.shapes import SMALL_ARRAY
from srcad.lower.tapes import Level, Saved, Stretch, Tape
from srcad_codegen.ir import commands
from srcad_codegen.ir.expressions import BOOL, ZERO, Affine, Expr, View
from srcad_codegen.ir.statements import (
    Alloc,
    ArrayType,
    Handle,
    ListType,
    Operand,
    ScalarType,
    Type,
)


def is_small(value: Value) -> bool:
    return None not in value.dims and math.prod(n or 0 for n in value.dims) <= SMALL_ARRAY


def may_be_dense(lowering: Lowering, value: Value, tape: Value) -> bool:
    """Whether a counted loop may keep this tape as a plain array."""
    is_plain = is_native(value.type) and not isinstance(value.type, ir.Opaque)
    may_copy = not value.is_array or lowering.classes.by_value(value)
    return is_plain and may_copy and lowering.plan.is_read_only(tape)


def collect(lowering: Lowering, value: Value, tape: Value, found: Representation) -> Saved:
    """Saves `found`, which is what `value` has become, in the innermost loop's tape."""
    if isinstance(found, Stretch):
        return Stretch(found.items, collect(lowering, value, tape, found.start))
    assert not isinstance(found, Total)
    level = lowering.tapes.levels[-1]
    if level.dense.get(value) is tape and (dense := _in_array(lowering, level, value, found)):
        return dense
    return _in_list(lowering, level, value, tape, found)


def _in_array(lowering: Lowering, level: Level, value: Value, found: Representation) -> Tape | None:
    if level.can_recompute(found) or value in level.reserved:
        assert isinstance(found, Affine | View | Tape)
        return Tape.of(level.loop, found)
    if isinstance(found, Expr):
        found = arrays.filled(found)
    elif not (isinstance(found, View | Formula) and value.is_array):
        return None
    elif not (is_small(value) or lowering.copies_in_loops()):
        return None  # a large array that exists already is cheaper to refer to than to copy
    slot = lowering.tapes.reserve(value, found.dtype, lowering.canonical(found.shape))
    if slot is None:
        return None
    level.reserved.remove(value)
    arrays.assign(lowering, slot, found)
    return Tape.of(level.loop, slot)


def _in_list(
    lowering: Lowering, level: Level, value: Value, tape: Value, found: Representation
) -> Handle | Stretch:
    item, type_ = _list_item(lowering, value, found)
    items = Handle(ListType(type_), tape.name or "tape")
    may_share = not level.loop.reverse and lowering.plan.is_read_only(tape, measured=False)
    home = lowering.tapes.outermost_keeper(tape) if may_share else level
    home.before.extend([Alloc(items), commands.NewList((items,))])
    if isinstance(item, View) and lowering.plan.is_read_only(tape):
        lowering.item_shapes[items] = [
            n if home.is_outside(n) and not n.coefficient(home.loop.var) else None
            for n in lowering.canonical(item.shape)
        ]
    if level.loop.reverse:
        count = level.clamped(level.loop.stop - level.loop.start)
        level.before.append(commands.ListResize(operands=(items, count)))
        position = -level.loop.start + level.loop.var
        lowering.emit(commands.ListSet(operands=(items, position, item)))
        return items
    lowering.emit(commands.ListAppend(operands=(items, item)))
    if home is level:
        return items
    start = lowering.extent()
    level.before.append(commands.ListLength((start,), (items,), is_mark=True))
    return Stretch(items, Affine.of(start))


def _list_item(lowering: Lowering, value: Value, found: Representation) -> tuple[Operand, Type]:
    if isinstance(found, Handle):
        return found, found.type
    if isinstance(value.type, ir.ListOf):
        assert isinstance(found, Tape | View | Affine)
        return _inner_tape(lowering, found)
    type_ = lowering.crossing_type(value)
    return lowering.operand(value, type_), type_


def _inner_tape(lowering: Lowering, tape: Tape | View | Affine) -> tuple[Operand, Type]:
    """An inner loop's tape, as an item of a real list."""
    if isinstance(tape, Affine):
        return tape, ScalarType(tape.dtype)
    view = tape.as_view(lowering) if isinstance(tape, Tape) else tape
    if view:
        return view, ArrayType(view.dtype, len(view.shape), arrays.is_contiguous(lowering, view))
    assert isinstance(tape, Tape)
    items = lowering.new_handle(ListType(ScalarType(BOOL)), "tape")
    lowering.emit(commands.NewList((items,)))
    with lowering.loop(ZERO, tape.length) as loop:
        item, type_ = _inner_tape(lowering, tape.at(Affine.of(loop.var)))
        lowering.emit(commands.ListAppend(operands=(items, item)))
    items.type = ListType(type_)
    return items, items.type
