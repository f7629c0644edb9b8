"""Functions, classes and containers that a branch or a loop chooses between."""

import functools
import operator
from collections import defaultdict

import numpy as np
import pytest
from listing import Listing
from test_python_corners import compare

PROGRAMS = Listing()
program = PROGRAMS.add
TWICE, THRICE = functools.partial(operator.mul, 2.0), functools.partial(operator.mul, 3.0)


def curry(a):
    return lambda b: lambda c: a * b + c


class NeverEq:
    def __eq__(self, other):
        return False


@program
def curried_in_each_branch(x):
    f = curry(x[0])(x[1]) if x[0] > 1 else curry(x[2])(x[3])
    return f(x[4])


@program
def curried_before_the_branch(x):
    p, q = (curry(x[0]), curry(x[2]))
    f = p(x[1]) if x[0] > 1 else q(x[3])
    return f(x[4])


@program
def curried_in_a_loop(x):
    f = curry(1.0)(2.0)
    for v in x:
        if v > 0:
            f = curry(v)(f(v))
    return f(x[4])


@program
def curried_or_none(x):
    f = None
    if x[0] > 1:
        f = curry(x[2])(x[3])
    return x[0] if f is None else f(x[4])


@program
def one_of_two_counters(x):

    def make():
        n = 0

        def inc():
            nonlocal n
            n += 1
            return n

        return inc

    a, b = (make(), make())
    t = 0.0
    for v in x:
        t += v * (a if v > 0 else b)()
    return t


@program
def factory_made_in_a_branch(x):

    def make(k):
        return defaultdict(lambda: k)

    d = make(x[0] * 2) if x[0] > 1 else None
    return x[1] if d is None else d["a"]


@program
def chosen_object_in_a_list(x):
    a, b = (NeverEq(), NeverEq())
    c = a if x[0] > 1 else b
    return x[0] * (c in [a]) + x[1] * ([c] == [b]) + x[2] * [a, b].index(c)


@program
def list_under_two_names(x):
    a = b = None
    if x[0] > -5:
        a = b = [x[0]]
    a.append(x[1])
    return sum(b)


@program
def class_made_in_a_branch(x):

    def make(a):

        class C:
            k = a * 2

        return C

    c = make(x[0]) if x[0] > 1 else make(x[1])
    return c.k


@program
def one_of_two_partials(x):
    f = TWICE if x[0] > 1 else THRICE
    return f(x[1]) + f.args[0] + (f is TWICE)


@program
def sets_in_two_orders(x):
    s = set(np.array([7, 15, 23]).tolist()) if x[0] > 1 else set(np.array([23, 7, 15]).tolist())
    return sum((a * b for a, b in zip(s, x)))


@program
def ranges_that_are_equal(x):
    r = range(0) if x[0] > 1 else range(2, 2)
    return x[1] * r.start + x[0]


@program
def keywords_that_a_branch_chooses(x):
    options = {"b": x[1]} if x[0] > 1 else {}
    return (lambda a, b=2.0: a * b)(x[0], **options)


@pytest.mark.parametrize("function", PROGRAMS)
def test_program(function):
    compare(function, "numpy")
