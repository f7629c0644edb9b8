"""Copying statements while replacing the variables and buffers in them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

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
    View,
)
from srcad_codegen.ir.statements import (
    Alloc,
    Block,
    Check,
    Command,
    For,
    Handle,
    If,
    Let,
    Operand,
    Parallel,
    Release,
    Result,
    Statement,
    Store,
    While,
)

Relocation = Callable[[Index], tuple[Buffer, Index]]


class Rewriter:
    """Replaces the variables in `values`, and moves accesses to the buffers in `relocations`.

    With `clone`, whatever the statements define is renamed, so the copy can sit beside them.
    """

    def __init__(
        self,
        values: dict[Var, Expr] | None = None,
        relocations: dict[Buffer, Relocation] | None = None,
        clone: bool = False,
    ) -> None:
        self.values = values or {}
        self.relocations = relocations or {}
        self.clone = clone
        self.buffers: dict[Buffer, Buffer] = {}
        self.handles: dict[Handle, Handle] = {}

    def affine(self, value: Affine) -> Affine:
        return value.substitute(self.values)

    def index(self, index: Index) -> Index:
        return tuple([self.affine(position) for position in index])

    def buffer(self, buffer: Buffer) -> Buffer:
        return self.buffers.get(buffer, buffer)

    def access(self, buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
        index = self.index(index)
        if buffer in self.relocations:
            buffer, index = self.relocations[buffer](index)
        return self.buffer(buffer), index

    def expr(self, expr: Expr) -> Expr:
        if isinstance(expr, Var):
            return (
                self.affine(Affine.of(expr)) if expr.dtype == INT else self.values.get(expr, expr)
            )
        if isinstance(expr, Affine):
            return self.affine(expr)
        if isinstance(expr, Apply):
            return Apply(expr.op, tuple([self.expr(part) for part in expr.operands]), expr.dtype)
        if isinstance(expr, Load):
            return Load(*self.access(expr.buffer, expr.index))
        return expr

    def operand(self, operand: Operand) -> Operand:
        if isinstance(operand, Handle):
            return self.handles.get(operand, operand)
        if isinstance(operand, View):
            buffer, origin = self.access(operand.buffer, operand.origin)
            steps = operand.steps
            if relocate := self.relocations.get(operand.buffer):
                moved = (relocate(tuple(map(Affine.of, step)))[1] for step in steps)
                steps = tuple(tuple(part.offset for part in step) for step in moved)
            return View(buffer, self.index(operand.shape), origin, steps)
        return self.expr(operand)

    def define_var(self, var: Var) -> Var:
        if not self.clone:
            return var
        self.values[var] = copy = Var(var.dtype, var.hint, origin=var.origin)
        return copy

    def define_buffer(self, buffer: Buffer) -> Buffer:
        shape = self.index(buffer.shape)
        strides = None if buffer.strides is None else self.index(buffer.strides)
        if self.clone or (shape, strides) != (buffer.shape, buffer.strides):
            self.buffers[buffer] = dataclasses.replace(buffer, shape=shape, strides=strides)
        return self.buffer(buffer)

    def result(self, result: Result) -> Result:
        if isinstance(result, Var):
            return self.define_var(result)
        if isinstance(result, Buffer):
            return self.define_buffer(result)
        return self.handles.get(result, result)

    def block(self, block: Block) -> Block:
        return [self.statement(statement) for statement in block]

    def statement(self, statement: Statement) -> Statement:
        match statement:
            case Let(var, value):
                value = self.expr(value)
                return Let(self.define_var(var), value)
            case Store(buffer, index, value, combine):
                return Store(*self.access(buffer, index), self.expr(value), combine)
            case For():
                return self.loop(statement)
            case While(until, body):
                return While(self.buffer(until), self.block(body))
            case If(condition, body, otherwise):
                return If(self.expr(condition), self.block(body), self.block(otherwise))
            case Check(condition, _, details):
                condition, details = self.expr(condition), tuple(map(self.expr, details))
                return dataclasses.replace(statement, condition=condition, details=details)
            case Alloc(Buffer() as buffer):
                return Alloc(self.define_buffer(buffer))
            case Alloc(Handle() as handle):
                if self.clone:
                    self.handles[handle] = Handle(handle.type, handle.hint)
                return Alloc(self.handles.get(handle, handle))
            case Release(Buffer() as buffer):
                return Release(self.buffer(buffer))
            case Release(Handle() as handle):
                return Release(self.handles.get(handle, handle))
        assert isinstance(statement, Command)
        operands = tuple(map(self.operand, statement.operands))
        binds = tuple(self.define_var(var) if var else None for var in statement.binds)
        results = tuple(map(self.result, statement.results))
        return dataclasses.replace(statement, operands=operands, binds=binds, results=results)

    def loop(self, loop: For) -> For:
        start, stop = self.affine(loop.start), self.affine(loop.stop)
        var = self.define_var(loop.var)
        strip_end = self.define_var(loop.strip_end) if loop.strip_end else None
        parallel = None
        if loop.parallel:
            reductions = loop.parallel.reductions
            parallel = Parallel({self.buffer(buffer): op for buffer, op in reductions.items()})
        until = self.buffer(loop.until) if loop.until else None
        return For(
            var, start, stop, self.block(loop.body), loop.reverse, until, parallel, strip_end
        )


def loops_over(variables: list[Var], extents: list[Affine], body: Block) -> Block:
    for var, extent in reversed(list(zip(variables, extents))):
        body = (
            Rewriter({var: ZERO}).block(body) if extent == ONE else [For(var, ZERO, extent, body)]
        )
    return body
