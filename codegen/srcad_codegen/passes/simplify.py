"""Value numbering, constant folding, store forwarding and dead code removal."""

from __future__ import annotations

import collections
import dataclasses

from srcad_codegen.ir.dependence import READ, WORLD, Name, Resource, resource, summarise
from srcad_codegen.ir.expressions import (
    FALSE,
    INT,
    TRUE,
    Affine,
    Apply,
    Buffer,
    Const,
    Expr,
    Index,
    Load,
    Var,
    compared_with_zero,
    conjuncts,
    leaves,
)
from srcad_codegen.ir.operations import fold, identity
from srcad_codegen.ir.rewrite import Rewriter
from srcad_codegen.ir.statements import (
    Alloc,
    Block,
    Check,
    Command,
    For,
    If,
    Let,
    Statement,
    Store,
    While,
    blocks,
    walk,
)

_REMEMBERED = 80  # elements of one array whose values are tracked, which keeps this pass linear
_LONGEST_UNROLLED = 4
_MOST_TAPS = 9  # of a filter, which fusion then applies in one pass
_HEAVIEST_UNROLLED = 600
_HEAVIEST_FILTER = 1200
_LOOP_WEIGHT = 15

Element = tuple[Buffer, Index]


def simplify(block: Block, closed: bool = True) -> Block:
    """A block that is not `closed` is part of a program, whose rest may read what it stores."""
    block = _Simplifier().block(block)
    return remove_dead_code(block, [] if closed else list(summarise(block).names))


def solve(difference: Affine) -> tuple[Var, Affine] | None:
    """What `difference == 0` says about its newest variable."""
    var, factor = difference.terms[-1]
    if abs(factor) != 1:
        return None
    return var, Affine.of(var) - difference * factor


def _disjoint(first: Element, second: Element) -> bool:
    return first[0] is second[0] and any(
        a.terms == b.terms and a.offset != b.offset for a, b in zip(first[1], second[1])
    )


