"""Array sizes and trip counts for given inputs, where shapes and integers alone decide them."""

from __future__ import annotations

import math
from typing import Any

from srcad import ops
from srcad.analysis.extents import sources
from srcad.ir.nodes import Const, Value
from srcad.ops import LoopParts
from srcad.ops.indexing import sliced_axis


class _Unknown(Exception):
    pass


class Sizes:
    """An array that a loop carries is taken to keep the shape that it starts with."""

    def __init__(self, inputs: dict[Value, Any]) -> None:
        self._inputs = inputs
        self._starts: dict[Value, Value] = {}
        self._extents: dict[tuple[Value, int], int] = {}

    def count(self, value: Value) -> int | None:
        try:
            return math.prod(self._extent(value, axis) for axis in range(value.ndim))
        except _Unknown:
            return None

    def trips(self, loop: LoopParts) -> int | None:
        self._starts.update(zip(loop.carried, loop.initial))
        try:
            return len(range(*map(self._number, loop.bounds))) if loop.is_counted else None
        except _Unknown:
            return None

    def _extent(self, value: Value, axis: int) -> int:
        if (value, axis) not in self._extents:
            self._extents[value, axis] = self._derive(value, axis)
        return self._extents[value, axis]

    def _derive(self, value: Value, axis: int) -> int:
        op, known = value.op, value.dims[axis]
        if known is not None:
            return known
        if value in self._inputs:
            return int(self._inputs[value].shape[axis])
        if op is not None and op.is_a(ops.Loop):
            self._starts.update(zip(LoopParts(op).final, LoopParts(op).initial))
        if value in self._starts:
            return self._extent(self._starts[value], axis)
        if op is not None and op.is_a(ops.Index):
            source, part = sliced_axis(op, axis)
            parts = part.start, part.stop, part.step
            bounds = (None if bound is None else self._number(bound) for bound in parts)
            return len(range(self._extent(op.args[0], source))[slice(*bounds)])
        lengths = [
            self._number(s) if isinstance(s, Value) else self._extent(*s)
            for s in sources(value, axis)
        ]
        if not lengths:
            raise _Unknown
        return next((int(n) for n in lengths if n != 1), 1)

    def _number(self, value: Value) -> Any:
        op = value.op
        if isinstance(value, Const) or (value in self._inputs and not value.is_array):
            return value.value if isinstance(value, Const) else self._inputs[value]
        if op is not None and op.is_a(ops.Dim):
            return self._extent(op.args[0], op.as_a(ops.Dim).axis)
        if op is None or not isinstance(op.primitive, ops.Elementwise) or value.is_array:
            raise _Unknown
        numbers = [self._number(arg) for arg in op.args]
        if op.is_a(ops.Cast):
            return value.dtype.type(numbers[0]).item()
        return (op.primitive.operator or op.primitive).function(*numbers)
