"""Bottleneck, which packages call in place of NumPy where it is installed."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from srcad.library.tools import implements
from srcad.library.tools.interpreter import lifting, registry

_REDUCTIONS = "nansum nanmean nanmin nanmax median nanmedian nanargmin nanargmax".split()
_MOVING = "sum mean min max median std var".split()


def _reduction(function: Any) -> Any:
    def reduce(a: Any, axis: Any = None) -> Any:
        result = function(np.asarray(a), axis)
        return result if result.ndim else result.item()

    return reduce


def _spread(function: Any) -> Any:
    def reduce(a: Any, axis: Any = None, ddof: Any = 0) -> Any:
        result = function(np.asarray(a), axis, ddof=ddof)
        return result if result.ndim else result.item()

    return reduce


def _sum_of_squares(a: Any, axis: Any) -> Any:
    return np.sum(a * a, axis)


def _moving(function: Any) -> Any:
    def move(a: Any, window: Any, min_count: Any = None, axis: Any = -1, **ddof: Any) -> Any:
        a = np.moveaxis(np.asarray(a), axis, -1)
        needed = window if min_count is None else min_count
        if not 1 <= needed <= window <= a.shape[-1]:
            raise ValueError("`min_count` must lie between 1 and `window`, and that within `a`")
        places = np.arange(a.shape[-1])[:, None] - np.arange(window)
        windows = np.where(places >= 0, a[..., places], np.nan)
        is_full = np.sum(~np.isnan(windows), -1) >= needed
        return np.moveaxis(np.where(is_full, function(windows, -1, **ddof), np.nan), -1, axis)

    return move


def _load_for(value: object) -> None:
    if _is_unloaded and lifting.package_of(value) == "bottleneck":
        _is_unloaded.clear()
        bottleneck: Any = sys.modules["bottleneck"]
        for name in _REDUCTIONS:
            implements(getattr(bottleneck, name))(_reduction(getattr(np, name)))
        for name in _MOVING:
            implements(getattr(bottleneck, f"move_{name}"))(_moving(getattr(np, f"nan{name}")))
        implements(bottleneck.nanstd)(_spread(np.nanstd))
        implements(bottleneck.nanvar)(_spread(np.nanvar))
        implements(bottleneck.ss)(_reduction(_sum_of_squares))


_is_unloaded = [True]
registry.LOADERS.append(_load_for)
