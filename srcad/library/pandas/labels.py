"""What the running program asks of pandas. This is plain Python, and is never interpreted."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import pandas as pd

from srcad.library.tools import UnsupportedError

_UNIT = 2.0**-1000


def numbers(table: Any) -> Any:
    """The entries as a new array, with NaN for those that are not numbers."""
    entries = table.to_numpy()
    if entries.dtype.kind in "biufc":
        return np.array(entries, order="C")
    flat = pd.to_numeric(pd.Series(entries.astype(object).ravel()), errors="coerce")
    return np.array(flat.to_numpy(float, na_value=np.nan)).reshape(entries.shape)


def lies_by_columns(frame: Any) -> Any:
    strides = np.abs(frame.to_numpy().strides)
    return np.bool_(strides[0] < strides[1])


def places(source: Any, source_axis: int, target: Any, target_axis: int) -> Any:
    """Where `source` has each of `target`'s labels along these axes, or -1."""
    ours, theirs = source.axes[source_axis], target.axes[target_axis]
    if ours.equals(theirs):
        return np.arange(len(ours), dtype=np.intp)
    is_alike = ours.nlevels == theirs.nlevels and (ours.nlevels == 1 or ours.names == theirs.names)
    if not ours.is_unique or not is_alike:
        raise UnsupportedError(
            "cannot differentiate through the alignment of repeated labels, or of unlike levels",
            "Give both sides the same index first.",
        )
    return np.array(ours.get_indexer(theirs), np.intp)


def columns_named(frame: Any, name: Any) -> Any:
    whole = frame.columns if isinstance(name, tuple) else frame.columns.get_level_values(0)
    return np.array([label == name for label in whole], bool)


def matches(table: Any, candidates: Any) -> Any:
    """For each entry, the position of an equal one among `candidates`, or -1."""
    positions = {number: k for k, number in enumerate(candidates.tolist())}
    entries = numbers(table)
    found = [positions.get(number, -1) for number in entries.ravel().tolist()]
    return np.array(found, np.intp).reshape(entries.shape)


def key_columns(groups: Any, frame: Any) -> Any:
    """The positions of the columns that `groups` are formed by."""
    keys = groups.keys if isinstance(groups.keys, list) else [groups.keys]
    names = [key.key if isinstance(key, pd.Grouper) else key for key in keys]
    names = [name for name in names if pd.api.types.is_hashable(name)]
    return np.array([k for k, label in enumerate(frame.columns) if label in names], np.intp)


def shown_keys(groups: Any, totals: Any) -> Any:
    """Which columns of `totals` hold the keys, as they do with `as_index=False`."""
    count = 0 if groups.as_index else groups.size().shape[1] - 1
    return np.arange(totals.shape[1]) < count


def regrouped(table: Any, groups: Any) -> Any:
    """The same groups, of what their table has become."""
    if not table.index.equals(groups.obj.index):
        raise UnsupportedError("the rows of this table have changed since it was grouped")
    again = copy.copy(groups)
    again.obj, again._cache = table, {}
    return again


def group_numbers(groups: Any) -> Any:
    """The row of the result that each entry goes to, or -1."""
    numbers = np.array(groups.ngroup().fillna(-1), np.intp)
    if numbers.max(initial=-1) + 1 != len(groups.size()):
        raise UnsupportedError("cannot differentiate over empty groups", "Pass `observed=True`.")
    return numbers


def _listed(first: Any, counts: Any) -> Any:
    steps = np.arange(counts.max(initial=1))
    return np.array(np.where(steps < counts[:, None], first[:, None] + steps, -1), np.intp)


def group_members(groups: Any) -> Any:
    """The rows of each group, padded with -1."""
    numbers = group_numbers(groups)
    order = np.argsort(numbers, kind="stable")[np.count_nonzero(numbers < 0) :]
    counts = np.bincount(numbers[order])
    return np.append(order, -1)[_listed(np.cumsum(counts) - counts, counts)]


