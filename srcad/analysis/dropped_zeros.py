"""Finds how much a program would notice of the zeros that have been dropped from a vector."""

from __future__ import annotations

import collections
import dataclasses
import math

import numpy as np

from srcad import ops
from srcad.ir.nodes import Block, Const, Op, Value, is_const
from srcad.ir.primitive import Passage
from srcad.ir.types import Array, Scalar, is_inexact
from srcad.ops.abridging import ImaginaryPart, RealPart, Unabridged

_ZERO_AT_ZERO = (
    *(np.absolute, np.expm1, np.log1p, np.sin, np.tan, np.sinh, np.tanh),
    *(np.arcsin, np.arctan, np.arcsinh, np.arctanh),
)


@dataclasses.dataclass
class Demand:
    """What the derivative would have read, had the zeros been there."""

    reach: float = 0  # how many entries, counted from the other end
    needs_squares: bool = False  # of all of them


class Readers:
    def __init__(self, block: Block) -> None:
        self._ops: dict[Value, list[Op]] = collections.defaultdict(list)
        self._handed_to: dict[Value, list[Value]] = collections.defaultdict(list)
        self._marks: dict[Value, set[type]] = collections.defaultdict(set)
        self._escaping = set(block.results)
        for op in block.walk():
            for flow in op.primitive.flows(op):
                if flow.passage is Passage.COLLECTS:
                    self._escaping.add(flow.source)
                self._handed_to[flow.source].append(flow.target)
            if op.is_a(RealPart, ImaginaryPart):
                self._marks[op.args[0]].add(type(op.primitive))
            if not op.is_a(ops.Loop, ops.Marker) and not _only_shows(op):
                for arg in op.args:
                    self._ops[arg].append(op)

    def reads_imaginary_part(self, x: Value) -> bool:
        """Whether the results would move in first order with one that is given to the real `x`.

        Real operations commute with conjugation, so a modulus or a real part of theirs is even.
        """
        pending, seen = [x], {x}
        while pending:
            x = pending.pop()
            if RealPart in self._marks[x]:
                continue
            if x in self._escaping or ImaginaryPart in self._marks[x]:
                return True
            made = list(self._handed_to[x])
            for op in self._ops[x]:
                if op.primitive.written(op) or any(map(_is_complex, op.results)):
                    return True
                if ops.function_of(op) is not np.absolute:
                    made += [result for result in op.results if is_inexact(result.type)]
            pending += set(made) - seen
            seen.update(made)
        return False

    def demand(self, vector: Value, at_start: bool = False) -> Demand:
        demand, pending = Demand(), [(vector, at_start)]
        seen = set(pending)
        while pending:
            vector, at_start = pending.pop()
            if vector in self._escaping:
                return Demand(math.inf)
            alike = [(target, at_start) for target in self._handed_to[vector]]
            for op in self._ops[vector]:
                if _zeros_from(op) is not None:
                    alike.append((op.result, at_start != op.is_a(ops.Index)))
                elif _is_square(op):
                    demand.needs_squares = True
                elif not _is_extreme(op):
                    demand.reach = max(demand.reach, _reach(op, at_start))
            pending += [item for item in alike if item not in seen]
            seen.update(alike)
        return demand


def _only_shows(op: Op) -> bool:
    """No derivative passes through a print or a text."""
    return op.is_a(ops.Callback) and not any(is_inexact(result.type) for result in op.results)


def _is_complex(x: Value) -> bool:
    return isinstance(x.type, Scalar | Array) and x.dtype.kind == "c"


def scaled_operand(op: Op) -> int | None:
    """The vector that an operation copies, reverses or scales, so that its zeros stay zeros."""
    if op.is_a(ops.Copy, ops.Cast, Unabridged):
        return 0
    if op.is_a(ops.Index):
        part, *others = ops.key_of(op)
        is_whole = isinstance(part, slice) and part.start is None and part.stop is None
        return 0 if is_whole and not others and is_const(part.step, -1) else None
    vectors = [k for k, arg in enumerate(op.args) if arg.ndim]
    function = ops.function_of(op)
    is_linear = function in (np.multiply, np.negative) or (function is np.divide and vectors == [0])
    return vectors[0] if is_linear and len(vectors) == 1 else None


def _zeros_from(op: Op) -> int | None:
    """The vector whose zeros stay zeros, with slopes that are finite."""
    return 0 if ops.function_of(op) in _ZERO_AT_ZERO else scaled_operand(op)


def _source_of_zeros(vector: Value) -> Value:
    while vector.op is not None and (operand := _zeros_from(vector.op)) is not None:
        if vector.op.is_a(ops.Index):  # they have moved to the other end
            break
        vector = vector.op.args[operand]
    return vector


def _is_square(op: Op) -> bool:
    """A higher power counts too, as does any function that is flat at zero."""
    function = ops.function_of(op)
    if function is np.power:
        return isinstance(op.args[1], Const) and np.real(op.args[1].value) >= 2
    if function is np.multiply or op.is_a(ops.Matmul):
        return _source_of_zeros(op.args[0]) is _source_of_zeros(op.args[1])
    return function in (np.square, np.cos, np.cosh)


def _is_extreme(op: Op) -> bool:
    """A dropped zero could only win at a jump or a kink."""
    return isinstance(op.primitive, ops.Reduce) and op.primitive.kind in ("max", "min")


def _reach(op: Op, at_start: bool) -> float:
    if not op.is_a(ops.Index) or len(key := ops.key_of(op)) != 1:
        return math.inf
    (part,) = key
    if isinstance(part, Const):
        reach = -part.value if at_start else part.value + 1
        return reach if reach > 0 else math.inf
    if not isinstance(part, slice) or part.step is not None:
        return math.inf
    inner, outer = (part.start, part.stop) if at_start else (part.stop, part.start)
    if outer is not None or not isinstance(inner, Const):
        return math.inf
    reach = -inner.value if at_start else inner.value
    return reach if reach > 0 else math.inf
