"""What pools, copies and wrappers keep of their sources, compared with the plain function."""

import collections
import copy
import dataclasses
import fractions
import functools
import itertools
import math
import types
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from listing import Listing, weighted
from test_python_corners import compare

PROGRAMS = Listing()
program = PROGRAMS.add


def kernel(v, k):
    return np.exp(-k * v * v)


GAUSS = functools.partial(kernel, k=0.5)


class Body:
    def __init__(self, v):
        self.v = v

    def mass(self):
        return self.v * self.v


@program
def combinations_of_enumerate(x):
    y = x * 1
    for (i, a), (j, b) in itertools.combinations(enumerate(y), 2):
        y[i] += 0.1 * a * b
        y[j] -= 0.1 * a * b
    return weighted(y)


@program
def combinations_of_zip(x):
    y, s = (x * 1, 0.0)
    for (a, m), (b, _) in itertools.combinations(zip(y, x), 2):
        s += a * b * m
        y *= 0.9
    return s


@program
def combinations_of_items(x):
    d = {"a": x[0], "b": x[1], "c": x[2]}
    for (k, a), (other, b) in itertools.combinations(d.items(), 2):
        d[k] += a * b
        d[other] -= a * b
    return weighted(np.array(list(d.values())))


@program
def product_of_dict_grows(x):
    d = {"a": x[0], "b": x[1]}
    for k, other in itertools.product(d, d):
        d[k + other] = d[k] * d[other]
    return weighted(np.array(list(d.values())))


@program
def cycle_of_values(x):
    d = {"a": x[0], "b": x[1]}
    s = 0.0
    for _, v in zip(range(5), itertools.cycle(d.values())):
        s = s * 0.5 + v
        d["a"] *= 2
    return s


@program
def cycle_of_enumerate(x):
    y = x * 1
    for _, (i, v) in zip(range(7), itertools.cycle(enumerate(y))):
        y[i] = np.sin(v) + y[i]
    return weighted(y)


@program
def vars_order_after_copy(x):
    o = SimpleNamespace()
    if x[0] > 0:
        o.b = x[0]
    o.a = x[1]
    o.b = x[2]
    return weighted(np.array(list(vars(copy.copy(o)).values())))


@program
def negated_int_zero_angle(x):
    y = max(0, x[1] * x[0])
    return np.arctan2(-y, -1 - x[2] ** 2) * x[3]


@program
def empty_sum_negated(x):
    s = sum(v for v in x if v > 5)
    return np.arctan2(-s, -1.0) * x[0]


@program
def promoted_map_asarray(x):
    n = 1 if x[0] > 0 else 1.5
    (z,) = map(np.atleast_1d, [n])
    z[0] = 2.7
    return z[0] * x[0]


@program
def promoted_partial_full(x):
    n = 1 if x[0] > 0 else 1.5
    z = functools.partial(np.full, 2)(n)
    z[0] = 2.7
    return weighted(z * x[:2])


class Square:
    def __init__(self, v):
        self.v = v

    @functools.cached_property
    def sq(self):
        return self.v * self.v


class Doubled(Square):
    @property
    def sq(self):
        return 2 * super().sq


@program
def cached_property_through_super(x):
    o = Doubled(x[0])
    a = o.sq
    o.v = x[1]
    return a + o.sq


@dataclass(frozen=True, slots=True)
class Frozen:
    a: float
    b: np.ndarray


@program
def deepcopy_frozen_slots(x):
    o = Frozen(x[0], x * 1)
    p = copy.deepcopy(o)
    o.b[0] = 0
    return weighted(p.b) * p.a


class SlotState:
    __slots__ = ("a",)

    def __init__(self, a):
        self.a = a

    def __setstate__(self, st):
        self.a = 2 * (st[1]["a"] if isinstance(st, tuple) else -st["a"])


@program
def setstate_with_slots(x):
    return copy.copy(SlotState(x[0])).a


@program
def deepcopy_outside_partial(x):
    p = copy.deepcopy(GAUSS)
    p.keywords["k"] = 2.0
    return weighted(p(x))


@program
def deepcopy_list_cycle_parent(x):
    kids = []
    kids.append(SimpleNamespace(siblings=kids, v=x[0]))
    c = copy.deepcopy(kids)
    c.append(SimpleNamespace(v=x[1]))
    return len(c[0].siblings) * x[2]


