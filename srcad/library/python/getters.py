"""The callable objects of `operator`. Unlike functions, they do not bind as members of a class."""

from __future__ import annotations

import functools
import operator
import typing
from typing import Any

from srcad.library.tools import implements
from srcad.library.tools.interpreter import Step, lifting, registry, trace
from srcad.library.tools.semantics import calls
from srcad.library.tools.values import Intrinsic, Wrapper


@implements(operator.itemgetter)
def itemgetter(key: Any, *more: Any) -> Any:
    return ItemGetter((key, *more))


@implements(operator.attrgetter)
def attrgetter(name: str, *more: str) -> Any:
    return AttributeGetter((name, *more))


@implements(operator.methodcaller)
def methodcaller(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return MethodCaller(name, args, kwargs)


@registry.lifter(operator.itemgetter)
@registry.lifter(operator.attrgetter)
def _lift_getter(step: Step) -> Any:
    """One from outside is made again for each call, from what it was made of."""

    def get(obj: Any) -> Any:
        keys = lifting.lift(trace.signature.step(step, "apply", _keys_of))
        return calls.call(calls.call(type(step.example), keys), [obj])

    return Wrapper(Intrinsic(get), (), step)


def _keys_of(getter: Any) -> Any:
    return getter.__reduce__()[1]


@registry.lifter(typing.NewType)
def _lift_new_type(step: Step) -> Any:
    return Wrapper(Intrinsic(lambda value: value), (), step)


@registry.stands_for(operator.itemgetter, is_frozen=True)
class ItemGetter:
    def __init__(self, keys: Any) -> None:
        self._keys = keys

    def __call__(self, obj: Any) -> Any:
        return tuple([obj[k] for k in self._keys]) if self._keys[1:] else obj[self._keys[0]]

    def __reduce__(self) -> Any:
        return operator.itemgetter, self._keys


@registry.stands_for(operator.attrgetter, is_frozen=True)
class AttributeGetter:
    def __init__(self, paths: Any) -> None:
        self._paths = paths

    def __call__(self, obj: Any) -> Any:
        found = [functools.reduce(getattr, path.split("."), obj) for path in self._paths]
        return tuple(found) if self._paths[1:] else found[0]

    def __reduce__(self) -> Any:
        return operator.attrgetter, self._paths


@registry.stands_for(operator.methodcaller, is_frozen=True)
class MethodCaller:
    def __init__(self, name: str, args: Any, kwargs: Any) -> None:
        self._name, self._args, self._kwargs = name, args, kwargs

    def __call__(self, obj: Any) -> Any:
        return getattr(obj, self._name)(*self._args, **self._kwargs)

    def __reduce__(self) -> Any:
        return _real_caller, (self._name, self._args, self._kwargs)


def _real_caller(name: str, args: Any, kwargs: Any) -> Any:
    return operator.methodcaller(name, *args, **kwargs)
