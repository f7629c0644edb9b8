"""Keeps a list of arrays, which a counted loop appends to, as the rows of one array.

That is sound if the items are never written, so that nothing can tell an item from its copy, and if
the list is only ever appended to, indexed and measured. Each row has room for the largest item,
and the extents that only a run knows are kept beside it.
"""

from __future__ import annotations

from srcad import ops
from srcad.analysis.extents import sources
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Axis, Block, Const, Op, Value, definitions
from srcad.ir.types import INT, Array
from srcad.ops import LoopParts
from srcad.ops.lists import element_type
from srcad.passes.rewriting import remove, replace_uses, turn_of, turns_of, users_of


def stack_lists(body: Block) -> None:
    for new in [op for op in body.walk() if op.is_a(ops.ListNew) and _holds_arrays(op.result)]:
        storage, users = Storage.of(body), users_of(body)[new.result]
        kinds = ops.ListAppend, ops.ListGet, ops.ListLength
        own = [op for op in users if op and op.is_a(*kinds) and op.args[0] is new.result]
        appends = [op for op in own if op.is_a(ops.ListAppend)]
        if len(own) < len(users) or any(storage.is_written(op.args[1]) for op in appends):
            continue
        loop = _filling_loop(new, appends, storage)
        if loop and all(op in appends or storage.start[op] > storage.start[loop] for op in own):
            items, parts = [op.args[1] for op in appends], LoopParts(loop)
            limits = [_limits(items, axis, parts, storage) for axis in range(items[0].ndim)]
            if all(limits):
                _Stack(new, parts, set(own)).rewrite(limits)


def _holds_arrays(items: Value) -> bool:
    item = element_type(items)
    return isinstance(item, Array) and bool(item.dims) and 0 not in item.dims


def _filling_loop(new: Op, appends: list[Op], storage: Storage) -> Op | None:
    """The one loop that appends, if it does so at each of its turns."""
    holders = {storage.parent[op] for op in appends if op.block is not new.block}
    loop = holders.pop() if len(holders) == 1 else None
    if loop is None or loop.block is not new.block or loop.primitive != ops.Loop("forward"):
        return None
    return loop if LoopParts(loop).is_counted else None


def _limits(items: list[Value], axis: int, loop: LoopParts, storage: Storage) -> list[Axis | Value]:
    """Extents from before the loop, of which each item has one on this axis; none if not known."""
    handed_on = {
        value: (initial, following)
        for initial, carried, following, final in zip(
            loop.initial, loop.carried, loop.following, loop.final
        )
        for value in (carried, final)
    }
    defined = {
        value
        for op in storage.start
        if storage.start[op] >= storage.start[loop.op]
        for value in definitions(op)
    }
    limits: list[Axis | Value] = []
    seen: set[Axis | Value] = set()
    pending: list[Axis | Value] = [(item, axis) for item in items]
    while pending:
        source = pending.pop()
        if source in seen:
            continue
        seen.add(source)
        match source:
            case (Value() as array, int(own)) if array.dims[own] is not None:
                limits.append(Const(array.dims[own]))
            case (Value() as array, int(own)) if array in handed_on:
                pending += [(value, own) for value in handed_on[array]]
            case (Value() as array, int(own)) if array in defined and sources(array, own):
                pending += sources(array, own)
            case Value(op=Op(primitive=ops.Dim(own), args=[array])):
                pending.append((array, own))
            case (Value() as array, _) if array not in defined:
                limits.append(source)
            case Const():
                limits.append(source)
            case _:
                return []
    return limits


class _Stack:
    def __init__(self, new: Op, loop: LoopParts, users: set[Op]) -> None:
        assert new.block is not None
        self._new, self._block, self._loop, self._users = new, new.block, loop, users
        self._replacements: dict[Value, Value] = {}

    def rewrite(self, limits: list[list[Axis | Value]]) -> None:
        loop, item = self._loop, element_type(self._new.result)
        assert isinstance(item, Array)
        outside, inside = self._appends(self._block.ops), self._appends(loop.body.ops)
        at = self._block.ops.index(loop.op)
        early, late = self._appends(self._block.ops[:at]), self._block.ops[at + 1 :]
        with builder.before(loop.op), builder.stamped(self._new.position, True):
            looped = turns_of(loop) * len(inside)
            count = looped + len(outside)
            room = [known or _largest(own) for known, own in zip(item.dims, limits)]
            self._rows = ops.zeros([count, *room], item.dtype)
            self._extents = [None if n else ops.zeros([count], INT.dtype) for n in item.dims]
            self._rows.name = self._new.result.name
            for position, append in enumerate(early):
                self._put(Const(position), append.args[1])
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
                        self._put(length, op.args[1])
                        length = length + Const(1)

    def _item(self, at: Value, length: Value) -> Value:
        ops.require((at < length) & (at >= -length), IndexError, "list index out of range")
        at = ops.where(at < 0, at + length, at)
        key = [
            slice(ops.cast(ops.index(extents, [at]), INT.dtype, True) if extents else None)
            for extents in self._extents
        ]
        return ops.copy(ops.index(self._rows, [at, *key]))

    def _put(self, at: Value, item: Value) -> None:
        key = []
        for axis, extents in enumerate(self._extents):
            key.append(slice(ops.dim(item, axis) if extents else None))
            if extents:
                ops.store(extents, [at], ops.dim(item, axis))
        ops.store(self._rows, [at, *key], item)


def _largest(limits: list[Axis | Value]) -> Value:
    first, *others = (n if isinstance(n, Value) else ops.dim(*n) for n in limits)
    for other in others:
        first = ops.cast(ops.apply("maximum", first, other), INT.dtype, weak=True)
    return first
