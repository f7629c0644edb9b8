"""What SciPy's solvers have in common: how they are declared, and what they return."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from srcad.library import transformations
from srcad.library.python.numbers import constant
from srcad.library.tools import UnsupportedError, intrinsic, portable, refuse
from srcad.library.tools.interpreter import (
    F,
    callbacks,
    differentiate_forwards,
    flow,
    registry,
    trace,
)
from srcad.library.tools.ir import Effect, builder, ops
from srcad.library.tools.semantics import attributes, calls, iteration
from srcad.library.tools.solvers import captured_by, capturing, stage_quietly, writes_argument

EPSILON = float(np.finfo(np.float64).eps)


def solver(target: Callable[..., Any]) -> Callable[[F], F]:
    """Like `implements`. If it refuses, SciPy gets the call along with the user's own function."""

    def declare(implementation: F) -> F:
        signature = inspect.signature(implementation)

        def compiled(args: Any, kwargs: Any) -> Any:
            try:
                signature.bind(*args, **kwargs)
            except TypeError as error:
                reason = f"cannot differentiate `{target.__name__}` with these arguments: {error}"
                raise UnsupportedError(reason, "", builder.cursor.position) from None
            outer, trace.owes_effects = trace.owes_effects, False
            try:
                heap = dict(trace.heap)
                result = calls.call(implementation, args, kwargs)
                if trace.owes_effects:
                    _solve_for_effects(target, args, kwargs, heap)
            finally:
                trace.owes_effects = outer
            return result

        def call(*args: Any, **kwargs: Any) -> Any:
            result, refusal = flow.attempt(lambda: compiled(args, kwargs), UnsupportedError)
            if refusal is None:
                return result
            assert isinstance(refusal, UnsupportedError)
            result, worse = flow.attempt(
                lambda: callbacks.call_back(target, args, kwargs, refusal), UnsupportedError
            )
            if worse is not None:
                raise refusal
            return result

        intrinsic(target)(call)
        return implementation

    return declare


def _solve_for_effects(target: Any, args: Any, kwargs: Any, heap: Any) -> None:
    """SciPy's own solve, with the objects as `heap` has them, so that it prints and counts."""
    after, trace.heap = trace.heap, heap
    rebuilt: list[Any] = []
    given = callbacks.passed((tuple(args), tuple(kwargs.items())), rebuilt)
    trace.heap = after
    if any(ref.origin for ref in rebuilt):
        refuse("a solver's function changes an object that has been changed before the solve")
    bundle = ops.stop_gradient(ops.callback(tuple, [given]).result)
    trace.examples[bundle] = ()
    callbacks.call_back(_call_with, [target, bundle], {}, effect=Effect.OPAQUE)


@portable
def _call_with(function: Any, bundle: Any) -> None:
    function(*bundle[0], **dict(bundle[1]))


@intrinsic()
def left_to_scipy(target: Any, args: Any, kwargs: Any, what: str) -> Any:
    """SciPy's own result, for a part `what` of it through which no derivative may pass."""
    target = callbacks.real_object(target)
    reason = f"cannot differentiate {what} of `{target.__name__}`"
    refusal = UnsupportedError(reason, "Pass it to `srcad.stop_gradient`.", builder.cursor.position)
    named = attributes.dict_entries(kwargs)
    return callbacks.typed(callbacks.call_back(target, iteration.unpack(args), named, refusal))


@registry.stands_for(optimize.OptimizeResult)
class Result:
    """Stands for an `OptimizeResult`: its fields are attributes, and items too."""

    def __init__(self, **fields: Any) -> None:
        self._fields = fields

    def __getattr__(self, name: str) -> Any:
        if name in ("keys", "values", "items", "copy", "update", "pop", "setdefault"):
            return getattr(self._fields, name)
        if name not in self._fields:
            raise AttributeError(name)
        return self._fields[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("_fields", "_search", "_solution", "_later"):
            object.__setattr__(self, name, value)
        else:
            self._fields[name] = value

    def __reduce__(self) -> Any:
        return optimize.OptimizeResult, (self._fields,)

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return getattr(self, name)

    def __setitem__(self, name: str, value: Any) -> None:
        self._fields[name] = value

    def __delitem__(self, name: str) -> None:
        self.pop(name)

    __delattr__ = __delitem__

    def __copy__(self) -> Any:
        return Result(**self._fields)

    def get(self, name: str, default: Any = None) -> Any:
        return getattr(self, name, default)

    def __contains__(self, name: str) -> bool:
        return hasattr(self, name)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self.keys())

    def __iter__(self) -> Any:
        return iter(self.keys())


@intrinsic()
def is_in_solver() -> bool:
    return trace.owes_effects is not None


def refuse_options(name: str, **options: Any) -> None:
    """Each option is true if it was given."""
    for option, is_given in options.items():
        if is_given:
            refuse(f"cannot differentiate `{name}` with the option `{option}`", "Leave it out.")


