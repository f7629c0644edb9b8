"""Names the branches and kinks that a run on the tape sits exactly on."""

from __future__ import annotations

import linecache
import sys
import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np

from srcad.tape.standins import LIBRARIES
from srcad.tape.variable import is_active, unwrap

_COMPARISONS = "lt le gt ge eq ne less less_equal greater greater_equal equal not_equal".split()
_STEPS = "floor ceil trunc int".split()


def describe(name: str, operands: Sequence[Any]) -> str | None:
    """What is not smooth about this operation at these operands, and where the user wrote it."""
    if not any(map(is_active, operands)):
        return None
    data = [unwrap(operand) for operand in operands]
    if name in _COMPARISONS and np.any(data[0] == data[1]):
        return f"a branch on a comparison of equal values, {_place()}"
    if name == "bool" and np.any(data[0] == 0):
        return f"a branch on a value that is 0, {_place()}"
    if name in ("maximum", "minimum", "fmax", "fmin") and np.any(data[0] == data[1]):
        return f"a kink, where `{name}` has a tie, {_place()}"
    if name == "extreme" and np.sum(data[0] == data[1]) > np.size(data[1]):
        return f"a kink, where a maximum or minimum is tied, {_place()}"
    if name in ("absolute", "fabs", "sign") and np.any(data[0] == 0):
        return f"a kink, where `{name}` is given 0, {_place()}"
    if name in _STEPS and np.any(data[0] == np.floor(data[0])):
        return f"a step, where `{name}` is given a whole number, {_place()}"
    return None


def _place() -> str:
    for frame, line in traceback.walk_stack(sys._getframe()):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package != "srcad" and package not in LIBRARIES:
            file = frame.f_code.co_filename
            return f"at {file}:{line}: {linecache.getline(file, line).strip()}"
    return "in library code"
