"""Brings objects from outside the function into the interpreter, and guards what it assumes."""

from __future__ import annotations

import abc
import argparse
import collections
import contextlib
import dataclasses
import enum
import functools
import inspect
import sys
import types
import typing
from collections.abc import Hashable
from typing import Any

import numpy as np

from srcad.devices import is_device_array
from srcad.frontend.foreign import live_settings
from srcad.frontend.model import payloads, registry, second_names, short_axes
from srcad.frontend.model.signature import ArrayCheck, Step, memory_order
from srcad.frontend.model.trace import Restart, readable, refuse, trace
from srcad.frontend.model.values import (
    LONG_LIST,
    Bound,
    Closure,
    Contents,
    Datum,
    Host,
    Local,
    Method,
    OwnKey,
    Range,
    Ref,
    is_static,
    same_tuple,
)
from srcad.frontend.python import namespaces
from srcad.ir import builder
from srcad.ir.nodes import Const, Value
from srcad.ir.types import OBJECT, Array, Type, scalar_type
from srcad.runtime.support import itself

_SINGULAR = (
    *(type, types.ModuleType, enum.Enum, np.ufunc, bool),
    *(types.NoneType, types.EllipsisType, types.NotImplementedType),
    *(inspect.Signature, inspect.Parameter, dataclasses.Field),
)
_CONTAINERS = payloads.LISTS + payloads.DICTS
_STORED = (types.MemberDescriptorType, types.GetSetDescriptorType)
# The standard library's classes that a followed class may derive from: those that the interpreter
# knows, and those whose source it follows.
_MODELLED: tuple[object, ...] = (
    *(object, abc.ABC, typing.Generic, typing.Protocol, types.SimpleNamespace),
    *(np.ndarray, dict, list, set, collections.OrderedDict),
)
_MIXINS = (
    *(collections.Counter, collections.ChainMap, collections.UserDict, collections.UserList),
    *(*argparse.Namespace.__mro__[:-1], inspect.BoundArguments),
    *(contextlib.AbstractContextManager, contextlib.ContextDecorator),
)
_HELPER_PACKAGES = ("collections", "numbers", "argparse", "contextlib", "inspect")
LOCAL_MODULE = "<the compiled function>"  # of the classes that it defines
_NO_OPERATORS = "__doc__", "__new__", "__repr__", "__format__", "__hash__"
_HEAP_TYPE = 1 << 9


def package_of(value: object) -> str:
    if isinstance(value, types.FunctionType):  # `functools.wraps` may have changed `__module__`
        return str(value.__globals__.get("__name__")).partition(".")[0]
    asked = (
        type(value)
        if hasattr(type(value), "__getattr__") and not isinstance(value, type)
        else value
    )
    module = getattr(asked, "__module__", None)
    cls = asked if isinstance(asked, type) else type(asked)
    if module in ("numpy", "builtins") and cls.__module__ == module and _may_pose(cls):
        methods = (m for m in vars(cls).values() if isinstance(m, types.FunctionType))
        return next(map(package_of, methods), module)
    return (module if isinstance(module, str) else type(value).__module__).partition(".")[0]


def _may_pose(cls: type) -> bool:
    """A class may call itself NumPy's, or `exec` makes it a builtin. Its methods tell the truth."""
    is_exported = vars(sys.modules[cls.__module__]).get(cls.__name__) is cls
    return bool(cls.__flags__ & _HEAP_TYPE) and not is_exported


def is_platform(value: object) -> bool:
    """Whether it is part of Python, NumPy, SciPy or srcad, whose contents need no guards."""
    name = (
        value.__name__.partition(".")[0]
        if isinstance(value, types.ModuleType)
        else package_of(value)
    )
    if name in ("numpy", "scipy", "cupy", "cupyx", "srcad"):
        return True
    file = getattr(sys.modules.get(name), "__file__", None)
    standard = file is None or file.startswith((sys.base_prefix, sys.base_exec_prefix))
    return name in sys.stdlib_module_names and standard  # a user's module may shadow the name


