"""Which innermost loops run on vectors, and how their values and accesses spread over the lanes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from srcad_codegen.ir.dependence import Summary
from srcad_codegen.ir.expressions import BOOL, Apply, Buffer, Expr, Load, Var, leaves
from srcad_codegen.ir.statements import For, If, Let, Store, walk

NARROW_DTYPES = {BOOL, "int32", "float32", "complex64"}
LANE_DTYPES = {*NARROW_DTYPES, "int64", "float64", "complex128"}


@dataclasses.dataclass(frozen=True)
class Spread:
    varying: set[Var | Buffer]  # the variables and cells that differ from lane to lane
    is_narrow: bool  # no value has more than four bytes, so a vector has twice the lanes

    def varies(self, expr: Expr) -> bool:
        return any((x.buffer if isinstance(x, Load) else x) in self.varying for x in leaves(expr))


def spread_of(loop: For, body: Summary) -> Spread | None:
    """None for a loop that takes its turns one by one."""
    if not loop.parallel or body.loops or body.fails or body.routines:
        return None
    own = [name for name in body.defined if isinstance(name, Buffer)]
    if not all(buffer.is_cell for buffer in (*own, *loop.parallel.reductions)):
        return None
    spread = Spread({loop.var, *own, *loop.parallel.reductions}, is_narrow=False)
    dtypes: set[str] = set()
    for statement in walk(loop.body):
        match statement:
            case Let(var, value) if spread.varies(value):
                spread.varying.add(var)
                dtypes.update(_dtypes(value, spread, loop.var))
            case Store(buffer, index, value):
                dtypes.update(_dtypes(Load(buffer, index), spread, loop.var))
                dtypes.update(_dtypes(value, spread, loop.var))
            case If(condition) if spread.varies(condition):
                return None
    # Masks alone are best left to the compiler, which keeps them in bytes.
    if not dtypes <= LANE_DTYPES or dtypes <= {BOOL}:
        return None
    return Spread(spread.varying, dtypes <= NARROW_DTYPES)


def _dtypes(expr: Expr, spread: Spread, counter: Var) -> Iterator[str]:
    """Those of the vectors that it takes to compute an expression."""
    yield expr.dtype
    if isinstance(expr, Apply):
        for operand in filter(spread.varies, expr.operands):
            yield from _dtypes(operand, spread, counter)
    elif isinstance(expr, Load):
        indices = (var for position in expr.index for var in position.variables())
        yield from (var.dtype for var in indices if var is not counter and var in spread.varying)
