"""What an operator means in a kernel, where every number has a machine's type."""

from __future__ import annotations

import re
from typing import Any

import numba
import numpy as np
from numba.core.registry import cpu_target
from numba.np.numpy_support import as_dtype, from_dtype

from srcad.library.tools.interpreter import unwinding
from srcad.library.tools.ir import COMPLEX, FLOAT, INT, Const, Value, as_value, builder, ops
from srcad.library.tools.semantics import operators, ufuncs
from srcad.library.tools.values import plain

_WIDE = (FLOAT.dtype, INT.dtype, COMPLEX.dtype)
_DIVISIONS = ("divide", "floor_divide", "remainder")


def typing_context() -> Any:
    cpu_target.target_context.refresh()  # which loads Numba's table of types
    return cpu_target.typing_context


def numba_type(value: Value, layout: str = "C") -> Any:
    entry = from_dtype(value.dtype)
    return numba.types.Array(entry, value.ndim, layout) if value.is_array else entry


def binary(checks_divisors: bool, name: str, left: Any, right: Any) -> Any:
    """The result, or NotImplemented where it is Python's and NumPy's."""
    if name == "matmul" or _is_literal(name, left, right):
        return NotImplemented
    a, b = as_value(left), as_value(right)
    are_wide, are_single = a.dtype in _WIDE and b.dtype in _WIDE, not (a.ndim or b.ndim)
    may_wrap = name in ("multiply", "left_shift") and a.dtype == b.dtype == INT.dtype
    if are_wide and not (are_single and (may_wrap or name in (*_DIVISIONS, "power"))):
        return NotImplemented
    if are_single and checks_divisors and name in _DIVISIONS:
        unwinding.require(ops.apply("not_equal", b, 0), ZeroDivisionError, "division by zero")
    if not are_wide and not ufuncs.compares(name):
        dtype = _result_dtype(name, a, b)
        if dtype is None:
            return NotImplemented
        a, b = ops.cast(a, dtype), ops.cast(b, dtype)
    a, b = ops.cast(a, a.dtype), b if are_wide else ops.cast(b, b.dtype)
    if name == "power" and a.dtype.kind == b.dtype.kind == "i":
        return plain(_whole_power(a, b))
    return plain(ufuncs.arithmetic(name, [a, b]))


def _is_literal(name: str, left: Any, right: Any) -> bool:
    """Whether Python works it out before Numba sees it, as it does `10**-3`."""
    if type(left) not in (int, float) or type(right) not in (int, float):
        return False
    if name == "power" and right < 0 and (span := builder.cursor.position):
        return not re.search(r"(?<![\w.])[A-Za-z_]", span.text[span.start : span.end])
    return not (name in _DIVISIONS and right == 0)


def _result_dtype(name: str, a: Value, b: Value) -> np.dtype[Any] | None:
    types = numba_type(a), numba_type(b)
    signature = typing_context().resolve_function_type(operators.FUNCTIONS[name], types, {})
    if signature is None:
        return None
    result = signature.return_type
    dtype: np.dtype[Any] = as_dtype(getattr(result, "dtype", result))
    return dtype


def _whole_power(base: Value, exponent: Value) -> Value:
    """A negative exponent gives a fraction, which is cut to an integer."""
    if isinstance(exponent, Const) and exponent.value >= 0:
        return ufuncs.arithmetic("power", [base, exponent])
    power = ufuncs.arithmetic("power", [base, ops.apply("absolute", exponent)])
    is_fraction = (exponent < 0) & ops.apply("not_equal", ops.apply("absolute", base), 1)
    return ops.where(is_fraction, 0, power)
