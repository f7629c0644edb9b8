"""Lowers branches and loops, and the values that pass in and out of them."""

from __future__ import annotations

import dataclasses

from srcad import ops
from srcad.ir import types as ir
from srcad.ir.nodes import Block as Region
from srcad.ir.nodes import Op, Value
from srcad.lower import arrays
from srcad.lower.collecting import collect, is_small, may_be_dense
from srcad.lower.context import Lowering, Total, rule
from srcad.lower.counting import counted_ahead
from srcad.lower.elementwise import magnitude
from srcad.lower.indexing import count_of
from srcad.lower.sites import Site
from srcad.lower.tapes import Level
from srcad.ops import LoopParts
from srcad_codegen.ir import commands
from srcad_codegen.ir.expressions import (
    BOOL,
    FALSE,
    INT,
    ONE,
    TRUE,
    ZERO,
    Affine,
    Buffer,
    Expr,
    Index,
    Load,
    Var,
    View,
    cell,
    constant,
    is_zero,
    nonnegative,
)
from srcad_codegen.ir.statements import (
    Alloc,
    ArrayType,
    Block,
    Check,
    For,
    Handle,
    If,
    Let,
    Operand,
    ScalarType,
    Store,
    While,
)

_VAST = 2**61


class _Variable:
    """Holds a value that changes: a scalar in a cell, a small array in place, or a reference."""

    def __init__(self, lowering: Lowering, value: Value) -> None:
        self.lowering = lowering
        self.type = lowering.crossing_type(value)
        self.shape: list[Affine | None] = []  # the extents that every value of it has
        self.home: Buffer | View | Handle
        if isinstance(self.type, ScalarType):
            self.home = cell(self.type.dtype, value.name or "s")
            lowering.emit(Alloc(self.home))
        elif isinstance(self.type, ArrayType) and self.type.contiguous and is_small(value):
            shape = [Affine.of(extent or 0) for extent in value.dims]
            storage = lowering.storage_of(value)
            self.home = lowering.allocate(self.type.dtype, shape, value.name or "a", storage)
        else:
            self.home = lowering.new_handle(self.type, value.name)

    def prepare(self, value: Value) -> Operand:
        """What to assign, in a form that assignments to other variables do not change."""
        if isinstance(self.type, ScalarType):
            return self.lowering.scalar(value, self.type.dtype)
        if isinstance(self.home, View):
            return self.lowering.copy(self.lowering.array(value))
        return self.lowering.operand(value, self.type)

    def assign(self, operand: Operand) -> None:
        if isinstance(self.home, Handle):
            self.lowering.emit(commands.Move((self.home,), (operand,)))
        elif isinstance(operand, View):
            assert isinstance(self.home, View)
            arrays.assign(self.lowering, self.home, operand)
        else:
            assert isinstance(self.home, Buffer) and not isinstance(operand, Handle)
            self.lowering.emit(Store(self.home, (), operand))

    def copy_instead(self, value: Value, blocks: list[Block]) -> None:
        """Defines `value` as an array of its own, which `blocks` fill in place of assigning it."""
        home = self.lowering.new(value, tuple(filter(None, self.shape)))
        for block in blocks:
            for position, statement in enumerate(block):
                if isinstance(statement, commands.Move) and statement.results[0] is self.home:
                    (source,) = statement.operands
                    assert isinstance(source, View)
                    with self.lowering.nested() as copying:
                        arrays.assign(self.lowering, home, source)
                    block[position : position + 1] = copying
                    break

    def define(self, value: Value) -> None:
        if isinstance(self.home, Handle):
            command = commands.Move(operands=(self.home,))
            self.lowering.receive(command, [value], [self.type], self.shape)
        elif isinstance(self.home, View):
            self.lowering.values[value] = self.home
        else:
            self.lowering.values[value] = self.lowering.let(Load(self.home), value.name or "t")


def _is_float(value: Value) -> bool:
    return isinstance(value.type, ir.Scalar) and value.dtype.kind == "f"


