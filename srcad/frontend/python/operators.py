"""Python's operators, truth and comparisons, on any of the interpreter's values."""

from __future__ import annotations

import ast
import dataclasses
import operator
import types
from typing import Any

import numpy as np

from srcad import ops
from srcad.frontend.foreign import callbacks
from srcad.frontend.model import flow, lifting, registry
from srcad.frontend.model.trace import fail, refuse, trace
from srcad.frontend.model.values import (
    UNBOUND,
    Closure,
    Datum,
    Host,
    Intrinsic,
    Items,
    Range,
    is_array,
    is_dict,
    is_instance,
    is_list,
    is_numeric,
    is_object,
    is_static,
    plain,
)
from srcad.frontend.numpy import arrays, identity, ufuncs
from srcad.frontend.python import attributes, calls, iteration, subscripts
from srcad.ir.nodes import Value, as_value
from srcad.ir.primitive import Effect
from srcad.ir.types import BOOL

BINARY: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.MatMult: "matmul",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}
UNARY: dict[type, str] = {ast.USub: "negative", ast.UAdd: "positive", ast.Invert: "invert"}
FUNCTIONS = {
    name: primitive.operator.function
    for name, primitive in ops.ELEMENTWISE.items()
    if primitive.operator is not None and primitive.operator.serves_arrays
}
FUNCTIONS["matmul"] = operator.matmul

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def _stem(name: str) -> str:
    return FUNCTIONS[name].__name__.rstrip("_")


def _numerically(name: str, *operands: Datum) -> Any:
    return calls.call(
        Intrinsic(lambda: ufuncs.arithmetic(name, [*map(arrays.operand, operands)])), []
    )


def _has_method(value: Datum, name: str) -> bool:
    """Whether the user's code or the library defines this special method for the value."""
    cls = attributes.class_of(value)
    own = (is_instance(value) or isinstance(value, tuple)) and isinstance(
        getattr(cls, name, None), types.FunctionType
    )
    generated = own and getattr(cls, name).__code__.co_filename == "<string>"
    return not is_numeric(value) and (
        registry.method_of(cls, name) is not None or (own and not generated)
    )


def unary(name: str, operand: Datum) -> Any:
    def apply(value: Datum) -> Any:
        if _has_method(value, f"__{_stem(name)}__"):
            return calls.method(value, f"__{_stem(name)}__")
        if isinstance(value, Value) and is_numeric(value):
            return _numerically(name, value)
        return _by_python(name, value)

    return flow.each_option(apply, callbacks.typed(operand))


def binary(name: str, left: Datum, right: Datum) -> Any:
    return flow.each_option(
        lambda a, b: _binary(name, a, b), callbacks.typed(left), callbacks.typed(right)
    )


def _binary(name: str, a: Datum, b: Datum) -> Any:
    if not is_static((a, b)):
        a, b = arrays.without_enum(a), arrays.without_enum(b)
    if is_numeric(a) and is_numeric(b):
        return (
            callbacks.evaluate(FUNCTIONS[name], [a, b], {})
            if is_static((a, b))
            else _numerically(name, a, b)
        )
    stem = _stem(name)
    if (
        name in ("equal", "not_equal")
        and not (is_array(a) or is_array(b))
        and not _has_method(a, "__eq__")
    ):
        same = _equality(a, b)
        return same if name == "equal" else negation(same)
    for receiver, other, special in ((a, b, stem), (b, a, _MIRRORED.get(stem, f"r{stem}"))):
        if _has_method(receiver, f"__{special}__") and not (
            _is_sequence(receiver) and _is_numpy(other, name)
        ):
            result = calls.method(receiver, f"__{special}__", other)
            if result is not NotImplemented:
                return result
    if (_is_sequence(a) and _is_numpy(b, name)) or (_is_sequence(b) and _is_numpy(a, name)):
        return _numerically(name, a, b)
    return _by_python(name, a, b)


def _is_sequence(value: Datum) -> bool:
    return is_list(value) or isinstance(value, tuple | range | Range)


def _is_numpy(value: Datum, name: str) -> bool:
    """Whether NumPy takes over when this meets a sequence. Its scalars leave `*` to Python."""
    return is_array(value) or (
        is_numeric(value) and not as_value(value).is_weak and name != "multiply"
    )


def _by_python(name: str, *operands: Datum) -> Any:
    if is_static(operands):
        return callbacks.evaluate(FUNCTIONS[name], operands, {})
    if attributes.class_of(operands[0]) is str and name in ("add", "remainder", "multiply"):
        return callbacks.text(FUNCTIONS[name], operands)
    if any(isinstance(v, Host) or is_object(v) for v in operands) or ufuncs.compares(name):
        return callbacks.call_back(FUNCTIONS[name], operands, {}, effect=Effect.PURE)
    kinds = " and ".join(f"'{attributes.class_of(value).__name__}'" for value in operands)
    fail(TypeError, f"unsupported operand type(s) for {_stem(name)}: {kinds}")


