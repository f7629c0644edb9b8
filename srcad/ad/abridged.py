"""Derivatives of the zeros that NumPy drops from the top of a polynomial.

Code to which those zeros make no difference, such as `polyval`, gets them back. Any other code has
the right derivative only if they cannot move, and a probe checks that.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from srcad import ops
from srcad.ad.observers import Observer
from srcad.ad.probes import Probes
from srcad.analysis.storage import Storage
from srcad.errors import UnsupportedError
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value, is_const
from srcad.ir.types import Array
from srcad.ops import LoopParts
from srcad.ops.abridging import Abridged, Stationary, Unabridged, stationary

DEGREE_CHANGES = (
    "cannot differentiate this use of a polynomial whose highest coefficient is 0, because NumPy "
    "drops that. Evaluate the polynomial, or start from coefficients that are not exactly 0"
)


def restore_dropped_zeros(block: Block) -> None:
    readers = [op for op in block.walk() if op.is_a(Unabridged)]
    if not readers:
        return
    wholes = _Wholes(block)
    for op in readers:
        op.primitive, op.args = ops.Copy(keeps_order=False), [wholes.of(op.args[0]) or op.args[0]]


class _Wholes:
    """Finds what a vector was before it was abridged, through copies, scalings and control flow."""

    def __init__(self, block: Block) -> None:
        self._storage = Storage.of(block)
        self._known: dict[tuple[Value, bool], Value | None] = {}
        loops = [op for op in block.walk() if op.is_a(ops.Loop)]
        self._loop_of = {param: op for op in loops for param in op.regions[0].params}

    def of(self, x: Value, is_reversed: bool = False) -> Value | None:
        """The same entries with zeros at the end, or at the start if `is_reversed`."""
        if (x, is_reversed) not in self._known:
            self._known[x, is_reversed] = None
            self._known[x, is_reversed] = self._find(x, is_reversed)
        return self._known[x, is_reversed]

    def _find(self, x: Value, is_reversed: bool) -> Value | None:
        op = x.op or self._loop_of.get(x)
        if op is None or op not in self._storage.start or self._storage.is_written(x):
            return None
        if x.dims != (None,):
            return None
        if op.is_a(Abridged):
            return None if is_reversed else op.args[1]
        if op.is_a(ops.Loop):
            return self._carried(op, x, is_reversed)
        if op.is_a(ops.Branch):
            sides = [region.results[op.results.index(x)] for region in op.regions]
            wholes = [self.of(side, is_reversed) for side in sides]
            if not any(wholes):
                return None
            for region, side, whole in zip(op.regions, sides, wholes):
                region.results.append(whole or side)
            return op.add_result(x.type, x.name)
        if (operand := scaled_operand(op)) is None:
            return None
        whole = self.of(op.args[operand], is_reversed != op.is_a(ops.Index))
        if whole is None:
            return None
        with builder.before(op):
            return builder.repeat(op, [*op.args[:operand], whole, *op.args[operand + 1 :]]).result

    def _carried(self, op: Op, x: Value, is_reversed: bool) -> Value | None:
        loop = LoopParts(op)
        slot = (loop.final if x.op else loop.carried).index(x)
        initial, following = loop.initial[slot], loop.following[slot]
        carried = Value(Array(x.dtype, (None,)), x.name)
        self._known[loop.carried[slot], is_reversed] = carried
        start, next_ = self.of(initial, is_reversed), self.of(following, is_reversed)
        final = LoopParts(op).carry(start or initial, carried, next_ or following)
        self._known[loop.final[slot], is_reversed] = final
        return final if x.op else carried


def scaled_operand(op: Op) -> int | None:
    """The vector that an operation copies, reverses or scales, so that its zeros stay zeros."""
    if op.is_a(ops.Copy, ops.Cast, Unabridged):
        return 0
    if op.is_a(ops.Index):
        part, *others = ops.key_of(op)
        is_whole = isinstance(part, slice) and part.start is None and part.stop is None
        return 0 if is_whole and not others and is_const(part.step, -1) else None
    vectors = [k for k, arg in enumerate(op.args) if arg.ndim]
    function = ops.function_of(op)
    is_linear = function in (np.multiply, np.negative) or (function is np.divide and vectors == [0])
    return vectors[0] if is_linear and len(vectors) == 1 else None


def check_dropped_zeros(probes: Probes, outputs: Sequence[Value]) -> None:
    abridged = [op for op in probes.block.walk() if op.is_a(Abridged)]
    activity = probes.activity(outputs) if abridged else None
    for op in abridged:
        if activity is not None and activity.is_active(op.result):
            with builder.before(op):
                whole, length = op.args[1], ops.dim(op.args[0], 0)
                op.args[0] = ops.index(whole, [slice(None, length)])  # with no check of its own
                stationary(ops.index(whole, [slice(length, None)]), DEGREE_CHANGES)
    watched = [op.args[0] for op in probes.block.walk() if op.is_a(Stationary)]
    if watched:
        probes.run(watched, _Checker)


class _Checker(Observer):
    def before(self, op: Op) -> None:
        if op.is_a(Stationary) and self.sweep.is_active(op.args[0]):
            tangent = ops.copy(self.sweep.tangent(op.args[0]))
            is_still = ops.reduce("all", ops.apply("equal", tangent, 0), [0])
            refusal = op.as_a(Stationary).refusal
            ops.require(is_still, UnsupportedError, refusal)
            stationary(tangent, refusal)  # for a derivative of this one
