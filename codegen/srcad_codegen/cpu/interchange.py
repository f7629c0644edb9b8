"""Reorders nests so that the innermost loop suits vector lanes and the data stays in cache.

Both rewrites cut a loop with independent iterations into strips, which needs no other condition:
the iterations commute, and each still runs its own statements in their order.

    tiled   for t: for i: ...    becomes  for strip: for t: for i in strip: ...
    jammed  for i: for k: ...    becomes  for strip: for k: for i in strip: ...
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Literal

from srcad_codegen.cpu.hoisting import at_both_ends
from srcad_codegen.ir.dependence import READ, WORLD, Name, mark_parallel, summarise, verdict
from srcad_codegen.ir.expressions import (
    INT,
    ONE,
    ZERO,
    Affine,
    Apply,
    Buffer,
    Expr,
    Index,
    Load,
    Var,
    leaves,
)
from srcad_codegen.ir.operations import kind, literal_value
from srcad_codegen.ir.rewrite import Relocation, Rewriter
from srcad_codegen.ir.statements import (
    Alloc,
    Block,
    Check,
    For,
    Handle,
    If,
    Let,
    Statement,
    Store,
    blocks,
    walk,
)

_CACHED_STRIP = 512  # entries; a few such strips fit the first cache together
_SCATTERED_STRIP = 8  # entries that each lie in a line of their own, often of one cache set
_WIDE_JAM, _NARROW_JAM = 256, 8  # iterations; each needs a copy of what the body allocates
_FEW_TRIPS = 32
_LONGEST_NEAR_ROW = 16  # entries; such rows share their cache lines with their neighbours


def interchange(block: Block) -> Block:
    result: Block = []
    for statement in block:
        if isinstance(statement, For) and (better := _tiled(statement) or _jammed(statement)):
            result += better
            continue
        for inner in blocks(statement):
            inner[:] = interchange(inner)
        result.append(statement)
    return result


def accesses(block: Block) -> Iterator[Load]:
    """The elements of arrays that a block reads or writes."""
    for statement in walk(block):
        if isinstance(statement, Store) and statement.index:
            yield Load(statement.buffer, statement.index)
        elif isinstance(statement, Let):
            yield from (x for x in leaves(statement.value) if isinstance(x, Load) and x.index)


def _leaps(access: Load, var: Var) -> bool:
    """Whether each step of `var` moves it by at least a row of unknown or great length."""
    moving = [axis for axis, at in enumerate(access.index[:-1]) if at.coefficient(var)]
    row = access.buffer.shape[moving[0] + 1 :] if moving else ()
    return any(extent.terms or extent.offset > _LONGEST_NEAR_ROW for extent in row)


def _trips(loop: For) -> int | None:
    return (loop.stop - loop.start).constant


def _is_short(loop: For) -> bool:
    trips = _trips(loop)
    return trips is not None and trips <= _FEW_TRIPS


def _let(block: Block, op: str, *operands: Expr) -> Affine:
    block.append(Let(var := Var(INT, "edge"), Apply(op, operands, INT)))
    return Affine.of(var)


def _in_strips(loop: For, length: Affine, body: Callable[[Affine, Affine], Block]) -> Block:
    """Runs `body(first, last)` for each strip of a parallel loop's range."""
    whole: Block = []
    each: Block = []
    strip = Var(INT, "strip")
    count = _let(whole, "floor_divide", loop.stop - loop.start + length - 1, length)
    first = loop.start + _let(each, "multiply", Affine.of(strip), length)
    last = first + _let(each, "minimum", length, loop.stop - first)
    each += body(first, last)
    mark_parallel(each)
    return [*whole, For(strip, ZERO, count, each, parallel=loop.parallel)]


# Tiling


def _tiled(outer: For) -> Block:
    """Moves outermost a strip of the loop that sweeps the same arrays at each outer turn."""
    around: list[For] = [outer]
    while (inner := _only_loop(around[-1])) and not _sweeps(inner, around):
        around.append(inner)
    if inner is None or any(loop.until for loop in around):
        return []
    whole = summarise([outer])
    if whole.commands or whole.routines or whole.effect:
        return []
    length = _strip_length(inner)
    setup: Block = []
    extents = [*_bounds(inner), *([] if length else _bounds(_loops(inner)[0]))]
    if any(var in whole.defined for extent in extents for var in extent.variables()):
        return []
    # An outer loop that is long and parallel feeds the threads better than a few strips might.
    if any(loop.parallel and not _is_short(loop) for loop in around):
        return []
    results = _sums_beside(around, inner)
    if results is None:
        return []
    sums = {store: dataclasses.replace(store, combine="add") for store in results}
    raised = For(inner.var, inner.start, inner.stop, _spliced(around, inner.body, sums))
    raised.parallel = verdict(raised)
    if not raised.parallel:
        return []

    def nest(first: Affine, last: Affine) -> Block:
        part = dataclasses.replace(inner, start=first, stop=last)
        return _spliced(around, _jammed(part) or [part], sums)

    if whole.fails or results:  # which must run, and be set, even if there is no strip
        setup += Rewriter(clone=True).block(_spliced(around, [], {}))
    if not length:
        start, stop = _bounds(_loops(inner)[0])
        row = _let(setup, "maximum", stop - start, ONE)
        length = _let(setup, "floor_divide", Affine.of(_CACHED_STRIP), row) + 1
    return [*setup, *_in_strips(raised, length, nest)]


