"""Moves like spans into one function, and puts a call in the place of each."""

from __future__ import annotations

import dataclasses

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.errors import Position
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Function, Op, Value, substitute
from srcad.ir.primitive import Aliasing
from srcad.ir.types import ListOf
from srcad.passes.copies import before_sums
from srcad.passes.dead_code import remove_dead_code
from srcad.passes.functions.spans import Group, Span, coefficients, escaping, users_in
from srcad.passes.rewriting import replace_uses

WHOLE = -1
Export = tuple[int, int, int]  # which operation, which result, and WHOLE or which of its extents


class Extraction:
    def __init__(self, body: Block, groups: list[Group]) -> None:
        self._body, self._groups, self._users = body, groups, users_in(body)
        self._moved = {op for group in groups for span in group for op in span.inside}
        self._in_place_of: dict[Op, list[Op]] = {}
        self._extents: dict[Value, Value] = {}

    def run(self) -> list[Function]:
        blocks = {span.ops[0].block: None for group in self._groups for span in group}
        functions = [self._extract(group) for group in self._groups]
        blocks.update({extent.op.block: None for extent in self._extents if extent.op})
        for block in filter(None, blocks):
            kept = [new for op in block.ops for new in self._in_place_of.get(op, [op])]
            block.ops = []
            block.insert(0, [op for op in kept if self._extents.keys().isdisjoint(op.results)])
        replace_uses(self._body, self._extents)
        return functions

    def _extract(self, group: Group) -> Function:
        arguments = _arguments(group)
        needs = [self._needs(span) for span in group]
        exports = sorted({export for wanted, _ in needs for export in wanted})
        function = _function(group, arguments[0], exports)
        primitive = ops.call_of(function)
        for span, args, (wanted, views) in zip(group, arguments, needs):
            is_derived = all(op.derived for op in span.ops)
            with builder.building(), builder.stamped(span.site, is_derived):
                call = ops.call(primitive, args)
            for k, export in enumerate(exports):
                for value in wanted.get(export, ()):
                    if export[2] == WHOLE:  # it stays the same value, so what is known of it holds
                        call.results[k], value.op = value, call
                    else:
                        self._extents[value] = call.results[k]
            self._in_place_of.update({op: [] for op in (*span.prelude, *span.ops)})
            self._in_place_of[span.ops[0]] = [*span.prelude, call, *views]
        return function

    def _needs(self, span: Span) -> tuple[dict[Export, list[Value]], list[Op]]:
        """An array that is only measured afterwards need never be in memory."""
        needed, views = escaping(span, self._users)
        viewed = {arg for op in views for arg in op.args}
        wanted: dict[Export, list[Value]] = {}
        for number, op in enumerate(span.ops):
            for slot, value in enumerate(op.results):
                if value not in needed:
                    continue
                later = [user for user in self._users[value] if user not in span.inside]
                measures = [u for u in later if u and u.is_a(ops.Dim) and u not in self._moved]
                if value in viewed or len(measures) < len(later):
                    wanted[number, slot, WHOLE] = [value]
                    continue
                for user in measures:
                    export = number, slot, user.as_a(ops.Dim).axis
                    wanted.setdefault(export, []).append(user.result)
        return wanted, views


def _arguments(group: Group) -> list[list[Value]]:
    """For each span, its inputs and then the coefficients by which the spans differ."""
    arguments = [list(span.inputs) for span in group]
    for places in zip(*map(coefficients, group)):
        numbers = [op.args[k].value for op, k in places]
        if len(set(map(repr, numbers))) > 1:
            for args, (op, k), number in zip(arguments, places, numbers):
                op.args[k] = Const(number)  # the old one may be an operand elsewhere too
                args.append(op.args[k])
    return arguments


def _function(group: Group, args: list[Value], exports: list[Export]) -> Function:
    span = group[0]
    copies = {arg: Value(arg.type, arg.name) for arg in args}
    with builder.building(Block(list(copies.values()))) as body, builder.stamped(None, False):
        builder.clone(span.ops, copies)
    made = [(copies[span.ops[number].results[slot]], axis) for number, slot, axis in exports]
    _forget_caller(body, span.site)
    with builder.building(body), builder.stamped(None, True):
        body.results = [value if axis == WHOLE else ops.dim(value, axis) for value, axis in made]
    unshare(body)
    remove_dead_code(body)
    is_derived = all(op.derived for op in span.ops)
    return Function(f"{span.name}_adjoint" if is_derived else span.name, body)


def unshare(body: Block) -> None:
    """Copy what a result might otherwise share with an argument or with another result."""
    storage = Storage.of(body)
    if any(isinstance(value.type, ListOf) for value in body.results):
        kept = [p for p in body.params if p.is_array and storage.passes_through_list(p)]
        with builder.building() as prologue, builder.stamped(None, True):
            substitute(body.ops, {param: ops.copy(param, "K") for param in kept})
        body.insert(0, prologue.ops)
    with builder.building(body), builder.stamped(None, True):
        for k, value in enumerate(body.results):
            made = before_sums(value)
            is_fresh = made.op is not None and made.op.aliasing is Aliasing.NONE
            is_alone = not storage.flows(made) and made not in map(before_sums, body.results[:k])
            if value.is_array and not (is_fresh and is_alone):
                body.results[k] = ops.copy(value, "K")
                body.results[k].name = value.name


def _forget_caller(body: Block, site: Position) -> None:
    """A function has many callers, so its errors must not blame one of them."""
    known: dict[int, Position | None] = dict.fromkeys(map(id, (site, site.caller, None)))

    def shortened(position: Position | None) -> Position | None:
        if position is not None and id(position) not in known:
            caller, turn = shortened(position.caller), shortened(position.turn)
            known[id(position)] = dataclasses.replace(position, caller=caller, turn=turn)
        return known[id(position)]

    for op, position in [(op, shortened(op.position)) for op in body.walk()]:
        op.position = position
