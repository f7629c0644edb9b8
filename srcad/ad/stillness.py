"""Finds, as the program runs, the entries that stay as they are for all inputs near the given ones.

Constant data holds `a * t` at 0 where `t` is 0, and an overflow holds `exp(x)` at infinity. No
slope applies to such an entry, however steep. A forward sweep follows these entries through writes,
lists and loops, with their *motion* in place of a tangent: zero where they are still, and otherwise
a positive number that only copies of the entry share, so that `x - x.min()` is still at the
minimum. Being dear, this is only for a program whose plain form has given a NaN.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence

import numpy as np

from srcad import ops
from srcad.ad.forward import Sweep
from srcad.ad.observers import Observer
from srcad.ad.probes import Probes, irregular
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, as_value, is_const, operands
from srcad.ir.primitive import Effect
from srcad.ir.types import INT, Array, Scalar, is_inexact
from srcad.lanes.dependence import Dependence
from srcad.ops.checks import Moving, Undone
from srcad.ops.ufuncs import anywhere, is_not
from srcad.passes.lengths import is_softened

_DEPTH = 4  # of a search through values that have no derivative
_ALWAYS, _NEVER = Const(True), Const(False)


def is_singular(op: Op) -> bool:
    """Whether its slope may be infinite, or meet an infinity with a zero."""
    primitive = op.primitive
    if not isinstance(primitive, ops.Elementwise) or not is_inexact(op.result.type):
        return False
    if primitive.function is np.divide:
        return not isinstance(op.args[1], Const)
    if _is_fixed_power(op):
        assert isinstance(op.args[1], Const)
        exponent: float = op.args[1].value.real
        return exponent < 0 or exponent % 1 != 0
    return (primitive.is_slow or primitive.is_steep) and primitive.function not in (np.sin, np.cos)


def is_root(op: Op) -> bool:
    """Whether it is a root, or a power that may be one, of something that may be 0."""
    is_steep = is_singular(op) and op.as_a(ops.Elementwise).is_steep
    return is_steep and not is_softened(op.args[0])


def forget_stillness(block: Block) -> None:
    """What is still for an inner differentiation need not be so for an outer one."""
    for op in [op for op in block.walk() if op.is_a(Moving, Undone)]:
        assert op.block is not None
        op.block.ops.remove(op)


def mark_stillness(probes: Probes, outputs: Sequence[Value]) -> None:
    """Follow each element-wise operation with a marker of the entries that move."""
    with builder.building() as marked:
        _Motion(Storage.of(probes.block), probes.inputs, outputs).run(probes.block.ops)
    probes.block.ops = []
    probes.block.insert(0, marked.ops)


class _Variation(Dependence):
    def _scan(self, op: Op) -> None:
        """No derivative enters opaque code, so the arrays that it can reach hold constant data."""
        if op.is_a(ops.Callback) and op.effect is Effect.OPAQUE:
            self._link(op.args, op.results)
        else:
            super()._scan(op)


class _Motion(Sweep):
    def __init__(self, storage: Storage, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        super().__init__(storage, inputs, [], outputs, True, Observer)
        # What has no derivative, such as `sign(x)`, may still jump with the inputs.
        self._varies = _Variation(storage.ops, storage, inputs, follows_control=False).varies
        self._moving: dict[Value, Value] = dict.fromkeys(inputs, _ALWAYS)
        self._sources: dict[Hashable, int] = {}
        # Only an entry that is copied can meet itself, so formulas need nothing but conditions.
        self._copied = {
            value
            for op in storage.start
            if _picks(op) or not op.is_a(ops.Elementwise)
            for value in operands(op)
        }

    def tangent(self, value: Value) -> Value:
        if value in self._tangents or not isinstance(value.type, Scalar | Array):
            return super().tangent(value)
        return self._motion(self._moves(value), value)

    def _moves(self, value: Value, depth: int = _DEPTH) -> Value:
        """A condition that broadcasts to the value's shape."""
        op, is_written = value.op, self._storage.is_written
        if value in self._moving and not is_written(value):
            return self._moving[value]
        if value in self._tangents and isinstance(value.type, Scalar | Array):
            return ops.apply("not_equal", self._tangents[value], 0)
        if not self._varies(value):
            return _NEVER
        if (
            op
            and depth
            and op.is_a(ops.Elementwise)
            and not any(map(is_written, [value, *op.args]))
        ):
            return self._entry_by_entry(op, depth - 1)
        return _ALWAYS

    def _formula(self, value: Value, depth: int) -> Hashable:
        """Equal for one that is written twice, as in a kernel of `a / k` and `a / k`."""
        op = value.op
        if isinstance(value, Const):
            return value.type, repr(value.value)
        if self._storage.is_written(value):
            return object()
        if op is None or not depth or not op.is_a(ops.Elementwise, ops.Index):
            return value
        return op.primitive, *(self._formula(arg, depth - 1) for arg in op.args)

    def _motion(self, moves: Value, like: Value) -> Value:
        """Numbers that no other value, entry or turn of a loop has."""
        if is_const(moves, False):
            return ops.zeros_like(like)
        source = self._sources.setdefault(self._formula(like, _DEPTH), len(self._sources) + 1)
        phase = as_value(math.sqrt(2) * source)
        around = self._storage.ancestors(like.op if like.op in self._storage.start else None)
        for depth, loop in enumerate(
            op for op in around if op.is_a(ops.Loop) and op is not like.op
        ):
            phase = phase + math.pi ** -(depth + 1) * ops.LoopParts(loop).index
        extents = ops.shape(like) if like.is_array else []
        if extents:
            phase = phase + ops.reshape(ops.arange(math.prod(extents, start=as_value(1))), extents)
        motion = ops.cast(
            ops.where(moves, 2.0 + ops.apply("sin", phase), 0.0), like.dtype, like.is_weak
        )
        return ops.broadcast(motion, extents) if like.is_array else motion

    def before(self, op: Op) -> None:
        if op.is_a(ops.Elementwise) and self.is_active(op.result):
            self._moving[op.result] = self._entry_by_entry(op, _DEPTH)

    def plain(self, op: Op) -> Sequence[Value]:
        primitive = op.primitive
        reads, is_container = primitive.inputs(op), op.is_a(ops.ListNew, ops.NewTable)
        if op.is_a(ops.Custom):
            return self._through_rule(op)
        if op.results and op.results[0] in self._moving:  # an input, or an element-wise result
            moves = self._moving[op.result]
            if not is_const(moves, True):
                builder.emit(Moving(), [op.result, moves], [])
        elif isinstance(primitive, ops.Reduce | ops.Cumulative) and not primitive.discards(op):
            moves = self._accumulated(op.args[0], primitive)
        elif op.is_a(ops.Matmul):
            moves = self._contracted(*op.args)
        elif not is_container and not any(map(self.is_active, reads)):
            moves = _any([anywhere(self._moves(value)) for value in reads or op.args])
        else:  # it only copies entries, or picks among them
            is_sure = op.is_a(ops.Copy, ops.Index) and self._moving.get(op.args[0]) is _ALWAYS
            if is_sure and not self._storage.is_written(op.args[0]):
                self._moving[op.result] = _ALWAYS
            return primitive.jvp(op, self)
        self._moving.update(dict.fromkeys(op.results, moves))
        if _picks(op):
            (picked,), fresh = primitive.jvp(op, self), self._motion(moves, op.result)
            return [ops.where(moves & ops.apply("not_equal", picked, 0), picked, fresh)]
        if self._copied.isdisjoint(op.results):
            return []
        return [self._motion(moves, v) if self.is_active(v) else v for v in op.results]

    def _through_rule(self, op: Op) -> list[Value]:
        """A rule does not say what stays as it is, so its function is run on nudged operands."""
        moving = {arg: self._moves(arg) for arg in op.args}
        is_repeatable = not any(inner.effect.is_observable for inner in op.walk()) and all(
            is_const(flags, False)
            or (is_inexact(arg.type) and isinstance(arg.type, Scalar | Array))
            for arg, flags in moving.items()
        )
        is_repeatable &= not any(
            self._storage.find(arg) in self._storage.writes(op) for arg in op.args
        )
        runs: list[dict[Value, Value]] = []
        for sign in (1, -1) if is_repeatable else ():
            pairs = enumerate(moving.items())
            runs.append({x: _nudged(x, flags, k, sign) for k, (x, flags) in pairs})
            builder.clone([op], runs[-1])

        def motion(result: Value) -> Value:
            changes = [ops.apply("not_equal", run[result], result) for run in runs]
            if changes:
                builder.emit(Moving(), [result, _any(changes)], [])
            return self._motion(_any(changes or [_ALWAYS]), result)

        return [motion(v) if self.is_active(v) else v for v in op.results]

    def _entry_by_entry(self, op: Op, depth: int) -> Value:
        function, primitive = ops.function_of(op), op.as_a(ops.Elementwise)
        if op.is_a(ops.Where):
            sides = [self._moves(arg, depth) for arg in op.args[1:]]
            chosen = sides[0] if sides[0] is sides[1] else ops.where(op.args[0], *sides)
            jumps = _NEVER if self.is_active(op.result) else self._moves(op.args[0], depth)
            return _any([chosen, jumps])
        moving = [self._moves(arg, depth) for arg in op.args]
        moves, x = _any(moving), op.args[0]
        is_product = function in (np.multiply, np.divide) or op.is_a(ops.MaskedMultiply)
        may_meet = any(arg in self._tangents for arg in op.args) and all(
            map(self.is_active, op.args)
        )
        if function in (np.subtract, np.divide) and may_meet:
            motions = map(self.tangent, op.args)
            are_same = ops.apply("equal", *motions) & ops.apply("equal", *op.args)
            moves = _all([moves, is_not(are_same)])
        if is_product or function in (np.add, np.subtract):
            return _all([moves, *(_lets_move(*pair, is_product) for pair in zip(op.args, moving))])
        if (
            is_const(moves, False)
            or op.is_a(ops.Cast)
            or not any(is_inexact(a.type) for a in op.args)
        ):
            return moves
        if primitive.compares and all(arg.dtype.kind != "c" for arg in op.args):
            return _all(
                [moves, is_not(ops.apply("less", *op.args) | ops.apply("greater", *op.args))]
            )
        if primitive.partials is None or (len(op.args) > 1 and not _is_fixed_power(op)):
            return _all([moves, _feels_nudges(op, moving)])
        if not is_singular(op) or primitive.is_steep or primitive.is_logarithm:
            return moves
        # Far out it may have overflowed, underflowed or levelled off.
        nearer = 0.9937 * ops.cast(x, x.dtype)
        is_far = ops.apply("absolute", x - nearer) > 0.01
        is_level = ops.apply("equal", *(ops.apply(op.name, v, python=False) for v in (x, nearer)))
        return _all([moves, is_not(is_far & is_level)])

    def _accumulated(self, x: Value, primitive: ops.Reduce | ops.Cumulative) -> Value:
        moves = self._moves(x)
        if isinstance(moves, Const):
            return moves

        def some(flags: Value) -> Value:
            flags = ops.broadcast(flags, ops.shape(x))
            if isinstance(primitive, ops.Reduce):
                return ops.reduce("any", flags, primitive.axes, primitive.keepdims)
            return ops.cumulative("sum", ops.cast(flags, INT.dtype), primitive.axis) > 0

        return some(moves) & is_not(some(is_not(_lets_move(x, moves, primitive.kind == "prod"))))

    def _contracted(self, a: Value, b: Value) -> Value:
        """A term moves if one factor does, unless the other is held at zero."""
        moves = {x: self._moves(x) for x in (a, b)}

        def counts(x: Value, is_the_one: bool) -> Value:
            flags = moves[x] if is_the_one else _any([moves[x], ops.apply("not_equal", x, 0)])
            return ops.cast(ops.broadcast(flags, ops.shape(x)), np.finfo(x.dtype).dtype)

        sides = [k for k, x in enumerate((a, b)) if not is_const(moves[x], False)]
        return _any([ops.matmul(counts(a, k == 0), counts(b, k == 1)) > 0 for k in sides])


