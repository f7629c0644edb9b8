"""Reads and writes through basic indices (`index`, `store`) and index arrays (`gather`, `scatter`).

Negative indices count from the end, indices out of range raise IndexError, and slices clamp. A
write acts as if its right side had been copied first.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from srcad.ir import builder, layouts
from srcad.ir.layouts import Layout, LayoutOf
from srcad.ir.nodes import Axis, Const, Op, Value, aligned_axes, as_value, is_const
from srcad.ir.primitive import Aliasing, Fresh, ReverseSweep
from srcad.ir.types import INT, Array, Dims, broadcast_dims, numeric
from srcad.ops.elementwise import apply, where
from srcad.ops.linear import Linear
from srcad.ops.shapes import View, arange, broadcast, copy, dim, reshape, shape

HOLE = "_"  # stands in a key's pattern for the next operand
EVERYTHING = slice(None)


def fill_key(pattern: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
    remaining: Iterator[Any] = iter(operands)

    def fill(part: Any) -> Any:
        if isinstance(part, tuple):
            return slice(*map(fill, part))
        return next(remaining) if part == HOLE else None

    return [fill(part) for part in pattern]


def key_of(op: Op) -> list[Any]:
    """The key of an `index` or a `store`: an integer Value or a slice of Values (or None) for
    every axis of the array, and None for each new axis."""
    if isinstance(op.primitive, Index):
        return fill_key(op.primitive.pattern, op.args[1:])
    return fill_key(op.as_a(Store).pattern, op.args[2:])


def sliced_axis(op: Op, axis: int) -> tuple[int, slice]:
    """The operand's axis and the slice behind an axis of a view, which must not be a new one."""
    source = -1
    for part in key_of(op):
        if part is not None:
            source += 1
        if part is None or isinstance(part, slice):
            if not axis:
                return source, part or EVERYTHING
            axis -= 1
    raise AssertionError("no such axis")


def _key_text(pattern: Sequence[Any], operands: Sequence[str], keeps_array: bool) -> str:
    parts = []
    for part in fill_key(pattern, operands):
        if isinstance(part, slice):
            step = f":{part.step}" if part.step else ""
            part = f"{part.start or ''}:{part.stop or ''}{step}"
        parts.append(str(part))
    while len(parts) > 1 and parts[-1] == ":":
        parts.pop()
    return ", ".join([*parts, *(["..."] if keeps_array else [])]) or "()"


@dataclasses.dataclass(frozen=True)
class Index(View):
    """`index(x, *integers)`: a view, or a scalar load if the result is a Scalar."""

    label = "index"
    selects = reads_by_entry = True

    pattern: tuple[Any, ...]

    def python(self, op: Op, *args: str) -> str:
        zero_dimensional = op.result.is_array and not op.result.ndim
        return f"{args[0]}[{_key_text(self.pattern, args[1:], zero_dimensional)}]"

    def may_raise(self, op: Op) -> bool:
        return HOLE in self.pattern

    def aliasing(self, op: Op) -> Aliasing:
        return Aliasing.VIEW if op.result.is_array else Aliasing.NONE

    def extent_sources(self, op: Op, axis: int) -> list[Axis | Value]:
        source, part = sliced_axis(op, axis)
        is_unit = part.step is None or is_const(part.step, 1) or is_const(part.step, -1)
        is_whole = is_unit and part.start is None and part.stop is None
        return [(op.args[0], source)] if is_whole else []

    def layout(self, op: Op, of: LayoutOf) -> Layout:
        base = of(op.args[0])
        if not base.is_ascending(op.args[0]):
            return layouts.UNKNOWN
        parts = [part for part in key_of(op) if part is not None]
        while parts and not isinstance(parts[0], slice):
            parts.pop(0)
        unit_step = not parts or parts[0].step is None or is_const(parts[0].step, 1)
        is_dense = base.is_dense and unit_step and all(part == EVERYTHING for part in parts[1:])
        strided = any(isinstance(part, slice) and part.step is not None for part in parts)
        rank = op.result.ndim
        return Layout(None if strided and rank > 1 else tuple(range(rank)), is_dense)

    def is_well_typed(self, op: Op) -> bool:
        return sum(part is not None for part in self.pattern) == op.args[0].ndim

    def shows_every_entry(self, op: Op) -> bool:
        parts = [part for part in key_of(op) if part is not None]
        pairs = zip(parts, op.args[0].dims)
        whole = all(part == EVERYTHING or (n == 1 and isinstance(part, Value)) for part, n in pairs)
        return whole and op.result.ndim > 0

    def transpose(self, op: Op, cotangent: Value, operand: int) -> Value:
        return index(cotangent, [_undone(part) for part in key_of(op)])

    def vjp(self, op: Op, sweep: ReverseSweep) -> None:
        cotangent = sweep.take(op.result)
        if cotangent is not None:
            store(sweep.buffer(op.args[0]), key_of(op), cotangent, add=True)


