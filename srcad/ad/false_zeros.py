"""Puts a NaN in place of a zero that would pass for a discarded or a flat entry, but is neither."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator

import numpy as np

from srcad import ops
from srcad.analysis.activity import Activity
from srcad.analysis.storage import Storage
from srcad.ir.nodes import Op, Value
from srcad.ops.shapes import View
from srcad.ops.ufuncs import anywhere

_DEPTH = 8  # of a search


class FalseZeros:
    """Sees each term of one reverse sweep."""

    def __init__(self, storage: Storage, activity: Activity) -> None:
        self._storage, self._activity = storage, activity
        # For a logarithm, the exponents that it is part of, and the seeds of their exponentials.
        self._undone: dict[Op, list[tuple[Value, Value]]] = collections.defaultdict(list)

    def of_logarithms(self, op: Op, term: Value, seed: Value) -> Value:
        """The `exp` of `exp(sum(log(x)))` sends a zero back from 0, which no mask may trust."""
        if ops.function_of(op) in (np.exp, np.exp2, np.expm1) and op.result.dtype.kind == "f":
            for logarithm in dict.fromkeys(self._masked_logarithms(op.args[0], op, _DEPTH)):
                self._undone[logarithm].append((op.args[0], seed))
        for exponent, later in self._undone.get(op, ()):
            is_used = ops.apply("isinf", exponent) & ops.apply("not_equal", later, 0)
            term = ops.where(anywhere(is_used) & ops.apply("isinf", op.result), math.nan, term)
        return term

    def _masked_logarithms(self, value: Value, exponential: Op, depth: int) -> Iterator[Op]:
        """Those that the value is made from, with no constant or index in place of an entry."""
        op = value.op
        if op is None or op.block is not exponential.block or op.regions or not depth:
            return
        if not self._activity.is_active(value) or self._storage.is_written(value):
            return
        primitive = op.primitive
        if isinstance(primitive, ops.Elementwise) and primitive.is_slow:
            if primitive.is_logarithm and self._activity.cotangent_is_masked(value):
                yield op
            return
        is_whole_view = isinstance(primitive, View) and primitive.shows_every_entry(op)
        is_either = op.is_a(ops.Where) and all(map(self._activity.is_active, op.args[1:]))
        if is_whole_view or is_either or not primitive.discards(op):
            for arg in dict.fromkeys(primitive.inputs(op)):
                yield from self._masked_logarithms(arg, exponential, depth - 1)


def of_overflows(op: Op, operand: int, term: Value, seed: Value) -> Value:
    """The slope of 0 in `log(exp(800))` is not one that flattens the overflow."""
    primitive = op.as_a(ops.Elementwise)
    if not (primitive.is_steep or primitive.is_logarithm):
        return term
    are_infinite = ops.apply("isinf", op.result) & ops.apply("isinf", op.args[operand])
    vanishes = ops.apply("equal", term, 0) & ops.apply("not_equal", seed, 0)
    return ops.where(are_infinite & vanishes, math.nan, term)