def _equality(a: Datum, b: Datum) -> Any:
    if is_static((a, b)):
        return a == b
    if any(isinstance(v, Host) or is_object(v) or is_dict(v) for v in (a, b)):
        return truth(callbacks.call_back(operator.eq, [a, b], {}, effect=Effect.PURE))
    if is_instance(a) and dataclasses.is_dataclass(a.cls) and attributes.class_of(b) is a.cls:
        fields = dataclasses.fields(a.cls)
        a, b = (tuple(attributes.get(v, f.name) for f in fields if f.compare) for v in (a, b))
    if not ((isinstance(a, tuple) and isinstance(b, tuple)) or (is_list(a) and is_list(b))):
        return _identity(a, b)
    left, right = iteration.unpack(a), iteration.unpack(b)
    same: Any = len(left) == len(right)
    for x, y in zip(left, right) if same else ():
        same = plain(as_value(same) & truth(binary("equal", x, y)))
    return same


def _identity(a: Datum, b: Datum) -> Any:
    if is_array(a) and is_array(b) and a is not b:
        return _same_array(a, b)
    if isinstance(a, Closure | Host) or isinstance(b, Closure | Host):
        for side in (a, b):
            if isinstance(side, Closure | Host) and side.origin is not None and None not in (a, b):
                side.origin.check("is", side.origin.example)
        return (calls.real_function(a) or a) is (calls.real_function(b) or b)
    for flag, other in ((a, b), (b, a)):
        if isinstance(flag, Value) and flag.type == BOOL and isinstance(other, bool):
            return flag if other else negation(flag)
    if is_object(a) or is_object(b):
        return ops.callback(
            operator.is_, [callbacks.passed(a), callbacks.passed(b)], types=[BOOL]
        ).result
    return a is b or (
        is_static((a, b)) and type(a) is type(b) and isinstance(a, int | str) and a == b
    )


def _same_array(a: Value, b: Value) -> bool:
    """Whether two different values are one array object."""
    a, b = identity.as_passed(a), identity.as_passed(b)
    if a in trace.inputs and b in trace.inputs:
        first, second = sorted((trace.inputs[a], trace.inputs[b]), key=trace.signature.steps.index)
        same = first.example is second.example
        second.check("same" if same else "differs", first)
        return same
    chosen = identity.may_be_another(a) or identity.may_be_another(b)
    if chosen and a.dtype == b.dtype and a.ndim == b.ndim:
        refuse("cannot tell whether these are the same array object", "Keep a flag that says so.")
    return False


def compare(op: ast.cmpop, left: Datum, right: Datum) -> Any:
    if isinstance(op, ast.Is | ast.IsNot):
        result = flow.each_option(_identity, callbacks.typed(left), callbacks.typed(right))
    elif isinstance(op, ast.In | ast.NotIn):
        result = flow.each_option(_contains, callbacks.typed(right), left)
    else:
        return binary(BINARY[type(op)], left, right)
    return negation(result) if isinstance(op, ast.IsNot | ast.NotIn) else result


def _contains(container: Datum, item: Datum) -> Any:
    if is_static((container, item)):
        return callbacks.evaluate(operator.contains, [container, item], {})
    if is_dict(container):
        entry = lifting.contents(container).get(subscripts.dict_key(item), UNBOUND)
        return flow.each_option(lambda option: option is not UNBOUND, entry)
    if _has_method(container, "__contains__"):
        return truth(calls.method(container, "__contains__", item))
    if is_array(container):
        return truth(calls.call(np.any, [binary("equal", container, item)]))
    if isinstance(container, Host | str) or is_object(container):
        return truth(
            callbacks.call_back(operator.contains, [container, item], {}, effect=Effect.PURE)
        )
    return calls.call(_search, [container, item])


def _search(container: Any, item: Any) -> bool:
    """In the subset."""
    found = False
    for candidate in container:
        found = found | bool(candidate == item)
    return found


def in_place(name: str, left: Datum, right: Datum) -> Any:
    """Augmented assignment. The result is what the target is then bound to."""

    def update(target: Datum, value: Datum) -> Any:
        if is_array(target):
            operand = arrays.operand(value)
            if operand.ndim > target.ndim or not ufuncs.accumulate(target, [], name, operand):
                ufuncs.write_into(target, ufuncs.arithmetic(name, [target, operand]))
            return target
        if _has_method(target, f"__i{_stem(name)}__"):
            return calls.method(target, f"__i{_stem(name)}__", value)
        return binary(name, target, value)

    return flow.each_option(
        lambda *a: calls.call(Intrinsic(update), a), callbacks.typed(left), right
    )


def negation(condition: Datum) -> Any:
    return plain(ops.apply("logical_not", condition))


def truth(value: Datum) -> Any:
    """`bool(value)`, as a Python bool or a boolean scalar."""
    return flow.each_option(_truth, value)


def _truth(value: Datum) -> Any:
    if isinstance(value, Host) or is_object(value):
        return ops.callback(bool, [callbacks.passed(value)], types=[BOOL]).result
    if isinstance(value, Value):
        if value.is_array:
            message = "The truth value of an array with more than one element is ambiguous"
            ops.require(ops.apply("equal", arrays.size(value), 1), ValueError, message)
            value = ops.index(value, [0] * value.ndim)
        return value if value.dtype.kind == "b" else plain(ops.apply("not_equal", value, 0))
    if _has_method(value, "__bool__"):
        return truth(calls.method(value, "__bool__"))
    if (
        is_list(value)
        or is_dict(value)
        or isinstance(value, Range | Items)
        or _has_method(value, "__len__")
    ):
        return truth(calls.call(len, [value]))
    return bool(value)
