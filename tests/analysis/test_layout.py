"""The order in memory that is predicted is NumPy's, or is said to be unknown."""

import numpy as np
import pytest
from handmade import MATRIX, build, iterate, run

from srcad import ops
from srcad.analysis.layout import Layouts


def flipped(x):
    return ops.transpose(x, [1, 0])


def predicted(emit, order):
    function = build(emit, MATRIX)
    function.body.params[0].order = order
    return function, Layouts(function.body).order(function.body.results[0])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("emit", [flipped, ops.copy, lambda x: ops.copy(x, "K"), lambda x: -x])
def test_the_order_is_numpys(emit, order):
    function, axes = predicted(emit, order)
    assert axes is not None
    assert run(function, np.ones((5, 6), order=order)).transpose(axes).flags.c_contiguous


def test_gaps_and_unknown_strides_give_no_order():
    assert predicted(lambda x: ops.index(x, [slice(None), slice(None, None, 2)]), "C")[1] is None
    assert predicted(flipped, "")[1] is None


def test_a_loop_keeps_an_order_only_if_each_turn_does():
    assert predicted(lambda x: iterate(3, lambda i, y: -y, x), "C")[1] == (0, 1)
    assert predicted(lambda x: iterate(3, lambda i, y: flipped(y), x), "C")[1] is None
