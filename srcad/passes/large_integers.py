"""Computes in floats the products of Python integers that only float arithmetic reads.

A running factorial or `2 ** k` soon outgrows 64 bits. Sums are left alone: they may cancel.
"""

from __future__ import annotations

import collections

import numpy as np

from srcad import ops
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, operands, substitute
from srcad.ir.primitive import Passage
from srcad.ir.types import FLOAT, INT, is_inexact

_PRODUCTS = (np.multiply, np.negative, np.power)
_READS_AS_FLOAT = (np.add, np.subtract, np.multiply, np.divide, np.sqrt, np.log)


def float_large_integers(block: Block) -> None:
    every = list(block.walk())
    if not any(_is_product(op) for op in every):
        return
    sources = _sources(every)
    chosen = _read_only_as_floats(every, sources, block.results)
    growing = [value for value in chosen if _grows(value, sources)]
    if growing:
        _convert(block, every, _fed_by(growing, sources, chosen))


def _is_product(op: Op) -> bool:
    return ops.function_of(op) in _PRODUCTS and op.result.type == INT


def _sources(every: list[Op]) -> dict[Value, list[Value]]:
    """The integers that could be floats, each with those from which it takes its size."""
    sources: dict[Value, list[Value]] = collections.defaultdict(list)
    for op in every:
        if _is_product(op):
            sources[op.result] = op.args[:1] if ops.function_of(op) is np.power else list(op.args)
        for flow in op.primitive.flows(op) if op.is_a(ops.Loop, ops.Branch) else ():
            if flow.target.type == INT:
                sources[flow.target].append(flow.source)
    return dict(sources)


def _read_only_as_floats(
    every: list[Op], sources: dict[Value, list[Value]], results: list[Value]
) -> set[Value]:
    pending = [*results, *(value for op in every for value in _read_exactly(op))]
    for op in every:  # the two faces of a carried value share their type
        if op.is_a(ops.Loop):
            loop = ops.LoopParts(op)
            for carried, final in zip(loop.carried, loop.final):
                if carried in sources:
                    sources[carried].append(final)
                    sources[final].append(carried)
    chosen = set(sources)
    while pending:
        if (value := pending.pop()) in chosen:
            chosen.remove(value)
            pending += sources[value]
    return chosen


def _read_exactly(op: Op) -> list[Value]:
    if _is_product(op):
        return op.args[1:] if ops.function_of(op) is np.power else []
    if op.is_a(ops.Cast) or ops.function_of(op) in _READS_AS_FLOAT:
        return [] if is_inexact(op.result.type) else op.args
    if op.is_a(ops.Loop):
        taped = [flow.source for flow in op.primitive.flows(op) if flow.passage is Passage.COLLECTS]
        return [*ops.LoopParts(op).bounds, *taped]
    return [] if op.is_a(ops.Branch) else operands(op)


def _grows(value: Value, sources: dict[Value, list[Value]]) -> bool:
    """A power with a varying exponent, or a product that a loop feeds back into itself."""
    op = value.op
    if op is None or not _is_product(op) or ops.function_of(op) is np.negative:
        return False
    if ops.function_of(op) is np.power:
        return not isinstance(op.args[1], Const) and not _is_unit(op.args[0])
    pending, seen = list(sources[value]), set()
    while pending:
        if (source := pending.pop()) not in seen:
            seen.add(source)
            pending += sources.get(source, ())
    return value in seen


def _is_unit(base: Value) -> bool:
    return isinstance(base, Const) and abs(base.value) <= 1


def _fed_by(
    growing: list[Value], sources: dict[Value, list[Value]], chosen: set[Value]
) -> set[Value]:
    reached = set(growing)
    while more := {v for v in chosen - reached if not reached.isdisjoint(sources[v])}:
        reached |= more
    return reached


def _convert(block: Block, every: list[Op], values: set[Value]) -> None:
    def as_float(value: Value) -> Value:
        return ops.cast(value, FLOAT.dtype, weak=True)

    for value in values:
        value.type = FLOAT
    replacements = {}
    for op in every:
        if op.is_a(ops.Loop, ops.Branch):
            # A loop's operands start with three bounds, and its results with one number.
            for k, result in enumerate(op.results):
                if result in values and op.is_a(ops.Loop):
                    with builder.before(op):
                        op.args[k + 2] = as_float(op.args[k + 2])
                for region in op.regions if result in values else ():
                    with builder.building(region):
                        region.results[k] = as_float(region.results[k])
        elif op.results and op.results[0] in values:
            with builder.before(op):
                replacements[op.result] = ops.apply(op.name, *map(as_float, op.args), python=True)
            assert op.block is not None
            op.block.ops.remove(op)
    substitute(block.ops, replacements)
