"""Shapes fused loops for a CPU: threads outside, and clean bodies inside that vectorise."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from srcad_codegen.cpu_collapse import collapse, zeroed_run
from srcad_codegen.cpu_gather import gathers
from srcad_codegen.cpu_wavefront import wavefronts
from srcad_codegen.dependence import READ, Name, Summary, escaping, resource, summarise, verdict
from srcad_codegen.expressions import (
    BOOL,
    INT,
    TRUE,
    ZERO,
    Affine,
    Apply,
    Buffer,
    Expr,
    Index,
    Load,
    Var,
    all_of,
    cell,
    compared_with_zero,
    conjuncts,
    leaves,
    nonnegative,
)
from srcad_codegen.operations import LIBRARY_CALLS, identity, kind
from srcad_codegen.rewrite import Rewriter
from srcad_codegen.simplify import simplify
from srcad_codegen.statements import (
    Alloc,
    Block,
    Check,
    Command,
    For,
    If,
    Let,
    Store,
    While,
    blocks,
    walk,
)

_SMALL_WORK = 4096  # a loop with constant bounds and fewer operations is never threaded
_LARGEST_FLATTENED = 200  # statements in a branch that is worth running unconditionally


def schedule(block: Block) -> Block:
    """`block` must have its verdicts, and no `Release`."""
    scheduler = _Scheduler(block)
    block = scheduler.block(gathers(wavefronts(collapse(block))), depth=0, threaded=False)
    _widen_masks(block, scheduler.shared)
    return block


def _widen_masks(block: Block, shared: set[Buffer]) -> None:
    """Makes temporary masks as wide as the floats beside them, as mixed loops vectorise badly."""
    statements = list(walk(block))
    shared = shared | {s.buffer for s in statements if isinstance(s, Store) and s.combine}
    private = {s.target for s in statements if isinstance(s, Alloc)} - shared
    for loop in statements:
        if not (isinstance(loop, For) and loop.parallel):
            continue
        is_single = any(isinstance(s, Let) and s.var.dtype == "float32" for s in loop.body)
        for buffer in (store.buffer for store in loop.body if isinstance(store, Store)):
            if buffer.dtype == BOOL and buffer.shape and buffer in private:
                buffer.dtype = "int32" if is_single else INT


class _Scheduler:
    def __init__(self, program: Block) -> None:
        self.shared = escaping(program)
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
        flat = not any(
            isinstance(statement, For | While | Command) for statement in walk(loop.body)
        )
        loop.body = self.block(loop.body, depth + 1, threaded)
        before: Block = []
        after: Block = []
        if flat and loop.parallel:
            before, after = _split_boundary(loop)
        return [*before, *self.hoisted(loop, flat), *after]

    def hoisted(self, loop: For, flat: bool) -> Block:
        """The loop, with all that can be done once moved out of it."""
        before = _hoist_invariants(loop, self.may_allocate_early)
        reports = _defer_checks(loop, before) if flat and loop.parallel else []
        body = summarise(loop.body)
        if flat and loop.parallel and not body.fails and any(map(blocks, loop.body)):
            loop.body = simplify(_flatten_branches(loop.body, TRUE), closed=False)
            body = summarise(loop.body)
        after = reports + ([] if body.fails else _promote_accumulators(loop, body, before))
        if any(isinstance(statement, Alloc) for statement in before):
            loop.parallel = verdict(loop)
        if not before:
            return [loop]
        runs = nonnegative(loop.stop - loop.start - 1)
        return [*before, loop, *after] if runs == TRUE else [If(runs, [*before, loop, *after])]


def _deserves_threads(loop: For, depth: int) -> bool:
    if not loop.parallel:
        return False
    for buffer, op in loop.parallel.reductions.items():
        summable = op == "add" and kind(buffer.dtype) == "f" and buffer.strides is None
        if not (buffer.is_cell or summable):
            return False
    inner = [statement for statement in walk(loop.body) if isinstance(statement, For)]
    body = summarise(loop.body)
    if not inner and not body.products and depth > 1:
        return False  # so deep, it is all but certain to be short
    work = body.size
    for each in (loop, *inner):
        count = (each.stop - each.start).constant
        work *= _SMALL_WORK if count is None else count
    return work >= _SMALL_WORK or body.products


def _guard(condition: Expr) -> list[Affine] | None:
    """The quantities that a guard on indices requires to be at least zero."""
    parts = [compared_with_zero(part) for part in conjuncts(condition)]
    return None if None in parts else [part for part in parts if part]


def _split_boundary(loop: For) -> tuple[Block, Block]:
    """Narrows a loop to where all its guards hold. Returns its set-up, and a loop over the rest."""
    defined = summarise(loop.body).defined
    requirements: dict[tuple[tuple[Var, int], ...], Affine] = {}
    interior: Block = []
    for statement in loop.body:
        guard = _guard(statement.condition) if isinstance(statement, If) else None
        if not guard or any(
            abs(part.coefficient(loop.var)) > 1 or not defined.isdisjoint(part.variables())
            for part in guard
        ):
            interior.append(statement)
            continue
        interior += blocks(statement)[0]
        for part in guard:
            if part.offset <= requirements.get(part.terms, part).offset:
                requirements[part.terms] = part
    if not requirements:
        return [], []

    setup: Block = []

    def let(op: str, *operands: Expr) -> Affine:
        setup.append(Let(var := Var(INT, "edge"), Apply(op, operands, INT)))
        return Affine.of(var)

    first, last, always = loop.start, loop.stop, []
    for part in requirements.values():
        match part.coefficient(loop.var):
            case 1:
                first = let("maximum", first, -part + loop.var)
            case -1:
                last = let("minimum", last, part + loop.var + 1)
            case _:
                always.append(nonnegative(part))
    first = let("minimum", first, loop.stop)
    last = let("where", all_of([*always, nonnegative(last - first)]), last, first)

    count, position = Var(INT, "k"), Var(INT, "i")
    skipped = Apply("where", (nonnegative(-first + count), last - first, ZERO), INT)
    rest = [
        Let(position, Apply("add", (Affine.of(count), skipped), INT)),
        *Rewriter({loop.var: position}, clone=True).block(loop.body),
    ]
    boundary = For(count, loop.start, loop.stop - last + first, rest)
    loop.start, loop.stop = first, last
    loop.body = simplify(interior, closed=False)
    return setup, [boundary]


def _hoist_invariants(loop: For, may_allocate: Callable[[Buffer, bool], bool]) -> Block:
    """Takes out what may be done just before a loop that runs at least once."""
    body = summarise(loop.body)
    varying = {loop.var, *body.defined}
    written = set(body.written())
    exact_range = not (loop.until or body.effect)
    hoisted: Block = []
    kept: Block = []
    unchecked = True  # no check stays in the loop that later statements might rely on

    inexact = _inexact_variables(loop.body)

    def is_about_values(check: Check | Command) -> bool:
        """Such a check, of a square root's argument for instance, says nothing about indices."""
        if isinstance(check, Command):
            return check.op != "call"
        return check.explicit and check.condition in inexact

    def is_invariant(expr: Expr) -> bool:
        return all(
            leaf not in varying
            if isinstance(leaf, Var)
            else unchecked and leaf.buffer not in varying and resource(leaf.buffer) not in written
            for leaf in leaves(expr)
        )

    for statement in loop.body:
        match statement:
            case Let(var, value) if is_invariant(value):
                varying.remove(var)
            case Alloc(Buffer(space="heap") as buffer) if may_allocate(
                buffer, not unchecked
            ) and all(map(is_invariant, buffer.shape)):
                pass
            case Check(explicit=False) if (
                unchecked and exact_range and (ends := _at_both_ends(statement, loop, varying))
            ):
                hoisted += ends
                continue
            case _:
                kept.append(statement)
                checks = (
                    inner for inner in walk([statement]) if isinstance(inner, Check | Command)
                )
                unchecked = unchecked and all(map(is_about_values, checks))
                continue
        hoisted.append(statement)
    loop.body = kept
    return hoisted


