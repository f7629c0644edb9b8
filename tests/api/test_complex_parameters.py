"""The gradient in z = x + iy is df/dx + i df/dy."""

import numpy as np
import pytest

import srcad

Z = np.array([1 + 2j, -0.5 + 0.3j, 0.2 - 1j])


def loss(z):
    return np.sum(np.abs(np.fft.fft(z * z) - 1j) ** 2) + np.sum(np.exp(z).imag)


def by_parts(x, y):
    return loss(x + 1j * y)


def test_a_complex_argument(backend):
    d_x, d_y = srcad.grad(by_parts, (0, 1), backend="numpy")(Z.real, Z.imag)
    np.testing.assert_allclose(srcad.grad(loss, backend=backend)(Z), d_x + 1j * d_y)
    assert srcad.grad(lambda z: abs(z) ** 2, backend=backend)(3 + 4j) == pytest.approx(6 + 8j)


def test_beside_real_leaves_it_must_be_asked_for():
    def f(p):
        return p["scale"] * np.sum(np.abs(p["z"]) ** 2)

    p = {"scale": 2.0, "z": Z}
    assert srcad.grad(f, backend="numpy")(p)["z"] is None
    np.testing.assert_allclose(srcad.grad(f, allow_complex=True, backend="numpy")(p)["z"], 4 * Z)
    assert srcad.vjp(f, p, backend="numpy")[1](1.0)[0]["z"] is None
    pullback = srcad.vjp(f, p, allow_complex=True, backend="numpy")[1]
    np.testing.assert_allclose(pullback(1.0)[0]["z"], 4 * Z)


def test_a_pullback_is_the_adjoint_of_the_tangent(backend):
    def f(z, s):
        return np.exp(z * s) + np.conj(z) * np.abs(z)

    tangent, cotangent = Z[::-1] * 1j, Z**2
    d_out = srcad.jvp(f, (Z, 0.7), (tangent, 0.3), backend=backend)[1]
    h = 1e-6
    differences = f(Z + h * tangent, 0.7 + h * 0.3) - f(Z - h * tangent, 0.7 - h * 0.3)
    np.testing.assert_allclose(d_out, differences / (2 * h), rtol=1e-6)
    d_z, d_s = srcad.vjp(f, Z, 0.7, backend=backend)[1](cotangent)
    expected = np.vdot(cotangent, d_out).real
    assert np.vdot(d_z, tangent).real + d_s * 0.3 == pytest.approx(expected)


def test_the_product_with_the_hessian():
    v, h, gradient = Z[::-1], 1e-6, srcad.grad(loss, backend="numpy")
    expected = (gradient(Z + h * v) - gradient(Z - h * v)) / (2 * h)
    np.testing.assert_allclose(srcad.hvp(loss, backend="numpy")(Z, v), expected, rtol=1e-6)


def test_a_complex_seed_does_not_fit_a_real_value():
    with pytest.raises(ValueError, match="complex tangent"):
        srcad.jvp(np.sin, (Z.real,), (Z,), backend="numpy")
    with pytest.raises(ValueError, match="complex cotangent"):
        srcad.vjp(np.sin, Z.real, backend="numpy")[1](Z)


def test_gradients_accumulate():
    gradient, total = srcad.grad(loss, backend="numpy"), np.ones(3, complex)
    gradient.accumulate(total, Z)
    np.testing.assert_allclose(total, 1 + gradient(Z))
    with pytest.raises(ValueError, match="complex128"):
        gradient.accumulate(np.ones(3), Z)
