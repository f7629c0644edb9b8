"""stop_gradient, custom rules and checkpoints."""

import functools
import gc
import pickle
import struct
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import srcad

X = np.array([0.3, -1.2, 0.8, 2.0, 0.5])


def test_stop_gradient(backend):
    def f(x):
        frozen = srcad.stop_gradient({"x": x})
        return np.sum(x * frozen["x"])

    assert_allclose(srcad.grad(f, backend=backend)(X), X)
    assert srcad.stop_gradient(X) is X


def test_what_stop_gradient_gives_is_the_same_container():
    def f(x):
        state = {"x": x, "steps": [1], "gone": 0}
        frozen = srcad.stop_gradient(state)
        frozen["steps"].append(2)
        frozen["y"] = 2 * x
        state["steps"][0] = 5
        del state["gone"]
        count = frozen["steps"][0] + len(state["steps"]) + len(frozen) + (frozen is state)
        return count * np.sum(state["y"] * frozen["x"])

    value, gradient = srcad.value_and_grad(f, backend="numpy")(X)
    assert value == pytest.approx(f(X))
    assert_allclose(gradient, 22 * X)


def test_a_stopped_function_sees_its_variables_rebound():
    def f(x):
        def scaled():
            return gain * x

        gain = 1
        frozen = srcad.stop_gradient(scaled)
        gain = 3
        return np.sum(x * frozen())

    assert_allclose(srcad.grad(f, backend="numpy")(X), 3 * X)


@pytest.mark.parametrize("key", ["u", "history"])
def test_only_the_entry_that_changed_behind_stop_gradient_is_refused(key):
    def f(x, read):
        state = {"u": x * 1, "history": [v for v in x if v > 0], "k": x * 2}
        frozen = srcad.stop_gradient(state)
        state["u"] = state["u"] * 2
        state["history"].append(x[0])
        return np.sum(x * frozen[read][0])

    gradient = srcad.grad(f, backend="numpy")
    assert_allclose(gradient(X, "k"), np.full(5, 2 * X[0]))
    with pytest.raises(srcad.UnsupportedError, match="second name"):
        gradient(X, key)


def test_a_rule_does_not_cover_its_argument_read_through_a_closure():
    def f(x, multiplies):
        def doubled(a):
            return a * x if multiplies else 2 * a + (x[0] > 0) + len(x)

        srcad.defvjp(doubled)(lambda d_out, out, a: (d_out * x if multiplies else 2 * d_out,))
        return np.sum(doubled(x))

    gradient = srcad.grad(f, backend="numpy")
    assert_allclose(gradient(X, False), np.full(5, 2.0))
    with pytest.raises(srcad.UnsupportedError, match="not one of its arguments"):
        gradient(X, True)


def sourceless_cube():
    namespace = {}
    exec("def cube(x, k):\n    return k * x**3", namespace)
    return namespace["cube"]


@pytest.mark.parametrize("direction", ["vjp", "jvp"])
def test_one_rule_serves_every_mode(backend, direction):
    cube = sourceless_cube()

    def f(x, k):
        return np.sum(np.sin(cube(x, k)))

    with pytest.raises(srcad.UnsupportedError, match="defvjp"):
        srcad.grad(f, backend=backend)(X, 2.0)
    if direction == "vjp":
        srcad.defvjp(cube)(lambda d_out, out, x, k: (3 * k * x**2 * d_out, np.sum(d_out * out) / k))
    else:
        srcad.defjvp(cube)(lambda t, out, x, k: 3 * k * x**2 * t[0] + out / k * t[1])
    slope = np.cos(2 * X**3) * 6 * X**2
    d_x, d_k = srcad.grad(f, (0, 1), backend=backend)(X, 2.0)
    assert_allclose(d_x, slope)
    assert_allclose(d_k, np.cos(2 * X**3) @ X**3)
    assert_allclose(srcad.jvp(f, (X, 2.0), (X, None), backend=backend)[1], slope @ X)
    curvature = np.cos(2 * X**3) * 12 * X - np.sin(2 * X**3) * 36 * X**4
    assert_allclose(srcad.hessian(f, backend=backend)(X, 2.0), np.diag(curvature))


def test_a_new_rule_reaches_compiled_functions(backend):
    def identity(x):
        return x

    g = srcad.grad(lambda x: np.sum(identity(x) ** 2), backend=backend)
    assert_allclose(g(X), 2 * X)
    assert_allclose(g(X), 2 * X)

    @srcad.defvjp(identity)
    def clipped(d_out, out, x):
        d_out[d_out > 1.0] = 1.0
        return (d_out,)

    assert_allclose(g(X), np.minimum(2 * X, 1.0))


