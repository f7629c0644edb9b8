"""Reductions and products."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.core import choose_where, reduce
from srcad.library.tools import implements, method


@method(np.ndarray, "sum")
@implements(np.sum)
def sum_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce("sum", a, axis, keepdims)


@method(np.ndarray, "max")
@implements(np.max)
def max_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce("max", a, axis, keepdims)


@method(np.ndarray)
@implements(np.mean)
def mean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce("sum", a, axis, keepdims) / (a.size if axis is None else a.shape[axis])


@implements(np.where)
def where(condition: Any, x: Any, y: Any) -> Any:
    return choose_where(condition, x, y)
