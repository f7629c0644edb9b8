"""A second value for each array object, which branches and loops hand on beside the array."""

from __future__ import annotations

import collections
from collections.abc import Callable

from srcad import ops
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value
from srcad.ir.primitive import Passage
from srcad.ir.types import Type


class Names:
    """Which values of a finished block may be one array."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.mergers: dict[Value, Op] = {}  # the branch or the loop that chooses each
        self._sources: dict[Value, list[Value]] = collections.defaultdict(list)
        self._targets: dict[Value, list[Value]] = collections.defaultdict(list)
        for op in (op for op in block.walk() if op.is_a(ops.Branch, ops.Loop)):
            for source, target, passage, _ in op.primitive.flows(op):
                if target.is_array and passage is not Passage.COLLECTS:
                    self.mergers[target] = op
                    self._sources[target].append(source)
                    self._targets[source].append(target)

    def origins(self, array: Value) -> list[Value]:
        return [name for name in _closure([array], self._sources) if name not in self.mergers]

    def of(self, array: Value) -> list[Value]:
        return _closure(self.origins(array), self._targets)

    def scope(self, array: Value) -> Block:
        if array.op is None and array in self.mergers:
            return self.mergers[array].regions[0]
        home = array.op.block if array.op else None
        is_inside = home is not None and any(op.block is home for op in self.block.walk())
        return home if home is not None and is_inside else self.block


def _closure(start: list[Value], edges: dict[Value, list[Value]]) -> list[Value]:
    found, pending = dict.fromkeys(start), list(start)
    while pending:
        fresh = [value for value in edges.get(pending.pop(), ()) if value not in found]
        found.update(dict.fromkeys(fresh))
        pending += fresh
    return list(found)


class Companions:
    """`make` emits the companion of an array, right after that is made."""

    def __init__(self, names: Names, type_: Type, make: Callable[[Value], Value]) -> None:
        self._names, self._type, self._make = names, type_, make
        self._known: dict[Value, Value] = {}

    def of(self, array: Value) -> Value:
        if array not in self._known:
            merger = self._names.mergers.get(array)
            if merger is None:
                self._at_origin(array)
            elif merger.is_a(ops.Branch):
                self._through_branch(merger, merger.results.index(array))
            else:
                loop = ops.LoopParts(merger)
                self._through_loop(loop, (loop.final if array.op else loop.carried).index(array))
        return self._known[array]

    def _at_origin(self, array: Value) -> None:
        home = self._names.scope(array)
        with builder.building() as making:
            self._known[array] = self._make(array)
        is_made_here = array.op is not None and array.op.block is home
        home.insert(home.ops.index(array.op) + 1 if array.op and is_made_here else 0, making.ops)

    # The sources may lead back to these very values, so their places are made first.
    def _through_branch(self, branch: Op, slot: int) -> None:
        place, result = len(branch.results), branch.add_result(self._type, "")
        self._known[branch.results[slot]] = result
        for region in branch.regions:
            region.results.append(result)
        for region in branch.regions:
            region.results[place] = self.of(region.results[slot])

    def _through_loop(self, loop: ops.LoopParts, slot: int) -> None:
        place, carried = len(loop.initial), Value(self._type)
        self._known[loop.carried[slot]] = carried
        self._known[loop.final[slot]] = loop.carry(carried, carried, carried)
        loop.op.args[len(loop.bounds) + place] = self.of(loop.initial[slot])
        loop.body.results[1 + place] = self.of(loop.following[slot])
