"""srcad.check, end to end."""

import math
import random
import struct
import subprocess
import sys
import threading

import numpy as np
import pytest

import srcad
from srcad.tape import replay

X = np.array([0.3, -0.7, 1.1, 0.4, 0.9])
GENERATOR = np.random.default_rng(1)
CACHE = {}


def check(f, *args, **options):
    return srcad.check(f, *args, backend="numpy", **options)


def recurrence(x, rate=0.5):
    out = np.zeros(len(x))
    tail = out[1:]
    for i in range(len(tail)):
        tail[i] = math.sin(rate * out[i]) + float(x[i])
    x[0] = 0.0
    return np.sum(np.array([out[-1], x[1]]) ** 2)


def through_bytes(x):
    return np.frombuffer(np.sin(x).tobytes()).copy()


def opaque_sine(error):
    """A function that the tape cannot follow, with a rule whose last element is off by `error`."""

    def sine(x):
        return through_bytes(x)

    @srcad.defvjp(sine)
    def _(d_out, out, x):
        d_x = d_out * np.cos(x)
        d_x[-1] *= 1 + error
        return (d_x,)

    return sine


@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_the_tape_follows_writes_views_and_math(backend):
    x = X.copy()
    report = srcad.check(recurrence, x, 0.7, argnums=(0, 1), backend=backend)
    assert report.method == "tape" and report.max_error < 1e-12
    assert "agrees with the tape" in str(report)
    assert np.array_equal(x, X)


def test_arguments_by_name_and_by_keyword():
    assert check(recurrence, X, kwargs={"rate": 0.2}, argnums=("rate", "x")).method == "tape"


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_rule_that_is_wrong_by_a_thousandth_is_caught(dtype):
    def cube(x):
        return x**3

    @srcad.defvjp(cube)
    def _(d_out, out, x):
        return (3.003 * x**2 * d_out,)

    def loss(params):
        return np.sum(params["b"]) + np.sum(cube(params["w"][1]))

    params = {"b": X.astype(dtype), "w": np.eye(3, k=1, dtype=dtype)}
    with pytest.raises(srcad.CheckError, match=r"`params\['w'\]\[1, 2\]`.*3\.00.*tape gives 3\b"):
        check(loss, params)
    assert check(loss, params, rtol=1e-2).max_error == pytest.approx(1e-3, rel=0.05)


@pytest.mark.parametrize("size", [5, 500])
def test_differences_take_over_and_say_why(size):
    right, wrong = opaque_sine(0.0), opaque_sine(1e-3)
    x = np.linspace(0.0, 1.0, size)
    report = check(lambda x: np.sum(right(x) * x), x)
    assert report.method == "differences" and "tobytes" in str(report)
    with pytest.raises(srcad.CheckError, match=rf"x\[{size - 1}\].*differences give"):
        check(lambda x: np.sum(wrong(x) * x), x)


def test_a_rule_for_a_function_without_source():
    def identity(x):
        return struct.unpack("d", struct.pack("d", x))[0]

    srcad.defvjp(identity)(lambda d_out, out, x: (d_out,))
    assert check(lambda x: identity(x) * x, 1.5).method == "differences"


def test_differences_take_over_from_a_tape_that_is_too_long(monkeypatch):
    monkeypatch.setattr(replay, "MAX_NODES", 3)
    assert "too long" in check(recurrence, X).reason


def test_stop_gradient_is_honoured_by_both_methods():
    sine = opaque_sine(0.0)
    assert check(lambda x: np.sum(x * srcad.stop_gradient(x**2)), X).method == "tape"
    assert check(lambda x: np.sum(sine(x) * srcad.stop_gradient(x**2)), X).method == "differences"


def test_checkpoints_are_followed():
    @srcad.checkpoint
    def advance(x):
        return np.array([math.sin(x[1]), x[0] * x[1]])

    def loss(x):
        for _ in srcad.checkpointed(range(5)):
            x = advance(x)
        return np.sum(x)

    assert check(loss, X[:2]).method == "tape"


