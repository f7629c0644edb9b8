"""Reads, assigns and deletes attributes, following Python's lookup order."""

from __future__ import annotations

import enum
import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from srcad.errors import UnsupportedError
from srcad.frontend.foreign import callbacks, seen_classes, showing
from srcad.frontend.model import (
    flow,
    lifting,
    payloads,
    registry,
    second_names,
    specialising,
    unwinding,
)
from srcad.frontend.model.trace import fail, readable, refuse, trace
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
    View,
    Wrapper,
    is_dict,
    is_instance,
    is_numeric,
    is_object,
    is_static,
)
from srcad.frontend.python import (
    calls,
    classes,
    exceptions,
    finalisers,
    inherited,
    iteration,
    local_classes,
    modules,
    namespaces,
    own_methods,
    reflection,
    subscripts,
)
from srcad.ir.nodes import Value
from srcad.ir.types import PYTHON_TYPES

_INHERITABLE = (object, type, tuple, list, set, np.ndarray, *payloads.DICTS)
_MAY_BE_NONE = ("__array", "__copy__", "__deepcopy__", "__hash__")
_OF_RAISING = ("__context__", "__suppress_context__", "__traceback__")
_CLASSES: dict[type, type] = {
    DynamicList: list,
    Items: tuple,
    Closure: types.FunctionType,
    Bound: types.MethodType,
    Intrinsic: types.BuiltinFunctionType,
    Range: range,
}


def class_of(value: Datum) -> type:
    """What `type` would give at run time; `object` where that is not known."""
    if isinstance(value, Ref | Thrown | View):
        return registry.STAND_INS.get(value.cls, value.cls)
    if isinstance(value, Host | Wrapper):
        return type(value.origin.example)
    if is_object(value):
        return type(trace.examples.get(value, object()))
    if isinstance(value, Value):
        if value.is_array:
            return np.ndarray
        return PYTHON_TYPES[value.dtype.kind] if value.is_weak else value.dtype.type
    if isinstance(value, Range) and value.state is not None:
        return type(reversed(range(0)))
    if isinstance(value, Iterator):
        return value.real_class or value.kind
    return _CLASSES.get(type(value), type(value))


def kind_of(value: Datum) -> type:
    """The class that has its methods, which may be the library's stand-in for its real one."""
    return value.cls if isinstance(value, Ref) else class_of(value)


def is_followed(value: Datum) -> bool:
    """Whether its attributes and operators are found by searching its class."""
    if isinstance(value, tuple | str | bytes | enum.Enum | type):
        return lifting.is_followed(type(value))
    return is_instance(value)


def special(value: Datum, name: str) -> Any:
    """The bound special method that its class or the library gives `value`, or else None."""
    if is_numeric(value):
        return None
    if isinstance(value, Thrown) and value.state is not None:
        return special(value.state, name)
    if is_followed(value):
        cls = kind_of(value)
        member = classes.find(cls, name)
        if member is None or (member.raw is None and name.startswith(_MAY_BE_NONE)):
            return None
        if member.raw is None:
            return Intrinsic(lambda *args: fail(TypeError, f"`{name}` is set to None"))
        if not member.is_builtin or (is_instance(value) and payloads.builtin_base(member.owner)):
            return classes.bind(member, value, cls)
    known = registry.method_of(class_of(value), name) is not None
    return Bound(Method(name), (value,)) if known else None


def _table_class(value: Datum) -> type:
    """Numbers share the methods of arrays in the library's tables. Array subclasses do not."""
    if is_numeric(value):
        return np.ndarray
    return object if issubclass(class_of(value), np.ndarray) else class_of(value)


def get(owner: Datum, name: str, default: Datum = UNBOUND) -> Any:
    def read(option: Datum) -> Any:
        if default is UNBOUND:
            found = _get(option, name)
        else:
            found = _unless_missing(lambda: _get(option, name))
        if isinstance(found, Choice):
            return flow.each_option(lambda value: checked(option, value), found)
        return checked(option, found)

    def checked(option: Datum, found: Datum) -> Any:
        if found is UNBOUND and default is UNBOUND:
            fail(AttributeError, f"'{class_of(option).__name__}' object has no attribute '{name}'")
        finalisers.mind_temporary(option, found)
        return default if found is UNBOUND else found

    return flow.each_option(
        read, callbacks.typed(owner) if is_object(owner) and class_of(owner) is object else owner
    )


