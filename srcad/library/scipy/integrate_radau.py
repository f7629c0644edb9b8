"""The three-stage Radau IIA method, after Hairer and Wanner (IV.8). It serves every stiff name.

Its unknowns are the stages' distances from the step's start. The state may be several blocks, a
solution and its derivatives, which share the first block's Jacobian in the simplified iteration.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from srcad.library.python.numbers import constant
from srcad.library.scipy import elimination
from srcad.library.scipy.integrate_explicit import (
    Control,
    Progress,
    Step,
    as_tuples,
    combination,
    least_step,
    mean_square,
    next_time,
    scale_of,
    table,
)
from srcad.library.scipy.solvers import EPSILON
from srcad.library.tools.solvers import subroutine

_NODES = np.array([0.4 - 0.1 * 6**0.5, 0.4 + 0.1 * 6**0.5, 1.0])
# Collocation: the cubic through the start and the stages has the equation's slope at each node.
_DENSE = np.linalg.inv(_NODES[:, None] ** np.arange(1, 4))
_SLOPES = as_tuples((np.arange(1, 4) * _NODES[:, None] ** np.arange(3)) @ _DENSE)
NODES, DENSE = as_tuples(_NODES), as_tuples(_DENSE)


def _modes() -> Any:
    """The real eigenvalue of `_SLOPES` and one of its complex pair, with the maps to and fro."""
    rates, vectors = np.linalg.eig(_SLOPES)
    kept = np.argsort(rates.imag)[1:]
    return rates[kept], np.linalg.inv(vectors)[kept], (vectors[:, kept] * (1.0, 2.0)).T.copy()


_RATES, _TO_MODES, _FROM_MODES = map(as_tuples, _modes())
_TIMES = (0.0, *NODES)
_MOST_ITERATIONS = 7
_WIDEST_BULGE = 0.0183  # of the product of the distances to `_TIMES`, within the step
ERROR_ORDER = 3


@subroutine
def _extrapolated(previous: Any, ratio: Any) -> Any:
    """The last step's cubic at the nodes of a step that is `ratio` times as long."""
    x = 1.0 + ratio * table(NODES)[:, None]
    linear, square, cube = [combination(weights, previous) for weights in DENSE]
    return x * (linear + x * (square + x * cube)) - previous[2]


def _cubic_slopes(z: Any, h: Any) -> Any:
    return combination(table(_SLOPES).T[:, :, None], z, 3) / h


@subroutine
def _factor(newton: Any, slopes: Any, h: Any) -> None:
    """`newton` holds the factored matrix of each mode, for one Jacobian and one step size."""
    matrices, marks = newton
    for mode in range(2):
        matrix = matrices[mode]
        matrix[:] = -slopes
        for i in range(len(matrix)):
            matrix[i, i] += table(_RATES)[mode] / h
        elimination.factor(matrix, marks[mode])


