"""Finds how much a program would notice of the zeros that have been dropped from a vector."""

from __future__ import annotations

import collections
import dataclasses
import math

import numpy as np

from srcad import ops
from srcad.ir.nodes import Block, Const, Op, Value, is_const
from srcad.ir.primitive import Passage
from srcad.ops.abridging import Unabridged


@dataclasses.dataclass
class Demand:
    """What the derivative would have read, had the zeros been there."""

    reach: float = 0  # how many entries, counted from the other end
    needs_squares: bool = False  # of all of them


class Readers:
    def __init__(self, block: Block) -> None:
        self._ops: dict[Value, list[Op]] = collections.defaultdict(list)
        self._handed_to: dict[Value, list[Value]] = collections.defaultdict(list)
        self._escaping = set(block.results)
        for op in block.walk():
            for flow in op.primitive.flows(op):
                if flow.passage is Passage.COLLECTS:
                    self._escaping.add(flow.source)
                self._handed_to[flow.source].append(flow.target)
            if not op.is_a(ops.Loop, ops.Marker):
                for arg in op.args:
                    self._ops[arg].append(op)

    def demand(self, vector: Value, at_start: bool = False) -> Demand:
        demand, pending = Demand(), [(vector, at_start)]
        seen = set(pending)
        while pending:
            vector, at_start = pending.pop()
            if vector in self._escaping:
                return Demand(math.inf)
            alike = [(target, at_start) for target in self._handed_to[vector]]
            for op in self._ops[vector]:
                if scaled_operand(op) is not None or ops.function_of(op) is np.absolute:
                    alike.append((op.result, at_start != op.is_a(ops.Index)))
                elif _is_square(op):
                    demand.needs_squares = True
                elif not _is_extreme(op):
                    demand.reach = max(demand.reach, _reach(op, at_start))
            pending += [item for item in alike if item not in seen]
            seen.update(alike)
        return demand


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


def _is_square(op: Op) -> bool:
    """A higher power counts too."""
    function = ops.function_of(op)
    if function is np.power:
        return isinstance(op.args[1], Const) and np.real(op.args[1].value) >= 2
    if function is np.multiply or op.is_a(ops.Matmul):
        return op.args[0] is op.args[1]
    return function is np.square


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
