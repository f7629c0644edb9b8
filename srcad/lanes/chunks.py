"""Turns a loop over members into a loop over chunks of them, if the members are independent.

They are when all that they write outside themselves is their own rows of arrays, running totals,
and one more item of a list.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from srcad import ops
from srcad.analysis.extents import Extents
from srcad.analysis.storage import Storage, is_memory, root
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, as_value, free_values, is_const, operands
from srcad.ir.primitive import Aliasing
from srcad.ir.types import INT
from srcad.lanes import arithmetic, arranging, control, indexing
from srcad.lanes.batch import Batch, Unbatchable
from srcad.lanes.dependence import Dependence
from srcad.lanes.totals import is_total
from srcad.ops import LoopParts
from srcad.ops.control import counted_loop
from srcad.ops.indexing import EVERYTHING

_RULE_MODULES = arithmetic, arranging, control, indexing


@dataclasses.dataclass(frozen=True)
class Shape:
    """How the chunks are laid out."""

    outermost: bool  # the lanes are the first axis, and not the last
    fixed_width: int | None  # if so, the last chunk is filled up with its last member


class Independent:
    """A loop whose turns are independent. Making one raises `Unbatchable` if that is not proved."""

    def __init__(self, op: Op, storage: Storage) -> None:
        loop = self.loop = LoopParts(op)
        self.storage = storage
        if loop.kind != "forward" or not loop.is_counted or loop.tapes:
            raise Unbatchable
        is_natural = isinstance(loop.start, Const) and loop.start.value >= 0
        if not is_natural or not is_const(loop.step, 1):
            raise Unbatchable
        if any(inner.effect.is_observable for inner in op.walk()):
            raise Unbatchable
        if not all(is_total(loop, slot) for slot in range(len(loop.carried))):
            raise Unbatchable
        self._extents = Extents()
        self.users: dict[Value, list[Op]] = collections.defaultdict(list)
        for inner in loop.body.walk():
            for value in dict.fromkeys(operands(inner)):
                self.users[value].append(inner)
        outer = [value for value in free_values(loop.body.ops) if is_memory(value)]
        self.outer = set(outer)
        written = [value for value in outer if storage.find(value) in storage.writes(op)]
        if len({storage.find(value) for value in written}) < len(written):
            raise Unbatchable  # they may overlap
        self.rows = {value: self._axis_of_rows(value) for value in written if value.is_array}
        self.appends = [self._only_append(value) for value in written if not value.is_array]
        sources = [loop.index, *loop.carried, *self.rows]
        others = [inner for inner in loop.body.ops if inner not in self.appends]
        self.dependence = Dependence(others, storage, sources)
        if any(self.dependence.varies(value) for value in outer if value not in self.rows):
            raise Unbatchable

    def member_axis(self, op: Op) -> int | None:
        """The axis along which a read or a write picks the member's own row, if it does."""
        parts = [part for part in ops.key_of(op) if part is not None]
        return next((k for k, part in enumerate(parts) if part is self.loop.index), None)

    def has_all_rows(self, array: Value, axis: int, accesses: Sequence[Op]) -> bool:
        """Whether the loop raises, unless the array has a row for each member."""
        if any(op.block is self.loop.body for op in accesses):
            return True
        return self._extents.key((array, axis)) == self._extents.key(self.loop.stop)

    def _axis_of_rows(self, array: Value) -> int:
        accesses = [op for op in self.users[array] if not op.is_a(ops.Dim)]
        for op in accesses:
            if not op.is_a(ops.Index, ops.Store) or array in op.args[1:]:
                raise Unbatchable
        axes = {self.member_axis(op) for op in accesses}
        axis = axes.pop() if len(axes) == 1 else None
        if axis is None or not self.has_all_rows(array, axis, accesses):
            raise Unbatchable
        return axis

    def _only_append(self, items: Value) -> Op:
        op, *others = self.users[items]
        if others or not op.is_a(ops.ListAppend) or op.block is not self.loop.body:
            raise Unbatchable
        item = op.args[1]
        is_own = item.is_array and item.op is not None and item.op.aliasing is Aliasing.NONE
        if is_memory(item) and not (is_own and item not in self.outer):
            raise Unbatchable
        if item.is_array and self.storage.overwritten_after(item, op):
            raise Unbatchable
        return op


