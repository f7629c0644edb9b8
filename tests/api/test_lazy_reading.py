"""What a paused generator, a loop or a log reads may change behind it."""

import collections.abc
import functools

import numpy as np
import pytest
from test_handed_on_values import X, compare

import srcad


def grown(x):
    return [v * k for k, v in enumerate(x)]


def shares_an_iterator(x):
    items = iter([x[0], x[1], x[2], x[3]])
    return sum(a * b for a, b in zip((2 * v for v in items), (3 * v for v in items)))


def list_of_free_length(x):
    values = grown(x)
    lasts = (values[-1] * k for k in range(1, 4))
    first = next(lasts)
    values.append(x[2])
    return first * next(lasts)


def array_in_a_list(x):
    rows = [x * v for v in x]
    sums = (np.sum(row) for row in rows)
    first = next(sums)
    rows[1][0] = x[3]
    return first + next(sums)


def array_that_a_branch_chose(x):
    a, b = x * 1, x * 2
    entries = (v for v in (a if x[0] > 0 else b))
    first = next(entries)
    a[1] = x[2]
    return first * next(entries)


def values_of_a_dict(x):
    table = {"a": x[0], "b": x[1]}
    doubles = (2 * v for v in table.values())
    first = next(doubles)
    table["b"] = x[2]
    return first * next(doubles)


def attribute_of_a_function(x):
    def scaled(v):
        return scaled.gain * v

    scaled.gain = 2.0
    entries = (scaled(v) for v in x)
    first = next(entries)
    scaled.gain = 3.0
    return first * next(entries)


def appends_as_it_goes(x):
    seen = grown(x)

    def noted():
        for v in x:
            seen.append(v)
            yield v

    entries = noted()
    return next(entries) * next(entries) * len(seen)


@pytest.mark.parametrize(
    "function",
    [
        shares_an_iterator,
        list_of_free_length,
        array_in_a_list,
        array_that_a_branch_chose,
        values_of_a_dict,
        attribute_of_a_function,
        appends_as_it_goes,
    ],
)
def test_a_generator_is_not_run_ahead_of_a_change(function):
    with pytest.raises(srcad.UnsupportedError, match="cannot (pause|share)"):
        srcad.grad(function, backend="numpy")(X)


class Pending:
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, k):
        return self.items[k]


class PendingSequence(Pending, collections.abc.Sequence):
    pass


@pytest.mark.parametrize("cls", [Pending, PendingSequence])
def test_a_sequence_that_grows_under_its_loop_is_refused(cls):
    def total(x, limit):
        pending, result = cls(grown(x)), 0.0
        for v in pending:
            result += v
            if v > limit:
                pending.items.append(v / 3)
        return result

    compiled = srcad.jit(total, backend="numpy")
    assert compiled(X, 99.0) == pytest.approx(total(X, 99.0))
    with pytest.raises(srcad.UnsupportedError, match="changed its length"):
        compiled(X, 9.0)


def writes_to_what_is_yielded(x):
    table, total = np.outer(x, x), 0.0
    for v, row, fresh in zip((v for v in x), (row for row in table), (x * v for v in x)):
        row *= v
        fresh += row
        total += fresh[1]
    return total + np.sum(table)


def star_argument_after_keywords(x):
    items = [x[0], x[1], x[2]]
    return (lambda *args, last: sum(args) * last)(*items, last=items.pop())


def cached_property_of_a_local_class(x):
    class Side:
        @functools.cached_property
        def area(self):
            return self.length**2

    side = Side()
    side.length = x[0]
    first = side.area
    side.length = x[1]
    if x[0] < 1:
        del side.area
    return first + 2 * side.area


@pytest.mark.parametrize(
    "function",
    [writes_to_what_is_yielded, star_argument_after_keywords, cached_property_of_a_local_class],
)
def test_program(function):
    compare(function)


@pytest.mark.parametrize("part", [lambda u: u[1:], lambda u: u.T, lambda u: u.reshape(-1)])
def test_a_log_of_views_sees_the_writes_of_later_turns(part):
    def run(x, log):
        u = np.outer(x, x)
        for v in x:
            log.append(part(u))
            u += v

    run(X, expected := [])
    srcad.jit(run, backend="numpy")(X, log := [])
    np.testing.assert_allclose(log, expected)
