"""Runs a strip of a parallel loop's iterations together, one stretch of its body at a time.

    for i: for k: ...    becomes    for strip: for k: for i in strip: ...

That needs no condition but that the iterations commute: each still runs its own statements in
their order. The vector lanes then go across the strip.
"""

from __future__ import annotations

import dataclasses

from srcad_codegen.cpu.collapse import collapses
from srcad_codegen.cpu.hoisting import at_both_ends
from srcad_codegen.cpu.strips import accesses, in_strips, is_short, leaps, let_edge, trips_of
from srcad_codegen.ir.dependence import WORLD, Name, summarise
from srcad_codegen.ir.expressions import (
    INT,
    ZERO,
    Affine,
    Buffer,
    Index,
    Load,
    Var,
)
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
    walk,
)

_WIDE, _MIDDLING, _NARROW = 256, 32, 8  # iterations; each needs a copy of what the body allocates
LONGEST_POOR_LOOP = 12  # such a loop fills too few lanes to be worth vectorising itself
_SHORTEST_PICKED_ROW = 6
_LARGEST_ON_STACK = 1024  # elements


@dataclasses.dataclass(frozen=True)
class Plan:
    width: int
    enters_loops: bool = True  # otherwise each iteration runs its inner loops by itself


class _Irregular(Exception):
    """The iterations do not all take the same path through the loops in their body."""


def jammed(loop: For) -> Block:
    """Nothing, if the loop is better as it is."""
    plan = plan_for(loop)
    try:
        return in_strips(loop, Affine.of(plan.width), _Jam(loop, plan).strip) if plan else []
    except _Irregular:
        return []


def plan_for(loop: For) -> Plan | None:
    if not loop.parallel:
        return None
    body = summarise(loop.body)
    if not body.loops or body.routines:
        return None
    nested = [statement for statement in walk(loop.body) if isinstance(statement, For)]
    innermost = [inner for inner in nested if not summarise(inner.body).loops]
    arrays = [name for name in body.defined if isinstance(name, Buffer) and name.shape]

    def any_leaps(var: Var, inner: For) -> bool:
        return any(leaps(x, var) for x in accesses(inner.body) if x.buffer not in body.defined)

    if not is_short(loop):
        is_contiguous = not any(any_leaps(loop.var, inner) for inner in innermost)
        walks_columns = is_contiguous and any(any_leaps(inner.var, inner) for inner in innermost)
        if walks_columns or _are_recurrences(innermost):
            return Plan(_WIDE if is_contiguous and not arrays else _NARROW)
        is_poor = all(map(is_short, nested)) and _fill_few_lanes(innermost)
        if is_poor and not (any(map(collapses, [loop, *nested])) or picks_rows(loop, innermost)):
            return Plan(_MIDDLING)
    beside = [statement for statement in loop.body if not summarise([statement]).loops]
    are_small = all(array.space == "stack" for array in arrays)
    return Plan(_MIDDLING, False) if summarise(beside).library_calls and are_small else None


def _are_recurrences(innermost: list[For]) -> bool:
    """The loops that vectorise as they are lose about as much as the recurrences gain."""
    long = [inner for inner in innermost if not is_short(inner)]
    serial = sum(len(inner.body) for inner in long if not inner.parallel)
    return serial > 2 * sum(len(inner.body) for inner in long if inner.parallel)


def _fill_few_lanes(innermost: list[For]) -> bool:
    """A plain sweep over short rows is left for `collapse`, so one of them must carry a sum."""
    are_poor = all((trips_of(inner) or 0) <= LONGEST_POOR_LOOP for inner in innermost)
    return are_poor and any(not inner.parallel or inner.parallel.reductions for inner in innermost)


def picks_rows(loop: For, innermost: list[For]) -> bool:
    """Whether it looks up rows that fill most of a vector. Each entry would become a gather."""
    computed = {statement.var for statement in walk(loop.body) if isinstance(statement, Let)}
    return any(
        access.index[-1].coefficient(inner.var) and not computed.isdisjoint(at.variables())
        for inner in innermost
        if inner.parallel and (trips_of(inner) or 0) >= _SHORTEST_PICKED_ROW
        for access in accesses(inner.body)
        for at in access.index[:-1]
    )


class _Jam:
    """Runs each stretch of a body between its inner loops for a whole strip of iterations."""

    def __init__(self, loop: For, plan: Plan) -> None:
        self._loop, self._plan = loop, plan
        self._is_checked = False  # a check is in a stretch, and what follows may rely on it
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
            summary = summarise([statement])
            if summary.loops and self._plan.enters_loops:
                finish()
                result.append(self._around_stretches(statement))
                continue
            if (ahead := self._for_whole_strip(statement)) is not None:
                result += ahead
                continue
            # A stretch either runs loops, or calls functions that it should vectorise.
            so_far = summarise(stretch) if summary.loops or summary.library_calls else summary
            if so_far.loops != summary.loops and (so_far.loops or so_far.library_calls):
                finish()
            stretch.append(statement)
            self._varying |= summary.defined
            self._is_checked |= summary.fails
        finish()
        return result

    def _for_whole_strip(self, statement: Statement) -> Block | None:
        """What does the work of a statement for all the iterations at once, if anything does."""
        if self._is_checked or not isinstance(statement, Let | Check):
            return None
        if not self._varies(statement):
            return [statement]
        if isinstance(statement, Check) and not statement.explicit:
            return at_both_ends(statement, self._range, self._varying) or None
        return None

    def _around_stretches(self, statement: Statement) -> Statement:
        match statement:
            case For(until=None) if not self._varies(dataclasses.replace(statement, body=[])):
                return dataclasses.replace(statement, body=self._split(statement.body))
            case If(condition, body, otherwise) if not self._varies(If(condition, [])):
                return If(condition, self._split(body), self._split(otherwise))
        raise _Irregular

    def _one_for_each_lane(self, name: Name) -> Buffer:
        assert not isinstance(name, Handle)
        if isinstance(name, Var) and name.dtype == INT and self._plan.enters_loops:
            nests = summarise([s for s in self._loop.body if summarise([s]).loops])
            if name in nests.names or name in nests.defined:  # each row would become a gather
                raise _Irregular
        shape = name.shape if isinstance(name, Buffer) else ()
        local = summarise([self._loop]).defined
        if any(var in local for extent in shape for var in extent.variables()):
            raise _Irregular
        # Ahead of the checks and branches that it was behind, an extent may be negative.
        shape = tuple(let_edge(self._setup, "maximum", n, ZERO) if n.terms else n for n in shape)
        copy = Buffer(
            name.dtype, self._with_lane(shape, Affine.of(self._plan.width)), hint=name.hint
        )
        if (copy.static_size or _LARGEST_ON_STACK + 1) <= _LARGEST_ON_STACK:
            copy.space = "stack"
        return copy

    def _with_lane(self, index: Index, lane: Affine) -> Index:
        return (*index, lane) if self._plan.enters_loops else (lane, *index)

    def _into_lane(self, copy: Buffer, lane: Affine) -> Relocation:
        return lambda index: (copy, self._with_lane(index, lane))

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
            name: self._into_lane(copy, own)
            for name, copy in copies.items()
            if isinstance(name, Buffer)
        }
        stretch.body = Rewriter({stretch.var: var}, relocations, clone=True).block(body)
        stretch.var = var
