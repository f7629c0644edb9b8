"""Lists, with Python's semantics, and the shadow tables that follow run-time aliasing.

A list of scalars has a shadow list for its cotangent. A list of arrays or of lists only holds
references, and needs none: each thing that it refers to has a shadow of its own.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

from srcad.ir import builder
from srcad.ir.nodes import Op, Value
from srcad.ir.primitive import Aliasing, ReverseSweep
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


@dataclasses.dataclass(frozen=True)
class _OnContainer(Linear):
    selects = pads = True
    text: ClassVar[str]
    shares: ClassVar[Aliasing]

    def python(self, op: Op, *args: str) -> str:
        return self.text.format(*args)

    def aliasing(self, op: Op) -> Aliasing:
        return self.shares


class ListOperation(_OnContainer):
    changes_list: ClassVar[bool] = False

    def written(self, op: Op) -> Sequence[Value]:
        return op.args[:1] if self.changes_list else ()

    def vjp(self, op: Op, sweep: ReverseSweep) -> None:
        if isinstance(element_type(op.args[0]), Scalar):
            self.undo(op, sweep.buffer(op.args[0]), sweep)

    def undo(self, op: Op, shadow: Value, sweep: ReverseSweep) -> None:
        """The adjoint on a list of scalars."""
        raise NotImplementedError(self.name)


class ListNew(ListOperation):
    label, text, shares, linear_operands = "list_new", "[]", Aliasing.NONE, 0


class ListLength(ListOperation):
    label, text, shares, linear_operands = "list_len", "len({})", Aliasing.NONE, 0

    def is_cheap(self, op: Op) -> bool:
        return True


class ListAppend(ListOperation):
    """`list_append(items, value)`."""

    label, text, shares = "list_append", "{}.append({})", Aliasing.KEEPS_ITEM
    linear_operands, changes_list = 2, True

    def undo(self, op: Op, shadow: Value, sweep: ReverseSweep) -> None:
        sweep.add(op.args[1], list_pop(shadow))


class ListPop(ListOperation):
    label, text, shares, changes_list = "list_pop", "{}.pop()", Aliasing.TAKES_ITEM, True

    def may_raise(self, op: Op) -> bool:
        return True

    def undo(self, op: Op, shadow: Value, sweep: ReverseSweep) -> None:
        list_append(shadow, _as_element(shadow, sweep.take(op.result) or 0))


class ListGet(ListOperation):
    """`list_get(items, index)`."""

    label, text, shares = "list_get", "{}[{}]", Aliasing.TAKES_ITEM

    def may_raise(self, op: Op) -> bool:
        return True

    def is_cheap(self, op: Op) -> bool:
        return True

    def undo(self, op: Op, shadow: Value, sweep: ReverseSweep) -> None:
        cotangent = sweep.take(op.result)
        if cotangent is not None:
            total = list_get(shadow, op.args[1]) + cotangent
            list_set(shadow, op.args[1], _as_element(shadow, total))


class ListSet(ListOperation):
    """`list_set(items, value, index)`."""

    label, text, shares = "list_set", "{0}[{2}] = {1}", Aliasing.KEEPS_ITEM
    linear_operands, changes_list = 2, True

    def may_raise(self, op: Op) -> bool:
        return True

    def undo(self, op: Op, shadow: Value, sweep: ReverseSweep) -> None:
        sweep.add(op.args[1], list_get(shadow, op.args[2]))
        list_set(shadow, op.args[2], _as_element(shadow, 0))


class NewTable(_OnContainer):
    label, text, shares, linear_operands = "table", "Shadows()", Aliasing.NONE, 0


class Shadow(_OnContainer):
    """`shadow(table, x)` is to a zeroed twin of the allocation behind `x` what `x` is to that.

    The table makes each twin on first use. That of a list of scalars has the list's length then.
    """

    label, text, shares = "shadow", "{}.of({})", Aliasing.TAKES_ITEM

    def is_cheap(self, op: Op) -> bool:
        return True


def list_new(element: Type) -> Value:
    return builder.emit(ListNew(), [], [ListOf(element)]).result


def list_len(items: Value) -> Value:
    return builder.emit(ListLength(), [items], [INT]).result


def list_append(items: Value, value: Any) -> None:
    builder.emit(ListAppend(), [items, value], [])


def list_pop(items: Value) -> Value:
    return builder.emit(ListPop(), [items], [element_type(items)]).result


def list_get(items: Value, at: Any) -> Value:
    return builder.emit(ListGet(), [items, at], [element_type(items)]).result


def list_set(items: Value, at: Any, value: Any) -> None:
    builder.emit(ListSet(), [items, value, at], [])


def new_table() -> Value:
    return builder.emit(NewTable(), [], [TABLE]).result


def shadow(table: Value, of: Value) -> Value:
    return builder.emit(Shadow(), [table, of], [of.type]).result
