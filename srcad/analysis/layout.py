"""The order in memory that NumPy would give each array, where that is certain."""

from __future__ import annotations

from srcad.ir.nodes import Block, Const, Value
from srcad.ops import Loop, key_of
from srcad.ops.elementwise import Elementwise
from srcad.ops.indexing import EVERYTHING

Order = tuple[int, ...] | None  # the axes, from the largest stride to the smallest
_ALWAYS_C = ("reshape", "arange", "literal", "pack", "matmul")


class Layouts:
    """Layouts are asked for rarely, so they are worked out on demand."""

    def __init__(self, block: Block) -> None:
        self._facts: dict[Value, tuple[Order, bool]] = {}
        self._inflows: dict[Value, list[Value]] = {}
        for op in block.walk():
            if op.name == "loop":
                loop = Loop(op)
                for k, carried in enumerate(loop.carried):
                    self._inflows[carried] = [loop.initial[k], loop.following[k]]
                    self._inflows[loop.final[k]] = [carried]
            elif op.regions:
                for k, result in enumerate(op.results):
                    self._inflows[result] = [region.results[k] for region in op.regions]

    def order(self, value: Value) -> Order:
        """The order of a contiguous array; None if it has gaps, or if that is not known."""
        order, dense = self._fact(value)
        return order if dense else None

    def is_c_order(self, value: Value) -> bool:
        return _is_ascending(self._fact(value)[0], value)

    def has_gaps(self, vector: Value) -> bool:
        """Whether it is a column of a C-ordered array whose rows are surely longer than 1."""
        op = vector.op
        if op is None or op.name != "index" or vector.ndim != 1 or not self.is_c_order(op.args[0]):
            return False
        return isinstance(key_of(op)[-1], Value) and (op.args[0].dims[-1] or 0) > 1

    def _fact(self, value: Value) -> tuple[Order, bool]:
        if value not in self._facts:
            self._facts[value] = self._derive(value)
        return self._facts[value]

    def _derive(self, value: Value) -> tuple[Order, bool]:
        ascending, op = tuple(range(value.ndim)), value.op
        if value in self._inflows:
            known = dict(self._facts)
            self._facts[value] = ascending, True  # assumed, and then checked around the loop
            if all(self.order(v) and self.is_c_order(v) for v in self._inflows[value]):
                return ascending, True
            self._facts = known
            return None, False
        if op is None:
            order = {"C": ascending, "F": ascending[::-1]}.get(value.order)
            return order, order is not None
        if op.name == "transpose":
            order, dense = self._fact(op.args[0])
            return order and tuple(op.attrs["axes"].index(axis) for axis in order), dense
        if op.name == "index":
            return self._of_view(value)
        if op.attrs.get("ravel"):
            return ascending, True
        if op.name == "reshape" and not (self.order(op.args[0]) and self.is_c_order(op.args[0])):
            return None, False
        if value.ndim < 2 and op.name not in ("call", "list_get", "list_pop", "shadow"):
            return ascending, True
        followed = op.attrs.get("like") or ()
        if isinstance(op.primitive, Elementwise) or op.attrs.get("order") == "K":
            followed = op.args
        elif op.name in ("reduce", "cumulative", "concatenate", "gather", "pack", "matmul"):
            inherits = all(self.is_c_order(arg) for arg in op.args if arg.ndim > 1)
            return (ascending, True) if inherits else (None, False)
        elif op.name not in (*_ALWAYS_C, "broadcast", "copy"):
            return None, False
        wide = [arg for arg in followed if sum(n != 1 for n in arg.dims) > 1]
        if all(map(self.is_c_order, wide)):
            return ascending, True
        orders = {self._fact(arg)[0] if arg.dims == value.dims else None for arg in wide}
        order = orders.pop() if len(orders) == 1 else None
        return order, order is not None

    def _of_view(self, view: Value) -> tuple[Order, bool]:
        assert view.op is not None
        base, key = view.op.args[0], key_of(view.op)
        if not self.is_c_order(base):
            return None, False
        parts = [part for part in key if part is not None]
        while parts and not isinstance(parts[0], slice):
            parts.pop(0)
        step = parts[0].step if parts else None
        unit_step = step is None or (isinstance(step, Const) and step.value == 1)
        dense = self._fact(base)[1] and unit_step and all(part == EVERYTHING for part in parts[1:])
        strided = any(isinstance(part, slice) and part.step is not None for part in parts)
        return (None if strided and view.ndim > 1 else tuple(range(view.ndim))), dense


def _is_ascending(order: Order, value: Value) -> bool:
    long_axes = [axis for axis in order or () if value.dims[axis] != 1]
    return order is not None and long_axes == sorted(long_axes)
