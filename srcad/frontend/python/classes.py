"""Finds a member along a class's method resolution order, and binds it as its descriptor says."""

from __future__ import annotations

import abc
import dataclasses
import enum
import functools
import inspect
import sys
import types
from typing import Any

import numpy as np

from srcad.frontend.foreign import callbacks, seen_classes
from srcad.frontend.model import flow, lifting, payloads, registry
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import fail, refuse, trace
from srcad.frontend.model.values import (
    UNBOUND,
    Bound,
    Choice,
    Closure,
    Datum,
    Intrinsic,
    Local,
    Wrapper,
    is_instance,
    is_object,
    is_static,
)
from srcad.frontend.python import attributes, calls, inherited, instances, namespaces
from srcad.ir.primitive import Effect

NO_INSTANCE = object()  # the receiver of a member that is read from its class
_IMMUTABLE_TYPE = 1 << 8
_CHAINS_DESCRIPTORS = sys.version_info < (3, 13)
_STORED = (types.MemberDescriptorType, types.GetSetDescriptorType)


@dataclasses.dataclass(frozen=True)
class Member:
    owner: type
    name: str
    raw: Any  # what the class holds, or a Local if the function has put it there

    @property
    def kind(self) -> type:
        return attributes.kind_of(self.raw.value) if isinstance(self.raw, Local) else type(self.raw)

    @property
    def is_builtin(self) -> bool:
        """Whether its class is one whose source the interpreter does not follow."""
        return not lifting.is_followed(self.owner)

    @property
    def is_generated(self) -> bool:
        """Whether `dataclass` or `namedtuple` wrote it, so that it has no source."""
        function = self.raw.__func__ if isinstance(self.raw, staticmethod) else self.raw
        if not isinstance(function, types.FunctionType):
            return False
        code = function.__code__
        is_named_tuple = self.name == "__new__" and "_fields" in vars(self.owner)
        return code.co_filename == "<string>" and (
            is_named_tuple or code.co_qualname.startswith("__create_fn__")
        )

    @property
    def is_data_descriptor(self) -> bool:
        return hasattr(self.kind, "__set__") or hasattr(self.kind, "__delete__")

    @property
    def is_stored(self) -> bool:
        """Whether it is a slot, which the interpreter keeps like any other field."""
        return isinstance(self.raw, _STORED)

    def lifted(self, part: str | None = None) -> Any:
        """The member as it stands, or that attribute of it."""
        if isinstance(self.raw, Local):
            return lifting.resolved(self.raw.value)
        if not is_users(self.owner):
            return _followed(getattr(self.raw, part) if part else self.raw)
        step = lifting.item(_members(self.owner), self.name)
        value = lifting.lift(lifting.attribute(step, part) if part else step)
        is_mixed_in = isinstance(value, Closure) and lifting.is_followed_helper(value.function)
        return _followed(value.function) if is_mixed_in else value


def _members(cls: type) -> Step:
    return lifting.attribute(trace.signature.constant(cls), "__dict__")


def _followed(member: object) -> Any:
    """The standard library's mix-ins are written in terms of the user's methods."""
    if not (isinstance(member, types.FunctionType) and lifting.is_followed_helper(member)):
        return lifting.lift_constant(member)
    if (own := registry.implementation_of(member)) is not None:
        return lifting.lift_constant(own)
    function = lifting.lift_constant(_thawed(member))
    return Intrinsic(lambda *args, **kwargs: calls.follow(function, args, kwargs), real=member)


@functools.cache
def _thawed(function: types.FunctionType) -> types.FunctionType:
    """The code of a frozen module does not name the file that has its source."""
    code = function.__code__.replace(co_filename=function.__globals__["__file__"])
    copy = types.FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def followed_order(cls: type) -> tuple[type, ...]:
    """For a subclass of arrays or floats, the library's version of the base comes before it."""
    order = cls.__mro__
    for base, followed in payloads.FOLLOWED_BASES.items():
        if base in order[1:] and lifting.is_followed(cls) and not issubclass(cls, enum.Enum):
            place = order.index(np.float64 if np.float64 in order else base)
            order = (*order[:place], followed, *order[place:])
    return order


def defines(cls: type, name: str) -> bool:
    """Unlike `hasattr`, it does not count the metaclass's members, which no instance has."""
    return any(name in vars(base) for base in cls.__mro__)


def has(cls: type, name: str) -> bool:
    """The same, with a guard on the answer."""
    return find(cls, name) is not None


def is_users(cls: type) -> bool:
    """Whether it may change between calls."""
    return not (lifting.is_platform(cls) or cls.__module__ == lifting.LOCAL_MODULE)


def is_standard_python(cls: type) -> bool:
    """Whether it is a class of the standard library's that can be assigned to."""
    is_standard = lifting.package_of(cls) in sys.stdlib_module_names and lifting.is_platform(cls)
    return is_standard and not (cls.__flags__ & _IMMUTABLE_TYPE or issubclass(cls, enum.Enum))


