"""Lowers reads and writes through slices, integers and index arrays."""

from __future__ import annotations

from collections.abc import Sequence

from srcad import ops
from srcad.analysis.storage import root
from srcad.ir.nodes import Const, Op, Value
from srcad.lower import arrays
from srcad.lower.arrays import Array, Formula
from srcad.lower.context import Lowering, rule
from srcad.lower.reductions import reduced
from srcad.lower.writer import Writer
from srcad.ops import key_of
from srcad_codegen.ir.expressions import (
    INT,
    ONE,
    ZERO,
    Affine,
    Expr,
    Index,
    Load,
    View,
    is_zero,
    nonnegative,
)
from srcad_codegen.ir.operations import identity
from srcad_codegen.ir.statements import Let, Store

_OUT_OF_BOUNDS = "index {{}} is out of bounds for axis {} with size {{}}"


def checked_position(writer: Writer, at: Affine, length: Affine, message: str) -> Affine:
    """Where a Python index points, after checking that it is in range."""
    in_loop = any(var in writer.loop_starts for var in at.variables())
    if writer.facts.proves(at) or (in_loop and writer.guess("index", at)):
        _guess_long_enough(writer, at, length)
        writer.require([length - at - 1], IndexError, message, at, length)
        return at
    writer.require([at + length, length - at - 1], IndexError, message, at, length)
    return _wrapped(writer, at, length)


def _guess_long_enough(writer: Writer, at: Affine, length: Affine) -> None:
    """A check in a branch cannot move out of its loop, and would keep that from vectorising."""
    if writer.branches and all(writer.branches) and all(by > 0 for _, by in at.terms):
        lasts = {
            var: writer.loop_stops[var] - 1 for var in at.variables() if var in writer.loop_stops
        }
        room = writer.facts.canonical(length - at.substitute(lasts) - 1)
        if lasts and writer.input_vars.issuperset(room.variables()):
            writer.guess("cover", room)


def _wrapped(writer: Writer, at: Affine, length: Affine) -> Affine:
    if writer.facts.proves(at):
        return at
    if writer.facts.proves(-at - 1):
        return at + length
    position = writer.integer("where", nonnegative(at), at, at + length)
    writer.assume(position, length - position - 1)
    return position


def _slice_bound(writer: Writer, bound: Affine, length: Affine, lowest: int) -> Affine:
    """Where a bound points, clamped to between `lowest` and `length + lowest`."""
    looks_negative = all(factor < 0 for _, factor in bound.terms) and bound.offset <= 0
    if not writer.facts.proves(bound) and looks_negative and writer.guess("slice", -bound - 1):
        bound += length
    elif not writer.guess("slice", bound):
        bound = writer.integer("where", nonnegative(bound), bound, bound + length)
    if not writer.guess("slice", bound - lowest):
        bound = writer.integer("maximum", bound, Affine((), lowest))
    if not writer.guess("slice", length + lowest - bound):
        bound = writer.integer("minimum", bound, length + lowest)
    return bound


def count_of(writer: Writer, span: Affine, step: int) -> Affine:
    """How many multiples of a positive step lie in [0, span), for a span of at least zero."""
    return span if step == 1 else writer.integer("floor_divide", span + step - 1, Affine((), step))


def _slice(lowering: Lowering, part: slice, length: Affine) -> tuple[Affine, Affine, int]:
    """The first position, the count and the step."""
    step = 1 if part.step is None else int(part.step.value)
    ends = (ZERO, length) if step > 0 else (length - 1, -ONE)
    start, stop = (
        end if bound is None else _slice_bound(lowering, lowering.index(bound), length, -(step < 0))
        for bound, end in zip((part.start, part.stop), ends)
    )
    span = stop - start if step > 0 else start - stop
    if not lowering.guess("slice", span):
        span = lowering.integer("maximum", span, ZERO)
    return start, count_of(lowering, span, abs(step)), step


def _has_constant_steps(op: Op) -> bool:
    steps = [part.step for part in key_of(op) if isinstance(part, slice) and part.step is not None]
    return all(isinstance(step, Const) and 0 < abs(step.value) < 2**31 for step in steps)


