"""Writes to a table that the function has made. A changed copy takes its place."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from srcad.library.pandas import labels
from srcad.library.pandas.arithmetic import declare
from srcad.library.pandas.carriers import (
    COPIES_ON_WRITE,
    by_pandas,
    entries,
    is_moving,
    is_plain,
    is_private,
    labelled_by,
    opaquely,
    rank,
    replace_everywhere,
    unroll_short_loops,
    with_derivative,
)
from srcad.library.tools import host, method


def write(table: Any, indexer: str | None, key: Any, value: Any) -> None:
    has_rule = COPIES_ON_WRITE and is_moving(table, value) and (rank(value) or is_plain(value))
    if has_rule:
        unroll_short_loops()
    if not (has_rule and is_private(table)):
        opaquely(labels.write_through, table, indexer, key, value)
        return
    asked = (table, indexer, key, value)
    result = by_pandas(labels.written, asked)
    sources = host(labels.written_sources, asked, like=((None,) * rank(table), np.intp))
    pool = np.concatenate([np.ravel(entries(table)), np.ravel(entries(value)), [np.nan]])
    replace_everywhere(table, with_derivative(result, pool[sources]))


@method(pd.Series, "__setitem__")
def set_entries(series: Any, key: Any, value: Any) -> None:
    write(series, None, key, value)


def set_attribute(table: Any, name: str, value: Any) -> None:
    is_label = name == "index" or name == ("name", "columns")[rank(table) - 1]
    if is_label and is_moving(table) and is_private(table):
        relabelled = by_pandas(labels.with_attribute, (table, name, value))
        replace_everywhere(table, with_derivative(labelled_by(relabelled, value), entries(table)))
    else:
        opaquely(setattr, table, name, value)


declare("set attribute", set_attribute)
