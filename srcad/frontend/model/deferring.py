"""Refuses only what is reached: unsupported code on a path that the data decides.

The first passes defer nothing, because a function that cannot be followed may still be called as a
whole. Once a refusal has stopped the compilation, the driver notes it and starts again.
"""

from __future__ import annotations

from srcad import ops
from srcad.errors import Position, UnsupportedError
from srcad.frontend.model import specialising
from srcad.frontend.model.trace import LimitReached, trace
from srcad.ir import builder
from srcad.ir.nodes import Block, Op


def note(refusal: UnsupportedError) -> bool:
    """`refusal` has stopped a pass. Says whether another pass may get past it."""
    hints, position = trace.hints, refusal.position
    if isinstance(refusal, LimitReached):
        return False
    if trace.rolls_lists:  # the loop may need each item as a constant
        hints.unrolls_lists = True
        return True
    if position is None or position in hints.refused or not trace.has_paths:
        return False
    hints.refused[position] = refusal
    if position not in trace.refused_on_paths:
        hints.refused_later.add(position)
    return True


def defer(refusal: UnsupportedError) -> bool:
    """End the current path with `refusal`, if it can wait until a run gets here."""
    position, hints = refusal.position, trace.hints
    if position is None or isinstance(refusal, LimitReached):
        return False
    trace.refused_on_paths.add(position)
    site = (position, "reached")
    if not hints.refused or site in hints.observed:
        return False
    if position in hints.refused or not trace.attempts:
        _emit(refusal, position)
    else:  # a caller has another way, which is compiled if a run needs it
        with builder.stamped(position, builder.cursor.derived):
            specialising.stop_to_report(site, "reached", True)
    return True


def cut_short(block: Block) -> bool:
    """End a path at the first operation that differentiation has refused, if there is one."""
    for k, op in enumerate(block.ops if trace.hints.refused_later else ()):
        position = _blamed_position(op)
        if position is not None and position in trace.hints.refused_later:
            del block.ops[k:]
            _emit(trace.hints.refused[position], position)
            return True
    return False


def _blamed_position(op: Op) -> Position | None:
    if isinstance(op.primitive, ops.Callback):
        refusal = op.primitive.refusal
        return (refusal.position if refusal else None) or op.position
    return op.position if op.is_a(ops.Custom) or op.primitive.written(op) else None


def _emit(refusal: UnsupportedError, position: Position) -> None:
    with builder.stamped(position, builder.cursor.derived):
        ops.require(False, UnsupportedError, f"{refusal.reason}\n{refusal.way_out}".strip())
