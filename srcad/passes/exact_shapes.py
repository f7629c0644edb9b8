"""Drops the broadcasts, and the sums that undo them, wherever nothing can have been stretched."""

from __future__ import annotations

from srcad import ops
from srcad.analysis.extents import is_within
from srcad.analysis.shortest import Shortest
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value
from srcad.ir.types import fits
from srcad.passes.copies import pinned_classes
from srcad.passes.rewriting import replace_uses


def drop_needless_sums(body: Block) -> None:
    lengths = Shortest(body)
    replacements: dict[Value, Value] = {}
    for op in body.walk():
        if op.is_a(ops.Unbroadcast) and _sums_nothing(op, lengths):
            replacements[op.result] = replacements.get(op.args[0], op.args[0])
    replace_uses(body, replacements)


def drop_needless_broadcasts(body: Block) -> None:
    lengths, storage = Shortest(body), Storage.of(body)
    pinned = pinned_classes(body, storage)
    replacements: dict[Value, Value] = {}
    for op in list(body.walk()):
        if op.is_a(ops.Broadcast) and storage.find(op.result) not in pinned:
            if _stretches_nothing(op, lengths, storage):
                replacements[op.result] = replacements.get(op.args[0], op.args[0])
        elif op.is_a(ops.Dim) and (axis := _equal_input_axis(op, lengths, body)):
            with builder.before(op):
                replacements[op.result] = ops.dim(*axis)
    replace_uses(body, replacements)


def _stretches_nothing(op: Op, lengths: Shortest, storage: Storage) -> bool:
    source = op.args[0]
    if not op.derived or source.type != op.result.type or storage.flows(op.result):
        return False
    is_stable = not storage.is_written(source) and not storage.is_written(op.result)
    return is_stable and all(map(lengths.is_never_one, lengths.extents.shape(source)))


def _sums_nothing(op: Op, lengths: Shortest) -> bool:
    pairs = zip(lengths.extents.shape(op.args[0]), lengths.extents.shape(op.result))
    kept = all(is_within(own, wanted) or lengths.is_never_one(wanted) for own, wanted in pairs)
    return kept and fits(op.args[0].type, op.result.type)


def _equal_input_axis(op: Op, lengths: Shortest, body: Block) -> tuple[Value, int] | None:
    """An axis of a parameter that is part of this broadcast extent and is not 1, so equals it."""
    parts = lengths.extents.key(op.result)
    if not isinstance(parts, frozenset):
        return None
    axes = ((param, axis) for param in body.params for axis in range(param.ndim))
    return next((axis for axis in axes if axis in parts and lengths.is_never_one(axis)), None)
