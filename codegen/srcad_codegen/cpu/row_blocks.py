"""Takes a tall, narrow matrix product and the loops around it a block of rows at a time.

Such a product waits for memory and not for arithmetic. A block stays in cache from the loop that
makes it to the loop that uses it, and an array that nothing else needs is never whole.

That is sound if, wherever two of the statements conflict, each row keeps to its own part of the
buffer and to the same part in both, as fusion requires.
"""

from __future__ import annotations

import collections
import dataclasses
from typing import TypeGuard

from srcad_codegen.cpu.strips import in_strips
from srcad_codegen.ir.dependence import (
    READ,
    WORLD,
    Resource,
    mark_parallel,
    resource,
    summarise,
    varying_keys,
    verdict,
)
from srcad_codegen.ir.expressions import INT, ONE, ZERO, Affine, Buffer, Index, Var, View, constant
from srcad_codegen.ir.rewrite import Relocation, Rewriter, loops_over
from srcad_codegen.ir.routines import Gemm
from srcad_codegen.ir.statements import Alloc, Block, For, Statement, Store, blocks
from srcad_codegen.passes.fusion import predecessors

_NARROW = 32  # columns
_MOST_MEMBERS = 24  # each new one is checked against all the others
_ROWS = 240  # of a block: whole tiles of the product, and a few such blocks fit the second cache


def row_blocks(block: Block) -> Block:
    for statement in block:
        for inner in blocks(statement):
            inner[:] = row_blocks(inner)
    for product in [s for s in block if isinstance(s, Gemm)]:
        if product in block and (rows := _long_extent(product)):
            block = _Group(block, rows).around(product)
    return block


def _long_extent(product: Gemm) -> Affine | None:
    """The one extent of a product that is not a small constant, if it counts rows or terms."""
    c, a, _ = product.views
    (batches, rows, depth), columns = a.shape, c.shape[2]
    long = [n for n in (rows, depth, columns) if n.terms or n.offset > _NARROW]
    return long[0] if batches == ONE and len(long) == 1 and long[0] != columns else None


def _part(statement: Statement, first: Affine, last: Affine) -> Statement:
    """The statement's work on some of the rows."""
    if isinstance(statement, For):
        return dataclasses.replace(statement, start=first, stop=last)
    assert isinstance(statement, Gemm)
    c, a, b = statement.views
    if _sums_rows(statement):
        operands = c, _rows_of(a, 2, first, last), _rows_of(b, 1, first, last)
        return dataclasses.replace(statement, operands=operands, accumulates=True)
    operands = _rows_of(c, 1, first, last), _rows_of(a, 1, first, last), b
    return dataclasses.replace(statement, operands=operands)


def _sums_rows(product: Gemm) -> bool:
    return product.views[1].shape[2] == _long_extent(product)


def _starts_a_sum(statement: Statement) -> TypeGuard[Gemm]:
    return isinstance(statement, Gemm) and _sums_rows(statement) and not statement.accumulates


def _rows_of(view: View, axis: int, first: Affine, last: Affine) -> View:
    origin = view.locate([first if own == axis else ZERO for own in range(3)])
    shape = tuple(last - first if own == axis else n for own, n in enumerate(view.shape))
    return dataclasses.replace(view, origin=origin, shape=shape)


