"""`np.i0`. NumPy's own source takes an absolute value, which hides the curvature at 0."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.inspection import inexact
from srcad.library.tools import implements

_FAR = 20.0  # from here on, the asymptotic series is good to a rounding


@implements(np.i0)
def i0(x: Any) -> Any:
    if np.iscomplexobj(x):
        raise TypeError("i0 not supported for complex values")
    x = inexact(x)
    is_near = np.abs(x) < _FAR
    square, size = 0.25 * np.where(is_near, x, 0) ** 2, np.where(is_near, _FAR, np.abs(x))
    near, far = np.ones_like(x), np.ones_like(x)
    for k in range(36, 0, -1):
        near = 1 + near * square / (k * k)
        far = 1 + far * ((2 * k - 1) ** 2 / (8 * k)) / size
    return np.where(is_near, near, np.exp(size) * (far / np.sqrt(2 * np.pi * size)))