def _unless_missing(read: Callable[[], Any]) -> Any:
    """UNBOUND where `read` raises AttributeError."""
    box, state = trace.new(object, {"found": UNBOUND}), trace.exit

    def run() -> None:
        found = read()
        trace.heap[box] = {"found": found}

    def is_another(error: Datum) -> bool:
        return not issubclass(exceptions.class_of(error), AttributeError)

    def handle(error: Datum, raise_again: Callable[[], None]) -> None:
        if is_another(error):
            raise_again()
        trace.exit = state

    unwinding.catching(run, is_another, handle, lambda: None, (AttributeError,))
    return trace.heap.pop(box)["found"]


def _get(owner: Datum, name: str) -> Any:
    cls = class_of(owner)
    if isinstance(owner, Super):
        return flow.each_option(lambda one: _from_super(owner.after, one, name), owner.instance)
    if not isinstance(owner, Host | Value):  # a run asks those itself
        classes.guard_standard_member(owner if isinstance(owner, type) else cls, name)
    if is_followed(owner) or (isinstance(owner, type) and lifting.is_followed(owner)):
        return get_with_hooks(owner, name)
    if name == "__class__":
        return seen_classes.class_of(owner)
    if isinstance(owner, types.ModuleType):
        return modules.member(owner, name)
    if isinstance(owner, type):
        return _from_builtin_class(owner, name)
    if isinstance(owner, Thrown) and name == "__cause__":
        return owner.cause
    if isinstance(owner, Thrown) and owner.state is not None and name not in _OF_RAISING:
        return flow.each_option(lambda state: exceptions.attribute(state, name), owner.state)
    is_member = classes.defines(cls, name)
    if isinstance(owner, Iterator) and is_member and (own := registry.method_of(Iterator, name)):
        return Bound(own, (owner,))
    is_field = issubclass(cls, tuple) and name in getattr(cls, "_fields", ())  # such as `index`
    if is_field or (isinstance(owner, Host) and is_member and showing.is_patched(owner, name)):
        return _from_other(owner, name)
    exists = is_member or not (is_numeric(owner) or isinstance(owner, Ref | tuple))
    if exists and (compute := registry.getter_of(_table_class(owner), name)) is not None:
        if own_methods.has_own_property(owner, name):
            return _from_other(owner, name)
        return calls.call(registry.implementation_of(compute) or compute, [owner])
    if exists and registry.method_of(_table_class(owner), name) is not None:
        return Bound(Method(name), (owner,))
    if is_member and callable(getattr(cls, name, None)):
        if isinstance(owner, Value) and issubclass(cls, np.number) and name.startswith("__"):
            return Bound(inherited.member(np.ndarray, name), (owner,))
        is_modelled = cls in _INHERITABLE and not (isinstance(owner, Host) or is_object(owner))
        if is_modelled and name.startswith("__") and not is_static(owner):
            return Bound(inherited.member(cls, name), (owner,))
        if not (isinstance(owner, Host) and name in getattr(owner.origin.example, "__dict__", ())):
            return Bound(Method(name), (owner,))
    if isinstance(owner, Host) and not is_member and hasattr(owner.origin.example, name):
        read = registry.method_of(cls, "any attribute")  # such as a data frame's column
        if read is not None and name not in vars(owner.origin.example):
            return calls.call(read, [owner, name])
    return _from_other(owner, name)


def get_with_hooks(owner: Datum, name: str) -> Any:
    def read() -> Any:
        hook = _hook(owner, "__getattribute__")
        return _find(owner, name) if hook is None else calls.call(hook, [name])

    if not hasattr(kind_of(owner), "__getattr__"):
        found = read()
        if found is UNBOUND:
            _hook(owner, "__getattr__")  # guards its absence
        return found

    def otherwise(found: Datum) -> Any:
        hook = _hook(owner, "__getattr__") if found is UNBOUND else None
        return found if hook is None else calls.call(hook, [name])

    return flow.each_option(otherwise, _unless_missing(read))


