"""Asks NumPy, on small stand-ins, which dtypes a call gives and which dtypes it rejects.

The library is written for double precision. This keeps it from answering differently from NumPy
for the other dtypes, of which there are too many combinations to spell out.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from srcad.frontend.model import lifting
from srcad.frontend.model.trace import Raised, refuse, trace
from srcad.frontend.model.values import (
    Bound,
    Datum,
    Method,
    is_fixed_list,
    is_numeric,
    is_static,
    plain,
    same_tuple,
)
from srcad.frontend.numpy import arrays
from srcad.ir.nodes import Const, Value, as_value
from srcad.ir.types import PYTHON_TYPES

# The parts of the library whose functions touch nothing but their arguments, and whose results'
# dtypes follow from their arguments' alone. The library fills it.
PREDICTABLE_MODULES: set[str] = set()
DECIDED_BY_DATA: list[object] = []  # the exceptions among those functions

_LARGEST, _ANY_EXTENT = 16, 3  # a larger or unknown extent or count is replaced


class _NoStandIn(Exception):
    pass


def conformed(
    result: Datum,
    real: Datum,
    implementation: Callable[..., Any],
    args: Sequence[Datum],
    kwargs: Mapping[str, Datum],
) -> Any:
    """`result`, which the library has computed for the user's call of `real`, in NumPy's dtypes."""
    if (
        getattr(implementation, "__module__", "") not in PREDICTABLE_MODULES
        or trace.is_in_library()
        or any(real is function for function in DECIDED_BY_DATA)
    ):
        return result
    given = (tuple(args), tuple(kwargs.values()))
    seen: set[str] = set()
    try:
        examples = _stand_in(given, seen, widened="")
    except _NoStandIn:
        return result
    if seen - {"int"} == {"float64"}:
        return result
    expected = _outcome(real, examples, kwargs)
    if isinstance(expected, TypeError):  # it counts only if other dtypes would have done
        for kinds in ("bfc", "biufc"):
            widened = _stand_in(given, seen, widened=kinds)
            if not isinstance(_outcome(real, widened, kwargs), Exception):
                raise Raised(Const(expected.with_traceback(None)))
    return result if isinstance(expected, Exception) else _in_dtypes(result, expected)


def _stand_in(value: Datum, seen: set[str], widened: str) -> Any:
    """`seen` gathers the names of the dtypes. Those of the kinds in `widened` become float64."""
    if isinstance(value, tuple):
        return tuple(_stand_in(item, seen, widened) for item in value)
    if is_fixed_list(value) and value.origin is None:
        return [_stand_in(item, seen, widened) for item in lifting.contents(value)]
    if isinstance(value, type | np.dtype):
        seen.add("a dtype")
        return None if widened else value
    if not is_numeric(value):
        if is_static(value):
            return value
        raise _NoStandIn
    number = as_value(value)
    if number.is_weak:
        seen.add({"f": "float64", "c": "complex"}.get(number.dtype.kind, "int"))
        if not isinstance(number, Const):
            return PYTHON_TYPES[number.dtype.kind](1)
        is_large = number.dtype.kind == "i" and abs(number.value) > _LARGEST
        return _ANY_EXTENT if is_large else number.value
    seen.add(number.dtype.name)
    shape = [_ANY_EXTENT if n is None or n > _LARGEST else n for n in number.dims]
    ones = np.ones(shape, np.float64 if number.dtype.kind in widened else number.dtype)
    return ones if number.is_array else ones[()]


def _outcome(real: Any, examples: Any, keywords: Mapping[str, Datum]) -> Any:
    args, values = examples
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            if isinstance(real, Bound) and isinstance(real.function, Method):
                real, args = getattr(args[0], real.function.name), args[1:]
            return real(*args, **dict(zip(keywords, values)))
        except Exception as error:  # made-up arguments can be wrong in any way
            return error


def _in_dtypes(result: Datum, expected: object) -> Any:
    if isinstance(result, tuple) and isinstance(expected, tuple) and len(result) == len(expected):
        return same_tuple(result, map(_in_dtypes, result, expected))
    if not is_numeric(result) or not isinstance(expected, np.ndarray | np.generic):
        return result
    value: Value = as_value(result)
    if value.dtype == expected.dtype:
        return plain(arrays.strong(value))
    if value.dtype.kind != expected.dtype.kind or value.dtype.kind not in "fc":
        refuse(
            f"cannot follow this call for these dtypes, for which it gives {expected.dtype}",
            "Convert its arguments to float64.",
        )
    return plain(arrays.converted(value, expected.dtype))
