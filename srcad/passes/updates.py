"""Turns updates of whole fresh arrays, such as `x -= x.max()`, into new values.

Memory that is never written needs no copies for the reverse sweep, and the other passes and
lowering can see through it.
"""

from __future__ import annotations

from collections.abc import Sequence

from srcad import ops
from srcad.analysis.extents import Extents, is_within
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value, substitute
from srcad.ir.primitive import Aliasing
from srcad.ir.types import OBJECT
from srcad.ops.indexing import EVERYTHING
from srcad.passes.copies import pinned_classes
from srcad.passes.rewriting import remove, users_of

Users = dict[Value, list[Op | None]]


def make_updates_values(body: Block) -> None:
    arrays = dict.fromkeys(op.args[0] for op in body.walk() if _is_whole_update(op))
    if not arrays:
        return
    storage, users, extents = Storage.of(body), users_of(body), Extents()
    pinned = pinned_classes(body, storage)
    chosen = [
        storage.writers(array)
        for array in arrays
        if storage.find(array) not in pinned and _is_only_updated(array, storage, users, extents)
    ]
    for updates in chosen:
        for update in updates:
            _rebind(update)


def _is_whole_update(op: Op) -> bool:
    if not op.is_a(ops.Store) or op.derived or not op.args[0].ndim:
        return False
    return op.args[0].dtype.kind in "fc" and all(part == EVERYTHING for part in ops.key_of(op))


def _is_only_updated(array: Value, storage: Storage, users: Users, extents: Extents) -> bool:
    maker = array.op
    if maker is None or maker not in storage.start or not _makes_fresh_memory(maker):
        return False
    updates = storage.writers(array)
    return (
        not storage.flows(array)
        and all(op.block is maker.block and op.args[0] is array for op in updates)
        and all(_is_whole_update(op) and _keeps_the_type(op, storage, extents) for op in updates)
        and not any(_view_outlives(op, updates, storage, users) for op in users[array] if op)
    )


def _makes_fresh_memory(op: Op) -> bool:
    return op.aliasing is Aliasing.NONE and not op.regions and not op.is_a(ops.Callback)


def _keeps_the_type(update: Op, storage: Storage, extents: Extents) -> bool:
    """Whether the value that takes the array's place has its dtype and shape."""
    array, term = update.args
    if not update.as_a(ops.Store).adds:
        is_alike = term.type == array.type and extents.shape(term) == extents.shape(array)
        return is_alike and not storage.is_written(term)
    pairs = zip(reversed(extents.shape(term)), reversed(extents.shape(array)))
    fits = all(own == 1 or is_within(own, wanted) for own, wanted in pairs)
    has_dims = all(
        own in (1, wanted) for own, wanted in zip(reversed(term.dims), reversed(array.dims))
    )
    return fits and has_dims and (term.dtype == array.dtype or term.is_weak)


def _view_outlives(user: Op, updates: Sequence[Op], storage: Storage, users: Users) -> bool:
    """Whether `user` makes a view that would show a later update, or that rests on the layout."""
    if user.is_a(ops.Callback):
        return any(result.type == OBJECT for result in user.results)  # it may hold the array
    if not user.is_view:
        return False
    if user.is_a(ops.Reshape):
        return True
    following = (storage.start[op] for op in updates if storage.start[op] > storage.start[user])
    deadline = next(following, None)
    return any(
        op is None
        or (deadline is not None and storage.start[op] > deadline)
        or _view_outlives(op, updates, storage, users)
        for op in users[user.result]
    )


def _rebind(update: Op) -> None:
    array, term = update.args
    block = update.block
    assert block is not None
    with builder.before(update):
        adds = update.as_a(ops.Store).adds
        new = ops.apply("add", array, term, python=False) if adds else ops.copy(term)
    new.name = array.name
    substitute(block.ops[block.ops.index(update) + 1 :], {array: new})
    remove(update)
