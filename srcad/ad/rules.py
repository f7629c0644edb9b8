"""Custom derivative rules. Either direction gives the other, because each is linear in its seed."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from srcad import ops
from srcad.ad.reverse import Linearization
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, operands
from srcad.ir.types import is_inexact
from srcad.ops.control import Seeds
from srcad.passes import prepare

# Emits the rule's operations for a `custom` operation. None stands for zero, in and out.
Direction = Callable[[Op, Seeds], Seeds]


@dataclasses.dataclass(frozen=True, repr=False)
class Rule:
    """If `masked`, zeros in a seed stand for discarded entries, and win over NaN."""

    vjp: Direction | None
    jvp: Direction | None

    def pull_back(self, op: Op, seeds: Seeds, wanted: Sequence[bool], masked: bool) -> Seeds:
        if self.vjp is not None:
            return _isolated(self.vjp, op, seeds, masked)
        assert self.jvp is not None
        return _transposed(self.jvp, op, op.args, wanted, seeds, masked)

    def push_forward(self, op: Op, tangents: Seeds, masked: bool) -> list[Value]:
        if self.jvp is not None:
            terms = _isolated(self.jvp, op, tangents, masked)
        else:
            assert self.vjp is not None
            wanted = [is_inexact(result.type) for result in op.results]
            terms = _transposed(self.vjp, op, op.results, wanted, tangents, masked)
        return [
            _typed_like(term, result) if is_inexact(result.type) else result
            for term, result in zip(terms, op.results)
        ]


def _typed_like(term: Value | None, result: Value) -> Value:
    return ops.zeros_like(result) if term is None else ops.cast(term, result.dtype, result.is_weak)


def _isolated(direction: Direction, op: Op, seeds: Seeds, masked: bool = False) -> Seeds:
    """Run a rule so that whatever it writes to is its own copy."""
    with builder.building() as block:
        terms = direction(op, seeds)
        block.results = [ops.copy(term) for term in terms if term is not None]
    prepare(block)
    if masked:
        _let_zeros_win(block, seeds)
    builder.append(block.ops)
    results = iter(block.results)
    return [None if term is None else next(results) for term in terms]


def _let_zeros_win(block: Block, seeds: Seeds) -> None:
    """Mask each product and quotient of something made from a seed with something that is not."""
    seeded = {seed for seed in seeds if seed is not None and not isinstance(seed, Const)}

    def visit(op: Op) -> None:
        if op.is_a(ops.Loop):
            loop = ops.LoopParts(op)
            seeded.update(c for first, c in zip(loop.initial, loop.carried) if first in seeded)
        for region in () if op.is_a(ops.Custom) else op.regions:  # those are kernels, kept fast
            for inner in list(region.ops):
                visit(inner)
        reads = operands(op) if op.regions else op.primitive.inputs(op)
        sides = [k for k, value in enumerate(reads) if value in seeded]
        if not sides:
            return
        seeded.update(op.results, op.primitive.written(op))
        if len(sides) == 1:
            _mask(op, sides[0])

    for op in list(block.ops):
        visit(op)


def _mask(op: Op, side: int) -> None:
    if op.is_a(ops.Matmul):
        op.primitive = ops.Matmul(side)
    if op.is_a(ops.Custom):
        _mask_solve(op, op.args[side])
    function = ops.function_of(op)
    if not (function is np.multiply or (function is np.divide and side == 0)):
        return
    seed, other = op.args[side], op.args[1 - side]
    if isinstance(other, Const) or not is_inexact(other.type):
        return
    with builder.before(op):
        factor = other if function is np.multiply else 1.0 / ops.cast(other, op.result.dtype)
        product = ops.apply("masked_multiply", ops.cast(seed, op.result.dtype), factor)
        product = ops.cast(product, op.result.dtype, op.result.is_weak)
    op.primitive, op.args = ops.Copy(keeps_order=True), [product]


def _mask_solve(op: Op, seed: Value) -> None:
    """A matrix of zeros gives zeros, even if the one that it is solved with holds a NaN."""
    if len(op.results) != 1 or not seed.is_array or not 2 <= seed.ndim == op.result.ndim:
        return
    with builder.before(op):
        copies: dict[Value, Value] = {}
        builder.clone([op], copies)
        solved = copies[op.result]
        is_unused = ops.reduce("all", ops.apply("equal", seed, 0), range(seed.ndim)[-2:], True)
        kept = ops.where(is_unused & ops.apply("isnan", solved), 0.0, solved)
    op.primitive, op.args, op.regions = ops.Copy(keeps_order=True), [kept], []


def _transposed(
    direction: Direction,
    op: Op,
    likes: Sequence[Value],
    wanted: Sequence[bool],
    seeds: Seeds,
    masked: bool,
) -> Seeds:
    with builder.building() as block:
        probes = [ops.variable(ops.zeros_like(v)) if w else None for v, w in zip(likes, wanted)]
        terms = _isolated(direction, op, probes)
    pairs = [(t, s) for t, s in zip(terms, seeds) if t is not None and s is not None]
    block.results = [term for term, _ in pairs]
    inputs = [probe for probe in probes if probe is not None]
    linear = Linearization(block, inputs, block.results, dense_seeds=not masked)
    results = iter(linear.pull_back([seed for _, seed in pairs]))
    return [None if probe is None else next(results) for probe in probes]
