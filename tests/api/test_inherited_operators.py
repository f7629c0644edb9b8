"""Operators that a class inherits from a built-in one, each compared with the plain function."""

import collections
import copy
import dataclasses
import enum
import heapq
import math
from typing import NamedTuple

import numpy as np
import pytest
from differences import differences

import srcad

X = np.array([0.3, -0.9, 0.55, 1.4])


class BySecond(NamedTuple):
    a: float
    b: float

    def __lt__(self, other):
        return self.b < other.b

    def __eq__(self, other):
        return self.b == other.b


class Caseless(str):
    def __eq__(self, other):
        return self.lower() == other.lower()

    __hash__ = str.__hash__


class Mode(enum.IntFlag):
    A = 1
    B = 4


class Translating:
    def __enter__(self):
        pass

    def __exit__(self, kind, error, traceback):
        if kind:
            raise KeyError(2) from error


class Hiding(list):
    def __iter__(self):
        return iter([])


class Summed:
    def __init__(self, x):
        self.x = x

    def __array__(self, dtype=None, copy=None):
        return self.x

    def sum(self, axis, out):
        return self.x[0]


NORM = Caseless("L2")


def greater_is_the_tuples(x):
    return max(BySecond(x[0], x[3]), BySecond(x[2], x[1])).b


def the_largest_is_found_by_max(x):
    return heapq.nlargest(1, [BySecond(v, -v) for v in (x[0], x[1], x[2])])[0].a


def unequal_is_the_tuples(x):
    return x[0] if BySecond(x[0], 1.0) != BySecond(x[1], 1.0) else x[1]


def unequal_is_the_strings(x):
    return x[0] if NORM != "l2" else x[1]


def flags_combine(x):
    mode = Mode.A
    if x[0] > 0:
        mode |= Mode.B
    return x[1] * mode


def an_array_is_added_to_a_deque(x):
    recent = collections.deque([x[0], x[1]])
    recent += x[2:]
    return len(recent) * recent[0]


def exit_raises_another_error(x):
    try:
        with Translating():
            return math.sqrt(x[0])
    except KeyError as error:
        return x[error.args[0]]


def finally_drops_the_error(x):
    try:
        return math.log(x[0])
    finally:
        return x[1]  # noqa: B012, SIM107


def lists_join_what_they_hold(x):
    return sum([x[0]] + Hiding([x[1]]))


def numpy_asks_the_object(x):
    return np.sum(Summed(x))


def a_tuple_is_its_own_copy(x):
    pair = x[0], x[1]
    return x[0] if tuple(pair) is pair and copy.copy(pair) is pair else x[1]


def where_makes_an_array(x):
    chosen = other = np.where(x[0] > 0, x[1], x[2])
    chosen += 1
    return other * x[3]


def a_list_times_an_array_is_new(x):
    weights = kept = [1.0, 2.0]
    weights *= x[:2]
    return weights[0] * kept[1]


def the_variables_are_updated_in_place(x):
    held = Summed(x)
    held.__dict__ |= {"y": x[1]}
    return held.x[0] * held.y


def a_local_field_has_metadata(x):
    @dataclasses.dataclass
    class Scaled:
        a: float = dataclasses.field(metadata={"scale": 3.0})

    return Scaled(x[0]).a * dataclasses.fields(Scaled)[0].metadata["scale"]


@pytest.mark.parametrize(
    "function",
    [
        greater_is_the_tuples,
        the_largest_is_found_by_max,
        unequal_is_the_tuples,
        unequal_is_the_strings,
        flags_combine,
        an_array_is_added_to_a_deque,
        exit_raises_another_error,
        finally_drops_the_error,
        lists_join_what_they_hold,
        numpy_asks_the_object,
        a_tuple_is_its_own_copy,
        where_makes_an_array,
        a_list_times_an_array_is_new,
        the_variables_are_updated_in_place,
        a_local_field_has_metadata,
    ],
)
def test_it_is_as_in_python(function):
    compiled = srcad.value_and_grad(function, backend="numpy")
    for x in (X, -X):
        value, gradient = compiled(x)
        slopes = differences(function, x)
        assert value == pytest.approx(function(x))
        assert gradient == pytest.approx(slopes, abs=1e-6)
