"""to_torch and to_jax, against the real packages."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import srcad
from srcad.interop import to_jax, to_torch

X = np.array([0.3, -0.7, 1.1, 0.4, 0.9])
WEIGHTS = np.arange(1.0, 6.0)


def smooth(x, rate, steps=2):
    """Writes to its argument in a loop, which neither framework could follow by itself."""
    for _ in range(steps):
        for i in range(1, len(x)):
            x[i] = np.sin(x[i]) + rate * x[i - 1]
    return x


def weighted(x, rate, steps=2):
    return np.sum(smooth(x, rate, steps) ** 2 * WEIGHTS)


def statistics(params, labels):
    picked = params["table"][labels] * params["scale"]
    return {"total": np.sum(picked**2), "best": np.argmax(picked)}, picked


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def jax():
    jax = pytest.importorskip("jax")
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield jax
    jax.config.update("jax_enable_x64", before)


def test_torch_passes_its_own_first_and_second_order_checks(torch):
    inputs = torch.tensor(X, requires_grad=True), torch.tensor(np.array(0.4), requires_grad=True)
    assert torch.autograd.gradcheck(to_torch(smooth), inputs)
    assert torch.autograd.gradgradcheck(to_torch(smooth), inputs)
    assert_allclose(inputs[0].detach(), X, rtol=0)


def test_torch_composes_with_its_own_operations_in_float32(torch):
    x = torch.tensor(X, dtype=torch.float32, requires_grad=True)
    y = to_torch(smooth)(x, rate=0.4, steps=3)
    assert y.dtype == torch.float32
    (y**2 * torch.tensor(WEIGHTS)).sum().backward()
    assert_allclose(x.grad, srcad.grad(weighted)(X, 0.4, 3), rtol=1e-4)


def test_torch_containers_and_integers(torch):
    params = {"table": torch.tensor(X, requires_grad=True), "scale": 2.0}
    summary, picked = to_torch(statistics)(params, torch.tensor([2, 0, 2]))
    assert summary["best"].item() == 0 and picked.shape == (3,)
    summary["total"].backward()
    assert_allclose(params["table"].grad, 8 * X * [1, 0, 2, 0, 0])


def test_torch_without_gradients(torch):
    x = torch.tensor(X)
    y = to_torch(smooth)(x, 0.4)
    assert not y.requires_grad
    assert_allclose(y, smooth(X.copy(), 0.4))
    assert_allclose(x, X, rtol=0)


@pytest.mark.parametrize("under_jit", [False, True])
def test_jax_gradient(jax, under_jit):
    wrapped = to_jax(smooth)

    def loss(x, rate, steps):
        return jax.numpy.sum(wrapped(x, rate, steps=steps) ** 2 * WEIGHTS)

    differentiate = jax.value_and_grad(loss, (0, 1))
    value, gradient = (jax.jit(differentiate) if under_jit else differentiate)(X, 0.4, 3)
    expected_value, expected = srcad.value_and_grad(weighted, (0, 1))(X, 0.4, 3)
    assert_allclose(value, expected_value)
    assert_allclose(gradient[0], expected[0])
    assert_allclose(gradient[1], expected[1])


def test_jax_vmap_and_second_derivatives(jax):
    wrapped = to_jax(weighted)
    batch = jax.vmap(jax.grad(lambda x: wrapped(x, 0.4)))(np.stack([X, -2 * X]))
    assert_allclose(batch[1], srcad.grad(weighted)(-2 * X, 0.4))
    hessian = jax.jacrev(jax.grad(lambda x: wrapped(x, 0.4)))(X)
    assert_allclose(hessian, srcad.hessian(weighted)(X, 0.4), atol=1e-12)


def test_jax_containers_and_integers_in_float32(jax):
    wrapped = to_jax(statistics)
    params = {"table": X.astype(np.float32), "scale": np.float32(2)}
    differentiate = jax.jit(jax.grad(lambda params, labels: wrapped(params, labels)[0]["total"]))
    gradient = differentiate(params, np.array([2, 0, 2]))
    assert gradient["table"].dtype == np.float32
    assert_allclose(gradient["table"], 8 * X * [1, 0, 2, 0, 0], rtol=1e-5)


def test_jax_jit_finds_the_shapes_of_a_factorisation(jax):
    def factor(a):
        return np.linalg.cholesky(a)

    assert_allclose(jax.jit(to_jax(factor))(4 * np.eye(3)), 2 * np.eye(3))


def test_jax_jit_refuses_when_it_cannot_find_the_shapes(jax):
    def picky(x):
        if x[0] < 1.0:
            raise ValueError("too small")
        return x * x

    assert_allclose(jax.grad(lambda x: to_jax(picky)(x)[0])(np.array([3.0])), [6.0])
    with pytest.raises(srcad.UnsupportedError, match="too small"):
        jax.jit(to_jax(picky))(np.array([3.0]))


def spectrum(x):
    return np.fft.fft(x)


def twisted(z, scale):
    return np.exp(z * scale) * np.conj(z)


def test_complex_values_cross_into_torch(torch):
    x = torch.tensor([1.0, 2.0, 3.0], dtype=torch.float64, requires_grad=True)
    ((to_torch(spectrum)(x).abs() ** 2).sum() + x.sum()).backward()
    assert_allclose(x.grad, [7.0, 13.0, 19.0])
    inputs = torch.tensor(X[:2] + 1j * X[2:4], requires_grad=True), x[0].detach().requires_grad_()
    assert torch.autograd.gradcheck(to_torch(twisted), inputs)
    assert torch.autograd.gradgradcheck(to_torch(twisted), inputs)


def test_complex_values_cross_into_jax(jax):
    gradient = jax.grad(lambda x: (abs(to_jax(spectrum)(x)) ** 2).sum() + x.sum())
    assert_allclose(gradient(jax.numpy.arange(1.0, 4.0)), [7.0, 13.0, 19.0])
    z, scale = jax.numpy.asarray(X[:2] + 1j * X[2:4]), jax.numpy.asarray(0.7)
    expected = jax.vjp(lambda z, scale: jax.numpy.exp(z * scale) * z.conj(), z, scale)[1](z**2)
    for got, want in zip(jax.vjp(to_jax(twisted), z, scale)[1](z**2), expected):
        assert_allclose(got, want)


def test_torch_func_goes_through_it(torch):
    gradient = torch.func.grad(to_torch(weighted))(torch.tensor(X), 0.4)
    assert_allclose(gradient, srcad.grad(weighted)(X, 0.4))


def test_torch_refuses_a_graph_over_fresh_draws(torch):
    def dropout(x):
        return np.sum(x**2 * np.random.uniform(size=x.shape))

    x = torch.tensor(X, requires_grad=True)
    with pytest.raises(srcad.UnsupportedError, match="second run"):
        torch.autograd.grad(to_torch(dropout)(x), x, create_graph=True)


def test_a_jax_gradient_belongs_to_the_draw_that_gave_the_value(jax):
    rng = np.random.default_rng(0)
    noisy = to_jax(lambda x: rng.normal(size=3) @ x)
    x = jax.numpy.array([1.0, 2.0, 3.0])
    value, gradient = jax.value_and_grad(noisy)(x)
    draw = np.random.default_rng(0).normal(size=3)
    np.testing.assert_allclose(gradient, draw, rtol=1e-6)
    np.testing.assert_allclose(value, draw @ x, rtol=1e-6)
