"""Changes that a cache, a weak reference, a generator or a repeated run could hide."""

import collections
import contextlib
import enum
import functools
import os
import string
import sys
import types
import weakref

import numpy as np
import pytest
from differences import differences
from listing import Listing

import srcad

X = np.array([0.3, -0.9, 0.55, 1.4])
PROGRAMS = Listing()
program = PROGRAMS.add


def value_and_grad(function):
    return srcad.value_and_grad(function, backend="numpy")


def turns(x):
    return range(18 + int(x[0] > 0))


class Node:
    def __init__(self, value):
        self.value = value


@program
def cached_recursion_draws_once(x):
    generator = np.random.default_rng(0)

    @functools.cache
    def path(k):
        return x[0] * generator.normal() if k < 2 else path(k - 1) + x[1] * path(k - 2)

    return path(4 + int(x[0] > 0))


@program
def cached_recursion_counts_its_misses(x):
    misses = 0

    @functools.cache
    def path(k):
        nonlocal misses
        misses += 1
        return x[0] if k < 2 else path(k - 1) + x[1] * path(k - 2)

    return sum(path(k % 7) for k in turns(x)) * misses


@program
def cache_outlives_a_change_to_an_object(x):
    node, total = Node(x[0]), 0.0
    scaled = functools.cache(lambda k: node.value * k)
    for k in turns(x):
        total += scaled(k % 3)
        node.value *= 0.9
    return total


@program
def cache_outlives_a_write_to_an_array(x):
    y, total = x.copy(), 0.0
    squared = functools.cache(lambda k: y[k] ** 2)
    for k in turns(x):
        y *= 0.9
        total += squared(k % 3)
    return total


@program
def constant_keys_meet_those_of_a_run(x):
    generator = np.random.default_rng(0)
    noise = functools.cache(lambda k: x[k] * generator.normal())
    return noise(1) * sum(noise(k % 3) for k in turns(x)) * noise(2)


@program
def cache_tells_objects_and_keywords_apart(x):
    first, second, total = Node(x[0]), Node(x[1]), 0.0
    scaled = functools.cache(lambda node, a=0, b=0: node.value * (a + 2 * b))
    for k in turns(x):
        total += scaled(first, a=k % 3) * scaled(first, b=k % 3) + scaled(second, a=k % 3)
        first.value *= 0.9
    return total


@program
def cache_reads_through_a_partial_and_a_list(x):
    scale, total = 1.0, 0.0
    scaled = functools.cache(functools.partial(lambda parts, k: parts[0]() * x[k], [lambda: scale]))
    for k in turns(x):
        total += scaled(k % 3)
        scale += 1.0
    return total


@program
def cache_outlives_a_write_to_an_item(x):
    rows, total = [x * k for k in turns(x)], 0.0
    summed = functools.cache(lambda k: rows[k].sum())
    for k in turns(x):
        total += summed(k % 3)
        rows[k % 2][0] += 1.0
    return total


@program
def constant_key_comes_before_a_write(x):
    y = x.copy()
    squared = functools.cache(lambda k: y[k] ** 2)
    first = squared(1)
    y *= 2.0
    return first + sum(squared(k % 3) for k in turns(x))


@program
def cache_ignores_a_change_that_it_does_not_read(x):
    node, total = Node(x[0]), 0.0
    node.count = 0
    listed = functools.cache(lambda k: [node.value * k])
    for k in turns(x):
        total += listed(k % 3)[0]
        node.count += 1
    return total


@program
def view_in_a_generator_is_another_array(x):
    return x[0] * (1 + sum(v[:] is v for v in [x, 2 * x]))


@program
def dtype_of_no_items_in_a_generator(x):
    items = np.array([2 * k for k in range(int(x[0] > 0))])
    return x[0] * sum(array.dtype == float for array in [items])


@pytest.mark.parametrize("function", PROGRAMS)
def test_same_as_the_plain_function(function):
    compiled = value_and_grad(function)
    for x in (X, -1.07 * X):
        value, gradient = compiled(x)
        assert value == pytest.approx(function(x), rel=1e-12)
        np.testing.assert_allclose(gradient, differences(function, x), atol=1e-5)


@pytest.mark.parametrize("scales_array", [False, True])
def test_a_local_cache_outlives_changes_outside(scales_array):
    model = Node(types.SimpleNamespace(scale=1.0, weights=np.ones(3)))

    def f(x):
        total, term = 0.0, functools.cache(lambda k: model.value.scale * model.value.weights[k])
        for k in turns(x):
            total += term(k % 3)
            if scales_array:
                model.value.weights[:] += 1.0
            else:
                model.value.scale += 1.0
        return total * x[0]

    assert value_and_grad(f)(X)[1][0] == 7 * 1 + 6 * 2 + 6 * 3


