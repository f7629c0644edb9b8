"""Sizes and trip counts follow from shapes and integers, and never from data."""

import numpy as np
from handmade import VECTOR, build, find, iterate, run

from srcad import ops
from srcad.analysis.sizes import Sizes
from srcad.ir.types import INT

ARGS = np.arange(9.0), 3


def sizes(function):
    return Sizes(dict(zip(function.body.params, ARGS)))


def test_counts_are_those_of_a_run():
    def arrays(x, n):
        return ops.index(x, [slice(1, None, n)]) * 2.0, ops.zeros([ops.dim(x, 0), n + 1], x.dtype)

    function = build(arrays, VECTOR, INT)
    counts = [sizes(function).count(value) for value in function.body.results]
    assert counts == [array.size for array in run(function, *ARGS)] == [3, 36]


def test_trips_and_carried_arrays():
    function = build(lambda x, n: iterate(ops.dim(x, 0) - n, lambda i, y: -y, x), VECTOR, INT)
    (loop,) = find(function, ops.Loop)
    assert sizes(function).trips(ops.LoopParts(loop)) == 6
    assert sizes(function).count(function.body.results[0]) == 9


def test_a_size_that_depends_on_data_is_unknown():
    function = build(lambda x, n: ops.arange(ops.reduce("argmax", x, [0])), VECTOR, INT)
    assert sizes(function).count(function.body.results[0]) is None
