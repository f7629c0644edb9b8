"""Statistics over groups, and functions that are applied to each entry."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy

from srcad.library.pandas import labels
from srcad.library.pandas.arithmetic import declare
from srcad.library.pandas.carriers import (
    by_pandas,
    carrier_of,
    entries,
    gathered,
    holds_numbers,
    is_float,
    is_made_by,
    is_moving,
    is_plain,
    labelled_by,
    marked,
    rank,
    with_checked_derivative,
    with_derivative,
    with_labels,
)
from srcad.library.pandas.windows import statistic
from srcad.library.tools import host, method, refuse

_TOTALS = ("sum", "mean", "std", "var", "min", "max", "median")


def groupby(table: Any, *args: Any, **options: Any) -> Any:
    groups = by_pandas(labels.call_method, (table, "groupby", *args), options)
    if not is_moving(table):
        return groups
    # Groups by periods of time keep a sorted copy of the table.
    values = gathered(entries(table), table, 0, by_pandas(getattr, (groups, "obj")), 0)
    keys = args[0] if args else options.get("by")
    if rank(table) == 2:
        places = host(labels.key_columns, (groups, table), like=((None,), np.intp))
        groups = labelled_by(groups, values[:, places])
    return marked(labelled_by(groups, keys), values)


def _grouped_table(groups: Any) -> Any:
    return with_derivative(by_pandas(getattr, (groups, "obj")), carrier_of(groups))


@method(DataFrameGroupBy, "__getitem__")
def columns(groups: Any, key: Any) -> Any:
    chosen = by_pandas(operator.getitem, (groups, key))
    if not is_moving(groups):
        return chosen
    table = _grouped_table(groups)
    return marked(chosen, entries(table[key] if isinstance(chosen, SeriesGroupBy) else table))


def _totals(groups: Any, name: str, result: Any, is_spread: bool, ddof: Any = 1) -> Any:
    if is_made_by(labels.regrouped, groups) and isinstance(groups, DataFrameGroupBy):
        refuse("cannot tell which columns pandas sees in groups of a table that has changed since")
    table = _grouped_table(groups)
    values = entries(table)
    if rank(result) != rank(table):
        return result
    if rank(table) == 2:
        values = gathered(values, table, 1, result, 1)
    ids = host(labels.group_numbers, (groups,), like=((None,), np.intp))
    if name in ("sum", "mean"):
        found = _sums_or_means(name, values, ids)
    else:
        members = host(labels.group_members, (groups,), like=((None, None), np.intp))
        found = statistic(name, values, members, ddof)
    if is_spread:
        padded = np.concatenate([found, np.full((1, *found.shape[1:]), np.nan)])
        found = gathered(padded[ids], table, 0, result, 0)
    elif rank(result) == 2:
        is_key = host(labels.shown_keys, (groups, result), like=((None,), bool))
        found = with_labels(found, result, is_key)
    return (with_derivative if name in ("sum", "mean") else with_checked_derivative)(result, found)


def _sums_or_means(name: str, values: Any, ids: Any) -> Any:
    is_there = ~np.isnan(values)
    # The last row gathers the entries that are in no group.
    sums = np.zeros((np.max(ids) + 2, *values.shape[1:]))
    counts = np.zeros(sums.shape)
    np.add.at(sums, ids, np.where(is_there, values, 0.0))
    np.add.at(counts, ids, is_there * 1.0)
    totals = sums / np.maximum(counts, 1.0) if name == "mean" else sums
    return totals[:-1]


def _declare_total(cls: type, name: str) -> None:
    @method(cls, name)
    def total(groups: Any, *args: Any, **options: Any) -> Any:
        result = by_pandas(labels.call_method, (groups, name, *args), options)
        ddof = args[0] if args else options.get("ddof", 1)
        return _totals(groups, name, result, False, ddof) if is_moving(groups) else result


def transform(groups: Any, func: Any) -> Any:
    result = by_pandas(labels.call_method, (groups, "transform", func))
    is_total = isinstance(func, str) and func in _TOTALS
    return _totals(groups, func, result, True) if is_total and is_moving(groups) else result


def _declare_mapping(name: str) -> None:
    @method(pd.Series, name)
    def each_entry(series: Any, func: Any, *args: Any, **options: Any) -> Any:
        is_simple = callable(func) and not args and not options
        if not (is_simple and is_moving(series, func) and holds_numbers(series)):
            return by_pandas(labels.call_method, (series, name, func, *args), options)
        results = np.array([func(entry.item()) for entry in entries(series)])
        if is_plain(results) and results.ndim != 1:
            refuse(f"cannot differentiate `{name}` with a function that gives several numbers")
        table = by_pandas(labels.relabelled, (results, series))
        return with_derivative(table, results) if is_float(results) else table


declare("groupby", groupby)
_declare_mapping("apply")
_declare_mapping("map")
for _cls in (SeriesGroupBy, DataFrameGroupBy):
    method(_cls)(transform)
    for _name in _TOTALS:
        _declare_total(_cls, _name)
