"""Lets a program run again without repeating its effects.

A run that meets something it was not compiled for is abandoned and started afresh, and a pullback
runs its function a second time. Prints, draws and other opaque calls are then replayed from here.
"""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from srcad.errors import UnsupportedError
from srcad.ir.nodes import Const, Function
from srcad.ir.primitive import Effect
from srcad.ops.calls import Callback, Operand


@dataclasses.dataclass(frozen=True)
class Entry:
    callee: str
    result: Any
    arrays: list[Any]  # what the call left in its array arguments
    is_repeatable: bool  # it only looked at a container


Entries = list[Entry]


class _Position(threading.local):
    entries: Entries | None = None
    index = 0


_position = _Position()


@contextlib.contextmanager
def replaying(entries: Entries) -> Iterator[None]:
    """Replay these calls, and add those that come after them."""
    outer = _position.entries, _position.index
    _position.entries, _position.index = entries, 0
    try:
        yield
    finally:
        _position.entries, _position.index = outer


def route_effects(function: Function) -> bool:
    """Send the function's effectful calls through the journal. False if it has none."""
    effects = [op for op in function.body.walk() if op.effect.is_observable]
    for op in effects:
        callback = op.as_a(Callback)
        if not callback.unpacks:  # a check of a result's type has no effect of its own
            op.args.append(op.args[0])
            op.args[0] = Const(_writing_call if callback.effect is Effect.OPAQUE else _call)
            positional = (Operand(len(op.args) - 1), *callback.positional)
            op.primitive = dataclasses.replace(callback, positional=positional)

    return bool(effects)


def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return _once(function, args, kwargs, [])


def _writing_call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    given = (getattr(function, "__self__", None), *args, *kwargs.values())
    return _once(
        function,
        args,
        kwargs,
        [a for a in given if isinstance(a, np.ndarray) and a.flags.writeable],
    )


def _once(function: Callable[..., Any], args: Any, kwargs: Any, arrays: list[Any]) -> Any:
    entries, index = _position.entries, _position.index
    assert entries is not None
    _position.index += 1
    callee = getattr(function, "__qualname__", type(function).__qualname__)
    if index < len(entries) and entries[index].callee != callee:
        # The new program calls as a whole a function that the abandoned one had followed into.
        if not all(entry.is_repeatable for entry in entries[index:]):
            raise UnsupportedError(
                "cannot compile this again without repeating effects that have already happened",
                "Call the function once more: srcad has now learnt what it needs.",
            )
        del entries[index:]
    if index == len(entries):
        result = function(*args, **kwargs)
        looks = (function is list or function is len) and isinstance(args[0], Collection)
        entries.append(Entry(callee, _copied(result), [array.copy() for array in arrays], looks))
        return result
    for array, content in zip(arrays, entries[index].arrays):
        array[...] = content
    return _copied(entries[index].result)


def _copied(result: Any) -> Any:
    if type(result) in (tuple, list):
        return type(result)(map(_copied, result))
    return result.copy() if isinstance(result, np.ndarray) else result
