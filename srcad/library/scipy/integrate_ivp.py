"""`solve_ivp` and `odeint`: their arguments and their results."""

from __future__ import annotations

import operator
import warnings
from typing import Any

import numpy as np
from scipy import integrate

from srcad.library.python.numbers import constant
from srcad.library.scipy import integrate_paths as paths
from srcad.library.scipy.integrate_explicit import Control
from srcad.library.scipy.integrate_paths import Events, Notes, Problem
from srcad.library.scipy.solvers import (
    EPSILON,
    Result,
    as_complex,
    as_real,
    left_to_scipy,
    real_number,
    real_vector,
    refuse_options,
    solver,
)
from srcad.library.scipy.standins import real_object
from srcad.library.tools import UnsupportedError, intrinsic, refuse, unexpectedly
from srcad.library.tools.interpreter import registry
from srcad.library.tools.solvers import shortcut, solved, stage, with_known_length, writes_argument

_METHODS = ("RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA")
# They only make SciPy's Jacobian cheaper or more exact. The one used here is always compiled.
_JACOBIAN_HINTS = ("jac", "jac_sparsity", "lband", "uband")
_ODEINT_TOLERANCE = 1.49012e-8
_ODEINT_FAILURE = "Excess work done on this call (perhaps wrong Dfun type)."


@intrinsic()
def _name_of(method: Any) -> Any:
    return next((name for name in _METHODS if method is getattr(integrate, name)), method)


def _optimistic(method: str) -> Any:
    """Most problems given to LSODA are not stiff, and its stiff half is slow to compile."""
    confirm = shortcut() if method == "LSODA" else None
    return method if confirm is None else "nonstiff", confirm


def _fixed(value: Any) -> Any:
    return constant(np.array(value, np.float64) if np.ndim(value) else np.float64(value))


def _tolerances(rtol: Any, atol: Any, n: Any, is_complex: bool) -> Any:
    rtol, atol = _fixed(rtol), _fixed(atol)
    if (np.min(rtol) if np.ndim(rtol) else rtol) < 100 * EPSILON:
        warnings.warn("At least one element of `rtol` is too small.", stacklevel=2)
    if np.ndim(atol) and np.shape(atol) != (n,):
        raise ValueError("`atol` has wrong shape.")
    if np.any(atol < 0):
        raise ValueError("`atol` must be positive.")
    both = np.maximum(rtol, 100 * EPSILON), np.maximum(atol, 1e-300)
    return [np.repeat(each, 2) if is_complex and np.ndim(each) else each for each in both]


def _events(events: Any, args: Any, state: Any, start: Any, y0: Any) -> Events:
    directions, limits = [], []
    for event in events:
        terminal = getattr(event, "terminal", None) or 0
        if int(terminal) != terminal or terminal < 0:
            raise ValueError(
                "The `terminal` attribute of each event must be a boolean or positive integer."
            )
        directions.append(float(getattr(event, "direction", 0)))
        limits.append(float(terminal) if terminal else np.inf)

    def values(t: Any, y: Any) -> Any:
        return np.array([real_number(event(t, state(y), *args)) for event in events])

    return Events(stage(values, start, y0), _fixed(directions), _fixed(limits))


def _checked_times(t_eval: Any, start: Any, end: Any) -> Any:
    times = np.array(t_eval, np.float64)
    if times.ndim != 1:
        raise ValueError("`t_eval` must be 1-dimensional.")
    if np.any(times < min(start, end)) or np.any(times > max(start, end)):
        raise ValueError("Values in `t_eval` are not within `t_span`.")
    if start != end and np.any((times[1:] - times[:-1]) * np.sign(end - start) <= 0):
        raise ValueError("Values in `t_eval` are not properly sorted.")
    return times


