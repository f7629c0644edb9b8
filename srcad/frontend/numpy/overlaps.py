"""The one case where NumPy's assignment does not act as if its right side were copied first.

Between overlapping vectors whose strides differ but point the same way, as in `a[::2] = a[:4]`,
NumPy copies entry by entry: backwards if the source starts first, and otherwise forwards. Where
that could read an entry that it has already replaced, the program checks that the two are apart.
"""

from __future__ import annotations

from typing import Any

from srcad import ops
from srcad.frontend.model import flow
from srcad.ir.nodes import Const, Value, as_value


def check_assignment(array: Value, key: list[Any], source: Value) -> None:
    op = source.op
    if source.ndim != 1 or op is None or not op.is_a(ops.Index) or op.args[0] is not array:
        return
    padded = [*key, *[slice(None)] * (array.ndim - sum(part is not None for part in key))]
    written, read = _line(array, padded), _line(array, ops.key_of(op))
    if written is None or read is None or written[0] == read[0] or written[0][1] * read[0][1] < 0:
        return
    (written_stride, written_start), (read_stride, read_start) = written, read
    if written_stride[0] == read_stride[0]:
        axis = written_stride[0]
        backwards = read_start[axis] < written_start[axis]
        spreads = abs(written_stride[1]) > abs(read_stride[1])
        risky = ops.apply("not_equal", backwards, spreads) | (written_stride[1] < 0)
    elif array.ndim == 2:  # a row and a column, which meet at one entry
        row, column = (written, read) if written_stride[0] == 1 else (read, written)
        along_row, along_column = column[1][1] - row[1][1], row[1][0] - column[1][0]
        risky = (
            ops.apply("not_equal", along_row, along_column) & (along_row > 0) & (along_column > 0)
        )
    else:
        return
    flow.branch(risky, lambda: ops.distinct(ops.index(array, padded), [source]), lambda: None)


def _line(array: Value, key: list[Any]) -> tuple[tuple[int, int], list[Value]] | None:
    """For a key with one slice of known step: its axis and step, and where it starts."""
    slices = [(axis, part) for axis, part in enumerate(key) if isinstance(part, slice)]
    if len(slices) != 1 or len(key) != array.ndim:
        return None
    axis, part = slices[0]
    step = as_value(1 if part.step is None else part.step)
    if not isinstance(step, Const):
        return None
    start = [as_value(part.start or 0) if k == axis else as_value(p) for k, p in enumerate(key)]
    wrapped = [ops.where(at < 0, at + ops.dim(array, k), at) for k, at in enumerate(start)]
    return (axis, step.value), wrapped