def _hook(owner: Datum, name: str) -> Any:
    member = classes.find(kind_of(owner), name)
    if member is None or member.is_builtin:
        return None
    return classes.bind(member, owner, kind_of(owner))


def get_plainly(owner: Datum, name: str) -> Any:
    """`object.__getattribute__`."""

    def checked(found: Datum) -> Any:
        if found is UNBOUND:
            fail(AttributeError, f"'{class_of(owner).__name__}' object has no attribute '{name}'")
        return found

    return flow.each_option(checked, _find(owner, name))


def _find(owner: Datum, name: str) -> Any:
    """A data descriptor comes first, then the object's own attribute, and then its class's."""
    cls = kind_of(owner)
    member = classes.find(cls, name)
    if member is not None and member.is_data_descriptor and hasattr(member.kind, "__get__"):
        return classes.bind(member, owner, cls)
    if isinstance(owner, type) and (own := classes.find(owner, name)) is not None:
        if issubclass(owner, enum.Enum) and name in owner.__members__:
            return owner[name]
        return classes.bind(own, classes.NO_INSTANCE, owner)

    def otherwise(found: Datum) -> Any:
        return classes.bind(member, owner, cls) if found is UNBOUND and member else found

    if isinstance(owner, type):
        is_member = issubclass(owner, enum.Enum) and name in owner.__members__
        return getattr(owner, name) if is_member else otherwise(UNBOUND)
    found = stored(owner, name)
    return found if member is None else flow.each_option(otherwise, found)


def variables(owner: Datum) -> Ref:
    """What holds the attributes that `owner` itself has."""
    if isinstance(owner, Ref):
        return _shared_dict(owner) or owner
    if isinstance(owner, Closure) and owner.is_real:
        return lifting.variables_of(owner.origin or trace.signature.constant(owner.function))
    if isinstance(owner, Closure):
        if owner.attributes is None:  # few functions have any
            object.__setattr__(owner, "attributes", trace.new(types.SimpleNamespace, {}))
        assert owner.attributes is not None
        return owner.attributes
    if not is_static(owner) or isinstance(owner, tuple):
        refuse(f"cannot keep attributes on a `{class_of(owner).__name__}`", "Use a plain object.")
    holder = vars(owner) if isinstance(owner, types.ModuleType) else owner
    return lifting.variables_of(trace.signature.constant(holder))


def _shared_dict(instance: Ref) -> Any:
    """The dict that `self.__dict__ = ...` has made the object's own."""
    if "__dict__" in lifting.contents(instance):
        return namespaces.payload(lifting.contents(instance)["__dict__"])
    if issubclass(instance.cls, dict) and (step := lifting.namespace_of(instance)) is not None:
        is_itself = step.example is step.parent.example  # type: ignore[union-attr]
        step.check("same" if is_itself else "differs", step.parent)
        return namespaces.payload(instance) if is_itself else None
    return second_names.shared_variables(instance)


def stored(owner: Datum, name: str) -> Any:
    """What the object itself holds under `name`."""
    if name == "__class__":
        return class_of(owner)
    if isinstance(owner, tuple):
        return lifting.resolved(getattr(owner, "__dict__", {}).get(name, UNBOUND))
    if name == "__dict__":
        return namespaces.view(variables(owner)) if lifting.has_dict(class_of(owner)) else UNBOUND
    return namespaces.lookup(variables(owner), name)


def _from_super(after: type, receiver: Any, name: str) -> Any:
    on_class = isinstance(receiver, type) and after in receiver.__mro__
    cls = receiver if on_class else kind_of(receiver)
    if after not in cls.__mro__:
        fail(TypeError, "super(type, obj): obj must be an instance or subtype of type")
    member = classes.find(cls, name, after=after)
    if member is None:
        return UNBOUND
    return classes.bind_for_super(member, classes.NO_INSTANCE if on_class else receiver, cls)


