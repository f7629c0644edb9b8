"""Brings objects from outside the function into the interpreter, and guards what it assumes."""

from __future__ import annotations

import collections
import enum
import functools
import sys
import types
from collections.abc import Hashable
from typing import Any

import numpy as np

from srcad.devices import is_device_array
from srcad.frontend.model import registry
from srcad.frontend.model.signature import ArrayCheck, Step, memory_order
from srcad.frontend.model.trace import Restart, readable, refuse, trace
from srcad.frontend.model.values import Bound, Closure, Datum, Host, Method, Ref, same_tuple
from srcad.ir.nodes import Const, Value
from srcad.ir.types import OBJECT, Array, Type, scalar_type, specialised_dims

LONG_LIST = 32  # a longer list of numbers is passed as an array, whatever its length
_SINGULAR = (type, types.ModuleType, enum.Enum, np.ufunc, types.NoneType, types.EllipsisType, bool)
_CONTAINERS = (list, dict, collections.OrderedDict, collections.defaultdict)
_HEAP_TYPE = 1 << 9


def package_of(value: object) -> str:
    if isinstance(value, types.FunctionType):  # `functools.wraps` may have changed `__module__`
        return str(value.__globals__.get("__name__")).partition(".")[0]
    module = getattr(value, "__module__", None)
    return (module if isinstance(module, str) else type(value).__module__).partition(".")[0]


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


def is_transparent(cls: type) -> bool:
    """Whether an instance is no more than its attributes and the Python methods of its class."""
    if cls in (types.SimpleNamespace, functools.partial) or cls.__name__ == "Namespace":
        return True
    own = [base for base in cls.__mro__ if not is_platform(base) or package_of(base) == "srcad"]
    inherited = {base.__name__ for base in cls.__mro__ if base not in own}
    native = any(not base.__flags__ & _HEAP_TYPE or _hides_its_workings(base) for base in own)
    closed = package_of(cls) in registry.REPORTING_PACKAGES | registry.OPAQUE_PACKAGES
    return (
        bool(own)
        and not native
        and not closed
        and inherited <= {"object", "ABC", "Generic", "Protocol"}
    )


def _hides_its_workings(cls: type) -> bool:
    members = (type(member).__name__ for member in vars(cls).values())
    if "__getattribute__" in vars(cls):
        return True
    return any(
        name in ("wrapper_descriptor", "method_descriptor", "instancemethod") for name in members
    )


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
    return lift(value) if isinstance(value, Step) else readable(value)


def lift(step: Step) -> Any:
    if step not in trace.lifted:
        trace.lifted[step] = _lift(step, step.example)
    return trace.lifted[step]


def _lift(step: Step, value: Any) -> Any:
    cls = type(value)
    if isinstance(value, _SINGULAR) or registry.is_known(value):
        step.check("is", value)
        return registry.canonical(value)
    step.check("type", cls)
    if (number := scalar_type(value)) is not None:
        varies = step.is_argument or step.path in trace.hints.volatile
        fits = cls is not int or -(2**63) <= value < 2**63
        if varies and fits and step.path not in trace.hints.static:
            return new_input(step, number)
    if number is not None or isinstance(value, str | bytes | np.dtype | range | frozenset | slice):
        step.check("equal", value)
        return value
    if isinstance(value, np.ndarray) or is_device_array(value):
        return _lift_array(step, value)
    if isinstance(value, tuple):
        step.check("length", len(value))
        return same_tuple(value, [lift(item(step, k)) for k in range(len(value))])
    if isinstance(value, set):
        step.check("equal", set(value))
        return frozenset(value)
    if isinstance(value, types.FunctionType):
        attribute(step, "__code__").check("is", value.__code__)
        attribute(step, "__globals__").check("is", value.__globals__)
        return Closure(None, None, value, step)
    if isinstance(value, types.MethodType) and is_transparent(type(value.__self__)) | isinstance(
        value.__self__, type
    ):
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
    return _lift_mutable(step, value) if cls in _CONTAINERS or is_transparent(cls) else Host(step)


def _lift_mutable(step: Step, value: object) -> Ref:
    ref = trace.outside_refs.setdefault(id(value), Ref(type(value), ("outside", step.path), step))
    if ref.origin is not step:
        step.check("same", ref.origin)
    return ref


def _lift_array(step: Step, array: Any) -> Any:
    if array.dtype.kind not in "biufc":
        return Host(step)
    if isinstance(array, np.ndarray):
        if type(array) not in (np.ndarray, np.memmap):
            name = type(array).__name__
            refuse(
                f"cannot follow the arithmetic of a `{name}`", "Pass a plain `np.asarray` of it."
            )
        if type(array) is np.memmap or not array.dtype.isnative or not array.flags.aligned:
            step = trace.signature.step(step, "apply", as_native_array)
            array = step.example
    exact = step.path in trace.hints.static
    type_ = Array(array.dtype, array.shape if exact else specialised_dims(array.shape))
    step.checks[:] = [("array", ArrayCheck(type(array), type_, exact, memory_order(array)))]
    value = new_input(step, type_)
    value.order = memory_order(array)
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
    return lift(step)  # type: ignore[no-any-return]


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
        if step.is_argument or step.path in trace.hints.volatile:
            whole = trace.signature.step(step, "apply", _itself) if step.input is not None else step
            trace.passed_whole[step] = new_input(whole, OBJECT)
        else:
            step.check("is", step.example)
            trace.passed_whole[step] = Const(step.example)
    return trace.passed_whole[step]


def _itself(value: object) -> Any:
    return value


def contents(ref: Ref) -> Any:
    """What a list, dict or object holds now. An outside object's attributes are not included."""
    if ref in trace.heap:
        return readable(trace.heap[ref])
    return initial_contents(ref)


def initial_contents(ref: Ref) -> Any:
    step = ref.origin
    assert step is not None
    if ref in trace.appended:
        trace.hints.static.add(step.path)  # it is no mere log after all
        raise Restart
    if ref not in trace.initial_contents:
        held: Any = {}
        if ref.cls is list:
            step.check("length", len(step.example))
            held = tuple(item(step, k) for k in range(len(step.example)))
        elif ref.cls in _CONTAINERS and ref.site[0] == "outside":
            step.check("keys", tuple(step.example))
            held = {key: item(step, key) for key in step.example}
        trace.initial_contents[ref] = held
    return trace.initial_contents[ref]


def variables_of(step: Step) -> Ref:
    """A module's globals, a cell, a class or a function. The heap has only what is assigned."""
    fresh = Ref(type(step.example), ("variables",), step)
    return trace.namespaces.setdefault(id(step.example), fresh)


def original(ref: Ref, name: Any) -> Step | None:
    """Where an outside object or namespace keeps `name`; None, with a guard, if nowhere."""
    step = ref.origin
    if step is None or (ref.cls in _CONTAINERS and ref.site[0] == "outside"):
        return None
    if ref.cls is not dict:
        stored = isinstance(
            getattr(ref.cls, name, None), types.MemberDescriptorType | types.GetSetDescriptorType
        )
        if stored:
            try:
                return attribute(step, name)
            except (AttributeError, ValueError):
                return None
        if not hasattr(step.example, "__dict__"):
            return None
        step = attribute(step, "__dict__")
    if name in step.example:
        return item(step, name)
    step.check("lacks", name)
    return None