def is_followed(cls: type) -> bool:
    """Whether the methods that this class itself defines are Python that the interpreter runs."""
    if not is_platform(cls) or package_of(cls) == "srcad":
        return True
    is_named_tuple = tuple in cls.__bases__ and "_fields" in vars(cls)
    return is_named_tuple or cls in _MIXINS or cls.__module__ in ("collections.abc", "numbers")


def is_followed_helper(function: types.FunctionType) -> bool:
    """Whether it is a part of the standard library that becomes a method of followed classes."""
    is_ordering = function.__module__ == "functools" and "_from_" in function.__code__.co_name
    return is_platform(function) and (is_ordering or package_of(function) in _HELPER_PACKAGES)


def is_transparent(cls: type) -> bool:
    """Whether an instance is no more than its attributes, its items and its Python methods."""
    if cls in (types.SimpleNamespace, functools.partial, set):
        return True
    own = [base for base in cls.__mro__ if is_followed(base)]
    native = any(not base.__flags__ & _HEAP_TYPE or _hides_its_workings(base) for base in own)
    closed = package_of(cls) in registry.REPORTING_PACKAGES | registry.OPAQUE_PACKAGES
    known = all(base in own or base in _MODELLED for base in cls.__mro__)
    return bool(own) and known and not native and not closed


def _hides_its_workings(cls: type) -> bool:
    members = (type(member).__name__ for member in vars(cls).values())
    return any(
        name in ("wrapper_descriptor", "method_descriptor", "instancemethod") for name in members
    )


def has_own_equality(value: object) -> bool:
    equals = type(value).__eq__
    return isinstance(equals, types.FunctionType) and not is_platform(equals)


def has_dict(cls: type) -> bool:
    return bool(cls.__dictoffset__)


def attribute(parent: Step, name: str) -> Step:
    return trace.signature.step(parent, "attribute", name)


def item(parent: Step, key: Hashable) -> Step:
    return trace.signature.step(parent, "item", key)


def lift_constant(value: object) -> Any:
    """An object that is the same on every call, though what it holds may change."""
    if isinstance(value, types.FunctionType) and is_platform(value) and not value.__closure__:
        return Closure(None, None, value, None)
    immutable = value is None or isinstance(value, _SINGULAR + (str, bytes, np.dtype, range))
    return value if immutable or scalar_type(value) else lift(trace.signature.constant(value))


def resolved(value: Datum) -> Any:
    """Containers from outside hold Steps, so that only what is read gets guarded."""
    if isinstance(value, OwnKey):
        return value.instance
    return lift(value) if isinstance(value, Step) else readable(value)


def lift(step: Step) -> Any:
    if type(step.example) is Local:  # a member of a class that the function defines
        return resolved(step.example.value)
    if trace.hints.live and step.path in trace.hints.live:
        return live_settings.read(step)
    trace.signature.note_read(step)
    if step in trace.lifted:
        return trace.lifted[step]
    emitted = len(builder.cursor.block.ops) if trace.hints.live else None
    lifted = _lift(step, step.example)
    if emitted is None or emitted == len(builder.cursor.block.ops):  # no part of it is live
        trace.lifted[step] = lifted
    return lifted


