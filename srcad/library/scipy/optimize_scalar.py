"""Roots in one variable. The common methods are compiled, since they are often called in loops."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from srcad.library.python.numbers import constant
from srcad.library.scipy.delegating import Found, compiled, flag_in, run, vector_in
from srcad.library.scipy.implicit import root_in_line, root_of, trial_point
from srcad.library.scipy.solvers import (
    EPSILON,
    as_arguments,
    part_of,
    real_number,
    real_vector,
    solver,
)
from srcad.library.tools import UnsupportedError, intrinsic, refuse
from srcad.library.tools.interpreter import flow
from srcad.library.tools.semantics import calls
from srcad.library.tools.solvers import (
    in_one_place,
    is_derived_in_line,
    keeps_records,
    rank_of_result,
    stage,
    stage_quietly,
)


def _with_arguments(function: Any, args: Any) -> Any:
    return in_one_place(lambda x: float(real_number(function(x, *as_arguments(args)))))


def _equation(residual: Any, at: Any) -> Any:
    """A run may stop at the point `at` to learn a type, so the function must accept it."""
    return stage_quietly(lambda x: np.array([residual(float(x[0]))]), np.array([at], np.float64))


@intrinsic()
def _unless_refused(first: Any, second: Any) -> Any:
    result, refusal = flow.attempt(lambda: calls.call(first, []), UnsupportedError)
    return result if refusal is None else calls.call(second, [])


def _differentiable(name: str, residual: Any, root: Any, success: Any) -> Any:
    def function(x: Any) -> Any:
        return np.float64(residual(float(x)))

    def by_rule() -> Any:
        """It refuses what cannot be staged only if the root needs a derivative."""
        return root_of(name, _equation(residual, root), np.array([root], np.float64), success)[0]

    if is_derived_in_line(function, np.float64(root)):
        return _unless_refused(lambda: root_in_line(name, function, root), by_rule)
    return by_rule()


def _for_trials(name: str, residual: Any, function: Any, start: Any) -> Any:
    """`function`, for an iteration to call. What it stores moves with the root of `residual`."""
    if not keeps_records(lambda x: np.float64(function(float(x))), np.float64(start)):
        return function
    equation = _equation(residual, start)
    return lambda x: function(float(trial_point(name, equation, np.array([x]))[0]))


def _bound(function: Any, args: Any) -> Any:
    return None if function is None else in_one_place(lambda x: function(x, *as_arguments(args)))


def _shaped(root: Any, function: Any, slope: Any) -> Any:
    """Steps from a starting point broadcast it with values that are arrays of one entry."""
    functions = [function] if slope is None else [function, slope]
    rank = max([rank_of_result(each, np.float64(root)) for each in functions])
    if rank == 0:
        return root
    shaped = np.full((1,) * rank, root)
    if max([rank_of_result(each, shaped) for each in functions]) > rank:
        refuse("cannot follow an estimate that gains an axis with each step", "Return a number.")
    return shaped


def _staged(function: Any, args: Any) -> Any:
    if function is None:
        return None
    residual = _with_arguments(function, args)
    return stage(lambda x: np.float64(residual(float(x))), np.float64(0.0))


def _by_scipy(name: str, residual: Any, found: Any, *stepped_by: Any) -> Any:
    """The root in a `RootResults`, and that with its derivatives."""
    converged = flag_in(found, "converged")
    root = _differentiable(name, residual, vector_in(found, "root", np.zeros(1))[0], converged)
    shown = _shaped(float(root), *stepped_by) if stepped_by else float(root)
    return shown, Found(lambda: found, root, root=shown, converged=converged)


def _with_report(method: Any, *args: Any, **options: Any) -> Any:
    return method(*args, full_output=True, **options)[1]


def _declare_bracketing(method: Any) -> None:
    name = method.__name__

    @solver(method)
    def bracketed(f: Any, a: Any, b: Any, args: Any = (), *rest: Any, **options: Any) -> Any:
        residual, is_full = _with_arguments(f, args), options.pop("full_output", False)
        ends = constant(float(a)), constant(float(b))
        if name == "brentq" and not is_full and len(rest) < 4 and "disp" not in options:
            value = _for_trials(name, residual, residual, ends[0])
            root = _checked_brent(value, *ends, *rest, **options)
            return float(_differentiable(name, residual, root, True))
        found = run(_with_report, method, compiled(_staged(f, args)), *ends, (), *rest, **options)
        root, report = _by_scipy(name, residual, found)
        return (root, report) if is_full else root


for _method in (
    optimize.brentq,
    optimize.brenth,
    optimize.bisect,
    optimize.ridder,
    optimize.toms748,
):
    _declare_bracketing(_method)


def _checked_brent(
    residual: Any, a: Any, b: Any, xtol: Any = 2e-12, rtol: Any = 4 * EPSILON, maxiter: Any = 100
) -> Any:
    if xtol <= 0 or rtol < 4 * EPSILON:
        raise ValueError("xtol or rtol too small")

    def value(x: float) -> Any:
        result = constant(residual(x))
        if result != result:
            raise ValueError("The function value is NaN; solver cannot continue.")
        return result

    return _brent(value, a, b, xtol, rtol, maxiter)


def _brent(f: Any, a: float, b: float, xtol: Any, rtol: Any, maxiter: Any) -> Any:
    """Brent's method. The root lies between `best` and `far`, and `last` is the previous guess."""
    last, best, f_last, f_best = a, b, f(a), f(b)
    if f_last == 0:
        return last
    if f_best != 0 and (f_last < 0) == (f_best < 0):
        raise ValueError("f(a) and f(b) must have different signs")
    far, f_far, step, earlier = last, f_last, 0.0, 0.0
    for _ in range(maxiter):
        if f_best != 0 and (f_last < 0) != (f_best < 0):
            far, f_far, step, earlier = last, f_last, best - last, best - last
        if abs(f_far) < abs(f_best):
            last, best, far = best, far, best
            f_last, f_best, f_far = f_best, f_far, f_best
        tolerance, half = (xtol + rtol * abs(best)) / 2, (far - best) / 2
        if f_best == 0 or abs(half) < tolerance:
            return best
        trial = np.inf
        if abs(earlier) > tolerance and abs(f_best) < abs(f_last):
            trial = _interpolated(last, best, far, f_last, f_best, f_far)
        accepted = 2 * abs(trial) < min(abs(earlier), 3 * abs(half) - tolerance)
        earlier, step = (step, trial) if accepted else (half, half)
        last, f_last = best, f_best
        best += step if abs(step) > tolerance else tolerance if half > 0 else -tolerance
        f_best = f(best)
    raise RuntimeError("Failed to converge")


