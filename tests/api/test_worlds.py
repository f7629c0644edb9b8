"""Each scenario makes a function and the world that it lives in. Over several calls, a transformed
copy gives the plain one's values and slopes, and leaves its world as that does."""

import array
import functools
import logging
import random
import types
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import scipy.interpolate
import scipy.sparse
import scipy.sparse.linalg
import scipy.stats

import srcad

X = np.array([0.7, -1.3, 2.1])
POINTS = X, X, -X
State = types.SimpleNamespace
RIGHT, REFUSED = [], []


class World(NamedTuple):
    f: Callable
    change: Callable = lambda: None  # after each call, and before its pullback
    state: object = None


def right(scenario):
    RIGHT.append(scenario)
    return scenario


def refused(reason):
    return lambda scenario: REFUSED.append(pytest.param(scenario, reason, id=scenario.__name__))


def opaque(text, **names):
    exec(text, names := {"np": np, **names})
    return names["f"]


def with_rule(function, slope):
    srcad.defvjp(function)(lambda d_out, out, t: (d_out * slope(t),))
    return function


def plain_value(scenario, calls, shift=0.0):
    world = scenario()
    for x in POINTS[: calls - 1]:
        world.f(x)
        world.change()
    return world.f(POINTS[calls - 1] + shift), repr(world.state)


@right
def rule_over_an_output_argument():
    fill = opaque("def f(t, out):\n out[:] = t * t")

    def square(t):
        out = np.zeros(3)
        fill(t, out)
        return out

    with_rule(square, lambda t: 2 * t)
    return World(lambda x: np.sum(square(x) ** 2))


@right
def rule_over_a_captured_output():
    fill, out = opaque("def f(t, out):\n out[:] = t * t"), np.zeros(3)

    def square(t):
        fill(t, out)
        return out.copy()

    with_rule(square, lambda t: 2 * t)
    return World(lambda x: np.sum(square(x) ** 2))


@right
def rule_over_a_reused_buffer():
    square = opaque("def f(t):\n out[:] = t * t\n return out", out=np.zeros(3))
    with_rule(square, lambda t: 2 * t)
    return World(lambda x: square(x).copy() @ square(2 * x))


@right
def rule_that_reads_what_its_function_kept():
    state = State(last=None)

    def total(t):
        state.last = np.exp(t)
        return np.sum(state.last)

    with_rule(total, lambda t: state.last)
    return World(lambda x: total(x) + total(2 * x))


@right
def rule_over_a_counter():
    state = State(calls=0)

    def square(t):
        state.calls += 1
        return t * t

    with_rule(square, lambda t: 2 * t)
    return World(lambda x: square(x[0]) * state.calls, state=state)


@right
def rule_over_opaque_code_with_settings():
    state = State(calls=0, gain=1.0)
    scaled = opaque("def f(t):\n state.calls += 1\n return state.gain * t", state=state)
    with_rule(scaled, lambda t: state.gain)

    def f(x):
        state.gain += 1
        return scaled(x[0]) * state.calls

    return World(f, state=state)


@right
def rule_whose_array_is_written_later():
    def f(x):
        weights = np.ones(3)

        def energy(t):
            return np.sum(weights * t * t)

        @srcad.defvjp(energy)
        def _(d_out, out, t):
            return (2 * d_out * weights * t,)

        first = energy(x)
        weights *= 2
        return first + energy(x)

    return World(f)


@refused("leaves in an object")
def rule_with_a_plain_object_for_a_result():
    def boxed(t):
        return State(value=t * t)

    srcad.defvjp(boxed)(lambda d_out, out, t: (None,))
    return World(lambda x: boxed(x[0]).value)


@right
def pure_call_before_opaque_change():
    density = scipy.stats.gaussian_kde([0.0, 1.0, 3.0])

    def f(x):
        before = density(1.0)[0]
        density.set_bandwidth(density.factor * 2)
        return before * x[0] + density(1.0)[0] * x[1]

    return World(f)


@right
def buffer_that_opaque_code_changes():
    items = array.array("d", [1.0, 2.0, 3.0])
    bump = opaque("def f():\n items[0] += 1\n return 2.0", items=items)
    return World(lambda x: (np.array(items) @ x) * bump() + np.array(items) @ x, state=items)


@right
def captured_array_that_opaque_code_changes():
    weights = np.ones(3)
    bump = opaque("def f():\n weights[0] += 1", weights=weights)

    def f(x):
        before = weights @ x**2
        bump()
        return before + weights @ x**2

    return World(f, state=weights)


