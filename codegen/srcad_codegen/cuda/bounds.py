"""Bounds on the extents inside a statement, in terms of what is known before it runs."""

from __future__ import annotations

from collections.abc import Iterable

from srcad_codegen.ir.expressions import INT, ONE, ZERO, Affine, Apply, Expr, Var
from srcad_codegen.ir.operations import fold
from srcad_codegen.ir.statements import Block, For, Let, walk


def integer(op: str, *operands: Expr) -> Expr:
    neutral = {"add": ZERO, "multiply": ONE}.get(op)
    if neutral in operands:
        return operands[operands[0] == neutral]
    return ZERO if op == "multiply" and ZERO in operands else fold(Apply(op, operands, INT))


def _folded(op: str, total: Expr, values: Iterable[Expr]) -> Expr:
    for value in values:
        total = integer(op, total, value)
    return total


def product(factors: Iterable[Expr]) -> Expr:
    return _folded("multiply", ONE, factors)


def largest(values: Iterable[Expr]) -> Expr:
    """The greatest of `values` and zero."""
    return _folded("maximum", ZERO, dict.fromkeys(values))


class Bounds:
    def __init__(self, block: Block) -> None:
        self.definitions: dict[Var, For | Let] = {
            statement.var: statement
            for statement in walk(block)
            if isinstance(statement, For | Let)
        }
        self._known: dict[tuple[Var, bool], Expr | None] = {}

    def size(self, extents: Iterable[Affine]) -> Expr | None:
        """At least the product of `extents`, or None if that depends on the data."""
        bounds = [self.bound(extent, upper=True) for extent in extents]
        known = [largest([bound]) for bound in bounds if bound is not None]
        return product(known) if len(known) == len(bounds) else None

    def bound(self, value: Expr, upper: bool) -> Expr | None:
        if isinstance(value, Apply):
            return self._of_operation(value, upper)
        if not isinstance(value, Affine | Var):
            return None
        value = Affine.of(value)
        total: Expr = Affine((), value.offset)
        for var, factor in value.terms:
            term = self._of_variable(var, upper == (factor > 0))
            if term is None:
                return None
            total = integer("add", total, integer("multiply", term, Affine((), factor)))
        return total

    def _of_variable(self, var: Var, upper: bool) -> Expr | None:
        if (var, upper) not in self._known:
            match self.definitions.get(var):
                case For(_, start, stop):
                    bound = self.bound(stop - 1 if upper else start, upper)
                case Let(_, value):
                    bound = self.bound(value, upper)
                case _:
                    bound = Affine.of(var)
            self._known[var, upper] = bound
        return self._known[var, upper]

    def _of_operation(self, value: Apply, upper: bool) -> Expr | None:
        op, operands = value.op, value.operands
        outward = "maximum" if upper else "minimum"
        if op == "where":
            op, operands = outward, operands[1:]
        if op == "floor_divide" and isinstance(operands[1], Affine):
            dividend = self.bound(operands[0], upper)
            positive = (operands[1].constant or 0) > 0
            return integer(op, dividend, operands[1]) if dividend and positive else None
        if op not in ("maximum", "minimum"):
            return None
        known = [bound for operand in operands if (bound := self.bound(operand, upper))]
        if len(known) == 2:
            return integer(op, *known)
        return known[0] if known and op != outward else None