def test_no_false_alarm_at_a_minimum():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(50, 5)), rng.normal(size=50)

    def loss(w):
        return np.sum((a @ w - b) ** 2)

    assert srcad.check(loss, np.linalg.lstsq(a, b)[0]).method == "tape"


def noisy_by_argument(x, rng):
    return np.sum(np.sin(x + rng.normal(size=5)))


def noisy_by_global(x, rng):
    return np.sum(np.sin(x + GENERATOR.normal(size=5)))


def noisy_by_module(x, rng):
    return np.sum(np.sin(x + np.random.normal(size=5))) * random.random()


@pytest.mark.parametrize("f", [noisy_by_argument, noisy_by_global, noisy_by_module])
def test_random_numbers_are_replayed(f):
    rng = np.random.default_rng(0)
    assert check(f, X, rng).method == "tape"
    assert rng.random() == np.random.default_rng(0).random()


def test_an_unseeded_generator_is_refused_and_not_blamed_on_the_gradient():
    with pytest.raises(srcad.UnsupportedError, match="Seed"):
        check(lambda x: noisy_by_argument(x, np.random.default_rng()), X)


def test_tracing_changes_no_module_and_no_other_thread():
    seen, tracing, looked = [], threading.Event(), threading.Event()

    def loss(x):
        CACHE["buffer"] = np.zeros(5)
        tracing.set()
        looked.wait(60)
        return np.sum(x)

    def look():
        tracing.wait(60)
        seen.append((np.zeros, math.sin, type(np.zeros(1))))
        looked.set()

    threading.Thread(target=look).start()
    run = replay.Replay(loss, (X,), {})
    run.trace(run.point)
    assert seen == [(np.zeros, math.sin, np.ndarray)]
    assert CACHE == {}


def test_methods_are_followed_and_objects_left_alone():
    class Layer:
        def apply(self, x):
            out = np.zeros(2)
            out[0] = math.sin(x[0])
            return out

    class Model(Layer):
        def __init__(self):
            self.scale, self.last = np.full(2, 3.0), None

        def loss(self, x):
            self.last = super().apply(x)
            return np.sum(self.scale * self.last)

    model = Model()
    run = replay.Replay(model.loss, (X,), {})
    assert run.trace(run.point).gradient[0][0] == pytest.approx(3 * np.cos(X[0]))
    assert model.last is None and type(model.scale) is np.ndarray
    assert Model.__subclasses__() == []


class Clock:
    def __init__(self):
        self.ticks, self.phase = [], np.zeros(1)

    def read(self, x):
        self.phase += 1.0
        self.ticks.append(1)
        return np.sum(x * self.phase) * len(self.ticks)


@pytest.mark.parametrize("as_method", [False, True])
def test_an_object_that_updates_itself_starts_afresh_on_each_run(as_method):
    clock = Clock()
    call = (clock.read, X) if as_method else (lambda x, clock: clock.read(x), X, clock)
    assert srcad.check(*call).method == "tape"
    assert clock.ticks == [] and clock.phase[0] == 0.0


def test_a_million_elements():
    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    assert check(rosenbrock, np.random.default_rng(0).normal(size=1_000_000)).method == "tape"


def test_computing_a_gradient_does_not_import_the_tape(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, srcad\n"
        "assert srcad.grad(lambda x: x * x, backend='numpy')(3.0) == 6.0\n"
        "assert 'srcad.tape' not in sys.modules\n"
    )
    subprocess.run([sys.executable, script], check=True)


def test_the_compiler_saves_as_little_as_the_tape():
    def exponential(x):
        return np.sum(np.exp(x))

    def stencil(u, steps):
        for _ in range(steps):
            u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])
        return np.sum(u)

    assert len(srcad.grad(exponential, backend="numpy").explain(X).saved) <= 1
    assert not srcad.grad(stencil, backend="numpy").explain(X, 10).saved