def _undone(part: Any) -> Any:
    """New axes are dropped again, and axes of length 1 that were dropped come back."""
    if part is None:
        return 0
    return part if isinstance(part, slice) else None


@dataclasses.dataclass(frozen=True)
class Write(Fresh, Linear):
    """Sets, or adds to, part of its first operand.

    The second operand has the first's dtype (or is weak), and broadcasts to that part.
    """

    linear_operands = 2
    pads = reads_by_entry = True

    adds: bool

    def overwrites(self, op: Op) -> bool:
        return not self.adds

    def is_well_typed(self, op: Op) -> bool:
        return op.args[0].is_array

    def written(self, op: Op) -> Sequence[Value]:
        return op.args[:1]

    def may_raise(self, op: Op) -> bool:
        return True


@dataclasses.dataclass(frozen=True)
class Store(Write):
    """`store(x, value, *integers)`."""

    label = "store"

    pattern: tuple[Any, ...]

    def python(self, op: Op, *args: str) -> str:
        whole = all(part == (None, None, None) for part in self.pattern)
        target = f"{args[0]}[{'...' if whole else _key_text(self.pattern, args[2:], False)}]"
        return f"{target} {'+=' if self.adds else '='} {args[1]}"

    def vjp(self, op: Op, sweep: ReverseSweep) -> None:
        target, value = op.args[:2]
        shadow, key = sweep.buffer(target), key_of(op)
        cotangent = copy(index(shadow, key)) if sweep.is_active(value) else None
        if not self.adds:
            store(shadow, key, target.dtype.type(0))
        if cotangent is not None:
            sweep.add(value, cotangent)


@dataclasses.dataclass(frozen=True)
class Gather(Fresh, Linear):
    """`gather(x, *indices)`: `x[indices]`, for integer arrays or scalars over the leading axes."""

    label = "gather"
    selects = reads_by_entry = True

    def is_cheap(self, op: Op) -> bool:
        return True

    def extent_sources(self, op: Op, axis: int) -> list[Axis | Value]:
        array, *indices = op.args
        from_end, trailing = op.result.ndim - axis, array.ndim - len(indices)
        if from_end <= trailing:
            return [(array, array.ndim - from_end)]
        return aligned_axes(indices, from_end - trailing)

    def layout(self, op: Op, of: LayoutOf) -> Layout:
        return layouts.c_order_if_all_are(op.result, op.args, of)

    def python(self, op: Op, *args: str) -> str:
        return f"{args[0]}[{', '.join(args[1:])}]"

    def may_raise(self, op: Op) -> bool:
        return True

    def vjp(self, op: Op, sweep: ReverseSweep) -> None:
        cotangent = sweep.take(op.result)
        if cotangent is not None:
            scatter(sweep.buffer(op.args[0]), op.args[1:], cotangent, add=True)


@dataclasses.dataclass(frozen=True)
class Scatter(Write):
    """`scatter(x, value, *indices)`. Repeated indices all add, or else the last one wins."""

    label = "scatter"

    def python(self, op: Op, *args: str) -> str:
        if self.adds:
            return f"np.add.at({args[0]}, {', '.join(args[2:]).join('()')}, {args[1]})"
        return f"{args[0]}[{', '.join(args[2:])}] = {args[1]}"

    def vjp(self, op: Op, sweep: ReverseSweep) -> None:
        target, value, *indices = op.args
        shadow = sweep.buffer(target)
        cotangent = gather(shadow, indices) if sweep.is_active(value) else None
        if not self.adds:
            if cotangent is not None and mask_of(indices) is None:
                cotangent = where(_last_writers(shadow, indices, cotangent), cotangent, 0.0)
            scatter(shadow, indices, target.dtype.type(0))
        if cotangent is not None:
            sweep.add(value, cotangent)


@dataclasses.dataclass(frozen=True)
class Positions(Fresh):
    """`positions(mask)`: where the true entries are, with a row of indices for each axis.

    Each array that the rows index has been checked to have the mask's extents on those axes.
    """

    label = "positions"

    def inputs(self, op: Op) -> Sequence[Value]:
        return ()

    def layout(self, op: Op, of: LayoutOf) -> Layout:
        return layouts.c_order(2)

    def python(self, op: Op, *args: str) -> str:
        return f"np.array(np.nonzero({args[0]}))"


def positions(mask: Value) -> list[Value]:
    """The index arrays that stand for a mask."""
    with builder.stamped(builder.cursor.position, True):  # nothing here can raise
        found = builder.emit(Positions(), [mask], [Array(INT.dtype, (mask.ndim, None))]).result
        return [index(found, [axis]) for axis in range(mask.ndim)]


