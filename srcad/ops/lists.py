"""Lists, with Python's semantics, and the shadow tables that follow run-time aliasing.

A list of scalars has a shadow list for its cotangent. A list of arrays or of lists only holds
references, and needs none: each thing that it refers to has a shadow of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from srcad.ir import builder
from srcad.ir.nodes import Op, Value
from srcad.ir.primitive import Primitive, ReverseSweep
from srcad.ir.types import INT, TABLE, ListOf, Scalar, Type
from srcad.ops.elementwise import cast
from srcad.ops.linear import Linear


def element_type(items: Value) -> Type:
    assert isinstance(items.type, ListOf)
    return items.type.element


def _as_element(items: Value, number: Any) -> Value:
    element = element_type(items)
    assert isinstance(element, Scalar)
    return cast(number, element.dtype, element.weak)


class ListOperation(Linear):
    """`undo(op, shadow, sweep)` is the adjoint on a list of scalars."""

    selects = True

    def __init__(
        self,
        name: str,
        spelling: str,
        linear_operands: int,
        undo: Callable[[Op, Value, ReverseSweep], None] | None = None,
    ) -> None:
        super().__init__(name)
        self.spelling, self.linear_operands, self.undo = spelling, linear_operands, undo
        self.is_cheap = name in ("list_get", "list_len", "shadow")

    def python(self, op: Op, *args: str) -> str:
        return self.spelling.format(*args)

    def written(self, op: Op) -> Sequence[Value]:
        return op.args[:1] if self.name in ("list_append", "list_set", "list_pop") else ()

    def may_raise(self, op: Op) -> bool:
        return self.name in ("list_get", "list_set", "list_pop")

    def vjp(self, op: Op, sweep: ReverseSweep) -> None:
        if self.undo is not None and isinstance(element_type(op.args[0]), Scalar):
            self.undo(op, sweep.buffer(op.args[0]), sweep)


def _undo_append(op: Op, shadow: Value, sweep: ReverseSweep) -> None:
    sweep.add(op.args[1], list_pop(shadow))


def _undo_pop(op: Op, shadow: Value, sweep: ReverseSweep) -> None:
    list_append(shadow, _as_element(shadow, sweep.take(op.result) or 0))


def _undo_get(op: Op, shadow: Value, sweep: ReverseSweep) -> None:
    cotangent = sweep.take(op.result)
    if cotangent is not None:
        list_set(shadow, op.args[1], _as_element(shadow, list_get(shadow, op.args[1]) + cotangent))


def _undo_set(op: Op, shadow: Value, sweep: ReverseSweep) -> None:
    sweep.add(op.args[1], list_get(shadow, op.args[2]))
    list_set(shadow, op.args[2], _as_element(shadow, 0))


LIST_NEW = ListOperation("list_new", "[]", 0)
LIST_LEN = ListOperation("list_len", "len({})", 0)
LIST_APPEND = ListOperation("list_append", "{}.append({})", 2, _undo_append)  # (list, value)
LIST_POP = ListOperation("list_pop", "{}.pop()", 1, _undo_pop)
LIST_GET = ListOperation("list_get", "{}[{}]", 1, _undo_get)  # (list, index)
LIST_SET = ListOperation("list_set", "{0}[{2}] = {1}", 2, _undo_set)  # (list, value, index)

# `shadow(table, x)` is to a zeroed twin of the allocation behind `x` what `x` is to the allocation.
# The table makes each twin on first use. The twin of a list of scalars has the list's length then.
NEW_TABLE: Primitive = ListOperation("table", "Shadows()", 0)
SHADOW = ListOperation("shadow", "{}.of({})", 1)


def list_new(element: Type) -> Value:
    return builder.emit(LIST_NEW, [], [ListOf(element)]).result


def list_len(items: Value) -> Value:
    return builder.emit(LIST_LEN, [items], [INT]).result


def list_append(items: Value, value: Any) -> None:
    builder.emit(LIST_APPEND, [items, value], [])


def list_pop(items: Value) -> Value:
    return builder.emit(LIST_POP, [items], [element_type(items)]).result


def list_get(items: Value, at: Any) -> Value:
    return builder.emit(LIST_GET, [items, at], [element_type(items)]).result


def list_set(items: Value, at: Any, value: Any) -> None:
    builder.emit(LIST_SET, [items, value, at], [])


def new_table() -> Value:
    return builder.emit(NEW_TABLE, [], [TABLE]).result


def shadow(table: Value, of: Value) -> Value:
    return builder.emit(SHADOW, [table, of], [of.type]).result
