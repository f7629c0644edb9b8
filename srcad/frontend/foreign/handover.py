"""Checks on the stand-ins that real code gets for iterators, views and what the function defines.

An iterator is read to its end first, and a view or a function is given copies. A run is refused if
what that code does with them, or what the function changes meanwhile, could tell.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.errors import Position, UnsupportedError
from srcad.frontend.foreign import early_effects, reach
from srcad.frontend.model import lifting, specialising
from srcad.frontend.model.recipes import Build
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import (
    Closure,
    Datum,
    Poison,
    Ref,
    View,
    is_object,
    is_static,
    plain,
)
from srcad.frontend.model.values import Iterator as AbstractIterator
from srcad.frontend.python import attributes, namespaces, read_ahead
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value
from srcad.ir.primitive import Effect
from srcad.ir.types import BOOL
from srcad.runtime import loans


@dataclasses.dataclass(eq=False)
class Loan:
    """A stand-in that the code may keep."""

    real: Value
    is_stale: Callable[[], bool]  # whether the interpreter's objects have changed since
    reading: read_ahead.Reading | None  # None for a view
    changes: early_effects.Changes | None = None


class Handover:
    """Of the arguments of one call."""

    def __init__(self) -> None:
        self._start = len(builder.cursor.block.ops)
        self._parts: list[Datum] = []
        self._plans: list[Build] = []
        self._readings: dict[int, read_ahead.Reading] = {}
        self._holders: dict[int, Datum] = {}  # of attributes
        self._copied: list[Datum] = []  # objects and nested functions
        # One for all that is assumed of the call. A repeated run could not test a second.
        self.assumption = functools.cache(specialising.assumption)

    def plan(self, part: Datum, usual: Callable[[Datum], Any]) -> Any:
        """The recipe of a stand-in holds its number, by which `check` finds its operation."""
        if type(part) is tuple and is_static(part):  # a class may be among them
            return tuple(self.plan(item, usual) for item in part)
        if isinstance(part, Ref) or (isinstance(part, Closure) and not part.is_real):
            self._copied.append(part)
        if not (isinstance(part, AbstractIterator | View) or _has_copied_attributes(part)):
            return usual(part)
        for earlier, made in zip(self._parts, self._plans):
            if earlier is part:
                return made
        reading = read_ahead.to_its_end(part) if isinstance(part, AbstractIterator) else None
        inner = usual(reading.items if reading else part)
        number = len(self._parts)
        if reading is not None:
            self._readings[number] = reading
        elif not isinstance(part, View):
            self._holders[number] = namespaces.payload(part)
        self._parts.append(part)
        self._plans.append(Build(loans.ReadAhead if reading else loans.stand_in, (inner, number)))
        return self._plans[-1]

    def check(self, call: Op) -> None:
        if call.effect is Effect.PURE:  # it keeps nothing, and reads all
            return
        expire_before(call, views_too=call.effect is Effect.OPAQUE)
        makers = builder.cursor.block.ops[self._start :] if self._parts else []
        makers = [op for op in makers if any(ops.callee(op) is f for f in loans.MAKERS)]
        # Only what is assumed of an iterator can be tested by a repeated run, so it comes last.
        for maker in sorted(makers, key=lambda op: ops.callee(op) is loans.ReadAhead):
            number = plain(maker.args[-1])
            part = self._parts[number]
            if number in self._readings:
                _lend_iterator(maker, self._readings[number], self._copied)
            elif isinstance(part, View):
                _lend_view(maker, part)
            elif call.effect is Effect.OPAQUE and not trace.hints.is_final:
                _lose_if_assigned(maker.result, self._holders[number], call, self.assumption())


def _has_copied_attributes(part: Datum) -> bool:
    if isinstance(part, Ref) and part.cls is namespaces.Variables:
        holder = namespaces.payload(part)
        return holder.origin is not None and holder in trace.heap
    if isinstance(part, type):
        return part.__module__ == lifting.LOCAL_MODULE
    return isinstance(part, Closure) and not part.is_real


def _lose_if_assigned(
    real: Value, owner: Datum, call: Op, require: Callable[[Datum], None] | None
) -> None:
    if require is None:
        lost = _assigned_at(call.position)
        trace.heap[owner if isinstance(owner, Ref) else attributes.variables(owner)] = lost
        return
    with builder.before(call):
        before = ops.callback(
            loans.attributes_in, [real], effect=Effect.ORDERED, only_checks=True
        ).result
    is_intact = ops.callback(
        loans.is_as_it_was, [real, before], {}, [BOOL], Effect.ORDERED, only_checks=True
    )
    require(is_intact.result)


@functools.lru_cache  # the same object on each pass over a loop, which then settles
def _assigned_at(position: Position | None) -> Poison:
    code = "opaque code" + (f" at {position.label()}" if position else "")
    return Poison(
        f"cannot follow the attributes that {code} has assigned to a copy of this object",
        "Have that code return the new values instead.",
    )


def _keep_for_later_runs(maker: Op) -> None:
    """A repeated run does not make the call again, so it needs the very object that this got."""
    maker.primitive = dataclasses.replace(maker.as_a(ops.Callback), effect=Effect.ORDERED)


def _lend_iterator(maker: Op, reading: read_ahead.Reading, copied: list[Datum]) -> None:
    _keep_for_later_runs(maker)
    changes = early_effects.mark(maker.result, reading, copied) if reading.makes_changes else None
    trace.stand_ins.append(Loan(maker.result, reading.is_stale, reading, changes))


def _lend_view(maker: Op, view: View) -> None:
    def shown() -> Any:
        held = trace.heap.get(view.lists[0])
        return tuple(held) if isinstance(held, dict) and "keys" in view.cls.__name__ else held

    def is_stale(before: Any) -> bool:
        is_alive = view.lists[0] in trace.heap
        return is_alive and not read_ahead.is_same(shown(), before)

    _keep_for_later_runs(maker)
    trace.stand_ins.append(Loan(maker.result, functools.partial(is_stale, shown()), None))


def _emit(function: Callable[..., None], *args: Any) -> None:
    ops.callback(function, args, {}, [], Effect.ORDERED, only_checks=True)


def expire_before(call: Op, views_too: bool = True) -> None:
    """`call` may get at a stand-in that was lent earlier."""
    for loan in trace.stand_ins:
        home = loan.real.op.block if loan.real.op else None
        if home is None or not loan.is_stale():
            continue
        is_at_hand = home in builder.cursor.open_blocks
        if loan.reading is not None:
            with builder.before(call) if is_at_hand else builder.building(home):
                _emit(loans.expire, loan.real)
        elif is_at_hand and views_too:
            with builder.before(call):
                _emit(_require_out_of_reach, loan.real, list(filter(is_object, call.args)))


def check(block: Block) -> None:
    """Mind the effects of the iterators that were lent in the block, and writes to their arrays."""
    inside = set(block.walk()) if trace.stand_ins else set()
    lent = [loan for loan in trace.stand_ins if loan.real.op in inside]
    trace.stand_ins = [loan for loan in trace.stand_ins if loan not in lent]
    storage = Storage.of(block) if lent else None
    for loan in lent:
        reading, maker = loan.reading, loan.real.op
        if reading is None:
            continue
        assert storage is not None and maker is not None and maker.block is not None
        writers = set(_writers_after(maker, reading, storage))
        at_hand = writers.intersection(maker.block.walk())
        _expire_at(at_hand, maker, reading)
        with builder.building(maker.block), builder.stamped(maker.position, False):
            if writers - at_hand or loan.is_stale():
                _emit(loans.expire, loan.real)
        early_effects.place_checks(maker, reading, loan.changes, block, storage)


def _expire_at(writers: set[Op], maker: Op, reading: read_ahead.Reading) -> None:
    """A loop over an array may well write to the entries that it has been given already."""
    arrays = [read.args[0] for read in reading.entry_reads] if writers else []
    with builder.before(maker):
        snapshots = [ops.copy(array) for array in arrays]
    for writer in writers:
        with builder.after(writer):
            for array, snapshot in zip(arrays, snapshots):
                _emit(loans.expire_if_rest_differs, maker.result, snapshot, array)
            if not arrays:
                _emit(loans.expire, maker.result)


def _writers_after(maker: Op, reading: read_ahead.Reading, storage: Storage) -> Iterator[Op]:
    for memory in reading.memory:
        for writer in storage.writers(memory):
            if storage.start[writer] > storage.start[maker] and not writer.is_a(ops.Callback):
                yield writer


def _require_out_of_reach(view: object, roots: list[object]) -> None:
    if reach.Reach(roots).surely_includes(view):
        raise UnsupportedError(
            "opaque code has kept a view of a dict, and would not see that the dict has changed",
            "Give it a list, or make the change first.",
        )
