"""A call by the user's code, which may show a number's type or raise on a floating-point error."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from srcad.frontend.foreign import callbacks, purity
from srcad.frontend.model import lifting, promotion
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import (
    Bound,
    Closure,
    Datum,
    Intrinsic,
    Method,
    Wrapper,
    is_array,
    is_numeric,
)
from srcad.frontend.numpy import lasting_views
from srcad.frontend.python import calls, float_errors, packing

_TYPE_QUESTIONS = (type, hasattr, getattr, np.result_type, np.iscomplexobj, np.isrealobj)
_READ_SIGNS_OF_ZEROS = (np.arctan2, np.copysign, np.signbit, math.atan2, math.copysign, complex)


def call(function: Datum, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if isinstance(function, Wrapper):
        given = calls.with_keywords(function, kwargs)
        return call(function.function, [*function.args, *args], given)
    result = _call_minding_lists(function, args, kwargs)
    _mind_float_errors(function, args, kwargs, result)
    lasting_views.note_call(function, args, kwargs, result)
    return result


def relayed(function: Datum) -> Any:
    """A function of NumPy's, for `map` or `reduce` to call as the user's code would here."""
    if trace.is_in_library() or lifting.package_of(calls.real_function(function)) != "numpy":
        return function
    caller = trace.frames[-1:]

    def relay(*args: Datum) -> Any:
        frames, trace.frames = trace.frames, [*trace.frames, *caller]
        try:
            return call(function, list(args), {})
        finally:
            trace.frames = frames

    return Intrinsic(relay)


def _mind_float_errors(
    function: Datum, args: list[Any], kwargs: dict[str, Any], result: Datum
) -> None:
    if function is np.errstate:
        trace.errstates.append((result, kwargs))
    real = calls.real_function(function)
    float_errors.note_filter(real, args, kwargs)
    if not is_numeric(result) or not float_errors.watched():
        return
    if isinstance(function, Bound) and isinstance(function.function, Method):
        real, args = getattr(np, function.function.name, None), [*function.args, *args]
        if real not in (np.sum, np.prod, np.mean, np.var, np.std, np.dot, np.cumsum, np.cumprod):
            return
    writes = "out" in kwargs or any(result is arg for arg in args)
    is_numerical = lifting.package_of(real) in ("numpy", "scipy")
    if is_numerical and purity.is_pure_function(real) and not writes:
        float_errors.check(real, args, kwargs, result)


def _call_minding_lists(function: Datum, args: list[Any], kwargs: dict[str, Any]) -> Any:
    def run(given: list[Any]) -> Any:
        call = _call_minding_types if trace.promoted else calls.call
        return call(function, given[: len(args)], dict(zip(kwargs, given[len(args) :])))

    package, operands = lifting.package_of(calls.real_function(function)), [*args, *kwargs.values()]
    # A solver hands a tuple to the user's function as it is.
    is_numpys = package == "numpy" or (package == "scipy" and not callbacks.holds_code(operands))
    match function:
        case Bound(Method("dot"), (receiver,)) if is_array(receiver):
            is_numpys = receiver.dtype.kind in "biu"
        case Bound(Method(), (np.ufunc(),)):
            is_numpys = True
    is_inferred = is_numpys and kwargs.get("dtype") is None
    return packing.call(run, operands) if is_inferred else run(operands)


def _call_minding_types(function: Datum, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """The function may tell a promoted number from what it stands for."""
    if any(function is question for question in _TYPE_QUESTIONS):
        promotion.doubt(*args)
    if hasattr(calls.real_function(function), "dispatch"):  # as `functools.singledispatch` makes
        promotion.doubt(*args[:1])
    if any(function is reader for reader in _READ_SIGNS_OF_ZEROS):
        promotion.mind_signs(*args)
    if function is int and args:
        promotion.mind_digits(args[0])
    if function is isinstance and len(args) == 2:
        promotion.test_class(args[0], callbacks.real_object(args[1]))
    if isinstance(function, np.ufunc) and len(args) == function.nin and not kwargs:
        return promotion.computed(function, args, lambda: calls.call(function, args))
    with promotion.doubting_errors(*(() if isinstance(function, Closure) else args)):
        result = calls.call(function, args, kwargs)
    if kwargs.get("dtype") is not None:
        return result
    if lifting.package_of(calls.real_function(function)) == "numpy":
        promotion.fill_array(result, [*args, *kwargs.values()], not isinstance(function, type))
    match function:
        case Bound(Method(), (receiver,)) if is_array(receiver):
            promotion.fill_array(result, [receiver, *args, *kwargs.values()], numbers_too=False)
    return result
