"""A pandas table of floats among the primals. What is differentiated is the array of its entries.

Such a table is often only data. So if the function is refused, and there are other floats, it is
tried with its tables held constant. The refusal then waits until a table's gradient is used.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from srcad.errors import MissingDerivative, UnsupportedError
from srcad.frontend.model import lifting, registry, structures
from srcad.frontend.model.deferring import CONSTANT_TABLES
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import Datum, Host, is_object
from srcad.frontend.python import attributes, calls
from srcad.ir import builder
from srcad.ir.nodes import Value, as_value


def _ask(question: str, table: Datum, *args: Datum) -> Any:
    return calls.call(registry.method_of(attributes.class_of(table), question), [table, *args])


def _is_opaque(leaf: Datum) -> bool:
    return isinstance(leaf, Host) or is_object(leaf)


def _float_columns(leaf: Datum) -> str:
    if _is_opaque(leaf) and registry.method_of(attributes.class_of(leaf), "its float columns"):
        return str(_ask("its float columns", leaf))
    return "none"


def is_table(leaf: Datum) -> bool:
    """Whether it is one whose entries are all floats."""
    return _float_columns(leaf) == "all"


def entries(leaf: Datum) -> Value:
    """The floats of a table, or of any other leaf."""
    return as_value(_ask("its floats", leaf) if _is_opaque(leaf) else leaf)


def moving_with(leaf: Datum, floats: Value) -> Any:
    """What the function gets for `leaf`."""
    return _ask("moving with", leaf, floats) if _is_opaque(leaf) else floats


def labelled_like(leaf: Datum, floats: Value) -> Any:
    return _ask("labels on", leaf, floats) if _is_opaque(leaf) else floats


def among(primals: Sequence[Datum], others: Sequence[bool], is_named: bool) -> list[bool]:
    """`others`, with the tables marked too. A primal that `is_named` is never mere data."""
    marks = [is_table(leaf) for leaf in structures.leaves(tuple(primals))]
    if any(marks) and any(others) and not (is_named and any(map(is_table, primals))):
        trace.has_spare_tables = True
        if CONSTANT_TABLES in trace.hints.observed:
            return list(others)
    return [is_other or mark for is_other, mark in zip(others, marks)]


def with_derivatives(tree: Datum, chosen: Sequence[bool], derivatives: Iterable[Datum]) -> Any:
    """`tree` with these for its chosen leaves. A table that has none is told from no floats."""
    remaining, marks, found = iter(derivatives), [], []
    for leaf, is_chosen in zip(structures.leaves(tree), chosen):
        is_missing = _is_opaque(leaf) and attributes.class_of(leaf) is MissingDerivative
        marks.append(is_chosen or is_missing or _float_columns(leaf) != "none")
        if marks[-1]:
            found.append(next(remaining) if is_chosen else _missing())
    return structures.with_leaves(tree, marks, found)


def _missing() -> Any:
    refusal = trace.hints.observed.get(CONSTANT_TABLES) or UnsupportedError(
        "only `grad`, `value_and_grad` and `vjp` give a table a derivative, if it has only floats",
        "Use its `.to_numpy()`.",
        builder.cursor.position,
    )
    missing = MissingDerivative(refusal.reason, refusal.way_out, refusal.position)
    return lifting.lift_constant(missing)
