"""Asks NumPy, on small stand-ins, which dtypes a call gives and which calls it rejects.

The library is written for arrays of doubles. This keeps it from answering differently from NumPy
for other dtypes, numbers and empty arrays, of which there are too many combinations to spell out.
"""

from __future__ import annotations

import dataclasses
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
    Ref,
    is_array,
    is_fixed_list,
    is_numeric,
    is_static,
    plain,
    same_tuple,
)
from srcad.frontend.numpy import arrays, identity
from srcad.ir.nodes import Const, Value, as_value
from srcad.ir.types import PYTHON_TYPES

# How the names begin of the library's modules whose functions touch nothing but their arguments.
SAFE_TO_TRY: list[str] = []

_LARGEST, _ANY_EXTENT = 16, 3  # a larger or unknown extent or count is replaced


class _NoStandIn(Exception):
    pass


@dataclasses.dataclass
class _Trial:
    """A call on made-up arguments, which may be made more usual than the given ones."""

    widened: str = ""  # the kinds of dtype that become float64
    fills_axes: bool = False  # no axis is empty
    least_rank: int = 0  # of the first argument
    dtypes: set[str] = dataclasses.field(default_factory=set)  # those that were given
    is_degenerate: bool = False  # an array was empty, or the first argument a number
    is_shrunk: bool = False
    reads_outside_lists: bool = False  # at the cost of a guard for each item
    for_object: Callable[..., Any] = lambda instance, stand_in: None

    def arguments(self, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Any:
        given = [self._stand_in(arg) for arg in args]
        if args and is_numeric(args[0]) and not as_value(args[0]).ndim:
            self.is_degenerate = True
            if self.least_rank:
                given[0] = np.full((_ANY_EXTENT,) * self.least_rank, given[0])
        return given, {key: self._stand_in(value) for key, value in kwargs.items()}

    def _stand_in(self, value: Datum) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._stand_in, value))
        if is_fixed_list(value) and (value.origin is None or self.reads_outside_lists):
            return [self._stand_in(lifting.resolved(item)) for item in lifting.contents(value)]
        if isinstance(value, type | np.dtype):
            self.dtypes.add("named")
            return None if self.widened else value
        if is_numeric(value):
            number = as_value(value)
            return self._number(number) if number.is_weak else self._array(number)
        if isinstance(value, Ref) and (made := self.for_object(value, self._stand_in)) is not None:
            return made
        if not is_static(value):
            raise _NoStandIn
        return value

    def _number(self, number: Value) -> Any:
        kind = number.dtype.kind
        self.dtypes.add("int" if kind in "bi" else number.dtype.name)
        if not isinstance(number, Const):
            return PYTHON_TYPES[kind](1)
        return self._bounded(number.value) if kind == "i" else number.value

    def _bounded(self, count: int | None) -> int:
        if count is not None and abs(count) <= _LARGEST:
            return count
        self.is_shrunk |= count is not None
        return _ANY_EXTENT

    def _array(self, array: Value) -> Any:
        self.dtypes.add(array.dtype.name)
        self.is_degenerate |= 0 in array.dims
        shape = [self._bounded(n or None if self.fills_axes else n) for n in array.dims]
        ones = np.ones(shape, np.float64 if array.dtype.kind in self.widened else array.dtype)
        if array.ndim > 1 and ones.dtype.kind in "fc":  # so that it is not singular
            ones += np.eye(*shape[-2:], dtype=ones.dtype)
        return ones if array.is_array else ones[()]


def checked(
    compute: Callable[[], Any],
    implementation: Callable[..., Any],
    real: Any,
    args: Sequence[Datum],
    kwargs: Mapping[str, Datum],
) -> Any:
    """What the library's `compute` gives for the user's call of `real`, as NumPy would have it."""
    module = getattr(implementation, "__module__", "")
    if trace.is_in_library() or not module.startswith(tuple(SAFE_TO_TRY)):
        return compute()
    trial = _Trial()
    try:
        examples = trial.arguments(args, kwargs)
    except _NoStandIn:
        return compute()
    try:
        result = compute()
    except Raised as raised:
        if raised.thrown is not None and not trial.is_shrunk:
            _compare_errors(raised.thrown, _outcome(real, *examples))
        raise
    if real is np.where and len(args) == 3 and not is_array(result):
        return plain(identity.scalar_until_it_shows(as_value(result)))
    if trial.dtypes - {"int"} == {"float64"} and not trial.is_degenerate:
        return result
    expected = _outcome(real, *examples)
    if not isinstance(expected, Exception):
        return _in_dtypes(result, expected)
    # The made-up values may be at fault. They are not, if more usual arguments pass with them.
    others = [_Trial(widened="bfc"), _Trial(fills_axes=True), _Trial(least_rank=1)]
    others += [_Trial(least_rank=2)]
    if isinstance(expected, TypeError):
        others.append(_Trial(widened="biufc"))
    for other in others:
        if not isinstance(_outcome(real, *other.arguments(args, kwargs)), Exception):
            refuse(f"this call is not valid for these dtypes or shapes: {expected}")
    return result


def on_stand_ins(
    real: Any, args: Sequence[Datum], kwargs: Mapping[str, Datum], for_object: Callable[..., Any]
) -> Any:
    """The result or the exception. `for_object` makes the stand-ins of objects, or gives None."""
    try:
        examples = _Trial(reads_outside_lists=True, for_object=for_object).arguments(args, kwargs)
    except _NoStandIn as error:
        return error
    return _outcome(real, *examples)


def _outcome(real: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            if isinstance(real, Bound) and isinstance(real.function, Method):
                real, args = getattr(args[0], real.function.name), args[1:]
            return real(*args, **kwargs)
        except Exception as error:  # made-up arguments can be wrong in any way
            return error


def _compare_errors(thrown: Any, outcome: object) -> None:
    """The library raises whatever the data. NumPy may raise something else, or nothing."""
    if not isinstance(outcome, Exception):
        refuse("cannot follow this call with arguments of these kinds")
    cls = type(thrown.value) if isinstance(thrown, Const) else getattr(thrown, "cls", Exception)
    if not isinstance(outcome, cls):
        raise Raised(Const(outcome.with_traceback(None)))


def _in_dtypes(result: Datum, expected: object) -> Any:
    if isinstance(result, tuple) and isinstance(expected, tuple) and len(result) == len(expected):
        return same_tuple(result, map(_in_dtypes, result, expected))
    if not is_numeric(result) or not isinstance(expected, np.ndarray | np.generic):
        return result
    value = arrays.strong(as_value(result))
    dtype: Any = expected.dtype
    if value.dtype.kind in "fc" and dtype.kind in "fc":
        precision = np.finfo(dtype).dtype  # whether it is complex may depend on the data
        dtype = np.result_type(precision, 1j) if value.dtype.kind == "c" else precision
    elif value.dtype != dtype:
        refuse(
            f"cannot follow this call for these dtypes, for which it gives {dtype}",
            "Convert its arguments to float64.",
        )
    return plain(arrays.converted(value, dtype))
