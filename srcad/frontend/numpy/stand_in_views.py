"""Writes through views that the IR has as copies: `real`, `imag` and diagonals.

The write goes to a fresh copy, which is then put back into the base. The first copy is out of date
from then on, and `ops.detached` refuses a later read of it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from srcad import ops
from srcad.frontend.model.trace import trace
from srcad.ir import builder
from srcad.ir.nodes import Op, Value


@dataclasses.dataclass(frozen=True)
class Shown:
    base: Value
    what: str
    read: Callable[[], Value]
    write: Callable[[Value], None]


def declare(copy: Value, shown: Shown) -> Value:
    ops.detached(copy, shown.base, shown.what)
    trace.shown[copy] = shown
    return copy


def read_only(array: Value, base: Value) -> Value:
    """Make a write to this array object, or to a view of it, raise as in NumPy."""

    def write(entries: Value) -> None:
        raise ValueError("assignment destination is read-only")

    trace.shown[array] = Shown(base, "a read-only array", lambda: array, write)
    return array


def writing(target: Value, write: Callable[[Value], None]) -> None:
    """Call `write` on `target`, or on what stands for it."""
    views: list[Op] = []
    root = target
    while root not in trace.shown and root.op and root.op.is_a(ops.Index, ops.Transpose):
        views.append(root.op)
        root = root.op.args[0]
    if root not in trace.shown:
        write(target)
        return
    shown = trace.shown[root]
    view = entries = ops.copy(shown.read())
    for op in reversed(views):
        view = builder.emit(op.primitive, [view, *op.args[1:]], [op.result.type]).result
    write(view)
    shown.write(entries)
