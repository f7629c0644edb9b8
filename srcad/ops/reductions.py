"""Primitives that combine entries along axes."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from srcad.ir import builder, layouts
from srcad.ir.layouts import Layout, LayoutOf
from srcad.ir.nodes import Axis, Op, Value, as_value
from srcad.ir.primitive import Aliasing, ForwardSweep, Fresh, ReverseSweep
from srcad.ir.types import BOOL, INT, Array, numeric
from srcad.ops.control import counted_loop
from srcad.ops.elementwise import apply, cast, scale, where
from srcad.ops.indexing import EVERYTHING, index, store
from srcad.ops.shapes import (
    View,
    broadcast,
    dim,
    has_an_extent_for_each_axis,
    is_tiny,
    is_unrolled,
    reshape,
    shape,
    static_dims,
    transpose,
)
from srcad.ops.spelling import dtype_text, tuple_text

BACKWARDS = slice(None, None, -1)


Reduction = Literal["sum", "prod", "max", "min", "any", "all", "argmax", "argmin"]


@dataclasses.dataclass(frozen=True)
class Reduce(Fresh):
    """Accumulates in the result's dtype. Positions are found along one axis only.

    The extremes pass NaN on, and raise ValueError for an empty axis.
    """

    label = "reduce"
    reads_by_entry = True

    kind: Reduction
    axes: tuple[int, ...]
    keepdims: bool

    @property
    def is_extreme(self) -> bool:
        return self.kind in ("max", "min")

    @property
    def finds_position(self) -> bool:
        return self.kind in ("argmax", "argmin")

    def python(self, op: Op, *args: str) -> str:
        options = []
        if len(self.axes) < op.args[0].ndim or self.finds_position:
            options.append(f"axis={self.axes[0] if len(self.axes) == 1 else tuple_text(self.axes)}")
        if self.keepdims:
            options.append("keepdims=True")
        if self._adds_up_rounding(op):
            wide = dtype_text(np.promote_types(op.result.dtype, np.float64))
            total = f"{args[0]}.sum({', '.join(options)}, dtype={wide})"
            return f"{total}.astype({dtype_text(op.result.dtype)})"
        return f"{args[0]}.{self.kind}({', '.join(options)})"

    def _adds_up_rounding(self, op: Op) -> bool:
        """NumPy sums rows one by one, which a derivative in single precision cannot afford."""
        x = op.args[0]
        is_narrow = x.dtype.kind in "fc" and np.finfo(x.dtype).bits < 64
        over_rows = len(self.axes) < x.ndim and self.axes != (x.ndim - 1,)
        return op.derived and self.kind == "sum" and is_narrow and over_rows and not is_tiny(x)

    def may_raise(self, op: Op) -> bool:
        return self.is_extreme or self.finds_position

    def is_cheap(self, op: Op) -> bool:
        return is_tiny(op.args[0])

    def rounds_reproducibly(self, op: Op) -> bool:
        return self.kind not in ("sum", "prod") or is_unrolled(op.args[0].dims)

    def decides(self, op: Op) -> bool:
        return self.finds_position

    def extent_sources(self, op: Op, axis: int) -> list[Axis | Value]:
        kept = [k for k in range(op.args[0].ndim) if k not in self.axes]
        return [(op.args[0], axis if self.keepdims else kept[axis])]

    def layout(self, op: Op, of: LayoutOf) -> Layout:
        return layouts.c_order_if_all_are(op.result, op.args, of)

    def is_well_typed(self, op: Op) -> bool:
        return all(0 <= axis < op.args[0].ndim for axis in self.axes)

    def discards(self, op: Op) -> bool:
        return self.is_extreme

    def mixes_in_constants(self, op: Op) -> bool:
        return self.is_extreme

    def vjp(self, op: Op, sweep: ReverseSweep) -> None:
        cotangent = sweep.take(op.result)
        if cotangent is None:
            return
        x, spread = op.args[0], _with_axes(op, cotangent)
        if self.kind == "sum":
            term: Value | None = broadcast(spread, shape(x))
        elif self.kind == "prod":
            term = scale(spread, _product_of_others(op), sweep.is_masked(op.result))
        else:
            winners, count = _winners(op)
            term = where(winners, spread / count, 0.0)
        assert term is not None
        sweep.add(x, term)

    def jvp(self, op: Op, sweep: ForwardSweep) -> Sequence[Value]:
        terms: Value | None = sweep.tangent(op.args[0])
        assert terms is not None
        if self.kind == "prod":
            terms = scale(terms, _product_of_others(op), sweep.is_masked(op.args[0]))
        elif self.kind != "sum":
            winners, count = _winners(op)
            terms = where(winners, terms / count, 0.0)
        assert terms is not None
        return [reduce("sum", terms, self.axes, self.keepdims)]


def _with_axes(op: Op, reduced: Value) -> Value:
    """`reduced`, ready to broadcast against the operand."""
    if op.as_a(Reduce).keepdims or not reduced.ndim:
        return reduced
    axes = op.as_a(Reduce).axes
    return index(reduced, [None if k in axes else EVERYTHING for k in range(op.args[0].ndim)])


def _winners(op: Op) -> tuple[Value, Value]:
    """The entries that equal the extreme (NaNs, if that is NaN), and how many share it.

    A recomputed operand may round differently, so the extreme is taken from it again. Where it is
    not recomputed, the two reductions are merged.
    """
    x = op.args[0]
    extreme = builder.repeat(op, [x]).result
    winners = apply("equal", x, _with_axes(op, extreme)) | apply("isnan", x)
    return winners, reduce("sum", cast(winners, x.dtype), op.as_a(Reduce).axes, op.result.ndim > 0)


def _product_of_others(op: Op) -> Value:
    """For each entry, the product of the rest, with no division so that zeros are exact."""
    axes = op.as_a(Reduce).axes
    order = [*(k for k in range(op.args[0].ndim) if k not in axes), *axes]
    moved = transpose(op.args[0], order)
    extents, kept = shape(moved), moved.ndim - len(axes)
    rows = reshape(moved, [*extents[:kept], math.prod(extents[kept:], start=as_value(1))])
    backwards = [*[EVERYTHING] * kept, BACKWARDS]
    after = index(_products_before(index(rows, backwards)), backwards)
    return transpose(reshape(_products_before(rows) * after, extents), np.argsort(order).tolist())


def _products_before(rows: Value) -> Value:
    return cumulative("prod", _shifted(rows, rows.ndim - 1), rows.ndim - 1)


@dataclasses.dataclass(frozen=True)
class Cumulative(Fresh):
    """The running sum or product, in the dtype of its operand."""

    label = "cumulative"
    reads_by_entry = True

    kind: Literal["sum", "prod"]
    axis: int

    def extent_sources(self, op: Op, axis: int) -> list[Axis | Value]:
        return [(op.args[0], axis)]

    def layout(self, op: Op, of: LayoutOf) -> Layout:
        return layouts.c_order_if_all_are(op.result, op.args, of)

    def python(self, op: Op, *args: str) -> str:
        return f"{args[0]}.cum{self.kind}({self.axis}, {args[0]}.dtype)"

    def vjp(self, op: Op, sweep: ReverseSweep) -> None:
        cotangent = sweep.take(op.result)
        if cotangent is None:
            return
        x, axis = op.args[0], self.axis
        backwards = [*[EVERYTHING] * axis, BACKWARDS]
        if self.kind == "sum":
            sweep.add(x, index(cumulative("sum", index(cotangent, backwards), axis), backwards))
            return
        factors = _shifted(index(x, backwards), axis)
        carried = index(_recurrence(factors, index(cotangent, backwards), axis), backwards)
        sweep.add(x, apply("masked_multiply", carried, _shifted(op.result, axis)))

    def jvp(self, op: Op, sweep: ForwardSweep) -> Sequence[Value]:
        tangent, axis = sweep.tangent(op.args[0]), self.axis
        if self.kind == "sum":
            return [cumulative("sum", tangent, axis)]
        return [_recurrence(op.args[0], tangent * _shifted(op.result, axis), axis)]


def _shifted(x: Value, axis: int) -> Value:
    """`x` moved one step along `axis`, with ones coming in."""
    lead = [EVERYTHING] * axis
    shifted = broadcast(x.dtype.type(1), shape(x))
    store(shifted, [*lead, slice(1, None)], index(x, [*lead, slice(None, -1)]))
    return shifted


def _recurrence(factors: Value, terms: Value, axis: int) -> Value:
    """The solution of `y[i] = factors[i] * y[i - 1] + terms[i]` along `axis`."""
    lead = [EVERYTHING] * axis
    solution = broadcast(terms, shape(terms))

    def step(i: Value) -> None:
        carried = apply(
            "masked_multiply", index(solution, [*lead, i - 1]), index(factors, [*lead, i])
        )
        store(solution, [*lead, i], carried, add=True)

    counted_loop(1, dim(terms, axis), step)
    return solution


@dataclasses.dataclass(frozen=True)
class Unbroadcast(View):
    """`unbroadcast(x, *extents)`, of one rank: sums each axis where the extent is 1 at run time.

    The other extents are those of `x` already, so it usually changes nothing, and then the
    result may share memory with `x`.
    """

    label = "unbroadcast"

    def aliasing(self, op: Op) -> Aliasing:
        return Aliasing.VIEW_OR_COPY

    def extent_sources(self, op: Op, axis: int) -> list[Axis | Value]:
        return [op.args[1 + axis]]

    def is_well_typed(self, op: Op) -> bool:
        return has_an_extent_for_each_axis(op)

    def python(self, op: Op, *args: str) -> str:
        return f"unbroadcast({args[0]}, {tuple_text(args[1:])})"

    def transpose(self, op: Op, cotangent: Value, operand: int) -> Value:
        return broadcast(cotangent, shape(op.args[0]))


def reduce(kind: Reduction, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    dtype = x.dtype
    if kind in ("sum", "prod"):
        dtype = np.zeros(0, dtype).sum().dtype
    elif kind not in ("max", "min"):
        dtype = INT.dtype if kind.startswith("arg") else BOOL.dtype
    dims = tuple(1 if k in axes else n for k, n in enumerate(x.dims) if keepdims or k not in axes)
    return builder.emit(
        Reduce(kind, tuple(sorted(axes)), keepdims), [x], [numeric(dtype, dims)]
    ).result


def cumulative(kind: Literal["sum", "prod"], x: Value, axis: int) -> Value:
    return builder.emit(Cumulative(kind, axis), [x], [x.type]).result


def sum_to(x: Value, extents: Sequence[Any], settled: Sequence[bool] = ()) -> Value:
    """Undo a broadcast to the shape of `x`. The `settled` axes are known not to stretch."""
    sizes = [as_value(n) for n in extents]
    dims, extra = static_dims(sizes), x.ndim - len(sizes)
    stretched = [extra + k for k, n in enumerate(dims) if n == 1 and x.dims[extra + k] != 1]
    if stretched:
        x = index(reduce("sum", x, [*range(extra), *stretched], keepdims=True), [0] * extra)
    elif extra:
        x = reduce("sum", x, range(extra))
    settled = settled or [False] * len(sizes)
    if all(known or n is not None for known, n in zip(settled, dims)):
        return x
    return builder.emit(Unbroadcast(), [x, *sizes], [Array(x.dtype, dims)]).result
