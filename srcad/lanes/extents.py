"""The extents of arrays that some operations will make, computed before those operations run."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from srcad import ops
from srcad.ir import builder
from srcad.ir.nodes import Axis, Const, Op, Value, definitions, walk
from srcad.ir.types import INT, Scalar


class Foresight:
    """Emits extents at the cursor, from the values that `operations` take from outside."""

    def __init__(self, operations: Sequence[Op]) -> None:
        self._inner = {value for op in walk(operations) for value in definitions(op)}
        self._known: dict[Axis | Value, Value | None] = {}

    def shape(self, value: Value) -> list[Value] | None:
        """None if only running the operations can tell."""
        extents = [self.extent((value, axis)) for axis in range(value.ndim)]
        known = [extent for extent in extents if extent is not None]
        return known if len(known) == len(extents) else None

    def extent(self, source: Axis | Value) -> Value | None:
        if source not in self._known:
            self._known[source] = None  # a loop may lead back here
            with builder.stamped(builder.cursor.position, True):
                is_axis = isinstance(source, tuple)
                self._known[source] = self._axis(*source) if is_axis else self._integer(source)  # type: ignore[misc, arg-type]
        return self._known[source]

    def sources(self, array: Value, axis: int) -> list[Axis | Value]:
        op = array.op
        if op is None:
            return []
        if op.is_a(ops.Custom):
            return [(op.regions[0].results[op.results.index(array)], axis)]
        return op.primitive.extent_sources(op, axis) if len(op.results) == 1 else []

    def outer_axis(self, array: Value, axis: int) -> Value | None:
        return ops.dim(array, axis)

    def outer_integer(self, number: Value) -> Value | None:
        return number

    def _axis(self, array: Value, axis: int) -> Value | None:
        if array.dims[axis] is not None:
            return Const(array.dims[axis])
        if array not in self._inner:
            return self.outer_axis(array, axis)
        lengths = list(dict.fromkeys(map(self.extent, self.sources(array, axis))))
        known = [ops.cast(length, INT.dtype, True) for length in lengths if length is not None]
        if not known or len(known) < len(lengths):
            return None
        return functools.reduce(ops.common_extent, known)

    def _integer(self, number: Value) -> Value | None:
        if number not in self._inner:
            return self.outer_integer(number)
        op = number.op
        if op is not None and op.is_a(ops.Dim):
            return self.extent((op.args[0], op.as_a(ops.Dim).axis))
        if op is None or not op.is_a(ops.Elementwise) or not _cannot_fail(op):
            return None
        operands = [self.extent(arg) for arg in op.args]
        return None if None in operands else builder.repeat(op, operands).result


def _cannot_fail(op: Op) -> bool:
    if not all(isinstance(arg.type, Scalar) and arg.dtype.kind in "biu" for arg in op.args):
        return False
    last = op.args[-1]
    return not op.primitive.may_raise(op) or (isinstance(last, Const) and last.value > 0)
