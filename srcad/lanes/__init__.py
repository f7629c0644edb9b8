"""Runs the independent turns of a loop together, with an axis of lanes in what they differ by."""

from __future__ import annotations

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.ir.nodes import Block
from srcad.lanes.invariants import hoist_common_work
from srcad.ops.members import Members


def widen_loops(block: Block, target: str | None = None) -> bool:
    for op in reversed([op for op in block.walk() if op.is_a(Members)]):
        op.primitive = ops.Loop("forward")
        hoist_common_work(op, Storage.of(block))
    return False
