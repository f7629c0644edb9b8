"""Appends operations to the block under construction, of which each thread has its own."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from srcad.errors import Position
from srcad.ir.nodes import Block, Op, Value, as_value
from srcad.ir.primitive import Primitive
from srcad.ir.types import Type


class Cursor(threading.local):
    """Where the next operation goes, and what it is stamped with."""

    block: Block
    position: Position | None = None
    derived = False
    open_blocks: tuple[Block, ...] = ()  # those under construction


cursor = Cursor()


@contextlib.contextmanager
def building(block: Block | None = None) -> Iterator[Block]:
    """Emit into `block`, or into a new one."""
    outer = getattr(cursor, "block", None)
    cursor.block = block or Block()
    cursor.open_blocks += (cursor.block,)
    try:
        yield cursor.block
    finally:
        cursor.open_blocks = cursor.open_blocks[:-1]
        cursor.block = outer  # type: ignore[assignment]


@contextlib.contextmanager
def stamped(position: Position | None, derived: bool) -> Iterator[None]:
    outer = cursor.position, cursor.derived
    cursor.position, cursor.derived = position, derived
    try:
        yield
    finally:
        cursor.position, cursor.derived = outer


def before(op: Op) -> contextlib.AbstractContextManager[Block]:
    """Emit just ahead of `op`, stamped like it. The operations join its block at the end."""
    return _beside(op, 0)


def after(op: Op) -> contextlib.AbstractContextManager[Block]:
    return _beside(op, 1)


@contextlib.contextmanager
def _beside(op: Op, offset: int) -> Iterator[Block]:
    with building() as made, stamped(op.position, op.derived):
        yield made
    assert op.block is not None
    op.block.insert(op.block.ops.index(op) + offset, made.ops)


def append(ops: Sequence[Op]) -> None:
    for op in ops:
        op.block = cursor.block
    cursor.block.ops += ops


def emit(
    primitive: Primitive,
    args: Sequence[Any],
    types: Sequence[Type],
    regions: Sequence[Block] = (),
) -> Op:
    values = [as_value(arg) for arg in args]
    op = Op(primitive, values, list(regions), cursor.position, cursor.derived)
    op.results = [Value(type_, op=op) for type_ in types]
    op.block = cursor.block
    cursor.block.ops.append(op)
    return op


def repeat(op: Op, args: Sequence[Any]) -> Op:
    """The same region-free operation on other operands of the same types."""
    return emit(op.primitive, args, [result.type for result in op.results])


def clone(ops: Sequence[Op], mapping: dict[Value, Value]) -> None:
    """Emit copies of `ops`, reading and extending `mapping` from old values to new."""
    for op in ops:
        regions = []
        for region in op.regions:
            with building(Block([Value(p.type, p.name) for p in region.params])) as copy:
                mapping.update(zip(region.params, copy.params))
                clone(region.ops, mapping)
                copy.results = [mapping.get(value, value) for value in region.results]
            regions.append(copy)
        args = [mapping.get(value, value) for value in op.args]
        with stamped(op.position, op.derived or cursor.derived):
            new = emit(op.primitive, args, [r.type for r in op.results], regions)
        for old_result, new_result in zip(op.results, new.results):
            new_result.name = old_result.name
            mapping[old_result] = new_result
