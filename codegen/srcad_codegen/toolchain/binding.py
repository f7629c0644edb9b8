"""Turns loaded libraries into Python functions.

Compiled modules carry a copy of this file, so it uses only NumPy and the standard library.
"""

import contextlib
import ctypes
import os
import struct
import sys
import sysconfig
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
    _check_interpreter()
    _check_layouts(runtime)
    runtime.sr_start.restype = None
    runtime.sr_start(
        ctypes.py_object(_numpy_extension()._ARRAY_API),
        ctypes.c_longlong(_tuple_items_offset()),
        thread_count(),
        ctypes.c_longlong(memory_limit()),
    )


def _check_interpreter() -> None:
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise OSError("native code needs the GIL, and this Python is a free-threaded build")
    if sys.implementation.name != "cpython" or np.dtype("l").itemsize != 8:
        raise OSError("native code needs a 64-bit CPython on Linux or macOS")
    # The numbers of NumPy's C functions and the bits of its flags are fixed for a major version.
    if not np.__version__.startswith("2."):
        raise OSError(f"native code needs NumPy 2, not {np.__version__}")


def _unknown_layout(sample: object) -> OSError:
    versions = f"Python {sys.version.split()[0]} with NumPy {np.__version__}"
    return OSError(
        f"native code does not know the layout of `{type(sample).__name__}` in {versions}"
    )


def _memory_of(sample: object) -> bytes:
    """The object's own bytes, so that looking for a field never reads beyond it."""
    size = type(sample).__basicsize__
    if isinstance(sample, tuple):
        size += len(sample) * tuple.__itemsize__
    return ctypes.string_at(id(sample), size)


def _tuple_items_offset() -> int:
    sample = (object(), object(), object())
    offset = _memory_of(sample).find(struct.pack("3P", *map(id, sample)))
    if offset < 0:
        raise _unknown_layout(sample)
    return offset


def _check_layouts(runtime: ctypes.PyDLL) -> None:
    """Each field that `python_api.h` declares must hold, in a sample, what Python says it does."""

    def read(sample: object, field: str, size: int) -> bytes:
        offset = ctypes.c_longlong.in_dll(runtime, f"sr_offset_{field}").value
        return _memory_of(sample)[offset : offset + size]

    def require(sample: object, field: str, expected: bytes) -> None:
        if read(sample, field, len(expected)) != expected:
            raise _unknown_layout(sample)

    require(0.1, "object_type", struct.pack("P", id(float)))
    require(0.1, "number_real", struct.pack("d", 0.1))
    require((None,) * 5, "tuple_length", struct.pack("q", 5))
    for code in "?bBhHiIlLefdFD":
        scalar = np.dtype(code).type(101)
        require(scalar, "number_real", scalar.tobytes())
        require(scalar.dtype, "dtype_scalar_type", struct.pack("P", id(type(scalar))))
    view = np.empty((4, 6, 5))[::2, 1::2]
    require(view, "array_data", struct.pack("P", view.ctypes.data))
    require(view, "array_rank", struct.pack("i", view.ndim))
    require(view, "array_dtype", struct.pack("P", id(view.dtype)))
    require(view, "array_flags", struct.pack("i", view.flags.num))
    # These two are pointers, which are safe to follow once the fields around them have been found.
    for field, extents in (("array_shape", view.shape), ("array_strides", view.strides)):
        (address,) = struct.unpack("P", read(view, field, 8))
        expected = struct.pack("3q", *extents)
        if not address or ctypes.string_at(address, len(expected)) != expected:
            raise _unknown_layout(view)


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
