"""Makes one matrix product of the many products with vectors that a loop performs."""

from __future__ import annotations

import dataclasses

import numpy as np

from srcad import ops
from srcad.analysis.storage import Storage, is_memory
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, definitions, operands
from srcad.ir.types import INT
from srcad.ops import LoopParts, control
from srcad.ops.indexing import EVERYTHING
from srcad.passes.rewriting import is_long, remove, replace_uses, turn_of, turns_of

_MISMATCH = "matmul: the contracted dimensions differ in size"
_LARGEST_CACHED_MATRIX = 1024  # entries; a smaller matrix costs little to go over at each turn


def _long_loops(body: Block) -> list[Op]:
    """The counted loops that may have many turns, innermost first."""
    loops = [LoopParts(op) for op in body.walk() if op.is_a(ops.Loop)]
    return [loop.op for loop in reversed(loops) if loop.is_counted and _may_be_long(loop)]


def _may_be_long(loop: LoopParts) -> bool:
    known = [int(bound.value) for bound in loop.bounds if isinstance(bound, Const)]
    return len(known) < 3 or is_long([len(range(*known))])


def _is_large_matrix(value: Value) -> bool:
    if value.ndim != 2 or value.dtype.kind != "f":
        return False
    rows, columns = value.dims
    is_small = rows is not None and columns is not None and rows * columns <= _LARGEST_CACHED_MATRIX
    return is_long([rows]) and is_long([columns]) and not is_small


# Products of a fixed matrix with a vector that no earlier turn affects


def gather_vector_products(body: Block) -> None:
    """`for i in ...: M @ f(X[i])` first stacks the vectors, and then reads rows of one product.

    That is sound if the loop changes nothing that `M` or the vector is made from, and has no
    effect that an early error could overtake.
    """
    storage = None
    for op in _long_loops(body):
        for product in [inner for inner in op.regions[0].ops if _matrix_side(inner) is not None]:
            storage = storage or Storage.of(body)
            if _hoist(LoopParts(op), product, storage):
                storage = None


def _matrix_side(op: Op) -> int | None:
    if not op.is_a(ops.Matmul) or op.derived or op.result.ndim != 1:
        return None
    return next((side for side, arg in enumerate(op.args) if _is_large_matrix(arg)), None)


def _hoist(loop: LoopParts, product: Op, storage: Storage) -> bool:
    side = _matrix_side(product)
    assert side is not None
    matrix, vector = product.args[side], product.args[1 - side]
    for_matrix, for_vector = (_recipe(value, loop, storage) for value in (matrix, vector))
    if for_matrix is None or for_vector is None or _has_effect(loop.op, storage):
        return False
    if not all(op.is_a(ops.Transpose) for op in for_matrix):  # the rest may fail, even for no turns
        return False
    # The stack then needs about as much memory as an array that exists already.
    if not any(op.is_a(ops.Index) and op.args[0].ndim > op.result.ndim > 0 for op in for_vector):
        return False
    if not any(loop.index in op.args for op in for_vector):
        return False

    with builder.before(loop.op), builder.stamped(product.position, False):
        copies: dict[Value, Value] = {}
        builder.clone(for_matrix, copies)
        right = ops.transpose(copies.get(matrix, matrix), [1, 0] if side == 0 else [0, 1])
        length = ops.dim(right, 0)
        stack = ops.zeros([turns_of(loop), length], vector.dtype)
        with builder.building(Block([Value(INT, loop.index.name)], [], [Const(True)])) as filling:
            copies[loop.index] = filling.params[0]
            builder.clone(for_vector, copies)
            fits = ops.apply("equal", ops.dim(copies[vector], 0), length)
            ops.require(fits, ValueError, _MISMATCH)
            ops.store(stack, [turn_of(loop, filling.params[0])], copies[vector])
        control.loop("forward", loop.bounds, filling)
        rows = ops.matmul(stack, right)
    for op in for_vector:
        op.derived = True  # its copy has raised whatever it would
    with builder.before(product), builder.stamped(product.position, True):
        extents = [n or ops.dim(rows, 1) for n in product.result.dims]
        row = ops.broadcast(ops.index(rows, [turn_of(loop, loop.index)]), extents)
    remove(product)
    replace_uses(loop.body, {product.result: row})
    return True