@program
def deepcopy_defaultdict_factory_bound(x):
    o = Body(x[0])
    d = collections.defaultdict(o.mass)
    e = copy.deepcopy(d)
    o.v = x[1]
    return e["k"]


class Wrap:
    def __init__(self, f):
        self.f = f
        functools.wraps(f)(self)

    def __call__(self, v):
        return self.f(v)


def named(v):
    return v * v


named.order = 2.0


@program
def wraps_on_instance(x):
    w = Wrap(named)
    return weighted(w(x)) * getattr(w, "order", 1.0)


@program
def wraps_of_ufunc_name(x):

    @functools.wraps(np.sin)
    def w(v):
        return np.sin(v)

    return weighted(w(x)) * {"sin": 2.0, "w": 1.0}[w.__name__]


@program
def class_assigned_cached_function(x):

    class K:
        pass

    K.f = ident
    return x[0] * (1 if isinstance(K().f, types.MethodType) else 2)


@functools.cache
def ident(s):
    return 1.0


@dataclass
class Scaled:
    a: float = 1.0
    k: dataclasses.InitVar[float] = 2.0

    def __post_init__(self, k):
        self.a *= k


@program
def replace_reads_initvar_attribute(x):
    o = Scaled(x[0], 5.0)
    o.k = 7.0
    return dataclasses.replace(o).a


@program
def namedtuple_replace_overridden_make(x):
    return Clamp(x[0], x[1])._replace(b=x[3]).b


class Clamp(collections.namedtuple("Clamp", "a b")):
    @classmethod
    def _make(c, it):
        a, b = it
        return c(a, 2 * b)


@program
def fraction_rounding(x):
    F = fractions.Fraction(7, 2)
    return x[0] * round(F) + x[1] * math.floor(F) + x[2] * divmod(F, 2)[0]


class FloatLike:
    def __init__(self, v):
        self.v = v

    def __float__(self):
        return float(self.v)


@program
def floor_of_floatlike(x):
    return math.floor(FloatLike(x[3] * 3.3)) * x[0] + math.ceil(FloatLike(x[0]))


class Declines:
    def __divmod__(self, o):
        return NotImplemented


class Answers:
    def __rdivmod__(self, o):
        return (2.0, 3.0)


@program
def divmod_not_implemented(x):
    return divmod(Declines(), Answers())[0] * x[0]


@program
def except_class_bound_in_body(x):
    kind = KeyError
    try:
        kind = IndexError
        [][0]
    except kind:
        return x[0]


@program
def minkowski_square_is_nan(x):
    return np.nan_to_num(np.sqrt(x[0] ** 2 + -1.0 * x[3] ** 2) ** 2, nan=3.0) * x[1]


@program
def root_over_negative_is_nan(x):
    return np.nan_to_num(np.sqrt(x[0] ** 2 / x[1]) ** 2, nan=3.0) * x[2]


@program
def resized_under_all_its_names(x):
    y = same = x * 2
    chosen = y if x[0] > x[1] else x * 3
    y.resize(6, refcheck=False)
    return weighted(y) * len(same) + x[0] * len(chosen)


@program
def resized_in_a_growing_list(x):
    rows = [x[:2] * k for k in range(18 + int(x[0] > x[1]))]
    rows[-1].resize(4, refcheck=False)
    return rows[-1].sum() * len(rows[-1]) + len(rows[0]) * x[2]


@program
def resized_in_a_loop(x):
    body = Body(np.ones((1, 2)))
    for k in range(18 + int(x[0] > x[1])):
        body.v.resize((k + 2, 2), refcheck=False)
        body.v[-1] = x[:2] * k
    return weighted(body.v) + x[0] * body.v.shape[0]


@program
def numpy_called_by_map_and_reduce(x):
    views = functools.reduce(np.reshape, [-1], x), max(map(np.ravel, [x]))
    ranks = map(np.ndim, map(np.array, [[x * k for k in range(int(x[0] > 99))]]))
    return x[0] * sum(view is x for view in views) + x[1] * sum(ranks)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("function", PROGRAMS)
def test_program(function):
    compare(lambda x: function(x[:4] - 1.0), "numpy")
