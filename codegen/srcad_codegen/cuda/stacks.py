"""Makes one product of stacked matrices from a loop over an outer batch axis."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from srcad_codegen.ir.commands import Routine
from srcad_codegen.ir.dependence import verdict
from srcad_codegen.ir.expressions import INT, ZERO, Affine, Index, Var, View
from srcad_codegen.ir.routines import Gemm
from srcad_codegen.ir.statements import Access, Block, For, Parallel, blocks


@dataclasses.dataclass(eq=False, kw_only=True)
class StackedGemm(Routine):
    """`c = a @ b`, where all three have the same two or more batch axes."""

    has_loops = True

    def access(self, position: int) -> Access:
        return Access.READ if position else Access.WRITE

    def work(self) -> Index:
        c, a, _ = self.views
        return (*a.shape, c.shape[-1])

    def in_cupy(self, operands: Sequence[str]) -> str:
        return f"multiply({', '.join(operands)}, add=False, sum_batches=False)"

    def as_loops(self) -> Block:
        var = Var(INT, "batch")
        parts = tuple(_part(view, var) for view in self.views)
        inner = StackedGemm(operands=parts) if len(parts[0].shape) > 3 else Gemm(operands=parts)
        return [For(var, ZERO, self.views[0].shape[0], inner.as_loops())]


def stack_products(block: Block) -> Block:
    result: Block = []
    for statement in block:
        for inner in blocks(statement):
            inner[:] = stack_products(inner)
        result += (isinstance(statement, For) and _stacked(statement)) or [statement]
    return result


def _stacked(loop: For) -> Block | None:
    match loop.body:
        case [Gemm(accumulates=False, sums_batches=False) | StackedGemm() as product]:
            views = product.views
        case _:
            return None
    varies = any(extent.coefficient(loop.var) for view in views for extent in view.shape)
    if varies or verdict(loop) != Parallel({}):
        return None
    # The count becomes an extent, so it must not be negative.
    if loop.start != ZERO or loop.stop not in views[0].buffer.shape:
        return None
    return [StackedGemm(operands=tuple(_whole(view, loop) for view in views))]


def _whole(part: View, loop: For) -> View:
    step = tuple(position.coefficient(loop.var) for position in part.origin)
    origin = tuple(position.substitute({loop.var: ZERO}) for position in part.origin)
    return View(part.buffer, (loop.stop, *part.shape), origin, (step, *part.steps))


def _part(whole: View, var: Var) -> View:
    origin = whole.locate([Affine.of(var), *[ZERO] * (len(whole.shape) - 1)])
    return View(whole.buffer, whole.shape[1:], origin, whole.steps[1:])
