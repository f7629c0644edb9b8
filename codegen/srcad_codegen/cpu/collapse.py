"""Turns a nest over contiguous rows into one loop, which vectorises however short the rows are."""

from __future__ import annotations

import itertools

from srcad_codegen.ir.dependence import summarise
from srcad_codegen.ir.expressions import (
    INT,
    ZERO,
    Affine,
    Apply,
    Buffer,
    Expr,
    Index,
    Var,
    compared_with_zero,
    constant,
)
from srcad_codegen.ir.rewrite import Rewriter
from srcad_codegen.ir.statements import Block, Check, For, Let, Store, blocks
from srcad_codegen.passes.simplify import solve


def collapse(block: Block, equal: dict[Var, Expr] | None = None) -> Block:
    """`equal` is what the checks before the block say about extents."""
    equal = dict(equal or {})
    result: Block = []
    for statement in block:
        if isinstance(statement, Check):
            difference = compared_with_zero(statement.condition, "equal")
            if difference and difference.terms and (solution := solve(difference)):
                equal[solution[0]] = solution[1]
        for inner in blocks(statement):
            inner[:] = collapse(inner, equal)
        result += (isinstance(statement, For) and _collapsed(statement, equal)) or [statement]
    return result


def zeroed_run(loop: For) -> tuple[Buffer, Index, int] | None:
    """If a loop only zeroes consecutive elements: the first, and how many each iteration does."""
    stores = [statement for statement in loop.body if isinstance(statement, Store)]
    if not stores or len(stores) < len(loop.body) or loop.until:
        return None
    buffer, index = stores[0].buffer, stores[0].index
    if buffer.space == "stack" and (loop.stop - loop.start).terms:
        return None  # too short to repay a call
    moving = [axis for axis, position in enumerate(index) if position.coefficient(loop.var)]
    if (
        buffer.strides is not None
        or len(moving) != 1
        or index[moving[0]].coefficient(loop.var) != 1
    ):
        return None
    split = moving[0] + 1
    if any(extent.terms for extent in buffer.shape[split:]):
        return None
    rest = itertools.product(*(map(Affine.of, range(n.offset)) for n in buffer.shape[split:]))
    zero = constant(0, buffer.dtype)
    wanted = ((buffer, (*index[:split], *at), zero, None) for at in rest)
    found = ((store.buffer, store.index, store.value, store.combine) for store in stores)
    if any(a != b for a, b in itertools.zip_longest(wanted, found)):
        return None
    first = tuple(position.substitute({loop.var: loop.start}) for position in index)
    return buffer, first, len(stores)


def collapses(loop: For) -> bool:
    return bool(_collapsed(loop, {}))


def _collapsed(outer: For, equal: dict[Var, Expr]) -> Block:
    setup, inner = outer.body[:-1], outer.body[-1] if outer.body else None
    if not (isinstance(inner, For) and outer.parallel and inner.parallel):
        return []
    if not all(isinstance(s, Let) and isinstance(s.value, Apply) for s in setup):
        return []
    if inner.start != ZERO:
        return []
    if not all(isinstance(statement, Let | Store) for statement in inner.body):
        return []
    flattener = _Flattener(outer, inner, equal)
    body = flattener.block(inner.body)
    names = summarise([*setup, For(flattener.position, ZERO, inner.stop, body)]).names
    if outer.var in names or inner.var in names:
        return []
    height = outer.stop - outer.start
    if not height.terms and not inner.stop.terms:
        size = inner.stop * max(height.offset, 0)
        return [*setup, For(flattener.position, ZERO, size, body, parallel=outer.parallel)]
    rows, count = Var(INT, "rows"), Var(INT, "count")
    return [
        *setup,
        Let(rows, Apply("maximum", (height, ZERO), INT)),
        Let(count, Apply("multiply", (Affine.of(rows), inner.stop), INT)),
        For(flattener.position, ZERO, Affine.of(count), body, parallel=outer.parallel),
    ]


class _Flattener(Rewriter):
    """Rewrites `a[..., i, j]` as `a[..., top, position]`, which runs past the end of the row."""

    def __init__(self, outer: For, inner: For, equal: dict[Var, Expr]) -> None:
        super().__init__()
        self.row, self.top, self.inner, self.equal = outer.var, outer.start, inner, equal
        self.position = Var(INT, "i")

    def access(self, buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
        if len(index) < 2 or buffer.strides is not None or index[-1] != Affine.of(self.inner.var):
            return buffer, index
        if index[-2].coefficient(self.row) != 1 or self._excess(buffer) != ZERO:
            return buffer, index
        return buffer, (*index[:-2], index[-2] - self.row + self.top, Affine.of(self.position))

    def _excess(self, buffer: Buffer) -> Affine:
        """By how much a row of the buffer is longer than the inner loop."""
        excess = buffer.shape[-1] - self.inner.stop
        while (simpler := excess.substitute(self.equal)) is not excess:
            excess = simpler
        return excess
