"""Ties a Series or a DataFrame to its carrier: the array whose derivative its entries have.

A table depends on its carrier in the IR too. So whatever else is done with it is an ordinary call
of pandas, which is refused if a derivative has to pass through.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy

from srcad.library.pandas import labels
from srcad.library.tools import UnsupportedError, host, intrinsic, operand, stop_gradient
from srcad.library.tools.interpreter import (
    callbacks,
    effects,
    recipe,
    specialising,
    trace,
    values_in,
)
from srcad.library.tools.ir import Const, Effect, Value, as_value, builder, is_inexact, ops
from srcad.library.tools.semantics import attributes, calls, iteration, result_types
from srcad.library.tools.values import Bound, Method, is_list, is_numeric, is_object, same_tuple

TABLES = (pd.Series, pd.DataFrame)
# Before pandas 3, a write may show through other tables and arrays.
COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_AGREEMENT = 1e-4  # which single precision meets, and no other formula would
_DEPARTS = "cannot differentiate this pandas method with these options and entries"
_SHORT_LOOP = 32  # a loop cannot hand a carrier from turn to turn, so one this short is unrolled


@intrinsic()
def rank(x: Any) -> int:
    """1 for a Series, 2 for a DataFrame, and otherwise 0."""
    cls = attributes.class_of(callbacks.typed(x))
    if issubclass(cls, pd.DataFrame):
        return 2
    return 1 if issubclass(cls, pd.Series) else 0


def _is_marked(x: Any, mark: Any = labels.carrying) -> bool:
    return is_object(x) and x.op is not None and ops.callee(x.op) is mark


@intrinsic()
def is_made_by(mark: Any, x: Any) -> bool:
    return _is_marked(x) and _is_marked(x.op.args[1], calls.real_function(mark))


@intrinsic()
def carrier_of(table: Any) -> Any:
    return table.op.args[2] if _is_marked(table) and len(table.op.args) > 2 else None


@intrinsic()
def is_moving(*things: Any) -> bool:
    """Whether a derivative could be needed, and known, of anything in these."""
    values = (value for value in values_in(recipe(things)) if not isinstance(value, Const))
    return any(is_inexact(value.type) or carrier_of(value) is not None for value in values)


@intrinsic()
def is_plain(x: Any) -> bool:
    """Whether it is a number, an array or a sequence of numbers."""
    if is_list(x) or isinstance(x, tuple):
        return is_moving(x) and not any(map(is_object, values_in(recipe(x))))
    return is_numeric(x)


@intrinsic()
def is_float(x: Any) -> bool:
    return is_numeric(x) and is_inexact(as_value(x).type)


@intrinsic()
def by_pandas(function: Any, args: Any, kwargs: Any = None) -> Any:
    """What pandas gives. The function must give a new table, if it gives one."""
    positional = iteration.unpack(args)
    named = {} if kwargs is None else attributes.dict_entries(kwargs)
    acts = effects.runs_code(positional, named) or named.get("inplace", False) is not False
    acts = acts or named.get("out") is not None
    effect = Effect.OPAQUE if acts else Effect.PURE
    is_method = calls.real_function(function) is labels.call_method
    shown = Bound(Method(positional[1]), (positional[0],)) if is_method else function
    refusal = callbacks.refusal_for(shown)
    result = callbacks.typed(callbacks.call_back(function, positional, named, refusal, effect))
    return marked(result) if rank(result) and not acts else result


@intrinsic()
def opaquely(function: Any, *args: Any) -> Any:
    return callbacks.call_back(function, args, {}, effect=Effect.OPAQUE)


@intrinsic()
def unroll_short_loops() -> None:
    for loop in trace.loops:
        if loop.count is not None and loop.count <= _SHORT_LOOP:
            specialising.unroll(loop, "it makes pandas tables of differentiated values")


@intrinsic()
def marked(table: Any, *carrier: Any) -> Any:
    if carrier:
        unroll_short_loops()
    result = ops.callback(labels.carrying, [table, *carrier]).result
    trace.examples[result] = trace.examples[table]
    if carrier:
        trace.unmergeable.add(result)
    if carrier and _is_marked(table, labels.sharing):
        ops.detached(carrier[0], table.op.args[2], "a table that is made with no copy")
    return result


@intrinsic()
def noted(mark: Any, table: Any, array: Any) -> Any:
    result = ops.callback(calls.real_function(mark), [table, array]).result
    trace.examples[result] = trace.examples[table]
    return result


def labelled_by(table: Any, keys: Any) -> Any:
    """`table`, with a note of the labels in `keys` that could need a derivative."""
    if rank(keys) == 1 and is_moving(keys) or is_plain(keys) and is_float(operand(keys)):
        return noted(labels.labelled, table, np.array(entries(keys)).ravel())
    if isinstance(keys, list) and not is_plain(keys) and is_moving(keys):
        for key in keys:
            table = labelled_by(table, key)
    return table


@intrinsic()
def _noted_labels(table: Any) -> tuple[Value, ...]:
    """Those of every table that this one has been made from."""
    found, seen, waiting = [], {table}, [table]
    while waiting:
        value = waiting.pop()
        if _is_marked(value, labels.labelled):
            found.append(value.op.args[2])
        is_call = value.op is not None and value.op.is_a(ops.Callback)
        for source in value.op.args if is_call else ():
            if is_object(source) and source not in seen:
                seen.add(source)
                waiting.append(source)
    return tuple(found)


def with_labels(carrier: Any, table: Any, is_label: Any) -> Any:
    """Where labels have become entries of `table`, each follows the number that it was made of."""
    for floats in _noted_labels(table):
        places = host(labels.matches, (table, floats), like=((None, None), np.intp))
        known: Any = floats
        carrier = np.where(is_label & (places >= 0), np.append(known, np.nan)[places], carrier)
    return carrier


@intrinsic()
def _numbers(table: Any) -> Any:
    refusal = UnsupportedError(
        "cannot differentiate through this table: a pandas operation with no rule, a loop or a "
        "branch has made it from differentiated values",
        "Do that step on `.to_numpy()`.",
        builder.cursor.position,
    )
    return callbacks.typed(callbacks.call_back(labels.numbers, [table], {}, refusal, Effect.PURE))


@intrinsic()
def _require_same_shape(a: Any, b: Any) -> None:
    for ours, theirs in zip(ops.shape(as_value(a)), ops.shape(as_value(b)), strict=True):
        message = "a table has changed its shape in place"
        ops.require(ops.apply("equal", ours, theirs), UnsupportedError, message)


def _grafted(values: Any, carrier: Any) -> Any:
    """Exactly `values`, with the derivative of `carrier`."""
    _require_same_shape(values, carrier)
    fixed = stop_gradient(values)
    moved = fixed + (carrier - stop_gradient(carrier))
    beyond = np.where(np.isfinite(fixed), fixed, carrier)
    return np.where(np.isfinite(carrier), moved, beyond).astype(np.asarray(fixed).dtype)[()]


def entries(x: Any) -> Any:
    """A table as an array, and anything else as an operand."""
    if not rank(x):
        return operand(x)
    values = _numbers(x)
    if carrier_of(x) is None or not is_float(values):
        return values
    return _grafted(values, carrier_of(x))


@intrinsic()
def _order_shows(may_be_returned: bool) -> bool:
    is_differentiated = result_types.DIFFERENTIATED in trace.path
    return (may_be_returned and not is_differentiated) or result_types.order_shows()


@intrinsic()
def _settled(answer: Any) -> Any:
    return answer if trace.loops else specialising.static(answer, "the order of a frame")


def as_laid_out(values: Any, table: Any, may_be_returned: bool) -> Any:
    """The entries of `table` in the order that pandas has them in memory, if that may show."""
    if rank(table) != 2 or not _order_shows(may_be_returned):
        return values
    by_columns = host(labels.lies_by_columns, (stop_gradient(table),), like=((), np.bool_))
    return np.asfortranarray(values) if _settled(by_columns) else values


def holds_numbers(table: Any) -> Any:
    return is_plain(by_pandas(np.array, (table,)))


def can_carry(result: Any) -> Any:
    return rank(result) > 0 or is_float(result)


def with_derivative(result: Any, carrier: Any) -> Any:
    """pandas' `result`, a table or numbers, with the derivative of an array of its shape."""
    if not is_float(carrier):
        carrier = carrier * 1.0
    if rank(result):
        return marked(result, np.array(carrier))
    return _grafted(result, carrier)