def _lift(step: Step, value: Any) -> Any:
    cls = type(value)
    if isinstance(value, _SINGULAR) or registry.is_known(value):
        step.check("is", value)
        return registry.canonical(value)
    step.check("type", cls)
    if is_float_with_operators(cls):
        return _lift_mutable(step, value)
    if (number := scalar_type(value)) is not None:
        varies = step.is_argument or step.path in trace.hints.volatile
        fits = cls is not int or -(2**63) <= value < 2**63
        if varies and fits and step.path not in trace.hints.static:
            return new_input(step, number)
    if isinstance(value, slice | range):
        start, stop = (lift(attribute(step, name)) for name in ("start", "stop"))
        attribute(step, "step").check("equal", value.step)
        is_free = cls is range and not is_static((start, stop))
        return Range(start, stop, value.step) if is_free else cls(start, stop, value.step)
    if cls is set or isinstance(value, frozenset):
        step.check("keys", tuple(value))  # equal sets may differ in order
        trace.signature.guard_classes_of_keys(step)
    if number is not None or isinstance(value, str | bytes | np.dtype | frozenset):
        may_differ = getattr(value, "__dict__", None) or has_own_equality(value)
        step.check("is" if may_differ else "equal", value)
        if isinstance(value, np.dtype) and value.names:  # which can be assigned to
            attribute(step, "names").check("equal", value.names)
        return value
    if isinstance(value, np.ndarray) or is_device_array(value):
        return _lift_array(step, value)
    if isinstance(value, tuple):
        return _lift_tuple(step, value)
    if isinstance(value, types.FunctionType):
        attribute(step, "__code__").check("is", value.__code__)
        attribute(step, "__globals__").check("is", value.__globals__)
        return Closure(None, None, value, step)
    if isinstance(value, types.MethodType) and _has_followed_receiver(value):
        return Bound(lift(attribute(step, "__func__")), (lift(attribute(step, "__self__")),))
    if (
        isinstance(value, types.MethodType | types.BuiltinMethodType)
        and (
            package_of(value.__self__) == "scipy" or isinstance(value.__self__, np.random.Generator)
        )
        and registry.method_of(type(value.__self__), value.__name__)
    ):
        attribute(step, "__name__").check("equal", value.__name__)
        return Bound(Method(value.__name__), (lift(attribute(step, "__self__")),))
    if (special := registry.lifter_for(cls)) is not None:
        return special(step)
    is_real = ("outside", step.path) in trace.hints.left_real
    is_opaque = is_real or not (cls in _CONTAINERS or is_transparent(cls))
    return Host(step) if is_opaque else _lift_mutable(step, value)


def is_float_with_operators(cls: type) -> bool:
    """Whether it derives from `np.float64`, but an instance cannot pass for a plain number."""
    if np.float64 not in cls.__mro__[1:]:
        return False
    own = (vars(base) for base in cls.__mro__ if not is_platform(base))
    return any(name in vars(float) and name not in _NO_OPERATORS for held in own for name in held)


def _has_followed_receiver(method: types.MethodType) -> bool:
    cls = type(method.__self__)
    is_own_constant = issubclass(cls, tuple | enum.Enum) and not is_platform(cls)
    return is_own_constant or issubclass(cls, type) or is_transparent(cls)


def _lift_tuple(step: Step, value: tuple[Any, ...]) -> Any:
    cls, items = type(value), step
    if cls.__len__ is not tuple.__len__ or cls.__getitem__ is not tuple.__getitem__:
        items = trace.signature.step(step, "apply", _plain_tuple)
    items.check("length", len(items.example))
    made = same_tuple(value, [lift(item(items, k)) for k in range(len(items.example))])
    if has_dict(cls):
        fields = attribute(step, "__dict__")
        fields.check("keys", tuple(fields.example))
        vars(made).update({name: item(fields, name) for name in fields.example})
    return made


