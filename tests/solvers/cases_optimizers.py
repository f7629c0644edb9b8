"""SciPy's roots, minima and fits, with their options."""

import numpy as np
from case import Case
from scipy import interpolate, optimize

LOOSE = {"rtol": 1e-4, "step": 1e-2}  # differences of a solver's result are noisy
EXACT = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}
TIMES = np.linspace(0.0, 3.0, 7)
DECAY = [2.1, 1.5, 1.1, 0.7, 0.6, 0.3, 0.35]


def at(*values):
    return lambda rng: tuple(np.array(v) if isinstance(v, list) else v for v in values)


def far_start_with_report(p):
    """Newton's method diverges from here, and a trust region does not."""
    x, info, status, _ = optimize.fsolve(
        lambda z: np.arctan(z - p[0]) - 0.1 * p[1], 6.0, full_output=True, xtol=1e-12
    )
    assert status == 1
    return x[0] + info["fvec"][0]


def root_by_method(p, method):
    def balance(z):
        return np.array([z[0] + 0.3 * np.sin(z[1]) - p[0], z[1] + 0.1 * z[0] ** 2 - p[1]])

    found = optimize.root(balance, np.ones(2), method=method, tol=1e-12)
    return found.x[0] * found["x"][1]


def root_with_its_jacobian(p):
    def both(z):
        return z**3 + z - p, np.diag(3 * z**2 + 1)

    found = optimize.root(both, np.zeros(2), jac=True, tol=1e-13)
    return np.sum(found.x**2) if found.success and found.nfev > 0 else 0.0


def scalar_root(p, options):
    found = optimize.root_scalar(lambda x, a: x**3 + a * x - p[1], (p[0],), xtol=1e-13, **options)
    assert found.converged
    return found.root


def bisection(p):
    return optimize.bisect(lambda x: np.exp(p[0] * x) - 3.0 * p[1], 0.0, 5.0, xtol=1e-14)


def kepler_for_many_times(e):
    mean = np.array([0.3, 1.0, 2.0])
    return np.sum(optimize.newton(lambda a: a - e * np.sin(a) - mean, mean, tol=1e-13) ** 2)


def self_consistent_field(p):
    return np.sum(optimize.fixed_point(lambda x, c: np.cos(c * x), [0.5, 0.6], (p,), 1e-13) ** 2)


def bowl(x, p):
    return np.sum(np.cosh(x - p)) + 0.2 * x[0] * x[1]


def minimum_on_a_bound(p, method):
    bounds = [(None, 0.5 * p[1]), (-3.0, 3.0)]
    found = optimize.minimize(bowl, np.zeros(2), (p,), method, "3-point", bounds=bounds, tol=1e-14)
    return found.x[0] + 2.0 * found.x[1] + found.fun


def minimum_on_a_circle(p):
    constraints = [
        {"type": "eq", "fun": lambda x: x @ x - p[0]},
        {"type": "ineq", "fun": lambda x: x[0] + 5.0},
    ]
    found = optimize.minimize(bowl, [1.0, 0.5], (p,), constraints=constraints, tol=1e-14)
    return found.x[0] - found.x[1]


def allocation_within_a_budget(p):
    budget = optimize.LinearConstraint(np.ones(3), -np.inf, p[0])
    found = optimize.minimize(
        lambda x: -np.sum(np.array([1.0, p[1], 0.05]) * np.log1p(x)),
        np.full(3, 0.2),
        method="SLSQP",
        jac="3-point",
        bounds=optimize.Bounds(0.0, 5.0),
        constraints=budget,
        tol=1e-15,
    )
    return found.x[0] + found.fun


def best_in_one_variable(p, bounds):
    found = optimize.minimize_scalar(
        lambda x: np.cosh(x - p[0]) + p[1] * x,
        bounds=bounds,
        options={"xatol": 1e-10} if bounds else {},
    )
    return found.x + found.fun


def robust_bounded_fit(observed):
    found = optimize.least_squares(
        lambda q: q[0] * np.exp(-q[1] * TIMES) - observed,
        [1.0, 0.5],
        "3-point",
        ([0.0, 0.0], [2.0, np.inf]),
        loss="soft_l1",
        f_scale=0.1,
        **EXACT,
    )
    return found.x[1] + found.cost


def decay(t, size, rate):
    return size * np.exp(-rate * t)


