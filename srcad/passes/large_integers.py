"""Computes in floats the products of Python integers that only float arithmetic reads.

A running factorial or `2 ** k` soon outgrows 64 bits. Sums are left alone: they may cancel.
"""

from __future__ import annotations

import collections

import numpy as np

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value
from srcad.ir.types import FLOAT, INT, ListOf, Type, is_inexact
from srcad.passes.rewriting import remove, replace_uses

_PRODUCTS = (np.multiply, np.negative, np.power)
_READS_AS_FLOAT = (np.add, np.subtract, np.multiply, np.divide, np.sqrt, np.log)
_TOO_LARGE = (
    "a Python integer here outgrows the floats in which native code holds it\n"
    'Work with ratios or logarithms, or pass `backend="numpy"`.'
)


def float_large_integers(block: Block) -> None:
    every = list(block.walk())
    if not any(_is_product(op) for op in every):
        return
    sources = _sources(every)
    chosen = _read_only_as_floats(every, sources, [*block.params, *block.results])
    growing = [value for value in chosen if _grows(value, sources)]
    if growing:
        _convert(block, every, _fed_by(growing, sources, chosen))


def _is_product(op: Op) -> bool:
    return ops.function_of(op) in _PRODUCTS and op.result.type == INT


def _is_list(value: Value) -> bool:
    return isinstance(value.type, ListOf)


def _holds_integers(type_: Type) -> bool:
    return _holds_integers(type_.element) if isinstance(type_, ListOf) else type_ == INT


def _of_floats(type_: Type) -> Type:
    return ListOf(_of_floats(type_.element)) if isinstance(type_, ListOf) else FLOAT


def _sources(every: list[Op]) -> dict[Value, list[Value]]:
    """The integers, and tapes of them, that could be floats, each with what gives it its size."""
    sources: dict[Value, list[Value]] = collections.defaultdict(list)
    for op in every:
        if _is_product(op):
            sources[op.result] = op.args[:1] if ops.function_of(op) is np.power else list(op.args)
        handed = [(flow.source, flow.target) for flow in op.primitive.flows(op)]
        for source, target in [(op.args[0], op.result)] if op.is_a(ops.ListGet) else handed:
            if _holds_integers(target.type):
                sources[target].append(source)
                if _is_list(source) and _is_list(target):  # no cast could come between them
                    sources[source].append(target)
    return dict(sources)


def _read_only_as_floats(
    every: list[Op], sources: dict[Value, list[Value]], fixed: list[Value]
) -> set[Value]:
    pending = [*fixed, *(value for op in every for value in _read_exactly(op))]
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
    if op.is_a(ops.Cast):
        return [] if is_inexact(op.result.type) else op.args
    if _compares_with_small(op):
        return []
    if ops.function_of(op) in _READS_AS_FLOAT or (op.is_a(ops.Elementwise) and op.derived):
        dtypes = op.as_a(ops.Elementwise).dtypes
        return [arg for arg, dtype in zip(op.args, dtypes) if dtype.kind not in "fc"]
    if op.is_a(ops.Loop):
        return list(ops.LoopParts(op).bounds)
    if op.is_a(ops.Branch, ops.ListNew, ops.ListLength):
        return []
    return op.args[1:] if op.is_a(ops.ListGet) else [*op.args, *filter(_is_list, op.results)]


def _compares_with_small(op: Op) -> bool:
    """Products that round lie far beyond such a constant."""
    if not (op.is_a(ops.Elementwise) and op.as_a(ops.Elementwise).compares):
        return False
    return any(isinstance(arg, Const) and abs(arg.value) < 2**53 for arg in op.args)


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
        return value if _is_list(value) else ops.cast(value, FLOAT.dtype, weak=True)

    products = set(filter(_is_product, every))
    for value in values:
        value.type = _of_floats(value.type)
    replacements = {}
    for op in every:
        if op.is_a(ops.Loop, ops.Branch):
            # A loop's operands start with three bounds, and its results with one number.
            for k, result in enumerate(op.results):
                if result in values and op.is_a(ops.Loop) and k + 2 < len(op.args):
                    with builder.before(op):
                        op.args[k + 2] = as_float(op.args[k + 2])
                for region in op.regions if result in values else ():
                    with builder.building(region):
                        region.results[k] = as_float(region.results[k])
        elif op in products and op.result in values:
            with builder.before(op):
                with builder.stamped(op.position, True):  # it raises no OverflowError
                    product = ops.apply(op.name, *map(as_float, op.args), python=True)
                with builder.stamped(op.position, False):  # or the sum would be simplified away
                    product = ops.apply("add", product, 0.0, python=True)  # 0 has no sign
                if not op.derived:
                    ops.require(ops.apply("isfinite", product), UnsupportedError, _TOO_LARGE)
            replacements[op.result] = product
            remove(op)
        elif _compares_with_small(op) and not values.isdisjoint(op.args):
            with builder.before(op):
                test = ops.apply(op.name, *map(as_float, op.args), python=op.result.is_weak)
            replacements[op.result] = test
            remove(op)
        elif op.is_a(ops.Cast) and op.args[0] in values:  # it would go by way of an integer
            number = replacements.get(op.args[0], op.args[0])
            with builder.before(op):
                replacements[op.result] = ops.cast(number, op.result.dtype, op.result.is_weak)
            remove(op)
    replace_uses(block, replacements)