def _is_constant_data(lowering: Lowering, value: Value) -> bool:
    type_ = lowering.crossing_type(value)
    is_array = isinstance(type_, ArrayType)
    return isinstance(type_, ScalarType) or (is_array and not lowering.classes.is_written(value))


def _lower_in_line(lowering: Lowering, op: Op, region: Region) -> None:
    """The side of a branch that is known to run, so that its loops can fuse with those around."""
    lowering.lower(region)
    for result, value in zip(op.results, region.results):
        type_ = lowering.crossing_type(result)
        if isinstance(total := lowering.values.get(value), Total):
            lowering.values[result] = total
        elif isinstance(type_, ScalarType):
            lowering.values[result] = lowering.scalar(value, type_.dtype)
        else:
            array = lowering.operand(value, type_)
            assert isinstance(array, View)
            lowering.values[result] = array


@rule(ops.Branch)
def lower_if(lowering: Lowering, op: Op) -> None:
    condition = lowering.scalar(op.args[0], BOOL)
    if condition in (TRUE, FALSE) and all(_is_constant_data(lowering, x) for x in op.results):
        _lower_in_line(lowering, op, op.regions[0 if condition == TRUE else 1])
        return
    if _guesses_side(lowering, op, condition):
        return
    variables = [_Variable(lowering, result) for result in op.results]
    boundary = Var(BOOL).serial
    shapes: list[list[Index]] = [[] for _ in variables]
    blocks = []
    may_rerun = lowering.may_rerun
    test = op.args[0].op
    lowering.branches.append(test is not None and any(map(_is_float, test.args)))
    for region in op.regions:
        lowering.may_rerun = may_rerun
        with lowering.nested() as block:
            lowering.lower(region)
            for slot, value in enumerate(region.results):
                if isinstance(total := lowering.values.get(value), Total):
                    lowering.values[op.results[slot]] = total
                    continue
                variables[slot].assign(operand := variables[slot].prepare(value))
                if isinstance(operand, View):
                    shapes[slot].append(lowering.canonical(operand.shape))
        blocks.append(block)
    lowering.branches.pop()
    for result, variable, sides in zip(op.results, variables, shapes):
        variable.shape = [
            a if a == b and all(var.serial < boundary for var in a.variables()) else None
            for a, b in zip(*sides)
        ]
        is_sized = isinstance(variable.type, ArrayType) and None not in variable.shape
        if is_sized and isinstance(variable.home, Handle) and _copies_out(lowering, [result]):
            variable.copy_instead(result, blocks)
    lowering.emit(If(condition, *blocks))
    for result, variable in zip(op.results, variables):
        if result in lowering.values:
            continue
        if (origin := lowering.plan.origin(result)) is result:
            variable.define(result)
        else:
            lowering.values[result] = lowering.get(origin)


def _copies_out(lowering: Lowering, results: list[Value]) -> bool:
    """Whether a branch in a loop hands on copies of these, so that the loop holds no references."""
    by_value = all(lowering.classes.by_value(result) for result in results if result.is_array)
    return bool(lowering.tapes.levels) and by_value and lowering.copies_in_loops()


def _guesses_side(lowering: Lowering, op: Op, condition: Expr) -> bool:
    """Lowers only the side that has no callback, where the other would keep a loop on the host."""
    plain = [
        region
        for region in op.regions
        if not any(inner.is_a(ops.Callback) for outer in region.ops for inner in outer.walk())
    ]
    has_numbers = all(
        isinstance(lowering.crossing_type(x), ScalarType | ArrayType) for x in op.results
    )
    if len(plain) != 1 or not has_numbers or not _copies_out(lowering, op.results):
        return False
    (region,) = plain
    is_taken = condition if region is op.regions[0] else lowering.test("logical_not", condition)
    lowering.emit(Check(is_taken, lowering.site(Site(None, miss=lowering.target.copies_in_loops))))
    _lower_in_line(lowering, op, region)
    for result in op.results:
        if result.is_array and lowering.classes.is_written(result):
            array = lowering.array(result)
            arrays.assign(lowering, lowering.new(result, lowering.canonical(array.shape)), array)
    return True


