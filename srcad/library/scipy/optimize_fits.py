"""Least squares: `least_squares`, `curve_fit`, `leastsq` and `nnls`."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg
from scipy import optimize

from srcad.library.python.numbers import constant
from srcad.library.scipy.delegating import Found, compiled, flag_in, integer_in, run, vector_in
from srcad.library.scipy.implicit import Minimum, minimum_of
from srcad.library.scipy.optimize_minima import spread
from srcad.library.scipy.optimize_newton import nearby_fit
from srcad.library.scipy.solvers import (
    as_arguments,
    frozen,
    jacobian,
    left_by,
    real_vector,
    refuse_options,
    require_kept,
    solver,
)
from srcad.library.tools import intrinsic, refuse
from srcad.library.tools.solvers import (
    parameter_names,
    solved,
    stage,
    with_known_length,
)

_TOLERANCES = ("ftol", "xtol", "gtol")


def _loss(name: Any, z: Any) -> Any:
    if name == "soft_l1":
        return 2.0 * (np.sqrt(1.0 + z) - 1.0)
    if name == "huber":
        return np.where(z <= 1, z, 2.0 * np.sqrt(np.maximum(z, 1.0)) - 1.0)
    if name == "cauchy":
        return np.log1p(z)
    return np.arctan(z) if name == "arctan" else z


def _cost(residual: Any, x: Any, loss: Any = "linear", scale: Any = 1.0) -> Any:
    if not isinstance(loss, str):
        refuse("cannot differentiate a fit with a `loss` of your own", "Put it in the residuals.")
    return stage(lambda x: 0.5 * scale**2 * np.sum(_loss(loss, (residual(x) / scale) ** 2)), x)


def _limits(bounds: Any, x: Any) -> Any:
    if bounds is None:
        return None
    lower, upper = (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else bounds
    return spread(lower, x), spread(upper, x)


def _start(x0: Any) -> Any:
    return constant(real_vector(with_known_length(np.ravel(x0))))


def _given_jacobian(jac: Any, call: Any, x: Any) -> Any:
    if not callable(jac):
        return jac
    return stage(lambda x: np.array(call(jac, x), np.float64, ndmin=2), x)


def _is_usual(method: Any, jac: Any) -> bool:
    """If not, SciPy has its say."""
    is_known = callable(jac) or jac in ("2-point", "3-point", "cs")
    return is_known and method in ("trf", "dogbox", "lm")


@solver(optimize.least_squares)
def least_squares(
    fun: Any,
    x0: Any,
    jac: Any = "2-point",
    bounds: Any = None,
    method: Any = "trf",
    *,
    args: Any = (),
    kwargs: Any = None,
    **options: Any,
) -> Any:
    refuse_options(
        "least_squares", **{n: options.get(n) for n in ("verbose", "callback", "workers")}
    )
    if np.ndim(x0) > 1:
        raise ValueError("`x0` must have at most 1 dimension.")

    def call(function: Any, x: Any) -> Any:
        return function(x, *args, **(kwargs or {}))

    def misses(x: Any) -> Any:
        values = call(fun, x)
        if np.ndim(values) > 1:
            raise ValueError("`fun` must return at most 1-d array_like.")
        return real_vector(values)

    start, loss = _start(x0), options.get("loss", "linear")
    residual, limits = stage(misses, start), _limits(bounds, start)
    cost = _cost(residual, start, loss, options.get("f_scale", 1.0))
    slopes = _given_jacobian("3-point" if jac == "cs" else jac, call, start)

    def search() -> Any:
        given = compiled(residual), start, compiled(slopes), limits or (-np.inf, np.inf), method
        return run(optimize.least_squares, *given, **options)

    x, success = start, False
    if limits is None and _is_usual(method, jac) and all(name in _TOLERANCES for name in options):
        x, success = nearby_fit(residual, start)
        report = search
        if not success:
            found = search()
            x, success = vector_in(found, "x", start), flag_in(found, "success")
    else:
        found = search()
        x, success, report = vector_in(found, "x", start), flag_in(found, "success"), lambda: found
    x = minimum_of("least_squares", Minimum(cost, limits, None, None), x, success)
    fields = {"jac": lambda: jacobian(residual, x)} if loss == "linear" else {}
    return Found(report, x, x=x.copy(), success=success, cost=cost(x), fun=residual(x), **fields)


@solver(optimize.leastsq)
def leastsq(func: Any, x0: Any, args: Any = (), Dfun: Any = None, **options: Any) -> Any:
    refuse_options("leastsq", full_output=options.get("full_output"))

    def call(function: Any, x: Any) -> Any:
        return function(x, *as_arguments(args))

    start = _start(x0)
    residual = stage(lambda x: real_vector(call(func, x)), start)
    start = left_by(lambda x: call(func, x), residual, start)
    slopes = _given_jacobian(Dfun, call, start)
    found = run(optimize.leastsq, compiled(residual), start, (), compiled(slopes), **options)
    status, problem = integer_in(found, 1), Minimum(_cost(residual, start), None, None, None)
    x = vector_in(found, 0, start)
    require_kept(lambda x: call(func, x), residual, x)
    return minimum_of("leastsq", problem, x, 1 <= status <= 4), status


@solver(optimize.nnls)
def nnls(A: Any, b: Any, **options: Any) -> Any:
    A, b = np.asarray(A).real, np.asarray(b).real  # as in SciPy
    x = vector_in(run(optimize.nnls, A, b, **options), 0, np.zeros(A.shape[1]))
    problem = Minimum(_cost(lambda x: A @ x - b, x), _limits((0.0, np.inf), x), None, None)
    x = minimum_of("nnls", problem, x, True)
    return x, float(np.linalg.norm(A @ x - b))


@intrinsic()
def _count_parameters(function: Any) -> int:
    return len(parameter_names(function)) - 1


def _default_start(f: Any, bounds: Any) -> Any:
    if _count_parameters(f) < 1:
        raise ValueError("Unable to determine number of fit parameters.")
    ones = np.ones(_count_parameters(f))
    if bounds is None:
        return ones
    lower, upper = _limits(bounds, ones)
    above = np.where(np.isfinite(upper), 0.5 * (lower + upper), lower + 1.0)
    return np.where(np.isfinite(lower), above, np.where(np.isfinite(upper), upper - 1.0, ones))


def _whitening(sigma: Any) -> Any:
    if sigma is None:
        return lambda rows: rows
    sigma = np.asarray(sigma)
    if sigma.ndim == 2:
        factor = np.linalg.cholesky(sigma)
        return lambda rows: scipy.linalg.solve_triangular(factor, rows, lower=True)
    return lambda rows: (rows.T / sigma).T


def _fit(residual: Any, count: int, start: Any, slopes: Any, **options: Any) -> Any:
    """SciPy's `curve_fit` for a function of no data, which is fitted to zeros."""
    jac = slopes
    if callable(slopes):
        jac = lambda _, *p: slopes(p)  # noqa: E731
    return optimize.curve_fit(
        lambda _, *p: residual(p), None, np.zeros(count), start, jac=jac, **options
    )


