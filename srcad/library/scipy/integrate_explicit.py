"""Explicit Runge-Kutta pairs, with the step control of Hairer, Norsett and Wanner (II.4)."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate

from srcad.library.scipy.solvers import EPSILON
from srcad.library.tools import intrinsic
from srcad.library.tools.ir import ops
from srcad.library.tools.semantics import subscripts
from srcad.library.tools.solvers import is_short, subroutine

SAFETY, LEAST_FACTOR, GREATEST_FACTOR = 0.9, 0.2, 10.0


class Control(NamedTuple):
    """How steps are chosen. A first step of 0 is left to the method."""

    method: str  # "nonstiff" is LSODA, except that it gives up on a stiff problem
    rtol: Any
    atol: Any
    first_step: Any
    max_step: Any
    stops: Any  # times that no step may cross, or None
    is_complex: bool
    unknowns: Any  # the number of equations that the user wrote


class Progress:
    """Where an integration stands."""

    def __init__(self, t: Any, end: Any, y: Any, size: Any) -> None:
        self.t, self.end, self.y, self.size = t, end, y.copy(), size
        self.sign = np.float64(1.0 if end >= t else -1.0)
        self.evaluations = self.jacobians = self.factorings = 0


class Step(NamedTuple):
    """An accepted step. Its arrays are overwritten by the next one."""

    method: str
    t: Any
    t_next: Any
    y: Any
    y_next: Any
    stages: Any


class Tableau(NamedTuple):
    """Stage `last` is the slope at the step's end, and later ones serve only the interpolant."""

    nodes: Any
    weights: Any
    errors: Any
    dense: Any  # the weight of each stage in each power of the step's fraction, from the first
    last: int
    error_order: int


def as_tuples(table: Any) -> Any:
    """Unlike an array, these are constants of the program."""
    return tuple(map(as_tuples, table)) if np.ndim(table) else table.item()


def _tableau(method: Any, errors: Any, dense: Any) -> Tableau:
    last, count = method.n_stages, dense.shape[1]
    nodes, weights = np.ones(count), np.zeros((count, count))
    nodes[:last], weights[last, :last] = method.C, method.B
    weights[:last, : method.A.shape[1]] = method.A
    if count > last + 1:
        nodes[last + 1 :], weights[last + 1 :] = method.C_EXTRA, method.A_EXTRA
    tables = map(as_tuples, (nodes, weights, errors, dense))
    return Tableau(*tables, last, method.error_estimator_order)  # type: ignore[call-arg]


def _dense_weights_of_dop853() -> Any:
    """Its interpolant is published in products of x and 1 - x, taken in turn. Expand those."""
    method = integrate.DOP853
    first, last = np.eye(method.D.shape[1])[[0, method.n_stages]]
    change = np.zeros_like(first)
    change[: method.n_stages] = method.B
    terms = [change, first - change, 2.0 * change - first - last, *method.D]
    dense, product = np.zeros((len(terms) + 1, len(first))), np.ones(1)
    for k, term in enumerate(terms):
        product = np.convolve(product, (1.0, -1.0) if k % 2 else (0.0, 1.0))
        dense[: len(product)] += np.outer(product, term)
    return dense[1:]


_RK23 = _tableau(integrate.RK23, [integrate.RK23.E], integrate.RK23.P.T)
_RK45 = _tableau(integrate.RK45, [integrate.RK45.E], integrate.RK45.P.T)
_DOP853 = _tableau(
    integrate.DOP853, [integrate.DOP853.E5, integrate.DOP853.E3], _dense_weights_of_dop853()
)


@intrinsic()
def tableau_of(method: str) -> Tableau:
    return {"RK23": _RK23, "RK45": _RK45, "DOP853": _DOP853}.get(method, _RK45)


@intrinsic()
def table(rows: Any) -> Any:
    return ops.literal(np.array(rows))


@intrinsic()
def combination(weights: Any, stages: Any, count: int | None = None) -> Any:
    """`weights @ stages`, term by term and without the known zeros, so that it is one loop."""
    total = None
    for j in range(len(weights) if count is None else count):
        weight = subscripts.get(weights, j)
        if weight != 0:
            term = subscripts.get(stages, j) * weight
            total = term if total is None else total + term
    return total


@subroutine
def fill_stages(slope: Any, rule: Tableau, t: Any, h: Any, y: Any, k: Any, places: Any) -> None:
    """The stages that are not yet filled must be finite, since they may be multiplied by zero."""
    if rule.last <= 6 and is_short(slope):
        for s in tuple(range(*places)):
            k[s] = slope(t + rule.nodes[s] * h, y + h * combination(rule.weights[s], k) if s else y)
        return
    nodes, weights = table(rule.nodes), table(rule.weights)
    for s in range(*places):
        k[s] = slope(t + nodes[s] * h, y + h * combination(weights[s], k, len(rule.nodes) - 1))


