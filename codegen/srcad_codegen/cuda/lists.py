"""Lets a scalar loop that uses lists of numbers run inside a kernel.

Around such a loop the host opens each list as an array with room for what the loop can append,
and closes it again at its new length. A loop that may run for any time goes in stretches.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Hashable

from srcad_codegen.cuda.appends import counted_first
from srcad_codegen.cuda.bounds import Bounds, integer
from srcad_codegen.cuda.commands import ListClose, ListOpen
from srcad_codegen.cuda.interleaving import interleaved
from srcad_codegen.cuda.nests import fits_in_kernel, has_wide_loop, trips
from srcad_codegen.ir.commands import (
    ListAppend,
    ListGet,
    ListLength,
    ListResize,
    ListSet,
    NewList,
    NewTable,
    Shadow,
    list_of,
)
from srcad_codegen.ir.dependence import mark_parallel
from srcad_codegen.ir.expressions import (
    BOOL,
    FALSE,
    INT,
    ONE,
    ZERO,
    Affine,
    Apply,
    Buffer,
    Expr,
    Load,
    Var,
    View,
    cell,
    nonnegative,
)
from srcad_codegen.ir.rewrite import Rewriter
from srcad_codegen.ir.statements import (
    Alloc,
    Block,
    Command,
    For,
    Handle,
    If,
    Let,
    ListType,
    Operand,
    ScalarType,
    Statement,
    Store,
    While,
    blocks,
    walk,
)

_FIRST_STRETCH = 256  # iterations; each further stretch is twice as long
_RESIZING = ListAppend | ListResize
_OPERATIONS = ListGet | ListSet | ListLength | _RESIZING


def lists_as_arrays(block: Block) -> Block:
    return _Lists(block).convert(block)


class _Lists:
    def __init__(self, block: Block) -> None:
        self.program = block
        self.makers: dict[Handle, list[Command]] = collections.defaultdict(list)
        self.lengths: dict[Var, Handle] = {}
        for command in _commands(block):
            for result in command.results:
                if isinstance(result, Handle):
                    self.makers[result].append(command)
                elif isinstance(command, ListLength) and isinstance(result, Var):
                    self.lengths[result] = list_of(command)

    def convert(self, block: Block) -> Block:
        result: Block = []
        for statement in block:
            if isinstance(statement, For | While) and self.is_suitable(statement):
                shadows, loop = self.without_shadows(statement)
                if converted := _converted(loop, self.program):
                    result += shadows + converted
                    continue
            for inner in blocks(statement):
                inner[:] = self.convert(inner)
            result.append(statement)
        return result

    def identity(self, items: Operand) -> Hashable:
        """Equal for handles to one list, different for others, and None if that is not known."""
        match self.makers[items] if isinstance(items, Handle) else []:
            case [NewList() | NewTable()]:
                return items
            case [Shadow(operands=operands)] if all(map(self.identity, operands)):
                return tuple(map(self.identity, operands))
        return None

    def is_suitable(self, loop: For | While) -> bool:
        commands = _commands([loop])
        if not commands or has_wide_loop(loop.body):
            return False
        resized = {self.identity(list_of(c)) for c in commands if isinstance(c, _RESIZING)}
        # A shadow is made ahead of the loop, so its length must not depend on the loop.
        originals = {self.identity(c.operands[1]) for c in commands if isinstance(c, Shadow)}
        if originals and (None in originals | resized or originals & resized):
            return False
        uses = [command for command in commands if not isinstance(command, Shadow)]
        for command in uses:
            if not isinstance(command, _OPERATIONS) or not number_dtype(list_of(command)):
                return False
            if isinstance(command, ListResize) and not self.is_pop(command):
                return False

        def may_be_confused(first: Handle, second: Handle) -> bool:
            is_known = self.identity(first) and self.identity(second)
            return not is_known and number_dtype(first) == number_dtype(second)

        used = set(map(list_of, uses))
        changed = {list_of(command) for command in uses if not command.results}
        return not any(may_be_confused(one, other) for one in changed for other in used - {one})

    def is_pop(self, command: Command) -> bool:
        length = command.operands[1]
        if not (isinstance(length, Affine) and len(length.terms) == 1):
            return False
        var = length.variables()[0]
        return length == Affine.of(var) - 1 and self.lengths.get(var) is list_of(command)

    def without_shadows(self, loop: For | While) -> tuple[Block, For | While]:
        """What fetches the shadows, and a copy of the loop with one handle for each list."""
        ahead: Block = []
        for command in _commands(loop.body):
            if isinstance(command, Shadow) and isinstance(command.results[0], Handle):
                ahead += [Alloc(command.results[0]), command]
        rewriter = Rewriter()
        first: dict[Hashable, Handle] = {}
        for items in map(list_of, _commands(loop.body)):
            rewriter.handles[items] = first.setdefault(self.identity(items) or items, items)
        copy = rewriter.statement(loop)
        for statement in walk([copy]):
            for inner in blocks(statement):
                inner[:] = itertools.filterfalse(_fetches_shadow, inner)
        assert isinstance(copy, For | While)
        return ahead, copy


def _fetches_shadow(statement: Statement) -> bool:
    if isinstance(statement, Alloc):
        return isinstance(statement.target, Handle)
    return isinstance(statement, Shadow)


def _commands(block: Block) -> list[Command]:
    return [statement for statement in walk(block) if isinstance(statement, Command)]


def number_dtype(items: Handle) -> str | None:
    """The dtype of the items, if this is a list of numbers."""
    element = items.type.element if isinstance(items.type, ListType) else None
    return element.dtype if isinstance(element, ScalarType) else None


def _converted(loop: For | While, program: Block) -> Block | None:
    commands = _commands(loop.body)
    appends = [command for command in commands if isinstance(command, ListAppend)]
    if isinstance(loop, For) and not all(append in loop.body for append in appends):
        dtypes = {
            items: dtype for items in map(list_of, commands) if (dtype := number_dtype(items))
        }
        if counted := interleaved(loop, dtypes, program) or counted_first(loop, dtypes):
            return counted
    if not (appends and loop.until):
        return _opened(loop)

    # Each stretch starts at `position` and is as long as all those before it, and a bit.
    position, done = cell(INT, "position"), cell(BOOL, "done")
    first, last = Var(INT, "first"), Var(INT, "last")
    start = loop.start if isinstance(loop, For) else ZERO
    end: Expr = Affine.of(first) * 2 - start + _FIRST_STRETCH
    idle: Expr = Load(loop.until)
    finished: Expr = Load(loop.until)
    if isinstance(loop, For):
        end = integer("minimum", end, loop.stop)
        idle = nonnegative(loop.start - loop.stop)
        finished = Apply("logical_or", (finished, nonnegative(Affine.of(last) - loop.stop)), BOOL)
    var = loop.var if isinstance(loop, For) else Var(INT, "step")
    stretch = _opened(For(var, Affine.of(first), Affine.of(last), loop.body, until=loop.until))
    if stretch is None:
        return None
    body: Block = [Let(first, Load(position)), Let(last, end), *stretch]
    body += [Store(position, (), Affine.of(last)), Store(done, (), finished)]
    before: Block = [Alloc(position), Store(position, (), start), Alloc(done)]
    if isinstance(loop, For):
        return [*before, Store(done, (), idle), While(done, body)]
    # The first stretch need not wait to learn whether the loop runs at all.
    at = next(k for k, part in enumerate(body) if isinstance(part, For))
    body[at] = If(idle, [], [body[at]])
    return [*before, Store(done, (), FALSE), While(done, body)]


class _OpenList:
    """A list while a loop runs. Its length follows from the loop's variable, or is in a cell."""

    def __init__(self, items: Handle, loop: For | While) -> None:
        self.items = items
        self.capacity, self.first_length = Var(INT, "capacity"), Var(INT, "length")
        dtype = number_dtype(items)
        assert dtype
        self.buffer = Buffer(dtype, (Affine.of(self.capacity),), hint=items.hint)
        self.length = Affine.of(self.first_length)
        self.cell: Buffer | None = None
        changes = [
            c for c in _commands(loop.body) if isinstance(c, _RESIZING) and list_of(c) is items
        ]
        self.growth = sum(1 if isinstance(change, ListAppend) else -1 for change in changes)
        counted = isinstance(loop, For) and not loop.until
        if changes and not (counted and all(change in loop.body for change in changes)):
            self.cell = cell(INT, "length")
        elif changes:
            assert isinstance(loop, For)
            done = loop.stop - loop.var - 1 if loop.reverse else Affine.of(loop.var) - loop.start
            self.length += done * self.growth

    def statements_for(self, command: Command) -> Block:
        operands = [
            operand for operand in command.operands if not isinstance(operand, View | Handle)
        ]
        result = next((result for result in command.results if isinstance(result, Var)), None)
        before: Block = []
        if self.cell:
            before.append(Let(now := Var(INT, "length"), Load(self.cell)))
            self.length = Affine.of(now)
        if result and isinstance(command, ListLength):
            return [*before, Let(result, self.length)]
        if result:
            return [Let(result, Load(self.buffer, (Affine.of(operands[0]),)))]
        if isinstance(command, ListSet):
            return [Store(self.buffer, (Affine.of(operands[0]),), operands[1])]
        if isinstance(command, ListAppend):
            before.append(Store(self.buffer, (self.length,), operands[0]))
        self.length += 1 if isinstance(command, ListAppend) else -1
        return [*before, Store(self.cell, (), self.length)] if self.cell else before

    def opening(self, room: Expr) -> Block:
        statements: Block = [
            ListLength((self.first_length,), (self.items,)),
            ListOpen((self.buffer,), (self.items, room), (self.capacity, None)),
        ]
        if self.cell:
            statements += [Alloc(self.cell), Store(self.cell, (), Affine.of(self.first_length))]
        return statements

    def closing(self, loop: For | While) -> Command:
        length: Expr = Affine.of(self.first_length)
        if self.cell:
            length = Load(self.cell)
        elif isinstance(loop, For):
            steps = integer("maximum", trips(loop), ZERO)
            length = integer("add", length, integer("multiply", steps, Affine((), self.growth)))
        return ListClose(operands=(self.items, length))


