"""Which values may change when some given ones do."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterable, Sequence

from srcad import ops
from srcad.analysis.storage import Storage, is_memory
from srcad.ir.nodes import Const, Op, Value, walk
from srcad.ir.primitive import Aliasing, Passage
from srcad.ops import LoopParts


class Dependence:
    """Follows `sources` through operations, by their entries and by the control that they decide.

    Extents are not followed: whoever uses this refuses a varying integer that would set one. A
    list, and memory that the operations write, count as one variable for each storage class.
    """

    def __init__(
        self,
        operations: Sequence[Op],
        storage: Storage,
        sources: Iterable[Value],
        follows_control: bool = True,
    ):
        self._storage, self._follows_control = storage, follows_control
        self.written = {group for op in operations for group in storage.writes(op)}
        self._edges: dict[Hashable, list[Hashable]] = collections.defaultdict(list)
        for op in walk(operations):
            self._scan(op)
        pending = [self._node(value) for value in sources]
        self._varying = set(pending)
        while pending:
            fresh = set(self._edges.get(pending.pop(), ())) - self._varying
            self._varying |= fresh
            pending += fresh

    def varies(self, value: Value) -> bool:
        return self._node(value) in self._varying

    def diverges(self, op: Op) -> bool:
        """Whether it is a branch or a loop whose path varies."""
        return any(map(self.varies, controls(op)))

    def is_written(self, value: Value) -> bool:
        return is_memory(value) and self._storage.find(value) in self.written

    def _node(self, value: Value) -> Hashable:
        is_variable = is_memory(value) and (not value.is_array or self.is_written(value))
        return ("class", self._storage.find(value)) if is_variable else value

    def _link(self, sources: Iterable[Value], targets: Iterable[Value]) -> None:
        nodes = [self._node(value) for value in targets]
        for source in sources:
            if not isinstance(source, Const):
                self._edges[self._node(source)] += nodes

    def _hold(self, container: Value, item: Value) -> None:
        """Memory that a list refers to cannot be copied to suit the list, so it varies with it."""
        if self._node(item) is not item:
            self._link([container], [item])

    def _scan(self, op: Op) -> None:
        if op.is_a(ops.Dim, ops.ListLength):
            return
        if not op.is_a(ops.Branch, ops.Loop):
            self._link(op.args, [*op.results, *op.primitive.written(op)])
        if op.aliasing is Aliasing.KEEPS_ITEM:
            self._hold(op.args[0], op.args[1])
        elif op.aliasing is Aliasing.TAKES_ITEM and is_memory(op.result):
            self._link([op.result], op.args[:1])
        for source, target, passage, _ in op.primitive.flows(op):
            self._link([source], [target])
            if passage is Passage.COLLECTS:
                self._hold(target, source)
        deciding = controls(op) if self._follows_control else []
        if op.is_a(ops.Loop):
            loop = LoopParts(op)
            for carried, final in zip(loop.carried, loop.final):
                self._link([carried], [final])
                self._link([final], [carried])
            self._link([loop.start, loop.step], [loop.index])
            self._link(deciding, [loop.end, *loop.carried])
        elif op.is_a(ops.Branch):
            self._link(deciding, op.results)
        for control in deciding:
            self._edges[control] += [("class", group) for group in self._storage.writes(op)]


def controls(op: Op) -> list[Value]:
    """The values that choose the path through a branch or a loop."""
    if op.is_a(ops.Loop):
        loop = LoopParts(op)
        deciding = [*loop.bounds, loop.go_on]
    else:
        deciding = op.args[:1] if op.is_a(ops.Branch) else []
    return [value for value in deciding if not isinstance(value, Const)]