def guard_standard_member(cls: type, name: str) -> None:
    """The user's code names it, and may patch it between calls."""
    owner = next((base for base in cls.__mro__ if name in vars(base)), object)
    if is_standard_python(owner) and not (trace.is_in_library() or trace.hints.is_final):
        lifting.item(_members(owner), name).check("is", vars(owner)[name])


def _guard_bases(cls: type) -> None:
    if is_users(cls) and cls.__base__ is not object:  # so `__bases__` can be assigned
        lifting.attribute(trace.signature.constant(cls), "__mro__").check("is", cls.__mro__)


def derives_from(cls: type, wanted: Any) -> bool:
    """`issubclass`, with a guard on the answer."""
    answer = issubclass(cls, wanted)
    _guard_bases(cls)
    for base in wanted if isinstance(wanted, tuple) else (wanted,):
        if isinstance(base, abc.ABCMeta) and not answer and (is_users(cls) or is_users(base)):
            known = trace.signature.constant(cls)  # it may yet be registered
            trace.signature.step(known, "apply", base.__subclasscheck__).check("is", False)
    return answer


def find(cls: type, name: str, after: type | None = None) -> Member | None:
    """The first class that has `name`. Those before it are guarded to go on lacking it."""
    order = followed_order(cls)
    _guard_bases(cls)
    for base in order[order.index(after) + 1 :] if after else order:
        if not lifting.is_platform(base):
            variables = trace.namespaces.get(id(base))
            if variables in trace.heap and name in lifting.contents(variables):
                return _assigned(base, name, lifting.contents(variables)[name])
            if base.__module__ == lifting.LOCAL_MODULE:
                pass  # every call makes it afresh
            elif name in vars(base):
                lifting.item(_members(base), name).check("type", type(vars(base)[name]))
            else:
                _members(base).check("lacks", name)
        if name in vars(base):
            return Member(base, name, vars(base)[name])
    return None


def _assigned(owner: type, name: str, held: Datum) -> Member:
    if isinstance(held, Step):
        return Member(owner, name, held.example)
    options = held.options if isinstance(held, Choice) else (held,)
    if any(option is UNBOUND for option in options) and hasattr(owner, name):
        refuse(f"which class has `{name}` depends on the data", "Set it on every path.")
    return Member(owner, name, Local(held))


def bind(member: Member, receiver: Any, cls: type) -> Any:
    """What reading `member` gives, through an instance of `cls` or through the class itself."""
    raw, on_class = member.raw, receiver is NO_INSTANCE
    if member.is_generated or member.is_builtin:
        return _bind_native(member, receiver, cls)
    if isinstance(raw, Local):
        return flow.each_option(lambda value: _bind_value(value, receiver, cls), member.lifted())
    getter = getattr(member.kind, "__get__", None)
    if getter is staticmethod.__get__:
        return member.lifted("__func__")
    if getter is classmethod.__get__ and type(raw.__func__) is property and _CHAINS_DESCRIPTORS:
        return calls.call(attributes.get(member.lifted("__func__"), "fget"), [cls])
    if getter is classmethod.__get__:
        return Bound(member.lifted("__func__"), (cls,))
    if getter is property.__get__ and not on_class:
        if raw.fget is None:
            fail(AttributeError, f"property '{member.name}' has no getter")
        return calls.call(member.lifted("fget"), [receiver])
    if getter is functools.cached_property.__get__ and not on_class:
        cached = calls.call(member.lifted("func"), [receiver])
        attributes.set_own(receiver, member.name, cached)
        return cached
    if member.kind is functools.partialmethod and not on_class:
        function = calls.call(functools.partial, [member.lifted("func"), receiver])
        args, keywords = member.lifted("args"), namespaces.entries(member.lifted("keywords"))
        return calls.call(functools.partial, [function, *args], keywords)
    if (
        member.kind is functools.singledispatchmethod
        and not on_class
        and inspect.isfunction(raw.func)
    ):
        chooser = member.lifted("dispatcher")
        return Bound(Intrinsic(functools.partial(_dispatch_method, chooser)), (receiver,))
    if member.is_stored and not on_class:
        return attributes.stored(receiver, member.name)
    if isinstance(receiver, tuple) and member.kind.__name__ == "_tuplegetter":
        return raw.__get__(receiver)
    is_helper = member.name in ("_replace", "_asdict") and isinstance(receiver, tuple)
    if is_helper and "_fields" in vars(member.owner):
        return Bound(registry.method_of(tuple, member.name), (receiver,))
    value = member.lifted()
    if getter is None or is_instance(value):
        return _bind_value(value, receiver, cls)
    if on_class:
        if callable(raw) or lifting.is_platform(member.kind):
            return value
        return callbacks.attribute_of_class(cls, member.name)
    if not callable(raw):
        refuse(
            f"cannot follow the descriptor `{member.name}`", "Use a property or a plain attribute."
        )
    return Bound(value, (receiver,))


def bind_for_super(member: Member, receiver: Any, cls: type) -> Any:
    """Nothing has looked into the object yet for what a cached property has left there."""
    is_cached = registry.STAND_INS.get(member.kind, member.kind) is functools.cached_property
    held = (
        attributes.stored(receiver, member.name) if is_cached and is_instance(receiver) else UNBOUND
    )
    return flow.each_option(
        lambda one: bind(member, receiver, cls) if one is UNBOUND else one, held
    )


