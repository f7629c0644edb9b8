"""Objects that have two names, compared with the plain function."""

import collections
import contextlib
import copy
import dataclasses
import functools
import sys
import threading
import weakref
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from listing import Listing, refilled, weighted
from test_python_corners import compare

import srcad

PROGRAMS, SCENARIOS = Listing(), Listing()
program, scenario = PROGRAMS.add, SCENARIOS.add


def count(x):
    return 9 + int(x[0] > 0)


X = np.array([0.3, -0.9, 0.55, 1.4])


def scale(k):
    return lambda v: np.sin(k * v)


@scenario
def closure_twice_then_apart(jit):
    f = jit(lambda x, g, h: weighted(g(x)) + 2 * weighted(h(x)))
    a, b = (scale(1.0), scale(2.0))
    return [f(X, a, a), f(X, a, b), f(X, b, a)]


@scenario
def layers_repeated_then_replaced(jit):
    layers = [scale(1.5)] * 3

    def net(x):
        for other in layers:
            x = other(x)
        return weighted(x)

    f = jit(net)
    r = [f(X)]
    layers[2] = scale(0.5)
    return r + [f(X)]


@scenario
def function_attribute_shared_then_apart(jit):

    def make(o):

        def g(v):
            return v * v

        g.order = o
        return g

    f = jit(lambda x, g, h: weighted(g(x)) * g.order + h.order * x[0])
    a, b = (make(2.0), make(5.0))
    return [f(X, a, a), f(X, a, b)]


@scenario
def branch_between_equal_closures(jit):

    def const(k):
        return lambda v, k=k: v * k

    m = SimpleNamespace(left=const(2.0))
    m.right = m.left

    def g(x):
        return weighted((m.left if x[0] < 0 else m.right)(x))

    f = jit(g)
    r = [f(X)]
    m.right = const(7.0)
    return r + [f(X)]


@scenario
def partial_keywords_set_inside(jit):
    p = functools.partial(lambda v, k: v * k, k=1.0)

    def g(x):
        a = p(x)
        p.keywords["k"] = 3.0
        return a + p(x)

    return [jit(g)(X), p.keywords["k"]]


@scenario
def partial_is_default_then_not(jit):
    d = functools.partial(np.multiply, 2.0)
    e = functools.partial(np.multiply, 2.0)
    f = jit(lambda x, k: weighted(k(x)) * (1 if k is d else 5))
    return [f(X, d), f(X, e), f(X, d)]


@scenario
def tuple_argument_is_default(jit):
    D = (1.0, 2.0)
    f = jit(lambda x, w: x[0] * w[0] * (1 if w is D else 5))
    return [f(X, D), f(X, (*D,))]


@scenario
def float_argument_is_default(jit):
    D = 0.001 * 7
    f = jit(lambda x, tol: x[0] * (1 if tol is D else 5))
    return [f(X, D), f(X, 0.2)]


SHAPE = (2, 2)
ALL = slice(None)
STEPS = range(3)
BOUNDS = (X - 1, X + 1)


def kernel(v, k):
    return np.exp(-k * v * v)


GAUSS = functools.partial(kernel, k=0.5)
HALF = functools.partial(np.multiply, 0.5)
HALF2 = functools.partial(np.multiply, 0.5)


@functools.cache
def table(n):
    return n * 1.5


def with_default(v, shape=SHAPE, part=ALL, steps=STEPS, k=GAUSS, t=table, b=BOUNDS):
    return (
        v[0] * (shape is SHAPE),
        v[1] * (part is ALL),
        v[2] * (steps is STEPS),
        v[3] * (k is GAUSS),
        v[0] * (t is table),
        v[1] * (b is BOUNDS),
        v[2] * (k == GAUSS),
    )


@program
def outer_default_slice_is(x):
    return with_default(x)[1]


@program
def outer_default_cached_is(x):
    return with_default(x)[4]


@program
def like_partials_unequal(x):
    return x[0] * (HALF == HALF2) + x[1] * [HALF2, HALF].index(HALF)


