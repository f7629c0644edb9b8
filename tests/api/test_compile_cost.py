"""The work of a compilation, counted, grows no faster than the function does."""

import importlib.util
import logging
import warnings

import numpy as np
import pytest

import srcad
from srcad.frontend import driver
from srcad.frontend.python.statements import Executor
from srcad_codegen.toolchain import units


def function_from(path, text):
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.f


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(name) or original(*args))
    return calls


def test_the_adjoint_grows_in_step_with_the_number_of_early_returns(tmp_path):
    def lines(count):
        cases = "".join(f"    if x < {k}:\n        return {k}.5 * x * x\n" for k in range(1, count))
        text = f"def f(x):\n    if x < 0:\n        return -x\n{cases}    return x\n"
        g = srcad.grad(function_from(tmp_path / f"table{count}.py", text), backend="numpy")
        for x in (0.5, 7.3, 8.3, count - 1.5):
            assert g(x) == pytest.approx(2 * (int(x) + 1.5) * x)
        assert (g(-1.0), g(count + 1.0)) == (-1.0, 1.0)
        return g.source(7.3).count("\n")

    assert lines(32) < 2.5 * lines(16)


def test_many_exits_from_a_loop(tmp_path):
    exits = ["continue", "break", "return 2 * total"]
    cases = "".join(
        f"        if x < {k}:\n            total += {k} * x\n            {exits[k % 3]}\n"
        for k in range(1, 20)
    )
    text = f"def f(xs):\n    total = 0.0\n    for x in xs:\n{cases}    return total\n"
    f = function_from(tmp_path / "exits.py", text)
    g = srcad.value_and_grad(f, backend="numpy")
    for last in (0.5, 8.5, 9.5, 10.5, 17.5, 18.5):
        xs = np.array([30.5, 11.5, last, 2.5])
        value, gradient = g(xs)
        assert value == f(xs)
        np.testing.assert_allclose(gradient, [8 * (f(xs + h) - value) for h in np.eye(4) / 8])


def test_a_list_stays_static_between_many_exits(tmp_path):
    items = ["x", "'name'", "(x, None)"]
    cases = "".join(
        f"    if x < {k}:\n        return x\n    found.append({items[k % 3]})\n" for k in range(10)
    )
    text = f"def f(x):\n    found = []\n{cases}    return found[9] * found[8][0]\n"
    assert srcad.grad(function_from(tmp_path / "found.py", text), backend="numpy")(12.0) == 24


def test_a_flat_chain_of_100_elifs(tmp_path):
    cases = "".join(f"    elif x < {k}:\n        y = {k}.5 * x\n" for k in range(1, 100))
    text = f"def f(x):\n    y = x\n    if x < 0:\n        y = -x\n{cases}    return y\n"
    assert srcad.grad(function_from(tmp_path / "table.py", text), backend="numpy")(7.3) == 8.5


def test_a_helper_that_must_be_unrolled_does_not_restart_each_call(tmp_path, monkeypatch):
    helper = "def pick(fs, x):\n    for k in range(2):\n        x = fs[k](x)\n    return x\n"
    calls = "    x = pick([abs, lambda y: 2 * y], x)\n" * 10
    f = function_from(tmp_path / "calls.py", f"{helper}def f(x):\n{calls}    return x\n")
    passes = counted(monkeypatch, driver, "_one_pass")
    assert srcad.grad(f, backend="numpy")(1.0) == 1024
    assert len(passes) <= 3


def test_too_many_statements_are_refused_at_once(tmp_path, monkeypatch):
    text = "def h0(x):\n    return x * 1.0001\n"
    for k in range(1, 19):
        text += f"def h{k}(x):\n    y = h{k - 1}(x)\n    return h{k - 1}(y)\n"
    f = function_from(tmp_path / "tree.py", f"{text}f = h18\n")
    statements = counted(monkeypatch, Executor, "execute")
    with pytest.raises(srcad.UnsupportedError, match="statements"):
        srcad.grad(f, backend="numpy")(0.5)
    assert len(statements) < 10_000  # of 786,000


def test_like_kernels_are_printed_once_and_results_are_not_copied():
    def layers(w1, b1, w2, b2, w3, b3, x):
        return np.sum(np.sin(np.tanh(np.tanh(x @ w1 + b1) @ w2 + b2) @ w3 + b3))

    rng = np.random.default_rng(0)
    shapes = (20, 21), 21, (21, 22), 22, (22, 23), 23, (24, 20)
    args = [rng.normal(size=shape) for shape in shapes]
    native, plain = (srcad.grad(layers, (0, 2, 4), backend=name) for name in ("c", "numpy"))
    source = native.source(*args, target="c")
    assert source.count("sr_parallel(cx, kernel_") == 5
    assert source.count("SR_KERNEL void kernel_") == source.count("static void kernel_") == 3
    for got, wanted in zip(native(*args), plain(*args)):
        np.testing.assert_allclose(got, wanted, atol=1e-12)


def test_the_code_that_launches_many_kernels_is_not_optimised():
    def decay(params):
        return sum(np.sum(w**2) for w in params)

    params = [np.full(20, 1.0 + k) for k in range(45)]
    g = srcad.grad(decay, backend="c")
    source = g.source(params, target="c")
    assert source.count("SR_KERNEL void kernel_") == 1
    assert {unit.flags for unit in units.split(source, processors=1)} == {("-O0",), ()}
    np.testing.assert_array_equal(g(params), 2 * np.array(params))


def test_gradients_that_are_equal_are_still_separate_arrays(backend):
    a, b = srcad.grad(lambda a, b: np.sum(np.sin(a + b)), (0, 1), backend=backend)(*np.ones((2, 9)))
    assert not np.shares_memory(a, b)


def test_reading_the_length_of_a_log_does_not_compile_on_every_call(caplog):
    history = []

    def logged(w):
        history.append(w * w)
        if len(history) % 1000 == 0:
            print(w)
        return w * w

    g = srcad.grad(logged, backend="numpy")
    with caplog.at_level(logging.INFO, "srcad"), warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        assert [g(0.5) for _ in range(14)] == [1.0] * 14
    assert len(history) == 14
    assert len(caplog.records) < 5 or warned