def test_rule_for_a_builtin_in_a_loop(backend):
    def rounded(x):
        return struct.unpack("f", struct.pack("f", x))[0]

    srcad.defvjp(rounded)(lambda d_out, out, x: (d_out,))

    def f(x):
        return sum(rounded(v) ** 2 for v in x)

    assert_allclose(srcad.grad(f, backend=backend)(X), 2 * X, rtol=1e-6)


@pytest.mark.parametrize(
    "returned, complaint",
    [
        (lambda d: (d,), "2 gradients"),
        (lambda d: (d, d), "axes"),
        (lambda d: (d[1:], d[0]), "shape"),
    ],
)
def test_a_malformed_rule_is_named(backend, returned, complaint):
    def scaled(x, k):
        return x * k

    @srcad.defvjp(scaled)
    def careless(d_out, out, x, k):
        return returned(d_out)

    with pytest.raises(srcad.SrcadError, match=f"careless.*scaled.*{complaint}"):
        srcad.grad(lambda x, k: np.sum(scaled(x, k)), (0, 1), backend=backend)(X, 2.0)


def test_only_what_a_rule_reads_is_saved():
    def double(x):
        return 2.0 * np.sin(x)

    def f(x, steps):
        for _ in range(steps):
            x = double(x)
        return np.sum(x)

    srcad.defvjp(double)(lambda d_out, out, x: (2.0 * d_out,))
    assert srcad.grad(f).explain(X, 3).saved == []


def diffuse(u, rate, steps, loop):
    old, new = u.copy(), u.copy()
    for t in loop(range(steps)):
        new[1:-1] = old[1:-1] + rate * np.tanh(old[2:] - 2 * old[1:-1] + old[:-2])
        old, new = new, old
        rate = rate * 0.99 + 0.001 * old[2]
        if t == 17:
            break
    return np.sum(old**3)


@pytest.mark.parametrize("steps", [0, 1, 10, 30])
def test_checkpointed_loop_gives_the_same_gradient(backend, steps):
    g = srcad.grad(diffuse, (0, 1), backend=backend)
    want = g(X, 0.2, steps, iter)
    for loop in (srcad.checkpointed, lambda turns: srcad.checkpointed(turns, every=4)):
        for found, expected in zip(g(X, 0.2, steps, loop), want):
            assert_allclose(found, expected)


def stencil(u, steps):
    for _ in srcad.checkpointed(range(steps)):
        u[1:-1] += 0.1 * np.tanh(u[2:] - u[:-2])
    return np.sum(u**2)


def test_checkpointed_loop_saves_one_state_for_each_stride():
    u = np.linspace(0, 1, 1000)
    saved = srcad.grad(stencil).explain(u, 400).saved
    assert sum(entry.size for entry in saved if entry.per_iteration) == 20 * u.nbytes


def test_checkpoint_prints_once_and_nests(backend, capsys):
    @srcad.checkpoint
    def step(x, k):
        print("step")
        return np.sin(k * np.exp(x))

    def f(x, k):
        for _ in range(3):
            x = step(x, k)
        return np.sum(x)

    def plain(x, k):
        for _ in range(3):
            x = np.sin(k * np.exp(x))
        return np.sum(x)

    for transform in (srcad.grad, srcad.hessian):
        assert_allclose(
            transform(f, backend=backend)(X, 0.7), transform(plain, backend="numpy")(X, 0.7)
        )
        assert capsys.readouterr().out == "step\n" * 3
    assert [entry.name for entry in srcad.grad(f).explain(X, 0.7).saved] == ["x"]


class Calling:
    def __init__(self, function):
        self.function = function

    def __call__(self, x):
        return self.function(x)


@pytest.mark.parametrize("kind", ["function", "rule that calls its function", "instance"])
def test_a_dropped_function_with_a_rule_is_freed(kind):
    def fit():
        data = np.ones(1000)

        def solve(x):
            return np.sum(data) * x

        target = Calling(solve) if kind == "instance" else solve
        if kind == "rule that calls its function":
            srcad.defvjp(target)(lambda d_out, out, x: (2 * solve(d_out),))
        else:
            srcad.defvjp(target)(lambda d_out, out, x: (2 * d_out * np.sum(data),))
        gc.collect(0)
        assert srcad.grad(target, backend="numpy")(1.0) == 2000.0
        return weakref.ref(data)

    held = [fit() for _ in range(5)]
    gc.collect()
    gc.collect()  # a rule may be released by the collection of its function
    assert [data() is None for data in held[:-1]] == [True] * 4


