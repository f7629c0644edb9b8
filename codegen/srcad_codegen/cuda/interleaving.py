"""Interleaves the tapes of members that each loop for as long as they need.

A group of neighbouring members shares rows of the list, one for each step of its longest member.
The others start late, so that the whole group is in one row going forwards and again going back.
A position on such a tape is the member's column in the high bits, and the row in the low ones.
"""

from __future__ import annotations

import dataclasses

from srcad_codegen.cuda.appends import RunningSums, count_items
from srcad_codegen.cuda.bounds import integer, largest
from srcad_codegen.cuda.commands import ListClose, ListOpen
from srcad_codegen.cuda.nests import can_share, fits_in_kernel, trips
from srcad_codegen.ir.commands import ListAppend, ListGet, ListLength, NewList, list_of
from srcad_codegen.ir.dependence import mark_parallel
from srcad_codegen.ir.expressions import (
    INT,
    ONE,
    ZERO,
    Affine,
    Buffer,
    Expr,
    Load,
    Var,
    View,
    cell,
    nonnegative,
)
from srcad_codegen.ir.rewrite import Rewriter
from srcad_codegen.ir.statements import (
    Alloc,
    Block,
    Command,
    For,
    Handle,
    If,
    Let,
    Store,
    While,
    blocks,
    walk,
)

_GROUP_BITS, _ROW_BITS = 4, 48
_GROUP = 1 << _GROUP_BITS  # members, whose doubles fill a cache line


def interleaved(members: For, dtypes: dict[Handle, str], program: Block) -> Block | None:
    """What replaces `members`, if its lists are such tapes. Their readers in `program` follow."""
    if not _are_tapes(members, dtypes, program) or not (counting := count_items(members, dtypes)):
        return None
    counts, before = counting
    groups, rows = Var(INT, "groups"), Var(INT, "rows")
    heights = Buffer(INT, (Affine.of(groups) + 1,), hint="heights")
    ends = dataclasses.replace(heights, hint="ends")
    tapes = {items: _Tape(items, dtype, counts.shape[1], rows) for items, dtype in dtypes.items()}
    measuring = _measuring(members, groups, counts, heights)
    filling = _filling(members, tapes, counts, ends)
    mark_parallel([measuring, filling])
    if not (can_share(filling) and fits_in_kernel(filling)):
        return None
    _redirect_reads(program, dtypes)
    return [
        *before,
        Let(groups, _shifted(largest([trips(members) + _GROUP - 1]), -_GROUP_BITS)),
        Alloc(heights),
        Alloc(ends),
        measuring,
        Store(heights, (ZERO,), ZERO),
        RunningSums(operands=(View.whole(ends), View.whole(heights))),
        Let(rows, Load(ends, (Affine.of(groups),))),
        *(part for tape in tapes.values() for part in tape.opening()),
        filling,
        *(ListClose(operands=(items, tape.length)) for items, tape in tapes.items()),
    ]


def _appends_in(block: Block) -> list[ListAppend]:
    return [statement for statement in block if isinstance(statement, ListAppend)]


def _are_tapes(members: For, lists: dict[Handle, str], program: Block) -> bool:
    """Whether each list gets an item in every turn of one inner loop, and is read from marks."""
    loops = [part for part in members.body if isinstance(part, For | While)]
    loops = [loop for loop in loops if _appends_in(loop.body)]
    if len(loops) != 1 or isinstance(loops[0], For) and loops[0].reverse:
        return False
    appends = _appends_in(loops[0].body)
    earlier = members.body[: members.body.index(loops[0])]
    marks = [part for part in earlier if isinstance(part, ListLength) and part.is_mark]
    if not len(lists) == len(appends) == len(marks) == len(set(map(list_of, marks))):
        return False
    if set(map(list_of, appends)) != lists.keys():
        return False
    # `members` is a copy, so the program's own commands are told by their number.
    uses = [
        command
        for command in walk(program)
        if isinstance(command, Command) and not isinstance(command, NewList)
        if not lists.keys().isdisjoint(command.operands + command.results)
    ]
    others = [use for use in uses if not (isinstance(use, ListGet) and list_of(use) in lists)]
    return len(others) == len(appends) + len(marks)


