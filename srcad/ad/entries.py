"""Takes a short vector of parameters apart, so that each entry is an input of its own.

The direction of one entry then reaches only the operations that depend on it. In a model with
several terms, that is a small part of the work of a tangent with zeros in it.
"""

from __future__ import annotations

import numpy as np

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, operands
from srcad.ir.types import Scalar, fits
from srcad.ops import LoopParts
from srcad.ops.indexing import fill_key
from srcad.ops.shapes import is_tiny

_MOST_OPERATIONS = 2_500  # for all the entries together, which each get a copy of the code


class _Unsuitable(Exception):
    pass


def taken_apart(block: Block, vector: Value) -> tuple[Block, list[Value]] | None:
    """A straight-line copy of the block, with the same results, and its scalars for `vector`.

    None unless it reads single entries at constant places, for work on long arrays.
    """
    if vector.ndim != 1 or vector.dims[0] is None or Storage.of(block).is_written(vector):
        return None
    if all(is_tiny(value) for value in block.results):
        return None
    copier = _Copier(vector, vector.dims[0])
    try:
        with builder.building() as straight, builder.stamped(builder.cursor.position, True):
            copier.copy(block.ops)
            straight.results = [copier.operand(value) for value in block.results]
    except _Unsuitable:
        return None
    return straight, copier.entries


class _Copier:
    """Unrolls loops with constant bounds, and follows branches on their counters."""

    def __init__(self, vector: Value, length: int) -> None:
        self._vector, self._length, self._budget = (
            vector,
            length,
            _MOST_OPERATIONS // max(length, 1),
        )
        self._copies: dict[Value, Value] = {}
        self._places: dict[Value, np.ndarray[tuple[int, ...], np.dtype[np.int64]]] = {}  # of views
        self.entries: list[Value] = []

    def operand(self, value: Value) -> Value:
        if value in self._places:
            raise _Unsuitable
        return self._copies.get(value, value)

    def copy(self, operations: list[Op]) -> None:
        for op in operations:
            self._budget -= 1
            if self._budget < 0:
                raise _Unsuitable
            with builder.stamped(op.position, True):
                results = self._operation(op)
            for old, new in zip(op.results, results):
                if not fits(new.type, old.type):
                    raise _Unsuitable
                self._copies[old] = new

    def _operation(self, op: Op) -> list[Value]:
        if op is self._vector.op:
            whole = self.operand(op.args[0])
            self.entries = [ops.variable(ops.index(whole, [k])) for k in range(self._length)]
            self._places[self._vector] = np.arange(self._length)
            return []
        if op.args and op.args[0] in self._places:
            return self._read(op)
        if op.is_a(ops.Loop):
            return self._unrolled(LoopParts(op))
        if op.is_a(ops.Branch):
            chosen = op.regions[0 if self._constant(op.args[0]) else 1]
            self.copy(chosen.ops)
            return [self.operand(value) for value in chosen.results]
        args = [self.operand(arg) for arg in op.args]
        if _counts(op) and all(isinstance(arg, Const) for arg in args):
            return [ops.apply(op.name, *args, python=op.result.is_weak)]
        if any(value in self._places for inner in op.walk() for value in operands(inner)):
            raise _Unsuitable
        builder.clone([op], self._copies)
        return []

    def _constant(self, value: Value) -> int:
        found = self.operand(value)
        if not isinstance(found, Const):
            raise _Unsuitable
        return int(found.value)

    def _read(self, op: Op) -> list[Value]:
        places = self._places[op.args[0]]
        try:
            if op.is_a(ops.Dim):
                return [Const(places.shape[op.as_a(ops.Dim).axis])]
            if op.is_a(ops.Reshape):
                self._places[op.result] = places.reshape(list(map(self._constant, op.args[1:])))
                return []
            if not op.is_a(ops.Index):
                raise _Unsuitable
            key = fill_key(op.as_a(ops.Index).pattern, list(map(self._constant, op.args[1:])))
            chosen = places[tuple(key)]
        except (IndexError, ValueError):  # the function raises this itself, when it runs
            raise _Unsuitable from None
        if not op.result.is_array:
            return [self.entries[int(chosen)]]
        self._places[op.result] = np.asarray(chosen)
        return []

    def _unrolled(self, loop: LoopParts) -> list[Value]:
        if loop.kind != "forward" or not loop.is_counted or loop.tapes:
            raise _Unsuitable
        state = [self.operand(value) for value in loop.initial]
        for index in range(*map(self._constant, loop.bounds)):
            self._budget -= 1
            if self._budget < 0:
                raise _Unsuitable
            self._copies.update(zip(loop.body.params, [Const(index), *state]))
            self.copy(loop.body.ops)
            state = [self.operand(value) for value in loop.following]
        return [self.operand(loop.stop), *state]


def _counts(op: Op) -> bool:
    """Whether it is arithmetic on counters, which cannot fail."""
    if not op.is_a(ops.Elementwise) or op.is_a(ops.Cast, ops.Where) or op.primitive.may_raise(op):
        return False
    return all(isinstance(arg.type, Scalar) and arg.dtype.kind in "bi" for arg in op.args)
