"""What code that is called, and not followed, may do beside the function's own changes."""

import collections
import copy
import dataclasses
import itertools
import types
import zlib

import numpy as np
import pytest
from listing import refilled
from numpy.testing import assert_allclose

import srcad

X = np.array([0.3, -0.7, 1.1])


def without_source(text, name, **variables):
    namespace = {"np": np, **variables}
    exec(text, namespace)
    return namespace[name]


class Model:
    def __init__(self):
        self.scratch, self.last, self.known = np.zeros(3), 0.0, {"scale": np.ones(3)}
        self.table = without_source("def table(known):\n return 2 * known['scale']", "table")

    def score(self, x):
        self.scratch[:] = x * x
        self.last = x[0]
        return self.scratch @ self.table(self.known) + self.last


def test_scratch_state_beside_opaque_code_until_that_can_reach_it(backend):
    model = Model()
    gradient = srcad.grad(model.score, backend=backend)
    for _ in range(2):
        assert_allclose(gradient(X), 4 * X + [1, 0, 0])
    model.known["scale"] = model.scratch[:]
    with pytest.raises(srcad.UnsupportedError, match="opaque code"):
        gradient(X)


def test_opaque_code_that_names_a_changed_object_is_refused():
    state = types.SimpleNamespace(k=1.0)
    read = without_source("def read():\n return state.k", "read", state=state)

    def f(x):
        state.k = 5.0
        return read() * np.sum(x)

    with pytest.raises(srcad.UnsupportedError, match="opaque code can reach"):
        srcad.grad(f, backend="numpy")(X)


def test_a_setting_that_opaque_code_changes_and_restores_is_not_read_stale():
    state = types.SimpleNamespace(k=1.0)
    put = without_source("def put(k):\n state.k = k", "put", state=state)

    def f(x):
        put(3.0)
        total = state.k * np.sum(x)
        put(1.0)
        return total

    np.testing.assert_array_equal(srcad.grad(f, backend="numpy")(X), np.full_like(X, 3.0))
    assert state.k == 1.0


def test_a_counter_advances_once_under_a_forward_jacobian():
    state = types.SimpleNamespace(calls=0)

    def f(x):
        state.calls += 1
        return x * state.calls

    jacobian = srcad.jacobian(f, mode="forward", backend="numpy")
    for calls in (1, 2, 3):
        assert_allclose(jacobian(X), calls * np.eye(3))


def test_a_method_that_writes_in_place_is_seen(backend):
    def f(x):
        weights = np.array([3.0, 1.0, 2.0]) * len(x)
        before = weights @ x
        weights.byteswap(True)
        weights.byteswap(True)
        weights.partition(1)
        return before + weights @ x

    assert_allclose(srcad.grad(f, backend=backend)(X), [12.0, 9.0, 15.0])


def test_floating_point_settings_are_saved_and_restored(backend):
    def f(x):
        before = np.seterr(divide="ignore")
        y = 1.0 / x
        np.seterr(**before)
        return np.sum(y)

    settings = np.geterr()
    assert_allclose(srcad.grad(f, backend=backend)(X), -1 / X**2)
    assert np.geterr() == settings


@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_opaque_code_may_read_a_stopped_array_but_not_write_to_it(backend):
    def f(x, opaque):
        opaque(srcad.stop_gradient(x))
        return np.sum(x**2)

    gradient, x = srcad.grad(f, backend=backend), np.array([1.0, 2.0, np.nan])
    np.testing.assert_array_equal(gradient(x, zlib.crc32), 2 * x)
    with pytest.raises(srcad.UnsupportedError, match="write through the view"):
        gradient(x, eval("lambda a: a.fill(0)"))


TAKE = without_source("def take(it, n):\n return sum(np.sum(next(it)) for _ in range(n))", "take")
LATER = without_source("def later(items):\n yield from items", "later")
ASSIGN = without_source(
    "def assign(o, n):\n if n: (o if type(o) is dict else vars(o))['k'] = n", "assign"
)
BOX = without_source("def box(a):\n return types.SimpleNamespace(a=a)", "box", types=types)
SETTINGS = types.SimpleNamespace(k=1.0)
QUEUES = [collections.deque([types.SimpleNamespace(k=1.0)]), collections.deque([SETTINGS])]


def draws_left_unread(x, shows):
    rng = np.random.default_rng(0)
    return x[0] * TAKE((rng.normal() for _ in range(3)), 2 if shows else 3) + rng.normal()


def writes_left_unread(x, shows):
    y = x.copy()
    return TAKE((y.fill(k) or k for k in range(3)), 2 if shows else 3) * y[0] * x[0]


class Loader:
    def __init__(self):
        self.seen = 0

    def __iter__(self):
        for k in range(3):
            self.seen, self.last = self.seen + 1, np.full(2, k)
            yield k


def count_read_between_items(x, shows):
    loader, total = Loader(), 0.0
    for k in LATER(iter(loader)):
        total += x[k] * (loader.seen if shows else 1)
    return total * loader.seen * loader.last[0]


def attribute_sought_before_the_items(x, shows):
    loader = Loader()
    lazy = LATER(iter(loader))
    return x[0] * (hasattr(loader, "last") if shows else 2) * (1 + next(lazy))


