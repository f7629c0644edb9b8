"""The generated text, what is saved, where source is found, and what recompiles."""

import enum
import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import srcad

X = np.linspace(0.1, 1.0, 50)
WEIGHTS = np.arange(50.0)


def recur(x, k):
    h = 0.0
    for i in range(len(x)):
        h = np.tanh(k * h + x[i])
    return h


def test_adjoint_keeps_names_and_loops_and_cites_lines():
    text = srcad.grad(recur, (0, 1)).source(X, 0.5)
    line = recur.__code__.co_firstlineno + 3
    assert f"# test_source_and_explain.py:{line}  h = np.tanh(k * h + x[i])" in text
    assert "for i in reversed(range(" in text and "d_x[i] +=" in text and "d_k" in text


def test_adjoint_runs_as_it_is():
    def f(p, x, mode="cubic"):
        return np.sum(p["w"] * WEIGHTS * (x**3 if mode == "cubic" else x))

    namespace = {}
    exec(srcad.grad(f).source({"w": X}, X, mode="cubic"), namespace)
    assert_allclose(namespace["f_grad"]({"w": X}, 2 * X, "cubic")["w"], 8 * WEIGHTS * X**3)


def test_keys_and_keywords_never_become_code(backend):
    def f(x, **options):
        state = {"\N{LATIN SMALL LIGATURE FI}": x * 2.0, "a\nimport b": x * 3.0}
        fi = x * options["k): pass #"]
        for key in state:
            state[key] = np.sin(state[key])
        return np.sum(fi * sum(state.values()))

    g, options = srcad.value_and_grad(f, backend=backend), {"k): pass #": 5.0}
    assert_allclose(g(X, **options)[0], f(X, **options))
    namespace = {}
    exec(g.source(X, **options), namespace)
    assert_allclose(namespace["f_value_and_grad"](X, 5.0)[0], f(X, **options))


def test_native_source_needs_no_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    g = srcad.grad(recur)
    assert "tanh" in g.source(X, 0.5, target="c")
    assert "__global__" in g.source(X, 0.5, target="cuda")


def test_exp_keeps_at_most_its_output():
    def f(x):
        y = np.exp(2.0 * x)
        return np.sum(y * y * y)

    assert len(srcad.grad(lambda x: np.sum(np.exp(x))).explain(X).saved) <= 1
    assert [entry.name for entry in srcad.grad(f).explain(X).saved].count("y") == 1


def in_place_stencil(u, steps):
    for _ in range(steps):
        u[1:-1] += 0.1 * (u[2:] - 2.0 * u[1:-1] + u[:-2])
    return np.sum(u)


def swapped_stencil(u, steps):
    new = u.copy()
    for _ in range(steps):
        laplacian = u[2:] + u[:-2]
        laplacian -= 2.0 * u[1:-1]
        new[1:-1] = u[1:-1] + 0.1 * laplacian
        u, new = new, u
    return np.sum(u)


def rebinding_stencil(u, steps):
    for _ in range(steps):
        u = u + 0.1 * (np.roll(u, 1) - u)
        u[0] = 0.0
    return np.sum(u)


@pytest.mark.parametrize("f", [in_place_stencil, swapped_stencil, rebinding_stencil])
def test_a_linear_stencil_keeps_nothing(f):
    assert srcad.grad(f).explain(X, 10).saved == []
    assert "Shadows" not in srcad.grad(f).source(X, 10)


def test_explain_gives_line_and_size():
    report = srcad.grad(recur, backend="c").explain(X, 0.5)
    (entry,) = report.saved
    assert (entry.name, entry.size) == ("h", X.nbytes)
    assert entry.line == recur.__code__.co_firstlineno + 3 and entry.source in str(report)
    assert (report.backend, report.host_calls) == ("c", [])


def test_new_sizes_and_trip_counts_compile_nothing(backend):
    g = srcad.grad(swapped_stencil, backend=backend)
    for size, steps in ((5, 1), (17, 0), (300, 40)):
        g(np.ones(size), steps)
    assert len(g._dispatcher.variants) == 1


def test_closures_of_one_definition_share_their_programs(backend):
    for k in range(6):
        data = np.full(7, float(k))
        g = srcad.grad(lambda w: k * np.sum(w * data), backend=backend)  # noqa: B023
        assert_allclose(g(X[:7]), k * k)
    assert len(g._dispatcher.variants) == 2  # `k` is a constant until it changes


def test_integer_enums_are_numbers(backend):
    Axis = enum.IntEnum("Axis", {"X": 0, "Y": 2})
    assert_allclose(srcad.grad(lambda x: Axis.Y * x[Axis.Y], backend=backend)(X)[:3], [0, 0, 2])


def test_an_axis_argument_is_specialised_and_guarded(backend):
    g = srcad.grad(lambda a, axis: np.sum(np.sum(a, axis) ** 2), backend=backend)
    a = X.reshape(5, 10)
    for axis in (0, 1, 0):
        assert_allclose(g(a, axis), np.broadcast_to(2 * a.sum(axis, keepdims=True), a.shape))


def test_two_lambdas_on_one_line():
    square, cube = (lambda x: x**2), (lambda x: x**3)
    assert (srcad.grad(square)(2.0), srcad.grad(cube)(2.0)) == (4.0, 12.0)


def test_an_edited_file_is_refused(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("def f(x, y):\n    return x - y\n")
    spec = importlib.util.spec_from_file_location("edited", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    path.write_text("def f(x, y):\n    return y - x\n")
    with pytest.raises(srcad.UnsupportedError, match="not the code that is running"):
        srcad.grad(module.f)(1.0, 2.0)


def test_ipython_cells(tmp_path):
    script = """
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.run_cell("import numpy as np, srcad\\ndef inner(x): return np.sin(x)")
shell.run_cell("@srcad.grad\\ndef f(x):\\n    return x * inner(x)\\nprint('slope', f(0.0))")
"""
    env = {**os.environ, "IPYTHONDIR": str(tmp_path), "CC": "no-such-compiler"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=env)
    assert "slope 0.0" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("name", ["assembled", "range", "np"])
def test_a_function_may_share_its_name_with_what_the_module_uses(name):
    def f(x, n):
        for _ in range(n):
            x = np.sin(x)
        return x

    f.__name__ = name
    compiled = srcad.jit(f, backend="numpy")
    assert_allclose(compiled(X, 2), np.sin(np.sin(X)))
    assert f"def {name}(" not in compiled.source(X, 2)
