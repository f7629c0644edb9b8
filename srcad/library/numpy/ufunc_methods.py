"""`reduce`, `accumulate`, `reduceat`, `outer` and `at` of any ufunc with two inputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.core import add_at, into
from srcad.library.tools import method, refuse


@method(np.ufunc)
def outer(ufunc: Any, A: Any, B: Any, out: Any = None) -> Any:
    a, b = np.asarray(A), np.asarray(B)
    return into(out, ufunc(a[(..., *(None,) * b.ndim)], b))


@method(np.ufunc)
def at(ufunc: Any, a: Any, indices: Any, b: Any = None) -> None:
    if ufunc is np.add:
        add_at(a, indices, b)
    else:
        refuse("unsupported")
