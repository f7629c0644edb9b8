"""The implicit function theorem, for whatever an iteration has found: a root or a minimum."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from srcad.library import transformations
from srcad.library.python.numbers import constant
from srcad.library.scipy import elimination
from srcad.library.scipy.solvers import jacobian, tangent, uneven
from srcad.library.tools import UnsupportedError, refuse
from srcad.library.tools.interpreter import differentiate_forwards
from srcad.library.tools.solvers import called_again, read_by, solved, stage, switches

_WORST_CONDITION = 1e13


def _found(problem: Any) -> Any:
    return (problem[0],), (), True


def implicit(name: str, x: Any, success: Any, equations: Any, functions: Any) -> Any:
    """The vector `x`, with the derivatives of a solution.

    `equations(functions, x)` gives all the unknowns, of which `x` is the start, their residual as a
    function of `functions` and of them, and None or a test of whether those equations still apply
    after a step. `success` is the verdict of whatever found `x`.
    """

    def model(fixed: Any, answer: Any, notes: Any, order: int, moves: Any) -> Any:
        x, success, functions = fixed
        start, residual, apply_after = equations(functions, x)
        staged = stage(lambda w: residual(functions, w), start)
        factors, marks = _checked_factors(name, staged, start, success)
        _require_smooth(name, staged, start, factors, marks)
        if apply_after is not None:
            step = -elimination.solve(factors, marks, staged(start), False)
            if not apply_after(step):
                raise UnsupportedError(
                    f"cannot differentiate through `{name}`: its solution is too rough to tell "
                    "which bounds and constraints are active",
                    "Lower its tolerances, or scale the unknowns to about 1.",
                )

        def solution(problem: Any) -> Any:
            w = start
            for _ in (None,) * order:
                w = w - elimination.newton_shift(factors, marks, residual(problem[2], w), False)
            return (w[: len(x)],)

        return solution

    return solved(name, _found, model, (constant(x), success, functions))[0][0]


def _largest(x: Any) -> Any:
    return np.max(np.abs(x), initial=0.0)


def _checked_factors(name: str, residual: Any, w: Any, success: Any) -> Any:
    """Of the Jacobian at `w`, which must be a regular solution.

    Solvers that stop at the limit of their precision report a failure, so Newton's step decides.
    """
    matrix = jacobian(residual, w)
    factors, marks = elimination.factors_of(matrix)
    step = elimination.solve(factors, marks, residual(w), False)
    # With rows and columns scaled to 1, a generic solution is as large as the condition number.
    sizes = np.abs(matrix)
    columns = np.max(sizes, axis=0, initial=0.0)
    rows = np.max(sizes / columns, axis=1, initial=0.0)
    weakest = elimination.solve(factors, marks, rows * np.cos(7.0 * uneven(w.shape) ** 3), False)
    # Near a singular point the matrix is regular, but changes entirely within the error of `w`.
    condition = _largest(weakest * columns)
    nearby = w - step + 1e-7 * _largest(w * weakest) / _largest(weakest) ** 2 * weakest
    drift = elimination.solve(factors, marks, tangent(residual, nearby, weakest), False) - weakest
    is_regular = condition < _WORST_CONDITION and not _largest(drift * columns) > 0.1 * condition
    error = _largest(step) / max(_largest(w), 1.0 if success else 1e-3)
    if not success and not (is_regular and error <= 1e-5):
        _fail_to_converge(name)
    if not is_regular:
        raise UnsupportedError(
            f"cannot differentiate through `{name}`: the Jacobian at its solution is singular"
        )
    if not error <= 1e-2:
        _fail_to_converge(name)
    return factors, marks


def _require_smooth(name: str, residual: Any, w: Any, factors: Any, marks: Any) -> None:
    """At a jump, or a minimum in a kink, Newton's step changes sides and gets no nearer."""
    sides = switches(stage(lambda _, at: residual(at), 0.0, w), lambda _: False, 1)
    if sides is not None:
        step = elimination.solve(factors, marks, residual(w), False)
        if _largest(step) > 1e-7 * _largest(w) and sides(0.0, w) != sides(0.0, w - step):
            second = elimination.solve(factors, marks, residual(w - step), False)
            if _largest(second) > max(0.5 * _largest(step), 1e-12):
                raise UnsupportedError(
                    f"cannot differentiate through `{name}`: its solution lies at a jump or a kink"
                )


