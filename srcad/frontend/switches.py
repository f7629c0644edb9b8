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
from srcad.ir.types import FLOAT, INT, Array, Scalar, is_inexact

_ROUNDINGS = (np.floor, np.ceil, np.trunc, np.rint, np.floor_divide, np.sign, np.heaviside)
_MODULI = (np.absolute, np.fabs)
_AT_POINTS = (np.equal, np.not_equal, np.isinf, np.isfinite)  # the same on both sides
_CUT_ALONG_REALS: tuple[object, ...] = (np.log, np.log2, np.log10, np.log1p, np.sqrt, np.power)
_CUT_ALONG_REALS += (np.arcsin, np.arccos, np.arccosh, np.arctanh)
_CUT_ACROSS_REALS = (np.arctan, np.arcsinh)
_SCRAMBLE = np.int64(6364136223846793005)  # odd, so that multiplying by it loses nothing


@intrinsic()
def switches(staged: Bound, moves: Datum, order: int) -> Any:
    """A function of the same `(t, y)`, whose value changes wherever a step function of `y` or of a
    moving value does. From the second order, kinks count too. None if there is no such function."""
    source = program_of(staged).block
    mapping = {param: Value(param.type) for param in source.params}
    with builder.building(Block(list(mapping.values()))) as block:
        code = ops.zeros([1], INT.dtype)
        builder.clone(source.ops, mapping)
    count = len(staged.args)
    moving = [p for p, arg in zip(block.params, staged.args) if calls.call(moves, [arg])]
    divisors = {op.args[1] for op in block.walk() if ops.function_of(op) is np.divide}
    has_switch = False
    for op in _dependent(block, [*moving, *block.params[count + 1 :]]):
        with builder.after(op):
            # A kink in a divisor may be a jump in the quotient, as in `v / abs(v)`.
            is_divisor = ops.function_of(op) in _MODULI and op.result in divisors
            for side in _sides(op, 2 if is_divisor else order):
                ops.store(code, [0], (ops.index(code, [0]) + _hashed(side)) * _SCRAMBLE)
                has_switch = True
    with builder.building(block):
        block.results = [ops.index(code, [0])]
    return Bound(Intrinsic(Program(block)), staged.args) if has_switch else None


def _hashed(side: Value) -> Value:
    """Each entry has a weight of its own. In a plain sum, two that switch together may cancel."""
    total = ops.cast(side, INT.dtype)
    for axis in reversed(range(side.ndim)):
        spread = (ops.arange(ops.dim(side, axis)) + (2 * axis + 1)) * _SCRAMBLE
        weights = ops.apply("bitwise_xor", spread, ops.apply("right_shift", spread, 29))
        total = ops.reduce("sum", total * weights, [axis])
    return total


@intrinsic()
def may_reject(staged: Bound) -> bool:
    """Whether the values of its arguments could make the function raise."""
    block = program_of(staged).block

    def rejects(op: Op) -> bool:
        if op.is_a(ops.Elementwise):
            return not op.result.ndim and op.primitive.may_raise(op)
        return any(inner.is_a(ops.Require, ops.Callback) for inner in op.walk())

    return any(map(rejects, _dependent(block, block.params[len(staged.args) :])))


def _sides(op: Op, order: int) -> list[Value]:
    """What tells the pieces of the operation's formula apart."""
    if op.is_a(ops.Callback):  # it has no rule, so floats that it gives count as steps too
        steps = [value for value in op.results if _is_real(value)]
        return [*map(_scattered, steps), *filter(_is_discrete, op.results)]
    if op.regions or op.is_a(ops.Dim) or not any(is_inexact(arg.type) for arg in op.args):
        return []
    function = ops.function_of(op)
    if function in _ROUNDINGS and op.result.dtype.kind == "f":
        return [op.result]
    if function in _AT_POINTS:
        return []
    if function is not None and (side := _side_of_ufunc(function, op.args, order)):
        return [side]
    is_extreme = isinstance(op.primitive, ops.Reduce) and op.primitive.is_extreme
    if order > 1 and is_extreme:
        axes = op.as_a(ops.Reduce).axes
        extreme = ops.reduce(op.as_a(ops.Reduce).kind, op.args[0], axes, keepdims=True)
        return [ops.apply("equal", op.args[0], extreme)]
    return [value for value in op.results if _is_discrete(value)]


def _side_of_ufunc(function: object, args: Sequence[Value], order: int) -> Value | None:
    if args[0].dtype.kind == "c":
        return _side_of_cut(function, args[0])
    if function in (np.remainder, np.fmod):
        return ops.apply("floor", ops.apply("divide", *args))
    if function is np.arctan and args[0].op and ops.function_of(args[0].op) is np.divide:
        return args[0].op.args[1] < 0  # it jumps where the quotient has a pole
    if function is np.copysign:
        return args[1] < 0
    if function is np.arctan2 or (order > 1 and function in _MODULI):
        return args[0] < 0
    if order > 1 and function in (np.maximum, np.minimum, np.fmax, np.fmin):
        return args[0] < args[1]
    return None


def _side_of_cut(function: object, z: Value) -> Value | None:
    if function not in (*_CUT_ALONG_REALS, *_CUT_ACROSS_REALS):
        return None
    part = np.imag if function in _CUT_ALONG_REALS else np.real
    return as_value(calls.call(part, [z])) < 0


def _is_real(value: Value) -> bool:
    return isinstance(value.type, Scalar | Array) and value.dtype.kind == "f"


def _scattered(value: Value) -> Value:
    """Whole numbers that differ where these floats do, however near or large those are."""
    finite = ops.where(ops.apply("isfinite", value), ops.cast(value, FLOAT.dtype), 1.0)
    return ops.apply("sin", finite) * 2.0**60


def _is_discrete(value: Value) -> bool:
    """Such as a comparison, a position from `argmax`, or the order of a sort."""
    return isinstance(value.type, Scalar | Array) and value.dtype.kind in "biu"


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