def _shifted(value: Expr, bits: int) -> Expr:
    return integer("left_shift" if bits > 0 else "right_shift", value, Affine.of(abs(bits)))


def _low_bits(value: Expr, bits: int) -> Expr:
    return integer("bitwise_and", value, Affine.of((1 << bits) - 1))


def _redirect_reads(block: Block, lists: dict[Handle, str]) -> None:
    result: Block = []
    for statement in block:
        for inner in blocks(statement):
            _redirect_reads(inner, lists)
        if isinstance(statement, ListGet) and (items := list_of(statement)) in lists:
            position, at = statement.operands[1], Var(INT, "at")
            assert not isinstance(position, View | Handle)
            row = _shifted(_low_bits(position, _ROW_BITS), _GROUP_BITS)
            result.append(Let(at, integer("add", row, _shifted(position, -_ROW_BITS))))
            statement.operands = items, Affine.of(at)
        result.append(statement)
    block[:] = result


class _Tape:
    def __init__(self, items: Handle, dtype: str, members: Affine, rows: Var) -> None:
        self.items, self.first_length = items, Var(INT, "length")
        self.added = Affine.of(rows) * _GROUP
        self.length = self.added + self.first_length
        # Every member has a row, which shows them to be independent; all rows are the list.
        self.buffer = Buffer(dtype, (members, self.length), (ZERO, ONE), items.hint)

    def opening(self) -> Block:
        return [
            ListLength((self.first_length,), (self.items,)),
            ListOpen((self.buffer,), (self.items, self.added)),
        ]


def _measuring(members: For, groups: Var, counts: Buffer, heights: Buffer) -> For:
    """Finds the most steps in each group."""
    group, column, most = Var(INT, "group"), Var(INT, "column"), cell(INT, "most")
    member = Affine.of(group) * _GROUP + column
    compare = Store(most, (), Load(counts, (ZERO, member + 1)), "maximum")
    exists = nonnegative(trips(members) - member - 1)
    body: Block = [
        Alloc(most),
        Store(most, (), ZERO),
        For(column, ZERO, Affine.of(_GROUP), [If(exists, [compare])]),
        Store(heights, (Affine.of(group) + 1,), Load(most)),
    ]
    return For(group, ZERO, Affine.of(groups), body)


def _filling(members: For, tapes: dict[Handle, _Tape], counts: Buffer, ends: Buffer) -> For:
    member = Affine.of(members.var) - members.start
    group, column, top, end, first, row = (
        Var(INT, hint) for hint in ("group", "column", "top", "end", "first", "row")
    )
    body: Block = [
        Let(group, _shifted(member, -_GROUP_BITS)),
        Let(column, _low_bits(member, _GROUP_BITS)),
        Let(top, Load(ends, (Affine.of(group),))),
        Let(end, Load(ends, (Affine.of(group) + 1,))),
        Let(first, integer("subtract", Affine.of(end), Load(counts, (ZERO, member + 1)))),
    ]

    def step(loop: For | While) -> Block:
        block: Block = []
        if isinstance(loop, For):
            block.append(Let(loop.var, loop.start + row - first))
        for statement in loop.body:
            if isinstance(statement, ListAppend):
                tape, item = tapes[list_of(statement)], statement.operands[1]
                assert not isinstance(item, View | Handle)
                at = Affine.of(row) * _GROUP + column + tape.first_length
                block.append(Store(tape.buffer, (member, at), item))
            else:
                block.append(statement)
        return block

    for statement in Rewriter().block(members.body):
        if isinstance(statement, ListLength):
            (mark,), tape = statement.results, tapes[list_of(statement)]
            assert isinstance(mark, Var)
            earlier = _shifted(Affine.of(tape.first_length), -_GROUP_BITS)
            start = integer("add", earlier, Affine.of(first))
            body.append(Let(mark, integer("add", _shifted(Affine.of(column), _ROW_BITS), start)))
        elif isinstance(statement, For | While) and _appends_in(statement.body):
            has_started = nonnegative(Affine.of(row) - first)
            body.append(
                For(row, Affine.of(top), Affine.of(end), [If(has_started, step(statement))])
            )
        else:
            body.append(statement)
    return dataclasses.replace(members, body=body)
