"""Finds where a staged function may change its formula as the differentiated values move."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.analysis.storage import Storage, is_memory
from srcad.frontend.model.registry import intrinsic
from srcad.frontend.model.values import Bound, Datum, Intrinsic
from srcad.frontend.python import calls
from srcad.frontend.staging import Program, program_of
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value, as_value
from srcad.ir.types import FLOAT

_STEPS = (np.less, np.less_equal, np.greater, np.greater_equal, np.sign, np.heaviside, np.signbit)
_ROUNDINGS = (np.floor, np.ceil, np.trunc, np.rint, np.floor_divide)


@intrinsic()
def switches(staged: Bound, moves: Datum, order: int) -> Any:
    """A function of the same `(t, y)`, whose value changes wherever a step function of `y` or of a
    moving value does. From the second order, kinks count too. None if there is no such function."""
    source = program_of(staged).block
    mapping = {param: Value(param.type) for param in source.params}
    with builder.building(Block(list(mapping.values()))) as block:
        code = ops.zeros([1], FLOAT.dtype)
        builder.clone(source.ops, mapping)
    count = len(staged.args)
    moving = [p for p, arg in zip(block.params, staged.args) if calls.call(moves, [arg])]
    weight = 0.0
    for op in _dependent(block, [*moving, *block.params[count + 1 :]]):
        with builder.after(op):
            side = _side(op, order)
            if side is not None:
                weight += np.pi ** (1.0 / (1.0 + weight))
                total = as_value(calls.call(np.sum, [ops.cast(side, FLOAT.dtype)]))
                ops.store(code, [0], ops.index(code, [0]) + weight * total)
    with builder.building(block):
        block.results = [ops.index(code, [0])]
    return Bound(Intrinsic(Program(block)), staged.args) if weight else None


@intrinsic()
def may_reject(staged: Bound) -> bool:
    """Whether the values of its arguments could make the function raise."""
    block = program_of(staged).block

    def rejects(op: Op) -> bool:
        if op.is_a(ops.Elementwise):
            return not op.result.ndim and op.primitive.may_raise(op)
        return any(inner.is_a(ops.Require, ops.Callback) for inner in op.walk())

    return any(map(rejects, _dependent(block, block.params[len(staged.args) :])))


def _side(op: Op, order: int) -> Value | None:
    """What tells the pieces of the operation's formula apart."""
    if len(op.results) != 1 or not op.is_a(ops.Elementwise, ops.Cast):
        return None
    if all(arg.dtype.kind != "f" for arg in op.args):
        return None
    function = ops.function_of(op)
    if function in (*_STEPS, *_ROUNDINGS) or (op.is_a(ops.Cast) and op.result.dtype.kind in "iu"):
        return op.result
    if function in (np.remainder, np.fmod):
        return ops.apply("floor", ops.apply("divide", *op.args))
    if function is np.copysign:
        return op.args[1] < 0
    if order > 1 and function in (np.maximum, np.minimum, np.fmax, np.fmin):
        return op.args[0] < op.args[1]
    return op.args[0] < 0 if order > 1 and function in (np.absolute, np.fabs) else None


def _outside_rules(operations: Sequence[Op]) -> Iterator[Op]:
    for op in operations:
        yield op
        for region in () if op.is_a(ops.Custom) else op.regions:
            yield from _outside_rules(region.ops)


def _dependent(block: Block, sources: Sequence[Value]) -> list[Op]:
    """Unlike activity, this passes through `stop_gradient`, which step functions use."""
    storage, operations = Storage.of(block), list(_outside_rules(block.ops))

    def node(value: Value) -> Hashable:
        return storage.find(value) if is_memory(value) else value

    reached, count = set(map(node, sources)), -1
    while count < len(reached):
        count = len(reached)
        for op in operations:
            if op.is_a(ops.Loop, ops.Branch):
                flows = op.primitive.flows(op)
                reached.update([node(f.target) for f in flows if node(f.source) in reached])
            elif not op.is_a(ops.Dim) and not reached.isdisjoint(map(node, op.args)):
                reached.update(map(node, [*op.results, *op.primitive.written(op)]))
    return [op for op in operations if not reached.isdisjoint(map(node, op.args))]
