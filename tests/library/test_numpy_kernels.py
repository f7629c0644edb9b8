"""LAPACK, transforms, sorts and ufuncs that C calls with no Python."""

import numpy as np
import pytest
import scipy.fft
import scipy.interpolate
import scipy.linalg
import scipy.signal
import scipy.special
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


def assert_native(function, *cases):
    compiled = srcad.jit(function, backend="c")
    for args in cases:
        assert compiled.explain(*args).host_calls == []
        assert_same(compiled(*args), function(*args))
    return compiled


@pytest.mark.slow
def test_transforms_of_smooth_lengths_and_of_rows_that_are_not_finite():
    x = sample((3, 2, 700), "D")
    lengths = [*range(1, 34), 45, 48, 50, 75, 96, 100, 125, 162, 256, 360, 700, 1000, 4096]
    compiled = assert_native(transforms, *((x, n) for n in lengths))
    x[0, 0, 3], x[1, 1, 4] = np.inf, np.nan
    with np.errstate(all="ignore"):
        for ours, theirs in zip(compiled(x, 16), transforms(x, 16), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-12)


def rectangular(a):
    return (
        *np.linalg.svd(a),
        *np.linalg.svd(a, full_matrices=False),
        *np.linalg.qr(a),
        *np.linalg.qr(a, "complete"),
        np.linalg.pinv(a),
    )


@pytest.mark.slow
@pytest.mark.parametrize("dtype", "dDf")
def test_rectangular_factorisations(dtype):
    shapes = (2, 40, 7), (2, 7, 40), (9, 9, 9), (2, 0, 5), (2, 5, 0), (2, 1, 1)
    compiled = assert_native(rectangular, *((sample(shape, dtype),) for shape in shapes))
    with pytest.raises(LinAlgError, match="SVD did not converge"):
        compiled(np.full((2, 9, 9), np.nan, dtype))


def square_factors(a, b):
    factors = scipy.linalg.lu_factor(a)
    values, vectors = scipy.linalg.eig(a)
    solutions = scipy.linalg.lu_solve(factors, b), np.linalg.lstsq(a[:, :-2], b)[0]
    return values, vectors + 0j, factors[0], factors[1] + 0.0, *solutions


@pytest.mark.slow
@pytest.mark.parametrize("dtype", "dD")
def test_eigenvectors_and_lu(dtype):
    compiled, args = (
        srcad.jit(square_factors, backend="c"),
        (sample((12, 12), dtype), sample((12,), dtype)),
    )
    assert_same(compiled(*args), square_factors(*args))
    assert set(compiled.explain(*args).host_calls) <= {"surprise"}  # if the values' dtype changes
    with pytest.raises(LinAlgError, match="infs or NaNs"):
        srcad.jit(lambda a: np.linalg.eigvals(a), backend="c")(np.full((5, 5), np.inf, dtype))


def banded(bands, b, below, above):
    return (scipy.linalg.solve_banded((below, above), bands, b),)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", "dD")
def test_banded_solves(dtype):
    shapes = (30, 1, 1), (30, 2, 0), (30, 3, 4), (1, 1, 1), (2, 1, 1), (30, 0, 0)
    cases = [(sample((i + j + 1, n), dtype) + 3, sample((n, 5), dtype), i, j) for n, i, j in shapes]
    compiled = assert_native(banded, *cases)
    with pytest.raises(LinAlgError, match="singular"):
        compiled(0 * cases[0][0], *cases[0][1:])
    with pytest.raises(ValueError, match="number of lower and upper"):
        compiled(*cases[0][:2], 2, 1)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", "dD")
def test_exponentials(dtype):
    a = sample((9, 9), dtype)
    stiff = np.diag(-(10.0 ** np.arange(-3, 6))) + np.diag(10.0 ** np.arange(-3, 5), -1)
    lopsided = np.block([[a[:4, :4], 1e7 * a[:4, 4:]], [0 * a[4:, :4], a[4:, 4:]]])
    cases = 0 * a, 1e-9 * a, a, 9 * a, np.triu(a), np.diag(np.diag(a)), stiff + 0 * a, lopsided
    compiled = assert_native(lambda a: (scipy.linalg.expm(a),), *zip(cases), (np.array(cases[:5]),))
    a[2, 3] = np.nan
    assert np.isnan(compiled(a)[0]).all()


def cosine_transforms(x, norm):
    transforms = scipy.fft.dct, scipy.fft.dst
    return [transform(x, kind, norm=norm) for transform in transforms for kind in (1, 2, 3, 4)]


@pytest.mark.slow
@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
def test_cosine_and_sine_transforms(norm):
    assert_native(cosine_transforms, *((sample((5, n)), norm) for n in (40, 37, 2)))


def orders(x):
    found = np.argsort(x), np.argsort(x, 0, kind="stable"), np.argsort(x, None)
    return [order + 0.0 for order in found]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", "dfiD")
def test_sorts_order_ties_as_numpy_does(dtype):
    x = np.round(3 * sample((70, 5, 300))).astype(dtype)
    with_nans = x if dtype == "i" else np.where(x == 2, np.nan, x).astype(dtype)
    assert_native(orders, (x,), (with_nans[:, ::-1, ::2],), (x[:0],))


def special_functions(p, z):
    return (
        scipy.special.ndtri(p),
        scipy.special.betaln(p[..., :1], p[0].astype(np.float32)),
        scipy.special.gammainc(2, p.T),
        scipy.special.j0(p.max()),
        np.sqrt(z) + np.log(z[0, 0, 0]),
    )


