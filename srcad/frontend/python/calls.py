"""Calls: follows Python functions, uses the library's versions, and calls the rest back."""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import inspect
import itertools
import types
import typing
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import arguments, callbacks, custom_rules, effects
from srcad.frontend.model import faults, flow, lifting, registry
from srcad.frontend.model.trace import (
    Raised,
    fail,
    refuse,
    trace,
)
from srcad.frontend.model.values import (
    UNBOUND,
    Bound,
    Choice,
    Closure,
    Datum,
    Frame,
    Host,
    Intrinsic,
    Iterator,
    Method,
    Wrapper,
    is_instance,
    is_numeric,
    is_object,
    is_static,
    plain,
)
from srcad.frontend.numpy import arrays, overrides, result_types, ufuncs
from srcad.frontend.python import (
    attributes,
    classes,
    generator_managers,
    instances,
    iteration,
    read_ahead,
    recursion,
    reflection,
    short_cuts,
    statements,
)
from srcad.frontend.syntax.scopes import scope_of
from srcad.frontend.syntax.source import source_of
from srcad.ir import builder
from srcad.ir.nodes import Value

CHAIN_FROM_ITERABLE = itertools.chain.from_iterable  # each lookup makes another, equal, object
_SINGLE_DISPATCH = functools.singledispatch(print).__code__  # type: ignore[attr-defined]

# Each takes a list of arrays as one array.
_JOINING = {f"np.{name}" for name in "array asarray concatenate stack vstack hstack".split()}
_JOINING |= {f"np.{name}" for name in "column_stack sum mean".split()}


def call(function: Datum, args: Sequence[Datum], kwargs: Mapping[str, Datum] | None = None) -> Any:
    kwargs = kwargs or {}
    if isinstance(function, Choice):
        return flow.each_option(lambda option: call(option, args, kwargs), function)
    if isinstance(function, Bound):
        return call(function.function, [*function.args, *args], with_keywords(function, kwargs))
    if isinstance(function, Method):
        return attributes.call_method(args[0], function.name, args[1:], kwargs)
    if isinstance(function, Intrinsic):
        return _call_intrinsic(function, args, kwargs)
    if isinstance(function, types.FunctionType):
        function = lifting.lift_constant(function)
    if (rule := custom_rules.rule_for(function)) is not None:
        return custom_rules.call_with_rule(function, rule, args, kwargs)
    return call_without_rule(function, args, kwargs)


def with_keywords(function: Bound, kwargs: Mapping[str, Datum]) -> dict[str, Datum]:
    """Those of a call, after the ones that a partial from outside holds by now."""
    held = function.keywords if isinstance(function, Wrapper) else None
    return {**(attributes.dict_entries(held) if held else {}), **kwargs}


def method(receiver: Datum, name: str, *args: Datum) -> Any:
    return call(attributes.get(receiver, name), args)


def special_method(receiver: Datum, name: str, complaint: str) -> Any:
    """A method that the language calls, which only an object's class can give it."""
    if not is_instance(receiver):
        own = attributes.special(receiver, name) if attributes.is_followed(receiver) else None
        found = own or attributes.get(receiver, name, None)
    elif (member := classes.find(receiver.cls, name)) and member.raw is not None:
        found = classes.bind(member, receiver, receiver.cls)
    else:
        found = None
    if found is None:
        fail(TypeError, f"'{attributes.class_of(receiver).__name__}' object {complaint}")
    return found


def real_function(function: Datum) -> Any:
    """The object that the running program would call, where it exists already."""
    if isinstance(function, Closure):
        return function.function if function.is_real else None
    if isinstance(function, Host):
        return function.origin.example
    return getattr(function.origin, "example", None) if is_instance(function) else function