def mask_of(indices: Sequence[Value]) -> Value | None:
    """The mask, if these are all its positions in order, and numbers. None then repeats."""
    rows = [index.op for index in indices if index.ndim]
    source = rows[0].args[0].op if rows and rows[0] and rows[0].is_a(Index) else None
    if source is None or not source.is_a(Positions) or source.args[0].ndim != len(rows):
        return None
    for axis, row in enumerate(rows):
        if not (row and row.is_a(Index) and row.args[0].op is source):
            return None
        if not is_const(key_of(row)[0], axis) or key_of(row)[1:] != [EVERYTHING]:
            return None
    return source.args[0]


def _last_writers(target: Value, indices: Sequence[Value], gathered: Value) -> Value:
    """True for each write of a scatter that no later one replaces."""
    trailing = target.ndim - len(indices)
    extents = shape(gathered)[: gathered.ndim - trailing]
    count = as_value(1)
    for extent in extents:
        count = count * extent
    tickets = reshape(arange(count), extents)
    lengths = [dim(target, axis) for axis in range(len(indices))]
    owners = broadcast(INT.dtype.type(0), lengths, is_blank=True)
    scatter(owners, indices, tickets)
    wins = apply("equal", gather(owners, indices), tickets)
    return index(wins, [*[EVERYTHING] * wins.ndim, *[None] * trailing])


def _parse(x: Value, key: Sequence[Any]) -> tuple[tuple[Any, ...], list[Value], Dims]:
    """The pattern and operands of a key, padded to all axes, and the extents that it selects."""
    used = sum(part is not None for part in key)
    if used > x.ndim:
        raise IndexError(
            f"too many indices for array: array is {x.ndim}-dimensional, but {used} were indexed"
        )
    pattern: list[Any] = []
    operands: list[Value] = []
    dims: list[int | None] = []
    extents = iter(x.dims)
    for part in [*key, *[EVERYTHING] * (x.ndim - used)]:
        if part is None:
            pattern.append(None)
            dims.append(1)
        elif isinstance(part, slice):
            bounds = [b if b is None else as_value(b) for b in (part.start, part.stop, part.step)]
            pattern.append(tuple(None if bound is None else HOLE for bound in bounds))
            operands += [bound for bound in bounds if bound is not None]
            dims.append(_slice_length(next(extents), bounds))
        else:
            next(extents)
            pattern.append(HOLE)
            operands.append(as_value(part))
    return tuple(pattern), operands, tuple(dims)


def _slice_length(extent: int | None, bounds: Sequence[Value | None]) -> int | None:
    if extent is None or not all(bound is None or isinstance(bound, Const) for bound in bounds):
        return None
    return len(range(extent)[slice(*(getattr(bound, "value", None) for bound in bounds))])


def index(x: Value, key: Sequence[Any], keep_array: bool = False) -> Value:
    """With `keep_array`, an integer for every axis gives a 0-d view instead of a scalar."""
    pattern, operands, dims = _parse(x, key)
    if not x.is_array or (dims and all(part == (None, None, None) for part in pattern)):
        return x
    result = Array(x.dtype, dims) if keep_array else numeric(x.dtype, dims)
    return builder.emit(Index(pattern), [x, *operands], [result]).result


def _fit(value: Any, rank: int) -> Value:
    """NumPy drops the leading size-1 axes of a right side whose rank is too high."""
    source = as_value(value)
    extra = source.ndim - rank
    if extra <= 0:
        return source
    if rank == 0 or any(n not in (1, None) for n in source.dims[:extra]):
        raise ValueError("could not broadcast the right side into the indexed shape")
    return reshape(source, shape(source)[extra:])


def store(x: Value, key: Sequence[Any], value: Any, add: bool = False) -> None:
    if x.op is not None and x.op.is_a(Index) and all(part == EVERYTHING for part in key):
        key, x = key_of(x.op), x.op.args[0]
    pattern, operands, dims = _parse(x, key)
    builder.emit(Store(add, pattern), [x, _fit(value, len(dims)), *operands], [])


def _gathered_dims(x: Value, indices: Sequence[Value]) -> Dims:
    return (*broadcast_dims(*(i.dims for i in indices)), *x.dims[len(indices) :])


def gather(x: Value, indices: Sequence[Value]) -> Value:
    return builder.emit(
        Gather(), [x, *indices], [Array(x.dtype, _gathered_dims(x, indices))]
    ).result


def scatter(x: Value, indices: Sequence[Value], value: Any, add: bool = False) -> None:
    builder.emit(Scatter(add), [x, _fit(value, len(_gathered_dims(x, indices))), *indices], [])