def test_a_stale_answer_that_cannot_be_searched_for_is_refused_if_it_is_asked_for():
    def f(x, period):
        node, total = Node(x[0]), 0.0
        scaled = functools.cache(lambda k: Node(node.value))
        for k in turns(x):
            total += scaled(k % period).value
            node.value *= 2.0
        return total

    assert value_and_grad(f)(X, 99)[1][0] == 2**19 - 1
    with pytest.raises(srcad.UnsupportedError, match="earlier answer"):
        value_and_grad(f)(X, 3)


def test_a_cached_function_may_fill_a_scratch_array():
    scratch = np.zeros(2)

    @functools.cache
    def tripled(t):
        scratch[:] = t, 2 * t
        return scratch.sum()

    value, gradient = value_and_grad(lambda x: tripled(x[0]))(X)
    assert (value, gradient[0]) == (pytest.approx(0.9), 3.0)


def test_an_array_is_read_before_and_after_a_cached_function_writes_to_it():
    counts = np.zeros(1)

    @functools.cache
    def bump(k):
        counts[0] += k
        return 0.0

    assert srcad.jit(lambda: counts[0] + bump(3) + 2 * counts[0], backend="numpy")() == 6.0


@pytest.mark.parametrize(
    "holder", [weakref.WeakValueDictionary.values, lambda d: iter([d[0], d[1]])]
)
def test_an_item_of_an_opaque_iterator_shows_a_change(holder):
    first, second = Node(1.0), Node(2.0)
    nodes = holder(weakref.WeakValueDictionary({0: first, 1: second}))

    def f(x):
        total = 0.0
        for node in nodes:
            total += node.value * x[0]
            second.value = 7.0
        return total

    assert value_and_grad(f)(X)[1][0] == 8.0


def test_an_error_carries_the_argument_itself():
    def f(x, node):
        node.value = x[0]
        raise ValueError(node)

    node = Node(1.0)
    with pytest.raises(ValueError) as caught:
        srcad.jit(f, backend="numpy")(X, node)
    assert caught.value.args[0] is node and node.value == X[0]


@pytest.mark.parametrize("effect", ["print", "count", "write"])
def test_a_call_that_has_run_whole_does_not_have_its_effect_again(effect, capsys):
    state, counts = types.SimpleNamespace(calls=0), np.zeros(1)

    def doubled(a):
        if effect == "print":
            print("called")
        elif effect == "count":
            state.calls += 1
        else:
            counts[0] += 1
        return 2 * a

    def f(x):
        dispatched = functools.singledispatch(doubled)
        factor = dispatched(3.0) * x[0]
        return dispatched(factor)

    with pytest.raises(srcad.UnsupportedError, match="has to be followed") as caught:
        value_and_grad(f)(X)
    assert "dispatched(3.0)" in caught.value.position.text
    assert effect != "print" or capsys.readouterr().out == "called\n"


def test_a_stack_that_has_only_been_made_can_still_be_followed(capsys):
    def f(x):
        node = Node(x[0])
        with contextlib.ExitStack() as stack:
            factor = float(os.getenv("SRCAD_NO_SUCH_SETTING", "2"))
            stack.callback(setattr, node, "value", factor * x[0])
        print("done")
        return node.value

    assert value_and_grad(f)(X)[1][0] == 2.0
    assert capsys.readouterr().out == "done\n"


def test_an_array_that_is_logged_stored_and_returned_is_one(backend):
    state = types.SimpleNamespace(u=X.copy(), log=[])

    def step(edge):
        state.u[0] = edge
        state.u = 2 * state.u
        state.log.append(state.u)
        return state.u

    compiled = srcad.jit(step, backend=backend)
    first, second = compiled(1.0), compiled(3.0)
    assert first is state.log[0] and second is state.log[1] is state.u
    assert (first[0], second[0]) == (3.0, 6.0)


@pytest.mark.parametrize("holder", [lambda y: y[:2], lambda y: [y for _ in turns(y)][-1], Node])
def test_a_logged_array_stays_one_with_what_else_holds_it(holder):
    state = types.SimpleNamespace(held=None, log=[])

    def f(x):
        y = 2 * x
        state.log.append(y)
        state.held = holder(y)
        return y

    srcad.jit(f, backend="numpy")(X)[0] = 5.0
    assert getattr(state.held, "value", state.held)[0] == 5.0


def test_a_derivative_logs_a_view_of_a_captured_array():
    weights, log = np.ones(4), []

    def f(x):
        log.append(weights[:2])
        return x @ weights

    value_and_grad(f)(X)
    assert log[0].base is weights


