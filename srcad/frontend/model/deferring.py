"""Refuses only what is reached: unsupported code on a path that the data decides.

The first passes defer nothing, because a function that cannot be followed may still be called as a
whole. Once a refusal has stopped the compilation, the driver notes it and starts again.
"""

from __future__ import annotations

from srcad import ops
from srcad.errors import Position, UnsupportedError
from srcad.frontend.model import promotion, specialising
from srcad.frontend.model.trace import LimitReached, trace
from srcad.ir import builder
from srcad.ir.nodes import Block


def note(refusal: UnsupportedError) -> bool:
    """`refusal` has stopped a pass. Says whether another pass may get past it."""
    hints, position = trace.hints, refusal.position
    if promotion.give_way_to(refusal):
        return True
    if isinstance(refusal, LimitReached):
        return False
    lines = [None, position, *(other.position for other in refusal.others)]
    offered = {topic for line in lines for topic in trace.offers.get(line, ())}
    if untried := offered - hints.observed.keys():
        hints.observed.update(dict.fromkeys(untried, True))
        return True
    if trace.rolls_lists:  # the loop may need each item as a constant
        hints.unrolls_lists = True
        return True
    if position is None or position in hints.refused or not trace.has_paths:
        return False
    hints.refused[position] = refusal
    if position not in trace.refused_on_paths:
        hints.refused_later[position] = position in trace.opaque_calls
    return True


def offer(topic: object, anywhere: bool = False) -> bool:
    """There is another way to compile this line. Says whether a refusal has called for it.

    That is a refusal of this line or, if the way changes what is done `anywhere`, of any.
    """
    trace.offers.setdefault(None if anywhere else builder.cursor.position, set()).add(
        (topic, "offered")
    )
    return (topic, "offered") in trace.hints.observed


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
    hints = trace.hints
    for k, op in enumerate(block.ops):
        position = op.position
        if isinstance(op.primitive, ops.Callback):
            refusal = op.primitive.refusal
            position = (refusal.position if refusal else None) or position
            trace.opaque_calls.add(position)
        if hints.refused_later and position is not None and position in hints.refused_later:
            if hints.refused_later[position] and not op.is_a(ops.Callback):
                continue
            del block.ops[k:]
            _emit(hints.refused[position], position)
            return True
    return False


def _emit(refusal: UnsupportedError, position: Position) -> None:
    with builder.stamped(position, builder.cursor.derived):
        ops.require(False, UnsupportedError, f"{refusal.reason}\n{refusal.way_out}".strip())