def _strip_length(inner: For) -> Affine | None:
    """None if that depends on the length of the rows that the loop goes over."""
    if width := _jam_width(inner):
        return Affine.of(width)
    if _loops(inner):
        return None
    is_scattered = any(_leaps(access, inner.var) for access in accesses(inner.body))
    return Affine.of(_SCATTERED_STRIP if is_scattered else _CACHED_STRIP)


def _loops(loop: For) -> list[For]:
    return [statement for statement in loop.body if isinstance(statement, For)]


def _bounds(loop: For) -> Index:
    return loop.start, loop.stop


def _only_loop(loop: For) -> For | None:
    nested = [statement for statement in loop.body if blocks(statement)]
    return nested[0] if len(nested) == 1 and isinstance(nested[0], For) else None


def _sweeps(inner: For, around: list[For]) -> bool:
    """Whether it is long, and goes over an array that it goes over at every outer turn."""
    if not inner.parallel or _is_short(inner):
        return False
    outer = [loop.var for loop in around]
    return any(
        any(at.coefficient(inner.var) for at in access.index)
        and (_leaps(access, inner.var) or not any(_moves(access, var) for var in outer))
        for access in accesses(inner.body)
    )


def _moves(access: Load, var: Var) -> bool:
    return any(at.coefficient(var) for at in access.index)


def _spliced(around: list[For], body: Block, changed: dict[Store, Store]) -> Block:
    """The outer loops, with `body` in place of the inner one."""
    for loop in reversed(around):
        at = loop.body.index(_loops(loop)[0])
        beside = [changed.get(s, s) if isinstance(s, Store) else s for s in loop.body]
        body = [dataclasses.replace(loop, body=[*beside[:at], *body, *beside[at + 1 :]])]
    return body


def _sums_beside(around: list[For], inner: For) -> list[Store] | None:
    """None unless the statements beside the inner loop may run once for each of its strips.

    They may compute from what the nest does not change. They may also start a sum from zero and
    then add it to something, or set an element of their own to it, since the sums over the strips
    add up to the same. The result is the stores that set one.
    """
    uses = summarise([around[0]]).uses
    beside = [s for loop in around for s in loop.body if not isinstance(s, For)]
    sums = {s.target for s in beside if isinstance(s, Alloc)} & _summed(inner)
    totals: set[Name] = set()
    results: list[Store] = []
    for statement in beside:
        match statement:
            case Alloc(target) if target in sums:
                pass
            case Store(buffer, _, value, None) if buffer in sums and literal_value(value) == 0:
                pass
            case Let(var, Load(buffer)) if buffer in sums and kind(var.dtype) == "f":
                totals.add(var)
            case Store(buffer, _, Var() as total, "add") if total in totals and buffer not in sums:
                pass
            case Store(buffer, _, Var() as total, None) if total in totals and buffer.shape:
                stores = [
                    s for s in walk([around[0]]) if isinstance(s, Store) and s.buffer is buffer
                ]
                if len(stores) > 1 or not all(loop.parallel for loop in around):
                    return None
                results.append(statement)
            case Let() | Check():
                summary = summarise([statement])
                read = [place for place in summary.uses if place is not WORLD]
                is_fixed = all(place in uses and uses[place].mode == READ for place in read)
                if not is_fixed or not totals.isdisjoint(summary.names):
                    return None
            case _:
                return None
    return results if totals.isdisjoint(summarise([inner]).names) else None


def _summed(loop: For) -> set[Buffer]:
    reductions = loop.parallel.reductions if loop.parallel else {}
    return {buffer for buffer, op in reductions.items() if buffer.is_cell and op == "add"}


# Jamming


class _Irregular(Exception):
    """The iterations do not all take the same path through the loops in their body."""


def _jammed(loop: For) -> Block:
    width = _jam_width(loop)
    try:
        return _in_strips(loop, Affine.of(width), _Jam(loop, width).strip) if width else []
    except _Irregular:
        return []


