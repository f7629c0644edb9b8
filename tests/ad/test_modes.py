"""Both modes give the derivative worked out by hand, for each way in which values travel."""

import numpy as np
import pytest
from handmade import VECTOR, choose, gradient, iterate, run, tangent, total

from srcad import ops
from srcad.ir.types import INT

X = np.array([0.5, -1.5, 2.0])
DIRECTION = np.array([1.0, 10.0, 100.0])


def broadcast(x, n):
    return total(x * total(x))


def carried(x, n):
    return total(iterate(n, lambda i, y: y * x, x))


def branched(x, n):
    return total(choose(n > 0, lambda: x * x, lambda: -x))


def overwritten(x, n):
    squares = x * x
    ops.store(x, [0], 7.0)
    return total(squares + x)


def written_through_a_view(x, n):
    ops.store(ops.index(x, [slice(1, None)]), [0], ops.index(x, [0]) * 3.0)
    return total(x * x)


def listed(x, n):
    items = ops.list_new(x.type)
    ops.list_append(items, x * x)
    return total(ops.list_get(items, 0) * x)


def constant(x, n):
    return total(ops.stop_gradient(x))


SLOPES = {
    broadcast: lambda n: np.full(3, 2 * X.sum()),
    carried: lambda n: (n + 1) * X**n,
    branched: lambda n: 2 * X if n else -np.ones(3),
    overwritten: lambda n: 2 * X + [0, 1, 1],
    written_through_a_view: lambda n: X * [20, 0, 2],
    listed: lambda n: 3 * X**2,
    constant: lambda n: np.zeros(3),
}


@pytest.mark.parametrize("emit", SLOPES)
def test_reverse(emit):
    function = gradient(emit, VECTOR, INT)
    for n in (0, 3):
        x = X.copy()
        np.testing.assert_allclose(run(function, x, n), SLOPES[emit](n))
        assert np.array_equal(x, X)


@pytest.mark.parametrize("emit", SLOPES)
def test_forward(emit):
    function = tangent(emit, VECTOR, INT)
    for n in (0, 3):
        direction = DIRECTION.copy()
        np.testing.assert_allclose(run(function, direction, X, n), SLOPES[emit](n) @ DIRECTION)
        assert np.array_equal(direction, DIRECTION)
