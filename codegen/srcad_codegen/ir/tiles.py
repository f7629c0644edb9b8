"""Proves that each iteration of a loop keeps to its own tile along one axis of a buffer.

The index there is `size * i + j`, for the loop's `i` and some `j` that stays below `size`.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

from srcad_codegen.ir.expressions import (
    ZERO,
    Affine,
    Apply,
    Buffer,
    Expr,
    Index,
    Load,
    Var,
    View,
    leaves,
)
from srcad_codegen.ir.statements import Check, Command, For, Handle, If, Let, Statement, Store, walk

Tile = tuple[int, Affine, Affine]  # the axis, the size, and where the first tile starts


def keeps_to_tiles(loop: For, buffer: Buffer, defined: Container[object]) -> bool:
    """`defined` is all that the body defines, and `buffer` its only way to that memory."""
    tiling = _Tiling(loop, defined)
    statements = list(walk(loop.body))
    operands = (x for s in statements if isinstance(s, Command) for x in s.operands)
    if any(isinstance(operand, View) and operand.buffer is buffer for operand in operands):
        return False
    tiles = [set(tiling.tiles(index)) for index in _indices(loop, buffer)]
    return bool(tiles) and bool(set.intersection(*tiles))


def _indices(loop: For, buffer: Buffer) -> Iterator[Index]:
    for statement in walk(loop.body):
        if isinstance(statement, Store) and statement.buffer is buffer:
            yield statement.index
        loads = (x for expr in _expressions(statement) for x in leaves(expr) if isinstance(x, Load))
        yield from (load.index for load in loads if load.buffer is buffer)


def _expressions(statement: Statement) -> Sequence[Expr]:
    match statement:
        case Let() | Store():
            return [statement.value]
        case If():
            return [statement.condition]
        case Check():
            return [statement.condition, *statement.details]
        case Command():
            return [x for x in statement.operands if not isinstance(x, View | Handle)]
    return []


class _Tiling:
    def __init__(self, loop: For, defined: Container[object]) -> None:
        self._var, self._defined = loop.var, defined
        self._sizes: dict[Var, Affine] = {}  # of the variables that are `size * i`
        self._limits: dict[Var, list[Affine]] = {}  # what each inner counter stays below
        caps: dict[Affine, list[Affine]] = {}
        for statement in walk(loop.body):
            match statement:
                case Let(var, Apply("minimum", (Affine() as a, Affine() as b))):
                    caps[Affine.of(var)] = [a, b]
                case Let(var, Apply("multiply", (Affine() as a, Affine() as b))):
                    for counter, size in ((a, b), (b, a)):
                        if counter == Affine.of(loop.var) and self._is_fixed(size):
                            self._sizes[var] = size
                case For() if statement.start == ZERO and not statement.strip_end:
                    limits = [statement.stop, *caps.get(statement.stop, ())]
                    earlier = self._limits.get(statement.var, limits)
                    self._limits[statement.var] = [n for n in limits if n in earlier]
                case For():
                    self._limits[statement.var] = []

    def _is_fixed(self, number: Affine) -> bool:
        return not any(var is self._var or var in self._defined for var in number.variables())

    def tiles(self, index: Index) -> Iterator[Tile]:
        for axis, at in enumerate(index):
            for var, factor in at.terms:
                if var is self._var:
                    size = Affine.of(factor)
                elif var in self._sizes and factor == 1:
                    size = self._sizes[var]
                else:
                    continue
                rest = at - Affine.of(var) * factor
                for counter, step in rest.terms:
                    origin = rest - Affine.of(counter)
                    is_within = step == 1 and size in self._limits.get(counter, ())
                    if is_within and self._is_fixed(origin):
                        yield axis, size, origin
