"""Estimates how long a block runs, to decide on threads and on when to look for Ctrl-C."""

from __future__ import annotations

import collections
import math

from srcad_codegen.ir.commands import Routine
from srcad_codegen.ir.dependence import Name, summarise
from srcad_codegen.ir.expressions import INT, Affine, Apply, Var
from srcad_codegen.ir.operations import LIBRARY_CALLS
from srcad_codegen.ir.statements import Block, For, Let, Statement, Store, While, blocks, walk

_UNKNOWN_TRIPS = 8
_LIBRARY_CALL_WORK = 12
_VECTOR_WORK = 1 / 3  # for each lane; loads and stores keep it from being less
_BRIEF_WORK = 30_000

Factors = tuple[Affine, ...]


def is_brief(loop: For | While) -> bool:
    """Whether it is certain to do too little to share between threads, or to poll in."""
    loops = [each for each in walk([loop]) if isinstance(each, For | While)]
    if any(isinstance(each, While) or (each.stop - each.start).terms for each in loops):
        return False
    summary = summarise([loop])
    work = estimate([loop], summary.defined)
    return not summary.commands and work.keys() <= {()} and work.get((), 0) < _BRIEF_WORK


def estimate(block: Block, local: set[Name]) -> dict[Factors, int]:
    """The number of simple operations, as a polynomial in variables that are not `local`."""
    estimator = _Estimator(local)
    estimator.add(block, (), 1.0)
    return {factors: math.ceil(count) for factors, count in estimator.terms.items() if count > 0}


class _Estimator:
    def __init__(self, local: set[Name]) -> None:
        self.local = local
        self.terms: dict[Factors, float] = collections.defaultdict(float)
        self.likely: dict[Var, Affine] = {}  # typical values of local variables
        self.products: dict[Affine, tuple[Affine, Affine]] = {}
        self.strips: dict[Affine, tuple[Affine, int]] = {}  # a count of strips: total, length

    def times(self, factors: Factors, scale: float, count: Affine) -> tuple[Factors, float]:
        count, divisor = self.strips.get(count, (count, 1))
        if count in self.products:
            rows, columns = self.products[count]
            return self.times(*self.times(factors, scale / divisor, rows), columns)
        while (simpler := count.substitute(self.likely)) is not count:
            count = simpler
        if not self.local.isdisjoint(count.variables()):
            return factors, scale * _UNKNOWN_TRIPS / divisor
        if count.terms:
            return (*factors, count), scale / divisor
        return factors, scale * count.offset / divisor

    def add(self, block: Block, factors: Factors, scale: float, each: float = 1) -> None:
        for statement in block:
            self.terms[factors] += scale * each
            inner = factors, scale
            match statement:
                case For(var, start, stop, strip_end=end):
                    self.likely.update({var: start, end: stop} if end else {var: stop})
                    inner = inner if end else self.times(*inner, stop - start)
                case While():
                    inner = factors, scale * _UNKNOWN_TRIPS
                case Routine():
                    for extent in statement.work():
                        inner = self.times(*inner, extent)
                    self.terms[inner[0]] += inner[1]
                case Let(var, Apply("floor_divide", (Affine() as whole, Affine((), length)))):
                    self.strips[Affine.of(var)] = whole - length + 1, max(length, 1)
                case Let(var, Apply("minimum" | "maximum", (Affine() as value, _))):
                    self.likely[var] = value
                case Let(var, Apply("multiply", (Affine() as rows, Affine() as columns))):
                    self.products[Affine.of(var)] = rows, columns
                case Let(var, Apply("where", (_, Affine() as value, _))):
                    self.likely[var] = value
                case Let(_, Apply(op)) if op in LIBRARY_CALLS:
                    self.terms[factors] += scale * _LIBRARY_CALL_WORK
            for nested in blocks(statement):
                self.add(nested, *inner, _VECTOR_WORK if _is_plain_sweep(statement) else 1)


def _is_plain_sweep(loop: Statement) -> bool:
    """Whether it runs on vectors, and looks up nothing."""
    if not isinstance(loop, For) or not loop.parallel:
        return False
    if not all(buffer.is_cell for buffer in loop.parallel.reductions):
        return False
    return all(
        isinstance(s, Store) or (isinstance(s, Let) and s.var.dtype != INT) for s in loop.body
    )
