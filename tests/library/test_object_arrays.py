"""A list or a dict in an array of objects is one object, through whichever name it changes."""

import numpy as np
import pytest

import srcad

X = np.array([0.7, -1.3, 0.45, 1.9, -0.6])


class Cell:
    def __init__(self):
        self.weight = 1.0


def through_the_array(x):
    cells = np.array([[1], [2, 3]], dtype=object)
    cells[0].append(4)
    cells.tolist()[0].append(0)
    return np.sum(x[cells[0]] ** 2)


def filled_with_one_list(x):
    cells = np.empty(2, object)
    cells.fill([])
    cells[0].append(2.0)
    return sum(cells[1]) * x[1]


def through_its_own_name(x):
    first, table, members = [1], {}, {1}
    cells, tables, sets = np.array([first, [2, 3]], object), np.full(2, table), np.array([members])
    first.append(4)
    table["k"] = 3.0
    members.add(2)
    return np.sum(x[cells[0]] ** 2) * tables[1].get("k", 1.0) * len(sets[0])


def read_by_its_own_name(x):
    cell = Cell()
    np.array([cell, Cell()])[0].weight = 5.0
    return cell.weight * x[0]


def held_twice(x):
    row = [1]
    cells = np.array([row, row, [2, 3]], object)
    cells[0].append(4)
    return np.sum(x[cells[1]] ** 2)


def array_among_them(x):
    row = np.zeros(1)
    np.array([row, np.ones(2)], object)[0][0] = 4.0
    return row[0] * x[0]


def from_an_iterator(x):
    cells = np.fromiter([[1], [2]], object)
    cells[0].append(4)
    return np.sum(x[cells[0]] ** 2)


@pytest.mark.parametrize(
    "function",
    [
        *(through_the_array, filled_with_one_list, through_its_own_name, read_by_its_own_name),
        *(held_twice, array_among_them, from_an_iterator),
    ],
)
def test_a_change_is_seen_from_the_first_call_on(function):
    compiled = srcad.jit(function, backend="numpy")
    for x in (X, 2 * X):
        np.testing.assert_allclose(compiled(x), function(x))
