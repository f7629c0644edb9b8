"""Runs a generator to its end before its items are needed, where nothing can tell.

Only one generator can drive a loop, so `zip` does this to any others. So does `next`.
"""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from srcad import ops
from srcad.analysis.storage import Storage, is_memory, root
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import borrowing, callbacks
from srcad.frontend.model import dynamic_lists
from srcad.frontend.model.trace import Raised, Restart, refuse, trace
from srcad.frontend.model.values import (
    Bound,
    Changes,
    Choice,
    Closure,
    Datum,
    DynamicList,
    Frame,
    Items,
    Local,
    OwnKey,
    Poison,
    Ref,
    is_array,
    is_fixed_list,
    plain,
)
from srcad.frontend.model.values import Iterator as AbstractIterator
from srcad.frontend.numpy import identity
from srcad.frontend.python import calls, iteration, namespaces
from srcad.frontend.syntax.scopes import mentioned, scope_of
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, free_values, is_const, walk
from srcad.ir.primitive import Aliasing, Effect
from srcad.ir.types import ListOf
from srcad.runtime import portable

_REUSED = "cannot hand on a generator that changes what it has yielded", "Yield a copy."
_HANDED_OVER = Poison(
    "cannot tell how much of this iterator is left, since code that is not followed was given it",
    "Make it a list.",
)
_SHARED = Poison(
    "cannot share an iterator with a generator that is paused",
    "Take the items from one of them, or make it a list.",
)


@dataclasses.dataclass(frozen=True)
class Inputs:
    """What a generator that was run early has read."""

    entries: dict[tuple[Ref, str | None], Any]  # a variable or, with no name, a whole object
    progress: dict[Ref, Any]  # of the iterators that it can reach
    values: set[Value]
    outside: dict[Ref, Any]
    frames: set[Frame]  # of the generators that it can reach

    @property
    def memory(self) -> set[Value]:
        return {root(value) for value in self.values if is_memory(value)}

    def are_unchanged(self) -> bool:
        changed_outside = (ref for ref in trace.heap if ref.origin is not None)
        return all(is_same(_held(*place), held) for place, held in self.entries.items()) and all(
            is_same(trace.heap[ref], self.outside.get(ref)) for ref in changed_outside
        )


class _State:
    """What a generator yields and goes on using, so that neither side may change it."""

    def __init__(self, inputs: Inputs) -> None:
        self.entries: dict[tuple[Ref, str | None], Any] = {}
        self.memory: set[Value] = set()
        self._earlier = set(trace.heap) - inputs.frames

    def note(self, item: Datum) -> None:
        yielded = inputs_of(item)
        if not (yielded.entries or yielded.memory):
            return
        frames = (ref for ref in trace.heap if isinstance(ref, Frame) and ref not in self._earlier)
        held = (trace.heap[frame] for frame in frames)
        kept = inputs_of(tuple(v for one in held if isinstance(one, dict) for v in one.values()))
        self.memory |= yielded.memory & kept.memory
        for place in yielded.entries.keys() & kept.entries.keys():
            self.entries.setdefault(place, yielded.entries[place])


def items_of(generator: AbstractIterator) -> Items:
    block, depth = builder.cursor.block, len(trace.open_blocks)
    start, before = len(block.ops), inputs_of(generator)
    loops, state = len(trace.after_turn), _State(before)
    items = _all_items(generator, state.note)
    emitted = block.ops[start:]
    before.entries.update({at: held for at, held in state.entries.items() if at[0] in trace.heap})
    if any(op.is_a(ops.Loop) and _is_endless(op) for op in walk(emitted)):
        way_out = "Put it first in `zip`, use `islice`, or write a class with `__next__`."
        refuse("cannot pause an endless generator", way_out)
    acts = (op.is_a(ops.Store, ops.Scatter) or op.effect.is_observable for op in walk(emitted))
    if any(acts) or _changes(emitted, emitted, state.memory) or not before.are_unchanged():
        _refuse()
    for other, held in before.progress.items():
        if other is not generator.state and not is_same(trace.heap.get(other), held):
            trace.heap[other] = _SHARED

    def at(k: Datum) -> Any:
        if not before.are_unchanged():
            _refuse()
        inner = [
            op for region in trace.open_blocks[depth:] for op in region.ops if region is not block
        ]
        check_writes(Block(ops=[*block.ops[start + len(emitted) :], *inner]))
        if len(trace.after_turn) > loops:  # a later turn will resume it
            trace.after_turn[loops].append(check_writes)
        return items.at(k)

    def check_writes(turn: Block) -> None:
        if _changes(emitted, turn.ops, state.memory):
            _refuse()

    return dataclasses.replace(items, at=at)


