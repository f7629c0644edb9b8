"""Writes out short loops where that beats vectorising them, and lays data out to suit."""

from __future__ import annotations

import dataclasses

from srcad_codegen.cpu.layouts import Layouts, better_layouts, short_rows, with_last, worth_a_copy
from srcad_codegen.cpu.strips import accesses
from srcad_codegen.ir.dependence import READ, WRITE, mark_parallel, resource, summarise, verdict
from srcad_codegen.ir.expressions import INT, Affine, Buffer, Load, Var
from srcad_codegen.ir.operations import identity
from srcad_codegen.ir.rewrite import Rewriter, loops_over
from srcad_codegen.ir.statements import Alloc, Block, For, Let, Statement, Store, blocks, walk
from srcad_codegen.passes.buffers import place_buffers
from srcad_codegen.passes.simplify import simplify

_LONGEST_VECTOR = 8  # entries of a small vector that is best kept in registers
_MOST_COORDINATES = 16
_LARGEST_BODY = 600  # statements, once written out


def write_out_short_loops(block: Block) -> Block:
    """`block` must have its verdicts."""
    chosen = _over_registers(block)
    block = _transposed(block, chosen)
    if layouts := better_layouts(block):
        _lay_out(block, layouts, chosen)
    block = [part for statement in block for part in _on_best_layout(statement, chosen)]
    if chosen:
        block = place_buffers(simplify(place_buffers(_unrolled(block, chosen))))
        mark_parallel(block)
    return block


def _lay_out(block: Block, layouts: Layouts, chosen: set[For]) -> None:
    """Reorders axes, and adds to `chosen` the short loops that then go across rows."""
    for loop in walk(block):
        rows = short_rows(loop) if isinstance(loop, For) else []
        are_flat = all(_is_flat_and_short(row, _MOST_COORDINATES) for row in rows)
        size = sum((_trips(row) or 0) * len(row.body) for row in rows)
        is_affected = any(access.buffer in layouts for access in accesses([*rows]))
        if are_flat and is_affected and size <= _LARGEST_BODY:
            chosen.update(rows)
    for statement in walk(block):
        if isinstance(statement, Alloc) and isinstance(old := statement.target, Buffer):
            statement.target = layouts[old][0] if old in layouts else old
    _relocate(block, Rewriter(relocations={old: move for old, (_, move) in layouts.items()}))
    mark_parallel(block)


def _on_best_layout(statement: Statement, chosen: set[For]) -> Block:
    if isinstance(statement, For) and (layouts := worth_a_copy(statement)):
        return _on_copies(statement, layouts, chosen)
    return [statement]


def _trips(loop: For) -> int | None:
    return None if loop.until else (loop.stop - loop.start).constant


def _is_flat_and_short(statement: object, most: int) -> bool:
    if not isinstance(statement, For) or not 0 < (_trips(statement) or 0) <= most:
        return False
    body = summarise(statement.body)
    return not (body.loops or body.commands or body.routines)


def _unrolled(block: Block, chosen: set[For]) -> Block:
    result: Block = []
    for statement in block:
        if isinstance(statement, For) and statement in chosen:
            for step in range(_trips(statement) or 0)[:: -1 if statement.reverse else 1]:
                copier = Rewriter({statement.var: statement.start + step}, clone=True)
                result += copier.block(statement.body)
            continue
        for inner in blocks(statement):
            inner[:] = _unrolled(inner, chosen)
        result.append(statement)
    return result


def _over_registers(block: Block) -> set[For]:
    """The loops over small vectors that are also set or read entry by entry.

    A vector load of what scalar stores have just written stalls the processor.
    """

    def vectors(elements: list[Load]) -> set[Buffer]:
        on_stack = (element.buffer for element in elements if element.buffer.space == "stack")
        return {b for b in on_stack if (b.static_size or 0) <= _LONGEST_VECTOR}

    waiting = {
        loop: vectors(list(accesses(loop.body)))
        for loop in walk(block)
        if isinstance(loop, For) and _is_flat_and_short(loop, _LONGEST_VECTOR)
        if not summarise(loop.body).library_calls
    }
    scalar = vectors([x for x in accesses(block) if not any(at.terms for at in x.index)])
    chosen: set[For] = set()
    while more := [loop for loop in waiting if not scalar.isdisjoint(waiting[loop])]:
        for loop in more:
            chosen.add(loop)
            scalar |= waiting.pop(loop)
    return chosen


