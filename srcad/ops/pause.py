"""Where a program hands results to its caller, and later goes on with what the caller gives."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from srcad.ir.nodes import Op, Value
from srcad.ir.primitive import Fresh


@dataclasses.dataclass(frozen=True, eq=False)
class Pause(Fresh):
    """`pause(*results)`. The program is cut in two here, so no back end sees it."""

    label = "pause"

    plan: Any  # the recipe of what the caller gets, whose slots are the operands

    def has_effect(self, op: Op) -> bool:
        return True

    def inputs(self, op: Op) -> Sequence[Value]:
        return ()
