"""Corners of the language and the standard library, each compared with the plain function."""

import cmath
import copy
import dataclasses
import functools
import itertools
import math
import statistics
import types
from collections import OrderedDict, deque
from dataclasses import InitVar, dataclass, field

import numpy as np
import pytest
from differences import differences
from listing import Listing

import srcad

X = np.array([0.31, -0.9, 0.55, 1.4, -0.7, 1.1, 0.23, 0.81, -1.3, 0.47, 0.66, 1.9])
PROGRAMS = Listing()
program = PROGRAMS.add
LONG, TABLE, NAMES = [], {}, {7, 15, 23, 31, 8}
SHARED = types.SimpleNamespace()


@dataclass(unsafe_hash=True)
class Key:
    a: int


KEY = Key(1)


def afresh(function, x):
    LONG[:] = map(float, range(40))
    SHARED.a = SHARED.b = np.ones(3)
    KEY.a = 1
    TABLE.update({Key(1): 2.0, Key(2): 5.0})
    return function(x.copy())


def compare(function, backend):
    compiled = srcad.value_and_grad(function, backend=backend)
    for x in (X, X[::-1] * 1.07):
        value, gradient = afresh(compiled, x)
        slopes = differences(lambda at: afresh(function, at), x)
        assert value == pytest.approx(afresh(function, x), rel=1e-12)
        np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-6)


class Position:
    def __index__(self):
        return 2


class Measure:
    def __init__(self, v):
        self.v = v

    def __float__(self):
        return 2.5


@dataclass
class Scaled:
    a: float
    s: InitVar[float] = 2.0
    b: float = field(init=False, default=0.0)

    def __post_init__(self, s):
        self.b = self.a * s


@program
def index_from_a_start(x):
    items = [1, 2, 1, 3]
    return x[items.index(1, 1)] + x[(1, 2, 1).index(1, 1, 3)]


@program
def order_of_a_set(x):
    return sum(x[k] * v for k, v in enumerate(set(np.array([7, 15, 23]).tolist())))


@program
def order_of_a_changed_set(x):
    s = set()
    for v in (40, 8, 16, 0, 24, 7, 15):
        s.add(v)
    s.discard(8)
    s.add(32)
    return sum(x[k] * v for k, v in enumerate(s))


@program
def order_of_a_literal_set(x):
    s = {100, 3, 11, 19, 7, 15}
    return x[0] * s.pop() + x[1] * s.pop() + x[2] * list(s - {3})[0]


@program
def long_list_written_in_its_loop(x):
    t = 0.0
    for i, v in enumerate(LONG):
        if i + 1 < len(LONG):
            LONG[i + 1] = v * 0.5
        t += v * x[0]
    return t


@program
def long_list_written_under_an_iterator(x):
    it = iter(LONG)
    LONG[0] = 7.0
    return next(it) * x[0]


@program
def complex_on_the_cut(x):
    return cmath.sqrt(complex(-abs(x[0]), -0.0)).imag


@program
def complex_with_an_infinite_part(x):
    return complex(x[0], math.inf).real


@program
def stop_inside_a_generator(x):

    def g(it):
        while True:
            yield next(it)

    try:
        return sum(g(iter([x[0], x[1]])))
    except RuntimeError:
        return x[2]


@program
def stop_inside_map(x):
    its = [iter([x[0], x[1]]), iter([]), iter([x[2]])]
    return sum(map(next, its))


@program
def conversion_through_index(x):
    return x[0] * float(Position()) + int(Position()) + math.sqrt(Position())


@program
def complex_through_float(x):
    return x[0] * complex(Measure(1)).real


@program
def object_without_a_length(x):
    try:
        return len(Position()) * x[1]
    except TypeError:
        return x[0]


@program
def object_that_is_not_callable(x):
    try:
        Position()()
        return x[1]
    except TypeError:
        return x[0]


@program
def fraction_of_infinity(x):
    return math.modf(x[0] * 0 + math.inf)[0] * 0 + x[1]


@program
def deleter_of_a_local_property(x):

    class A:
        def __init__(self, v):
            self._v = v

        @property
        def v(self):
            return self._v

        @v.setter
        def v(self, w):
            self._v = 2 * w

        @v.deleter
        def v(self):
            self._v = 0.0

    a = A(x[0])
    a.v = x[1]
    r = a.v
    del a.v
    return r + a.v


@program
def replacing_a_computed_field(x):
    try:
        return dataclasses.replace(Scaled(x[0]), b=x[1]).b
    except (ValueError, TypeError):  # the latter since Python 3.13
        return x[2]


@program
def factory_of_asdict(x):
    return dataclasses.asdict(Scaled(x[0]), dict_factory=OrderedDict)["b"]


@program
def insertion_into_a_deque(x):
    d = deque(x[:4])
    d.insert(1, x[5])
    return d[1] + d[2]


@program
def slice_of_a_deque(x):
    try:
        return sum(deque([x[0], x[1]])[:1])
    except TypeError:
        return x[3]


@program
def repeated_deque(x):
    return sum(deque([x[0], x[1]], 3) * 2)


