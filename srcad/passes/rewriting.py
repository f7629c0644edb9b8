"""What the passes that replace whole operations have in common."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable

from srcad import ops
from srcad.ir.nodes import Block, Op, Value, substitute
from srcad.ir.types import INT, LARGEST_SPECIALISED_EXTENT
from srcad.ops import LoopParts

TYPICAL_EXTENT = 100  # stands for an extent that only a run knows


def blocks_of(body: Block) -> list[Block]:
    """Every block, each after those inside it."""
    return [body, *(region for op in body.walk() for region in op.regions)][::-1]


def users_of(body: Block) -> dict[Value, list[Op | None]]:
    """The operations that take each value. None stands for a block that yields it."""
    users: dict[Value, list[Op | None]] = collections.defaultdict(list)
    for block in blocks_of(body):
        for op in block.ops:
            for value in op.args:
                users[value].append(op)
        for value in block.results:
            users[value].append(None)
    return users


def replace_uses(block: Block, replacements: dict[Value, Value]) -> None:
    for old, new in replacements.items():
        new.name = new.name or old.name
    substitute(block.ops, replacements)
    block.results = [replacements.get(value, value) for value in block.results]


def remove(op: Op) -> None:
    assert op.block is not None
    op.block.ops.remove(op)


def likely_size(dims: Iterable[int | None]) -> int:
    return math.prod(TYPICAL_EXTENT if extent is None else extent for extent in dims)


def is_long(dims: Iterable[int | None]) -> bool:
    """Whether these axes together are more than the back ends would write out."""
    return likely_size(dims) > LARGEST_SPECIALISED_EXTENT


def turns_of(loop: LoopParts) -> Value:
    count = -((loop.start - loop.stop) // loop.step)
    return ops.cast(ops.apply("maximum", count, 0), INT.dtype, weak=True)


def turn_of(loop: LoopParts, index: Value) -> Value:
    return (index - loop.start) // loop.step
