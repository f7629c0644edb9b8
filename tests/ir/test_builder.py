"""Splicing, cloning and rewriting keep the IR well formed."""

import numpy as np
from handmade import VECTOR, build, iterate, run

from srcad.ir import builder
from srcad.ir.nodes import free_values, substitute
from srcad.ir.types import INT

X = np.array([1.0, 2.0])


def powers():
    return build(lambda x, n: iterate(n, lambda i, y: y * x, x), VECTOR, INT)


def test_operations_are_spliced_on_either_side():
    function = build(lambda x: x * x, VECTOR)
    (product,) = function.body.ops
    with builder.before(product):
        product.args[0] = product.args[0] + 1.0
    with builder.after(product):
        function.body.results = [-product.result]
    assert run(function, X).tolist() == [-2.0, -6.0]


def test_a_clone_shares_no_definition_with_its_original():
    original = powers()

    def twice(x, n):
        for _ in range(2):
            mapping = dict(zip(original.body.params, (x, n)))
            builder.clone(original.body.ops, mapping)
            x = mapping[original.body.results[0]]
        return x

    assert run(build(twice, VECTOR, INT), X, 2).tolist() == [1.0, 512.0]
    assert run(original, X, 2).tolist() == [1.0, 8.0]


def test_free_values_and_substitution_reach_into_regions():
    function = powers()
    x, n = function.body.params
    (loop,) = function.body.ops
    assert set(free_values([loop])) == {x, n}
    with builder.before(loop):
        doubled = x * 2.0
    substitute([loop], {x: doubled})
    assert set(free_values([loop])) == {doubled, n}
