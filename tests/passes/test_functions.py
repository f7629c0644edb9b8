"""What repeated calls leave in a program becomes one function, and computes the same."""

import dataclasses
import re
from pathlib import Path

import hypothesis
import numpy as np
import pytest
import run
from comparison import MODES, Unsuitable, compare
from generator import programs
from hypothesis import strategies

import srcad
from srcad.passes.functions import spans

RNG = np.random.default_rng(0)
X = RNG.normal(size=(7, 6))
DEPTH = 14


def norm(x, gain):
    centred = x - x.mean(axis=-1, keepdims=True)
    return gain * centred / np.sqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-5)


def layer(x, p, scale=1.0):
    return x + scale * np.tanh(norm(x, p["gain"]) @ p["w"])


def parameters(count=DEPTH):
    return [{"gain": RNG.normal(size=6), "w": RNG.normal(size=(6, 6))} for _ in range(count)]


def list_of_dicts(params, x):
    for k, p in enumerate(params):
        x = layer(x, p, 1 / (k + 2))
    return np.sum(x**2)


@dataclasses.dataclass
class Layer:
    gain: np.ndarray
    w: np.ndarray

    def __call__(self, x):
        return x + np.tanh(norm(x, self.gain) @ self.w.T)


def objects(params, x):
    for each in [Layer(**p) for p in params]:
        x = each(x)
    return np.sum(x**2)


def shared_weights_in_place(params, x):
    x = x.copy()
    for _ in params:
        x += 0.1 * layer(x, params[0])[::-1]
    return np.sum(x**2)


def with_heads(params, x):
    def attend(x, w):
        out = np.zeros_like(x)
        for start in range(0, x.shape[1], x.shape[1] // 2):
            part = x[:, start : start + x.shape[1] // 2]
            out[:, start : start + part.shape[1]] = np.tanh(part @ part.T) @ part
        return np.tanh(0.2 * out @ w)

    for p in params:
        x = attend(x, p["w"])
    return np.sum(x**2)


def in_the_loop(params, x):
    for p in params:
        h = norm(x, p["gain"]) @ p["w"]
        x = x + np.tanh(h @ h.T) @ h @ p["w"].T / 9
    return np.sum(x**2)


def functions_in(source):
    return len(re.findall(r"^def (?!masked_multiply|unbroadcast)", source, re.MULTILINE))


@pytest.mark.parametrize(
    "f", [list_of_dicts, objects, shared_weights_in_place, with_heads, in_the_loop]
)
def test_layers_are_written_once(f):
    params = parameters()
    source = re.sub("#.*", "", srcad.grad(f).source(params, X))
    assert functions_in(source) > 1
    assert source.count("np.tanh(") < DEPTH / 2
    srcad.check(f, params, X, backend="numpy")


@pytest.mark.parametrize("f", [list_of_dicts, pytest.param(with_heads, marks=pytest.mark.slow)])
def test_layers_are_functions_in_c(f):
    params = parameters()
    native = srcad.grad(f, backend="c")
    assert native.source(params, X, target="c").count("= tanh(") < DEPTH / 2
    for got, wanted in zip(native(params, X), srcad.grad(f, backend="numpy")(params, X)):
        np.testing.assert_allclose(got["w"], wanted["w"], rtol=1e-7, atol=1e-9)


def test_a_function_returns_each_value_once_and_by_name():
    source = srcad.grad(objects).source(parameters(), X)
    returned = re.search(r"^def call\(.*?^    return (.*?)$", source, re.MULTILINE | re.DOTALL)[1]
    assert "centred" in returned and "shape" not in returned and "value" not in returned


def test_a_few_small_calls_are_inlined():
    assert functions_in(srcad.grad(list_of_dicts).source(parameters(2), X)) == 1


def test_the_terms_of_a_formula_are_inlined_so_that_they_fuse():
    def peak(x, p):
        z = (x - p["centre"]) / p["width"]
        return p["height"] * (0.3 / (1 + z * z) + 0.7 * np.exp(-0.5 * z * z))

    def spectrum(peaks, x):
        return np.sum(sum(peak(x, p) for p in peaks) ** 2)

    peaks = [{"centre": 0.1 * k, "width": 0.3, "height": 1.0} for k in range(DEPTH)]
    assert functions_in(srcad.grad(spectrum).source(peaks, X)) == 1


def test_an_error_in_a_function_quotes_its_line():
    def checked(x, p):
        y = layer(x, p)
        if y[0, 0] > 1e3:
            raise OverflowError("too large")
        return y

    def f(params, x):
        for p in params:
            x = checked(x, p)
        return np.sum(x)

    with pytest.raises(OverflowError, match="too large") as caught:
        srcad.grad(f, backend="numpy")(parameters(), X + 1e4)
    assert "raise OverflowError" in str(caught.value)


@pytest.fixture
def every_call_is_kept(monkeypatch):
    for name in ("OUTSIDE_LOOPS", "INSIDE_LOOPS"):
        monkeypatch.setattr(spans, name, spans.Worth(each=1, saved=0, spans=1))


@pytest.mark.parametrize(
    ("backend", "count"),
    [
        ("numpy", 3),
        pytest.param("numpy", 150, marks=pytest.mark.slow),
        pytest.param("c", 30, marks=pytest.mark.slow),
    ],
)
def test_random_programs_as_functions(every_call_is_kept, backend, count):
    @hypothesis.settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(programs(), strategies.integers(0, 999), strategies.sampled_from(MODES[1:]))
    def check(source, seed, mode):
        heading = re.search(r"^def f(\(.*\)):$", source, re.MULTILINE)
        source = source.replace(heading[0], f"def callee{heading[1]}:")
        source += f"\n\n{heading[0]}\n    return callee{heading[1]}\n"
        hypothesis.note(source)
        try:
            compare(source, seed, backend, ["grad", mode])
        except Unsuitable:
            hypothesis.reject()
        except srcad.UnsupportedError as refusal:
            hypothesis.assume("is a view or a copy" not in refusal.reason)  # a documented limit
            raise

    check()


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", run.load([Path(run.__file__).parent / "cases"]), ids=lambda case: case.name
)
def test_cases_with_every_call_kept(every_call_is_kept, case, backend):
    assert run.judge(case, backend) == ("pass", "")