def _interpolated(last: Any, best: Any, far: Any, f_last: Any, f_best: Any, f_far: Any) -> Any:
    """The step of the secant method or, given three points, of inverse quadratic interpolation."""
    if last == far:
        return -f_best * (best - last) / (f_best - f_last)
    near, wide = np.divide(f_last - f_best, last - best), np.divide(f_far - f_best, far - best)
    return float(-f_best * (f_far * wide - f_last * near) / (wide * near * (f_far - f_last)))


def _newton(f: Any, slope: Any, x: Any, tol: Any, maxiter: Any) -> Any:
    for _ in range(maxiter):
        miss = constant(f(x))
        if miss == 0:
            return x
        steepness = constant(slope(x))
        if steepness == 0:
            raise RuntimeError("Derivative was zero.")
        x, previous = x - miss / steepness, x
        if abs(x - previous) <= tol:
            return x
    raise RuntimeError("Failed to converge")


def _secant(f: Any, x: Any, tol: Any, maxiter: Any) -> Any:
    other = x * (1 + 1e-4)
    other += 1e-4 if other >= 0 else -1e-4
    f_x, f_other = constant(f(x)), constant(f(other))
    if abs(f_other) < abs(f_x):
        x, other, f_x, f_other = other, x, f_other, f_x
    for _ in range(maxiter):
        if f_x == f_other:
            if x != other:
                raise RuntimeError("Tolerance reached. Failed to converge")
            return x
        guess = other - f_other * (other - x) / (f_other - f_x)
        if abs(guess - other) <= tol:
            return guess
        x, f_x, other, f_other = other, f_other, guess, constant(f(guess))
    raise RuntimeError("Failed to converge")


