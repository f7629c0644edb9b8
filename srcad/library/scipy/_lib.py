"""The private helpers with which SciPy's pure-Python functions check their arguments.

With these, the compiler can follow such functions through their own source. They are not part of
SciPy's interface, so each is registered only if this version has it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad.library.numpy.inspection import inexact
from srcad.library.tools import implements
from srcad.library.tools.interpreter import F


def _stands_for(module: str, name: str) -> Callable[[F], F]:
    helper = getattr(sys.modules.get(f"scipy._lib.{module}"), name, None)
    return implements(*filter(None, [helper]))


@_stands_for("_array_api", "array_namespace")
def array_namespace(*arrays: Any) -> Any:
    return np


@_stands_for("_array_api", "is_numpy")
def is_numpy(xp: Any) -> bool:
    return True


@_stands_for("_array_api", "xp_size")
def size(x: Any) -> Any:
    return np.size(x)


@_stands_for("_array_api", "xp_device")
def device(x: Any) -> Any:
    return None


@_stands_for("_util", "_asarray_validated")
def validated(a: Any, check_finite: bool = True, *, as_inexact: bool = False) -> Any:
    if check_finite and not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    return inexact(a) if as_inexact else np.asarray(a)


@_stands_for("_array_api", "_asarray")
def as_array(
    array: Any,
    dtype: Any = None,
    order: Any = None,
    copy: Any = None,
    *,
    xp: Any = None,
    check_finite: bool = False,
    subok: bool = False,
) -> Any:
    return validated(np.array(array, dtype, copy=copy or None, order=order or "K"), check_finite)


@_stands_for("_array_api", "xp_result_type")
def result_type(*args: Any, force_floating: bool = False, xp: Any) -> Any:
    given = [np.asarray(x) if isinstance(x, (list, tuple)) else x for x in args if x is not None]
    return np.result_type(*given, 1.0) if force_floating else np.result_type(*given)


@_stands_for("_array_api", "xp_promote")
def promote(*args: Any, broadcast: bool = False, force_floating: bool = False, xp: Any) -> Any:
    dtype = result_type(*args, force_floating=force_floating, xp=xp)
    arrays = [None if x is None else np.asarray(x, dtype) for x in args]
    if broadcast:
        shape = np.broadcast_shapes(*[x.shape for x in arrays if x is not None])
        arrays = [None if x is None else np.broadcast_to(x, shape) for x in arrays]
    return arrays[0] if len(arrays) == 1 else tuple(arrays)
