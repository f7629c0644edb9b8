"""The order in memory that NumPy would give each array, where that is certain."""

from __future__ import annotations

import collections

from srcad.ir.layouts import UNKNOWN, Layout, c_order
from srcad.ir.nodes import Block, Value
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
