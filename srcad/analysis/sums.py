"""Finds the marked vectors of which a derivative needs nothing but the sum."""

from __future__ import annotations

import collections
from collections.abc import Hashable

import numpy as np

from srcad import ops
from srcad.ir.nodes import Block, Op, Value
from srcad.ops.abridging import Summands
from srcad.ops.ufuncs import ImaginaryPart


def only_summed(block: Block) -> dict[tuple[Hashable, ...], bool]:
    """For the place of each marker, whether that is so."""
    markers = [op for op in block.walk() if op.is_a(Summands)]
    if not markers:
        return {}
    readers: dict[Value, list[Op]] = collections.defaultdict(list)
    kept = set(block.results)
    for op in block.walk():
        kept.update(result for region in op.regions for result in region.results)
        if op.regions:
            kept.update(op.args)
        for arg in [*op.primitive.inputs(op), *op.primitive.written(op)]:
            readers[arg].append(op)

    def is_summed(value: Value) -> bool:
        return value not in kept and all(
            _sums(op) or (_is_uniformly_linear(op, value) and is_summed(op.result))
            for op in readers[value]
        )

    failed = {op.as_a(Summands).place for op in markers if not is_summed(op.result)}
    return {place: place not in failed for place in (op.as_a(Summands).place for op in markers)}


def _sums(op: Op) -> bool:
    primitive = op.primitive
    is_sum = isinstance(primitive, ops.Reduce) and primitive.kind == "sum"
    return is_sum and op.args[0].ndim - 1 in op.as_a(ops.Reduce).axes


def _is_uniformly_linear(op: Op, value: Value) -> bool:
    """Whether it does the same linear thing to each entry of `value`."""
    if op.is_a(ops.Copy, ops.Cast, ImaginaryPart):
        return True
    others = [arg for arg in op.args if arg is not value]
    if ops.function_of(op) in (np.negative, np.conjugate):
        return True
    return ops.function_of(op) is np.multiply and len(others) == 1 and not others[0].ndim