@solver(integrate.solve_ivp)
def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: Any = False,
    events: Any = None,
    vectorized: Any = False,
    args: Any = None,
    *,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    first_step: Any = None,
    max_step: Any = np.inf,
    **options: Any,
) -> Any:
    method = _name_of(method)
    if not isinstance(method, str):
        refuse(
            "cannot differentiate `solve_ivp` with a `method` of your own", "Use one of SciPy's."
        )
    if method not in _METHODS:
        raise ValueError(f"`method` must be one of {_METHODS} or OdeSolver class.")
    refuse_options("solve_ivp", **{name: name not in _JACOBIAN_HINTS for name in options})
    start, end = t_span
    start, end, rest = np.float64(start), np.float64(end), () if args is None else tuple(args)
    y0, is_complex = np.asarray(y0), np.iscomplexobj(y0)
    if is_complex and method in ("Radau", "LSODA"):
        raise ValueError(
            "`y0` is complex, but the chosen solver does not support integration in a complex "
            "domain."
        )
    if y0.ndim != 1:
        raise ValueError("`y0` must be 1-dimensional.")
    if not np.all(np.isfinite(y0)):
        raise ValueError("All components of the initial state `y0` must be finite.")
    if max_step <= 0:
        raise ValueError("`max_step` must be positive.")
    if first_step is not None and not 0 < first_step <= abs(end - start):
        raise ValueError("`first_step` must be positive, and within the bounds.")
    y0 = with_known_length(y0).astype(np.complex128 if is_complex else np.float64)
    rtol, atol = _tolerances(rtol, atol, len(y0), is_complex)
    sizes = _fixed(0.0 if first_step is None else first_step), _fixed(max_step)
    method, confirm = _optimistic(method)
    control = Control(method, rtol, atol, *sizes, None, is_complex, max(len(y0), 1))

    def state(y: Any) -> Any:
        return as_complex(y) if is_complex else y

    def slope(t: Any, y: Any) -> Any:
        y = state(y)
        given = fun(t, y[:, None], *rest) if vectorized else fun(t, y, *rest)
        rates = np.zeros_like(y)
        rates[:] = np.ravel(given) if vectorized else np.asarray(given)
        return as_real(rates) if is_complex else rates

    y0 = as_real(y0) if is_complex else y0
    listed = (events,) if callable(events) else events
    watched = _events(listed, rest, state, start, y0) if listed else None
    times = None if t_eval is None else _checked_times(t_eval, start, end)
    staged = stage(slope, start, y0)
    functions = staged, paths.staged_jacobian(staged, method, start, y0)
    problem = Problem(*functions, start, end, y0, times, watched, control, bool(dense_output), None)
    answer, notes = solved("solve_ivp", paths.solve, paths.model, problem)
    if confirm is not None:
        confirm(notes.status != paths.FAILED)
    if method not in ("LSODA", "nonstiff") and writes_argument(staged):
        _require_kept_states(slope, answer[0], answer[1], control)
    t_events = y_events = None
    if listed is not None:
        chosen = [notes.kinds == kind for kind, _ in enumerate(listed)]
        t_events = [answer[2][mask] for mask in chosen]
        y_events = [state(answer[3][mask]) if np.any(mask) else np.zeros(0) for mask in chosen]
    t, y = answer[0], state(answer[1]).T
    if times is not None and watched is not None and unexpectedly(len(t) == 0):
        t, y = [], []  # an event has ended the run before the first of the times
    steps = t if times is None else None
    return Result(
        message=_message(notes.status),
        success=notes.status >= 0,
        status=notes.status,
        t=t,
        y=y,
        sol=_DenseOutput(problem, notes, answer, steps) if dense_output else None,
        t_events=t_events,
        y_events=y_events,
        nfev=notes.counts[0],
        njev=notes.counts[1],
        nlu=notes.counts[2],
    )


def _require_kept_states(slope: Any, times: Any, states: Any, control: Control) -> None:
    """SciPy hands the function its own state, and goes on from whatever is left there."""
    for t, state in zip(constant(times), constant(states)):
        left = state.copy()
        slope(t, left)
        if np.any(np.abs(left - state) > 10.0 * (control.atol + control.rtol * np.abs(state))):
            raise UnsupportedError(
                "cannot follow a right-hand side that changes the state of `solve_ivp` in place",
                "Have it work on a copy.",
            )


