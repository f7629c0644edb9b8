"""Saves in each loop the least from which the reverse sweep can cheaply compute what it reads.

The sweep chooses between saving and recomputing one value at a time, so it saves eight differences
of a grid and not the grid. With all its needs known, the best choice is a minimum cut.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Hashable

import numpy as np

from srcad import ops
from srcad.analysis.storage import Storage, StorageClass
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, definitions, is_const
from srcad.ir.types import Array, Scalar
from srcad.ops import LoopParts
from srcad.ops.shapes import Purpose, is_tiny
from srcad.passes.rewriting import likely_size, remove, replace_uses, users_of

_WORTHWHILE = 0.6  # of the size before; computing again is not free
_WIDEST_MARGIN = 8  # entries that a slice may leave out and still count as the whole array

# A value of the body, with the count of the writes to its memory before it is read.
Node = tuple[Value, int]
_SOURCE, _SINK = "source", "sink"


def shrink_tapes(body: Block) -> None:
    facts = None
    for loop in [LoopParts(op) for op in body.walk() if op.is_a(ops.Loop)]:
        if sum(map(_is_large, loop.collected)) > 1:
            facts = facts or (Storage.of(body), users_of(body))
            if _Cut(LoopParts(loop.op), *facts).apply():
                facts = None


def _is_large(value: Value) -> bool:
    return value.is_array and not is_tiny(value)


def _bytes(value: Value) -> int:
    return likely_size(value.dims) * value.dtype.itemsize


class _Cut:
    def __init__(
        self, loop: LoopParts, storage: Storage, users: dict[Value, list[Op | None]]
    ) -> None:
        self._loop, self._storage = loop, storage
        self._inside = {value for op in loop.op.walk() for value in definitions(op)}
        self._reads: dict[Op, Value] = {}  # each reading of a tape, with the value that it gives
        for value, tape in zip(loop.collected, loop.tapes):
            readers = [op for op in users[tape] if op and op.is_a(ops.ListGet) and op.derived]
            is_plain = storage.is_immutable(value)
            if _is_large(value) and is_plain and len(readers) == len(users[tape]):
                self._reads.update(dict.fromkeys(readers, value))
        self._versions: dict[Op, collections.Counter[StorageClass]] = {}
        writes: collections.Counter[StorageClass] = collections.Counter()
        for op in loop.body.ops:
            self._versions[op] = writes
            if storage.writes(op):
                writes = writes + collections.Counter(storage.writes(op))
        self._first_reader: dict[Node, Op] = {}
        self._tapes: dict[Node, Value] = {(v, 0): op.args[0] for op, v in self._reads.items()}
        self._saved: list[Node] = []
        self._made: dict[tuple[Node, Value], Value] = {}

    def apply(self) -> bool:
        needed = list(dict.fromkeys((value, 0) for value in self._reads.values()))
        self._saved = _minimum_cut(self._network(needed))
        before, after = (sum(_bytes(v) for v, _ in nodes) for nodes in (needed, self._saved))
        if not needed or after > _WORTHWHILE * before:
            return False
        replacements = {}
        for read in sorted(self._reads, key=self._storage.start.__getitem__):
            self._made = {
                key: v for key, v in self._made.items() if v.op and v.op.block is read.block
            }
            with builder.before(read):
                replacements[read.result] = self._value((self._reads[read], 0), read.args[1])
        for read in self._reads:
            remove(read)
        assert self._loop.op.block is not None
        replace_uses(self._loop.op.block, replacements)
        return True

    def _network(self, needed: list[Node]) -> dict[Hashable, dict[Hashable, float]]:
        """Each node is an edge, from (node, False) to (node, True), that costs its size to cut."""
        edges: dict[Hashable, dict[Hashable, float]] = collections.defaultdict(dict)
        pending = list(needed)
        for node in needed:
            edges[node, True][_SINK] = math.inf
        while pending:
            node = pending.pop()
            if (node, False) in edges:
                continue
            edges[node, False][node, True] = _bytes(node[0])
            sources = self._sources(node)
            if sources is None:
                edges[_SOURCE][node, False] = math.inf
            for source in filter(self._varies, sources or ()):
                edges[source, True][node, False] = math.inf
                pending.append(source)
        return edges

    def _varies(self, node: Node) -> bool:
        value = node[0]
        return value in self._inside or self._storage.overwritten_after(value, self._loop.op)

    def _sources(self, node: Node) -> list[Node] | None:
        """The operands from which a node is quickly made, if it is."""
        (value, version), storage = node, self._storage
        op = value.op
        if op is None or op.block is not self._loop.body or not self._is_quick(op):
            return None
        if not all(isinstance(arg.type, Scalar | Array) for arg in op.args):
            return None
        if op.is_view:
            sources = [(op.args[0], version), *((arg, 0) for arg in op.args[1:])]
            reader = self._first_reader.get(node, op)
        elif storage.is_written(value):
            return None
        else:
            sources = [(arg, self._versions[op][storage.find(arg)]) for arg in op.args]
            reader = op
        for source in sources:
            self._first_reader.setdefault(source, reader)
        return sources

    def _is_quick(self, op: Op) -> bool:
        if isinstance(op.primitive, ops.Elementwise):
            return op.primitive.cost < ops.elementwise.LIBRARY_CALL or _is_small_power(op)
        if op.is_a(ops.Index):  # the array must not be much larger than the part of it
            is_free = not self._varies((op.args[0], 0))
            return op.result.is_array and (is_free or all(map(_leaves_out_little, ops.key_of(op))))
        return op.is_a(ops.Copy, ops.Transpose)

    def _value(self, node: Node, position: Value) -> Value:
        """Emits the node's value as it was at one turn."""
        value = node[0]
        if not self._varies(node):
            return value
        if (node, position) not in self._made:
            if node in self._saved:
                made = ops.list_get(self._tape(node), position)
            else:
                sources = self._sources(node)
                assert value.op is not None and sources is not None
                operands = [self._value(source, position) for source in sources]
                with builder.stamped(value.op.position, True):
                    made = builder.repeat(value.op, operands).result
            made.name = value.name
            self._made[node, position] = made
        return self._made[node, position]

    def _tape(self, node: Node) -> Value:
        value = node[0]
        if self._storage.is_written(value) and node not in self._tapes:
            with builder.before(self._first_reader[node]):
                kept = builder.emit(ops.Copy(False, Purpose.SNAPSHOT), [value], [value.type]).result
            kept.name, value = value.name, kept
        if node not in self._tapes:
            self._tapes[node] = LoopParts(self._loop.op).collect(value)
        return self._tapes[node]


