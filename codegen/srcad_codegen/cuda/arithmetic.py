"""Leaves the printer room to add in fewer instructions, where no decision can depend on it.

Two operations may stand inside the statement that adds them. `widen(x)` is a term of a sum in
single precision that runs in double only to stay accurate when long, so a few such terms may be
added first. `product(a, b)` may be fused with the addition, and so round differently.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator

from srcad_codegen.cuda.commands import Launch
from srcad_codegen.ir.commands import Output
from srcad_codegen.ir.dependence import Name, Resource, resource, summarise
from srcad_codegen.ir.expressions import Apply, Buffer, Expr, Load, Var, leaves
from srcad_codegen.ir.operations import kind
from srcad_codegen.ir.statements import (
    Alloc,
    Block,
    Check,
    Command,
    If,
    Let,
    Release,
    Statement,
    Store,
    blocks,
    walk,
)

_POLYNOMIAL = ("add", "subtract", "multiply", "negative", "cast", "widen")
_Source = Var | Resource


def operands_of(op: str, value: Expr) -> tuple[Expr, ...] | None:
    """The operands of `value`, if it is an application of `op`."""
    return value.operands if isinstance(value, Apply) and value.op == op else None


def only_adds_widened(block: Block, buffer: Buffer) -> bool:
    stores = [part for part in walk(block) if isinstance(part, Store) and part.buffer is buffer]
    return bool(stores) and all(operands_of("widen", store.value) for store in stores)


def expressions(statement: Statement) -> tuple[Expr, ...]:
    """What a statement that is no command evaluates, indices aside."""
    if isinstance(statement, Let | Store):
        return (statement.value,)
    if isinstance(statement, Check):
        return (statement.condition, *statement.details)
    return (statement.condition,) if isinstance(statement, If) else ()


def _sources(expr: Expr) -> Iterator[_Source]:
    return (resource(leaf.buffer) if isinstance(leaf, Load) else leaf for leaf in leaves(expr))


def inline_widening(block: Block) -> Block:
    """Moves each `widen` into the stores that add it."""
    widened = {
        statement.var: statement.value
        for statement in walk(block)
        if isinstance(statement, Let) and operands_of("widen", statement.value)
    }
    for statement in walk(block):
        match statement:
            case Store(_, _, Var() as term, "add") if term in widened:
                if not _reads_memory(widened[term]):
                    statement.value = widened[term]
    used = _uses(block)
    _remove(block, lambda var: var in widened and not used[var])
    return block


def _uses(block: Block) -> collections.Counter[_Source | Name]:
    counts: collections.Counter[_Source | Name] = collections.Counter()
    for statement in walk(block):
        if isinstance(statement, Command):
            counts.update(list(summarise([statement]).names))
        for expr in expressions(statement):
            counts.update(_sources(expr))
    return counts


def _remove(block: Block, is_unused: Callable[[Var], bool]) -> None:
    block[:] = [part for part in block if not (isinstance(part, Let) and is_unused(part.var))]
    for statement in block:
        for inner in blocks(statement):
            _remove(inner, is_unused)


def _must_round_alike(host: Block, device: Block) -> set[_Source | Name]:
    """The values that lead to anything but sums and products which end in the results.

    One that is compared, or is the operand of a root, must be the same wherever it is computed.
    """
    needs: dict[_Source | Name, list[_Source]] = collections.defaultdict(list)
    pending: list[_Source | Name] = []

    def visit(expr: Expr, into: list[_Source]) -> None:
        if not isinstance(expr, Apply):
            into += _sources(expr)
        elif expr.op == "where":
            pending.extend(_sources(expr.operands[0]))
            for operand in expr.operands[1:]:
                visit(operand, into)
        elif expr.op in _POLYNOMIAL and kind(expr.dtype) == "f":
            for operand in expr.operands:
                visit(operand, into)
        else:
            pending.extend(_sources(expr))

    for statement in walk(device):
        match statement:
            case Let(var, value):
                visit(value, needs[var])
            case Store(buffer, _, value):
                visit(value, needs[resource(buffer)])
                if buffer.storage and buffer.storage.external:
                    pending.append(buffer.storage)
            case _:
                pending += [source for expr in expressions(statement) for source in _sources(expr)]
    for statement in walk(host):
        if not (isinstance(statement, Alloc | Release | Output | Launch) or blocks(statement)):
            summary = summarise([statement])
            pending += [*summary.names, *summary.uses]
    found: set[_Source | Name] = set()
    while pending:
        if (source := pending.pop()) not in found:
            found.add(source)
            pending += needs[source]
    return found


def fuse_products(host: Block, device: Block) -> None:
    """Marks the products that the loops of `device` may fuse with a sum."""
    exact, uses = _must_round_alike(host, device), _uses(device)
    for outer in walk(device):
        for block in blocks(outer):
            values = {part.var: part.value for part in block if isinstance(part, Let)}
            fuser = _Fuser(values, {var for var in values if uses[var] == 1})
            for statement in block:
                match statement:
                    case Let(var, value) if var not in exact:
                        statement.value = fuser.in_sum(value)
                    case Store(buffer, _, value, "add") if resource(buffer) not in exact:
                        statement.value = fuser.as_term(value)
            _remove(block, fuser.moved.__contains__)


class _Fuser:
    def __init__(self, values: dict[Var, Expr], used_once: set[Var]) -> None:
        self.values, self.used_once = values, used_once
        self.moved: set[Var] = set()

    def is_product(self, value: Expr) -> bool:
        value = self.values.get(value, value) if isinstance(value, Var) else value
        if negated := operands_of("negative", value):
            return self.is_product(negated[0])
        return kind(value.dtype) == "f" and bool(operands_of("multiply", value))

    def as_term(self, value: Expr) -> Expr:
        """`value` as a `product`, if it is one that nothing else uses."""
        if narrow := operands_of("widen", value):
            return Apply("widen", (self.as_term(narrow[0]),), value.dtype)
        if not self.is_product(value):
            return value
        if isinstance(value, Var):
            if value not in self.used_once or _reads_memory(self.values[value]):
                return value
            term = self.as_term(self.values[value])
            if not operands_of("product", term):
                return value
            self.moved.add(value)
            return term
        assert isinstance(value, Apply)
        if value.op == "multiply":
            return Apply("product", value.operands, value.dtype)
        if factors := operands_of("product", self.as_term(value.operands[0])):
            negated = Apply("negative", factors[:1], value.dtype)
            return Apply("product", (negated, factors[1]), value.dtype)
        return value

    def in_sum(self, value: Expr) -> Expr:
        if not (isinstance(value, Apply) and value.op in ("add", "subtract")):
            return value
        if all(map(self.is_product, value.operands)):
            return value  # two equal products must cancel
        return Apply(value.op, tuple(map(self.as_term, value.operands)), value.dtype)


def _reads_memory(expr: Expr) -> bool:
    return any(isinstance(leaf, Load) for leaf in leaves(expr))
