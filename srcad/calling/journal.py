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
import types
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from srcad.errors import UnsupportedError
from srcad.ir.nodes import Const, Function
from srcad.ir.primitive import Effect
from srcad.ops.calls import Callback, Operand

Array = np.ndarray[Any, Any]
Watch = Callable[[Callable[[], Any]], Any]  # makes each opaque call
_LOOKS = (len, getattr, operator.getitem, copy.deepcopy)


@dataclasses.dataclass(frozen=True)
class Entry:
    callee: str
    result: Any  # with a `_Kept` or a `_View` for each array
    arrays: list[Array]  # what the call left in its array arguments
    undo: Callable[[], object] | None  # makes it as if the call had not happened, if anything can
    tables: list[tuple[Any, Any]]  # each sparse matrix or data frame given, and a copy made after


@dataclasses.dataclass(frozen=True)
class _Kept:
    """An array that opaque code may still hold, and what was in it."""

    array: Array | None
    content: Array

    def replayed(self, arguments: list[Array]) -> Array:
        if self.array is not None and self.array.tobytes() == self.content.tobytes():
            return self.array
        return self.content.copy("K")


@dataclasses.dataclass(frozen=True)
class _View:
    """An array in the memory of one of the call's arguments."""

    argument: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    argument_strides: tuple[int, ...]

    def replayed(self, arguments: list[Array]) -> Array:
        base = arguments[self.argument]
        if base.strides != self.argument_strides:
            raise UnsupportedError(
                "cannot make again a view that opaque code took of an array",
                "Give that code a copy of the array, or copy its result.",
            )
        layout = {"shape": self.shape, "strides": self.strides, "typestr": self.dtype.str}
        address = _address(base) + self.offset, not base.flags.writeable
        interface = {**layout, "data": address, "version": 3}
        return np.asarray(types.SimpleNamespace(base=base, __array_interface__=interface))


Entries = list[Entry]


@dataclasses.dataclass
class _Run:
    entries: Entries
    watch: Watch | None
    is_rewindable: bool
    index: int = 0


class _Current(threading.local):
    run: _Run | None = None


_current = _Current()


@contextlib.contextmanager
def replaying(
    entries: Entries, watch: Watch | None = None, rewindable: bool = False
) -> Iterator[None]:
    """Replay these calls, and add those that come after them.

    If `rewindable`, the state of a generator is saved before each draw.
    """
    outer, _current.run = _current.run, _Run(entries, watch, rewindable)
    try:
        yield
    finally:
        _current.run = outer


def route_effects(function: Function) -> bool:
    """Send the function's effectful calls through the journal. False if it has none."""
    effects = [op for op in function.body.walk() if op.effect.is_observable]
    for op in effects:
        callback = op.as_a(Callback)
        if not callback.only_checks:
            op.args.append(op.args[0])
            op.args[0] = Const(_writing_call if callback.effect is Effect.OPAQUE else _call)
            positional = (Operand(len(op.args) - 1), *callback.positional)
            op.primitive = dataclasses.replace(callback, positional=positional)

    return bool(effects)


def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return _once(function, args, kwargs, is_opaque=False)


def _writing_call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return _once(function, args, kwargs, is_opaque=True)


def _once(function: Callable[..., Any], args: Any, kwargs: Any, is_opaque: bool) -> Any:
    run = _current.run
    assert run is not None
    entries, index = run.entries, run.index
    run.index += 1
    callee = getattr(function, "__qualname__", type(function).__qualname__)
    if index < len(entries) and entries[index].callee != callee:
        _rewind(entries, index, callee)
    given = (getattr(function, "__self__", None), args, kwargs)
    leaves = list(_leaves(given)) if is_opaque else []
    arrays = [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]
    tables = [leaf for leaf in leaves if _is_table(leaf)]
    if index < len(entries):
        for table, (original, after) in zip(tables, entries[index].tables):
            if table is not original:  # this run has made it afresh, without the call's changes
                vars(table).update(vars(after.copy()))
        for array, content in zip(arrays, entries[index].arrays):
            if array.flags.writeable:
                array[...] = content
        return _map_arrays(lambda kept: kept.replayed(arrays), entries[index].result)
    undo = _undoing(function, args, run.is_rewindable)
    call = functools.partial(function, *args, **kwargs)
    result = run.watch(call) if is_opaque and run.watch else call()
    record = _map_arrays(lambda array: _recorded(array, arrays, is_opaque), result)
    changed = [(table, table.copy()) for table in tables]
    entries.append(Entry(callee, record, [array.copy() for array in arrays], undo, changed))
    return result


def _rewind(entries: Entries, index: int, callee: str) -> None:
    """The program calls as a whole a function that an abandoned one had followed into."""
    for entry in entries[index:]:
        if entry.undo is None:
            raise UnsupportedError(
                f"`{callee}` can only run as plain Python, which came to light after its call of "
                f"`{entry.callee}` had taken effect",
                f"Call `{callee}` outside the function, and pass its result in.",
            )
    while len(entries) > index:
        undo = entries.pop().undo
        assert undo is not None
        undo()


def _undoing(function: Any, args: Any, saves_states: bool) -> Callable[[], object] | None:
    if any(function is look for look in _LOOKS):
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


def _leaves(given: object) -> Iterator[Any]:
    if isinstance(given, tuple | list | dict):
        for item in given.values() if isinstance(given, dict) else given:
            if item is not given:
                yield from _leaves(item)
    if not isinstance(given, tuple | list):  # a sparse matrix may be a dict
        yield given


def _is_table(value: object) -> bool:
    """Whether it is a mutable object of a kind that pure calls make, in each run anew."""
    cls = type(value)
    is_frame = cls.__module__.startswith("pandas") and cls.__name__ in ("DataFrame", "Series")
    return is_frame or (cls.__module__.startswith("scipy.sparse") and hasattr(cls, "tocsr"))


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _recorded(array: Array, arguments: list[Array], may_be_held: bool) -> _Kept | _View:
    for k, base in enumerate(arguments):
        if type(array) is np.ndarray and array.dtype.kind in "biufc" and _lies_in(array, base):
            offset = _address(array) - _address(base)
            return _View(k, offset, array.shape, array.strides, array.dtype, base.strides)
    # A result that only the program has is not kept: the program may write to it at any time.
    return _Kept(array if may_be_held else None, array.copy("K"))


def _lies_in(array: Array, base: Array) -> bool:
    (low, high), (first, last) = map(np.lib.array_utils.byte_bounds, (array, base))
    return array.size > 0 and first <= low and high <= last


def _map_arrays(function: Callable[[Any], Any], result: Any) -> Any:
    if type(result) in (tuple, list):
        return type(result)(_map_arrays(function, item) for item in result)
    if isinstance(result, tuple) and hasattr(result, "_fields") and not hasattr(result, "__dict__"):
        return tuple.__new__(type(result), [_map_arrays(function, item) for item in result])
    return function(result) if isinstance(result, np.ndarray | _Kept | _View) else result
