"""Batches, Jacobians and ODE solvers give on CuPy arrays what they give on NumPy's."""

import zlib

import numpy as np
import pytest
from device_conformance import download, upload
from scipy.integrate import solve_ivp

import srcad

X = np.random.default_rng(0).normal(size=(6, 7))


def layer(x):
    return np.tanh(x[1:] * x[:-1]) * np.sum(x)


def agree(cupy, transform, function, *args):
    result = transform(function)(*upload(args))
    assert isinstance(result, cupy.ndarray)
    expected = transform(function, backend="numpy")(*args)
    np.testing.assert_allclose(download(result), expected, rtol=1e-9, atol=1e-12)


def test_gradients_of_a_batch(cupy):
    agree(cupy, srcad.vmap, srcad.grad(lambda x: np.sum(layer(x))), X)


def test_jacobian(cupy):
    agree(cupy, srcad.jacobian, layer, X[0])


@pytest.mark.slow
def test_hessian(cupy):
    agree(cupy, srcad.hessian, lambda x: np.sum(layer(x)), X[0])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["RK23", "RK45"])
def test_explicit_ode_method(cupy, method):
    def loss(rates):
        solution = solve_ivp(lambda t, y: -rates * y * y[::-1], (0, 1), np.ones(3), method=method)
        return np.sum(solution.y[:, -1] ** 2)

    agree(cupy, srcad.grad, loss, np.array([0.5, 1.0, 1.5]))


def test_explain_tells_the_host_from_cupy(cupy):
    def loss(a):
        spectrum = np.fft.rfft(a[0])
        return np.sum(np.abs(spectrum)) * zlib.crc32(srcad.stop_gradient(a).tobytes())

    report = str(srcad.grad(loss).explain(upload(X)))
    assert "calls CuPy on the device for `rfft`" in report
    assert "goes by the host, with NumPy copies of its arrays, for `crc32`" in report
