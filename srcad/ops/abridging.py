"""Markers for vectors that have lost the zeros at their end, as NumPy's polynomials do.

Such a zero may have a derivative. `ad/abridged.py` sees to it, and no back end sees these.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence

from srcad.ir import builder
from srcad.ir.nodes import Op, Value
from srcad.ir.primitive import ForwardSweep, Fresh, ReverseSweep
from srcad.ir.types import Array
from srcad.ops.checks import Marker
from srcad.ops.indexing import index
from srcad.ops.shapes import copy, variable


class MarkedCopy(Fresh):
    """A copy of its first operand, unless differentiation makes something else of it."""

    def inputs(self, op: Op) -> Sequence[Value]:
        return op.args[:1]

    def vjp(self, op: Op, sweep: ReverseSweep) -> None:
        if (cotangent := sweep.take(op.result)) is not None:
            sweep.add(op.args[0], cotangent)

    def jvp(self, op: Op, sweep: ForwardSweep) -> Sequence[Value]:
        return [copy(sweep.tangent(op.args[0]))]


@dataclasses.dataclass(frozen=True)
class Abridged(MarkedCopy):
    """`abridged(short, whole)`: `whole` is `short` followed by zeros."""

    label = "abridged"


@dataclasses.dataclass(frozen=True)
class Unabridged(MarkedCopy):
    """`unabridged(x)` is read by code to which zeros at the end make no difference."""

    label = "unabridged"


@dataclasses.dataclass(frozen=True)
class Stationary(Marker):
    """`stationary(x)`: the derivatives of the program are right only if those of `x` are zero."""

    label = "stationary"

    refusal: str
    only_imaginary: bool  # their imaginary parts must be, but for rounding


@dataclasses.dataclass(frozen=True)
class Trimmed(Marker):
    """`trimmed(kept, before, after)`: the vector has lost these zeros at its start and its end."""

    label = "trimmed"


@dataclasses.dataclass(frozen=True)
class MadeReal(Marker):
    """`made_real(kept, z)`: `kept` is `z` without an imaginary part that is all but 0."""

    label = "made_real"


@dataclasses.dataclass(frozen=True)
class RealPart(Marker):
    """`real_part(x)`: `x` would be real even if what it is made from were not."""

    label = "real_part"


@dataclasses.dataclass(frozen=True)
class ImaginaryPart(Marker):
    """`imaginary_part(x)`: the program has taken that of the real `x`, and uses zeros for it."""

    label = "imaginary_part"


@dataclasses.dataclass(frozen=True)
class Summands(MarkedCopy):
    """`summands(x)` has an easier derivative if nothing but its sum is needed."""

    label = "summands"

    place: tuple[Hashable, ...]  # under which the front end is told so


def summands(x: Value, place: tuple[Hashable, ...]) -> Value:
    return builder.emit(Summands(place), [x], [x.type]).result


def abridged(short: Value, whole: Value) -> Value:
    return builder.emit(Abridged(), [short, copy(whole)], [Array(short.dtype, (None,))]).result


def unabridged(x: Value) -> Value:
    return builder.emit(Unabridged(), [x], [x.type]).result


def trimmed(kept: Value, before: Value, after: Value) -> None:
    builder.emit(Trimmed(), [kept, before, after], [])


def made_real(kept: Value, z: Value) -> None:
    builder.emit(MadeReal(), [kept, z], [])


def real_part(x: Value) -> Value:
    """A real `x` as a value of its own, so that its readers can be told from those of `x`."""
    part = index(index(x, [None]), [0], keep_array=True) if x.is_array else variable(x)
    builder.emit(RealPart(), [part], [])
    return part


def imaginary_part(x: Value) -> None:
    builder.emit(ImaginaryPart(), [x], [])


def stationary(x: Value, refusal: str, only_imaginary: bool = False) -> None:
    builder.emit(Stationary(refusal, only_imaginary), [x], [])
