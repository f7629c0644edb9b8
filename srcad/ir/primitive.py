"""What every primitive declares. Analyses ask these questions, and never look at its name."""

from __future__ import annotations

import abc
import enum
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

from srcad.ir.layouts import UNKNOWN, Layout, c_order

if TYPE_CHECKING:
    from srcad.ir.nodes import Axis, Block, Op, Value

# The element-wise primitives by NumPy's names, which is what the operators of a Value emit.
ARITHMETIC: dict[str, Callable[..., Value]] = {}


class Effect(enum.Enum):
    """What a call may do besides giving its results."""

    PURE = enum.auto()  # depends on its arguments alone, and returns fresh arrays
    ORDERED = enum.auto()  # the same, but it also acts outside the program, as printing does
    OPAQUE = enum.auto()  # may also write to its array operands, and return views of them
    RAISES = enum.auto()  # never returns

    @property
    def is_observable(self) -> bool:
        """Whether the world could tell one run of it from two."""
        return self in (Effect.ORDERED, Effect.OPAQUE)


class Aliasing(enum.Enum):
    """How an operation's operands and results may share memory."""

    NONE = enum.auto()
    VIEW = enum.auto()  # the result shows part of the first operand's memory
    VIEW_OR_COPY = enum.auto()  # it may or may not, and no write can tell
    TAKES_ITEM = enum.auto()  # the result is held by the first operand, a list or a table
    KEEPS_ITEM = enum.auto()  # the first operand holds the second from now on
    FLOWS = enum.auto()  # values pass through its regions, as `flows` says
    ESCAPES = enum.auto()  # anything may share with anything that opaque code has seen


class Passage(enum.Enum):
    ENTERS = enum.auto()  # an operand becomes a region's parameter
    SKIPS = enum.auto()  # an operand becomes a result, if the region never runs
    REPEATS = enum.auto()  # what a region yields is its parameter on the next turn
    LEAVES = enum.auto()  # what a region yields becomes a result
    COLLECTS = enum.auto()  # it becomes one more item of a result, which is a list


class Flow(NamedTuple):
    """`target` may be `source`, handed on unchanged. `region` yields the source, if any does."""

    source: Value
    target: Value
    passage: Passage
    region: Block | None = None


class Saturation(enum.Enum):
    """How an infinite operand is flattened to a finite result with slope zero."""

    EXPONENT = enum.auto()
    DENOMINATOR = enum.auto()
    TAIL = enum.auto()  # of a normal distribution, which outruns even a logarithm
    BOUND = enum.auto()  # of `arctan` and the like: flat at an overflow or the data's infinity


class ReverseSweep(Protocol):
    """Rules may also use any operand or result of their operation: the sweep makes it available."""

    def is_active(self, value: Value) -> bool: ...

    def is_masked(self, value: Value, saturation: Saturation | None = None) -> bool:
        """Whether every use of this value may discard entries of it, or flatten them so."""

    def settled(self, op: Op, operand: int, term: Value, seed: Value) -> Value:
        """An element-wise rule's term, with zero for the NaNs that stand for no slope."""

    def take(self, value: Value) -> Value | None:
        """The finished cotangent of a result, of the result's shape; None if it is zero."""

    def add(self, value: Value, cotangent: Value) -> None:
        """Accumulate a contribution, summing the axes along which `value` was broadcast."""

    def buffer(self, value: Value) -> Value:
        """The cotangent of an array or a list, as memory to update in place."""


class ForwardSweep(Protocol):
    def is_active(self, value: Value) -> bool: ...

    def is_masked(self, value: Value) -> bool:
        """Whether zeros in this value's tangent may stand for constant entries."""

    def settled(self, op: Op, operand: int, term: Value) -> Value: ...

    def tangent(self, value: Value) -> Value:
        """The tangent, with the type and shape of `value`; zeros if it is not active."""


class _Kind(abc.ABCMeta):
    """The passes ask for little else than an operation's kind, and `abc` is slow to answer."""

    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__


class Primitive(metaclass=_Kind):
    """A kind of operation. Each is a frozen dataclass, whose fields are its parameters.

    The defaults describe a pure function of its operands, of which little else is known.
    """

    label: ClassVar[str]
    selects: ClassVar[bool] = False  # a result may leave out entries of its operands
    pads: ClassVar[bool] = False  # or have entries that owe nothing to a given operand
    reads_by_entry: ClassVar[bool] = False  # so an operand need not be in memory

    @property
    def name(self) -> str:
        """For people to read."""
        return self.label

    # Memory and effects

    @abc.abstractmethod
    def aliasing(self, op: Op) -> Aliasing:
        """There is no default, because to assume that nothing is shared would be unsound."""

    def written(self, op: Op) -> Sequence[Value]:
        """The operands whose memory it may change."""
        return ()

    def overwrites(self, op: Op) -> bool:
        """Whether its writes replace entries, and do not just add to them."""
        return True

    def has_effect(self, op: Op) -> bool:
        """Whether it must run, and in order, even if nothing uses its results."""
        return False

    def outside_effect(self) -> Effect:
        return Effect.PURE

    def may_raise(self, op: Op) -> bool:
        return False

    def is_cheap(self, op: Op) -> bool:
        """Whether recomputing it in the reverse sweep beats saving its result."""
        return False

    def rounds_reproducibly(self, op: Op) -> bool:
        """Whether each way of compiling it gives the same bits. It matters only if it is cheap."""
        return True

    def decides(self, op: Op) -> bool:
        """Whether its result jumps when an operand changes by a rounding."""
        return False

    # Values

    def inputs(self, op: Op) -> Sequence[Value]:
        """The operands whose values, and not just whose shapes, flow into results or writes."""
        return op.args

    def flows(self, op: Op) -> Sequence[Flow]:
        return ()

    def needed(self, op: Op) -> Sequence[Value]:
        """What it cannot run without, whichever of its results are used."""
        return op.args

    def trim(self, op: Op, is_used: Callable[[Value], bool]) -> None:
        """Stop handing on through its regions what is not used."""
        assert not op.regions

    def extent_sources(self, op: Op, axis: int) -> list[Axis | Value]:
        """The axes and integers whose broadcast is this axis of the result; none if not known."""
        return []

    def layout(self, op: Op, of: Callable[[Value], Layout]) -> Layout:
        """The order in memory that NumPy would give the result."""
        if len(op.results) != 1:
            return UNKNOWN
        is_fresh_vector = op.result.ndim < 2 and self.aliasing(op) is Aliasing.NONE
        return c_order(op.result.ndim) if is_fresh_vector else UNKNOWN

    def is_well_typed(self, op: Op) -> bool:
        return True

    # Text and derivatives

    def python(self, op: Op, *args: str) -> str:
        """An expression (a statement, if there is no result) over the operands' own text."""
        raise NotImplementedError(self.name)

    def discards(self, op: Op) -> bool:
        """Whether entries of an operand may have no part in the result."""
        return self.selects

    def mixes_in_constants(self, op: Op) -> bool:
        """Whether entries of the result may owe nothing to a given operand."""
        return self.pads

    def saturation(self, op: Op, operand: int) -> Saturation | None:
        return None

    def vjp(self, op: Op, sweep: ReverseSweep) -> None:
        raise NotImplementedError(self.name)

    def jvp(self, op: Op, sweep: ForwardSweep) -> Sequence[Value]:
        """Emit the tangent computation, which runs just after `op`; one value per result."""
        raise NotImplementedError(self.name)


class Fresh(Primitive):
    """A primitive whose results share memory with nothing."""

    def aliasing(self, op: Op) -> Aliasing:
        return Aliasing.NONE
