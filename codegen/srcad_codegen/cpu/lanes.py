"""Clears the way for vectorising an innermost loop whose iterations are independent."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from srcad_codegen.ir.dependence import summarise
from srcad_codegen.ir.expressions import (
    BOOL,
    INT,
    TRUE,
    ZERO,
    Affine,
    Apply,
    Buffer,
    Expr,
    Load,
    Var,
    all_of,
    cell,
    index_guard,
    nonnegative,
)
from srcad_codegen.ir.operations import LIBRARY_CALLS, identity
from srcad_codegen.ir.rewrite import Rewriter
from srcad_codegen.ir.statements import (
    Alloc,
    Block,
    Check,
    For,
    If,
    Let,
    Parallel,
    Store,
    blocks,
    walk,
)
from srcad_codegen.passes.simplify import simplify

_LARGEST_FLATTENED = 200  # statements in a branch that is worth running unconditionally
_BLOCK = 1024  # terms


def split_boundary(loop: For) -> tuple[Block, Block]:
    """Narrows a loop to where all its guards hold. Returns its set-up, and a loop over the rest."""
    defined = summarise(loop.body).defined
    requirements: dict[tuple[tuple[Var, int], ...], Affine] = {}
    interior: Block = []
    for statement in loop.body:
        guard = index_guard(statement.condition) if isinstance(statement, If) else None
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
    if not any(part.coefficient(loop.var) for part in requirements.values()):
        return [], []  # all the lanes go the same way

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


def defer_checks(loop: For, before: Block) -> Block:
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


def flatten_branches(block: Block, taken: Expr) -> Block:
    """Runs both sides of cheap branches and selects, which vectorises."""
    result: Block = []
    local = {statement.target for statement in block if isinstance(statement, Alloc)}
    for statement in block:
        match statement:
            case If(condition, body, otherwise) if taken != TRUE or _is_cheap(statement):
                for side, holds in ((body, condition), (otherwise, _negated(condition))):
                    if side:
                        result.append(Let(mask := Var(BOOL, "taken"), all_of([taken, holds])))
                        result += flatten_branches(side, mask)
            case Store(buffer, index, value, combine) if taken != TRUE and buffer not in local:
                old = identity(combine, buffer.dtype) if combine else Load(buffer, index)
                chosen = Apply("where", (taken, value, old), buffer.dtype)
                result.append(Store(buffer, index, chosen, combine))
            case If(condition, body, otherwise):
                sides = (flatten_branches(side, TRUE) for side in (body, otherwise))
                result.append(If(condition, *sides))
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
            case If(condition) if not index_guard(condition):
                pass
            case Let(_, value):
                calls += isinstance(value, Apply) and value.op in LIBRARY_CALLS
            case Store() | Alloc(Buffer(is_cell=True)):
                pass
            case _:
                return False
    return len(statements) + 20 * calls <= _LARGEST_FLATTENED


def sum_in_blocks(loop: For, arrange: Callable[[For], Block]) -> Block:
    """Sums single-precision terms in single precision, a block at a time, and the blocks in double.

    That is about as accurate as NumPy's pairwise sums, and spares a conversion of every term.
    `arrange` is given the loop over the terms.
    """
    widened = {
        s.var: s.value.operands[0]
        for s in loop.body
        if isinstance(s, Let) and isinstance(s.value, Apply) and s.value.op == "widen"
    }
    reductions = loop.parallel.reductions if loop.parallel else {}
    parts = {
        b: cell("float32", "part") for b, op in reductions.items() if b.is_cell and op == "add"
    }
    stores = [s for s in walk(loop.body) if isinstance(s, Store) and s.buffer in parts]
    exact = {store.buffer for store in stores if store.value not in widened}
    parts = {store.buffer: parts[store.buffer] for store in stores if store.buffer not in exact}
    if not parts:
        return arrange(loop)
    for store in stores:
        if store.buffer in parts and isinstance(store.value, Var):
            store.buffer, store.value = parts[store.buffer], widened[store.value]

    count, block, end = (Var(INT, hint) for hint in ("blocks", "block", "end"))
    start = loop.start + Affine.of(block) * _BLOCK
    terms = simplify(loop.body, closed=False)
    inner = Parallel({parts.get(buffer, buffer): op for buffer, op in reductions.items()})
    body: Block = [Let(end, Apply("minimum", (start + _BLOCK, loop.stop), INT))]
    for part in parts.values():
        body += [Alloc(part), Store(part, (), identity("add", part.dtype))]
    body += arrange(For(loop.var, start, Affine.of(end), terms, parallel=inner))
    for total, part in parts.items():
        body.append(Store(total, (), Apply("cast", (Load(part),), total.dtype), "add"))
    rounded_up = Apply(
        "floor_divide", (loop.stop - loop.start + _BLOCK - 1, Affine.of(_BLOCK)), INT
    )
    return [Let(count, rounded_up), For(block, ZERO, Affine.of(count), body)]