def _inexact_variables(block: Block) -> set[Var]:
    """Floating-point variables, and the conditions that are made from them."""
    found: set[Var] = set()
    for statement in walk(block):
        if isinstance(statement, Let) and kind(statement.var.dtype) in "bf":
            sources = [statement.var, *leaves(statement.value)]
            if any(kind(source.dtype) == "f" or source in found for source in sources):
                found.add(statement.var)
    return found


def _defer_checks(loop: For, before: Block) -> Block:
    """Lets a loop run on past the user's own checks, so that it vectorises. Returns the reports."""
    checks = [statement for statement in walk(loop.body) if isinstance(statement, Check)]
    if not checks or not all(check.explicit for check in checks):
        return []
    none, first = Affine.of(len(checks)), cell(INT, "failed")
    before += [Alloc(first), Store(first, (), none)]

    def defer(block: Block) -> None:
        for position, statement in enumerate(block):
            for inner in blocks(statement):
                defer(inner)
            if isinstance(statement, Check):
                operands = statement.condition, none, Affine.of(checks.index(statement))
                block[position] = Store(first, (), Apply("where", operands, INT), "minimum")

    defer(loop.body)
    return [
        dataclasses.replace(check, condition=Apply("not_equal", (Load(first), Affine.of(k)), BOOL))
        for k, check in enumerate(checks)
    ]


