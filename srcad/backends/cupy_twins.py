"""The callbacks that CuPy can run on the device with NumPy's meaning. Others go by the host."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from srcad import ops
from srcad.ir.nodes import Const, Op, Value
from srcad.ir.primitive import Effect
from srcad.ir.types import Array, Scalar

F = TypeVar("F")
_RAISE_WHEN_SINGULAR = ("cholesky", "inv", "solve")
_LINALG = ("det", "slogdet", "eigh", "eigvalsh", "pinv", "qr", "svd")

# Names that are not CuPy's own are defined in `srcad_codegen.cuda.runtime`.
_FUNCTIONS: dict[Any, str] = {
    **{getattr(np.linalg, name): f"checked(cupy.linalg.{name})" for name in _RAISE_WHEN_SINGULAR},
    **{getattr(np.linalg, name): f"cupy.linalg.{name}" for name in _LINALG},
    **{getattr(np.fft, name): f"cupy.fft.{name}" for name in ("fft", "ifft", "rfft")},
    np.fft.irfft: "irfft",
    np.argsort: "argsort",
    np.searchsorted: "cupy.searchsorted",
    np.nonzero: "cupy.nonzero",
}

# Element-wise functions of floats. Kernels have the real forms of those in the first list.
_UFUNCS = "log log1p sqrt power sin cos tan sinh cosh tanh nextafter logaddexp2"
_SPECIAL = """beta betainc betaln digamma erfcinv erfcx erfinv exp1 expi gamma gammainc gammaincc
    gammaln i0 i0e i1 i1e j0 j1 k0 k1 log_ndtr ndtr ndtri y0 y1"""
_ELEMENTWISE = {name: f"cupy.{name}" for name in _UFUNCS.split()}
_ELEMENTWISE |= {name: f"special({name!r})" for name in _SPECIAL.split()}
_ELEMENTWISE["psi"] = _ELEMENTWISE["digamma"]


def cupy_twin(text: str) -> Callable[[F], F]:
    """Declare that the function spelt `text` does a callback's work on the device."""

    def declare(callback: F) -> F:
        _FUNCTIONS[callback] = text
        return callback

    return declare


def left_to_cupy(op: Op) -> bool:
    """A long scan is serial as a loop, and CuPy has a parallel one."""
    if not op.is_a(ops.Cumulative):
        return op.is_a(ops.Positions)
    return op.result.dtype.kind != "b" and op.result.dims[op.as_a(ops.Cumulative).axis] is None


def twin(op: Op) -> str | None:
    """The text of a function that does what the callback for `op` does, on device arrays."""
    values = [value for value in (*op.args, *op.results) if not isinstance(value, Const)]
    if not all(map(_is_numeric, values)) or not any(arg.is_array for arg in op.args):
        return None
    names = [
        _literal(arg.value) if isinstance(arg, Const) else f"x{position}"
        for position, arg in enumerate(op.args)
    ]
    if op.is_a(ops.Callback):
        callee = ops.callee(op)
        known = [text for function, text in _FUNCTIONS.items() if function is callee]
        names[0] = known[0] if known and op.effect is Effect.PURE else None
    operands = [name for name in names if name is not None]
    if len(operands) < len(names):
        return None
    if op.is_a(ops.Elementwise):
        if op.name not in _ELEMENTWISE or op.result.dtype.kind not in "fc":
            return None
        text = f"{_ELEMENTWISE[op.name]}({', '.join(operands)})"
    elif op.is_a(ops.Positions):
        text = f"cupy.stack(cupy.nonzero({operands[0]}))"
    elif op.is_a(ops.Callback, ops.Cumulative, ops.Index):
        text = op.primitive.python(op, *operands)
    else:
        return None
    parameters = [f"x{k}" for k, arg in enumerate(op.args) if not isinstance(arg, Const)]
    return f"lambda {', '.join(parameters)}: {text}"


def _is_numeric(value: Value) -> bool:
    return isinstance(value.type, Array | Scalar) and value.dtype.char in "?bBhHiIlLqQfdFD"


def _literal(value: Any) -> str | None:
    if isinstance(value, np.number | np.bool_):
        text = _literal(value.item())
        return None if text is None else f"np.{value.dtype.name}({text})"
    is_plain = value is None or type(value) in (bool, int, str)
    return repr(value) if is_plain or (type(value) is float and math.isfinite(value)) else None
