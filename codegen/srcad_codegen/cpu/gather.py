"""Turns the overlapping sums of a scalar loop into a gather, so that both halves vectorise.

The adjoint of a stencil written as a loop adds to `d[i - 1]`, `d[i]` and `d[i + 1]`. The terms are
set aside instead, and then added by one loop that visits each element of `d` once.
"""

from __future__ import annotations

import dataclasses

from srcad_codegen.ir.dependence import mark_parallel, summarise, varying_keys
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


def _distributed(loop: For) -> Block:
    if not loop.parallel or all(buffer.is_cell for buffer in loop.parallel.reductions):
        return []
    reductions, body = loop.parallel.reductions, summarise(loop.body)
    if body.loops or body.routines:
        return []
    sums = []
    for store in walk(loop.body):
        if isinstance(store, Store) and store.buffer in reductions:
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
