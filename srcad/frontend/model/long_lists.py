"""Long lists of data, over which a loop stays a loop instead of being unrolled."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.frontend.model import lifting, specialising
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import Restart, trace
from srcad.frontend.model.values import (
    LONG_LIST,
    Datum,
    Items,
    Ref,
    is_fixed_list,
    plain,
    same_tuple,
)
from srcad.ir.nodes import Op, Value, walk

_LONG_TABLE = 16


def items_of(value: Datum) -> Items | None:
    if (numbers := lifting.long_list(value)) is not None:
        assert isinstance(value, Ref)
        return _until_changed(value, ops.dim(numbers, 0), lambda k: _number(numbers, k, weak=True))
    if not is_fixed_list(value) or trace.hints.unrolls_lists:
        return None
    items = _repeated(value) if value in trace.heap else _rows(value)
    trace.rolls_lists |= items is not None
    return items


def mind_unrolled_turn(target: Datum, turn: Sequence[Op]) -> None:
    """A shorter list of tuples counts as long if a turn makes arrays of a size that is not known.

    Copies of such a turn run no faster than a loop, and take far longer to compile.
    """
    step = target.origin if is_fixed_list(target) else None
    if step is None or trace.hints.is_final or ("long table", step.path) in trace.hints.observed:
        return
    rows = step.example
    is_table = _LONG_TABLE < len(rows) <= LONG_LIST and isinstance(rows[0], tuple)
    if not is_table or not all(type(x) in (int, float) for x in rows[0]):
        return
    made = [value for op in walk(turn) if not op.is_view for value in op.results]
    if any(value.is_array and None in value.dims for value in made):
        trace.hints.observed["long table", step.path] = True
        raise Restart


def _number(column: Value, k: Datum, weak: bool) -> Value:
    return ops.cast(ops.index(column, [k]), column.dtype, weak)


def _repeated(target: Ref) -> Items | None:
    """A list such as `[matrix] * n`."""

    def is_uniform() -> bool:
        held = lifting.contents(target)
        return len(held) > LONG_LIST and all(item is held[0] for item in held)

    def at(k: Datum) -> Any:
        k = 0 if is_uniform() else specialising.static(k, "a position in this list")
        return lifting.resolved(lifting.contents(target)[k])

    return Items(len(lifting.contents(target)), at, lists=(target,)) if is_uniform() else None


@dataclasses.dataclass(frozen=True)
class Column:
    """One field of every row, as an array. It raises unless the rows are as they were."""

    row_class: type
    width: int | None  # None for a list of bare numbers
    field: int
    number_class: type
    longest_unrolled: int = LONG_LIST

    def __call__(self, rows: list[Any]) -> Any:
        if len(rows) <= self.longest_unrolled or set(map(type, rows)) != {self.row_class}:
            raise TypeError("not a long list of like things")
        if self.width is not None and set(map(len, rows)) != {self.width}:
            raise TypeError("the rows differ in length")
        numbers = rows if self.width is None else [row[self.field] for row in rows]
        if set(map(type, numbers)) != {self.number_class}:
            raise TypeError("the numbers differ in type")
        return np.array(numbers, self.number_class)


def _rows(target: Ref) -> Items | None:
    """A list from outside of NumPy's numbers, or of tuples of numbers."""
    step = target.origin
    if step is None or target.cls is not list or target in trace.appended or not step.example:
        return None
    first = step.example[0]
    fields, width = (first, len(first)) if isinstance(first, tuple) else ((first,), None)
    if not fields or not all(type(x) in (int, float) or isinstance(x, np.number) for x in fields):
        return None
    if any(isinstance(x, np.timedelta64) for x in fields):
        return None
    limit = _LONG_TABLE if ("long table", step.path) in trace.hints.observed else LONG_LIST
    columns = [Column(type(first), width, k, type(x), limit) for k, x in enumerate(fields)]
    if (arrays := _lifted(step, columns)) is None:
        return None

    def at(k: Datum) -> Any:
        row = [_number(a, k, c.number_class in (int, float)) for a, c in zip(arrays, columns)]
        return row[0] if width is None else same_tuple(first, row)

    lifting.note_reading(target)
    return _until_changed(target, plain(ops.dim(arrays[0], 0)), at)


def _until_changed(target: Ref, length: Datum, original: Callable[[Datum], Any]) -> Items:
    def at(k: Datum) -> Any:
        if target not in trace.heap:
            return original(k)
        position = specialising.static(k, "a position in this list")
        return lifting.resolved(lifting.contents(target)[position])

    return Items(length, at, lists=(target,))


def _lifted(step: Step, columns: list[Column]) -> list[Value] | None:
    forget = trace.remember()
    try:
        return [lifting.lift(trace.signature.step(step, "apply", column)) for column in columns]
    except (TypeError, OverflowError):
        forget()
        return None
