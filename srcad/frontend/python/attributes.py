"""Reads and assigns attributes, following Python's lookup order."""

from __future__ import annotations

import dataclasses
import enum
import functools
import sys
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from srcad.frontend.foreign import callbacks
from srcad.frontend.model import flow, lifting, registry
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import fail, refuse, trace
from srcad.frontend.model.values import (
    UNBOUND,
    Bound,
    Choice,
    Closure,
    Datum,
    DynamicList,
    Host,
    Intrinsic,
    Items,
    Iterator,
    Method,
    Range,
    Ref,
    Super,
    Thrown,
    is_dict,
    is_instance,
    is_numeric,
    is_object,
    is_static,
)
from srcad.frontend.python import calls
from srcad.ir.nodes import Value
from srcad.ir.types import PYTHON_TYPES

_CLASSES: dict[type, type] = {
    DynamicList: list,
    Items: tuple,
    Closure: types.FunctionType,
    Bound: types.MethodType,
    Intrinsic: types.BuiltinFunctionType,
    Range: range,
    Iterator: types.GeneratorType,
}


def class_of(value: Datum) -> type:
    """What `type` would give at run time; `object` where that is not known."""
    if isinstance(value, Ref | Thrown):
        return value.cls
    if isinstance(value, Host):
        return type(value.origin.example)
    if is_object(value):
        return type(trace.examples.get(value, object()))
    if isinstance(value, Value):
        if value.is_array:
            return np.ndarray
        return PYTHON_TYPES[value.dtype.kind] if value.is_weak else value.dtype.type
    return _CLASSES.get(type(value), type(value))


def _table_class(value: Datum) -> type:
    """Numbers share the methods of arrays in the library's tables. Array subclasses do not."""
    if is_numeric(value):
        return np.ndarray
    return object if issubclass(class_of(value), np.ndarray) else class_of(value)


def get(owner: Datum, name: str, default: Datum = UNBOUND) -> Any:
    def read(option: Datum) -> Any:
        found = _get(option, name)
        if isinstance(found, Choice):
            return flow.each_option(lambda value: checked(option, value), found)
        return checked(option, found)

    def checked(option: Datum, found: Datum) -> Any:
        if found is UNBOUND and default is UNBOUND:
            fail(AttributeError, f"'{class_of(option).__name__}' object has no attribute '{name}'")
        return default if found is UNBOUND else found

    return flow.each_option(
        read, callbacks.typed(owner) if is_object(owner) and class_of(owner) is object else owner
    )


def _get(owner: Datum, name: str) -> Any:
    cls = class_of(owner)
    if name == "__class__":
        return cls
    if isinstance(owner, Super):
        mro = (
            owner.instance if isinstance(owner.instance, type) else class_of(owner.instance)
        ).__mro__
        return _from_class(owner.instance, name, mro[mro.index(owner.after) + 1 :])
    if isinstance(owner, types.ModuleType):
        return _from_module(owner, name)
    if (
        isinstance(owner, type)
        and not lifting.is_platform(owner)
        and not issubclass(owner, enum.Enum)
    ):
        return _from_class(owner, name, owner.__mro__)
    if isinstance(owner, tuple) and name in getattr(owner, "_fields", ()):
        return getattr(owner, name)
    exists = hasattr(cls, name) or not is_numeric(owner)
    if exists and (compute := registry.getter_of(_table_class(owner), name)) is not None:
        return calls.call(registry.implementation_of(compute) or compute, [owner])
    if exists and registry.method_of(_table_class(owner), name) is not None:
        return Bound(Method(name), (owner,))
    if is_instance(owner):
        return _from_instance(owner, name)
    if (
        isinstance(owner, tuple | enum.Enum)
        and not lifting.is_platform(cls)
        and _is_python(getattr(cls, name, None))
    ):
        return _from_class(owner, name, cls.__mro__)
    if callable(getattr(cls, name, None)):
        return Bound(Method(name), (owner,))
    return _from_other(owner, name)


def _is_python(member: object) -> bool:
    return isinstance(member, types.FunctionType | property | types.MethodType)


