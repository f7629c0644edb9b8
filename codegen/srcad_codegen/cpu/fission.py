"""Splits a loop that cannot be vectorised into stages, some of which can.

    for i: a; b; c    becomes    for strip: (for i in strip: a); (for i in strip: b); ...

A recurrence, a scatter or a check keeps only itself from the vector lanes, and not the arithmetic
that leads to it or follows from it. In a reverse sweep that is most of the work.
"""

from __future__ import annotations

import collections
import dataclasses

from srcad_codegen.cpu.hoisting import inexact_variables
from srcad_codegen.cpu.lanes import flatten_branches
from srcad_codegen.cpu.strips import in_strips, leaps, trips_of
from srcad_codegen.cpu.vectors import LANE_DTYPES, NARROW_DTYPES
from srcad_codegen.ir.dependence import (
    READ,
    WORLD,
    WRITE,
    Resource,
    Use,
    summarise,
    varying_keys,
)
from srcad_codegen.ir.expressions import (
    BOOL,
    TRUE,
    Affine,
    Apply,
    Buffer,
    Load,
    Var,
)
from srcad_codegen.ir.operations import LIBRARY_CALLS, kind
from srcad_codegen.ir.rewrite import Rewriter
from srcad_codegen.ir.statements import (
    Alloc,
    Block,
    Check,
    For,
    Let,
    Parallel,
    Statement,
    Store,
    blocks,
    walk,
)
from srcad_codegen.passes.simplify import simplify

_LONGEST_STRIP, _SHORTEST_STRIP = 128, 32
_FEW_TRIPS = 16
_SCRATCH = 3072  # entries that stages hand each other, which should stay in the first cache

# Costs are in scalar additions.
_COSTS = {**dict.fromkeys(LIBRARY_CALLS, 40), "divide": 6, "sqrt": 10, "negative": 0}
_HANDOVER = 2
_NARROW_MAJORITY = 4
_LEAST_GAIN = 12  # that repays a stage's own loop

_SCALAR_ONLY = {"floor_divide", "remainder", "fmod"}
_SCALAR_ONLY |= {op for op, function in LIBRARY_CALLS.items() if function.endswith("gamma")}
_REPEATED = {"negative", "equal", "logical_not"}  # sooner than handed over


def in_stages(loop: For) -> Block:
    """What replaces an innermost loop, which may be the loop itself."""
    body = summarise(loop.body)
    if loop.until or (body.effect and body.fails) or (trips_of(loop) or _FEW_TRIPS) < _FEW_TRIPS:
        return [loop]
    if any(isinstance(name, Buffer) and not name.is_cell for name in body.defined):
        return [loop]
    statements = loop.body
    if any(map(blocks, statements)):
        statements = simplify(flatten_branches(statements, TRUE), closed=False)
    if sum(map(_cost, statements)) < _LEAST_GAIN:
        return [loop]
    graph = _Graph(loop, statements)
    levels = graph.worthwhile_levels()
    return _Stages(graph, levels).loops() if levels else [loop]


def _cost(statement: Statement) -> int:
    if isinstance(statement, Let) and isinstance(statement.value, Apply):
        return _COSTS.get(statement.value.op, 1)
    return 1 if isinstance(statement, Store) and statement.combine else 0


def _is_mostly_narrow(body: Block) -> bool:
    """A few doubles would halve the lanes for all the single-precision work beside them."""
    costs: collections.Counter[bool] = collections.Counter()
    for statement in body:
        if isinstance(statement, Let) and statement.var.dtype != BOOL:
            costs[statement.var.dtype in NARROW_DTYPES] += _cost(statement)
    return costs[True] > _NARROW_MAJORITY * costs[False]


