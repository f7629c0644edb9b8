"""Small made-up arguments of the types of a call's own, for the real function to be tried on."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from srcad.frontend.model import lifting
from srcad.frontend.model.values import (
    Datum,
    Host,
    Ref,
    is_fixed_list,
    is_numeric,
    is_static,
)
from srcad.ir.nodes import Const, Value, as_value
from srcad.ir.types import PYTHON_TYPES

LARGEST, _ANY_EXTENT = 16, 3  # a larger or unknown extent or count is replaced
_ROOMY_EXTENT = 6  # enough points for a spline of any degree, and the width of a filter's section


class NoStandIn(Exception):
    pass


@dataclasses.dataclass
class Trial:
    """A call on made-up arguments, which may be made more usual than the given ones."""

    widened: str = ""  # the kinds of dtype that become float64
    fills_axes: bool = False  # no axis is empty
    evens_axes: bool = False  # all have one extent
    squeezes: bool = False  # leading axes of extent 1 go
    spread: Sequence[int] = ()  # the places in `operands` of numbers that become arrays
    spread_rank: int = 1
    count: int = 1  # stands for each integer that only a run knows
    extent: int | None = None  # and this for each such extent
    resets_counts: bool = False  # constant integers below 1 become 1
    rises: bool = False  # each array increases, where it would be constant
    fortran: Sequence[Value] = ()  # the arrays that are in Fortran's order
    repeated: Sequence[Value] = ()  # and those that are views from `np.broadcast_to`
    reads_outside_lists: bool = False  # at the cost of a guard for each item
    for_object: Callable[..., Any] = lambda instance, stand_in: None
    # What was given.
    dtypes: set[str] = dataclasses.field(default_factory=set)
    operands: list[Value] = dataclasses.field(default_factory=list)
    lengths: list[int] = dataclasses.field(default_factory=list)  # of the lists
    starts_with_number: bool = False
    is_shrunk: bool = False

    @property
    def has_empty(self) -> bool:
        return any(0 in operand.dims for operand in self.operands)

    @property
    def unknown_integers(self) -> list[Value]:
        numbers = [v for v in self.operands if not v.is_array and not isinstance(v, Const)]
        return [number for number in numbers if number.dtype.kind == "i"]

    @property
    def is_faithful(self) -> bool:
        """Whether the integers are the call's own, as they must be where one is an axis."""
        return not (self.is_shrunk or self.unknown_integers)

    @property
    def is_usual(self) -> bool:
        is_degenerate = self.has_empty or self.starts_with_number
        return self.dtypes - {"int"} == {"float64"} and not is_degenerate

    def arguments(self, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Any:
        given = [self._stand_in(arg) for arg in args]
        self.starts_with_number = bool(args) and is_numeric(args[0]) and not as_value(args[0]).ndim
        return given, {key: self._stand_in(value) for key, value in kwargs.items()}

    def _stand_in(self, value: Datum) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._stand_in, value))
        if is_fixed_list(value) and (value.origin is None or self.reads_outside_lists):
            self.lengths.append(len(lifting.contents(value)))
            return [self._stand_in(lifting.resolved(item)) for item in lifting.contents(value)]
        if isinstance(value, type | np.dtype):
            self.dtypes.add("named")
            return None if self.widened else value
        if is_numeric(value):
            number = as_value(value)
            self.operands.append(number)
            made = self._number(number) if number.is_weak else self._array(number)
            is_spread = not number.ndim and len(self.operands) - 1 in self.spread
            return np.full((_ANY_EXTENT,) * self.spread_rank, made) if is_spread else made
        if isinstance(value, Ref) and (made := self.for_object(value, self._stand_in)) is not None:
            return made
        if isinstance(value, Host) and _is_distribution(value.origin.example):
            return value.origin.example
        if not is_static(value):
            raise NoStandIn
        return value

    def _number(self, number: Value) -> Any:
        kind = number.dtype.kind
        self.dtypes.add("int" if kind in "bi" else number.dtype.name)
        if not isinstance(number, Const):
            return self.count if kind == "i" else PYTHON_TYPES[kind](1)
        if kind == "i" and self.resets_counts and number.value < 1:
            return 1
        return self._bounded(number.value) if kind == "i" else number.value

    def _bounded(self, count: int | None) -> int:
        if count is not None and abs(count) <= LARGEST:
            return count
        self.is_shrunk |= count is not None
        if self.extent is not None:
            return self.extent
        return _ROOMY_EXTENT if self.rises else _ANY_EXTENT

    def _array(self, array: Value) -> Any:
        self.dtypes.add(array.dtype.name)
        is_replaced = [self.evens_axes or (self.fills_axes and n == 0) for n in array.dims]
        shape = [self._bounded(None if gone else n) for n, gone in zip(array.dims, is_replaced)]
        while self.squeezes and shape[:1] == [1]:
            del shape[0]
        dtype = np.float64 if array.dtype.kind in self.widened else array.dtype
        made = np.ones(shape, dtype, "F" if array in self.fortran else "C")
        if made.dtype.kind in "fc":
            if self.rises and made.ndim:
                made[...] = np.linspace(0.1, 0.9, shape[-1]) ** (1 + 1 / len(self.operands))
            if made.ndim > 1:  # so that it is not singular
                made += np.eye(*shape[-2:], dtype=made.dtype) * (shape[-1] if self.rises else 1)
        elif self.rises and made.ndim:
            made[...] = np.arange(shape[-1])  # LAPACK trusts pivots to be in range
        elif made.dtype.kind == "i" and not array.is_array:
            made[...] = self.count
        if array in self.repeated and array.op is not None:
            dims = array.op.args[0].dims
            padded = (1,) * (array.ndim - len(dims)) + dims
            made = np.broadcast_to(made[tuple(slice(1 if n == 1 else None) for n in padded)], shape)
        return made if array.is_array else made[()]


def _is_distribution(example: object) -> bool:
    return type(example).__module__.startswith("scipy.stats.")
