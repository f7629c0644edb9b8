"""Decides which loops run in lanes, how those are laid out, and how many go in a chunk."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator

from srcad import ops
from srcad.ir.nodes import Axis, Const, Op, Value, as_value, free_values, walk
from srcad.ir.types import INT, ListOf, Opaque
from srcad.lanes.chunks import Independent, Shape
from srcad.lanes.extents import Foresight
from srcad.lanes.totals import is_total
from srcad.ops import LoopParts
from srcad.ops.indexing import sliced_axis

TARGETS = ("c", "numpy", "cuda")
_VECTOR_LANES = 16  # a few vectors, so that one's latency hides behind the others
IN_VECTORS = Shape(outermost=False, fixed_width=_VECTOR_LANES)
_LOOP_WEIGHT = 16  # how much more an operation counts for each loop around it
_LEAST_ARITHMETIC = 4  # operations for each gather in a loop, for lanes to pay
# Entries in the largest array of a chunk: what C's caches hold, and elsewhere a bound on memory.
_ENTRIES = {"c": 2**15, "numpy": 2**20, "cuda": 2**24}
_MOST_ENTRIES = 2**21  # where wide chunks are worth more than the caches
_ROWS_OF_A_PRODUCT = 48  # from about here on, a matrix product runs at full speed
_SHORT_ROW = 4
_UNKNOWN_EXTENT = 64
_SMALL = 36  # entries


def _is_small(value: Value) -> bool:
    return None not in value.dims and math.prod(n or 0 for n in value.dims) <= _SMALL


def shape_for(members: Independent, target: str) -> Shape | None:
    """None if the target runs the plain loop as well."""
    is_small = _has_small_state(members)
    has_loops = any(op.is_a(ops.Loop) for op in members.loop.body.walk())
    if target == "cuda" and is_small and has_loops:
        return None  # each member gets a thread
    if not is_small:
        return Shape(outermost=True, fixed_width=None)
    if target != "c":
        return Shape(outermost=False, fixed_width=None)
    count = members.loop.stop
    is_few = isinstance(count, Const) and count.value < _VECTOR_LANES
    fixed = int(count.value - members.loop.start.value) if is_few else _VECTOR_LANES  # type: ignore[attr-defined]
    return Shape(outermost=False, fixed_width=fixed) if fixed > 1 else None


def has_poor_rows(members: Independent) -> bool:
    """Whether directions work on what cannot fill vectors: rows of a few entries, or gathers.

    In C they then do better with their lanes side by side, as small values do.
    """
    if any(op.is_a(ops.Index) for op in members.users[members.loop.index]):
        return False  # each member has data of its own, which would have to be transposed
    work = [op for op, _ in _work(members)]
    if _has_small_state(members) or any(op.is_a(ops.Matmul) for op in work):
        return False
    last_axes = [op.result.dims[-1] for op in work if op.result.ndim > 1]
    has_short_rows = any(n is not None and 1 < n <= _SHORT_ROW for n in last_axes)
    return has_short_rows or any(op.is_a(ops.Gather) for op in work)


def fits_in_vectors(members: Independent) -> Value:
    """Emits whether there are enough members for a chunk of fixed width, and memory for it."""
    is_affordable = _Footprint(members).largest() <= _MOST_ENTRIES // _VECTOR_LANES
    return is_affordable & (_weak(members.loop.stop) >= _VECTOR_LANES // 2)


def _work(members: Independent) -> Iterator[tuple[Op, int]]:
    """The operations that compute something for each lane, with a guess at how often they run."""
    body, varies = members.loop.op, members.dependence.varies
    for op in members.loop.body.walk():
        if not op.regions and not op.is_view and len(op.results) == 1 and varies(op.result):
            around = members.storage.ancestors(op)
            loops = [o for o in around if o.is_a(ops.Loop)]
            yield op, _LOOP_WEIGHT ** loops.index(body)


def _has_small_state(members: Independent) -> bool:
    """Whether most work is on values too small to fill vectors by themselves."""
    balance = 0
    for op, weight in _work(members):
        if op.is_a(ops.Elementwise, ops.Reduce, ops.Matmul):
            is_small = all(map(_is_small, (op.result, *op.args)))
            balance += weight if is_small else -weight * _LOOP_WEIGHT // 4
    return balance > 0


def may_be_ensemble(op: Op) -> bool:
    """A quick look, before any analysis: the user's own loop, around one that has a state."""
    if op.derived or not op.is_a(ops.Loop):
        return False
    inner = [LoopParts(o) for o in op.regions[0].walk() if o.is_a(ops.Loop)]
    return not LoopParts(op).tapes and any(map(_is_recurrence, inner))


def _is_recurrence(loop: LoopParts) -> bool:
    """Whether each turn may wait for the last, so that the loop cannot fill vectors by itself."""
    for slot, carried in enumerate(loop.carried):
        is_number = not isinstance(carried.type, ListOf | Opaque) and carried.dtype.kind in "fc"
        if is_number and _is_small(carried) and not is_total(loop, slot):
            return True
    targets = [op.args[0] for op in loop.body.walk() if op.is_a(ops.Store)]
    return any(_is_small(target) and target in free_values(loop.body.ops) for target in targets)


