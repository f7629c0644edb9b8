"""Reflection, `functools`, `dataclasses`, descriptors and progress bars."""

from __future__ import annotations

import abc
import collections
import dataclasses
import functools
import types
import typing
from typing import Any

import numpy as np

from srcad.library.tools import implements, intrinsic
from srcad.library.tools.interpreter import (
    Step,
    addresses,
    callbacks,
    effects,
    flow,
    lifting,
    refuse,
    registry,
    seen_classes,
    specialising,
    trace,
)
from srcad.library.tools.ir import BOOL, Effect, ops
from srcad.library.tools.semantics import (
    attributes,
    calls,
    classes,
    custom_rules,
    identity,
    local_classes,
    operators,
    user_calls,
)
from srcad.library.tools.values import (
    UNBOUND,
    Bound,
    Choice,
    Closure,
    Host,
    Intrinsic,
    Method,
    Ref,
    Wrapper,
    is_array,
    is_instance,
    is_numeric,
    is_object,
    is_static,
)


@intrinsic(type)
def type_(obj: Any, bases: Any = None, members: Any = None) -> Any:
    if bases is not None:
        return local_classes.define(obj, bases, attributes.dict_entries(members), {})
    if not trace.is_in_library():
        identity.insist_on_array(obj)
    return flow.each_option(seen_classes.class_of, callbacks.typed(obj))


@intrinsic(isinstance)
def isinstance_(obj: Any, kinds: Any) -> Any:
    wanted = _classes(kinds)
    if is_numeric(obj) and not is_array(obj):
        if issubclass(int, wanted) != issubclass(float, wanted):
            trace.doubt_promotion()
        differs = issubclass(np.ndarray, wanted) != issubclass(attributes.class_of(obj), wanted)
        if differs and not trace.is_in_library():
            identity.insist_on_array(obj)
    return flow.each_option(
        lambda one: seen_classes.answer(_is_instance_of(one, wanted), isinstance, one, wanted),
        callbacks.typed(obj),
    )


def _classes(kinds: Any) -> Any:
    kinds = callbacks.typed(kinds)
    if isinstance(kinds, tuple):
        return tuple(map(_classes, kinds))
    is_known = not (is_object(kinds) or isinstance(kinds, Choice))
    return callbacks.real_object(kinds) if is_known else specialising.static(kinds, "a class")


def _is_instance_of(obj: Any, wanted: Any) -> Any:
    parts = typing.get_args(wanted) if isinstance(wanted, types.UnionType) else wanted
    if isinstance(parts, tuple):
        if not parts:
            return False
        first = _is_instance_of(obj, parts[0])
        return flow.branch(first, lambda: True, lambda: _is_instance_of(obj, parts[1:]))
    cls = attributes.class_of(obj)
    if cls is not wanted and (own := attributes.special(wanted, "__instancecheck__")) is not None:
        return operators.truth(calls.call(own, [obj]))
    if typing.Protocol in getattr(wanted, "__bases__", ()) and wanted not in cls.__mro__:
        isinstance(None, wanted)  # raises unless it may be checked
        declared = [vars(base) for base in wanted.__mro__ if not lifting.is_platform(base)]
        names = {n for held in declared for n in (*held, *held.get("__annotations__", ()))}
        public = sorted(names - set(dir(_EmptyProtocol)) - {"__annotations__"})
        if declared:
            return calls.call(all, [tuple(calls.call(hasattr, [obj, name]) for name in public)])
    return classes.derives_from(cls, wanted)


@typing.runtime_checkable
class _EmptyProtocol(typing.Protocol):
    pass


@intrinsic(issubclass)
def issubclass_(cls: Any, kinds: Any) -> bool:
    return classes.derives_from(_classes(cls), _classes(kinds))


@intrinsic(callable)
def callable_(obj: Any) -> Any:
    def can_be_called(one: Any) -> Any:
        return seen_classes.answer(classes.has(attributes.class_of(one), "__call__"), callable, one)

    return flow.each_option(can_be_called, callbacks.typed(obj))


