"""What statements read and write, and which loops have independent iterations."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from srcad_codegen.ir.commands import Invoke, Routine
from srcad_codegen.ir.expressions import (
    Affine,
    AliasSet,
    Apply,
    Buffer,
    Expr,
    Index,
    Load,
    Var,
    View,
    leaves,
)
from srcad_codegen.ir.operations import LIBRARY_CALLS
from srcad_codegen.ir.statements import (
    Access,
    Alloc,
    Block,
    Check,
    Command,
    For,
    Handle,
    If,
    Let,
    Parallel,
    Release,
    Statement,
    Store,
    While,
    blocks,
    walk,
)
from srcad_codegen.ir.tiles import keeps_to_tiles

READ, WRITE = Access.READ.value, Access.WRITE.value

Name = Var | Buffer | Handle
Resource = Buffer | Handle | AliasSet
Key = tuple[int, Affine]

LISTS = AliasSet()  # stands for the contents of every list and table
WORLD = AliasSet()  # written by effects and read by failures, which keeps the two in order


class Use(NamedTuple):
    """All the accesses that some statements make to one resource.

    `mode` is READ, WRITE, or the operation that every access combines with. A key (axis, index)
    says that every access has that index on that axis of `buffer`.
    """

    mode: str
    buffer: Buffer | None = None
    keys: frozenset[Key] = frozenset()

    def conflicts(self, other: Use) -> bool:
        """Whether the order of the two matters, apart from rounding."""
        return self.mode != other.mode or self.mode == WRITE

    def join(self, other: Use) -> Use:
        mode = self.mode if self.mode == other.mode else WRITE
        if self.buffer is not other.buffer:
            return Use(mode)
        return Use(mode, self.buffer, self.keys & other.keys)


def resource(buffer: Buffer) -> Resource:
    return buffer.storage or buffer


class Summary:
    """How some statements look from outside: what they define for themselves is left out."""

    def __init__(self) -> None:
        self.uses: dict[Resource, Use] = {}
        self.names: dict[Name, None] = {}  # those that come from outside, in order of appearance
        self.defined: set[Name] = set()
        self.fails = False
        self.guesses = False
        self.effect = False
        self.commands = False  # other than routines
        self.routines = False
        self.loops = False
        self.library_calls = False
        self.size = 0

    def written(self) -> list[Resource]:
        return [place for place, use in self.uses.items() if use.mode != READ]

    def _use(self, place: Resource, use: Use) -> None:
        earlier = self.uses.get(place)
        self.uses[place] = earlier.join(use) if earlier else use

    def _access(self, buffer: Buffer, keys: Iterable[Key], mode: str) -> None:
        self.names[buffer] = None
        self._use(resource(buffer), Use(mode, buffer, frozenset(keys)))
        if mode != READ and buffer.storage and buffer.storage.external:
            self.effect = True
            self._use(WORLD, Use("effect"))

    def _exprs(self, exprs: Iterable[Expr]) -> None:
        for expr in exprs:
            if type(expr) is Var:
                self.names[expr] = None
            elif type(expr) is Affine:
                for var, _ in expr.terms:
                    self.names[var] = None
            elif type(expr) is Apply:
                self.library_calls |= expr.op in LIBRARY_CALLS
                self._exprs(expr.operands)
            elif type(expr) is Load:
                self._exprs(expr.index)
                self._access(expr.buffer, enumerate(expr.index), READ)

    def _define(self, name: Name) -> None:
        self.defined.add(name)
        if isinstance(name, Buffer):
            self._exprs(name.shape + (name.strides or ()))

    def _add(self, statement: Statement, nested: bool) -> None:
        self.size += 1
        match statement:
            case Let():
                self._exprs([statement.value])
                self.defined.add(statement.var)
            case Store(buffer, index, value, combine):
                self._exprs((*index, value))
                self._access(buffer, enumerate(index), combine or WRITE)
            case For():
                self.loops = True
                self._exprs((statement.start, statement.stop))
                self.defined.update(filter(None, (statement.var, statement.strip_end)))
                if statement.until:
                    self._access(statement.until, (), READ)
            case While(until):
                self.loops = True
                self._access(until, (), READ)
                self._use(WORLD, Use(WRITE))  # it may never end, unless an earlier check fails
            case If(condition):
                self._exprs([condition])
            case Check(condition, _, details, explicit, unordered):
                self.fails = True
                self.guesses |= statement.is_guess
                self._exprs((condition, *details))
                if not unordered:
                    self._use(WORLD, Use(WRITE if explicit and nested else READ))
            case Alloc(target):
                self._define(target)
            case Release(target):
                self.names[target] = None
            case Command():
                self._command(statement)

    def _command(self, command: Command) -> None:
        for position, operand in enumerate(command.operands):
            if isinstance(operand, View):
                self._exprs(operand.shape + operand.origin)
                fixed = [
                    key
                    for key in enumerate(operand.origin)
                    if not any(steps[key[0]] for steps in operand.steps)
                ]
                access = command.access(position)
                if access is not Access.KEEP:
                    self._access(operand.buffer, fixed, access.value)
                elif operand.buffer.storage:
                    self._use(operand.buffer.storage, Use(WRITE))
                    self.names[operand.buffer] = None
                else:
                    self._access(operand.buffer, fixed, READ)
            elif isinstance(operand, Handle):
                self.names[operand] = None
                self._use(operand, Use(READ))
            else:
                self._exprs([operand])
        self.defined.update(filter(None, command.binds))
        for result in command.results:
            if isinstance(result, Handle):
                self.names[result] = None
                self._use(result, Use(WRITE))
            else:
                self._define(result)
        if isinstance(command, Routine):
            self.routines = True
        else:
            self.commands = True
        self.guesses |= isinstance(command, Invoke) and command.guesses
        effects = command.effects
        self.effect |= effects.is_observable
        if effects.lists:
            for place in (*effects.touches, LISTS):
                self._use(place, Use(effects.lists.value))
        if effects.world:
            self.fails = True
            self._use(WORLD, Use(effects.world.value))


def summarise(block: Block) -> Summary:
    summary = Summary()
    for statement in block:
        summary._add(statement, nested=False)
        for inner in blocks(statement):
            for part in walk(inner):
                summary._add(part, nested=True)
    defined = summary.defined
    summary.names = {name: None for name in summary.names if name not in defined}
    summary.uses = {
        place: _without(use, defined) for place, use in summary.uses.items() if place not in defined
    }
    return summary


def _without(use: Use, defined: set[Name]) -> Use:
    """Drops the keys that mean nothing outside."""
    if use.buffer in defined:
        return Use(use.mode)
    keys = [key for key in use.keys if defined.isdisjoint(key[1].variables())]
    return use if len(keys) == len(use.keys) else Use(use.mode, use.buffer, frozenset(keys))


def varying_keys(use: Use, var: Var) -> list[Key]:
    """The keys that give each iteration over `var` a part of the buffer to itself."""
    return sorted((key for key in use.keys if key[1].coefficient(var)), key=lambda key: key[0])


def verdict(loop: For, body: Summary | None = None) -> Parallel | None:
    """Whether the iterations of a loop are independent, given the summary of its body."""
    body = body or summarise(loop.body)
    if loop.until or body.commands or (body.effect and body.fails):
        return None
    reductions = {}
    for place, use in body.uses.items():
        if use.mode == READ or place is WORLD or varying_keys(use, loop.var):
            continue
        may_be_tiled = use.mode == WRITE and body.loops
        if may_be_tiled and use.buffer and keeps_to_tiles(loop, use.buffer, body.defined):
            continue
        if use.mode == WRITE and not body.loops and _keeps_to_its_rows(loop, use, body):
            continue
        if use.mode == WRITE or use.buffer is None:
            return None
        reductions[use.buffer] = use.mode
    return Parallel(reductions)


def _keeps_to_its_rows(loop: For, use: Use, body: Summary) -> bool:
    """As `u[t + 1, i] = u[t, i - 1] + u[t, i + 1]` does, in a loop over `i`."""
    rows = uses_by_row(loop, use.buffer, body) if use.buffer and not body.routines else {}
    return bool(rows) and all(x.mode == READ or varying_keys(x, loop.var) for x in rows.values())


def uses_by_row(loop: For, buffer: Buffer, body: Summary) -> dict[Key, Use]:
    """How a loop with no commands uses each of some fixed rows, if it touches only those."""
    found: list[tuple[Index, str]] = []
    for statement in walk(loop.body):
        if isinstance(statement, Store) and statement.buffer is buffer:
            found.append((statement.index, statement.combine or WRITE))
        if isinstance(statement, Let | Store | If | Check):
            read = statement.value if isinstance(statement, Let | Store) else statement.condition
            loads = (x for x in leaves(read) if isinstance(x, Load) and x.buffer is buffer)
            found += [(load.index, READ) for load in loads]
    changing = {loop.var, *body.defined}
    for axis in range(len(buffer.shape)):
        positions = {index[axis] for index, _ in found}
        is_fixed = all(changing.isdisjoint(at.variables()) for at in positions)
        if is_fixed and len(positions) > 1 and len({at.terms for at in positions}) == 1:
            rows: dict[Key, Use] = {}
            for index, mode in found:
                use = _without(Use(mode, buffer, frozenset(enumerate(index))), body.defined)
                row = axis, index[axis]
                rows[row] = rows[row].join(use) if row in rows else use
            return rows
    return {}


def mark_parallel(block: Block) -> None:
    """Fills in `For.parallel` at every depth."""
    for statement in walk(block):
        if isinstance(statement, For) and not statement.strip_end:
            statement.parallel = verdict(statement)


def escaping(block: Block) -> set[Buffer]:
    """The buffers whose memory may be reached under another name."""
    return {
        operand.buffer
        for statement in walk(block)
        if isinstance(statement, Command) and not isinstance(statement, Routine)
        for operand in statement.operands
        if isinstance(operand, View)
    }
