"""Lets an `except` block catch an error from inside an array operation, such as `LinAlgError`.

The operation is compiled as if it could not fail. A run in which it does stops to report the error
and its place. From then on, the real function is first tried there on the same values.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.errors import Position
from srcad.frontend.foreign import callbacks, purity
from srcad.frontend.model import flow, specialising
from srcad.frontend.model.recipes import Build, Recipe, map_recipe
from srcad.frontend.model.trace import fail, trace
from srcad.frontend.model.values import (
    Bound,
    Datum,
    DynamicList,
    Method,
    is_array,
    is_fixed_list,
    is_instance,
    is_numeric,
    is_static,
)
from srcad.frontend.python import attributes, calls
from srcad.ir import builder
from srcad.ir.nodes import Value
from srcad.ir.primitive import Effect
from srcad.ir.types import BOOL, OBJECT

_PLACE = "errors that handlers catch"
_ERRORS = (
    np.linalg.LinAlgError,
    ValueError,
    IndexError,
    ZeroDivisionError,
    OverflowError,
    RuntimeWarning,
)


def reporting(position: Position) -> Position:
    report = functools.partial(trace.failures.report, _span(position))
    return dataclasses.replace(position, report=report)


def _span(position: Position | None) -> object:
    return position and (position.file, position.line, position.start, position.end)


def before_call(function: Datum, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> None:
    if not trace.handled:
        return
    if isinstance(function, Bound) and isinstance(function.function, Method):
        name = function.function.name
        if is_array(function.args[0]) and name not in ("tofile", "dump"):
            before(getattr(np.ndarray, name, None), [*function.args, *args], kwargs)
    elif _is_harmless(real := calls.real_function(function)):
        before(real, args, kwargs)


def _is_harmless(function: Any) -> bool:
    package = str(getattr(function, "__module__", "numpy")).partition(".")[0]
    if package in ("numpy", "scipy", "math", "cmath", "_operator"):
        return purity.is_pure_function(function)
    return any(function is builtin for builtin in (int, float, round, pow, divmod))


def before(function: Any, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> None:
    """Raise here what `function` would, if a run has shown that to be needed. It may do no more
    than write to its arguments."""
    if not _may_be_caught(args, kwargs) or function is None:
        return
    met: list[tuple[type[Exception], object]] = []
    while (_PLACE, len(met)) in trace.hints.observed:
        met.append(trace.hints.observed[_PLACE, len(met)])
    trace.failures.stop = specialising.number_of((_PLACE, len(met)), "value")
    trace.failures.met = tuple(met)
    # Native code may blame another of the array operations that it has fused.
    is_bulky = sum(map(is_array, args)) > 1 or "linalg" in str(getattr(function, "__module__", ""))
    here = _span(builder.cursor.position)
    for cls in dict.fromkeys(cls for cls, span in met if span == here or is_bulky):
        if issubclass(cls, trace.handled):
            _try_first(function, args, kwargs, cls)


def _may_be_caught(args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> bool:
    if not any(issubclass(cls, trace.handled) for cls in _ERRORS) or trace.hints.is_final:
        return False
    if trace.is_in_library() or not flow.handlers_in_reach():
        return False
    given = (*args, *kwargs.values())
    return not is_static(given) and all(map(_is_data, given))


def _is_data(value: Datum) -> bool:
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, tuple):
        return all(map(_is_data, value))
    if is_fixed_list(value) and isinstance(held := trace.heap.get(value), tuple):
        return _is_data(held)
    if is_numeric(value) or is_static(value) or isinstance(value, DynamicList):
        return True
    return not is_instance(value) and purity.is_data(attributes.class_of(value))


def _try_first(
    function: Any, args: Sequence[Datum], kwargs: Mapping[str, Datum], cls: type[Exception]
) -> None:
    def held_still(leaf: Recipe) -> Any:
        return ops.stop_gradient(leaf) if isinstance(leaf, Value) and is_numeric(leaf) else leaf

    passed = callbacks.passed((tuple(args), tuple(kwargs.items())))
    given = [cls, function, *map_recipe(passed, held_still, Build)]
    effect = Effect.ORDERED if issubclass(cls, Warning) else Effect.PURE  # filters may change
    has_failed, message = ops.callback(
        outcome, given, {}, [BOOL, OBJECT], effect, unpacks=True, only_checks=True
    ).results
    trace.examples[message] = ""
    flow.branch(has_failed, lambda: fail(cls, message), lambda: None)


def outcome(cls: Any, function: Any, args: Any, named: Any) -> tuple[bool, str]:
    """Whether the call raises exactly `cls`, and with what text. It may write to its arguments."""
    try:
        function(*copy.deepcopy(args), **copy.deepcopy(dict(named)))
    except Exception as error:
        return type(error) is cls, str(error)
    return False, ""
