"""`dataclasses`."""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
import inspect
import sys
from typing import Any

from srcad.library import tools
from srcad.library.tools import implements, intrinsic
from srcad.library.tools.interpreter import callbacks, lifting, refuse
from srcad.library.tools.ir import Effect
from srcad.library.tools.semantics import attributes, calls, instances, local_classes
from srcad.library.tools.values import Intrinsic, is_object, is_static

_BAD_REPLACEMENT = ValueError if sys.version_info < (3, 13) else TypeError


@intrinsic(dataclasses.replace)
def replace(obj: Any, /, **changes: Any) -> Any:
    if _is_opaque(obj):
        return _really(dataclasses.replace, obj, **changes)
    cls: Any = attributes.class_of(obj)
    kept = {}
    stored = dataclasses.fields(cls)
    parameters = inspect.signature(cls.__init__).parameters
    for name, declared in cls.__dataclass_fields__.items():
        if not declared.init and name in changes:
            raise _BAD_REPLACEMENT(f"field {name} is declared with init=False")
        if name in changes or not declared.init:
            continue
        if declared in stored or (
            name in parameters and declared.default is not dataclasses.MISSING
        ):
            kept[name] = attributes.get(obj, name)
        elif name in parameters:
            raise _BAD_REPLACEMENT(f"InitVar {name!r} must be specified with replace()")
    return instances.instantiate(cls, [], kept | changes)


@intrinsic(dataclasses.fields)
def fields(class_or_instance: Any) -> Any:
    if _is_opaque(class_or_instance):
        return _really(dataclasses.fields, class_or_instance)
    return dataclasses.fields(_class_for(class_or_instance))


@intrinsic(dataclasses.is_dataclass)
def is_dataclass(obj: Any) -> Any:
    if _is_opaque(obj):
        return _really(dataclasses.is_dataclass, obj)
    return dataclasses.is_dataclass(_class_for(obj))


@intrinsic()
def _is_opaque(obj: Any) -> bool:
    """Whether only a run knows its class, which may be a dataclass."""
    cls = attributes.class_of(obj)
    return is_object(obj) and (cls is object or not lifting.is_platform(cls))


@intrinsic()
def _really(function: Any, obj: Any, /, **named: Any) -> Any:
    real = calls.real_function(function)
    return callbacks.call_back(real, [obj], named, effect=Effect.ORDERED)


def _class_for(obj: Any) -> Any:
    return obj if isinstance(obj, type) else attributes.class_of(obj)


@implements(dataclasses.asdict)
def asdict(obj: Any, *, dict_factory: Any = dict) -> Any:
    if _is_opaque(obj):
        return _really(dataclasses.asdict, obj, dict_factory=dict_factory)
    if not dataclasses.is_dataclass(obj) or isinstance(obj, type):
        raise TypeError("asdict() should be called on dataclass instances")
    return _unpacked(obj, dict_factory)


@implements(dataclasses.astuple)
def astuple(obj: Any, *, tuple_factory: Any = tuple) -> Any:
    if _is_opaque(obj):
        return _really(dataclasses.astuple, obj, tuple_factory=tuple_factory)
    if not dataclasses.is_dataclass(obj) or isinstance(obj, type):
        raise TypeError("astuple() should be called on dataclass instances")
    return _unpacked(obj, lambda pairs: tuple_factory([value for _, value in pairs]))


def _unpacked(obj: Any, factory: Any) -> Any:
    if _is_opaque(obj) and dataclasses.is_dataclass(obj):
        tools.refuse(
            "cannot take apart a dataclass that opaque code has given", "Convert it first."
        )
    if not _is_opaque(obj) and dataclasses.is_dataclass(obj) and not isinstance(obj, type):
        names = [field.name for field in dataclasses.fields(obj)]
        return factory([(name, _unpacked(getattr(obj, name), factory)) for name in names])
    if isinstance(obj, (list, tuple)):
        items = [_unpacked(item, factory) for item in obj]
        return type(obj)(*items) if hasattr(obj, "_fields") else type(obj)(items)
    if isinstance(obj, dict):
        pairs = [(key, _unpacked(item, factory)) for key, item in obj.items()]
        if isinstance(obj, collections.defaultdict) and sys.version_info >= (3, 12):
            return type(obj)(obj.default_factory, pairs)
        return type(obj)(pairs)
    return copy.deepcopy(obj)


@intrinsic(dataclasses.dataclass)
def dataclass(cls: Any = None, /, **options: Any) -> Any:
    if cls is None:
        return Intrinsic(functools.partial(dataclass, **options))
    if cls.__module__ != lifting.LOCAL_MODULE:
        refuse(
            "cannot make a dataclass of a class from outside", "Decorate it where it is defined."
        )
    return dataclasses.dataclass(cls, **options)


@intrinsic(dataclasses.field)
def field(**options: Any) -> Any:
    members = {key: local_classes.as_member(one) for key, one in options.items()}
    if options.get("metadata") is not None:
        members["metadata"] = attributes.dict_entries(options["metadata"])
        if not is_static(tuple(members["metadata"].values())):
            refuse("a field's metadata must be constants here", "Define the class outside.")
    return dataclasses.field(**members)