def test_a_wrapper_neither_takes_nor_replaces_a_rule():
    def inner(x):
        return x

    def outer(x):
        return 5 * x

    srcad.defvjp(inner)(lambda d_out, out, x: (2 * d_out,))
    srcad.defvjp(outer)(lambda d_out, out, x: (3 * d_out,))
    functools.update_wrapper(outer, inner)
    plain = functools.wraps(inner)(lambda x: 7 * x)
    gc.collect()
    assert [srcad.grad(f, backend="numpy")(1.0) for f in (inner, outer, plain)] == [2, 3, 7]


def cubes(u):
    return np.sum(u**3)


@srcad.checkpoint
def decorated_cubes(u):
    return np.sum(u**3)


class Cubes:
    @srcad.checkpoint
    def total(self, u):
        return np.sum(u**3)


@pytest.mark.parametrize(
    "step",
    [
        srcad.checkpoint(cubes),
        decorated_cubes,
        srcad.checkpoint(decorated_cubes),
        Cubes().total,
    ],
)
def test_a_checkpointed_function_pickles(step):
    assert pickle.loads(pickle.dumps(step))(X) == cubes(X)
    sent = pickle.loads(pickle.dumps(srcad.grad(step, "u", backend="numpy")))
    assert_allclose(sent(X), 3 * X**2)


def test_a_checkpointed_function_takes_a_rule():
    step = srcad.checkpoint(cubes)
    srcad.defvjp(step)(lambda d_out, out, u: (d_out * u,))
    assert_allclose(srcad.grad(lambda u: step(u), backend="numpy")(X), X)


def checkpointed_by_choice(x):
    for rate in srcad.checkpointed(X if x[0] > 0 else [1.0, 2.0]):
        x = np.sin(x + rate)
    return np.sum(x)


def checkpointed_twice(x):
    times = srcad.checkpointed(range(3))
    for _ in range(2):
        for t in times:
            x = np.sin(x + t / len(times))
    return np.sum(x)


def checkpointed_generator_reads_the_state(x):
    state = [x]
    steps = (0.1 * state[0] for _ in range(4))
    for step in srcad.checkpointed(steps):
        state[0] = np.sin(state[0] + step)
    return np.sum(state[0])


def checkpointed_iterator_is_left_early(x):
    rates = iter([1.0, 2.0, 3.0])
    for rate in srcad.checkpointed(rates):
        x = np.sin(rate * x)
        if rate == 2.0:
            break
    return np.sum(x) * next(rates, 9.0)


@pytest.mark.parametrize(
    "function",
    [
        checkpointed_by_choice,
        checkpointed_twice,
        checkpointed_generator_reads_the_state,
        checkpointed_iterator_is_left_early,
    ],
)
def test_checkpointed_changes_no_value(function):
    assert_allclose(srcad.value_and_grad(function, backend="numpy")(X)[0], function(X))


def test_a_write_to_a_result_that_a_ruled_function_gives_twice_is_refused():
    def twice(x):
        y = np.sin(x)
        return y, y

    def loss(x):
        first, second = twice(x)
        first *= 2
        return np.sum(second)

    srcad.defvjp(twice)(lambda d_out, out, x: ((d_out[0] + d_out[1]) * np.cos(x),))
    with pytest.raises(srcad.UnsupportedError, match="has a custom rule"):
        srcad.grad(loss, backend="numpy")(X)


def test_stop_gradient_reaches_into_functions_and_choices():
    def f(x):
        squares = x * x
        parts = {"scaled": lambda v: squares * v, "shift": x if x[0] > 0 else None}
        frozen = srcad.stop_gradient(parts)
        return np.sum(frozen["scaled"](x) + frozen["shift"])

    assert_allclose(srcad.grad(f, backend="numpy")(X), X * X)


def test_stop_gradient_reaches_into_defaults_and_growing_lists():
    def f(x):
        kept = [v * v for v in x if v > 0]
        return srcad.stop_gradient(lambda first=x[0]: first + sum(kept))() * x[1]

    expected = [0, X[0] + np.sum(X[X > 0] ** 2), 0, 0, 0]
    assert_allclose(srcad.grad(f, backend="numpy")(X), expected)
