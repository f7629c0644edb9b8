"""Which loops threads can share, and which statements a kernel can hold."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Container, Iterator

from srcad_codegen.cuda.bounds import Bounds, integer, largest
from srcad_codegen.ir.commands import Routine
from srcad_codegen.ir.dependence import READ, WORLD, Summary, mark_parallel, summarise
from srcad_codegen.ir.expressions import (
    BOOL,
    INT,
    ONE,
    Affine,
    Buffer,
    Expr,
    Index,
    Load,
    Var,
    leaves,
)
from srcad_codegen.ir.rewrite import Rewriter
from srcad_codegen.ir.statements import (
    Alloc,
    Block,
    Command,
    For,
    Handle,
    Let,
    Release,
    Statement,
    blocks,
    walk,
)

_LONGEST_SERIAL = 16  # a constant trip count up to this is not worth sharing out
_ATOMIC_DTYPES = ("int32", "int64", "float32", "float64")


def trips(loop: For) -> Affine:
    return loop.stop - loop.start


def constant_indices(shape: Index) -> list[Index]:
    """Every index of a constant shape."""
    ranges = [range(extent.offset) for extent in shape]
    return [tuple(map(Affine.of, index)) for index in itertools.product(*ranges)]


def remove_statements(block: Block, unwanted: Container[Statement]) -> None:
    block[:] = [statement for statement in block if statement not in unwanted]
    for statement in block:
        for inner in blocks(statement):
            remove_statements(inner, unwanted)


def may_be_long(loop: For) -> bool:
    count = trips(loop).constant
    return count is None or count > _LONGEST_SERIAL


def is_wide(statement: Statement) -> bool:
    return isinstance(statement, For) and bool(statement.parallel) and may_be_long(statement)


def has_wide_loop(block: Block) -> bool:
    return any(is_wide(statement) or isinstance(statement, Routine) for statement in walk(block))


def memory_reductions(loop: For) -> dict[Buffer, str]:
    """What several iterations of a parallel loop combine into, outside registers."""
    assert loop.parallel
    return {buffer: op for buffer, op in loop.parallel.reductions.items() if buffer.space == "heap"}


def can_share(loop: For) -> bool:
    """Whether threads can take a loop's iterations, given atomics for its reductions in memory."""
    if not (is_wide(loop) and loop.parallel):
        return False
    for place in summarise(loop.body).written():
        # Each thread has its own copy of the stack.
        on_stack = isinstance(place, Buffer) and place.space == "stack"
        if on_stack and place not in loop.parallel.reductions:
            return False
    reductions = memory_reductions(loop).items()
    return all(
        buffer.dtype in _ATOMIC_DTYPES or (op == "add" and buffer.dtype.startswith("complex"))
        for buffer, op in reductions
    )


def suits_team(statement: Statement) -> bool:
    """Whether a team's lanes should share this loop, and not some loop inside it."""
    if not (isinstance(statement, For) and can_share(statement)) or temporaries(statement.body):
        return False
    if not (memory_reductions(statement) and has_wide_loop(statement.body)):
        return True
    nest = nest_of(statement)  # if it needs the same atomics anyway, the lanes may share it all
    is_scatter = memory_reductions(nest.loops[-1]) == memory_reductions(statement)
    return is_scatter and not has_wide_loop(nest.body)


def temporaries(block: Block) -> list[Buffer]:
    """The heap buffers that a block allocates."""
    targets = [statement.target for statement in walk(block) if isinstance(statement, Alloc)]
    return [target for target in targets if isinstance(target, Buffer) and target.space == "heap"]


def fits_in_kernel(statement: Statement) -> bool:
    for part in walk([statement]):
        if isinstance(part, Command) and not (isinstance(part, Routine) and part.has_loops):
            return False
        if isinstance(part, Alloc | Release) and isinstance(part.target, Handle):
            return False
    bounds = Bounds([statement])
    return all(bounds.size(buffer.shape) is not None for buffer in temporaries([statement]))


