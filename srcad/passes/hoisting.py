"""Moves out of loops the derivative's bookkeeping that is the same in every iteration."""

from __future__ import annotations

from srcad import ops
from srcad.analysis.invariance import independent
from srcad.ir.nodes import Block, Op
from srcad.ir.types import Scalar


def hoist_invariants(block: Block) -> None:
    original, block.ops = block.ops, []
    for op in original:
        for region in op.regions:
            hoist_invariants(region)
        if op.is_a(ops.Loop):
            block.insert(len(block.ops), _take_invariants(op.regions[0]))
        block.ops.append(op)


def _take_invariants(body: Block) -> list[Op]:
    taken = independent(body, body.params, _is_bookkeeping)
    leaving = set(taken)
    body.ops = [op for op in body.ops if op not in leaving]
    return taken


def _is_bookkeeping(op: Op) -> bool:
    """It reads no memory, allocates none and cannot fail, even if the loop never runs."""
    if not op.derived or op.primitive.may_raise(op):
        return False
    if op.is_a(ops.Elementwise):
        return all(isinstance(arg.type, Scalar) for arg in op.args) and not op.is_a(ops.Cast)
    return op.is_a(ops.Dim, ops.Transpose) or (op.is_a(ops.Index) and op.result.ndim > 0)
