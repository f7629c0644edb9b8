"""NumPy's and SciPy's objects that are subclassed, changed, or made from what then changes."""

import copy
import dataclasses
import types

import numpy as np
import pytest
from differences import differences
from numpy.polynomial import Polynomial
from scipy import integrate, interpolate, optimize, sparse, spatial, stats
from scipy.sparse.linalg import splu

import srcad

X = np.array([0.7, -1.3, 0.45, 1.9])
KNOTS, HEIGHTS = np.array([-2.0, -0.2, 0.6, 2.4]), np.array([0.3, 1.2, -0.4, 0.9])
MASKED = np.ma.masked_greater(HEIGHTS, 1.0)


class LogSpline(interpolate.CubicSpline):
    def __call__(self, x):
        return np.exp(super().__call__(x))


class Clipped(interpolate.interp1d):
    def _evaluate(self, x):
        return np.maximum(super()._evaluate(x), 0.0)


class Damped(Polynomial):
    def __call__(self, x):
        return super().__call__(x) * np.exp(-x * x)


class Fixed(np.random.RandomState):
    def normal(self, loc, scale):
        return loc + scale


LOG_SPLINE, CLIPPED = LogSpline(KNOTS, HEIGHTS), Clipped(KNOTS, HEIGHTS)
DAMPED, FIXED = Damped([1.0, 2.0]), Fixed(0)


def subclass_calls_its_base(x):
    return LOG_SPLINE(x)


def subclasses_replace_methods(x):
    return CLIPPED(x) + DAMPED(x) + FIXED.normal(x, 0.5)


def masks_are_kept(x):
    mapped = np.vectorize(lambda a, b: a * b)(MASKED, x)
    return Polynomial(x)(MASKED).sum() + np.poly1d(x)(MASKED).sum() + mapped.sum()


def draws_drop_masks(x):
    return np.sum(np.random.default_rng(0).permutation(MASKED * x) * KNOTS)


def spline_outlives_its_list(x):
    heights = list(HEIGHTS)
    spline = interpolate.CubicSpline(KNOTS, heights)
    heights[0] = 9.0
    return x * np.sum(spline.roots(extrapolate=False))


def spline_is_shifted(x):
    spline = interpolate.CubicSpline(KNOTS, HEIGHTS)
    spline.x += 0.3
    spline.c[-1] -= 0.1
    return spline(x) * np.sum(spline.roots(extrapolate=False))


def coefficients_are_written(x):
    spline = interpolate.InterpolatedUnivariateSpline(KNOTS, HEIGHTS)
    spline.get_coeffs()[0] = -3.0
    return spline(x) + np.sum(spline.derivatives(0.1))


def report_is_written(x):
    _, report = integrate.odeint(lambda y, t: -y, 1.0, [0.0, 1.0], full_output=True)
    report["note"] = 2.0
    return x * report["note"] * ("note" in report) * ("nfe" in report) * report.get("note")


class Untransposed(sparse.csr_matrix):
    @property
    def T(self):
        return self


UNTRANSPOSED = Untransposed(np.triu(np.outer(KNOTS, HEIGHTS)))


def subclass_replaces_its_transpose(x):
    return UNTRANSPOSED.T @ x


CUT_NORMAL = type(stats.norm)(a=0.0, b=1.5, name="cut")


def distribution_has_its_own_support(x):
    return CUT_NORMAL.pdf(x) + CUT_NORMAL(0.1).cdf(x) + stats.norm.pdf(x)


POSITIVE_COUNTS = type(stats.poisson)(a=1, b=3, name="positive")


def counts_have_their_own_support(x):
    return POSITIVE_COUNTS.pmf(np.arange(5), x[0]) + POSITIVE_COUNTS(x[3]).cdf(np.arange(5))


class Unturned(sparse.csr_array):
    def transpose(self, axes=None, copy=False):
        return self


UNTURNED = Unturned(np.triu(np.outer(KNOTS, HEIGHTS)))


def subclass_has_a_false_transpose(x):
    return UNTURNED @ x + 2 * (x @ UNTURNED)


def scattered_values_are_written(x):
    heights = x.copy()
    surface = interpolate.LinearNDInterpolator(
        np.array([[0, 0], [1, 0], [0, 1], [1, 1.2]]), heights
    )
    surface.values[0] = x[1] ** 2
    return surface(0.2, 0.2) + heights


def solver_reads_a_growing_list(x):
    terms = [v * v for v in x if v > 0]
    return optimize.brentq(lambda t: t**3 + terms[-1] * t - sum(terms), -9, 9, xtol=1e-15)


