"""Shortens the tapes of an ensemble's members where the device's memory cannot hold them.

The steps are cut into stretches. Going forwards, a thread saves its state at the start of each.
Going back, it takes a stretch's steps again, to fill tapes that are only as long as a stretch.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable

import numpy as np

from srcad_codegen.cuda.arithmetic import expressions
from srcad_codegen.cuda.bounds import integer, largest, product
from srcad_codegen.cuda.commands import Query
from srcad_codegen.cuda.nests import (
    can_share,
    constant_indices,
    fits_in_kernel,
    has_wide_loop,
    is_wide,
    trips,
)
from srcad_codegen.ir.dependence import WORLD, resource, summarise
from srcad_codegen.ir.expressions import (
    INT,
    ZERO,
    Affine,
    Buffer,
    Expr,
    Index,
    Load,
    Var,
    leaves,
    nonnegative,
)
from srcad_codegen.ir.rewrite import Relocation, Rewriter
from srcad_codegen.ir.statements import (
    Alloc,
    Block,
    Check,
    For,
    If,
    Let,
    Store,
    blocks,
    walk,
)


def with_checkpoints(block: Block, guess: int | None) -> Block:
    """With a `guess` that whole tapes fit, the program only fails at that site if they do not."""
    result: Block = []
    for statement in block:
        if isinstance(statement, If):
            for inner in blocks(statement):
                inner[:] = with_checkpoints(inner, guess)
        elif isinstance(statement, For) and (sweeps := _sweeps_of(statement)):
            result += sweeps.planning()
            if guess is None:
                sweeps.cut()
            else:
                is_whole = nonnegative(Affine.of(sweeps.length) - sweeps.steps)
                result.append(Check(is_whole, guess))
        result.append(statement)
    return result


def _sweeps_of(members: For) -> _Sweeps | None:
    if not (is_wide(members) and can_share(members) and fits_in_kernel(members)):
        return None
    loops = [part for part in members.body if isinstance(part, For) and not part.until]
    varying = summarise([members]).defined
    for forward, backward in itertools.combinations(loops, 2):
        is_pair = (forward.start, forward.stop) == (backward.start, backward.stop)
        extents = forward.start.variables() + forward.stop.variables()
        if is_pair and backward.reverse and not forward.reverse and varying.isdisjoint(extents):
            sweeps = _Sweeps(members, forward, backward)
            if sweeps.tapes and sweeps.can_repeat() and not has_wide_loop([forward, backward]):
                return sweeps
    return None


def _loaded(block: Block) -> set[Buffer]:
    exprs = [expr for statement in walk(block) for expr in expressions(statement)]
    found = {leaf.buffer for expr in exprs for leaf in leaves(expr) if isinstance(leaf, Load)}
    ends = (getattr(statement, "until", None) for statement in walk(block))
    return found | set(filter(None, ends))


def _bytes(buffer: Buffer, shape: Index) -> Expr:
    return product([Affine.of(np.dtype(buffer.dtype).itemsize), *shape])


def _total(terms: Iterable[Expr]) -> Expr:
    total: Expr = ZERO
    for term in terms:
        total = integer("add", total, term)
    return total


class _Sweeps:
    """A member's loop over its steps, and the later loop that goes back over them."""

    def __init__(self, members: For, forward: For, backward: For) -> None:
        self.members, self.forward, self.backward = members, forward, backward
        self.steps, self.length = Var(INT, "steps"), Var(INT, "length")
        self.stretches = Var(INT, "stretches")
        allocated = [part.target for part in members.body if isinstance(part, Alloc)]
        self.tapes = [part for part in allocated if isinstance(part, Buffer) and self.is_tape(part)]
        self.stepping = summarise([forward])
        written, loaded = set(self.stepping.written()), _loaded([forward])
        self.state = [
            buffer
            for buffer in self.stepping.names
            if isinstance(buffer, Buffer) and buffer in loaded and buffer not in self.tapes
            if resource(buffer) in written
        ]

    def is_tape(self, buffer: Buffer) -> bool:
        """Whether only the two loops use it, each at the place for its step."""
        others = [part for part in self.members.body if part not in (self.forward, self.backward)]
        others = [part for part in others if not isinstance(part, Alloc)]
        if buffer.space != "heap" or buffer in summarise(others).names:
            return False
        varying = summarise([self.members]).defined
        if any(not varying.isdisjoint(extent.variables()) for extent in buffer.shape):
            return False
        for loop in self.forward, self.backward:
            use = summarise(loop.body).uses.get(buffer)
            if use is None or (0, Affine.of(loop.var) - loop.start) not in use.keys:
                return False
        return True

    def can_repeat(self) -> bool:
        """Whether the steps read only their saved state, and what stays as it was."""
        body = self.members.body
        later = set(summarise(body[body.index(self.forward) + 1 :]).written()) - {WORLD}
        inputs = _loaded([self.forward]) - {*self.state, *self.tapes}
        is_small = all(buffer.space == "stack" for buffer in self.state)
        return is_small and later.isdisjoint(map(resource, inputs)) and not self.stepping.routines

    def planning(self) -> Block:
        """The host chooses the length of a stretch."""
        step_bytes = _total(_bytes(tape, tape.shape[1:]) for tape in self.tapes)
        state_bytes = _total(_bytes(buffer, buffer.shape) for buffer in self.state)
        steps, length = Affine.of(self.steps), Affine.of(self.length)
        sizes = trips(self.members), steps, step_bytes, state_bytes
        return [
            Let(self.steps, largest([trips(self.forward)])),
            Query((self.length,), sizes, function="call.stretch"),
            Let(self.stretches, integer("floor_divide", steps + length - 1, length)),
        ]

    def cut(self) -> None:
        """Changes the members' loop in place."""
        self.short = {
            tape: dataclasses.replace(tape, shape=(Affine.of(self.length), *tape.shape[1:]))
            for tape in self.tapes
        }
        self.saved = {
            buffer: Buffer(buffer.dtype, (Affine.of(self.stretches), *buffer.shape), hint="saved")
            for buffer in self.state
        }
        body: Block = [*map(Alloc, [*self.short.values(), *self.saved.values()])]
        for statement in self.members.body:
            if statement is self.forward:
                body.append(self.going_forwards())
            elif statement is self.backward:
                body.append(self.going_back())
            elif not (isinstance(statement, Alloc) and statement.target in self.tapes):
                body.append(statement)
        self.members.body = body

    def going_forwards(self) -> For:
        stretch = Affine.of(number := Var(INT, "stretch"))
        saves: Block = [
            Store(self.saved[buffer], (stretch, *index), Load(buffer, index))
            for buffer in self.state
            for index in constant_indices(buffer.shape)
        ]
        body = saves + self.part_of(self.forward, stretch)
        return For(number, ZERO, Affine.of(self.stretches), body)

    def going_back(self) -> For:
        stretch = Affine.of(number := Var(INT, "stretch"))
        again: Block = [*map(Alloc, self.state)]
        again += [
            Store(buffer, index, Load(self.saved[buffer], (stretch, *index)))
            for buffer in self.state
            for index in constant_indices(buffer.shape)
        ]
        again += self.part_of(self.forward, stretch)
        _keep_stores(again, {*summarise(again).defined, *self.short.values()})
        # The last stretch is still on the tapes.
        is_earlier = nonnegative(Affine.of(self.stretches) - stretch - 2)
        body = [If(is_earlier, Rewriter(clone=True).block(again))]
        steps = self.part_of(self.backward, stretch)
        return For(number, ZERO, Affine.of(self.stretches), [*body, *steps], reverse=True)

    def part_of(self, loop: For, stretch: Affine) -> Block:
        """The steps of `loop` that lie in a stretch."""
        skipped, end = Var(INT, "skipped"), Var(INT, "end")

        def relocation(tape: Buffer) -> Relocation:
            return lambda index: (self.short[tape], (index[0] - skipped, *index[1:]))

        body = Rewriter(relocations={tape: relocation(tape) for tape in self.tapes}).block(
            loop.body
        )
        first = loop.start + skipped
        return [
            Let(skipped, integer("multiply", stretch, Affine.of(self.length))),
            Let(end, integer("minimum", first + self.length, loop.stop)),
            For(loop.var, first, Affine.of(end), body, loop.reverse),
        ]


def _keep_stores(block: Block, targets: set[object]) -> None:
    block[:] = [part for part in block if not isinstance(part, Store) or part.buffer in targets]
    for statement in block:
        for inner in blocks(statement):
            _keep_stores(inner, targets)
