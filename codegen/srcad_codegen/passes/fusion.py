"""Loop fusion, from the outermost level inwards, and the contraction of arrays that it allows.

Two loops with independent iterations may share one loop if, wherever their accesses conflict,
each iteration touches only its own part of the buffer, and the same part in both. One loop may be
shifted to make that so; guards then keep each body to its own range.
"""

from __future__ import annotations

import collections
import dataclasses
import heapq
from collections.abc import Iterator

from srcad_codegen.ir.dependence import (
    READ,
    WORLD,
    Name,
    Resource,
    Summary,
    Use,
    summarise,
    varying_keys,
    verdict,
)
from srcad_codegen.ir.expressions import (
    INT,
    TRUE,
    Affine,
    Buffer,
    Expr,
    Index,
    Var,
    all_of,
    index_guard,
    nonnegative,
)
from srcad_codegen.ir.rewrite import Relocation, Rewriter
from srcad_codegen.ir.statements import Alloc, Block, Check, For, If, blocks

_MOST_SKEW = 8  # iterations by which the bounds of fused loops may differ
_LARGEST_BODY = 1500  # statements; beyond this the C compiler's time grows faster than the gain
_POSITION = Var(INT)  # stands for the fused loop's variable in keys

# Reasons to merge two loops, best first. Only the first can make an array vanish.
_SHARED_WRITE, _SHARED_READ, _SAME_BOUNDS, _FILL = range(4)


def fuse(block: Block) -> Block:
    if sum(isinstance(statement, For) for statement in block) > 1:
        block = _Graph(block).fused()
    block = _contract(block)
    for statement in block:
        for inner in blocks(statement):
            inner[:] = fuse(inner)
    return block


@dataclasses.dataclass
class _Group:
    """Loops that will share one loop, each with what is added to its variable."""

    members: list[tuple[int, int]]  # position in the block, shift
    start: Affine
    stop: Affine
    uses: dict[Resource, Use]
    size: int
    flat: bool  # has no inner loop
    scalar_only: bool  # checks or scatters, so it cannot be vectorised
    library_calls: bool

    @staticmethod
    def of(position: int, loop: For) -> _Group | None:
        body = summarise(loop.body)
        parallel = verdict(loop, body)
        if not parallel:
            return None
        rename = {loop.var: _POSITION}
        uses = {
            place: Use(
                use.mode,
                use.buffer,
                frozenset(
                    (a, index.substitute(rename)) for a, index in varying_keys(use, loop.var)
                ),
            )
            for place, use in body.uses.items()
        }
        scatters = any(not body.uses[b.storage or b].keys and b.shape for b in parallel.reductions)
        return _Group(
            [(position, 0)],
            loop.start,
            loop.stop,
            uses,
            body.size,
            not (body.loops or body.routines),
            body.fails or scatters,
            body.library_calls,
        )

    @property
    def is_fill(self) -> bool:
        """Whether it reads nothing and writes one buffer."""
        return len(self.uses) == 1 and all(use.mode == "write" for use in self.uses.values())

    def merged(self, other: _Group) -> _Group | None:
        shift = self._shift_for(other)
        if shift is None or self.size + other.size > _LARGEST_BODY:
            return None
        early = (other.start + shift - self.start).constant
        late = (other.stop + shift - self.stop).constant
        if early is None or late is None or max(abs(early), abs(late)) > _MOST_SKEW:
            return None
        if self.flat and other.flat and (self._slows(other) or other._slows(self)):
            return None
        uses = dict(self.uses)
        for place, use in other.uses.items():
            if shift:
                keys = ((a, index - index.coefficient(_POSITION) * shift) for a, index in use.keys)
                use = Use(use.mode, use.buffer, frozenset(keys))
            uses[place] = uses[place].join(use) if place in uses else use
        return _Group(
            self.members + [(position, own + shift) for position, own in other.members],
            self.start + min(early, 0),
            self.stop + max(late, 0),
            uses,
            self.size + other.size,
            self.flat and other.flat,
            self.scalar_only or other.scalar_only,
            self.library_calls or other.library_calls,
        )

    def _slows(self, other: _Group) -> bool:
        return self.scalar_only and other.library_calls and not other.scalar_only

    def _shift_for(self, other: _Group) -> int | None:
        """A shift of `other` that lines up all conflicting accesses."""
        allowed: set[int] | None = None
        for place, theirs in other.uses.items():
            ours = self.uses.get(place)
            if ours is None or (ours.mode == theirs.mode == READ):
                continue
            if place is WORLD and not ours.conflicts(theirs):
                continue
            if ours.buffer is not theirs.buffer:
                return None
            if not ours.conflicts(theirs) and not (ours.keys and theirs.keys):
                continue  # already a reduction, which needs no lining up
            shifts = set(_shifts(ours, theirs))
            allowed = shifts if allowed is None else allowed & shifts
        if allowed is None:
            return (self.start - other.start).constant
        return min(allowed, key=abs, default=None)