def _changes(generator: Sequence[Op], others: Sequence[Op], state: set[Value]) -> bool:
    """Whether the `others` may write to memory from outside the generator, or to its `state`."""
    inputs = state | {root(value) for value in free_values(generator) if is_memory(value)}
    written = {root(value) for op in walk(others) for value in op.primitive.written(op)}
    if not inputs.isdisjoint(written):
        return True
    if not (inputs and written and any(map(_may_have_aliases, inputs | written))):
        return False
    so_far = [op for block in builder.cursor.open_blocks for op in block.ops]
    storage = Storage(list(dict.fromkeys([*so_far, *others])))
    reached = {group for value in inputs for group in storage.classes_within(value)}
    # An array that it only hands on is the same one, whenever that happens.
    readers = (op for op in walk(generator) if not (op.is_view or op.regions or op.is_a(ops.Dim)))
    read = {
        storage.find(value)
        for op in readers
        for value in op.args
        if is_memory(value) and op.aliasing is not Aliasing.KEEPS_ITEM
    }
    return not (read & reached).isdisjoint(map(storage.find, written))


def _may_have_aliases(memory: Value) -> bool:
    maker = memory.op
    is_chosen = maker is not None and (bool(maker.regions) or maker.is_a(ops.ListOperation))
    return is_chosen or memory in trace.loop_of or isinstance(memory.type, ListOf)


def _all_items(generator: AbstractIterator, note: Callable[[Datum], None]) -> Items:
    outer = trace.handled, trace.handlers
    trace.handled, trace.handlers = (Exception,), ()  # it may never be asked for a faulty item
    here = builder.cursor.position
    position = None if here is None else dataclasses.replace(here, handled=trace.handled)
    try:
        with builder.stamped(position, builder.cursor.derived):
            return iteration.indexable(iteration.to_list(generator, note))
    except Raised as raised:
        if raised.is_emitted:
            raise
        _refuse()
    finally:
        trace.handled, trace.handlers = outer


def resumable(generator: AbstractIterator) -> AbstractIterator:
    """A generator that is used more than once, as an iterator over all that it will yield."""
    block = builder.cursor.block
    start = len(block.ops)
    items = items_of(generator)
    if any(op.is_a(ops.Loop) and _may_be_endless(op) for op in walk(block.ops[start:])):
        refuse(
            "cannot resume a generator that may be endless", "Loop over it once, or use a class."
        )
    return iteration.new_iterator(items)


@dataclasses.dataclass(frozen=True)
class Reading:
    """An iterator that has been run to its end, for code that takes as many items as it likes."""

    items: Any
    entries: dict[tuple[Ref, str | None], Any]  # what it has read of the interpreter's objects
    memory: set[Value]  # and of arrays and lists that were there before
    changed: dict[Ref, Any]  # the objects that it has changed, with what they held before
    written: set[Value]  # the same for memory
    effects: list[Op]
    entry_reads: list[Op]  # see `_entry_reads`
    shares_items: bool  # with another iterator
    may_reuse_items: bool  # it writes to an array that it yields
    ends_at_last_item: bool  # nothing is left for it to do then

    @property
    def makes_changes(self) -> bool:
        return bool(self.changed or self.written)

    def watch(self, places: Sequence[tuple[Ref, str]]) -> None:
        """From now on it is stale if these change, or those that it has read."""
        self.entries.update({place: _held(*place) for place in (*self.entries, *places)})

    def is_stale(self) -> bool:
        alive = ((place, held) for place, held in self.entries.items() if place[0] in trace.heap)
        return not all(is_same(_held(*place), held) for place, held in alive)


