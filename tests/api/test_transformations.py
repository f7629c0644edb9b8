"""The public transformations, against derivatives worked out by hand."""

import dataclasses
import inspect
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import srcad

X = np.array([0.3, -1.2, 0.8, 2.0, 0.5])


def cubes(x, scale=1.0):
    return scale * np.sum(x**3)


def running_product(x):
    out = np.ones(len(x) + 1)
    for i in range(len(x)):
        out[i + 1] = out[i] * x[i]
    return out[-1]


def product_hessian(x):
    return np.prod(x) / np.outer(x, x) * (1 - np.eye(len(x)))


def test_decorator_forms(backend):
    @srcad.grad(argnums=(0, "b"), backend=backend)
    def f(a, b):
        """Docs."""
        return a * b**2

    assert f(2.0, b=3.0) == (9.0, 12.0) == f(2.0, 3.0)
    assert (f.__name__, f.__doc__, f.primal(2.0, 3.0)) == ("f", "Docs.", 18.0)
    assert list(inspect.signature(f).parameters) == ["a", "b"]


def test_methods():
    class Model:
        gain = 3.0

        @srcad.grad
        def first(self, x):
            return self.gain * x * x

        @srcad.grad(argnums=1)
        def counting_self(self, x, y):
            return self.gain * x * y

        def loss(self, x):
            return self.gain * x**3

    model = Model()
    assert model.first(2.0) == 12.0 and model.counting_self(2.0, 5.0) == 15.0
    model.gain = 1.0
    assert model.first(2.0) == 4.0 and srcad.grad(model.loss)(2.0) == 12.0
    assert "def first" in model.first.source(2.0)


def test_aux(backend):
    def f(x):
        y = x * 2
        return np.sum(y * y), {"y": y, "count": len(x), "name": "run", "history": [y[0], None]}

    gradient, aux = srcad.grad(f, has_aux=True, backend=backend)(X)
    assert_allclose(gradient, 8 * X)
    assert_array_equal(aux.pop("y"), 2 * X)
    assert aux == {"count": 5, "name": "run", "history": [0.6, None]}
    (value, _), _ = srcad.value_and_grad(f, has_aux=True, backend=backend)(X)
    assert_allclose(value, f(X)[0])


def test_aux_may_be_a_list_grown_in_a_loop(backend):
    def f(x):
        seen = []
        for i, v in enumerate(x):
            if v > 0.4:
                seen.append((i, v * v))
        return np.sum(x), seen

    assert srcad.grad(f, has_aux=True, backend=backend)(X)[1] == f(X)[1]


class Pair(NamedTuple):
    weight: np.ndarray
    count: int


@dataclasses.dataclass
class Layer:
    pair: Pair
    bias: float
    name: str


def test_gradient_mirrors_its_argument(backend):
    def f(p):
        layer = p["layers"][0]
        return np.sum(layer.pair.weight * layer.pair.count) * layer.bias

    weight = X.astype(np.float32)
    given = {"layers": [Layer(Pair(weight, 2), 3.0, "a")], "unused": (X, X)}
    gradient = srcad.grad(f, backend=backend)(given)
    layer = gradient["layers"][0]
    assert (type(layer), type(layer.pair), layer.name, layer.pair.count) == (
        Layer,
        Pair,
        None,
        None,
    )
    assert layer.pair.weight.dtype == np.float32
    assert_allclose(layer.pair.weight, 6.0)
    assert not np.shares_memory(*gradient["unused"])


def test_gradients_share_memory_with_nothing(backend):
    first, second = srcad.grad(lambda a, b: np.sum(a + b), (0, 1), backend=backend)(X, X)
    first += 1
    assert_array_equal(second, 1.0)
    gradient = srcad.grad(lambda a, b: np.sum(a * b), backend=backend)(X, X)
    assert not np.shares_memory(gradient, X)


def test_jit_has_the_effects_of_its_function(backend):
    def step(u, state):
        u[1:] += u[:-1]
        state["calls"] += 1
        return u[::2]

    u, state = X.copy(), {"calls": 0}
    view = srcad.jit(step, backend=backend)(u, state)
    assert_allclose(u[1:], X[1:] + X[:-1])
    assert state == {"calls": 1} and np.shares_memory(view, u)
    u.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        srcad.jit(step, backend=backend)(u, state)


def test_jvp(backend):
    out, tangent = srcad.jvp(
        lambda x, k, n: {"y": x**n * k, "n": n}, (X, 2.0, 2), (X, None, 1), backend=backend
    )
    assert_allclose(tangent["y"], 4 * X * X)
    assert out["n"] == 2 and tangent["n"] is None
    with pytest.raises(ValueError, match="shape"):
        srcad.jvp(np.sin, (X,), (X[1:],), backend=backend)