def call_without_rule(function: Datum, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Any:
    real = real_function(function)
    if isinstance(real, types.BuiltinMethodType) and real == CHAIN_FROM_ITERABLE:
        real = CHAIN_FROM_ITERABLE
    if effects.wraps_iterable(real) and args:
        return call(registry.implementation_of(effects.wraps_iterable), [function, *args], kwargs)
    origin = function.origin if isinstance(function, Closure) else None
    if args and origin and getattr(real, "__code__", None) is _SINGLE_DISPATCH:
        assert isinstance(function, Closure)
        return call(classes.dispatched(function, args[0]), args, kwargs)
    if isinstance(function, Closure) and generator_managers.is_decorated(function):
        return _follow_or_call_back(generator_managers.follow_decorated, function, args, kwargs)
    if any(real is maker for maker in (enumerate, zip, reversed)):  # no branch can hand these on
        made = _call_intrinsic(registry.implementation_of(real), args, kwargs)
        return _as_instance_of(real, made)
    known = registry.implementation_of(real) is not None or isinstance(real, np.ufunc)
    followed = isinstance(function, Closure) and not (function.is_real and _is_foreign(real))
    if known or not (followed or is_instance(function) or isinstance(function, type)):
        return _per_option(lambda a, k: _call_known(function, real, a, k), args, kwargs)
    if isinstance(function, Closure):
        is_entry = function is trace.entry
        if not function.is_real or lifting.is_platform(function.function) or is_entry:
            return follow(function, args, kwargs)
        return _follow_or_call_back(follow, function, args, kwargs)
    if typing.is_typeddict(function):
        return call(dict, args, kwargs)
    if isinstance(function, type):
        return instances.instantiate(function, args, kwargs)
    return call(special_method(function, "__call__", "is not callable"), args, kwargs)


def _as_instance_of(maker: object, made: Datum) -> Any:
    """The library's generators stand for classes, such as `map`."""
    if isinstance(maker, type) and isinstance(made, Iterator):
        return dataclasses.replace(made, kind=maker)
    return made


def method_call(
    receiver: Datum, name: str, args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Any:
    return call(attributes.get(receiver, name), args, kwargs)


def _is_foreign(function: object) -> bool:
    package = lifting.package_of(function)
    return (
        package != "srcad" and lifting.is_platform(function)
    ) or package in registry.REPORTING_PACKAGES | registry.OPAQUE_PACKAGES


def is_followed_generator(function: object) -> bool:
    return inspect.isgeneratorfunction(function) and not _is_foreign(function)


def _per_option(
    action: Callable[..., Any], args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Any:
    def run(*values: Datum) -> Any:
        return action(values[: len(args)], dict(zip(kwargs, values[len(args) :])))

    return flow.each_option(run, *args, *kwargs.values())


def _call_known(
    function: Datum, real: object, args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Any:
    """A function that the compiler has its own version of, or else can only call."""
    if isinstance(function, tuple | enum.Enum) and (
        own := attributes.special(function, "__call__")
    ):
        return call(own, args, kwargs)
    if is_numeric(function) or function is None or isinstance(function, str | tuple):
        fail(TypeError, f"'{attributes.class_of(function).__name__}' object is not callable")
    is_opaque = isinstance(function, Host) or is_object(function)
    if is_opaque and registry.method_of(attributes.class_of(function), "__call__"):
        return method_call(function, "__call__", args, kwargs)
    if (taken_over := overrides.overridden(real, args, kwargs)) is not UNBOUND:
        return taken_over
    implementation = None if is_object(function) else registry.implementation_of(real)
    if implementation is None and isinstance(real, np.ufunc) and real in ops.UFUNCS:
        implementation = Intrinsic(functools.partial(ufuncs.call_ufunc, real))
    if implementation is None:
        if lifting.package_of(real) in ("numpy", "scipy", "statistics"):  # tried more than once
            args = [_listed(arg, k) for k, arg in enumerate(args)]
            kwargs = {name: _listed(arg, name) for name, arg in kwargs.items()}
        return callbacks.call_unknown(function, args, kwargs)
    return _as_instance_of(real, use_implementation(implementation, function, args, kwargs))


def _listed(argument: Datum, label: object) -> Any:
    with trace.within(("argument", label)):
        return read_ahead.handed_over(argument) if isinstance(argument, Iterator) else argument


def use_implementation(
    implementation: Intrinsic | Callable[..., Any],
    real: Datum,
    args: Sequence[Datum],
    kwargs: Mapping[str, Datum],
    receivers: int = 0,
) -> Any:
    """Falls back on `real`, for constants only, wherever the implementation refuses."""
    if receivers and (taken_over := overrides.overridden(real, args[1:], kwargs)) is not UNBOUND:
        return taken_over
    name = callbacks.name_of(real)
    numerical = lifting.package_of(real_function(real)) in ("numpy", "scipy", "math")
    if numerical:
        args = [callbacks.typed(arg) for arg in args]
        kwargs = {key: callbacks.typed(value) for key, value in kwargs.items()}
    if name in _JOINING and args:
        args = [arrays.in_one_dtype(args[0]), *args[1:]]

    def run(args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Any:
        target = (
            implementation.function if isinstance(implementation, Intrinsic) else implementation
        )
        try:
            theirs = None if receivers else real_function(real)
            args, kwargs = arguments.fitted(target, theirs, args, kwargs)
        except TypeError as error:
            reason = f"cannot differentiate `{name}` with these arguments: {error}"
            unfit = UnsupportedError(reason, "", builder.cursor.position)
            raise callbacks.offering_rule(unfit, name) from None
        if numerical and not name.startswith("scipy.sparse") and _has_own_arithmetic(args):
            refuse(f"cannot follow `{name}` on a subclass of arrays", "Pass a plain `np.asarray`.")
        if isinstance(implementation, Intrinsic):
            compute = functools.partial(_call_intrinsic, implementation, args, kwargs)
        else:
            compute = functools.partial(follow, lifting.lift_constant(implementation), args, kwargs)
        return result_types.checked(compute, target, real_function(real), args, kwargs)

    result, refusal = flow.attempt(lambda: _per_option(run, args, kwargs), UnsupportedError)
    if refusal is None:
        return result
    assert isinstance(refusal, UnsupportedError)
    if not numerical and not isinstance(real, Method | Bound) or callbacks.holds_code(args):
        raise refusal
    callbacks.offering_rule(refusal, name)
    return callbacks.call_back(real, args[receivers:], kwargs, refusal)


def _has_own_arithmetic(args: Sequence[Datum]) -> bool:
    """NumPy hands a masked array, a matrix or a data frame to that class's own methods."""
    classes = [attributes.class_of(a) for a in args if isinstance(a, Host) or is_object(a)]
    alone = len(classes) == 1 and is_static(tuple(args[1:]))
    return any(
        np.ndarray in cls.__mro__[1:] or (alone and hasattr(cls, "__array_priority__"))
        for cls in classes
    )


def _call_intrinsic(
    intrinsic: Intrinsic, args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Any:
    try:
        return plain(intrinsic.function(*args, **kwargs))
    except faults.STATIC_ERRORS as error:
        raise faults.translated(error)  # noqa: B904


def _follow_or_call_back(
    way: Callable[..., Any], function: Closure, args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Any:
    """What cannot be followed this `way` can still be called, as long as it needs no derivative."""
    result, refusal = flow.attempt(lambda: way(function, args, kwargs), UnsupportedError)
    if refusal is None:
        return result
    assert isinstance(refusal, UnsupportedError)
    result, worse = flow.attempt(
        lambda: callbacks.call_back(function, args, kwargs, refusal), UnsupportedError
    )
    if worse is not None:
        raise refusal
    return result


def with_source(function: Closure) -> Closure:
    if function.node is not None:
        return function
    try:
        source = source_of(function.function)
    except UnsupportedError as error:
        if trace.frames and any(
            frame.closure and frame.closure.origin for frame, _ in trace.frames
        ):
            error.position = builder.cursor.position
        raise
    return dataclasses.replace(function, node=source.node, home=source)


def follow(function: Closure, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Any:
    """Interpret a Python function's body in place of a call."""
    function = with_source(function)
    assert function.node is not None
    scope = scope_of(function.node)

    def new_frame(variables: dict[str, Datum]) -> Frame:
        frame = Frame(dict, closure=function, arguments=(*args, *kwargs.values()))
        trace.heap[frame] = dict.fromkeys(sorted(scope.locals), UNBOUND) | variables
        return frame

    def run(variables: dict[str, Datum]) -> Any:
        frame = new_frame(variables)
        trace.frames.append((frame, len(trace.conditions)))
        try:
            with trace.within(trace.node):
                result = statements.run_function(frame)
        finally:
            trace.frames.pop()
        if not frame.captured:
            del trace.heap[frame]
        return result

    if scope.is_generator:
        generator = iteration.new_iterator(new_frame(bind(function, args, kwargs)))
        is_resumed = generator.state.site in trace.hints.stepped
        if is_resumed:
            return dataclasses.replace(read_ahead.resumable(generator), kind=generator.kind)
        return generator
    return recursion.call(function, bind(function, args, kwargs), run)


def bind(function: Closure, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> dict[str, Any]:
    assert function.node is not None
    spec: ast.arguments = function.node.args
    name = function.node.name
    positional = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
    by_name = [parameter.arg for parameter in (*spec.args, *spec.kwonlyargs)]
    bound = dict(zip(positional, args))
    if spec.vararg is not None:
        bound[spec.vararg.arg] = tuple(args[len(positional) :])
    elif len(args) > len(positional):
        fail(
            TypeError,
            f"{name}() takes {len(positional)} positional arguments but {len(args)} were given",
        )
    extra = {key: value for key, value in kwargs.items() if key not in by_name}
    if spec.kwarg is not None:
        bound[spec.kwarg.arg] = trace.new(dict, extra)
    elif extra:
        fail(TypeError, f"{name}() got an unexpected keyword argument '{next(iter(extra))}'")
    for key in by_name:
        if key in kwargs and key in bound:
            fail(TypeError, f"{name}() got multiple values for argument '{key}'")
        if key in kwargs:
            bound[key] = kwargs[key]
    for key in (*positional, *by_name):
        if key not in bound:
            bound[key] = default_of(function, key, positional)
    if not lifting.is_platform(function.function):
        for key, value in bound.items():
            if isinstance(value, Value) and not value.name:
                value.name = key
    return bound


def default_of(function: Closure, name: str, positional: Sequence[str]) -> Any:
    real, origin = function.function, function.origin
    reflection.require_own_defaults(function)
    if function.defaults is not None:
        if name in function.defaults:
            return function.defaults[name]
    else:
        field = "__defaults__" if name in positional else "__kwdefaults__"
        key: Any = positional.index(name) - len(positional) if name in positional else name
        try:
            if origin is None:
                return lifting.lift_constant(getattr(real, field)[key])
            return lifting.lift(lifting.item(lifting.attribute(origin, field), key))
        except (LookupError, TypeError):
            if origin is not None:
                lifting.attribute(origin, field).check("is", getattr(real, field))
    title = function.node.name if function.node else real.__name__
    fail(TypeError, f"{title}() missing required argument: '{name}'")


def follow_foreign(
    function: object, args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> tuple[Any, bool]:
    """Try the pure-Python source of a NumPy, SciPy or standard function. Says whether it worked."""
    source = getattr(function, "_implementation", function)
    if not isinstance(source, types.FunctionType):
        return None, False
    block, start = builder.cursor.block, len(builder.cursor.block.ops)

    def run() -> Any:
        result = follow(lifting.lift_constant(source), args, kwargs)
        emitted = (inner for op in block.ops[start:] for inner in op.walk())
        effects = [op for op in emitted if op.effect.is_observable]
        if any(ops.callee(op) not in (warnings.warn, short_cuts.short_cut) for op in effects):
            refuse("it calls opaque code")
        return result

    result, error = flow.attempt(run, (UnsupportedError, Raised))
    return result, error is None