def test_the_fields_of_a_dtype_may_be_renamed():
    dtype = np.dtype([("a", float), ("b", float)])
    position = srcad.jit(lambda: dtype.names.index("a"), backend="numpy")
    assert position() == 0
    dtype.names = "b", "a"
    assert position() == 1


def test_the_function_of_a_partial_cannot_be_replaced():
    def f(x):
        applied = functools.partial(np.sin)
        applied.func = np.cos
        return applied(x[0])

    with pytest.raises(AttributeError, match="readonly"):
        value_and_grad(f)(X)


@pytest.mark.parametrize("hold", [weakref.WeakKeyDictionary, weakref.WeakSet])
def test_a_weak_holder_is_not_given_a_copy_that_dies_at_once(hold):
    def f(x):
        node = Node(1.0)
        return x[0] * len(hold({node: 1}))

    with pytest.raises(srcad.UnsupportedError, match="weakly"):
        value_and_grad(f)(X)


@pytest.mark.parametrize("read", [len, list, lambda pool: list(pool.values()), lambda p: p.get(0)])
def test_a_weak_holder_is_refused_where_it_would_miss_an_object(read):
    outside = Node(2.0)

    def f(x, is_read):
        node, pool = Node(1.0), weakref.WeakValueDictionary()
        pool[0], pool[1] = node, outside
        if is_read:
            print(read(pool))
        return x[0] * pool[1].value + (2 in pool)

    assert value_and_grad(f)(X, False)[0] == 0.6
    with pytest.raises(srcad.UnsupportedError, match="weakly"):
        value_and_grad(f)(X, True)


def test_a_proxy_is_refused_only_where_it_is_used():
    def f(x, is_used):
        parent, child = Node(2.0), Node(x[0])
        child.parent = weakref.proxy(parent)
        weakref.finalize(child, lambda: None)
        return child.value * (child.parent if is_used else parent).value

    assert value_and_grad(f)(X, False)[1][0] == 2
    with pytest.raises(srcad.UnsupportedError, match="weakly"):
        value_and_grad(f)(X, True)


def test_a_finaliser_with_effects_is_refused():
    def f(x):
        node = Node(2.0)
        weakref.finalize(node, print, "gone")
        return x[0]

    with pytest.raises(srcad.UnsupportedError, match="weakly"):
        value_and_grad(f)(X)


def test_a_class_interns_its_instances(capsys):
    pool = weakref.WeakValueDictionary()

    class Unit:
        def __new__(cls, power):
            unit = pool.get(power)
            if unit is None:
                unit = pool[power] = object.__new__(cls)
            return unit

        def __init__(self, power):
            self.power = power
            print(power)

    def f(x):
        Unit(1)
        first, second = Unit(2), Unit(2)
        return x[0] * first.power * (1 + (first is second))

    assert value_and_grad(f)(X)[1][0] == 4
    assert capsys.readouterr().out.split() == ["1", "2", "2"]


def test_an_error_keeps_its_context_past_a_clean_up():
    def f(x):
        try:
            try:
                raise KeyError("first")
            except KeyError:
                raise ValueError("second")  # noqa: B904
        finally:
            print("done")

    with pytest.raises(ValueError, match="second") as caught:
        srcad.jit(f, backend="numpy")(X)
    assert isinstance(caught.value.__context__, KeyError)


def test_a_weak_set_takes_outside_objects_from_a_generator():
    nodes = [Node(1.0), Node(2.0)]
    gradient = value_and_grad(lambda x: x[0] * len(weakref.WeakSet(node for node in nodes)))(X)[1]
    assert gradient[0] == 2.0


def test_what_an_enum_reads_for_a_missing_value_may_change():
    settings = types.SimpleNamespace(fallback=1)

    class Order(enum.Enum):
        FIRST, SECOND = 1, 2

        @classmethod
        def _missing_(cls, value):
            return cls(settings.fallback)

    order = srcad.jit(lambda: Order(7).value, backend="numpy")
    assert order() == 1
    settings.fallback = 2
    assert order() == 2


@pytest.mark.parametrize("transform", [srcad.jit, srcad.value_and_grad])
def test_a_write_raises_only_if_a_branch_has_chosen_the_read_only_array(transform):
    frozen = np.ones(4)
    frozen.flags.writeable = False

    def f(x):
        chosen = frozen[:] if x[0] < 0 else 2 * x
        chosen[0] = 1.0
        return chosen.sum()

    compiled = transform(f, backend="numpy")
    result = compiled(X)
    assert (result if transform is srcad.jit else result[0]) == pytest.approx(f(X))
    with pytest.raises(ValueError, match="read-only"):
        compiled(-X)


