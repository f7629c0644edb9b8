"""Arrays while lowering: windows on memory, and formulas that their readers evaluate."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from srcad.lower.writer import Writer
from srcad_codegen.ir.expressions import INT, ONE, ZERO, Affine, Expr, Index, Load, View, is_zero
from srcad_codegen.ir.statements import Store


@dataclasses.dataclass(eq=False)
class Formula:
    """An array that is not in memory, unless it has been `stored` since."""

    dtype: str
    shape: Index
    evaluate: Callable[[Index], Expr]
    parts: Sequence[Array] = ()
    own_cost: int = 0
    stored: View | None = None

    def __post_init__(self) -> None:
        inner = [part for part in self.parts if isinstance(part, Formula) and not part.stored]
        self.cost: int = self.own_cost + sum(part.cost for part in inner)
        self.depth: int = 1 + max((part.depth for part in inner), default=0)


Array = View | Formula


def settled(array: Array) -> Array:
    return array.stored or array if isinstance(array, Formula) else array


def sources(array: Array) -> Iterator[View]:
    """The memory that reading an array reads."""
    pending = [array]
    while pending:
        array = settled(pending.pop())
        if isinstance(array, View):
            yield array
        else:
            pending += array.parts


def read(writer: Writer, array: Array, index: Index) -> Expr:
    array = settled(array)
    if isinstance(array, View):
        return writer.let(Load(array.buffer, array.locate(index)))
    return array.evaluate(index)


def write(
    writer: Writer, view: View, index: Index, value: Expr, combine: str | None = None
) -> None:
    writer.emit(Store(view.buffer, view.locate(index), writer.cast(value, view.dtype), combine))


def assign(writer: Writer, target: View, source: Array, combine: str | None = None) -> None:
    """`source` has the shape of `target`, and does not overlap it."""
    order = memory_order(target)
    steps = [along(axis, len(order)) for axis in order]
    target = window(target, [target.shape[axis] for axis in order], (ZERO,) * len(order), steps)
    source = permuted(writer, source, order)
    writer.nest(
        target.shape, lambda at: write(writer, target, at, read(writer, source, at), combine)
    )


def filled(value: Expr, shape: Sequence[Affine] = ()) -> Formula:
    return Formula(value.dtype, tuple(shape), lambda index: value)


def window(
    view: View, shape: Sequence[Affine], origin: Index, steps: Sequence[Sequence[int]]
) -> View:
    """Element `i` of the result is `view[origin + sum(i[a] * steps[a])]`."""
    axes = range(len(view.buffer.shape))
    combined = tuple(
        tuple(sum(step * inner[axis] for step, inner in zip(outer, view.steps)) for axis in axes)
        for outer in steps
    )
    return View(view.buffer, tuple(shape), view.locate(origin), combined)


def remapped(
    writer: Writer,
    array: Array,
    shape: Sequence[Affine],
    origin: Index,
    steps: Sequence[Sequence[int]],
) -> Array:
    """`window`, for any array."""
    array = settled(array)
    if isinstance(array, View):
        return window(array, shape, origin, steps)

    def evaluate(index: Index) -> Expr:
        inner = list(origin)
        for position, along in zip(index, steps):
            inner = [at + position * step if step else at for at, step in zip(inner, along)]
        return read(writer, array, tuple(inner))

    return Formula(array.dtype, tuple(shape), evaluate, [array])


def along(axis: int | None, rank: int, step: int = 1) -> list[int]:
    """The steps of an axis that follows `axis` of its source, or stands still."""
    return [step if other == axis else 0 for other in range(rank)]


def arranged(writer: Writer, array: Array, axes: Sequence[int | None], shape: Index) -> Array:
    """Axis `k` of the result is `axes[k]` of `array`, or repeats. Axes left out have one entry."""
    rank = len(array.shape)
    return remapped(writer, array, shape, (ZERO,) * rank, [along(axis, rank) for axis in axes])


def permuted(writer: Writer, array: Array, axes: Sequence[int]) -> Array:
    if list(axes) == list(range(len(array.shape))):
        return array
    return arranged(writer, array, axes, tuple(array.shape[axis] for axis in axes))


def memory_order(array: Array) -> list[int]:
    """The axes, from the longest stride to the shortest as far as is known."""
    array = settled(array)
    axes = range(len(array.shape))
    if not isinstance(array, View) or not all(map(any, array.steps)):
        return list(axes)
    return sorted(axes, key=lambda axis: [-abs(step) for step in array.steps[axis]])


def is_contiguous(writer: Writer, view: View) -> bool:
    """Whether a view is certain to be in C order."""
    buffer = view.buffer
    long = [axis for axis, extent in enumerate(view.shape) if not writer.same(extent, ONE)]
    rank = len(buffer.shape)
    own = [axis for axis, extent in enumerate(buffer.shape) if not writer.same(extent, ONE)]
    if long and buffer.strides is not None or len(long) > len(own):
        return False
    return all(
        list(view.steps[axis]) == along(inner, rank)
        and (axis == long[0] or writer.same(view.shape[axis], buffer.shape[inner]))
        for axis, inner in zip(reversed(long), reversed(own))
    )


def common_shape(
    writer: Writer, shapes: Sequence[Index], error: type[Exception] = ValueError
) -> Index:
    rank = max(map(len, shapes), default=0)
    result = [ONE] * rank
    for shape in shapes:
        for axis, extent in enumerate(shape, rank - len(shape)):
            result[axis] = writer.common_extent(result[axis], extent, error)
    return writer.canonical(result)


def stretched(writer: Writer, array: Array, shape: Index, check: bool = False) -> Array:
    """`array` broadcast to `shape`, which is known to be possible unless `check` is given."""
    extra = len(shape) - len(array.shape)
    axes: list[int | None] = [None] * extra
    strides: dict[int, Affine] = {}  # 0 or 1 at run time
    for axis, (own, wanted) in enumerate(zip(array.shape, shape[extra:])):
        if writer.same(own, wanted) or writer.same(own, ONE):
            axes.append(axis if writer.same(own, wanted) else None)
            continue
        axes.append(axis)
        if check and writer.guess("broadcast", own - wanted, equal=True):
            continue
        if check:
            writer.require_stretches(own, wanted, (own, wanted))
        if own.terms:
            strides[axis + extra] = ONE - Affine.of(writer.cast(writer.let(is_zero(own - 1)), INT))
    if not strides and axes == list(range(len(shape))):
        return array
    aligned = arranged(writer, array, axes, shape)
    if not strides:
        return aligned

    def evaluate(index: Index) -> Expr:
        inner = [
            Affine.of(writer.apply("multiply", at, strides[axis])) if axis in strides else at
            for axis, at in enumerate(index)
        ]
        return read(writer, aligned, tuple(inner))

    return Formula(array.dtype, shape, evaluate, [aligned])
