"""Moves out of a loop what need not be done in every iteration."""

from __future__ import annotations

from collections.abc import Callable

from srcad_codegen.ir.commands import Callback, Invoke
from srcad_codegen.ir.dependence import READ, Name, Summary, resource, summarise
from srcad_codegen.ir.expressions import (
    Buffer,
    Expr,
    Index,
    Load,
    Var,
    cell,
    compared_with_zero,
    index_guard,
    leaves,
)
from srcad_codegen.ir.operations import kind, neutral
from srcad_codegen.ir.rewrite import Rewriter
from srcad_codegen.ir.statements import Alloc, Block, Check, Command, For, If, Let, Store, walk


def hoist_invariants(loop: For, may_allocate: Callable[[Buffer, bool], bool]) -> Block:
    """Takes out what may be done just before a loop that runs at least once."""
    hoisted: Block = []
    if _rests_on_guess(loop):
        hoisted += _hoist(loop, may_allocate, checks_ahead=False)
    if not _rests_on_guess(loop):  # or no longer, since the guess is now checked before it
        hoisted += _hoist(loop, may_allocate, checks_ahead=True)
    return hoisted


def _rests_on_guess(loop: For) -> bool:
    return any(isinstance(statement, Check) and statement.spans_turns for statement in loop.body)


def _hoist(loop: For, may_allocate: Callable[[Buffer, bool], bool], checks_ahead: bool) -> Block:
    body = summarise(loop.body)
    varying = {loop.var, *body.defined}
    written = set(body.written())
    exact_range = not (loop.until or body.effect)
    hoisted: Block = []
    kept: Block = []
    unchecked = True  # no check stays in the loop that later statements might rely on
    only_errors = True  # or none that must fail ahead of a later one

    inexact = inexact_variables(loop.body)

    def is_about_values(check: Check | Command) -> bool:
        """Such a check, of a square root's argument for instance, says nothing about indices."""
        if isinstance(check, Command):
            return not isinstance(check, Callback | Invoke)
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
                only_errors
                and exact_range
                and (checks_ahead or statement.spans_turns)
                and (ends := at_both_ends(statement, loop, varying))
            ):
                hoisted += ends
                continue
            case _:
                kept.append(statement)
                checks = [
                    inner
                    for inner in walk([statement])
                    if isinstance(inner, Check | Command) and not is_about_values(inner)
                ]
                unchecked = unchecked and not checks
                only_errors = only_errors and all(map(_is_plain_error, checks))
                continue
        hoisted.append(statement)
    loop.body = kept
    return hoisted


def _is_plain_error(check: Check | Command) -> bool:
    """Not the user's own `raise`, nor a guess, which reports no numbers."""
    return isinstance(check, Check) and bool(check.details) and not check.explicit


def inexact_variables(block: Block) -> set[Var]:
    """Floating-point variables, and the conditions that are made from them."""
    found: set[Var] = set()
    for statement in walk(block):
        if isinstance(statement, Let) and kind(statement.var.dtype) in "bf":
            sources = [statement.var, *leaves(statement.value)]
            if any(kind(source.dtype) == "f" or source in found for source in sources):
                found.add(statement.var)
    return found


def at_both_ends(check: Check, loop: For, varying: set[Name]) -> Block:
    """A linear condition holds throughout a range if it holds at both ends."""
    names = summarise([check]).names
    if any(isinstance(name, Buffer) for name in names):
        return []
    if varying.isdisjoint(names):
        return [check]
    linear = index_guard(check.condition) or compared_with_zero(check.condition, "equal")
    if not linear or varying.intersection(names) != {loop.var}:
        return []
    return [Rewriter({loop.var: end}).statement(check) for end in (loop.start, loop.stop - 1)]


def promote_accumulators(loop: For, body: Summary, before: Block) -> Block:
    """Sums into cells what the loop would sum into fixed elements. Returns the final stores."""
    varying = {loop.var, *body.defined}
    cells: dict[tuple[Buffer, Index], Buffer] = {}
    after: Block = []

    def promote(block: Block) -> None:
        for position, statement in enumerate(block):
            if isinstance(statement, If) and not index_guard(statement.condition):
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
                before.extend([Alloc(total), Store(total, (), neutral(op, buffer.dtype))])
                after.append(Store(buffer, index, Load(total), op))
            block[position] = Store(cells[buffer, index], (), statement.value, op)

    if any(use.mode != READ for use in body.uses.values()):
        promote(loop.body)
    return after
