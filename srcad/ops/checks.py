"""Checks that the running program makes, and markers that only the compiler reads."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from srcad.ir import builder
from srcad.ir.layouts import UNKNOWN, Layout, LayoutOf, following
from srcad.ir.nodes import Axis, Const, Op, Value, as_value
from srcad.ir.primitive import Fresh
from srcad.ir.types import BOOL

NATIVE = ("c", "cuda")


class _Statement(Fresh):
    """It has no result, and no derivative passes through it."""

    def has_effect(self, op: Op) -> bool:
        return True

    def inputs(self, op: Op) -> Sequence[Value]:
        return ()


class Marker(_Statement):
    """Only differentiation reads it."""


@dataclasses.dataclass(frozen=True)
class Require(_Statement):
    """`require(condition)` raises `error(message)` unless the condition holds."""

    label = "require"

    error: type[BaseException]
    message: str


@dataclasses.dataclass(frozen=True)
class TargetIn(Fresh):
    """Whether the program is for one of these targets. No back end sees it."""

    label = "target_in"

    targets: tuple[str, ...]

    def is_cheap(self, op: Op) -> bool:
        return True


@dataclasses.dataclass(frozen=True)
class Distinct(_Statement):
    """`distinct(x, *others)` refuses to go on if `x`, which is written, overlaps any of the others.

    A native back end can skip the Python form wherever the arrays' address ranges are apart.
    """

    label = "distinct"

    def python(self, op: Op, *args: str) -> str:
        return f"check_distinct({', '.join(args)})"


@dataclasses.dataclass(frozen=True)
class AsIfDistinct(Distinct):
    """`as_if_distinct(x, source, *mask)` lets through an overlap that the assignment survives."""

    label = "as_if_distinct"

    in_any_order: bool  # whichever way NumPy copies

    def python(self, op: Op, *args: str) -> str:
        return f"check_as_if_distinct({', '.join(args)}, in_any_order={self.in_any_order})"


@dataclasses.dataclass(frozen=True)
class Detached(_Statement):
    """`detached(copy, base)`: NumPy's `what` gives a view of `base` where this has a copy."""

    label = "detached"

    what: str


@dataclasses.dataclass(frozen=True)
class Checkpoint(Marker):
    """What lies between a pair of these, in one block, is run again in the reverse sweep."""

    label = "checkpoint"

    begins: bool


@dataclasses.dataclass(frozen=True)
class Moving(Marker):
    """`moving(x, flags)`: the other entries of `x` are the same for all inputs near these."""

    label = "moving"


@dataclasses.dataclass(frozen=True)
class Undone(Marker):
    """`undone(x, flags)`: there a slope of 0 meets an infinite one, so that mode must give NaN."""

    label = "undone"

    forwards: bool


@dataclasses.dataclass(frozen=True)
class StopGradient(Fresh):
    """A copy with no derivative."""

    label = "stop_gradient"

    def inputs(self, op: Op) -> Sequence[Value]:
        return ()

    def extent_sources(self, op: Op, axis: int) -> list[Axis | Value]:
        return [(op.args[0], axis)]

    def layout(self, op: Op, of: LayoutOf) -> Layout:
        return following(op.result, op.args, of) if op.result.is_array else UNKNOWN


def require(condition: Any, error: type[BaseException], message: str) -> None:
    holds = as_value(condition)
    if not (isinstance(holds, Const) and holds.value):
        builder.emit(Require(error, message), [holds], [])


def target_in(*targets: str) -> Value:
    return builder.emit(TargetIn(targets), [], [BOOL]).result


def distinct(written: Value, others: Sequence[Value]) -> None:
    if others:
        builder.emit(Distinct(), [written, *others], [])


def as_if_distinct(written: Value, source: Value, *mask: Value, in_any_order: bool) -> None:
    builder.emit(AsIfDistinct(in_any_order), [written, source, *mask], [])


def detached(copy: Value, base: Value, what: str) -> None:
    builder.emit(Detached(what), [copy, base], [])


def checkpoint(begins: bool) -> None:
    builder.emit(Checkpoint(begins), [], [])


def stop_gradient(x: Value) -> Value:
    return builder.emit(StopGradient(), [x], [x.type]).result
