"""Lets a program run again without repeating its effects.

A run that meets something it was not compiled for is abandoned and started afresh, and a pullback
runs its function a second time. Prints, draws and other opaque calls are then replayed from here.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import operator
import random
import threading
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.calling import lending, snapshots
from srcad.calling.kept_arrays import map_arrays, recorded
from srcad.calling.late_calls import CalledTooLate, FollowedTooLate
from srcad.frontend.foreign import live_settings, purity, reach
from srcad.frontend.foreign.borrowing import FETCHES
from srcad.frontend.model.outer_changes import is_store
from srcad.frontend.model.reifying import list_of_columns
from srcad.frontend.model.signature import Path
from srcad.frontend.python import float_errors
from srcad.ir.nodes import Const, Function, Op, Value
from srcad.ir.primitive import Effect
from srcad.ir.types import OBJECT
from srcad.ops.calls import Callback, Operand
from srcad.runtime import cleanups, loans, support

Array = np.ndarray[Any, Any]
Watch = Callable[[Callable[[], Any], int | None, "Entries"], Any]  # makes each opaque call
# A call's `turn`, whether it `lends`, and whether its result becomes the program's own values.
Manner = tuple[int | None, bool, bool]
_LOOKS = (len, bool, str, format, copy.deepcopy, *FETCHES, operator.contains, operator.eq)
_MAKERS = contextlib.ExitStack, functools.singledispatch, functools.cmp_to_key, *loans.MAKERS
# By id, since these are asked for every call and not every callable has a hash.
_LEAVE_NO_TRACE = frozenset(map(id, (*_LOOKS, *_MAKERS)))
_FETCHING = frozenset(map(id, FETCHES))


@dataclasses.dataclass(frozen=True)
class Entry:
    callee: str
    trail: str  # of its position
    result: Any  # with each array as it has been `recorded`
    arrays: list[Array]  # what the call left in its array arguments
    undo: Callable[[], object] | None  # makes it as if the call had not happened, if anything can
    objects: list[snapshots.Snapshot]  # the same, of the objects that each run makes anew
    error: BaseException | None = None
    original: Any = None  # the result itself, if an object may still hold it
    shared: lending.Saved | None = None  # as an opaque call left them
    inputs: lending.Saved = ()  # those of the program that it changed
    retained: Mapping[int, Array] | None = None  # the array arguments that it kept, by position
    rearranged: lending.Saved = ()  # the arrays in its containers, if they are others than before

    def is_call_of(self, callee: str, trail: str) -> bool:
        """A wrapper may have the name of what it calls, but it is called from further out.
        A fetch from another place is of another part."""
        is_nested = self.trail.startswith(trail) or trail.startswith(self.trail)
        is_placed = is_nested or any(callee == fetch.__name__ for fetch in FETCHES)
        return callee == self.callee and (trail == self.trail or not is_placed)

    def is_left_out_for(self, callee: str) -> bool:
        return callee != self.callee and any(self.callee == one.__name__ for one in _MAKERS)

    def replayed(self, arrays: list[Array], objects: Sequence[Any]) -> Any:
        if self.error is not None:
            raise self.error
        for snapshot, twin in zip(self.objects, objects):
            snapshot.copy_into(twin)
        for array, content in zip(arrays, self.arrays):
            if array.flags.writeable and array.shape == content.shape:
                array[...] = content
        for array, content in self.rearranged:
            lending.refill(array, content)
        return map_arrays(lambda kept: kept.replayed(arrays), self.result)


class Entries(list[Entry]):
    """The effects of one call, over all the runs that it takes."""

    def __init__(self) -> None:
        # What undoes each store to an outside object, and how many entries came before it.
        self.stores: list[tuple[int, Callable[[], object]]] = []
        self.settings: dict[tuple[int, Path], Any] = {}  # as they were after so many entries
        self.looks: dict[Hashable, Any] = {}  # what pure calls saw between those entries
        self.parts = lending.CopiedParts()
        self.inputs = lending.InputHistory()
        self.is_complete = False

    def copy(self) -> Entries:
        twin = Entries()
        twin += self
        twin.settings, twin.looks = dict(self.settings), dict(self.looks)
        twin.is_complete = self.is_complete
        return twin

    @property
    def ends_with_store(self) -> bool:
        return bool(self.stores) and self.stores[-1][0] == len(self)

    def take_back_stores(self) -> None:
        while self.stores:
            _, restore = self.stores.pop()
            restore()

    def start_over(self) -> None:
        """A run that has finished is abandoned after all."""
        self.take_back_stores()
        self.is_complete = False

    def forget_trapped_error(self) -> None:
        """The next program asks first whether that operation fails, and then passes over it."""
        if (
            self
            and self[-1].error is not None
            and self[-1].callee == float_errors.trapping.__name__
        ):
            self.pop()

    def note_earlier_setting(self, path: Path, value: Any) -> None:
        """The last entry is the first call to have changed it."""
        self.settings |= {(index, path): value for index in range(len(self))}


@dataclasses.dataclass
class _Run:
    entries: Entries
    watch: Watch | None
    is_rewindable: bool
    index: int = 0
    looks: Counter[Hashable] = dataclasses.field(default_factory=Counter)
    shared: lending.SharedArrays = dataclasses.field(default_factory=lending.SharedArrays)

    @property
    def latest(self) -> Entry:
        return self.entries[self.index - 1]


class _Current(threading.local):
    run: _Run | None = None


_current = _Current()


@contextlib.contextmanager
def replaying(
    entries: Entries, watch: Watch | None = None, rewindable: bool = False, changes: bool = False
) -> Iterator[None]:
    """Replay these calls, and add those that come after them.

    If `rewindable`, the state of a generator is saved before each draw. A program that `changes`
    outside objects must replay them all: it has followed any other, and may repeat its changes.
    """
    outer, _current.run = _current.run, _Run(entries, watch, rewindable)
    # A pullback takes these back in time, and their holders have gone on since.
    past = entries if entries.is_complete else ()
    held = {id(array): array for entry in past for array, _ in entry.shared or ()}
    present = [(array, array.copy("K")) for array in held.values()]
    try:
        yield
        if changes:
            _rewind(entries, _running().index, None)
    finally:
        _current.run = outer
        for array, content in present:
            lending.refill(array, content)


def route_effects(function: Function) -> bool:
    """Send the function's effectful calls through the journal. False if it has none."""
    operations = list(function.body.walk())
    effects = [op for op in operations if op.effect.is_observable]
    routes = {op: _route(op) for op in effects if not op.as_a(Callback).only_checks}
    checks = (op for op in operations if ops.callee(op) is support.expect)
    converted = {op.args[1].op for op in checks if getattr(op.args[2], "value", ()) != ("object",)}
    given = set(function.body.params)
    opaque = list(filter(reach.is_watched, routes))
    remade = {op: _remade(op.args, given) + _held_by_operands(op) for op in opaque}
    for op, route in routes.items():
        callback, first = op.as_a(Callback), len(op.args)
        op.args.append(op.args[0])
        leading: tuple[Any, ...] = (Operand(first),)
        if route in (_writing_call, _fetching_call):
            manner = Const((callback.turn, callback.lends, op in converted))
            op.args += [manner, *remade.get(op, ())]
            others = tuple(map(Operand, range(first + 2, len(op.args))))
            leading = (Operand(first + 1), others, *leading)
        if route is _look:
            is_changed = any(value.op is op for values in remade.values() for value in values)
            op.args += [Const(callback.place), Const((is_changed, callback.lends))]
            leading = (Operand(first + 1), Operand(first + 2), *leading)
        if route in (_call, _writing_call, _fetching_call):
            leading = (Operand(len(op.args)), *leading)
            op.args.append(Const(op.position.trail() if op.position else "?"))
        op.args[0] = Const(route)
        op.primitive = dataclasses.replace(callback, positional=(*leading, *callback.positional))
    return bool(effects)