def dispatched(chooser: Closure, first: Datum) -> Any:
    """The version that a function under `functools.singledispatch` has for `first`."""
    assert chooser.origin is not None
    dispatch = lifting.attribute(chooser.origin, "dispatch")
    dispatch.check("is", dispatch.example)

    def choose(option: Datum) -> Any:
        if is_object(cls := seen_classes.class_of(option)):
            return callbacks.call_back(dispatch.example, [cls], {}, effect=Effect.PURE)
        known = trace.signature.constant(cls)
        return lifting.lift(trace.signature.step(known, "apply", dispatch.example))

    return flow.each_option(choose, callbacks.typed(first))


def _dispatch_method(chooser: Closure, receiver: Datum, /, *args: Datum, **kwargs: Datum) -> Any:
    return calls.call(dispatched(chooser, args[0]), [receiver, *args], kwargs)


def _bind_value(value: Datum, receiver: Any, cls: type) -> Any:
    is_cached = isinstance(value, Wrapper) and hasattr(value.origin.example, "cache_info")
    if isinstance(value, Closure) or is_cached:
        return value if receiver is NO_INSTANCE else Bound(value, (receiver,))
    if is_object(value) and receiver is not NO_INSTANCE:
        value = callbacks.typed(value)
        if hasattr(attributes.class_of(value), "__get__"):
            refuse("cannot follow this descriptor", "Define the class outside the function.")
    getter = attributes.special(value, "__get__") if is_instance(value) else None
    if getter is None:
        return value
    return calls.call(getter, [None if receiver is NO_INSTANCE else receiver, cls])


def _guard_generated(member: Member) -> None:
    if not is_users(member.owner):
        return
    step = lifting.item(_members(member.owner), member.name)
    step.check("is", member.raw)
    if member.name in ("__init__", "__new__"):
        function = lifting.attribute(step, "__func__") if member.name == "__new__" else step
        defaults = lifting.attribute(function, "__defaults__")
        defaults.check("is", defaults.example)
        for name, default in (function.example.__kwdefaults__ or {}).items():
            lifting.item(lifting.attribute(function, "__kwdefaults__"), name).check("is", default)


def attribute_of_constant(owner: Any, name: str) -> Any:
    """A class of the user's may change, and so may an instance of their subclass of `str`."""
    variables = trace.namespaces.get(id(owner))
    if variables in trace.heap and name in lifting.contents(variables):
        return namespaces.lookup(variables, name)
    found = getattr(owner, name, UNBOUND)
    if found is UNBOUND:
        return found
    if is_users(owner if isinstance(owner, type) else type(owner)):
        return lifting.lift(lifting.attribute(trace.signature.constant(owner), name))
    return callbacks.lift_result(found)


def _bind_native(member: Member, receiver: Any, cls: type) -> Any:
    raw, name = member.raw, member.name
    if member.is_generated:
        _guard_generated(member)
        function = instances.generated(member)
    elif isinstance(raw, enum.property) and name in ("name", "value"):
        return UNBOUND if receiver is NO_INSTANCE else attributes.stored(receiver, f"_{name}_")
    elif member.is_stored and receiver is not NO_INSTANCE:
        if is_static(receiver) and name != "__dict__":
            return attribute_of_constant(receiver, name)
        return attributes.stored(receiver, name)
    elif isinstance(raw, classmethod | types.ClassMethodDescriptorType):
        return Bound(inherited.member(member.owner, name), (cls,))
    elif callable(raw):
        function = inherited.member(member.owner, name)
    else:
        is_plain = receiver is NO_INSTANCE or not hasattr(member.kind, "__get__")
        if is_plain:
            return lifting.lift_constant(raw)
        if isinstance(receiver, enum.EnumType) and name == "__members__":
            return trace.new(dict, dict(receiver.__members__))
        return callbacks.call_back(getattr, [receiver, name], {})
    is_unbound = receiver is NO_INSTANCE or name == "__new__"
    return function if is_unbound else Bound(function, (receiver,))


def set_through(member: Member, receiver: Datum, *value: Datum) -> None:
    """Assign through a data descriptor or, with no value, delete through it."""
    action, part, role = ("__set__", "fset", "setter")
    if not value:
        action, part, role = ("__delete__", "fdel", "deleter")
    if getattr(member.kind, action, None) is getattr(property, action):
        if getattr(member.raw, part) is None:
            title = attributes.class_of(receiver).__name__
            fail(AttributeError, f"property '{member.name}' of '{title}' object has no {role}")
        calls.call(member.lifted(part), [receiver, *value])
    elif isinstance(receiver, tuple) and member.kind.__name__ == "_tuplegetter":
        fail(AttributeError, "can't set attribute")
    elif is_instance(descriptor := member.lifted()):
        calls.method(descriptor, action, receiver, *value)
    else:
        refuse(
            f"cannot follow the descriptor `{member.name}`", "Use a property or a plain attribute."
        )