def _from_builtin_class(cls: type, name: str) -> Any:
    member = classes.find(cls, name) if cls in _INHERITABLE else None
    if member is not None and callable(member.raw) and name != "__class_getitem__":
        return classes.bind(member, classes.NO_INSTANCE, cls)
    found = getattr(cls, name, UNBOUND)
    if isinstance(found, list | dict | set) and classes.is_standard_python(cls):
        return lifting.lift(lifting.attribute(trace.signature.constant(cls), name))
    return found if found is UNBOUND else callbacks.lift_result(found)


def _from_other(owner: Datum, name: str) -> Any:
    if isinstance(owner, Thrown) and name == "value" and issubclass(owner.cls, StopIteration):
        return owner.args[0] if owner.args else readable(trace.generator_result)
    if isinstance(owner, Range | Thrown) and name in ("start", "stop", "step", "args"):
        return getattr(owner, name, UNBOUND)
    if isinstance(owner, Closure):
        return reflection.attribute_of(owner, name)
    if isinstance(owner, Wrapper):
        return _from_other(Host(owner.origin), name)
    if isinstance(owner, Bound) and isinstance(owner.function, Closure) and len(owner.args) == 1:
        own = {"__self__": owner.args[0], "__func__": owner.function}
        return own[name] if name in own else reflection.attribute_of(owner.function, name)
    if isinstance(owner, Host):
        if hasattr(owner.origin.example, name):
            return showing.attribute_of_host(owner, name)
        lifting.guard_absence(owner.origin, name)
        return UNBOUND
    if is_object(owner):
        return callbacks.attribute_of_object(owner, name)
    if isinstance(owner, slice):
        return getattr(owner, name, UNBOUND)
    if is_static(owner):
        return classes.attribute_of_constant(owner, name)
    is_unknown = isinstance(owner, Thrown) and not lifting.is_platform(owner.cls)
    if classes.defines(class_of(owner), name) or is_unknown:
        refuse(
            f"the attribute `{name}` of a `{class_of(owner).__name__}` is not supported",
            "Work on the values instead.",
        )
    return UNBOUND