def with_checked_derivative(result: Any, carrier: Any) -> Any:
    """The same, for a formula that pandas departs from in some cases. Those are refused."""
    values = stop_gradient(_numbers(result) if rank(result) else result)
    ours = stop_gradient(carrier)
    if np.shape(values) != np.shape(ours):
        raise UnsupportedError(_DEPARTS)
    is_known = np.isfinite(values)
    size = np.max(np.where(is_known, np.abs(values), 0.0), initial=0.0)
    if np.any(is_known & ~(np.abs(values - ours) <= _AGREEMENT * (size + _AGREEMENT))):
        raise UnsupportedError(_DEPARTS)
    return with_derivative(result, np.where(is_known, carrier, values))


def gathered(values: Any, source: Any, source_axis: int, target: Any, target_axis: int) -> Any:
    """`source`'s values, with an axis in the order of one of `target`'s. Gaps are NaN."""
    asked = (source, source_axis, target, target_axis)
    places = host(labels.places, asked, like=((None,), np.intp))
    lines = values.T if source_axis == 1 else values
    gap = np.full((1, *lines.shape[1:]), np.nan, np.result_type(values, 1.0))  # at the place -1
    found = np.concatenate([lines, gap])[places]
    return found.T if source_axis == 1 else found


def aligned(x: Any, table: Any, axis: int = 1) -> Any:
    """`x` so that it broadcasts against `table`. A vector lies along `axis` of a frame."""
    values = entries(x)
    if rank(x) == 2:
        return gathered(gathered(values, x, 0, table, 0), x, 1, table, 1)
    if rank(x) == 1:
        values = gathered(values, x, 0, table, axis if rank(table) == 2 else 0)
    is_column = rank(table) == 2 and axis == 0 and np.ndim(values) == 1
    return values[:, None] if is_column else values


