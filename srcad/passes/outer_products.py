"""Makes one matrix product of the outer products that a loop adds up."""

from __future__ import annotations

import dataclasses

import numpy as np

from srcad import ops
from srcad.analysis.invariance import could_be_noticed
from srcad.analysis.storage import Storage, is_memory
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value, definitions, operands
from srcad.ops import LoopParts
from srcad.ops.indexing import EVERYTHING
from srcad.passes.looped_products import is_large_matrix, long_loops
from srcad.passes.rewriting import remove, turn_of, turns_of


def gather_outer_products(body: Block) -> None:
    """`for ...: G += a[:, None] * b` stacks the vectors, and adds one product after the loop.

    That is sound if the loop does nothing to `G` but add to it.
    """
    storage = None
    for op in long_loops(body):
        for inner in list(op.regions[0].ops):
            _add_products_separately(inner, body)
        for store in [s for s in op.regions[0].ops if s.derived and _outer_product(s)]:
            storage = storage or Storage.of(body)
            if _may_wait(store, op, storage):
                _sink(LoopParts(op), store, _outer_product(store))
                storage = None


def gather_written_outer_products(body: Block) -> None:
    """Does the same for the user's own sums, whose derivatives are then products too."""
    storage = None
    for op in long_loops(body):
        for store in [inner for inner in op.regions[0].ops if _adds_to_matrix(inner)]:
            if store.derived or not (_outer_product(store) or _scaled_outer_product(store)):
                continue
            storage = storage or Storage.of(body)
            if could_be_noticed(op, storage, counts_checks=True):
                break
            if _may_wait(store, op, storage):
                _sink(LoopParts(op), store, _with_scaled_column(store))
                storage = None


def _scaled_outer_product(store: Op) -> tuple[Value, Op] | None:
    """The weight in `G += weight * outer(a, b)`, and the store as it would be without that."""
    term = store.args[1].op
    if term is None or ops.function_of(term) is not np.multiply or term.block is not store.block:
        return None
    for weight, product in (term.args, term.args[::-1]):
        plain = dataclasses.replace(store, args=[store.args[0], product])
        is_number = not weight.is_array and term.result.type == product.type
        if is_number and (found := _outer_product(plain)) and not found[0].is_a(ops.MaskedMultiply):
            return weight, plain
    return None


def _with_scaled_column(store: Op) -> tuple[Op, int] | None:
    if not (scaled := _scaled_outer_product(store)):
        return _outer_product(store)
    weight, plain = scaled
    found = _outer_product(plain)
    assert found is not None
    term, side = found
    with builder.before(term):  # a later write must not reach them
        column, row = ops.copy(term.args[side]), ops.copy(term.args[1 - side])
    term.derived = True  # the stacks' stores raise whatever it would
    with builder.before(store):
        product = ops.apply("multiply", ops.apply("multiply", weight, column, python=False), row)
    assert product.op is not None
    return product.op, 0


def _add_products_separately(store: Op, body: Block) -> None:
    """The tangent of an outer product is the sum of two, and each can be stacked by itself."""
    total = store.args[1].op if store.is_a(ops.Store) and store.derived else None
    if total is None or ops.function_of(total) is not np.add or total.block is not store.block:
        return
    parts = [
        dataclasses.replace(store, args=[store.args[0], term, *store.args[2:]])
        for term in total.args
    ]
    if not all(map(_outer_product, parts)) or any(term.ndim != 2 for term in total.args):
        return
    if _is_as_made(total.result, Storage.of(body)):
        with builder.before(store):
            for term in total.args:
                ops.store(store.args[0], [], term, add=True)
        remove(store)


def _adds_to_matrix(store: Op) -> bool:
    if not (store.is_a(ops.Store) and store.as_a(ops.Store).adds):
        return False
    return is_large_matrix(store.args[0]) and ops.key_of(store) == [EVERYTHING] * 2


def _outer_product(store: Op) -> tuple[Op, int] | None:
    """The multiplication that is added to a whole matrix, and which factor is a column."""
    if not _adds_to_matrix(store):
        return None
    term = store.args[1].op
    if term and term.is_a(ops.Unbroadcast):
        term = term.args[0].op
    if term is None or not (ops.function_of(term) is np.multiply or term.is_a(ops.MaskedMultiply)):
        return None
    if term.block is not store.block or any(x.dtype != store.args[0].dtype for x in term.args):
        return None
    # The stacks then need no more memory than a few tapes, even where a checkpoint limits those.
    if not any(map(_is_saved, term.args)):
        return None
    for side, (column, row) in enumerate((term.args, term.args[::-1])):
        if column.ndim == 2 and column.dims[1] == 1 and row.dims[:-1] in ((), (1,)) and row.ndim:
            return term, side
    return None


def _is_saved(value: Value, depth: int = 8) -> bool:
    """Whether it is an item of a tape or a row of an array, or is a few steps from one."""
    op = value.op
    if op is None or not depth or not value.ndim:
        return False
    if op.is_a(ops.ListGet) or (op.is_a(ops.Index) and op.args[0].ndim > value.ndim):
        return True
    return op.primitive.is_cheap(op) and any(_is_saved(arg, depth - 1) for arg in op.args)


def _may_wait(store: Op, loop: Op, storage: Storage) -> bool:
    return _is_as_made(store.args[1], storage) and _is_only_added_to(store.args[0], loop, storage)


def _is_as_made(term: Value, storage: Storage) -> bool:
    """Whether nothing writes to it, or to a whole matrix on the way from the vectors to it."""
    sources = term.op.args if term.op else []
    matrices = [arg for arg in sources if arg.ndim == 2 and 1 not in arg.dims]
    return not storage.is_written(term) and all(_is_as_made(m, storage) for m in matrices)


def _is_only_added_to(total: Value, loop: Op, storage: Storage) -> bool:
    group = storage.find(total)
    for op in loop.regions[0].walk():
        if total in definitions(op):
            return False
        adds = op.is_a(ops.Store) and op.as_a(ops.Store).adds
        seen = [] if op.is_a(ops.Dim) or op.is_view else operands(op)[1 if adds else 0 :]
        if any(is_memory(value) and storage.find(value) == group for value in seen):
            return False
    handed_on = any(is_memory(v) and storage.find(v) == group for v in operands(loop))
    return not handed_on and storage.is_local(total) and not storage.passes_through_list(total)


def _sink(loop: LoopParts, store: Op, found: tuple[Op, int] | None) -> None:
    assert found is not None
    (term, side), total = found, store.args[0]
    column, row = term.args[side], term.args[1 - side]
    with builder.before(loop.op), builder.stamped(store.position, True):
        extents, turns = ops.shape(total), turns_of(loop)
        stacks = [ops.zeros([turns, extent], total.dtype) for extent in extents]
    with builder.before(term), builder.stamped(store.position, store.derived):
        vectors = ops.index(column, [EVERYTHING, 0]), ops.index(row, [0] * (row.ndim - 1))
        for stack, vector, extent in zip(stacks, vectors, extents):
            fitted = ops.sum_to(vector, [extent]) if store.derived else vector
            ops.store(stack, [turn_of(loop, loop.index)], fitted)
    term.derived = True  # those stores raise whatever it would
    with builder.after(loop.op), builder.stamped(store.position, True):
        masked = side if term.is_a(ops.MaskedMultiply) else None
        product = ops.matmul(ops.transpose(stacks[0], [1, 0]), stacks[1], masked)
        ops.store(total, [], product, add=True)
    remove(store)