class _Graph:
    """The dependences in a body. Statements are known by their positions."""

    def __init__(self, loop: For, body: Block) -> None:
        self.loop, self.body = loop, body
        self._whole = summarise(body)
        self._dtypes = NARROW_DTYPES if _is_mostly_narrow(body) else LANE_DTYPES
        self._summaries = [summarise([statement]) for statement in body]
        definers = {s.var: at for at, s in enumerate(body) if isinstance(s, Let)}
        self.inputs = [
            [definers[name] for name in summary.names if isinstance(name, Var) and name in definers]
            for summary in self._summaries
        ]
        self._after = [set(inputs) for inputs in self.inputs]
        self._order_memory()
        self._order_checks()
        self._ancestors = self._closure()
        self._serial = {
            at
            for at, statement in enumerate(body)
            if self._ancestors[at] >> at & 1 or not self._has_vector_form(statement)
        }
        self.repeated = {at for at in range(len(body)) if self._is_repeated(at)}

    def _tie(self, members: list[int]) -> None:
        """A cycle keeps its members in one stage."""
        for earlier, later in zip(members, [*members[1:], *members[:1]]):
            self._after[later].add(earlier)

    def _order_memory(self) -> None:
        users: dict[Resource, list[int]] = collections.defaultdict(list)
        for at, (statement, summary) in enumerate(zip(self.body, self._summaries)):
            for place in [statement.target] if isinstance(statement, Alloc) else summary.uses:
                users[place].append(at)
        for place, members in users.items():
            use = self._whole.uses.get(place)
            if place is WORLD or (use and use.mode != WRITE):
                continue
            if use and self._keeps_to_its_part(use):
                for earlier, later in zip(members, members[1:]):
                    self._after[later].add(earlier)
            else:
                self._tie(members)

    def _keeps_to_its_part(self, use: Use) -> bool:
        """Whether no two turns write the same entry, nor one what another reads."""
        is_known = self.loop.parallel is not None and use.mode == WRITE
        return is_known or bool(varying_keys(use, self.loop.var))

    def _order_checks(self) -> None:
        """The checks keep their order, and no array is touched ahead of one that may cover it."""
        self._tie([at for at, summary in enumerate(self._summaries) if summary.fails])
        inexact = inexact_variables(self.body)
        cover = None
        for at, (statement, summary) in enumerate(zip(self.body, self._summaries)):
            if cover is not None and any(isinstance(n, Buffer) and n.shape for n in summary.names):
                self._after[at].add(cover)
            if summary.fails and not _is_about_values(statement, inexact):
                cover = at

    def _closure(self) -> list[int]:
        """For each statement, a bit mask of all that it must follow."""
        ancestors = [0] * len(self.body)
        while True:
            before = list(ancestors)
            for at, earlier in enumerate(self._after):
                for other in earlier:
                    ancestors[at] |= ancestors[other] | 1 << other
            if ancestors == before:
                return ancestors

    def _has_vector_form(self, statement: Statement) -> bool:
        match statement:
            case Let(_, Apply(op, operands, dtype)):
                is_scalar = op in _SCALAR_ONLY or (op == "power" and kind(dtype) != "f")
                dtypes = [dtype, *(operand.dtype for operand in operands)]
                return not is_scalar and self._dtypes.issuperset(dtypes)
            case Let(_, Load(buffer)):
                return buffer.dtype in self._dtypes
            case Store(buffer) if buffer.dtype in self._dtypes:
                use = self._whole.uses.get(buffer.storage or buffer)
                return buffer.is_cell or bool(use and self._keeps_to_its_part(use))
        return False

    def _is_repeated(self, at: int) -> bool:
        """Whether each stage that needs it should compute it for itself."""
        statement, inputs = self.body[at], self.inputs[at]
        if not isinstance(statement, Let) or not self._has_vector_form(statement):
            return False
        if isinstance(statement.value, Apply):
            return statement.value.op in _REPEATED and len(inputs) == 1
        uses = [self._whole.uses.get(place) for place in self._summaries[at].uses]
        return not inputs and all(use and use.mode == READ for use in uses)

    def _levels(self) -> list[int]:
        """The stage of each statement. The even stages are the vectorised ones."""
        levels = [int(at in self._serial) for at in range(len(self.body))]
        while True:
            before = list(levels)
            for at, earlier in enumerate(self._after):
                level = max([levels[at], *(levels[other] for other in earlier)])
                levels[at] = level + (level + (at in self._serial)) % 2
            if levels == before:
                break
        # What depends on nothing serial waits for the last vectorised stage before its first use.
        needed: dict[int, int] = {}
        for at in reversed(range(len(self.body))):
            if levels[at] == 0 and at in needed:
                levels[at] = needed[at] // 2 * 2
            for other in self._after[at]:
                needed[other] = min(levels[at], needed.get(other, levels[at]))
        return levels

    def sources(self, at: int) -> list[int]:
        """The statements whose results it reads, seen through those that are repeated."""
        return [
            source
            for other in self.inputs[at]
            for source in (self.sources(other) if other in self.repeated else [other])
        ]

    def worthwhile_levels(self) -> list[int]:
        """Gives to the serial stages what would gain less than handing it over costs."""
        while self._serial:
            levels = self._levels()
            gains: dict[int, int] = collections.defaultdict(int)
            parts = self._parts(levels)
            losing: set[int] = set()
            for part, gain in parts:
                gains[levels[part[0]]] += max(gain, 0)
            for part, gain in parts:
                if gain <= 0 or gains[levels[part[0]]] < _LEAST_GAIN:
                    losing.update(part)
            if not losing:
                return levels if parts else []
            self._serial |= losing
            # Nothing may be left between two serial stages but work that needs a stage.
            self._serial |= {at for at in self.repeated if set(self.inputs[at]) & self._serial}
        return []

    def _parts(self, levels: list[int]) -> list[tuple[list[int], int]]:
        """The connected parts of the vectorised stages, each with what it gains."""
        own = [at for at in range(len(self.body)) if at not in self.repeated]
        parts = {at: [at] for at in own if at not in self._serial}
        handed: dict[int, set[int]] = collections.defaultdict(set)
        for at in own:
            for source in self.sources(at):
                if levels[source] != levels[at]:
                    handed[at].add(source)
                    handed[source].add(source)
                elif at in parts and parts[source] is not parts[at]:
                    smaller, larger = sorted((parts[source], parts[at]), key=len)
                    larger += smaller
                    parts.update(dict.fromkeys(smaller, larger))
        result = []
        for part in {id(part): part for part in parts.values()}.values():
            members = {*part, *(x for at in part for x in self.inputs[at] if x in self.repeated)}
            moves = len(set().union(*(handed[at] for at in part)))
            moves += sum(self._is_scattered(at) for at in members)
            result.append((part, sum(_cost(self.body[at]) for at in members) - _HANDOVER * moves))
        return result

    def _is_scattered(self, at: int) -> bool:
        """Whether the lanes of an access must be moved one by one."""
        match self.body[at]:
            case Let(_, Load(buffer, index)) | Store(buffer, index):
                is_indirect = any(not self._whole.defined.isdisjoint(x.variables()) for x in index)
                return is_indirect or leaps(Load(buffer, index), self.loop.var)
        return False