@program
def chosen_local_function_is(x):

    def relu(v):
        return np.maximum(v, 0)

    def soft(v):
        return np.tanh(v)

    act = relu if x[0] > 0 else soft
    return weighted(act(x)) * (2.0 if act is relu else 1.0)


@program
def optional_tuple_is(x):
    p = (x[0], x[1])
    q = p if x[0] > 0 else None
    return x[2] * (q is p) + x[3]


@program
def chosen_slice_is(x):
    s = ALL if x[0] > 0 else None
    return x[1] * (s is ALL) + x[2]


@program
def tuple_through_deepcopy_is(x):
    return (
        x[0] * (copy.deepcopy(SHAPE) is SHAPE)
        + x[1] * (tuple(SHAPE) is SHAPE)
        + x[2] * (SHAPE[:] is SHAPE)
    )


class Body:
    def __init__(self, v):
        self.v = v

    def mass(self):
        return self.v * self.v


def bodies(x):
    return [Body(x[i % 4] * (1 + 0.1 * i)) for i in range(count(x))]


@program
def skip_chosen_record(x):
    items = bodies(x)
    one = items[0] if x[0] > 0 else items[1]
    return sum(b.v**2 for b in items if b is not one)


@program
def record_as_key(x):
    items = bodies(x)
    w = {items[0]: 2.0, items[1]: 3.0}
    return w.get(items[0], 7.0) * x[0]


@program
def deepcopy_record_twice(x):
    items = bodies(x)
    a, b = copy.deepcopy([items[0], items[0]])
    a.v = x[1] ** 2
    return b.v


@program
def equal_keys_by_branch(x):
    d = {1: x[0]} if x[0] > 0 else {1.0: x[1]}
    ((k, v),) = d.items()
    return v * (2 if isinstance(k, int) else 3)


@functools.singledispatch
def kind(v):
    return 1.0


kind.register(int, lambda v: 2.0)


class Layer:
    def __init__(self, weight):
        self.weight = weight

    def scaled(self, v):
        return self.weight * v


@scenario
def a_table_by_id_serves_both_sides(wrap):
    layers = [Layer(1.0), Layer(2.0)]
    moments = {id(layers[0]): 3.0}

    def step(x, layer):
        moments[id(layer)] = moments.get(id(layer), 0.0) + x[0]

    for layer in (*layers, layers[0]):
        wrap(step)(X, layer)
    return [moments[id(layer)] for layer in layers], len(moments)


@scenario
def what_is_stored_holds_the_objects_themselves(wrap):
    layers, state, log = [Layer(3.0), Layer(1.0)], SimpleNamespace(best=None), []
    lightest = layers[1]

    def step(x):
        layers.sort(key=lambda layer: layer.weight * x[0])
        lightest.weight = x[1]
        log.append(lightest)
        state.last = made = Layer(x[2])
        state.method, state.members = made.scaled, {lightest}
        state.first = state.second = [v for v in x if v > 0]
        if x[0] > 0:
            state.best = made
        return state.first

    positive = wrap(step)(X)
    return [
        layers[0] is log[0] is lightest and lightest in state.members,
        state.best is state.last is state.method.__self__,
        state.first is state.second is positive,
    ]


@scenario
def a_setter_that_uses_its_own_name_runs_once(wrap):
    class Pipe:
        @property
        def length(self):
            return vars(self)["length"]

        @length.setter
        def length(self, metres):
            vars(self)["length"] = 1000 * metres

    pipe = Pipe()
    wrap(lambda x: setattr(pipe, "length", x[0]))(X)
    return [pipe.length]


@scenario
def an_error_is_initialised_once(wrap):
    class Diverged(RuntimeError):
        count = 0

        def __init__(self, history):
            super().__init__("diverged")
            self.steps = len(history)
            Diverged.count += 1

    def solve(x):
        history = [x[0]]
        try:
            raise Diverged(history)
        finally:
            history.append(x[1])

    with pytest.raises(Diverged, match="diverged") as caught:
        wrap(solve)(X)
    return caught.value.steps, Diverged.count