def grid_shares_its_axes(x):
    axis = KNOTS.copy()
    grid = interpolate.RegularGridInterpolator((axis,), x)
    axis += 0.2
    return grid(HEIGHTS)


def density_outlives_its_list(x):
    mean = [x[0], x[1]]
    frozen = stats.multivariate_normal(mean, np.eye(2))
    mean[0] = 3.0
    return frozen.logpdf(x[2:]) * frozen.mean


def factors_outlive_their_entries(x):
    entries = 3 + x * x
    factors = splu(sparse.csc_matrix((entries, np.arange(4), np.arange(5))))
    entries *= 2
    return factors.solve(x) + entries


def sparse_with_dense_operands(x):
    total = sum([sparse.diags_array(x), sparse.diags_array(x[1:], offsets=1)]).tocsr()
    return sparse.kron(np.eye(2), total / (3 + x[:, None])) @ np.tile(x, 2)


def copies_stand_apart(x):
    series, result = Polynomial(x), optimize.root(lambda y: y - x, np.zeros(4))
    other_series, other_result = copy.copy(series), copy.copy(result)
    series.coef[0], result.x = 5.0, 2 * result.x
    return other_series(other_result.x) * result.get("absent", 2.0)


def result_is_edited(x):
    result = optimize.least_squares(lambda p: p * KNOTS - x, np.ones(4))
    result.jac[0] = 0.0
    result["x"] = 2 * result.x
    result.cost = x[0]
    return result.jac @ result.x + result["cost"]


@pytest.mark.parametrize(
    "function",
    [
        *(subclasses_replace_methods, masks_are_kept, spline_outlives_its_list),
        *(copies_stand_apart, draws_drop_masks, grid_shares_its_axes, result_is_edited),
    ],
)
def test_the_value_is_the_plain_functions(function):
    np.testing.assert_allclose(srcad.jit(function, backend="numpy")(X), function(X), 1e-6)


@pytest.mark.parametrize(
    "function",
    [
        *(subclass_calls_its_base, density_outlives_its_list),
        *(factors_outlive_their_entries, sparse_with_dense_operands),
        *(spline_is_shifted, coefficients_are_written, report_is_written),
        solver_reads_a_growing_list,
        *(subclass_replaces_its_transpose, distribution_has_its_own_support),
        *(subclass_has_a_false_transpose, counts_have_their_own_support),
        scattered_values_are_written,
    ],
)
def test_the_gradient_is_the_plain_functions(function):
    def loss(x):
        return np.sum(np.sin(function(x)))

    value, gradient = srcad.value_and_grad(loss, backend="numpy")(X)
    np.testing.assert_allclose(value, loss(X))
    np.testing.assert_allclose(gradient, differences(loss, X), 1e-5, 1e-8)


def test_a_captured_distribution_may_be_replaced_by_one_with_other_ends():
    chosen = stats.norm
    density = srcad.jit(lambda x: chosen.pdf(x), backend="numpy")
    density(X)
    chosen = CUT_NORMAL
    np.testing.assert_allclose(density(X), CUT_NORMAL.pdf(X))


def test_moments_that_scipy_integrates_depend_on_the_ends():
    half = type(stats.vonmises_line)(a=0.0, b=2.0, name="half")
    mean = srcad.jit(lambda x: half.mean(x[0]), backend="numpy")
    np.testing.assert_allclose(mean(X), half.mean(X[0]))


def test_a_masked_result_is_numpys_own():
    given = np.ma.array(HEIGHTS, mask=HEIGHTS > 1, fill_value=-9.0)
    product, plain = srcad.jit(lambda x, m: (m * x, 2 * np.ma.array(x)), backend="numpy")(X, given)
    assert product.filled().tolist() == (given * X).filled(-9.0).tolist()
    assert plain.mask is np.ma.nomask


def test_a_result_leaves_with_what_was_assigned_to_it():
    def solve(x):
        result = integrate.solve_ivp(lambda t, y: -y, (0, 1), x, t_eval=[1.0])
        result.y, result.count = 3 * result.y, len(result)
        return result

    found, expected = srcad.jit(solve, backend="numpy")(X), solve(X)
    np.testing.assert_allclose(found.y, expected.y)
    assert found.count == expected.count


def test_an_object_from_outside_goes_by_what_it_has_computed():
    covariance = np.eye(4)
    frozen = stats.multivariate_normal(np.zeros(4), covariance)
    line = interpolate.interp1d(KNOTS, HEIGHTS, fill_value="extrapolate")
    clamped = interpolate.interp1d(KNOTS, HEIGHTS, bounds_error=False)
    covariance *= 2
    line.y, clamped.fill_value = 2 * HEIGHTS, "extrapolate"

    def read(x):
        return frozen.logpdf(x) + line(x) + clamped(2 * x)

    np.testing.assert_allclose(srcad.jit(read, backend="numpy")(X), read(X))


