"""The NumPy text means what the IR does, whatever the names and the order of its values."""

import numpy as np
import pytest
from handmade import VECTOR, build, run, swapping_loop, total

from srcad import ops
from srcad.emit.modules import module
from srcad.ir.nodes import Const
from srcad.ir.types import FLOAT


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: a - (b - a),
        lambda a, b: a / (b * a),
        lambda a, b: (-a) ** 2 - -(b**2),
        lambda a, b: (a**b) ** b + a ** (b**b),
        lambda a, b: (a + b) * -1.5,
    ],
)
def test_nested_expressions_keep_their_grouping(formula):
    assert run(build(formula, FLOAT, FLOAT), 2.0, 3.0) == formula(2.0, 3.0)


@pytest.mark.parametrize("name", ["np", "lambda", "handmade", "a b", "1st", "x\nimport os", ""])
def test_any_hint_gives_distinct_legal_names(name):
    def emit(x, y):
        sine = ops.apply("sin", x)
        x.name = y.name = sine.name = name
        return sine * sine + x - y

    x = np.array([0.5, 2.0])
    np.testing.assert_allclose(run(build(emit, VECTOR, VECTOR), x, 3 * x), np.sin(x) ** 2 - 2 * x)


@pytest.mark.parametrize("constant", [np.inf, -np.inf, np.nan, -0.0, 0.1, np.float32(0.1), 1 - 2j])
def test_constants_survive_exactly(constant):
    assert repr(run(build(lambda: Const(constant)))) == repr(constant)


def test_a_read_is_not_moved_past_a_write():
    def emit(x):
        before = total(x)
        ops.store(x, [0], 9.0)
        return before - total(x)

    assert run(build(emit, VECTOR), np.zeros(2)) == -9.0


def test_carried_values_are_assigned_all_at_once():
    first, second = run(swapping_loop()[0], np.ones(3), 2)
    assert (first.tolist(), second.tolist()) == ([1, 2, 4], [1, 2, 2])


def test_equal_programs_have_equal_text():
    assert module(swapping_loop()[0]).text == module(swapping_loop()[0]).text
