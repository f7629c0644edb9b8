"""What `frontend/tables.py` asks of a table that a transformation differentiates."""

from __future__ import annotations

from typing import Any

from srcad.library.pandas import labels
from srcad.library.pandas.arithmetic import declare
from srcad.library.pandas.carriers import by_pandas, entries, with_derivative
from srcad.library.tools import intrinsic
from srcad.library.tools.interpreter import trace
from srcad.library.tools.values import Host


@intrinsic()
def float_columns(table: Any) -> str:
    origin = table.origin if isinstance(table, Host) else trace.inputs.get(table)
    if origin is None:
        return labels.float_columns(trace.examples[table])
    answer = trace.signature.step(origin, "apply", labels.float_columns)
    answer.check("equal", answer.example)
    return str(answer.example)


def moving_with(table: Any, floats: Any) -> Any:
    return with_derivative(by_pandas(labels.call_method, (table, "copy")), floats)


def labels_on(table: Any, floats: Any) -> Any:
    return with_derivative(by_pandas(labels.with_entries, (table, floats)), floats)


declare("its float columns", float_columns)
declare("its floats", entries)
declare("moving with", moving_with)
declare("labels on", labels_on)
