"""Robust and circular summaries of a sample, and its density by Gaussian kernels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special, stats

from srcad.library.numpy.statistics import within_rounding
from srcad.library.scipy.standins import Remade, real_object
from srcad.library.tools import (
    UnsupportedError,
    implements,
    is_constant,
    method,
    needs_derivative,
    refuse,
)
from srcad.library.tools.interpreter import registry

_TOPIC = "summaries"
_TURN = 2 * math.pi


def _sample(a: Any) -> Any:
    if not needs_derivative(_TOPIC) or np.asarray(a).dtype != np.float64:
        refuse("cannot differentiate this summary except of doubles")
    return np.atleast_1d(a)


def _scale(scale: Any, normal: float) -> Any:
    if isinstance(scale, str) and scale != "normal":
        refuse("cannot differentiate this summary with such a `scale`")
    return normal if isinstance(scale, str) else scale


@implements(stats.yeojohnson)
def yeojohnson(x: Any, lmbda: Any = None) -> Any:
    if lmbda is None or np.ndim(lmbda):
        refuse("cannot differentiate `yeojohnson` unless `lmbda` is a number", "Give it one.")
    values = _sample(x).reshape(np.shape(x))
    sign = np.where(values >= 0, 1.0, -1.0)
    return sign * special.boxcox1p(sign * values, np.where(values >= 0, lmbda, 2.0 - lmbda))


@implements(stats.moment)
def moment(a: Any, order: Any = 1, axis: Any = 0) -> Any:
    x = _sample(a)
    if not is_constant(order) or order < 2:
        refuse("cannot differentiate `moment` except of one fixed order above 1")
    return np.mean((x - np.mean(x, axis, keepdims=True)) ** order, axis)


@implements(stats.variation)
def variation(a: Any, axis: Any = 0, *, ddof: Any = 0) -> Any:
    x = _sample(a)
    return np.std(x, axis, ddof=ddof) / np.mean(x, axis)


@implements(stats.iqr)
def iqr(x: Any, axis: Any = None, rng: Any = (25, 75), scale: Any = 1.0) -> Any:
    low, high = np.percentile(_sample(x), (min(rng), max(rng)), axis)
    return (high - low) / _scale(scale, 1.3489795003921636)


@implements(stats.median_abs_deviation)
def median_abs_deviation(x: Any, axis: Any = 0, *, scale: Any = 1.0) -> Any:
    x = _sample(x)
    spread = np.median(np.abs(x - np.median(x, axis, keepdims=True)), axis)
    return spread / _scale(scale, 0.6744897501960817)


@implements(stats.trim_mean)
def trim_mean(a: Any, proportiontocut: Any, axis: Any = 0) -> Any:
    x = _sample(a).ravel() if axis is None else np.moveaxis(_sample(a), axis, 0)
    cut = int(proportiontocut * len(x))
    if cut > len(x) - cut:
        raise ValueError("Proportion too big.")
    if cut < 0:
        raise UnsupportedError(
            "cannot differentiate a trimmed mean that cuts off less than nothing"
        )
    if np.any(np.isnan(x)):
        refuse("cannot differentiate a trimmed mean of NaNs")
    return np.mean(np.sort(x, 0)[cut : len(x) - cut], 0)


def _resultant(samples: Any, high: Any, low: Any, axis: Any) -> Any:
    angles = _sample(samples) * (_TURN / (high - low))
    return np.mean(np.sin(angles), axis), np.mean(np.cos(angles), axis)


@implements(stats.circmean)
def circmean(samples: Any, high: Any = _TURN, low: Any = 0, axis: Any = None) -> Any:
    angle = np.arctan2(*_resultant(samples, high, low, axis))
    return (angle * ((high - low) / _TURN) - low) % (high - low) + low


@implements(stats.circstd)
def circstd(samples: Any, high: Any = _TURN, low: Any = 0, axis: Any = None) -> Any:
    length = within_rounding(np.hypot(*_resultant(samples, high, low, axis)), 0.0, 1.0)
    return np.sqrt(-2 * np.log(length)) * (high - low) / _TURN


def _log_density(kde: Any, points: Any) -> Any:
    at, rank = np.atleast_2d(np.asarray(points, np.float64)), len(kde.dataset)
    if len(at) != rank:
        if at.shape != (1, rank):
            raise ValueError("the points do not have the dimension of the dataset")
        at = at.T
    factor = kde.cho_cov
    gaps = np.linalg.solve(factor, at)[:, :, None] - np.linalg.solve(factor, kde.dataset)[:, None]
    volume = np.sum(np.log(np.diagonal(factor))) + 0.5 * rank * math.log(_TURN)
    return special.logsumexp(-0.5 * np.sum(gaps * gaps, 0), 1, kde.weights) - volume


@registry.stands_for(stats.gaussian_kde)
class _Kernels(Remade):
    _watched = ("dataset",)

    def __init__(self, dataset: Any, bandwidth: Any) -> None:
        self.dataset = np.atleast_2d(_sample(dataset))
        self.d, self.n = self.dataset.shape
        count = self.n * (self.d + 2.0) / 4.0 if bandwidth == "silverman" else float(self.n)
        is_rule = bandwidth is None or bandwidth in ("scott", "silverman")
        self.factor = count ** (-1.0 / (self.d + 4)) if is_rule else float(bandwidth)
        self.weights = np.full(self.n, 1.0 / self.n)
        self.covariance = np.atleast_2d(np.cov(self.dataset)) * self.factor**2
        self.cho_cov = np.linalg.cholesky(self.covariance)

    def logpdf(self, x: Any) -> Any:
        return _log_density(self, x)

    def evaluate(self, points: Any) -> Any:
        return np.exp(_log_density(self, points))

    __call__ = pdf = evaluate


@implements(stats.gaussian_kde)
def gaussian_kde(dataset: Any, bw_method: Any = None) -> Any:
    if callable(bw_method):
        refuse("cannot differentiate `gaussian_kde` with a function for its bandwidth")
    if not needs_derivative(_TOPIC):  # with its class known, so that a call asks again
        return real_object(stats.gaussian_kde, (dataset, bw_method), {})
    return _Kernels(dataset, bw_method).remember(stats.gaussian_kde, dataset, bw_method)


@method(stats.gaussian_kde)
def logpdf(self: Any, x: Any) -> Any:
    if not needs_derivative(_TOPIC) or type(self) is not stats.gaussian_kde:
        refuse("cannot differentiate a subclass of `gaussian_kde`")
    return _log_density(self, x)


@method(stats.gaussian_kde, "__call__", "evaluate", "pdf")
def density(self: Any, points: Any) -> Any:
    return np.exp(logpdf(self, points))