def test_the_length_of_a_string_may_read_a_variable():
    padding = Node(1)

    class Padded(str):
        def __len__(self):
            return padding.value

    name = Padded("a")
    gradient = srcad.grad(lambda x: x * len(name), backend="numpy")
    switched = srcad.grad(lambda x: x if name else -x, backend="numpy")
    assert (gradient(1.0), switched(1.0)) == (1, 1)
    padding.value = 0
    assert (gradient(1.0), switched(1.0)) == (0, -1)


@pytest.mark.parametrize("base", [str, bytes])
def test_the_items_of_a_string_may_depend_on_a_variable(base):
    count = Node(1)

    class Repeated(base):
        def __iter__(self):
            return iter(range(count.value))

    name = Repeated()
    gradient = srcad.grad(lambda x: sum(x for _ in name), backend="numpy")
    assert gradient(1.0) == 1
    count.value = 3
    assert gradient(1.0) == 3


def test_a_text_shows_what_a_derivative_has_written(capsys):
    level = np.ones(1)

    class Gauge:
        def __repr__(self):
            return str(level[0])

    def f(x):
        level[0] = x[0]
        print([Gauge()])
        level[0] = 123.5
        return x[1] * len(f"{[Gauge()]}")

    assert value_and_grad(f)(X)[1][1] == len("[123.5]")
    assert capsys.readouterr().out == "[0.3]\n"
    assert level[0] == 1


def test_a_standard_class_may_be_patched_between_calls(monkeypatch):
    def f():
        return len(string.Template.delimiter), collections.Counter("aab").total()

    compiled = srcad.jit(f, backend="numpy")
    assert compiled() == (1, 3)
    monkeypatch.setattr(string.Template, "delimiter", "$$")
    assert compiled() == (2, 3)
    monkeypatch.setattr(collections.Counter, "total", lambda self: 9)
    assert compiled() == (2, 9)


def test_a_cached_function_of_a_float_writes_only_when_it_misses():
    misses = np.zeros(1)

    @functools.cache
    def doubled(v):
        misses[0] += 1
        return 2 * v

    compiled = srcad.jit(lambda x: doubled(float(x[0])) + misses[0], backend="numpy")
    assert [compiled(x) for x in (X, X, -X)] == pytest.approx([1.6, 1.6, 1.4])


def test_an_error_from_a_branch_keeps_its_context_through_a_handler():
    def f(x):
        try:
            try:
                if x[0] > 0:
                    raise KeyError("first")
            except KeyError:
                raise ValueError("second")  # noqa: B904
        except ValueError:
            if x[1] < 0:
                raise

    with pytest.raises(ValueError, match="second") as caught:
        srcad.jit(f, backend="numpy")(X)
    assert isinstance(caught.value.__context__, KeyError)


def test_a_handled_error_has_a_traceback_that_cannot_be_read():
    def f(read):
        try:
            raise KeyError("first")
        except KeyError:
            return read(sys.exc_info()[2])

    compiled = srcad.jit(f, backend="numpy")
    assert compiled(lambda traceback: traceback is not None)
    with pytest.raises(srcad.UnsupportedError, match="traceback"):
        compiled(lambda traceback: traceback.tb_lineno)


@pytest.mark.parametrize("base", [str, tuple, enum.StrEnum])
def test_the_equality_of_keys_may_depend_on_a_variable(base):
    lenient = Node(True)

    class Key(base):
        def __eq__(self, other):
            return lenient.value or self[0] == other[0]

        def __hash__(self):
            return 1

    a, b = Key("Letters", "a b") if base is enum.StrEnum else map(Key, "ab")
    table = {a: 3}
    compiled = srcad.jit(lambda: (len({a, b}), table.get(b)), backend="numpy")
    assert compiled() == (1, 3)
    lenient.value = False
    assert compiled() == (2, None)


class Angle(np.float64):
    def __add__(self, other):
        return Angle(super().__add__(other) % 1)

    def __rmul__(self, other):
        return 3 * other


def test_a_subclass_of_numpys_float_has_its_own_operators():
    start = Angle(0.9)

    def f(x):
        return (start + x[0] + x[3]) ** 2 + x[1] * start + np.sum(x * start) / start

    value, gradient = value_and_grad(f)(X)
    assert value == pytest.approx(f(X))
    np.testing.assert_allclose(gradient, differences(f, X), rtol=1e-6)


def test_an_iterator_has_the_class_that_python_gives_it():
    def classes(x):
        sequences = [1], (1,), "a", range(2), {1: 2}, {1: 2}.items(), x
        return tuple([(type(iter(one)), type(reversed(one))) for one in sequences])

    assert srcad.jit(classes, backend="numpy")(X) == classes(X)
