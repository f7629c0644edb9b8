"""Lowers the operations that combine entries along axes."""

from __future__ import annotations

from collections.abc import Sequence

from srcad import ops
from srcad.ir.nodes import Op
from srcad.lower import arrays
from srcad.lower.arrays import Array, Formula
from srcad.lower.context import Lowering, rule
from srcad.lower.writer import short_axes
from srcad_codegen.ir.expressions import (
    INT,
    ONE,
    ZERO,
    Affine,
    Expr,
    Index,
    Load,
    View,
    is_zero,
)
from srcad_codegen.ir.operations import identity, neutral
from srcad_codegen.ir.statements import Store

_COMBINES = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
_COMBINES |= {"any": "logical_or", "all": "logical_and"}
_WIDER = {"float32": "float64", "complex64": "complex128"}
_LOOP_COST = 1000  # so that a formula with a loop in it is stored where it is defined


def reduced(
    lowering: Lowering,
    array: Array,
    axes: Sequence[int],
    combine: str,
    dtype: str,
    wide: bool = True,
) -> Array:
    """`array` combined along `axes`. With `wide`, long single-precision sums run in double."""
    shape = lowering.canonical(array.shape)
    order = arrays.memory_order(array)
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    short = {axes[k] for k in short_axes([shape[axis] for axis in axes])}
    loops = [axis for axis in order if axis in axes and axis not in short]
    running = _WIDER.get(dtype, dtype) if wide and loops and combine == "add" else dtype

    # The reduced axes that run faster than every long kept one accumulate in a scalar.
    long_kept = [axis for axis in kept if not short_axes([shape[axis]])]
    last_kept = max(map(order.index, long_kept), default=-1)
    outer = [axis for axis in loops if order.index(axis) < last_kept]
    inner = [axis for axis in order if axis in axes and axis not in outer]

    def total(at: dict[int, Affine]) -> Expr:
        accumulator = lowering.new_cell(identity(combine, running), "total")

        def add(index: Index) -> None:
            where = at | dict(zip(inner, index))
            entry = arrays.read(lowering, array, tuple(where[axis] for axis in range(len(shape))))
            if entry.dtype == dtype == "float32" != running:
                entry = lowering.apply("widen", entry, dtype=running)
            lowering.emit(Store(accumulator, (), lowering.cast(entry, running), combine))

        lowering.nest([shape[axis] for axis in inner], add)
        return lowering.let(Load(accumulator))

    kept_shape = tuple(shape[axis] for axis in kept)
    if not outer:
        cost = _LOOP_COST if loops else 8 * len(axes) + getattr(array, "cost", 0) * 4

        def evaluate(index: Index) -> Expr:
            return lowering.cast(total(dict(zip(kept, index))), dtype)

        return Formula(dtype, kept_shape, evaluate, [array], cost)

    totals = lowering.allocate(running, kept_shape, "totals")
    arrays.assign(lowering, totals, arrays.filled(identity(combine, running), kept_shape))
    visited = [axis for axis in order if axis not in inner]

    def visit(index: Index) -> None:
        at = dict(zip(visited, index))
        arrays.write(lowering, totals, tuple(at[axis] for axis in kept), total(at), combine)

    lowering.nest([shape[axis] for axis in visited], visit)
    return _converted(lowering, totals, dtype)


def _converted(lowering: Lowering, view: View, dtype: str) -> Array:
    def evaluate(index: Index) -> Expr:
        return lowering.cast(arrays.read(lowering, view, index), dtype)

    return Formula(dtype, view.shape, evaluate, [view])


def _extreme_position(lowering: Lowering, array: Array, axis: int, combine: str) -> Array:
    """Where the extreme first occurs along an axis. That is a NaN, if there is one."""
    extremes = lowering.copy(reduced(lowering, array, [axis], combine, array.dtype))

    def candidate(index: Index) -> Expr:
        entry = arrays.read(lowering, array, index)
        extreme = arrays.read(lowering, extremes, index[:axis] + index[axis + 1 :])
        is_extreme = lowering.test("equal", entry, extreme)
        wins = lowering.test("logical_or", is_extreme, lowering.test("isnan", entry))
        return lowering.apply("where", wins, index[axis], array.shape[axis] - 1)

    candidates = Formula(INT, array.shape, candidate, [array, extremes], own_cost=4)
    return reduced(lowering, candidates, [axis], "minimum", INT)


@rule(ops.Reduce)
def lower_reduce(lowering: Lowering, op: Op) -> None:
    reduction = op.as_a(ops.Reduce)
    kind, axes = reduction.kind, reduction.axes
    is_extreme = reduction.is_extreme or reduction.finds_position
    if is_extreme and op.args[0].dtype.kind == "c":
        lowering.delegate(op)
        return
    array = lowering.array(op.args[0])
    if is_extreme:
        message = f"zero-size array to reduction operation {kind} which has no identity"
        lowering.require([array.shape[axis] - 1 for axis in axes], ValueError, message)
    if reduction.finds_position:
        # In memory, because a formula need not round alike in two loops.
        extreme = _COMBINES[kind.removeprefix("arg")]
        result = _extreme_position(lowering, lowering.memory(array), axes[0], extreme)
    else:
        result = reduced(lowering, array, axes, _COMBINES[kind], op.result.dtype.name)
    if reduction.keepdims:
        own = iter(range(len(result.shape)))
        layout = [None if axis in axes else next(own) for axis in range(len(array.shape))]
        shape = tuple(ONE if axis is None else result.shape[axis] for axis in layout)
        result = arrays.arranged(lowering, result, layout, shape)
    lowering.define(op.result, result)


@rule(ops.Cumulative)
def lower_cumulative(lowering: Lowering, op: Op) -> None:
    array, axis = lowering.array(op.args[0]), op.as_a(ops.Cumulative).axis
    combine, shape = _COMBINES[op.as_a(ops.Cumulative).kind], array.shape
    target = lowering.new(op.result, shape)
    start = neutral(combine, array.dtype)

    def scan(before: Index) -> None:
        running = lowering.allocate(array.dtype, shape[axis + 1 :], "running")
        arrays.assign(lowering, running, arrays.filled(start, running.shape))
        with lowering.loop(ZERO, shape[axis]) as loop:

            def step(after: Index) -> None:
                index = (*before, Affine.of(loop.var), *after)
                arrays.write(lowering, running, after, arrays.read(lowering, array, index), combine)
                arrays.write(lowering, target, index, arrays.read(lowering, running, after))

            lowering.nest(running.shape, step)

    lowering.nest(shape[:axis], scan)


@rule(ops.Unbroadcast)
def lower_unbroadcast(lowering: Lowering, op: Op) -> None:
    array, wanted = lowering.array(op.args[0]), lowering.shape(op.args[1:])
    pairs = list(zip(array.shape, wanted))
    doubtful = [
        axis
        for axis, (own, n) in enumerate(pairs)
        if not lowering.guess("broadcast", own - n, True)
    ]
    if not doubtful:
        lowering.values[op.result] = array
        return
    totals = lowering.allocate(_WIDER.get(array.dtype, array.dtype), wanted, "totals")
    arrays.assign(lowering, totals, arrays.filled(identity("add", totals.dtype), wanted))

    def add(index: Index) -> None:
        at = [
            lowering.integer("where", is_zero(wanted[axis] - 1), ZERO, position)
            if axis in doubtful
            else position
            for axis, position in enumerate(index)
        ]
        arrays.write(lowering, totals, tuple(at), arrays.read(lowering, array, index), "add")

    lowering.nest(array.shape, add)
    arrays.assign(lowering, lowering.new(op.result, wanted), totals)
