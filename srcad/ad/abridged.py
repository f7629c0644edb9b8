"""Derivatives of the zeros that NumPy drops from the top of a polynomial.

Code to which those zeros make no difference, such as `polyval`, gets them back. Any other code has
the right derivative only if what it would read of them cannot move, and a probe checks that.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from srcad import ops
from srcad.ad.kinks import Sided
from srcad.ad.probes import Probes
from srcad.analysis.dropped_zeros import Demand, Readers, scaled_operand
from srcad.analysis.storage import Storage
from srcad.errors import UnsupportedError
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value
from srcad.ir.types import Array
from srcad.ops import LoopParts
from srcad.ops.abridging import Abridged, MadeReal, Stationary, Trimmed, Unabridged, stationary

DEGREE_CHANGES = (
    "cannot differentiate this use of a polynomial whose highest coefficient is 0, or the roots "
    "of one whose two lowest are, because NumPy drops those. Evaluate the polynomial, or start "
    "from coefficients that are not exactly 0"
)
_TRIMS = "this trims zeros that depend on what is differentiated, and their slopes"
_MAKES_REAL = "this drops an imaginary part whose derivative is not 0"


def restore_dropped_zeros(block: Block) -> None:
    _watch_trimmed(block)
    readers = [op for op in block.walk() if op.is_a(Unabridged)]
    if not readers:
        return
    wholes = _Wholes(block)
    for op in readers:
        op.primitive, op.args = ops.Copy(keeps_order=False), [wholes.of(op.args[0]) or op.args[0]]


def _watch_trimmed(block: Block) -> None:
    """This comes before the passes, which let the readers of a view read its base."""
    markers = [op for op in block.walk() if op.is_a(Trimmed, MadeReal)]
    if not markers:
        return
    readers = Readers(block)
    for op in markers:
        with builder.before(op):
            if op.is_a(MadeReal):
                _watch_imaginary(op.args[0], op.args[1], readers)
            else:
                kept, before, after = op.args
                backwards = ops.index(before, [slice(None, None, -1)])
                _watch(backwards, kept, readers.demand(kept, at_start=True), _TRIMS)
                _watch(after, kept, readers.demand(kept), _TRIMS)
        assert op.block is not None
        op.block.ops.remove(op)


def _watch_imaginary(kept: Value, z: Value, readers: Readers) -> None:
    if not readers.reads_imaginary_part(kept):  # then only its square counts
        step = z - ops.stop_gradient(z)
        real, imaginary = ops.cast(step, kept.dtype), ops.apply("imag", step)
        z = real * real + imaginary * imaginary * 1j
    stationary(z, _MAKES_REAL, only_imaginary=True)


def _watch(dropped: Value, kept: Value, demand: Demand, refusal: str) -> None:
    """The first of the `dropped` entries was next to those that are `kept`."""
    if demand.reach == math.inf:
        return stationary(dropped, refusal)
    if demand.reach:
        count = ops.apply("maximum", int(demand.reach) - ops.dim(kept, 0), 0)
        stationary(ops.index(dropped, [slice(None, count)]), refusal)
    if demand.needs_squares:
        stationary(dropped * dropped, refusal)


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


def check_dropped_zeros(probes: Probes, outputs: Sequence[Value]) -> None:
    abridged = [op for op in probes.block.walk() if op.is_a(Abridged)]
    if abridged:
        activity, readers = probes.activity(outputs), Readers(probes.block)
        for op in (op for op in abridged if activity.is_active(op.result)):
            with builder.before(op):
                whole, length = op.args[1], ops.dim(op.args[0], 0)
                op.args[0] = ops.index(whole, [slice(None, length)])  # with no check of its own
                dropped = ops.index(whole, [slice(length, None)])
                _watch(dropped, op.args[0], readers.demand(op.result), DEGREE_CHANGES)
    watched = [op.args[0] for op in probes.block.walk() if op.is_a(Stationary)]
    if watched:
        probes.run(watched, _Checker)


class _Checker(Sided):
    """A norm of 0 has no slope, and yet it moves."""

    def before(self, op: Op) -> None:
        if op.is_a(Stationary) and self.sweep.is_active(op.args[0]):
            tangent = ops.copy(self.sweep.tangent(op.args[0]))
            marker = op.as_a(Stationary)
            moves = _is_complex(tangent) if marker.only_imaginary else tangent
            is_still = ops.apply("equal", moves, 0)
            all_are = ops.reduce("all", is_still, range(tangent.ndim)) if tangent.ndim else is_still
            ops.require(all_are, UnsupportedError, marker.refusal)
            stationary(tangent, marker.refusal, marker.only_imaginary)  # for a higher derivative


def _is_complex(z: Value) -> Value:
    """By more than rounding, which the other entries may have caused."""
    sizes, eps = ops.apply("absolute", z), float(np.finfo(z.dtype).eps)
    total = ops.reduce("sum", sizes, range(z.ndim)) if z.ndim else sizes
    return ops.apply("absolute", ops.apply("imag", z)) > 1e3 * eps * (1 + total)
