"""Gives a result the form that NumPy gives it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from srcad.library.tools import intrinsic
from srcad.library.tools.ir import Value, as_value, ops
from srcad.library.tools.semantics import ufuncs

_MISFIT = "the output array does not have the shape of the result"


@intrinsic()
def exactly_into(out: Any, result: Any) -> Any:
    """What `out=` does outside ufuncs, where the result is not broadcast to it."""
    if out is None:
        return result
    target, value = as_value(out), as_value(result)
    if target.ndim != value.ndim:
        raise ValueError(_MISFIT)
    for ours, theirs in zip(ops.shape(value), ops.shape(target)):
        ops.require(ops.apply("equal", ours, theirs), ValueError, _MISFIT)
    ufuncs.write_into(out, value)
    return out


def laid_out_like(result: Any, a: Any) -> Any:
    """`result`, in Fortran order if `a` is."""
    if type(a) is not np.ndarray or a.ndim < 2 or a.ndim != result.ndim:
        return result
    laid_out = np.empty_like(a, result.dtype, shape=result.shape)
    laid_out[...] = result
    return laid_out


def from_parts(real: Value, imag: Value) -> Value:
    """`real + 1j * imag`, but an infinity or a NaN in `imag` does not reach the real part."""
    turned = ops.where(ops.apply("isnan", imag), as_value(complex(0, math.nan)), 1j * imag)
    for bound in (math.inf, -math.inf):
        turned = ops.where(ops.apply("equal", imag, bound), as_value(complex(0, bound)), turned)
    return real + turned


@intrinsic()
def complex_of(real: Any, imag: Any) -> Value:
    return from_parts(as_value(real), as_value(imag))