def window_members(table: Any, kind: str, /, *args: Any, **options: Any) -> Any:
    """The rows of each window, padded with -1. pandas shows them on a twin that holds positions."""
    windows = getattr(pd.Series(np.arange(len(table)), table.index), kind)(*args, **options)
    if kind != "resample":
        windows.min_periods = 0
    first, last = (np.nan_to_num(np.array(end, float)) for end in (windows.min(), windows.max()))
    counts = np.array(windows.count(), np.intp)
    if np.any((counts > 0) & (counts != last - first + 1)):
        raise UnsupportedError("cannot differentiate over scattered rows", "Sort the index first.")
    return _listed(first, counts)


def over_windows(
    table: Any, kind: str, given: Any, named: Any, name: str, /, *args: Any, **options: Any
) -> Any:
    return getattr(getattr(table, kind)(*given, **named), name)(*args, **options)


def rows_chosen(table: Any, name: str, /, *args: Any, **options: Any) -> Any:
    """The positions of the rows that a method which sorts gives."""
    options.pop("ignore_index", None)
    levels = [table.index.get_level_values(k) for k in range(table.index.nlevels)]
    numbered = table.set_axis(pd.MultiIndex.from_arrays([*levels, np.arange(len(table))]))
    return np.array(getattr(numbered, name)(*args, **options).index.get_level_values(-1), np.intp)


def relabelled(entries: Any, like: Any) -> Any:
    return pd.Series(entries, like.index, name=like.name, copy=True)


def call_method(table: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(table, name)(*args, **kwargs)


def write_through(table: Any, indexer: str | None, key: Any, value: Any) -> None:
    (table if indexer is None else getattr(table, indexer))[key] = value


def written(table: Any, indexer: str | None, key: Any, value: Any) -> Any:
    changed = table.copy()
    write_through(changed, indexer, key, value)
    return changed


def written_sources(table: Any, indexer: str | None, key: Any, value: Any) -> Any:
    """Where each entry comes from: a flat position in `table` and then `value`, or -1."""
    changed = written(_twin(table), indexer, _computed(key, table), _twin(value, table.size))
    return _decoded(np.asarray(changed), table.size + np.size(value))


def with_attribute(table: Any, name: str, value: Any) -> Any:
    changed = table.copy()
    setattr(changed, name, value)
    return changed


def with_column(frame: Any, name: Any, value: Any) -> Any:
    changed = frame.copy()
    changed[name] = value
    return changed


def sources(select: Any, table: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The flat position in `table` of each entry that `select` gives, or -1.

    It selects from a twin that holds positions. They are in a unit so small that no filler or
    label is taken for one.
    """
    if select is not call_method:
        args = (*args[:-1], _computed(args[-1], table))
    return _decoded(np.asarray(select(_twin(table), *args, **kwargs)), table.size)


def _computed(key: Any, table: Any) -> Any:
    """A key that is a function is to see the table, and not its twin."""
    if type(key) is tuple:
        return tuple(_computed(part, table) for part in key)
    return key(table) if callable(key) else key


def _twin(table: Any, start: int = 0) -> Any:
    codes = _UNIT * (start + np.arange(1, np.size(table) + 1).reshape(np.shape(table)))
    codes = np.where(pd.isna(table), np.nan, codes)
    if isinstance(table, pd.Series):
        return pd.Series(codes, table.index, name=table.name)
    if isinstance(table, pd.DataFrame):
        return pd.DataFrame(codes, table.index, table.columns)
    return codes[()]


def _decoded(chosen: Any, count: int) -> Any:
    if chosen.dtype != float:
        flat = [item if isinstance(item, float) else 0.0 for item in chosen.flat]
        chosen = np.array(flat, float).reshape(chosen.shape)
    is_code = (chosen >= _UNIT) & (chosen <= _UNIT * count)
    return np.array(np.where(is_code, chosen, 0.0) / _UNIT - 1, np.intp, order="C")[()]


def carrying(table: Any, entries: Any = None) -> Any:
    """Marks a new table in the program, with the array that carries its derivative."""
    return table


def labelled(table: Any, floats: Any) -> Any:
    """Marks a table that may have some of these numbers among its labels."""
    return table


def sharing(table: Any, array: Any) -> Any:
    """Marks a table that pandas would keep in the memory of `array`."""
    return table
