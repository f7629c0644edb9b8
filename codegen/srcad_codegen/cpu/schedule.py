"""Shapes fused loops for a CPU: threads outside, and clean bodies inside that vectorise."""

from __future__ import annotations

import dataclasses

from srcad_codegen.cpu.collapse import collapse, zeroed_run
from srcad_codegen.cpu.fission import in_stages
from srcad_codegen.cpu.gather import gathers
from srcad_codegen.cpu.hoisting import hoist_invariants, promote_accumulators
from srcad_codegen.cpu.interchange import interchange
from srcad_codegen.cpu.lanes import (
    defer_checks,
    flatten_branches,
    split_boundary,
    sum_in_blocks,
)
from srcad_codegen.cpu.row_blocks import row_blocks
from srcad_codegen.cpu.row_groups import gains_from_groups, in_groups
from srcad_codegen.cpu.unmasking import unmask
from srcad_codegen.cpu.wavefront import wavefronts
from srcad_codegen.cpu.work import is_brief
from srcad_codegen.ir.dependence import escaping, summarise, verdict
from srcad_codegen.ir.expressions import INT, TRUE, Affine, Buffer, Var, nonnegative
from srcad_codegen.ir.operations import kind
from srcad_codegen.ir.routines import NumpyKernel
from srcad_codegen.ir.statements import Alloc, Block, Command, For, If, While, blocks, walk
from srcad_codegen.passes.simplify import simplify

_FEW_TRIPS = 16  # too few to share out evenly


def schedule(block: Block, finite_site: int | None) -> Block:
    """`block` must have its verdicts, and no `Release`."""
    scheduler = _Scheduler(block, finite_site)
    block = interchange(row_blocks(block))
    # Chosen now, since a collapsed loop's indices run past their rows and would mislead fusion.
    repeated = (s for top in walk(block) if isinstance(top, For | While) for s in walk(top.body))
    nests = {statement for statement in repeated if isinstance(statement, For)}
    scheduler.grouped = {loop.var for loop in nests if gains_from_groups(loop)}
    block = wavefronts(gathers(collapse(block)))
    return scheduler.block(block, depth=0, threaded=False)


class _Scheduler:
    def __init__(self, program: Block, finite_site: int | None) -> None:
        self.finite_site = finite_site
        self.shared = escaping(program)
        self.grouped: set[Var] = set()  # the variables of loops that take several rows at a time
        commands = [statement for statement in walk(program) if isinstance(statement, Command)]
        self.extents = {var for command in commands for var in command.binds if var}

    def may_allocate_early(self, buffer: Buffer, checked: bool) -> bool:
        """Ahead of a check, only the extents of existing arrays are sure to be valid."""
        is_valid = all(
            extent.offset >= 0 and all(by > 0 and var in self.extents for var, by in extent.terms)
            for extent in buffer.shape
        )
        return buffer not in self.shared and (is_valid or not checked)

    def block(self, block: Block, depth: int, threaded: bool) -> Block:
        result: Block = []
        for statement in block:
            if not isinstance(statement, For):
                for inner in blocks(statement):
                    inner[:] = self.block(inner, depth + (not isinstance(statement, If)), threaded)
                result.append(statement)
            elif zeroed_run(statement):
                result.append(statement)
            elif not threaded and _deserves_threads(statement, depth):
                result.append(self.strips(statement, depth))
            else:
                result += self.loop(statement, depth, threaded)
        return result

    def strips(self, loop: For, depth: int) -> For:
        begin, end = Var(INT, "begin"), Var(INT, "end")
        strip = dataclasses.replace(loop, start=Affine.of(begin), stop=Affine.of(end))
        body = self.loop(strip, depth, threaded=True)
        return For(begin, loop.start, loop.stop, body, parallel=loop.parallel, strip_end=end)

    def loop(self, loop: For, depth: int, threaded: bool) -> Block:
        loop.reverse = loop.reverse and not loop.parallel
        if loop.var in self.grouped:
            self.grouped.remove(loop.var)
            if groups := in_groups(loop):
                return self.block(groups, depth, threaded=True)
        flat = not any(
            isinstance(statement, For | While | Command) for statement in walk(loop.body)
        )
        loop.body = self.block(loop.body, depth + 1, threaded)
        before: Block = []
        after: Block = []
        if flat and loop.parallel:
            before, after = split_boundary(loop)
        return [*before, *self.hoisted(loop, flat), *after]

    def hoisted(self, loop: For, flat: bool) -> Block:
        """The loop, with all that can be done once moved out of it."""
        before = hoist_invariants(loop, self.may_allocate_early)
        reports = defer_checks(loop, before) if flat and loop.parallel else []
        body = summarise(loop.body)
        if flat and loop.parallel and not body.fails and any(map(blocks, loop.body)):
            loop.body = simplify(flatten_branches(loop.body, TRUE), closed=False)
            body = summarise(loop.body)
        after = reports + ([] if body.fails else promote_accumulators(loop, body, before))
        if any(isinstance(statement, Alloc) for statement in before):
            loop.parallel = verdict(loop)
        if flat and not loop.parallel and self.finite_site is not None:
            setup, check = unmask(loop, self.finite_site)
            before, after = before + setup, after + check
        main = sum_in_blocks(loop, in_stages) if flat else [loop]
        whole = [*before, *main, *after]
        runs = nonnegative(loop.stop - loop.start - 1)
        return [If(runs, whole)] if before and runs != TRUE else whole


def _deserves_threads(loop: For, depth: int) -> bool:
    if not loop.parallel:
        return False
    for buffer, op in loop.parallel.reductions.items():
        summable = op == "add" and kind(buffer.dtype) in "fc" and buffer.strides is None
        if not (buffer.is_cell or summable):
            return False
    trips = (loop.stop - loop.start).constant
    is_few = trips is not None and trips < _FEW_TRIPS and not _factorises(loop.body)
    if is_few and _threads_further_in(loop.body, depth + 1):
        return False
    body = summarise(loop.body)
    if not body.loops and not body.routines and depth > 1:
        return False  # so deep, it is all but certain to be short
    return not is_brief(loop)


def _factorises(block: Block) -> bool:
    """LAPACK takes one thread, and longer than the loops around it."""
    return any(isinstance(s, NumpyKernel) and s.factorises for s in walk(block))


def _threads_further_in(block: Block, depth: int) -> bool:
    """Whether the largest loop of a block would be threaded, or one inside that."""
    loops = [statement for statement in block if isinstance(statement, For)]
    main = max(loops, key=lambda loop: summarise(loop.body).size, default=None)
    if main is None:
        return False
    return _deserves_threads(main, depth) or _threads_further_in(main.body, depth + 1)
