"""The adjoint has names that mean something, and no work that the shapes make needless."""

import re

import numpy as np
import pytest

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


def cross_entropy(scores, labels):
    logits = 2 * scores
    logits -= np.max(logits, axis=1, keepdims=True)
    normaliser = np.log(np.sum(np.exp(logits), axis=1))
    return np.mean(normaliser - logits[np.arange(len(labels)), labels])


def watched_update(x):
    y = 2 * x
    head = y[:3]
    y -= y.max()
    return np.sum(np.exp(head))


def wrapping_negation(x, counts):
    total = x[0]
    for i in range(len(counts)):
        total = total + -counts[i]
    return total * x[1]


def test_a_shift_made_in_place_has_no_derivative_to_read():
    scores, labels = RNG.normal(size=(6, 7)), RNG.integers(0, 7, 6)
    text = srcad.grad(cross_entropy).source(scores, labels)
    assert not re.search(r"np\.where|\.copy\(\)|\(1\.0 / |\[\.\.\.\]", text)
    srcad.check(cross_entropy, scores, labels, backend="numpy")


def test_the_shift_counts_where_one_label_is_stretched_or_a_view_watches():
    srcad.check(cross_entropy, RNG.normal(size=(6, 7)), np.array([2]), backend="numpy")
    srcad.check(watched_update, RNG.normal(size=7), backend="numpy")


def test_an_unsigned_negation_is_not_tidied_into_a_subtraction():
    x, counts = np.array([0.0, 1.0]), np.ones(6, np.uint8)
    assert srcad.grad(wrapping_negation, backend="numpy")(x, counts)[1] == 6 * 255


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


def gated_count(x, data, weights):
    total = 0.0
    for k in range(len(data)):
        total += x[0] + data[k] + weights[k]
    return total


def test_an_unused_read_stays_only_if_it_can_raise_and_then_says_so():
    gradient = srcad.grad(gated_count, backend="numpy")
    text = gradient.source(np.ones(5), np.ones(7), np.ones(7))
    assert "weights[k]  # unused" in text and "data[k]  # unused" not in text
    with pytest.raises(IndexError):
        gradient(np.ones(5), np.ones(7), np.ones(6))