def test_pullback_is_reusable_and_keeps_its_inputs(backend):
    x, gain = X.copy(), np.full(5, 2.0)
    out, pullback = srcad.vjp(lambda a, b: (gain * np.sin(a) * b, 7), x, 3.0, backend=backend)
    x[:], gain[:], out[0][:] = 0, 0, 0
    for seed in (X, np.ones(5)):
        d_a, d_b = pullback((seed, None))
        assert_allclose(d_a, 6 * np.cos(X) * seed)
        assert_allclose(d_b, 2 * np.sin(X) @ seed)


def test_pullback_sees_the_draws_of_its_forward_pass(backend, capsys):
    def noisy(x, rng):
        print("drawn")
        return x * rng.standard_normal(len(x))

    out, pullback = srcad.vjp(noisy, X, np.random.default_rng(0), backend=backend)
    assert_allclose(pullback(X)[0], out)
    assert_allclose(pullback(2 * X)[0], 2 * out)
    assert capsys.readouterr().out == "drawn\n"


@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
def test_jacobian(backend, mode):
    def f(a, k):
        return np.outer(np.cumsum(a), np.array([1.0, 2.0])) * k

    by_a, by_k = srcad.jacobian(f, (0, 1), mode=mode, backend=backend)(X, 3.0)
    assert_allclose(by_a, 3 * np.tri(5)[:, None, :] * np.array([1.0, 2.0])[:, None])
    assert_allclose(by_k, f(X, 1.0))


def test_jacobian_keeps_an_infinite_slope_to_its_own_entry(backend):
    for mode in ("forward", "reverse"):
        found = srcad.jacobian(np.sqrt, mode=mode, backend=backend)(np.array([0.0, 4.0]))
        assert_array_equal(found, np.diag([np.inf, 0.25]))


def test_second_order_through_writes(backend):
    assert_allclose(srcad.hessian(running_product, backend=backend)(X), product_hessian(X))
    assert_allclose(srcad.hvp(running_product, backend=backend)(X, X), product_hessian(X) @ X)
    reverse_twice = srcad.jacobian(srcad.grad(running_product), mode="reverse", backend=backend)
    assert_allclose(reverse_twice(X), product_hessian(X))
    assert_allclose(srcad.hvp(cubes, backend=backend)(X, X, 2.0), 12 * X * X)


def test_fourth_derivative_of_a_loop(backend):
    def fifth_power(x):
        y = 1.0
        for _ in range(5):
            y *= x
        return y

    f = fifth_power
    for _ in range(4):
        f = srcad.grad(f, backend=backend)
    assert f(2.0) == 240.0


def test_perturbations_are_not_confused(backend):
    def outer(x):
        inner = srcad.grad(lambda y: x + y)(x)
        along = srcad.jvp(lambda y: x * y, (x,), (1.0,))[1]
        return x * inner + along

    assert srcad.grad(outer, backend=backend)(3.0) == 2.0


def test_vjp_inside_a_function(backend):
    def f(x):
        y = x.copy()
        out, pullback = srcad.vjp(lambda v: v * v * y, x)
        y[:] = 0.0
        return np.sum(pullback(out)[0]) + np.sum(pullback(x)[0])

    assert_allclose(srcad.grad(f, backend=backend)(X), 10 * X**4 + 6 * X**2)


def test_transformed_functions_can_be_called_by_others(backend):
    slope = srcad.grad(cubes)
    assert_allclose(srcad.grad(lambda x: np.sum(slope(x, scale=2.0)), backend=backend)(X), 12 * X)


def test_accumulate(backend):
    g = srcad.grad(lambda p: p["k"] * np.sum(p["w"] ** 2), backend=backend)
    buffers = {"k": 1.0, "w": np.ones(5)}
    assert_allclose(g.accumulate(buffers, {"k": 2.0, "w": X}), 2 * X @ X)
    assert_allclose(buffers["w"], 1 + 4 * X)
    assert_allclose(buffers["k"], 1 + X @ X)
    wrong = {"k": np.zeros(()), "w": np.zeros(3)}
    with pytest.raises(ValueError, match=r"buffers\['w'\]"):
        g.accumulate(wrong, {"k": 2.0, "w": X})
    assert wrong["k"] == 0


@pytest.mark.parametrize(
    "make, error",
    [
        (lambda: srcad.grad(3), TypeError),
        (lambda: srcad.grad(cubes, argnums=1.5), TypeError),
        (lambda: srcad.grad(cubes, backend="gpu"), ValueError),
        (lambda: srcad.grad(cubes, argnums=4)(X), TypeError),
        (lambda: srcad.grad(cubes, argnums="typo")(X), TypeError),
        (lambda: srcad.grad(cubes, argnums=(0, "x"))(X), ValueError),
        (lambda: srcad.grad(cubes)(X, 1.0, 2.0), TypeError),
        (lambda: srcad.jacobian(cubes, mode="sideways"), ValueError),
        (lambda: srcad.grad(cubes).source(X, target="fortran"), ValueError),
        (lambda: srcad.grad(cubes, has_aux=True)(X), srcad.UnsupportedError),
    ],
)
def test_bad_calls(make, error):
    with pytest.raises(error):
        make()
