"""LAPACK and Fourier transforms that C calls with no Python."""

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError

import srcad
from srcad_codegen.toolchain import numpy_kernels

pytestmark = pytest.mark.skipif(
    not (numpy_kernels.lapack() and numpy_kernels.fourier_loops()),
    reason="this NumPy does not export its kernels",
)
DTYPES = ["D", *(pytest.param(code, marks=pytest.mark.slow) for code in "dfF")]


def sample(shape, dtype="d"):
    real, imaginary = np.random.default_rng(len(shape)).normal(size=(2, *shape))
    return (real + 1j * imaginary if dtype in "FD" else real).astype(dtype)


def definite(shape, dtype="d"):
    """Each triangle stands for a different positive definite matrix."""
    return sample(shape, dtype) + 4 * shape[-1] * np.eye(shape[-1], dtype=dtype)


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        tolerance = 1000 * np.finfo(theirs.dtype).eps * np.max(np.abs(theirs), initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


def factorisations(a, b):
    flipped = np.swapaxes(a, -1, -2)
    return (
        np.linalg.solve(a, b),
        np.linalg.inv(flipped),
        np.linalg.cholesky(a),
        *np.linalg.eigh(a, "U"),
    )


def triangular_solves(a, b):
    return (
        scipy.linalg.solve_triangular(a, b, lower=True),
        scipy.linalg.solve_triangular(a, b, trans="T", lower=True),
    )


def transforms(x, n):
    return (
        np.fft.fft(x, n, axis=0),
        np.fft.ifft(x, norm="ortho"),
        np.fft.rfft(x.real, n, norm="forward"),
        np.fft.irfft(x, n),
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_factorisations_of_stacks(dtype):
    compiled = srcad.jit(factorisations, backend="c")
    a, b = definite((9, 40, 40), dtype), sample((9, 40, 11), dtype)
    assert compiled.explain(a, b).host_calls == []
    assert_same(compiled(a, b), factorisations(a, b))
    a[4] = 0
    with pytest.raises(LinAlgError, match="Singular matrix"):
        compiled(a, b)
    a[4] = -np.eye(40)
    with pytest.raises(LinAlgError, match="not positive definite"):
        compiled(a, b)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("columns", [(11,), pytest.param((), marks=pytest.mark.slow)])
def test_triangular_solves(dtype, columns):
    compiled = srcad.jit(triangular_solves, backend="c")
    a, b = definite((40, 40), dtype), sample((40, *columns), dtype)
    assert compiled.explain(a, b).host_calls == []
    for matrix in (a, definite((80, 80), dtype)[::-2, ::-2]):
        assert_same(compiled(matrix, b), triangular_solves(matrix, b))
    a[7, 7] = 0
    with pytest.raises(LinAlgError):
        compiled(a, b)


@pytest.mark.parametrize("dtype", DTYPES)
def test_transforms_of_any_length(dtype):
    compiled = srcad.jit(transforms, backend="c")
    x = sample((20, 19, 66), dtype)[:, ::-1, ::2]
    assert compiled.explain(x, 12).host_calls == []
    for n in (1, 2, 12, 33, 64, 101):
        assert_same(compiled(x, n), transforms(x, n))
    with pytest.raises(ValueError, match=r"Invalid number of FFT data points \(0\)"):
        compiled(x, 0)


def determinants(a):
    return np.linalg.det(a), *np.linalg.slogdet(a), *np.linalg.slogdet(a[0]), np.linalg.det(a[1])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", "dF")
def test_determinants(dtype):
    compiled = srcad.jit(determinants, backend="c")
    a = sample((9, 34, 34), dtype)
    a[3, 5] = 0
    assert compiled.explain(a).host_calls == []
    for ours, theirs in zip(compiled(a), determinants(a), strict=True):
        assert (type(ours), ours.dtype) == (type(theirs), theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=1000 * np.finfo(dtype).eps)


def responses(a, b):
    total = 0.0
    for k in range(len(b)):
        x = np.linalg.solve(a + 1j * np.diag(b[k]), np.fft.fft(b[k]))
        total += np.sum(x.real**3 + x.imag**2)
    return total


@pytest.mark.parametrize("second_order", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_derivatives_agree_with_the_callbacks(second_order):
    def derivative(backend):
        if not second_order:
            return srcad.grad(responses, (0, 1), backend=backend)
        return srcad.jit(
            lambda a, b: srcad.jvp(srcad.grad(responses, (0, 1)), (a, b), (a.T, b * b))[1],
            backend=backend,
        )

    native, plain = derivative("c"), derivative("numpy")
    for n in (40, 20):
        a, b = definite((n, n))[::-1].copy(), sample((9, n))
        assert native.explain(a, b).host_calls == []
        assert_same(native(a, b), plain(a, b))


@pytest.mark.slow
def test_callbacks_stand_in_for_missing_kernels(monkeypatch):
    monkeypatch.setattr(numpy_kernels, "lapack", list)
    monkeypatch.setattr(numpy_kernels, "fourier_loops", dict)
    compiled = srcad.grad(lambda a, b: responses(a, b), (0, 1), backend="c")
    a, b = definite((40, 40)), sample((9, 40))
    assert "fft" in compiled.explain(a, b).host_calls
    assert_same(compiled(a, b), srcad.grad(responses, (0, 1), backend="numpy")(a, b))
