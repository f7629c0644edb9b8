"""Recognises the running totals of a loop, which its turns can add to in any order."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from srcad import ops
from srcad.ir.nodes import Op, Value
from srcad.ir.types import Scalar
from srcad.ops import LoopParts


class _NoTotal(Exception):
    pass


def is_total(loop: LoopParts, slot: int) -> bool:
    """Whether a carried scalar is only ever added to, and never looked at."""
    carried = loop.carried[slot]
    if not isinstance(carried.type, Scalar) or carried.dtype.kind not in "fci":
        return False
    if carried.dtype == np.float16:  # its sums show their order
        return False
    sums = {carried}  # each is the carried value, plus something that does not depend on it
    try:
        _follow(loop.body.ops, sums)
    except _NoTotal:
        return False
    yielded = [k for k, value in enumerate(loop.body.results) if value in sums]
    return yielded == [slot + 1]


def _follow(operations: Sequence[Op], sums: set[Value]) -> None:
    for op in operations:
        given = [k for k, arg in enumerate(op.args) if arg in sums]
        if op.is_a(ops.Loop):
            loop = LoopParts(op)
            _insist(sums.isdisjoint(loop.bounds))
            slots = [k for k, initial in enumerate(loop.initial) if initial in sums]
            sums.update(loop.carried[k] for k in slots)
            _follow(loop.body.ops, sums)
            _insist([k - 1 for k, v in enumerate(loop.body.results) if v in sums] == slots)
            sums.update(loop.final[k] for k in slots)
        elif op.regions:
            _insist(not given)
            for region in op.regions:
                _follow(region.ops, sums)
            for result, *sides in zip(op.results, *(region.results for region in op.regions)):
                _insist(len({side in sums for side in sides}) == 1)
                if sides[0] in sums:
                    sums.add(result)
        elif given:
            function = ops.function_of(op)
            adds = function is np.add or (function is np.subtract and given == [0])
            _insist(len(given) == 1 and adds and op.result.type == op.args[given[0]].type)
            sums.add(op.result)


def _insist(holds: bool) -> None:
    if not holds:
        raise _NoTotal
