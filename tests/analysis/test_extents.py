"""Axes share a key only if their lengths are certain to be equal."""

import pytest
from handmade import MATRIX, VECTOR, build

from srcad import ops
from srcad.analysis.extents import Extents, is_within


def part(x, *bounds):
    return ops.index(x, [slice(*bounds)])


PAIRS = {
    "elementwise": (lambda x, y: (x, -x * 2.0), True),
    "commuted": (lambda x, y: (x + y, y * x), True),
    "measured": (lambda x, y: (x, ops.zeros([ops.dim(x, 0)], x.dtype)), True),
    "stencil": (lambda x, y: (part(x, 2, None), part(x, 1, -1)), True),
    "unrelated": (lambda x, y: (x, y), False),
    "perhaps stretched": (lambda x, y: (x, x + y), False),
    "shorter": (lambda x, y: (part(x, 1, None), part(x, 2, None)), False),
    "perhaps clamped": (lambda x, y: (part(x, 0, 2), part(x, 1, 3)), False),
    "strided": (lambda x, y: (part(x, 1, None, 2), part(x, None, -1, 2)), False),
}


@pytest.mark.parametrize("pair, equal", PAIRS.values(), ids=PAIRS)
def test_equal_lengths(pair, equal):
    first, second = map(Extents().shape, build(pair, VECTOR, VECTOR).body.results)
    assert (first == second) is equal


def test_a_broadcast_contains_its_operands():
    body = build(lambda x, y: (x, x + y), VECTOR, VECTOR).body
    (narrow,), (wide,) = map(Extents().shape, body.results)
    assert is_within(narrow, wide)
    assert not is_within(wide, narrow)


def test_axes_are_followed_through_a_product():
    body = build(lambda a, b: ops.transpose(ops.matmul(a, b), [1, 0]), MATRIX, MATRIX).body
    a, b, result = map(Extents().shape, [*body.params, *body.results])
    assert result == [b[1], a[0]]