@intrinsic()
def is_private(table: Any) -> bool:
    """Whether only the interpreter's own variables hold it, so that another can take its place."""
    block = builder.cursor.block
    if not _is_marked(table) or table.op not in block.ops or is_made_by(labels.sharing, table):
        return False
    for outer in block.ops[block.ops.index(table.op) :]:
        for op in outer.walk():
            is_read = op.is_a(ops.Callback) and op.effect is Effect.PURE
            if table in op.args and not (is_read or _only_shows(op)):
                return False
            if any(table in region.results for region in op.regions):
                return False
    return True


def _only_shows(op: Any) -> bool:
    return ops.callee(op) is print


@intrinsic()
def replace_everywhere(old: Value, new: Value) -> None:
    """What is a change in place to pandas is a new table here. Its groups see the change too."""
    kind = SeriesGroupBy if rank(old) == 1 else DataFrameGroupBy
    groupings: dict[Value, Any] = {}

    def holds_old(value: Value) -> bool:
        if value is old or not (value.op and value.op.is_a(ops.Callback) and value.op.args[1:]):
            return value is old
        is_other = value in trace.examples and attributes.class_of(value) is not kind
        return not is_other and is_object(value) and holds_old(value.op.args[1])

    def successor(value: Value) -> Any:
        if value is not old and value in trace.examples and holds_old(value):
            groupings[value] = None
        return new if value is old else value

    _replace_values(successor)
    if groupings:
        renewed = {groups: calls.call(_regrouped, [new, groups]) for groups in groupings}
        _replace_values(lambda value: renewed.get(value, value))


def _regrouped(table: Any, groups: Any) -> Any:
    again = by_pandas(labels.regrouped, (table, groups))
    return marked(again, entries(table)) if is_moving(table) else again


def _replace_values(successor: Callable[[Value], Any]) -> None:
    def replaced(held: Any) -> Any:
        if isinstance(held, Value):
            return successor(held)
        if isinstance(held, dict):
            items = {key: replaced(item) for key, item in held.items()}
            return held if all(items[key] is held[key] for key in held) else items
        if isinstance(held, tuple):
            parts = [replaced(item) for item in held]
            return held if all(a is b for a, b in zip(parts, held)) else same_tuple(held, parts)
        for field in ("args", "options"):  # of a bound method, and of a choice
            inner = getattr(held, field, None) if dataclasses.is_dataclass(held) else None
            if isinstance(inner, tuple) and replaced(inner) is not inner:
                return dataclasses.replace(held, **{field: replaced(inner)})
        return held

    trace.heap = {ref: replaced(held) for ref, held in trace.heap.items()}