@subroutine
def _solve(newton: Any, mode: Any, x: Any) -> None:
    matrices, marks = newton
    n = marks.shape[2]
    for block in range(len(x) // max(n, 1)):
        part = x[block * n : (block + 1) * n]
        elimination.solve_in_place(matrices[mode], marks[mode], part)


@subroutine
def _correction(newton: Any, residual: Any) -> Any:
    change = np.zeros_like(residual)
    for mode in range(2):
        x = combination(table(_TO_MODES)[mode], residual, 3)
        _solve(newton, mode, x)
        change += (table(_FROM_MODES)[mode][:, None] * x).real
    return change


@subroutine
def _iterate(
    slope: Any, control: Control, newton: Any, t: Any, h: Any, y: Any, z: Any, f: Any
) -> Any:
    """Solve for `z` in place, and leave the slopes in `f`. Gives the last rate of convergence, or
    infinity if it failed, and the number of iterations."""
    rtol = np.max(control.rtol)
    target = max(10.0 * EPSILON / rtol, min(0.03, np.sqrt(rtol)))
    previous = np.float64(np.inf)
    for count in range(1, _MOST_ITERATIONS + 1):
        for s in range(0 if count == 1 else 1, 4):
            f[s] = slope(t + table(_TIMES)[s] * h, y + min(s, 1) * z[max(s - 1, 0)])
        change = _correction(newton, f[1:] - _cubic_slopes(z, h))
        z += change
        size = np.sqrt(mean_square(control, change / scale_of(control, y, y + z[2])) / 3.0)
        rate, previous = size / previous, size
        if size <= 1e-3 * target or (count > 1 and rate * size < (1.0 - rate) * target):
            return rate, count
        if not rate < 1 and count > 2 or not np.isfinite(size):
            break
    return np.float64(np.inf), _MOST_ITERATIONS


def steps(
    slope: Any, jacobian: Any, n: Any, control: Control, progress: Progress
) -> Iterator[Step]:
    """The Jacobian is that of the first `n` entries. It ends early if the steps get too small."""
    y, slopes = progress.y, np.zeros((n, n))
    newton = np.zeros((2, n, n), np.complex128), np.zeros((2, 3, n), np.int64)
    f, previous = np.zeros((4, len(y))), np.zeros((3, len(y)))
    h_previous = h_factored = np.float64(np.inf)
    wants_jacobian, is_current, was_rejected = True, False, False
    while progress.t != progress.end:
        least = least_step(progress)
        if not was_rejected:
            progress.size = max(min(progress.size, control.max_step), least)
        if not progress.size >= least:
            break
        t, t_next = progress.t, next_time(control, progress)
        h = t_next - t
        if wants_jacobian:
            found = jacobian(t, y[:n])
            slopes[:] = np.where(np.isfinite(found), found, 0.0)
            progress.jacobians += 1
        if wants_jacobian or abs(h - h_factored) > 1e-6 * abs(h):
            _factor(newton, slopes, h)
            h_factored, is_current = h, is_current or wants_jacobian
            progress.factorings += 2
        ratio = h / h_previous
        guess = _extrapolated(previous, ratio)
        z = guess.copy()
        rate, count = _iterate(slope, control, newton, t, h, y, z, f)
        progress.evaluations += 3 * count + 1
        if rate == np.inf:
            progress.size = 0.5 * abs(h) if is_current else abs(h)
            wants_jacobian, was_rejected = not is_current, True
            continue
        y_next = y + z[2]
        scale = scale_of(control, y, y_next)
        # The cubic's slope at the start misses the true one. The solve damps stiff components.
        miss = (f[0] - combination(DENSE[0], z) / h).astype(np.complex128)
        _solve(newton, 0, miss)
        # That says nothing of a stiff component between the nodes, but the guess's error does.
        reach = (1.0 + ratio) * (1.0 + ratio - NODES[0]) * (1.0 + ratio - NODES[1])
        bulge = _WIDEST_BULGE * ratio**3 / reach * (z[2] - guess[2])
        error = np.sqrt(mean_square(control, np.maximum(np.abs(miss.real), np.abs(bulge)) / scale))
        caution = 0.9 * (2 * _MOST_ITERATIONS + 1) / (2 * _MOST_ITERATIONS + count)
        factor = caution / np.sqrt(np.sqrt(error))
        if error < 1:
            factor = min(1.0 if was_rejected else 8.0, factor)
            wants_jacobian, is_current = count > 2 and rate > 1e-3, False
            keeps_factors = 1.0 <= factor < 1.2 and not wants_jacobian
            progress.t, progress.size = t_next, abs(h) * (1.0 if keeps_factors else factor)
            yield Step("Radau", t, t_next, y, y_next, z)
            y[:] = y_next
            previous[:], h_previous = z, h
        else:
            progress.size, wants_jacobian = abs(h) * max(0.2, factor), False
        was_rejected = not error < 1


@subroutine
def differentiable_stages(
    slope: Any, jacobian: Any, t: Any, h: Any, y: Any, found: Any, order: int
) -> Any:
    """The states `found` at the stages of a step, as implicit functions of all that decides them.

    Each equation's three stages are neighbours in the system, which keeps a band narrow.
    """
    n = len(y)
    matrix = np.zeros((n, 3, n, 3))
    fixed_t, fixed_h = constant(t), constant(h)
    for s in range(3):
        matrix[:, s, :, s] = -jacobian(fixed_t + table(NODES)[s] * fixed_h, found[s])
        for i in range(n):
            matrix[i, s, i] += table(_SLOPES)[s] / fixed_h
    factors, marks = elimination.factors_of(matrix.reshape(3 * n, 3 * n))
    states = found
    for _ in (None,) * order:
        f = np.zeros((3, n))
        for s in range(3):
            f[s] = slope(t + table(NODES)[s] * h, states[s])
        residual = _cubic_slopes(states - y, h) - f
        shift = elimination.newton_shift(factors, marks, residual.T.flatten(), False)
        states = states - shift.reshape(n, 3).T
    return states
