"""A second value for each array object, which branches and loops hand on beside the array."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator

from srcad import ops
from srcad.analysis.storage import Storage, StorageClass, is_memory
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, operands
from srcad.ir.primitive import Passage
from srcad.ir.types import INT, ListOf, Type

_TAKERS = ops.ListGet, ops.ListPop


class Names:
    """Which values of a finished block may be one array or, `with_lists`, one list."""

    def __init__(self, block: Block, with_lists: bool = False) -> None:
        self.block = block
        self.mergers: dict[Value, Op] = {}  # the branch or the loop that chooses each
        self._sources: dict[Value, list[Value]] = collections.defaultdict(list)
        self._targets: dict[Value, list[Value]] = collections.defaultdict(list)
        for op in (op for op in block.walk() if op.is_a(ops.Branch, ops.Loop)):
            for source, target, passage, _ in op.primitive.flows(op):
                is_wanted = is_memory(target) if with_lists else target.is_array
                if is_wanted and passage is not Passage.COLLECTS:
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


class ItemCompanions(Companions):
    """The same through the lists that the block makes, each of which gets a list of companions."""

    def __init__(self, names: Names, type_: Type, make: Callable[[Value], Value]) -> None:
        super().__init__(names, type_, make)
        self._storage = Storage.of(names.block)

    @functools.cached_property
    def _lists(self) -> ItemCompanions:
        return ItemCompanions(self._names, ListOf(self._type), lambda _: ops.list_new(self._type))

    def _at_origin(self, array: Value) -> None:
        op = array.op
        if op is None or not op.is_a(*_TAKERS) or not self._are_made_here(op.args[0]):
            return super()._at_origin(array)
        users = self._users(self._storage.find(op.args[0]))
        # What is put in may lead back to what is taken out, so that comes first.
        for user in sorted(users, key=lambda user: not user.is_a(*_TAKERS)):
            items, others = self._lists.of(user.args[0]), user.args[1:]
            if not user.is_a(*_TAKERS):
                others[0] = self.of(others[0])
            with builder.after(user):
                types = [self._type for _ in user.results]
                twin = builder.emit(user.primitive, [items, *others], types)
            self._known |= zip(user.results, twin.results)

    def _users(self, lists: StorageClass) -> list[Op]:
        users = (op for op in self._storage.start if op.is_a(*_TAKERS, ops.ListAppend, ops.ListSet))
        return [op for op in users if self._storage.find(op.args[0]) == lists]

    def _are_made_here(self, items: Value) -> bool:
        """Whether all the lists that it may be start out empty within the block."""
        find, inside = self._storage.find, self._storage.start
        alike = {value for op in inside for value in operands(op) if find(value) == find(items)}
        makers = [value.op for value in alike if value not in self._names.mergers]
        return all(
            op in inside
            and (op.is_a(ops.ListNew) or (op.is_a(*_TAKERS) and self._are_made_here(op.args[0])))
            for op in makers
        )


@contextlib.contextmanager
def numbering(kind: type[Companions], names: Names) -> Iterator[Companions]:
    """Numbers the arrays as they are made."""
    with builder.building() as prologue:
        made = ops.list_new(INT)

    def next_number(array: Value) -> Value:
        ops.list_append(made, Const(0))
        return ops.list_len(made)

    yield kind(names, INT, next_number)
    names.block.insert(0, prologue.ops)
