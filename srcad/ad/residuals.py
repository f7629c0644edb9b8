"""Brings forward values into the reverse sweep: as they are, recomputed, or from a tape.

A value that is saved becomes one more output of each region around it: a tape of a loop, or a
result of an `if`. Memory that will be overwritten is copied first. Where a loop reads much of an
array and writes little, the old entries are saved at each write instead, and put back in reverse.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from srcad import ops
from srcad.analysis.extents import Extents, sources
from srcad.analysis.storage import Storage, root
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, definitions
from srcad.ir.primitive import Aliasing
from srcad.ir.types import INT, is_inexact
from srcad.ops import LoopParts
from srcad.ops.shapes import TINY, Purpose


@dataclasses.dataclass(eq=False)
class Frame:
    """A forward region, and the reverse block that mirrors it."""

    op: Op
    region: Block
    reverse: Block
    available: dict[Value, Value] = dataclasses.field(default_factory=dict)


class Residuals:
    def __init__(self, storage: Storage, extents: Extents, may_undo: bool) -> None:
        self._storage, self._extents = storage, extents
        self._frames: dict[Block, Frame] = {}
        self._home: dict[Value, Block | None] = {}  # None for the outermost level
        self._enclosing_loop: dict[Block | None, Block | None] = {None: None}
        self._leaves: dict[Value, frozenset[Value]] = {}
        self._saved: dict[Value, Value] = {}  # to the tape or the result that holds it
        self._snapshots: dict[tuple[Value, Op], Value] = {}
        self._place(storage.ops, None)
        self._undone = self._classes_to_undo() if may_undo else set()

    @contextlib.contextmanager
    def mirroring(self, op: Op, region: Block, reverse: Block) -> Iterator[None]:
        frame = self._frames[region] = Frame(op, region, reverse)
        if op.is_a(ops.Loop):
            frame.available[region.params[0]] = reverse.params[0]
        with builder.building(reverse):
            yield
        del self._frames[region]

    def is_forward(self, value: Value) -> bool:
        return value in self._home

    def resolve(self, emitted: Sequence[Op], at: Op) -> None:
        """Append a rule's operations, with each forward value as it was when `at` ran."""
        own = {value for top in emitted for op in top.walk() for value in definitions(op)}
        extents: dict[Value, Value] = {}

        def needs_help(value: Value) -> bool:
            return value not in own and (value in self._home or self._storage.is_written(value))

        def replacement(value: Value, op: Op) -> Value:
            if not needs_help(value):
                return extents.get(value, value)
            if op.is_a(ops.Shadow) or not value.is_array:
                return self.fetch(value)
            return self.contents(value, at)

        for top in emitted:
            for op in top.walk():
                if op.is_a(ops.Dim) and needs_help(op.args[0]):
                    extents[op.result] = self.extent(op.args[0], op.as_a(ops.Dim).axis)
                    op.primitive, op.args = ops.Copy(keeps_order=True), [extents[op.result]]
                else:
                    op.args = [replacement(value, op) for value in op.args]
            for op in top.walk():
                for region in op.regions:
                    region.results = [replacement(value, op) for value in region.results]
            builder.append([top])

    def contents(self, array: Value, at: Op) -> Value:
        """An array that holds what `array` did when `at` read or made it."""
        made = array in at.results
        changes = self._storage.overwritten_after(array, at, inclusive=not made)
        if not changes or self._storage.find(array) in self._undone:
            return self.fetch(array)
        if (array, at) not in self._snapshots:
            with self._forward(at, after=made):
                copying = builder.emit(ops.Copy(False, Purpose.SNAPSHOT), [array], [array.type])
            copying.result.name = array.name or root(array).name
            self._snapshots[array, at] = copying.result
        return self.fetch(self._snapshots[array, at])

    def undoes(self, op: Op) -> bool:
        return op.is_a(ops.Store) and self._storage.find(op.args[0]) in self._undone

    def undo(self, op: Op) -> None:
        """Put back what a store has overwritten."""
        with self._forward(op):
            old = ops.copy(ops.index(op.args[0], ops.key_of(op)))
        old.name = f"old_{root(op.args[0]).name}"
        with builder.stamped(op.position, True):
            restored = [self.fetch(value) for value in (op.args[0], old, *op.args[2:])]
            builder.emit(dataclasses.replace(op.as_a(ops.Store), adds=False), restored, [])

    def fetch(self, value: Value) -> Value:
        """The value itself: for an array, the same memory or else memory with the same entries."""
        home = self._home.get(value)
        if home is None:
            return value
        frame = self._frames[home]
        if value not in frame.available:
            self._prefetch(value)
        return frame.available[value]

    def position(self, op: Op) -> Value:
        """How far the current iteration of a loop is into its tapes."""
        loop = LoopParts(op)
        return (self.fetch(loop.index) - self.fetch(loop.start)) // self.fetch(loop.step)

    def extent(self, array: Value, axis: int) -> Value:
        """One extent of a forward array, without keeping the array for its sake."""
        if array.dims[axis] is not None:
            return Const(array.dims[axis])
        base = root(array)
        home = self._home.get(base)
        if home is None or base in self._frames[home].available:
            return ops.dim(self.fetch(array), axis)
        origins = {self._extents.key(source): source for source in self._origins(array, axis)}
        if list(origins.values()) == [(array, axis)]:
            if base.op and base.op.is_a(ops.ListGet) and self._should_recompute(base):
                return ops.dim(self.fetch(array), axis)
            return self.fetch(self._measure(array, axis))
        lengths = [
            self.fetch(source) if isinstance(source, Value) else self.extent(*source)
            for source in origins.values()
        ]
        length = lengths[0]
        for other in lengths[1:]:
            length = ops.common_extent(length, other)
        return ops.cast(length, INT.dtype, weak=True)

    def _origins(self, array: Value, axis: int) -> list[tuple[Value, int] | Value]:
        """Follow `sources` back to values that are at hand or have no sources."""
        found, seen = [], set()
        pending: list[tuple[Value, int] | Value] = [(array, axis)]
        while pending:
            source = pending.pop()
            earlier = [] if isinstance(source, Value) else self._sources_if_inner(*source)
            if not earlier:
                found.append(source)
            pending += [s for s in earlier if s not in seen]
            seen.update(earlier)
        return found

    def _sources_if_inner(self, array: Value, axis: int) -> list[tuple[Value, int] | Value]:
        is_at_hand = self._home.get(root(array)) is None or array.dims[axis] is not None
        return [] if is_at_hand else sources(array, axis)

    def _measure(self, array: Value, axis: int) -> Value:
        """The extent, taken in the forward sweep, just where the array is defined."""
        home = self._home[array]
        assert home is not None
        with builder.building() as block:
            length = ops.dim(array, axis)
        home.insert(home.ops.index(array.op) + 1 if array.op else 0, block.ops)
        length.name = f"{array.name or 'array'}_extent"
        self._home[length], self._leaves[length] = home, frozenset([length])
        return length

    def _prefetch(self, wanted: Value) -> None:
        """Make `wanted` available. Chains can be long, so this keeps its own stack."""
        pending = [(wanted, False)]  # each with whether it waits to be recomputed
        while pending:
            value, recompute = pending.pop()
            home = self._home.get(value)
            if home is None or value in self._frames[home].available:
                continue
            op, frame = value.op, self._frames[home]
            if not recompute and self._should_recompute(value):
                assert op is not None
                pending.append((value, True))
                if not op.is_a(ops.Dim):
                    pending += [(arg, False) for arg in op.args]
                continue
            with builder.building(frame.reverse):
                if op is None or not recompute:
                    made = self._load(value, frame)
                elif op.is_a(ops.Dim):
                    made = self.extent(op.args[0], op.as_a(ops.Dim).axis)
                else:
                    with builder.stamped(op.position, True):
                        made = builder.repeat(op, [self.fetch(arg) for arg in op.args]).result
            made.name = made.name or value.name
            self._extents.same_shape(made, value)
            frame.available[value] = made

    def _load(self, value: Value, frame: Frame) -> Value:
        if value not in self._saved:
            self._saved[value] = self._export(value, frame)
        held = self.fetch(self._saved[value])
        return ops.list_get(held, self.position(frame.op)) if frame.op.is_a(ops.Loop) else held

    def _export(self, value: Value, frame: Frame) -> Value:
        op = frame.op
        if op.is_a(ops.Loop):
            exported = LoopParts(op).collect(value)
        else:
            for region in op.regions:
                with builder.building(region):
                    own = region is frame.region
                    region.results.append(value if own else ops.undefined(value.type))
            exported = op.add_result(value.type, value.name)
        self._home[exported] = self._home_of_op(op)
        return exported

    def _should_recompute(self, value: Value) -> bool:
        op = value.op
        if op is None or value in self._saved or self._leaves_of(value) == {value}:
            return False
        if op.is_a(ops.Dim) or op.is_view:  # neither does any work on entries
            return True
        leaves = self._leaves_of(value)
        fresh = [leaf for leaf in leaves if leaf.op is not None and leaf not in self._saved]
        # An expansion, such as an outer product, is smaller to save as its factors.
        if fresh and all(_bulk(leaf) < _bulk(value) for leaf in fresh):
            return True
        slow = isinstance(op.primitive, ops.Elementwise) and op.primitive.is_slow
        slow = slow or (ops.function_of(op) is np.power and not isinstance(op.args[1], Const))
        # A library call costs more than a load, unless it is over an array that is saved anyway.
        if slow and leaves and (fresh or not value.ndim):
            return False
        # Otherwise recompute if that saves no more than the value itself would.
        return not fresh or (len(fresh) == 1 and _bulk(fresh[0]) <= _bulk(value))

    def _leaves_of(self, wanted: Value) -> frozenset[Value]:
        """What each iteration would have to save for `wanted` to be recomputed."""
        pending = [wanted]
        while pending:
            value = pending[-1]
            if value in self._leaves:
                pending.pop()
                continue
            level = self._enclosing_loop[self._home[value]]
            if value.op is None or not self._is_repeatable(value.op):
                is_index = level is not None and value is level.params[0]
                self._leaves[value] = frozenset([] if is_index else [value])
                continue
            inner = [
                arg
                for arg in value.op.args
                if self._home.get(arg) is not None
                and self._enclosing_loop[self._home[arg]] is level
                and not value.op.is_a(ops.Dim)  # an extent is had without its array
            ]
            missing = [arg for arg in inner if arg not in self._leaves]
            pending += missing
            if not missing:
                self._leaves[value] = frozenset().union(*(self._leaves[arg] for arg in inner))
        return self._leaves[wanted]

    def _is_repeatable(self, op: Op) -> bool:
        storage = self._storage
        if op not in storage.start or len(op.results) != 1:
            return False
        if op.is_a(ops.Dim) or op.aliasing is Aliasing.VIEW:
            return True
        allocates = op.result.is_array and op.aliasing is not Aliasing.TAKES_ITEM
        if allocates and (storage.is_written(op.result) or storage.passes_through_list(op.result)):
            return False
        if self._is_steady_entry(op) and storage.find(op.args[0]) in self._undone:
            return True
        unchanged = not any(storage.overwritten_after(arg, op) for arg in op.args)
        return op.primitive.is_cheap(op) and unchanged and not self._may_decide_otherwise(op)

    def _is_steady_entry(self, op: Op | None) -> bool:
        """Whether it reads one entry of an array that the innermost loop around it leaves alone."""
        if op is None or not op.is_a(ops.Index) or op.result.is_array:
            return False
        storage = self._storage
        loop = next((holder for holder in storage.ancestors(op) if holder.is_a(ops.Loop)), None)
        return loop is not None and storage.find(op.args[0]) not in storage.writes(loop)

    def _may_decide_otherwise(self, op: Op) -> bool:
        """Whether it is a comparison or the like, of numbers that may round differently next time.

        Vector and scalar code disagree in the last bit of `exp`, or of a sum. The decision itself
        is then saved, so that both sweeps take the same side.
        """
        if not op.primitive.decides(op):
            return False
        pending, seen = list(op.args), set(op.args)
        while pending:
            value = pending.pop()
            maker = value.op
            if maker is None or self._home.get(value) is None or not is_inexact(value.type):
                continue
            if not (maker.is_view or maker.primitive.is_cheap(maker)):
                continue
            if not maker.primitive.rounds_reproducibly(maker):
                if maker.is_a(ops.Elementwise) and not value.ndim and self._leaves_of(value):
                    continue  # a library call on one number is saved itself
                return True
            pending += [arg for arg in maker.args if arg not in seen]
            seen.update(maker.args)
        return False

    def _classes_to_undo(self) -> set[object]:
        """Classes of which the program writes far fewer entries than its derivative reads."""
        storage, chosen = self._storage, set()

        def order(op: Op, rank: float) -> float:
            """Each axis, and each loop around it, multiplies the count of entries."""
            return rank + sum(holder.is_a(ops.Loop) for holder in storage.ancestors(op))

        if any(op.is_a(ops.Checkpoint) for op in storage.start):
            return set()
        for op in storage.start:
            reads = op.is_a(ops.Matmul, ops.Elementwise)
            looped = any(holder.is_a(ops.Loop) for holder in storage.ancestors(op))
            if not reads or not looped or ops.function_of(op) in (np.add, np.subtract, np.negative):
                continue
            is_scaling = ops.function_of(op) is np.multiply and any(
                isinstance(arg, Const) for arg in op.args
            )
            for arg in op.args:
                entry = arg.op if arg.op in storage.start and not is_scaling else None
                reader = entry if entry and self._is_steady_entry(entry) else op
                array = arg if reader is op else reader.args[0]
                if not array.is_array or not storage.overwritten_after(array, reader):
                    continue
                simple = storage.is_local(array) and storage.by_value(array)
                alone = not storage.flows(array)
                writes_less = all(
                    _rank(write) < arg.ndim or order(write, _rank(write)) < order(reader, arg.ndim)
                    for write in storage.writers(array)
                )
                if simple and alone and writes_less:
                    chosen.add(storage.find(array))
        return chosen

    @contextlib.contextmanager
    def _forward(self, anchor: Op, after: bool = False) -> Iterator[None]:
        """Emit into the forward sweep, next to `anchor`."""
        beside = builder.after if after else builder.before
        with beside(anchor) as block, builder.stamped(anchor.position, True):
            yield
        self._place(block.ops, self._home_of_op(anchor))

    def _home_of_op(self, op: Op) -> Block | None:
        return None if self._storage.parent[op] is None else op.block

    def _place(self, placed: Sequence[Op], home: Block | None) -> None:
        for op in placed:
            self._home.update(dict.fromkeys(op.results, home))
            for region in op.regions:
                self._home.update(dict.fromkeys(region.params, region))
                is_loop = op.is_a(ops.Loop)
                self._enclosing_loop[region] = region if is_loop else self._enclosing_loop[home]
                self._place(region.ops, region)


def _bulk(value: Value) -> tuple[int, int]:
    """A size to compare by: the number of long axes, then the product of the short ones."""
    size = math.prod(n for n in value.dims if n is not None)
    return value.dims.count(None) + (1 if size > TINY else 0), size


def _rank(write: Op) -> float:
    if not write.is_a(ops.Store):
        return math.inf
    return sum(isinstance(part, slice) for part in ops.key_of(write))
