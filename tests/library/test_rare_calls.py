"""Calls that only the real function can judge: empty arrays, narrow integers, odd keywords."""

import numpy as np
import pytest
from scipy import fft, interpolate, linalg, ndimage, signal, special, stats
from scipy.spatial import distance

import srcad

X = np.linspace(1.0, 2.0, 6)


def test_a_program_for_filled_arrays_is_not_trusted_with_an_empty_one():
    smooth = srcad.jit(lambda x, kernel: signal.oaconvolve(x, kernel), backend="numpy")
    for kernel in (X, X[:0], X[:5]):
        np.testing.assert_allclose(smooth(X, kernel), signal.oaconvolve(X, kernel))


def test_an_array_that_a_mask_empties_gives_the_real_error():
    def f(y, least):
        return interpolate.splev(1.5, interpolate.splrep(X[y > least], y[y > least], k=2))

    gradient = srcad.grad(f, backend="numpy")
    assert gradient(X, 0.0).sum() == pytest.approx(1.0)
    with pytest.raises(TypeError, match="m > k"):
        gradient(X, 5.0)


def test_an_empty_batch_keeps_its_derivative():
    def f(a, b):
        return np.sum(distance.cdist(a, b)) + np.sum(b)

    gradient = srcad.grad(f, 1, backend="numpy")(np.ones((0, 2)), np.ones((5, 2)))
    assert gradient.tolist() == [[1.0, 1.0]] * 5


def test_narrow_integers_wrap_around_as_in_scipy():
    a = np.array([[1, 2], [3, 1]], np.uint8)
    np.testing.assert_allclose(srcad.jit(lambda a: linalg.coshm(a))(a), linalg.coshm(a))


def test_shapes_that_do_not_fit_give_the_real_error():
    with pytest.raises(ValueError, match="Dimension mismatch"):
        srcad.jit(lambda m, c: stats.multivariate_normal(m, c), backend="numpy")(X[:2], np.eye(1))


@pytest.mark.parametrize(
    "function, error",
    [
        (lambda x: np.around(x, 1.0), TypeError),
        (lambda x: np.unstack([x, x]), AttributeError),
        (lambda x: np.prod(x, initial=x[:1]), ValueError),
        (lambda x: np.polyfit(x, x, 1, w=x[:0]), TypeError),
        (lambda x: signal.sosfilt(np.ones((6, 2)).T, x), ValueError),
        (lambda x: np.histogram2d(x[None], x[None]), ValueError),
        (lambda x: ndimage.uniform_filter1d(x, -1), RuntimeError),
        (lambda x: ndimage.uniform_filter1d(x, len(x) - 7), RuntimeError),
        (lambda x: distance.cosine(x[:3] * np.ones(3), [2.0]), ValueError),
        (lambda x: np.histogram([1, 2, 3, 4, 5, 6], [0, 3, 7], weights=x > 1), TypeError),
    ],
)
def test_what_the_real_function_rejects_is_rejected(function, error):
    with pytest.raises(error):
        function(X)
    with pytest.raises(error):
        srcad.jit(function, backend="numpy")(X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, zero: np.maximum.reduceat(x, [0], axis=(zero,)),
        lambda x, zero: np.linalg.norm(x, 2, 0.0),
        lambda x, zero: np.nanmax([x[0] * np.nan], initial=zero),
        lambda x, zero: ndimage.gaussian_filter(x, x[0], 0.0),
        lambda x, zero: np.linalg.norm(x[:0], zero - 1),
        lambda x, zero: np.arange(np.uint8(5), np.uint8(zero)),
        lambda x, zero: special.multigammaln(x, 0),
        lambda x, zero: np.linspace(0, x, 0, retstep=True)[1],
        lambda x, zero: np.corrcoef((1j * x)[None][:zero]),
        lambda x, zero: linalg.lstsq(np.eye(6, 2) > zero, x.astype(np.float32))[1],
        lambda x, zero: np.isnan(stats.skew(x + 2j * x**2)),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_rare_call_has_the_real_form(function):
    found = srcad.jit(function, backend="numpy")(X, 0)
    np.testing.assert_allclose(found, function(X, 0), rtol=1e-5, strict=True)


def test_an_error_that_only_the_library_has_is_a_refusal():
    with pytest.raises(srcad.UnsupportedError, match="these kinds"):
        srcad.jit(lambda x: np.cumsum(x, out=np.zeros(6, int)), backend="numpy")(X)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.2.0", reason="needs `axis`")
def test_a_view_is_noticed_though_the_trial_gives_an_empty_one():
    def f(counts, axis):
        kept = np.trim_zeros(counts, axis=axis)
        counts[...] = 3
        return kept

    with pytest.raises(srcad.UnsupportedError, match="view"):
        srcad.jit(f, backend="numpy")(np.arange(6), -1)


def test_asking_the_real_function_does_not_write_twice():
    def f(x):
        total = np.zeros(1)
        np.add.at(total, np.zeros(2, int), x[0])  # made-up indices are out of range here
        return total

    np.testing.assert_array_equal(srcad.jit(f, backend="numpy")(X), f(X))


def test_a_cosine_squares_each_vector_in_its_own_dtype():
    flags = np.arange(6) > 2
    found = srcad.jit(lambda u, v: distance.cosine(u, v), backend="numpy")(X, flags)
    assert found == pytest.approx(distance.cosine(X, flags))


@pytest.mark.parametrize(
    "function, shape",
    [(lambda x: np.nanpercentile(x, 40), (0, 4)), (lambda x: fft.irfft2(x), (3, 1))],
)
@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_an_axis_that_is_too_short_for_the_usual_way(function, shape):
    compiled = srcad.jit(function, backend="numpy")
    for x in (X.reshape(3, 2), np.ones(shape)):
        np.testing.assert_allclose(compiled(x), function(x), atol=1e-15)


def test_zeta_of_singles_with_a_constant_order():
    q = X.astype(np.float32)
    found = srcad.jit(lambda q: special.zeta(3.0, q), backend="numpy")(q)
    np.testing.assert_allclose(found, special.zeta(3.0, q), rtol=1e-5, strict=True)


def test_odd_sizes_axes_and_weights():
    def jit(function):
        return srcad.jit(function, backend="numpy")

    assert [part.size for part in jit(lambda n: np.triu_indices(n, 1))(-1)] == [0, 0]
    found = jit(lambda x: np.logaddexp.accumulate(x, axis=(0,)))(X)
    np.testing.assert_allclose(found, np.logaddexp.accumulate(X))
    with pytest.raises(RuntimeError, match="incompatible numbers"):
        jit(lambda x, counts: np.cov(x, fweights=counts))(X, np.array([2]))
