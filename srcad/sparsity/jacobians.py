"""Emits a sparse Jacobian: the key, the lookup of its plan, and a product for each colour."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from srcad import ops, passes
from srcad.ad.directions import Blocks, Program, dense_jacobian, indicator, shaped, size, total_size
from srcad.errors import UnsupportedError
from srcad.ir import builder
from srcad.ir.nodes import Block, Function, Value, as_value, free_values
from srcad.ir.types import INT, OBJECT, Array, DType
from srcad.ops.members import for_each_member
from srcad.sparsity import detection
from srcad.sparsity.plans import Plan, Plans, from_dense

_COLOURS = Array(INT.dtype, (None,))


def sparse_jacobian(program: Program, mode: str) -> Blocks:
    """Emits the program, once, and gives each block of its derivative as a CSR array."""
    split = _split(program) if program.outputs and program.can_repeat() else None
    if split is None:
        return _by_way_of_dense(program, mode)
    parts, outer = split
    program.run()
    given = dict(zip(parts.decisions.params, [*outer, *map(ops.zeros_like, program.inputs)]))
    builder.clone(parts.decisions.ops, given)
    log, *key = (given.get(value, value) for value in parts.decisions.results)
    numbers = [ops.cast(part, INT.dtype) for part in key if not part.is_array]
    numbers += [ops.cast(n, INT.dtype) for x in program.inputs for n in ops.shape(x)]
    numbers_and_log = ops.concatenate([ops.pack(numbers), log], 0) if numbers else log
    plan, of_columns, forward_count, of_rows, reverse_count = ops.callback(
        Plans(parts.pattern, len(program.inputs), mode).sparsity_plan,
        [numbers_and_log, *(part for part in key if part.is_array)],
        types=[OBJECT, _COLOURS, INT, _COLOURS, INT],
        unpacks=True,
    ).results
    dtype = np.result_type(*(value.dtype for value in (*program.inputs, *program.outputs)))
    forward = ops.zeros([forward_count, total_size(program.outputs)], dtype)
    reverse = ops.zeros([reverse_count, total_size(program.inputs)], dtype)
    if mode != "reverse":
        _fill(forward, of_columns, program.inputs, lambda seeds: program.again().push(seeds))
    if mode != "forward":
        with builder.building() as sweeps:
            pull_back = program.again().linearize()
            _fill(reverse, of_rows, program.outputs, lambda seeds: pull_back(_strong(seeds)))
        ops.branch(reverse_count > 0, sweeps, Block(), [])
    dtypes = [_dtype(y, x).name for y in program.outputs for x in program.inputs]
    blocks = ops.callback(
        Plan.blocks,
        [plan, forward, reverse, *dtypes],
        types=[OBJECT] * len(dtypes),
        unpacks=True,
        refusal=_refusal(),
    ).results
    remaining = iter(blocks)
    return [[next(remaining) for _ in program.inputs] for _ in program.outputs]


def _dtype(y: Value, x: Value) -> DType:
    """SciPy has no sparse arrays of half precision."""
    return np.result_type(y.dtype, x.dtype, np.float32)


def _refusal() -> UnsupportedError:
    return UnsupportedError(
        "cannot differentiate through a sparse Jacobian",
        "Use a dense one here.",
        builder.cursor.position,
    )


def _strong(seeds: Sequence[Value]) -> list[Value]:
    return [ops.cast(seed, seed.dtype) for seed in seeds]


def _split(program: Program) -> tuple[detection.Split, list[Value]] | None:
    """The decisions take the values that are listed, and then a tangent for each input."""
    seeds = [Value(x.type, "seed") for x in program.inputs]
    with builder.building() as tangents:
        tangents.results = program.again().push(seeds)
    outer = [value for value in free_values(tangents.ops, tangents.results) if value not in seeds]
    params = {value: Value(value.type, value.name) for value in outer}
    with builder.building(Block([*params.values(), *seeds])) as body:
        builder.clone(tangents.ops, params)
        body.results = [params.get(value, value) for value in tangents.results]
    # What the library writes out as loops for C shows its structure, where a call would hide it.
    passes.finish(Function("tangents", body), "c")
    try:
        return detection.split(body, seeds), outer
    except detection.Undetectable:
        return None


def _fill(
    products: Value,
    colours: Value,
    seeded: Sequence[Value],
    product: Callable[[list[Value]], list[Value]],
) -> None:
    """Row `k` gets the product with ones where the entries of `seeded` have colour `k`."""
    labels = [
        shaped(ops.index(colours, [span]), ops.shape(like))
        for like, span in zip(seeded, _spans(seeded))
    ]

    def row(k: Value) -> None:
        terms = product([indicator(own, k, like) for own, like in zip(labels, seeded)])
        spans = _spans(terms) if len(terms) > 1 else [slice(None)]
        for term, span in zip(terms, spans):
            flat = ops.reshape(term, [size(term)]) if term.ndim > 1 else term
            ops.store(products, [k, span], ops.cast(flat, products.dtype))

    for_each_member(ops.dim(products, 0), row)


def _spans(values: Sequence[Value]) -> list[slice]:
    bounds = itertools.accumulate(map(size, values), initial=as_value(0))
    return [slice(*pair) for pair in itertools.pairwise(bounds)]


def _by_way_of_dense(program: Program, mode: str) -> Blocks:
    def converted(block: Value, y: Value, x: Value) -> Value:
        entries = ops.cast(block, _dtype(y, x))
        entries = entries if entries.is_array else ops.broadcast(entries, [])
        matrix = ops.reshape(entries, [size(y), size(x)])
        return ops.callback(from_dense, [matrix], refusal=_refusal()).result

    return [
        [converted(block, y, x) for block, x in zip(row, program.inputs)]
        for row, y in zip(dense_jacobian(program, mode), program.outputs)
    ]