def fitted_curve_and_its_error(observed, bounds):
    options = {"bounds": bounds} if bounds else {}
    best, covariance = optimize.curve_fit(
        decay, TIMES, observed, sigma=1 + TIMES, **options, **EXACT
    )
    return best[1] + np.sqrt(covariance[1, 1])


def ill_conditioned_fit(p):
    times = np.linspace(0.0, 1.0, 12)

    def model(q):
        return q[0] * np.exp(-q[1] * times) + q[2] * np.exp(-q[3] * times)

    truth = np.array([1.0, p[0], 1.0, p[1]])
    return optimize.least_squares(lambda q: model(q) - model(truth), 1.01 * truth, **EXACT).x[1]


def mixture_weights(b):
    weights, miss = optimize.nnls(np.cos(np.outer(TIMES, [0.0, 0.7, 3.0])), b)
    return weights @ np.arange(1.0, 4.0) + miss


def root_of_a_fitted_table(y):
    spline = interpolate.CubicSpline(TIMES, y)
    return optimize.brentq(lambda t: spline(t) - 1.0, 0.0, 2.0)


def root_within_a_root(p):
    def inner(z):
        return optimize.fsolve(lambda w: w**3 + w - z * p[0], 1.0, xtol=1e-13)

    return optimize.fsolve(lambda z: z + inner(z) - p[1], 0.5, xtol=1e-13)[0]


def no_root(p):
    return optimize.root(lambda z: z**2 + p, [1.0]).x[0]


def failure_is_noticed(p):
    found = optimize.root(lambda z: z**2 + p, [1.0])
    return found.x[0] if found.success else 3.0 * p


def double_root(p):
    return optimize.fsolve(lambda z: (z - 1.0) ** 2 - p, 2.0)[0]


def redundant_parameters(observed):
    return optimize.least_squares(lambda q: q[0] * q[1] * TIMES - observed, [1.0, 2.0]).x[0]


def stopped_early(p):
    return optimize.minimize(bowl, [9.0, 9.0], (p,), options={"maxiter": 2}).x[0]


PAIR = at([1.3, 0.7])
CASES = [
    Case(far_start_with_report, PAIR, **LOOSE),
    *(Case(root_by_method, at([1.3, 0.7], m), label=m, **LOOSE) for m in ("lm", "broyden1")),
    Case(root_with_its_jacobian, PAIR, **LOOSE),
    Case(scalar_root, at([1.3, 0.7], {"bracket": (0.0, 2.0)}), label="bracket", **LOOSE),
    Case(scalar_root, at([1.3, 0.7], {"x0": 0.0, "x1": 1.0}), label="secant", **LOOSE),
    Case(bisection, PAIR, **LOOSE),
    Case(kepler_for_many_times, at(0.4), **LOOSE),
    Case(self_consistent_field, PAIR, **LOOSE),
    *(Case(minimum_on_a_bound, at([1.3, 0.7], m), label=m, **LOOSE) for m in ("L-BFGS-B", "SLSQP")),
    Case(minimum_on_a_circle, PAIR, **LOOSE),
    Case(allocation_within_a_budget, PAIR, **LOOSE),
    Case(best_in_one_variable, at([1.3, 0.7], None), label="free", **LOOSE),
    Case(best_in_one_variable, at([1.3, 0.7], (1.0, 2.0)), label="bounded", **LOOSE),
    Case(robust_bounded_fit, at(DECAY), rtol=1e-3, step=3e-3),
    Case(fitted_curve_and_its_error, at(DECAY, None), label="free", rtol=1e-3, step=3e-3),
    Case(fitted_curve_and_its_error, at(DECAY, (0.0, 9.0)), label="bounded", rtol=1e-3, step=3e-3),
    Case(ill_conditioned_fit, PAIR, **LOOSE),
    Case(mixture_weights, at(DECAY)),
    Case(root_of_a_fitted_table, at(DECAY)),
    Case(root_within_a_root, PAIR, **LOOSE),
    Case(failure_is_noticed, at(1.0)),
    Case(no_root, at(1.0), verdict="refuse"),
    Case(double_root, at(0.0), verdict="refuse"),
    Case(redundant_parameters, at(DECAY), verdict="refuse"),
    Case(stopped_early, PAIR, verdict="refuse"),
]
