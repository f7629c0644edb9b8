"""The verifier catches malformed IR."""

import pytest
from handmade import swapping_loop

from srcad.ir.verifier import VerificationError, verify


def escape(function, loop):
    function.body.results.append(loop.carried[0])


def mistype(function, loop):
    loop.body.results[1] = loop.index


def reorder(function, loop):
    loop.body.ops.reverse()


def repeat(function, loop):
    loop.body.ops.append(loop.body.ops[0])


def misplace(function, loop):
    loop.body.ops[0].block = function.body


def drop_a_result(function, loop):
    loop.op.results.pop()


@pytest.mark.parametrize(
    "damage, complaint",
    [
        (escape, "out of scope"),
        (mistype, "flows"),
        (reorder, "out of scope"),
        (repeat, "twice"),
        (misplace, "parent"),
        (drop_a_result, "do not fit"),
    ],
)
def test_verifier(damage, complaint):
    function, loop = swapping_loop()
    verify(function)
    damage(function, loop)
    with pytest.raises(VerificationError, match=complaint):
        verify(function)