def _fail_to_converge(name: str) -> None:
    raise UnsupportedError(f"cannot differentiate through `{name}`: it did not converge")


def _as_given(function: Any, x: Any) -> Any:
    return x, lambda function, w: function(w), None


def root_of(name: str, function: Any, x: Any, success: Any) -> Any:
    """`function` is staged."""
    return implicit(name, x, success, _as_given, function)


def root_in_line(name: str, function: Any, x: Any) -> Any:
    """The root of a function of one number that cannot be staged, which is called again.

    Each of Newton's steps stays where it is, and makes one more order of derivatives exact.
    """

    def model(fixed: Any, answer: Any, notes: Any, order: int, moves: Any) -> Any:
        if order > 2:
            refuse(f"cannot differentiate `{name}` of this function more than twice")
        return lambda problem: (problem[0],)

    x, one = np.float64(x), np.float64(1.0)
    miss, slope = differentiate_forwards(lambda at: called_again(function, at), (x,), (one,))
    slope = constant(slope)
    is_root = np.isfinite(slope) and abs(miss) < 1e-4 * abs(slope) * max(abs(x), 1.0)
    inverse = 1.0 / slope if is_root else one
    step = constant(miss) * inverse
    if is_root and abs(step) > max(1e-7 * abs(x), 1e-11):  # at a jump, a step gets no nearer
        is_root = abs(called_again(function, x - step)) < 0.5 * abs(miss)
    x = x - np.where(is_root, miss - constant(miss), 0.0) * inverse
    miss = called_again(function, x)
    x = x - np.where(is_root, miss - constant(miss), 0.0) * inverse
    problem = x, is_root, read_by(function, x)  # which may move a jump, and leave no slope
    return solved(name, lambda given: ((given[0],), (), given[1]), model, problem)[0][0]


def trial_point(name: str, function: Any, x: Any) -> Any:
    """A vector of one entry that an iteration tries. At a root, it has the root's derivatives.

    `function` is staged. What the original keeps of its last call moves with the root.
    """

    def model(fixed: Any, answer: Any, notes: Any, order: int, moves: Any) -> Any:
        x, function = fixed
        one: Any = np.ones(1)
        miss, slope = differentiate_forwards(lambda at: called_again(function, at)[0], (x,), (one,))
        is_root = abs(miss) < 1e-2 * abs(slope) * max(abs(x[0]), 1e-3)

        def solution(problem: Any) -> Any:
            w = x
            for _ in (None,) * order:
                miss = called_again(problem[1], w)
                w = np.where(is_root, w - (miss - constant(miss)) / slope, x)
            return (w,)

        return solution

    return solved(name, _found, model, (constant(x), function))[0][0]


class Minimum(NamedTuple):
    """Staged functions of a vector, and pairs of lower and upper limits. Each may be None."""

    objective: Any
    bounds: Any
    constraints: Any
    limits: Any


def gradient(function: Any, x: Any) -> Any:
    return transformations.grad(function, 0, False, False, x)


def _near(values: Any, limit: Any) -> Any:
    return np.isfinite(limit) & (np.abs(values - limit) <= 1e-5 * (1.0 + np.abs(limit)))


def _gap(values: Any, limits: Any, at_lower: Any, at_upper: Any) -> Any:
    return values - np.where(at_lower, limits[0], np.where(at_upper, limits[1], 0.0))


