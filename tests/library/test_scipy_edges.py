"""SciPy's own values, errors and types at the edges of its functions."""

import numpy as np
import pytest
from differences import differences
from scipy import fft, integrate, linalg, ndimage, signal, sparse, special, stats
from scipy.sparse.linalg import expm_multiply, spsolve

import srcad

X = np.array([0.3, -0.9, 0.55, 1.4, -0.7, 1.1])
FAR = np.array([-np.inf, -1e200, -800.0, -40.0, 0.0, 1e-20, 1.0, 800.0, np.inf])
PLACES = np.array([[-0.5, 0.0, 0.5, 4.0, 5.0, 5.5, np.nan]])
GAP = np.array([0.0, np.nan, 0.0, 0.0, np.nan, 0.0])
pytestmark = pytest.mark.filterwarnings("ignore")


def chosen_by_error(x):
    try:
        frozen = stats.multivariate_normal(x[:2], np.array([[1.0, 2.0], [2.0, 1.0]]))
    except ValueError:
        return x[0]
    return frozen.logpdf(x[2:4])


def unpacked_by_match(x):
    match stats.linregress(x[:3], x[3:]):
        case (slope, intercept, *_):
            return slope * intercept
    return x[0]


def fitted_before_a_write(x):
    y = np.append(x[3:], 1.0)
    correlation = stats.pearsonr(np.append(x[:3], 2.0), y)
    y[0] = 9.0
    return correlation.confidence_interval()[0]


def overwritten(x):
    square, spectrum, b = np.eye(2) + x[0], x + 0j, x[:2].copy()
    by_columns, by_rows = np.asfortranarray(square), square.copy()
    linalg.cho_factor(by_columns, overwrite_a=True)
    linalg.cholesky(by_rows, overwrite_a=True)
    linalg.lu_solve(linalg.lu_factor(square), b, 0, True)
    fft.fft(spectrum, overwrite_x=True)
    return by_columns[0] @ by_rows[1] + b[0] + spectrum[1].imag


def discarded_solution(x):
    return np.nansum(spsolve(sparse.diags([1.0, 0.0, 2.0]).tocsr(), x[:3])) + x[0]


def counted_entries(x):
    keyed = sparse.dok_matrix((3, 3))
    keyed[0, 1], keyed[2, 2] = x[0], x[1]
    return np.sum(keyed @ x[:3]) * len(keyed)


SMOOTH = {
    "overwritten": overwritten,
    "discarded solution": discarded_solution,
    "counted entries": counted_entries,
    "filtered both ways": lambda x: signal.filtfilt([0.5, x[1]], [1, x[0]], np.tile(x, 2))[0],
    "one axis": lambda x: fft.rfftn(x.reshape(2, 3), axes=1).imag.sum(),
    "large norm": lambda x: linalg.norm(x * 1e200) / 1e200,
    "small norm": lambda x: linalg.blas.dnrm2(x * 1e-200) * 1e200,
    "listed orders": lambda x: special.polygamma([0, 1, 2], x[:3] ** 2).sum(),
    "degrees": lambda x: special.sindg(x).sum() * special.cosdg(50 * x).sum(),
    "no freedom given": lambda x: stats.multivariate_t.logpdf(x[:2], None, np.eye(2), None),
    "invalid covariance": chosen_by_error,
    "matched line": unpacked_by_match,
    "line as a dict": lambda x: stats.linregress(x[:3], x[3:])._asdict()["intercept_stderr"],
    "NaN weight": lambda x: ndimage.correlate(x, np.array([1.0, np.nan, 2.0])).sum(),
    "NaN in a kernel": lambda x: np.nansum(signal.convolve(x[:2], x + GAP)),
    "fixed point": lambda x: special.voigt_profile(np.array([0.3]), x[3], x[5]).sum(),
    "series that ends": lambda x: special.hyp1f1(-1.0, -2.0, x).sum(),
    "zero of beta": lambda x: special.beta(x[0] - X[0] - 0.5, x[1] - X[1] + 0.5),
    "Kelvin at 0": lambda x: special.beip(x - X).sum() + special.berp(x - X).sum(),
    "whole integrals": lambda x: special.fresnel(x[0] * FAR[[6, 8]])[0].sum(),
    "one argument held": lambda x: special.elliprf(x[0] * FAR[[4, 6]], x[2], 1.0).sum(),
    "ends that meet": lambda x: integrate.simpson(x, x=np.linspace(X[0], x[0], 6)),
    "filtered number": lambda x: ndimage.uniform_filter(x[0]) + ndimage.gaussian_filter(x[1], 1.0),
}
ENDS = np.array([np.nan, 0.0, 1.0, -1.0, np.inf, -np.inf])
VALUES = {
    "no order": lambda x: special.kn(np.nan * x[0], 0.0),
    "ends of a profile": lambda x: special.voigt_profile(*np.meshgrid(*[ENDS + 0 * x[0]] * 3)),
    "right angles": lambda x: [special.sindg(180 + 0 * x), special.cosdg(90 + 0 * x)],
    "constant sample": lambda x: stats.zscore(0 * x[:3] + 0.1),
    "its shape": lambda x: [stats.skew(0 * x[:3] + 0.1), stats.kurtosis(0 * x[:3] + 0.1)],
    "edge pixels": lambda x: ndimage.map_coordinates(x + GAP, PLACES, order=1, mode="nearest"),
    "tails": lambda x: [d.logpdf(FAR + 0 * x[0]) for d in (stats.cauchy, stats.laplace)],
    "no skew": lambda x: stats.skewnorm.logpdf(FAR, 0 * x[0]),
    "half a normal": lambda x: stats.truncnorm.logcdf(FAR[2:5], -np.inf, x[0]),
    "closed ends": lambda x: [
        stats.genpareto.pdf(FAR, 0 * x[0] - 1),
        stats.genpareto.pdf(FAR, 0 * x[0]),
        stats.genextreme.pdf(FAR, 0 * x[0] + 1),
    ],
    "ratio near 0": lambda x: stats.f.sf(FAR[4:8], x[0], 0.5),
    "infinite loss": lambda x: special.pseudo_huber(x[0], FAR[[0, -1]]),
    "negative squares": lambda x: special.chdtrc(3.0, x),
    "kinds": lambda x: [
        isinstance(stats.linregress(x[:3], x[3:]), tuple),
        isinstance(stats.pearsonr(x[:3], x[3:]), tuple),
        isinstance(stats.norm(x[0]), stats.distributions.rv_frozen),
    ],
    "fields beside a tuple": lambda x: [
        stats.spearmanr(x, -x).correlation,
        stats.ttest_1samp(x, 0.0).df,
        *stats.ttest_1samp(x, 0.0),
    ],
    "order in memory": lambda x: linalg.cholesky(np.eye(2) + x[0]).strides,
    "interval": fitted_before_a_write,
}
ERRORS = {
    "singular minor": lambda x: linalg.solve_toeplitz(x[:3] * [0, 1, 1], x[3:]),
    "repeated axis": lambda x: fft.fftn(x.reshape(2, 3), axes=(0, -2)),
    "repeated cosine axis": lambda x: fft.dctn(x.reshape(2, 3), axes=(0, 0)),
    "fractional radius": lambda x: ndimage.gaussian_filter1d(x, 1.0, radius=2.5),
    "unused covariance": lambda x: stats.multivariate_normal(x[:2], x[1]) and x,
}


