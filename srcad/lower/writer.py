"""Appends loop statements, and keeps track of what they establish about integers."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence

from srcad.errors import Position
from srcad.lower.facts import EXTENT_BITS, Facts, Span
from srcad.lower.sites import EVERYWHERE, Site
from srcad_codegen.ir.expressions import (
    BOOL,
    INT,
    ONE,
    TRUE,
    ZERO,
    Affine,
    AliasSet,
    Apply,
    Buffer,
    Expr,
    Index,
    Load,
    Var,
    View,
    all_of,
    cell,
    is_zero,
    nonnegative,
)
from srcad_codegen.ir.operations import fold
from srcad_codegen.ir.statements import Alloc, Block, Check, For, Let, Statement, Store

_LONGEST_UNROLLED = 4
_MOST_UNROLLED = 16


class Writer:
    def __init__(self, careful: frozenset[Hashable]) -> None:
        self.block: Block = []
        self.facts = Facts()
        self.span = self._outermost = Span(0)
        self.sites: list[Site] = []
        self.position: Position | None = None
        self.prologue: Block = []  # runs as soon as the inputs are known
        self.input_vars: set[Var] = set()
        self.extents: set[Var] = set()
        self.loop_starts: dict[Var, Affine] = {}
        self.loop_stops: dict[Var, Affine] = {}
        self.branches: list[bool] = []  # for each open one, whether floats decide it
        self.may_rerun = True  # nothing has happened yet that the caller could see
        self.is_pure = False  # nor ever will
        self.repeats_checks = False  # what is checked here has been checked before
        self._careful = careful
        self._factors: dict[Var, list[Affine]] = {}
        self._merged: dict[Affine, frozenset[Affine]] = {}

    def emit(self, statement: Statement) -> None:
        self.block.append(statement)

    @contextlib.contextmanager
    def nested(self) -> Iterator[Block]:
        outer = self.block, self.span
        self.block, self.span = [], Span(self.span.depth + 1)
        yield self.block
        self.span.is_open = False
        self.block, self.span = outer

    # Scalars

    def let(self, value: Expr, hint: str = "t") -> Expr:
        """Evaluates `value` here. An int64 comes back as `Affine`."""
        if isinstance(value, Apply):
            value = fold(value)
        if not isinstance(value, Apply | Load):
            return value
        shareable = value.dtype == INT and isinstance(value, Apply)
        if shareable and (known := self.facts.recall(value)):
            return known
        self.emit(Let(var := Var(value.dtype, hint, origin=self.position), value))
        if shareable:
            self.facts.remember(value, Affine.of(var), self.span)
        return Affine.of(var) if var.dtype == INT else var

    def opaque(self, value: Expr) -> Affine:
        """The same integer, of which nothing is known."""
        self.emit(Let(var := Var(INT, origin=self.position), value))
        return Affine.of(var)

    def apply(self, op: str, *operands: Expr, dtype: str | None = None) -> Expr:
        """The result has the last operand's dtype unless another is given."""
        known = [self.facts.canonical(x) if isinstance(x, Affine) else x for x in operands]
        return self.let(Apply(op, tuple(known), dtype or operands[-1].dtype))

    def test(self, op: str, *operands: Expr) -> Expr:
        return self.apply(op, *operands, dtype=BOOL)

    def cast(self, value: Expr, dtype: str) -> Expr:
        return value if value.dtype == dtype else self.apply("cast", value, dtype=dtype)

    def integer(self, op: str, *operands: Expr) -> Affine:
        """An operation on indices, with what can be said about its range."""
        known = [self.facts.canonical(x) for x in operands if isinstance(x, Affine)]
        proves = self.facts.proves
        if op in ("maximum", "minimum"):
            for low, high in itertools.permutations(known):
                if proves(high - low):
                    return high if op == "maximum" else low
        if (likely := self._for_long_axes(op, known)) is not None:
            return likely
        divisor = known[-1].constant if op == "floor_divide" else None
        if divisor and not any(factor % divisor for _, factor in known[0].terms):
            terms = tuple((var, factor // divisor) for var, factor in known[0].terms)
            return Affine(terms, known[0].offset // divisor)
        count = len(self.block)
        result = Affine.of(self.apply(op, *operands))
        if len(self.block) > count:
            self._bound(op, known, result)
        return result

    def _for_long_axes(self, op: str, operands: list[Affine]) -> Affine | None:
        """The result, by guessing that the inputs' extents exceed a small constant."""
        if op not in ("maximum", "minimum", "remainder"):
            return None
        small, large = (
            operands if op == "remainder" else sorted(operands, key=lambda n: len(n.terms))
        )
        grows = all(
            by > 0 and var in self.extents and var in self.input_vars for var, by in large.terms
        )
        if small.terms or abs(small.offset) > _LONGEST_UNROLLED or not (large.terms and grows):
            return None
        if op != "remainder":
            is_larger = self.guess("length", large - small)
            return (large if op == "maximum" else small) if is_larger else None
        if not self.guess("length", large - abs(small.offset) - 1):
            return None
        return small + large if small.offset < 0 else small

    def _bound(self, op: str, operands: list[Affine], result: Affine) -> None:
        proves, sizes = self.facts.proves, [self.facts.magnitude(x) for x in operands]
        first, last = operands[0], operands[-1]
        size = 2**63
        if op in ("maximum", "minimum", "where"):
            size = max(sizes)
            for operand in operands if op != "where" else ():
                self.assume(result - operand if op == "maximum" else operand - result)
            if all(map(proves, operands)):
                self.assume(result)
        elif op == "remainder" and proves(last - 1):
            size = sizes[1]
            self.assume(result, last - result - 1)
        elif op == "floor_divide":
            size = sizes[0]
            if not last.terms and last.offset > 0:
                rest = first - result * last.offset
                self.assume(rest, last - rest - 1)
            elif proves(first) and proves(last - 1):
                self.assume(result, first - result)
        elif op == "multiply":
            size = sizes[0] * sizes[1]
            self._factors[result.terms[0][0]] = operands
            if proves(first) and proves(last):
                self.assume(result)
        self.facts.bits[result.terms[0][0]] = min(63, size.bit_length())

    def product(self, extents: Sequence[Affine]) -> Affine:
        """In an order that depends on the factors alone, so that equal products are one value."""
        result = ONE
        known = map(self.facts.canonical, extents)
        for extent in sorted(known, key=lambda n: [-var.serial for var in n.variables()] or [1]):
            result = self.integer("multiply", result, extent)
        return result

    def extent(self) -> Var:
        """A variable for an extent that a command will define."""
        var = Var(INT, "n")
        self.assume(Affine.of(var))
        self.facts.bits[var] = EXTENT_BITS
        self.extents.add(var)
        return var

    def new_cell(self, value: Expr, hint: str = "s") -> Buffer:
        self.emit(Alloc(buffer := cell(value.dtype, hint)))
        self.emit(Store(buffer, (), value))
        return buffer

    def allocate(
        self, dtype: str, shape: Sequence[Affine], hint: str = "a", storage: AliasSet | None = None
    ) -> View:
        buffer = Buffer(dtype, self.canonical(shape), hint=hint, storage=storage)
        self.emit(Alloc(buffer))
        return View.whole(buffer)

    # Checks and guesses

    def canonical(self, shape: Sequence[Affine]) -> Index:
        return tuple(map(self.facts.canonical, shape))

    def same(self, a: Affine, b: Affine) -> bool:
        return a == b or self.facts.canonical(a - b) == ZERO

    def assume(self, *values: Affine) -> None:
        for value in values:
            self.facts.assume(value, self.span)

    def site(self, site: Site) -> int:
        self.sites.append(site)
        return len(self.sites) - 1

    def check(
        self, condition: Expr, error: type[BaseException], message: str, *details: Expr
    ) -> None:
        if condition != TRUE:
            site = Site(self.position, error, message, template=True)
            self.emit(Check(condition, self.site(site), details, unordered=self.repeats_checks))

    def require(
        self, values: Sequence[Affine], error: type[BaseException], message: str, *details: Expr
    ) -> None:
        """Checks that each value is at least zero."""
        doubtful = [value for value in self.canonical(values) if not self.facts.proves(value)]
        self.check(all_of(map(nonnegative, doubtful)), error, message, *details)
        self.assume(*doubtful)

    def require_equal(self, a: Affine, b: Affine, message: str) -> None:
        difference = self.facts.canonical(a - b)
        # What holds from the start holds outside this region too, and so lets more loops fuse.
        is_early = self.span.depth and self.input_vars.issuperset(difference.variables())
        if is_early and self.guess("match", difference, equal=True):
            return
        self.check(is_zero(difference), ValueError, message, a, b)
        self.facts.unify(difference, self.span)

    def may_guess(self, kind: str) -> bool:
        return self._careful.isdisjoint([kind, (kind, self._place()), *EVERYWHERE])

    def _place(self) -> Hashable:
        at = self.position
        return at and (at.file, at.line, at.start, at.end)

    def guess(self, kind: str, value: Affine, equal: bool = False) -> bool:
        """Whether `value >= 0` (or `== 0`) can be relied on from here, if need be by guessing."""
        value = self.facts.canonical(value)
        if (value == ZERO) if equal else self.facts.proves(value):
            return True
        at_start = self.input_vars.issuperset(value.variables())
        if not self.may_guess(kind) or not (at_start or self.may_rerun):
            return False
        first = value.substitute(self.loop_starts)
        refuted = [-value - 1, -first - 1, *([value - 1, first - 1] if equal else [])]
        if any(map(self.facts.proves, refuted)):
            return False
        self.insist(kind, is_zero(value) if equal else nonnegative(value), at_start)
        span = self._outermost if at_start else self.span
        (self.facts.unify if equal else self.facts.assume)(value, span)
        return True

    def guess_not_empty(self, size: Affine) -> bool:
        """Whether a product of the inputs' extents can be relied on to be positive."""
        size = self.facts.canonical(size)
        if len(size.terms) != 1 or size.offset or size.terms[0][1] < 0:
            return False
        (var,) = size.variables()
        if var not in self._factors:
            is_given = var in self.extents and var in self.input_vars
            return is_given and self.guess("empty", Affine.of(var) - 1)
        if not all(map(self.guess_not_empty, self._factors[var])):
            return False
        self.assume(size - 1)
        return True

    def insist(self, kind: str, condition: Expr, at_start: bool = False) -> None:
        """Stops with a miss unless the condition holds."""
        if condition != TRUE:
            site = self.site(Site(self.position, miss=(kind, self._place())))
            check = Check(
                condition, site, unordered=self.is_pure, is_guess=True, spans_turns=kind == "shape"
            )
            (self.prologue if at_start else self.block).append(check)

    # Broadcasting

    def common_extent(self, a: Affine, b: Affine, error: type[Exception]) -> Affine:
        a, b = self.canonical((a, b))
        if b == ONE or a == ONE:
            return a if b == ONE else b
        if self.guess("broadcast", a - b, equal=True):
            return self.facts.canonical(a)
        # Equal sets of extents give one variable, so that their loops can still fuse.
        parts = [self._merged.get(n, frozenset([n])) for n in (a, b)]
        if known := self.facts.recall(merged := parts[0] | parts[1]):
            return known
        if merged in parts:
            return a if merged == parts[0] else b
        if b.constant is not None:
            a, b = b, a
        result = a if a.constant is not None else self.integer("where", is_zero(a - 1), b, a)
        self.require_stretches(b, result, (a, b), error)
        self.facts.remember(merged, result, self.span)
        if result.terms:
            self._merged[result] = merged
        return result

    def require_stretches(
        self, own: Affine, wanted: Affine, shown: Index, error: type[Exception] = ValueError
    ) -> None:
        fits = fold(Apply("logical_or", (is_zero(own - wanted), is_zero(own - 1)), BOOL))
        message = "operands could not be broadcast together: extents {} and {}"
        self.check(fits, error, message, *shown)

    # Loops

    @contextlib.contextmanager
    def loop(self, start: Affine, stop: Affine, hint: str = "i") -> Iterator[For]:
        start, stop = self.canonical((start, stop))
        var = Var(INT, hint)
        self.loop_starts[var], self.loop_stops[var] = start, stop
        self.facts.bits[var] = min(
            63, max(EXTENT_BITS, self.facts.magnitude(start).bit_length()) + 1
        )
        with self.nested() as body:
            self.assume(-start + var, stop - var - 1, stop - start - 1)
            yield (loop := For(var, start, stop, body))
        self.emit(loop)

    def nest(
        self, shape: Sequence[Affine], body: Callable[[Index], None], ordered: bool = False
    ) -> None:
        """Runs `body` for each index. Short axes are unrolled, innermost unless `ordered`."""
        shape = self.canonical(shape)
        unrolled = short_axes(shape)
        order = sorted(range(len(shape)), key=lambda axis: axis in unrolled and not ordered)
        index = [ZERO] * len(shape)

        def descend(depth: int) -> None:
            if depth == len(order):
                body(tuple(index))
            elif (axis := order[depth]) in unrolled:
                for position in range(shape[axis].offset):
                    index[axis] = Affine((), position)
                    descend(depth + 1)
            else:
                with self.loop(ZERO, shape[axis]) as loop:
                    index[axis] = Affine.of(loop.var)
                    descend(depth + 1)

        descend(0)


def short_axes(shape: Sequence[Affine]) -> set[int]:
    """The axes that a nest over `shape` unrolls."""
    axes, copies = set(), 1
    for axis in reversed(range(len(shape))):
        count = shape[axis].constant
        if count is not None and count <= _LONGEST_UNROLLED and copies * count <= _MOST_UNROLLED:
            axes.add(axis)
            copies *= max(count, 1)
    return axes
