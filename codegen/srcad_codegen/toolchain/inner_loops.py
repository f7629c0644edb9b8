"""Finds the inner loops of ufuncs and of sorts for `runtime/numpy_loops.c`, by their names.

A name is a module, a function in it, and the dtypes of the operands and of the result.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence

import numpy as np

_MODULES = ("numpy", "scipy.special")
_ARRAY_FUNCTIONS = 365  # the place of `PyDataType_GetArrFuncs` in NumPy's table of functions
_SORTS = {"argsort": 36, "stable_argsort": 38}  # their places in `PyArray_ArrFuncs`
_POINTERS = ctypes.POINTER(ctypes.c_void_p)
_MOST_DTYPES = 8


class _Ufunc(ctypes.Structure):
    """How `PyUFuncObject` of NumPy's public interface goes on after the head of every object."""

    _fields_ = (
        ("counts", ctypes.c_int * 4),  # of operands, of results and of both; the identity
        ("functions", _POINTERS),
        ("data", _POINTERS),
        ("loops", ctypes.c_int),
    )


class _KnownLoop(ctypes.Structure):
    _fields_ = (
        ("count", ctypes.c_int64),
        ("function", ctypes.c_void_p),
        ("data", ctypes.c_void_p),
        ("sizes", ctypes.c_ubyte * _MOST_DTYPES),
    )


def pointer_in(capsule: object, name: bytes | None) -> int:
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name))


def ufunc_name(ufunc: np.ufunc, dtypes: Sequence[str]) -> str | None:
    """None unless the ufunc lists a loop for just these dtypes."""
    for module in _MODULES:
        if getattr(sys.modules.get(module), ufunc.__name__, None) is ufunc:
            return _if_found(" ".join([module, ufunc.__name__, *dtypes]))
    return None


def argsort_name(dtype: str, is_stable: bool) -> str | None:
    """Of the code behind `np.argsort`, which alone knows its order for ties."""
    return _if_found(f"numpy {'stable_argsort' if is_stable else 'argsort'} {dtype} int64")


def _if_found(name: str) -> str | None:
    return name if _loop(name).function else None


def _loop(name: str) -> _KnownLoop:
    module, function, *dtypes = name.split()
    if np.__version__.partition(".")[0] != "2" or len(dtypes) > _MOST_DTYPES:
        return _KnownLoop()  # another version may arrange its tables otherwise
    addresses: tuple[int | None, int | None]
    if function in _SORTS:
        table = ctypes.cast(pointer_in(vars(np)["_core"].multiarray._ARRAY_API, None), _POINTERS)
        functions_of = ctypes.PYFUNCTYPE(_POINTERS, ctypes.py_object)(table[_ARRAY_FUNCTIONS])
        addresses = functions_of(np.dtype(dtypes[0]))[_SORTS[function]], None
    else:
        addresses = _ufunc_loop(getattr(sys.modules[module], function), dtypes)
    return _KnownLoop(len(dtypes) - 1, *addresses, tuple(np.dtype(d).itemsize for d in dtypes))


def _ufunc_loop(ufunc: np.ufunc, dtypes: list[str]) -> tuple[int | None, int | None]:
    fields = _Ufunc.from_address(id(ufunc) + object.__basicsize__)
    is_as_declared = [*fields.counts[:3], fields.loops] == [ufunc.nin, 1, len(dtypes), ufunc.ntypes]
    if is_as_declared and fields.functions and not ufunc.signature:
        for k, codes in enumerate(ufunc.types):
            if [np.dtype(code).name for code in codes.replace("->", "")] == dtypes:
                return fields.functions[k], fields.data[k] if fields.data else None
    return None, None


def _find(name: bytes, found: int) -> bool:
    loop = _loop(name.decode())
    ctypes.memmove(found, ctypes.addressof(loop), ctypes.sizeof(loop))
    return True


_FIND = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(_find)
FINDER = ctypes.cast(_FIND, ctypes.c_void_p).value or 0
