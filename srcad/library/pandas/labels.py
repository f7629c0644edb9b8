"""What the running program asks of pandas. This is plain Python, and is never interpreted."""

from __future__ import annotations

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


def places(source: Any, source_axis: int, target: Any, target_axis: int) -> Any:
    """Where `source` has each of `target`'s labels along these axes, or -1."""
    ours, theirs = source.axes[source_axis], target.axes[target_axis]
    if ours.equals(theirs):
        return np.arange(len(ours), dtype=np.intp)
    if not ours.is_unique or ours.nlevels != theirs.nlevels:
        raise UnsupportedError(
            "cannot differentiate through the alignment of repeated labels, or of unlike levels",
            "Give both sides the same index first.",
        )
    return np.array(ours.get_indexer(theirs), np.intp)


def columns_named(frame: Any, name: Any) -> Any:
    return np.array([label == name for label in frame.columns], bool)


def group_numbers(groups: Any) -> Any:
    """The row of the result that each entry goes to, or -1."""
    numbers = np.array(groups.ngroup().fillna(-1), np.intp)
    if numbers.max(initial=-1) + 1 != len(groups.size()):
        raise UnsupportedError("cannot differentiate over empty groups", "Pass `observed=True`.")
    return numbers


def relabelled(entries: Any, like: Any) -> Any:
    return pd.Series(entries, like.index, name=like.name, copy=True)


def call_method(table: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(table, name)(*args, **kwargs)


def read_through(table: Any, indexer: str, key: Any) -> Any:
    return getattr(table, indexer)[key]


def write_through(table: Any, indexer: str, key: Any, value: Any) -> None:
    getattr(table, indexer)[key] = value


def with_column(frame: Any, name: Any, value: Any) -> Any:
    changed = frame.copy()
    changed[name] = value
    return changed


def sources(select: Any, table: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The flat position in `table` of each entry that `select` gives, or -1.

    It selects from a twin that holds positions. They are in a unit so small that no filler or
    label is taken for one.
    """
    codes = _UNIT * np.arange(1, table.size + 1).reshape(table.shape)
    codes[table.isna().to_numpy()] = np.nan
    if table.ndim == 1:
        twin = pd.Series(codes, table.index, name=table.name)
    else:
        twin = pd.DataFrame(codes, table.index, table.columns)
    chosen = np.asarray(select(twin, *args, **kwargs))
    if chosen.dtype != float:
        flat = [item if isinstance(item, float) else 0.0 for item in chosen.flat]
        chosen = np.array(flat, float).reshape(chosen.shape)
    is_code = (chosen > 0) & (chosen <= _UNIT * table.size)
    return np.array(np.where(is_code, chosen, 0.0) / _UNIT - 1, np.intp, order="C")[()]


def carrying(table: Any, entries: Any = None) -> Any:
    """Marks a new table in the program, with the array that carries its derivative."""
    return table
