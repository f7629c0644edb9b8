"""The `is` operator."""

from __future__ import annotations

import ast
import operator
from typing import Any

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import callbacks
from srcad.frontend.model import dynamic_lists, lifting, promotion, twins
from srcad.frontend.model.companions import Companions, Names, numbering
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import refuse, trace
from srcad.frontend.model.values import (
    Bound,
    Choice,
    Closure,
    Datum,
    DynamicList,
    Host,
    Range,
    Ref,
    Thrown,
    is_array,
    is_numeric,
    is_object,
    is_static,
    plain,
)
from srcad.frontend.numpy import identity
from srcad.frontend.python import attributes, calls, namespaces, operators
from srcad.ir import builder
from srcad.ir.nodes import Block, Value, as_value, substitute
from srcad.ir.types import BOOL, INT, is_inexact

_REBUILT = tuple, slice, range, Range, Bound, float
_CHOSEN = (
    "cannot tell whether these are the same object, because a branch or a loop chose one",
    "Keep a flag or an index that says so.",
)


def are_identical(a: Datum, b: Datum) -> Any:
    if isinstance(a, twins.Twin) and isinstance(b, twins.Twin) and twins.are_one(a, b):
        return True
    if isinstance(a, Ref) and isinstance(b, Ref) and a is not b:
        return _same_object(a, b)
    if isinstance(a, DynamicList) and isinstance(b, DynamicList):
        return dynamic_lists.is_same(a, b)
    if isinstance(a, Thrown) and isinstance(b, Thrown):
        is_shared = not a.identities.isdisjoint(b.identities)
        if is_shared and a.identities != b.identities:
            refuse(*_CHOSEN)
        return is_shared
    if (first := _origin(a, b)) and (second := _origin(b, a)):
        return trace.signature.are_same(first, second)
    if type(a) is type(b) and isinstance(a, tuple) and isinstance(b, tuple) and a is not b:
        return _same_tuple(a, b)
    if isinstance(a, slice) and isinstance(b, slice) and a is not b:
        return _same_tuple((a.start, a.stop, a.step), (b.start, b.stop, b.step))
    if is_array(a) and is_array(b) and a is not b:
        return _same_array(a, b)
    if isinstance(a, Closure | Host) or isinstance(b, Closure | Host):
        if a is None or b is None:
            return False
        if isinstance(a, Closure) and isinstance(b, Closure) and a.node is b.node:
            are_identical(a.parent, b.parent)  # refuses if a branch has chosen between them
            if a is not b and a.parent is b.parent and a.defaults and b.defaults:
                _same_tuple(tuple(a.defaults.values()), tuple(b.defaults.values()))
        for side in (a, b):
            if isinstance(side, Closure | Host) and side.origin is not None:
                side.origin.check("is", side.origin.example)
        return _real_or_itself(a) is _real_or_itself(b)
    for flag, other in ((a, b), (b, a)):
        if isinstance(flag, Value) and flag.type == BOOL and isinstance(other, bool):
            return flag if other else operators.negation(flag)
        if isinstance(flag, Value) and flag.is_weak and isinstance(other, bool):
            trace.doubt_promotion()
    are_numbers = all(is_numeric(x) and not is_array(x) for x in (a, b))
    if are_numbers and a is not b and not is_static((a, b)):
        promotion.doubt(a, b)
        return _same_number(as_value(a), as_value(b))
    if is_object(a) or is_object(b):
        given = [callbacks.passed(itself(one)) for one in (a, b)]
        return ops.callback(operator.is_, given, types=[BOOL]).result
    return a is b or (
        is_static((a, b)) and type(a) is type(b) and isinstance(a, int | str) and a == b
    )


def itself(value: Datum) -> Any:
    """An outside object, for real code to tell from others. A changed one is passed as a copy."""
    return Host(value.origin) if isinstance(value, Ref) and value.origin is not None else value


def for_comparing(value: Datum) -> Any:
    """The same, if its `==` goes by identity."""
    equals: object = value.cls.__eq__ if isinstance(value, Ref) else None
    return itself(value) if equals is object.__eq__ else value


def _origin(value: Datum, other: Datum) -> Step | None:
    """Where it is from, if the interpreter has a version of it for each way that leads there."""
    is_number = isinstance(value, Value) and not value.is_array and is_inexact(value.type)
    if value is other or not (is_number or isinstance(value, _REBUILT)):
        return None
    if attributes.class_of(value) is not attributes.class_of(other):
        return None
    source = identity.as_passed(value) if isinstance(value, Value) else value
    return next((step for step, lifted in trace.lifted.items() if lifted is source), None)


