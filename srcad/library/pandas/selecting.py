"""What moves, drops or relabels entries. pandas itself shows where each one goes."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from srcad.library.pandas import labels
from srcad.library.pandas.arithmetic import declare, to_numpy
from srcad.library.pandas.carriers import (
    TABLES,
    by_pandas,
    can_carry,
    entries,
    is_moving,
    rank,
    with_derivative,
    with_labels,
)
from srcad.library.pandas.writing import write
from srcad.library.tools import getter, host, intrinsic
from srcad.library.tools.interpreter import borrowing

read_through = borrowing.read_through
_SELECTIONS = """
    head tail shift reindex reindex_like take transpose drop dropna ffill bfill sort_index
    reset_index rename rename_axis set_axis copy to_frame squeeze xs filter get
"""


def _selected(select: Any, table: Any, args: Any, kwargs: Any) -> Any:
    result = by_pandas(select, (table, *args), kwargs)
    if not (is_moving(table) and can_carry(result)) or is_moving(args, kwargs):
        return result
    shape = (None,) * (rank(result) or np.ndim(result))
    sources = host(labels.sources, (select, table, *args), kwargs, like=(shape, np.intp))
    padded = np.append(entries(table), np.nan)
    carrier = padded[sources]
    if select is labels.call_method and args[0] == "reset_index" and rank(result) == 2:
        carrier = with_labels(carrier, result, sources < 0)
    return with_derivative(result, carrier)


def _declare_selection(name: str) -> None:
    def select(table: Any, *args: Any, **kwargs: Any) -> Any:
        return _selected(labels.call_method, table, (name, *args), kwargs)

    declare(name, select)


def astype(table: Any, dtype: Any) -> Any:
    result = by_pandas(labels.call_method, (table, "astype", dtype))
    if is_moving(table) and dtype in (float, np.float64, np.float32, "float", "float64", "float32"):
        return with_derivative(result, entries(table))
    return result


class Indexer:
    """Stands for `table.loc` and its kin."""

    def __init__(self, table: Any, name: str) -> None:
        self.table, self.name = table, name

    def __getitem__(self, key: Any) -> Any:
        return _selected(read_through, self.table, (self.name, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        write(self.table, self.name, key, value)


def _declare_indexer(cls: type, name: str) -> None:
    getter(cls, name)(lambda table: Indexer(table, name))


def attribute(table: Any, name: str) -> Any:
    """One that the library has no getter for, such as a column."""
    if name == "values" and is_moving(table):
        return to_numpy(table)
    if _is_of_class(table, name):
        return by_pandas(getattr, (table, name))
    return _selected(getattr, table, (name,), {})


@intrinsic()
def _is_of_class(table: Any, name: str) -> bool:
    return hasattr(TABLES[rank(table) - 1], name)


for _name in _SELECTIONS.split():
    _declare_selection(_name)
for _cls in TABLES:
    getter(_cls, "T")(lambda table: table.transpose())
    for _name in ("loc", "iloc", "at", "iat"):
        _declare_indexer(_cls, _name)
declare("astype", astype)
declare("any attribute", attribute)
declare("__getitem__", lambda table, key: _selected(operator.getitem, table, (key,), {}))
