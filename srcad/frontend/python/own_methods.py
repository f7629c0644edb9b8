"""The methods that a subclass gives to an opaque class, such as a spline or a generator."""

from __future__ import annotations

import inspect
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from srcad.frontend.foreign import seen_classes
from srcad.frontend.model import lifting, payloads, registry
from srcad.frontend.model.trace import refuse, trace
from srcad.frontend.model.values import Datum, Host
from srcad.frontend.python import attributes, calls, classes
from srcad.ir import builder
from srcad.ir.nodes import walk

_PACKAGES = ("numpy", "scipy")


def _replaced(cls: type) -> set[str]:
    """The methods of NumPy's or SciPy's that a subclass replaces."""
    base = next((one for one in cls.__mro__ if lifting.package_of(one) in _PACKAGES), None)
    if base is None:
        return set()
    own = {name for one in cls.__mro__[: cls.__mro__.index(base)] for name in vars(one)}
    return {name for name in own if inspect.isroutine(getattr(base, name, None))}


def _is_private(name: str) -> bool:
    return name.startswith("_") and not name.endswith("__")


def is_librarys(receiver: Datum, name: str) -> bool:
    """Whether the library's version of a method, if it has one, serves an opaque object."""
    cls = attributes.class_of(receiver)
    if is_overridden(cls, name):
        return False
    return registry.method_of(cls, name) is None or seen_classes.suits_library(receiver, name)


def is_overridden(cls: type, name: str) -> bool:
    """Whether a subclass replaces this method, or one that it may call."""
    base = payloads.builtin_base(cls)
    if base and base is not cls and registry.method_of(cls, name) is registry.method_of(base, name):
        return True  # the library's are for plain containers
    if not lifting.is_platform(cls):
        classes.find(cls, name)  # it may yet be given one
    if issubclass(cls, np.random.Generator | np.random.RandomState):  # each draw is made of others
        return any(not one.startswith("__") for one in _replaced(cls))
    return any(one in (name, "__call__") or _is_private(one) for one in _replaced(cls))


def call_inherited(
    receiver: Host, name: str, args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Any:
    """`super().name(...)`. Most of the library's methods would come back to the subclass's."""
    cls = attributes.class_of(receiver)
    implementation = registry.method_of(cls, f"inherited {name}")
    if implementation is None or any(map(_is_private, _replaced(cls))):
        refuse(
            f"cannot follow the `{name}` that this class inherits", "Keep the object in a field."
        )
    return calls.call(implementation, [receiver, *args], kwargs)


def has_own_property(owner: Datum, name: str) -> bool:
    member = inspect.getattr_static(attributes.class_of(owner), name, None)
    is_property = isinstance(owner, Host) and isinstance(member, property)
    return is_property and not lifting.is_platform(member.fget) and _is_scipys(owner)


def _is_scipys(value: Datum) -> bool:
    return any(lifting.package_of(base) == "scipy" for base in attributes.class_of(value).__mro__)


def is_added(receiver: Host, name: str) -> bool:
    cls = attributes.class_of(receiver)
    function = inspect.getattr_static(cls, name, None)
    is_own = isinstance(function, types.FunctionType) and not lifting.is_platform(function)
    return is_own and _is_scipys(receiver)


def follow(receiver: Host, name: str, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Any:
    """Refuses unless it only computes, since the object is opaque."""
    block, start = builder.cursor.block, len(builder.cursor.block.ops)
    owner = trace.signature.constant(attributes.class_of(receiver))
    result = calls.call(lifting.lift(lifting.attribute(owner, name)), [receiver, *args], kwargs)
    if any(op.effect.is_observable for op in walk(block.ops[start:])):
        refuse("it may change its object")
    return result