def draws_between_items(x, shows):
    rng, other = np.random.default_rng(0), np.random.default_rng(1)
    lazy = LATER(rng.normal() for _ in range(3))
    noise = rng.normal() if shows else other.normal()
    return x[0] * noise * next(lazy)


def shared_items_left_unread(x, shows):
    items = iter([1, 2, 3, 4])
    lazy = LATER(itertools.islice(items, 2))
    return x[0] * (next(lazy) if shows else sum(lazy)) * next(items)


def array_changed_between_items(x, shows):
    read, other, total = np.ones(3), np.ones(3), 0.0
    for v in LATER(read[k] for k in range(3)):
        total += v * x[0]
        (read if shows else other)[2] = 4.0
    return total


def entry_changed_ahead_of_its_turn(x, shows):
    weights = np.ones(3)
    for k, weight in LATER(enumerate(weights)):
        weights[(k + 1) % 3 if shows else k] = weight + 2.0
    return weights @ x


def list_changed_before_its_items(x, shows):
    items = [1.0, 2.0]
    lazy = LATER(iter(items))
    first = 0.0 if shows else sum(lazy)
    items[0] = 5.0
    return x[0] * (first + sum(lazy))


def dict_grown_behind_a_view(x, shows):
    table = {"a": 1}
    lazy = LATER(table.keys())
    table["b" if shows else "a"] = 2
    return x[0] * len(list(lazy))


def buffer_yielded_again(x, shows):
    def rows():
        table = np.zeros((3, 2))
        for k in range(3):
            row = table[0 if shows else k]
            row[:] = k
            yield row

    return x[0] * TAKE(rows(), 3)


def attribute_of_a_nested_function(x, shows):
    def nested():
        pass

    nested.k = 1.0
    ASSIGN(nested, 3.0 if shows else 0)
    return x[0] * nested.k


def attribute_through_vars(x, shows):
    SETTINGS.k = 1.0
    ASSIGN(vars(SETTINGS), 3.0 if shows else 0)
    return x[0] * SETTINGS.k


def item_deep_copied_twice(x, shows):
    rows = [x * v for v in x if v > 0]
    rows.append(rows[0] if shows else x * 2)
    for v in x:
        rows = copy.deepcopy(rows)
        rows[0] *= v
    return np.sum(rows[0] + rows[-1])


def object_deep_copied_beside_its_holder(x, shows):
    settings, queue = copy.deepcopy((SETTINGS, QUEUES[1 if shows else 0]))
    settings.k = 5.0
    return x[0] * queue[0].k


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (draws_left_unread, "left unread"),
        (writes_left_unread, "left unread"),
        (count_read_between_items, "left unread"),
        (attribute_sought_before_the_items, "left unread"),
        (draws_between_items, "left unread"),
        (shared_items_left_unread, "left unread"),
        (array_changed_between_items, "source has changed"),
        (entry_changed_ahead_of_its_turn, "source has changed"),
        (list_changed_before_its_items, "source has changed"),
        (dict_grown_behind_a_view, "kept a view"),
        (buffer_yielded_again, "changes what it has yielded"),
        (attribute_of_a_nested_function, "has assigned"),
        (attribute_through_vars, "has assigned"),
        (item_deep_copied_twice, "finds twice"),
        (object_deep_copied_beside_its_holder, "inside an opaque one"),
    ],
)
def test_a_stand_in_is_refused_only_where_it_would_show(function, words):
    compiled = srcad.value_and_grad(function, backend="numpy")
    assert compiled(X, False)[0] == pytest.approx(function(X, False))
    with pytest.raises(srcad.UnsupportedError, match=words) as refusal:
        compiled(X, True)
    assert __file__ in str(refusal.value)


def test_an_array_fetched_from_an_object_made_around_it_is_that_array():
    def f(x):
        weights = np.ones(3)
        BOX(weights).a[0] = 5.0
        table = np.ones(3)
        BOX({"table": table}).a["table"][1] = 2.0
        return (weights * table) @ x

    assert_allclose(srcad.grad(f, backend="numpy")(X), [5.0, 2.0, 1.0])


@dataclasses.dataclass
class Point:
    at: float


def test_opaque_code_is_given_a_property_and_a_generated_comparison():
    ask = without_source("def ask(p, equals, other):\n return p.fget(0) * equals(other)", "ask")

    def f(x):
        return x[0] * ask(property(lambda _: 2.0), Point(1.0).__eq__, Point(1.0))

    assert_allclose(srcad.grad(f, backend="numpy")(X), [2.0, 0.0, 0.0])


def test_a_read_only_view_shows_an_ordered_dict_that_changes():
    table = collections.OrderedDict(a=1.0, b=2.0)
    view = types.MappingProxyType(table)

    def f():
        table.move_to_end("a")
        return view.copy()

    copied = srcad.jit(f, backend="numpy")()
    assert copied == collections.OrderedDict(b=2.0, a=1.0)
    assert type(copied) is collections.OrderedDict


def test_a_loop_saves_each_batch_of_a_buffer_that_is_refilled(backend):
    source = refilled(5)

    def scaled(x):
        for _ in range(len(x)):
            x = x * next(source)
        return np.sum(x)

    np.testing.assert_allclose(srcad.grad(scaled, backend=backend)(np.ones(5)), 120.0)