def call_method(
    receiver: Datum, name: str, args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Any:
    """A method that is not the user's own Python code."""
    if isinstance(receiver, Choice):
        return flow.each_option(lambda option: call_method(option, name, args, kwargs), receiver)
    implementation = registry.method_of(_table_class(receiver), name)
    if is_object(receiver) and class_of(receiver) in (list, set):  # not one of the library's
        implementation = None
    is_opaque = isinstance(receiver, Host) or is_object(receiver)
    if is_opaque and not own_methods.is_librarys(receiver, name):
        implementation = None
    real = Bound(Method(name), (receiver,))
    if isinstance(receiver, Host) and not implementation and own_methods.is_added(receiver, name):
        follow = functools.partial(own_methods.follow, receiver, name, args, kwargs)
        result, refusal = flow.attempt(follow, UnsupportedError)
        if refusal is None:
            return result
    if implementation is None:
        return flow.each_option(lambda *a: callbacks.call_unknown(real, a, kwargs), *args)
    if isinstance(receiver, Ref | DynamicList | tuple | View):
        return calls.call(implementation, [receiver, *args], kwargs)
    return calls.use_implementation(implementation, real, [receiver, *args], kwargs, receivers=1)


def assign(owner: Datum, name: str, *value: Datum) -> None:
    """`owner.name = value` or, with no value, `del owner.name`."""
    if isinstance(owner, Choice):
        flow.each_option(lambda option: assign(option, name, *value), owner)
        return
    hook = _hook(owner, "__setattr__" if value else "__delattr__") if is_followed(owner) else None
    if hook is None:
        assign_plainly(owner, name, *value)
    else:
        calls.call(hook, [name, *value])


def delete(owner: Datum, name: str) -> None:
    assign(owner, name)


def assign_plainly(owner: Datum, name: str, *value: Datum) -> None:
    """`object.__setattr__`, or `object.__delattr__`."""
    cls = kind_of(owner)
    member = classes.find(cls, name)
    if isinstance(owner, Thrown) and owner.state is not None:
        trace.changed_errors.add(owner.cls)
        assign_plainly(owner.state, name, *value)
    elif value and is_object(owner) and (own := registry.method_of(cls, "set attribute")):
        calls.call(own, [owner, name, *value])
    elif isinstance(owner, Host) or is_object(owner):
        callbacks.call_back(setattr if value else delattr, [owner, name, *value], {})
    elif member is None and not _has_room_for(owner, name):
        fail(AttributeError, f"'{class_of(owner).__name__}' object has no attribute '{name}'")
    elif is_numeric(owner) and value:
        calls.call(registry.method_of(np.ndarray, "__setattr__"), [owner, name, *value])
    elif isinstance(owner, Ref) and name in ("__class__", "__dict__") and value:
        _change_nature(owner, name, *value)
    elif member is not None and member.is_data_descriptor and not member.is_stored:
        classes.set_through(member, owner, *value)
    elif not (is_instance(owner) or isinstance(owner, Closure) or _is_own_constant(owner)):
        refuse(
            f"cannot assign to `{name}` of a `{class_of(owner).__name__}`",
            "Make a new value instead.",
        )
    elif member is not None and not member.is_stored and not lifting.has_dict(cls):
        fail(AttributeError, f"'{cls.__name__}' object attribute '{name}' is read-only")
    elif value:
        set_own(owner, name, *value)
    else:
        missing = f"'{cls.__name__}' object has no attribute '{name}'"
        holder = variables(owner)
        flow.branch(
            namespaces.has(holder, name), lambda: None, lambda: fail(AttributeError, missing)
        )
        namespaces.remove(holder, name)


def _has_room_for(owner: Datum, name: str) -> bool:
    """One of the library's stand-ins has a dict, where the class that it stands for may not."""
    is_held = isinstance(owner, Ref) and is_instance(owner) and name in lifting.contents(owner)
    return lifting.has_dict(kind_of(owner) if is_held or trace.is_in_library() else class_of(owner))


def _is_own_constant(owner: Datum) -> bool:
    is_namespace = isinstance(owner, types.ModuleType | type | enum.Enum)
    return is_namespace and not lifting.is_platform(owner)


def set_own(owner: Datum, name: str, value: Datum) -> None:
    if isinstance(owner, type) and name.startswith("__") and not is_static(value):
        local_classes.add_special_method(owner, name, value)
    namespaces.store(variables(owner), name, value)
    finalisers.check(owner)


def _change_nature(instance: Ref, name: str, value: Any) -> None:
    """Every path shares an object's class, and the dict that its attributes live in."""
    is_certain = instance.origin is None and not instance.candidates
    if not is_certain or trace.conditions or trace.loops or not is_instance(instance):
        refuse(
            f"cannot assign to `{name}` in a branch or a loop, or of an object from outside",
            "Make a new object instead.",
        )
    if name == "__dict__":
        namespaces.replace_variables(instance, value)
    elif isinstance(value, type) and lifting.is_transparent(value):
        instance.cls = value
    else:
        refuse("cannot give an object this class", "Make a new object instead.")


def dict_entries(mapping: Datum) -> dict[Any, Any]:
    """What `dict(mapping)` would hold."""
    if isinstance(mapping, Choice):
        mapping = readable(mapping.options[specialising.static(mapping.tag, "a dict's keys")])
    if is_dict(mapping):
        return namespaces.entries(mapping)
    cls = class_of(mapping)
    if is_instance(mapping) and issubclass(cls, dict) and cls.__iter__ is dict.__iter__:
        return namespaces.entries(namespaces.payload(mapping))
    if not hasattr(cls, "keys"):
        refuse(f"expected a dict, not a `{cls.__name__}`", "Pass a plain dict.")
    keys = iteration.unpack(calls.method(mapping, "keys"), "the number of a dict's keys")
    return {namespaces.key_of(key): subscripts.get(mapping, key) for key in keys}