def _is_small_power(op: Op) -> bool:
    is_real_power = ops.function_of(op) is np.power and op.result.dtype.kind == "f"
    return is_real_power and (is_const(op.args[1], 2) or is_const(op.args[1], 3))


def _leaves_out_little(part: object) -> bool:
    if not isinstance(part, slice):
        return part is None
    bounds = (part.start or Const(0), part.stop or Const(-1))
    if part.step is not None or not all(isinstance(bound, Const) for bound in bounds):
        return False
    start, stop = (bound.value for bound in bounds)
    return bool(0 <= start <= _WIDEST_MARGIN and -_WIDEST_MARGIN <= stop < 0)


def _minimum_cut(room: dict[Hashable, dict[Hashable, float]]) -> list[Node]:
    """The cheapest nodes that part the source from the sink; of equals, those nearest the sink."""
    nodes = [end[0] for end in room if isinstance(end, tuple) and not end[1]]
    while path := _path(room):
        flow = min(room[a][b] for a, b in path)
        for a, b in path:
            room[a][b] -= flow
            room[b][a] = room[b].get(a, 0) + flow
    reaching: set[Hashable] = {_SINK}
    while (
        more := {a for a in room if any(room[a][b] and b in reaching for b in room[a])} - reaching
    ):
        reaching |= more
    return [node for node in nodes if (node, True) in reaching and (node, False) not in reaching]


def _path(room: dict[Hashable, dict[Hashable, float]]) -> list[tuple[Hashable, Hashable]]:
    """The edges of a shortest path from the source to the sink that has room left, if any does."""
    previous: dict[Hashable, Hashable] = {_SOURCE: None}
    queue = collections.deque[Hashable]([_SOURCE])
    while queue and _SINK not in previous:
        here = queue.popleft()
        fresh = [there for there, left in room[here].items() if left and there not in previous]
        previous.update(dict.fromkeys(fresh, here))
        queue += fresh
    path = []
    end: Hashable = _SINK
    while previous.get(end) is not None:
        path.append((previous[end], end))
        end = previous[end]
    return path
