"""Keeps a list of small arrays, which a counted loop appends to, as the rows of one array.

That is sound if the items have one known shape and are never written, so that nothing can tell an
item from its copy, and if the list is only ever appended to, indexed and measured.
"""

from __future__ import annotations

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value
from srcad.ir.types import Array
from srcad.ops import LoopParts
from srcad.ops.lists import element_type
from srcad.passes.rewriting import remove, replace_uses, turn_of, turns_of, users_of


def stack_lists(body: Block) -> None:
    for new in [op for op in body.walk() if op.is_a(ops.ListNew) and _has_known_shape(op.result)]:
        storage, users = Storage.of(body), users_of(body)[new.result]
        kinds = ops.ListAppend, ops.ListGet, ops.ListLength
        own = [op for op in users if op and op.is_a(*kinds) and op.args[0] is new.result]
        appends = [op for op in own if op.is_a(ops.ListAppend)]
        if len(own) < len(users) or any(storage.is_written(op.args[1]) for op in appends):
            continue
        loop = _filling_loop(new, appends, storage)
        if loop and all(op in appends or storage.start[op] > storage.start[loop] for op in own):
            _Stack(new, LoopParts(loop), set(own)).rewrite()


def _has_known_shape(items: Value) -> bool:
    item = element_type(items)
    return isinstance(item, Array) and bool(item.dims) and None not in item.dims


def _filling_loop(new: Op, appends: list[Op], storage: Storage) -> Op | None:
    """The one loop that appends, if it does so at each of its turns."""
    holders = {storage.parent[op] for op in appends if op.block is not new.block}
    loop = holders.pop() if len(holders) == 1 else None
    if loop is None or loop.block is not new.block or loop.primitive != ops.Loop("forward"):
        return None
    return loop if LoopParts(loop).is_counted else None


class _Stack:
    def __init__(self, new: Op, loop: LoopParts, users: set[Op]) -> None:
        assert new.block is not None
        self._new, self._block, self._loop, self._users = new, new.block, loop, users
        self._replacements: dict[Value, Value] = {}

    def rewrite(self) -> None:
        loop, item = self._loop, element_type(self._new.result)
        assert isinstance(item, Array)
        outside, inside = self._appends(self._block.ops), self._appends(loop.body.ops)
        at = self._block.ops.index(loop.op)
        early, late = self._appends(self._block.ops[:at]), self._block.ops[at + 1 :]
        with builder.before(loop.op), builder.stamped(self._new.position, True):
            looped = turns_of(loop) * len(inside)
            self._rows = ops.zeros([looped + len(outside), *item.dims], item.dtype)
            self._rows.name = self._new.result.name
            for position, append in enumerate(early):
                ops.store(self._rows, [position], append.args[1])
            filled = looped + len(early)
        turn = list(loop.body.ops)
        with builder.before(turn[0]), builder.stamped(self._new.position, True):
            length = turn_of(loop, loop.index) * len(inside) + len(early)
        self._follow(turn, length)
        self._follow(late, filled)
        for op in (self._new, *self._users):
            remove(op)
        replace_uses(self._block, self._replacements)

    def _appends(self, operations: list[Op]) -> list[Op]:
        return [op for op in operations if op in self._users and op.is_a(ops.ListAppend)]

    def _follow(self, operations: list[Op], length: Value) -> None:
        """Rewrites the uses among operations that start with the list at this length."""
        for op in [inner for top in operations for inner in top.walk() if inner in self._users]:
            with builder.before(op):
                if op.is_a(ops.ListLength):
                    self._replacements[op.result] = length
                elif op.is_a(ops.ListGet):
                    self._replacements[op.result] = self._item(op.args[1], length)
                else:
                    with builder.stamped(op.position, True):
                        ops.store(self._rows, [length], op.args[1])
                        length = length + Const(1)

    def _item(self, at: Value, length: Value) -> Value:
        ops.require((at < length) & (at >= -length), IndexError, "list index out of range")
        return ops.copy(ops.index(ops.index(self._rows, [slice(length)]), [at]))
