"""Reads a block as formulas that work entry by entry, however the user has spelt them.

What is written twice is one term. A branch between numbers is a `where`, and an array that is
overwritten whole holds the formula that was stored. All else is a term with no operands.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from srcad import ops
from srcad.analysis.storage import Storage, StorageClass
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, as_value
from srcad.ir.types import Array, DType, Scalar
from srcad.ops.elementwise import ELEMENTWISE
from srcad.ops.indexing import EVERYTHING
from srcad.ops.ufuncs import is_length

_REPEATABLE = (ops.Elementwise, ops.Index, ops.Reshape, ops.Reduce, ops.Matmul, ops.Dim)
_ARITHMETIC = ("negative", "subtract", "multiply", "divide", "power", "square")
DEEPEST = 16  # steps from a variable to the end of a formula
_BEYOND = 2  # steps that are taken into other operands, so that `k` and `-k` are seen to cancel


@dataclasses.dataclass(frozen=True)
class Step:
    name: str
    types: tuple[Scalar, ...]  # of one entry of each operand
    dtype: DType


class Reading(NamedTuple):
    """`value` holds a term when `reader` begins."""

    value: Value
    maker: Op | None
    reader: Op


@dataclasses.dataclass(eq=False)
class Term:
    number: int  # an operand's is lower than its readers'
    type: Scalar
    step: Step | None = None
    operands: tuple[Term, ...] = ()
    constant: Const | None = None
    readers: list[Term] = dataclasses.field(default_factory=list)
    results: list[Value] = dataclasses.field(default_factory=list)  # that compute it
    readings: list[Reading] = dataclasses.field(default_factory=list)
    is_exposed: bool = False  # to something other than its `readers`

    @property
    def name(self) -> str:
        return self.step.name if self.step else ""


@dataclasses.dataclass(frozen=True)
class Formula:
    """Its slots are the variable, its origin, the other inputs, and then each step's result."""

    inputs: tuple[tuple[Scalar, float | None], ...]  # each with its value, if that is constant
    steps: tuple[tuple[Step, tuple[int, ...]], ...]  # each with its operands' slots

    @property
    def has_root(self) -> bool:
        return any(ELEMENTWISE[step.name].is_steep for step, _ in self.steps)


class Terms:
    """Those of one block. Operations that are added later are not among them.

    Only the operations that someone has `written` are steps. Derivatives are left as they are.
    """

    def __init__(self, block: Block, written: Collection[Op]) -> None:
        self.storage, self._written = Storage.of(block), written
        self._known: dict[Hashable, Term] = {}
        self._held: dict[Value, tuple[Term, int]] = {}  # with the version of its memory
        self._versions: collections.Counter[StorageClass] = collections.Counter()
        for term in self._read_block(block, None):
            _expose(term)
        self.zero = self._constant(Const(0.0))

    def all(self) -> list[Term]:
        return list(self._known.values())

    def source_of(self, term: Term, end: Op) -> Callable[[], Value] | None:
        """What supplies the term's value to the operations after `end`, if anything can."""
        storage, constant = self.storage, term.constant
        if constant is not None:
            return lambda: constant
        blocks = {op.block for op in storage.ancestors(end)}

        def is_in_sight(op: Op | None) -> bool:
            if op is None or op not in storage.start:
                return True
            return op.block in blocks and storage.start[op] <= storage.start[end]

        for value, maker, reader in term.readings:
            if not storage.is_written(value) and is_in_sight(maker):
                return functools.partial(as_value, value)
            if is_in_sight(reader) and not reader.regions:
                return functools.partial(_snapshot, value, reader)
        numbers = {
            value.op.block: value for value in term.results if value.op and not value.is_array
        }
        if end.is_a(ops.Branch) and all(region in numbers for region in end.regions):
            return functools.partial(_yielded, end, [numbers[region] for region in end.regions])
        return None

    def _read_block(self, block: Block, owner: Op | None) -> list[Term | None]:
        for op in block.ops:
            self._read_op(op)
        return [self._read(value, owner) for value in block.results]

    def _read_op(self, op: Op) -> None:
        args = [self._read(arg, op) for arg in op.args]
        operands = tuple(term for term in args if term is not None)
        is_numeric = len(operands) == len(args) and all(map(_is_real, op.results))
        if op.is_a(ops.Branch, ops.Loop):  # no derivative comes from other regions
            self._read_regions(op, args)
        elif is_numeric and _only_copies(op):
            self._hold(op.result, operands[0])
        elif is_numeric and op in self._written and _is_step(op):
            step = Step(op.name, tuple(map(_entry_type, op.args)), op.result.dtype)
            self._compute(op.result, (step, operands), step, operands)
        else:
            for arg, term in zip(op.args, args):
                _expose(term if arg in op.primitive.inputs(op) else None)
            self._versions.update(self.storage.writes(op))
            if is_numeric and op.is_a(*_REPEATABLE):
                self._compute(op.result, (op.primitive, op.result.type, operands))
            elif is_numeric and _overwrites(op):
                self._hold(op.args[0], operands[1])

    def _read_regions(self, op: Op, args: Sequence[Term | None]) -> None:
        written, is_branch = self.storage.writes(op), op.is_a(ops.Branch)
        if not is_branch:
            self._versions.update(written)  # by an earlier turn
        yielded = []
        for region in op.regions:
            yielded.append(self._read_block(region, op))
            self._versions.update(written)
        if not is_branch:
            for term in itertools.chain(args, *yielded):
                _expose(term)
            return
        for result, first, second in zip(op.results, *yielded):
            if isinstance(result.type, Scalar) and args[0] and first and second:
                step = Step("where", (args[0].type, result.type, result.type), result.dtype)
                operands = args[0], first, second
                self._compute(result, (step, operands), step, operands)
            else:
                _expose(first)
                _expose(second)

    def _read(self, value: Value, reader: Op | None) -> Term | None:
        if not _is_real(value):
            return None
        term, version = self._held.get(value, (None, None))
        if isinstance(value, Const):
            term = self._constant(value)
        elif term is None or version != self._version(value):
            term = self._term((value, self._version(value)), value)
            self._hold(value, term)
        if reader is not None:
            term.readings.append(Reading(value, value.op, reader))
        return term

    def _constant(self, value: Const) -> Term:
        term = self._term((value.type, repr(value.value)), value)
        term.constant = value
        return term

    def _compute(
        self, value: Value, key: Hashable, step: Step | None = None, operands: tuple[Term, ...] = ()
    ) -> None:
        term = self._term(key, value)
        if not term.results:
            term.step, term.operands = step, operands
            for operand in dict.fromkeys(operands):
                operand.readers.append(term)
        term.results.append(value)
        self._hold(value, term)

    def _term(self, key: Hashable, like: Value) -> Term:
        if key not in self._known:
            self._known[key] = Term(len(self._known), _entry_type(like))
        return self._known[key]

    def _hold(self, value: Value, term: Term) -> None:
        self._held[value] = term, self._version(value)

    def _version(self, value: Value) -> int:
        return self._versions[self.storage.find(value)] if value.is_array else 0


