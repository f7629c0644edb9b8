"""Leaves to Python an object of a container's class, where following it leads to a refusal.

It is then opaque. So it takes keys that the data decides, and opaque code may change it.
"""

from __future__ import annotations

import collections
import contextlib
import types
from collections.abc import Iterable, Iterator
from typing import TypeGuard

import numpy as np

from srcad.errors import UnsupportedError
from srcad.frontend.model import lifting, outer_changes, payloads
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import Datum, Poison, Ref, is_instance, values_held
from srcad.ir.types import is_inexact

_STANDARD = collections.Counter, collections.ChainMap, collections.UserDict, collections.UserList


def can_be_real(value: Datum) -> TypeGuard[Ref]:
    """An argument stays followed, since a derivative works on a copy of it."""
    if not is_instance(value) or (value.origin is not None and value.origin.is_argument):
        return False
    cls = value.cls
    if lifting.is_platform(cls):
        return cls in _STANDARD
    if cls.__module__ == lifting.LOCAL_MODULE or issubclass(cls, np.ndarray | BaseException):
        return False
    is_collection = any(base.__module__.startswith("collections") for base in cls.__mro__)
    makes_itself = isinstance(cls.__new__, types.FunctionType) and value.origin is None
    return is_collection or makes_itself or payloads.builtin_base(cls) is not None


def leave(objects: Iterable[Datum], reason: str, way_out: str) -> None:
    """Start again if one of them can be real."""
    for ref in filter(can_be_real, objects):
        if not _holds_floats(ref):
            trace.leave_real(Poison(reason, way_out, stand_in=ref.site))


def could_be_made_real(ref: Ref) -> bool:
    """Whether one that the function has made may give way, once opaque code has had a copy."""
    is_own = can_be_real(ref) and ref.origin is None
    return is_own and (ref.cls in _STANDARD or not _holds_floats(ref))


def _holds_floats(ref: Ref) -> bool:
    """They might need their derivatives."""
    parts = outer_changes.objects_within([ref], trace.heap)
    held = values_held(tuple(trace.heap.get(part) for part in parts if isinstance(part, Ref)))
    return any(is_inexact(value.type) for value in held)


def leave_standard(objects: Iterable[Datum], reason: str, way_out: str) -> None:
    """Those from outside that opaque code is given, most often to fill them."""
    outside = (ref for ref in objects if isinstance(ref, Ref) and ref.origin is not None)
    if not trace.hints.called:  # or else earlier runs have read them in another way
        leave((ref for ref in outside if ref.cls in _STANDARD), reason, way_out)


@contextlib.contextmanager
def if_refused(*objects: Datum) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as refusal:
        leave(objects, refusal.reason, refusal.way_out)
        raise
