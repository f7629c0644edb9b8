"""Orders the axes of private arrays so that the vector lanes run along memory.

An array of n points with 6 components becomes 6 rows of n, and a matrix that is only walked down
its columns is transposed. Each access votes for the axis that its lanes would move along.
"""

from __future__ import annotations

import collections

from srcad_codegen.cpu.collapse import collapses
from srcad_codegen.cpu.jamming import LONGEST_POOR_LOOP, picks_rows, plan_for
from srcad_codegen.cpu.strips import accesses, is_short, trips_of
from srcad_codegen.ir.dependence import Name, summarise
from srcad_codegen.ir.expressions import Buffer, Index, Var
from srcad_codegen.ir.rewrite import Relocation
from srcad_codegen.ir.statements import Alloc, Block, Command, For, Let, While, blocks, walk

_TYPICAL_TRIPS = 100
_MAJORITY = 2  # a layout that suits the lanes no better than this is not worth a change

Layouts = dict[Buffer, tuple[Buffer, Relocation]]


def better_layouts(block: Block) -> Layouts:
    """The replacement for each array that is better in another order. `block` has its verdicts."""
    named = _in_commands(block)
    made = [statement.target for statement in walk(block) if isinstance(statement, Alloc)]
    arrays = [x for x in made if isinstance(x, Buffer) and len(x.shape) > 1 and x.space == "heap"]
    ballot = _Ballot([array for array in arrays if array not in named and not array.storage])
    if ballot.votes:
        ballot.visit(block, 1)
    return ballot.winners()


def worth_a_copy(loop: For) -> Layouts:
    """The same for arrays from outside a loop, which it goes over whole at each of many turns."""
    body = summarise(loop.body)
    if is_short(loop) or body.effect:
        return {}
    shown = _in_commands(loop.body)
    arrays = {
        use.buffer: True
        for use in body.uses.values()
        if use.buffer and len(use.buffer.shape) > 1 and use.buffer not in shown
    }
    counters = {statement.var for statement in walk(loop.body) if isinstance(statement, For)}
    for access in accesses(loop.body):
        for at, extent in zip(access.index, access.buffer.shape):
            is_swept = counters.issuperset(at.variables()) if at.terms else not extent.terms
            if not is_swept:
                arrays.pop(access.buffer, None)
    ballot = _Ballot(list(arrays))
    if ballot.votes:
        ballot.visit([loop], 1)
    return ballot.winners()


def _in_commands(block: Block) -> set[Name]:
    commands: Block = [statement for statement in walk(block) if isinstance(statement, Command)]
    return {name for command in commands for name in summarise([command]).names}


def with_last(array: Buffer, axis: int) -> tuple[Buffer, Relocation]:
    def moved(index: Index) -> Index:
        return (*index[:axis], *index[axis + 1 :], index[axis])

    other = Buffer(array.dtype, moved(array.shape), hint=array.hint)
    return other, lambda index: (other, moved(index))


def short_rows(loop: For) -> list[For]:
    """The loops inside a long parallel one, if all of them are too short to fill vectors."""
    if not loop.parallel or is_short(loop):
        return []
    inside = [s for s in walk(loop.body) if isinstance(s, For | While | Command)]
    rows = [s for s in inside if isinstance(s, For) and not s.until]
    are_short = all(0 < (trips_of(row) or 0) <= LONGEST_POOR_LOOP for row in rows)
    return rows if are_short and len(rows) == len(inside) and not picks_rows(loop, rows) else []


class _Ballot:
    def __init__(self, arrays: list[Buffer]) -> None:
        self.votes = {array: collections.Counter[int]() for array in arrays}

    def winners(self) -> Layouts:
        return {
            array: with_last(array, axis)
            for array, votes in self.votes.items()
            for axis, count in votes.most_common(1)
            if count > _MAJORITY * votes[len(array.shape) - 1]
        }

    def visit(self, block: Block, weight: int, lane: Var | None = None) -> None:
        """`lane` is the variable that the lanes run over, if a loop around has settled that."""
        computed = {statement.var for statement in block if isinstance(statement, Let)}
        for access in accesses([statement for statement in block if not blocks(statement)]):
            if access.buffer in self.votes:
                moving = [k for k, at in enumerate(access.index) if lane and at.coefficient(lane)]
                is_picked = any(not computed.isdisjoint(at.variables()) for at in access.index)
                if moving or is_picked:
                    axis = moving[-1] if moving else len(access.index) - 1
                    self.votes[access.buffer][axis] += weight
        for statement in block:
            if isinstance(statement, For):
                trips = trips_of(statement) or _TYPICAL_TRIPS
                self.visit(statement.body, weight * trips, lane or _own_lane(statement))
                continue
            for inner in blocks(statement):
                self.visit(
                    inner, weight * (_TYPICAL_TRIPS if isinstance(statement, While) else 1), lane
                )


def _own_lane(loop: For) -> Var | None:
    if not any(isinstance(statement, For | While) for statement in walk(loop.body)):
        return loop.var
    if short_rows(loop):
        return None if collapses(loop) else loop.var
    plan = plan_for(loop)
    return loop.var if plan and plan.enters_loops else None
