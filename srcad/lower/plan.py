"""How each value is used, which decides how it is represented."""

from __future__ import annotations

import collections
import dataclasses
import functools

import numpy as np

from srcad import ops
from srcad.analysis.storage import Storage, StorageClass, root
from srcad.ir.nodes import Block, Const, Function, Op, Value, definitions
from srcad.ir.types import INT, ListOf, Scalar
from srcad.ops import LoopParts
from srcad_codegen.ir.operations import C_TYPES

MANY = 1000  # reads of each element, when a loop or a broadcast repeats them

_ACCUMULATIONS = {
    np.add: "add",
    np.subtract: "add",
    np.multiply: "multiply",
    np.maximum: "maximum",
    np.minimum: "minimum",
}


@dataclasses.dataclass(frozen=True)
class Use:
    """Operand `slot` of `op` or, if `region` is given, what that region of it yields."""

    op: Op | None
    slot: int
    region: Block | None = None


class Plan:
    def __init__(self, function: Function) -> None:
        self.storage = Storage.of(function.body)
        self.uses: dict[Value, list[Use]] = collections.defaultdict(list)
        self.reads: collections.Counter[Value] = collections.Counter()
        self.in_memory: set[Value] = set()
        self.last_use: dict[Value, int] = collections.defaultdict(int)
        self._loop_depth: dict[Value | Op, int] = {}
        self._block: dict[Op, Block] = {}
        self._inputs = set(function.body.params)
        self._origins: dict[Value, Value] = {}
        self._scan(function.body, None, 0)
        for op in self.storage.start:  # in program order, which keeps the recursion shallow
            for value in op.results if op.regions else ():
                self.origin(value)
        for op in reversed(self.storage.start):
            for value in definitions(op):
                if value.is_array:
                    self._demand(value)

    def _scan(self, block: Block, parent: Op | None, depth: int) -> None:
        for op in block.ops:
            self._block[op] = block
            self._loop_depth.update(dict.fromkeys([op, *op.results], depth))
            for slot, value in enumerate(op.args):
                self.uses[value].append(Use(op, slot))
            for region in op.regions:
                self._scan(region, op, depth + 1 if op.is_a(ops.Loop) else depth)
        for slot, value in enumerate(block.results):
            self.uses[value].append(Use(parent, slot, block))

    def _demand(self, value: Value) -> None:
        if not self.storage.is_immutable(value):
            self.in_memory.add(value)
        for op in dict.fromkeys(None if use.region else use.op for use in self.uses[value]):
            if op is None:
                self.in_memory.add(value)
            elif not op.is_a(ops.Dim):
                self.last_use[value] = max(self.last_use[value], self.storage.end[op])
                self._demand_of(op, value)

    def _demand_of(self, op: Op, value: Value) -> None:
        repeats = self._loop_depth[op] > self._loop_depth.get(value, 0)
        if op.is_view:
            view = op.result
            self.reads[value] += MANY if repeats else self.reads[view]
            self.last_use[value] = max(self.last_use[value], self.last_use[view])
            if view in self.in_memory or (op.is_a(ops.Reshape) and _long(view) != _long(value)):
                self.in_memory.add(value)
        elif op.primitive.reads_by_entry or _is_dot(op):
            expands = not op.is_a(ops.Gather) and op.results
            repeats = repeats or bool(expands and _long(op.result) > _long(value))
            self.reads[value] += MANY if repeats else 1
        elif op.is_a(ops.Matmul) and not repeats and _is_expanded_stack(value, op):
            self.reads[value] += 1
        else:
            self.in_memory.add(value)

    def may_be_spaced(self, array: Value) -> bool:
        """Whether it is likely to be a view that skips entries along its last axis."""
        return self.storage.find(array) in self._spaced

    @functools.cached_property
    def _spaced(self) -> set[StorageClass]:
        handed = [
            value
            for value, uses in self.uses.items()
            if value.is_array
            and any(use.op and (use.op.regions or use.op.is_a(ops.ListOperation)) for use in uses)
        ]
        doubtful = [value for value in handed if not _has_close_entries(value)]
        inputs = [value for value in self.uses if value in self._inputs and value.order != "C"]
        return {self.storage.find(value) for value in (*doubtful, *inputs)}

    def is_read_only(self, items: Value, measured: bool = True) -> bool:
        """Whether a tape is only ever indexed, so that it need not be a real list.

        Unless it may be `measured`, nothing may need its length, not even to check an index.
        """
        for use in self.uses[items]:
            if use.op is None:
                return False
            if use.region and use.op.is_a(ops.Loop):
                loop = LoopParts(use.op)
                position = use.slot - 1 - len(loop.initial)
                if position < 0 or not self.is_read_only(loop.tapes[position], measured):
                    return False
            elif use.op.is_a(ops.ListGet):
                item = use.op.result
                if not (measured or use.op.derived):
                    return False
                if isinstance(item.type, ListOf) and not self.is_read_only(item, measured):
                    return False
            elif not use.op.is_a(ops.ListLength) or not measured:
                return False
        return True

    def is_tape(self, items: Value) -> bool:
        """Whether a list is a loop's tape, or an item of one."""
        while items.op is not None and items.op.is_a(ops.ListGet):
            items = items.op.args[0]
        return (
            items.op is not None and items.op.is_a(ops.Loop) and items in LoopParts(items.op).tapes
        )

    def origin(self, value: Value) -> Value:
        """The earliest value that a scalar is, past the regions that hand it on unchanged."""
        if value not in self._origins:
            self._origins[value] = self._find_origin(value)
        return self._origins[value]

    def _find_origin(self, value: Value) -> Value:
        op = value.op
        if op is None or not op.regions or not isinstance(value.type, Scalar):
            return value
        slot = op.results.index(value)
        if op.is_a(ops.Branch):
            first, second = (self.origin(region.results[slot]) for region in op.regions)
            return first if first is second and first.type == value.type else value
        loop = LoopParts(op)
        if slot and self.is_invariant(loop, slot - 1):
            return self.origin(loop.initial[slot - 1])
        return value

    def is_invariant(self, loop: LoopParts, slot: int) -> bool:
        carried = loop.carried[slot]
        return (
            self.origin(loop.following[slot]) is carried and loop.initial[slot].type == carried.type
        )

    def accumulation(self, loop: LoopParts, slot: int) -> str | None:
        """The operation, if a carried scalar is only ever combined into and never looked at."""
        found: set[str] = set()
        carried = loop.carried[slot]
        if not isinstance(carried.type, Scalar) or carried.dtype.kind not in "fi":
            return None
        if self._chain(carried, self.uses[carried], loop.body, found) != slot + 1:
            return None
        return found.pop() if len(found) == 1 else None

    def _chain(self, value: Value, uses: list[Use], block: Block, found: set[str]) -> int | None:
        """Follows a running total through a block, to the slot at which the block yields it."""
        while uses:
            use, *others = uses
            if use.region is block:
                return None if others else use.slot
            assert use.op is not None
            holder = next(op for op in self.storage.ancestors(use.op) if self._block[op] is block)
            if holder.is_a(ops.Branch):
                sides = [[u for u in uses if self._is_within(u, side)] for side in holder.regions]
                slots = {self._chain(value, *side, found) for side in zip(sides, holder.regions)}
                if sum(map(len, sides)) < len(uses) or len(slots) > 1 or None in slots:
                    return None
                value = holder.results[slots.pop() or 0]
            elif others or holder is not use.op or use.region:
                return None
            elif holder.is_a(ops.Loop) and use.slot >= 3:
                inner = LoopParts(holder)
                found.add(self.accumulation(inner, use.slot - 3) or "")
                value = inner.final[use.slot - 3]
            elif combine := _combination(holder, use.slot):
                found.add(combine)
                value = holder.result
            else:
                return None
            if "" in found:
                return None
            uses = self.uses[value]
        return None

    def _is_within(self, use: Use, region: Block) -> bool:
        if use.region is region:
            return True
        return any(self._block[op] is region for op in self.storage.ancestors(use.op))


