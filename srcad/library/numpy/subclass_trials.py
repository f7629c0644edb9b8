"""Asks NumPy what one of its functions does with a subclass, by a call on a subclass that tells."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from srcad.library.tools import intrinsic
from srcad.library.tools.interpreter import lifting, refuse
from srcad.library.tools.semantics import array_objects, attributes, overrides, result_types
from srcad.library.tools.values import Ref

# The probe has its own, or NumPy's functions have no use for them.
_UNWATCHED = {"__new__", "__init__", "__array_finalize__", "__array_function__", "__dict__"}
_WAY_OUT = "Pass it `np.asarray` of the array."


def items(sequence: Any) -> Iterable[Ref]:
    return overrides.objects_among([sequence])


def _probe_class(cls: type, used: list[str]) -> Any:
    """Like `cls`, but it only notes the uses of the members that `cls` overrides."""
    base: Any = np.matrix if cls is np.matrix else np.ndarray

    def watcher(name: str) -> Any:
        def watch(self: Any, *args: Any, **kwargs: Any) -> Any:
            used.append(name)
            raise RuntimeError("what follows is up to the subclass")

        return watch if callable(getattr(np.ndarray, name)) else property(watch)

    def finalize(self: Any, parent: Any) -> None:
        base.__array_finalize__(self, parent)
        self.owner = getattr(parent, "owner", None)

    own = [c for c in cls.__mro__ if c is np.matrix or not lifting.is_platform(c)]
    names = {name for c in own for name in vars(c) if hasattr(np.ndarray, name)}
    names -= {*_UNWATCHED, "__doc__", "__module__", "__array_priority__"}
    members = {name: watcher(name) for name in names}
    members |= {"__array_finalize__": finalize, "__array_priority__": _priority(cls)}
    return type("Probe", (base,), members)


def _priority(cls: Any) -> float:
    return cls.__array_priority__ if isinstance(cls.__array_priority__, int | float) else 0.0


@intrinsic()
def treatment(function: Any, args: tuple[Any, ...], kwargs: Any) -> tuple[str, Any]:
    """The method that `function` hands the call to, or else whose class each result takes."""
    used: list[str] = []
    classes: dict[type, Any] = {}

    def probe(instance: Ref, stand_in: Any) -> Any:
        if not array_objects.is_array_object(instance):
            return None
        cls = attributes.class_of(instance)
        classes[cls] = classes.get(cls) or _probe_class(cls, used)
        array = stand_in(array_objects.entries_of(instance)).view(classes[cls])
        array.owner = instance
        return array

    outcome = result_types.on_stand_ins(function, args, attributes.dict_entries(kwargs), probe)
    name = function.__name__
    if (
        used
        and used[0] in (name, name.removeprefix("a"))
        and array_objects.is_array_object(args[0])
    ):
        return used[0], None
    if used:
        refuse(f"cannot follow the use that `{name}` makes of this array's `{used[0]}`", _WAY_OUT)
    if isinstance(outcome, Exception):
        refuse(f"cannot tell what `{name}` does with a subclass of arrays", _WAY_OUT)
    return "", _owners(outcome, name)


def _owners(outcome: Any, name: str) -> Any:
    if isinstance(outcome, tuple | list):
        owners = tuple(_owners(part, name) for part in outcome)
        return owners if any(owners) else None
    if not isinstance(outcome, np.ndarray) or type(outcome) is np.ndarray:
        return None
    owner = getattr(outcome, "owner", None)
    if owner is None and not isinstance(outcome, np.matrix):
        refuse(f"cannot tell which attributes the result of `{name}` has", _WAY_OUT)
    return owner or np.matrix
