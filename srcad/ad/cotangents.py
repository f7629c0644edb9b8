"""Where the reverse sweep keeps each cotangent.

A scalar's cotangent is a value. So is an array's, until something must update part of it: then it
becomes a buffer, and each view of the array is also a view of the buffer. Where only the running
program knows what aliases what, the buffer is looked up by address in a shadow table.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable

from srcad import ops
from srcad.ad.singularities import Singularities
from srcad.analysis.activity import Activity
from srcad.analysis.extents import Extents, is_within
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Op, Value
from srcad.ir.primitive import Aliasing
from srcad.ir.types import Scalar, fits
from srcad.ops import lists
from srcad.ops.shapes import View


def is_true_view(op: Op | None) -> bool:
    return op is not None and op.aliasing is Aliasing.VIEW


def owner(value: Value) -> Value:
    """The value whose cotangent this one's is part of."""
    while value.op is not None and is_true_view(value.op):
        value = value.op.args[0]
    return value


def is_looked_up(value: Value, storage: Storage) -> bool:
    if isinstance(value.type, Scalar):
        return False
    return not (value.is_array and storage.by_value(value)) or storage.passes_through_list(value)


@dataclasses.dataclass(frozen=True)
class Cotangent:
    value: Value
    is_buffer: bool = False  # nothing else refers to it, and it is C-contiguous


class Cotangents:
    """The state of one reverse sweep, as the rules see it."""

    def __init__(self, storage: Storage, activity: Activity, extents: Extents) -> None:
        self._storage, self._extents = storage, extents
        self.is_active, self.is_masked = activity.is_active, activity.cotangent_is_masked
        self.singularities = Singularities(storage, activity)
        self.settled = self.singularities.settled
        self.state: dict[Value, Cotangent] = {}
        self.changed: list[Value] = []
        self._tables: dict[Hashable, Value] = {}
        self._outermost = builder.cursor.block

    def is_looked_up(self, value: Value) -> bool:
        return is_looked_up(value, self._storage)

    def take(self, value: Value) -> Value | None:
        if self.is_active(value) and self.is_looked_up(value):
            return self.buffer(value)
        found = self.state.pop(value, None)
        if found is None:
            return None
        self._extents.same_shape(found.value, value)
        return found.value

    def release(self, value: Value, as_buffer: bool = False) -> Cotangent:
        """Like `take`, but always with a value of the exact type, to pass out of a region."""
        if as_buffer:
            self.buffer(value)
        found = self.state.pop(value, None)
        if found is None:
            return Cotangent(self._zero(value), value.is_array)
        if not value.is_array:
            return Cotangent(ops.cast(found.value, value.dtype))
        if not fits(found.value.type, value.type):
            return Cotangent(ops.broadcast(found.value, ops.shape(value)), True)
        return found

    def adopt(self, value: Value, cotangent: Cotangent) -> None:
        """Accumulate a cotangent of the same shape, taking over its buffer if that is possible."""
        self._extents.same_shape(cotangent.value, value)
        vacant = owner(value) is value and value not in self.state and self.is_active(value)
        if cotangent.is_buffer and vacant and not self.is_looked_up(value):
            self.put(value, cotangent)
        else:
            self.add(value, cotangent.value)

    def put(self, value: Value, cotangent: Cotangent) -> None:
        if value.name and not cotangent.value.name:
            cotangent.value.name = f"d_{value.name}"
        self.state[value] = cotangent
        self.changed.append(value)

    def add(self, value: Value, cotangent: Value) -> None:
        if not self.is_active(value):
            return
        term = self._fitted(cotangent, value)
        held = self.state.get(owner(value))
        if not self.is_looked_up(value) and not (held and held.is_buffer):
            term, value = _through_whole_views(term, value)
            if owner(value) is value:
                if held is None and self._storage.is_written(term):
                    term = ops.copy(term)  # forward memory may change before this is used
                self.put(value, Cotangent(held.value + term if held else term))
                return
        ops.store(self.buffer(value), [], term, add=True)

    def buffer(self, value: Value) -> Value:
        if self.is_looked_up(value):
            found = lists.shadow(self._table(value), value)
        elif value.op is not None and is_true_view(value.op):
            found = builder.repeat(
                value.op, [self.buffer(value.op.args[0]), *value.op.args[1:]]
            ).result
        else:
            held = self.state.get(value)
            if held is None:
                self.put(value, Cotangent(self._zero(value), True))
            elif not held.is_buffer:
                same = fits(held.value.type, value.type)
                fresh = (
                    ops.copy(held.value) if same else ops.broadcast(held.value, ops.shape(value))
                )
                self.put(value, Cotangent(fresh, True))
            found = self.state[value].value
        self._extents.same_shape(found, value)
        return found

    def _zero(self, value: Value) -> Value:
        return ops.zeros_like(value) if value.is_array else ops.cast(0, value.dtype)

    def _table(self, value: Value) -> Value:
        group = self._storage.find(value)
        if group not in self._tables:
            with builder.building(self._outermost):
                self._tables[group] = lists.new_table()
            self._tables[group].name = "shadows"
        return self._tables[group]

    def _fitted(self, term: Value, value: Value) -> Value:
        """`term` summed down to the shape of `value`, in its dtype."""
        if term.ndim < value.ndim:
            term = ops.broadcast(term, ops.shape(value))
        wide = self._extents.shape(term)[term.ndim - value.ndim :]
        settled = [is_within(a, b) for a, b in zip(wide, self._extents.shape(value))]
        if term.ndim > value.ndim or not all(settled):
            term = ops.sum_to(term, ops.shape(value), settled)
        if term.dtype != value.dtype or (term.is_array and not value.is_array):
            term = ops.cast(term, value.dtype)
        self._extents.same_shape(term, value)
        return term


def _through_whole_views(term: Value, value: Value) -> tuple[Value, Value]:
    """A cotangent moved back through the views that show every entry, which need no buffer."""
    while (op := value.op) and isinstance(op.primitive, View):
        if not is_true_view(op) or not op.primitive.shows_every_entry(op):
            break
        term, value = op.primitive.transpose(op, term, 0), op.args[0]
    return term, value
