"""Arrays from outside in which a solver's function keeps its intermediate results.

Each call gets a copy. That is exact if no call reads what an earlier one has left, which the
function checks as it runs, and if nothing else reads the array afterwards.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from srcad import ops
from srcad.analysis.storage import Storage, root
from srcad.errors import Position, UnsupportedError
from srcad.frontend.model.trace import Restart, refuse, trace
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, substitute
from srcad.ir.types import Array

_BOOL = np.dtype(bool)
_SHARED = ("several solves share a scratch array",)
_CARRIED = (
    "a function that a solver calls reads what an earlier call has left in an array\n"
    "Write each entry before reading it, or make the array inside the function."
)
_LEFT_OVER = "something else reads an array that this solver's function writes to"
_WAY_OUT = "Make the array inside the solver's function."


@dataclasses.dataclass
class Uses:
    """The solves that write to one array."""

    sites: set[object] = dataclasses.field(default_factory=set)
    positions: set[Position | None] = dataclasses.field(default_factory=set)
    captures: set[Value] = dataclasses.field(default_factory=set)  # the copies that they start from


@dataclasses.dataclass(frozen=True)
class _Marks:
    """For each entry of a view: whether this call has written it, and has read it before that."""

    written: Value
    inherited: Value
    is_exact: bool = True  # otherwise these are the marks of some array that contains the view


def localise(block: Block, array: Value, may_be_returned: bool) -> None:
    """Make `block` work on a copy of `array`."""
    storage = Storage.of(block)
    if not array.is_array or storage.flows(array) or root(array) is not array:
        refuse("cannot follow how a solver's function changes this from outside", _WAY_OUT)
    uses = trace.scratch.setdefault(array, Uses())
    uses.sites.add(trace.site())
    uses.positions.add(builder.cursor.position)
    if len(uses.sites) > 1 and _SHARED not in trace.hints.observed:
        trace.hints.observed[_SHARED] = True
        raise Restart
    users = [op for op in block.walk() if any(root(arg) is array for arg in op.args)]
    if not may_be_returned and any(_is_solvers_read(op) for op in users):
        refuse(
            "a solver's function returns an array that its next call overwrites, "
            "while SciPy still holds it",
            "Return a `.copy()` of it.",
        )
    with builder.building() as prologue:
        own = ops.copy(array, "K")
        whole = _Marks(ops.zeros(ops.shape(array), _BOOL), ops.zeros(ops.shape(array), _BOOL))
    marks = {array: whole}
    for op in users:
        with builder.before(op):
            _mark(op, marks)
    substitute(block.ops, {array: own})
    block.insert(0, prologue.ops)
    # An entry that no call writes is a constant, as the ends of a grid may be.
    writes_alike = all(_is_same_in_each_call(op, storage) for op in storage.writers(array))
    with builder.building(block):
        suspects = whole.inherited
        if writes_alike and _SHARED not in trace.hints.observed:
            suspects = suspects & whole.written
        is_carried = ops.reduce("any", suspects, range(array.ndim))
        ops.require(ops.apply("logical_not", is_carried), UnsupportedError, _CARRIED)


def _is_solvers_read(op: Op) -> bool:
    return op.position == builder.cursor.position and not op.is_a(ops.Dim)


def _mark(op: Op, marks: dict[Value, _Marks]) -> None:
    """Emit what `op` does to the marks."""
    if op.is_a(ops.Dim):
        return
    first = marks.get(op.args[0])
    if first is not None and op.is_a(ops.Index) and first.is_exact:
        part = _part(first, ops.key_of(op))
        return marks.update({op.result: part}) if op.is_view else _read(part)
    if first is not None and op.is_view:
        return marks.update({op.result: dataclasses.replace(first, is_exact=False)})
    is_write = first is not None and op.args[0] in op.primitive.written(op)
    for operand in op.args[1:] if is_write else op.args:
        if operand in marks:
            _read(marks[operand])
    if first is None or not is_write:
        return
    if not (first.is_exact and op.is_a(ops.Store, ops.Scatter)):
        refuse("cannot follow this write by a solver's function to an array from outside", _WAY_OUT)
    part = _part(first, ops.key_of(op)) if op.is_a(ops.Store) else first
    if not op.primitive.overwrites(op):
        _read(part)
    if op.is_a(ops.Store):
        ops.store(part.written, [], True)
    else:
        ops.scatter(first.written, op.args[2:], True)


def _part(marks: _Marks, key: Sequence[object]) -> _Marks:
    written = ops.index(marks.written, key, keep_array=True)
    return _Marks(written, ops.index(marks.inherited, key, keep_array=True))


def _read(marks: _Marks) -> None:
    ops.store(marks.inherited, [], marks.inherited | ops.apply("logical_not", marks.written))


def _is_same_in_each_call(write: Op, storage: Storage) -> bool:
    """Whether constants and extents alone decide which entries it writes."""
    around = list(storage.ancestors(storage.parent[write]))
    if not all(op.is_a(ops.Loop) and ops.LoopParts(op).is_counted for op in around):
        return False
    loops = list(map(ops.LoopParts, around))
    pending = [*write.args[2:], *(bound for loop in loops for bound in loop.bounds)]
    target = write.args[0]
    while target.op is not None and target.op.is_view:
        target, *indices = target.op.args
        pending += indices
    while pending:
        value = pending.pop()
        op = value.op
        if isinstance(value, Const) or any(value is loop.index for loop in loops):
            continue
        if op is not None and op.is_a(ops.Dim) and root(op.args[0]) is target:
            continue
        if op is not None and op.is_a(ops.Dim) and not trace.loops and _is_argument(op.args[0]):
            continue
        if op is None or op.regions or op.is_a(ops.Dim) or isinstance(value.type, Array):
            return False
        pending += op.args
    return True


def _is_argument(array: Value) -> bool:
    """Whether it is one that the solver passes, whose shape is the same in each call."""
    op = array.op
    return op is not None and op.is_a(ops.Copy) and op.args[0].op is None


def note_capture(array: Value, copy: Value) -> None:
    trace.scratch[array].captures.add(copy)


def check_unread(block: Block) -> None:
    """What a solve leaves in a scratch array is not known, so nothing may read it."""
    if not trace.scratch:
        return
    storage = Storage.of(block)
    for array, uses in list(trace.scratch.items()):
        solves = [copy.op for copy in uses.captures if copy.op and copy.op in storage.start]
        refusal = UnsupportedError(_LEFT_OVER, _WAY_OUT, next(iter(uses.positions)))
        if any(v.is_array and storage.find(v) == storage.find(array) for v in block.results):
            raise refusal
        for op in (op for op in storage.start if _reads(op, array, uses, storage)):
            is_later = any(_may_follow(op, solve, array, storage) for solve in solves)
            if is_later or not solves or op.position in uses.positions:
                raise refusal
        if solves:
            del trace.scratch[array]


def _reads(op: Op, array: Value, uses: Uses, storage: Storage) -> bool:
    if op.is_a(ops.Dim) or op.is_view or not uses.captures.isdisjoint(op.results):
        return False
    if op.is_a(ops.Callback) and op.position in uses.positions:  # SciPy's own solve
        return False
    operands = op.args[1:] if op.is_a(ops.Store) and op.primitive.overwrites(op) else op.args
    return any(v.is_array and storage.find(v) == storage.find(array) for v in operands)


def _may_follow(op: Op, solve: Op, array: Value, storage: Storage) -> bool:
    common = set(storage.ancestors(op)) & set(storage.ancestors(solve))
    if array.op in storage.start:  # a loop around its making has another in each turn
        common -= set(storage.ancestors(array.op))
    return storage.start[op] > storage.start[solve] or any(o.is_a(ops.Loop) for o in common)