def _same_object(a: Ref, b: Ref) -> bool:
    if a.cls is b.cls is namespaces.Variables:
        return namespaces.payload(a) is namespaces.payload(b)
    if a.cls is b.cls and trace.is_record(a) and trace.is_record(b):
        trace.keep_whole(a)
    if not ({a, *a.candidates}).isdisjoint({b, *b.candidates}):
        trace.decide(a.branches | b.branches)
        refuse(*_CHOSEN)
    if a.cls is b.cls:
        lifting.guard_distinct(a, b)
    return False


def _same_tuple(a: tuple[Datum, ...], b: tuple[Datum, ...]) -> bool:
    """A merge makes a new tuple, which may stand for the other one if it has the same items."""
    pairs = [(x, y) for x, y in zip(tuple.__iter__(a), tuple.__iter__(b)) if x is not y]
    if tuple.__len__(a) != tuple.__len__(b) or not any(_is_merged(x) for p in pairs for x in p):
        return False
    may_be_same = as_value(True)
    for x, y in pairs:
        are_numbers = all(is_numeric(one) and not is_array(one) for one in (x, y))
        same = ops.apply("equal", x, y) if are_numbers else operators.compare(ast.Is(), x, y)
        may_be_same = may_be_same & same
    ops.require(operators.negation(may_be_same), UnsupportedError, "\n".join(_CHOSEN))
    return False


def refuse_if_it_may_be_that_nan(number: Datum) -> None:
    """A container finds a NaN only if it is the very same object."""
    if isinstance(number, Value) and _is_merged(number) and is_numeric(number) and not number.ndim:
        message = "cannot tell whether these NaNs are the same object: use `math.isnan`"
        ops.require(ops.apply("equal", number, number), UnsupportedError, message)


def _is_merged(value: Datum) -> bool:
    if isinstance(value, Value):
        is_carried = value.op is None and value in trace.loop_of
        return is_carried or bool(value.op and value.op.is_a(ops.Branch, ops.Loop, ops.ListGet))
    return isinstance(value, Choice) or (isinstance(value, Ref) and bool(value.candidates))


def _real_or_itself(value: Datum) -> Any:
    real = calls.real_function(value)
    return value if real is None else real


def _same_number(a: Value, b: Value) -> Any:
    """Truth values and small integers exist once. Other numbers may be equal and not the same."""
    if a.type != b.type:
        return False
    equal = ops.cast(ops.apply("equal", a, b), BOOL.dtype, weak=True)
    if a.dtype.kind == "b":
        return plain(equal)
    message = "cannot tell whether these equal numbers are the same object: compare with `==`"
    if a.type == INT:
        ops.require(operators.negation(equal) | ((a >= -5) & (a <= 256)), UnsupportedError, message)
        return plain(equal)
    if _is_merged(a) or _is_merged(b):
        ops.require(operators.negation(equal), UnsupportedError, message)
    return False


def may_be_one_array(a: Value, b: Value) -> Any:
    """Whether control flow has made these one object: False, or a value that says so."""
    is_chosen = identity.may_be_another(a) or identity.may_be_another(b)
    if not is_chosen or (a.dtype, a.ndim) != (b.dtype, b.ndim):
        return False
    return ops.callback(_are_one_array, [a, b], types=[BOOL]).result


def _are_one_array(a: object, b: object) -> bool:
    """Holds the place of the answer until the loops around it are finished."""
    return a is b


def settle_arrays(block: Block) -> None:
    """Number the arrays as they are made, and compare the numbers."""
    questions = [op for op in block.walk() if ops.callee(op) is _are_one_array]
    if not questions:
        return
    names, answers = Names(block), {}
    with numbering(Companions, names) as numbers:
        for op in questions:
            a, b = op.args[1:]
            answers[op.result] = as_value(False)
            if not set(names.origins(a)).isdisjoint(names.origins(b)):
                pair = numbers.of(a), numbers.of(b)
                with builder.before(op):
                    answers[op.result] = ops.apply("equal", *pair)
            assert op.block is not None
            op.block.ops.remove(op)
    substitute(block.ops, answers)


def _same_array(a: Value, b: Value) -> bool:
    """Whether two different values are one array object."""
    a, b = identity.as_passed(a), identity.as_passed(b)
    if a in trace.inputs and b in trace.inputs:
        return trace.signature.are_same(trace.inputs[a], trace.inputs[b])
    chosen = identity.may_be_another(a) or identity.may_be_another(b)
    if chosen and a.dtype == b.dtype and a.ndim == b.ndim:
        refuse("cannot tell whether these are the same array object", "Keep a flag that says so.")
    return False