@subroutine
def polynomial(dense: Any, h: Any, y: Any, stages: Any) -> Any:
    """A step's interpolant, by rising powers of the fraction of the step."""
    coefficients = np.zeros((len(dense) + 1, len(y)))
    coefficients[0] = y
    weights = table(dense)
    for power in range(len(dense)):
        coefficients[power + 1] = h * combination(weights[power], stages, len(dense[0]))
    return coefficients


def scale_of(control: Control, y: Any, y_next: Any) -> Any:
    size = np.maximum(_modulus(control, y), _modulus(control, y_next))
    return control.atol + control.rtol * size


def _modulus(control: Control, y: Any) -> Any:
    return np.repeat(np.hypot(y[0::2], y[1::2]), 2) if control.is_complex else np.abs(y)


def mean_square(control: Control, x: Any) -> Any:
    return np.sum(x * x) * (1.0 / control.unknowns)


def first_step(slope: Any, control: Control, progress: Progress, error_order: int) -> Any:
    """From the sizes of the state and of its first two derivatives."""
    t, y, span = progress.t, progress.y, abs(progress.end - progress.t)
    scale, trial = scale_of(control, y, y), np.float64(0.0)
    slopes, speed = np.zeros((2, len(y))), np.float64(0.0)
    for k in range(2):
        slopes[k] = slope(t + progress.sign * trial, y + progress.sign * trial * slopes[0])
        size = np.sqrt(mean_square(control, y / scale))
        speed = np.sqrt(mean_square(control, slopes[0] / scale))
        trial = min(np.float64(1e-6) if min(size, speed) < 1e-5 else 0.01 * size / speed, span)
    progress.evaluations += 1
    change = max(speed, np.sqrt(mean_square(control, (slopes[1] - slopes[0]) / scale)) / trial)
    if change <= 1e-15:
        return min(100.0 * trial, max(1e-6, 1e-3 * trial), span)
    return min(100.0 * trial, (0.01 / change) ** (1.0 / (error_order + 1)), span)


def least_step(progress: Progress) -> Any:
    return 10.0 * EPSILON * max(abs(progress.t), 1e-290)


def next_time(control: Control, progress: Progress) -> Any:
    sign, t_next = progress.sign, progress.t + progress.sign * progress.size
    if control.stops is not None:
        for stop in control.stops:
            if sign * progress.t < sign * stop < sign * t_next:
                t_next = stop
    return progress.end if sign * (t_next - progress.end) > 0 else t_next


@subroutine
def _error(rule: Tableau, control: Control, h: Any, k: Any, scale: Any) -> Any:
    error = mean_square(control, combination(rule.errors[0], k) / scale)
    if len(rule.errors) == 2 and error != 0:
        rough = mean_square(control, combination(rule.errors[1], k) / scale)
        error = error * error / (error + 0.01 * rough)
    return abs(h) * np.sqrt(error)


@subroutine
def _looks_stiff(rule: Tableau, k: Any, steps_left: Any) -> Any:
    """The last two stages are at one time, so they measure the fastest rate (Hairer, IV.2)."""
    last = rule.last
    apart = combination(rule.weights[last], k) - combination(rule.weights[last - 1], k)
    turn = np.sqrt(np.sum((k[last] - k[last - 1]) ** 2) / np.sum(apart * apart))  # h times the rate
    return (turn > 2.0 and steps_left > 200) or (turn > 0.3 and steps_left > 20_000)


def steps(slope: Any, control: Control, progress: Progress) -> Iterator[Step]:
    """It ends early if the steps get too small or, standing in for LSODA, if they look stiff."""
    rule, y = tableau_of(control.method), progress.y
    k, was_rejected, suspicion = np.zeros((len(rule.nodes), len(y))), False, 0
    k[0] = slope(progress.t, y)
    progress.evaluations += 1
    while progress.t != progress.end and suspicion < 15:
        least = least_step(progress)
        if not was_rejected:
            progress.size = max(min(progress.size, control.max_step), least)
        if not progress.size >= least:
            break
        t, t_next = progress.t, next_time(control, progress)
        h = t_next - t
        fill_stages(slope, rule, t, h, y, k, (1, rule.last + 1))
        progress.evaluations += rule.last
        y_next = y + h * combination(rule.weights[rule.last], k)
        error = _error(rule, control, h, k, scale_of(control, y, y_next))
        factor = SAFETY * error ** (-1.0 / (rule.error_order + 1))
        if error < 1:
            progress.size = abs(h) * min(1.0 if was_rejected else GREATEST_FACTOR, factor)
            progress.t = t_next
            yield Step(control.method, t, t_next, y, y_next, k)
            if control.method in ("LSODA", "nonstiff"):
                is_stiff = _looks_stiff(rule, k, (progress.end - t_next) / h)
                suspicion = suspicion + 1 if is_stiff else max(suspicion - 1, 0)
            y[:] = y_next
            k[0] = k[rule.last]
        else:
            progress.size = abs(h) * max(LEAST_FACTOR, factor)
            k[1:] = 0.0
        was_rejected = not error < 1
