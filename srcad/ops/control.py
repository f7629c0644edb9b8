"""Operations with regions. `srcad.ad` and the back ends give them their meaning."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol

from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, is_const
from srcad.ir.primitive import Aliasing, Flow, Passage, Primitive
from srcad.ir.types import INT, OBJECT, Array, ListOf, Scalar, Type
from srcad.ops.elementwise import cast
from srcad.ops.lists import list_new, new_table
from srcad.ops.shapes import zeros

LoopKind = Literal["forward", "reversed", "while"]
Seeds = Sequence[Value | None]  # None stands for zero


class _Alternatives(Primitive):
    """Its regions have no parameters, and the one that runs yields the results."""

    def aliasing(self, op: Op) -> Aliasing:
        return Aliasing.FLOWS

    def flows(self, op: Op) -> Sequence[Flow]:
        return [
            Flow(value, result, Passage.LEAVES, region)
            for region in op.regions
            for value, result in zip(region.results, op.results)
        ]

    def trim(self, op: Op, is_used: Callable[[Value], bool]) -> None:
        kept = [k for k, result in enumerate(op.results) if is_used(result)]
        op.results = _only(op.results, kept)
        for region in op.regions:
            region.results = _only(region.results, kept)

    def is_well_typed(self, op: Op) -> bool:
        return all(len(region.results) == len(op.results) for region in op.regions)


@dataclasses.dataclass(frozen=True)
class Branch(_Alternatives):
    """`if(condition)` runs the first of its two regions if the condition holds."""

    label = "if"
    pads = True


class Derivative(Protocol):
    """Emits the operations of a custom rule."""

    def pull_back(self, op: Op, seeds: Seeds, wanted: Sequence[bool], masked: bool) -> Seeds: ...

    def push_forward(self, op: Op, tangents: Seeds, masked: bool) -> list[Value]: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Custom(_Alternatives):
    """`custom(*inputs)` gives its one region a derivative. No back end sees it.

    There is no rule if the region always raises.
    """

    label = "custom"

    rule: Derivative | None
    captured: int = 0  # so many last operands are read by the rule, which has no terms for them

    def needed(self, op: Op) -> Sequence[Value]:
        return [*op.args, *op.results]  # its rule may read any of them


@dataclasses.dataclass(frozen=True)
class Loop(Primitive):
    """`loop(start, stop, step, *initial)`, whose parts `LoopParts` names.

        body parameters   index, *carried
        body yields       go_on, *following, *collected
        results           end, *final, *tapes

    A "forward" loop runs over `range(start, stop, step)` and a "reversed" one over the same
    numbers backwards; `step` is never 0. A "while" loop counts 0, 1, 2, ... and `stop` is the bool
    that says whether it runs at all. Any but a reversed loop ends after an iteration whose `go_on`
    is false. `range(start, end, step)` are the iterations that ran, and each tape is a list with
    one entry for each, in that range's order even if the loop is reversed. Tapes are never written.
    """

    label = "loop"
    pads = True

    kind: LoopKind

    def aliasing(self, op: Op) -> Aliasing:
        return Aliasing.FLOWS

    def flows(self, op: Op) -> Sequence[Flow]:
        loop, flows = LoopParts(op), []
        for initial, carried, following, final in zip(
            loop.initial, loop.carried, loop.following, loop.final
        ):
            flows.append(Flow(initial, carried, Passage.ENTERS))
            flows.append(Flow(initial, final, Passage.SKIPS))
            flows.append(Flow(following, carried, Passage.REPEATS, loop.body))
            flows.append(Flow(following, final, Passage.LEAVES, loop.body))
        for value, tape in zip(loop.collected, loop.tapes):
            flows.append(Flow(value, tape, Passage.COLLECTS, loop.body))
        return flows

    def needed(self, op: Op) -> Sequence[Value]:
        loop = LoopParts(op)
        return [*loop.bounds, loop.go_on]

    def trim(self, op: Op, is_used: Callable[[Value], bool]) -> None:
        loop = LoopParts(op)
        pairs = enumerate(zip(loop.carried, loop.final))
        slots = [k for k, (carried, final) in pairs if is_used(carried) or is_used(final)]
        tapes = [k for k, tape in enumerate(loop.tapes) if is_used(tape)]
        op.args = [*loop.bounds, *_only(loop.initial, slots)]
        loop.body.params[1:] = _only(loop.carried, slots)
        loop.body.results[1:] = _only(loop.following, slots) + _only(loop.collected, tapes)
        op.results[1:] = _only(loop.final, slots) + _only(loop.tapes, tapes)

    def is_well_typed(self, op: Op) -> bool:
        loop = LoopParts(op)
        counts = {len(part) for part in (loop.initial, loop.carried, loop.following, loop.final)}
        return len(counts) == 1 and len(loop.collected) == len(loop.tapes)


def _only(values: Sequence[Value], kept: Sequence[int]) -> list[Value]:
    return [values[k] for k in kept]


class LoopParts:
    """A view of a loop, which is stale once the loop has changed."""

    def __init__(self, op: Op) -> None:
        self.op, self.kind = op, op.as_a(Loop).kind
        (self.body,) = op.regions
        self.start, self.stop, self.step, *self.initial = op.args
        self.bounds = [self.start, self.stop, self.step]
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
        """Add a carried value, and return its final value."""
        at = 1 + len(self.initial)
        final = Value(carried.type, carried.name, self.op)
        self.op.args.append(initial)
        self.body.params.append(carried)
        self.body.results.insert(at, following)
        self.op.results.insert(at, final)
        return final

    def collect(self, value: Value) -> Value:
        """Add a tape of `value`."""
        self.body.results.append(value)
        name = value.name or "t"
        tape_name = f"{name.rstrip('s')}s" if "_tape" in name else f"{name}_tape"
        return self.op.add_result(ListOf(value.type), tape_name)


def loop(kind: LoopKind, bounds: Sequence[Any], body: Block) -> Op:
    """A loop that carries nothing yet. `body` takes the index and yields `go_on`."""
    return builder.emit(Loop(kind), bounds, [INT], [body])


def counted_loop(start: Any, stop: Any, body: Callable[[Value], None]) -> None:
    with builder.building(Block([Value(INT, "i")], [], [Const(True)])) as block:
        body(block.params[0])
    loop("forward", [start, stop, 1], block)


def branch(condition: Value, then: Block, otherwise: Block, types: Sequence[Type]) -> Op:
    return builder.emit(Branch(), [condition], types, [then, otherwise])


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
