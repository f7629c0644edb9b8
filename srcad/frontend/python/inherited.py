"""The methods of built-in classes, as a subclass inherits them or as `dict.get` names them."""

from __future__ import annotations

import ast
import collections
import functools
import types
from collections.abc import Callable
from typing import Any

from srcad.frontend.foreign import callbacks
from srcad.frontend.model import flow, payloads, real_objects, registry
from srcad.frontend.model.trace import fail, refuse
from srcad.frontend.model.values import Datum, Host, Intrinsic, Ref, is_instance, is_static
from srcad.frontend.python import (
    attributes,
    calls,
    classes,
    instances,
    namespaces,
    operators,
    own_methods,
    subscripts,
)

_FUNCTIONS: dict[str, Any] = {
    "__len__": len,
    "__iter__": iter,
    "__reversed__": reversed,
    "__abs__": abs,
}


@functools.cache
def member(owner: type, name: str) -> Intrinsic:
    """The unbound method."""

    def call(receiver: Datum, /, *args: Datum, **kwargs: Datum) -> Any:
        action = functools.partial(_call, owner, name, receiver, *args, **kwargs)
        with real_objects.if_refused(receiver if payloads.builtin_base(owner) else None):
            return namespaces.on_each_payload(receiver, action)

    return Intrinsic(
        lambda receiver, /, *a, **k: flow.each_option(lambda r: call(r, *a, **k), receiver),
        real=vars(owner).get(name),
    )


def _call(owner: type, name: str, receiver: Datum, /, *args: Datum, **kwargs: Datum) -> Any:
    is_own = is_instance(receiver) or isinstance(receiver, type)
    if is_own and owner in payloads.FOLLOWED_BASES:
        followed = attributes.get(payloads.FOLLOWED_BASES[owner], name)
        return calls.call(followed, [receiver, *args], kwargs)
    if name == "__new__":
        is_own_maker = getattr(receiver, "__new__", None) is not object.__new__
        if owner is object and is_own_maker and (args or kwargs):
            fail(TypeError, "object.__new__() takes exactly one argument")
        return instances.allocate(receiver, args)
    if (action := _of_any_object(name)) is not None:
        return action(receiver, *args)
    if owner is type and name == "__call__":
        return instances.construct(receiver, args, kwargs)
    if name == "__init__" and (own := _initialiser(owner)) is not None:
        return own(receiver, *args, **kwargs)
    if owner is object:
        return _of_object(name, receiver, args, kwargs)
    if owner is set:
        return attributes.call_method(receiver, name, args, kwargs)
    if isinstance(receiver, tuple):
        return _of_plain(tuple(tuple.__iter__(receiver)), name, args)
    if isinstance(receiver, Host) and own_methods.is_added(receiver, name):
        return own_methods.call_inherited(receiver, name, args, kwargs)
    if is_instance(receiver) and not payloads.builtin_base(receiver.cls):
        return callbacks.call_back(getattr(owner, name), [receiver, *args], kwargs)
    if isinstance(receiver, type) or (is_static(receiver) and not registry.method_of(owner, name)):
        return _of_constant(owner, name, receiver, args, kwargs)
    inner = namespaces.payload(receiver)
    if is_instance(receiver) and (result := _of_mapping(receiver, name, args)) is not None:
        return result[0]
    result = _of_plain(inner, name, args, kwargs)
    return receiver if result is inner else result


def _of_constant(owner: type, name: str, receiver: Any, args: Any, kwargs: Any) -> Any:
    if name == "fromkeys":
        return calls.call(registry.method_of(dict, name), [receiver, *args])
    if getattr(type(receiver), name, None) is not getattr(owner, name):
        if isinstance(receiver, type):
            return callbacks.call_unknown(getattr(receiver, name), args, kwargs)
        return callbacks.call_back(getattr(owner, name), [receiver, *args], kwargs)
    return attributes.call_method(receiver, name, args, kwargs)


