"""Loops over all pairs, whose sums for the second of a pair get a transposed loop of their own.

Computing each pair twice is cheaper than partial sums in memory, because the operands are few.
"""

from __future__ import annotations

from srcad_codegen.cuda.bounds import Bounds
from srcad_codegen.cuda.nests import (
    Nest,
    is_wide,
    memory_reductions,
    remove_statements,
    team_nests,
    temporaries,
)
from srcad_codegen.cuda.packs import accesses
from srcad_codegen.cuda.reductions import column_stores, sums_in_cells
from srcad_codegen.ir.dependence import mark_parallel, summarise
from srcad_codegen.ir.expressions import TRUE, Affine, Buffer, all_of, nonnegative
from srcad_codegen.ir.rewrite import Rewriter
from srcad_codegen.ir.statements import For, If, Let, Statement, Store, walk
from srcad_codegen.passes.simplify import remove_dead_code


def split_pairs(rows: For) -> list[For]:
    """`rows` without such sums, and then the loops that make them. `rows` is used up."""
    transposed = []
    stores = column_stores(rows, rows.body)
    for inner in rows.body:
        own: set[Statement] = {part for part in walk([inner]) if part in stores}
        if own and isinstance(inner, For) and (loop := _transposed(rows, inner, own)):
            transposed.append(loop)
            remove_statements(inner.body, own)
    if transposed:
        mark_parallel([rows])
    return [rows, *transposed]


def visits_pairs(rows: Nest) -> bool:
    """Whether every row's inner loops go through the same elements, which rows can then share."""
    varying = summarise([rows.loops[0]]).defined
    for nest in team_nests(rows.body):
        columns = {loop.var for loop in nest.loops}
        computed = summarise(nest.body).defined  # from the row or the column, for all we know
        for access, _ in accesses(nest.body):
            used = {var for position in access.index for var in position.variables()} & varying
            if used & computed or (used & columns and used - columns):
                return False
        if summarise(nest.body).loops:
            return False
    return not temporaries(rows.body)


def _transposed(rows: For, inner: For, stores: set[Statement]) -> For | None:
    bounds = Bounds([rows])
    start, stop = bounds.bound(inner.start, upper=False), bounds.bound(inner.stop, upper=True)
    if not (is_wide(inner) and isinstance(start, Affine) and isinstance(stop, Affine)):
        return None
    if (stop - rows.stop).terms:
        return None  # there may be too few columns to fill the device

    local = summarise(inner.body).defined
    originals = list(walk(inner.body))
    body = Rewriter().block(inner.body)
    others: set[Statement] = {
        copy
        for original, copy in zip(originals, walk(body))
        if isinstance(original, Store) and original not in stores and original.buffer not in local
    }
    remove_statements(body, others)
    after = TRUE if start == inner.start else nonnegative(-inner.start + inner.var)
    before = TRUE if stop == inner.stop else nonnegative(inner.stop - inner.var - 1)
    values = [part for part in rows.body[: rows.body.index(inner)] if isinstance(part, Let)]
    guard = all_of([after, before])
    body = [*values, *(body if guard == TRUE else [If(guard, body)])]
    loop = For(inner.var, start, stop, [For(rows.var, rows.start, rows.stop, body)])
    targets = {store.buffer for store in stores if isinstance(store, Store)}
    (copy,) = remove_dead_code(Rewriter(clone=True).block([loop]), list(targets))

    summary, whole = summarise([copy]), summarise([rows])
    if summary.fails or not whole.defined.isdisjoint(summary.names):
        return None
    for name in summary.names:
        if isinstance(name, Buffer) and name not in targets:
            is_matrix = sum(bool(extent.terms) for extent in name.shape) > 1
            if is_matrix or (name.storage or name) in whole.written():
                return None
    mark_parallel([copy])
    match sums_in_cells([copy]):
        case [For() as result] if is_wide(result) and not memory_reductions(result):
            return result
    return None
