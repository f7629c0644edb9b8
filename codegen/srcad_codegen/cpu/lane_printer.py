"""Prints innermost loops so that the C compiler spreads them across vector lanes."""

from __future__ import annotations

import contextlib

from srcad_codegen.ir.dependence import Summary, varying_keys
from srcad_codegen.ir.expressions import BOOL, INT, Affine, Apply, Buffer, Var
from srcad_codegen.ir.operations import LIBRARY_CALLS, kind
from srcad_codegen.ir.statements import For, Let, Store, walk
from srcad_codegen.printer import Printer

_OPERATORS = {"add": "+", "multiply": "*", "logical_and": "&", "logical_or": "|"}
_OPERATORS |= {"maximum": "max", "minimum": "min"}
_LANE_FUNCTIONS = ("exp", "tanh")  # in lane_maths.h
_MOST_INLINED = 8  # of them in one loop; more take too long to compile
_SHORT_LOOP = 2**20
_TINY_LOOP = 12


def is_vector_loop(loop: For, body: Summary) -> bool:
    if not loop.parallel or body.loops or body.fails or body.routines:
        return False
    if any(isinstance(name, Buffer) and not name.is_cell for name in body.defined):
        return False
    return all(buffer.is_cell and kind(buffer.dtype) != "c" for buffer in loop.parallel.reductions)


def is_bounded(loop: For, body: Summary) -> bool:
    """Whether a loop is short, or no longer than an array, so that it needs no poll."""
    count = (loop.stop - loop.start).constant
    if count is not None:
        return count < _SHORT_LOOP
    return any(varying_keys(use, loop.var) for use in body.uses.values())


def is_tiny(loop: For) -> bool:
    count = (loop.stop - loop.start).constant
    return count is not None and count <= _TINY_LOOP


def _has_lane_form(expr: object) -> bool:
    return isinstance(expr, Apply) and expr.op in _LANE_FUNCTIONS and kind(expr.dtype) == "f"


class LanePrinter(Printer):
    def __init__(self) -> None:
        super().__init__()
        self._inlines = False
        self._blends = False
        self._nans: dict[Buffer, str] = {}  # beside each running extreme, whether a NaN was seen

    def lanes(self, loop: For, body: Summary) -> None:
        assert loop.parallel
        clauses = [self._clause(buffer, op) for buffer, op in loop.parallel.reductions.items()]
        calls = sum(isinstance(s, Let) and _has_lane_form(s.value) for s in walk(loop.body))
        self._inlines = calls <= _MOST_INLINED
        self._blends = any(isinstance(s, Let) and self._is_call(s.value) for s in walk(loop.body))
        if clauses and is_tiny(loop) and not self._blends and not self._nans and not calls:
            # Adding up the lanes would take longer than the loop.
            self.line(f"#pragma GCC unroll {_TINY_LOOP}")
            with self.braces(self.loop_heading(loop)):
                self.block(loop.body)
            return
        with contextlib.ExitStack() as stack:
            if not is_bounded(loop, body):
                loop = self._polled_strip(loop, body, stack)
            self.line(" ".join(["#pragma omp simd", *clauses]))
            with self.braces(self.loop_heading(loop)):
                self.block(loop.body)
        for buffer, nan in self._nans.items():
            self.line(f"if ({nan}) {self.name(buffer)} = SR_NAN;")
        self._inlines, self._blends, self._nans = False, False, {}

    def _clause(self, buffer: Buffer, op: str) -> str:
        name, operator = self.name(buffer), _OPERATORS[op]
        if buffer.dtype == BOOL:
            operator = "|" if op in ("add", "maximum", "logical_or") else "&"
        if operator not in ("max", "min") or kind(buffer.dtype) != "f":
            return f"reduction({operator}:{name})"
        nan = self._nans[buffer] = self.fresh("nan")
        as_wide = "int" if buffer.dtype == "float32" else "sr_int"
        self.line(f"{as_wide} {nan} = {name} != {name};")
        return f"reduction(sr_{operator}:{name}) reduction(|:{nan})"

    def _polled_strip(self, loop: For, body: Summary, stack: contextlib.ExitStack) -> For:
        first, last = Var(INT, "first"), Var(INT, "last")
        begin, end, stop = self.name(first), self.name(last), self.operand(loop.stop)
        heading = f"sr_int {begin} = {self.affine(loop.start)}, {end}; {begin} < {stop}"
        stack.enter_context(self.braces(f"for ({heading}; {begin} = {end})"))
        self.line(f"{end} = {begin} + SR_SMALLER({stop} - {begin}, SR_POLLED_STRIP);")
        self.line(f"sr_poll(cx, ({end} - {begin}) * {body.size});")
        return For(loop.var, Affine.of(first), Affine.of(last), loop.body)

    def _is_call(self, expr: object) -> bool:
        is_function = isinstance(expr, Apply) and expr.op in LIBRARY_CALLS
        return is_function and not (self._inlines and _has_lane_form(expr))

    def apply(self, expr: Apply) -> str:
        if self._blends and expr.op == "where" and kind(expr.dtype) == "f":
            suffix = "f" if expr.dtype == "float32" else ""
            return f"sr_blend{suffix}({', '.join(map(self.expr, expr.operands))})"
        text = super().apply(expr)
        return f"sr_lane_{text}" if self._inlines and _has_lane_form(expr) else text

    def store(self, store: Store) -> None:
        if store.buffer not in self._nans:
            super().store(store)
            return
        name, nan, value = (
            self.name(store.buffer),
            self._nans[store.buffer],
            self.operand(store.value),
        )
        choose = "SR_LARGER" if store.combine == "maximum" else "SR_SMALLER"
        self.line(f"{name} = {choose}({value}, {name});")
        self.line(f"{nan} |= {value} != {value};")
