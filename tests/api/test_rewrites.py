"""Algebraic shortcuts fire where they hold, and only there. The tape is the judge."""

import numpy as np
import pytest

import srcad

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(2, 5, 5))


def softmax(x, axis):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def log_sum_exp(x, scale=1.0, restored=1.0):
    top = x.max(axis=1)
    return restored * np.log(np.exp((x - top[:, None]) / scale).sum(axis=1)) + top


def soft_minimum(x):
    low = x.min()
    return low - np.log(np.mean(np.exp(low - x)))


def log_product(x):
    top = x.max(axis=1, keepdims=True)
    return np.log(np.exp(x - top) @ W**2) + top


def masked_softmax(x):
    e = np.where(W > -1, np.exp(x - x.max()), 0.0)
    return e / e.sum()


def tempered(x):
    temperature = 2.0 + x[0, 0] ** 2
    return log_sum_exp(x, temperature, temperature)


CANCELLING = [
    lambda x: softmax(x, 0),
    lambda x: softmax(x, 1),
    lambda x: log_sum_exp(x, 0.1, 0.1),
    soft_minimum,
    log_product,
    masked_softmax,
    tempered,
    srcad.checkpoint(lambda x: softmax(x, 1)),
]


def summed_along_the_other_axis(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=0, keepdims=True)


def restored_along_the_other_axis(x):
    top = x.max(axis=1, keepdims=True)
    return np.log(np.exp(x - top).sum(axis=1, keepdims=True)) + top.T


def restored_in_another_order(x):
    top = x.max(axis=1)
    return np.log(np.exp(x - top[:, None]).sum(axis=1)) + top[::-1]


def shifted_along_the_other_axis(x):
    top = x.max(axis=1)
    return np.log(np.exp(x - top).sum(axis=1)) + top


def with_a_floor(x):
    e = np.exp(x - x.max())
    return e / (e.sum() + 0.5)


def also_used_in_a_loop(x):
    e = np.exp(x - x.max())
    total = e / e.sum()
    for row in range(len(x)):
        total = total + e[row]
    return total


def changed_in_place(x):
    e = np.exp(x - x.max())
    e[0] = 1.0
    return e / e.sum()


def masked_with_ones(x):
    e = np.where(W > 0, np.exp(x - x.max()), 1.0)
    return e / e.sum()


def multiplied_from_the_left(x):
    top = x.max(axis=1, keepdims=True)
    return np.log(W**2 @ np.exp(x - top)) + top


REMAINING = [
    lambda x: np.exp(x - x.max()),
    lambda x: log_sum_exp(x, 0.5, 1.0),
    lambda x: log_sum_exp(x, 0.5, 2.0),
    summed_along_the_other_axis,
    restored_along_the_other_axis,
    restored_in_another_order,
    shifted_along_the_other_axis,
    with_a_floor,
    also_used_in_a_loop,
    changed_in_place,
    masked_with_ones,
    multiplied_from_the_left,
]


@pytest.mark.parametrize("inner", CANCELLING + REMAINING)
def test_a_maximum_is_skipped_only_if_it_cancels(inner):
    def f(x):
        return np.sum(np.sin(inner(x)) * W)

    assert srcad.check(f, X, backend="numpy").method == "tape"
    looks_for_winners = "==" in srcad.grad(f).source(X).split("\ndef ")[1]
    assert looks_for_winners == (inner in REMAINING)


def test_a_shift_that_cancels_outside_its_checkpoint():
    @srcad.checkpoint
    def parts(x):
        top = x.max()
        return np.exp(x - top), top

    def f(x):
        terms, top = parts(x)
        return np.log(terms.sum()) + top

    np.testing.assert_allclose(srcad.grad(f, backend="numpy")(X), softmax(X, None), rtol=1e-12)


def test_the_hessian_of_log_sum_exp():
    hessian = srcad.hessian(lambda x: log_sum_exp(x[None])[0], backend="numpy")(X[0])
    p = softmax(X[0], 0)
    np.testing.assert_allclose(hessian, np.diag(p) - np.outer(p, p), rtol=1e-12)


@pytest.mark.parametrize("size", [1.0, 30.0, 1000.0])
def test_a_saturated_softmax_raises_no_false_alarm(size):
    assert srcad.check(lambda x: np.sum(softmax(x, 1) * W), size * X).method == "tape"


@pytest.mark.parametrize("shape", [(7, 5), (3, 7, 5), (1, 5)])
def test_the_rows_of_a_product_are_summed_before_it(shape, backend):
    data = RNG.normal(size=shape)

    def f(mean, data):
        return np.sum(np.tanh((data - mean) @ W[:, :3]))

    slopes = (1 - np.tanh((data - X[0]) @ W[:, :3]) ** 2).reshape(-1, 3)
    gradient = srcad.grad(f, backend=backend)
    np.testing.assert_allclose(gradient(X[0], data), -W[:, :3] @ slopes.sum(axis=0), rtol=1e-12)
    assert ("keepdims=True) @" in gradient.source(X[0], data)) == (shape[0] > 1)
