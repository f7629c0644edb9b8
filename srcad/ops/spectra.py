"""Markers for eigenvalues and singular values that coincide. `ad/spectra.py` reads them."""

from __future__ import annotations

import dataclasses

from srcad.errors import UnsupportedError
from srcad.ir import builder
from srcad.ir.nodes import Axis, Op, Value
from srcad.ir.primitive import ReverseSweep
from srcad.ops.abridging import MarkedCopy
from srcad.ops.checks import require
from srcad.ops.elementwise import apply
from srcad.ops.ufuncs import anywhere

SECOND_SWEEP = (
    "a second reverse sweep needs the vectors of a repeated value, and the matrix does not "
    "determine them. Use `srcad.hvp` or `srcad.hessian`"
)


class _MarkedValues(MarkedCopy):
    def extent_sources(self, op: Op, axis: int) -> list[Axis | Value]:
        return [(op.args[0], axis)]


@dataclasses.dataclass(frozen=True)
class Tied(_MarkedValues):
    """`tied(values, flags)`: the flagged eigenvalues or singular values have arbitrary vectors.

    A second reverse sweep needs those vectors even where the first found a slope of 0.
    """

    label = "tied"

    order: int = 0  # how many differentiations have passed through it

    def vjp(self, op: Op, sweep: ReverseSweep) -> None:
        if (cotangent := sweep.take(op.result)) is None:
            return
        if self.order > 1:
            is_needed = anywhere(op.args[1] & apply("not_equal", cotangent, 0))
            require(apply("logical_not", is_needed), UnsupportedError, SECOND_SWEEP)
        sweep.add(op.args[0], cotangent)


@dataclasses.dataclass(frozen=True)
class Steep(_MarkedValues):
    """`steep(values, flags)`: the flagged ones have infinite slopes, which a zero cannot cancel."""

    label = "steep"

    refusal: str
    needs_slope: bool = False  # they are vectors, which matter only if some `Sloping` value does


@dataclasses.dataclass(frozen=True)
class Sloping(_MarkedValues):
    """`sloping(values, weights)`: the values of arbitrary vectors have weights that are not 0."""

    label = "sloping"


@dataclasses.dataclass(frozen=True)
class Degenerate(_MarkedValues):
    """`degenerate(values)`: a run has found that some of them coincide."""

    label = "degenerate"


def degenerate(values: Value) -> Value:
    return builder.emit(Degenerate(), [values], [values.type]).result


def steep(values: Value, flags: Value, refusal: str, needs_slope: bool = False) -> Value:
    return builder.emit(Steep(refusal, needs_slope), [values, flags], [values.type]).result


def sloping(values: Value, weights: Value) -> Value:
    return builder.emit(Sloping(), [values, weights], [values.type]).result


def tied(values: Value, flags: Value) -> Value:
    return builder.emit(Tied(), [values, flags], [values.type]).result
