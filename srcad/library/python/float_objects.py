"""What a subclass of `float` inherits, for an instance that is made from a run-time number."""

from __future__ import annotations

import functools
import math
import operator
import types
from typing import Any

import numpy as np

from srcad.library.tools import intrinsic
from srcad.library.tools.interpreter import callbacks, payloads, trace
from srcad.library.tools.semantics import arrays, calls
from srcad.library.tools.values import FOLLOWED_BASES, is_instance

_number: Any = intrinsic()(arrays.without_float_class)


@intrinsic()
@intrinsic(float.__new__)
def new_float(cls: Any, x: Any = 0.0) -> Any:
    number = calls.call(float, [x])
    if cls is float:
        return number
    if issubclass(cls, np.float64):
        number = calls.call(np.float64, [number])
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


def _named_through_class(real: Any, self: Any, /, *args: Any) -> Any:
    """As in `np.float64.__add__(self, other)`."""
    if not is_instance(self):
        return callbacks.call_unknown(real, [self, *args], {})
    return calls.call(vars(FOLLOWED_BASES[float])[real.__name__], [self, *args])


for _name, _real in vars(np.float64).items():
    if _name in vars(FOLLOWED_BASES[float]) and isinstance(_real, types.WrapperDescriptorType):
        intrinsic(_real)(functools.partial(_named_through_class, _real))