def _shifts(ours: Use, theirs: Use) -> Iterator[int]:
    for axis, index in ours.keys:
        for other_axis, other in theirs.keys:
            if axis == other_axis and index.terms == other.terms:
                shift, rest = divmod(other.offset - index.offset, index.coefficient(_POSITION))
                if not rest:
                    yield shift


def _bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


class _Graph:
    """The dependences within a block. Sets of statements are bit masks of their positions."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.summaries = [summarise([statement]) for statement in block]
        self.before = predecessors(block, self.summaries)
        self.groups = {
            position: group
            for position, statement in enumerate(block)
            if isinstance(statement, For) and (group := _Group.of(position, statement))
        }
        self.fusable = self.heads = sum(1 << position for position in self.groups)
        self.attempts: set[frozenset[tuple[int, int]]] = set()
        self.leader = list(range(len(block)))
        self.ancestors = [0] * len(block)
        self.descendants = [0] * len(block)
        for position, earlier in enumerate(self.before):
            for other in earlier:
                self.ancestors[position] |= self.ancestors[other] | 1 << other
        for position in reversed(range(len(block))):
            for other in self.before[position]:
                self.descendants[other] |= self.descendants[position] | 1 << position

    def fused(self) -> Block:
        pairs = self._candidates()
        for _ in range(2):  # a merge can clear the way for one that was tried before it
            for first, second in pairs:
                self._merge(self.leader[first], self.leader[second])
        return self._schedule()

    def _candidates(self) -> list[tuple[int, int]]:
        """Pairs of loops, those that share the largest arrays first.

        Fills come last, because an early merge would stop their loop from reducing into them.
        """
        ranked: list[tuple[int, int, int, int]] = []
        recent: dict[object, list[int]] = collections.defaultdict(list)
        for position, group in self.groups.items():
            for place, use in group.uses.items():
                if use.buffer is None:
                    continue
                rank = sum(bool(extent.terms) for extent in use.buffer.shape)
                # The first user, likely its producer, and the latest few: all pairs are too many.
                for other in recent[place][:1] + recent[place][1:][-3:]:
                    theirs = self.groups[other].uses[place]
                    if self.groups[other].is_fill:
                        if other == recent[place][-1]:
                            ranked.append((_FILL, 0, position, other))
                    elif use.mode == theirs.mode == READ:
                        ranked.append((_SHARED_READ, -rank, position, other))
                    else:
                        # Sums into one array go first: together they are a stencil in gather form.
                        gathers = not use.conflicts(theirs) and use.keys != theirs.keys
                        saving = 2 * rank + 1 if gathers else 2 * rank
                        ranked.append((_SHARED_WRITE, -saving, position, other))
                recent[place].append(position)
            if not group.is_fill:
                bounds = group.start, group.stop
                ranked += [(_SAME_BOUNDS, 0, position, other) for other in recent[bounds][-1:]]
                recent[bounds].append(position)
        return list(dict.fromkeys((other, position) for *_, position, other in sorted(ranked)))

    def _merge(self, first: int, second: int) -> None:
        """Fuses two groups and all that lie between them, if it can."""
        if first == second or self.groups[first].size + self.groups[second].size > _LARGEST_BODY:
            return
        between = self.descendants[first] & self.ancestors[second]
        between |= self.descendants[second] & self.ancestors[first]
        if between & ~self.fusable:
            return
        leaders, size = {first, second}, 0
        for leader in _bits(between & self.heads):
            leaders.add(leader)
            size += self.groups[leader].size
            if size > _LARGEST_BODY:
                return
        attempt = frozenset((leader, len(self.groups[leader].members)) for leader in leaders)
        if attempt in self.attempts:
            return
        self.attempts.add(attempt)
        ordered = sorted(leaders, key=lambda leader: (self.ancestors[leader].bit_count(), leader))
        group: _Group | None = self.groups[ordered[0]]
        for leader in ordered[1:]:
            group = group and group.merged(self.groups[leader])
        if not group:
            return

        inside = sum(1 << position for position, _ in group.members)
        ancestors = descendants = 0
        for leader in leaders:
            ancestors |= self.ancestors[leader] & ~inside
            descendants |= self.descendants[leader] & ~inside
            del self.groups[leader]
        head = min(leaders)
        self.heads = self.heads & ~inside | 1 << head
        self.groups[head] = group
        for position, _ in group.members:
            self.leader[position] = head
        self.ancestors[head], self.descendants[head] = ancestors, descendants
        # Only paths between loops are ever asked for.
        for leader in self.groups:
            if ancestors >> leader & 1:
                self.descendants[leader] |= inside | descendants
            elif descendants >> leader & 1:
                self.ancestors[leader] |= inside | ancestors

    def _schedule(self) -> Block:
        """The statements in an order that is as near to the original as dependences allow."""
        waiting: dict[int, set[int]] = {leader: set() for leader in self.leader}
        followers: dict[int, set[int]] = {leader: set() for leader in self.leader}
        for position, earlier in enumerate(self.before):
            leader = self.leader[position]
            for other in {self.leader[other] for other in earlier} - {leader}:
                waiting[leader].add(other)
                followers[other].add(leader)
        ready = sorted(leader for leader, needs in waiting.items() if not needs)
        result: Block = []
        while ready:
            leader = heapq.heappop(ready)
            group = self.groups.get(leader)
            alone = group is None or len(group.members) == 1
            result.append(self._loop(group) if group and not alone else self.block[leader])
            for follower in followers[leader]:
                waiting[follower].remove(leader)
                if not waiting[follower]:
                    heapq.heappush(ready, follower)
        assert len(result) == len(waiting), "fusion made a cycle"
        return result

    def _loop(self, group: _Group) -> For:
        var = Var(INT, "i")
        here = Affine.of(var)
        body: Block = []
        for position, shift in sorted(group.members):
            loop = self.block[position]
            assert isinstance(loop, For)
            start, stop = loop.start + shift, loop.stop + shift
            guard = all_of(
                [
                    TRUE if start == group.start else nonnegative(here - start),
                    TRUE if stop == group.stop else nonnegative(stop - here - 1),
                ]
            )
            body += _guarded(guard, Rewriter({loop.var: here - shift}).block(loop.body))
        return For(var, group.start, group.stop, body)


def _guarded(guard: Expr, body: Block) -> Block:
    """Sinks the guard into a perfect nest, so that the inner loops can still fuse."""
    if guard == TRUE:
        return body
    match body:
        case [For(until=None) as loop]:
            return [dataclasses.replace(loop, body=_guarded(guard, loop.body))]
        case [If(condition, inner, [])] if index_guard(condition):
            return [If(all_of([guard, condition]), inner)]
    return [If(guard, body)]


def predecessors(block: Block, summaries: list[Summary]) -> list[set[int]]:
    """For each statement, earlier ones that it must follow, up to transitivity."""
    before: list[set[int]] = []
    definers: dict[Name, int] = {}
    # Accesses to a resource come in runs that commute. Each follows the whole run before its own.
    runs: dict[Resource, tuple[list[int], list[int], Use]] = {}
    last_check: list[int] = []  # whatever follows a check may rely on it
    last_guess: list[int] = []  # one inside a statement, on which the extents of its results rest
    for position, (statement, summary) in enumerate(zip(block, summaries)):
        earlier = {definers[name] for name in summary.names if name in definers}
        earlier.update(last_check, last_guess if summary.fails else ())
        for place, use in summary.uses.items():
            previous, current, kind = runs.get(place, ([], [], use))
            if use.conflicts(kind):
                previous, current = current, []
            earlier.update(previous)
            current.append(position)
            runs[place] = previous, current, use
        if not blocks(statement):
            definers.update(dict.fromkeys(summary.defined, position))
        if isinstance(statement, Check):
            last_check = [position]
        elif summary.guesses:
            last_guess = [position]
        before.append(earlier)
    return before


def _contract(block: Block) -> Block:
    """Moves a buffer into the only loop that uses it, if each iteration keeps to its own part."""
    local = {
        statement.target
        for statement in block
        if isinstance(statement, Alloc) and isinstance(statement.target, Buffer)
        if statement.target.shape and not statement.target.storage
    }
    if not local or not any(isinstance(statement, For) for statement in block):
        return block
    summaries = [
        summarise(statement.body if isinstance(statement, For) else [statement])
        for statement in block
    ]
    users = collections.Counter(name for summary in summaries for name in summary.names)
    moved: set[object] = set()
    for statement, body in zip(block, summaries):
        if not isinstance(statement, For) or body.commands:
            continue
        relocations: dict[Buffer, Relocation] = {}
        allocations: Block = []
        for place, use in body.uses.items():
            if place in local and users[place] == 1 and (keys := varying_keys(use, statement.var)):
                assert isinstance(place, Buffer)
                smaller, relocations[place] = _without_axis(place, keys[0][0])
                allocations.append(Alloc(smaller))
        if relocations:
            moved.update(relocations)
            statement.body = allocations + Rewriter(relocations=relocations).block(statement.body)
    return [s for s in block if not (isinstance(s, Alloc) and s.target in moved)]


def _without_axis(buffer: Buffer, axis: int) -> tuple[Buffer, Relocation]:
    def drop(index: Index) -> Index:
        return index[:axis] + index[axis + 1 :]

    smaller = dataclasses.replace(buffer, shape=drop(buffer.shape))
    return smaller, lambda index: (smaller, drop(index))
