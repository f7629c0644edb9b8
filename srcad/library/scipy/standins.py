"""For objects of SciPy's classes that are made inside the function, from differentiated values."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.tools import UnsupportedError, intrinsic, refuse
from srcad.library.tools.interpreter import callbacks, registry
from srcad.library.tools.ir import ops
from srcad.library.tools.semantics import attributes, iteration
from srcad.library.tools.values import is_instance

_CHANGED = "cannot follow this use of one of SciPy's objects after it has been changed"


@intrinsic()
def real_object(maker: Any, args: Any, kwargs: Any) -> Any:
    """What SciPy itself makes of the arguments, through which no derivative may pass."""
    named = attributes.dict_entries(kwargs)
    return callbacks.typed(callbacks.call_back(maker, iteration.unpack(args), named))


@intrinsic()
def is_stand_in(value: Any) -> bool:
    return is_instance(value) and value.cls in registry.STAND_INS


@intrinsic()
def _require_unchanged(is_same: Any) -> None:
    """A `raise` would first store the outside objects that have changed, which may hold this."""
    ops.require(is_same, UnsupportedError, f"{_CHANGED}. Make a new one.")


def _as_it_is(given: Any) -> Any:
    if type(given) is list:
        return [_as_it_is(item) for item in given]
    if type(given) is tuple:
        return tuple([_as_it_is(item) for item in given])
    return given.copy() if type(given) is np.ndarray else given


class Remade:
    """A stand-in that leaves to SciPy's own object whatever it lacks itself.

    That object is made afresh from the first arguments. A later change is passed on to it if it
    derives nothing from the attributes that change, and is otherwise refused.
    """

    _assignable: tuple[str, ...] = ()  # the attributes whose change the stand-in itself obeys
    _watched: tuple[str, ...] = ()  # arrays of its own that may be written to
    _takes_changes = False
    _maker = None
    _is_changed = False
    _added: tuple[str, ...] = ()  # the attributes that the function has given it

    def remember(self, maker: Any, *args: Any, **kwargs: Any) -> Any:
        self._maker, self._args = maker, _as_it_is(args)
        self._kwargs = {name: _as_it_is(value) for name, value in kwargs.items()}
        self._originals = tuple([getattr(self, name).copy() for name in self._watched])
        return self

    def _recipe(self) -> Any:
        if self._takes_changes:
            names = (*self._watched, *self._assignable)
            current = {name: _as_it_is(getattr(self, name)) for name in names}
            originals = dict(zip(self._watched, self._originals))
            return _with_changes, (self._maker, self._args, self._kwargs, current, originals), {}
        if self._is_changed:
            refuse(_CHANGED, "Make a new one.")
        for name, original in zip(self._watched, self._originals):
            _require_unchanged(np.array_equal(getattr(self, name), original, equal_nan=True))
        return self._maker, self._args, self._kwargs

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and self._maker is not None:
            if name in self._assignable:
                self._is_changed = True
            elif hasattr(real_object(self._maker, self._args, self._kwargs), name):
                refuse(f"cannot follow an assignment to `{name}` here", "Make a new object.")
            elif name not in self._added:
                self._added += (name,)
        object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        if name in ("extend", "set_smoothing_factor", "set_bandwidth", "_compute_covariance"):
            refuse(f"cannot follow `{name}`, which changes the object", "Make a new one.")
        return getattr(real_object(*self._recipe()), name)

    def __reduce__(self) -> Any:
        return made_from, (*self._recipe(), {name: getattr(self, name) for name in self._added})


def _with_changes(maker: Any, args: Any, kwargs: Any, current: Any, originals: Any) -> Any:
    """An array that is unchanged stays SciPy's own, which may be rounded differently."""
    made = maker(*args, **kwargs)
    for name, value in current.items():
        if name not in originals or not np.array_equal(value, originals[name], equal_nan=True):
            setattr(made, name, value)
    return made


def made_from(maker: Any, args: Any, kwargs: Any, added: Any = None) -> Any:
    made = maker(*args, **kwargs)
    for name, value in (added or {}).items():
        setattr(made, name, value)
    return made
