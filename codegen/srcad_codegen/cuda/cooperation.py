"""Which loops over large arrays all the threads of one launch can run as a team."""

from __future__ import annotations

import dataclasses

from srcad_codegen.cuda.nests import (
    Nest,
    has_wide_loop,
    is_wide,
    may_be_long,
    nest_of,
    remove_statements,
    suits_team,
    team_nests,
    temporaries,
    trips,
)
from srcad_codegen.cuda.reductions import column_stores, sums_in_cells
from srcad_codegen.ir.dependence import mark_parallel, summarise
from srcad_codegen.ir.expressions import Affine, Buffer
from srcad_codegen.ir.rewrite import Relocation, Rewriter
from srcad_codegen.ir.statements import (
    Alloc,
    Block,
    Command,
    For,
    Release,
    Statement,
    While,
    blocks,
    walk,
)


def for_whole_device(loop: For | While) -> Statement | None:
    """The loop as such a team runs it, unless separate kernels would do better.

    They would for products, column sums, or a long scalar loop, which every thread would repeat.
    """
    if summarise([loop]).routines or is_wide(loop):
        return None
    block = _with_shared_temporaries(sums_in_cells([loop]))
    mark_parallel(block)
    return block[0] if _suits(block[0]) else None


def row_nests(block: Block) -> list[Nest]:
    """The nests whose iterations each take a smaller team."""
    return [nest for nest in team_nests(block) if any(team_nests(nest.body))]


def _suits(statement: Statement) -> bool:
    if isinstance(statement, For) and suits_team(statement):
        return not column_stores(statement, statement.body)
    if isinstance(statement, Command) or is_wide(statement) or _is_scalar_loop(statement):
        return False
    return all(_suits(part) for inner in blocks(statement) for part in inner)


def _is_scalar_loop(statement: Statement) -> bool:
    is_long = isinstance(statement, While) or isinstance(statement, For) and may_be_long(statement)
    return is_long and not has_wide_loop([statement])


def _with_shared_temporaries(block: Block) -> Block:
    result: Block = []
    for statement in block:
        if isinstance(statement, For) and is_wide(statement):
            result += _expanded(statement)
            continue
        for inner in blocks(statement):
            inner[:] = _with_shared_temporaries(inner)
        result.append(statement)
    return result


def _expanded(rows: For) -> Block:
    """Each temporary of a row becomes that row's part of an array outside the loop."""
    nest, varying = nest_of(rows), summarise([rows]).defined
    buffers = temporaries(nest.body)
    extents = [extent for buffer in buffers for extent in buffer.shape]
    if any(not varying.isdisjoint(extent.variables()) for extent in extents):
        return [rows]
    row = tuple(Affine.of(loop.var) - loop.start for loop in nest.loops)
    counts = tuple(map(trips, nest.loops))

    def relocation(whole: Buffer) -> Relocation:
        return lambda index: (whole, (*row, *index))

    wholes = {part: dataclasses.replace(part, shape=(*counts, *part.shape)) for part in buffers}
    lifetimes = [part for part in walk(rows.body) if isinstance(part, Alloc | Release)]
    remove_statements(rows.body, [part for part in lifetimes if part.target in buffers])
    rewriter = Rewriter(relocations={part: relocation(whole) for part, whole in wholes.items()})
    return [*map(Alloc, wholes.values()), rewriter.statement(rows)]
