"""Runs a two-dimensional recurrence along diagonals, a band of rows at a time.

In Gauss-Seidel sweeps and dynamic programmes each cell waits for the one before it, so the
processor idles. The cells of a diagonal do not wait for one another.
"""

from __future__ import annotations

import collections
import itertools

from srcad_codegen.cpu.hoisting import inexact_variables
from srcad_codegen.ir.dependence import READ, WORLD, WRITE, Name, Resource, resource, summarise
from srcad_codegen.ir.expressions import (
    INT,
    ZERO,
    Affine,
    Apply,
    Expr,
    Load,
    Var,
    all_of,
    compared_with_zero,
    conjuncts,
    leaves,
    nonnegative,
)
from srcad_codegen.ir.rewrite import Rewriter
from srcad_codegen.ir.statements import Block, Check, For, If, Let, Parallel, Store, blocks, walk

_BAND = 8  # rows
_STEEPEST = 2  # columns by which each row may lag behind the one above


def wavefronts(block: Block) -> Block:
    result: Block = []
    for statement in block:
        for inner in blocks(statement):
            inner[:] = wavefronts(inner)
        result += (isinstance(statement, For) and _skewed(statement)) or [statement]
    return result


def _skewed(outer: For) -> Block:
    inner = outer.body[-1] if outer.body else None
    if not isinstance(inner, For) or any(loop.parallel or loop.until for loop in (outer, inner)):
        return []
    setup, cell = outer.body[:-1], summarise(inner.body)
    if cell.loops or cell.commands or cell.routines or (cell.effect and cell.fails):
        return []
    varying = summarise([outer]).defined
    if not varying.isdisjoint(inner.start.variables() + inner.stop.variables()):
        return []
    computed = varying - {outer.var, inner.var}
    if not all(isinstance(s, Let) or _is_linear(s, computed) for s in setup):
        return []
    if not set(cell.written()).isdisjoint(summarise(setup).uses):
        return []
    statements = [*setup, *inner.body]
    checks: Block = []
    for statement in statements:
        if _is_linear(statement, computed):
            checks.append(statement)
        elif summarise([statement]).guesses:
            break  # the later checks may rest on it
    body = [statement for statement in statements if statement not in checks]
    # A cell's inputs are done before it in any order, so its errors are true ones.
    inexact = inexact_variables(body)
    others = [s for s in walk(body) if isinstance(s, Check) and not s.unordered]
    if cell.effect or any(check.explicit and check.condition not in inexact for check in others):
        return []
    lag = _least_lag(outer, inner, body)
    if lag is None:
        return []

    def at_corners(check: Check, loops: tuple[For, ...]) -> Block:
        corners = itertools.product(*((loop.start, loop.stop - 1) for loop in loops))
        places: list[dict[Var, Expr]] = [dict(zip((x.var for x in loops), at)) for at in corners]
        return [Rewriter(place).statement(check) for place in places]

    result: Block = []
    for loops, own in (((outer,), setup), ((outer, inner), inner.body)):
        once = [s for s in own if isinstance(s, Check) and s in checks]
        runs = all_of(nonnegative(loop.stop - loop.start - 1) for loop in loops)
        hoisted = [copy for check in once for copy in at_corners(check, loops)]
        result += [If(runs, hoisted)] if hoisted else []
    return [*result, *_bands(outer, inner, body, lag)]


def _is_linear(statement: object, computed: set[Name]) -> bool:
    """Whether it is a check that holds throughout a rectangle if it holds at the corners."""
    if not isinstance(statement, Check) or statement.explicit:
        return False
    is_linear = all(compared_with_zero(part) for part in conjuncts(statement.condition))
    return is_linear and computed.isdisjoint(summarise([statement]).names)