class Cut:
    """The formulas of one variable. Any term may count as an input, so each limit here is safe."""

    def __init__(self, variable: Term, origin: Term, closed: Collection[Term] = ()) -> None:
        self.variable, self.origin, self._closed = variable, origin, closed
        self._moves = {origin: False, variable: True}

    def moves(self, term: Term, depth: int = DEEPEST) -> bool:
        if term in self._closed and term is not self.variable:
            return False
        if term not in self._moves:
            is_later = depth > 0 and term.number > self.variable.number
            answers = [self.moves(operand, depth - 1) for operand in term.operands if is_later]
            self._moves[term] = any(answers)
        return self._moves[term]

    def formula(
        self, end: Term, is_hidden: Callable[[Term], bool] = lambda term: False
    ) -> tuple[Formula, list[Term], list[Term]]:
        """With the terms that are its inputs and its steps. A hidden one is computed, if it can."""
        inputs = dict.fromkeys([self.variable, self.origin])
        steps: dict[Term, Step] = {}

        def visit(term: Term, beyond: int) -> None:
            if term in inputs or term in steps:
                return
            is_near = self.moves(term) or (beyond > 0 and term.name in _ARITHMETIC)
            if term.step is None or beyond < -DEEPEST or not (is_near or is_hidden(term)):
                inputs[term] = None
                return
            for operand in term.operands:
                visit(operand, _BEYOND if self.moves(term) else beyond - 1)
            steps[term] = term.step

        visit(end, _BEYOND)
        slots = {term: k for k, term in enumerate([*inputs, *steps])}
        formula = Formula(
            tuple((term.type, term.constant.value if term.constant else None) for term in inputs),
            tuple((step, tuple(map(slots.__getitem__, t.operands))) for t, step in steps.items()),
        )
        return formula, list(inputs), list(steps)


def _snapshot(array: Value, reader: Op) -> Value:
    with builder.before(reader):
        return ops.copy(array)


def _yielded(branch: Op, numbers: Sequence[Value]) -> Value:
    for region, number in zip(branch.regions, numbers):
        region.results.append(number)
    return branch.add_result(numbers[0].type)


def _expose(term: Term | None) -> None:
    if term is not None:
        term.is_exposed = True


def _is_real(value: Value) -> bool:
    return isinstance(value.type, Array | Scalar) and value.dtype.kind in "biuf"


def _entry_type(value: Value) -> Scalar:
    return Scalar(value.dtype, value.is_weak)


def is_transparent(op: Op) -> bool:
    """Whether formulas go on through it."""
    return _is_step(op) or _only_copies(op) or _overwrites(op)


def _only_copies(op: Op) -> bool:
    """`np.where` of numbers ends in a broadcast to no axes."""
    if op.is_a(ops.Cast):
        return op.args[0].dtype == op.result.dtype
    if op.is_a(ops.Index):
        return _takes_everything(op)
    if op.is_a(ops.Copy):  # one with a purpose may have another derivative than its operand
        return op.as_a(ops.Copy).purpose is None
    return op.is_a(ops.Broadcast) and not op.result.ndim


def _takes_everything(op: Op) -> bool:
    return all(part == EVERYTHING for part in ops.key_of(op))


def takes_any_array(op: Op) -> bool:
    """Whether it is element-wise, and unlike `math.lgamma` neither raises nor needs a number."""
    return op.is_a(ops.Where, ops.Cast) or isinstance(ops.function_of(op), np.ufunc)


def _is_step(op: Op) -> bool:
    """A step may be run on any operands, so it must not raise."""
    if not takes_any_array(op) or is_length(op):
        return False
    return ops.function_of(op) is not np.power or op.result.dtype.kind == "f"


def _overwrites(op: Op) -> bool:
    if not op.is_a(ops.Store) or op.as_a(ops.Store).adds:
        return False
    array, entries = op.args[:2]
    return _takes_everything(op) and entries.dtype == array.dtype and entries.ndim <= array.ndim
