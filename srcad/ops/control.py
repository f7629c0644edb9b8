"""Operations with regions. `srcad.ad` and the back ends give them their meaning.

`if(condition)` has two regions without parameters, each of which yields the results.
`loop` is described by the class `Loop`.
`custom(*inputs, rule=)` has one region, which yields the results. It only steers differentiation,
and is inlined before a back end sees it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, is_const
from srcad.ir.primitive import Primitive
from srcad.ir.types import INT, OBJECT, Array, ListOf, Scalar, Type
from srcad.ops.elementwise import cast
from srcad.ops.lists import list_new, new_table
from srcad.ops.shapes import zeros

IF, LOOP, CUSTOM = Primitive("if"), Primitive("loop"), Primitive("custom")


class Loop:
    """Names the parts of `loop(start, stop, step, *initial, kind=)`.

        body parameters   index, *carried
        body yields       go_on, *following, *collected
        results           end, *final, *tapes

    A "forward" loop runs over `range(start, stop, step)` and a "reversed" one over the same
    numbers backwards; `step` is never 0. A "while" loop counts 0, 1, 2, ... and `stop` is the bool
    that says whether it runs at all. Any but a reversed loop ends after an iteration whose `go_on`
    is false. `range(start, end, step)` are the iterations that ran, and each tape is a list with
    one entry for each, in that range's order even if the loop is reversed. Tapes are never written.
    """

    def __init__(self, op: Op) -> None:
        self.op, self.kind = op, op.attrs["kind"]
        (self.body,) = op.regions
        self.start, self.stop, self.step, *self.initial = op.args
        self.index, *self.carried = self.body.params
        split = 1 + len(self.initial)
        self.go_on, self.end = self.body.results[0], op.results[0]
        self.following, self.collected = self.body.results[1:split], self.body.results[split:]
        self.final, self.tapes = op.results[1:split], op.results[split:]

    @property
    def is_counted(self) -> bool:
        """Whether it runs over its whole range."""
        return self.kind != "while" and is_const(self.go_on, True)

    def carry(self, initial: Value, carried: Value, following: Value) -> Value:
        """Add a carried value, and return its final value. This view is stale afterwards."""
        at = len(self.op.args) - 2
        final = Value(carried.type, carried.name, self.op)
        self.op.args.append(initial)
        self.body.params.append(carried)
        self.body.results.insert(at, following)
        self.op.results.insert(at, final)
        return final

    def collect(self, value: Value) -> Value:
        """Add a tape of `value`. This view is stale afterwards."""
        self.body.results.append(value)
        name = value.name or "t"
        return self.op.add_result(
            ListOf(value.type), f"{name.rstrip('s')}s" if "_tape" in name else f"{name}_tape"
        )


def loop(kind: str, bounds: Sequence[Any], body: Block, **attrs: Any) -> Op:
    """A loop that carries nothing yet. `body` takes the index and yields `go_on`."""
    return builder.emit(LOOP, bounds, [INT], [body], kind=kind, **attrs)


def counted_loop(start: Any, stop: Any, body: Callable[[Value], None]) -> None:
    with builder.building(Block([Value(INT, "i")], [], [Const(True)])) as block:
        body(block.params[0])
    loop("forward", [start, stop, 1], block)


def branch(condition: Value, then: Block, otherwise: Block, types: Sequence[Type]) -> Op:
    return builder.emit(IF, [condition], types, [then, otherwise])


def undefined(type_: Type) -> Value:
    """A harmless stand-in, for a path on which the value is never used."""
    if isinstance(type_, Scalar):
        return cast(0, type_.dtype, type_.weak)
    if isinstance(type_, Array):
        return zeros([n or 0 for n in type_.dims], type_.dtype)
    if isinstance(type_, ListOf):
        return list_new(type_.element)
    if type_ == OBJECT:
        return Const(None)
    return new_table()
