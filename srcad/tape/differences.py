"""Central differences, for functions that the tape cannot follow."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

MAX_SINGLE_ELEMENTS = 100  # larger arrays are probed along random directions
DIRECTIONS = 3
STEP_RATIO = 4


class Repeatable(Protocol):
    point: list[Any]
    names: list[str]

    def value(self, point: Sequence[Any]) -> float: ...


@dataclasses.dataclass(frozen=True)
class Slope:
    value: float
    uncertainty: float

    def distance(self, claim: float) -> float:
        """How far `claim` is outside the uncertainty, relative to the slope's size."""
        if not math.isfinite(self.uncertainty):
            return 0.0
        excess = max(abs(claim - self.value) - self.uncertainty, 0.0)
        return excess / max(abs(self.value), abs(claim)) if excess else 0.0


class Differences:
    """Slopes of a function along changes to one leaf of its point, computed in float64."""

    def __init__(self, replay: Repeatable, allows_kinks: bool = True) -> None:
        self._replay, self._allows_kinks = replay, allows_kinks
        self._point = [
            x.astype(float) if isinstance(x, (np.ndarray, np.generic)) else x for x in replay.point
        ]
        self._centre = replay.value(self._point)

    def probes(self, leaf: int) -> Iterator[tuple[Any, Any]]:
        """The flat positions to move together, and by how much each."""
        size = np.size(self._point[leaf])
        if size <= MAX_SINGLE_ELEMENTS:
            yield from ((np.array([position]), np.ones(1)) for position in range(size))
        else:
            yield from self.random_probes(leaf)

    def random_probes(self, leaf: int) -> Iterator[tuple[Any, Any]]:
        size = np.size(self._point[leaf])
        generator = np.random.default_rng(0)
        for _ in range(DIRECTIONS):
            signs = generator.choice([-1.0, 1.0], size)
            yield np.arange(size), signs * generator.uniform(0.5, 1.0, size)

    def slope(self, leaf: int, positions: Any, weights: Any, claim: float, rtol: float) -> Slope:
        """The first estimate that confirms `claim`, or else the most certain one."""
        best = Slope(math.nan, math.inf)
        for estimate in self._estimates(leaf, positions, weights):
            if abs(claim - estimate.value) <= rtol * abs(estimate.value) != 0:
                return Slope(estimate.value, 0.0)
            # Steps that rounding swallows make any function look flat, and very certainly so.
            is_swallowed = estimate.value == 0 and math.isfinite(best.uncertainty)
            if estimate.uncertainty < best.uncertainty and not is_swallowed:
                best = estimate
        return best

    def _estimates(self, leaf: int, positions: Any, weights: Any) -> Iterator[Slope]:
        sizes = np.abs(np.ravel(self._point[leaf])[positions])
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        size = float(np.mean(sizes)) if sizes.size else 1.0
        step, last_step = 1e-2 * max(size, 1.0), 1e-8 * max(min(size, 1.0), 1e-20)
        central = bend = extrapolated = math.nan
        while step > last_step:
            above, below = (self._value(leaf, positions, s * weights) for s in (step, -step))
            finer = (above - below) / (2 * step)
            finer_bend = (above + below - 2 * self._centre) / step
            improved = finer + (finer - central) / (STEP_RATIO**2 - 1)
            # The jump in slope that is left as the step tends to zero: any slope within it is fair.
            kink = abs(finer_bend + (finer_bend - bend) / (STEP_RATIO - 1))
            rounding = np.finfo(float).eps * max(abs(above), abs(below)) / step
            doubt = abs(improved - extrapolated) if math.isfinite(extrapolated) else math.inf
            allowance = kink if self._allows_kinks else 0.0
            yield Slope(improved, 4 * doubt + allowance + 10 * float(rounding))
            central, bend, extrapolated, step = finer, finer_bend, improved, step / STEP_RATIO

    def _value(self, leaf: int, positions: Any, change: Any) -> float:
        original = self._point[leaf]
        moved = np.array(original, subok=True)
        moved.flat[positions] += change
        point: Sequence[Any] = [
            *self._point[:leaf],
            moved if isinstance(original, np.ndarray) else type(original)(moved),
            *self._point[leaf + 1 :],
        ]
        try:
            return self._replay.value(point)
        except Exception:  # the step left the function's domain
            return math.nan