def _picks(op: Op) -> bool:
    return ops.function_of(op) in (np.where, np.maximum, np.minimum)


def _is_fixed_power(op: Op) -> bool:
    return ops.function_of(op) is np.power and isinstance(op.args[1], Const)


def _lets_move(x: Value, moves: Value, is_factor: bool) -> Value:
    """A still infinity holds a sum or a product, and a still zero holds a product."""
    if is_const(moves, True):
        return moves
    is_plain = [ops.apply("isfinite", x) if is_inexact(x.type) else _ALWAYS]
    if is_factor:
        is_plain.append(ops.apply("not_equal", x, 0))
    return _any([moves, _all(is_plain)])


def _feels_nudges(op: Op, moving: Sequence[Value]) -> Value:
    """Whether the result changes when its moving operands are nudged, one way or the other."""
    usual = ops.apply(op.name, *op.args, python=False)
    changes = [flags for x, flags in zip(op.args, moving) if not is_inexact(x.type)]
    for sign in (1, -1):
        args = [_nudged(x, moving[k], k, sign) for k, x in enumerate(op.args)]
        changes.append(ops.apply("not_equal", ops.apply(op.name, *args, python=False), usual))
    return _any(changes)


def _nudged(x: Value, moves: Value, number: int, sign: int) -> Value:
    """An infinity that moves is a pole, and so becomes a finite number."""
    if is_const(moves, False) or not is_inexact(x.type):
        return x
    direction = irregular(x, number, sign)
    finite = ops.where(ops.apply("isfinite", x), x, direction)
    step = float(np.finfo(x.dtype).eps) ** 0.25 * (1.0 + ops.apply("absolute", finite))
    near = ops.cast(ops.where(moves, finite + step * direction, x), x.dtype, x.is_weak)
    return ops.broadcast(near, ops.shape(x)) if x.is_array else near


def _any(conditions: Sequence[Value]) -> Value:
    return _combined("bitwise_or", conditions, neutral=False)


def _all(conditions: Sequence[Value]) -> Value:
    return _combined("bitwise_and", conditions, neutral=True)


def _combined(name: str, conditions: Sequence[Value], neutral: bool) -> Value:
    """What is known while compiling is folded, so that most of a program needs no tests."""
    if any(is_const(flags, not neutral) for flags in conditions):
        return _NEVER if neutral else _ALWAYS
    unknown = [flags for flags in dict.fromkeys(conditions) if not isinstance(flags, Const)]
    if not unknown:
        return _ALWAYS if neutral else _NEVER
    return functools.reduce(functools.partial(ops.apply, name), unknown)
