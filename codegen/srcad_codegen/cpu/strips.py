"""Cuts a parallel loop into strips, and says how its accesses move through memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from srcad_codegen.ir.dependence import mark_parallel
from srcad_codegen.ir.expressions import (
    INT,
    ZERO,
    Affine,
    Apply,
    Expr,
    Load,
    Var,
    leaves,
)
from srcad_codegen.ir.statements import (
    Block,
    For,
    Let,
    Store,
    walk,
)

_FEW_TRIPS = 32
_LONGEST_NEAR_ROW = 16  # entries; such rows share their cache lines with their neighbours


def accesses(block: Block) -> Iterator[Load]:
    """The elements of arrays that a block reads or writes."""
    for statement in walk(block):
        if isinstance(statement, Store) and statement.index:
            yield Load(statement.buffer, statement.index)
        elif isinstance(statement, Let):
            yield from (x for x in leaves(statement.value) if isinstance(x, Load) and x.index)


def leaps(access: Load, var: Var) -> bool:
    """Whether each step of `var` moves it by at least a row of unknown or great length."""
    moving = [axis for axis, at in enumerate(access.index[:-1]) if at.coefficient(var)]
    row = access.buffer.shape[moving[0] + 1 :] if moving else ()
    return any(extent.terms or extent.offset > _LONGEST_NEAR_ROW for extent in row)


def trips_of(loop: For) -> int | None:
    return (loop.stop - loop.start).constant


def is_short(loop: For) -> bool:
    trips = trips_of(loop)
    return trips is not None and trips <= _FEW_TRIPS


def let_edge(block: Block, op: str, *operands: Expr) -> Affine:
    block.append(Let(var := Var(INT, "edge"), Apply(op, operands, INT)))
    return Affine.of(var)


def in_strips(loop: For, length: Affine, body: Callable[[Affine, Affine], Block]) -> Block:
    """Runs `body(first, last)` for each strip of a loop's range."""
    whole: Block = []
    each: Block = []
    strip = Var(INT, "strip")
    count = let_edge(whole, "floor_divide", loop.stop - loop.start + length - 1, length)
    first = loop.start + let_edge(each, "multiply", Affine.of(strip), length)
    last = first + let_edge(each, "minimum", length, loop.stop - first)
    each += body(first, last)
    mark_parallel(each)
    return [*whole, For(strip, ZERO, count, each, loop.reverse, parallel=loop.parallel)]