def _selected(lowering: Lowering, op: Op) -> Array:
    array = lowering.array(op.args[0])
    rank = len(array.shape)
    origin: list[Affine] = []
    shape, steps = [], []
    for part in key_of(op):
        axis = len(origin)
        if part is None:
            shape.append(ONE)
            steps.append(arrays.along(None, rank))
        elif isinstance(part, slice):
            start, count, step = _slice(lowering, part, lowering.facts.canonical(array.shape[axis]))
            origin.append(start)
            shape.append(count)
            steps.append(arrays.along(axis, rank, step))
        else:
            at, message = lowering.index(part), _OUT_OF_BOUNDS.format(axis)
            origin.append(checked_position(lowering, at, array.shape[axis], message))
    return arrays.remapped(lowering, array, shape, tuple(origin), steps)


@rule(ops.Index)
def lower_index(lowering: Lowering, op: Op) -> None:
    if not _has_constant_steps(op):
        lowering.delegate(op)
        return
    selected = _selected(lowering, op)
    is_view = op.result.is_array
    lowering.values[op.result] = selected if is_view else arrays.read(lowering, selected, ())


def _apart_from(lowering: Lowering, array: Array, target: View) -> Array:
    """`array`, or a copy if writing to `target` might change it. Fusion undoes needless copies."""
    storage = target.buffer.storage
    if any(view.buffer.storage is storage for view in arrays.sources(array)):
        return lowering.copy(array)
    return array


def _right_side(lowering: Lowering, op: Op, target: View, shape: Index) -> Array:
    value = _apart_from(lowering, lowering.array(op.args[1], target.dtype), target)
    return arrays.stretched(lowering, value, shape, check=True)


@rule(ops.Store)
def lower_store(lowering: Lowering, op: Op) -> None:
    if not _has_constant_steps(op):
        lowering.delegate(op)
        return
    target = _selected(lowering, op)
    assert isinstance(target, View)
    value = _right_side(lowering, op, target, target.shape)
    arrays.assign(lowering, target, value, "add" if op.as_a(ops.Store).adds else None)


def _check_entries(
    lowering: Lowering, value: Value, length: Affine, axis: int, leading: Index
) -> None:
    """Checks a whole index array at once, so that the loops that use it need no checks.

    NumPy does not look at one that is stretched to no entries.
    """
    indices = lowering.array(value, INT)
    key = "checked", value, lowering.facts.canonical(length)
    if lowering.facts.recall(key):
        return
    source = root(value).op
    is_range = source and source.is_a(ops.Arange) and len(indices.shape) == 1
    if is_range and all(len(n.terms) == 1 and not n.offset for n in (indices.shape[0], length)):
        # It usually runs over the whole axis, and then its loop can fuse with that axis's.
        lowering.guess("arange", indices.shape[0] - length, equal=True)
    own = lowering.canonical(indices.shape)
    stretches = [n for n in lowering.canonical(leading) if own and n not in own]
    may_be_empty = [n for n in stretches if not lowering.facts.proves(n - 1)]
    if extremes := _extremes(lowering, value, indices, length):
        lowest, highest = extremes
        for test, at, limit in (("less", highest, length), ("greater_equal", lowest, -length)):
            holds = lowering.test(test, at, limit)
            for extent in may_be_empty:
                holds = lowering.test("logical_or", holds, lowering.let(is_zero(extent)))
            lowering.check(holds, IndexError, _OUT_OF_BOUNDS.format(axis), at, length)
    if not (may_be_empty or lowering.classes.is_written(value)):
        lowering.facts.remember(key, ONE, lowering.span)


