"""Counts the steps of a `while` loop ahead of it, where a few numbers alone decide them."""

from __future__ import annotations

from srcad import ops
from srcad.ir.nodes import Block, Op, Value, free_values
from srcad.ir.types import Scalar
from srcad.lower.collecting import is_small
from srcad.lower.context import Lowering, is_native
from srcad.lower.sites import Site
from srcad.ops import LoopParts
from srcad_codegen.ir.expressions import BOOL, Affine, Load, nonnegative
from srcad_codegen.ir.statements import Check, Let, Store, While

_MOST_STEPS = 1 << 20  # a loop that would go on for longer may be meant to end in an error


def counted_ahead(lowering: Lowering, loop: LoopParts) -> Affine | None:
    """The loop's last index plus one. Its arrays can then go on tapes that are plain arrays."""
    saves_arrays = any(value.is_array and not is_small(value) for value in loop.collected)
    if loop.kind != "while" or lowering.tapes.levels or not saves_arrays:
        return None
    if not (clock := _clock(lowering, loop)) or not lowering.copies_in_loops():
        return None
    steps, slots = clock
    known, position = dict(lowering.values), lowering.position
    cells = {}
    for slot in slots:
        first = lowering.scalar(loop.initial[slot], loop.carried[slot].dtype.name)
        cells[slot] = lowering.new_cell(first, loop.carried[slot].name or "s")
    done = lowering.new_cell(lowering.test("logical_not", lowering.scalar(loop.stop, BOOL)), "done")
    end = lowering.new_cell(lowering.index(loop.start), "end")
    with lowering.nested() as body:
        index = lowering.values[loop.index] = Affine.of(lowering.let(Load(end), "step"))
        too_long = lowering.site(Site(None, miss=lowering.target.copies_in_loops))
        lowering.emit(Check(nonnegative(-index + _MOST_STEPS), too_long))
        for slot, cell in cells.items():
            lowering.values[loop.carried[slot]] = lowering.let(Load(cell))
        lowering.lower(Block(ops=steps))
        stops = lowering.test("logical_not", lowering.scalar(loop.go_on, BOOL))
        lowering.emit(Store(done, (), stops))
        for slot, cell in cells.items():
            lowering.emit(Store(cell, (), lowering.scalar(loop.following[slot], cell.dtype)))
        lowering.emit(Store(end, (), index + 1))
    lowering.emit(While(done, body))
    lowering.values, lowering.position = known, position
    count = lowering.extent()
    lowering.emit(Let(count, Load(end)))
    return Affine.of(count)


def _clock(lowering: Lowering, loop: LoopParts) -> tuple[list[Op], list[int]] | None:
    """The operations and carried values that decide the end, if they are arithmetic on numbers."""
    makers = {result: op for op in loop.body.ops for result in op.results}
    slots = {carried: slot for slot, carried in enumerate(loop.carried)}
    needed: set[Value] = set()
    pending = [loop.go_on]
    while pending:
        value = pending.pop()
        if value in needed:
            continue
        needed.add(value)
        if value in slots:
            pending.append(loop.following[slots[value]])
        elif value in makers:
            if not all(map(_is_arithmetic, makers[value].walk())):
                return None
            pending += free_values([makers[value]])
    for value in needed:
        is_outside = value not in slots and value not in makers
        is_fixed = is_outside and value.is_array and not lowering.classes.is_written(value)
        if not (_is_number(value) or is_fixed):
            return None
    steps = [op for op in loop.body.ops if not needed.isdisjoint(op.results)]
    return steps, [slot for carried, slot in slots.items() if carried in needed]


def _is_number(value: Value) -> bool:
    return isinstance(value.type, Scalar) and is_native(value.type)


def _is_arithmetic(op: Op) -> bool:
    return all(map(_is_number, op.results)) and op.is_a(ops.Elementwise, ops.Branch, ops.Index)
