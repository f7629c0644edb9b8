"""Compiled iterations for easy problems. Each gives up where SciPy's might find another answer."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.scipy import elimination
from srcad.library.scipy.implicit import gradient
from srcad.library.scipy.solvers import frozen, jacobian
from srcad.library.tools.solvers import stage, subroutine

_MOST_FOR_HESSIANS = 300  # unknowns


def _length(x: Any) -> Any:
    return np.sqrt(np.sum(x * x))


def _is_flat_by_scale(slope: Any, step: Any, x: Any, tolerance: float) -> Any:
    """Whether SciPy, whose `gtol` is absolute, may stop here though the minimum is far."""
    return np.all(np.abs(slope) <= tolerance) and _length(step) > 1e-3 * _length(x)


@subroutine
def _newton(residual: Any, slopes: Any, x: Any) -> Any:
    """Newton's method, in place. Says whether every step contracted, up to convergence.

    If so the root is the only one near the start, and so the one that SciPy's methods find.
    """
    n = len(x)
    matrix, marks = np.zeros((n, n)), np.zeros((3, n), np.int64)
    # The first step must be within the trust region that SciPy starts with.
    allowed, previous, is_stale = 100.0 * max(_length(x), 1e-2), np.float64(np.inf), True
    for _ in range(60):
        miss = residual(x)
        step = miss.copy()
        if previous < np.inf:
            elimination.solve_in_place(matrix, marks, step)
            if _length(step) <= 1e-14 * _length(x):
                x -= step
                return True
            if not _length(step) < 0.6 * previous:
                return bool(previous <= 1e-11 * _length(x))
            is_stale = _length(step) > 0.02 * previous
        if is_stale:
            matrix[:] = slopes(x)
            elimination.factor(matrix, marks)
            step[:] = miss
            elimination.solve_in_place(matrix, marks, step)
        previous = _length(step)
        if not previous <= allowed:
            return False
        x -= step
        allowed = 2.0 * previous
    return False


def nearby_root(residual: Any, start: Any) -> Any:
    fixed, x = frozen(residual), start.copy()
    return x, _newton(fixed, stage(lambda at: jacobian(fixed, at), x), x)


@subroutine
def _gauss_newton(residual: Any, slopes: Any, x: Any) -> Any:
    """In place. Says whether every step was as good as predicted, up to convergence.

    If so, a trust region would have led to the same minimum.
    """
    n = len(x)
    marks, cost, hoped = np.zeros((3, n), np.int64), np.float64(np.inf), np.float64(0.0)
    allowed = max(_length(x), 1.0)
    for _ in range(60):
        miss, matrix = residual(x), slopes(x)
        previous, cost = cost, np.sum(miss * miss)
        if not previous - cost >= 0.5 * hoped - 1e-13 * cost:
            return False
        normal, slope = matrix.T @ matrix, miss @ matrix
        step = slope.copy()
        elimination.factor(normal, marks)
        elimination.solve_in_place(normal, marks, step)
        if not _length(step) <= allowed:
            return False
        if previous == np.inf and _is_flat_by_scale(slope, step, x, 1e-8):
            return False
        x -= step
        hoped = np.sum(step * slope)
        if _length(step) <= 1e-11 * _length(x):
            return True
    return False


def nearby_fit(residual: Any, start: Any) -> Any:
    fixed, x = frozen(residual), start.copy()
    return x, _gauss_newton(fixed, stage(lambda at: jacobian(fixed, at), x), x)


def _is_positive_definite(matrix: Any) -> bool:
    a = matrix.copy()
    for k in range(len(a)):
        if not a[k, k] > 0:
            return False
        for i in range(k + 1, len(a)):
            if a[k, i] != 0:
                a[i, i:] -= a[k, i] / a[k, k] * a[k, i:]
    return True


@subroutine
def _damped_newton(objective: Any, slopes: Any, curvatures: Any, x: Any) -> Any:
    """In place. Says whether it converged, and the function was convex wherever it looked."""
    marks, step = np.zeros((3, len(x)), np.int64), np.zeros_like(x)
    value, hoped, fraction, opening = np.float64(np.inf), np.float64(0.0), 1.0, x.copy()
    for count in range(60):
        trial = objective(x - fraction * step)
        if not trial <= value - 0.1 * fraction * hoped + 1e-13 * abs(value):
            fraction *= 0.5
            continue
        x -= fraction * step
        value, fraction, slope, matrix = trial, 1.0, slopes(x), curvatures(x)
        if count == 0:
            opening -= slope / max(_length(slope), 1.0)
        if not _is_positive_definite(matrix):
            return False
        step[:] = slope
        elimination.factor(matrix, marks)
        elimination.solve_in_place(matrix, marks, step)
        if count == 0 and _is_flat_by_scale(slope, step, x, 1e-5):
            return False
        hoped = np.sum(step * slope)
        if _length(step) <= 1e-9 * _length(x):
            x -= step
            # SciPy opens with a step of about unit length, which must not reach another valley.
            below = objective(opening) + np.sum(slopes(opening) * (x - opening))
            return bool(below <= value + 1e-9 * abs(value))
    return False


def convex_minimum(objective: Any, start: Any) -> Any:
    fixed, x = frozen(objective), start.copy()
    slopes = stage(lambda at: gradient(fixed, at), x)
    curvatures = stage(lambda at: jacobian(slopes, at), x)
    return x, len(x) <= _MOST_FOR_HESSIANS and _damped_newton(fixed, slopes, curvatures, x)
