"""The functions of `statistics` that work in fractions, for when a derivative is needed."""

from __future__ import annotations

import math
import statistics
from typing import Any

import numpy as np

from srcad.library.python.second_choices import if_differentiated


@if_differentiated(statistics.mean)
def mean(data: Any) -> Any:
    """A second pass makes up for the roundings, so that equal items give that very one."""
    items = list(data)
    if not items:
        raise statistics.StatisticsError("mean requires at least one data point")
    rough = sum(items) / len(items)
    if not math.isfinite(rough):
        return rough
    return rough + sum(item - rough for item in items) / len(items)


def _deviations(data: Any, centre: Any, least: int) -> Any:
    items = list(data)
    if len(items) < least:
        raise statistics.StatisticsError("too few data points")
    centre = mean(items) if centre is None else centre
    return [item - centre for item in items]


def _variance(data: Any, centre: Any, ddof: int) -> Any:
    deviations = _deviations(data, centre, ddof + 1)
    return sum(deviation * deviation for deviation in deviations) / (len(deviations) - ddof)


def _spread(data: Any, centre: Any, ddof: int) -> Any:
    deviations = _deviations(data, centre, ddof + 1)
    return float(np.linalg.norm(deviations) / np.sqrt(len(deviations) - ddof))


@if_differentiated(statistics.variance)
def variance(data: Any, xbar: Any = None) -> Any:
    return _variance(data, xbar, 1)


@if_differentiated(statistics.pvariance)
def pvariance(data: Any, mu: Any = None) -> Any:
    return _variance(data, mu, 0)


@if_differentiated(statistics.stdev)
def stdev(data: Any, xbar: Any = None) -> Any:
    return _spread(data, xbar, 1)


@if_differentiated(statistics.pstdev)
def pstdev(data: Any, mu: Any = None) -> Any:
    return _spread(data, mu, 0)