def _jam_width(loop: For) -> int | None:
    """How many iterations to run together, if the inner loops walk columns or are recurrences."""
    if not loop.parallel or _is_short(loop):
        return None
    body = summarise(loop.body)
    innermost = [s for s in walk(loop.body) if isinstance(s, For) and not summarise(s.body).loops]
    if not innermost or body.routines:
        return None

    def leaps(var: Var, inner: For) -> bool:
        return any(_leaps(x, var) for x in accesses(inner.body) if x.buffer not in body.defined)

    is_contiguous = not any(leaps(loop.var, inner) for inner in innermost)
    walks_columns = is_contiguous and any(leaps(inner.var, inner) for inner in innermost)
    long = [inner for inner in innermost if not _is_short(inner)]
    serial = sum(len(inner.body) for inner in long if not inner.parallel)
    # The loops that vectorise as they are lose about as much as the recurrences gain.
    if not walks_columns and serial <= 2 * sum(len(inner.body) for inner in long if inner.parallel):
        return None
    has_arrays = any(isinstance(name, Buffer) and name.shape for name in body.defined)
    return _WIDE_JAM if is_contiguous and not has_arrays else _NARROW_JAM


class _Jam:
    """Runs each stretch of a body between its inner loops for a whole strip of iterations."""

    def __init__(self, loop: For, width: int) -> None:
        self._loop, self._width = loop, width
        summary = summarise(loop.body)
        self._changing = set(summary.written())
        self._varying: set[Name] = {name for name in summary.defined if isinstance(name, Buffer)}
        self._varying.add(loop.var)
        self._stretches: list[For] = []
        self._range = loop
        self._setup: Block = []

    def strip(self, first: Affine, last: Affine) -> Block:
        self._range = For(self._loop.var, first, last, [])
        body = self._split(self._loop.body)
        lane = -first + self._loop.var
        imported = {name for loop in self._stretches for name in summarise([loop]).names}
        copies = {
            name: self._one_for_each_lane(name)
            for statement in walk(self._loop.body)
            if isinstance(statement, Let | Alloc)
            for name in summarise([statement]).defined & self._varying & imported
        }
        for stretch in self._stretches:
            self._connect(stretch, copies, lane)
        return [*self._setup, *map(Alloc, copies.values()), *body]

    def _varies(self, statement: Statement) -> bool:
        summary = summarise([statement])
        return not (
            self._varying.isdisjoint(summary.names)
            and self._changing.isdisjoint(summary.uses.keys() - {WORLD})
        )

    def _split(self, block: Block) -> Block:
        """What all iterations do alike stays as it is. The rest goes into loops over the strip."""
        result: Block = []
        stretch: Block = []

        def finish() -> None:
            if stretch:
                self._stretches.append(dataclasses.replace(self._range, body=list(stretch)))
                result.append(self._stretches[-1])
                stretch.clear()

        for statement in block:
            if summarise([statement]).loops:
                finish()
                result.append(self._around_stretches(statement))
            elif isinstance(statement, Let | Check) and not self._varies(statement):
                result.append(statement)
            elif isinstance(statement, Check) and not statement.explicit:
                ends = at_both_ends(statement, self._range, self._varying)
                if not ends:
                    raise _Irregular
                result += ends
            elif summarise([statement]).fails:
                raise _Irregular
            else:
                stretch.append(statement)
                self._varying |= summarise([statement]).defined
        finish()
        return result

    def _around_stretches(self, statement: Statement) -> Statement:
        match statement:
            case For(until=None) if not self._varies(dataclasses.replace(statement, body=[])):
                return dataclasses.replace(statement, body=self._split(statement.body))
            case If(condition, body, otherwise) if not self._varies(If(condition, [])):
                return If(condition, self._split(body), self._split(otherwise))
        raise _Irregular

    def _one_for_each_lane(self, name: Name) -> Buffer:
        if isinstance(name, Handle) or name.dtype == INT:  # an index would become a gather
            raise _Irregular
        shape = name.shape if isinstance(name, Buffer) else ()
        local = summarise([self._loop]).defined
        if any(var in local for extent in shape for var in extent.variables()):
            raise _Irregular
        # Ahead of the checks and branches that it was behind, an extent may be negative.
        shape = tuple(_let(self._setup, "maximum", n, ZERO) if n.terms else n for n in shape)
        space: Literal["heap", "stack"] = "heap" if shape else "stack"
        return Buffer(name.dtype, (*shape, Affine.of(self._width)), hint=name.hint, space=space)

    def _connect(self, stretch: For, copies: dict[Name, Buffer], lane: Affine) -> None:
        """Passes through `copies` what one stretch makes and another uses."""
        names = summarise([stretch]).names
        body: Block = [
            Let(name, Load(copies[name], (lane,)))
            for name in names
            if isinstance(name, Var) and name in copies
        ]
        for statement in stretch.body:
            if not (isinstance(statement, Alloc) and statement.target in copies):
                body.append(statement)
            if isinstance(statement, Let) and statement.var in copies:
                body.append(Store(copies[statement.var], (lane,), statement.var))
        var = Var(INT, "lane")
        own = lane.substitute({stretch.var: var})
        relocations = {
            name: _with_lane(copy, own) for name, copy in copies.items() if isinstance(name, Buffer)
        }
        stretch.body = Rewriter({stretch.var: var}, relocations, clone=True).block(body)
        stretch.var = var


def _with_lane(copy: Buffer, lane: Affine) -> Relocation:
    return lambda index: (copy, (*index, lane))