def _message(status: Any) -> str:
    if status == paths.FINISHED:
        return "The solver successfully reached the end of the integration interval."
    if status == paths.STOPPED:
        return "A termination event occurred."
    return "Required step size is less than spacing between numbers."


class _Piece(integrate.DenseOutput):  # type: ignore[misc]
    """One step of a solution that has left the compiled function."""

    def __init__(self, start: float, length: float, coefficients: Any) -> None:
        super().__init__(start, start + length)
        self._length, self._coefficients = length, coefficients

    def _call_impl(self, t: Any) -> Any:
        return np.polynomial.polynomial.polyval((t - self.t_old) / self._length, self._coefficients)


def _real_solution(ts: Any, pieces: Any, is_complex: bool) -> Any:
    starts, lengths, polynomials = pieces
    polynomials = as_complex(polynomials) if is_complex else polynomials
    return integrate.OdeSolution(ts, list(map(_Piece, starts, lengths, polynomials)))


@registry.stands_for(integrate.OdeSolution)
class _DenseOutput:
    """Stands for an `OdeSolution`. The derivative of each call goes through the whole solve."""

    def __init__(self, problem: Problem, notes: Notes, answer: Any, steps: Any) -> None:
        """`steps` is the result's `t`, if SciPy's object would hold that very array."""
        self._problem, self._notes = problem, notes
        self._steps, self._steps_as_made = steps, None if steps is None else steps.copy()
        end = problem.end if notes.status == paths.FINISHED else notes.reached
        if problem.events is not None and notes.status == paths.STOPPED:
            end = answer[2][-1]
        self.t_min, self.t_max = min(problem.start, end), max(problem.start, end)
        self.ts = np.concatenate(([problem.start], notes.pieces[0][1:], [end]))
        self.n_segments = len(notes.pieces[0])

    def __reduce__(self) -> Any:
        return _real_solution, (self.ts, self._notes.pieces, self._problem.control.is_complex)

    def __call__(self, t: Any) -> Any:
        if np.ndim(t) > 1:
            raise ValueError("`t` must be a float or a 1-D array.")
        if self._steps is not None and np.any(self._steps != self._steps_as_made):
            raise UnsupportedError(
                "cannot follow a dense output after a write to the `t` that it shares",
                "Change a copy of `t`.",
            )
        control = self._problem.control
        problem = Problem(*self._problem[:5], real_vector(t), None, control, False, None)
        (states,), _ = solved(
            "solve_ivp", _interpolate, _interpolation_model, (problem, self._notes)
        )
        states = as_complex(states) if control.is_complex else states
        return states.T if np.ndim(t) else states[0]


def _interpolate(request: Any) -> Any:
    problem, notes = request
    (starts, lengths, polynomials), times = notes.pieces, problem.times
    sign = np.sign(lengths[0])
    places = np.maximum(np.searchsorted(sign * starts, sign * times) - 1, 0)
    states = np.zeros((len(times), len(problem.y0)))
    for j in range(len(times)):
        k = places[j]
        states[j] = paths.evaluate(polynomials[k], (times[j] - starts[k]) / lengths[k])
    return (states,), (), notes.status != paths.FAILED


def _interpolation_model(request: Any, answer: Any, _: Any, order: int, moves: Any) -> Any:
    fixed, notes = request
    ranks = np.argsort(np.sign(notes.pieces[1][0]) * fixed.times)
    places = np.argsort(ranks)
    states_at = paths.model_at(fixed, notes, order, moves, fixed.times[ranks], None)
    return lambda moved: (states_at(moved[0], moved[0].times[ranks])[0][places],)


