"""Puts a NaN in place of a zero that would pass for a discarded or a flat entry, but is neither."""

from __future__ import annotations

import collections
import math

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
            for logarithm in self._masked_logarithms(op.args[0], op, _DEPTH):
                self._undone[logarithm].append((op.args[0], seed))
        for exponent, later in self._undone.get(op, ()):
            is_used = ops.apply("equal", exponent, -math.inf) & ops.apply("not_equal", later, 0)
            term = ops.where(anywhere(is_used) & ops.apply("isinf", op.result), math.nan, term)
        return term

    def _masked_logarithms(self, value: Value, exponential: Op, depth: int) -> set[Op]:
        """Those in which the value is linear, and of which it discards nothing."""
        op = value.op
        if op is None or op.block is not exponential.block or op.regions or not depth:
            return set()
        if not self._activity.is_active(value) or self._storage.is_written(value):
            return set()
        primitive, function = op.primitive, ops.function_of(op)
        if isinstance(primitive, ops.Elementwise) and (primitive.is_slow or function is np.square):
            is_found = primitive.is_logarithm and self._activity.cotangent_is_masked(value)
            return {op} if is_found else set()
        is_whole_view = isinstance(primitive, View) and primitive.shows_every_entry(op)
        if function is np.power or (primitive.discards(op) and not is_whole_view):
            return set()
        found = [self._masked_logarithms(x, exponential, depth - 1) for x in primitive.inputs(op)]
        is_product = function is np.multiply or op.is_a(ops.Matmul)
        return set() if is_product and all(found) else set().union(*found)


def of_overflows(op: Op, operand: int, term: Value, seed: Value) -> Value:
    """The slope of 0 in `log(exp(800))` is not one that flattens the overflow."""
    primitive = op.as_a(ops.Elementwise)
    if not (primitive.is_steep or primitive.is_slow) or primitive.chooses:
        return term
    are_infinite = ops.apply("isinf", op.result) & ops.apply("isinf", op.args[operand])
    vanishes = ops.apply("equal", term, 0) & ops.apply("not_equal", seed, 0)
    return ops.where(are_infinite & vanishes, math.nan, term)
