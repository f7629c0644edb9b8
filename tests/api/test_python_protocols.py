"""Iterators, errors and special methods, each compared with the plain function."""

import bisect
import inspect
import itertools
import math
import operator
import sys
import types

import numpy as np
import pytest
from listing import Listing
from test_python_corners import X, compare

import srcad

PROGRAMS = Listing()
program = PROGRAMS.add


@program
def unpacking_too_many(x):
    it = iter(x)
    try:
        a, b = it
    except ValueError:
        return next(it, x[5])


@program
def stepping_a_reversed_range(x):
    r = reversed(range(3))
    return x[next(r)] + 2 * x[next(r)]


@program
def reversed_range_used_twice(x):
    r = reversed(range(3))
    return sum(a * b for a, b in zip(r, x)) + sum(a * b for a, b in zip(r, x))


@program
def small_integers_in_a_list(x):
    h = [100]
    for v in x:
        if v > 0:
            h.append(np.int8(3))
    return x[0] * (h[0] * 2) + x[1] * h[1]


@program
def order_of_a_copied_dict(x):
    d = {"a": x[0], "b": x[1]}
    if x[0] > 1:
        d["a"] = d.pop("a")
    return list(d.copy().values())[0]


@program
def order_of_attributes(x):
    o = types.SimpleNamespace()
    if x[0] > 1:
        o.a = x[0]
        o.b = x[1]
    else:
        o.b = x[2]
        o.a = x[3]
    return list(vars(o).values())[0]


@program
def logarithm_of_a_huge_integer(x):
    f = 1
    for k in range(1, 200):
        f *= k
    return math.log(f) * x[0]


class Position:
    def __init__(self, k):
        self.k = k

    def __index__(self):
        return self.k


class Fault(Exception):
    def __init__(self, v, *, k=1):
        super().__init__("bad")
        self.v = v
        self.k = k


@program
def private_method(x):

    class A:
        def __h(self):
            return x[0]

        def g(self):
            return self.__h()

    return A().g()


@program
def object_as_a_bound(x):
    return sum(x[i] for i in range(Position(3)))


@program
def objects_in_a_slice(x):
    return x[Position(1) : Position(3)].sum() + sum([x[0], x[1], x[2]][: Position(2)])


@program
def object_as_an_extent(x):
    return x[Position(2)] + np.zeros(Position(2)).size + operator.index(Position(4))


@program
def objects_as_positions(x):
    items = [x[0], x[1]]
    items[Position(1)] = x[2]
    items.insert(Position(0), x[3])
    return items.pop(Position(0)) + 2 * items[1] + len(items * Position(2))


@program
def error_with_a_keyword(x):
    try:
        raise Fault(x[0], k=2)
    except Fault as e:
        return e.v * e.k * len(e.args[0]) * len(str(e))


@program
def error_changed_by_a_handler(x):
    try:
        try:
            raise Fault(x[0])
        except Fault as e:
            e.v = x[1]
            e.args = ("longer",)
            raise
    except Fault as e:
        return e.v * len(str(e))


@program
def error_chosen_by_its_number(x):
    try:
        raise OSError(2, "nope")
    except FileNotFoundError:
        return x[0]
    except OSError:
        return x[1]


@program
def bare_raise_in_finally(x):
    try:
        try:
            raise KeyError
        finally:
            if x[0] > 1:
                raise
    except KeyError:
        return x[0]
    except RuntimeError:
        return x[1]


@program
def current_error_in_finally(x):
    r = x[0]
    try:
        try:
            raise KeyError
        finally:
            r = x[1] if sys.exc_info()[0] is KeyError else x[2]
    except KeyError:
        return r


@program
def range_without_a_step(x):
    try:
        return sum(x[i] for i in range(0, 3, int(x[0] > 1)))
    except ValueError:
        return x[5]


@program
def strict_zip_of_unknown_lengths(x):
    try:
        return sum(a * b for a, b in zip(x[x > 0], x, strict=True))
    except ValueError:
        return x[5]


@program
def strict_zip_fails_at_its_end(x):
    t = 0.0
    try:
        for a, b in zip([x[0], x[1]], [1, 2, 3], strict=True):
            t += a * b
    except ValueError:
        pass
    return t


@program
def truth_of_an_array(x):
    try:
        return x[0] if x[x > 0] else x[1]
    except ValueError:
        return x[5]


@program
def identity_of_a_chosen_function(x):

    def make():
        return lambda: 1

    f = make()
    g = f if x[0] > 1 else make()
    return x[0] if g is f else x[1]


def identity_of_a_tuple(x):
    a = (x[0], x[1])
    b = a
    for v in x:
        if v > 5:
            b = (v, v)
    return x[0] if b is a else x[1]


