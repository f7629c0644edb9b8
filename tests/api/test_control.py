"""Control flow whose outcome takes more than one call, or more than a gradient, to see."""

import contextlib
import importlib.util
import threading

import numpy as np
import pytest
from numpy.polynomial import polynomial
from numpy.testing import assert_allclose

import srcad

X = np.array([0.3, -0.7, 1.1])


def function_from(path, text):
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.f


def test_a_refusal_that_is_reached_quotes_its_line_and_spoils_nothing(backend):
    def f(x):
        if x[0] > 1.0:
            x = eval("x / 2")
        return np.sum(x * x)

    gradient = srcad.grad(f, backend=backend)
    with pytest.raises(srcad.UnsupportedError, match='x = eval\\("x / 2"\\)'):
        gradient(X + 1.0)
    assert_allclose(gradient(X), 2 * X)


def test_a_failing_operation_releases_a_lock_and_runs_finally(backend):
    lock, cleaned = threading.Lock(), []

    def guarded(x, i):
        with lock:
            try:
                if i < 0:
                    raise KeyError(i)
                return 2.0 * x[i]
            finally:
                cleaned.append(i)

    gradient = srcad.grad(guarded, backend=backend)
    gradient(X, 1)
    for error, index in (IndexError, 7), (KeyError, -1):
        with pytest.raises(error):
            gradient(X, index)
        assert not lock.locked()
    assert cleaned == [1, 7, -1]


def test_an_exit_stack_unwinds_on_failure():
    closed = []

    def f(x, i):
        with contextlib.ExitStack() as stack:
            stack.callback(closed.append, "closed")
            return x[i] ** 2

    gradient = srcad.grad(f, backend="numpy")
    assert_allclose(gradient(X, 0), [0.6, 0.0, 0.0])
    with pytest.raises(IndexError):
        gradient(X, 7)
    assert closed == ["closed"] * 2


def test_a_short_cut_in_numpy_is_refused_only_where_it_is_taken():
    def f(c):
        return np.sum(polynomial.polyint(c[:1, None]))

    gradient = srcad.grad(f, backend="numpy")
    assert_allclose(gradient(X), [1.0, 0.0, 0.0])
    with pytest.raises(srcad.UnsupportedError, match="short cut"):
        gradient(np.zeros(3))


def test_a_rule_inside_the_function_is_used():
    def f(x):
        def clipped(y):
            return y

        @srcad.defvjp(clipped)
        def _(d_out, out, y):
            return (np.clip(d_out, -1.0, 1.0),)

        return np.sum(clipped(x) ** 2)

    assert_allclose(srcad.grad(f, backend="numpy")(X), np.clip(2 * X, -1.0, 1.0))


def test_the_order_of_a_dict_follows_the_branch():
    def f(x):
        parts = {}
        if x[0] < 0:
            parts["a"], parts["b"] = x[1], x[2]
        else:
            parts["b"], parts["a"] = x[2], x[1]
        return np.array(list(parts.values())) @ np.array([1.0, 10.0])

    gradient = srcad.grad(f, backend="numpy")
    assert_allclose(gradient(X), [0.0, 10.0, 1.0])
    assert_allclose(gradient(-X), [0.0, 1.0, 10.0])


@pytest.mark.slow
def test_a_chain_of_100_elifs(tmp_path):
    cases = "".join(f"    elif x < {k}:\n        y = {k}.5 * x\n" for k in range(1, 100))
    text = f"def f(x):\n    y = x\n    if x < 0:\n        y = -x\n{cases}    return y\n"
    gradient = srcad.grad(function_from(tmp_path / "table.py", text), backend="numpy")
    assert [gradient(x) for x in (7.3, 77.3, 200.0)] == [8.5, 78.5, 1.0]


def test_a_tree_of_calls_that_is_too_large_is_refused(tmp_path):
    text = "def h0(x):\n    return x * 1.0001\n"
    for k in range(1, 31):
        text += f"def h{k}(x):\n    y = h{k - 1}(x)\n    return h{k - 1}(y)\n"
    with pytest.raises(srcad.UnsupportedError, match="statements"):
        srcad.grad(function_from(tmp_path / "tree.py", f"{text}f = h30\n"), backend="numpy")(0.5)


def test_a_failure_of_the_compiler_is_not_the_users_exception(monkeypatch):
    from srcad.frontend.numpy import ufuncs

    def f(x):
        try:
            return np.sum(x * x)
        except KeyError:
            return x[0]

    monkeypatch.setattr(ufuncs, "arithmetic", lambda name, args: {}[name])
    with pytest.raises(srcad.UnsupportedError, match=r"(?s)fault in srcad.*x \* x"):
        srcad.grad(f, backend="numpy")(X)
