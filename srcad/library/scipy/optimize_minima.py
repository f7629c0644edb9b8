"""`minimize` and its kin. Unless the problem is plainly convex, SciPy finds the minimum."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from srcad.library.python.numbers import constant
from srcad.library.scipy.delegating import Found, compiled, flag_in, run, vector_in
from srcad.library.scipy.implicit import Minimum, gradient, minimum_of
from srcad.library.scipy.optimize_newton import convex_minimum
from srcad.library.scipy.solvers import (
    as_arguments,
    frozen,
    part_of,
    real_number,
    real_vector,
    refuse_options,
    solver,
    tangent,
    uneven,
)
from srcad.library.scipy.standins import Remade
from srcad.library.tools import refuse
from srcad.library.tools.interpreter import registry
from srcad.library.tools.solvers import may_reject, stage, with_known_length

_TRUST_REGIONS = ("dogleg", "trust-exact", "trust-ncg", "trust-krylov")
_UNBOUNDED = ("cg", "bfgs", "newton-cg", *_TRUST_REGIONS)
_TOLERANCES = ("gtol", "ftol", "xtol")
_CONSTRAINED = ("slsqp", "trust-constr", "cobyla", "cobyqa")


@registry.stands_for(optimize.Bounds)
class _Bounds(Remade):
    _assignable = ("A", "lb", "ub")

    def __init__(self, lb: Any, ub: Any) -> None:
        self.lb, self.ub = np.broadcast_arrays(np.atleast_1d(lb), np.atleast_1d(ub))


@registry.stands_for(optimize.LinearConstraint)
class _LinearConstraint(_Bounds):
    def __init__(self, A: Any, lb: Any, ub: Any) -> None:
        self.A = np.array(A, np.float64, ndmin=2)
        super().__init__(np.broadcast_to(lb, len(self.A)), ub)


@registry.stands_for(optimize.NonlinearConstraint)
class _NonlinearConstraint(Remade):
    _assignable = ("fun", "lb", "ub", "jac")

    def __init__(self, fun: Any, lb: Any, ub: Any, jac: Any) -> None:
        self.fun, self.lb, self.ub, self.jac = fun, lb, ub, jac


@solver(optimize.Bounds)
def make_bounds(lb: Any = -np.inf, ub: Any = np.inf) -> Any:
    return _Bounds(lb, ub).remember(optimize.Bounds, lb, ub)


@solver(optimize.LinearConstraint)
def make_linear(A: Any, lb: Any = -np.inf, ub: Any = np.inf) -> Any:
    if not isinstance(A, (np.ndarray, list, tuple)):
        refuse("cannot differentiate a `LinearConstraint` unless its matrix is dense")
    return _LinearConstraint(A, lb, ub).remember(optimize.LinearConstraint, A, lb, ub)


@solver(optimize.NonlinearConstraint)
def make_nonlinear(fun: Any, lb: Any, ub: Any, jac: Any = "2-point") -> Any:
    made = _NonlinearConstraint(fun, lb, ub, jac)
    return made.remember(optimize.NonlinearConstraint, fun, lb, ub, jac)


def spread(limit: Any, like: Any) -> Any:
    return np.zeros(like.shape) + np.asarray(limit, np.float64)


def _limits(bounds: Any, x: Any) -> Any:
    if isinstance(bounds, optimize.Bounds):
        return spread(bounds.lb, x), spread(bounds.ub, x)
    if isinstance(bounds, np.ndarray):
        return spread(bounds[:, 0], x), spread(bounds[:, 1], x)
    lower = [-np.inf if pair[0] is None else real_number(pair[0]) for pair in bounds]
    upper = [np.inf if pair[1] is None else real_number(pair[1]) for pair in bounds]
    return spread(lower, x), spread(upper, x)


def _staged(function: Any, rest: Any, *examples: Any) -> Any:
    """An option that may be a function."""
    if not callable(function):
        return function
    return stage(lambda *given: np.array(function(*given, *rest), np.float64), *examples)


def _constraint(given: Any, x: Any) -> Any:
    """Its staged values, their lower and upper limits, and SciPy's form of it."""
    if isinstance(given, dict):
        rest = given.get("args", ())
        values = stage(lambda x: real_vector(given["fun"](x, *rest)), x)
        form = {"type": given["type"], "fun": compiled(values)}
        if given.get("jac") is not None:
            form["jac"] = compiled(_staged(given["jac"], rest, x))
        limits = 0.0, 0.0 if given["type"].lower() == "eq" else np.inf
    elif isinstance(given, optimize.LinearConstraint):
        values, limits, form = stage(lambda x: given.A @ x, x), (given.lb, given.ub), given
    else:
        values, limits = stage(lambda x: real_vector(given.fun(x)), x), (given.lb, given.ub)
        slopes = compiled(_staged(given.jac, (), x))
        form = run(optimize.NonlinearConstraint, compiled(values), *limits, slopes)
    like = values(x)
    return values, spread(limits[0], like), spread(limits[1], like), form


