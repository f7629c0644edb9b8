"""A compiled function follows changes to what it reads, and survives edits to its file."""

import importlib
import sys

import numpy as np
import pytest

import srcad
from srcad_codegen.toolchain import loader

pytestmark = pytest.mark.parametrize("backend", ["numpy", "c"])
X = np.arange(1.0, 7.0)
SCALE = 2.0
WEIGHTS = np.ones(6)


def helper(x):
    return x * x


def reads_globals(x, offset=1.0):
    return np.sum(SCALE * WEIGHTS * helper(x) + offset * x)


def test_the_next_call_sees_every_change(backend, monkeypatch):
    module, g = sys.modules[__name__], srcad.grad(reads_globals, backend=backend)

    def expect(gradient):
        for _ in range(3):  # later calls take a faster path than the first
            np.testing.assert_allclose(g(X), gradient)

    expect(4 * X + 1)
    monkeypatch.setattr(module, "SCALE", 3.0)
    expect(6 * X + 1)
    monkeypatch.setattr(module, "WEIGHTS", np.full(6, 2.0))
    expect(12 * X + 1)
    WEIGHTS[:] = 0.5
    expect(3 * X + 1)
    monkeypatch.setattr(reads_globals, "__defaults__", (5.0,))
    expect(3 * X + 5)
    monkeypatch.setattr(helper, "__code__", (lambda x: 2 * x).__code__)
    expect(np.full(6, 8.0))
    monkeypatch.setattr(module, "helper", np.sin)
    expect(1.5 * np.cos(X) + 5)


def test_a_number_that_keeps_changing_stops_causing_builds(backend, monkeypatch):
    rate = 0.0

    def f(x):
        return np.sum(rate * x)

    builds, load = [], loader.load
    monkeypatch.setattr(loader, "load", lambda *a, **k: builds.append(1) or load(*a, **k))
    g = srcad.grad(f, backend=backend)
    for step in range(50):
        rate = step / 7
        np.testing.assert_array_equal(g(X), np.full(6, rate))
    assert len(builds) <= 2


@pytest.mark.parametrize(
    "edited",
    ["def f(x):\n    return 5.0 * x * x\n", "\n\n\ndef f(x):\n    return x\n", "def (", ""],
)
def test_an_edited_file_gives_the_running_code_s_gradient_or_a_refusal(
    backend, edited, tmp_path, monkeypatch
):
    path = tmp_path / "edited_model.py"
    path.write_text("def f(x):\n    return 3.0 * x * x\n")
    monkeypatch.syspath_prepend(tmp_path)
    f = importlib.import_module("edited_model").f
    del sys.modules["edited_model"]
    path.write_text(edited)
    try:
        assert srcad.grad(f, backend=backend)(2.0) == 12.0
    except srcad.UnsupportedError as error:
        assert "edited_model.py" in str(error)
