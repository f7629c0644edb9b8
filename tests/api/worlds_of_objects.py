"""Scenarios with objects that the function shares with opaque code or with its caller."""

import array
import functools
import logging
import random
import types
import weakref

import numpy as np
import scipy.interpolate
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg
import scipy.stats
from worlds import State, World, opaque, refused, right, with_rule

import srcad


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


@right
def view_of_a_changed_dict():
    table = {"gain": 1.0, "offset": 2.0}
    view = types.MappingProxyType(table)

    def f(x):
        table["gain"] += 1
        table["scratch"] = 0.0
        count = len(view)
        del table["scratch"]
        return view["gain"] * x[0] + view["offset"] * count

    return World(f)


@right
def bounds_that_opaque_code_changes():
    gain = opaque("def f():\n return 2.0")
    widen = opaque("def f(bounds):\n bounds.lb = bounds.lb - 2\n return 1.5")

    def f(x):
        bounds = scipy.optimize.Bounds([0.0], [1.0])
        scaled = x[0] * gain() * widen(bounds)
        return scaled + bounds.lb[0] * x[1]

    return World(f)


@right
def slot_that_opaque_code_changes():
    confine = opaque("def f(spline):\n spline.extrapolate = False\n return 1.5")

    def f(x):
        spline = scipy.interpolate.CubicSpline([0.0, 1.0, 2.0], [0.0, 1.0, 4.0])
        return x[0] * confine(spline) + spline.extrapolate * x[1]

    return World(f)


@right
def result_of_a_solver_that_opaque_code_reads():
    score = opaque("def f(found):\n return float(found.fun) + 1")

    def f(x):
        found = scipy.optimize.minimize_scalar(lambda t: (t - 2) ** 2)
        return score(found) * x[0] + found.x * x[1]

    return World(f)


@right
def matrix_that_opaque_code_changes():
    mark = opaque("def f(matrix):\n matrix[0, 0] = 7\n return 1.5")

    def f(x):
        matrix = np.matrix([[1.0, 2.0], [3.0, 4.0]])
        return mark(matrix) * x[0] + (matrix * matrix)[0, 0] * x[1]

    return World(f)


@right
def operator_that_opaque_code_has_used():
    matrix = np.array([[1.0, 2.0], [0.0, 3.0]])
    corner = opaque("def f(operator):\n return operator.matvec(np.ones(2))[0]")

    def f(x):
        operator = scipy.sparse.linalg.aslinearoperator(matrix)
        first = corner(operator) * x[0] + (operator**2).rmatmat(matrix)[1, 1]
        return first + operator.adjoint().matvec(x[:2])[1] * (operator.transpose() @ x[:2])[0]

    return World(f)


@right
def noise_that_is_drawn_once():
    generator, state, table = np.random.default_rng(0), State(noise=None, calls=0), {}

    def f(x):
        state.calls += 1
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
        np.random.choice(agents, 1)[0].gain = 5.0
        return agents[0].gain * x[0] + agents[1].gain * x[1]

    return World(f)


@right
def method_that_changes_a_drawn_list():
    generator = random.Random(0)

    def f(x):
        rows = [[1.0], [2.0]]
        generator.choice(rows).append(3.0)
        return len(rows[0]) * x[0] + len(rows[1]) * x[1]

    return World(f)


@refused("drawn from a list")
def method_of_a_drawn_item_that_has_changed():
    def f(x):
        agents = [{"gain": 1.0}, {"gain": 2.0}]
        drawn = np.random.permutation(agents)[0]
        agents[0]["gain"] = agents[1]["gain"] = 5.0
        return drawn.get("gain") * x[0]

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


@right
def keys_that_become_floats():
    state = State(table={1: 2.0})
    change = functools.partial(setattr, state, "table", {1.0: 2.0})
    return World(lambda x: sum(len(str(key)) for key in state.table) * x[0], change)
