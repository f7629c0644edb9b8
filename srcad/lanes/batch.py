"""The state of one batching: what each value has become, and where its axis of lanes lies."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value, definitions, free_values, operands
from srcad.ir.primitive import Aliasing, Primitive
from srcad.ir.types import BOOL, INT, Array, ListOf, Scalar, Type, fits
from srcad.lanes.dependence import Dependence
from srcad.lanes.extents import Foresight
from srcad.ops import control
from srcad.ops.indexing import EVERYTHING
from srcad.ops.shapes import static_dims

Item = TypeVar("Item")
Rule = Callable[["Batch", Op], Sequence[Value]]
RULES: dict[type[Primitive], Rule] = {}


class Unbatchable(Exception):
    """This cannot run in lanes, so its members take turns."""


def rule(*kinds: type[Primitive]) -> Callable[[Rule], Rule]:
    """A rule emits an operation of which something varies, and returns what its results become."""

    def declare(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return declare


@dataclasses.dataclass
class Batch:
    """A value that varies gains an axis of `width` lanes: its first if `outermost`, else its last.

    Where there is a `mask`, it holds for at least one lane. The other lanes compute anything, but
    they neither raise nor write.
    """

    storage: Storage
    dependence: Dependence
    width: Value
    outermost: bool
    values: dict[Value, Value] = dataclasses.field(default_factory=dict)
    mask: Value | None = None
    contiguous: set[Value] = dataclasses.field(default_factory=set)  # which reshapes must view
    special: dict[Op, Callable[[], Sequence[Value]]] = dataclasses.field(default_factory=dict)

    def varies(self, value: Value) -> bool:
        return self.dependence.varies(value)

    def __getitem__(self, value: Value) -> Value:
        return self.values.get(value, value)

    def uniform(self, values: Sequence[Value]) -> list[Value]:
        """Operands that all lanes must share, as extents are."""
        if any(map(self.varies, values)):
            raise Unbatchable
        return [self[value] for value in values]

    # The axis of lanes

    def with_lane(self, items: Sequence[Item], lane: Item) -> list[Item]:
        return [lane, *items] if self.outermost else [*items, lane]

    def axis(self, axis: int) -> int:
        """Where an axis of one member lies among all."""
        return axis + 1 if self.outermost else axis

    def widened(self, type_: Type) -> Type:
        if isinstance(type_, ListOf):
            return ListOf(self.widened(type_.element))
        if not isinstance(type_, Scalar | Array):
            raise Unbatchable
        dims = type_.dims if isinstance(type_, Array) else ()
        return Array(type_.dtype, tuple(self.with_lane(dims, static_dims([self.width])[0])))

    def wide(self, value: Value) -> Value:
        """With lanes, even if they are all alike."""
        found = self[value]
        if self.varies(value):
            return found
        if not isinstance(value.type, Scalar | Array):
            raise Unbatchable
        source = found if found.is_array else ops.cast(found, found.dtype)
        extents = self.with_lane(ops.shape(found), self.width)
        return ops.broadcast(self.line_up(source, False, 0), extents)

    def line_up(self, found: Value, has_lanes: bool, rank: int) -> Value:
        """Ready to broadcast against an array with lanes and `rank` other axes."""
        if self.outermost:
            missing = rank + 1 - found.ndim if has_lanes else 0
            return ops.index(found, [EVERYTHING, *[None] * missing]) if missing > 0 else found
        if has_lanes or not found.ndim:
            return found
        return ops.index(found, [*[EVERYTHING] * found.ndim, None])

    def aligned(self, value: Value, rank: int) -> Value:
        return self.line_up(self[value], self.varies(value), rank)

    def lanes_first(self, found: Value) -> Value:
        if self.outermost:
            return found
        return ops.transpose(found, [found.ndim - 1, *range(found.ndim - 1)])

    def from_lanes_first(self, found: Value) -> Value:
        return found if self.outermost else ops.transpose(found, [*range(1, found.ndim), 0])

    def emit(self, op: Op, args: Sequence[Any], primitive: Primitive | None = None) -> list[Value]:
        """The same operation, with lanes in its results."""
        types = [self.widened(result.type) for result in op.results]
        return builder.emit(primitive or op.primitive, args, types).results

    # Masks

    @contextlib.contextmanager
    def masked(self, mask: Value | None) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        try:
            yield
        finally:
            self.mask = outer

    def within_mask(self, condition: Value) -> Value:
        return condition if self.mask is None else self.mask & condition

    def select(self, mask: Value, chosen: Value, other: Value) -> Value:
        """Lane by lane, between arrays with lanes."""
        return ops.where(self.line_up(mask, True, chosen.ndim - 1), chosen, other)

    def require(self, holds: Value, error: type[BaseException], message: str) -> None:
        """`holds` is a bool, or one for each lane."""
        if holds.ndim:
            if self.mask is not None:
                holds = holds | ops.apply("logical_not", self.mask)
            holds = ops.reduce("all", holds, [0])
        ops.require(holds, error, message)

    # Operations

    def run(self, operations: Sequence[Op]) -> None:
        for op in operations:
            with builder.stamped(op.position, op.derived):
                if op in self.special:
                    results = self.special[op]()
                elif any(map(self._involves_lanes, op.walk())):
                    results = self._in_lanes(op)
                else:
                    builder.clone([op], self.values)
                    continue
            for old, new in zip(op.results, results):
                self.bind(old, new)

    def bind(self, old: Value, new: Value) -> None:
        if self.varies(old) and not fits(new.type, expected := self.widened(old.type)):
            assert new.is_array and (new.dtype, new.ndim) == (old.dtype, old.ndim + 1), old.op
            new.type = expected  # only the static extents differ
        if old in self.contiguous and self.varies(old):
            new = ops.copy(new)
        new.name = new.name or old.name
        self.values[old] = new

    def _involves_lanes(self, op: Op) -> bool:
        return op in self.special or any(map(self.varies, (*operands(op), *definitions(op))))

    def _in_lanes(self, op: Op) -> Sequence[Value]:
        kind = ops.Elementwise if op.is_a(ops.Elementwise) else type(op.primitive)
        if kind in RULES:
            try:
                with builder.building() as attempt:
                    results = RULES[kind](self, op)
            except Unbatchable:
                if any(inner.is_a(ops.Loop) for inner in op.walk()):
                    raise  # the whole loop over members does that better
            else:
                builder.append(attempt.ops)
                return results
        return self.lane_by_lane(op)

    def lane_by_lane(self, op: Op) -> Sequence[Value]:
        """What serves for any operation with no rule: a loop over the lanes."""
        outer = [value for value in free_values([op]) if self.varies(value)]
        if not self._can_take_turns(op, outer):
            raise Unbatchable
        foresight = _WithLanes(self, op)
        shapes = [foresight.shape(result) for result in op.results]
        stacks = []
        for result, shape in zip(op.results, shapes):
            if shape is None:  # they may differ from lane to lane
                raise Unbatchable
            stacks.append(ops.zeros(self.with_lane(shape, self.width), result.dtype))

        def turn(lane: Value) -> None:
            with builder.building() as block:
                copies = self.values | {value: self.one_lane(value, lane) for value in outer}
                builder.clone([op], copies)
                for stack, result in zip(stacks, op.results):
                    key = self.with_lane([EVERYTHING] * result.ndim, lane)
                    ops.store(stack, key, copies[result])
            if self.mask is None:
                builder.append(block.ops)
            else:
                ops.branch(ops.index(self.mask, [lane]), block, Block(), [])

        control.counted_loop(0, self.width, turn)
        return stacks

    def one_lane(self, value: Value, lane: Value) -> Value:
        key: list[Any] = self.with_lane([EVERYTHING] * value.ndim, lane)
        own = ops.index(self[value], key, keep_array=value.is_array)
        return ops.cast(own, own.dtype, weak=True) if value.is_weak else own

    def _can_take_turns(self, op: Op, outer: Sequence[Value]) -> bool:
        if not all(isinstance(value.type, Scalar | Array) for value in (*outer, *op.results)):
            return False
        if not all(map(self.varies, op.results)):
            return False
        written = self.storage.writes(op)
        if any(self.storage.find(value) in written for value in free_values([op])):
            return False
        for inner in op.walk():
            # A lane's arrays are strided, and may be copies of what the member was given.
            is_reshape = isinstance(inner.primitive, ops.Reshape) and inner.primitive.view
            if is_reshape or inner in self.special or inner.is_a(ops.Distinct, ops.Shadow):
                return False
        is_fresh = op.aliasing is Aliasing.NONE
        return is_fresh or not any(map(self.dependence.is_written, op.results))


class _WithLanes(Foresight):
    """Extents of one lane's results, from operands that have been widened."""

    def __init__(self, batch: Batch, op: Op) -> None:
        super().__init__([op])
        self._batch = batch

    def outer_axis(self, array: Value, axis: int) -> Value | None:
        batch = self._batch
        return ops.dim(batch[array], batch.axis(axis) if batch.varies(array) else axis)

    def outer_integer(self, number: Value) -> Value | None:
        return None if self._batch.varies(number) else self._batch[number]


def any_lane(mask: Value) -> Value:
    count = ops.reduce("sum", ops.cast(mask, INT.dtype), [0])  # as wide as what it is made from
    return ops.cast(count > 0, BOOL.dtype, weak=True)
