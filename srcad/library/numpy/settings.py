"""NumPy's handling of floating-point errors, which compiled code never reports."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from srcad.library.tools import intrinsic
from srcad.library.tools.interpreter import callbacks, trace


def _as_dict(settings: Any) -> Any:
    """A dict that the interpreter can look into, so that `np.seterr(**settings)` works."""
    entries = {kind: callbacks.text(operator.getitem, [settings, kind]) for kind in np.geterr()}
    return trace.new(dict, entries)


@intrinsic(np.seterr)
def seterr(*args: Any, **kwargs: Any) -> Any:
    return _as_dict(callbacks.call_back(np.seterr, args, kwargs))


@intrinsic(np.geterr)
def geterr() -> Any:
    return _as_dict(callbacks.call_back(np.geterr, [], {}))
