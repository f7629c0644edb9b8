"""The solution of an initial value problem, and the model that gives its derivatives.

The value takes steps that suit the state alone. A derivative takes steps of its own, which suit the
state's sensitivities too, and is that of those steps with their sizes held fixed.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from srcad.library.python.numbers import constant
from srcad.library.scipy import integrate_explicit as explicit
from srcad.library.scipy import integrate_pulses as pulses
from srcad.library.scipy import integrate_radau as radau
from srcad.library.scipy.integrate_explicit import Control, Progress, Step
from srcad.library.scipy.solvers import (
    bisect,
    frozen,
    jacobian,
    probe_direction,
    probed,
    require_no_jump,
    tangent,
)
from srcad.library.tools import UnsupportedError
from srcad.library.tools.public import markers
from srcad.library.tools.solvers import stage, subroutine, switches

FAILED, FINISHED, STOPPED = -1, 0, 1
_AS_IN_SCIPY = ("RK23", "RK45", "DOP853")  # the methods that take SciPy's own steps


class Events(NamedTuple):
    values: Any  # a staged function with one entry for each event
    directions: Any
    limits: Any  # the count at which each ends the run


class Problem(NamedTuple):
    slope: Any
    jacobian: Any  # of the slope, with no derivative of its own; None for an explicit method
    start: Any
    end: Any
    y0: Any
    times: Any  # None for the ends of the steps
    events: Any
    control: Control
    keeps_pieces: bool
    most_steps: Any  # between two of the times, or None


class Notes(NamedTuple):
    status: Any
    reached: Any
    last_state: Any
    step_ends: Any
    first_step: Any
    counts: Any  # of evaluations, Jacobians and factorings
    kinds: Any  # which event each occurrence is of
    pieces: Any  # the start, the length and the interpolant of each step


def _has_explicit_steps(method: str) -> bool:
    return method not in ("Radau", "BDF")


def _has_stiff_steps(method: str) -> bool:
    return method in ("Radau", "BDF", "LSODA")


def staged_jacobian(slope: Any, method: str, t: Any, y: Any) -> Any:
    if not _has_stiff_steps(method):
        return None
    fixed = frozen(slope)
    return stage(lambda t, y: jacobian(lambda at: fixed(t, at), y), t, y)


def _steps(slope: Any, problem: Problem, control: Control, progress: Progress) -> Iterator[Step]:
    if _has_explicit_steps(control.method):
        yield from explicit.steps(slope, control, progress)
    if _has_stiff_steps(control.method) and progress.t != progress.end:
        yield from radau.steps(slope, problem.jacobian, len(problem.y0), control, progress)


def _terms(method: str) -> int:
    """Of the longest interpolant that the method makes."""
    return (
        len(explicit.tableau_of(method).dense if _has_explicit_steps(method) else radau.DENSE) + 1
    )


def _interpolant(slope: Any, step: Step) -> Any:
    if step.method == "Radau":
        return explicit.polynomial(radau.DENSE, 1.0, step.y, step.stages)
    rule, h = explicit.tableau_of(step.method), step.t_next - step.t
    if step.method == "DOP853":
        later = rule.last + 1, len(rule.nodes)
        explicit.fill_stages(slope, rule, step.t, h, step.y, step.stages, later)
    return explicit.polynomial(rule.dense, h, step.y, step.stages)


@subroutine
def evaluate(coefficients: Any, x: Any) -> Any:
    total = coefficients[len(coefficients) - 1].copy()
    for power in range(len(coefficients) - 2, -1, -1):
        total = total * x + coefficients[power]
    return total


def _stacked(items: Any, *shape: Any) -> Any:
    """A list that may be empty, as an array."""
    array = np.zeros((len(items), *shape))
    for k in range(len(items)):
        array[k] = items[k]
    return array


class _Watch:
    """Finds the events in each step."""

    def __init__(self, events: Events, t: Any, y: Any) -> None:
        self.events, self.values = events, events.values(t, y)
        self.counts = np.zeros(len(events.limits))
        self.kinds: list[Any] = []
        self.times: list[Any] = []
        self.states: list[Any] = []

    def crossings(self, step: Step) -> Any:
        """Where an event occurs, the sign that its function had. Elsewhere, NaN."""
        old, new = self.values, self.events.values(step.t_next, step.y_next)
        rises = (old <= 0) & (new >= 0) & (self.events.directions >= 0)
        falls = (old >= 0) & (new <= 0) & (self.events.directions <= 0)
        self.values = new
        return np.where(rises | falls, np.sign(old), np.nan)

    def record(self, step: Step, piece: Any, signs: Any) -> Any:
        """Note the occurrences in order. Says whether the last one ends the run."""
        h, fractions = step.t_next - step.t, np.full(len(signs), np.inf)
        for kind in range(len(signs)):

            def is_past(x: Any) -> Any:
                value = self.events.values(step.t + x * h, evaluate(piece, x))[kind]  # noqa: B023
                return value * signs[kind] <= 0  # noqa: B023

            if not np.isnan(signs[kind]):
                fractions[kind] = bisect(is_past, np.float64(0.0), abs(signs[kind]))[1]
        ends = False
        while not ends and np.min(fractions) < np.inf:
            kind = int(np.argmin(fractions))
            x = fractions[kind]
            self.kinds.append(kind)
            self.times.append(step.t_next if x == 1 else step.t + x * h)
            self.states.append(evaluate(piece, x))
            self.counts[kind] += 1
            fractions[kind], ends = np.inf, bool(self.counts[kind] >= self.events.limits[kind])
        return ends


def solve(problem: Problem) -> Any:
    """The answer is the times and the states, and then those of the events."""
    control, n, wanted = problem.control, len(problem.y0), problem.times
    progress = Progress(problem.start, problem.end, problem.y0, control.first_step)
    if progress.size == 0:
        error_order = radau.ERROR_ORDER
        if _has_explicit_steps(control.method):
            error_order = explicit.tableau_of(control.method).error_order
        progress.size = explicit.first_step(problem.slope, control, progress, error_order)
    first_step, sign = progress.size, progress.sign
    watch = None if problem.events is None else _Watch(problem.events, problem.start, problem.y0)
    step_ends, step_states, pieces = [problem.start], [problem.y0.copy()], []
    states = np.zeros((0 if wanted is None else len(wanted), n))
    done, idle, status, reached = 0, 0, FINISHED, problem.start
    while wanted is not None and done < len(wanted) and wanted[done] == problem.start:
        states[done] = problem.y0
        done += 1
    sides, y = None, problem.y0.copy()
    if control.method not in _AS_IN_SCIPY:
        sides = pulses.switches_in_time(problem.slope, problem.start, problem.y0)
    for step in _steps(problem.slope, problem, control, progress):
        if sides is not None:
            pulses.stop_in_pulse(sides, progress, step.y_next)
        reached, y, h = step.t_next, step.y_next.copy(), step.t_next - step.t
        is_due = wanted is not None and done < len(wanted) and sign * wanted[done] <= sign * reached
        signs = None if watch is None else watch.crossings(step)
        has_event = signs is not None and not np.all(np.isnan(signs))
        if problem.keeps_pieces or is_due or has_event:
            piece = _interpolant(problem.slope, step)
            progress.evaluations += 3 if step.method == "DOP853" else 0
            if problem.keeps_pieces:
                pieces.append((step.t, h, _padded(piece, _terms(control.method))))
            if watch is not None and has_event and watch.record(step, piece, signs):
                status, reached, y = STOPPED, watch.times[-1], watch.states[-1].copy()
            while (
                wanted is not None and done < len(wanted) and sign * wanted[done] <= sign * reached
            ):
                states[done] = evaluate(piece, (wanted[done] - step.t) / h)
                done, idle = done + 1, 0
        step_ends.append(reached)
        if wanted is None:
            step_states.append(y)
        idle += 1
        if status == STOPPED or (problem.most_steps is not None and idle > problem.most_steps):
            break
    if status == FINISHED and reached != problem.end:
        status = FAILED
    answer: tuple[Any, ...]
    if wanted is not None:
        answer = wanted[:done], states[:done]
    else:
        if problem.start == problem.end:
            step_ends.append(reached)
            step_states.append(problem.y0.copy())
        answer = _stacked(step_ends), _stacked(step_states, n)
    kinds = kept = None
    if watch is not None:
        answer = (*answer, _stacked(watch.times), _stacked(watch.states, n))
        kinds = _stacked(watch.kinds).astype(np.int64)
    if problem.keeps_pieces:
        kept = _piece_arrays(pieces, problem)
    counts = progress.evaluations, progress.jacobians, progress.factorings
    notes = Notes(status, reached, y, _stacked(step_ends), first_step, counts, kinds, kept)
    return answer, notes, status != FAILED


def _padded(piece: Any, terms: int) -> Any:
    padded = np.zeros((terms, piece.shape[1]))
    padded[: len(piece)] = piece
    return padded


def _piece_arrays(pieces: Any, problem: Problem) -> Any:
    """A run with no steps has one constant piece."""
    count = max(len(pieces), 1)
    starts, lengths = np.full(count, problem.start), np.ones(count)
    polynomials = np.zeros((count, _terms(problem.control.method), len(problem.y0)))
    polynomials[0, 0] = problem.y0
    for k in range(len(pieces)):
        starts[k], lengths[k], polynomials[k] = pieces[k]
    return starts, lengths, polynomials


class _Plan(NamedTuple):
    grid: Any
    stiff_stages: Any  # the states within each of the last steps, which are the implicit ones


@subroutine
def _check_step(sides: Any, slope: Any, n: Any, step: Step) -> None:
    def along(x: Any, count: Any) -> Any:
        return (1 - x) * step.t + x * step.t_next, ((1 - x) * step.y + x * step.y_next)[:count]

    require_no_jump(
        lambda x: sides(*along(x, n)),
        lambda x: slope(*along(x, len(step.y) // 2)),
        np.float64(0.0),
        np.float64(1.0),
    )


def _plan(problem: Problem, notes: Notes, order: int, moves: Any) -> _Plan:
    """Integrate again, along with the derivatives in one direction up to this order."""
    control, n, y = problem.control, len(problem.y0), problem.y0
    for depth, _ in enumerate((None,) * order):
        moved = np.zeros_like(y)
        if moves(problem.y0):
            moved[:n] = probe_direction(problem.y0, depth)
        y = np.concatenate((y, moved))
    slope = stage(probed(problem.slope, order, moves), problem.start, y)
    # A sensitivity may be nothing but rounding, which no step could resolve.
    atol = np.maximum(control.atol * np.ones(n), 1e-14 * np.max(np.abs(problem.y0), initial=0.1))
    atol = np.tile(atol, 2**order)
    atol[:n] = control.atol
    rtol = np.tile(control.rtol, 2**order) if np.ndim(control.rtol) else control.rtol
    method = "RK45" if control.method == "nonstiff" else control.method
    control = Control(method, rtol, atol, *control[3:])
    end, size = notes.reached, notes.first_step
    if end == problem.start:  # the ends may still move apart
        size = 1e-6 * max(abs(end), 1.0)
        end = end + size
    progress = Progress(problem.start, end, y, size)
    grid, stages, sides = [problem.start], [], switches(problem.slope, moves, order)
    if sides is not None:
        lower = stage(probed(problem.slope, order - 1, moves), problem.start, y[: len(y) // 2])
    passed, largest = 0, np.abs(problem.y0)
    for step in _steps(slope, problem, control, progress):
        grid.append(step.t_next)
        passed = pulses.keep_pace(notes.step_ends, passed, progress)
        largest[:] = np.maximum(largest, np.abs(step.y_next[:n]))
        if sides is not None:
            _check_step(sides, lower, n, step)
        if step.method == "Radau":
            stages.append(step.y[:n] + step.stages[:, :n])
    if progress.t != end:
        raise UnsupportedError(
            "cannot differentiate this solution: integrating its sensitivities did not converge"
        )
    if end == notes.reached:
        _require_same_path(problem.control, progress.y[:n], notes.last_state, largest)
    return _Plan(
        _stacked(grid), _stacked(stages, 3, n) if _has_stiff_steps(control.method) else None
    )


def _require_same_path(control: Control, ours: Any, theirs: Any, largest: Any) -> None:
    """After chaos, or a pulse that the value has missed, the sensitivities are another path's."""
    allowed = (0.25 + 10.0 * control.rtol) * largest + 1000.0 * control.atol
    if np.any(np.abs(ours - theirs) > allowed + 1e-6 * np.max(largest, initial=0.0)):
        raise UnsupportedError(
            "cannot differentiate this solution: with other steps, it ends somewhere else",
            "Lower `rtol` and `atol`, or set `max_step`.",
        )


