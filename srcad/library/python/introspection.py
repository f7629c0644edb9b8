"""`inspect`, `dir` and their like, which Python itself answers while the function is compiled."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

from srcad.library import tools
from srcad.library.tools import getter, intrinsic, method
from srcad.library.tools.interpreter import (
    callbacks,
    dynamic_lists,
    lifting,
    refuse,
    registry,
    specialising,
    trace,
)
from srcad.library.tools.ir import builder
from srcad.library.tools.semantics import (
    attributes,
    calls,
    classes,
    local_classes,
    modules,
    namespaces,
)
from srcad.library.tools.values import (
    Bound,
    Closure,
    Host,
    Local,
    Ref,
    Wrapper,
    is_instance,
    is_static,
)


def _real_callable(value: Any) -> Any:
    """An object with the same parameters, guarded to keep them."""
    if isinstance(value, Closure) and value.is_real:
        for name in ("__defaults__", "__kwdefaults__"):
            if value.origin is not None:
                lifting.attribute(value.origin, name).check("is", getattr(value.function, name))
        for name in ("__wrapped__", "__signature__"):
            attributes.get(value, name, None)
        return value.function
    if isinstance(value, Closure) and (inner := attributes.get(value, "__wrapped__", None)):
        return _real_callable(inner)
    if isinstance(value, Closure):
        return _like_nested(value)
    if isinstance(value, Wrapper):
        return callbacks.real_object(Host(value.origin))
    if isinstance(value, Bound) and isinstance(value.function, Closure):
        function = _real_callable(value.function)
        return functools.reduce(types.MethodType, [object()] * len(value.args), function)
    if isinstance(value, type):
        for name in ("__init__", "__new__"):
            if (member := classes.find(value, name)) and not member.is_builtin:
                member.lifted()
    if isinstance(value, Ref) and attributes.class_of(value) is functools.partial:
        function, args, keywords = (attributes.get(value, n) for n in ("func", "args", "keywords"))
        named = {k: local_classes.as_member(v) for k, v in namespaces.entries(keywords).items()}
        return functools.partial(_real_callable(function), *args, **named)
    if is_instance(value):
        return _real_callable(attributes.get(value, "__call__"))
    if not (is_static(value) or isinstance(value, Host)):
        refuse("cannot inspect this function", "Define it at the top level.")
    return callbacks.real_object(value)


def _like_nested(function: Closure) -> Callable[..., None]:
    assert function.node is not None
    spec, kind = function.node.args, inspect.Parameter
    groups = (
        (spec.posonlyargs, kind.POSITIONAL_ONLY),
        (spec.args, kind.POSITIONAL_OR_KEYWORD),
        ([spec.vararg], kind.VAR_POSITIONAL),
        (spec.kwonlyargs, kind.KEYWORD_ONLY),
        ([spec.kwarg], kind.VAR_KEYWORD),
    )
    defaults = {k: local_classes.as_member(v) for k, v in (function.defaults or {}).items()}
    parameters = [
        inspect.Parameter(one.arg, how, default=defaults.get(one.arg, kind.empty))
        for group, how in groups
        for one in group
        if one is not None
    ]

    def stand_in(*args: Any, **kwargs: Any) -> None:
        pass

    stand_in.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return stand_in


@intrinsic(inspect.signature)
def signature(obj: Any, *, follow_wrapped: bool = True) -> Any:
    return inspect.signature(_real_callable(obj), follow_wrapped=follow_wrapped)


@intrinsic(inspect.getfullargspec)
def getfullargspec(func: Any) -> Any:
    real = _real_callable(func)
    found = inspect.getfullargspec(real)
    defaults = (*(found.defaults or ()), *(found.kwonlydefaults or {}).values())
    if any(isinstance(default, Local) for default in defaults):
        refuse("cannot list these defaults", "Use `inspect.signature`.")
    return callbacks.lift_result(found)


@intrinsic()
def _parameters(of: Any) -> Ref:
    return trace.new(dict, dict(of.parameters))


@intrinsic()
def _default(of: inspect.Parameter | dataclasses.Field[Any]) -> Any:
    return of.default.value if isinstance(of.default, Local) else lifting.lift_constant(of.default)


getter(inspect.Signature, "parameters")(_parameters)
getter(inspect.Parameter, "default")(_default)
getter(dataclasses.Field, "default")(_default)
getter(dataclasses.Field, "metadata")(intrinsic()(lambda of: lifting.lift_constant(of.metadata)))


def _bind(name: str, of: Any, /, *args: Any, **kwargs: Any) -> Ref:
    """Binding never looks at the arguments, so the interpreter's values serve as they are."""
    given = getattr(of, name)(*args, **kwargs).arguments
    held = {key: trace.new(dict, one) if type(one) is dict else one for key, one in given.items()}
    return trace.new(inspect.BoundArguments, {"arguments": trace.new(dict, held), "_signature": of})


for _name in ("bind", "bind_partial"):
    method(inspect.Signature, _name, native=True)(functools.partial(_bind, _name))


def _test_of(cls: type) -> Callable[[Any], Any]:
    return lambda object: calls.call(isinstance, [object, cls])


for _test, _class in (
    (inspect.isclass, type),
    (inspect.isfunction, types.FunctionType),
    (inspect.isgenerator, types.GeneratorType),
    (inspect.ismethod, types.MethodType),
    (inspect.ismodule, types.ModuleType),
):
    intrinsic(_test)(_test_of(_class))


@intrinsic(importlib.import_module)
def import_module(name: Any, package: Any = None) -> Any:
    return modules.imported(*specialising.static((name, package), "the name of a module"))


@intrinsic(sys._getframe)
def get_frame(depth: Any = 0) -> Any:
    """The compiled function has no frames, so this one knows only its place in the source."""
    position = builder.cursor.position
    for _ in range(specialising.static(depth, "the depth of a frame")):
        position = position and position.caller
    if position is None or trace.is_in_library():
        return callbacks.call_back(sys._getframe, [], {})
    code = trace.new(Code, {"co_name": position.function, "co_filename": position.file})
    with builder.stamped(position, builder.cursor.derived):
        back = get_frame(1) if position.caller else None
    return trace.new(Frame, {"f_code": code, "f_lineno": position.line, "_back": back})


intrinsic(inspect.currentframe)(lambda: get_frame())


class Code:
    def __getattr__(self, name: str) -> Any:
        tools.refuse(f"cannot tell `{name}` of a frame's code", "Read it from the function.")


@registry.stands_for(types.FrameType)
class Frame:
    _back: Any

    @property
    def f_back(self) -> Any:
        return get_frame() if self._back is None else self._back

    def __getattr__(self, name: str) -> Any:
        tools.refuse(f"cannot tell `{name}` of a frame", "Use `locals()` or `globals()`.")

    def __reduce__(self) -> Any:
        return sys._getframe, ()


@intrinsic(dir)
def dir_(obj: Any) -> Any:
    obj = callbacks.typed(obj)
    if (own := attributes.special(obj, "__dir__")) is not None:
        return calls.call(sorted, [calls.call(own, [])])
    cls = obj if isinstance(obj, type) else attributes.class_of(obj)
    names = set() if isinstance(obj, types.ModuleType) else set(dir(cls))
    for holder in (obj, *cls.__mro__):
        if isinstance(holder, type) and lifting.is_platform(holder):
            continue
        if is_instance(holder) or isinstance(holder, type | types.ModuleType | Closure):
            names.update(namespaces.keys(attributes.variables(holder)))
        elif lifting.has_dict(cls):
            return callbacks.call_back(dir, [obj], {})
    return dynamic_lists.new_list(sorted(names))
