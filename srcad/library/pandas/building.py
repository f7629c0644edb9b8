"""Makes tables of differentiated values, and adds such columns to a frame."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from srcad.library.pandas import labels
from srcad.library.pandas.carriers import (
    COPIES_ON_WRITE,
    aligned,
    by_pandas,
    entries,
    gathered,
    holds_numbers,
    is_float,
    is_moving,
    is_plain,
    is_private,
    labelled_by,
    noted,
    rank,
    replace_everywhere,
    unroll_short_loops,
    with_derivative,
)
from srcad.library.pandas.writing import write
from srcad.library.tools import host, implements, method, needs_derivative


def _filled(table: Any, x: Any, axis: int) -> Any:
    return with_derivative(table, np.zeros(table.shape) + aligned(x, table, axis))


def _built(cls: Any, data: Any, args: Any, options: Any) -> Any:
    result = by_pandas(cls, (data, *args), options)
    if not is_moving(data):
        return result
    result = labelled_by(result, args[0] if args else options.get("index"))
    copies = options.get("copy")
    if isinstance(data, np.ndarray) and not (COPIES_ON_WRITE if copies is None else copies):
        return noted(labels.sharing, result, data)
    return result


@implements(pd.Series)
def series(data: Any = None, *args: Any, **options: Any) -> Any:
    result = _built(pd.Series, data, args, options)
    if not is_moving(data):
        return result
    if isinstance(data, dict) and not args and "index" not in options:
        data = list(data.values())
    return _filled(result, data, 0) if rank(data) or is_plain(data) else result


@implements(pd.DataFrame)
def frame(data: Any = None, *args: Any, **options: Any) -> Any:
    result = _built(pd.DataFrame, data, args, options)
    if not is_moving(data):
        return result
    carrier = np.zeros(result.shape)
    if isinstance(data, (list, tuple)) and needs_derivative("a frame of rows"):
        return _from_rows(result, data, carrier)
    if not isinstance(data, dict):
        is_array = isinstance(data, np.ndarray)
        return _filled(result, data, 0) if rank(data) or is_array else result
    for name, column in data.items():
        if rank(column) or is_plain(column):
            carrier = _with_column(carrier, result, name, column)
        elif is_moving(column):
            return result
    return with_derivative(result, carrier)


def _from_rows(result: Any, rows: Any, carrier: Any) -> Any:
    """Each row is a dict, a sequence or a number. What is not a float has no derivative."""
    for k, row in enumerate(rows):
        if isinstance(row, dict):
            for name, cell in row.items():
                if is_float(cell) and np.isscalar(cell):
                    is_named = host(labels.columns_named, (result, name), like=((None,), bool))
                    carrier[k] = np.where(is_named, cell, carrier[k])
                elif is_moving(cell):
                    return result
        elif isinstance(row, (list, tuple)) and all(map(np.isscalar, row)):
            carrier[k, : len(row)] = [cell if is_float(cell) else 0.0 for cell in row]
        elif is_plain(row):
            carrier[k] = row
        else:
            return result
    return with_derivative(result, carrier)


def _with_column(carrier: Any, table: Any, name: Any, column: Any) -> Any:
    is_named = host(labels.columns_named, (table, name), like=((None,), bool))
    return np.where(is_named, aligned(column, table, 0), carrier)


def _assigned(table: Any, name: str, column: Any) -> Any:
    result = by_pandas(labels.with_column, (table, name, column))
    is_numbers = rank(column) == 1 or (is_plain(column) and np.ndim(column) <= 1)
    if not is_moving(table, column) or not (is_numbers or isinstance(column, str)):
        return result
    return with_derivative(
        result, _with_column(aligned(table, result), result, name, column if is_numbers else 0.0)
    )


@method(pd.DataFrame, "__setitem__")
def set_column(table: Any, key: Any, value: Any) -> None:
    if is_moving(value):
        unroll_short_loops()
    if isinstance(key, str) and is_private(table):
        replace_everywhere(table, _assigned(table, key, value))
    else:
        write(table, None, key, value)


@method(pd.DataFrame)
def assign(table: Any, /, **columns: Any) -> Any:
    result = table.copy()
    for name, column in columns.items():
        result = _assigned(result, name, column(result) if callable(column) else column)
    return result


@method(pd.DataFrame)
def set_index(table: Any, *args: Any, **options: Any) -> Any:
    result = by_pandas(labels.call_method, (table, "set_index", *args), options)
    is_simple = len(args) == 1 and isinstance(args[0], str) and not options
    if not (is_simple and needs_derivative("a column as the index") and is_moving(table)):
        return result
    if holds_numbers(table[args[0]]):
        result = labelled_by(result, table[args[0]])
    return with_derivative(result, entries(table.drop(columns=args[0])))


@implements(pd.concat)
def concat(objs: Any, **options: Any) -> Any:
    result = by_pandas(pd.concat, (objs,), options)
    if not (isinstance(objs, (list, tuple)) and is_moving(objs)):
        return result
    result = labelled_by(result, options.get("keys"))
    if options.get("axis", 0) in (1, "columns"):
        parts = [gathered(entries(part), part, 0, result, 0) for part in objs]
        return with_derivative(result, np.column_stack(parts))
    if any(rank(part) != rank(result) for part in objs):
        return result
    if rank(result) == 1:
        return with_derivative(result, np.concatenate([entries(part) for part in objs]))
    parts = [gathered(entries(part), part, 1, result, 1) for part in objs]
    return with_derivative(result, np.concatenate(parts))
