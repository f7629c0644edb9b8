"""Says how each scheduled loop runs, and what keeps it from threads or from vector lanes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from srcad_codegen.cpu.vectors import spread_of
from srcad_codegen.ir.commands import Callback
from srcad_codegen.ir.dependence import summarise, verdict
from srcad_codegen.ir.statements import Block, For, Let, While, blocks, walk

Loop = For | While
_DEPENDENT = "a turn may use what another has written"


@dataclasses.dataclass(frozen=True)
class LoopReport:
    origins: list[object]  # of what the loop itself computes, apart from the loops inside it
    is_innermost: bool
    why_not_threaded: str  # each is empty if nothing stands in the way
    why_not_vectorised: str


def origins(block: Block) -> list[object]:
    """Where all that a block computes comes from."""
    found = (statement.var.origin for statement in walk(block) if isinstance(statement, Let))
    return [origin for origin in dict.fromkeys(found) if origin is not None]


def loop_reports(block: Block, around: tuple[Loop, ...] = ()) -> Iterator[LoopReport]:
    for statement in block:
        nest = around
        if isinstance(statement, For | While):
            nest = (*around, statement)
            is_innermost = not summarise(statement.body).loops
            if not (is_innermost and _does_edges(statement)):
                own = origins(list(_outside_loops(statement.body)))
                yield LoopReport(own, is_innermost, _not_threaded(nest), _not_vectorised(statement))
        for inner in blocks(statement):
            yield from loop_reports(inner, nest)


def _outside_loops(block: Block) -> Iterator[Let]:
    for statement in block:
        if isinstance(statement, Let):
            yield statement
        elif not isinstance(statement, For | While):
            for inner in blocks(statement):
                yield from _outside_loops(inner)


def _does_edges(loop: Loop) -> bool:
    """The schedule leaves the few turns that it splits off a parallel loop without a verdict."""
    return isinstance(loop, For) and not loop.parallel and verdict(loop) is not None


def _in_order(loop: Loop) -> str:
    """Why the turns must run one after another, if they must."""
    body = summarise(loop.body)
    if any(isinstance(statement, Callback) for statement in walk(loop.body)):
        return "the loop calls back into Python"
    if isinstance(loop, While) or loop.until:
        return "the data decides when the loop ends"
    if loop.parallel or verdict(loop, body):
        return ""
    return (
        "the loop saves, reads or hands on lists or whole arrays" if body.commands else _DEPENDENT
    )


def _not_threaded(nest: tuple[Loop, ...]) -> str:
    if any(isinstance(loop, For) and loop.strip_end for loop in nest):
        return ""
    reasons = [_in_order(loop) for loop in nest]
    if not reasons[0]:
        return "too little work, or a reduction that threads cannot share"
    return reasons[0] if all(reasons) else f"{reasons[0]}, and its inner loops look short"


def _not_vectorised(loop: Loop) -> str:
    body = summarise(loop.body)
    if isinstance(loop, For) and spread_of(loop, body):
        return ""
    if reason := _in_order(loop):
        return reason
    if body.loops or body.routines:
        return "the loop holds other loops or matrix routines"
    if body.fails:
        return "each turn checks something that may raise, such as an index"
    return "turns add into shared elements, branch at length, or hold small integers or own arrays"