@dataclasses.dataclass
class _Range:
    """The loop runs a counter over [start, stop). The user's index is `first + step * counter`."""

    start: Affine
    stop: Affine
    first: Affine = ZERO
    step: Affine = ONE


def _range(lowering: Lowering, loop: LoopParts) -> _Range:
    if loop.kind == "while":
        return _Range(ZERO, ZERO)
    start, stop, step = lowering.shape((loop.start, loop.stop, loop.step))
    if step == ONE and loop.is_counted:
        return _Range(start, stop)
    if any(_is_vast(lowering, bound) for bound in (start, stop, step)):
        return _Range(ZERO, _vast_count(lowering, start, stop, step), start, step)
    if step == ONE:
        return _Range(start, stop)
    if step.terms:
        rounding = lowering.integer("where", nonnegative(step), -ONE, ONE)
        count = lowering.integer("floor_divide", stop - start + step + rounding, step)
    else:
        count = count_of(
            lowering, stop - start if step.offset > 0 else start - stop, abs(step.offset)
        )
    return _Range(ZERO, count, start, step)


def _is_vast(lowering: Lowering, bound: Affine) -> bool:
    """Whether a constant or an argument, such as `sys.maxsize`, may overflow a loop's count."""
    given = Affine(tuple(term for term in bound.terms if term[0] in lowering.input_vars))
    return magnitude(lowering, given + bound.offset) >= _VAST


def _vast_count(lowering: Lowering, start: Affine, stop: Affine, step: Affine) -> Affine:
    """Without a sign, the distance between any two bounds fits."""
    rises = lowering.test("greater", step, ZERO)
    low, high, stride = (
        lowering.apply("where", rises, *pair)
        for pair in ((start, stop), (stop, start), (step, -step))
    )
    gap = lowering.apply("subtract", lowering.apply("subtract", high, low), ONE)
    later = lowering.apply("floor_divide", *(lowering.cast(n, "uint64") for n in (gap, stride)))
    later = lowering.apply("minimum", later, constant(_VAST, "uint64"))  # no run gets that far
    count = Affine.of(lowering.cast(later, INT)) + 1
    return Affine.of(lowering.apply("where", lowering.test("less", low, high), count, ZERO))


@rule(ops.Loop)
def lower_loop(lowering: Lowering, op: Op) -> None:
    _LoopLowering(lowering, LoopParts(op)).run()


