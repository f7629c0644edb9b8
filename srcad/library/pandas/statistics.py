"""Running extremes, changes, quantiles, correlations, sorting and filling gaps."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from srcad.library.pandas import labels
from srcad.library.pandas.arithmetic import axis_number, declare, to_numpy
from srcad.library.pandas.carriers import (
    aligned,
    by_pandas,
    can_carry,
    entries,
    is_moving,
    rank,
    with_checked_derivative,
)
from srcad.library.tools import host, method
from srcad.library.tools.interpreter import borrowing


def _with_formula(name: str, formula: Any) -> None:
    """`formula` gives the entries of pandas' result, or None where it has no rule."""

    def compute(table: Any, *args: Any, **options: Any) -> Any:
        result = by_pandas(labels.call_method, (table, name, *args), options)
        if not (is_moving(table, args, options) and can_carry(result)):
            return result
        carrier = formula(table, *args, **options)
        return result if carrier is None else with_checked_derivative(result, carrier)

    declare(name, compute)


def _running(ufunc: Any) -> Any:
    def formula(table: Any, axis: Any = 0, *args: Any, **options: Any) -> Any:
        values = entries(table) * 1.0
        filler = -np.inf if ufunc is np.maximum else np.inf
        return ufunc.accumulate(np.where(np.isnan(values), filler, values), axis_number(axis))

    return formula


def _change(table: Any, periods: Any = 1, *args: Any, **options: Any) -> Any:
    if args or any(name != "fill_method" for name in options):
        return None
    return entries(table / table.shift(periods)) - 1.0


def _quantile(table: Any, q: Any = 0.5, *args: Any, **options: Any) -> Any:
    return None if args or options else np.nanquantile(entries(table), q, 0)


def _standard_error(table: Any, *args: Any, **options: Any) -> Any:
    if args or options:
        return None
    values = entries(table)
    return np.nanstd(values, 0, ddof=1) / np.sqrt(np.sum(~np.isnan(values), 0))


def _rounded(table: Any, *args: Any, **options: Any) -> Any:
    is_simple = not options and all(isinstance(arg, int) for arg in args)
    return np.round(entries(table), *args) if is_simple else None


def _association(a: Any, b: Any, is_scaled: bool) -> Any:
    """Over the first axis, of the pairs in which both are there."""
    is_pair = ~np.isnan(a) & ~np.isnan(b)
    count = np.sum(is_pair, 0)
    a, b = np.where(is_pair, a, 0.0), np.where(is_pair, b, 0.0)
    a, b = is_pair * (a - np.sum(a, 0) / count), is_pair * (b - np.sum(b, 0) / count)
    scale = np.sqrt(np.sum(a * a, 0) * np.sum(b * b, 0)) if is_scaled else count - 1
    return np.sum(a * b, 0) / scale


def _pairwise(is_scaled: bool) -> Any:
    def formula(table: Any, *args: Any, **options: Any) -> Any:
        if options or len(args) != 2 - rank(table):
            return None
        values = entries(table)
        if args:
            return _association(values, aligned(args[0], table), is_scaled)
        return _association(values[:, :, None], values[:, None, :], is_scaled)

    return formula


def _interpolated(table: Any, method: Any = "linear", **options: Any) -> Any:
    if method != "linear" or rank(table) != 1:
        return None
    values = entries(table)
    known = np.flatnonzero(~np.isnan(values))
    return np.interp(np.arange(len(values)), known, values[known])


def _ordered(name: str) -> Any:
    def formula(table: Any, *args: Any, **options: Any) -> Any:
        if axis_number(options.get("axis", 0)):
            return None
        rows = host(labels.rows_chosen, (table, name, *args), options, like=((None,), np.intp))
        return entries(table)[rows]

    return formula


@method(pd.Series, "tolist", "to_list")
def tolist(series: Any) -> Any:
    if is_moving(series):
        return to_numpy(series).tolist()
    return by_pandas(labels.call_method, (series, "tolist"))


item_of = borrowing.item_of


@method(pd.Series)
def item(series: Any) -> Any:
    if is_moving(series):
        return to_numpy(series).item()
    return by_pandas(item_of, (series,))


def aggregate(table: Any, func: Any = None, *args: Any, **options: Any) -> Any:
    if isinstance(func, str) and func != "size" and is_moving(table):
        return getattr(table, func)(*args, **options)
    return by_pandas(labels.call_method, (table, "agg", func, *args), options)


def pipe(table: Any, func: Any, *args: Any, **options: Any) -> Any:
    if isinstance(func, tuple):
        return func[0](*args, **{func[1]: table}, **options)
    return func(table, *args, **options)


_with_formula("cummax", _running(np.maximum))
_with_formula("cummin", _running(np.minimum))
_with_formula("pct_change", _change)
_with_formula("quantile", _quantile)
_with_formula("sem", _standard_error)
_with_formula("round", _rounded)
_with_formula("cov", _pairwise(is_scaled=False))
_with_formula("corr", _pairwise(is_scaled=True))
_with_formula("interpolate", _interpolated)
for _name in ("sort_values", "nlargest", "nsmallest"):
    _with_formula(_name, _ordered(_name))
declare("agg", aggregate)
declare("aggregate", aggregate)
declare("pipe", pipe)