def _from_other(owner: Datum, name: str) -> Any:
    if isinstance(owner, Range | Thrown) and hasattr(class_of(owner), name):
        return getattr(owner, name)
    if isinstance(owner, Closure) and not owner.is_real:
        return owner.node.name if owner.node and name in ("__name__", "__qualname__") else UNBOUND
    if isinstance(owner, Closure) and owner.origin and not name.startswith("__"):
        return _field(lifting.variables_of(owner.origin), name)
    if isinstance(owner, Host | Closure):
        step = owner.origin or trace.signature.constant(calls.real_function(owner))
        return (
            lifting.lift(lifting.attribute(step, name)) if hasattr(step.example, name) else UNBOUND
        )
    if is_object(owner):
        return callbacks.attribute_of_object(owner, name)
    if is_static(owner) or isinstance(owner, slice):
        found = getattr(owner, name, UNBOUND)
        return (
            found if found is UNBOUND or isinstance(owner, slice) else callbacks.lift_result(found)
        )
    if hasattr(class_of(owner), name):
        refuse(
            f"the attribute `{name}` of a `{class_of(owner).__name__}` is not supported",
            "Work on the values instead.",
        )
    return UNBOUND


def _from_module(module: types.ModuleType, name: str) -> Any:
    if lifting.is_platform(module) and module.__name__.partition(".")[0] in (
        "numpy",
        "scipy",
        "math",
        "srcad",
        "cupy",
    ):
        found = getattr(module, name, UNBOUND)
        if found is UNBOUND and module is np and name in ("get_array_module", "asnumpy"):
            found = getattr(sys.modules.get("cupy"), name, UNBOUND)  # `cupy` is read as `np`
        return found if found is UNBOUND else lifting.lift_constant(registry.canonical(found))
    variables = lifting.variables_of(trace.signature.constant(vars(module)))
    found = _field(variables, name)
    if found is UNBOUND and hasattr(module, name):  # a lazy module's `__getattr__`
        return lifting.lift(lifting.attribute(trace.signature.constant(module), name))
    return found


def _field(ref: Ref, name: str) -> Any:
    fields = lifting.contents(ref)
    return lifting.resolved(
        fields[name] if name in fields else lifting.original(ref, name) or UNBOUND
    )


def _from_instance(instance: Ref, name: str) -> Any:
    cls = instance.cls
    found = UNBOUND if isinstance(getattr(cls, name, None), property) else _field(instance, name)
    if found is UNBOUND:
        found = _from_class(instance, name, cls.__mro__)
    if found is UNBOUND and name == "__dict__":
        return trace.new(dict, fields_of(instance))
    if found is UNBOUND and hasattr(cls, "__getattr__"):
        return calls.method(instance, "__getattr__", name)
    return found


def fields_of(instance: Ref) -> dict[str, Any]:
    names = dict.fromkeys(lifting.contents(instance))
    if instance.origin is not None and hasattr(instance.origin.example, "__dict__"):
        step = lifting.attribute(instance.origin, "__dict__")
        step.check("keys", tuple(step.example))
        names = dict.fromkeys(step.example) | names
    return {name: _field(instance, name) for name in names}


def _from_class(receiver: Datum, name: str, bases: Sequence[type]) -> Any:
    """A class attribute, bound to `receiver`: an instance, or the class itself."""
    for base in bases:
        if name in vars(base):
            break
    else:
        return UNBOUND
    member = vars(base)[name]
    if isinstance(member, types.MemberDescriptorType | types.GetSetDescriptorType):
        return getattr(receiver, name, UNBOUND) if isinstance(receiver, type) else UNBOUND
    if base is object and name in ("__init__", "__setattr__"):
        return Bound(
            Intrinsic(set_field if name == "__setattr__" else lambda *_: None), (receiver,)
        )
    held = trace.heap.get(lifting.variables_of(trace.signature.constant(base)), {})
    if name in held:
        return lifting.resolved(held[name])
    step = lifting.item(lifting.attribute(trace.signature.constant(base), "__dict__"), name)
    return _bind(step, receiver, name)


