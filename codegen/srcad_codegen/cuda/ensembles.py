"""Turns arrays that are stepped in time into members that each take all their own steps.

Every member repeats the scalar work that surrounds the loop over the members. What that work adds
up, it adds with the member's own share of each sum. What else it leaves behind, such as the time,
comes from a loop of its own.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

from srcad_codegen.cuda.arithmetic import expressions
from srcad_codegen.cuda.nests import is_wide, remove_statements, temporaries, trips
from srcad_codegen.ir.dependence import READ, WORLD, WRITE, Name, Summary, mark_parallel, summarise
from srcad_codegen.ir.expressions import Apply, Buffer, Expr, Load, Var, cell, constant, nonnegative
from srcad_codegen.ir.operations import kind
from srcad_codegen.ir.rewrite import Rewriter
from srcad_codegen.ir.statements import Alloc, Block, For, If, Let, Statement, Store, blocks, walk

_ADDITIVE = ("add", "subtract", "negative", "cast", "widen")


def members_outermost(block: Block) -> bool:
    """Exchanges such loops in place, and says whether there were any."""
    found = False
    result: Block = []
    for statement in block:
        if not is_wide(statement):
            for inner in blocks(statement):
                found |= members_outermost(inner)
        if isinstance(statement, For) and (exchanged := _exchanged(statement)):
            result += exchanged
            found = True
        else:
            result.append(statement)
    block[:] = result
    return found


def _exchanged(steps: For) -> Block | None:
    wide = [position for position, part in enumerate(steps.body) if is_wide(part)]
    if is_wide(steps) or steps.until or len(wide) != 1:
        return None
    step = _Step(steps, wide[0])
    return step.exchanged() if step.is_linear() and step.is_separable() else None


def _reading(values: Iterable[Expr]) -> Summary:
    return summarise([Let(Var(value.dtype), value) for value in values])


class _Parts(NamedTuple):
    """A value as the sum of two, either of which may be absent."""

    share: Expr | None
    rest: Expr | None


def _added(like: Apply, terms: tuple[Expr | None, ...]) -> Expr | None:
    """The additive operation of `like`, on those of its operands that are present."""
    present = tuple(filter(None, terms))
    if len(present) == len(terms):
        return Apply(like.op, present, like.dtype)
    if like.op == "subtract" and terms[1]:
        return Apply("negative", present, like.dtype)
    return present[0] if present else None


class _Step:
    def __init__(self, steps: For, position: int) -> None:
        members = steps.body[position]
        assert isinstance(members, For) and members.parallel
        self.steps, self.members = steps, members
        self.before, self.after = steps.body[:position], steps.body[position + 1 :]
        own = summarise(self.before).defined
        self.sums = {total for total in members.parallel.reductions if total in own}
        self.shares: set[Name] = set(self.sums)  # the sums, and what is linear in them
        self.rests: dict[Var, Var] = {}  # what a share leaves out of its variable's value
        self.common: Block = []  # the statements that depend on no member
        self.carried: list[Buffer] = []  # the cells that it changes from step to step
        self.is_scaled = False

    def is_linear(self) -> bool:
        """Whether all that becomes of the sums is to be scaled, and added to other totals."""
        assert self.members.parallel
        if any(self.members.parallel.reductions[total] != "add" for total in self.sums):
            return False
        for statement in self.before:
            match statement:
                case Alloc(total) if total in self.sums:
                    pass
                case Store(total, (), zero, None) if total in self.sums:
                    if zero != constant(0, total.dtype):
                        return False
                case _:
                    self.common.append(statement)
        self.after = [part for statement in self.after for part in self.parted(statement)]
        return self.shares.isdisjoint(summarise(self.common).names)

    def parted(self, statement: Statement) -> Block:
        """A statement for the member's share, and a common one for the rest."""
        own: Block = []
        common: Block = [statement]
        match statement:
            case Let(var, value) if (parts := self.parts(value)).share:
                self.shares.add(var)
                own, common = [Let(var, parts.share)], []
                if parts.rest:
                    self.rests[var] = Var(var.dtype, var.hint)
                    common = [Let(self.rests[var], parts.rest)]
            case Store(total, index, value, "add") if (parts := self.parts(value)).share:
                if total not in summarise(self.steps.body).defined:
                    own = [Store(total, index, parts.share, "add")]
                    common = [Store(total, index, parts.rest, "add")] if parts.rest else []
        self.common += common
        return own + common

    def parts(self, value: Expr) -> _Parts:
        """What is not linear in the sums is all `rest`, where `is_linear` then finds them."""
        whole = _Parts(None, value)
        if isinstance(value, Load):
            return _Parts(value, None) if value.buffer in self.shares else whole
        if isinstance(value, Var):
            return _Parts(value, self.rests.get(value)) if value in self.shares else whole
        if not isinstance(value, Apply) or kind(value.dtype) not in "fc":
            return whole
        operands = [self.parts(operand) for operand in value.operands]
        has_share = [bool(operand.share) for operand in operands]
        if value.op in _ADDITIVE and any(has_share):
            return _Parts(*(_added(value, terms) for terms in zip(*operands)))
        if value.op == "multiply" and has_share == [False, True]:
            operands.reverse()
        elif value.op not in ("multiply", "divide") or has_share != [True, False]:
            return whole
        scaled, (_, factor) = operands
        assert factor
        if not self.shares.isdisjoint(_reading([factor]).names):
            return whole
        self.is_scaled = True
        return _Parts(*(part and Apply(value.op, (part, factor), value.dtype) for part in scaled))

    def is_separable(self) -> bool:
        """Whether the common work needs nothing of the members, and tells them only scalars."""
        common = summarise(self.common)
        rest = summarise([part for part in self.steps.body if part not in self.common])
        extents = self.members.start.variables() + self.members.stop.variables()
        if not summarise([self.steps]).defined.isdisjoint(extents):
            return False
        if common.commands or common.routines or common.effect or temporaries(self.common):
            return False
        if not common.defined.isdisjoint(rest.written()):
            return False
        read = _reading(expr for part in walk(self.common) for expr in expressions(part)).uses
        for place, use in common.uses.items():
            other = rest.uses.get(place)
            if place is WORLD or use.mode == READ and (other is None or other.mode == READ):
                continue
            if isinstance(place, Buffer) and place.is_cell and use.mode == WRITE:
                self.carried.append(place)
                if other and other.mode != READ:
                    return False
            elif place in read or other and use.conflicts(other):
                return False
        return True

    def exchanged(self) -> Block | None:
        starts = {carried: Var(carried.dtype, carried.hint) for carried in self.carried}
        copies = {carried: cell(carried.dtype, carried.hint) for carried in self.carried}
        private = summarise(self.steps.body).defined | set(self.carried)
        stores = [part for part in walk(self.common) if isinstance(part, Store)]
        effects = [store for store in stores if store.buffer not in private]
        rewriter = Rewriter()
        rewriter.buffers |= copies
        originals = [*self.before, *self.members.body, *self.after]
        body = rewriter.block(originals)
        pairs = zip(walk(originals), walk(body))
        remove_statements(body, {copy for original, copy in pairs if original in effects})
        own_steps = dataclasses.replace(self.steps, body=body)
        mark_parallel([own_steps])
        member: Block = []
        for carried, copy in copies.items():
            member += [Alloc(copy), Store(copy, (), starts[carried])]
        # Members that lie along several axes go outermost together.
        member += _exchanged(own_steps) or [own_steps]
        members = dataclasses.replace(self.members, body=member)
        mark_parallel([members])
        if not members.parallel:
            return None

        alone: Block = [self.repeating(self.common)] if effects or self.carried else []
        if self.is_scaled or summarise(self.common).fails:  # the mean of no members is not zero
            is_empty = nonnegative(-trips(self.members))
            alone = [If(is_empty, [self.repeating(self.before + self.after)], alone)]
        return [*(Let(var, Load(carried)) for carried, var in starts.items()), *alone, members]

    def repeating(self, body: Block) -> For:
        return Rewriter(clone=True).loop(dataclasses.replace(self.steps, body=body))
