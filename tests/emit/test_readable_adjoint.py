"""The adjoint has names that mean something, and no work that the shapes make needless."""

import re

import numpy as np

import srcad

RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=(300, 7))


def network(w, b, x):
    return np.sum(np.sin(np.tanh(x @ w + b)))


def inner_product(x, y):
    return np.sum(x[2:-2] * y)


def shrinking(x, y):
    for _ in range(len(x) - 1):
        x = x[1:]
    return np.sum(x * y)


def fit(w):
    return np.sum(np.tanh(TABLE @ w))


def test_names_derive_from_the_user_s_and_nothing_is_unbroadcast():
    args = RNG.normal(size=(6, 7)), RNG.normal(size=7), RNG.normal(size=(9, 6))
    text = srcad.grad(network, (0, 1)).source(*args)
    assert "d_tanh_arg" in text
    assert not re.search(r"\bt(_\d+)?\b|unbroadcast|\.copy\(\)", text)


def test_a_slice_that_may_have_one_entry_is_still_summed():
    y = np.arange(6.0)
    gradient = srcad.grad(inner_product, backend="numpy")
    np.testing.assert_array_equal(gradient(np.ones(10), y), [0, 0, *y, 0, 0])
    np.testing.assert_array_equal(gradient(np.ones(5), y), [0, 0, 15, 0, 0])
    np.testing.assert_array_equal(srcad.grad(shrinking, backend="numpy")(y, y), [0] * 5 + [15])


def test_captured_data_takes_one_line_and_the_module_still_runs():
    w, gradient = RNG.normal(size=7), srcad.grad(fit, backend="numpy")
    text, namespace = gradient.source(w), {}
    exec(text, namespace)
    assert len(text.splitlines()) < 30
    np.testing.assert_array_equal(namespace["fit_grad"](w), gradient(w))


def test_source_is_a_string_that_displays_as_code():
    text = srcad.grad(fit).source(np.ones(7), target="c")
    assert isinstance(text, str)
    assert text._repr_markdown_() == f"```c\n{text}\n```"