@solver(optimize.minimize)
def minimize(
    fun: Any,
    x0: Any,
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: Any = None,
    callback: Any = None,
    options: Any = None,
) -> Any:
    refuse_options("minimize", callback=callback is not None, disp=(options or {}).get("disp"))
    if callable(method):
        refuse("cannot differentiate `minimize` with a `method` of your own", "Use one of SciPy's.")
    if np.ndim(x0) > 1:
        raise ValueError("'x0' must only have one dimension.")
    start, rest = constant(real_vector(with_known_length(np.ravel(x0)))), as_arguments(args)
    if jac is True:
        fun, jac = part_of(fun, 0), part_of(fun, 1)
    objective = stage(lambda x: real_number(fun(x, *rest)), start)
    limits = None if bounds is None else _limits(bounds, start)
    listed = constraints if isinstance(constraints, (list, tuple)) else [constraints]
    parts = [_constraint(each, start) for each in listed if each is not None]
    # Staged at once, since a field that is read later must not see what they capture change.
    slopes = (
        _staged(jac, rest, start),
        _staged(hess, rest, start),
        _staged(hessp, rest, start, start),
    )

    def search() -> Any:
        box = (
            bounds
            if limits is None or isinstance(bounds, optimize.Bounds)
            else run(optimize.Bounds, *limits)
        )
        given = method, *map(compiled, slopes), box, [p[3] for p in parts]
        return run(optimize.minimize, compiled(objective), start, (), *given, tol, None, options)

    # SciPy warns of the bounds and constraints that a method ignores.
    name = None if method is None else method.lower()
    problem = Minimum(objective, None if name in _UNBOUNDED else limits, None, None)
    if parts and name in (None, *_CONSTRAINED):
        values = stage(lambda x: np.concatenate([part[0](x) for part in parts]), start)
        sides = tuple([np.concatenate([part[side] for part in parts]) for side in (1, 2)])
        problem = Minimum(objective, problem.bounds, values, sides)
    x, success, report = start, False, search
    is_plain = limits is None and not parts and all(key in _TOLERANCES for key in options or {})
    is_plain = is_plain and name in (None, "l-bfgs-b", *_UNBOUNDED)
    is_plain = is_plain and _has_derivatives_for(name, jac, hess, hessp)
    is_compiled = False
    if is_plain and not may_reject(objective):
        x, success = convex_minimum(objective, start)
        if callable(jac):  # SciPy goes by this, even if it is not the function's gradient
            slope = np.max(np.abs(slopes[0](x)), initial=0.0)
            success = success and bool(slope <= 1e-5 * (1.0 + abs(objective(x))))
        is_compiled = success
        if not success:
            found = search()
            x, success = vector_in(found, "x", start), flag_in(found, "success")
    else:
        found = search()
        x, success, report = vector_in(found, "x", start), flag_in(found, "success"), lambda: found
    x = minimum_of("minimize", problem, x, success)
    fields = {} if name == "trust-constr" else {"jac": lambda: gradient(objective, x)}

    def verdict() -> Any:
        if is_compiled and _is_coarse(frozen(objective), constant(x)):
            return flag_in(search(), "success")
        return success

    return Found(report, x, x=x.copy(), fun=objective(x), success=verdict, **fields)


def _has_derivatives_for(method: Any, jac: Any, hess: Any, hessp: Any) -> bool:
    """If not, SciPy has its say."""
    if method not in _TRUST_REGIONS:
        return method != "newton-cg" or callable(jac)
    takes_products = method in ("trust-ncg", "trust-krylov")
    return callable(jac) and (callable(hess) or (takes_products and callable(hessp)))


def _is_coarse(objective: Any, x: Any) -> Any:
    """Whether SciPy may report a loss of precision here. It wants slopes below 1e-5, and its own
    are off by about 1e-8 times the value and the curvature."""
    curvature = tangent(lambda at: gradient(objective, at), x, uneven(x.shape))
    return abs(objective(x)) + np.max(np.abs(curvature), initial=0.0) > 100.0


def _in_one_variable(name: str, objective: Any, bounds: Any, x: Any, success: Any) -> Any:
    limits = None if bounds is None else (spread(bounds[0], x), spread(bounds[1], x))
    problem = Minimum(stage(lambda x: objective(x[0]), x), limits, None, None)
    return minimum_of(name, problem, x, success)[0]


def _scalar_objective(fun: Any, args: Any) -> Any:
    return stage(lambda x: real_number(fun(x, *as_arguments(args))), np.float64(0.0))


@solver(optimize.minimize_scalar)
def minimize_scalar(
    fun: Any,
    bracket: Any = None,
    bounds: Any = None,
    args: Any = (),
    method: Any = None,
    tol: Any = None,
    options: Any = None,
) -> Any:
    refuse_options("minimize_scalar", method=callable(method), disp=(options or {}).get("disp"))
    objective = _scalar_objective(fun, args)
    given = compiled(objective), bracket, bounds, (), method, tol, options
    found = run(optimize.minimize_scalar, *given)
    x, success = vector_in(found, "x", np.zeros(1)), flag_in(found, "success")
    x = _in_one_variable("minimize_scalar", objective, bounds, x, success)
    return Found(lambda: found, x, x=x, fun=objective(x), success=success)


@solver(optimize.fminbound)
def fminbound(
    func: Any, x1: Any, x2: Any, args: Any = (), xtol: Any = 1e-5, maxfun: Any = 500
) -> Any:
    options = {"xatol": xtol, "maxiter": maxfun}
    return minimize_scalar(func, None, (x1, x2), tuple(args), "bounded", None, options).x