@intrinsic(getattr)
def getattr_(obj: Any, name: Any, default: Any = UNBOUND) -> Any:
    name = specialising.static(name, "an attribute's name")
    obj = callbacks.typed(obj)
    if default is not UNBOUND and (is_object(obj) or _is_stand_in(obj)):
        present = hasattr_(obj, name)
        return flow.branch(present, lambda: attributes.get(obj, name), lambda: default)
    return attributes.get(obj, name, default)


@intrinsic(hasattr)
def hasattr_(obj: Any, name: Any) -> Any:
    name, missing = specialising.static(name, "an attribute's name"), Intrinsic(print)
    obj = callbacks.typed(obj)
    if isinstance(obj, Choice):
        return flow.each_option(hasattr_, obj, name)
    cls = attributes.class_of(obj)
    if not trace.is_in_library() and hasattr(np.ndarray, name) != hasattr(cls, name):
        identity.insist_on_array(obj)
    if classes.defines(cls, name) and (_is_stand_in(obj) or not attributes.is_followed(obj)):
        return seen_classes.answer(True, hasattr, obj, name)
    if is_object(obj):
        return ops.callback(hasattr, [obj, name], types=[BOOL], effect=Effect.ORDERED).result
    if _is_stand_in(obj) and not lifting.has_dict(cls):
        return False
    can_be_made = _is_stand_in(obj) and obj.cls.__reduce__ is not object.__reduce__
    if can_be_made and not (name in lifting.contents(obj) or hasattr(obj.cls, name)):
        return ops.callback(hasattr, [callbacks.passed(obj), name], types=[BOOL]).result
    return flow.each_option(lambda found: found is not missing, attributes.get(obj, name, missing))


def _is_stand_in(obj: Any) -> bool:
    """Whether the user's code takes it for a real object, all of whose attributes are stored."""
    real = registry.STAND_INS.get(obj.cls) if isinstance(obj, Ref) else None
    return not (real in (None, dict) or hasattr(real, "__getattr__") or trace.is_in_library())


@intrinsic(setattr)
def setattr_(obj: Any, name: Any, value: Any) -> None:
    attributes.assign(obj, specialising.static(name, "an attribute's name"), value)


@intrinsic(delattr)
def delattr_(obj: Any, name: Any) -> None:
    attributes.delete(obj, specialising.static(name, "an attribute's name"))


@intrinsic(vars)
def vars_(obj: Any) -> Any:
    obj = callbacks.typed(obj)
    if not lifting.has_dict(attributes.class_of(obj)):
        raise TypeError("vars() argument must have __dict__ attribute")
    return attributes.get(obj, "__dict__")


@intrinsic(id)
def id_(obj: Any) -> int:
    if isinstance(obj, Host) or (isinstance(obj, Closure) and obj.is_real):
        if obj.origin is not None:
            obj.origin.check("is", obj.origin.example)
        return id(calls.real_function(obj))
    if isinstance(obj, type | np.ufunc | types.ModuleType | None) or registry.is_known(obj):
        return id(obj)
    if not isinstance(obj, Ref) or obj.candidates or (trace.loops and obj.origin is None):
        refuse("this value has no `id`", "Compare with `is`, or use a name or an index as the key.")
    trace.keep_whole(obj)
    return addresses.taken(obj)


@intrinsic(hash)
def hash_(obj: Any) -> Any:
    own = attributes.special(obj, "__hash__")
    if own is not None:
        return calls.call(own, [])
    return (
        id_(obj) // 16
        if is_instance(obj) and obj.cls.__hash__ is not None
        else callbacks.call_back(hash, [obj], {})
    )


@intrinsic(object)
def object_() -> Ref:
    return trace.new(object, {})


@intrinsic(collections.namedtuple)
def namedtuple(typename: str, field_names: Any, **options: Any) -> Any:
    known = {key: specialising.static(one, "an option") for key, one in options.items()}
    names = specialising.static(field_names, "a field's name")
    return collections.namedtuple(typename, names, **known)


@intrinsic(typing.cast)
def cast(typ: Any, val: Any) -> Any:
    return val


@implements(functools.partial)
def partial(func: Any, /, *args: Any, **keywords: Any) -> Any:
    if not callable(func):
        raise TypeError("the first argument must be callable")
    if _is_own_partial(func):
        return Partial(func.func, func.args + args, func.keywords | keywords)
    return Partial(func, args, keywords)