def _combination(op: Op, slot: int) -> str | None:
    function = ops.function_of(op)
    if function not in _ACCUMULATIONS or (function is np.subtract and slot):
        return None
    total, term = op.args[slot], op.args[1 - slot]
    if op.result.type != total.type or not all(arg.dtype.name in C_TYPES for arg in op.args):
        return None
    if total.type == INT:  # a count cannot outgrow 64 bits, but another Python integer might
        is_count = (
            isinstance(term, Const) and abs(term.value) < 2**15 and function is not np.multiply
        )
        if not is_count:
            return None
    return _ACCUMULATIONS[function]


def _has_close_entries(array: Value) -> bool:
    while (op := array.op) is not None and op.is_view:
        last = ops.key_of(op)[-1:] if op.is_a(ops.Index) else []
        takes_rows = any(isinstance(part, slice) and part.step is None for part in last)
        if not (takes_rows or op.is_a(ops.Reshape, ops.Unbroadcast)):
            return False
        array = op.args[0]
    return op is None or not op.is_a(ops.Callback)


def _long(value: Value) -> int:
    return sum(extent != 1 for extent in value.dims)


def _is_dot(op: Op) -> bool:
    return op.is_a(ops.Matmul) and not op.result.ndim


def _is_expanded_stack(value: Value, product: Op) -> bool:
    """A stack of matrices made from smaller arrays, each of which can be made when it is needed."""
    maker = root(value).op
    if maker is None or not maker.is_a(ops.Elementwise) or value.ndim < 3:
        return False
    is_stack = all(arg.ndim == value.ndim and arg.dims[0] != 1 for arg in product.args)
    return is_stack and all(_long(arg) < _long(maker.result) for arg in maker.args)