def _extremes(lowering: Lowering, value: Value, indices: Array, length: Affine) -> list[Affine]:
    """The lowest and the highest index, or nothing if all are known to be in range."""
    names = "minimum", "maximum"
    if known := [x for name in names if (x := lowering.facts.recall((name, value)))]:
        return known
    extremes = {op: lowering.new_cell(identity(op, INT), op) for op in names}
    doubtful = False

    def visit(index: Index) -> None:
        nonlocal doubtful
        at = Affine.of(lowering.cast(arrays.read(lowering, indices, index), INT))
        if not (lowering.facts.proves(at) and lowering.facts.proves(length - at - 1)):
            doubtful = True
            for op, extreme in extremes.items():
                lowering.emit(Store(extreme, (), at, op))

    lowering.nest(indices.shape, visit)
    if not doubtful:
        return []
    found = [Affine.of(lowering.let(Load(extreme))) for extreme in extremes.values()]
    if not lowering.classes.is_written(value):
        for name, extreme in zip(names, found):
            lowering.facts.remember((name, value), extreme, lowering.span)
    return found


class _Picker:
    """Maps an index of `x[indices]` to an index of `x`."""

    def __init__(self, lowering: Lowering, array: Array, values: Sequence[Value]) -> None:
        self.lowering, self.lengths = lowering, array.shape
        given = [lowering.array(value, INT) for value in values]
        self.leading = arrays.common_shape(lowering, [each.shape for each in given], IndexError)
        for axis, value in enumerate(values):
            _check_entries(lowering, value, array.shape[axis], axis, self.leading)
        self.indices = [arrays.stretched(lowering, each, self.leading) for each in given]
        self.shape = self.leading + array.shape[len(values) :]

    def locate(self, index: Index) -> Index:
        lowering, rank = self.lowering, len(self.leading)
        entries = [arrays.read(lowering, each, index[:rank]) for each in self.indices]
        picked = [
            _wrapped(lowering, Affine.of(lowering.cast(entry, INT)), length)
            for entry, length in zip(entries, self.lengths)
        ]
        return (*picked, *index[rank:])


@rule(ops.Gather)
def lower_gather(lowering: Lowering, op: Op) -> None:
    array = lowering.array(op.args[0])
    picker = _Picker(lowering, array, op.args[1:])

    def evaluate(index: Index) -> Expr:
        return arrays.read(lowering, array, picker.locate(index))

    parts = [array, *picker.indices]
    lowering.define(op.result, Formula(array.dtype, picker.shape, evaluate, parts, own_cost=3))


@rule(ops.Scatter)
def lower_scatter(lowering: Lowering, op: Op) -> None:
    target = lowering.array(op.args[0])
    assert isinstance(target, View)
    picker = _Picker(lowering, target, op.args[2:])
    picker.indices = [_apart_from(lowering, each, target) for each in picker.indices]
    value = _right_side(lowering, op, target, picker.shape)
    combine = "add" if op.as_a(ops.Scatter).adds else None

    def put(index: Index) -> None:
        entry = arrays.read(lowering, value, index)
        arrays.write(lowering, target, picker.locate(index), entry, combine)

    lowering.nest(picker.shape, put, ordered=not combine)


@rule(ops.Positions)
def lower_positions(lowering: Lowering, op: Op) -> None:
    mask = lowering.array(op.args[0])
    rank = len(mask.shape)
    total = reduced(lowering, mask, range(rank), "add", INT)
    lowering.emit(Let(count := lowering.extent(), arrays.read(lowering, total, ())))
    # Each entry is written to the next free place, which only a true one then takes. That needs
    # one place to spare, and no branch.
    room = lowering.allocate(INT, (Affine.of(rank), Affine.of(count) + 1), "positions")
    found = lowering.new_cell(ZERO, "found")

    def visit(index: Index) -> None:
        place = Affine.of(lowering.let(Load(found)))
        for axis, at in enumerate(index):
            arrays.write(lowering, room, (Affine.of(axis), place), at)
        step = Affine.of(lowering.cast(arrays.read(lowering, mask, index), INT))
        lowering.emit(Store(found, (), place + step))

    lowering.nest(mask.shape, visit, ordered=True)
    shape = room.shape[0], Affine.of(count)
    lowering.define(op.result, arrays.window(room, shape, (ZERO, ZERO), room.steps))
