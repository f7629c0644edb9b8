"""The verifier catches malformed IR, and storage classes say what they should."""

import numpy as np
import pytest

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Function, Value
from srcad.ir.types import INT, Array
from srcad.ir.verifier import VerificationError, verify
from srcad.ops import LoopParts, control

VECTOR = Array(np.dtype(float), (None,))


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
            body.results.append(ops.reduce("sum", first, [0]))
    return Function("swapping", body), LoopParts(op)


def test_swapped_buffers_are_values_unless_an_alias_lives_on():
    for aliased in (False, True):
        function, loop = swapping_loop(aliased)
        verify(function)
        storage = Storage.of(function.body)
        assert storage.find(loop.carried[0]) is storage.find(loop.carried[1])
        assert storage.by_value(loop.carried[0]) is not aliased
        assert not storage.is_written(function.body.params[0])


def test_a_read_in_a_loop_is_overwritten_by_the_next_turn():
    function, loop = swapping_loop()
    view, product, _ = loop.body.ops
    storage = Storage.of(function.body)
    assert storage.overwritten_after(view.result, product)
    assert not storage.overwritten_after(product.result, product)


def escape(function, loop):
    function.body.results.append(loop.carried[0])


def mistype(function, loop):
    loop.body.results[1] = loop.index


def reorder(function, loop):
    loop.body.ops.reverse()


def repeat(function, loop):
    loop.body.ops.append(loop.body.ops[0])


@pytest.mark.parametrize(
    "damage, complaint",
    [(escape, "out of scope"), (mistype, "flows"), (reorder, "out of scope"), (repeat, "twice")],
)
def test_verifier(damage, complaint):
    function, loop = swapping_loop()
    damage(function, loop)
    with pytest.raises(VerificationError, match=complaint):
        verify(function)
