"""Deciding whether a gradient is right, without mistaking rounding for a fault."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from srcad.errors import CheckError, UnsupportedError
from srcad.tape.differences import Differences, Repeatable
from srcad.tape.recording import TapeError
from srcad.tape.replay import Replay, Trace

# Elements much smaller than the largest of their array are judged against this share of it.
FLOOR = 1e-3
_ADVICE = "If the function uses a custom rule, suspect that rule. Otherwise, report this as a bug."


@dataclasses.dataclass(frozen=True)
class Report:
    """A passed check. `reason` says why the method is not the tape."""

    method: str
    max_error: float
    reason: str = ""

    def __str__(self) -> str:
        witness = "the tape" if self.method == "tape" else f"differences ({self.reason})"
        return f"The gradient agrees with {witness}: largest relative error {self.max_error:.1e}."


def judge(replay: Replay, gradient: Sequence[Any], rtol: float | None) -> Report:
    """Check `gradient`, which has an entry for each leaf of the replay's point."""
    claims = [np.asarray(leaf, dtype=float) for leaf in gradient]
    with np.errstate(all="ignore"):
        try:
            return _judge_by_tape(replay, claims, rtol)
        except TapeError as error:
            reason = str(error)
        except CheckError as error:
            return _judge_on_kink(replay, claims, rtol, error)
        _require_repeatable(replay)
        tolerance = _default_tolerance(_epsilon(replay)) if rtol is None else rtol
        return Report("differences", _judge_by_differences(replay, claims, tolerance), reason)


def _judge_on_kink(
    replay: Replay, claims: Sequence[Any], rtol: float | None, objection: CheckError
) -> Report:
    """The tape gives a kink its conventional slope even where the whole formula is smooth."""
    kinks: list[str] = []
    epsilon = replay.trace(replay.point, kinks).epsilon
    if not kinks:
        raise objection
    try:
        error = _judge_by_differences(replay, claims, rtol or _default_tolerance(epsilon))
    except CheckError:
        raise objection from None
    return Report("differences", error, f"the point lies on {kinks[0].splitlines()[0]}")


def judge_value(replay: Replay, claim: float, gradient: Sequence[Any], rtol: float | None) -> None:
    """Check the compiled value against the plain function's."""
    plain = replay.value(replay.point)
    gap = abs(claim - plain)
    if claim == plain or (math.isnan(claim) and math.isnan(plain)):
        return
    if math.isfinite(gap) and gap <= (rtol or _default_tolerance(_epsilon(replay))) * abs(plain):
        return
    _require_repeatable(replay)
    epsilon = _working_epsilon(replay)
    with np.errstate(all="ignore"):
        factors = [1 + k * epsilon for k in (-64, -16, -4, 4, 16, 64)]
        changes = [replay.value(_scaled(replay.point, factor)) - plain for factor in factors]
        terms = sum(_largest(np.multiply(g, x)) for g, x in zip(gradient, replay.point))
    noise = 16 * _largest(changes) + 64 * epsilon * terms
    if not (
        math.isfinite(gap) and gap <= (rtol or _default_tolerance(epsilon)) * abs(plain) + noise
    ):
        raise CheckError(
            f"the compiled value is {claim:.12g}, but the plain function gives {plain:.12g}\n"
            "Report this as a bug."
        )


def doubt(replay: Replay, gradient: Sequence[Any], rtol: float | None) -> str:
    """Why differences reject a gradient that the tape accepts; nothing if they do not."""
    differences = Differences(replay, allows_kinks=False)
    tolerance = max(rtol or 0.0, 1e-4)  # they are too coarse to be trusted with less
    with np.errstate(all="ignore"):
        for leaf, slopes in enumerate(gradient):
            if not np.size(slopes) or not np.all(np.isfinite(slopes)):
                continue
            positions, weights = next(differences.random_probes(leaf))
            terms = np.ravel(slopes) * weights
            claim = float(np.sum(terms))
            slope = differences.slope(leaf, positions, weights, claim, tolerance)
            is_small = abs(claim - slope.value) <= tolerance * np.linalg.norm(terms)
            if is_small or not slope.distance(claim) > tolerance:
                continue
            kinks: list[str] = []
            if replay.trace(replay.point, kinks).epsilon > 1e-10 and not kinks:
                continue  # single precision inside the function makes steps of its own
            causes = [f"The point lies on {kink}" for kink in dict.fromkeys(kinks)]
            return "\n".join(
                [
                    f"the gradient with respect to `{replay.names[leaf]}` agrees with the tape, "
                    f"but not with differences: along one direction it is {claim:.6g}, and they "
                    f"give {slope.value:.6g}",
                    *(causes[:5] or ["The function may have a branch or a kink close by."]),
                ]
            )
    return ""


