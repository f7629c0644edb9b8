"""Lets independent iterations append to lists at once, however many items each of them has.

A first loop only counts the items. Their running sums then tell each iteration where to write.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from srcad_codegen.cuda.bounds import integer, largest
from srcad_codegen.cuda.commands import ListClose, ListOpen
from srcad_codegen.cuda.nests import can_share, fits_in_kernel, trips
from srcad_codegen.ir.commands import ListAppend, ListLength, Routine, list_of
from srcad_codegen.ir.dependence import WORLD, mark_parallel, summarise
from srcad_codegen.ir.expressions import INT, ONE, ZERO, Affine, Buffer, Expr, Load, Var, View, cell
from srcad_codegen.ir.rewrite import Rewriter
from srcad_codegen.ir.statements import (
    Access,
    Alloc,
    Block,
    Command,
    For,
    Handle,
    Let,
    Statement,
    Store,
    blocks,
    walk,
)


class RunningSums(Routine):
    """`running_sums(sums, terms)`, over whole buffers in C order."""

    def access(self, position: int) -> Access:
        return Access.READ if position else Access.WRITE

    def in_cupy(self, operands: Sequence[str]) -> str:
        return "cupy.cumsum({1}.ravel(), out={0}.ravel())".format(*operands)


def count_items(loop: For, dtypes: dict[Handle, str]) -> tuple[Buffer, Block] | None:
    """A table of what each iteration appends to each list, from column 1, and what fills it.

    `dtypes` has every list that the loop uses. None if the iterations depend on one another.
    """
    commands = [statement for statement in walk(loop.body) if isinstance(statement, Command)]
    if loop.reverse or not all(isinstance(c, ListAppend | ListLength) for c in commands):
        return None
    members = Var(INT, "members")
    counts = Buffer(INT, (Affine.of(len(dtypes)), Affine.of(members) + 1), hint="counts")
    counting = _counting(loop, list(dtypes), counts)
    mark_parallel([counting])
    if not (can_share(counting) and fits_in_kernel(counting)):
        return None
    original, needed = summarise([loop]), summarise([counting])
    # Counting must need neither the lengths nor the stores that it leaves out.
    left_out = original.defined | (set(original.written()) - {WORLD})
    if not left_out.isdisjoint([*needed.names, *needed.uses]):
        return None
    return counts, [Let(members, largest([trips(loop)])), Alloc(counts), counting]


def counted_first(loop: For, dtypes: dict[Handle, str]) -> Block | None:
    if not (counting := count_items(loop, dtypes)):
        return None
    counts, before = counting
    ends = dataclasses.replace(counts, hint="ends")
    lists = {
        items: _List(items, dtype, Affine.of(row), ends)
        for row, (items, dtype) in enumerate(dtypes.items())
    }
    filling = _filling(loop, lists)
    mark_parallel([filling])
    if not (can_share(filling) and fits_in_kernel(filling)):
        return None
    return [
        *before,
        Alloc(ends),
        *(Store(counts, (items.row, ZERO), ZERO) for items in lists.values()),
        RunningSums(operands=(View.whole(ends), View.whole(counts))),
        *(Let(items.added, items.before(counts.shape[1] - 1)) for items in lists.values()),
        *(part for items in lists.values() for part in items.opening()),
        filling,
        *(ListClose(operands=(items.handle, items.length)) for items in lists.values()),
    ]


class _List:
    def __init__(self, handle: Handle, dtype: str, row: Affine, ends: Buffer) -> None:
        self.handle, self.row, self.ends = handle, row, ends
        self.first_length, self.added = Var(INT, "length"), Var(INT, "added")
        self.length = Affine.of(self.first_length) + self.added
        # Every iteration has a row, which shows them to be independent; all rows are the list.
        shape = ends.shape[1], self.length
        self.buffer = Buffer(dtype, shape, (ZERO, ONE), handle.hint)
        self.cursor = cell(INT, "length")

    def before(self, member: Affine) -> Expr:
        """How many items the iterations before `member` append."""
        so_far, other_lists = Load(self.ends, (self.row, member)), Load(self.ends, (self.row, ZERO))
        return integer("subtract", so_far, other_lists)

    def opening(self) -> Block:
        return [
            ListLength((self.first_length,), (self.handle,)),
            ListOpen((self.buffer,), (self.handle, Affine.of(self.added))),
        ]


def _replaced(block: Block, replace: Callable[[Statement], Block]) -> Block:
    """A copy of the block, with what `replace` gives for each statement."""

    def visit(block: Block) -> Block:
        for statement in block:
            for inner in blocks(statement):
                inner[:] = visit(inner)
        return [part for statement in block for part in replace(statement)]

    return visit(Rewriter().block(block))


def _counting(loop: For, lists: list[Handle], counts: Buffer) -> For:
    own, member = summarise([loop]).defined, Affine.of(loop.var) - loop.start
    tallies = {handle: cell(INT, "count") for handle in lists}

    def replace(statement: Statement) -> Block:
        if isinstance(statement, ListAppend):
            return [Store(tallies[list_of(statement)], (), ONE, "add")]
        is_outward = isinstance(statement, Store) and statement.buffer not in own
        return [] if is_outward or isinstance(statement, ListLength) else [statement]

    body: Block = []
    for tally in tallies.values():
        body += [Alloc(tally), Store(tally, (), ZERO)]
    body += _replaced(loop.body, replace)
    for row, tally in enumerate(tallies.values()):
        body.append(Store(counts, (Affine.of(row), member + 1), Load(tally)))
    return Rewriter(clone=True).loop(dataclasses.replace(loop, body=body))


def _filling(loop: For, lists: dict[Handle, _List]) -> For:
    member = Affine.of(loop.var) - loop.start

    def replace(statement: Statement) -> Block:
        if not isinstance(statement, Command):
            return [statement]
        items = lists[list_of(statement)]
        if isinstance(statement, ListLength):
            (length,) = statement.results
            assert isinstance(length, Var)
            return [Let(length, Load(items.cursor))]
        item, at = statement.operands[1], Var(INT, "at")
        assert not isinstance(item, View | Handle)
        return [
            Let(at, Load(items.cursor)),
            Store(items.buffer, (member, Affine.of(at)), item),
            Store(items.cursor, (), Affine.of(at) + 1),
        ]

    body: Block = []
    for items in lists.values():
        start = integer("add", Affine.of(items.first_length), items.before(member))
        body += [Alloc(items.cursor), Store(items.cursor, (), start)]
    return dataclasses.replace(loop, body=body + _replaced(loop.body, replace))