@pytest.mark.parametrize("kind", [np.matrix, np.ma.array])
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_vmap_refuses_arrays_whose_rows_it_would_mistake(kind):
    with pytest.raises(srcad.UnsupportedError, match="cannot map over"):
        srcad.vmap(lambda row: (row * row.T).sum(), backend="numpy")(kind(np.eye(2)))


def test_a_seed_for_an_object_is_refused():
    matrix = sparse.diags_array(X)
    with pytest.raises(srcad.UnsupportedError, match="cannot use a tangent"):
        srcad.jvp(lambda a: a @ X, (matrix,), (2 * matrix,), backend="numpy")
    with pytest.raises(srcad.UnsupportedError, match="inside objects"):
        srcad.jacobian(sparse.diags_array, backend="numpy")(X)
    _, pull_back = srcad.vjp(lambda x: (2 * x, sparse.diags_array(x)), X, backend="numpy")
    np.testing.assert_allclose(pull_back((X, None))[0], 2 * X)
    with pytest.raises(srcad.UnsupportedError, match="cannot use a cotangent"):
        pull_back((X, matrix))


def test_a_tangent_for_an_integer_is_refused_unless_it_is_zero():
    assert srcad.jvp(lambda x, n: x * n, (2.0, 3), (1.0, 0.0), backend="numpy")[1] == 3.0
    with pytest.raises(srcad.UnsupportedError, match="an integer cannot have a tangent"):
        srcad.jvp(lambda x, n: x * n, (2.0, 3), (0.0, 1.0), backend="numpy")


def test_a_spline_may_be_an_auxiliary_result():
    def loss(x):
        spline = interpolate.CubicSpline(KNOTS, x)
        spline.label = "fit"
        return spline(0.1), spline

    spline = srcad.grad(loss, has_aux=True, backend="numpy")(X)[1]
    np.testing.assert_allclose(spline(HEIGHTS), loss(X)[1](HEIGHTS))
    assert spline.label == "fit"


def test_a_spline_may_be_stored_outside():
    model = types.SimpleNamespace()

    def fit(x):
        model.spline = interpolate.CubicSpline(KNOTS, x)

    srcad.jit(fit, backend="numpy")(X)
    np.testing.assert_allclose(model.spline(KNOTS), X)


@dataclasses.dataclass
class Sample:
    values: np.ndarray

    def __post_init__(self):
        self.total = np.sum(self.values)


def test_what_a_dataclass_derives_is_stacked_and_is_no_derivative():
    np.testing.assert_allclose(srcad.vmap(Sample, backend="numpy")(np.diag(X)).total, X)
    assert srcad.grad(lambda one: one.values[0], backend="numpy")(Sample(X)).total is None


def test_stop_gradient_reaches_what_a_dataclass_derives():
    gradient = srcad.grad(lambda x: srcad.stop_gradient(Sample(x)).total * x[0], backend="numpy")
    np.testing.assert_allclose(gradient(X), [np.sum(X), 0, 0, 0])


def test_a_sparse_auxiliary_result_does_not_pass_for_a_constant():
    def loss(x):
        matrix = srcad.grad(lambda y: (y[0], sparse.diags_array(y * y)), has_aux=True)(x)[1]
        return np.sum(matrix @ X)

    with pytest.raises(srcad.UnsupportedError):
        srcad.grad(loss, backend="numpy")(X)


def test_a_rule_does_not_hide_a_sparse_result():
    def assemble(x):
        return sparse.diags_array(x)

    srcad.defvjp(assemble)(lambda d_out, out, x: (d_out.diagonal(),))
    with pytest.raises(srcad.UnsupportedError):
        srcad.grad(lambda x: np.sum(assemble(x) @ X), backend="numpy")(X)


def test_a_fit_on_which_scipy_fails_gives_no_gradient():
    def slope(x):
        fit = optimize.curve_fit(
            lambda t, a: a * t, KNOTS, x, sigma=0.5, jac=lambda t, a: t[:, None]
        )
        return fit[0][0]

    with pytest.raises(srcad.UnsupportedError, match="one `sigma`"):
        srcad.grad(slope, backend="numpy")(X)


def test_an_object_keeps_the_copy_that_it_was_given():
    points = np.ones((2, 2))
    tree = srcad.jit(lambda x: spatial.cKDTree(x.copy()), backend="numpy")(points)
    points[:] = 3.0
    assert tree.data.tolist() == [[1.0, 1.0], [1.0, 1.0]]
