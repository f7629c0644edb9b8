"""`scipy.optimize`: roots in one variable, differentiated by the implicit function theorem."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from srcad.library.python.numbers import constant
from srcad.library.tools import add_rule, implements, refuse
from srcad.library.tools.public import grad

_EPSILON = float(np.finfo(np.float64).eps)


def _exact_to(x: Any, order: int) -> Any:
    """Zero, which refuses to be differentiated more than `order` times."""
    return 0.0


def _exact_to_jvp(tangents: Any, out: Any, x: Any, order: int) -> Any:
    if not order:
        refuse("cannot differentiate the root of an equation more than twice")
    return tangents[0] * _exact_to(x, order - 1)


add_rule(_exact_to, jvp=_exact_to_jvp)


def _implicit(residual: Any, root: Any) -> Any:
    """`root`, with derivatives. Each step stays where it is, and makes one more order exact."""
    slope = constant(grad(residual)(root))
    inverse = float(np.divide(1.0, slope))
    for _ in (1, 2):
        miss = residual(root)
        shift = (miss - constant(miss)) * inverse
        root = root - shift if np.isfinite(inverse) else root + _undefined(miss)
    return root + _exact_to(root, 2)


def _undefined(x: Any) -> Any:
    """Zero, with a slope of NaN."""
    return 0.0


add_rule(_undefined, jvp=lambda tangents, out, x: tangents[0] * np.nan)


def _with_arguments(function: Any, args: Any) -> Any:
    rest = args if isinstance(args, tuple) else (args,)
    return lambda x: float(function(x, *rest))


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


@implements(optimize.brentq)
def brentq(
    f: Any,
    a: Any,
    b: Any,
    args: Any = (),
    xtol: Any = 2e-12,
    rtol: Any = 4 * _EPSILON,
    maxiter: Any = 100,
) -> Any:
    if xtol <= 0 or rtol < 4 * _EPSILON:
        raise ValueError("xtol or rtol too small")
    residual = _with_arguments(f, args)

    def value(x: float) -> Any:
        result = constant(residual(x))
        if result != result:
            raise ValueError("The function value is NaN; solver cannot continue.")
        return result

    ends = constant(float(a)), constant(float(b))
    return _implicit(residual, _brent(value, *ends, xtol, rtol, maxiter))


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


@implements(optimize.newton)
def newton(
    func: Any, x0: Any, fprime: Any = None, args: Any = (), tol: Any = 1.48e-8, maxiter: Any = 50
) -> Any:
    if np.ndim(x0) or np.iscomplexobj(x0):
        refuse("cannot differentiate `newton` except for one real root", "Write the loop out.")
    if tol <= 0 or maxiter < 1:
        raise ValueError("tol and maxiter must be positive")
    residual, start = _with_arguments(func, args), constant(float(x0))
    if fprime is None:
        root = _secant(residual, start, tol, maxiter)
    else:
        root = _newton(residual, _with_arguments(fprime, args), start, tol, maxiter)
    return np.float64(_implicit(residual, root))