def to_its_end(iterator: AbstractIterator) -> Reading:
    block = builder.cursor.block
    start, before, heap = len(block.ops), inputs_of(iterator), dict(trace.heap)
    items = _as_they_were_yielded(iterator, _State(before))
    emitted = list(walk(block.ops[start:]))
    if any(op.is_a(ops.Loop) and _is_endless(op) for op in emitted):
        refuse("cannot hand an endless iterator to code that is not followed", "Use `islice`.")
    trace.heap[iterator.state] = _HANDED_OVER
    older = {root(value) for value in free_values(block.ops[start:]) if is_memory(value)}
    calls_back = [op for op in emitted if op.is_a(ops.Callback)]
    written = (v for op in emitted if op not in calls_back for v in op.primitive.written(op))
    others = (state for state in before.progress if state is not iterator.state)
    places = (at for at, held in before.entries.items() if not is_same(_held(*at), held))
    outside = (ref for ref in trace.heap if ref.origin is not None)
    changed = [ref for ref, _ in places]
    changed += [ref for ref in outside if not is_same(trace.heap[ref], heap.get(ref))]
    return Reading(
        items,
        {place: _held(*place) for place in _places_read(iterator, before)},
        older,
        changed={ref: heap.get(ref, {}) for ref in changed},
        written=older.intersection(map(root, written)),
        effects=list(filter(_acts, calls_back)),
        entry_reads=_entry_reads(iterator.source, emitted, older),
        shares_items=any(state.site in trace.hints.stepped for state in others),
        may_reuse_items=any(ops.callee(op) is require_as_yielded for op in calls_back),
        ends_at_last_item=all(map(_ends_with_yield, before.frames)),
    )


def _entry_reads(source: Items | Frame, emitted: list[Op], older: set[Value]) -> list[Op]:
    """One for each array, if item `k` is made of entry `k` of each and of no other memory."""
    loops = [ops.LoopParts(op) for op in emitted if op.is_a(ops.Loop)]
    if not isinstance(source, Items) or len(loops) > 1:
        return []
    if loops and is_const(loops[0].start, 0) and is_const(loops[0].step, 1):
        turns: list[Any] = [loops[0].index]
    elif not loops and isinstance(source.length, int):
        turns = list(range(source.length))
    else:
        return []
    reads: dict[Value, list[Op]] = {}
    for op in (op for op in emitted if not op.is_a(ops.Dim)):
        if any(is_memory(arg) and root(arg) in older for arg in op.args):
            if not op.is_a(ops.Index) or op.args[0].ndim != 1 or op.result.is_array:
                return []
            reads.setdefault(op.args[0], []).append(op)
    is_in_turn = all([plain(op.args[-1]) for op in same] == turns for same in reads.values())
    return [same[0] for same in reads.values()] if is_in_turn else []


def handed_over(iterator: AbstractIterator) -> Any:
    """A list of its items, for code that takes them all."""
    return to_its_end(iterator).items


def _as_they_were_yielded(iterator: AbstractIterator, state: _State) -> Any:
    """A list of its items, unless it changes one after yielding it."""
    start, place = len(builder.cursor.block.ops), (*trace.site(), "writes to its items")
    yielded: set[Value] = set()
    with trace.within("as yielded"):
        copies = dynamic_lists.new_list(()) if place in trace.hints.static else None

    def note(item: Datum) -> None:
        state.note(item)
        for array in filter(is_array, identity.leaves(item)):
            yielded.add(array)
            if copies is not None:
                calls.method(copies, "append", (array, ops.copy(array)))

    items = iteration.to_list(iterator, note)
    held = ((at, old) for at, old in state.entries.items() if at[0] in trace.heap)
    if not all(is_same(_held(*at), old) for at, old in held):
        refuse(*_REUSED)
    if copies is not None:
        pairs = callbacks.passed(copies)
        ops.callback(require_as_yielded, [pairs], {}, [], Effect.ORDERED, only_checks=True)
    elif yielded and _may_write_to(yielded, Storage(builder.cursor.block.ops[start:])):
        trace.hints.static.add(place)
        raise Restart
    return items


def _may_write_to(arrays: set[Value], storage: Storage) -> bool:
    return any(op.is_a(ops.Store, ops.Scatter) for one in arrays for op in storage.writers(one))


@portable
def require_as_yielded(pairs: list[tuple[Any, Any]]) -> None:
    if any(array.tobytes() != copy.tobytes() for array, copy in pairs):
        raise UnsupportedError(
            "cannot hand on a generator that changes what it has yielded", "Yield a copy."
        )


def _acts(call: Op) -> bool:
    callback = call.as_a(ops.Callback)
    only_reads = callback.only_checks or callback.only_looks or borrowing.is_fetch(call)
    return call.effect.is_observable and not only_reads


def _ends_with_yield(frame: Frame) -> bool:
    assert frame.closure is not None and frame.closure.node is not None
    last = frame.closure.node.body[-1]
    if isinstance(last, ast.For) and not last.orelse:
        last = last.body[-1]
    return isinstance(last, ast.Expr) and isinstance(last.value, ast.Yield)