@right
def matrix_and_spline_changed_before_the_pullback():
    matrix = scipy.sparse.csr_array(2 * np.eye(3))
    spline = scipy.interpolate.CubicSpline([-3.0, 0.0, 1.0, 3.0], [0.0, 1.0, 4.0, 2.0])

    def change():
        matrix.data[0] += 1
        spline.c[...] *= 2

    return World(lambda x: np.sum((matrix @ x) ** 2 + spline(x)), change)


@right
def operator_that_reads_a_changed_setting():
    state = State(gain=2.0)
    scale = scipy.sparse.linalg.LinearOperator((3, 3), lambda v: state.gain * v, dtype=float)

    def f(x):
        state.gain += 1
        return (scale @ np.ones(3)) @ x

    return World(f, state=state)


@right
def generator_that_reads_and_changes_settings():
    state = State(gain=1.0, taken=0)

    def batches():
        while True:
            state.taken += 1
            yield state.gain * np.ones(3)

    stream = batches()

    def f(x):
        total = 0.0
        for _, batch in zip(range(2), stream):
            total += state.taken * (batch @ x)
        return total

    return World(f, lambda: setattr(state, "gain", 3.0), state)


@right
def weak_proxy_of_a_changed_object():
    class Model:
        gain = 1.0

    model = Model()
    proxy = weakref.proxy(model)

    def f(x):
        model.gain += 1
        return proxy.gain * x[0]

    return World(f)


@refused("read-only view")
def view_of_a_changed_dict():
    table = {"gain": 1.0}
    view = types.MappingProxyType(table)

    def f(x):
        table["gain"] += 1
        return view["gain"] * x[0]

    return World(f)


@right
def noise_that_is_drawn_once():
    generator, state, table = np.random.default_rng(0), State(noise=None), {}

    def f(x):
        if state.noise is None:
            state.noise = generator.normal(size=3)
        for _ in x:
            if "noise" not in table:
                table["noise"] = generator.normal(size=3)
        return (state.noise + table["noise"]) @ x

    return World(f, state=(state, table))


@right
def list_that_opaque_code_gives_twice():
    pair, make = (
        opaque("f = lambda: [[1.0]] * 2"),
        opaque("f = lambda: State(a=[1.0])", State=State),
    )

    def f(x):
        first, second = pair()
        made = make()
        third, fourth = made.a, made.a
        second[0], fourth[0] = 5.0, 7.0
        return first[0] * x[0] + third[0] * x[1]

    return World(f)


@refused("has been rebound")
def function_that_opaque_code_keeps():
    held = []
    keep, run = opaque("f = held.append", held=held), opaque("f = lambda: held[-1]()", held=held)

    def f(x):
        gain = 2.0
        keep(lambda: gain)
        gain = 3.0
        return run() * x[0]

    return World(f)


@right
def function_that_opaque_code_only_calls():
    run = opaque("f = lambda function: function()")

    def f(x):
        gain = 2.0
        first = run(lambda: gain)
        gain = x[0]
        return first * gain * run(lambda: 3.0)

    return World(f)


@right
def log_of_things_that_change_later():
    log = []

    def f(x):
        u, row = 2 * x, []
        log.append(State(u=u))
        for value in x:
            if value > 0:
                row.append(1)
            log.append(row)
        u *= 3
        return u.sum()

    return World(f, state=log)


@right
def method_of_a_list_under_another_name():
    log = []
    append = log.append

    def f(x):
        append(1)
        return x[0]

    return World(f, state=log)


@right
def array_inside_an_array_of_objects():
    def f(x):
        rows = np.empty(2, object)
        rows[0] = np.ones(3)
        rows[0][0] = 3.0
        return rows[0] @ x

    return World(f)


@right
def cache_with_a_counter_and_a_differentiated_key():
    state = State(misses=0)

    @functools.cache
    def square(t):
        state.misses += 1
        return t * t

    return World(lambda x: square(x[0]) + square(x[0]) * x[1], state=state)


@right
def cached_array_that_the_function_changes():
    kernel, width = functools.cache(lambda s: s * np.ones(3)), np.array([0.5])

    def f(x):
        weights = kernel(width[0])
        weights *= 2
        return kernel(width[0]) @ x

    return World(f)


@right
def cached_object_that_its_user_changes():
    model, width = functools.cache(lambda s: State(gain=s)), np.array([0.5])
    return World(lambda x: model(width[0]).gain * x[0], lambda: setattr(model(0.5), "gain", 7.0))


@right
def cached_method_with_a_stale_answer():
    class Model:
        gain = 2.0

        @functools.lru_cache  # noqa: B019
        def scaled(self, t):
            return self.gain * t

    model = Model()
    return World(lambda x: model.scaled(2) * x[0], lambda: setattr(model, "gain", 5.0))