@solver(integrate.odeint)
def odeint(
    func: Any,
    y0: Any,
    t: Any,
    args: Any = (),
    Dfun: Any = None,
    col_deriv: Any = 0,
    full_output: Any = 0,
    ml: Any = None,
    mu: Any = None,
    rtol: Any = None,
    atol: Any = None,
    tcrit: Any = None,
    h0: Any = 0.0,
    hmax: Any = 0.0,
    hmin: Any = 0.0,
    ixpr: Any = 0,
    mxstep: Any = 0,
    mxhnil: Any = 0,
    mxordn: Any = 12,
    mxords: Any = 5,
    printmessg: Any = 0,
    tfirst: Any = False,
) -> Any:
    refuse_options(
        "odeint",
        hmin=hmin != 0,
        ixpr=ixpr,
        mxordn=mxordn != 12,
        mxords=mxords != 5,
        printmessg=printmessg,
    )
    if not isinstance(args, tuple) or np.ndim(t) != 1:
        refuse("`odeint` needs a tuple as `args`, and a vector of times")
    if np.ndim(y0) > 1:
        raise ValueError("Initial condition y0 must be one-dimensional.")
    start, times = real_vector(with_known_length(np.atleast_1d(y0))), real_vector(t)
    if np.any(times[1:] < times[:-1]) and np.any(times[1:] > times[:-1]):
        raise ValueError(
            "The values in t must be monotonically increasing or monotonically decreasing; "
            "repeated values are allowed."
        )

    def slope(time: Any, y: Any) -> Any:
        given = np.asarray(func(time, y, *args) if tfirst else func(y, time, *args))
        if given.ndim > 1 or given.size != len(y):
            raise RuntimeError("The size of the array returned by func does not match that of y0.")
        rates = np.zeros_like(y)
        rates[:] = given
        return rates

    relative, absolute = [_ODEINT_TOLERANCE if each is None else each for each in (rtol, atol)]
    sizes = _fixed(abs(h0)), _fixed(np.inf if hmax == 0 else hmax)
    stops = None if tcrit is None else constant(real_vector(tcrit))
    relative, absolute = _tolerances(relative, absolute, len(start), False)
    method, confirm = _optimistic("LSODA")
    control = Control(method, relative, absolute, *sizes, stops, False, max(len(start), 1))
    staged = stage(slope, times[0], start, copies_result=True)
    most = mxstep if mxstep > 0 else 1_000_000
    functions = staged, paths.staged_jacobian(staged, method, times[0], start)
    problem = Problem(*functions, times[0], times[-1], start, times, None, control, False, most)
    (_, found), notes = solved("odeint", paths.solve, paths.model, problem)
    states = np.zeros((len(times), len(start)))
    states[: len(found)] = found
    if confirm is not None:
        confirm(notes.status != paths.FAILED)
    elif notes.status == paths.FAILED:
        advice = " Run with full_output = 1 to get quantitative information."
        warnings.warn(_ODEINT_FAILURE + advice, integrate.ODEintWarning, stacklevel=2)
    if not full_output:
        return states
    y0, t = np.array(y0), np.array(t)  # opaque code might change a list
    given = func, y0, t, args, Dfun, col_deriv, 1, ml, mu, rtol, atol, tcrit, h0, hmax
    return states, _Report(notes.status, given, {"mxstep": mxstep, "tfirst": tfirst})


@registry.stands_for(dict)
class _Report:
    """The dictionary of `odeint`. All but its message is about LSODA's steps, so SciPy runs."""

    def __init__(self, status: Any, args: Any, kwargs: Any) -> None:
        self._status, self._args, self._kwargs = status, args, kwargs
        self._written: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        if key in self._written:
            return self._written[key]
        if key == "message":
            return _ODEINT_FAILURE if self._status == paths.FAILED else "Integration successful."
        return self._by_scipy()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._written[key] = value

    def __contains__(self, key: str) -> bool:
        return key in self._written or key in self._by_scipy()

    def _by_scipy(self) -> Any:
        return left_to_scipy(integrate.odeint, self._args, self._kwargs, "the report")[1]

    def __getattr__(self, name: str) -> Any:
        if name == "update":
            return self._written.update
        if not self._written:
            return getattr(self._by_scipy(), name)
        maker, parts = self.__reduce__()
        return getattr(real_object(maker, parts, {}), name)

    def __reduce__(self) -> Any:
        return operator.or_, (self._by_scipy(), self._written)
