"""What a subclass of `float` inherits, for an instance that is made from a run-time number."""

from __future__ import annotations

import math
import operator
from typing import Any

from srcad.library.tools import intrinsic
from srcad.library.tools.interpreter import payloads, trace
from srcad.library.tools.semantics import arrays, calls
from srcad.library.tools.values import FOLLOWED_BASES

_number: Any = intrinsic()(arrays.without_float_class)


@intrinsic()
@intrinsic(float.__new__)
def new_float(cls: Any, x: Any = 0.0) -> Any:
    number = calls.call(float, [x])
    if cls is float:
        return number
    return trace.new(cls, {payloads.PAYLOAD: number})


def _unary(function: Any) -> Any:
    return lambda self, *args: function(_number(self), *args)


def _binary(function: Any, is_reflected: bool) -> Any:
    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, (int, float)):
            return NotImplemented
        a, b = _number(self), float(_number(other))
        return function(b, a) if is_reflected else function(a, b)

    return method


def _new(cls: Any, x: Any = 0.0) -> Any:
    return new_float(cls, x)


def _members() -> dict[str, Any]:
    members: dict[str, Any] = {"__new__": _new, "conjugate": _unary(float)}
    members |= {"real": property(_unary(float)), "imag": property(lambda self: 0.0)}
    members["is_integer"] = _unary(lambda x: x % 1 == 0)
    for stem in "add sub mul truediv floordiv mod pow".split():
        members[f"__{stem}__"] = _binary(getattr(operator, stem), False)
        members[f"__r{stem}__"] = _binary(getattr(operator, stem), True)
    for stem in "lt le gt ge eq ne".split():
        members[f"__{stem}__"] = _binary(getattr(operator, stem), False)
    functions: Any = (float, int, bool, abs, round, hash, repr, format, operator.neg, operator.pos)
    for function in (*functions, math.floor, math.ceil, math.trunc):
        members[f"__{function.__name__}__"] = _unary(function)
    return members


FOLLOWED_BASES[float] = type("FloatBase", (), _members())
