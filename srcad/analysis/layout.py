"""The order in memory that NumPy would give each array, where that is certain."""

from __future__ import annotations

import collections

from srcad import ops
from srcad.ir.layouts import UNKNOWN, Layout, c_order
from srcad.ir.nodes import Block, Const, Value
from srcad.ir.primitive import Passage


class Layouts:
    """Layouts are asked for rarely, so they are worked out on demand."""

    def __init__(self, block: Block) -> None:
        self._known: dict[Value, Layout] = {}
        self._inflows: dict[Value, list[Value]] = collections.defaultdict(list)
        for op in block.walk():
            for flow in op.primitive.flows(op):
                if flow.passage is not Passage.COLLECTS:
                    self._inflows[flow.target].append(flow.source)

    def order(self, value: Value) -> tuple[int, ...] | None:
        """The order of a contiguous array; None if it has gaps, or if that is not known."""
        layout = self.of(value)
        return layout.order if layout.is_dense else None

    def is_c_order(self, value: Value) -> bool:
        return self.of(value).is_ascending(value)

    def has_gaps(self, array: Value) -> bool:
        """Whether it surely skips entries of its memory, if it has more than one."""
        op = array.op
        if op is None or not op.is_a(ops.Index) or not array.ndim:
            return array.is_specialised and not array.order
        base, last = op.args[0], ops.key_of(op)[-1]
        if isinstance(last, Value):  # a column. A parameter's free extents are not 1
            is_wide = (base.dims[-1] or 0) > 1 or (base.dims[-1] is None and base.is_specialised)
            return is_wide and any(n != 1 for n in array.dims) and self.is_c_order(base)
        is_stepped = last is not None and isinstance(last.step, Const) and last.step.value != 1
        return is_stepped and array.dims[-1] != 1 and self.is_c_order(base)

    def of(self, value: Value) -> Layout:
        if value not in self._known:
            self._known[value] = self._derive(value)
        return self._known[value]

    def _derive(self, value: Value) -> Layout:
        if value in self._inflows:
            return self._merged(value)
        if value.op is not None:
            return value.op.primitive.layout(value.op, self.of)
        ascending = tuple(range(value.ndim))
        order = {"C": ascending, "F": ascending[::-1]}.get(value.order)
        return Layout(order, order is not None)

    def _merged(self, value: Value) -> Layout:
        """C order is assumed, and then checked around the loop."""
        known = dict(self._known)
        self._known[value] = c_order(value.ndim)
        if all(self.of(source).is_c_contiguous(source) for source in self._inflows[value]):
            return c_order(value.ndim)
        self._known = known
        return UNKNOWN
