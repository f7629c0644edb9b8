"""The callbacks that CuPy can run on the device with NumPy's meaning. Others go by the host."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.ir.nodes import Const, Op, Value
from srcad.ir.types import Array, Scalar

_RAISE_WHEN_SINGULAR = ("cholesky", "inv", "solve")
_LINALG = ("det", "slogdet", "eigh", "eigvalsh", "qr", "svd")
_FFT = ("fft", "ifft", "rfft", "fft2", "ifft2", "fftn", "ifftn", "rfftn")

# Names that are not CuPy's own are defined in `srcad_codegen.cuda.runtime`.
_FUNCTIONS: dict[Any, str] = {
    **{getattr(np.linalg, name): f"checked(cupy.linalg.{name})" for name in _RAISE_WHEN_SINGULAR},
    **{getattr(np.linalg, name): f"cupy.linalg.{name}" for name in _LINALG},
    **{getattr(np.fft, name): f"cupy.fft.{name}" for name in _FFT},
    np.fft.irfft: "irfft",
    np.argsort: "cupy.argsort",
    np.sort: "cupy.sort",
    np.searchsorted: "cupy.searchsorted",
    np.nonzero: "cupy.nonzero",
}


def left_to_cupy(op: Op) -> bool:
    """A long scan is serial as a loop, and CuPy has a parallel one."""
    if op.name != "cumulative":
        return False
    return op.result.dtype.kind != "b" and op.result.dims[op.attrs["axis"]] is None


def twin(op: Op) -> str | None:
    """The text of a function that does what the callback for `op` does, on device arrays."""
    values = [value for value in (*op.args, *op.results) if not isinstance(value, Const)]
    if not all(map(_is_numeric, values)) or not any(arg.is_array for arg in op.args):
        return None
    names = [
        _literal(arg.value) if isinstance(arg, Const) else f"x{position}"
        for position, arg in enumerate(op.args)
    ]
    if op.name == "call":
        callee = op.args[0].value if isinstance(op.args[0], Const) else None
        known = [text for function, text in _FUNCTIONS.items() if function is callee]
        names[0] = known[0] if known and op.attrs["effect"] == "pure" else None
    elif op.name not in ("cumulative", "index"):
        return None
    if None in names:
        return None
    parameters = [f"x{k}" for k, arg in enumerate(op.args) if not isinstance(arg, Const)]
    return f"lambda {', '.join(parameters)}: {op.primitive.python(op, *map(str, names))}"


def _is_numeric(value: Value) -> bool:
    if not isinstance(value.type, Array | Scalar):
        return False
    return value.dtype.char in "?bBhHiIlLqQfdFD"


def _literal(value: Any) -> str | None:
    if type(value) is tuple and None not in map(_literal, value):
        return repr(value)
    return repr(value) if value is None or type(value) in (bool, int, str) else None
