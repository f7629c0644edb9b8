"""Lets an `except` block catch an error from inside an array operation, such as `LinAlgError`.

The operation is compiled as if it could not fail. A run in which it does stops to report the class
of the error. From then on, the real function is first tried on the same values.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.frontend.foreign import callbacks, effects, purity
from srcad.frontend.model import flow, reifying, specialising
from srcad.frontend.model.recipes import Build, Recipe, map_recipe
from srcad.frontend.model.trace import fail, trace
from srcad.frontend.model.values import Datum, is_array, is_instance, is_numeric, is_static
from srcad.ir.nodes import Value
from srcad.ir.types import BOOL, OBJECT

_PLACE = "errors that handlers catch"


def before(function: Any, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> None:
    """Raise here what the real `function` would, if a run has shown that to be needed."""
    if not _may_be_caught(function, args, kwargs):
        return
    met: list[type[Exception]] = []
    while (_PLACE, len(met)) in trace.hints.observed:
        met.append(trace.hints.observed[_PLACE, len(met)])
    trace.failures.stop = specialising.number_of((_PLACE, len(met)), "value")
    trace.failures.met = tuple(met)
    for cls in met:
        if issubclass(cls, trace.handled):
            _try_first(function, args, kwargs, cls)


def _may_be_caught(function: Any, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> bool:
    """A broad handler watches only linear algebra, since each watched call slows the function."""
    if not trace.handled or trace.hints.is_final:
        return False
    if trace.is_in_library() or not flow.handlers_in_reach():
        return False
    is_named = any(cls in trace.handled for cls in (ValueError, IndexError))
    is_algebra = "linalg" in str(getattr(function, "__module__", ""))
    if not (is_named or (is_algebra and issubclass(np.linalg.LinAlgError, trace.handled))):
        return False
    given = (*args, *kwargs.values())
    if effects.runs_code(args, kwargs) or any(map(is_instance, given)):
        return False
    if getattr(function, "__module__", None) == "_operator":
        if function is operator.getitem:
            return is_array(args[0]) and is_array(args[1])
        return len(args) == 2 and all(map(is_array, args))
    is_numerical = str(getattr(function, "__module__", "numpy")).startswith(("numpy", "scipy"))
    return is_numerical and not is_static(given) and purity.is_pure_function(function)


def _try_first(
    function: Any, args: Sequence[Datum], kwargs: Mapping[str, Datum], cls: type[Exception]
) -> None:
    def held_still(leaf: Recipe) -> Any:
        return ops.stop_gradient(leaf) if isinstance(leaf, Value) and is_numeric(leaf) else leaf

    plan = map_recipe(reifying.recipe((tuple(args), tuple(kwargs.items()))), held_still, Build)
    given = [cls, function, *callbacks.realised(plan)]
    has_failed, message = ops.callback(outcome, given, types=[BOOL, OBJECT], unpacks=True).results
    trace.examples[message] = ""
    flow.branch(has_failed, lambda: fail(cls, message), lambda: None)


def outcome(cls: Any, function: Any, args: Any, named: Any) -> tuple[bool, str]:
    """Whether the call raises exactly `cls`, and with what text. It may write to its arguments."""
    try:
        function(*copy.deepcopy(args), **copy.deepcopy(dict(named)))
    except Exception as error:
        return type(error) is cls, str(error)
    return False, ""