class _Group:
    def __init__(self, block: Block, rows: Affine) -> None:
        self._block, self._rows, self._row = block, rows, Var(INT, "i")
        self._summaries = [summarise([statement]) for statement in block]
        self._ancestors: list[set[int]] = []
        for earlier in predecessors(block, self._summaries):
            self._ancestors.append(earlier.union(*(self._ancestors[other] for other in earlier)))

    def around(self, product: Gemm) -> Block:
        members = {self._block.index(product)}
        candidates = [k for k, statement in enumerate(self._block) if self._has_rows(statement)]
        size = 0
        while size < (size := len(members)):
            for position in candidates:
                if self._may_join(position, members):
                    members.add(position)
        temporaries = self._temporaries(members)
        if not temporaries or not verdict(self._one_row(members)):
            return self._block
        later = {k for k, above in enumerate(self._ancestors) if not members.isdisjoint(above)}
        later.update(range(max(members), len(self._block)))
        kept = [
            (k, statement)
            for k, statement in enumerate(self._block)
            if k not in members
            if not (isinstance(statement, Alloc) and statement.target in temporaries)
        ]
        return [
            *(statement for k, statement in kept if k not in later),
            *self._in_blocks(members, temporaries),
            *(statement for k, statement in kept if k in later),
        ]

    def _has_rows(self, statement: Statement) -> bool:
        if isinstance(statement, Gemm):
            return _long_extent(statement) == self._rows
        if not isinstance(statement, For) or not statement.parallel:
            return False
        return (statement.start, statement.stop) == (ZERO, self._rows)

    def _may_join(self, position: int, members: set[int]) -> bool:
        if position in members or len(members) >= _MOST_MEMBERS:
            return False
        own, group = self._summaries[position].uses, members | {position}
        shared = {place for k in members for place in self._summaries[k].uses if place in own}
        if not any(self._is_written(place, group) for place in shared):
            return False
        for k, above in enumerate(self._ancestors):  # nothing else may have to run in between
            if k not in group and above & group and any(k in self._ancestors[m] for m in group):
                return False
        # A sum over the rows starts from zero, so nothing else in the group may add to it.
        for product in (self._block[k] for k in group):
            if _starts_a_sum(product):
                total = resource(product.views[0].buffer)
                if sum(total in self._summaries[k].uses for k in group) > 1:
                    return False
        return verdict(self._one_row(group)) is not None

    def _is_written(self, place: Resource, group: set[int]) -> bool:
        uses = (self._summaries[k].uses.get(place) for k in group)
        return place is not WORLD and any(use and use.mode != READ for use in uses)

    def _one_row(self, group: set[int]) -> For:
        """A loop whose body accesses what the statements do for one row, to be analysed only."""
        row = Affine.of(self._row)
        body: Block = []
        for statement in (self._block[k] for k in sorted(group)):
            if isinstance(statement, For):
                body += Rewriter({statement.var: row}).block(statement.body)
                continue
            part = _part(statement, row, row + 1)
            assert isinstance(part, Gemm)
            body.append(dataclasses.replace(part, operands=tuple(map(_fixed, part.views))))
        return For(self._row, ZERO, self._rows, body)

    def _temporaries(self, members: set[int]) -> dict[Buffer, int]:
        """The arrays that only the members use, each with the axis that counts the rows."""
        users = collections.Counter(
            name for k, own in enumerate(self._summaries) if k not in members for name in own.names
        )
        uses = summarise(self._one_row(members).body).uses
        found = {}
        for statement in self._block:
            buffer = statement.target if isinstance(statement, Alloc) else None
            if isinstance(buffer, Buffer) and buffer in uses and not users[buffer]:
                for axis, at in varying_keys(uses[buffer], self._row):
                    if at == Affine.of(self._row):
                        found[buffer] = axis
        return found

    def _in_blocks(self, members: set[int], temporaries: dict[Buffer, int]) -> Block:
        statements = [self._block[k] for k in sorted(members)]
        whole = self._one_row(members)
        whole.parallel = verdict(whole)

        def each(first: Affine, last: Affine) -> Block:
            parts = {b: _shortened(b, axis, first) for b, axis in temporaries.items()}
            rewriter = Rewriter(relocations={b: move for b, (_, move) in parts.items()})
            body = rewriter.block([_part(statement, first, last) for statement in statements])
            return [*(Alloc(part) for part, _ in parts.values()), *body]

        sums = filter(_starts_a_sum, statements)
        zeroing = [loop for product in sums for loop in _zeroed(product.views[0])]
        mark_parallel(zeroing)
        return [*zeroing, *in_strips(whole, Affine.of(_ROWS), each)]


def _fixed(view: View) -> View:
    """The same view, with no step along the axes that have one entry."""
    still = (0,) * len(view.origin)
    steps = tuple(still if n == ONE else step for n, step in zip(view.shape, view.steps))
    return dataclasses.replace(view, steps=steps)


def _shortened(buffer: Buffer, axis: int, first: Affine) -> tuple[Buffer, Relocation]:
    def changed(index: Index, at: Affine) -> Index:
        return (*index[:axis], at, *index[axis + 1 :])

    part = dataclasses.replace(buffer, shape=changed(buffer.shape, Affine.of(_ROWS)))
    return part, lambda index: (part, changed(index, index[axis] - first))


def _zeroed(view: View) -> Block:
    variables = [Var(INT, "i") for _ in view.shape]
    store = Store(view.buffer, view.locate(map(Affine.of, variables)), constant(0, view.dtype))
    return loops_over(variables, list(view.shape), [store])