class _Simplifier(Rewriter):
    """Leaves at most one operation in each `Let`, and none in a `Store`."""

    def __init__(self) -> None:
        super().__init__()
        self.known: dict[Expr, Expr] = {}
        self.equalities: dict[Var, Expr] = {}
        self.memory: dict[Resource, dict[Element, Expr]] = {}  # the inner dicts are never changed
        self.unread: dict[Resource, dict[Element, Store]] = {}
        self.dropped: set[Statement] = set()
        self.output: Block = []

    def affine(self, value: Affine) -> Affine:
        if not value.terms:
            return value
        value = value.substitute(self.values)
        while (simpler := value.substitute(self.equalities)) is not value:
            value = simpler
        return value

    def expr(self, expr: Expr) -> Expr:
        if isinstance(expr, Apply):
            # Not looked up by value: a check must never rest on the condition of a user's branch,
            # because cheap branches may later be run unconditionally.
            expr = fold(Apply(expr.op, tuple(map(self.expr, expr.operands)), expr.dtype))
            return TRUE if self.known.get(expr) == TRUE else expr
        return self.atom(expr) if isinstance(expr, Load) else super().expr(expr)

    def atom(self, expr: Expr, var: Var | None = None) -> Expr:
        """A variable or constant with the value of `expr`."""
        if not isinstance(expr, Load):
            return self.bind(self.expr(expr), var)
        element = self.access(expr.buffer, expr.index)
        place = resource(element[0])
        value = self.memory.get(place, {}).get(element)
        if value is not None:
            return value
        unread = self.unread.get(place, {})
        earlier = unread.get(element)
        self.unread[place] = {at: store for at, store in unread.items() if _disjoint(at, element)}
        if earlier and earlier.combine:  # the sum is made here, and need not be read back
            self.dropped.add(earlier)
            value = self.combine(earlier.combine, self.let(Load(*element), None), earlier.value)
            self.write(element, value, None)
            return value
        value = self.let(Load(*element), var)
        self.remember(place, self.memory.get(place, {}), element, value)
        return value

    def bind(self, value: Expr, var: Var | None = None) -> Expr:
        if not isinstance(value, Apply):
            return value
        if value not in self.known:
            self.known[value] = self.let(value, var)
        return self.known[value]

    def let(self, value: Expr, var: Var | None) -> Expr:
        var = var or Var(value.dtype)
        self.output.append(Let(var, value))
        return Affine.of(var) if var.dtype == INT else var

    def remember(
        self, place: Resource, others: dict[Element, Expr], element: Element, value: Expr
    ) -> None:
        self.memory[place] = {**(others if len(others) < _REMEMBERED else {}), element: value}

    def block(self, block: Block, assuming: Expr = TRUE) -> Block:
        outer = self.known, self.equalities, self.memory, self.unread, self.output
        self.known, self.equalities = dict(self.known), dict(self.equalities)
        self.memory, self.unread, self.output = dict(self.memory), {}, []
        self.assume(assuming)
        for statement in _raise_checks(block):
            self.add(statement)
        result = [statement for statement in self.output if statement not in self.dropped]
        self.known, self.equalities, self.memory, self.unread, self.output = outer
        return result

    def assume(self, condition: Expr) -> None:
        for part in conjuncts(condition):
            self.known[part] = TRUE

    def add(self, statement: Statement) -> None:
        match statement:
            case Let(var, value):
                value = self.atom(value, var)
                if value is not var and not (var.dtype == INT and value == Affine.of(var)):
                    self.values[var] = value
            case Store():
                self.store(statement)
            case Check():
                self.check(statement)
            case If():
                self.branch(statement)
            case For() if (positions := self.unrolled(statement)) is not None:
                for position in positions:
                    copier = Rewriter({statement.var: position}, clone=True)
                    for inner in copier.block(statement.body):
                        self.add(inner)
            case For() | While():
                self.forget(statement)
                self.output.append(self.statement(statement))
            case _:
                rewritten = self.statement(statement)
                self.forget(statement)
                self.output.append(rewritten)

    def unrolled(self, loop: For) -> list[Affine] | None:
        """The values of a loop's variable, if the loop is short enough to write out."""
        start, count = self.affine(loop.start), self.affine(loop.stop - loop.start).constant
        if count is None or loop.strip_end:
            return None
        is_filter = 1 < count <= _MOST_TAPS and _shifts_rows(loop)
        is_short = (is_filter or count <= _LONGEST_UNROLLED) and not loop.until
        heaviest = _HEAVIEST_FILTER if is_filter else _HEAVIEST_UNROLLED
        if count > 1 and not (is_short and count * _weight(loop.body) <= heaviest):
            return None
        return [start + step for step in range(count)][:: -1 if loop.reverse else 1]

    def forget(self, statement: Statement) -> None:
        """Accounts for the accesses of a statement that has not been rewritten yet."""
        for place, use in summarise([statement]).uses.items():
            place = self.buffer(place) if isinstance(place, Buffer) else place
            self.unread.pop(place, None)
            if use.mode != READ:
                self.memory.pop(place, None)

    def branch(self, branch: If) -> None:
        condition = self.expr(branch.condition)
        if self.known.get(condition) == TRUE:
            condition = TRUE
        if condition in (TRUE, FALSE):
            for statement in branch.body if condition == TRUE else branch.otherwise:
                self.add(statement)
            return
        body, otherwise = self.block(branch.body, condition), self.block(branch.otherwise)
        self.forget(branch)
        self.output.append(If(condition, body, otherwise))

    def check(self, check: Check) -> None:
        condition = self.expr(check.condition)
        if TRUE in (condition, self.known.get(condition)):
            return
        details = tuple(map(self.expr, check.details))
        self.output.append(dataclasses.replace(check, condition=condition, details=details))
        self.assume(condition)
        difference = compared_with_zero(condition, "equal")
        if difference and difference.terms and (solution := solve(difference)):
            self.equalities[solution[0]] = solution[1]

    def store(self, store: Store) -> None:
        value = self.atom(store.value)
        self.write(self.access(store.buffer, store.index), value, store.combine)

    def write(self, element: Element, value: Expr, combine: str | None) -> None:
        buffer, index = element
        place = resource(buffer)
        contents, unread = self.memory.get(place, {}), self.unread.get(place, {})
        earlier = unread.get(element)
        if combine and element in contents:
            value, combine = self.combine(combine, contents[element], value), None
        elif combine and earlier and earlier.combine == combine != "multiply":  # it might overflow
            value = self.combine(combine, earlier.value, value)
        elif combine:
            earlier = None
        if not combine and contents.get(element) == value:
            return
        if earlier:
            self.dropped.add(earlier)
        result = Store(buffer, index, value, combine)
        self.output.append(result)

        contents = {other: old for other, old in contents.items() if _disjoint(other, element)}
        self.memory[place] = contents
        if not combine:
            self.remember(place, contents, element, value)
        if not (buffer.storage and buffer.storage.external):
            self.unread[place] = {
                other: pending
                for other, pending in list(unread.items())[-_REMEMBERED:]
                if _disjoint(other, element) or (combine and pending.combine == combine)
            } | {element: result}

    def combine(self, op: str, old: Expr, new: Expr) -> Expr:
        if old == identity(op, old.dtype) and not (isinstance(old, Const) and old.is_signed):
            return new
        return self.bind(fold(Apply(op, (old, new), old.dtype)))