@solver(optimize.curve_fit)
def curve_fit(
    f: Any,
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: Any = False,
    check_finite: Any = None,
    bounds: Any = None,
    method: Any = None,
    jac: Any = None,
    **options: Any,
) -> Any:
    refuse_options(
        "curve_fit", **{n: options.get(n) for n in ("full_output", "nan_policy", "verbose")}
    )
    if callable(jac) and sigma is not None and np.ndim(sigma) == 0:  # SciPy fails on these
        refuse("cannot differentiate `curve_fit` with `jac` and one `sigma`", "Give one per point.")
    start, whiten = _start(_default_start(f, bounds) if p0 is None else p0), _whitening(sigma)
    is_numeric = isinstance(xdata, (list, tuple, np.ndarray))
    xdata, ydata = np.asarray(xdata, float) if is_numeric else xdata, np.asarray(ydata, float)
    is_finite = np.all(np.isfinite(ydata)) and (not is_numeric or np.all(np.isfinite(xdata)))
    if check_finite is not False and not is_finite:
        raise ValueError("array must not contain infs or NaNs")

    def misses(p: Any) -> Any:
        values = whiten(f(xdata, *p) - ydata)
        if np.ndim(values) > 1:
            refuse("cannot differentiate `curve_fit` for data with several axes", "Ravel them.")
        return real_vector(values)

    residual = stage(misses, start)
    limits, loss = _limits(bounds, start), options.get("loss", "linear")
    x, is_done, n = start, False, len(start)
    is_plain = all(
        name in _TOLERANCES or (name == "maxfev" and options[name] >= 200 * n) for name in options
    )
    is_plain = is_plain and _is_usual(method or "lm", "2-point" if jac is None else jac)
    if limits is None and is_plain and ydata.size > n:
        x, is_done = nearby_fit(residual, start)
    if is_done:
        covariance = _covariance(frozen(residual), x, absolute_sigma)
    else:
        slopes = _given_jacobian(jac, lambda jac, p: whiten(np.asarray(jac(xdata, *p))), start)
        options.update(
            absolute_sigma=absolute_sigma, bounds=limits or (-np.inf, np.inf), method=method
        )
        found = run(_fit, compiled(residual), ydata.size, start, compiled(slopes), **options)
        x, covariance = (
            vector_in(found, 0, start),
            vector_in(found, 1, np.zeros(n * n)).reshape(n, n),
        )
    cost = _cost(residual, start, loss, options.get("f_scale", 1.0))
    x = minimum_of("curve_fit", Minimum(cost, limits, None, None), x, True)

    def model(fixed: Any, answer: Any, notes: Any, order: int, moves: Any) -> Any:
        if loss != "linear":
            refuse("cannot differentiate the covariance of a fit with a robust `loss`")
        return lambda problem: (_covariance(*problem[1:]),)

    problem = covariance, residual, x, absolute_sigma
    return x, solved("curve_fit", _as_found, model, problem)[0][0]


def _as_found(problem: Any) -> Any:
    return (problem[0],), (), bool(np.all(np.isfinite(problem[0])))


def _covariance(residual: Any, x: Any, is_absolute: Any) -> Any:
    matrix, miss = jacobian(residual, x), residual(x)
    unscaled = np.linalg.inv(matrix.T @ matrix)
    return unscaled if is_absolute else unscaled * np.sum(miss * miss) / (len(miss) - len(x))
