"""Builds the tables that `runtime/entry.c` interprets.

Compiled modules carry a copy of this file, so it uses only NumPy and the standard library.
"""

from __future__ import annotations

import array
import ctypes
import enum
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

ANY_EXTENT = -1
ARGS, KWARGS = 0, 1  # the slots that a call fills
_C, _FORTRAN, _ALIGNED, _WRITABLE = 0x1, 0x2, 0x100, 0x400
_ORDERS = {"C": (_C, _C), "F": (_C | _FORTRAN, _FORTRAN), "": (_C | _FORTRAN, 0)}


class Guard(enum.IntEnum):
    """The first four fetch from a slot into the next free one. The rest look at a slot."""

    CONSTANT = 0
    ITEM = enum.auto()
    ATTRIBUTE = enum.auto()
    APPLY = enum.auto()
    IS = enum.auto()
    SAME = enum.auto()  # the operand is another slot
    DIFFERS = enum.auto()
    TYPE = enum.auto()
    EQUAL = enum.auto()  # and of the same type
    LENGTH = enum.auto()  # the operand is the length
    KEYS = enum.auto()
    LACKS = enum.auto()
    ARRAY = enum.auto()
    SATISFIES = enum.auto()
    INPUT = enum.auto()  # the operand is its position


def empty_or_above(extent: int) -> int:
    """Stands in an array's pattern for every extent but those from 1 to `extent`."""
    return ANY_EXTENT - extent


def is_native(program: object) -> bool:
    """Whether `loader.load` made it."""
    return isinstance(program, types.BuiltinFunctionType) and program.__name__ == "program"


class GuardTable:
    def __init__(self) -> None:
        self._slots, self._inputs = 2, 0
        self._code: list[int] = []
        self._objects: list[Any] = []

    def add(self, operation: Guard, slot: int, subject: Any = None, operand: int = 0) -> None:
        self._code += operation, slot, operand
        self._objects.append(subject)
        self._inputs += operation == Guard.INPUT

    def fetch(self, operation: Guard, slot: int, key: Any) -> int:
        self.add(operation, slot, key, key if type(key) is int and 0 <= key < 2**31 else -1)
        self._slots += 1
        return self._slots - 1

    def check_array(
        self, slot: int, dtype: np.dtype[Any], extents: Sequence[int], order: str, writable: bool
    ) -> None:
        mask, flags = _ORDERS[order]
        required = _ALIGNED | (_WRITABLE if writable else 0)
        pattern = _words([mask | required, flags | required, len(extents), *extents])
        self.add(Guard.ARRAY, slot, (dtype, pattern))

    def entry(
        self,
        runtime: ctypes.PyDLL,
        program: Any,
        results: Any,
        on_mismatch: Callable[..., Any],
        on_failure: Callable[[Exception, tuple[Any, ...], dict[str, Any]], Any],
        rejects_nans: bool = False,
    ) -> Callable[..., Any]:
        """A function that runs `program` for calls that pass the checks.

        `results` plans what it returns: None, the index of an output, a tuple of plans, or a
        function of `(outputs, args, kwargs)`. If it `rejects_nans`, a call that leaves one in a
        small output counts as a mismatch.
        """
        code = _words([self._slots, self._inputs, rejects_nans, *self._code])
        objects = tuple(self._objects)
        parts: Any = code, objects, program.__self__, results, on_mismatch, on_failure, {}
        make = runtime.sr_entry
        make.restype = ctypes.py_object
        function: Callable[..., Any] = make(ctypes.py_object(parts))
        return function


def _words(numbers: Sequence[int]) -> bytes:
    return array.array("q", numbers).tobytes()
