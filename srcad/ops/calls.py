"""Calls back into Python."""

from __future__ import annotations

import dataclasses
import enum
import keyword
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from srcad.errors import UnsupportedError
from srcad.ir import builder
from srcad.ir.layouts import UNKNOWN, Layout, LayoutOf
from srcad.ir.nodes import Const, Op, Value, as_value
from srcad.ir.primitive import Aliasing, Effect, Primitive
from srcad.ir.types import OBJECT, Array, ListOf, Type
from srcad.ops.spelling import tuple_text


@dataclasses.dataclass(frozen=True)
class Operand:
    """Stands for `op.args[index]` among a callback's arguments."""

    index: int


class Channel(enum.Enum):
    """How a call could carry a number past the compiler."""

    BITS = enum.auto()
    FILE = enum.auto()
    LOG = enum.auto()  # a list from outside, which is appended to and read by other calls


@dataclasses.dataclass(frozen=True, eq=False)
class Callback(Primitive):
    """`callback(function, *operands)`. The function is trusted to return the declared types.

    `positional` and `named` are nested tuples, lists, dicts and slices around `Operand`s.
    """

    label = "callback"

    positional: tuple[Any, ...]
    named: Mapping[str, Any]
    effect: Effect
    unpacks: bool = False  # the function returns a sequence of the results
    refusal: UnsupportedError | None = None  # raised if it would have to be differentiated
    channel: Channel | None = None
    reached: int = 0  # so many last operands are not passed: opaque code can get at them anyway
    keeps_operands: bool = False  # as a log does, from which opaque code could take them back
    lends: bool = False  # the program works on the very arrays and lists that it returns
    only_checks: bool = False  # so it may be repeated, whatever its place among the effects
    only_looks: bool = False  # it is ordered only because opaque code may change what it reads
    is_watched: bool = False  # it is shown the program's changes, and may change objects itself
    place: tuple[Hashable, ...] | None = None  # under which a run reports the result's type
    turn: int | None = None  # how many opaque calls come before it, if reads keep to that order

    def python(self, op: Op, *args: str) -> str:
        def text(part: Any) -> str:
            if isinstance(part, Operand):
                return args[part.index]
            if isinstance(part, slice):
                return f"slice{text((part.start, part.stop, part.step))}"
            if isinstance(part, dict):
                return f"{{{', '.join(f'{text(k)}: {text(v)}' for k, v in part.items())}}}"
            items = [text(item) for item in part]
            return f"[{', '.join(items)}]" if isinstance(part, list) else tuple_text(items)

        parts = [text(part) for part in self.positional]
        for name, part in self.named.items():
            plain = name.isidentifier() and name.isascii() and not keyword.iskeyword(name)
            parts.append(f"{name}={text(part)}" if plain else f"**{{{name!r}: {text(part)}}}")
        return f"{args[0]}({', '.join(parts)})"

    def aliasing(self, op: Op) -> Aliasing:
        return Aliasing.ESCAPES if self.effect is Effect.OPAQUE else Aliasing.NONE

    def written(self, op: Op) -> Sequence[Value]:
        if self.effect is not Effect.OPAQUE:
            return ()
        return [arg for arg in op.args if isinstance(arg.type, Array | ListOf)]

    def has_effect(self, op: Op) -> bool:
        return self.effect is not Effect.PURE

    def outside_effect(self) -> Effect:
        return self.effect

    def may_raise(self, op: Op) -> bool:
        return True

    def layout(self, op: Op, of: LayoutOf) -> Layout:
        return UNKNOWN


def callback(
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    types: Sequence[Type] = (OBJECT,),
    effect: Effect = Effect.PURE,
    *,
    unpacks: bool = False,
    refusal: UnsupportedError | None = None,
    channel: Channel | None = None,
    only_checks: bool = False,
    place: tuple[Hashable, ...] | None = None,
) -> Op:
    operands = [as_value(function)]

    def pattern(part: Any) -> Any:
        if type(part) in (tuple, list):
            return type(part)(map(pattern, part))
        if type(part) is dict:
            return {pattern(key): pattern(item) for key, item in part.items()}
        if type(part) is slice:
            return slice(*map(pattern, (part.start, part.stop, part.step)))
        operands.append(as_value(part))
        return Operand(len(operands) - 1)

    positional = pattern(tuple(args))
    named = {name: pattern(part) for name, part in (kwargs or {}).items()}
    primitive = Callback(
        positional, named, effect, unpacks, refusal, channel, only_checks=only_checks, place=place
    )
    return builder.emit(primitive, operands, types)


def callee(op: Op) -> Any:
    """The function that `op` calls back, if it does and that is a constant; otherwise None."""
    if op.is_a(Callback) and isinstance(op.args[0], Const):
        return op.args[0].value
    return None


def is_snapshot(op: Op) -> bool:
    """Whether it copies an object that opaque code may change, so that its time matters."""
    return getattr(callee(op), "is_snapshot", False)


def sees_order(op: Op) -> bool:
    """Whether it calls code that can tell how its arrays lie in memory."""
    if callee(op) is getattr and isinstance(name := op.args[-1], Const):
        return bool(name.value == "tobytes")
    return op.is_a(Callback) and op.effect is Effect.OPAQUE


def reached_arrays(op: Op) -> list[Value]:
    if not isinstance(op.primitive, Callback):
        return []
    return op.args[len(op.args) - op.primitive.reached :]