@pytest.mark.parametrize("function", SMOOTH.values(), ids=SMOOTH)
def test_slopes(function):
    value, slopes = srcad.value_and_grad(function, backend="numpy")(X)
    estimate = differences(function, X)
    np.testing.assert_allclose(value, function(X), rtol=1e-12)
    np.testing.assert_allclose(slopes, estimate, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.corrcoef(x, X)[0, 1],
        lambda x: stats.pearsonr(x, -3 * X).statistic,
        lambda x: stats.circstd(x - X) ** 2,
        lambda x: np.sum(special.struve(1, x - X) + special.struve(0, x - X)),
    ],
)
def test_curvature_at_an_edge(function):
    step = np.cos(np.arange(6.0))
    _, got = srcad.jvp(srcad.grad(function), (X,), (step,), backend="numpy")
    bend = function(X + 1e-3 * step) - 2 * function(X) + function(X - 1e-3 * step)
    assert got @ step == pytest.approx(bend / 1e-6, rel=1e-4)


def test_a_short_cut_at_a_norm_of_zero_is_refused():
    def evolved(t):
        return expm_multiply(t * X[:4].reshape(2, 2), X[4:])[0]

    with pytest.raises(srcad.UnsupportedError):
        srcad.grad(evolved, backend="numpy")(0.0)


@pytest.mark.parametrize("function", VALUES.values(), ids=VALUES)
def test_values(function):
    np.testing.assert_allclose(srcad.jit(function, backend="numpy")(X), function(X), rtol=1e-10)


@pytest.mark.parametrize("function", ERRORS.values(), ids=ERRORS)
def test_errors(function):
    with pytest.raises(ValueError) as plain:
        function(X)
    with pytest.raises(plain.type):
        srcad.jit(function, backend="numpy")(X)


def test_results_come_out_as_scipys_own():
    def both(x):
        return stats.linregress(x[:3], x[3:]), stats.gamma(x[0], scale=2.0)

    (line, frozen), expected = srcad.jit(both, backend="numpy")(X), both(X)
    assert (type(line), type(frozen)) == tuple(map(type, expected))
    assert (line, frozen.mean()) == (expected[0], expected[1].mean())


def test_singular_factors_are_refused():
    def solved(x):
        return linalg.lu_solve(linalg.lu_factor(np.outer([1.0, 2.0], x[:2])), x[2:4])

    with pytest.raises(srcad.UnsupportedError, match="singular"):
        srcad.jit(solved, backend="numpy")(X)


def test_scipys_calls_raise_where_numpy_is_told_to():
    shares = srcad.jit(lambda x: special.softmax(x), backend="numpy")
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
        shares(X - np.inf)


@pytest.mark.parametrize(
    "function",
    [
        lambda z, far: stats.weibull_min.ppf(z, far[0]),
        lambda z, far: stats.weibull_min.pdf(z, far[0]),
        lambda z, far: stats.pareto.pdf(z, far[0]) + stats.lomax.pdf(1 - z, far[0]),
        lambda z, far: stats.chi2.logpdf(z, far[0]),
        lambda z, far: stats.gamma.entropy(1e12 + z),
        lambda z, far: special.boxcox(2 + z, far[0]),
        lambda z, far: special.voigt_profile(far, 1 + z[:2], 0.5),
    ],
)
def test_infinite_and_huge_parameters(function):
    args = np.array([0.0, 0.3, 1.0]), np.array([np.inf, -np.inf])
    np.testing.assert_allclose(srcad.jit(function, backend="numpy")(*args), function(*args))
