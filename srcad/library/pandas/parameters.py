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
def is_of_floats(table: Any) -> bool:
    origin = table.origin if isinstance(table, Host) else trace.inputs.get(table)
    if origin is None:
        return labels.is_of_floats(trace.examples[table])
    answer = trace.signature.step(origin, "apply", labels.is_of_floats)
    answer.check("is", answer.example)
    return bool(answer.example)


def moving_with(table: Any, floats: Any) -> Any:
    return with_derivative(by_pandas(labels.call_method, (table, "copy")), floats)


def labels_on(table: Any, floats: Any) -> Any:
    return with_derivative(by_pandas(labels.with_entries, (table, floats)), floats)


declare("is of floats", is_of_floats)
declare("its floats", entries)
declare("moving with", moving_with)
declare("labels on", labels_on)
