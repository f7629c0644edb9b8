"""Second derivatives through a length of zero, as in `cos(norm(v))` at `v = 0`.

The first differentiation divides a seed by the length, and takes 0 for `0 / 0`. That is right for
the gradient, but the Hessian needs the limit. Forward mode can supply it: the length grows at the
speed of `v`, and the limit is the ratio of the seed's tangent to that.
"""

from __future__ import annotations

import numpy as np

from srcad import ops
from srcad.ad.observers import Observer
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Op, Value
from srcad.ir.primitive import ForwardSweep
from srcad.ops import LoopParts
from srcad.ops.ufuncs import OverLength, is_length, is_levelled, length_like
from srcad.passes.lengths import is_square, quadratic_form

_DEPTH = 24


def is_product(op: Op | None) -> bool:
    return op is not None and (ops.function_of(op) is np.multiply or op.is_a(ops.MaskedMultiply))


def seed_and_length(op: Op) -> tuple[Value, Value] | None:
    """What a first derivative divides, and the length that it divides by, if `op` does that."""
    if not op.is_a(OverLength):
        return None
    test, product = op.args[0].op, op.args[2].op
    if test is None or product is None or ops.function_of(test) is not np.equal:
        return None
    return (product.args[0], test.args[0]) if is_product(product) else None


class Curvature(Observer):
    is_probe = False  # a probe leaves the program as it is

    def __init__(self, storage: Storage, sweep: ForwardSweep) -> None:
        super().__init__(storage, sweep)
        self._is_second_order = any(op.is_a(OverLength) for op in storage.start)

    def before(self, op: Op) -> None:
        """Just ahead of a division by a length, put the limit in place of its zero."""
        parts = seed_and_length(op)
        if parts is None or not all(map(self.sweep.is_active, parts)):
            return
        change, speed = map(self.sweep.tangent, parts)
        limit = ops.where(speed > 0, 0.5 * change / speed, 0.0)
        finite = ops.where(ops.apply("isfinite", limit), limit, 0.0)
        op.args[1] = ops.stop_gradient(ops.cast(finite, op.result.dtype, op.result.is_weak))

    def revised(self, op: Op, tangent: Value) -> Value:
        """For a length of zero, the speed at which it grows."""
        if not is_length(op) or not (self._is_second_order or self.is_probe or is_levelled(op)):
            return tangent
        with builder.before(op), builder.stamped(op.position, True):
            square = self._of_tangents(op.args[0], op, _DEPTH)
            if square is None:
                return tangent
            speed = ops.stop_gradient(ops.cast(ops.apply("sqrt", square), tangent.dtype))
        if is_levelled(op) and not self.is_probe:
            self._project(op, speed)
        chosen = ops.where(ops.apply("equal", op.result, 0), speed, tangent)
        return ops.cast(chosen, tangent.dtype, tangent.is_weak)

    def _project(self, op: Op, speed: Value) -> None:
        """At zero the length becomes the distance along the tangent, whose slope is not lost."""
        square, root = op.args[0], op.as_a(ops.Elementwise)
        with builder.before(op), builder.stamped(op.position, True):
            original = builder.repeat(op, op.args)
            original.primitive = length_like(root, is_written=False)
            moves = (speed > 0) & ops.apply("isfinite", speed)
            along = self.sweep.tangent(square) * ops.where(moves, 0.5 / speed, 0.0)
            chosen = ops.where(moves & ops.apply("equal", square, 0), along, original.result)
            result = ops.cast(chosen, op.result.dtype, op.result.is_weak)
        op.primitive, op.args = ops.Copy(keeps_order=True), [result]

    def _of_tangents(self, total: Value, root: Op, depth: int) -> Value | None:
        """A sum of squares, with the tangent of each thing squared in its place."""
        op, sweep, start = total.op, self.sweep, self.storage.start
        if not sweep.is_active(total):
            return ops.zeros_like(total)
        if op is None or op not in start or not depth or self.storage.is_written(total):
            return None
        writers = [w for arg in op.args if arg.is_array for w in self.storage.writers(arg)]
        if any(start[op] < start[writer] < start[root] for writer in writers):
            return None
        if op.is_a(ops.Loop):
            return self._accumulated(LoopParts(op), total, root, depth - 1)
        if is_square(op):
            step = sweep.tangent(op.args[0])
            square = ops.matmul(step, step) if op.is_a(ops.Matmul) else step * step
            return ops.cast(square, total.dtype, total.is_weak)
        if form := quadratic_form(op):
            inner, place = form
            step, matrix = sweep.tangent(op.args[place]), inner.args[place]
            return ops.matmul(step, ops.matmul(matrix, step))
        function = ops.function_of(op)
        is_sum = isinstance(op.primitive, ops.Reduce) and op.primitive.kind == "sum"
        if function is np.add:
            choices = [[0, 1]]
        elif function is np.multiply:
            choices = [[0], [1]]
        elif function is np.divide or is_sum or op.is_view or op.is_a(ops.Copy, ops.Cast):
            choices = [[0]]
        else:
            return None
        for operands in choices:
            parts = {k: self._of_tangents(op.args[k], root, depth - 1) for k in operands}
            if None not in parts.values() and any(sweep.is_active(op.args[k]) for k in operands):
                return builder.repeat(op, [parts.get(k, a) for k, a in enumerate(op.args)]).result
        return None

    def _accumulated(self, loop: LoopParts, total: Value, root: Op, depth: int) -> Value | None:
        """The same, for a number to which each turn of a loop adds squares."""
        if total.is_array or total not in loop.final:
            return None
        slot = loop.final.index(total)
        step, carried = loop.following[slot].op, loop.carried[slot]
        if step is None or ops.function_of(step) is not np.add or carried not in step.args:
            return None
        if self.sweep.is_active(loop.initial[slot]):
            return None
        running = Value(carried.type)
        with builder.building(loop.body):
            added = step.args[1] if step.args[0] is carried else step.args[0]
            term = self._of_tangents(added, root, depth)
            if term is None:
                return None
            following = ops.cast(running + term, carried.dtype, carried.is_weak)
        return loop.carry(ops.cast(0, carried.dtype, carried.is_weak), running, following)