def _offsets(grid: Any, times: Any) -> Any:
    """Step `k` serves the times from entry `k` of this up to the next. They are in order."""
    sign, done = np.sign(grid[-1] - grid[0]), 0
    offsets = np.zeros(len(grid), np.int64)
    for k in range(1, len(grid) - 1):
        while done < len(times) and sign * times[done] <= sign * grid[k]:
            done += 1
        offsets[k] = done
    offsets[-1] = len(times)
    return offsets


def _replay(
    problem: Problem, fixed: Problem, plan: _Plan, order: int, is_wanted: Any, visit: Any
) -> None:
    """Take the planned steps, and call `visit(k, t, h, interpolant)` for those that are wanted."""
    grid, y, method = plan.grid, problem.y0, problem.control.method
    count = len(grid) - 1
    switch = count if plan.stiff_stages is None else count - len(plan.stiff_stages)

    def span(k: Any) -> Any:
        t = problem.start if k == 0 else grid[k]
        return t, grid[k + 1] - t

    if _has_explicit_steps(method):
        rule = explicit.tableau_of(method)
        stride = max(int(np.sqrt(switch)), 4096 // max(len(y), 1), 1)
        for k in markers.checkpointed(range(switch), stride):
            (t, h), stages = span(k), np.zeros((len(rule.nodes), len(y)))
            explicit.fill_stages(problem.slope, rule, t, h, y, stages, (0, rule.last))
            if is_wanted(k):
                later = rule.last, len(rule.nodes)
                explicit.fill_stages(problem.slope, rule, t, h, y, stages, later)
                visit(k, t, h, explicit.polynomial(rule.dense, h, y, stages))
            y = y + h * explicit.combination(rule.weights[rule.last], stages)
    if _has_stiff_steps(method):
        for k in range(switch, count):
            t, h = span(k)
            given = problem.slope, fixed.jacobian, t, h, y, plan.stiff_stages[k - switch], order
            states = markers.call_checkpointed(radau.differentiable_stages, given, {})
            if is_wanted(k):
                visit(k, t, h, explicit.polynomial(radau.DENSE, 1.0, y, states - y))
            y = states[2].copy()


def model_at(fixed: Problem, notes: Notes, order: int, moves: Any, times: Any, events: Any) -> Any:
    """A function of a problem and of the `times`, which gives the states there, and then the times
    and states of the occurrences, which `events` gives as they are now."""
    plan = _plan(fixed, notes, order, moves)
    n, offsets = len(fixed.y0), _offsets(plan.grid, times)
    event_offsets = offsets if events is None else _offsets(plan.grid, events[0])

    def is_wanted(k: Any) -> Any:
        return offsets[k] < offsets[k + 1] or event_offsets[k] < event_offsets[k + 1]

    def states_at(problem: Problem, at: Any) -> Any:
        states, count = np.zeros((len(times), n)), 0 if events is None else len(events[0])
        spans, pieces = np.zeros((count, 2)), np.zeros((count, _terms(fixed.control.method), n))

        def visit(k: Any, t: Any, h: Any, piece: Any) -> None:
            for j in range(offsets[k], offsets[k + 1]):
                states[j] = evaluate(piece, (at[j] - t) / h)
            for j in () if events is None else range(event_offsets[k], event_offsets[k + 1]):
                spans[j, 0], spans[j, 1], pieces[j, : len(piece)] = t, h, piece

        _replay(problem, fixed, plan, order, is_wanted, visit)
        if events is None:
            return (states,)
        event_times, event_states = np.zeros(count), np.zeros((count, n))
        for j in range(count):
            event_times[j], event_states[j] = _occurrence(
                problem,
                fixed,
                notes.kinds[j],
                (events[0][j], events[1][j]),
                (spans[j, 0], spans[j, 1], pieces[j]),
                order,
            )
        return states, event_times, event_states

    return states_at


def _occurrence(
    problem: Problem, fixed: Problem, kind: Any, at: Any, piece: Any, order: int
) -> Any:
    """The time of an event is an implicit function."""

    def miss(of: Problem, start: Any, h: Any, polynomial: Any, time: Any) -> Any:
        return of.events.values(time, evaluate(polynomial, (time - start) / h))[kind]

    (t, state), (start, h, polynomial) = at, piece
    frozen = constant(start), constant(h), constant(polynomial)
    steepness = tangent(lambda time: miss(fixed, *frozen, time), t, 1.0)
    if not 0 < abs(steepness) < np.inf:
        raise UnsupportedError(
            "cannot differentiate the time of an event whose function has no slope at its zero"
        )
    delay = abs(fixed.events.values(t, state)[kind] / steepness)
    if delay > 1e-3 * abs(frozen[1]) + 1e-6 * abs(t - fixed.start):
        raise UnsupportedError(
            "cannot differentiate the time of an event whose function jumps across zero"
        )
    for _ in (None,) * order:
        value = miss(problem, start, h, polynomial, t)
        t = t - (value - constant(value)) / steepness
    return t, evaluate(polynomial, (t - start) / h)


def model(fixed: Problem, answer: Any, notes: Notes, order: int, moves: Any) -> Any:
    found, events = answer[0], None if fixed.events is None else answer[2:]
    states_at = model_at(fixed, notes, order, moves, found, events)

    def replay(problem: Problem) -> Any:
        if problem.times is not None:
            times = problem.times[: len(found)]
        else:
            times = found.copy()
            times[0] = problem.start
            if notes.status == FINISHED:
                times[-1] = problem.end
        states, *occurrences = states_at(problem, times)
        if problem.times is None and events is not None:
            times, states = times.copy(), states.copy()
            if notes.status == STOPPED:
                times[-1], states[-1] = occurrences[0][-1], occurrences[1][-1]
        return times, states, *occurrences

    return replay
