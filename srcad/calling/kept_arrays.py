"""The arrays in a result that the journal holds, and how a repeated run gets them again."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad.calling.lending import Array
from srcad.errors import UnsupportedError


@dataclasses.dataclass(frozen=True)
class _Kept:
    """An array that opaque code may still hold, and what was in it."""

    array: Array | None
    content: Array

    def replayed(self, arguments: list[Array]) -> Array:
        if self.array is not None and self.array.tobytes() == self.content.tobytes():
            return self.array
        return self.content.copy("K")


@dataclasses.dataclass(frozen=True)
class _View:
    """An array in the memory of one of the call's arguments."""

    argument: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    argument_strides: tuple[int, ...]

    def replayed(self, arguments: list[Array]) -> Array:
        base = arguments[self.argument]
        if base.strides != self.argument_strides:
            raise UnsupportedError(
                "cannot make again a view that opaque code took of an array",
                "Give that code a copy of the array, or copy its result.",
            )
        layout = {"shape": self.shape, "strides": self.strides, "typestr": self.dtype.str}
        address = _address(base) + self.offset, not base.flags.writeable
        interface = {**layout, "data": address, "version": 3}
        return np.asarray(types.SimpleNamespace(base=base, __array_interface__=interface))


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def recorded(array: Array, arguments: list[Array], may_be_held: bool) -> _Kept | _View:
    for k, base in enumerate(arguments):
        if type(array) is np.ndarray and array.dtype.kind in "biufc" and _lies_in(array, base):
            offset = _address(array) - _address(base)
            return _View(k, offset, array.shape, array.strides, array.dtype, base.strides)
    # A result that only the program has is not kept: the program may write to it at any time.
    return _Kept(array if may_be_held else None, array.copy("K"))


def _lies_in(array: Array, base: Array) -> bool:
    (low, high), (first, last) = map(np.lib.array_utils.byte_bounds, (array, base))
    return array.size > 0 and first <= low and high <= last


def map_arrays(function: Callable[[Any], Any], result: Any) -> Any:
    if type(result) in (tuple, list):
        return type(result)(map_arrays(function, item) for item in result)
    if isinstance(result, tuple) and hasattr(result, "_fields") and not hasattr(result, "__dict__"):
        return tuple.__new__(type(result), [map_arrays(function, item) for item in result])
    return function(result) if isinstance(result, np.ndarray | _Kept | _View) else result