def _least_lag(outer: For, inner: For, body: Block) -> int | None:
    """The least lag that puts every dependence on an earlier diagonal."""
    summary = summarise(body)
    accesses: dict[Resource, list[tuple[Load, str]]] = collections.defaultdict(list)
    for statement in walk(body):
        if isinstance(statement, Store):
            target = Load(statement.buffer, statement.index)
            accesses[resource(target.buffer)].append((target, statement.combine or WRITE))
        elif isinstance(statement, Let):
            for load in leaves(statement.value):
                if isinstance(load, Load):
                    accesses[resource(load.buffer)].append((load, READ))
    distances = set()
    for place, use in summary.uses.items():
        if use.mode != WRITE or place is WORLD:
            continue
        if use.buffer is None:
            return None
        offsets = _offsets([load for load, _ in accesses[place]], outer, inner, summary.defined)
        if offsets is None:
            return None
        modes = [mode for _, mode in accesses[place]]
        for (a, first), (b, second) in itertools.product(zip(offsets, modes), repeat=2):
            if a[0] > b[0] and (first != READ or second != READ):
                distances.add((a[0] - b[0], a[1] - b[1]))
    for lag in range(_STEEPEST + 1):
        if all(columns + lag * rows > 0 for rows, columns in distances):
            return lag
    return None


def _offsets(
    accesses: list[Load], outer: For, inner: For, local: set[Name]
) -> list[tuple[int, int]] | None:
    """By how many rows and columns, in the loops' own directions, each access runs ahead."""
    first = accesses[0].index
    offsets = []
    for loop, other in ((outer, inner), (inner, outer)):
        for axis, position in enumerate(first):
            step = position.coefficient(loop.var) * (-1 if loop.reverse else 1)
            alike = all(access.index[axis].terms == position.terms for access in accesses)
            alone = not position.coefficient(other.var) and local.isdisjoint(position.variables())
            if abs(step) == 1 and alike and alone:
                offsets.append([access.index[axis].offset * step for access in accesses])
                break
        else:
            return None
    return list(zip(*offsets))


def _worth_lanes(body: Block) -> Parallel | None:
    """A diagonal is scattered in memory, so only slow functions repay vectorising it."""
    summary = summarise(body)
    sums = [use for use in summary.uses.values() if use.mode not in (READ, WRITE)]
    reductions = {use.buffer: use.mode for use in sums if use.buffer and use.buffer.is_cell}
    return Parallel(reductions) if summary.library_calls and len(reductions) == len(sums) else None


def _bands(outer: For, inner: For, body: Block, lag: int) -> Block:
    band, diagonal, row = Var(INT, "band"), Var(INT, "diagonal"), Var(INT, "row")
    rows, columns = outer.stop - outer.start, inner.stop - inner.start

    def let(block: Block, op: str, left: Affine, right: Affine | int) -> Affine:
        if op == "floor_divide" and right == 1:
            return left
        block.append(Let(var := Var(INT, "edge"), Apply(op, (left, Affine.of(right)), INT)))
        return Affine.of(var)

    def position(loop: For, count: Affine) -> Affine:
        return loop.stop - 1 - count if loop.reverse else loop.start + count

    top, step = Affine.of(band) * _BAND, Affine.of(diagonal)
    values: dict[Var, Expr] = {
        outer.var: position(outer, top + row),
        inner.var: position(inner, step - Affine.of(row) * lag),
    }
    whole: Block = []
    each_band: Block = []
    each_diagonal: Block = []
    first, last = ZERO, let(each_band, "minimum", Affine.of(_BAND), rows - top)
    length = columns + (last - 1) * lag
    if lag:
        finished = let(each_diagonal, "floor_divide", step - columns + lag, lag)
        begun = let(each_diagonal, "floor_divide", step, lag) + 1
        first = let(each_diagonal, "maximum", first, finished)
        last = let(each_diagonal, "minimum", last, begun)
    cells = For(row, first, last, Rewriter(values).block(body), parallel=_worth_lanes(body))
    each_diagonal.append(cells)
    each_band.append(For(diagonal, ZERO, length, each_diagonal))
    count = let(whole, "floor_divide", rows + _BAND - 1, _BAND)
    return [*whole, For(band, ZERO, count, each_band)]