def _is_about_values(check: Statement, inexact: set[Var]) -> bool:
    return isinstance(check, Check) and check.explicit and check.condition in inexact


class _Stages:
    def __init__(self, graph: _Graph, levels: list[int]) -> None:
        self._graph = graph
        self._members: dict[int, list[int]] = collections.defaultdict(list)
        handed: dict[int, None] = {}
        for at, level in enumerate(levels):
            if at not in graph.repeated:
                self._members[level].append(at)
                handed.update((x, None) for x in graph.sources(at) if levels[x] != level)
        self._length = _LONGEST_STRIP
        while self._length > _SHORTEST_STRIP and self._length * len(handed) > _SCRATCH:
            self._length //= 2
        self._scratch = {at: self._scratch_for(self._var(at)) for at in handed}

    def _var(self, at: int) -> Var:
        statement = self._graph.body[at]
        assert isinstance(statement, Let)
        return statement.var

    def _scratch_for(self, var: Var) -> Buffer:
        return Buffer(var.dtype, (Affine.of(self._length),), hint=var.hint, space="stack")

    def loops(self) -> Block:
        def strip(first: Affine, last: Affine) -> Block:
            stages = [self._stage(level, first, last) for level in sorted(self._members)]
            return [*map(Alloc, self._scratch.values()), *stages]

        strips = in_strips(self._graph.loop, Affine.of(self._length), strip)
        if whole := self._graph.loop.parallel:  # which may rest on more than a stage shows
            for stage in walk(strips):
                if isinstance(stage, For) and not stage.parallel:
                    names = summarise(stage.body).names
                    stage.parallel = Parallel(
                        {x: op for x, op in whole.reductions.items() if x in names}
                    )
        return strips

    def _stage(self, level: int, first: Affine, last: Affine) -> For:
        graph, loop = self._graph, self._graph.loop
        slot = (-first + loop.var,)
        body: Block = []
        present: set[int] = set()

        def fetch(at: int) -> None:
            if at in present:
                return
            present.add(at)
            if at in graph.repeated:
                for source in graph.inputs[at]:
                    fetch(source)
                body.append(graph.body[at])
            else:
                body.append(Let(self._var(at), Load(self._scratch[at], slot)))

        for at in self._members[level]:
            for source in graph.inputs[at]:
                fetch(source)
            body.append(graph.body[at])
            present.add(at)
            if scratch := self._scratch.get(at):
                body.append(Store(scratch, slot, self._var(at)))
        reverse = loop.reverse and level % 2 == 1
        stage = dataclasses.replace(loop, start=first, stop=last, body=body, reverse=reverse)
        return Rewriter(clone=True).loop(stage)