def _route(op: Op) -> Callable[..., Any]:
    if is_store(op):
        return _store
    if ops.callee(op) is live_settings.current:
        return _read_setting
    if reach.is_watched(op):
        return _writing_call
    if op.as_a(Callback).only_looks:
        return _look
    is_fetch = any(ops.callee(op) is fetch for fetch in (*FETCHES, list))
    return _fetching_call if is_fetch or op.as_a(Callback).lends else _call


def _held_by_operands(call: Op) -> list[Value]:
    """The arrays that it gets inside a function or another object that was built for it."""
    callback = call.as_a(Callback)
    passed = 1 + _count_operands((callback.positional, dict(callback.named)))
    return call.args[passed : len(call.args) - callback.reached]


def _count_operands(part: Any) -> int:
    if isinstance(part, slice):
        part = part.start, part.stop, part.step
    if isinstance(part, dict):
        part = [*part, *part.values()]
    return (
        sum(map(_count_operands, part)) if isinstance(part, tuple | list) else type(part) is Operand
    )


def _remade(operands: Sequence[Value], given: Collection[Value]) -> list[Value]:
    """The objects among these, or inside them, that a pure call may make anew in each run."""
    found: dict[Value, None] = {}
    for value in (v for v in operands if v.type == OBJECT and not isinstance(v, Const)):
        maker = value.op
        if maker is None or not maker.is_a(Callback) or ops.callee(maker) is list_of_columns:
            found |= {value: None}
        elif maker.as_a(Callback).place is None:  # it only checks, selects or wraps its operands
            found |= dict.fromkeys(_remade(maker.args, given))
        elif maker.effect is Effect.PURE or _makes_anew(maker):
            found |= dict.fromkeys([value, *_remade(maker.args, given)])
    return [value for value in found if value not in given]


