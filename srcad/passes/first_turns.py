"""Takes the first turn out of a loop in which only that turn is special.

After `total = 0`, the first `total + x` adds an array to a number, and the others add two arrays.
The front end carries a flag for that, on which the loop and all later uses of `total` branch.
"""

from __future__ import annotations

import numpy as np

from srcad import ops
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, is_const
from srcad.ir.types import BOOL, INT
from srcad.ops import LoopParts

_LARGEST_PEELED = 120  # operations, which are then compiled twice


def peel_first_turns(body: Block) -> None:
    if any(_is_plain_loop(op) and _flags(LoopParts(op)) for op in body.walk()):
        _Peeler(body).rebuild(body)


def _is_plain_loop(op: Op) -> bool:
    if op.primitive != ops.Loop("forward"):
        return False
    loop = LoopParts(op)
    return loop.is_counted and not loop.tapes and isinstance(loop.step, Const)


def _flags(loop: LoopParts) -> dict[int, Const]:
    """The slots that every turn sets to the same constant."""
    return {
        slot: following
        for slot, (carried, following) in enumerate(zip(loop.carried, loop.following))
        if isinstance(following, Const) and carried.type == following.type in (INT, BOOL)
    }


def _runs(loop: LoopParts) -> Value:
    assert isinstance(loop.step, Const)
    return loop.stop > loop.start if loop.step.value > 0 else loop.stop < loop.start


def _repays_a_copy(loop: LoopParts) -> bool:
    inside = list(loop.body.walk())
    is_special = any(op.is_a(ops.Callback, ops.Marker) for op in inside)
    has_arrays = any(value.is_array for value in loop.carried)
    return has_arrays and len(inside) <= _LARGEST_PEELED and not is_special


class _Peeler:
    """Emits the operations again, and leaves out the branches that the flags decide."""

    def __init__(self, body: Block) -> None:
        self._kept = set(body.results)  # the front end knows these by their identity
        self._replacements: dict[Value, Value] = {}

    def rebuild(self, block: Block) -> None:
        original, block.ops = block.ops, []
        with builder.building(block):
            block.results = self._inline(original, block.results)

    def _inline(self, operations: list[Op], results: list[Value]) -> list[Value]:
        for op in operations:
            self._visit(op)
        return self._latest(results)

    def _latest(self, values: list[Value]) -> list[Value]:
        return [self._replacements.get(value, value) for value in values]

    def _visit(self, op: Op) -> None:
        op.args = self._latest(op.args)
        may_go = self._kept.isdisjoint(op.results)
        if may_go and op.is_a(ops.Branch) and isinstance(op.args[0], Const):
            side = op.regions[0 if op.args[0].value else 1]
            self._replacements.update(zip(op.results, self._inline(side.ops, side.results)))
        elif may_go and _tests_constants(op):
            numbers = [arg.value for arg in op.args if isinstance(arg, Const)]
            self._replacements[op.result] = Const(bool(ops.function_of(op)(*numbers)))
        elif _is_plain_loop(op):
            with builder.stamped(op.position, op.derived):
                self._loop(op)
        else:
            for region in op.regions:
                self.rebuild(region)
            builder.append([op])

    def _loop(self, op: Op) -> None:
        self._rebuild_body(op)
        loop = LoopParts(op)
        flags = {k: last for k, last in _flags(loop).items() if loop.final[k] not in self._kept}
        runs = _runs(loop)
        known = [slot for slot in flags if isinstance(loop.initial[slot], Const)]
        changes = not all(is_const(loop.initial[slot], flags[slot].value) for slot in known)
        if changes and _repays_a_copy(loop):
            later = self._first_turn(loop, runs)
            # If the other turns run, the first has.
            initial = [flags.get(slot, value) for slot, value in enumerate(later)]
            op.args = [loop.start + loop.step, loop.stop, loop.step, *initial]
            self._rebuild_body(op)
            self._replacements[loop.end] = loop.stop
        builder.append([op])
        for slot, last in flags.items():
            self._replacements[loop.final[slot]] = _chosen(runs, last, loop.initial[slot])

    def _rebuild_body(self, op: Op) -> None:
        """An inner loop may turn out to set a flag, which a second look then uses."""
        for is_first_look in (True, False):
            loop = LoopParts(op)
            fixed: dict[Value, Value] = {
                loop.carried[slot]: last
                for slot, last in _flags(loop).items()
                if is_const(loop.initial[slot], last.value)
                and loop.carried[slot] not in self._replacements
            }
            self._replacements.update(fixed)
            if fixed or is_first_look:
                self.rebuild(loop.body)

    def _first_turn(self, loop: LoopParts, runs: Value) -> list[Value]:
        """Emits it, and returns the carried values after it."""
        copies = dict(zip(loop.body.params, [loop.start, *loop.initial]))
        with builder.building() as turn, builder.stamped(loop.op.position, False):
            builder.clone(loop.body.ops, copies)
        turn.results = [copies.get(value, value) for value in loop.following]
        if is_const(runs, True):
            return self._inline(turn.ops, turn.results)
        self.rebuild(turn)
        types = [value.type for value in loop.carried]
        return ops.branch(runs, turn, Block([], [], list(loop.initial)), types).results


def _tests_constants(op: Op) -> bool:
    if not op.is_a(ops.Elementwise) or op.result.type != BOOL:
        return False
    is_test = op.as_a(ops.Elementwise).compares or ops.function_of(op) is np.logical_not
    return is_test and all(isinstance(arg, Const) and arg.type in (INT, BOOL) for arg in op.args)


def _chosen(condition: Value, first: Const, second: Value) -> Value:
    if is_const(second, first.value):
        return first
    if isinstance(condition, Const):
        return first if condition.value else second
    return ops.cast(ops.where(condition, first, second), first.dtype, weak=True)
