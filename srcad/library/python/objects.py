"""Reflection, `functools`, `dataclasses`, `copy`, context managers and progress bars."""

from __future__ import annotations

import collections
import contextlib
import copy
import dataclasses
import functools
import operator
import typing
from typing import Any

import numpy as np

from srcad.library.tools import implements, intrinsic
from srcad.library.tools.interpreter import (
    Step,
    callbacks,
    dynamic_lists,
    effects,
    flow,
    has_effects,
    lifting,
    recipe,
    refuse,
    refuse_for_good,
    registry,
    specialising,
    trace,
    values_in,
)
from srcad.library.tools.ir import Effect, is_inexact, ops
from srcad.library.tools.semantics import attributes, calls, instances, iteration
from srcad.library.tools.values import (
    UNBOUND,
    Bound,
    DynamicList,
    Host,
    Intrinsic,
    Ref,
    is_array,
    is_instance,
    is_list,
    is_numeric,
    is_object,
    same_tuple,
)


@intrinsic(type)
def type_(obj: Any) -> Any:
    return flow.each_option(attributes.class_of, callbacks.typed(obj))


@intrinsic(isinstance)
def isinstance_(obj: Any, classes: Any) -> Any:
    wanted = callbacks.real_object(classes)
    if (
        is_numeric(obj)
        and not is_array(obj)
        and issubclass(int, wanted) != issubclass(float, wanted)
    ):
        trace.doubt_promotion()
    return flow.each_option(
        lambda option: issubclass(attributes.class_of(option), wanted), callbacks.typed(obj)
    )


@intrinsic(issubclass)
def issubclass_(cls: Any, classes: Any) -> bool:
    return issubclass(cls, callbacks.real_object(classes))


@intrinsic(callable)
def callable_(obj: Any) -> Any:
    return any("__call__" in vars(base) for base in type_(obj).__mro__)


@intrinsic(getattr)
def getattr_(obj: Any, name: Any, default: Any = UNBOUND) -> Any:
    return attributes.get(obj, specialising.static(name, "an attribute's name"), default)


@intrinsic(hasattr)
def hasattr_(obj: Any, name: Any) -> Any:
    name, missing = specialising.static(name, "an attribute's name"), Intrinsic(print)
    if hasattr(attributes.class_of(obj), name) and not is_instance(obj):
        return True
    return flow.each_option(lambda found: found is not missing, attributes.get(obj, name, missing))


@intrinsic(setattr)
def setattr_(obj: Any, name: Any, value: Any) -> None:
    attributes.assign(obj, specialising.static(name, "an attribute's name"), value)


@intrinsic(object.__setattr__)
def set_field(obj: Any, name: str, value: Any) -> None:
    attributes.set_field(obj, name, value)


@intrinsic(vars)
def vars_(obj: Any) -> Any:
    if not is_instance(obj):
        refuse("cannot take `vars` of this", "Name the attributes instead.")
    return attributes.get(obj, "__dict__")


@intrinsic(id)
def id_(obj: Any) -> None:
    refuse(
        "compiled values have no `id`", "Compare with `is`, or use a name or an index as the key."
    )


@intrinsic(collections.namedtuple)
def namedtuple(typename: str, field_names: Any) -> Any:
    return collections.namedtuple(typename, specialising.static(field_names, "a field's name"))


@intrinsic(typing.cast)
def cast(typ: Any, val: Any) -> Any:
    return val


@implements(functools.partial)
def partial(func: Any, /, *args: Any, **keywords: Any) -> Any:
    return lambda *more, **named: func(*args, *more, **{**keywords, **named})


@registry.lifter(functools.partial)
def _lift_partial(step: Step) -> Any:
    function, args, keywords = (
        lifting.lift(lifting.attribute(step, n)) for n in ("func", "args", "keywords")
    )
    named = attributes.dict_entries(keywords)
    return (
        Bound(Intrinsic(lambda *a, **k: calls.call(function, a, named | k)), args)
        if named
        else Bound(function, args)
    )


@implements(functools.wraps)
def wraps(wrapped: Any) -> Any:
    return lambda wrapper: wrapper


