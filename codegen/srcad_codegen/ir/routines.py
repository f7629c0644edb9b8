"""The native routines. Another needs a class here and an entry in `ROUTINE_LIBRARIES`."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Sequence

from srcad_codegen.ir.commands import Routine
from srcad_codegen.ir.expressions import INT, Affine, Apply, Index, Load, Var, View, cell, constant
from srcad_codegen.ir.rewrite import loops_over
from srcad_codegen.ir.statements import Access, Alloc, Block, Store


@dataclasses.dataclass(eq=False, kw_only=True)
class Gemm(Routine):
    """`gemm(c, a, b)` sets `c = a @ b`, for shapes (batch, m, n), (batch, m, k) and (batch, k, n).

    `c` overlaps neither operand. If its batch step is zero, it receives the sum of the products.
    If `masked` is 0 or 1, a zero in that factor wins over an infinity or a NaN; only the CPU can.
    """

    accumulates: bool = False
    masked: int | None = None
    has_loops = True

    @property
    def sums_batches(self) -> bool:
        return not any(self.views[0].steps[0])

    @property
    def library(self) -> str:
        return gemm_library(self.views[0].dtype)

    def access(self, position: int) -> Access:
        if position > 0:
            return Access.READ
        return Access.ADD if self.accumulates else Access.WRITE

    def work(self) -> Index:
        c, a, _ = self.views
        return (*a.shape, c.shape[2])

    def in_c(self, integer: Callable[[Affine], str], strided: Callable[[View], str]) -> str:
        c, a, b = self.views
        fields = [*map(integer, (*c.shape, a.shape[2])), *map(strided, (a, b, c))]
        masks = 0 if self.masked is None else self.masked + 1
        product = f"{{{', '.join(fields)}, {int(self.accumulates)}, {masks}}}"
        return f"sr_{self.library}(cx, &(sr_product){product});"

    def in_cupy(self, operands: Sequence[str]) -> str:
        flags = f"add={self.accumulates}, sum_batches={self.sums_batches}"
        return f"multiply({', '.join(operands)}, {flags})"

    def as_loops(self) -> Block:
        c, a, b = self.views
        variables = [Var(INT, hint) for hint in ("batch", "i", "j", "k")]
        batch, i, j, k = map(Affine.of, variables)
        total = cell(c.dtype, "dot")
        factors = Load(a.buffer, a.locate([batch, i, k])), Load(b.buffer, b.locate([batch, k, j]))
        term = Store(total, (), Apply("multiply", factors, c.dtype), "add")
        dot = loops_over(variables[3:], [a.shape[2]], [term])
        outer, extents = variables[:3], [a.shape[0], *c.shape[1:]]
        if self.sums_batches:
            dot = loops_over(outer[:1], extents[:1], dot)
            outer, extents = outer[1:], extents[1:]
        combine = "add" if self.accumulates else None
        store = Store(c.buffer, c.locate([batch, i, j]), Load(total), combine)
        start = Store(total, (), constant(0, c.dtype))
        return loops_over(outer, extents, [Alloc(total), start, *dot, store])


def gemm_library(dtype: str) -> str:
    return f"gemm_f{dtype.removeprefix('float')}"


@dataclasses.dataclass(eq=False, kw_only=True)
class NumpyKernel(Routine):
    """`kernel(failed, *results, *operands)` runs a kernel of the runtime on matrices.

    It sets the one entry of `failed` to zero if all went well. Only the CPU has it.
    """

    name: str
    option: int | str  # a string is the name of an inner loop
    outputs: int
    part: str  # the library that has it

    @property
    def factorises(self) -> bool:
        return self.part.startswith("lapack")

    @property
    def library(self) -> str:
        return self.part

    def access(self, position: int) -> Access:
        return Access.WRITE if position <= self.outputs else Access.READ

    def work(self) -> Index:
        rows, columns = self.views[-1].shape
        return rows, columns, rows if self.factorises else Affine.of(16)

    def in_c(self, integer: Callable[[Affine], str], strided: Callable[[View], str]) -> str:
        failed, *views = self.views
        planes = []
        for view in views:
            # A buffer with one entry for each turn of a loop may have become a plain variable.
            place = strided(view).replace("{", "{&") if view.buffer.is_cell else strided(view)
            planes.append(f"{{{place}, {', '.join(map(integer, view.shape))}}}")
        parts = 2 if views[-1].dtype == "complex128" else 1
        arguments = f"cx, (sr_plane[]){{{', '.join(planes)}}}, {parts}, {json.dumps(self.option)}"
        status, symbol = f"*(sr_int *)(sr_place){strided(failed)}.data", f"sr_numpy_{self.name}"
        option = "int" if isinstance(self.option, int) else "const char *"
        declaration = f"sr_int {symbol}(sr_context *, const sr_plane *, int, {option})"
        return f"{{ {declaration}; {status} = {symbol}({arguments}); }}"
