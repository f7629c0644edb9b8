"""Turns the overlapping sums of a scalar loop into a gather, so that both halves vectorise.

The adjoint of a stencil written as a loop adds to `d[i - 1]`, `d[i]` and `d[i + 1]`. The terms are
set aside instead, and then added by one loop that visits each element of `d` once.
"""

from __future__ import annotations

import dataclasses

from srcad_codegen.ir.dependence import (
    WRITE,
    Summary,
    mark_parallel,
    resource,
    summarise,
    uses_by_row,
    varying_keys,
    verdict,
)
from srcad_codegen.ir.expressions import Buffer, Expr, Load, Var, nonnegative
from srcad_codegen.ir.rewrite import Rewriter
from srcad_codegen.ir.statements import Alloc, Block, For, If, Let, Store, blocks, walk
from srcad_codegen.passes.fusion import fuse


def gathers(block: Block) -> Block:
    result: Block = []
    for statement in block:
        for inner in blocks(statement):
            inner[:] = gathers(inner)
        result += (isinstance(statement, For) and _distributed(statement)) or [statement]
    return result


def _overlapping_sums(loop: For) -> list[Store]:
    """The stores that keep a loop from vectorising, if they are all of that kind."""
    body = summarise(loop.body)
    if body.loops or body.routines or body.commands or body.effect or loop.until:
        return []
    sums = []
    for store in walk(loop.body):
        if isinstance(store, Store) and store.combine and _overlaps(store, loop, body):
            variables = [var for position in store.index for var in position.variables()]
            if not body.defined.isdisjoint(variables):
                return []  # a true scatter
            if loop.var in variables:
                sums.append(store)
    uses = summarise([*sums]).uses.values()
    overlapping = {use.buffer for use in uses if not varying_keys(use, loop.var)}
    sums = [store for store in sums if store.buffer in overlapping]
    if not sums or not set(loop.body).issuperset(sums):
        return []
    rest = dataclasses.replace(loop, body=[s for s in loop.body if s not in sums])
    return sums if verdict(rest) else []


def _overlaps(store: Store, loop: For, body: Summary) -> bool:
    """Whether the loop only adds to the store's array, or to its row, and turns share entries."""
    use = body.uses.get(resource(store.buffer))
    if use is None or use.buffer is not store.buffer:
        return False
    if use.mode == WRITE:
        rows = uses_by_row(loop, store.buffer, body)
        use = next((rows[key] for key in enumerate(store.index) if key in rows), use)
    return use.mode == store.combine and not varying_keys(use, loop.var)


def _distributed(loop: For) -> Block:
    sums = _overlapping_sums(loop)
    if not sums:
        return []
    slot = (-loop.start + loop.var,)
    terms: dict[Expr, Buffer] = {}
    adding: Block = []
    for store in sums:
        position = loop.body.index(store)
        del loop.body[position]
        if store.value not in terms:
            terms[store.value] = Buffer(store.buffer.dtype, (loop.stop - loop.start,), hint="terms")
            loop.body.insert(position, Store(terms[store.value], slot, store.value))
        term = Var(store.buffer.dtype)
        add: Block = [
            Let(term, Load(terms[store.value], slot)),
            dataclasses.replace(store, value=term),
        ]
        adding.append(Rewriter(clone=True).loop(For(loop.var, loop.start, loop.stop, add)))
    adding = fuse(adding)
    mark_parallel([loop, *adding])
    allocations = [Alloc(buffer) for buffer in terms.values()]
    return [If(nonnegative(loop.stop - loop.start - 1), [*allocations, loop, *adding])]
