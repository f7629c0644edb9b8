"""Finds the entries of a table of differences that cannot move, such as `x[i] - x[i]`.

A root or a power of such an entry has an infinite slope, but nothing to apply it to.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from srcad import ops
from srcad.analysis.activity import Activity
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Const, Op, Value, as_value
from srcad.ir.types import Array, Scalar
from srcad.ops.ufuncs import keeps_zero

_DEPTH = 12  # of a search
_MOVES = (ops.Index, ops.Transpose, ops.Reshape, ops.Gather)


def moved_like(op: Op, whole: Value) -> Value | None:
    """What a view or a selection makes of another array of its operand's shape."""
    if not op.is_a(*_MOVES):
        return None
    result = Array(whole.dtype, op.result.dims) if op.result.is_array else Scalar(whole.dtype)
    return builder.emit(op.primitive, [whole, *op.args[1:]], [result]).result


class SelfPairs:
    def __init__(self, storage: Storage, activity: Activity) -> None:
        self._storage, self._activity = storage, activity

    def vanishing(self, value: Value) -> Value | None:
        """Where a formula is zero because it is made of differences between equal things."""

        @functools.cache
        def search(part: Value, depth: int) -> Value | None:
            op = self._maker(part) if depth else None
            if op is None:
                return None
            function, first = ops.function_of(op), op.args[0]
            if function is np.subtract and (same := self._are_same(op)) is not None:
                return same
            if function in (np.add, np.subtract, np.hypot):
                left, right = (search(arg, depth - 1) for arg in op.args)
                return None if left is None or right is None else left & right
            if function is np.multiply:
                return search(first, depth - 1) or search(op.args[1], depth - 1)
            if function is np.power and op.args[1].dtype.kind != "c":
                base = search(first, depth - 1)
                return None if base is None else base & (op.args[1] > 0)
            if function is np.divide or keeps_zero(function) or op.is_a(ops.Copy, ops.Cast):
                return search(first, depth - 1)
            if not _combines_entries(op) or first.op is None or first.op.block is not op.block:
                return None
            inner = search(first, depth - 1)
            return None if inner is None else _combined(op, ops.broadcast(inner, ops.shape(first)))

        return search(value, _DEPTH)

    def _maker(self, value: Value) -> Op | None:
        """The operation that made a differentiated value, if its operands are as they were."""
        op, storage = value.op, self._storage
        if op is None or op not in storage.start or op.regions or not op.args:
            return None
        if not self._activity.is_active(value) or storage.is_written(value):
            return None
        return None if any(storage.overwritten_after(arg, op) for arg in op.args) else op

    def _are_same(self, difference: Op) -> Value | None:
        """For two views of one array that broadcast against each other."""
        a, b = difference.args
        left, right = self._views(a), self._views(b)
        whole = left[0].args[0] if left else a
        is_shared = whole is (right[0].args[0] if right else b)
        if not is_shared or a.dims == b.dims or not a.ndim or not b.ndim:
            return None
        tests = []
        for mark in self._marks(whole, _DEPTH):
            marks = ops.broadcast(mark, ops.shape(whole))
            tests.append(ops.apply("equal", _viewed(left, marks), _viewed(right, marks)))
        return functools.reduce(operator.and_, tests) if tests else None

    def _views(self, value: Value) -> list[Op]:
        op = self._maker(value)
        if op is None or not op.is_a(*_MOVES) or op.is_a(ops.Gather):
            return []
        return [*self._views(op.args[0]), op]

    def _marks(self, value: Value, depth: int) -> list[Value]:
        """Two entries that agree in all of these are the same function of the inputs."""
        if isinstance(value, Const) or not value.ndim:
            return []
        if not self._activity.is_active(value):
            return [value]
        op = self._maker(value) if depth else None
        if op is not None and op.is_a(ops.Elementwise):
            operands = dict.fromkeys(op.args)
            return [mark for arg in operands for mark in self._marks(arg, depth // 2)]
        extents = ops.shape(value)
        return [ops.reshape(ops.arange(math.prod(extents, start=as_value(1))), extents)]


def _viewed(views: Sequence[Op], whole: Value) -> Value:
    for op in views:
        whole = moved_like(op, whole) or whole
    return whole


def _combines_entries(op: Op) -> bool:
    if op.is_a(ops.Matmul):
        return op.args[0].ndim > 1 and op.args[1].ndim <= 2
    is_sum = isinstance(op.primitive, ops.Reduce) and op.primitive.kind == "sum"
    return is_sum or op.is_a(*_MOVES)


def _combined(op: Op, is_zero: Value) -> Value | None:
    """Where the result is zero, given where the first operand is."""
    if isinstance(op.primitive, ops.Reduce):
        return ops.reduce("all", is_zero, op.primitive.axes, op.primitive.keepdims)
    if op.is_a(ops.Matmul):
        return ops.reduce("all", is_zero, [is_zero.ndim - 1], op.args[1].ndim > 1)
    return moved_like(op, is_zero)
