"""A field with axes of its own is dense in the IR, but NumPy has a gap after each record of it."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from srcad import ops
from srcad.frontend.model import flow, specialising
from srcad.frontend.model.trace import trace
from srcad.frontend.numpy import identity
from srcad.ir.nodes import Const, Value, is_const


def reshaped(array: Value, extents: Sequence[Value]) -> Any:
    """`array` in another shape. That is a copy if one of its axes would run across a gap."""
    own = _own_axes(array)
    if not own:
        return ops.reshape(array, extents, view=None)
    record = _volume(ops.shape(array)[-own:])
    tests = [ops.apply("equal", _volume(extents[-k:]), record) for k in range(1, len(extents) + 1)]

    def view() -> Value:
        return ops.reshape(array, extents, view=None)

    def copy() -> Value:
        return ops.reshape(ops.copy(array, "C"), extents, view=None)

    for count, fits in enumerate(tests, 1):
        if is_const(fits, True):
            return identity.with_gaps(view(), count) if count < len(extents) else view()
    is_view = functools.reduce(operator.or_, tests, ops.apply("equal", record, 1))
    if (check := specialising.assumption()) is None:
        return flow.branch(is_view, view, copy)
    check(ops.apply("logical_not", is_view))
    return copy()


def _own_axes(array: Value) -> int:
    array = identity.as_passed(array)
    if not identity.has_gaps_in_numpy(array):
        return 0
    while array not in trace.gapped and array.op is not None:  # it is a slice
        array = array.op.args[0]
    return trace.gapped[array]


def _volume(extents: Sequence[Value]) -> Value:
    return math.prod(extents, start=Const(1))
