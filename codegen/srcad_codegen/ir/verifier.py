"""Checks the rules of a loop program, which every pass must keep."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

from srcad_codegen.ir.commands import Output
from srcad_codegen.ir.dependence import Name, summarise
from srcad_codegen.ir.expressions import BOOL, Apply, Buffer, Expr, Load, View
from srcad_codegen.ir.statements import (
    Alloc,
    Block,
    Check,
    Command,
    For,
    Handle,
    If,
    Let,
    Release,
    Statement,
    Store,
    While,
    blocks,
)


class MalformedLoops(AssertionError):
    """A fault of the compiler, never of the user's program."""


def run_passes(body: Block, *passes: Callable[[Block], Block]) -> Block:
    """Applies each in turn to a whole program, which `SRCAD_VERIFY` has verified between them."""
    verifies = bool(os.environ.get("SRCAD_VERIFY"))
    for apply in passes:
        body = apply(body)
        if verifies:
            verify(body, f"after {apply.__name__}")
    return body


def verify(body: Block, stage: str = "as given") -> None:
    try:
        _require(bool(body) and isinstance(body[-1], Output), "the program ends with no output")
        _verify_block(body, set())
    except MalformedLoops as error:
        raise MalformedLoops(f"{stage}: {error}") from None


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise MalformedLoops(fault)


def _verify_block(block: Block, visible: set[Name]) -> None:
    own: set[Name] = set()
    for statement in block:
        heading = _heading(statement)
        summary = summarise([heading])
        for name in summary.names:
            _require(name in visible, f"`{name.hint}` is used where it is not defined")
        for name in summary.defined:
            _require(name not in visible, f"`{name.hint}` is defined twice")
        _verify_types(statement)
        visible |= summary.defined
        for inner in blocks(statement):
            _verify_block(inner, visible)
        if isinstance(statement, For):
            visible -= summary.defined
        elif isinstance(statement, Release):
            released = statement.target
            _require(released in own, f"`{released.hint}` is released outside its own block")
            visible.remove(released)
        else:
            own |= summary.defined
    visible -= own


def _heading(statement: Statement) -> Statement:
    """The statement without the blocks inside it."""
    match statement:
        case For(var, start, stop, until=until, strip_end=strip_end):
            return For(var, start, stop, [], until=until, strip_end=strip_end)
        case While(until):
            return While(until, [])
        case If(condition):
            return If(condition, [])
    return statement


def _verify_types(statement: Statement) -> None:
    match statement:
        case Let(var, value):
            _verify_expressions([value])
            _require(var.dtype == value.dtype, f"`{var.hint}` is given a {value.dtype}")
        case Store(buffer, index, value):
            _verify_expressions([Load(buffer, index), value])
            _require(buffer.dtype == value.dtype, f"`{buffer.hint}` is given a {value.dtype}")
        case If(condition) | Check(condition):
            _verify_expressions([condition])
            _require(condition.dtype == BOOL, f"a condition is a {condition.dtype}")
        case For(until=Buffer() as until) | While(until):
            _require(until.dtype == BOOL and not until.shape, "a loop ends on what is no flag")
        case Alloc(Buffer(space="stack") as buffer):
            _require(buffer.static_size is not None, f"`{buffer.hint}` cannot be on the stack")
        case Command(operands=operands):
            for operand in operands:
                if isinstance(operand, View):
                    _require(len(operand.steps) == len(operand.shape), "a view lacks steps")
                    _verify_expressions([Load(operand.buffer, operand.origin)])
                elif not isinstance(operand, Handle):
                    _verify_expressions([operand])


def _verify_expressions(expressions: Iterable[Expr]) -> None:
    for expression in expressions:
        match expression:
            case Load(buffer, index):
                _require(len(index) == len(buffer.shape), f"`{buffer.hint}` has another rank")
            case Apply(op, operands):
                _verify_expressions(operands)
                alike = operands[1:] if op == "where" else operands
                _require(len({part.dtype for part in alike}) == 1, f"`{op}` mixes dtypes")
