"""Prints innermost loops that take a vector of turns at a time."""

from __future__ import annotations

import contextlib

from srcad_codegen.cpu.strips import trips_of
from srcad_codegen.cpu.vector_printer import VectorPrinter
from srcad_codegen.cpu.vector_types import VectorTypes
from srcad_codegen.cpu.vectors import Spread
from srcad_codegen.ir.dependence import Summary, varying_keys
from srcad_codegen.ir.expressions import INT, Affine, Apply, Var
from srcad_codegen.ir.statements import For
from srcad_codegen.printer import Printer

_SHORT_LOOP = 2**20
_SHORTEST_SUM = 8
_MOST_UNROLLED = 4  # vectors
_LARGEST_UNROLLED, _LARGEST_COPIED = 16, 70  # statements


def is_bounded(loop: For, body: Summary) -> bool:
    """Whether a loop is short, or no longer than an array, so that it needs no poll."""
    count = trips_of(loop)
    if count is not None:
        return count < _SHORT_LOOP
    return any(varying_keys(use, loop.var) for use in body.uses.values())


class LanePrinter(Printer):
    def __init__(self) -> None:
        super().__init__()
        self.vector_helpers: dict[str, str] = {}

    def apply(self, expr: Apply) -> str:
        if expr.op != "tanh":
            return super().apply(expr)
        # The library's takes twice as long as one lane of the runtime's.
        vector = VectorTypes(self.vector_helpers, expr.dtype == "float32").of(expr.dtype)
        return f"{vector}_tanh_call({vector}_all({self.expr(expr.operands[0])}))[0]"

    def lanes(self, loop: For, body: Summary, spread: Spread) -> None:
        assert loop.parallel
        totals, trips = loop.parallel.reductions, trips_of(loop)
        if totals and trips is not None and trips < _SHORTEST_SUM and not body.library_calls:
            # Adding up the lanes would take longer than the loop.
            self.line(f"#pragma GCC unroll {_SHORTEST_SUM}")
            with self.braces(self.loop_heading(loop)):
                self.block(loop.body)
            return
        # Written out, a short loop keeps small arrays in registers.
        is_short = trips is not None and body.size <= _LARGEST_UNROLLED and not body.library_calls
        types = VectorTypes(self.vector_helpers, spread.is_narrow)
        vectors = VectorPrinter(self, types, loop, spread)
        for total, op in totals.items():
            vectors.begin(total, op)
        with contextlib.ExitStack() as stack:
            if not is_bounded(loop, body):
                loop = self._polled_strip(loop, body, stack)
            turn, stop = self.name(loop.var), self.affine(loop.stop)
            turns = f"{self.affine(loop.start)}, {stop}, {types.lanes}"
            heading = len(self.lines)
            vectors.depth = self.depth + 1
            vectors.block(loop.body)
            self.line(")")
            # Moving some of the lanes one by one takes longer than plain arithmetic does.
            is_large = body.size > _LARGEST_COPIED
            ends_singly = vectors.is_scattered and not (body.library_calls or is_large)
            macro = "SR_BY_WHOLE_VECTORS" if ends_singly else "SR_BY_VECTORS"
            if is_large:
                macro = "SR_BY_MASKED_VECTORS"
            self.line(f"{macro}({turn}, {turns}, {_MOST_UNROLLED if is_short else 1},")
            self.lines.insert(heading, self.lines.pop())
            if ends_singly:
                rest = f"for (sr_int {turn} = SR_WHOLE_END({turns}); {turn} < {stop}; {turn}++)"
                with self.braces(rest):
                    self.block(loop.body)
        vectors.depth = self.depth
        for total, op in totals.items():
            vectors.finish(total, op)

    def _polled_strip(self, loop: For, body: Summary, stack: contextlib.ExitStack) -> For:
        first, last = Var(INT, "first"), Var(INT, "last")
        begin, end, stop = self.name(first), self.name(last), self.operand(loop.stop)
        heading = f"sr_int {begin} = {self.affine(loop.start)}, {end}; {begin} < {stop}"
        stack.enter_context(self.braces(f"for ({heading}; {begin} = {end})"))
        self.line(f"{end} = {begin} + SR_SMALLER({stop} - {begin}, SR_POLLED_STRIP);")
        self.line(f"sr_poll(cx, ({end} - {begin}) * {body.size});")
        return For(loop.var, Affine.of(first), Affine.of(last), loop.body)
