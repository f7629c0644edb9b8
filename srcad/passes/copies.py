"""Removes the copies that no write could tell from the original."""

from __future__ import annotations

from collections.abc import Callable

from srcad import ops
from srcad.analysis.storage import Storage, StorageClass, root
from srcad.ir.nodes import Block, Op, Value, substitute
from srcad.ir.types import OBJECT
from srcad.ops.calls import sees_order


def pinned_classes(block: Block, storage: Storage) -> set[StorageClass]:
    """Memory whose identity shows: it is returned, handed to code that may keep it, or is a key."""
    pinned = list(block.results)
    for op in storage.start:
        makes_object = op.is_a(ops.Callback) and any(x.type == OBJECT for x in op.results)
        if makes_object or op.is_a(ops.Shadow) or op.effect.is_observable or sees_order(op):
            pinned += op.args
    return {storage.find(value) for value in pinned}


def before_sums(value: Value) -> Value:
    """`unbroadcast` gives the whole of its operand or fresh memory, so it is as fresh as that."""
    while value.op is not None and value.op.is_a(ops.Unbroadcast):
        value = value.op.args[0]
    return value


def elide_copies(block: Block) -> None:
    # Each kind makes facts that the other relies on stale, so they take turns.
    for is_needless in (_is_only_read, _takes_over):
        storage = Storage.of(block)
        pinned = pinned_classes(block, storage)
        reshapes = [op for op in storage.start if op.is_a(ops.Reshape)]
        contiguous = {storage.find(op.result) for op in reshapes if op.as_a(ops.Reshape).view}
        _replace(block, storage, lambda op: is_needless(op, storage, pinned, contiguous))  # noqa: B023


def _replace(block: Block, storage: Storage, is_needless: Callable[[Op], bool]) -> None:
    replacements: dict[Value, Value] = {}
    for op in storage.start:
        if op.is_a(ops.Copy) and is_needless(op):
            source = op.args[0]
            if root(source) in replacements and storage.is_written(replacements[root(source)]):
                continue  # its source is only good for as long as that was shown to be
            replacements[op.result] = replacements.get(source, source)
            source.name = source.name or op.result.name
    substitute(block.ops, replacements)
    block.results = [replacements.get(value, value) for value in block.results]


def _is_only_read(
    op: Op, storage: Storage, pinned: set[StorageClass], contiguous: set[StorageClass]
) -> bool:
    """Neither array changes while the copy is in use."""
    source, copy = op.args[0], op.result
    if storage.is_written(copy) or storage.find(copy) in pinned | contiguous:
        return False
    # Once the copy leaves through a region or a list, its source could be seen by identity.
    if not storage.is_written(source):
        return storage.find(source) not in pinned or not storage.flows(copy)
    return not storage.flows(copy) and not storage.written_while_live(copy, source)


def _takes_over(
    op: Op, storage: Storage, pinned: set[StorageClass], contiguous: set[StorageClass]
) -> bool:
    """The source is fresh memory that nothing uses again."""
    is_final = not (storage.is_written(op.result) or storage.flows(op.result))
    source = before_sums(op.args[0]) if is_final else op.args[0]
    maker = source.op
    if maker is None or maker.is_a(ops.Callback) or not storage.is_dead_after(source, op):
        return False
    # A reshape in place needs C order, which only these makers give on every back end.
    if storage.find(op.result) in contiguous and not maker.is_a(ops.Broadcast, ops.Arange):
        return False
    owned = storage.is_written(source) and storage.by_value(source) and storage.is_local(source)
    alone = not storage.flows(source) or (owned and not storage.passes_through_list(source))
    return alone and storage.find(source) not in pinned