@intrinsic()
def _is_own_partial(func: Any) -> bool:
    return attributes.kind_of(func) is Partial


@registry.stands_for(functools.partial)
class Partial:
    def __init__(self, func: Any, args: Any, keywords: Any) -> None:
        self.func, self.args, self.keywords = func, args, keywords

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("func", "args", "keywords") and hasattr(self, name):
            raise AttributeError("readonly attribute")
        object.__setattr__(self, name, value)

    def __call__(self, /, *more: Any, **named: Any) -> Any:
        function = self.func  # as a variable, it is called as the user would call it
        return function(*self.args, *more, **{**self.keywords, **named})

    def __reduce__(self) -> Any:
        return _real_partial, (self.func, self.args, self.keywords)


def _real_partial(func: Any, args: Any, keywords: Any) -> Any:
    return functools.partial(func, *args, **keywords)


@registry.lifter(functools.partial)
def _lift_partial(step: Step) -> Any:
    if type(step.example).__call__ is not functools.partial.__call__:
        return Host(step)
    function, args, keywords = (
        lifting.lift(lifting.attribute(step, n)) for n in ("func", "args", "keywords")
    )
    hidden = Intrinsic(lambda *a, **k: user_calls.call(function, list(a), k))
    target = hidden if attributes.dict_entries(keywords) else function  # whose parameters differ
    return custom_rules.with_rule(step, Wrapper(target, args, step, keywords))


@registry.method(types.SimpleNamespace, "__eq__")
def namespaces_are_equal(self: Any, other: Any) -> Any:
    if not isinstance(other, types.SimpleNamespace):
        return NotImplemented
    return dict(vars(self)) == dict(vars(other))


def _text_of(function: Any, *names: str) -> Any:
    def text(*args: Any, **kwargs: Any) -> Any:
        for name in names if len(args) == 1 and attributes.is_followed(args[0]) else ():
            member = classes.find(attributes.kind_of(args[0]), name)
            if member and member.owner is not object:
                if lifting.is_platform(member.owner) or lifting.is_platform(member.raw):
                    break
                return calls.method(args[0], name)
        return callbacks.call_unknown(function, args, kwargs)

    return text


intrinsic(str)(_text_of(str, "__str__", "__repr__"))
intrinsic(repr)(_text_of(repr, "__repr__"))


@implements(functools.wraps)
def wraps(wrapped: Any) -> Any:
    return lambda wrapper: _wrapping(wrapper, wrapped)


@intrinsic()
def _wrapping(wrapper: Any, wrapped: Any) -> Any:
    if not (is_instance(wrapper) or (isinstance(wrapper, Closure) and not wrapper.is_real)):
        return wrapper
    is_known = isinstance(wrapped, Closure | Wrapper) or is_static(wrapped)
    names = ("__name__", "__qualname__") if is_known else ()
    copied = {name: attributes.get(wrapped, name) for name in names if hasattr_(wrapped, name)}
    for holder in (wrapper, wrapped):
        if _has_own_members(holder):
            own = attributes.dict_entries(attributes.get(holder, "__dict__"))
            copied |= {name: one for name, one in own.items() if not name.startswith("_srcad")}
    copied["__wrapped__"] = wrapped
    if not isinstance(wrapper, Closure):
        for name, one in copied.items():
            attributes.set_own(wrapper, name, one)
        return wrapper
    held = trace.new(types.SimpleNamespace, copied)
    updated = dataclasses.replace(wrapper, attributes=held)
    identity.rebind(wrapper, updated)
    return updated


def _has_own_members(holder: Any) -> bool:
    if is_instance(holder):
        return holder.cls not in registry.STAND_INS and lifting.has_dict(holder.cls)
    return isinstance(holder, Closure) and (holder.is_real or holder.attributes is not None)


@implements(abc.abstractmethod)
def abstractmethod(funcobj: Any) -> Any:
    funcobj.__isabstractmethod__ = True
    return funcobj


@implements(property)
def property_(fget: Any = None, fset: Any = None, fdel: Any = None, doc: Any = None) -> Any:
    return Property(fget, fset, fdel)


