"""Finds, in the NumPy that is loaded, the code that the kernels of the runtime call."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from srcad_codegen.toolchain import inner_loops

# Only builds with 64-bit integers say so in their names.
_SPELLINGS = ("scipy_{}_64_", "{}_64_")
_LAPACK = """dgetrf zgetrf dgetrs zgetrs dpotrf zpotrf dsyevd zheevd dtrsm ztrsm dtrsv ztrsv
    dgemm zgemm dgesdd zgesdd dgeqrf zgeqrf dorgqr zungqr dgeev zgeev dgbsv zgbsv dgtsv zgtsv
    dpbtrf zpbtrf"""
_THREADS = "openblas_{}_num_threads64_"
_FOURIER = {"fft": "DdD", "ifft": "DdD", "rfft_n_even": "ddD", "rfft_n_odd": "ddD", "irfft": "Ddd"}
FOURIER_LOOPS = tuple(_FOURIER)
_CAPSULE = b"numpy_1.24_ufunc_call_info"  # the name changes if the layout does


class _Loop(ctypes.Structure):
    _fields_ = (
        ("run", ctypes.c_void_p),
        ("context", ctypes.c_void_p),
        ("auxiliary", ctypes.c_void_p),
        ("needs_python", ctypes.c_bool),
    )


def _addresses(names: list[str]) -> list[int]:
    """Of all these functions of NumPy's linear algebra, or of none."""
    try:
        library = ctypes.CDLL(vars(np.linalg)["_umath_linalg"].__file__)
        return [ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in names]
    except (AttributeError, KeyError, OSError):
        return []


@functools.cache
def lapack() -> list[int]:
    found = (_addresses([form.format(name) for name in _LAPACK.split()]) for form in _SPELLINGS)
    return next(filter(None, found), [])


def _blas_threads() -> list[int]:
    names = [_THREADS.format(verb) for verb in ("get", "set")]
    return _addresses([f"scipy_{name}" for name in names]) or _addresses(names)


@functools.cache
def fourier_loops() -> dict[int, Any]:
    """The address of each loop, and the capsule that keeps it alive. Empty if one is missing."""
    loops = {}
    try:
        for name, codes in _FOURIER.items():
            ufunc = getattr(vars(np.fft)["_pocketfft_umath"], name)
            _, capsule = ufunc._resolve_dtypes_and_context(tuple(map(np.dtype, codes)))
            ufunc._get_strided_loop(capsule)
            address = inner_loops.pointer_in(capsule, _CAPSULE)
            if _Loop.from_address(address).needs_python or ufunc.signature.count("()") != 1:
                return {}
            loops[address] = capsule
    except (AttributeError, KeyError, TypeError, ValueError):
        return {}
    return loops


def share(library: ctypes.PyDLL) -> None:
    """Fills in those of the tables that this library of routines has."""
    tables: dict[str, Callable[[], Iterable[Any]]] = {
        "sr_lapack": lapack,
        "sr_blas_threads": _blas_threads,
        "sr_fourier_loops": fourier_loops,
        "sr_find_loop": lambda: [inner_loops.FINDER],
    }
    for name, find in tables.items():
        if hasattr(library, name):
            addresses = list(find())
            # Of a table that several libraries have, all may use the one that was loaded first.
            for holder in (library, ctypes.PyDLL(None)):
                if hasattr(holder, name):
                    (ctypes.c_void_p * len(addresses)).in_dll(holder, name)[:] = addresses
