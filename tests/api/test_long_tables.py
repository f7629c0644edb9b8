"""Loops over tables of tuples, which stay loops where copies of a turn would gain nothing."""

import numpy as np
from differences import differences

import srcad

TREE = [(k, k + 1, 0.1 * k) for k in range(20)]
STEPS = [np.sin, np.cos, np.tanh] * 7


def pruned(x):
    nodes = [x, 2 * x]
    for left, right, weight in TREE:
        nodes.append(np.tanh(nodes[left] + weight * nodes[right]))
    return np.sum(nodes[-1])


def with_a_function_for_each_row(x):
    for k, _, weight in TREE:
        x = STEPS[k](weight + x)
    return np.sum(x)


def test_turns_over_arrays_are_not_copied():
    x = np.linspace(0.2, 1, 9)
    for function in (pruned, with_a_function_for_each_row):
        slopes = srcad.grad(function, backend="numpy")
        estimate = differences(function, x)
        np.testing.assert_allclose(slopes(x), estimate, atol=1e-7)
    assert srcad.grad(pruned).source(x).count("np.tanh") < 5
