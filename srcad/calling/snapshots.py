"""Saves the state of a Python object, so that a repeated run can put it back."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import operator
import pickle
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad.errors import UnsupportedError
from srcad.frontend.model.registry import FROZEN, STAND_INS
from srcad.frontend.model.second_names import variables_of

_UNCOPIED = object()
_DELETERS: dict[Any, Any] = {
    setattr: delattr,
    object.__setattr__: object.__delattr__,
    type.__setattr__: type.__delattr__,
}


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """An object that opaque code was given, and a copy of it as that code left it."""

    original: Any
    state: Any

    @staticmethod
    def of(original: object) -> Snapshot:
        try:
            return Snapshot(original, copy.deepcopy(original))
        except Exception:  # which matters only if a run is repeated
            return Snapshot(original, _UNCOPIED)

    def as_it_was(self) -> Any:
        return self.original if self.state is _UNCOPIED else copy.deepcopy(self.state)

    def copy_into(self, twin: Any) -> None:
        """`twin` is what a later run has in its place, which the opaque code has not seen."""
        if twin is self.original or self.state is self.original:
            return
        if type(twin) is type(self.state) and _overwrite(twin, copy.deepcopy(self.state)):
            return
        is_frozen = any(isinstance(twin, STAND_INS[cls]) for cls in FROZEN)
        if is_frozen and isinstance(self.original, np.ndarray):
            return  # the earlier run had a stand-in around this array, which is restored apart
        with contextlib.suppress(Exception):
            if self.state is not _UNCOPIED and pickle.dumps(twin) == pickle.dumps(self.state):
                return
        raise UnsupportedError(
            f"cannot make again the changes that opaque code made to a `{type(twin).__name__}`",
            "Make the object outside the function, or inside the code that changes it.",
        )


def _overwrite(twin: Any, state: Any) -> bool:
    """Says whether it has given `twin` all of the state."""
    if callable(twin) and hasattr(twin, "__self__"):
        return True  # its receiver has a snapshot of its own
    if isinstance(twin, np.generic):
        return False
    if isinstance(twin, tuple):
        return all(a is b or _overwrite(a, b) or a == b for a, b in zip(twin, state))
    has_attributes = hasattr(twin, "__dict__")
    if has_attributes:
        vars(twin).clear()
        vars(twin).update(vars(state))
        _copy_slots(twin, state)
    if isinstance(twin, np.ndarray):
        if twin.flags.writeable:
            twin[...] = state
    elif isinstance(twin, list | bytearray):
        twin[:] = state
    elif isinstance(twin, dict | set):
        twin.clear()
        twin.update(state)
    elif not has_attributes and hasattr(twin, "__setstate__"):
        twin.__setstate__(state.__reduce_ex__(pickle.DEFAULT_PROTOCOL)[2])
    else:
        return has_attributes
    return True


def _copy_slots(twin: Any, state: Any) -> None:
    slotted = [cls for cls in type(twin).__mro__ if "__slots__" in vars(cls)]
    members = [member for cls in slotted for member in vars(cls).values()]
    for slot in (member for member in members if isinstance(member, types.MemberDescriptorType)):
        try:
            slot.__set__(twin, slot.__get__(state))
        except AttributeError:  # it is empty
            with contextlib.suppress(AttributeError):
                slot.__delete__(twin)


def restorer(setter: Callable[..., Any], target: Any, key: Any = None) -> Callable[[], object]:
    """What undoes `setter(target, key, ...)`, which stores an item or an attribute, or clears."""
    if setter not in _DELETERS:
        if isinstance(key, slice):
            return functools.partial(operator.setitem, target, key, target[key])
        if setter is not operator.setitem:
            return functools.partial(_refill, target, list(target.items()))
        if key in target:
            return functools.partial(operator.setitem, target, key, target[key])
        return functools.partial(_remove, target, key)
    member: Any = getattr(type(target), key, None)
    if hasattr(member, "__objclass__") and hasattr(member, "__set__"):  # a slot, or a cell's
        with contextlib.suppress(AttributeError, ValueError):
            return functools.partial(setter, target, key, member.__get__(target))
    elif key in (held := variables_of(target)):
        return functools.partial(setter, target, key, held[key])
    return functools.partial(_DELETERS[setter], target, key)


def _remove(mapping: Any, key: Any) -> None:
    with contextlib.suppress(KeyError):
        del mapping[key]


def _refill(mapping: Any, items: list[tuple[Any, Any]]) -> None:
    mapping.clear()
    for key, item in items:
        mapping[key] = item