def gains_from_lanes(members: Independent, is_differentiated: bool) -> bool:
    """Whether it needs masks, or has arrays to save. The C schedule interleaves plainer loops."""
    inside, diverges = list(members.loop.body.walk()), members.dependence.diverges
    loops = [LoopParts(op) for op in inside if op.is_a(ops.Loop)]
    if not is_differentiated:
        return any(diverges(loop.op) for loop in loops)
    if not all(loop.is_counted and not diverges(loop.op) for loop in loops):
        return False  # a tape of unknown length would take an allocation for each step
    has_arrays = any(op.result.is_array for op, weight in _work(members) if weight > 1)
    return has_arrays or any(map(diverges, inside))


def is_ensemble(members: Independent) -> bool:
    """Whether the members' own loops are mostly arithmetic on small values."""
    inner = [op for op, weight in _work(members) if weight > 1]
    if not all(_is_small(op.result) for op in inner if op.result.is_array):
        return False
    varies = members.dependence.varies
    arithmetic = sum(op.is_a(ops.Elementwise) and op.result.dtype.kind in "fc" for op in inner)
    gathers = sum(
        op.is_a(ops.Index, ops.Store, ops.Gather, ops.Scatter)
        and any(map(varies, op.args[2:] if op.primitive.written(op) else op.args[1:]))
        for op in members.loop.body.walk()
        if op.block is not members.loop.body
    )
    return arithmetic >= _LEAST_ARITHMETIC * max(gathers, 1) and _has_small_state(members)


def width_for(members: Independent, shape: Shape, targets: list[str]) -> Value:
    """Emits the number of members in a chunk: as many as fit, spread evenly over the chunks."""
    if shape.fixed_width is not None:
        return Const(shape.fixed_width)
    footprint = _Footprint(members).largest()
    budget = as_value(_ENTRIES[targets[0]])
    for target in targets[1:]:
        budget = ops.where(ops.target_in(target), _ENTRIES[target], budget)
    most = budget // footprint
    if any(op.is_a(ops.Matmul) and not _is_small(op.args[0]) for op, _ in _work(members)):
        affordable = as_value(_MOST_ENTRIES) // footprint
        most = _larger(most, _weak(ops.apply("minimum", affordable, _ROWS_OF_A_PRODUCT)))
    count = _larger(_weak(members.loop.stop) - members.loop.start, 1)
    most = _larger(most, 1)
    chunks = _larger((count + most - 1) // most, 1)
    return _larger((count + chunks - 1) // chunks, 1)


def _weak(number: Value) -> Value:
    return ops.cast(number, INT.dtype, weak=True)


def _larger(a: Value, b: Value | int) -> Value:
    return _weak(ops.apply("maximum", a, b))


class _Footprint(Foresight):
    """Estimates the entries of one member's largest array or tape."""

    def __init__(self, members: Independent) -> None:
        super().__init__([members.loop.op])
        self._members = members
        self._starts: dict[Value, Value] = {}
        for op in walk([members.loop.op]):
            for flow in op.primitive.flows(op):
                self._starts.setdefault(flow.target, flow.source)

    def sources(self, array: Value, axis: int) -> list[Axis | Value]:
        op = array.op
        if array in self._starts:
            return [(self._starts[array], axis)]
        if op is not None and op.is_a(ops.Index):
            return [(op.args[0], sliced_axis(op, axis)[0])]
        if op is not None and op.is_a(ops.Concatenate):
            return [(op.args[0], axis)]
        return super().sources(array, axis)[:1]

    def largest(self) -> Value:
        members, sizes = self._members, dict[Hashable, list[Value]]()
        for op in members.loop.body.walk():
            made = [value for value in op.results if value.is_array and not op.is_view]
            for value in filter(members.dependence.varies, made):
                factors = self._extents_of(value)
                sizes[_identity(factors)] = factors
            if op.is_a(ops.Loop):
                for value in filter(members.dependence.varies, LoopParts(op).collected):
                    factors = [*self._extents_of(value), *self._trip_counts(op)]
                    sizes[_identity(factors)] = factors
        largest = as_value(1)
        for factors in sizes.values():
            largest = _larger(largest, math.prod(factors, start=as_value(1)))
        return largest

    def _extents_of(self, value: Value) -> list[Value]:
        found = [self.extent((value, axis)) for axis in range(value.ndim)]
        return [_weak(extent) if extent else Const(_UNKNOWN_EXTENT) for extent in found]

    def _trip_counts(self, op: Op) -> Iterator[Value]:
        for holder in self._members.storage.ancestors(op):
            if holder is self._members.loop.op:
                return
            if holder.is_a(ops.Loop):
                loop = LoopParts(holder)
                stop = None if loop.kind == "while" else self.extent(loop.stop)
                yield _larger(stop, 1) if stop else Const(_UNKNOWN_EXTENT)


def _identity(factors: list[Value]) -> Hashable:
    return tuple(n.value if isinstance(n, Const) else n for n in factors)
