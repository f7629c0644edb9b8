"""Turns loaded libraries into Python functions.

Compiled modules carry a copy of this file, so it uses only NumPy and the standard library.
"""

import contextlib
import ctypes
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_BLAS_NAMES = ("scipy_cblas_{}gemm64_", "cblas_{}gemm64_", "cblas_{}gemm")
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def thread_count() -> int:
    """SRCAD_NUM_THREADS, or else the processors that this process may use."""
    setting = os.environ.get("SRCAD_NUM_THREADS", "").strip()
    if setting:
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"SRCAD_NUM_THREADS must be a positive integer, not {setting!r}")
        return min(int(setting), 64)
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with contextlib.suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as file:
        quota, period = map(int, file.read().split())
        count = min(count or 1, -(-quota // period))
    return count or 1


def memory_limit() -> int:
    """The bytes of memory that the machine has, or the container if it has less."""
    limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError), open(path) as file:
            limit = min(limit, int(file.read()))
    return limit


def start_runtime(runtime: ctypes.PyDLL) -> None:
    """Hand the runtime NumPy's C interface and its limits. Raises OSError if they do not fit."""
    if object.__basicsize__ != 16 or np.dtype("l").itemsize != 8:
        raise OSError("native code needs a standard 64-bit CPython on Linux or macOS")
    if not np.__version__.startswith("2."):
        raise OSError(f"native code needs NumPy 2, not {np.__version__}")
    runtime.sr_start.restype = None
    runtime.sr_start(
        ctypes.py_object(_numpy_extension()._ARRAY_API),
        thread_count(),
        ctypes.c_longlong(memory_limit()),
    )


def share_blas(library: ctypes.PyDLL) -> None:
    """Point `library`'s matrix products at NumPy's BLAS: a second one would fight it for cores."""
    numpy_library = ctypes.CDLL(_numpy_extension().__file__)
    for letter, setter in (("s", "sr_use_blas_f32"), ("d", "sr_use_blas_f64")):
        names = [name.format(letter) for name in _BLAS_NAMES]
        name = next((name for name in names if hasattr(numpy_library, name)), None)
        if name and hasattr(library, setter):
            library[setter](numpy_library[name], name.endswith("64_"))


def bind(
    runtime: ctypes.PyDLL,
    library: ctypes.PyDLL,
    callbacks: Sequence[Callable[..., Any]],
    explain: Callable[..., BaseException],
    symbol: str = "srcad_program",
) -> Callable[..., tuple[Any, ...]]:
    """The program in `library`, as a function from its inputs to the tuple of its outputs."""
    runtime.sr_bind.restype = ctypes.py_object
    program = ctypes.byref(ctypes.c_char.in_dll(library, symbol))
    function: Callable[..., tuple[Any, ...]] = runtime.sr_bind(
        program, ctypes.py_object(tuple(callbacks)), ctypes.py_object(explain)
    )
    return function


def _numpy_extension() -> Any:
    return vars(np)["_core"]._multiarray_umath