def judge_slope(
    replay: Replay,
    claim: float,
    gradient: Sequence[Any],
    direction: Sequence[Any],
    rtol: float | None,
) -> float:
    """Check forward mode against a gradient that has passed."""
    with np.errstate(all="ignore"):
        terms = np.concatenate([np.ravel(g * d) for g, d in zip(gradient, direction)])
        expected, size = float(np.sum(terms)), float(np.sum(np.abs(terms)))
        if claim == expected or not math.isfinite(expected):
            return 0.0
        epsilon = _working_epsilon(replay)
        tolerance = rtol or _default_tolerance(epsilon)
        error = abs(claim - expected) / size if size else math.inf
        if not error <= tolerance:
            noise = _noise_of_gradient(replay, epsilon) * len(terms)
            error = abs(claim - expected) / (size + noise / tolerance) if size + noise else error
    if not error <= tolerance:
        raise CheckError(
            f"`jvp` is wrong: along a random direction it gives {claim:.12g}, but the gradient "
            f"gives {expected:.12g}\n{_ADVICE}"
        )
    return error


@dataclasses.dataclass
class _Projection:
    """A gradient along one direction. The gradient of this is the Hessian times that direction."""

    point: list[Any]
    names: list[str]
    gradient_at: Callable[[Sequence[Any]], Sequence[Any]]
    direction: Sequence[Any]

    def value(self, point: Sequence[Any]) -> float:
        return float(sum(np.sum(g * d) for g, d in zip(self.gradient_at(point), self.direction)))


def judge_curvature(
    replay: Replay,
    product: Sequence[Any],
    gradient_at: Callable[[Sequence[Any]], Sequence[Any]],
    direction: Sequence[Any],
    rtol: float | None,
) -> float:
    """Check the Hessian times `direction` against differences of the gradient."""
    projection = _Projection(replay.point, replay.names, gradient_at, direction)
    claims = [np.asarray(leaf, dtype=float) for leaf in product]
    with np.errstate(all="ignore"):
        tolerance = rtol or _default_tolerance(_working_epsilon(replay))
        return _judge_by_differences(projection, claims, tolerance, "`hvp`")


def _noise_of_gradient(replay: Replay, epsilon: float) -> float:
    try:
        return max(rounding_noise(replay, _trace(replay, replay.point)))
    except TapeError:
        return 64 * epsilon * max(1.0, abs(replay.value(replay.point)))


def _epsilon(replay: Replay) -> float:
    return max(float(np.finfo(np.asarray(x).dtype).eps) for x in replay.point)


def _working_epsilon(replay: Replay) -> float:
    """Of the least precise type that the function is known to compute in."""
    try:
        return _trace(replay, replay.point).epsilon
    except TapeError:
        return _epsilon(replay)


def _default_tolerance(epsilon: float) -> float:
    return 1e-6 if epsilon < 1e-10 else 2e-4 if epsilon < 1e-5 else 2e-2


def _trace(replay: Replay, point: Sequence[Any]) -> Trace:
    try:
        return replay.trace(point)
    except TapeError:
        raise
    except Exception as error:  # the function runs plainly, so this is the tape's shortcoming
        raise TapeError(f"on the tape it raises {type(error).__name__}: {error}") from error


def _largest(values: Any) -> float:
    return float(np.max(np.abs(values), where=np.isfinite(values), initial=0.0))


def _errors(claim: Any, expected: Any, noise: float, rtol: float) -> Any:
    """Relative errors, scaled so that a gap no larger than `noise` is within `rtol`."""
    scale = np.abs(expected) + FLOOR * _largest(expected) + np.divide(noise, max(rtol, 1e-300))
    errors = np.nan_to_num(np.abs(claim - expected) / scale, nan=np.inf, posinf=np.inf)
    return np.where((claim == expected) | np.isnan(claim) & np.isnan(expected), 0.0, errors)