def conflict(first: Summary, second: Summary) -> bool:
    """Whether threads that run the two at once could interfere."""
    for place, use in first.uses.items():
        other = second.uses.get(place)
        if other is None or use.mode == other.mode == READ:
            continue
        private = place is WORLD or (isinstance(place, Buffer) and place.is_cell)
        if use.conflicts(other) or not private:
            return True
    return False


@dataclasses.dataclass
class Nest:
    """Perfectly nested parallel loops, whose iterations are numbered as one range."""

    loops: list[For]
    body: Block

    @property
    def reductions(self) -> dict[Buffer, str]:
        verdicts = [loop.parallel for loop in self.loops if loop.parallel]
        return {buffer: op for verdict in verdicts for buffer, op in verdict.reductions.items()}

    def deeper(self) -> Nest | None:
        """The nest with one more loop, if the body is only that loop after some values."""
        if not self.body:
            return None
        *values, inner = self.body
        if not (isinstance(inner, For) and is_wide(inner)):
            return None
        if not all(isinstance(statement, Let) for statement in values):
            return None
        before = summarise(values)
        varying = before.defined | {loop.var for loop in self.loops}
        if not varying.isdisjoint(inner.start.variables() + inner.stop.variables()):
            return None
        if conflict(before, summarise([inner])):
            return None
        return Nest([*self.loops, inner], [*values, *inner.body])


def nest_of(loop: For) -> Nest:
    """The deepest nest that starts at `loop` and needs no more atomics than `loop` does."""
    nest = Nest([loop], loop.body)
    while (deeper := nest.deeper()) and can_share(deeper.loops[-1]):
        if not memory_reductions(deeper.loops[-1]).keys() <= memory_reductions(loop).keys():
            break
        nest = deeper
    return nest


def team_nests(block: Block) -> Iterator[Nest]:
    """The nests that a team shares when it runs `block`."""
    for statement in block:
        if isinstance(statement, For) and suits_team(statement):
            yield nest_of(statement)
        else:
            for inner in blocks(statement):
                yield from team_nests(inner)


def widest_work(block: Block, bounds: Bounds) -> Expr | None:
    """At least the iterations of the largest parallel nest in `block`; None if that is unknown."""
    works = []
    for statement in block:
        size: Expr | None = ONE
        if isinstance(statement, Routine):
            size = bounds.size(statement.work())
        elif isinstance(statement, For) and is_wide(statement):
            size = bounds.size([trips(statement)])
        elif not blocks(statement):
            continue
        inner = widest_work([part for body in blocks(statement) for part in body], bounds)
        if size is None or inner is None:
            return None
        works.append(integer("multiply", size, inner))
    return largest([ONE, *works])


def hoist_indices(block: Block) -> Block:
    """Moves integer and boolean values out of the statements in which they never change."""
    result: Block = []
    for statement in block:
        if blocks(statement):
            varying = summarise([statement]).defined
            for inner in blocks(statement):
                inner[:] = hoist_indices(inner)
                inner[:] = [part for part in inner if not _hoisted(part, varying, result)]
        result.append(statement)
    return result


def _hoisted(statement: Statement, varying: set[Var | Buffer | Handle], outside: Block) -> bool:
    if not (isinstance(statement, Let) and statement.var.dtype in (INT, BOOL)):
        return False
    if any(isinstance(leaf, Load) or leaf in varying for leaf in leaves(statement.value)):
        return False
    varying.remove(statement.var)
    outside.append(statement)
    return True


class _RoutinesAsLoops(Rewriter):
    def block(self, block: Block) -> Block:
        result: Block = []
        for statement in super().block(block):
            result += statement.as_loops() if isinstance(statement, Routine) else [statement]
        return result


def routines_as_loops(statement: Statement) -> Statement:
    """A copy of a statement that fits in a kernel, with no commands."""
    copy = _RoutinesAsLoops(clone=True).statement(statement)
    mark_parallel([copy])
    return copy