@program
def weak_references_are_equal_and_of_their_class(x):
    layer = Layer(x[0])
    listeners = [weakref.ref(layer)]
    is_known = weakref.ref(layer) in listeners and isinstance(listeners[0], weakref.ref)
    return listeners[0]().scaled(x[1]) if is_known else x[2]


@scenario
def a_logged_record_is_the_one_that_is_stored_and_returned(wrap):
    everything, improvements, state = [], [], SimpleNamespace()

    def step(x):
        state.last = record = {"position": 2 * x}
        everything.append(record)
        improvements.append(record)
        return record

    record = wrap(step)(X)
    return record["position"], record is everything[0] is improvements[0] is state.last


@scenario
def objects_that_share_their_variables(wrap):
    first, second = Layer(1.0), Layer(2.0)
    second.__dict__ = settings = vars(first)

    def step(x):
        first.weight += 1.0
        settings["weight"] *= 3.0
        return second.scaled(x)

    return wrap(step)(X), wrap(step)(X), first.weight


@scenario
def a_hook_of_a_metaclass_runs_once(wrap):
    class InMillimetres(type):
        def __setattr__(cls, name, metres):
            super().__setattr__(name, 1000 * metres)

    class Limits(metaclass=InMillimetres):
        pass

    wrap(lambda x: setattr(Limits, "gap", x[0]))(X)
    return [Limits.gap]


@scenario
def an_exit_keeps_its_status_and_cleans_up(wrap):
    state = SimpleNamespace(closed=0)

    def step(x):
        try:
            if x[0] > 0:
                sys.exit()
        finally:
            state.closed += 1

    with pytest.raises(SystemExit) as caught:
        wrap(step)(X)
    return caught.value.code is None, state.closed


@scenario
def an_error_keeps_the_changes_of_its_own_statement(wrap):
    pending, cursor = [0, 9], SimpleNamespace(at=0)

    def scan(x):
        while x[cursor.at] < 5:
            cursor.at += 1

    for failing in (scan, lambda x: x[pending.pop()]):
        with pytest.raises(IndexError):
            wrap(failing)(X)
    return pending, cursor.at


@scenario
def a_listed_buffer_is_one_array_in_the_first_call(wrap):
    source = refilled(4)
    return [wrap(lambda x: sum(x @ b for b in [next(source) for _ in x]))(X)]


@scenario
def an_id_is_that_of_each_argument(wrap):
    first, second = Layer(1.0), Layer(1.0)
    frozen = frozenset([id(second)])
    is_frozen, address = wrap(lambda layer: id(layer) in frozen), wrap(lambda layer: id(layer))
    return [(is_frozen(layer), address(layer) == id(layer)) for layer in (first, second)]


@scenario
def an_exit_that_acts_only_on_an_error(wrap):
    class Transaction:
        failures = 0

        def __enter__(self):
            pass

        def __exit__(self, kind, error, traceback):
            if kind is IndexError:
                self.failures += 1

    transaction, visiting = Transaction(), set()

    def read(x, k):
        with transaction:
            return x[k]

    def visit(x, k):
        visiting.add("a")
        value = x[k]
        visiting.discard("a")
        return value

    for failing in (read, visit):
        with pytest.raises(IndexError):
            wrap(failing)(X, 9)
    return transaction.failures, len(visiting)


@scenario
def an_attribute_that_was_shown_can_be_deleted(wrap):
    state = SimpleNamespace()
    holder = collections.deque([state])

    def step(x):
        state.scale = 2
        scaled = holder[0].scale * x
        del state.scale
        return scaled

    return wrap(step)(X), len(vars(state))


@scenario
def opaque_results_of_several_classes(wrap):
    queue = collections.deque([Layer(1.0), {"a": 2.0}, "text"] * 3)

    def describe():
        item = queue.popleft()
        match item:
            case {"a": value}:
                return value + len(type(item).__name__)
        return isinstance(item, Layer) + 2 * hasattr(item, "scaled") + 4 * (item.__class__ is str)

    return [wrap(describe)() for _ in range(9)]