@registry.lifter(type(functools.cache(abs)))
def _lift_cached(step: Step) -> Any:
    """It runs again without its cache, unless that would repeat a draw or another effect."""
    uncached = lifting.lift(lifting.attribute(step, "__wrapped__"))

    def call(*args: Any, **kwargs: Any) -> Any:
        given = values_in(recipe((args, tuple(kwargs.values()))))
        floats = any(is_inexact(value.type) for value in given)
        if floats or not has_effects(Intrinsic(lambda: calls.call(uncached, args, kwargs)), ()):
            return calls.call(uncached, args, kwargs)
        return callbacks.call_back(Host(step), args, kwargs, effect=Effect.ORDERED)

    return Intrinsic(call)


@implements(operator.itemgetter)
def itemgetter(key: Any, *more: Any) -> Any:
    return lambda obj: tuple([obj[k] for k in (key, *more)]) if more else obj[key]


@implements(operator.attrgetter)
def attrgetter(name: str) -> Any:
    return lambda obj: functools.reduce(getattr, name.split("."), obj)


@intrinsic(dataclasses.replace)
def replace(obj: Ref, /, **changes: Any) -> Any:
    kept = {
        f.name: attributes.get(obj, f.name)
        for f in dataclasses.fields(obj.cls)
        if f.init and f.name not in changes
    }
    return instances.instantiate(obj.cls, [], kept | changes)


@intrinsic(dataclasses.fields)
def fields(class_or_instance: Any) -> Any:
    return dataclasses.fields(getattr(class_or_instance, "cls", class_or_instance))


@intrinsic(dataclasses.is_dataclass)
def is_dataclass(obj: Any) -> bool:
    return dataclasses.is_dataclass(obj if isinstance(obj, type) else attributes.class_of(obj))


@implements(dataclasses.asdict)
def asdict(obj: Any) -> Any:
    if not dataclasses.is_dataclass(obj):
        return copy.deepcopy(obj)
    return {field.name: asdict(getattr(obj, field.name)) for field in dataclasses.fields(obj)}


@implements(dataclasses.astuple)
def astuple(obj: Any) -> Any:
    if not dataclasses.is_dataclass(obj):
        return copy.deepcopy(obj)
    return tuple([astuple(getattr(obj, field.name)) for field in dataclasses.fields(obj)])


def _copied(value: Any, inner: Any) -> Any:
    """A copy of one level, with `inner` applied to what it holds."""
    if is_array(value):
        return ops.copy(value, "K")
    if isinstance(value, tuple):
        return same_tuple(value, map(inner, value))
    if isinstance(value, DynamicList):
        return iteration.to_list(calls.call(map, [Intrinsic(inner), value]))
    if is_list(value):
        return dynamic_lists.new_list([inner(item) for item in iteration.unpack(value)])
    if isinstance(value, Host) or is_object(value):
        return callbacks.call_back(copy.deepcopy, [value], {}, effect=Effect.ORDERED)
    if not isinstance(value, Ref):
        return value
    if any(hasattr(value.cls, name) for name in ("__copy__", "__deepcopy__")) and is_instance(
        value
    ):
        refuse("cannot follow a class's own way of copying", "Call a method that makes the copy.")
    held = attributes.fields_of(value) if is_instance(value) else attributes.dict_entries(value)
    return trace.new(value.cls, {key: inner(item) for key, item in held.items()})


@intrinsic(copy.copy)
def shallow_copy(x: Any) -> Any:
    return _copied(x, lambda item: item)


@intrinsic(copy.deepcopy)
def deep_copy(x: Any) -> Any:
    copies: dict[int, Any] = {}

    def visit(value: Any) -> Any:
        if id(value) not in copies:
            copies[id(value)] = (
                value,
                flow.each_option(lambda option: _copied(option, visit), value),
            )
        return copies[id(value)][1]

    return visit(x)


class Quiet:
    """A context manager that does nothing. Compiled code gives no floating-point warnings."""

    def __init__(self, value: Any = None) -> None:
        self.value = value

    def __enter__(self) -> Any:
        return self.value

    def __exit__(self, *details: Any) -> None:
        pass


@implements(contextlib.nullcontext)
def nullcontext(enter_result: Any = None) -> Quiet:
    return Quiet(enter_result)


@intrinsic(np.errstate)
def errstate(**settings: Any) -> Any:
    if any(setting in ("raise", "call") for setting in settings.values()):
        refuse_for_good(
            "cannot raise on floating-point errors", "Test the result with `np.isfinite` instead."
        )
    return calls.call(Quiet, [])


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
