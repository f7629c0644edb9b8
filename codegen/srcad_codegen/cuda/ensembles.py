"""Turns arrays that are stepped in time into members that each take all their own steps."""

from __future__ import annotations

import dataclasses

from srcad_codegen.cuda.nests import is_wide
from srcad_codegen.ir.dependence import Name, summarise, verdict
from srcad_codegen.ir.expressions import Apply, Buffer, Expr, Load, Var, constant
from srcad_codegen.ir.operations import kind
from srcad_codegen.ir.statements import Alloc, Block, For, Let, Store, blocks

_ADDITIVE = ("add", "subtract", "negative", "cast", "widen")


def members_outermost(block: Block) -> bool:
    """Exchanges such loops in place, and says whether there were any."""
    found = False
    for position, statement in enumerate(block):
        if is_wide(statement):
            continue
        for inner in blocks(statement):
            found |= members_outermost(inner)
        if isinstance(statement, For) and (members := _exchanged(statement)):
            block[position], found = members, True
    return found


def _exchanged(steps: For) -> For | None:
    wide = [position for position, statement in enumerate(steps.body) if is_wide(statement)]
    if steps.until or len(wide) != 1:
        return None
    before, members, after = steps.body[: wide[0]], steps.body[wide[0]], steps.body[wide[0] + 1 :]
    assert isinstance(members, For) and members.parallel
    extents = members.start.variables() + members.stop.variables()
    if not summarise([steps]).defined.isdisjoint(extents):
        return None

    # Every member repeats what surrounds the loop, with its own share of each sum.
    sums: set[Name] = set()
    for statement in before:
        match statement:
            case Let() | Alloc(Buffer(is_cell=True)):
                pass
            case Store(total, (), zero, None) if zero == constant(0, total.dtype):
                if members.parallel.reductions.get(total) != "add":
                    return None
                sums.add(total)
            case _:
                return None
    if sums != {statement.target for statement in before if isinstance(statement, Alloc)}:
        return None
    if not _only_passes_on(after, sums):
        return None
    own_steps = dataclasses.replace(steps, body=[*before, *members.body, *after])
    exchanged = dataclasses.replace(members, body=[own_steps])
    exchanged.parallel, own_steps.parallel = verdict(exchanged), verdict(own_steps)
    return exchanged if exchanged.parallel else None


def _only_passes_on(block: Block, sums: set[Name]) -> bool:
    """Whether all that the block does is to add `sums` to other totals."""
    shares = set(sums)

    def is_share(value: Expr) -> bool:
        if isinstance(value, Apply):
            is_additive = value.op in _ADDITIVE and kind(value.dtype) in "fc"
            return is_additive and all(map(is_share, value.operands))
        if isinstance(value, Load):
            return value.buffer in shares
        return isinstance(value, Var) and value in shares

    for statement in block:
        match statement:
            case Let(var, value) if is_share(value):
                shares.add(var)
            case Store(Buffer(is_cell=True), _, value, "add") if is_share(value):
                pass
            case _:
                return False
    return True
