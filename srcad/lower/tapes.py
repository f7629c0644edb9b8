"""Keeps the tapes of counted loops as plain arrays, with one more axis for each loop."""

from __future__ import annotations

import dataclasses

from srcad.ir.nodes import Value
from srcad.lower import arrays
from srcad.lower.writer import Writer
from srcad_codegen.ir.expressions import INT, ZERO, Affine, Apply, Buffer, Index, Var, View
from srcad_codegen.ir.rewrite import Rewriter
from srcad_codegen.ir.statements import Alloc, Block, For, Handle, Let


@dataclasses.dataclass(frozen=True)
class Tape:
    """A list whose item `k` is `item` with `k` for `var`.

    A scalar is a view with no axes or, if it can be worked out again, an `Affine`.
    """

    var: Var
    length: Affine  # negative if the loop did not run
    item: Item

    @staticmethod
    def of(loop: For, item: Item) -> Tape:
        var = Var(INT)
        item = _substituted(item, Rewriter({loop.var: loop.start + var}))
        return Tape(var, loop.stop - loop.start, item)

    def at(self, position: Affine) -> Item:
        return _substituted(self.item, Rewriter({self.var: position}))

    def as_view(self, writer: Writer) -> View | None:
        """One array, unless the items differ in shape."""
        if isinstance(self.item, Tape) and self.item.length.coefficient(self.var):
            return None
        item = self.item.as_view(writer) if isinstance(self.item, Tape) else self.item
        if not isinstance(item, View) or any(extent.coefficient(self.var) for extent in item.shape):
            return None
        step = tuple(position.coefficient(self.var) for position in item.origin)
        origin = tuple(position.substitute({self.var: ZERO}) for position in item.origin)
        length = writer.integer("maximum", self.length, ZERO)
        return View(item.buffer, (length, *item.shape), origin, (step, *item.steps))


@dataclasses.dataclass(frozen=True)
class Stretch:
    """The items from `start` on, in one list that all runs of an inner loop append to.

    The tapes of the loops around it keep only the starts, so there `start` is itself a tape.
    """

    items: Handle
    start: Affine | View | Saved


Item = View | Tape | Affine
Saved = Tape | Handle | Stretch


def _substituted(item: Item, rewriter: Rewriter) -> Item:
    if isinstance(item, Affine):
        return rewriter.affine(item)
    if isinstance(item, Tape):
        return Tape(item.var, rewriter.affine(item.length), _substituted(item.item, rewriter))
    view = rewriter.operand(item)
    assert isinstance(view, View)
    return view


@dataclasses.dataclass
class Level:
    """A loop that is being lowered."""

    loop: For
    before: Block  # goes just ahead of the loop
    tapes: dict[Value, Value]  # for each collected value
    dense: dict[Value, Value]  # those that may be plain arrays
    extents: set[Var]  # variables that are never negative
    reserved: set[Value] = dataclasses.field(default_factory=set)

    def is_outside(self, value: Affine) -> bool:
        """Whether a number depends only on the loop's variable and on what comes before."""
        return all(var.serial <= self.loop.var.serial for var in value.variables())

    def can_recompute(self, item: object) -> bool:
        if isinstance(item, Tape):
            inner = item.at(ZERO)
            return self.is_outside(item.length) and self.can_recompute(inner)
        return isinstance(item, Affine) and self.is_outside(item)

    def clamped(self, extent: Affine) -> Affine:
        """An extent, for use ahead of the loop, where it may be negative if the loop never runs."""
        if not extent.terms:
            return extent if extent.offset > 0 else ZERO
        if (
            len(extent.terms) == 1
            and extent.offset >= 0
            and extent.terms[0][1] > 0
            and extent.terms[0][0] in self.extents
        ):
            return extent
        self.before.append(Let(var := Var(INT, "n"), Apply("maximum", (extent, ZERO), INT)))
        return Affine.of(var)


class Tapes:
    def __init__(self) -> None:
        self.levels: list[Level] = []

    def outermost_keeper(self, tape: Value) -> Level:
        """The outermost loop that keeps the innermost loop's `tape`, or else the innermost."""
        *outer, keeper = self.levels
        while outer and tape in outer[-1].tapes:
            keeper = outer.pop()
            tape = keeper.tapes[tape]
        return keeper

    def reserve(self, value: Value, dtype: str, shape: Index, depth: int = 0) -> View | None:
        """This iteration's slot for `value`, if a loop collects it and its size can be foreseen.

        `depth` counts loops outwards from the innermost. Slots that vary in size with the loop's
        variable all get the room of the largest.
        """
        if depth >= len(self.levels):
            return None
        level = self.levels[-1 - depth]
        loop = level.loop
        if value not in level.dense or not all(map(level.is_outside, shape)):
            return None
        largest = [
            n.substitute({loop.var: loop.stop - 1 if n.coefficient(loop.var) > 0 else loop.start})
            for n in shape
        ]
        room = (loop.stop - loop.start, *largest)
        tape = level.dense[value]
        whole = self.reserve(tape, dtype, room, depth + 1)
        if not whole:
            buffer = Buffer(dtype, tuple(map(level.clamped, room)), hint=tape.name or "tape")
            level.before.append(Alloc(buffer))
            whole = View.whole(buffer)
        level.reserved.add(value)
        origin = (-loop.start + loop.var, *[ZERO] * len(shape))
        steps = [arrays.along(axis, len(room)) for axis in range(1, len(room))]
        return arrays.window(whole, shape, origin, steps)
