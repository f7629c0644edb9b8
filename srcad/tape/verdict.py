"""Deciding whether a gradient is right, without mistaking rounding for a fault."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from srcad.errors import CheckError, UnsupportedError
from srcad.tape.differences import Differences
from srcad.tape.recording import TapeError
from srcad.tape.replay import Replay, Trace

# Elements much smaller than the largest of their array are judged against this share of it.
FLOOR = 1e-3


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
    epsilon = max(float(np.finfo(np.asarray(x).dtype).eps) for x in replay.point)
    claims = [np.asarray(leaf, dtype=float) for leaf in gradient]
    with np.errstate(all="ignore"):
        try:
            return _judge_by_tape(replay, claims, rtol)
        except TapeError as error:
            reason = str(error)
        _require_repeatable(replay)
        tolerance = _default_tolerance(epsilon) if rtol is None else rtol
        return Report("differences", _judge_by_differences(replay, claims, tolerance), reason)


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
        point = [x * factor if np.ndim(x) else _scaled_scalar(x, factor) for x in replay.point]
        changes = map(np.subtract, _trace(replay, point).gradient, trace.gradient)
        noise = [max(old, 8 * _largest(change)) for old, change in zip(noise, changes)]
    return noise


def _scaled_scalar(x: Any, factor: float) -> Any:
    return np.asarray(x * factor) if isinstance(x, np.ndarray) else x * factor


def _judge_by_differences(replay: Replay, claims: Sequence[Any], rtol: float) -> float:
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
            raise _mismatch(replay, leaf, positions[0], claim, expected, "differences give")
    return largest


def _require_repeatable(replay: Replay) -> None:
    first, second = replay.value(replay.point), replay.value(replay.point)
    if not math.isclose(first, second, rel_tol=1e-12) and not math.isnan(first + second):
        raise UnsupportedError(
            f"cannot check a function that gives {first} and then {second} for the same arguments",
            "Seed its random generator, or pass the generator as an argument.",
        )


def _mismatch(
    replay: Replay, leaf: int, position: int, claim: float, expected: float, witness: str
) -> CheckError:
    name = replay.names[leaf]
    index = ", ".join(map(str, np.unravel_index(position, np.shape(replay.point[leaf]))))
    element = f"{name}[{index}]" if index else name
    return CheckError(
        f"the gradient with respect to `{name}` is wrong at `{element}`: "
        f"the compiled gradient is {claim:.12g}, but {witness} {expected:.12g}\n"
        "If the function uses a custom rule, suspect that rule. Otherwise, report this as a bug."
    )