@registry.stands_for(property)
class Property:
    """One that the function itself makes, as are the three below."""

    def __init__(self, fget: Any, fset: Any, fdel: Any) -> None:
        self.fget, self.fset, self.fdel = fget, fset, fdel

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else self.fget(instance)

    def __set__(self, instance: Any, value: Any) -> None:
        if self.fset is None:
            raise AttributeError("property has no setter")
        self.fset(instance, value)

    def __delete__(self, instance: Any) -> None:
        if self.fdel is None:
            raise AttributeError("property has no deleter")
        self.fdel(instance)

    def __reduce__(self) -> Any:
        return property, (self.fget, self.fset, self.fdel)

    def getter(self, fget: Any) -> Any:
        return property(fget, self.fset, self.fdel)

    def setter(self, fset: Any) -> Any:
        return property(self.fget, fset, self.fdel)

    def deleter(self, fdel: Any) -> Any:
        return property(self.fget, self.fset, fdel)


@implements(functools.cached_property)
def cached_property(func: Any) -> Any:
    return CachedProperty(func)


@registry.stands_for(functools.cached_property)
class CachedProperty:
    def __init__(self, func: Any) -> None:
        self.func = func

    def __set_name__(self, owner: Any, name: str) -> None:
        self.attrname = name

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        value = instance.__dict__[self.attrname] = self.func(instance)
        return value


@implements(staticmethod)
def static_method(function: Any) -> Any:
    return StaticMethod(function)


@registry.stands_for(staticmethod)
class StaticMethod:
    def __init__(self, function: Any) -> None:
        self.__func__ = function

    def __get__(self, instance: Any, owner: Any) -> Any:
        return self.__func__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(*args, **kwargs)

    def __reduce__(self) -> Any:
        return staticmethod, (self.__func__,)


@implements(classmethod)
def class_method(function: Any) -> Any:
    return ClassMethod(function)


@registry.stands_for(classmethod)
class ClassMethod:
    def __init__(self, function: Any) -> None:
        self.__func__ = function

    def __get__(self, instance: Any, owner: Any) -> Any:
        return types.MethodType(self.__func__, owner)

    def __reduce__(self) -> Any:
        return classmethod, (self.__func__,)


@intrinsic(types.MethodType)
def bound_method(function: Any, instance: Any) -> Bound:
    return Bound(function, (instance,))


@registry.lifter(types.BuiltinMethodType)
def _lift_builtin_method(step: Step) -> Any:
    """That of an array, such as `A.dot`, is followed where a derivative needs it."""
    owner, name = step.example.__self__, step.example.__name__
    is_of_array = type(owner) is np.ndarray and owner.dtype.kind in "biufc"
    if not (is_of_array and trace.offer_to_follow("methods of arrays")):
        return Host(step)
    lifting.attribute(step, "__name__").check("equal", name)
    return Bound(Method(name), (lifting.lift(lifting.attribute(step, "__self__")),))


class ProgressBar:
    """Keeps the loop in compiled code, and only reports to the real bar."""

    def __init__(self, iterable: Any, bar: Any) -> None:
        self.iterable, self.bar = iterable, bar

    def __iter__(self) -> Any:
        try:
            for item in self.iterable:
                yield item
                self.bar.update(1)
        finally:
            self.bar.close()

    def __len__(self) -> int:
        return len(self.iterable)

    def __enter__(self) -> ProgressBar:
        return self

    def __exit__(self, *details: Any) -> None:
        self.bar.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.bar, name)


@implements(effects.wraps_iterable)
def progress_bar(maker: Any, *args: Any, **options: Any) -> ProgressBar:
    iterable = args[0] if isinstance(maker, type) else range(*args)
    if isinstance(maker, type) and len(args) > 1:
        options["desc"] = args[1]
    if hasattr(iterable, "__len__"):
        options.setdefault("total", len(iterable))
    return ProgressBar(iterable, _bar_class(maker)(**options))


@intrinsic()
def _bar_class(maker: Any) -> Any:
    return maker if isinstance(maker, type) else calls.real_function(maker).__globals__["tqdm"]