@program
def end_that_the_data_chooses(x):
    d = OrderedDict(a=x[0], b=x[1], c=x[2])
    d.move_to_end("b", last=x[0] > 1)
    return next(iter(d.values()))


@program
def dict_of_a_triple(x):
    try:
        return dict([("a", x[0], 1)])["a"]
    except ValueError:
        return x[1]


@program
def reversed_generator(x):
    try:
        return x[0] * next(reversed(v for v in (1, 2)))
    except TypeError:
        return x[1]


@program
def deep_copy_of_a_chosen_list(x):
    a, b = ([x[0]], [x[1]])
    c = a if x[0] > 1 else b
    p = copy.deepcopy([a, b, c])
    p[2][0] = x[5]
    return p[0][0] + 2 * p[1][0]


@program
def negative_bound_of_islice(x):
    try:
        return sum(itertools.islice(x, -1))
    except ValueError:
        return x[1]


@program
def attributes_through_wraps(x):

    def f(v):
        return v

    f.scale = 3.0

    @functools.wraps(f)
    def g(v):
        return f(v)

    return g(x[0]) * getattr(g, "scale", 1.0)


@program
def deleting_an_unbound_name(x):
    if x[0] > 1:
        y = 1
    try:
        del y
    except NameError:
        return x[1]
    return x[2]


@program
def class_of_a_map(x):
    return x[0] if isinstance(map(abs, x), map) else x[1]


@program
def opposite_infinities_in_fsum(x):
    try:
        return math.fsum([x[0], math.inf, -math.inf])
    except ValueError:
        return x[1]


class Proxy:
    def __init__(self, t):
        self.t = t

    def __getattr__(self, n):
        return getattr(self.t, n)


class Manager:
    def __enter__(self):
        return 2.0

    def __exit__(self, *a):
        pass


@program
def order_of_an_outside_set(x):
    return sum(n * v for n, v in zip(NAMES, x))


@program
def order_of_a_derived_set(x):
    return sum(n * v for n, v in zip(NAMES - {8} | {3}, x))


@program
def long_log_that_is_read(x):
    LONG.append(100.0)
    return sum(LONG) * x[0]


@program
def long_log_read_in_a_loop(x):
    t = 0.0
    for k in range(3):
        t += LONG[-1] * x[k]
        LONG.append(7.0)
    return t


@program
def deep_copy_of_one_array_twice(x):
    c = copy.deepcopy(SHARED)
    c.a[0] = x[0]
    return c.b[0]


@program
def iterator_given_to_statistics(x):
    return statistics.geometric_mean(abs(x))


@program
def changed_outside_key(x):
    KEY.a = 2
    return x[0] * TABLE[KEY]


@program
def changed_key(x):
    k = Key(1)
    d = {k: x[0]}
    k.a = 2
    return d.get(Key(1), x[1])


@program
def bound_next(x):
    nxt = itertools.count(1).__next__
    return nxt() * x[0] + nxt() * x[1]


@program
def sending_none(x):

    def g():
        yield x[0]
        yield x[1]

    it = g()
    return it.send(None) + it.send(None)


@program
def stop_inside_a_comprehension(x):
    it = iter([x[0]])
    try:
        return sum([next(it) for _ in range(3)])
    except StopIteration:
        return x[2]


@program
def stop_in_a_generators_consumer(x):
    it = iter([x[0]])
    try:
        for _ in (w for w in x):
            next(it)
    except StopIteration:
        return x[2]
    return x[3]


@program
def manager_behind_a_proxy(x):
    try:
        with Proxy(Manager()) as k:
            return k * x[0]
    except TypeError:
        return x[1]


@program
def slice_of_a_range(x):
    r = range(int(x[0] * 3) + 5)[1:]
    return x[0] * (r == range(1, 5)) + x[1] * isinstance(r, range)


@program
def length_in_a_small_dtype(x):

    class B:
        def __len__(self):
            return np.int8(100)

    return x[0] * (len(B()) * 2)


@pytest.mark.parametrize("function", PROGRAMS)
def test_program(function):
    compare(function, "numpy")


def test_complex_numbers_keep_their_parts(backend):
    compare(complex_on_the_cut, backend)
    compare(complex_with_an_infinite_part, backend)
    batched = srcad.vmap(lambda v: complex(v, -math.inf), backend=backend)
    assert batched(X).tolist() == [complex(v, -math.inf) for v in X]


def test_an_endless_iterator_is_not_handed_over():
    with pytest.raises(srcad.UnsupportedError, match="endless"):
        srcad.jit(lambda x: (print(itertools.count()), x)[1], backend="numpy")(X)


def test_a_key_that_changes_between_calls():
    compiled = srcad.jit(lambda x: x * TABLE[KEY], backend="numpy")
    assert afresh(compiled, X)[0] == 2 * X[0]
    KEY.a = 2
    assert compiled(X)[0] == 5 * X[0]


class Rejected(Exception):
    def __init__(self, value):
        self.value = value


def test_the_context_of_an_error_is_not_missing():
    def f(x):
        try:
            raise Rejected(x)
        except Rejected as error:
            return error.value * (error.__context__ is None)

    with pytest.raises(srcad.UnsupportedError, match="__context__"):
        srcad.grad(f, backend="numpy")(1.0)
