"""Custom derivative rules. Either direction gives the other, because each is linear in its seed."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from srcad import ops
from srcad.ad.reverse import Linearization
from srcad.ir import builder
from srcad.ir.nodes import Op, Value
from srcad.ir.types import is_inexact
from srcad.ops.control import Seeds
from srcad.passes import prepare

# Emits the rule's operations for a `custom` operation. None stands for zero, in and out.
Direction = Callable[[Op, Seeds], Seeds]


@dataclasses.dataclass(frozen=True, repr=False)
class Rule:
    vjp: Direction | None
    jvp: Direction | None

    def pull_back(self, op: Op, seeds: Seeds, wanted: Sequence[bool]) -> Seeds:
        if self.vjp is not None:
            return _isolated(self.vjp, op, seeds)
        assert self.jvp is not None
        return _transposed(self.jvp, op, op.args, wanted, seeds)

    def push_forward(self, op: Op, tangents: Seeds) -> list[Value]:
        if self.jvp is not None:
            terms = _isolated(self.jvp, op, tangents)
        else:
            assert self.vjp is not None
            wanted = [is_inexact(result.type) for result in op.results]
            terms = _transposed(self.vjp, op, op.results, wanted, tangents)
        return [
            _typed_like(term, result) if is_inexact(result.type) else result
            for term, result in zip(terms, op.results)
        ]


def _typed_like(term: Value | None, result: Value) -> Value:
    return ops.zeros_like(result) if term is None else ops.cast(term, result.dtype, result.is_weak)


def _isolated(direction: Direction, op: Op, seeds: Seeds) -> Seeds:
    """Run a rule so that whatever it writes to is its own copy."""
    with builder.building() as block:
        terms = direction(op, seeds)
        block.results = [ops.copy(term) for term in terms if term is not None]
    prepare(block)
    builder.append(block.ops)
    results = iter(block.results)
    return [None if term is None else next(results) for term in terms]


def _transposed(
    direction: Direction, op: Op, likes: Sequence[Value], wanted: Sequence[bool], seeds: Seeds
) -> Seeds:
    with builder.building() as block:
        probes = [ops.variable(ops.zeros_like(v)) if w else None for v, w in zip(likes, wanted)]
        terms = _isolated(direction, op, probes)
    pairs = [(t, s) for t, s in zip(terms, seeds) if t is not None and s is not None]
    block.results = [term for term, _ in pairs]
    inputs = [probe for probe in probes if probe is not None]
    linear = Linearization(block, inputs, block.results)
    results = iter(linear.pull_back([seed for _, seed in pairs]))
    return [None if probe is None else next(results) for probe in probes]
