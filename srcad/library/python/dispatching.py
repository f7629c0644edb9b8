"""`functools.singledispatch`, where the function itself applies it."""

from __future__ import annotations

import ast
import functools
from typing import Any

from srcad.library.python.second_choices import if_refused
from srcad.library.tools import intrinsic
from srcad.library.tools.interpreter import callbacks, promotion, refuse
from srcad.library.tools.semantics import calls, expressions
from srcad.library.tools.values import Closure


@if_refused(functools.singledispatch)
def singledispatch(func: Any) -> Any:
    kinds, versions = [object], [func]

    def dispatch(cls: Any) -> Any:
        return versions[_best_fit(cls, tuple(kinds))]

    def register(cls: Any, func: Any = None) -> Any:
        if _is_function(cls):
            return register(_annotated_class(cls), cls)
        if func is None:
            return lambda version: register(cls, version)
        kinds.append(cls)
        versions.append(func)
        return func

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not args:
            raise TypeError("a function that dispatches requires at least 1 positional argument")
        return dispatch(_exact_class(args[0]))(*args, **kwargs)

    wrapper.register, wrapper.dispatch = register, dispatch  # type: ignore[attr-defined]
    return wrapper


@intrinsic()
def _best_fit(cls: type, kinds: tuple[Any, ...]) -> int:
    real = functools.singledispatch(lambda _: 0)
    for k, kind in enumerate(kinds):
        real.register(callbacks.real_object(kind), lambda _, k=k: k)
    return real.dispatch(cls)(None)


@intrinsic()
def _exact_class(value: Any) -> Any:
    promotion.doubt(value)
    return calls.call(type, [value])


@intrinsic()
def _is_function(value: Any) -> bool:
    return isinstance(value, Closure)


@intrinsic()
def _annotated_class(function: Closure) -> Any:
    parameters = function.node.args.args if function.node else []
    annotation = parameters[0].annotation if parameters else None
    if function.parent is None or annotation is None or isinstance(annotation, ast.Constant):
        refuse("cannot tell which class this version is for", "Pass the class to `register`.")
    return expressions.Evaluator(function.parent).evaluate(annotation)