def _optimality(fixed: Minimum, x: Any) -> Any:
    """The conditions of Karush, Kuhn and Tucker, with the active limits as equations."""
    n, start = len(x), x
    at_lower = at_upper = below = above = np.zeros(0, bool)
    if fixed.constraints is not None:
        values, slope = fixed.constraints(x), gradient(fixed.objective, x)
        below, above = _near(values, fixed.limits[0]), _near(values, fixed.limits[1])
        normals = jacobian(fixed.constraints, x).T * (below | above)
        if fixed.bounds is not None:
            at_lower, at_upper = _near(x, fixed.bounds[0]), _near(x, fixed.bounds[1])
            normals = normals * ~(at_lower | at_upper)[:, None]
        start = np.concatenate((x, np.linalg.lstsq(normals, slope)[0]))
    elif fixed.bounds is not None:
        # A bound is active if Newton's step in that variable alone would cross it.
        slopes = stage(lambda at: gradient(fixed.objective, at), x)
        slope, curvature = slopes(x), np.abs(np.diagonal(jacobian(slopes, x)))
        lower, upper = fixed.bounds
        at_lower = ((x - lower) * curvature < slope) | (lower == upper)
        at_upper = (upper - x) * curvature < -slope

    def force(problem: Minimum, w: Any) -> Any:
        def lagrangian(at: Any) -> Any:
            if problem.constraints is None:
                return problem.objective(at)
            pulls = np.where(below | above, w[n:] * problem.constraints(at), 0.0)
            return problem.objective(at) - np.sum(pulls)

        return gradient(lagrangian, w[:n])

    def residual(problem: Minimum, w: Any) -> Any:
        x, multipliers, slope = w[:n], w[n:], force(problem, w)
        if problem.bounds is not None:
            slope = np.where(
                at_lower | at_upper, _gap(x, problem.bounds, at_lower, at_upper), slope
            )
        if problem.constraints is None:
            return slope
        gaps = _gap(problem.constraints(x), problem.limits, below, above)
        return np.concatenate((slope, np.where(below | above, gaps, multipliers)))

    def apply_after(step: Any) -> Any:
        # The last point, a little aside, shows how large rounding may be.
        points = np.stack((start, start + step, start * (1.0 + 1e-6 * uneven(start.shape))))
        forces = np.zeros((3, n))
        for k in range(3):
            forces[k] = force(fixed, points[k])
        holds = True
        if fixed.bounds is not None:
            holds = _keeps_sides(points[:, :n], forces, fixed.bounds, at_lower, at_upper)
        if fixed.constraints is not None:
            values, pulls = np.zeros((3, len(below))), points[:, n:].copy()
            for k in range(3):
                values[k] = fixed.constraints(points[k, :n])
            strengths = np.max(np.abs(normals), axis=0) + 1e-300
            pulls[2] += _largest(forces[2] - forces[0]) / strengths
            holds = holds and _keeps_sides(values, pulls, fixed.limits, below, above)
        return holds

    is_free = fixed.bounds is None and fixed.constraints is None
    return start, residual, None if is_free else apply_after


def _keeps_sides(values: Any, pulls: Any, limits: Any, at_lower: Any, at_upper: Any) -> Any:
    """Whether, after a step, each free value is within its limits and each active limit pushes.

    Both arrays have three rows: before the step, after it, and a little aside from the first.
    """
    slack, give = [
        1e-2 * (np.abs(rows[1] - rows[0]) + _largest(rows[2] - rows[0])) for rows in (values, pulls)
    ]
    is_outside = (values[1] < limits[0] - slack) | (values[1] > limits[1] + slack)
    is_pulled = (at_lower & (pulls[1] < -give)) | (at_upper & (pulls[1] > give))
    is_inequality = limits[0] != limits[1]
    return not np.any(np.where(at_lower | at_upper, is_pulled & is_inequality, is_outside))


def minimum_of(name: str, problem: Minimum, x: Any, success: Any) -> Any:
    return implicit(name, x, success, _optimality, problem)
