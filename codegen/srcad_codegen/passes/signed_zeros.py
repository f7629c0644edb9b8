"""Finds the sums whose zero must be added, because a later operation may show its sign.

`0.0 + x` is `x`, but for turning -0.0 into 0.0. `simplify` leaves that addition out, unless the sum
may reach a divisor, an angle or a branch cut.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator

from srcad_codegen.ir import commands
from srcad_codegen.ir.dependence import LISTS, Resource, resource
from srcad_codegen.ir.expressions import Apply, Buffer, Const, Expr, Load, Var, View
from srcad_codegen.ir.operations import kind
from srcad_codegen.ir.routines import NumpyKernel
from srcad_codegen.ir.statements import (
    Block,
    Command,
    Handle,
    Let,
    Operand,
    Result,
    Statement,
    Store,
    walk,
)

_SHOWN_OPERANDS = {"arctan2": (0, 1), "copysign": (1,), "signbit": (0,), "divide": (1,)}
_SHOWN_OPERANDS |= {"floor_divide": (1,), "power": (0,)}
_UNSIGNED = {"absolute", "fabs", "exp", "exp2", "cos", "cosh", "hypot", "log"}

Holder = Var | Resource


def mark_signed_zeros(block: Block) -> None:
    flow = _Flow(block)
    pending, seen = list(flow.shown), set()
    while pending:
        if (holder := pending.pop()) not in seen:
            seen.add(holder)
            pending += flow.sources[holder]
            flow.mark(flow.stores[holder])


class _Flow:
    """From where each variable and each buffer may get a zero, with its sign."""

    def __init__(self, block: Block) -> None:
        self.shown: list[Holder] = []
        self.sources: dict[Holder, list[Holder]] = collections.defaultdict(list)
        self.stores: dict[Holder, list[Store]] = collections.defaultdict(list)
        self._unsigned: set[Expr] = set()
        self._callees: set[int] = set()
        for statement in walk(block):
            self._add(statement)

    def mark(self, stores: list[Store]) -> None:
        terms = [store.value for store in stores if store.combine == "add"]
        if terms and self._unsigned.issuperset(terms):
            return
        for store in stores:
            if isinstance(store.value, Const) and store.value.value == 0:
                store.value = dataclasses.replace(store.value, is_signed=True)

    def _add(self, statement: Statement) -> None:
        match statement:
            case Let(var, Apply(op, operands)):
                for slot in _SHOWN_OPERANDS.get(op, ()):
                    self.shown += _holders(operands[slot])
                if self._is_never_negative_zero(op, operands):
                    self._unsigned.add(var)
                elif kind(var.dtype) in "fc":
                    self.sources[var] += [holder for x in operands for holder in _holders(x)]
            case Let(var, value):
                self.sources[var] += _holders(value)
            case Store(buffer, _, value):
                self.stores[resource(buffer)].append(statement)
                self.sources[resource(buffer)] += _holders(value)
            case commands.Invoke():
                self._invoke(statement)
            case Command():
                self._command(statement)

    def _is_never_negative_zero(self, op: str, operands: tuple[Expr, ...]) -> bool:
        if kind(operands[0].dtype) != "f":
            return op == "absolute"
        if op in ("add", "subtract") and any(isinstance(x, Const) and x.value for x in operands):
            return True
        if op == "add":
            return not self._unsigned.isdisjoint(operands)
        return op in _UNSIGNED or (op == "multiply" and operands[0] == operands[1])

    def _command(self, command: Command) -> None:
        given = [holder for operand in command.operands for holder in _holders(operand)]
        is_ufunc = isinstance(command, NumpyKernel) and command.name == "ufunc"
        if is_ufunc or isinstance(command, commands.Callback):
            self.shown += given
        elif isinstance(command, commands.ListChange):
            self.sources[LISTS] += given
        elif isinstance(command, commands.Bookkeeping):
            items = [LISTS] if isinstance(command, commands.ListGet) else []
            for result in command.results:
                for holder in _holders(result):
                    self.sources[holder] += [*given, *items]

    def _invoke(self, call: commands.Invoke) -> None:
        pairs: list[tuple[Result, Operand]] = []
        for statement in call.program.body:
            if isinstance(statement, commands.Input):
                pairs.append((statement.results[0], call.operands[statement.position]))
            elif isinstance(statement, commands.Output):
                pairs += zip(call.results, statement.operands)
        for target, source in pairs:
            for holder in _holders(target):
                self.sources[holder] += _holders(source)
        if id(call.program) not in self._callees:
            self._callees.add(id(call.program))
            for statement in walk(call.program.body):
                self._add(statement)


def _holders(value: Operand | Result) -> Iterator[Holder]:
    if isinstance(value, Load | View):
        yield resource(value.buffer)
    elif isinstance(value, Buffer):
        yield resource(value)
    elif isinstance(value, Var | Handle):
        yield value