@pytest.mark.slow
def test_ufuncs_run_by_their_inner_loops():
    p = np.random.default_rng(0).random((5, 90, 70))
    assert_native(special_functions, (p, sample(p.shape, "D")), (p[:, ::2], p + 1j))


def log_likelihood(a, y):
    factor = np.linalg.cholesky(a)
    return np.sum(np.sin(factor @ y)) + np.sum(np.log(np.diagonal(factor, 0, -2, -1)))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(45, 45), (5, 34, 34)])
def test_cotangent_of_cholesky(shape):
    def both_orders(a, y):
        slope = srcad.grad(log_likelihood)
        backwards = srcad.grad(lambda a: np.sum(slope(a, y) ** 2))(a)
        return *srcad.jvp(lambda a: slope(a, y), (a,), (np.cos(a),)), backwards

    args = definite(shape), sample(shape[-1:])
    native, plain = (srcad.jit(both_orders, backend=backend) for backend in ("c", "numpy"))
    assert native.explain(*args).host_calls == []
    assert_same(native(*args), plain(*args))


@pytest.mark.slow
def test_recursive_filters():
    def filtered(b, a, x):
        return (scipy.signal.lfilter(b, a, x, axis=0),)

    x, a = sample((50, 6)), np.array([2, 0.3, -0.2, 0.1, 0.05])
    assert_native(filtered, (sample((7,)), a, x), (a[:2], a, x[:1]), (a, a[:1], x))
    assert_native(filtered, (a[:2], a[:4], x), (a[:4], a[:3], x))


def places(table, values):
    return [np.searchsorted(table, values, side) + 0.0 for side in ("left", "right")]


def test_searches_in_even_and_uneven_tables():
    even = np.linspace(-2, 2, 41)
    odd = np.array([-np.inf, *np.sort(np.round(sample((30,)), 1)), np.inf, np.nan, np.nan])
    values = np.concatenate([2 * sample((9001,)), even, odd])
    tables = even, odd, even[:0], even[:1], even[:7], odd[1:-3], np.zeros(20)
    assert_native(places, *((table, values) for table in tables))


def test_a_large_complex_product():
    def misfit(a, b):
        return np.sum(np.abs((a + 1j * a.T**2).conj().T @ np.exp(1j * b)) ** 3)

    args = sample((40, 40)), sample((2, 40, 50))
    native, plain = (srcad.grad(misfit, (0, 1), backend=backend) for backend in ("c", "numpy"))
    assert "sr_gemm_f64" in native.source(*args, target="c")
    assert_same(native(*args), plain(*args))


KNOTS = np.linspace(0, 3, 9) ** 2
SAMPLES = np.cos(np.outer(KNOTS, [2 * np.pi / 9, 4 * np.pi / 9]))
SPLINES = [
    scipy.interpolate.CubicSpline(KNOTS, SAMPLES, bc_type="periodic"),
    scipy.interpolate.PchipInterpolator(KNOTS, SAMPLES[:, 0], extrapolate=False),
    scipy.interpolate.PPoly(sample((3, 8)), KNOTS[::-1]),
    scipy.interpolate.make_interp_spline(KNOTS, SAMPLES),
]


@pytest.mark.slow
@pytest.mark.parametrize("spline", SPLINES)
def test_splines_from_outside(spline):
    def with_slopes(x):
        return *srcad.jvp(spline, (x,), (np.ones_like(x),)), spline(x[3], 2), spline(x, 4)

    x, compiled = np.array([*KNOTS, -1, 0.3, 4.1, 10, np.nan]), srcad.jit(with_slopes, backend="c")
    assert compiled.explain(x).host_calls == []
    expected = spline(x), spline(x, 1), spline(x[3], 2), spline(x[:-1], 4)
    *found, highest = compiled(x)
    for ours, theirs in zip([*found, highest[:-1]], expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("dtype, side", [("d", "L"), ("D", "U"), ("D", "L")])
def test_eigenvalues_of_small_matrices(dtype, side):
    def values_and_slopes(a):
        def energy(a):
            return np.sum(np.linalg.eigvalsh(a, side) ** 3)

        return np.linalg.eigvalsh(a, side), srcad.grad(energy)(a)

    native, plain = (srcad.jit(values_and_slopes, backend=backend) for backend in ("c", "numpy"))
    for n in (5, 6, 11, 24, 25):
        a, grades = sample((n, n), dtype), 10.0 ** -np.arange(n)
        graded = a * np.outer(grades, grades)
        blocks, bands = a * (abs(a) > 1.5), np.triu(np.tril(a, 1), -1)
        cases = (
            a,
            0 * a,
            1 + 0 * a,
            np.eye(n) + 1e-20 * a,
            graded,
            graded[::-1, ::-1],
            blocks,
            bands,
        )
        stack = np.array([*cases, 1e-90 * a, np.eye(n)[::-1]])
        for ours, theirs in zip(native(stack), plain(stack), strict=True):
            for one, other in zip(ours, theirs, strict=True):
                np.testing.assert_allclose(one, other, rtol=0, atol=1e-13 * np.max(np.abs(other)))


def test_a_dense_array_with_a_narrow_band():
    def systems(a, b):
        return np.linalg.solve(a, b), np.linalg.solve(a.T, b), *np.linalg.slogdet(a)

    compiled, b = srcad.jit(systems, backend="c"), sample((90,))
    a = np.triu(np.tril(sample((90, 90)), 3), -5)  # most turns must swap rows
    for ours, theirs in zip(compiled(a, b), systems(a, b), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-7)
    a[:, 40] = 0.0
    with pytest.raises(LinAlgError):
        compiled(a, b)