def _at_both_ends(check: Check, loop: For, varying: set[Name]) -> Block:
    """A linear condition holds throughout a range if it holds at both ends."""
    names = summarise([check]).names
    if any(isinstance(name, Buffer) for name in names):
        return []
    if varying.isdisjoint(names):
        return [check]
    linear = _guard(check.condition) or compared_with_zero(check.condition, "equal")
    if not linear or varying.intersection(names) != {loop.var}:
        return []
    return [Rewriter({loop.var: end}).statement(check) for end in (loop.start, loop.stop - 1)]


def _promote_accumulators(loop: For, body: Summary, before: Block) -> Block:
    """Sums into cells what the loop would sum into fixed elements. Returns the final stores."""
    varying = {loop.var, *body.defined}
    cells: dict[tuple[Buffer, Index], Buffer] = {}
    after: Block = []

    def promote(block: Block) -> None:
        for position, statement in enumerate(block):
            if isinstance(statement, If) and not _guard(statement.condition):
                promote(statement.body)
                promote(statement.otherwise)
            if not isinstance(statement, Store) or not statement.combine or not statement.index:
                continue
            buffer, index, op = statement.buffer, statement.index, statement.combine
            use = body.uses.get(resource(buffer))
            moves = any(not varying.isdisjoint(part.variables()) for part in index)
            if not use or use.mode != op or buffer in varying or moves:
                continue
            if (buffer, index) not in cells:
                total = cells[buffer, index] = cell(buffer.dtype, "total")
                before.extend([Alloc(total), Store(total, (), identity(op, buffer.dtype))])
                after.append(Store(buffer, index, Load(total), op))
            block[position] = Store(cells[buffer, index], (), statement.value, op)

    if any(use.mode != READ for use in body.uses.values()):
        promote(loop.body)
    return after


def _flatten_branches(block: Block, taken: Expr) -> Block:
    """Runs both sides of cheap branches and selects, which vectorises."""
    result: Block = []
    local = {statement.target for statement in block if isinstance(statement, Alloc)}
    for statement in block:
        match statement:
            case If(condition, body, otherwise) if taken != TRUE or _is_cheap(statement):
                for side, holds in ((body, condition), (otherwise, _negated(condition))):
                    if side:
                        result.append(Let(mask := Var(BOOL, "taken"), all_of([taken, holds])))
                        result += _flatten_branches(side, mask)
            case Store(buffer, index, value, combine) if taken != TRUE and buffer not in local:
                old = identity(combine, buffer.dtype) if combine else Load(buffer, index)
                chosen = Apply("where", (taken, value, old), buffer.dtype)
                result.append(Store(buffer, index, chosen, combine))
            case Alloc(Buffer(is_cell=True) as buffer):
                # A select reads the cell before anything has been stored in it.
                result += [statement, Store(buffer, (), identity("add", buffer.dtype))]
            case _:
                result.append(statement)
    return result


def _negated(condition: Expr) -> Expr:
    return Apply("logical_not", (condition,), BOOL)


def _is_cheap(branch: If) -> bool:
    """Only guards keep indices in range, so any other branch is safe to run regardless."""
    statements = list(walk([branch]))
    calls = 0
    for statement in statements:
        match statement:
            case If(condition) if not _guard(condition):
                pass
            case Let(_, value) if kind(value.dtype) != "c":
                calls += isinstance(value, Apply) and value.op in LIBRARY_CALLS
            case Store() | Alloc(Buffer(is_cell=True)):
                pass
            case _:
                return False
    return len(statements) + 20 * calls <= _LARGEST_FLATTENED