def _of_any_object(name: str) -> Callable[..., Any] | None:
    return {
        "__getattribute__": attributes.get_plainly,
        "__setattr__": attributes.assign_plainly,
        "__delattr__": attributes.assign_plainly,
    }.get(name)


def _initialiser(owner: type) -> Callable[..., None] | None:
    def of_namespace(receiver: Ref, /, **fields: Datum) -> None:
        for name, value in fields.items():
            namespaces.store(receiver, name, value)

    if issubclass(owner, BaseException):
        return lambda receiver, *args: namespaces.store(receiver, "args", args)
    return of_namespace if owner is types.SimpleNamespace else None


def _of_object(name: str, receiver: Datum, args: tuple[Datum, ...], kwargs: Any) -> Any:
    if name == "__init__":
        if args or kwargs:
            fail(TypeError, "object.__init__() takes exactly one argument")
        return None
    if name in ("__eq__", "__ne__"):
        return name == "__eq__" if receiver is args[0] else NotImplemented
    if name in ("__lt__", "__le__", "__gt__", "__ge__"):
        return NotImplemented
    if name in ("__repr__", "__str__", "__format__"):
        return callbacks.text(getattr(object, name), [receiver, *args])
    refuse(f"cannot follow `object.{name}`", "Call it outside the function.")


def _of_mapping(receiver: Ref, name: str, args: tuple[Datum, ...]) -> tuple[Any] | None:
    """The few methods of a dict that look at its subclass."""
    base = payloads.builtin_base(receiver.cls)
    if base is list:
        return None
    if name == "__getitem__":
        missing = attributes.special(receiver, "__missing__")
        return (subscripts.entry(namespaces.payload(receiver), args[0], missing),)
    if base is not dict and name in ("copy", "__or__", "__ror__"):
        if name != "copy" or base is collections.defaultdict:
            refuse(f"cannot follow `{name}` of this subclass", "Make the new one by its class.")
        return (calls.call(receiver.cls, [receiver]),)
    writes = name in ("__init__", "update", "setdefault", "__ior__")
    setter = classes.find(receiver.cls, "__setitem__")
    if base is collections.OrderedDict and writes and args and setter and not setter.is_builtin:
        refuse(f"cannot follow `{name}` of this subclass", "Assign the items one by one.")
    return None


def _of_plain(inner: Datum, name: str, args: tuple[Datum, ...], kwargs: Any = None) -> Any:
    """A method of a plain container or array."""
    if is_instance(inner) or (isinstance(inner, Ref) and inner.site[:1] == ("variables",)):
        return _of_variables(inner, name, args, kwargs or {})
    if name in _FUNCTIONS:
        return calls.call(_FUNCTIONS[name], [inner])
    match name:
        case "__getitem__":
            return subscripts.get(inner, *args)
        case "__setitem__":
            return subscripts.assign(inner, *args)
        case "__contains__":
            return operators.compare(ast.In(), args[0], inner)
        case "__repr__" | "__str__":
            return callbacks.text(repr, [inner])
    if (result := operators.by_method_name(name, inner, args)) is not None:
        return result[0]
    return attributes.call_method(inner, name, args, kwargs or {})


def _of_variables(holder: Ref, name: str, args: tuple[Datum, ...], kwargs: Any) -> Any:
    """A live `__dict__` is no dict in the heap, but the library's methods of dicts serve it."""
    match name:
        case "__getitem__":
            return subscripts.entry(holder, args[0])
        case "__setitem__":
            return namespaces.store(holder, namespaces.key_of(args[0]), args[1])
        case "__contains__":
            return namespaces.has(holder, namespaces.key_of(args[0]))
        case "__len__" | "__iter__" | "__reversed__":
            return calls.call(_FUNCTIONS[name], [tuple(namespaces.keys(holder))])
    implementation = registry.method_of(dict, name)
    if implementation is None:
        copy = calls.call(dict, [namespaces.view(holder)])
        return _of_plain(copy, name, args, kwargs)
    return calls.call(implementation, [namespaces.view(holder), *args], kwargs)
