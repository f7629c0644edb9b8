"""The loop that `vmap` and the directions of a Jacobian are written as."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Value
from srcad.ir.types import INT
from srcad.ops.control import Loop


@dataclasses.dataclass(frozen=True)
class Members(Loop):
    """A counted loop from 0 that is worth running in lanes. No derivative or back end sees it.

    It promises nothing: `srcad.lanes` proves the turns independent, or leaves a plain loop.
    """

    label = "members"


def for_each_member(count: Any, body: Callable[[Value], None]) -> None:
    with builder.building(Block([Value(INT, "member")], [], [Const(True)])) as block:
        body(block.params[0])
    builder.emit(Members("forward"), [0, count, 1], [INT], [block])
