"""Takes four rows at a time through nests like a matrix-vector product.

    for i: for j: y[j] += a[i, j] * x[i]    becomes    for i by 4: for j: y[j] += ... + ...

The rows then share each load and store of the vector, and their sums do not wait for each other.
Fusion merges the four inner loops, and so decides whether that is sound.
"""

from __future__ import annotations

import dataclasses
import itertools

from srcad_codegen.cpu.strips import accesses, is_short, leaps, let_edge, trips_of
from srcad_codegen.ir.dependence import mark_parallel, summarise
from srcad_codegen.ir.expressions import INT, ZERO, Affine, Var
from srcad_codegen.ir.rewrite import Rewriter
from srcad_codegen.ir.statements import Block, For, Store, blocks
from srcad_codegen.passes.fusion import fuse
from srcad_codegen.passes.simplify import simplify

_ROWS, _FEWEST_ROWS = 4, 8
_LARGEST_SWEEP, _LARGEST_BODY = 12, 36  # statements


def gains_from_groups(loop: For) -> bool:
    """Whether its turns do little but add products along rows, which share a vector."""
    sweeps = [statement for statement in loop.body if blocks(statement)]
    if not sweeps or loop.until or (loop.reverse and not loop.parallel):
        return False
    body = summarise(loop.body)
    if body.size > _LARGEST_BODY or body.commands or body.routines or body.effect:
        return False
    if (trips_of(loop) or _FEWEST_ROWS) < _FEWEST_ROWS or not all(
        isinstance(s, For) for s in sweeps
    ):
        return False
    long = [sweep for sweep in sweeps if isinstance(sweep, For) and not is_short(sweep)]
    return bool(long) and all(_adds_products(sweep, {loop.var, *body.defined}) for sweep in long)


def _adds_products(sweep: For, varying: set[object]) -> bool:
    body = summarise(sweep.body)
    if not sweep.parallel or body.size > _LARGEST_SWEEP or body.library_calls or body.fails:
        return False
    bounds = [*sweep.start.variables(), *sweep.stop.variables()]
    if any(map(blocks, sweep.body)) or not varying.isdisjoint(bounds):
        return False
    elements = [x for x in accesses(sweep.body) if any(at.coefficient(sweep.var) for at in x.index)]
    others = varying - {sweep.var}
    is_shared = any(all(others.isdisjoint(at.variables()) for at in x.index) for x in elements)
    adds = any(isinstance(statement, Store) and statement.combine for statement in sweep.body)
    return adds and is_shared and not any(leaps(x, sweep.var) for x in elements)


def in_groups(loop: For) -> Block:
    """The loop over whole groups, and one over the rest. Nothing if the rows cannot go together."""
    group = Var(INT, "group")
    first = loop.start + Affine.of(group) * _ROWS
    rows = [Rewriter({loop.var: first + k}, clone=True).block(loop.body) for k in range(_ROWS)]
    # Independent turns may each take one statement after another.
    body = fuse(list(itertools.chain(*(zip(*rows) if loop.parallel else rows))))
    if _count_loops(body) > _count_loops(loop.body):
        return []
    body = simplify(body, closed=False)
    mark_parallel(body)
    setup: Block = []
    if (trips := trips_of(loop)) is None:
        length = let_edge(setup, "maximum", loop.stop - loop.start, ZERO)
        count = let_edge(setup, "floor_divide", length, Affine.of(_ROWS))
    else:
        count = Affine.of(max(trips, 0) // _ROWS)
    rest = dataclasses.replace(loop, start=loop.start + count * _ROWS)
    return [*setup, For(group, ZERO, count, body), *([] if trips_of(rest) == 0 else [rest])]


def _count_loops(block: Block) -> int:
    return sum(isinstance(statement, For) for statement in block)
