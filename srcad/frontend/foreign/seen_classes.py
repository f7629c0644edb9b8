"""An opaque object is taken to be of the class that a run has seen. The next may be of another,
so the program checks each answer that the user's code gets about that class."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeGuard

from srcad import ops
from srcad.frontend.foreign import callbacks
from srcad.frontend.model import specialising
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import Datum, is_object
from srcad.frontend.python import attributes
from srcad.ir.nodes import Value
from srcad.ir.primitive import Effect
from srcad.ir.types import BOOL
from srcad.runtime import support

_DIFFER_AMONG_SPARSE = "__mul__", "__rmul__", "__pow__", "__getitem__", "sum", "mean"


def answer(expected: Datum, question: Callable[..., bool], thing: Datum, *args: Any) -> Any:
    """`question(thing, *args)`, which is as `expected` until a run finds otherwise."""
    if not (isinstance(expected, bool) and _may_vary(thing)):
        return expected
    actual = ops.callback(question, [thing, *args], types=[BOOL]).result
    if (check := specialising.assumption()) is None:
        return actual
    check(ops.apply("equal", actual, expected))
    return expected


def class_of(thing: Datum) -> Any:
    cls = attributes.class_of(thing)
    if answer(True, _is_exactly, thing, cls) is True:
        return cls
    return callbacks.call_back(type, [thing], {}, effect=Effect.PURE)


def has_flag(thing: Datum, flag: int) -> Any:
    return answer(bool(attributes.class_of(thing).__flags__ & flag), _has_flag, thing, flag)


def suits_library(receiver: Datum, method: str) -> bool:
    """Whether the library's version of a method is that of each object seen so far."""
    cls = attributes.class_of(receiver)
    if not _may_vary(receiver):
        return True
    if cls.__module__.startswith("scipy.sparse") and method not in _DIFFER_AMONG_SPARSE:
        return True
    return answer(True, _is_of_family, receiver, _family(trace.examples[receiver])) is True


def _family(thing: object) -> object:
    """All frozen distributions are of one class, and sparse formats differ only by their base."""
    if type(thing).__module__.startswith("scipy.sparse"):
        return type(thing).__name__.endswith("matrix")
    is_scipys = type(thing).__module__.startswith("scipy.")
    return type(thing), type(getattr(thing, "dist", None)) if is_scipys else None


def _is_of_family(thing: object, family: object) -> bool:
    return _family(thing) == family


def _is_exactly(thing: object, cls: type) -> bool:
    return type(thing) is cls


def _has_flag(thing: object, flag: int) -> bool:
    return bool(type(thing).__flags__ & flag)


def _may_vary(thing: Datum) -> TypeGuard[Value]:
    """The class that a pure function gives follows from the types of its arguments."""
    if not is_object(thing) or thing.op is None or ops.callee(thing.op) is not support.expect:
        return False
    if trace.is_in_library() or trace.hints.is_final or "rule" in trace.path:
        return False
    maker = thing.op.args[1].op
    if maker is None or not maker.is_a(ops.Callback):
        return True
    return maker.effect is not Effect.PURE or maker.as_a(ops.Callback).place is None
