"""The reductions that skip NaN."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.core import is_known
from srcad.library.numpy.reductions import root
from srcad.library.numpy.results import exactly_into
from srcad.library.tools import implements


def _filled(a: Any, filler: Any) -> Any:
    a = np.asarray(a)
    return np.where(np.isnan(a), filler, a) if a.dtype.kind in "fc" else a


def _present(a: Any, where: Any) -> Any:
    return a == a if is_known(where, True) else (a == a) & where


def _as_if(filler: Any, function: Any, plain: Any) -> None:
    @implements(function)
    def skipping(a: Any, *args: Any, **options: Any) -> Any:
        return plain(_filled(a, filler), *args, **options)


_as_if(0, np.nansum, np.sum)
_as_if(1, np.nanprod, np.prod)
_as_if(0, np.nancumsum, np.cumsum)
_as_if(1, np.nancumprod, np.cumprod)


def _extremes(filler: float, function: Any, plain: Any, finder: Any, plain_finder: Any) -> None:
    @implements(function)
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        starts_at_initial = initial is not None and isinstance(a, np.ndarray)  # as in NumPy
        a = np.asarray(a)
        found = plain(_filled(a, filler), axis, None, keepdims, initial, where)
        if not starts_at_initial and a.dtype.kind == "f":
            found = np.where(np.isnan(a).all(axis, keepdims=keepdims, where=where), np.nan, found)
        return exactly_into(out, found)

    @implements(finder)
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        if np.isnan(a).all(axis).any():
            raise ValueError("All-NaN slice encountered")
        return plain_finder(_filled(a, filler), axis, out, keepdims=keepdims)


_extremes(-np.inf, np.nanmax, np.max, np.nanargmax, np.argmax)
_extremes(np.inf, np.nanmin, np.min, np.nanargmin, np.argmin)


@implements(np.nanmean)
def nanmean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    a = np.asarray(a)
    return np.mean(a, axis, dtype, out, keepdims, where=_present(a, where))


@implements(np.nanvar)
def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    a = np.asarray(a)
    present = _present(a, where)
    spread = np.var(a, axis, dtype, None, ddof, keepdims, where=present)
    return exactly_into(out, np.where(present.sum(axis, keepdims=keepdims) > ddof, spread, np.nan))


@implements(np.nanstd)
def nanstd(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **options: Any
) -> Any:
    return exactly_into(out, root(np.nanvar(a, axis, dtype, None, *args, **options)))