def _plain_tuple(items: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(tuple.__iter__(items))


def _lift_mutable(step: Step, value: object) -> Ref:
    ref = trace.outside_refs.setdefault(id(value), Ref(type(value), ("outside", step.path), step))
    if ref.origin is not step:
        step.check("same", ref.origin)
    elif ref.cls not in _CONTAINERS and payloads.builtin_base(ref.cls):
        for other in trace.outside_refs.values():  # their payloads would not show that they are one
            if other.cls is ref.cls and other is not ref:
                guard_distinct(other, ref)
    return ref


def _lift_array(step: Step, array: Any) -> Any:
    if array.dtype.kind not in "biufc":
        return Host(step)
    if isinstance(array, np.ndarray):
        if is_transparent(type(array)):
            return _lift_mutable(step, array)
        if type(array) in (np.matrix, np.ma.MaskedArray):
            return registry.lifter_for(type(array))(step)  # type: ignore[misc]
        if type(array) not in (np.ndarray, np.memmap):
            reason = f"cannot follow the arithmetic of a `{type(array).__name__}`"
            refuse(reason, "Pass a plain `np.asarray` of it.")
        if type(array) is np.memmap or not array.dtype.isnative or not array.flags.aligned:
            step = trace.signature.step(step, "apply", as_native_array)
            array = step.example
    if (earlier := second_names.earlier_input(step)) is not None:
        return earlier
    exact = step.path in trace.hints.static
    type_ = Array(
        array.dtype, array.shape if exact else short_axes.dims(array.shape, trace.hints.static)
    )
    step.checks[:] = [("array", ArrayCheck(type(array), type_, exact, memory_order(array)))]
    value = new_input(step, type_)
    value.order, value.is_specialised = memory_order(array), True
    return value


def as_native_array(array: np.ndarray[Any, Any]) -> Any:
    return np.require(np.asarray(array), array.dtype.newbyteorder("="), "A")


def as_number_array(items: list[object]) -> Any:
    """Raises for a list that is short or mixed, which makes the signature not fit."""
    (cls,) = set(map(type, items))
    if len(items) <= LONG_LIST or cls not in (int, float):
        raise TypeError("not a long list of Python numbers")
    return np.array(items, cls)


def long_list(ref: Datum) -> Value | None:
    """A long list of Python numbers from outside, as an array, if nothing has changed it."""
    if not isinstance(ref, Ref) or ref.origin is None or ref in trace.heap or ref.cls is not list:
        return None
    try:
        step = trace.signature.step(ref.origin, "apply", as_number_array)
    except (TypeError, ValueError, OverflowError):
        return None
    if ref in trace.appended:
        initial_contents(ref)  # so that it is no mere log
    note_reading(ref)
    return lift(step)  # type: ignore[no-any-return]


def note_reading(long: Ref) -> None:
    """A later turn of the same loop would miss what has been appended to it as a log."""
    trace.read_in_loops.update((long, loop) for loop in trace.loops)


def new_input(step: Step, type_: Type) -> Value:
    named = step
    while named.parent is not None and (
        not isinstance(named.key, str) or named.key.startswith("__")
    ):
        named = named.parent
    value = Value(type_, named.key if isinstance(named.key, str) else "")
    step.input = len(trace.body.params)
    trace.body.params.append(value)
    trace.inputs[value] = step
    return value


def as_object(step: Step) -> Value:
    """The outside object itself, for a callback to receive."""
    if step not in trace.passed_whole:
        if step.is_argument or step.path in trace.hints.volatile or step.fetch == "apply":
            whole = trace.signature.step(step, "apply", itself) if step.input is not None else step
            trace.passed_whole[step] = new_input(whole, OBJECT)
        else:
            step.check("is", step.example)
            trace.passed_whole[step] = Const(step.example)
    return trace.passed_whole[step]


def contents(ref: Ref) -> Any:
    """What a list, dict or object holds now. An outside object's attributes are not included."""
    if ref in trace.heap:
        return readable(trace.heap[ref])
    if ref.origin and ref.cls is types.MappingProxyType and ref.site in trace.hints.observed:
        return contents(lift(trace.signature.step(ref.origin, "apply", payloads.shown_by)))
    return initial_contents(ref)


def require_followed(holder: Ref | Value) -> None:
    if isinstance(holder, Value):
        refuse(
            "cannot follow the contents of a container that opaque code has made",
            "Make it outside the function, and pass it in.",
        )


def initial_contents(ref: Ref) -> Any:
    require_followed(ref)
    step = ref.origin
    if step is None:
        refuse(
            "cannot follow this object, which was made inside a branch or a loop",
            "Make it before the branch or the loop.",
        )
    if ref in trace.appended:
        trace.hints.static.add(step.path)  # it is no mere log after all
        raise Restart
    trace.signature.note_read(step)
    if ref not in trace.initial_contents:
        held: Any = {}
        if ref.cls in payloads.LISTS:
            step.check("length", len(step.example))
            held = tuple(item(step, k) for k in range(len(step.example)))
        elif ref.cls in _CONTAINERS and ref.site[0] == "outside":
            step.check("keys", tuple(step.example))
            trace.signature.guard_classes_of_keys(step)
            held = {namespaces.real_key(key): item(step, key) for key in step.example}
        trace.initial_contents[ref] = held
    return trace.initial_contents[ref]


def variables_of(step: Step) -> Ref:
    """A module's globals, a cell, a class or a function. The heap has only what is assigned."""
    fresh = Ref(type(step.example), ("variables",), step)
    known = trace.namespaces.setdefault(id(step.example), fresh)
    trace.signature.are_same(known.origin or step, step)
    return known


def namespace_of(ref: Ref) -> Step | None:
    """The real dict that has the variables of an outside object or namespace."""
    step = ref.origin
    if step is None or (ref.cls in _CONTAINERS and ref.site[0] == "outside"):
        return None
    if ref.cls is dict:
        return step
    return _stored(step, "__dict__") if has_dict(ref.cls) else None


def _stored(step: Step, name: str) -> Step:
    """An attribute, fetched without running the hooks of the object's class."""
    cls = type(step.example)
    hooked = isinstance(cls.__getattribute__, types.FunctionType) or (
        hasattr(cls, "__getattr__") and name != "__dict__"
    )
    return trace.signature.step(step, "apply", _Field(name)) if hooked else attribute(step, name)


@dataclasses.dataclass(frozen=True)
class _Field:
    name: str

    def __call__(self, owner: object) -> Any:
        return object.__getattribute__(owner, self.name)

    def is_found(self, owner: object) -> bool:
        return hasattr(owner, self.name)

    def is_set(self, owner: object) -> bool:
        try:
            self(owner)
        except (AttributeError, ValueError):
            return False
        return True


@functools.cache
def _presence_test(name: str, is_stored: bool) -> Any:
    """The same object each time, since it is a part of a step's path."""
    return _Field(name).is_set if is_stored else _Field(name).is_found


def original(ref: Ref, name: Any) -> Step | None:
    """Where an outside object or namespace keeps `name`; None, with a guard, if nowhere."""
    step = ref.origin
    if step is None or (ref.cls in _CONTAINERS and ref.site[0] == "outside"):
        return None
    if name == payloads.PAYLOAD:
        return trace.signature.step(step, "apply", payloads.reader_for(ref.cls))
    members = (vars(base)[name] for base in ref.cls.__mro__ if name in vars(base))
    if ref.cls is not dict and isinstance(next(members, None), _STORED):
        if _Field(name).is_set(step.example):
            return _stored(step, name)
        trace.signature.step(step, "apply", _presence_test(name, True)).check("is", False)
        return None
    if (step := namespace_of(ref)) is None:
        return None
    if name in step.example:
        return item(step, name)
    step.check("lacks", name)
    return None


def write(ref: Ref, held: Contents) -> None:
    """Change an object. If it is an argument's copy, no other argument may come to be the same."""
    keepers = {keeper for one in (ref, *ref.candidates) for keeper in one.keepers}
    if not keepers <= trace.hints.static:  # each must hold the object itself, and not a copy
        trace.hints.static |= keepers
        raise Restart
    source = ref.copied_from
    while source is not None and source.origin is None:
        source = source.copied_from
    for other in list(trace.outside_refs.values()) if source else ():
        if source and other is not source and other.cls is source.cls:
            guard_distinct(source, other)
    trace.write(ref, held)


def guard_absence(step: Step, name: str) -> None:
    """An opaque object has no such attribute."""
    trace.signature.step(step, "apply", _presence_test(name, False)).check("is", False)


def guard_distinct(a: Ref, b: Ref) -> None:
    if a.origin is not None and b.origin is not None:
        trace.signature.are_same(a.origin, b.origin)
