"""`scipy.spatial.distance`. A distance of 0 has slope 0, as a norm has."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.spatial
from scipy.spatial import distance

from srcad.library.numpy.inspection import inexact
from srcad.library.numpy.linalg import root
from srcad.library.numpy.statistics import within_rounding
from srcad.library.scipy import spatial_rotations  # noqa: F401
from srcad.library.tools import implements, refuse


def _weighted(terms: Any, w: Any) -> Any:
    if w is not None and np.any(np.asarray(w) < 0):
        raise ValueError("Input weights should be all non-negative")
    return np.sum(terms if w is None else np.multiply(w, terms), axis=-1)


def _sqeuclidean(u: Any, v: Any, w: Any = None) -> Any:
    return _weighted((u - v) * (u - v), w)


def _euclidean(u: Any, v: Any, w: Any = None) -> Any:
    return root(_sqeuclidean(u, v, w))


def _cityblock(u: Any, v: Any, w: Any = None) -> Any:
    return _weighted(np.abs(u - v), w)


def _chebyshev(u: Any, v: Any) -> Any:
    return np.max(np.abs(u - v), axis=-1)


def _minkowski(u: Any, v: Any, p: Any = 2) -> Any:
    if p <= 0:
        raise ValueError("p must be greater than 0")
    return np.linalg.norm(u - v, p, axis=-1)


def _dot(u: Any, v: Any) -> Any:
    return np.sum(u * v, axis=-1, dtype=np.result_type(u, v))


def _cosine(u: Any, v: Any) -> Any:
    gap = 1.0 - _dot(u, v) / (np.sqrt(inexact(_dot(u, u))) * np.sqrt(inexact(_dot(v, v))))
    return within_rounding(gap, 0.0, 2.0)


def _correlation(u: Any, v: Any) -> Any:
    return _cosine(u - np.mean(u, axis=-1, keepdims=True), v - np.mean(v, axis=-1, keepdims=True))


def _seuclidean(u: Any, v: Any, V: Any) -> Any:
    return root(np.sum((u - v) ** 2 / V, axis=-1))


def _mahalanobis(u: Any, v: Any, VI: Any) -> Any:
    return root(np.sum(((u - v) @ np.asarray(VI)) * (u - v), axis=-1))


def _braycurtis(u: Any, v: Any) -> Any:
    return _cityblock(u, v) / _cityblock(u, -v)


# Each metric's formula, the options that it needs, and those that it may be given.
_METRICS: dict[str, Any] = {
    "sqeuclidean": (_sqeuclidean, (), ("w",)),
    "euclidean": (_euclidean, (), ("w",)),
    "cityblock": (_cityblock, (), ("w",)),
    "chebyshev": (_chebyshev, (), ()),
    "minkowski": (_minkowski, (), ("p",)),
    "cosine": (_cosine, (), ()),
    "correlation": (_correlation, (), ()),
    "seuclidean": (_seuclidean, ("V",), ()),
    "mahalanobis": (_mahalanobis, ("VI",), ()),
    "braycurtis": (_braycurtis, (), ()),
}


def _measure(metric: Any, u: Any, v: Any, args: Any, options: Any) -> Any:
    is_complex = any(np.iscomplexobj(part) for part in (u, v, *args, *options.values()))
    if not isinstance(metric, str) or metric not in _METRICS or is_complex:
        refuse("cannot differentiate this metric", "Write its formula out.")
    formula, needed, optional = _METRICS[metric]
    names = (*needed, *optional)
    given = {**dict(zip(names, args)), **options}
    if (
        len(args) > len(names)
        or any(k not in names for k in given)
        or any(k not in given for k in needed)
    ):
        refuse(f"cannot differentiate the metric {metric!r} with these options")
    return formula(u, v, **given)


def _declare(metric: str) -> None:
    @implements(getattr(distance, metric))
    def between(u: Any, v: Any, *args: Any, **options: Any) -> Any:
        if np.ndim(u) != 1 or np.ndim(v) != 1:
            raise ValueError("Input vector should be 1-D.")
        u, v = np.asarray(u), np.asarray(v)
        has_integers = u.dtype.kind in "biu" or v.dtype.kind in "biu"
        if metric == "cosine" and has_integers and not args and not options:
            found = _measure(metric, u, v, args, options)  # their squares may wrap around
            return np.where((found < -1e-6) | (found > 2 + 1e-6), np.clip(found, 0, 2), found)[()]
        found = _measure(metric, inexact(u), inexact(v), args, options)
        if metric == "seuclidean" and np.any(np.less_equal(args[0] if args else options["V"], 0)):
            raise ValueError("the variances must be positive")
        is_norm = metric in ("euclidean", "seuclidean", "minkowski")
        if is_norm and not np.isfinite(found) and not np.all(np.isfinite(u - v)):
            raise ValueError("array must not contain infs or NaNs")
        return found


for _metric in _METRICS:
    _declare(_metric)


def _points(x: Any) -> Any:
    if np.ndim(x) != 2:
        raise ValueError("A 2-dimensional array must be passed.")
    return np.asarray(x, np.float64)


def _between_rows(metric: Any, u: Any, v: Any, options: Any) -> Any:
    if metric == "chebyshev" and not options:  # SciPy's loop passes over NaN
        return np.max(np.where(np.isnan(u - v), 0.0, np.abs(u - v)), axis=-1)
    return _measure(metric, u, v, (), options)


@implements(distance.cdist)
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", **options: Any) -> Any:
    a, b = _points(XA), _points(XB)
    if a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must have the same number of columns")
    return _between_rows(metric, a[:, None, :], b[None, :, :], options)


@implements(distance.pdist)
def pdist(X: Any, metric: Any = "euclidean", **options: Any) -> Any:
    points = _points(X)
    first, second = np.triu_indices(len(points), 1)
    return _between_rows(metric, points[first], points[second], options)


@implements(distance.squareform)
def squareform(X: Any, *, checks: bool = True) -> Any:
    x = np.asarray(X)
    if x.ndim == 2:
        if len(x) != x.shape[1] or (checks and (np.any(x != x.T) or np.any(np.diagonal(x) != 0))):
            raise ValueError("A distance matrix must be square and symmetric, with a zero diagonal")
        return x[np.triu_indices(len(x), 1)]
    n = max(int(np.ceil(np.sqrt(2 * x.size))), 1)
    if x.ndim != 1 or n * (n - 1) != 2 * x.size:
        raise ValueError("Incompatible vector size. It must be a binomial coefficient n choose 2")
    upper = np.zeros((n, n), x.dtype)
    upper[np.triu_indices(n, 1)] = x
    return upper + upper.T


@implements(scipy.spatial.distance_matrix)
def distance_matrix(x: Any, y: Any, p: Any = 2) -> Any:
    if np.iscomplexobj(x) or np.iscomplexobj(y):
        refuse("cannot follow the distances between complex points")
    return cdist(x, y, "minkowski", p=p)
