"""Lists of run-time length that a solver's function reads. Its rule follows only arrays."""

from __future__ import annotations

import operator

from srcad import ops
from srcad.frontend.model.trace import trace
from srcad.frontend.python import calls
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value, as_value, free_values, operands, substitute
from srcad.ir.types import ListOf, Scalar, is_inexact
from srcad.ops.control import counted_loop


def read_as_arrays(block: Block) -> None:
    """Once a refusal calls for it, have the block read copies of its lists of floats."""
    for items in free_values(block.ops):
        element = items.type.element if isinstance(items.type, ListOf) else None
        if not (isinstance(element, Scalar) and is_inexact(element)):
            continue
        users = [op for op in block.walk() if any(arg is items for arg in operands(op))]
        is_only_read = all(op.is_a(ops.ListGet, ops.ListLength) for op in users)
        if is_only_read and trace.offer("a solver's lists", anywhere=True):
            array = _packed(items, element)
            for op in users:
                _read_from(array, op, block)


def _packed(items: Value, element: Scalar) -> Value:
    length = ops.list_len(items)
    array = ops.zeros([length], element.dtype)

    def store(k: Value) -> None:
        calls.call(operator.setitem, [array, k, ops.list_get(items, k)])

    counted_loop(0, length, store)
    return array


def _read_from(array: Value, op: Op, block: Block) -> None:
    with builder.building() as reading:
        if op.is_a(ops.ListLength):
            value = ops.dim(array, 0)
        else:
            entry = as_value(calls.call(operator.getitem, [array, op.args[1]]))
            value = ops.cast(entry, op.result.dtype, op.result.is_weak)
    holder = op.block
    assert holder is not None
    holder.insert(holder.ops.index(op), reading.ops)
    holder.ops.remove(op)
    substitute(block.ops, {op.result: value})
    block.results = [value if result is op.result else result for result in block.results]