@solver(optimize.newton)
def newton(
    func: Any,
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    tol: Any = 1.48e-8,
    maxiter: Any = 50,
    fprime2: Any = None,
    **options: Any,
) -> Any:
    if np.iscomplexobj(x0):
        refuse("cannot differentiate `newton` for a complex root", "Use `fsolve` on its two parts.")
    if tol <= 0 or maxiter < 1:
        raise ValueError("tol and maxiter must be positive")
    args = tuple(args)
    if np.ndim(x0):
        return _many_roots(np.asarray(x0), (func, fprime, fprime2), args, tol, maxiter, options)
    func, fprime, fprime2 = [_bound(each, args) for each in (func, fprime, fprime2)]
    residual, start = _with_arguments(func, ()), constant(float(real_number(x0)))
    if fprime2 is not None or options:
        is_full = options.pop("full_output", False)
        f, slope, bend = [compiled(_staged(each, ())) for each in (func, fprime, fprime2)]
        found = run(
            _with_report, optimize.newton, f, start, slope, (), tol, maxiter, bend, **options
        )
        root, report = _by_scipy("newton", residual, found, func, fprime)
        root = np.float64(root)
        return (root, report) if is_full else root
    value = _for_trials("newton", residual, residual, start)
    if fprime is None:
        root = _secant(value, start, tol, maxiter)
    else:
        slope = _for_trials("newton", residual, _with_arguments(fprime, ()), start)
        root = _newton(value, slope, start, tol, maxiter)
    return _shaped(_differentiable("newton", residual, root, True), func, fprime)


def _many_roots(x0: Any, functions: Any, args: Any, tol: Any, maxiter: Any, options: Any) -> Any:
    if options.get("full_output", False):
        refuse("cannot differentiate `newton` on an array with the option `full_output`")
    start = constant(real_vector(x0))

    def flat(function: Any) -> Any:
        return stage(lambda x: real_vector(function(x.reshape(x0.shape), *args)), start)

    f, slope, bend = [None if each is None else compiled(flat(each)) for each in functions]
    found = run(optimize.newton, f, start, slope, (), tol, maxiter, bend, **options)
    return root_of("newton", flat(functions[0]), vector_in(found, None, start), False).reshape(
        x0.shape
    )


@solver(optimize.root_scalar)
def root_scalar(
    f: Any,
    args: Any = (),
    method: Any = None,
    bracket: Any = None,
    fprime: Any = None,
    fprime2: Any = None,
    **options: Any,
) -> Any:
    if any(np.iscomplexobj(options.get(name, 0.0)) for name in ("x0", "x1")):
        refuse("cannot differentiate `root_scalar` for a complex root")
    functions = [f, fprime or None, fprime2 or None]
    if fprime is True or fprime2 is True:
        orders = (0, 1, 2) if fprime2 is True else (0, 1)
        functions[: len(orders)] = [part_of(f, order) for order in orders]
    functions = [_bound(each, args) for each in functions]
    residual = _with_arguments(functions[0], ())
    staged = [_staged(each, ()) for each in functions]

    def search() -> Any:
        value, slope, bend = map(compiled, staged)
        return run(optimize.root_scalar, value, (), method, bracket, slope, bend, **options)

    if (
        bracket is not None
        and method in (None, "brentq")
        and all(n in ("xtol", "rtol") for n in options)
    ):
        ends = constant(float(bracket[0])), constant(float(bracket[1]))
        tolerances = {name: value for name, value in options.items() if value is not None}
        root = _checked_brent(lambda x: float(staged[0](x)), *ends, **tolerances)
        root = float(_differentiable("root_scalar", residual, root, True))
        return Found(search, root, root=root, converged=True, flag="converged")
    takes_steps = method in ("secant", "newton", "halley") or (method is None and bracket is None)
    return _by_scipy("root_scalar", residual, search(), *(functions[:2] if takes_steps else ()))[1]
