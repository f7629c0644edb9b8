"""Calls back into Python, run-time checks, and markers that only the compiler reads."""

from __future__ import annotations

import dataclasses
import keyword
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from srcad.ir import builder
from srcad.ir.nodes import Const, Op, Value, as_value
from srcad.ir.primitive import Primitive, tuple_text
from srcad.ir.types import OBJECT, Array, ListOf, Type

Effect = Literal["pure", "ordered", "opaque", "raises"]


@dataclasses.dataclass(frozen=True)
class Operand:
    """Stands for `op.args[index]` among a call's arguments."""

    index: int


class Call(Primitive):
    """`call(function, *operands, args=, kwargs=, effect=)`.

    `args` and `kwargs` are nested tuples, lists, dicts and slices around `Operand`s. With several
    results the function returns a sequence of them. It is trusted to return the declared types.

    pure      depends on its arguments alone, and returns fresh arrays
    ordered   the same, but with an effect outside the program, such as printing or drawing
    opaque    may also write to its array operands, and return views of them
    raises    never returns

    `attrs["refusal"]`, if present, is raised when the call would have to be differentiated.
    """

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

        parts = [text(part) for part in op.attrs["args"]]
        for name, part in op.attrs["kwargs"].items():
            plain = name.isidentifier() and name.isascii() and not keyword.iskeyword(name)
            parts.append(f"{name}={text(part)}" if plain else f"**{{{name!r}: {text(part)}}}")
        return f"{args[0]}({', '.join(parts)})"

    def written(self, op: Op) -> Sequence[Value]:
        if op.attrs["effect"] != "opaque":
            return ()
        return [arg for arg in op.args if isinstance(arg.type, Array | ListOf)]

    def has_effect(self, op: Op) -> bool:
        return bool(op.attrs["effect"] != "pure")

    def may_raise(self, op: Op) -> bool:
        return True


class Require(Primitive):
    """`require(condition, error=, message=)` raises `error(message)` unless the condition holds."""

    def has_effect(self, op: Op) -> bool:
        return True

    def inputs(self, op: Op) -> Sequence[Value]:
        return ()


class Distinct(Primitive):
    """`distinct(x, *others)` refuses to go on if `x`, which is written, overlaps any of the others.

    A native back end can skip the Python form wherever the arrays' address ranges are apart.
    """

    def python(self, op: Op, *args: str) -> str:
        return f"check_distinct({', '.join(args)})"

    def has_effect(self, op: Op) -> bool:
        return True

    def inputs(self, op: Op) -> Sequence[Value]:
        return ()


class Marker(Primitive):
    """Gone before a back end sees it."""

    def has_effect(self, op: Op) -> bool:
        return not op.results

    def inputs(self, op: Op) -> Sequence[Value]:
        return ()


CALL, REQUIRE, DISTINCT = Call("call"), Require("require"), Distinct("distinct")
STOP_GRADIENT, DETACHED = Marker("stop_gradient"), Marker("detached")
# The operations between the two, in one block, are run again in the reverse sweep.
CHECKPOINT_BEGIN, CHECKPOINT_END = Marker("checkpoint_begin"), Marker("checkpoint_end")


def call(
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    types: Sequence[Type] = (OBJECT,),
    effect: Effect = "pure",
    reaches: Sequence[Value] = (),
    **attrs: Any,
) -> Op:
    """`reaches` are arrays that an opaque function can get at without being passed them."""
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

    attrs["reached"] = len(reaches)
    attrs["args"] = pattern(tuple(args))
    attrs["kwargs"] = {name: pattern(part) for name, part in (kwargs or {}).items()}
    return builder.emit(CALL, [*operands, *reaches], types, effect=effect, **attrs)


def require(condition: Any, error: type[BaseException], message: str) -> None:
    holds = as_value(condition)
    if not (isinstance(holds, Const) and holds.value):
        builder.emit(REQUIRE, [holds], [], error=error, message=message)


def distinct(written: Value, others: Sequence[Value]) -> None:
    if others:
        builder.emit(DISTINCT, [written, *others], [])


def stop_gradient(x: Value) -> Value:
    """A copy of `x` with no derivative."""
    return builder.emit(STOP_GRADIENT, [x], [x.type]).result


def detached(copy: Value, base: Value, what: str) -> None:
    """Note that NumPy's `what` gives a view of `base` where the compiler has made `copy`."""
    builder.emit(DETACHED, [copy, base], [], what=what)
