"""Context managers that `contextlib` makes inside the function, or that serve as decorators."""

import contextlib

import numpy as np
import pytest

import srcad

X = np.array([0.5, 3.0])
SETTINGS = {"scale": 1.0}


@contextlib.contextmanager
def scaled(scale):
    SETTINGS["scale"] = scale
    try:
        yield
    finally:
        SETTINGS["scale"] = 1.0


class Scaled(contextlib.ContextDecorator):
    def __enter__(self):
        SETTINGS["scale"] = 4.0

    def __exit__(self, *error):
        SETTINGS["scale"] = 1.0


@scaled(2.0)
def by_generator(x):
    if x[0] > 1:
        raise ValueError
    return x[0] * SETTINGS["scale"]


@Scaled()
def by_class(x, power=1):
    return x[0] ** power * SETTINGS["scale"]


@scaled(2.0)
def opaque():
    return eval("SETTINGS['scale']")


def local(x):
    state = {"scale": 1.0}

    @contextlib.contextmanager
    def changed(scale):
        state["scale"] = scale
        yield 2.0
        state["scale"] = 5.0

    with changed(x[1]) as factor:
        inside = x[0] * state["scale"] * factor
    return inside * state["scale"]


def kept_before_it_is_entered(x):
    @contextlib.contextmanager
    def three():
        yield 3.0

    manager = three()
    with manager as factor:
        return factor * x[0]


def restored_after_an_error(x):
    try:
        return by_generator(x[::-1])
    except ValueError:
        return x[1] * SETTINGS["scale"]


@pytest.mark.parametrize(
    "function, expected",
    [
        (local, [30.0, 5.0]),
        (kept_before_it_is_entered, [3.0, 0.0]),
        (by_generator, [2.0, 0.0]),
        (lambda x: by_class(x, power=2) * SETTINGS["scale"], [4.0, 0.0]),
        (restored_after_an_error, [0.0, 1.0]),
        (lambda x: opaque() * x[0], [2.0, 0.0]),
    ],
)
def test_gradient(function, expected):
    value, gradient = srcad.value_and_grad(function, backend="numpy")(X)
    assert SETTINGS == {"scale": 1.0}
    assert (value, gradient.tolist()) == (function(X), expected)
