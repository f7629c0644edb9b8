"""Forward sweeps in fixed, irregular directions, which tell a program how its values can move.

They run ahead of the differentiation that was asked for, and in either mode it uses what they find.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from srcad import ops
from srcad.ad.forward import push_forward
from srcad.ad.observers import Observer
from srcad.analysis.activity import Activity
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Value
from srcad.ir.primitive import ForwardSweep
from srcad.ops.indexing import EVERYTHING


@dataclasses.dataclass(frozen=True)
class Probes:
    """The block is still to be appended at the cursor, where `originals` are its inputs' values."""

    block: Block
    inputs: Sequence[Value]
    originals: Sequence[Value]

    def activity(self, outputs: Sequence[Value]) -> Activity:
        return Activity(Storage.of(self.block), self.inputs, outputs, dense_seeds=True)

    def run(
        self,
        watched: Sequence[Value],
        observer: Callable[[Storage, ForwardSweep], Observer],
        direction: int = 1,
        masks: bool = False,
    ) -> None:
        """Add the tangents of `watched` to the block. Opposite numbers give opposite directions.

        If it `masks`, an entry that does not move stays still, even below an infinite slope.
        """
        with builder.stamped(builder.cursor.position, True):
            seeds = [irregular(like, k, direction) for k, like in enumerate(self.originals)]
        with builder.building() as probed:
            push_forward(self.block, self.inputs, seeds, watched, not masks, observer)
        self.block.ops = []
        self.block.insert(0, probed.ops)


def irregular(like: Value, number: int, direction: int) -> Value:
    """Entries that no combination with simple weights cancels."""
    phase = ops.cast(1.0 + 0.618 * number + 0.377 * abs(direction), like.dtype)
    for axis in range(like.ndim):
        places = ops.cast(ops.arange(ops.dim(like, axis)), like.dtype)
        phase = (ops.index(phase, [*[EVERYTHING] * axis, None]) if axis else phase) * 1.303 + places
    wave = ops.apply("sin", phase * phase)
    if like.dtype.kind == "c":
        wave = wave + 1j * ops.apply("cos", phase * 2.718)
    seed = ops.cast(wave if direction > 0 else -wave, like.dtype, like.is_weak)
    return ops.broadcast(seed, []) if like.is_array and not like.ndim else seed