def _judge_by_tape(replay: Replay, claims: Sequence[Any], rtol: float | None) -> Report:
    trace = _trace(replay, replay.point)
    if any(np.any(np.isnan(e) & ~np.isnan(c)) for c, e in zip(claims, trace.gradient)):
        raise TapeError("the tape's gradient holds NaN")
    rtol = _default_tolerance(trace.epsilon) if rtol is None else rtol
    errors = [_errors(c, e, 0.0, rtol) for c, e in zip(claims, trace.gradient)]
    if any(np.any(error > rtol) for error in errors):
        _require_repeatable(replay)
        noise = rounding_noise(replay, trace)
        errors = [_errors(*leaf, rtol) for leaf in zip(claims, trace.gradient, noise)]
    for leaf, error in enumerate(errors):
        if np.any(error > rtol):
            worst = int(np.argmax(error))
            claim, expected = claims[leaf].flat[worst], trace.gradient[leaf].flat[worst]
            # A write through an alias that the tape cannot see would make the tape the wrong one.
            slope = Differences(replay).slope(leaf, [worst], np.ones(1), claim, rtol)
            if slope.distance(claim) <= rtol < slope.distance(expected) and rtol >= 1e-7:
                raise TapeError("the tape loses part of the gradient")
            raise _mismatch(replay, leaf, worst, claim, expected, "the tape gives")
    return Report("tape", max(float(np.max(error, initial=0.0)) for error in errors))


def rounding_noise(replay: Replay, trace: Trace) -> list[float]:
    """For each leaf, how much rounding alone can change its gradient.

    This is large at a minimum, or in chaos. It is measured by scaling the point very slightly.
    """
    size = max(1.0, *map(_largest, replay.point))
    steepest = max(_largest(trace.value) / size, *map(_largest, trace.gradient))
    noise = [4 * trace.epsilon * steepest] * len(replay.point)
    for factor in (1 - 4 * trace.epsilon, 1 + 4 * trace.epsilon):
        point = _scaled(replay.point, factor)
        changes = map(np.subtract, _trace(replay, point).gradient, trace.gradient)
        noise = [max(old, 8 * _largest(change)) for old, change in zip(noise, changes)]
    return noise


def _scaled(point: Sequence[Any], factor: float) -> list[Any]:
    return [np.asanyarray(x * factor) if isinstance(x, np.ndarray) else x * factor for x in point]


def _judge_by_differences(
    replay: Repeatable, claims: Sequence[Any], rtol: float, subject: str = "gradient"
) -> float:
    differences = Differences(replay)

    def measure(leaf: int, positions: Any, weights: Any) -> tuple[float, float]:
        """The error along one direction, and the slope that was found."""
        terms = claims[leaf].ravel()[positions] * weights
        claim = float(np.sum(terms))
        slope = differences.slope(leaf, positions, weights, claim, rtol)
        if not math.isfinite(claim):
            is_smooth = slope.uncertainty <= 1e-3 * abs(slope.value)
            return (math.inf if is_smooth else 0.0), slope.value
        size = max(abs(claim), abs(slope.value))
        scale = max(size, float(np.linalg.norm(terms)), FLOOR * _largest(claims[leaf]))
        distance = slope.distance(claim)
        return (distance * size / scale if distance else 0.0), slope.value

    largest = 0.0
    for leaf in range(len(claims)):
        for positions, weights in differences.probes(leaf):
            error, slope = measure(leaf, positions, weights)
            largest = max(largest, error)
            if error <= rtol:
                continue
            while len(positions) > 1:  # halve the direction until one element is left
                halves = list(zip(np.array_split(positions, 2), np.array_split(weights, 2)))
                results = [measure(leaf, *half) for half in halves]
                worse = int(results[1][0] > results[0][0])
                (positions, weights), slope = halves[worse], results[worse][1]
            claim, expected = claims[leaf].flat[positions[0]], slope / weights[0]
            raise _mismatch(
                replay, leaf, positions[0], claim, expected, "differences give", subject
            )
    return largest


def _require_repeatable(replay: Replay) -> None:
    first, second = replay.value(replay.point), replay.value(replay.point)
    if not math.isclose(first, second, rel_tol=1e-12) and not math.isnan(first + second):
        raise UnsupportedError(
            f"cannot check a function that gives {first} and then {second} for the same arguments",
            "Seed its random generator, or pass the generator as an argument.",
        )


def _mismatch(
    replay: Repeatable,
    leaf: int,
    position: int,
    claim: float,
    expected: float,
    witness: str,
    subject: str = "gradient",
) -> CheckError:
    name = replay.names[leaf]
    index = ", ".join(map(str, np.unravel_index(position, np.shape(replay.point[leaf]))))
    element = f"{name}[{index}]" if index else name
    return CheckError(
        f"the {subject} with respect to `{name}` is wrong at `{element}`: "
        f"the compiled {subject} is {claim:.12g}, but {witness} {expected:.12g}\n" + _ADVICE
    )
