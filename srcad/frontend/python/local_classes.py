"""Classes that the function itself defines: real ones, with the interpreter's values as members."""

from __future__ import annotations

import abc
import dataclasses
import enum
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from srcad.frontend.model import lifting
from srcad.frontend.model.trace import refuse, trace
from srcad.frontend.model.values import Closure, Datum, Local, is_instance, is_static
from srcad.frontend.python import attributes, calls, classes

_KNOWN_METACLASSES = (type, abc.ABCMeta, enum.EnumType)


def as_member(value: Datum) -> Any:
    has_marks = isinstance(value, Closure) and value.attributes is not None
    is_abstract = has_marks and attributes.get(value, "__isabstractmethod__", False) is True
    return value if is_static(value) else Local(value, is_abstract)


def define(
    name: str, bases: Sequence[Datum], namespace: Mapping[str, Datum], keywords: Mapping[str, Datum]
) -> type:
    """The class that a `class` statement makes. `__annotations__` is a dict, if there are any."""
    real = [_base(base) for base in bases]
    metaclasses = [type(base) for base in real if isinstance(base, type)]
    if any(
        meta not in _KNOWN_METACLASSES for meta in (*metaclasses, keywords.get("metaclass", type))
    ) or keywords.keys() - {"metaclass"}:
        refuse("cannot run this metaclass inside the function", "Define the class outside it.")
    members = {key: as_member(value) for key, value in namespace.items()}
    if "__annotations__" in namespace:
        given = namespace["__annotations__"]
        annotations = given if isinstance(given, dict) else attributes.dict_entries(given)
        members["__annotations__"] = {k: _annotation(v) for k, v in annotations.items()}
    if "__slots__" in namespace:
        members["__slots__"] = calls.call(tuple, [namespace["__slots__"]])
    members["__module__"] = lifting.LOCAL_MODULE
    is_enum = enum.EnumType in metaclasses
    if is_enum and any(isinstance(member, Local) for member in members.values()):
        refuse("cannot define this enum inside the function", "Define it outside.")
    made = types.new_class(name, tuple(real), dict(keywords), lambda held: held.update(members))
    for key, value in namespace.items():
        if is_instance(value) and (naming := attributes.special(value, "__set_name__")):
            calls.call(naming, [made, key])
    return made


def add_special_method(cls: type, name: str, method: Datum) -> None:
    """Which protocols an object follows is asked of its real class."""
    if cls.__module__ == lifting.LOCAL_MODULE and not (trace.conditions or trace.loops):
        setattr(cls, name, as_member(method))
    elif not hasattr(cls, name):
        refuse(f"cannot add `{name}` to a class here", "Define it in the `class` statement.")


def _base(base: Datum) -> Any:
    real = calls.real_function(base)
    if real is typing.NamedTuple:
        return real
    hook = classes.find(real, "__init_subclass__") if isinstance(real, type) else None
    if hook is None or not hook.is_builtin:
        refuse("cannot derive from this class inside the function", "Define the class outside it.")
    return real


def _annotation(value: Datum) -> Any:
    real = calls.real_function(value)
    is_meaningful = real is dataclasses.KW_ONLY or isinstance(real, dataclasses.InitVar)
    return real if is_static(real) or is_meaningful else object