@right
def own_cache_of_draws_and_counts():
    generator, width = np.random.default_rng(0), np.array([0.5])

    def f(x):
        misses = []
        noise = functools.cache(lambda s: s * generator.normal())

        @functools.cache
        def square(t):
            misses.append(1)
            return t * t

        total = square(x[0]) + square(x[0]) + square(x[1])
        return total * len(misses) + noise(width[0]) * x[0] + noise(width[0]) * x[1]

    return World(f)


@refused("no longer gives")
def own_cache_with_a_stale_answer():
    def f(x):
        gain = 2.0
        scaled = functools.cache(lambda t: gain * t)
        first = scaled(x[0])
        gain = 3.0
        return first + scaled(x[0])

    return World(f)


@right
def rule_over_an_output_that_opaque_code_keeps():
    attach = opaque("f = lambda out: State(out=out)", State=State)
    fill = opaque("def f(kernel, t):\n kernel.out[:] = t * t")

    def square(t):
        out = np.zeros(3)
        fill(attach(out), t)
        return out

    with_rule(square, lambda t: 2 * t)
    return World(lambda x: np.sum(square(x)))


@right
def generator_that_shuffles_a_captured_array():
    data, generator = np.arange(12.0).reshape(4, 3), np.random.default_rng(0)
    epochs = (generator.shuffle(data) for _ in range(100))

    def f(x):
        total = 0.0
        for _ in zip(range(2), epochs):
            total += data[0] @ x**2
        return total

    return World(f)


@right
def cache_and_caller_count_in_one_dict():
    counts = {"calls": 0, "misses": 0}

    @functools.cache
    def square(t):
        counts["misses"] += 1
        return t * t

    def f(x):
        counts["calls"] += 1
        return square(x[0]) + square(x[0])

    return World(f, state=counts)


@right
def cache_inside_a_batch():
    state = State(gain=2.0)
    scaled = functools.cache(lambda t: state.gain * t * t)
    return World(lambda x: np.sum(srcad.vmap(scaled, backend="numpy")(x)))


@right
def draw_into_an_array_given_by_position():
    generator = np.random.default_rng(0)

    def f(x):
        noise = np.zeros(3)
        generator.standard_normal(None, np.float64, noise)
        return noise @ x

    return World(f)


@refused("drawn from a list")
def change_to_a_drawn_object():
    def f(x):
        agents = [State(gain=1.0), State(gain=2.0)]
        random.choice(agents).gain = 5.0
        return agents[0].gain * x[0] + agents[1].gain * x[1]

    return World(f)


@refused("Random.choice")
def draw_from_a_log():
    log = []

    def f(x):
        log.append(x[0])
        return random.choice(log) * x[1]

    return World(f)


@right
def attribute_that_a_reporting_call_changes():
    logger = logging.Logger("own")

    def f(x):
        logger.setLevel(logger.level + 1)
        return logger.level * x[0]

    return World(f)


@right
def bases_and_dispatch_that_change():
    first, second = (type("Base", (), {"gain": gain}) for gain in (1.0, 2.0))
    model, scale = type("Model", (first,), {})(), functools.singledispatch(lambda key: 1.0)
    scale.register(str, lambda key: 2.0)
    changes = [
        lambda: setattr(type(model), "__bases__", (second,)),
        lambda: scale.register(str, lambda key: 3.0),
        lambda: None,
    ]
    return World(lambda x: model.gain * scale("a") * x[0], lambda: changes.pop(0)())


@right
def primal_of_a_transformed_function():
    slope = srcad.grad(lambda t: np.sum(t**3), backend="numpy")
    return World(lambda x: slope.primal(x) + slope(x)[0])


@right
def scratch_state_that_called_code_does_not_name():
    class Model:
        def __init__(self):
            self.calls, self.last, self.scratch, self.rows = 0, None, np.zeros(3), np.eye(3)
            self.double = scipy.sparse.linalg.LinearOperator((3, 3), self.apply, dtype=float)
            self.stream = (row for _ in range(100) for row in self.rows)

        def apply(self, v):
            return 2 * v

        def loss(self, x):
            self.calls, self.last = self.calls + 1, x * x
            total = np.sum(halved(self.last) * (self.double @ np.ones(3)))
            for _, row in zip(range(2), self.stream):
                self.scratch[:] = row * x
                total += self.scratch @ self.rows[0]
            return total

    model = Model()
    halved = with_rule(opaque("f = lambda u: u / model.apply(1)", model=model), lambda t: 0.5)
    return World(model.loss)