def in_chunks(members: Independent, shape: Shape, width: Value) -> list[Value]:
    """Emits the loop again, `width` members at a time, and returns what its results become."""
    loop = members.loop
    count = ops.cast(loop.stop, INT.dtype, weak=True) - loop.start
    if isinstance(count, Const) and isinstance(width, Const) and count.value == width.value:
        totals = _Chunk(members, shape, loop.start, width, width).run(loop.initial)
        return [_weak(loop.stop), *totals]
    width.name = "width"
    body = Block([Value(INT, "chunk")], [], [Const(True)])
    carried = [Value(value.type, value.name) for value in loop.carried]
    with builder.building(body):
        first = loop.start + body.params[0] * width
        present = _weak(ops.apply("minimum", width, loop.stop - first))
        first.name, present.name = "first", "members"
        chunk = _Chunk(members, shape, first, present, width if shape.fixed_width else present)
        following = chunk.run(carried)
    op = ops.control.loop("forward", [0, (count + width - 1) // width, 1], body)
    totals = [LoopParts(op).carry(*parts) for parts in zip(loop.initial, carried, following)]
    return [_weak(loop.stop), *totals]


def _weak(number: Value) -> Value:
    return ops.cast(number, INT.dtype, weak=True)


class _Chunk:
    """The members from `first` on, of which `present` are in the loop's range."""

    def __init__(
        self, members: Independent, shape: Shape, first: Value, present: Value, width: Value
    ) -> None:
        self._members, self._loop, self._first, self._present = (
            members,
            members.loop,
            first,
            present,
        )
        self._is_padded = present is not width
        self._span = slice(first, first + present)
        self._batch = Batch(members.storage, members.dependence, width, shape.outermost)
        self._copied_rows: list[tuple[Value, Value]] = []

    def run(self, totals: Sequence[Value]) -> list[Value]:
        batch, loop = self._batch, self._loop
        lanes = ops.arange(batch.width)
        positions = ops.apply("minimum", lanes, self._present - 1) if self._is_padded else lanes
        batch.values[loop.index] = positions + self._first
        for carried in loop.carried:
            batch.values[carried] = ops.zeros([batch.width], carried.dtype)
        self._find_contiguous()
        for array, axis in self._members.rows.items():
            self._open_rows(array, axis)
        if not self._is_padded:
            self._slice_inputs()
        for op in self._members.appends:
            batch.special[op] = functools.partial(self._append, op)
        batch.run(loop.body.ops)
        for rows, copy in self._copied_rows:
            ops.store(rows, [], self._trimmed(copy))
        sums = []
        for total, carried, following in zip(totals, loop.carried, loop.following):
            terms = batch.wide(following)
            if self._is_padded:
                terms = ops.where(lanes < self._present, terms, carried.dtype.type(0))
            added = ops.cast(ops.reduce("sum", terms, [0]), carried.dtype, carried.is_weak)
            sums.append(ops.cast(total + added, carried.dtype, carried.is_weak))
        return sums

    def _find_contiguous(self) -> None:
        for op in self._loop.body.walk():
            if isinstance(op.primitive, ops.Reshape) and op.primitive.view:
                maker = root(op.args[0]).op
                is_own = maker is not None and root(op.args[0]) not in self._members.outer
                if maker is not None and is_own and maker.aliasing is Aliasing.NONE:
                    self._batch.contiguous.add(root(op.args[0]))

    def _rows(self, array: Value, axis: int) -> Value:
        """A view of the members' rows, with that axis as the lanes."""
        if not self._members.has_all_rows(array, axis, []):
            is_long_enough = self._span.stop <= ops.dim(array, axis)
            ops.require(is_long_enough, IndexError, f"index is out of bounds for axis {axis}")
        view = ops.index(array, [*[EVERYTHING] * axis, self._span])
        others = [k for k in range(array.ndim) if k != axis]
        return ops.transpose(view, self._batch.with_lane(others, axis))

    def _trimmed(self, found: Value) -> Value:
        if not self._is_padded:
            return found
        key = self._batch.with_lane([EVERYTHING] * (found.ndim - 1), slice(self._present))
        return ops.index(found, key)

    def _key_in_row(self, op: Op) -> list[Any]:
        key = ops.key_of(op)
        del key[next(k for k, part in enumerate(key) if part is self._loop.index)]
        return key

    def _slice_inputs(self) -> None:
        """The rows of an array that nothing writes are a view of it, where a gather would copy."""
        members, batch = self._members, self._batch
        for op in members.users[self._loop.index]:
            array = op.args[0]
            if not op.is_a(ops.Index) or array not in members.outer or array in members.rows:
                continue
            axis = members.member_axis(op)
            if axis is not None and members.has_all_rows(array, axis, [op]):
                batch.special[op] = functools.partial(self._read_input, op, axis)

    def _read_input(self, op: Op, axis: int) -> Sequence[Value]:
        rows = self._read(op, self._rows(op.args[0], axis))[0]
        is_strided = not self._batch.outermost and rows.ndim > 1
        return [ops.copy(rows) if is_strided else rows]

    def _read(self, op: Op, rows: Value) -> Sequence[Value]:
        return [indexing.read(self._batch, op, rows, True, self._key_in_row(op))]

    def _open_rows(self, array: Value, axis: int) -> None:
        batch, users = self._batch, self._members.users[array]
        with builder.stamped(users[0].position, users[0].derived):
            rows = self._rows(array, axis)
        accesses = [op for op in users if not op.is_a(ops.Dim)]
        writes_through = self._is_padded and all(map(self._is_plain_store, accesses))
        if self._is_padded and not writes_through:
            order = [axis, *(k for k in range(array.ndim) if k != axis)]
            own = ops.gather(ops.transpose(array, order), [batch[self._loop.index]])
            self._copied_rows.append((rows, ops.copy(batch.from_lanes_first(own))))
            rows = self._copied_rows[-1][1]
        for op in users:
            if op.is_a(ops.Dim):
                batch.special[op] = lambda op=op: builder.repeat(op, op.args).results  # type: ignore[misc]
            elif op.is_a(ops.Index):
                batch.special[op] = functools.partial(self._read, op, rows)
            else:
                batch.special[op] = functools.partial(self._write, op, rows, writes_through)

    def _is_plain_store(self, op: Op) -> bool:
        """Whether all lanes make it, at the same place in their rows."""
        dependence, around = self._members.dependence, self._members.storage.ancestors(op)
        if not op.is_a(ops.Store) or any(map(dependence.diverges, around)):
            return False
        return sum(map(dependence.varies, op.args[2:])) == 1

    def _write(self, op: Op, rows: Value, is_trimmed: bool) -> Sequence[Value]:
        batch, value = self._batch, op.args[1]
        if not is_trimmed or not batch.varies(value):
            indexing.write(batch, op, rows, self._key_in_row(op))
            return []
        whole, batch.values[value] = batch[value], self._trimmed(batch[value])
        indexing.write(batch, op, rows, self._key_in_row(op))
        batch.values[value] = whole
        return []

    def _append(self, op: Op) -> Sequence[Value]:
        batch, (items, item) = self._batch, op.args

        def append(lane: Value) -> None:
            own = batch.one_lane(item, lane) if batch.varies(item) else batch[item]
            ops.list_append(items, ops.copy(own))

        counted_loop(as_value(0), self._present, append)
        return []
