"""Builds, inspects and runs IR without the front end."""

import numpy as np

from srcad import ops
from srcad.ad.forward import push_forward
from srcad.ad.reverse import Linearization
from srcad.emit.modules import module
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Function, Value
from srcad.ir.types import BOOL, INT, Array
from srcad.ir.verifier import verify
from srcad.ops import LoopParts, control
from srcad.passes import finish, prepare

VECTOR = Array(np.dtype(float), (None,))
MATRIX = Array(np.dtype(float), (None, None))


def build(emit, *types):
    """The function whose results `emit` makes from parameters of these types."""
    with builder.building(Block([Value(type_) for type_ in types])) as body:
        results = emit(*body.params)
        body.results = list(results) if isinstance(results, tuple) else [results]
    function = Function("handmade", body)
    verify(function)
    return function


def run(function, *args):
    verify(function)
    generated = module(function)
    results = generated.load()[generated.entry](*args)
    return results[0] if len(results) == 1 else results


def find(function, kind):
    return [op for op in function.body.walk() if op.is_a(kind)]


def applications(function, ufunc):
    return [op for op in function.body.walk() if ops.function_of(op) is ufunc]


def total(x):
    return ops.reduce("sum", x, range(x.ndim))


def iterate(count, step, initial):
    """Emit `for i in range(count): value = step(i, value)`, and return the final value."""
    carried = Value(initial.type)
    with builder.building(Block([Value(INT)], [], [Const(True)])) as turn:
        following = step(turn.params[0], carried)
    return LoopParts(control.loop("forward", [0, count, 1], turn)).carry(
        initial, carried, following
    )


def choose(condition, then, otherwise):
    """Emit `then() if condition else otherwise()`."""
    assert condition.type == BOOL
    regions = []
    for emit in (then, otherwise):
        with builder.building() as region:
            region.results = [emit()]
        regions.append(region)
    return ops.branch(condition, *regions, [region.results[0].type]).result


def swapping_loop(keep_using_the_first=False):
    """Two buffers, written and swapped in a loop."""
    with builder.building(Block([Value(VECTOR), Value(INT)])) as body:
        x, count = body.params
        first, second = ops.copy(x), ops.copy(x)
        old, new = Value(VECTOR), Value(VECTOR)
        with builder.building(Block([Value(INT)], [], [Const(True)])) as turn:
            ops.store(new, [slice(1, None)], ops.index(old, [slice(None, -1)]) * 2.0)
        op = control.loop("forward", [0, count, 1], turn)
        body.results = [LoopParts(op).carry(first, old, new), LoopParts(op).carry(second, new, old)]
        if keep_using_the_first:
            body.results.append(total(first))
    return Function("swapping", body), LoopParts(op)


def _prepared(emit, x, rest):
    with builder.building() as block:
        variable = ops.variable(x)
        block.results = [emit(variable, *rest)]
    prepare(block, [variable])
    return block, [variable]


def gradient(emit, *types):
    """The finished program for the gradient of `emit` by its first parameter."""

    def sweep(x, *rest):
        block, inputs = _prepared(emit, x, rest)
        linear = Linearization(block, inputs, block.results)
        return linear.pull_back([Const(np.float64(1.0))])[0]

    function = build(sweep, *types)
    finish(function, "numpy")
    return function


def tangent(emit, *types):
    """The same in forward mode. The program takes the direction, and then the parameters."""

    def sweep(direction, x, *rest):
        block, inputs = _prepared(emit, x, rest)
        return push_forward(block, inputs, [direction], block.results)[0]

    function = build(sweep, types[0], *types)
    finish(function, "numpy")
    return function
