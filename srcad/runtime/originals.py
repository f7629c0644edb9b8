"""NumPy and `math` as they were at first. A patch is meant for the user's calls alone."""

from __future__ import annotations

import math
import types

import numpy as np


def _copy_of(module: types.ModuleType) -> types.ModuleType:
    copy = types.ModuleType(module.__name__)
    vars(copy).update(vars(module))
    return copy


UNPATCHED = {module: _copy_of(module) for module in (np, np.linalg, math)}
vars(UNPATCHED[np])["linalg"] = UNPATCHED[np.linalg]
