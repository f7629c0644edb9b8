"""`scipy.stats`: correlation, and the straight line of best fit."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special, stats

from srcad.library.numpy.core import choose_where
from srcad.library.numpy.inspection import inexact
from srcad.library.numpy.statistics import within_rounding
from srcad.library.scipy.standins import made_from, real_object
from srcad.library.tools import UnsupportedError, implements, refuse
from srcad.library.tools.interpreter import registry


class Result:
    """Unpacks as its `fields` do. What it lacks comes from SciPy's own result."""

    def __init__(self, call: Any, fields: dict[str, Any], **others: Any) -> None:
        self._call, self._values = call, tuple(fields.values())
        self._named = {**fields, **others}

    def __getattr__(self, name: str) -> Any:
        if name in self._named:
            return self._named[name]
        return getattr(real_object(*self._call), name)

    def __iter__(self) -> Any:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, key: Any) -> Any:
        return self._values[key]

    def __add__(self, other: Any) -> Any:
        return self._values + other

    def __radd__(self, other: Any) -> Any:
        return other + self._values

    def __eq__(self, other: Any) -> Any:
        return self._values == (tuple(other) if isinstance(other, Result) else other)

    def __reduce__(self) -> Any:
        return made_from, self._call


@registry.stands_for(type(stats.pearsonr([0.0, 1.0], [0.0, 1.0])))
class _Correlation(Result):
    pass


@registry.stands_for(type(stats.linregress([0.0, 1.0], [0.0, 1.0])))
class _Line(Result):
    def _asdict(self) -> Any:
        return dict(self._named)


def _p_value(r: Any, count: Any, alternative: str) -> Any:
    """Without correlation, `(1 + r) / 2` has a symmetric beta distribution."""
    if alternative not in ("two-sided", "less", "greater"):
        refuse("`alternative` must be 'two-sided', 'less' or 'greater'")
    shape = max(0.5 * count - 1.0, 0.5)
    if alternative == "two-sided":
        return 2.0 * special.betainc(shape, shape, 0.5 - 0.5 * np.abs(r))
    return special.betainc(shape, shape, 0.5 + 0.5 * (r if alternative == "less" else -r))


def _unit_deviations(x: Any, axis: Any) -> Any:
    centred = x - np.mean(x, axis=axis, keepdims=True)
    is_flat = np.max(x, axis=axis, keepdims=True) == np.min(x, axis=axis, keepdims=True)
    scaled = centred / np.max(np.abs(centred), axis=axis, keepdims=True)
    return np.where(is_flat, np.nan, scaled / np.linalg.norm(scaled, axis=axis, keepdims=True))


@implements(stats.pearsonr)
def pearsonr(x: Any, y: Any, *, alternative: str = "two-sided", axis: Any = 0) -> Any:
    a, b = inexact(x), inexact(y)
    if axis is None or a.ndim != b.ndim or not a.ndim or "c" in (a.dtype.kind, b.dtype.kind):
        refuse("cannot differentiate `pearsonr` except along one axis of real arrays of one rank")
    count = a.shape[axis]
    if count != b.shape[axis]:
        raise ValueError("`x` and `y` must have the same length along `axis`.")
    if count < 2:
        raise ValueError("`x` and `y` must have length at least 2.")
    r = np.sum(_unit_deviations(a, axis) * _unit_deviations(b, axis), axis=axis)
    r = choose_where(count == 2, np.rint(r), within_rounding(r, -1, 1))
    p = choose_where(count == 2, 1 + 0 * r, _p_value(r, count, alternative)).astype(r.dtype)
    call = stats.pearsonr, (np.array(x), np.array(y)), {"alternative": alternative, "axis": axis}
    return _Correlation(call, {"statistic": r, "pvalue": p}, correlation=r)


@implements(stats.linregress)
def linregress(x: Any, y: Any, alternative: str = "two-sided") -> Any:
    a, b = inexact(x), inexact(y)
    if a.ndim != 1 or b.ndim != 1 or a.dtype != np.float64 or b.dtype != np.float64:
        refuse("cannot differentiate `linregress` except for two vectors in double precision")
    count = len(a)
    if count != len(b) and 1 in (count, len(b)):
        raise UnsupportedError("cannot follow `linregress` of vectors that it must broadcast")
    if count != len(b):
        raise ValueError("Array shapes are incompatible for broadcasting.")
    if count > 1 and np.max(a) == np.min(a):
        raise ValueError("Cannot calculate a linear regression if all x values are identical")
    u, v = a - np.mean(a), b - np.mean(b)
    xx, xy, yy = np.mean(u * u), np.mean(u * v), np.mean(v * v)
    slope, r = xy / xx, within_rounding(xy / np.sqrt(xx * yy), -1, 1)
    is_exact = count == 2
    misfit = np.linalg.norm(v - slope * u) / np.sqrt(xx * count * max(count - 2, 1))
    error = choose_where(is_exact, 0.0, misfit + 0.0 * r)
    fields = {
        "slope": slope,
        "intercept": np.mean(b) - slope * np.mean(a),
        "rvalue": r,
        "pvalue": choose_where(is_exact, 1.0 * (yy == 0), _p_value(r, count, alternative)),
        "stderr": error,
    }
    call = stats.linregress, (a.copy(), b.copy()), {"alternative": alternative}
    return _Line(call, fields, intercept_stderr=error * np.sqrt(xx + np.mean(a) ** 2))
