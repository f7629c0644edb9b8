"""Keeps an integrator from stepping over a pulse that another one would have met.

No error estimate sees what lies between the stages, so which pulses a method meets is luck.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.scipy.integrate_explicit import Progress
from srcad.library.tools.solvers import may_reject, stage, subroutine, switches

_SAMPLES = 16


def switches_in_time(slope: Any, t: Any, y: Any) -> Any:
    """A function of `(y, t)` that changes where the slope's formula does in time, or None."""
    sides = switches(stage(lambda y, t: slope(t, y), y, t), lambda _: False, 2)
    # It is asked about later times with the present state, which the slope might reject.
    return None if sides is None or may_reject(stage(lambda y: slope(t, y), y)) else sides


@subroutine
def _share_before_pulse(sides: Any, y: Any, t: Any, h: Any) -> Any:
    """Of a step in which the formula changes more than once, the share that ends after the first.

    Changes all along the step are those of a fine table, which the stages sample well.
    """
    previous, first, count = sides(y, t), _SAMPLES, 0
    for k in range(1, _SAMPLES + 1):
        side = sides(y, t + h * (k / _SAMPLES))
        if side != previous:
            first, count = min(first, k), count + 1
        previous = side
    return first / _SAMPLES if 2 <= count <= _SAMPLES // 2 else 1.0


def stop_in_pulse(sides: Any, progress: Progress, y: Any) -> None:
    """Shorten the next step, which starts from `y`, so that it ends within any pulse."""
    size = min(progress.size, abs(progress.end - progress.t))
    share = _share_before_pulse(sides, y, progress.t, progress.sign * size * (1.0 - 1e-9))
    if share < 1:
        progress.size = np.float64(share * size)


def keep_pace(ends: Any, passed: int, progress: Progress) -> Any:
    """Shorten the next step, so that it passes at most three of the `ends` of another run's steps.

    Those crowd around whatever that run has met. Gives the number of them that lie behind.
    """
    while passed < len(ends) and progress.sign * ends[passed] <= progress.sign * progress.t:
        passed += 1
    if passed + 2 < len(ends):
        progress.size = min(progress.size, abs(ends[passed + 2] - progress.t))
    return passed
