"""Scalar expressions, and the memory that they read.

A dtype is a NumPy name such as "float64". A `Var` is assigned once; whatever changes lives in a
`Buffer`, and a mutable scalar is a buffer with no axes, called a cell.

Expressions are never changed. The commonest are not frozen only because that slows their making.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar, Literal

INT = "int64"
BOOL = "bool"

_serials = itertools.count()


@dataclasses.dataclass(eq=False, slots=True)
class Var:
    """A scalar that is assigned once. `hint` only makes the printed code easier to read."""

    dtype: str
    hint: str = "t"
    serial: int = dataclasses.field(default_factory=lambda: next(_serials), repr=False)
    origin: object = dataclasses.field(default=None, repr=False)  # its source, for reports


@dataclasses.dataclass(frozen=True, slots=True)
class Const:
    """A literal of any dtype but int64, whose constants are `Affine`."""

    value: bool | int | float | complex = dataclasses.field(compare=False)
    dtype: str
    is_signed: bool = dataclasses.field(default=False, compare=False)  # see `signed_zeros.py`
    spelling: str = dataclasses.field(init=False, repr=False)  # tells -0.0 from 0.0; NaN is NaN

    def __post_init__(self) -> None:
        object.__setattr__(self, "spelling", repr(self.value))


@dataclasses.dataclass(unsafe_hash=True, slots=True)
class Affine:
    """An int64 sum of multiples of variables: the form of every index, extent and loop bound."""

    terms: tuple[tuple[Var, int], ...] = ()  # oldest variable first
    offset: int = 0
    dtype: ClassVar[str] = INT

    @staticmethod
    def of(value: Expr | int) -> Affine:
        if isinstance(value, Affine):
            return value
        if isinstance(value, int):
            return Affine((), value)
        assert isinstance(value, Var) and value.dtype == INT, value
        return Affine(((value, 1),))

    @property
    def constant(self) -> int | None:
        return None if self.terms else self.offset

    def coefficient(self, var: Var) -> int:
        for term, factor in self.terms:
            if term is var:
                return factor
        return 0

    def variables(self) -> list[Var]:
        return [var for var, _ in self.terms]

    def substitute(self, values: Mapping[Var, Expr]) -> Affine:
        result = self
        for var, factor in self.terms:
            if var in values:
                result = result + (Affine.of(values[var]) - var) * factor
        if result is self:
            return self
        terms = tuple([(var, _wrapped(factor)) for var, factor in result.terms if _wrapped(factor)])
        return Affine(terms, _wrapped(result.offset))

    def __add__(self, other: Affine | Var | int) -> Affine:
        if isinstance(other, int):
            return Affine(self.terms, self.offset + other)
        other = Affine.of(other)
        if not (self.terms and other.terms):
            return Affine(self.terms or other.terms, self.offset + other.offset)
        factors = dict(self.terms)
        for var, factor in other.terms:
            factors[var] = factors.get(var, 0) + factor
        terms = sorted((term for term in factors.items() if term[1]), key=lambda t: t[0].serial)
        return Affine(tuple(terms), self.offset + other.offset)

    def __mul__(self, scale: int) -> Affine:
        if scale == 1:
            return self
        terms = tuple((var, factor * scale) for var, factor in self.terms) if scale else ()
        return Affine(terms, self.offset * scale)

    def __neg__(self) -> Affine:
        return self * -1

    def __sub__(self, other: Affine | Var | int) -> Affine:
        return self + (-other if isinstance(other, int) else -Affine.of(other))


def _wrapped(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


ZERO = Affine()
ONE = Affine((), 1)
TRUE = Const(True, BOOL)
FALSE = Const(False, BOOL)

Index = tuple[Affine, ...]


@dataclasses.dataclass(eq=False, slots=True)
class AliasSet:
    """Memory that several buffers may overlap in, while at least one of them is written."""

    external: bool = False  # the caller sees writes to it, even if the program then fails


@dataclasses.dataclass(eq=False, slots=True)
class Buffer:
    """An array in memory, defined by an `Alloc` or as the result of a `Command`.

    `strides` count elements, and `None` means C order. A buffer with no `storage` overlaps
    nothing that is written. One on the "stack" has a small constant shape and never escapes.
    """

    dtype: str
    shape: Index = ()
    strides: Index | None = None
    hint: str = "a"
    storage: AliasSet | None = None
    space: Literal["heap", "stack"] = "heap"

    @property
    def is_cell(self) -> bool:
        return self.space == "stack" and not self.shape

    @property
    def static_size(self) -> int | None:
        if any(extent.terms for extent in self.shape):
            return None
        return math.prod(extent.offset for extent in self.shape)


def cell(dtype: str, hint: str = "s") -> Buffer:
    """A mutable scalar."""
    return Buffer(dtype, hint=hint, space="stack")


@dataclasses.dataclass(unsafe_hash=True, slots=True)
class Load:
    """One element of a buffer. The index is in range."""

    buffer: Buffer
    index: Index = ()

    @property
    def dtype(self) -> str:
        return self.buffer.dtype


@dataclasses.dataclass(unsafe_hash=True, slots=True)
class Apply:
    """An operation from `operations.py` that cannot fail, by its NumPy name.

    Operands share one dtype, except those of "cast" and the condition of "where". A "widen" is
    the cast of a term of a single-precision sum, which runs in double only to stay accurate.
    """

    op: str
    operands: tuple[Expr, ...]
    dtype: str


Expr = Var | Const | Affine | Load | Apply


@dataclasses.dataclass(frozen=True, slots=True)
class View:
    """A strided window on a buffer: element `i` is `buffer[origin + sum(i[a] * steps[a])]`."""

    buffer: Buffer
    shape: Index
    origin: Index
    steps: tuple[tuple[int, ...], ...]  # for each axis of the view, a step along each buffer axis

    @staticmethod
    def whole(buffer: Buffer) -> View:
        axes = range(len(buffer.shape))
        steps = tuple(tuple(int(a == b) for b in axes) for a in axes)
        return View(buffer, buffer.shape, (ZERO,) * len(axes), steps)

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    def locate(self, index: Iterable[Affine]) -> Index:
        """The buffer's index for an index of the view."""
        located = list(self.origin)
        for position, steps in zip(index, self.steps):
            for axis, step in enumerate(steps):
                if step:
                    located[axis] += position * step
        return tuple(located)


