"""Refuses only what is reached: unsupported code on a path that the data decides.

The first passes defer nothing, because a function that cannot be followed may still be called as a
whole. Once a refusal has stopped the compilation, the driver notes it and starts again.

In the same way, a function that is proving slow to read loses the long clauses that no run has
entered, such as a library's fallback solvers.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from srcad import ops
from srcad.errors import Position, UnsupportedError
from srcad.frontend.model import promotion, specialising
from srcad.frontend.model.trace import LimitReached, trace
from srcad.frontend.model.values import Place
from srcad.ir import builder
from srcad.ir.nodes import Block

_PATIENCE = 4_000  # statements in abandoned passes, which take a few seconds
_LONG_CLAUSE = 200  # statements, below which a clause costs less than compiling again would
_MOST_REACHED = 12  # clauses that runs may ask for, one compilation each, before all are kept


def note(refusal: UnsupportedError) -> bool:
    """`refusal` has stopped a pass. Says whether another pass may get past it."""
    hints, position = trace.hints, refusal.position
    if promotion.give_way_to(refusal):
        return True
    if isinstance(refusal, LimitReached):
        return False
    can_wait = position is not None and position not in hints.refused and trace.has_paths
    ways = [way for way, is_certain in _untried(refusal).items() if is_certain or not can_wait]
    if ways:
        hints.observed.update(dict.fromkeys(ways, True))
        return True
    if trace.rolls_lists:  # the loop may need each item as a constant
        hints.unrolls_lists = True
        return True
    if position is None or not can_wait:
        return _keeps_every_clause()
    hints.refused[position] = refusal
    if position not in trace.refused_on_paths:
        hints.refused_later[position] = position in trace.opaque_calls
    return True


def _keeps_every_clause() -> bool:
    """With clauses left out, what is refused may lie on paths that no run takes."""
    hints = trace.hints
    if not trace.leaves_out_clauses:
        return False
    hints.keeps_clauses = True
    hints.refused.clear()
    hints.refused_later.clear()
    return True


def _untried(refusal: UnsupportedError) -> dict[Place, bool]:
    """The other ways that have been offered for what is refused. See `Trace.offer`."""
    lines = [refusal.position, *(other.position for other in refusal.others), None]
    offers = (offer for line in lines for offer in trace.offers.get(line, {}).items())
    return {way: is_certain for way, is_certain in offers if way not in trace.hints.observed}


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


def unless_costly(clause: object, run: Callable[[], None]) -> None:
    """Interpret a clause that only some data leads to, or stop the run that gets here."""
    hints, start = trace.hints, trace.steps
    is_slow = hints.wasted_steps > _PATIENCE and not (hints.is_final or hints.keeps_clauses)
    if is_slow and clause in hints.costly:
        reached = [other for other in hints.costly if (other, "entered") in hints.observed]
        if clause not in reached and len(reached) < _MOST_REACHED:
            trace.leaves_out_clauses = True
            specialising.report((clause, "entered"), "reached", True)
    try:
        run()
    finally:
        if trace.steps - start > _LONG_CLAUSE:
            hints.costly.add(clause)


@contextlib.contextmanager
def once_reached() -> Iterator[None]:
    """With clauses left out, a run may stop in one of them before it meets a refusal here."""
    site = (trace.site(), "refused")
    try:
        yield
    except UnsupportedError:
        if trace.leaves_out_clauses and site not in trace.hints.observed:
            specialising.report(site, "reached", True)
        raise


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
        if ways := _untried(refusal):
            return specialising.stop_to_report(next(iter(ways)), "reached", True)
        ops.require(False, UnsupportedError, f"{refusal.reason}\n{refusal.way_out}".strip())