def _makes_anew(call: Op) -> bool:
    is_fetch = any(ops.callee(call) is fetch for fetch in FETCHES)
    return call.as_a(Callback).only_looks and not is_fetch


def _store(setter: Callable[..., Any], target: Any, *args: Any) -> None:
    """Stores are not replayed, but taken back and made again: compiling reads what they change."""
    entries = _running().entries
    if not entries.is_complete:
        entries.stores.append((len(entries), snapshots.restorer(setter, target, *args[:1])))
        setter(target, *args)


def _read_setting(read: Callable[..., Any], path: Path, *way: Any) -> Any:
    run = _running()
    if (run.index, path) not in run.entries.settings:
        run.entries.settings[run.index, path] = read(path, *way)
    return run.entries.settings[run.index, path]


def _look(
    place: Hashable, manner: tuple[bool, bool], function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """It is no entry, since a program that had yet to reach the opaque code made it freely.

    A result that `is_changed` by opaque code comes to a later run as it was at first.
    """
    run, (is_changed, lends) = _running(), manner
    run.looks[run.index, place] += 1
    key = run.index, place, run.looks[run.index, place]
    if key not in run.entries.looks:
        result = function(*args, **kwargs)
        is_new = not any(result is one for one in (*args, getattr(function, "__self__", None)))
        if is_changed and is_new and purity.is_data(type(result)) and lending.is_whole(result):
            run.entries.looks[key] = snapshots.Snapshot.of(result)
            return result
        run.entries.looks[key] = _with_own_arrays(result)
    found = run.entries.looks[key]
    if isinstance(found, snapshots.Snapshot):
        return found.as_it_was()
    copied = _with_own_arrays(found)
    if copied is not found and isinstance(found, np.ndarray) and function is getattr:
        run.entries.parts.note(key, found, copied, args, lends)
    return copied


def _with_own_arrays(result: Any) -> Any:
    """An array of objects, or a list without arrays, stays the one that opaque code may change."""
    if not any(array.dtype.kind in "biufc" for array in lending.arrays_in(result)):
        return result
    return map_arrays(lambda array: array.copy("K"), result)


def _call(trail: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return _once(trail, function, args, kwargs, None)


def _writing_call(
    trail: str, manner: Manner, remade: Any, function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    if function is setattr:
        args = (*args[:2], _running().entries.parts.handed_back(*args))
    return _handed_over(_once(trail, function, args, kwargs, remade, turn=manner[0]), manner)


def _fetching_call(
    trail: str, manner: Manner, _: Any, function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    result = _once(trail, function, args, kwargs, None)
    return _lent(result) if function is list else _handed_over(result, manner)


def _handed_over(result: Any, manner: Manner) -> Any:
    """What the program only passes on must stay the one that opaque code has changed."""
    (_, lends, is_converted), run = manner, _running()
    is_refilled = type(run.latest.original) is np.ndarray and result is not run.latest.original
    if lends or (is_refilled and not is_converted and _is_followed(run.latest.original)):
        return _lent(result)
    return run.latest.original if type(result) is list and not is_converted else result


def _is_followed(array: Array) -> bool:
    """Whether the entries still to be replayed will bring it up to date."""
    run = _running()
    later = (entry.shared for entry in run.entries[run.index :] if entry.shared is not None)
    return any(array is saved for saved, _ in next(later, [(array, array)]))


def _lent(earlier: Any) -> Any:
    """The very object that the latest call gave, with the contents that its arrays had then."""
    run = _running()
    for array, content in zip(lending.arrays_in(run.latest.original), lending.arrays_in(earlier)):
        if run.latest.shared is None and run.shared.holds(array):
            continue  # this run has it already, and an abandoned one may have written to a copy
        if lending.differ(array, content) and not _is_followed(array):
            if run.entries.is_complete:  # the caller has changed it, and now pulls back
                return earlier
            raise lending.changed_meanwhile()
        lending.refill(array, content)
        run.shared.add(array, array)
    return run.shared.ours(run.latest.original)


def _running() -> _Run:
    assert _current.run is not None
    return _current.run


def _once(
    trail: str,
    function: Any,
    args: Any,
    kwargs: Any,
    remade: tuple[Any, ...] | None,
    turn: int | None = None,
) -> Any:
    """`remade` is None unless the call is opaque, and may change its arguments."""
    run, is_opaque = _running(), remade is not None
    entries, index = run.entries, run.index
    callee = getattr(function, "__qualname__", type(function).__qualname__)
    while index < len(entries) and entries[index].is_left_out_for(callee):
        index += 1
    run.index = index + 1
    if index < len(entries) and not entries[index].is_call_of(callee, trail):
        _rewind(entries, index, callee, trail)
    held = [one for one in remade or () if isinstance(one, np.ndarray)]
    given = (getattr(function, "__self__", None), args, kwargs, held)
    arrays = list(lending.arrays_in(given)) if is_opaque else []
    # A container may have gained some since the first run, which must not shift the others.
    arrays.sort(key=lambda array: not any(array is arg for arg in args))
    if index < len(entries):
        for k, array in (entries[index].retained or {}).items():
            run.shared.add(array, arrays[k])
        run.shared.restore(entries[index].shared or ())
        entries.inputs.replay(entries[index].inputs)
        again = entries[index].replayed(arrays, remade or ())
        is_held = is_opaque and isinstance(again, np.ndarray) and again is entries[index].original
        if is_held and run.is_rewindable:
            run.shared.add(again, again)  # as below
        return again
    undo = _undoing(function, args, run.is_rewindable)

    def call() -> Any:
        containers = lending.containers_of(arrays, [*args, *kwargs.values()])
        holders = list(map(lending.holders, arrays, containers))
        try:
            with run.shared.in_step():
                result = function(*args, **kwargs)
        except cleanups.FAILURES as error:
            entries.append(Entry(callee, trail, None, [], undo, [], error))
            raise
        counts = enumerate(zip(holders, map(lending.holders, arrays, containers)))
        is_log = function is list.append  # which is given copies
        retained = {k: arrays[k] for k, (old, new) in counts if new > old and not is_log}
        for array in retained.values():
            run.shared.add(array, array)
        record = map_arrays(lambda a: recorded(a, arrays, is_opaque or function is next), result)
        objects = [snapshots.Snapshot.of(one) for one in remade or ()]
        contents = [array.copy() for array in arrays]
        may_be_held = is_opaque or type(result) is list or id(function) in _FETCHING
        original = result if may_be_held else None
        for array in lending.arrays_in(original) if run.is_rewindable else ():
            run.shared.add(array, array)  # the next program may share it
        shared = run.shared.saved() if is_opaque else None
        inputs = entries.inputs.changes(run.is_rewindable) if is_opaque else ()
        rearranged = lending.saved_if_rearranged(given, arrays) if is_opaque else ()
        sharing = original, shared, inputs, retained, rearranged
        entries.append(Entry(callee, trail, record, contents, undo, objects, None, *sharing))
        return result

    return run.watch(call, turn, entries) if is_opaque and run.watch else call()


def _rewind(entries: Entries, index: int, callee: str | None, trail: str = "") -> None:
    """Of this program and an abandoned one, only one follows into some function."""
    for entry in entries[index:]:
        if entry.undo is not None:
            continue
        if callee is None or (trail != entry.trail and trail.startswith(entry.trail)):
            raise FollowedTooLate(entry.callee, entry.trail)
        raise CalledTooLate(callee, entry.callee)
    while len(entries) > index:
        undo = entries.pop().undo
        assert undo is not None
        undo()


def _undoing(function: Any, args: Any, saves_states: bool) -> Callable[[], object] | None:
    if id(function) in _LEAVE_NO_TRACE:
        return lambda: None
    if function is list and isinstance(args[0], Collection):
        return lambda: None
    owner = getattr(function, "__self__", None) if saves_states else None
    if isinstance(owner, np.random.Generator):
        return functools.partial(setattr, owner.bit_generator, "state", owner.bit_generator.state)
    if isinstance(owner, np.random.RandomState):
        return functools.partial(owner.set_state, owner.get_state(legacy=False))
    if type(owner) is random.Random:
        return functools.partial(owner.setstate, owner.getstate())
    return None
