"""Makes one matrix product of the many products with vectors that a loop performs."""

from __future__ import annotations

import sys

from srcad import ops
from srcad.analysis.invariance import changes_any, could_be_noticed, independent, needed_for
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, definitions, is_const
from srcad.ir.types import INT
from srcad.ops import LoopParts, control
from srcad.ops.indexing import EVERYTHING
from srcad.passes.rewriting import is_long, remove, replace_uses, turn_of, turns_of

_MISMATCH = "matmul: the contracted dimensions differ in size"
_LARGEST_CACHED_MATRIX = 1024  # entries; a smaller matrix costs little to go over at each turn


def long_loops(body: Block) -> list[Op]:
    """The counted loops that may have many turns, innermost first."""
    loops = [LoopParts(op) for op in body.walk() if op.is_a(ops.Loop)]
    return [loop.op for loop in reversed(loops) if loop.is_counted and _may_be_long(loop)]


def _may_be_long(loop: LoopParts) -> bool:
    known = [int(bound.value) for bound in loop.bounds if isinstance(bound, Const)]
    return len(known) < 3 or is_long([len(range(*known)[: sys.maxsize])])


def is_large_matrix(value: Value) -> bool:
    """Half precision is left out: it has no fast product, and its sums show their order."""
    if value.ndim != 2 or value.dtype.kind != "f" or value.dtype.itemsize < 4:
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
    for op in long_loops(body):
        for product in [inner for inner in op.regions[0].ops if _matrix_side(inner) is not None]:
            storage = storage or Storage.of(body)
            if _hoist(LoopParts(op), product, storage):
                storage = None


def _matrix_side(op: Op) -> int | None:
    if not op.is_a(ops.Matmul) or op.derived or op.result.ndim != 1:
        return None
    return next((side for side, arg in enumerate(op.args) if is_large_matrix(arg)), None)


def _hoist(loop: LoopParts, product: Op, storage: Storage) -> bool:
    side = _matrix_side(product)
    assert side is not None
    matrix, vector = product.args[side], product.args[1 - side]
    for_matrix, for_vector = (_recipe(value, loop, storage) for value in (matrix, vector))
    if for_matrix is None or for_vector is None:
        return False
    if could_be_noticed(loop.op, storage, counts_checks=True):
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


def _recipe(value: Value, loop: LoopParts, storage: Storage) -> list[Op] | None:
    """The operations of the body that make `value`, if they could run before the loop."""

    def may_move(op: Op) -> bool:
        is_plain = not (op.regions or op.is_a(ops.Callback, ops.ListOperation, ops.Shadow))
        return is_plain and not changes_any(loop.op, op.args, storage)

    if value in loop.carried or changes_any(loop.op, [value], storage):
        return None
    recipe = needed_for([value], loop.body.ops)
    return recipe if independent(Block(ops=recipe), loop.carried, may_move) == recipe else None


# Dots of each row of one matrix with each row of another


def gather_dots(body: Block) -> None:
    """`for a in A: for b in B: a @ b` reads entries of one product, on the same conditions."""
    storage = None
    for outer in map(LoopParts, long_loops(body)):
        for inner in [LoopParts(op) for op in outer.body.ops if op.is_a(ops.Loop)]:
            for dot in [op for op in inner.body.ops if op.is_a(ops.Matmul) and not op.derived]:
                for a, b in (dot.args, dot.args[::-1]):
                    left, right = _whole_table(a, outer), _whole_table(b, inner)
                    if left and right and dot in inner.body.ops:
                        storage = storage or Storage.of(body)
                        if _hoist_dot(dot, (left, right), (outer, inner), storage):
                            storage = None


def _whole_table(vector: Value, loop: LoopParts) -> Value | None:
    """The large matrix of which the loop takes each row in turn, if `vector` is that row."""
    row, count = vector.op, loop.stop.op
    if row is None or not row.is_a(ops.Index) or ops.key_of(row) != [loop.index, EVERYTHING]:
        return None
    table = row.args[0]
    if not (loop.is_counted and is_const(loop.start, 0) and is_const(loop.step, 1)):
        return None
    is_length = count is not None and count.primitive == ops.Dim(0) and count.args[0] is table
    return table if is_length and is_large_matrix(table) else None


def _hoist_dot(
    dot: Op, tables: tuple[Value, Value], loops: tuple[LoopParts, LoopParts], storage: Storage
) -> bool:
    outer, inner = loops
    inside = {value for op in outer.op.walk() for value in definitions(op)}
    if not inside.isdisjoint(tables) or changes_any(outer.op, tables, storage):
        return False
    if could_be_noticed(outer.op, storage, counts_checks=True):
        return False
    with builder.before(outer.op), builder.stamped(dot.position, False):
        (rows, length), (columns, other) = map(ops.shape, tables)
        fits = ops.apply("equal", length, other) | (rows < 1) | (columns < 1)
        ops.require(fits, ValueError, _MISMATCH)
        common = slice(ops.cast(ops.apply("minimum", length, other), INT.dtype, weak=True))
        left, right = (ops.index(table, [EVERYTHING, common]) for table in tables)
        product = ops.matmul(left, ops.transpose(right, [1, 0]))
    with builder.before(dot), builder.stamped(dot.position, True):
        entry = ops.index(product, [outer.index, inner.index])
    remove(dot)
    replace_uses(inner.body, {dot.result: entry})
    return True