@scenario
def a_pullback_inside_keeps_a_batch_that_is_refilled(wrap):
    source = refilled(4)

    def slope(x):
        y, pullback = srcad.vjp(lambda v: v * next(source), x, backend="numpy")
        next(source)
        return pullback(y)

    return wrap(slope)(X)


def test_opaque_results_of_several_families():
    stats = pytest.importorskip("scipy.stats")
    priors = [stats.norm(), stats.cauchy()]
    queue = collections.deque(priors)
    density = srcad.jit(lambda x: queue.popleft().logpdf(x), backend="numpy")
    for prior in priors:
        np.testing.assert_allclose(density(X), prior.logpdf(X))


def test_a_clean_up_that_writes_to_an_outside_array_is_not_skipped():
    state = np.ones(4)

    def probe(x, k):
        saved = state.copy()
        state[:] = x
        try:
            return state[k]
        finally:
            state[:] = saved

    probe = srcad.jit(probe, backend="numpy")
    assert probe(X, 1) == X[1]
    with pytest.raises(IndexError):
        probe(X, 9)
    assert state.tolist() == [1.0] * 4


@scenario
def a_clean_up_that_acts_only_if_the_body_has_not_finished(wrap):
    failures = []

    def read(x, k):
        has_finished = False
        try:
            value, has_finished = x[k], True
        finally:
            if not has_finished:
                failures.append(k)
        return value

    wrap(read)(X, 1)
    with pytest.raises(IndexError):
        wrap(read)(X, 9)
    return [failures]


@scenario
def opaque_records_and_a_subclass_of_dict(wrap):
    class Sevens(dict):
        def get(self, key):
            return 7.0

    sample = dataclasses.make_dataclass("Sample", ["time", "value"])
    samples, tables = collections.deque([sample(1.0, 2.0)]), collections.deque([{0: 1.0}, Sevens()])

    def read():
        moved = dataclasses.replace(samples[0], time=3.0)
        return sum(dataclasses.astuple(moved)) * tables.popleft().get(0)

    return wrap(read)(), wrap(read)()


class Doubled(NamedTuple("Pair", [("a", float), ("b", float)])):
    def __new__(cls, a, b):
        return super().__new__(cls, 2 * a, b)


@program
def the_copy_of_a_named_tuple_is_made_by_its_class(x):
    return copy.copy(Doubled(x[0], x[1])).a * copy.deepcopy(Doubled(x[2], x[3])).a


@scenario
def a_thread_local_setting_changes(jit):
    settings = threading.local()
    settings.scale = 1.0

    def doubled(x):
        settings.scale *= 2
        return settings.scale * x

    f = jit(doubled)
    return [f(X), f(X), settings.scale]


@program
def an_exit_stack_passes_a_traceback(x):
    class Transaction:
        def __enter__(self):
            return self

        def __exit__(self, kind, error, traceback):
            self.has_failed = traceback is not None
            return True

    with contextlib.ExitStack() as stack:
        transaction = stack.enter_context(Transaction())
        if x[0] < 100:
            raise ValueError
    return x[0] if transaction.has_failed else x[1]


@program
def made_wrappers_are_of_their_classes(x):
    is_null = isinstance(contextlib.nullcontext(), contextlib.nullcontext)
    return x[0] * is_null + x[1] * isinstance(staticmethod(abs), staticmethod)


@pytest.mark.parametrize("function", PROGRAMS)
def test_program(function):
    compare(lambda x: function(x[:4] - 1.0), "numpy")


@pytest.mark.parametrize("calls", SCENARIOS)
def test_scenario(calls):
    results = calls(functools.partial(srcad.jit, backend="numpy"))
    for result, expected in zip(results, calls(lambda function: function), strict=True):
        np.testing.assert_allclose(result, expected)
