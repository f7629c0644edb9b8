"""Keeps one copy of what a program repeats.

The front end inlines every call, so that no analysis has to see through one. Where several calls,
or the turns of an unrolled loop, have left the same operations, those become a function. Any run of
operations that meets the contract of `ops.Call` may be moved: positions only suggest where.
"""

from __future__ import annotations

from srcad import ops
from srcad.ir import builder
from srcad.ir.nodes import Block, Function, Op, Value
from srcad.passes.functions.extraction import Extraction
from srcad.passes.functions.spans import repeated_spans
from srcad.passes.rewriting import blocks_of, replace_uses


def outline(body: Block, is_early: bool = False) -> list[Function]:
    """Outer calls are tried first, and then those within each function that they have become.

    If it `is_early`, nothing has been simplified yet, and only what is free of loops is taken.
    """
    made = [f for groups in repeated_spans(body, is_early) for f in Extraction(body, groups).run()]
    return [each for function in made for each in (*outline(function.body, is_early), function)]


def inline_calls(body: Block) -> None:
    """For whoever needs to see every operation."""
    results: dict[Value, Value] = {}

    def expanded(op: Op) -> list[Op]:
        if not isinstance(op.primitive, ops.Call):
            return [op]
        callee = op.primitive.function.body
        copies = dict(zip(callee.params, op.args))
        with builder.building() as made, builder.stamped(op.position, False):
            builder.clone(callee.ops, copies)
        made.results = [copies.get(value, value) for value in callee.results]
        inline_calls(made)
        results.update(zip(op.results, made.results))
        return made.ops

    for block in blocks_of(body):
        if any(op.is_a(ops.Call) for op in block.ops):
            kept, block.ops = [new for op in block.ops for new in expanded(op)], []
            block.insert(0, kept)
    if results:
        replace_uses(body, {old: _last(new, results) for old, new in results.items()})


def inlined(body: Block) -> Block:
    """A copy with no calls, or `body` itself if it has none."""
    if not ops.callees(body):
        return body
    copies: dict[Value, Value] = {}
    with builder.building(Block(body.params)) as copy:
        builder.clone(body.ops, copies)
    copy.results = [copies.get(value, value) for value in body.results]
    inline_calls(copy)
    return copy


def _last(value: Value, replacements: dict[Value, Value]) -> Value:
    while value in replacements:
        value = replacements[value]
    return value