def _transposed(block: Block, chosen: set[For]) -> Block:
    """Gives each coordinate a row of its own, in loops over all pairs of points.

    The inner loop over points then fills the vector lanes, once the loops over coordinates are
    written out. Those are added to `chosen`.
    """
    result: Block = []
    for statement in block:
        if isinstance(statement, For) and (points := _points(statement, chosen)):
            result += _on_copies(statement, {rows: with_last(rows, 0) for rows in points}, chosen)
            continue
        for inner in blocks(statement):
            inner[:] = _transposed(inner, chosen)
        if isinstance(statement, For) and statement.parallel:
            # A turn that kept to its own column may now copy the whole table.
            statement.parallel = verdict(statement)
        result.append(statement)
    return result


def _points(outer: For, chosen: set[For]) -> list[Buffer]:
    """The tables of short rows that the loops inside `outer` go through again at each turn."""
    sweeps = [s for s in outer.body if isinstance(s, For) and _trips(s) is None]
    if _trips(outer) is not None or not sweeps:
        return []
    whole = summarise([outer])
    if whole.commands or whole.routines or whole.effect:
        return []
    points: dict[Buffer, None] = {}
    short: list[For] = []
    for sweep in sweeps:
        inner = [s for s in walk(sweep.body) if isinstance(s, For)]
        if not sweep.parallel or not all(_is_flat_and_short(s, _MOST_COORDINATES) for s in inner):
            return []
        if sum((_trips(s) or 0) * len(s.body) for s in inner) > _LARGEST_BODY:
            return []
        for access in accesses(sweep.body):
            buffer = access.buffer
            if not any(at.coefficient(sweep.var) for at in access.index[:-1]):
                continue
            width = buffer.shape[-1].constant or 0
            use = whole.uses.get(resource(buffer))
            is_table = len(buffer.shape) == 2 and 1 < width <= _MOST_COORDINATES
            if not is_table or not use or use.buffer is not buffer:
                return []
            if access.index[0].terms != ((sweep.var, 1),):  # a window may be a small part of it
                return []
            points[buffer] = None
        short += inner
    if points:
        chosen.update(short)
    return list(points)


def _on_copies(outer: For, layouts: Layouts, chosen: set[For]) -> Block:
    """Runs a loop on copies of some arrays, in other layouts."""
    uses = summarise([outer]).uses
    before: Block = []
    after: Block = []
    for array, (copy, move) in layouts.items():
        mode = uses[resource(array)].mode
        combine = None if mode in (READ, WRITE) else mode  # a loop around may share the sum out
        index = tuple(Affine.of(Var(INT, "i")) for _ in array.shape)
        moved = Load(*move(index))
        start = identity(combine, array.dtype) if combine else Load(array, index)
        before += [Alloc(copy), *_copy(Store(copy, moved.index, start))]
        if mode != READ:
            after += _copy(Store(array, index, moved, combine))
    _lay_out([outer], layouts, chosen)
    mark_parallel([*before, *after])
    return [*before, outer, *after]


def _relocate(block: Block, rewriter: Rewriter) -> None:
    """In place, since loops are known by identity."""
    for position, statement in enumerate(block):
        for inner in blocks(statement):
            _relocate(inner, rewriter)
        if isinstance(statement, Let | Store):
            block[position] = rewriter.statement(statement)


def _copy(store: Store) -> Block:
    """Runs a store for each entry of its buffer. Each part of its index is a variable."""
    entry = Var(store.buffer.dtype)
    body: Block = [Let(entry, store.value), dataclasses.replace(store, value=entry)]
    variables = [var for at in store.index for var in at.variables()]
    return Rewriter(clone=True).block(loops_over(variables, list(store.buffer.shape), body))
