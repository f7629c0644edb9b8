"""NumPy's protocols by which an object takes a call over: `__array_ufunc__` and its like."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from srcad.frontend.foreign import callbacks
from srcad.frontend.model import lifting, registry
from srcad.frontend.model.payloads import FOLLOWED_BASES
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import fail, trace
from srcad.frontend.model.values import (
    LONG_LIST,
    UNBOUND,
    Bound,
    Datum,
    Host,
    Method,
    Ref,
    is_fixed_list,
    is_instance,
    is_object,
)
from srcad.frontend.numpy import array_objects
from srcad.frontend.python import attributes, calls, classes

_DISPATCHER: Any = type(np.sum)
_DEFERRING = (
    *(np.sum, np.prod, np.max, np.min, np.any, np.all, np.mean, np.std, np.var),
    *(np.cumsum, np.cumprod, np.argmax, np.argmin, np.clip, np.round, np.transpose, np.squeeze),
)


def overridden(function: Any, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Any:
    """The result of the call, if an argument takes it over, and otherwise UNBOUND."""
    if (result := by_library(function, args, kwargs)) is not NotImplemented:
        return result
    if isinstance(function, np.ufunc):
        return _by_ufunc_protocol(function, "__call__", args, kwargs)
    if isinstance(function, Bound) and isinstance(function.function, Method):
        if isinstance(function.args[0], np.ufunc):
            return _by_ufunc_protocol(function.args[0], function.function.name, args, kwargs)
        has_matrix = any(attributes.class_of(arg) is np.matrix for arg in args)
        if has_matrix and lifting.package_of(attributes.class_of(function.args[0])) == "scipy":
            return _given_a_matrix(function, function.function.name, args, kwargs)
    elif isinstance(function, _DISPATCHER) or lifting.package_of(function) == "scipy":
        takers = _takers([*args, *kwargs.values()], "__array_function__")
        if not isinstance(function, _DISPATCHER):  # SciPy keeps a subclass in some results
            inherited = FOLLOWED_BASES[np.ndarray]
            if not (takers and all(map(array_objects.is_array_object, takers))):
                return UNBOUND
            given = [takers[0], function, (), tuple(args), trace.new(dict, dict(kwargs))]
            return calls.call(attributes.get(inherited, "__array_function__"), given)
        if takers:
            kinds = tuple(attributes.class_of(taker) for taker in takers)
            given = [function, kinds, tuple(args), trace.new(dict, dict(kwargs))]
            return _first_answer(takers, "__array_function__", given, {})
        if args and _has_own_version(args[0], function):
            return calls.follow(lifting.lift_constant(function._implementation), args, kwargs)
    return UNBOUND


def _has_own_version(first: Datum, function: Any) -> bool:
    """Whether NumPy hands the call to a method of the user's object."""
    if not is_instance(first) or function not in _DEFERRING:
        return False
    member = classes.find(first.cls, function.__name__)
    return member is not None and not lifting.is_platform(member.owner)


def by_library(function: Datum, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Any:
    """The result, if the library knows the class of an opaque argument, such as a data frame."""
    if not isinstance(function, np.ufunc) and lifting.package_of(function) != "numpy":
        return NotImplemented
    if not any(isinstance(arg, Host) or is_object(arg) for arg in args):
        return NotImplemented
    args = [callbacks.typed(arg) for arg in args]
    for arg in args:
        if (override := registry.method_of(attributes.class_of(arg), "numpy function")) is not None:
            return calls.call(override, [function, *args], kwargs)
    return NotImplemented


def _given_a_matrix(
    method: Bound, name: str, args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Any:
    """The library's methods give plain arrays, where the real ones may give a matrix."""
    bases = [base.__name__ for base in attributes.class_of(method.args[0]).__mro__]
    if "spmatrix" in bases and name in ("__mul__", "__matmul__", "dot") and not kwargs:
        return calls.call(np.asmatrix, [calls.call(method, [calls.call(np.asarray, args)])])
    return callbacks.call_back(method, args, kwargs)


def _by_ufunc_protocol(
    ufunc: np.ufunc, method: str, args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Any:
    options = dict(kwargs)
    if method == "__call__" and len(args) > ufunc.nin:
        args, options["out"] = args[: ufunc.nin], tuple(args[ufunc.nin :])
    out = options.pop("out", None)
    targets = () if out is None else out if isinstance(out, tuple) else (out,)
    if targets:
        options["out"] = targets
    operands = [arg for arg in (*args, *targets) if isinstance(arg, Ref) and not is_fixed_list(arg)]
    takers = _takers(operands, "__array_ufunc__")
    if not takers:
        return UNBOUND
    if any(taker.cls.__array_ufunc__ is None for taker in takers):  # type: ignore[attr-defined]
        fail(TypeError, "an operand does not support ufuncs (__array_ufunc__=None)")
    return _first_answer(takers, "__array_ufunc__", [ufunc, method, *args], options)


def objects_among(values: Sequence[Datum]) -> Iterator[Ref]:
    """Those given, and those in the sequences that are given."""
    for value in values:
        if isinstance(value, tuple):
            yield from objects_among(value)
        elif is_fixed_list(value) and (value.origin is None or value in trace.heap):
            yield from objects_among(lifting.contents(value))
        elif is_fixed_list(value) and value.origin is not None:
            # Reading the items guards them, which a list of plain data should be spared.
            if any(map(_is_subclassed, value.origin.example[:LONG_LIST])):
                yield from objects_among(lifting.contents(value))
        elif isinstance(value, Step) and _is_subclassed(value.example):
            yield from objects_among([lifting.lift(value)])
        elif isinstance(value, Ref):
            yield value


def _is_subclassed(example: object) -> bool:
    return np.ndarray in type(example).__mro__[1:]


def _takers(values: Sequence[Datum], protocol: str) -> list[Ref]:
    """One object of each class that has the protocol. A subclass comes before its bases."""
    takers: list[Ref] = []
    for candidate in objects_among(values):
        if hasattr(candidate.cls, protocol) and all(t.cls is not candidate.cls for t in takers):
            bases = (k for k, taker in enumerate(takers) if issubclass(candidate.cls, taker.cls))
            takers.insert(next(bases, len(takers)), candidate)
    # NumPy turns to the arrays' own version last.
    inherited = [getattr(cls, protocol) for cls in (np.ndarray, FOLLOWED_BASES[np.ndarray])]
    return sorted(takers, key=lambda taker: getattr(taker.cls, protocol) in inherited)


def _first_answer(
    takers: Sequence[Ref], protocol: str, args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Any:
    for taker in takers:
        answer = calls.call(attributes.get(taker, protocol), args, kwargs)
        if answer is not NotImplemented:
            return answer
    fail(TypeError, f"all the operands returned NotImplemented from {protocol}")