def _shifts_rows(loop: For) -> bool:
    """Whether each turn sweeps an array along its rows, from one entry further on."""
    sweeps = {s.var for s in walk(loop.body) if isinstance(s, For) and (s.stop - s.start).terms}
    loads = (s.value for s in walk(loop.body) if isinstance(s, Let) and isinstance(s.value, Load))
    columns = [load.index[-1] for load in loads if load.index]
    return any(at.coefficient(loop.var) and not sweeps.isdisjoint(at.variables()) for at in columns)


def _weight(block: Block) -> int:
    """Roughly what a block costs to compile, once its own short loops are written out."""
    total = 0
    for statement in block:
        inner = sum(map(_weight, blocks(statement)))
        if isinstance(statement, For):
            count = (statement.stop - statement.start).constant
            is_short = count is not None and count <= _LONGEST_UNROLLED
            inner = inner * (count or 0) if is_short else inner + _LOOP_WEIGHT
        total += inner + (_HEAVIEST_UNROLLED if isinstance(statement, Command | While) else 1)
    return total


def _raise_checks(block: Block) -> Block:
    """Moves checks of equal extents up, so that the loops before them share their bounds too."""
    equalities = {
        statement
        for statement in block
        if isinstance(statement, Check) and compared_with_zero(statement.condition, "equal")
    }
    if not equalities:
        return block
    slots: list[Block] = [[]]
    floor = 0
    defined_at: dict[Name, int] = {}
    for statement in block:
        summary = summarise([statement])
        movable = statement in equalities or _is_index_check(statement)
        if movable and summary.uses.keys() <= {WORLD}:
            floor = max([floor, *(defined_at.get(name, 0) for name in summary.names)])
            slots[floor].append(statement)
            continue
        slots.append([statement])
        defined_at.update(dict.fromkeys(summary.defined, len(slots) - 1))
        world = summary.uses.get(WORLD)
        if isinstance(statement, Check) or summary.guesses or (world and world.mode != READ):
            floor = len(slots) - 1
    return [statement for slot in slots for statement in slot]


def _is_index_check(statement: Statement) -> bool:
    return isinstance(statement, Check) and all(
        compared_with_zero(part) for part in conjuncts(statement.condition)
    )


def remove_dead_code(block: Block, needed: list[Name]) -> Block:
    """Keeps what a check, a command, a store to shared memory or a needed name depends on."""
    providers: dict[Name, Block] = collections.defaultdict(list)
    parents: dict[Statement, Statement] = {}
    pending: Block = []
    for statement in walk(block):
        for inner in blocks(statement):
            parents.update(dict.fromkeys(inner, statement))
        match statement:
            case Let(name) | Alloc(name):
                providers[name].append(statement)
            case Store(buffer) if not buffer.storage:
                providers[buffer].append(statement)
            case Store() | Check() | Command() | While():
                pending.append(statement)

    pending += [statement for name in needed for statement in providers.pop(name, ())]
    live: set[Statement] = set()
    while pending:
        statement = pending.pop()
        if statement not in live:
            live.add(statement)
            if statement in parents:
                pending.append(parents[statement])
            for name in _own_names(statement):
                pending += providers.pop(name, ())

    def sweep(statements: Block) -> Block:
        kept = [statement for statement in statements if statement in live]
        for statement in kept:
            for inner in blocks(statement):
                inner[:] = sweep(inner)
        return kept

    return sweep(block)


def _own_names(statement: Statement) -> list[Name]:
    """What a statement refers to, leaving out the blocks inside it."""
    names: list[Name] = []
    match statement:
        case Let(_, value) | If(value):
            exprs: tuple[Expr, ...] = (value,)
        case Store(buffer, index, value):
            names, exprs = [buffer], (*index, value)
        case For(_, start, stop, _, _, until):
            names, exprs = [until] if until else [], (start, stop)
        case While(until):
            return [until]
        case _:
            return list(summarise([statement]).names)
    for expr in exprs:
        names += [leaf.buffer if isinstance(leaf, Load) else leaf for leaf in leaves(expr)]
    return names
