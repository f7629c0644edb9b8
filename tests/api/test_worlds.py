"""Over several calls, a transformed function gives the plain one's values and slopes, and leaves
its world as that does."""

import functools
import random

import numpy as np
import pytest
import worlds_of_objects
import worlds_of_rules  # noqa: F401
from worlds import REFUSED, RIGHT, State, opaque, with_rule

import srcad

pytestmark = pytest.mark.filterwarnings("ignore:the matrix subclass")

X = np.array([0.7, -1.3, 2.1])
POINTS = X, X, -X


def plain_value(scenario, calls, shift=0.0):
    world = scenario()
    for x in POINTS[: calls - 1]:
        world.f(x)
        world.change()
    return world.f(POINTS[calls - 1] + shift), repr(world.state)


def by_gradient(world, x, backend):
    value, gradient = srcad.value_and_grad(world.f, backend=backend)(x)
    state = repr(world.state)
    world.change()
    return value, gradient, state


def by_pullback(world, x, backend):
    value, pullback = srcad.vjp(world.f, x, backend=backend)
    state = repr(world.state)
    world.change()
    return value, pullback(1.0)[0], state


@pytest.mark.parametrize("way", [by_gradient, by_pullback])
@pytest.mark.parametrize("backend", ["numpy", pytest.param("c", marks=pytest.mark.slow)])
@pytest.mark.parametrize("scenario", RIGHT)
def test_each_call_is_the_plain_one(scenario, backend, way):
    world = scenario()
    for calls, x in enumerate(POINTS, 1):
        value, gradient, state = way(world, x, backend)
        assert (pytest.approx(value), state) == plain_value(scenario, calls)
        ends = [[plain_value(scenario, calls, h * e)[0] for e in np.eye(3)] for h in (1e-6, -1e-6)]
        assert gradient == pytest.approx(np.subtract(*ends) / 2e-6, abs=1e-5)


@pytest.mark.parametrize("scenario, reason", REFUSED)
def test_what_would_differ_is_refused(scenario, reason):
    with pytest.raises(srcad.UnsupportedError, match=reason):
        by_gradient(scenario(), X, "numpy")


def test_an_argument_that_opaque_code_reaches_by_another_name():
    weights = np.ones(3)
    bump = opaque("def f():\n weights[0] += 1", weights=weights)

    def f(x, w):
        before = w @ x
        bump()
        return before + w @ x

    value, gradient = srcad.value_and_grad(f, backend="numpy")(X, weights)
    assert (value, gradient.tolist()) == (pytest.approx(2 * X.sum() + X[0]), [3.0, 2.0, 2.0])


def test_a_log_that_becomes_a_list_that_is_read():
    gains = [1.0]

    def f(x, log):
        log.append(5.0)
        return gains[-1] * x[0]

    gradient = srcad.grad(f, backend="numpy")
    assert [gradient(X, log)[0] for log in ([], gains)] == [1.0, 5.0]


class Square:
    def __call__(self, t):
        return t * t


@pytest.mark.parametrize(
    "make",
    [
        Square,
        lambda: functools.cache(lambda t: t * t),
        lambda: srcad.jit(lambda t: t * t, backend="numpy"),
    ],
)
def test_a_rule_for_one_callable_object(make):
    plain, ruled = make(), with_rule(make(), lambda t: 7.0)
    slope = srcad.grad(lambda t, function: function(t), backend="numpy")
    assert [slope(1.0, function) for function in (plain, ruled, plain)] == [2.0, 7.0, 2.0]


def test_stop_gradient_of_a_plain_object():
    def f(x):
        return srcad.stop_gradient(State(inner=State(gain=x[0]))).inner.gain * x[1]

    assert srcad.grad(f, backend="numpy")(X).tolist() == [0.0, X[0], 0.0]


def test_a_gradient_that_cannot_be_checked(monkeypatch):
    def f(z):
        return (z * np.conj(z)).real

    with pytest.raises(srcad.UnsupportedError, match="cannot check"):
        srcad.check(f, 3 + 4j, backend="numpy")
    monkeypatch.setenv("SRCAD_CHECK", "1")
    with pytest.warns(RuntimeWarning, match="cannot check"):
        assert srcad.grad(f, backend="numpy")(3 + 4j) == 6 + 8j


@pytest.mark.parametrize("sparse", [False, True])
def test_a_forward_jacobian_through_calls_with_effects(sparse):
    doubled = functools.cache(lambda t: t * np.full(3, 2.0))
    jacobian = functools.partial(srcad.jacobian, mode="forward", sparse=sparse, backend="numpy")
    assert jacobian(lambda x: doubled(x[0]))(X).sum() == 6.0
    with pytest.raises(srcad.UnsupportedError, match="triangular"):
        jacobian(lambda x: x + random.triangular(x[0], 5.0))(X)


def test_the_members_of_a_batch_share_what_is_drawn_once():
    world = worlds_of_objects.noise_that_is_drawn_once()
    first, second = srcad.vmap(srcad.grad(world.f), backend="numpy")(np.array([X, -X]))
    assert first.tolist() == second.tolist() == [world.f(unit) for unit in np.eye(3)]