def _has_effect(loop: Op, storage: Storage) -> bool:
    return any(
        op.primitive.has_effect(op) or not all(map(storage.is_local, op.primitive.written(op)))
        for op in loop.walk()
    )


def _recipe(value: Value, loop: LoopParts, storage: Storage) -> list[Op] | None:
    """The operations of the body that make `value`, if they could run before the loop."""
    needed: set[Op] = set()
    pending = [value]
    while pending:
        value = pending.pop()
        if value in loop.carried or (
            is_memory(value) and storage.find(value) in storage.writes(loop.op)
        ):
            return None
        op = value.op
        if op is None or op.block is not loop.body or op in needed:
            continue
        if op.regions or op.is_a(ops.Callback, ops.ListOperation, ops.Shadow):
            return None
        needed.add(op)
        pending += op.args
    return [op for op in loop.body.ops if op in needed]


# Sums of outer products, which are the derivatives by a matrix that a loop applies


def gather_outer_products(body: Block) -> None:
    """`for ...: G += a[:, None] * b` stacks the vectors, and adds one product after the loop.

    That is sound if the loop does nothing to `G` but add to it.
    """
    storage = None
    for op in _long_loops(body):
        for inner in list(op.regions[0].ops):
            _add_products_separately(inner)
        for store in [inner for inner in op.regions[0].ops if _outer_product(inner)]:
            storage = storage or Storage.of(body)
            if _is_only_added_to(store.args[0], op, storage):
                _sink(LoopParts(op), store)
                storage = None


def _add_products_separately(store: Op) -> None:
    """The tangent of an outer product is the sum of two, and each can be stacked by itself."""
    total = store.args[1].op if store.is_a(ops.Store) else None
    if total is not None and total.is_a(ops.Unbroadcast):
        total = total.args[0].op
    if total is None or ops.function_of(total) is not np.add or total.block is not store.block:
        return
    parts = [dataclasses.replace(store, args=[store.args[0], term]) for term in total.args]
    if all(map(_outer_product, parts)) and all(term.ndim == 2 for term in total.args):
        with builder.before(store):
            for term in total.args:
                fitted = ops.sum_to(term, ops.shape(store.args[0]))
                ops.store(store.args[0], [], fitted, add=True)
        remove(store)


def _outer_product(store: Op) -> tuple[Op, int] | None:
    """The multiplication that a derivative adds to a whole matrix, and which factor is a column."""
    if not (store.derived and store.is_a(ops.Store) and store.as_a(ops.Store).adds):
        return None
    if not _is_large_matrix(store.args[0]) or ops.key_of(store) != [EVERYTHING] * 2:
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


def _is_saved(value: Value, depth: int = 6) -> bool:
    """Whether it is an item of a tape or a row of an array, or is a few steps from one."""
    op = value.op
    if op is None or not depth or not value.ndim:
        return False
    if op.is_a(ops.ListGet) or (op.is_a(ops.Index) and op.args[0].ndim > value.ndim):
        return True
    return op.primitive.is_cheap(op) and any(_is_saved(arg, depth - 1) for arg in op.args)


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


def _sink(loop: LoopParts, store: Op) -> None:
    found = _outer_product(store)
    assert found is not None
    (term, side), total = found, store.args[0]
    column, row = term.args[side], term.args[1 - side]
    with builder.before(loop.op), builder.stamped(store.position, True):
        extents, turns = ops.shape(total), turns_of(loop)
        stacks = [ops.zeros([turns, extent], total.dtype) for extent in extents]
    with builder.before(term):
        vectors = ops.index(column, [EVERYTHING, 0]), ops.index(row, [0] * (row.ndim - 1))
        for stack, vector, extent in zip(stacks, vectors, extents):
            ops.store(stack, [turn_of(loop, loop.index)], ops.sum_to(vector, [extent]))
    with builder.after(loop.op), builder.stamped(store.position, True):
        masked = side if term.is_a(ops.MaskedMultiply) else None
        product = ops.matmul(ops.transpose(stacks[0], [1, 0]), stacks[1], masked)
        ops.store(total, [], product, add=True)
    remove(store)