def _most_appends(block: Block, items: Handle, bounds: Bounds) -> Expr | None:
    total: Expr = ZERO
    for statement in block:
        count: Expr | None = ZERO
        if isinstance(statement, Command):
            count = (
                ONE if isinstance(statement, ListAppend) and list_of(statement) is items else ZERO
            )
        elif blocks(statement):
            inside = [part for inner in blocks(statement) for part in inner]
            count = _most_appends(inside, items, bounds)
        if count not in (None, ZERO) and isinstance(statement, For | While):
            repeats = bounds.size([trips(statement)]) if isinstance(statement, For) else None
            count = count and repeats and integer("multiply", count, repeats)
        if count is None:
            return None
        total = integer("add", total, count)
    return total


def _opened(loop: For | While) -> Block | None:
    lists = {items: _OpenList(items, loop) for items in map(list_of, _commands(loop.body))}

    def rewritten(statement: Statement) -> Block:
        if isinstance(statement, Command):
            return lists[list_of(statement)].statements_for(statement)
        if isinstance(statement, If):
            return [If(statement.condition, each(statement.body), each(statement.otherwise))]
        if isinstance(statement, For | While):
            return [dataclasses.replace(statement, body=each(statement.body))]
        return [statement]

    def each(block: Block) -> Block:
        return [part for statement in block for part in rewritten(statement)]

    (kernel_loop,) = rewritten(loop)
    bounds = Bounds([kernel_loop])
    rooms = [_most_appends([loop], items, bounds) for items in lists]
    if None in rooms or not fits_in_kernel(kernel_loop):
        return None
    mark_parallel([kernel_loop])
    opening = [
        part for items, room in zip(lists.values(), rooms) for part in items.opening(room or ZERO)
    ]
    closing = [items.closing(loop) for items in lists.values()]
    return [*opening, kernel_loop, *closing]