class Witness:
    def __init__(self, log):
        self.log = log

    def __enter__(self):
        pass

    def __exit__(self, k, *a):
        self.log.append(1.0 if k is None else 2.0)


@program
def range_that_may_be_reversed(x):
    n = int(x[0] > 1) + 3
    r = reversed(range(n)) if x[1] > 0 else range(n)
    return sum((x[i] * k for k, i in enumerate(r))) + sum(x[i] for i in r)


@program
def return_cancelled_by_break(x):

    def g():
        try:
            return x[0]
        finally:
            for _ in range(2):
                try:
                    return x[1]  # noqa: B012
                finally:
                    break  # noqa: B012

    return g()


@program
def generator_that_catches_its_closing(x):
    log = [0.0]

    def g():
        try:
            yield 1.0
            yield 2.0
        except GeneratorExit:
            log[0] = x[0]
            raise

    for _ in g():
        break
    return log[0] + x[1]


@program
def manager_in_a_closed_generator(x):
    log = []

    def g():
        with Witness(log):
            yield 1.0
            yield 2.0

    for _ in g():
        break
    return log[0] * x[1]


@program
def error_of_a_generator_stays_inside(x):

    def g():
        try:
            raise KeyError
        except KeyError:
            yield 1.0

    for _ in g():
        r = sys.exc_info()[0] is None
    return x[0] if r else x[1]


@program
def dtype_from_a_method(x):
    t = 0
    for v in x[x > 5]:
        t += v
    a = np.arange(3).clip(t, 1)
    a[0] = 0.5
    return a.sum() * x[0]


@program
def dtype_of_a_reduced_number(x):
    t = 1 if x[0] < 1 else 0.5
    a = np.zeros(3, np.asarray(np.sum(t)).dtype)
    a[0] = 0.5
    return a.sum() * x[0] + x[1]


def faulty_item_that_is_not_needed(x):
    return sum((a * b for a, b in zip((v for v in x[:3]), (x[i] for i in range(20)))))


def endless_second_generator(x):
    return sum(map(operator.mul, (v for v in x[:2]), itertools.accumulate(itertools.count(1))))


@program
def bisection_with_a_key(x):
    ordered = sorted(x.tolist())
    return ordered[bisect.bisect(ordered, 0.5, key=lambda v: v * 2)]


@program
def rest_of_a_fixed_list(x):
    numbers = iter([x[1], x[2], x[3]])
    first = next(numbers) if x[0] > 1 else 0.0
    return first + 2 * sum(numbers)


class Threes(tuple):
    def __iter__(self):
        return iter([3.0])


@program
def tuple_with_its_own_iterator(x):
    t = Threes((x[0], x[1]))
    return sum(t) * t[0] + len([*t]) + len(list(t))


@program
def search_that_ends_before_an_array(x):
    return x[0] * (1 in [1, x]) + x[1]


@program
def set_among_frozen_sets(x):
    return x[0] * ({1} in {frozenset({1})}) + x[1]


@program
def question_about_a_generator(x):
    g = (v for v in x)
    return sum(list(g)) if inspect.isgenerator(g) else 0.0


@program
def answers_of_containers_add_up(x):
    found = (x[0] in x) + (x[0] in [x[0] * 1, 2]) + ([x[1]] == [x[1] * 1]) + (x[2] in (x[2] * 1,))
    return x[0] * found


@program
def iterators_are_made_at_once(x):
    class Holder:
        def __iter__(self):
            return iter(self.items)

    holder = Holder()
    holder.items = [x[0]]
    lazy = (v for v in holder), map(abs, holder), filter(None, holder)
    holder.items = [x[1]]
    return sum(map(sum, lazy))


@pytest.mark.parametrize("function", PROGRAMS)
def test_program(function):
    compare(function, "numpy")


def test_a_tuple_that_may_be_another_is_refused():
    compiled = srcad.jit(identity_of_a_tuple, backend="numpy")
    assert compiled(X + 5) == X[1] + 5
    with pytest.raises(srcad.UnsupportedError, match="b is a"):
        compiled(X)


@pytest.mark.parametrize("function", [faulty_item_that_is_not_needed, endless_second_generator])
def test_a_generator_that_cannot_be_run_ahead_is_refused(function):
    with pytest.raises(srcad.UnsupportedError):
        srcad.jit(function, backend="numpy")(X)


def test_a_nan_that_may_be_the_same_object_is_refused():
    compiled = srcad.jit(lambda x: (np.nan if x[0] < 0 else x[1]) in [np.nan], backend="numpy")
    assert compiled(X) is False
    with pytest.raises(srcad.UnsupportedError, match="NaN"):
        compiled(-X)
