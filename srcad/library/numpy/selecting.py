"""Chooses and reads entries by condition or by index."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.axes import upto
from srcad.library.numpy.core import choose_where, into
from srcad.library.tools import host, implements, is_sequential, method


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if len(choices) == 2:
        return choose_where(condition, choices[0], choices[1])
    if choices:
        raise ValueError("either both or neither of x and y should be given")
    return nonzero(condition)


@implements(np.clip)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    return clip_method(a, min if a_min is None else a_min, max if a_max is None else a_max, out)


@method(np.ndarray, "clip")
def clip_method(a: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    a = a if isinstance(a, np.generic) else np.asarray(a)
    if min is None:
        return into(out, np.positive(a) if max is None else np.minimum(a, max))
    return into(out, np.maximum(a, min) if max is None else np.minimum(np.maximum(a, min), max))


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    mask = np.asarray(a, bool).reshape(-1)
    if not is_sequential():
        return host(np.flatnonzero, (mask,), like=((None,), np.intp))
    positions, count = np.zeros(mask.sum(), np.intp), 0
    for i in range(len(mask)):
        if mask[i]:
            positions[count] = i
            count += 1
    return positions


@method(np.ndarray)
@implements(np.nonzero)
def nonzero(a: Any) -> Any:
    mask = np.asarray(a, bool)
    if not mask.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    if mask.ndim > 1 and not is_sequential():
        return host(np.nonzero, (mask,), like=[((None,), np.intp)] * mask.ndim)
    return unravelled(flatnonzero(mask), mask.shape)


def unravelled(flat: Any, shape: Any) -> Any:
    """`np.unravel_index`, for indices that are known to be valid."""
    indices: tuple[Any, ...] = ()
    for axis in upto(len(shape))[:0:-1]:
        flat, indices = flat // shape[axis], (flat % shape[axis], *indices)
    return (flat, *indices)
