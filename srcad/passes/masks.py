"""Turns reads and writes through one mask into a select over the whole array.

`a[m] = f(a[m], b[m])` becomes `a[...] = where(m, f(a, b), a)`, and `f(a[m]).sum()` becomes
`where(m, f(a), 0).sum()`. That is sound if `f` works entry by entry and cannot raise on a value,
and if nothing else sees the selected arrays. The entries that `where` discards have no derivative,
whatever `f` makes of them. Where that does not apply, `a[m] += b` is still one scatter that adds.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Hashable, Sequence

import numpy as np

from srcad import ops
from srcad.analysis.storage import Storage, StorageClass, root
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value
from srcad.ir.types import INT, Array, broadcast_dims
from srcad.ops.indexing import EVERYTHING, mask_of
from srcad.passes.rewriting import blocks_of, remove, replace_uses, users_of


def select_through_masks(body: Block) -> None:
    if not any(op.is_a(ops.Positions) for op in body.walk()):
        return
    storage, users = Storage.of(body), users_of(body)
    updates = [op for op in body.walk() if op.is_a(ops.Scatter) and mask_of(_indices(op))]
    for op in updates:
        _add_in_place(op, storage, users)
    if updates:
        storage, users = Storage.of(body), users_of(body)
    for block in blocks_of(body):
        for selection in _Finder(block, storage).selections():
            if selection.is_closed(users):
                selection.rewrite(block)


def _add_in_place(scatter: Op, storage: Storage, users: dict[Value, list[Op | None]]) -> None:
    """`part = a[m]; part += b; a[m] = part`, if nothing else sees `part` or changes the rest."""
    array, part, *indices = scatter.args
    gather, block = part.op, scatter.block
    assert block is not None
    if scatter.as_a(ops.Scatter).adds or not (gather and gather.is_a(ops.Gather)):
        return
    mask = mask_of(indices)
    if gather.block is not block or gather.args[0] is not array:
        return
    if mask_of(_indices(gather)) is not mask or _basic_key(gather) != _basic_key(scatter):
        return
    match [op for op in users[part] if op is not scatter and not (op and op.is_a(ops.Dim))]:
        case [Op(ops.Store(adds=True), [target, term]) as update] if target is part is not term:
            first, last = block.ops.index(gather), block.ops.index(scatter)
            writers = [op for op in block.ops[first:last] if storage.writes(op)]
            if writers == [update] and all(key == EVERYTHING for key in ops.key_of(update)):
                scatter.primitive, scatter.args[1] = ops.Scatter(adds=True), term
                remove(update)


def _positions_of(op: Op) -> Op | None:
    """The `positions` of the mask through which a gather or a scatter goes, if it has just that."""
    indices = _indices(op)
    row = next((index.op for index in indices if index.ndim), None)
    source = row.args[0].op if row and mask_of(indices) else None
    if source is None or source.block is not op.block:
        return None
    # Where whole rows of unknown length are picked, those left out may be nearly all the work.
    return None if None in op.args[0].dims[len(indices) :] else source


def _indices(op: Op) -> Sequence[Value]:
    if op.is_a(ops.Gather):
        return op.args[1:]
    return op.args[2:] if op.is_a(ops.Scatter) else ()


def _basic_key(op: Op) -> list[Value | slice]:
    """The key of a gather or a scatter, with whole axes in place of the mask."""
    return [EVERYTHING if index.ndim else index for index in _indices(op)]


@dataclasses.dataclass(eq=False)
class _Selection:
    """Operations on arrays whose first axis runs over the true entries of one mask."""

    mask: Hashable  # equal for masks with the same contents
    steps: set[Op]
    members: set[Value]

    def is_closed(self, users: dict[Value, list[Op | None]]) -> bool:
        viewed = {root(op.result) for op in self.steps if op.is_view}
        if any(op.is_a(ops.Store) and root(op.args[0]) in viewed for op in self.steps):
            return False
        return all(user in self.steps for value in self.members for user in users[value])

    def rewrite(self, block: Block) -> None:
        whole: dict[Value, Value] = {}  # what each member is a selection from
        results: dict[Value, Value] = {}
        original, block.ops = block.ops, []
        first = next(filter(None, (_positions_of(op) for op in original if op in self.steps)))
        with builder.building(block):
            for op in original:
                if op not in self.steps:
                    builder.append([op])
                with builder.stamped(op.position, op.derived):
                    if op is first:
                        mask = ops.copy(op.args[0])
                    elif op in self.steps and (made := self._widened(op, mask, whole)):
                        (whole if op.result in self.members else results)[op.result] = made
        replace_uses(block, results)

    def _widened(self, op: Op, mask: Value, whole: dict[Value, Value]) -> Value | None:
        args = [whole.get(arg, arg) for arg in op.args]
        match op.primitive:
            case ops.Gather():
                return ops.copy(ops.index(args[0], _basic_key(op)))
            case ops.Scatter(adds):
                key = _basic_key(op)
                old = ops.index(args[0], key)
                kept = _neutral(old) if adds else old
                ops.store(args[0], key, ops.where(_aligned(mask, old), args[1], kept), add=adds)
            case ops.Store(adds):
                whole[op.args[0]] = args[0] + args[1] if adds else args[1]
            case ops.Index():
                return ops.index(args[0], [*[EVERYTHING] * mask.ndim, *ops.key_of(op)[1:]])
            case ops.Dim():
                return ops.cast(ops.reduce("sum", mask, range(mask.ndim)), INT.dtype, weak=True)
            case ops.Reduce(_, axes, keepdims):
                wide = [axis + mask.ndim - 1 for axis in axes if axis]
                if 0 not in axes:
                    return ops.reduce("sum", args[0], wide, keepdims)
                terms = ops.where(_aligned(mask, args[0]), args[0], args[0].dtype.type(0))
                return ops.reduce("sum", terms, [*range(mask.ndim), *wide])
            case _:
                dims = broadcast_dims(*(arg.dims for arg in args))
                return builder.emit(op.primitive, args, [Array(op.result.dtype, dims)]).result
        return None


def _neutral(like: Value) -> Value:
    """Adding it changes nothing, not even the sign of a zero."""
    zero = like.dtype.type(0)
    return Const(-zero if like.dtype.kind in "fc" else zero)


def _aligned(mask: Value, array: Value) -> Value:
    return ops.index(mask, [*[EVERYTHING] * mask.ndim, *[None] * (array.ndim - mask.ndim)])


class _Finder:
    def __init__(self, block: Block, storage: Storage) -> None:
        self._block, self._storage = block, storage
        self._versions: collections.Counter[StorageClass] = collections.Counter()
        self._numbers: dict[Hashable, int] = {}
        self._computed: dict[Value, int] = {}
        self._masks: dict[Op, Hashable] = {}
        self._selection_of: dict[Value, _Selection] = {}
        self._found: list[_Selection] = []

    def selections(self) -> list[_Selection]:
        for op in self._block.ops:
            if op.is_a(ops.Positions):
                self._masks[op] = self._contents(op.args[0])
            elif op.is_a(ops.Elementwise, ops.Index) and not self._is_mutable(op):
                key = op.primitive, op.result.type, *map(self._contents, op.args)
                self._computed[op.result] = self._numbers.setdefault(key, len(self._numbers))
            self._join(op)
            self._versions.update(self._storage.writes(op))
        return self._found

    def _is_mutable(self, op: Op) -> bool:
        return not op.is_view and self._storage.is_written(op.result)

    def _contents(self, value: Value) -> Hashable:
        """Equal for two values that are certain to hold the same entries at this point."""
        if isinstance(value, Const):
            return value.type, repr(value.value)
        return self._computed.get(value, value), self._versions[self._storage.find(value)]

    def _join(self, op: Op) -> None:
        joined = list(dict.fromkeys(filter(None, map(self._selection_of.get, op.args))))
        masks = {selection.mask for selection in joined}
        if source := _positions_of(op):
            masks.add(self._masks[source])
        if len(masks) != 1 or not self._is_step(op):
            return
        selection = _Selection(masks.pop(), {op}, set())
        if self._gives_member(op):
            selection.members.add(op.result)
        for other in joined:
            selection.steps |= other.steps
            selection.members |= other.members
            self._found.remove(other)
        self._selection_of.update(dict.fromkeys(selection.members, selection))
        self._found.append(selection)

    def _gives_member(self, op: Op) -> bool:
        if op.is_a(ops.Reduce):
            return 0 not in op.as_a(ops.Reduce).axes
        return bool(op.results) and not op.is_a(ops.Dim)

    def _is_step(self, op: Op) -> bool:
        is_member = self._selection_of.__contains__

        def lines_up(value: Value, rank: int) -> bool:
            """It is selected along the same axis, or does not reach that axis."""
            return value.ndim == rank if is_member(value) else value.ndim < rank

        match op.primitive, op.args:
            case ops.Gather(), [array, *_]:
                return bool(_positions_of(op)) and not is_member(array)
            case ops.Scatter(), [array, value, *indices]:
                rank = array.ndim - len(indices) + 1
                return bool(_positions_of(op)) and not is_member(array) and lines_up(value, rank)
            case ops.Store(adds), [target, value]:
                fits = lines_up(value, target.ndim) and value.dims[1:] == target.dims[1:]
                is_whole = all(part == EVERYTHING for part in ops.key_of(op))
                return (
                    is_whole
                    and is_member(target)
                    and ((fits and is_member(value)) or (adds and not value.ndim))
                )
            case ops.Index(), _:
                return ops.key_of(op)[0] == EVERYTHING and None not in op.result.dims[1:]
            case ops.Dim(axis), _:
                return axis == 0
            case ops.Reduce("sum", axes, keepdims), _:
                return not (keepdims and 0 in axes)
            case ((ops.Elementwise() | ops.Copy()), args):
                fits = all(lines_up(arg, op.result.ndim) for arg in args)
                return fits and None not in op.result.dims[1:] and _runs_on_any_value(op)
        return False


def _runs_on_any_value(op: Op) -> bool:
    """A special function never raises either, but is too slow to run on entries left out."""
    if not isinstance(op.primitive, ops.Elementwise):
        return True
    is_integer_power = op.primitive.function is np.power and op.result.dtype.kind not in "fc"
    return not is_integer_power and not op.primitive.spelling
