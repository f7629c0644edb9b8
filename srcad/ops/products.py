"""The one contraction, behind `@`, `dot`, `tensordot` and `einsum`."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from srcad.ir import builder, layouts
from srcad.ir.layouts import Layout, LayoutOf
from srcad.ir.nodes import Axis, Op, Value, aligned_axes
from srcad.ir.primitive import ForwardSweep, Fresh, ReverseSweep
from srcad.ir.types import broadcast_dims, numeric
from srcad.ops.elementwise import apply, where
from srcad.ops.indexing import EVERYTHING, index
from srcad.ops.shapes import is_tiny, is_unrolled, transpose


@dataclasses.dataclass(frozen=True)
class Matmul(Fresh):
    """`matmul(a, b)`: `a @ b` for arrays of one dtype, vectors and batches included.

    If `masked` is 0 or 1, a zero in that operand wins over an infinity or NaN in the other. A back
    end can compute the plain product, and then redo the entries that came out as NaN.
    """

    label = "matmul"

    masked: int | None

    def python(self, op: Op, *args: str) -> str:
        if self.masked is None:
            return f"{args[0]} @ {args[1]}"
        return f"masked_matmul({args[0]}, {args[1]}, {self.masked})"

    def may_raise(self, op: Op) -> bool:
        return True

    def is_cheap(self, op: Op) -> bool:
        return all(map(is_tiny, op.args))

    def rounds_reproducibly(self, op: Op) -> bool:
        return is_unrolled(op.args[0].dims[-1:])

    def extent_sources(self, op: Op, axis: int) -> list[Axis | Value]:
        (a, b), from_end = op.args, op.result.ndim - axis
        matrix_axes = [(x, x.ndim - back) for x, back in ((b, 1), (a, 2)) if x.ndim > 1]
        if from_end <= len(matrix_axes):
            return [matrix_axes[from_end - 1]]
        return aligned_axes(op.args, from_end - len(matrix_axes) + 2)

    def layout(self, op: Op, of: LayoutOf) -> Layout:
        return layouts.c_order_if_all_are(op.result, op.args, of)

    def is_well_typed(self, op: Op) -> bool:
        return all(arg.ndim > 0 for arg in op.args)

    def discards(self, op: Op) -> bool:
        return self.masked is not None

    def vjp(self, op: Op, sweep: ReverseSweep) -> None:
        cotangent = sweep.take(op.result)
        if cotangent is None:
            return
        masked = sweep.is_masked(op.result)
        for side, operand in enumerate(op.args):
            if sweep.is_active(operand):
                term = _transposed(op, side, cotangent, masked)
                if side == self.masked:  # what it has discarded stays discarded
                    is_finite = apply("isfinite", term)
                    term = where(apply("not_equal", operand, 0) | is_finite, term, 0.0)
                sweep.add(operand, term)

    def jvp(self, op: Op, sweep: ForwardSweep) -> Sequence[Value]:
        terms = []
        for side, operand in enumerate(op.args):
            if sweep.is_active(operand):
                factors = list(op.args)
                factors[side] = sweep.tangent(operand)
                is_free = self.masked is None and sweep.is_masked(operand)
                masked = side if is_free else self.masked
                terms.append(matmul(factors[0], factors[1], masked))
        return [sum(terms[1:], terms[0])]


def _transposed(op: Op, side: int, cotangent: Value, masked: bool) -> Value:
    """One operand's cotangent, before broadcast batch axes are summed."""
    own, other = op.args[side], op.args[1 - side]
    if other.ndim == 1:  # an outer product
        if own.ndim > 1:
            cotangent = _new_axis(cotangent, -1 - side)
            other = _new_axis(other, -1) if side else other
        return apply("masked_multiply" if masked else "multiply", cotangent, other)
    if own.ndim == 1 and other.ndim > 2:
        cotangent = _new_axis(cotangent, side - 2)
    if own.ndim == 1 and other.ndim == 2:
        factors = (cotangent, other) if side else (other, cotangent)
        return matmul(*factors, 1 - side if masked else None)
    flipped = transpose(other, [*range(other.ndim - 2), other.ndim - 1, other.ndim - 2])
    factors = (flipped, cotangent) if side else (cotangent, flipped)
    product = matmul(*factors, side if masked else None)
    if own.ndim == 1:
        product = index(product, [*[EVERYTHING] * (product.ndim - 2 + side), 0])
    return product


def _new_axis(x: Value, at: int) -> Value:
    return index(x, [*[EVERYTHING] * (x.ndim + 1 + at), None])


def matmul(a: Value, b: Value, masked: int | None = None) -> Value:
    if not a.ndim or not b.ndim:
        raise ValueError("matmul: an input operand does not have enough dimensions")
    columns = b.dims[-1:] if b.ndim > 1 else ()
    dims = (*broadcast_dims(a.dims[:-2], b.dims[:-2]), *a.dims[-2:-1], *columns)
    return builder.emit(Matmul(masked), [a, b], [numeric(a.dtype, dims)]).result