def constant(value: bool | int | float | complex, dtype: str) -> Const | Affine:
    if dtype == INT:
        return Affine((), int(value.real))
    if dtype == BOOL:
        return Const(bool(value), dtype)
    if dtype.startswith("complex"):
        return Const(complex(value), dtype)
    return Const(float(value.real) if dtype.startswith("float") else int(value.real), dtype)


def nonnegative(value: Affine) -> Expr:
    """The canonical form of a comparison between indices, which passes can take apart."""
    if not value.terms:
        return TRUE if value.offset >= 0 else FALSE
    return Apply("greater_equal", (value, ZERO), BOOL)


def is_zero(value: Affine) -> Expr:
    if not value.terms:
        return TRUE if value.offset == 0 else FALSE
    return Apply("equal", (value, ZERO), BOOL)


def all_of(conditions: Iterable[Expr]) -> Expr:
    result: Expr = TRUE
    for condition in conditions:
        if condition == FALSE:
            return FALSE
        if condition != TRUE:
            both = Apply("logical_and", (result, condition), BOOL)
            result = condition if result == TRUE else both
    return result


def conjuncts(condition: Expr) -> list[Expr]:
    """The inverse of `all_of`."""
    if isinstance(condition, Apply) and condition.op == "logical_and":
        return [part for operand in condition.operands for part in conjuncts(operand)]
    return [condition]


def compared_with_zero(condition: Expr, op: str = "greater_equal") -> Affine | None:
    """The inverse of `nonnegative`, or with "equal" of `is_zero`."""
    if isinstance(condition, Apply) and condition.op == op and condition.operands[1] == ZERO:
        left = condition.operands[0]
        return left if isinstance(left, Affine) else None
    return None


def index_guard(condition: Expr) -> list[Affine] | None:
    """The quantities that a guard on indices requires to be at least zero."""
    parts = [compared_with_zero(part) for part in conjuncts(condition)]
    return None if None in parts else [part for part in parts if part]


def leaves(expr: Expr) -> Iterator[Var | Load]:
    """Every variable and load in an expression, those in indices included."""
    if isinstance(expr, Var):
        yield expr
    elif isinstance(expr, Affine):
        for var, _ in expr.terms:
            yield var
    elif isinstance(expr, Apply):
        for operand in expr.operands:
            yield from leaves(operand)
    elif isinstance(expr, Load):
        yield expr
        for position in expr.index:
            for var, _ in position.terms:
                yield var
