"""Puts a NaN in place of a zero that would pass for a discarded entry, but undoes an infinity.

A masked product takes every zero in its seed for a discarded entry. So the operation that computes
such a zero must not send it on. A probe that starts at the infinite slopes finds the entries where
one is undone. Only a program that has met such a slope pays for that.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from srcad import ops
from srcad.ad.forward import Sweep
from srcad.ad.observers import Observer
from srcad.ad.probes import Probes, irregular
from srcad.ad.stillness import is_singular
from srcad.analysis.activity import Activity
from srcad.analysis.storage import Storage
from srcad.analysis.undoings import Undoings
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value
from srcad.ir.primitive import Saturation
from srcad.ops.checks import Moving, Undone
from srcad.ops.ufuncs import is_not


def find_undoings(
    probes: Probes, outputs: Sequence[Value], is_forwards: bool, masks_seeds: bool
) -> list[Undoings]:
    """Those of each mode that may follow. A Jacobian's is chosen later, and masks every seed."""
    storage = Storage.of(probes.block)
    if not any(map(is_singular, storage.start)):
        return []
    is_repeated = any(op.is_a(ops.Checkpoint) for op in storage.start)  # with masked seeds too
    activity = Activity(storage, probes.inputs, outputs, not (masks_seeds or is_repeated))
    modes = {is_forwards, is_forwards or masks_seeds}
    searches = [Undoings(storage, activity, forwards) for forwards in sorted(modes)]
    return [undoings for undoings in searches if undoings.found]


def is_at_singularity(cause: Op) -> Value:
    """Where a root or a power is 0, and a logarithm or a quotient is infinite."""
    primitive = cause.as_a(ops.Elementwise)
    if primitive.is_logarithm or primitive.is_quantile or _is_pole(cause):
        return ops.apply("isinf", cause.result)
    return ops.apply("equal", cause.result, 0)


def mark_false_zeros(block: Block, undoings: Undoings) -> None:
    """Follow each of those operations with a marker of the entries that undo one of its causes."""
    with builder.building() as marked:
        _Steepness(Storage.of(block), undoings).run(block.ops)
    block.ops = []
    block.insert(0, marked.ops)


class _Steepness(Sweep):
    """A tangent is not zero where a cause at its singularity moves the entry."""

    def __init__(self, storage: Storage, undoings: Undoings) -> None:
        self._causes, self._undoings = undoings.causes, undoings.found
        self._forwards = undoings.forwards
        self._moving = {op.args[0]: op.args[1] for op in storage.start if op.is_a(Moving)}
        inputs, outputs = ([op.result for op in some] for some in (self._causes, self._undoings))
        super().__init__(storage, inputs, [], outputs, False, Observer)

    def plain(self, op: Op) -> Sequence[Value]:
        if op not in self._causes and op not in self._undoings:
            return self._carried(op)
        is_reached = any(map(self.is_active, op.args))
        tangent = self._carried(op)[0] if is_reached else ops.zeros_like(op.result)
        moves = self._moving.get(op.result, True)
        starts = [is_at_singularity(op) & moves] if op in self._causes else []
        if op in self._undoings and is_reached:
            starts.append(self._undone(op, tangent) & moves)
            builder.emit(Undone(self._forwards), [op.result, starts[-1]], [])
        if not starts:
            return [tangent]
        fresh = 2.0 + irregular(op.result, self._storage.start[op], 1)
        return [_chosen(functools.reduce(operator.or_, starts), fresh, tangent)]

    def _carried(self, op: Op) -> Sequence[Value]:
        """An infinity has no tangent to speak of, so it takes that of its operands."""
        tangents = super().plain(op)
        if not op.is_a(ops.Elementwise) or op.primitive.discards(op):
            return tangents
        is_carried = ops.apply("isinf", op.result) & self._is_any_steep(op)
        return [_chosen(is_carried, 1.0, tangents[0])]

    def _is_steep(self, value: Value) -> Value:
        return ops.apply("not_equal", self.tangent(value), 0)

    def _is_any_steep(self, op: Op) -> Value:
        return functools.reduce(operator.or_, map(self._is_steep, op.args))

    def _undone(self, op: Op, tangent: Value) -> Value:
        if op.is_a(ops.Matmul):
            real = np.finfo(op.result.dtype).dtype
            a, b = (ops.cast(self._is_steep(x) & ops.apply("equal", x, 0), real) for x in op.args)
            return ops.matmul(a, b) > 0
        is_finite = ops.apply("isfinite", op.result)
        if ops.function_of(op) is np.multiply:
            zeros = [self._is_steep(x) & ops.apply("equal", x, 0) for x in op.args]
            return zeros[0] & zeros[1]
        ends = [
            self._is_steep(x) & ops.apply("isinf", x)
            if op.primitive.saturation(op, operand) or ops.function_of(op) is np.expm1
            else self._is_steep(x) & ops.apply("equal", x, 0) & is_not(_is_sloped(tangent))
            for operand, x in enumerate(op.args)
        ]
        return is_finite & functools.reduce(operator.or_, ends)


def _is_sloped(tangent: Value) -> Value:
    return ops.apply("isfinite", tangent) & ops.apply("not_equal", tangent, 0)


def _chosen(condition: Value, chosen: Value | float, tangent: Value) -> Value:
    return ops.cast(ops.where(condition, chosen, tangent), tangent.dtype, tangent.is_weak)


def _is_pole(op: Op) -> bool:
    return any(
        op.primitive.saturation(op, k) is Saturation.DENOMINATOR for k in range(len(op.args))
    )
