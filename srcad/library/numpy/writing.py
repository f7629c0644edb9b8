"""Functions that write into an array that they are given."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.core import is_known
from srcad.library.tools import implements, method, operand


@method(np.ndarray)
def fill(a: Any, value: Any) -> None:
    if np.ndim(value):
        raise ValueError("setting an array element with a sequence.")
    a[...] = value


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    src = operand(src)
    is_python_number = not isinstance(src, (np.ndarray, np.generic))
    if not np.can_cast(np.result_type(src, dst) if is_python_number else src, dst.dtype, casting):
        raise TypeError("cannot cast the source to the destination's dtype by this casting rule")
    dst[...] = src if is_known(where, True) else np.where(where, dst.dtype.type(src), dst)
