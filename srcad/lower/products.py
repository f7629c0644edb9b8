"""Lowers matrix products: to loops where an axis is short or missing, and otherwise to gemm."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from srcad import ops
from srcad.ir.nodes import Function, Op, Value
from srcad.ir.types import LARGEST_SPECIALISED_EXTENT
from srcad.lower import arrays
from srcad.lower.arrays import Array, Formula
from srcad.lower.context import Lowering, rule
from srcad.lower.elementwise import masked_multiply
from srcad.lower.numpy_kernels import likely_library
from srcad.lower.reductions import reduced
from srcad.lower.writer import short_axes
from srcad_codegen.ir.commands import Routine
from srcad_codegen.ir.expressions import ONE, ZERO, Expr, Index, Load, View, constant
from srcad_codegen.ir.operations import kind
from srcad_codegen.ir.routines import Gemm, gemm_library
from srcad_codegen.ir.small_products import LONGEST_SMALL_AXIS, SmallProduct
from srcad_codegen.ir.statements import If, Store

_MISMATCH = "matmul: the contracted dimensions differ in size ({} and {})"


def likely_links(function: Function) -> set[str]:
    """A forecast from types alone, so that the libraries can be built in the meantime."""
    every = [op for body in ops.bodies(function.body) for op in body.walk()]
    products = [op for op in every if op.is_a(ops.Matmul) and _is_likely_gemm(op)]
    links = {gemm_library(np.finfo(op.args[0].dtype).dtype.name) for op in products}
    return links | set(filter(None, map(likely_library, every)))


def _is_likely_gemm(op: Op) -> bool:
    a, b = op.args
    extents = (*a.dims[-2:], b.dims[-1])
    sizes = [LONGEST_SMALL_AXIS + 1 if extent is None else extent for extent in extents]
    long = sum(size > LARGEST_SPECIALISED_EXTENT for size in sizes)
    is_large = max(sizes) > LONGEST_SMALL_AXIS and long > (2 if a.dtype.kind == "c" else 1)
    return a.dtype.char in "fdFD" and min(a.ndim, b.ndim) > 1 and 1 not in extents and is_large


@rule(ops.Matmul)
def lower_matmul(lowering: Lowering, op: Op) -> None:
    a, b = map(lowering.array, op.args)
    has_rows, has_columns = len(a.shape) > 1, len(b.shape) > 1
    lowering.require_equal(a.shape[-1], b.shape[-1 - has_columns], _MISMATCH)
    batch = arrays.common_shape(lowering, [a.shape[:-2], b.shape[:-2]])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if has_columns else ()
    extents = lowering.canonical((*rows, a.shape[-1], *columns))
    long = sum(not short_axes([extent]) for extent in extents)
    is_matrix_product = has_rows and has_columns and ONE not in extents
    is_cpu = lowering.target.inlines_small_products
    is_small = is_cpu and all(0 < (n.constant or 0) <= LONGEST_SMALL_AXIS for n in extents)
    if kind(a.dtype) == "c" and long == 3 and is_cpu and not is_small:
        lowering.define(op.result, _by_real_products(lowering, op, a, b, batch))
        return
    a = arrays.stretched(lowering, a, (*batch, *rows, a.shape[-1]))
    b = arrays.stretched(lowering, b, (*batch, a.shape[-1], *columns))
    has_routine = kind(a.dtype) in ("fc" if is_small else "f")
    if not is_matrix_product or long < (1 if is_small else 2) or not has_routine:
        lowering.define(op.result, _as_loops(lowering, op, a, b, len(batch)))
        return
    left, right = (_in_memory(lowering, x, value) for x, value in zip((a, b), op.args))
    target = lowering.new(op.result, (*batch, *rows, *columns))
    masked = op.as_a(ops.Matmul).masked
    if is_small:
        product = functools.partial(SmallProduct, masked=masked)
        _for_each_batch(lowering, product, len(batch), target, left, right)
    elif masked is None or is_cpu:  # its routines can mask
        _gemm(lowering, target, left, right, masked)
    else:
        _gemm(lowering, target, left, right, None)
        _redo_nans(lowering, target, left, right, masked)


def _by_real_products(lowering: Lowering, op: Op, a: Array, b: Array, batch: Index) -> Array:
    """A complex product, as four products of the real and imaginary parts."""
    real, (rows, depth), columns = np.finfo(a.dtype).dtype.name, a.shape[-2:], b.shape[-1]

    def stored(side: int, *steps: str) -> View:
        array, core = ((a, (rows, depth)), (b, (depth, columns)))[side]

        def evaluate(index: Index) -> Expr:
            entry = arrays.read(lowering, array, index)
            for step in steps:
                entry = lowering.apply(step, entry, dtype=real)
            return entry

        part = _in_memory(lowering, Formula(real, array.shape, evaluate, [array]), op.args[side])
        return lowering.memory(arrays.stretched(lowering, part, (*batch, *core)))

    a_real, a_imag, a_negated = stored(0, "real"), stored(0, "imag"), stored(0, "imag", "negative")
    b_real, b_imag = stored(1, "real"), stored(1, "imag")
    parts = [lowering.allocate(real, (*batch, rows, columns)) for _ in range(2)]
    masked = op.as_a(ops.Matmul).masked
    _gemm(lowering, parts[0], a_real, b_real, masked)
    _gemm(lowering, parts[0], a_negated, b_imag, masked, accumulates=True)
    _gemm(lowering, parts[1], a_real, b_imag, masked)
    _gemm(lowering, parts[1], a_imag, b_real, masked, accumulates=True)

    def entry(index: Index) -> Expr:
        both = [arrays.read(lowering, part, index) for part in parts]
        return lowering.apply("complex", *both, dtype=a.dtype)

    return Formula(a.dtype, parts[0].shape, entry, parts)


def _in_memory(lowering: Lowering, array: Array, value: Value) -> View:
    """A transposed formula is stored the way round in which it reads its sources."""
    is_transposed = value.op is not None and value.op.is_a(ops.Transpose)
    rank = len(array.shape)
    order = [*range(rank - 2), rank - 1, rank - 2] if is_transposed else range(rank)
    stored = lowering.memory(arrays.permuted(lowering, array, order))
    return lowering.memory(arrays.permuted(lowering, stored, order))


def _term(lowering: Lowering, factors: list[Expr], masked: int | None) -> Expr:
    if masked is None:
        return lowering.apply("multiply", *factors)
    return masked_multiply(lowering, factors[masked], factors[1 - masked])


def _as_loops(lowering: Lowering, op: Op, a: Array, b: Array, batches: int) -> Array:
    """A sum of products, with the contracted axis placed so that the matrix is read in order."""
    has_rows, has_columns = len(a.shape) - batches > 1, len(b.shape) - batches > 1
    names = ("m" if has_rows else "") + ("n" if has_columns else "")
    sizes = {"m": a.shape[batches], "k": a.shape[-1], "n": b.shape[-1]}
    long = [name for name in names if not short_axes([sizes[name]])]
    layout = names + "k"
    if long:
        matrix, contracted = (b, batches) if long[-1] == "n" else (a, batches + 1)
        if arrays.memory_order(matrix)[-1] != contracted:
            layout = "k" + names

    def evaluate(index: Index) -> Expr:
        at = dict(zip(layout, index[batches:]))
        factors = [
            arrays.read(lowering, array, (*index[:batches], *(at[n] for n in own if n in at)))
            for array, own in ((a, "mk"), (b, "kn"))
        ]
        return _term(lowering, factors, op.as_a(ops.Matmul).masked)

    shape = (*a.shape[:batches], *(sizes[name] for name in layout))
    terms = Formula(a.dtype, shape, evaluate, [a, b], own_cost=1)
    return reduced(lowering, terms, [batches + layout.index("k")], "add", a.dtype, wide=not names)


def _gemm(
    lowering: Lowering, c: View, a: View, b: View, masked: int | None, accumulates: bool = False
) -> None:
    """The runtime takes one batch axis, so any others become loops."""
    rank = len(c.shape)
    looped = max(rank - 3, 0)
    if rank > 2 and lowering.target.loops_over_batches and any(b.steps[-3]):
        looped += 1  # against one matrix, though, the whole batch is best done as one product
    product = functools.partial(Gemm, masked=masked, accumulates=accumulates)
    _for_each_batch(lowering, product, looped, c, a, b)


def _for_each_batch(
    lowering: Lowering, routine: Callable[..., Routine], looped: int, c: View, a: View, b: View
) -> None:
    """Loops over the first `looped` axes, and gives the routine a batch axis in any case."""
    rank = len(c.shape)

    def multiply(outer: Index) -> None:
        axes = [looped if rank - looped > 2 else None, rank - 2, rank - 1]
        origin = (*outer, *[ZERO] * (rank - len(outer)))
        steps = [arrays.along(axis, rank) for axis in axes]
        operands = [
            arrays.window(v, (ONE, *v.shape[looped:])[-3:], origin, steps) for v in (c, a, b)
        ]
        lowering.emit(routine(operands=tuple(operands)))

    lowering.nest(c.shape[:looped], multiply)


def _redo_nans(lowering: Lowering, c: View, a: View, b: View, masked: int) -> None:
    """A zero in the masked operand wins over an infinity or a NaN, which cuBLAS does not know."""

    def redo(index: Index) -> None:
        *batch, row, column = index
        total = lowering.new_cell(constant(0, c.dtype), "total")

        def add(k: Index) -> None:
            left = arrays.read(lowering, a, (*batch, row, *k))
            right = arrays.read(lowering, b, (*batch, *k, column))
            lowering.emit(Store(total, (), _term(lowering, [left, right], masked), "add"))

        lowering.nest(a.shape[-1:], add)
        arrays.write(lowering, c, index, lowering.let(Load(total)))

    row_sums = reduced(lowering, c, [len(c.shape) - 1], "add", c.dtype, wide=False)

    def inspect(row: Index) -> None:
        has_nan = lowering.test("isnan", arrays.read(lowering, row_sums, row))
        with lowering.nested() as body:
            lowering.nest(c.shape[-1:], lambda column: redo((*row, *column)))
        lowering.emit(If(has_nan, body))

    lowering.nest(c.shape[:-1], inspect)