def as_arguments(args: Any) -> Any:
    return args if isinstance(args, tuple) else (args,)


def part_of(function: Any, place: int) -> Any:
    """One of the results of a function that gives its derivatives too."""
    return lambda *args: function(*args)[place]


def left_by(function: Any, staged: Any, x: Any) -> Any:
    """What the original of `staged` leaves in its argument. MINPACK goes on from there."""
    if not writes_argument(staged):
        return x

    def call(given: Any) -> Any:
        function(given)
        return given

    return constant(stage_quietly(call, x)(x))


def require_kept(function: Any, staged: Any, x: Any) -> None:
    if writes_argument(staged) and np.any(left_by(function, staged, x) != x):
        raise UnsupportedError(
            "cannot follow a function that changes a solver's unknowns in place at the solution",
            "Have it work on a copy.",
        )


def real_vector(values: Any) -> Any:
    if np.iscomplexobj(values):
        refuse("this solver is differentiated only for real values")
    return np.array(values, np.float64).reshape(-1)


def real_number(value: Any) -> Any:
    if np.ndim(value) == 0 and not np.iscomplexobj(value):
        return np.float64(value)
    vector = real_vector(value)
    if len(vector) != 1:
        raise ValueError("The user-provided function must return a scalar value.")
    return vector[0]


def as_real(z: Any) -> Any:
    """Real and imaginary parts in turn, along the last axis."""
    return np.stack((z.real, z.imag), axis=-1).reshape((*z.shape[:-1], 2 * z.shape[-1]))


def as_complex(x: Any) -> Any:
    return x[..., 0::2] + 1j * x[..., 1::2]


def frozen(function: Any) -> Any:
    """A staged function, with no derivative in what it captures."""
    return capturing(function, tuple([constant(value) for value in captured_by(function)]))


def jacobian(function: Any, x: Any) -> Any:
    return transformations.jacobian(function, 0, "forward", False, False, x)


def tangent(function: Any, x: Any, direction: Any) -> Any:
    return differentiate_forwards(function, (x,), (direction,))[1]


def uneven(shape: Any, offset: Any = 0) -> Any:
    """Weights near 1, too irregular to cancel in any sum that a problem's structure makes."""
    places = np.arange(offset + 1, offset + 1 + int(np.prod(shape)))
    return (0.5 + places * 0.6180339887498949 % 1.0).reshape(shape)[()]


def probe_direction(value: Any, offset: Any = 0) -> Any:
    return uneven(np.shape(value), offset) * np.maximum(np.abs(value), 1.0)


def probed(function: Any, order: int, moves: Any) -> Any:
    """A staged `function(t, y)`, followed by its derivatives along one direction in all that moves.

    Each order doubles both `y` and the result: the second half is the tangent of the first. A step
    that integrates these well is good for the derivatives in any direction. There may be no `y`.
    """
    captured = captured_by(function)
    directions = tuple(
        [probe_direction(v, 7 * k + 3) if moves(v) else None for k, v in enumerate(captured)]
    )

    def doubled(values: Any, t: Any, y: Any, depth: int) -> Any:
        if depth == 0:
            return capturing(function, values)(*((t,) if y is None else (t, y)))
        state, moved = (None, None) if y is None else (y[: len(y) // 2], y[len(y) // 2 :])
        value, slope = differentiate_forwards(
            lambda values, y: doubled(values, t, y, depth - 1), (values, state), (directions, moved)
        )
        return np.concatenate((value, np.where(np.isfinite(slope), slope, 0.0)))

    return lambda t, y=None: doubled(captured, t, y, order)


def bisect(is_past: Any, before: Any, after: Any) -> Any:
    """Narrow an interval to rounding. `is_past` is false at its start, and true at its end."""
    while abs(after - before) > EPSILON * max(abs(before), abs(after), EPSILON):
        middle = 0.5 * (before + after)
        if is_past(middle):
            after = middle
        else:
            before = middle
    return before, after


def require_no_jump(sides: Any, values: Any, start: Any, end: Any) -> None:
    """`sides(x)` is from `switches`. Steps of fixed sizes would miss the motion of a jump."""
    first = sides(start)
    if first != sides(end):
        before, after = bisect(lambda x: sides(x) != first, start, end)
        margin = 16.0 * (after - before)  # at the very place, a quotient may be 0 / 0
        earlier, later = max(before - margin, start), min(after + margin, end)
        if sides(earlier) != sides(later):  # rounding may put both on one side
            before, after = earlier, later
        seen = [values(x) for x in np.array([start, before, after, end])]
        least = 1e-2 * np.abs(seen[3] - seen[0]) + 1e-11 * np.abs(seen[1])
        if np.any(np.abs(seen[2] - seen[1]) > least):
            raise UnsupportedError(
                "cannot differentiate across a jump in this solver's function or, at second order, "
                "a kink, whose place depends on what you are differentiating.\n"
                "Split the range there: with a terminal event, or with the `points` of `quad`."
            )