def _bind(step: Step, receiver: Datum, name: str) -> Any:
    member, on_class = step.example, isinstance(receiver, type)
    if isinstance(member, staticmethod | classmethod):
        function = lifting.lift(lifting.attribute(step, "__func__"))
        owner = receiver if on_class else class_of(receiver)
        return function if isinstance(member, staticmethod) else Bound(function, (owner,))
    if isinstance(member, property) and not on_class:
        return calls.call(lifting.lift(lifting.attribute(step, "fget")), [receiver])
    if isinstance(member, functools.cached_property) and isinstance(receiver, Ref):
        cached = calls.call(lifting.lift(lifting.attribute(step, "func")), [receiver])
        set_field(receiver, name, cached)
        return cached
    lifted = lifting.lift(step)
    if on_class or not hasattr(type(member), "__get__"):
        return lifted
    if not callable(member):
        refuse(f"cannot follow the descriptor `{name}`", "Use a property or a plain attribute.")
    return Bound(lifted, (receiver,))


def call_method(
    receiver: Datum, name: str, args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Any:
    """A method that is not the user's own Python code."""
    if isinstance(receiver, Choice):
        return flow.each_option(lambda option: call_method(option, name, args, kwargs), receiver)
    implementation = registry.method_of(_table_class(receiver), name)
    real = Bound(Method(name), (receiver,))
    if implementation is None:
        return flow.each_option(lambda *a: callbacks.call_unknown(real, a, kwargs), *args)
    if isinstance(receiver, Ref | DynamicList | tuple):
        return calls.call(implementation, [receiver, *args], kwargs)
    return calls.use_implementation(implementation, real, [receiver, *args], kwargs, receivers=1)


def assign(owner: Datum, name: str, value: Datum) -> None:
    if isinstance(owner, Choice):
        flow.each_option(lambda option: assign(option, name, value), owner)
    elif is_instance(owner):
        _assign_to_instance(owner, name, value)
    elif isinstance(owner, types.ModuleType | type) and not lifting.is_platform(owner):
        holder = vars(owner) if isinstance(owner, types.ModuleType) else owner
        set_field(lifting.variables_of(trace.signature.constant(holder)), name, value)
    elif isinstance(owner, Closure) and owner.is_real and owner.origin:
        set_field(lifting.variables_of(owner.origin), name, value)
    elif is_numeric(owner):
        calls.call(registry.method_of(np.ndarray, "__setattr__"), [owner, name, value])
    elif isinstance(owner, Host) or is_object(owner):
        callbacks.call_back(setattr, [owner, name, value], {})
    else:
        refuse(
            f"cannot assign to `{name}` of a `{class_of(owner).__name__}`",
            "Make a new value instead.",
        )


def _assign_to_instance(instance: Ref, name: str, value: Datum) -> None:
    cls = instance.cls
    member = getattr(cls, name, None)
    if getattr(getattr(cls, "__dataclass_params__", None), "frozen", False):
        fail(dataclasses.FrozenInstanceError, f"cannot assign to field '{name}'")
    if isinstance(cls.__setattr__, types.FunctionType):
        calls.method(instance, "__setattr__", name, value)
    elif isinstance(member, property):
        if member.fset is None:
            fail(AttributeError, f"property '{name}' of '{cls.__name__}' object has no setter")
        calls.call(lifting.lift_constant(member.fset), [instance, value])
    elif hasattr(type(member), "__set__") and not isinstance(member, types.MemberDescriptorType):
        refuse(f"cannot follow the descriptor `{name}`", "Use a property or a plain attribute.")
    else:
        set_field(instance, name, value)


def set_field(ref: Ref, name: Datum, value: Datum) -> None:
    if isinstance(value, Value) and not value.name and isinstance(name, str):
        value.name = name
    trace.write(ref, {**lifting.contents(ref), name: value})


def dict_keys(mapping: Ref) -> list[Any]:
    entries = lifting.contents(mapping)
    for key, value in entries.items():
        if isinstance(value, Choice) and any(option is UNBOUND for option in value.options):
            refuse(
                f"whether the dict has the key {key!r} depends on the data", "Set it on every path."
            )
    return [key for key, value in entries.items() if value is not UNBOUND]


def dict_entries(mapping: Datum) -> dict[Any, Any]:
    if not is_dict(mapping):
        refuse(f"expected a dict, not a `{class_of(mapping).__name__}`", "Pass a plain dict.")
    return {key: lifting.resolved(lifting.contents(mapping)[key]) for key in dict_keys(mapping)}