class _LoopLowering:
    def __init__(self, lowering: Lowering, loop: LoopParts) -> None:
        self.lowering, self.loop = lowering, loop
        self.range = _range(lowering, loop)
        self.count = counted_ahead(lowering, loop)
        if self.count:
            self.range = _Range(lowering.index(loop.start), self.count)
        self.is_counted = loop.is_counted or self.count is not None
        self.variables: dict[int, _Variable] = {}
        self.totals: dict[int, Total] = {}
        self.position = lowering.position

    def run(self) -> None:
        lowering, loop = self.lowering, self.loop
        for slot in range(len(loop.initial)):
            self._enter(slot)
        before = lowering.block
        if self.is_counted:
            with lowering.loop(self.range.start, self.range.stop, loop.index.name or "i") as inner:
                inner.reverse = loop.kind == "reversed"
                self._iteration(self._level(inner, before))
            lowering.values[loop.end] = self.count or lowering.index(loop.stop)
        else:
            self._run_with_exit()
        for slot, final in enumerate(loop.final):
            if slot in self.variables:
                self.variables[slot].define(final)
            elif slot not in self.totals:
                lowering.values[final] = lowering.values[loop.carried[slot]]
            elif isinstance(lowering.values.get(loop.initial[slot]), Total):
                lowering.values[final] = self.totals[slot]
            else:
                lowering.values[final] = lowering.let(
                    Load(self.totals[slot].cell), final.name or "t"
                )

    def _run_with_exit(self) -> None:
        lowering, loop = self.lowering, self.loop
        is_while, before = loop.kind == "while", lowering.block
        idle = lowering.test("logical_not", lowering.scalar(loop.stop, BOOL)) if is_while else FALSE
        done = lowering.new_cell(idle, "done")
        end = lowering.new_cell(lowering.index(loop.start), "end")

        def iterate(inner: For) -> None:
            self._iteration(self._level(inner, before), done)
            lowering.emit(Store(end, (), lowering.index(loop.index) + self.range.step))

        if is_while:
            with lowering.nested() as body:
                counter = lowering.extent()
                lowering.emit(Let(counter, Load(end)))
                iterate(For(counter, ZERO, ZERO, body))
            lowering.emit(While(done, body))
        else:
            with lowering.loop(self.range.start, self.range.stop, loop.index.name or "i") as inner:
                inner.until = done
                iterate(inner)
        lowering.values[loop.end] = lowering.let(Load(end), "end")

    def _enter(self, slot: int) -> None:
        lowering, loop = self.lowering, self.loop
        initial, carried = loop.initial[slot], loop.carried[slot]
        found = lowering.values.get(initial)
        if isinstance(found, Total) or lowering.plan.accumulation(loop, slot):
            if not isinstance(found, Total):
                start = lowering.scalar(initial, carried.dtype.name)
                found = Total(lowering.new_cell(start, carried.name or "total"))
            self.totals[slot] = lowering.values[carried] = found
        elif lowering.plan.is_invariant(loop, slot):
            lowering.values[carried] = lowering.get(initial)
        else:
            variable = self.variables[slot] = _Variable(lowering, carried)
            operand = variable.prepare(initial)
            may_guess = lowering.may_rerun and lowering.may_guess("shape")
            if isinstance(variable.home, Handle) and isinstance(operand, View) and may_guess:
                # An array that starts empty, or as a stand-in, is going to grow.
                shape = lowering.canonical(operand.shape)
                variable.shape = [None if extent == ZERO else extent for extent in shape]
                is_by_value = lowering.classes.by_value(carried)
                if is_by_value and ZERO not in shape and lowering.copies_in_loops():
                    storage, hint = lowering.storage_of(carried), carried.name or "a"
                    variable.home = lowering.allocate(operand.dtype, shape, hint, storage)
            variable.assign(operand)
            if isinstance(variable.home, View):
                lowering.reassigned.add(variable.home.buffer)

    def _level(self, inner: For, before: Block) -> Level:
        tapes = dict(zip(self.loop.collected, self.loop.tapes))
        dense = {
            value: tape
            for value, tape in tapes.items()
            if self.is_counted and may_be_dense(self.lowering, value, tape)
        }
        return Level(inner, before, tapes, dense, self.lowering.extents)

    def _iteration(self, level: Level, done: Buffer | None = None) -> None:
        lowering, loop = self.lowering, self.loop
        offset = lowering.integer("multiply", Affine.of(level.loop.var), self.range.step)
        lowering.values[loop.index] = self.range.first + offset
        for slot, variable in self.variables.items():
            variable.define(loop.carried[slot])
        lowering.tapes.levels.append(level)
        lowering.lower(loop.body)
        lowering.position = self.position
        for value, tape in zip(loop.collected, loop.tapes):
            lowering.values[tape] = collect(lowering, value, tape, lowering.get(value))
        lowering.tapes.levels.pop()

        if done:
            stops = lowering.test("logical_not", lowering.scalar(loop.go_on, BOOL))
            lowering.emit(Store(done, (), stops))
        updates = [(v, v.prepare(loop.following[slot])) for slot, v in self.variables.items()]
        for variable, operand in updates:
            if isinstance(operand, View):
                for known, extent in zip(variable.shape, operand.shape):
                    if known and not lowering.guess("shape", extent - known, equal=True):
                        lowering.insist("shape", is_zero(lowering.facts.canonical(extent - known)))
            variable.assign(operand)