@refused("writes to a captured array")
def rule_over_opaque_code_that_reads_a_written_array():
    gains = np.ones(3)
    scaled = with_rule(opaque("f = lambda t: gains[0] * t", gains=gains), lambda t: 5.0)

    def f(x):
        gains[0] = 5.0
        return scaled(x[0])

    return World(f)


def by_gradient(world, x, backend):
    value, gradient = srcad.value_and_grad(world.f, backend=backend)(x)
    state = repr(world.state)
    world.change()
    return value, gradient, state


def by_pullback(world, x, backend):
    value, pullback = srcad.vjp(world.f, x, backend=backend)
    state = repr(world.state)
    world.change()
    return value, pullback(1.0)[0], state


@pytest.mark.parametrize("way", [by_gradient, by_pullback])
@pytest.mark.parametrize("backend", ["numpy", pytest.param("c", marks=pytest.mark.slow)])
@pytest.mark.parametrize("scenario", RIGHT)
def test_each_call_is_the_plain_one(scenario, backend, way):
    world = scenario()
    for calls, x in enumerate(POINTS, 1):
        value, gradient, state = way(world, x, backend)
        assert (pytest.approx(value), state) == plain_value(scenario, calls)
        ends = [[plain_value(scenario, calls, h * e)[0] for e in np.eye(3)] for h in (1e-6, -1e-6)]
        assert gradient == pytest.approx(np.subtract(*ends) / 2e-6, abs=1e-5)


@pytest.mark.parametrize("scenario, reason", REFUSED)
def test_what_would_differ_is_refused(scenario, reason):
    with pytest.raises(srcad.UnsupportedError, match=reason):
        by_gradient(scenario(), X, "numpy")


def test_an_argument_that_opaque_code_reaches_by_another_name():
    weights = np.ones(3)
    bump = opaque("def f():\n weights[0] += 1", weights=weights)

    def f(x, w):
        before = w @ x
        bump()
        return before + w @ x

    value, gradient = srcad.value_and_grad(f, backend="numpy")(X, weights)
    assert (value, gradient.tolist()) == (pytest.approx(2 * X.sum() + X[0]), [3.0, 2.0, 2.0])


def test_a_log_that_becomes_a_list_that_is_read():
    gains = [1.0]

    def f(x, log):
        log.append(5.0)
        return gains[-1] * x[0]

    gradient = srcad.grad(f, backend="numpy")
    assert [gradient(X, log)[0] for log in ([], gains)] == [1.0, 5.0]


class Square:
    def __call__(self, t):
        return t * t


@pytest.mark.parametrize(
    "make",
    [
        Square,
        lambda: functools.cache(lambda t: t * t),
        lambda: srcad.jit(lambda t: t * t, backend="numpy"),
    ],
)
def test_a_rule_for_one_callable_object(make):
    plain, ruled = make(), with_rule(make(), lambda t: 7.0)
    slope = srcad.grad(lambda t, function: function(t), backend="numpy")
    assert [slope(1.0, function) for function in (plain, ruled, plain)] == [2.0, 7.0, 2.0]


def test_stop_gradient_of_a_plain_object():
    def f(x):
        return srcad.stop_gradient(State(inner=State(gain=x[0]))).inner.gain * x[1]

    assert srcad.grad(f, backend="numpy")(X).tolist() == [0.0, X[0], 0.0]


def test_a_gradient_that_cannot_be_checked(monkeypatch):
    def f(z):
        return (z * np.conj(z)).real

    with pytest.raises(srcad.UnsupportedError, match="cannot check"):
        srcad.check(f, 3 + 4j, backend="numpy")
    monkeypatch.setenv("SRCAD_CHECK", "1")
    with pytest.warns(RuntimeWarning, match="cannot check"):
        assert srcad.grad(f, backend="numpy")(3 + 4j) == 6 + 8j


@pytest.mark.parametrize("sparse", [False, True])
def test_a_forward_jacobian_through_calls_with_effects(sparse):
    doubled = functools.cache(lambda t: t * np.full(3, 2.0))
    jacobian = functools.partial(srcad.jacobian, mode="forward", sparse=sparse, backend="numpy")
    assert jacobian(lambda x: doubled(x[0]))(X).sum() == 6.0
    with pytest.raises(srcad.UnsupportedError, match="triangular"):
        jacobian(lambda x: x + random.triangular(x[0], 5.0))(X)


def test_the_members_of_a_batch_share_what_is_drawn_once():
    world = noise_that_is_drawn_once()
    first, second = srcad.vmap(srcad.grad(world.f), backend="numpy")(np.array([X, -X]))
    assert first.tolist() == second.tolist() == [world.f(unit) for unit in np.eye(3)]
