"""Statistics over windows: `rolling`, `expanding`, `resample` and `ewm`."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.pandas import labels
from srcad.library.pandas.arithmetic import declare
from srcad.library.pandas.carriers import (
    by_pandas,
    entries,
    is_moving,
    rank,
    with_checked_derivative,
)
from srcad.library.tools import host

_ORDER_STATISTICS = ("min", "max", "median")


def statistic(name: str, values: Any, members: Any, ddof: Any) -> Any:
    """One for each row of `members`, which lists rows of `values` and is padded with -1."""
    padded = np.concatenate([values * 1.0, np.full((1, *values.shape[1:]), np.nan)])
    if name in ("std", "var"):
        return getattr(np, "nan" + name)(padded[members], 1, ddof=ddof)
    return getattr(np, "nan" + name)(padded[members], 1)


def _growing(name: str, values: Any) -> Any:
    """Windows that all start at the first row need no table of their members."""
    sums = np.nancumsum(values * 1.0, 0)
    return sums if name == "sum" else sums / np.maximum(np.cumsum(~np.isnan(values), 0), 1)


def _smoothing(options: Any) -> Any:
    if options.get("alpha") is not None:
        return options["alpha"]
    if options.get("span") is not None:
        return 2.0 / (options["span"] + 1.0)
    if options.get("halflife") is not None:
        return 1.0 - np.exp(-np.log(2.0) / options["halflife"])
    return 1.0 / (1.0 + options["com"])


def _decaying(name: str, values: Any, options: Any, is_biased: Any) -> Any:
    alpha, adjusts = _smoothing(options), options.get("adjust", True)
    is_there = ~np.isnan(values)
    known = np.where(is_there, values, 0.0)
    result = np.zeros(values.shape)
    mean = spread = weight = squares = np.zeros(values.shape[1:])[()]
    for k in range(len(values)):
        decay = np.where(~is_there[k] & options.get("ignore_na", False), 1.0, 1.0 - alpha)
        added = is_there[k] * np.where(adjusts | (weight == 0), 1.0, alpha)
        weight, squares = decay * weight + added, decay * decay * squares + added * added
        share = added / np.where(weight > 0, weight, 1.0)
        step = known[k] - mean
        mean, spread = mean + share * step, (1.0 - share) * (spread + share * step * step)
        if not adjusts:
            scale = np.where(is_there[k], weight, 1.0)
            weight, squares = weight / scale, squares / (scale * scale)
        if name == "mean":
            result[k] = mean
        else:
            result[k] = spread if is_biased else spread / (1.0 - squares / (weight * weight))
    return np.sqrt(result) if name == "std" else result


class Windows:
    """Stands for what `table.rolling(...)` and its kin give. `kind` names the method."""

    def __init__(self, table: Any, kind: str, args: Any, options: Any) -> None:
        self._table, self._kind, self._args, self._options = table, kind, args, options

    def _real(self) -> Any:
        return by_pandas(labels.call_method, (self._table, self._kind, *self._args), self._options)

    def _carrier(self, name: str, options: Any) -> Any:
        values = entries(self._table)
        if self._kind == "ewm":
            named = dict(zip(("com", "span", "halflife", "alpha"), self._args)) | self._options
            return _decaying(name, values, named, options.get("bias", False))
        if self._kind == "expanding" and name in ("sum", "mean"):
            return _growing(name, values)
        asked = (self._table, self._kind, *self._args)
        members = host(labels.window_members, asked, self._options, like=((None, None), np.intp))
        return statistic(name, values, members, options.get("ddof", 1))

    def _has_rule(self, name: str) -> bool:
        if any(self._options.get(key) is not None for key in ("on", "win_type", "times", "axis")):
            return False
        if self._kind == "ewm":
            return name in ("mean", "std", "var") and len(self._args) <= 4
        return name in ("sum", "mean", "std", "var", *_ORDER_STATISTICS) and len(self._args) <= 3

    def __getattr__(self, name: str) -> Any:
        def compute(*args: Any, **options: Any) -> Any:
            asked = (self._table, self._kind, self._args, self._options, name, *args)
            result = by_pandas(labels.over_windows, asked, options)
            if args or rank(result) != rank(self._table):
                return result
            return with_checked_derivative(result, self._carrier(name, options))

        return compute if self._has_rule(name) else getattr(self._real(), name)

    def agg(self, func: Any, *args: Any, **options: Any) -> Any:
        if isinstance(func, str):
            return getattr(self, func)(*args, **options)
        return self._real().agg(func, *args, **options)

    aggregate = agg

    def __getitem__(self, key: Any) -> Any:
        if self._options.get("on") is not None:
            return self._real()[key]
        return Windows(self._table[key], self._kind, self._args, self._options)

    def __iter__(self) -> Any:
        return iter(self._real())


def _declare_windows(kind: str) -> None:
    def windows(table: Any, *args: Any, **options: Any) -> Any:
        made = Windows(table, kind, args, options)
        return made if is_moving(table, args, options) else made._real()

    declare(kind, windows)


for _kind in ("rolling", "expanding", "resample", "ewm"):
    _declare_windows(_kind)
