"""Makes objects of the user's classes. Their fields dissolve into variables of the program."""

from __future__ import annotations

import dataclasses
import enum
import inspect
import types
from collections.abc import Mapping, Sequence
from typing import Any

from srcad.frontend.foreign import callbacks
from srcad.frontend.model import lifting
from srcad.frontend.model.trace import fail, trace
from srcad.frontend.model.values import Datum, Ref, Thrown, is_static
from srcad.frontend.python import attributes, calls


def instantiate(cls: type, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Any:
    if issubclass(cls, BaseException):
        return Thrown(cls, tuple(args), dict(kwargs))
    if issubclass(cls, enum.Enum) and is_static(tuple(args)):
        return callbacks.evaluate(cls, args, kwargs)
    if issubclass(cls, tuple) and _is_generated(cls.__new__):
        return tuple.__new__(cls, _bound_fields(cls, args, kwargs).values())
    plain_construction = type(cls).__call__ is type.__call__ and cls.__new__ is object.__new__
    if cls is types.SimpleNamespace and not args:
        return trace.new(cls, dict(kwargs))
    if not (lifting.is_transparent(cls) and plain_construction):
        return callbacks.call_unknown(cls, args, kwargs)
    instance = trace.new(cls, {})
    initialise(instance, cls.__init__, args, kwargs)
    return instance


def initialise(
    instance: Ref, initialiser: object, args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> None:
    if _is_generated(initialiser) and dataclasses.is_dataclass(instance.cls):
        _initialise_dataclass(instance, args, kwargs)
    elif initialiser is not object.__init__:
        calls.method_call(instance, "__init__", args, kwargs)
    elif args or kwargs:
        fail(TypeError, f"{instance.cls.__name__}() takes no arguments")


def _is_generated(function: object) -> bool:
    return isinstance(function, types.FunctionType) and function.__code__.co_filename == "<string>"


def _bound_fields(cls: type, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> dict[str, Any]:
    signature = inspect.signature(cls)
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        fail(TypeError, f"{cls.__name__}(): {error}")
    fields = getattr(cls, "__dataclass_fields__", {})

    def default(name: str) -> Any:
        return (
            _default(fields[name])
            if name in fields
            else lifting.lift_constant(signature.parameters[name].default)
        )

    return {name: given[name] if name in given else default(name) for name in signature.parameters}


def _default(field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is dataclasses.MISSING:
        return lifting.lift_constant(field.default)
    with trace.within(field.name):
        return calls.call(lifting.lift_constant(field.default_factory), [])


def _initialise_dataclass(
    instance: Ref, args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> None:
    given = _bound_fields(instance.cls, args, kwargs)
    for field in dataclasses.fields(instance.cls):
        if field.init:
            attributes.set_field(instance, field.name, given.pop(field.name))
        elif (field.default, field.default_factory) != (dataclasses.MISSING,) * 2:
            attributes.set_field(instance, field.name, _default(field))
    if hasattr(instance.cls, "__post_init__"):
        calls.method(instance, "__post_init__", *given.values())