def _places_read(iterator: AbstractIterator, inputs: Inputs) -> list[tuple[Ref, str | None]]:
    """Of an object, only the attributes that the generators name: most often others change."""
    read = {place: held for place, held in inputs.entries.items() if place[1] is not None}
    code = [frame.closure.node for frame in inputs.frames if frame.closure and frame.closure.node]
    names = {
        part.attr for node in code for part in ast.walk(node) if isinstance(part, ast.Attribute)
    }
    for (ref, variable), held in inputs.entries.items():
        if variable is None and isinstance(held, dict):
            read.update({(ref, name): held[name] for name in names if name in held})
    sources = iterator.source.lists if isinstance(iterator.source, Items) else ()
    given = [*read.values(), *sources, *(arg for frame in inputs.frames for arg in frame.arguments)]
    containers = [v for v in given if isinstance(v, Ref) and v.cls in (list, dict, set)]
    return [*read, *((ref, None) for ref in containers)]


def may_read(source: Datum, target: Ref) -> bool:
    """Whether `source`, or a handler of an error on the way, could see `target` half filled."""
    if not isinstance(source, AbstractIterator):
        has_several = is_fixed_list(source) or (type(source) is tuple and len(source) > 1)
        return has_several and bool(trace.handled)
    is_reached_otherwise = target.origin is not None or target.cls is namespaces.Variables
    if isinstance(source.source, Frame) and (is_reached_otherwise or trace.handled):
        return True
    return (target, None) in inputs_of(source).entries


def _may_be_endless(op: Op) -> bool:
    loop = ops.LoopParts(op)
    return loop.kind == "while" or (isinstance(loop.stop, Const) and loop.stop.value > 2**60)


def _is_endless(op: Op) -> bool:
    goes_on = op.regions[0].results[0]
    return _may_be_endless(op) and isinstance(goes_on, Const) and bool(goes_on.value)


def _refuse() -> NoReturn:
    refuse(
        "cannot pause a generator that writes, has effects, or reads what changes meanwhile",
        "Use it in one loop, beside no other generator, or make it a list.",
    )


def _held(ref: Ref, name: str | None) -> Any:
    contents = trace.heap.get(ref)
    return contents.get(name) if name is not None and isinstance(contents, dict) else contents


def is_same(a: Any, b: Any) -> bool:
    """Merging rebuilds containers, with the very same numbers and objects in them."""
    if isinstance(a, dict) and isinstance(b, dict):
        return list(a) == list(b) and all(map(is_same, a.values(), b.values()))
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(is_same, a, b))
    if dataclasses.is_dataclass(a) and type(a) is type(b) and not isinstance(a, Ref | type):
        return a is b or is_same(vars(a), vars(b))
    return a is b


def inputs_of(reader: Datum) -> Inputs:
    entries: dict[tuple[Ref, str | None], Any] = {}
    progress: dict[Ref, Any] = {}
    pending: list[Any] = [reader]
    seen: dict[int, object] = {}  # which keeps them alive, so that their ids stay their own
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, AbstractIterator):
            progress[value.state] = trace.heap.get(value.state)
        for place in _places(value, pending):
            if place not in entries:
                entries[place] = held = _held(*place)
                pending.append((*held, *held.values()) if isinstance(held, dict) else held)
    values = {v for v in seen.values() if isinstance(v, Value)}
    outside = {ref: held for ref, held in trace.heap.items() if ref.origin}
    sources = (v.source for v in seen.values() if isinstance(v, AbstractIterator))
    frames = {source for source in sources if isinstance(source, Frame)}
    return Inputs(entries, progress, values, outside, frames)


def _places(value: object, pending: list[Any]) -> Iterator[tuple[Ref, str | None]]:
    """The mutable places that `value` leads to directly. Its other parts join `pending`."""
    match value:
        case AbstractIterator(source=Frame() as frame):
            pending += [frame.closure, *trace.heap[frame].values()]
        case AbstractIterator(source=Items(lists=lists)) | Items(lists=lists):
            pending += lists
        case Changes(owner=owner) | Local(value=owner) | OwnKey(instance=owner):
            pending.append(owner)
        case type():
            members = (member for base in value.__mro__ for member in vars(base).values())
            pending += [member for member in members if isinstance(member, Local)]
        case Closure(node=node, parent=parent) if node is not None:
            pending += [value.attributes, *(value.defaults or {}).values()]
            while parent is not None and parent.closure is not None:
                yield from (
                    (parent, name) for name in mentioned(*node.body) - scope_of(node).locals
                )
                parent = parent.closure.parent
        case Ref():
            pending.append(value.cls)
            yield value, None
        case tuple(parts) | Choice(options=parts) | DynamicList(columns=parts):
            pending += parts
        case Bound(function, args):
            pending += [function, *args]
