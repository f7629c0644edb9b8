"""Reorders nests so that the innermost loop suits vector lanes and the data stays in cache.

    for t: for i: ...    becomes    for strip: for t: for i in strip: ...

That is sound if the loop over `i` would be parallel even around the loop over `t`.
"""

from __future__ import annotations

import dataclasses

from srcad_codegen.cpu.jamming import jammed, plan_for
from srcad_codegen.cpu.strips import accesses, in_strips, is_short, leaps, let_edge
from srcad_codegen.ir.dependence import READ, WORLD, Name, summarise, verdict
from srcad_codegen.ir.expressions import (
    ONE,
    Affine,
    Buffer,
    Index,
    Load,
    Var,
    nonnegative,
)
from srcad_codegen.ir.operations import kind, literal_value
from srcad_codegen.ir.rewrite import Rewriter
from srcad_codegen.ir.statements import (
    Alloc,
    Block,
    Check,
    For,
    If,
    Let,
    Store,
    blocks,
    walk,
)

_CACHED_STRIP = 512  # entries; a few such strips fit the first cache together
_SCATTERED_STRIP = 8  # entries that each lie in a line of their own, often of one cache set
_STRIPS_TO_SHARE = 8


def interchange(block: Block) -> Block:
    result: Block = []
    for statement in block:
        if isinstance(statement, For) and (better := _tiled(statement) or jammed(statement)):
            result += better
            continue
        for inner in blocks(statement):
            inner[:] = interchange(inner)
        result.append(statement)
    return result


def _tiled(outer: For) -> Block:
    """Moves outermost a strip of the loop that sweeps the same arrays at each outer turn."""
    around: list[For] = [outer]
    while (inner := _only_loop(around[-1])) and not _sweeps(inner, around):
        around.append(inner)
    if inner is None or any(loop.until for loop in around):
        return []
    whole = summarise([outer])
    if whole.commands or whole.routines or whole.effect:
        return []
    length = _strip_length(inner)
    setup: Block = []
    extents = [*_bounds(inner), *([] if length else _bounds(_loops(inner)[0]))]
    if any(var in whole.defined for extent in extents for var in extent.variables()):
        return []
    # An outer loop that is long and parallel feeds the threads better than a few strips might.
    shares_out = any(loop.parallel and not is_short(loop) for loop in around)
    if shares_out and not (length and _is_convolution(around, inner)):
        return []
    results = _sums_beside(around, inner)
    if results is None:
        return []
    sums = {store: dataclasses.replace(store, combine="add") for store in results}
    raised = For(inner.var, inner.start, inner.stop, _spliced(around, inner.body, sums))
    raised.parallel = verdict(raised)
    if not raised.parallel:
        return []

    def nest(first: Affine, last: Affine) -> Block:
        part = dataclasses.replace(inner, start=first, stop=last)
        return _spliced(around, jammed(part) or [part], sums)

    if whole.fails or results:  # which must run, and be set, even if there is no strip
        setup += Rewriter(clone=True).block(_spliced(around, [], {}))
    if not length:
        start, stop = _bounds(_loops(inner)[0])
        row = let_edge(setup, "maximum", stop - start, ONE)
        length = let_edge(setup, "floor_divide", Affine.of(_CACHED_STRIP), row) + 1
    as_it_is = Rewriter(clone=True).block([outer]) if shares_out else []
    tiles = [*setup, *in_strips(raised, length, nest)]
    is_long = nonnegative(inner.stop - inner.start - length * _STRIPS_TO_SHARE)
    return [If(is_long, tiles, as_it_is)] if shares_out else tiles


def _is_convolution(around: list[For], inner: For) -> bool:
    """Whether the outer loops only shift the stretch of each array that the inner one goes over."""
    outer = [loop.var for loop in around]
    moved = [
        at
        for access in accesses(inner.body)
        for at in access.index
        if any(map(at.coefficient, outer))
    ]
    return bool(moved) and all(at.coefficient(inner.var) for at in moved)


def _strip_length(inner: For) -> Affine | None:
    """None if that depends on the length of the rows that the loop goes over."""
    if (plan := plan_for(inner)) and plan.enters_loops:
        return Affine.of(plan.width)
    if _loops(inner):
        return None
    is_scattered = any(leaps(access, inner.var) for access in accesses(inner.body))
    return Affine.of(_SCATTERED_STRIP if is_scattered else _CACHED_STRIP)


def _loops(loop: For) -> list[For]:
    return [statement for statement in loop.body if isinstance(statement, For)]


def _bounds(loop: For) -> Index:
    return loop.start, loop.stop


def _only_loop(loop: For) -> For | None:
    nested = [statement for statement in loop.body if blocks(statement)]
    return nested[0] if len(nested) == 1 and isinstance(nested[0], For) else None


def _sweeps(inner: For, around: list[For]) -> bool:
    """Whether it is long, and goes over an array that it goes over at every outer turn."""
    if not inner.parallel or is_short(inner):
        return False
    outer = [loop.var for loop in around]
    return any(
        any(at.coefficient(inner.var) for at in access.index)
        and (leaps(access, inner.var) or not any(_moves(access, var) for var in outer))
        for access in accesses(inner.body)
    )


def _moves(access: Load, var: Var) -> bool:
    return any(at.coefficient(var) for at in access.index)


def _spliced(around: list[For], body: Block, changed: dict[Store, Store]) -> Block:
    """The outer loops, with `body` in place of the inner one."""
    for loop in reversed(around):
        at = loop.body.index(_loops(loop)[0])
        beside = [changed.get(s, s) if isinstance(s, Store) else s for s in loop.body]
        body = [dataclasses.replace(loop, body=[*beside[:at], *body, *beside[at + 1 :]])]
    return body


def _sums_beside(around: list[For], inner: For) -> list[Store] | None:
    """None unless the statements beside the inner loop may run once for each of its strips.

    They may compute from what the nest does not change. They may also start a sum from zero and
    then add it to something, or set an element of their own to it, since the sums over the strips
    add up to the same. The result is the stores that set one.
    """
    uses = summarise([around[0]]).uses
    beside = [s for loop in around for s in loop.body if not isinstance(s, For)]
    sums = {s.target for s in beside if isinstance(s, Alloc)} & _summed(inner)
    totals: set[Name] = set()
    results: list[Store] = []
    for statement in beside:
        match statement:
            case Alloc(target) if target in sums:
                pass
            case Store(buffer, _, value, None) if buffer in sums and literal_value(value) == 0:
                pass
            case Let(var, Load(buffer)) if buffer in sums and kind(var.dtype) == "f":
                totals.add(var)
            case Store(buffer, _, Var() as total, "add") if total in totals and buffer not in sums:
                pass
            case Store(buffer, _, Var() as total, None) if total in totals and buffer.shape:
                stores = [
                    s for s in walk([around[0]]) if isinstance(s, Store) and s.buffer is buffer
                ]
                if len(stores) > 1 or not all(loop.parallel for loop in around):
                    return None
                results.append(statement)
            case Let() | Check():
                summary = summarise([statement])
                read = [place for place in summary.uses if place is not WORLD]
                is_fixed = all(place in uses and uses[place].mode == READ for place in read)
                if not is_fixed or not totals.isdisjoint(summary.names):
                    return None
            case _:
                return None
    return results if totals.isdisjoint(summarise([inner]).names) else None


def _summed(loop: For) -> set[Buffer]:
    reductions = loop.parallel.reductions if loop.parallel else {}
    return {buffer for buffer, op in reductions.items() if buffer.is_cell and op == "add"}
