"""Element-wise arithmetic: by NumPy's rules, or by Python's between Python numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.frontend.model import flow, promotion, specialising
from srcad.frontend.model.trace import refuse, refuse_for_good, trace
from srcad.frontend.model.values import Datum, is_array
from srcad.frontend.numpy import arrays, identity, stand_in_views
from srcad.frontend.python import iteration
from srcad.ir.nodes import Const, Value, is_const
from srcad.ir.types import BOOL, FLOAT, INT, PYTHON_TYPES, DType


def compares(name: str) -> bool:
    return name in ops.ELEMENTWISE and ops.ELEMENTWISE[name].compares


def arithmetic(name: str, args: Sequence[Value]) -> Value:
    """What a Python operator does."""
    if name == "matmul":
        return ops.matmul(*arrays.common(args))  # type: ignore[arg-type]
    if name == "power" and args[0].is_array and args[0].dtype == BOOL.dtype and _is_two(args[1]):
        name, args = "square", args[:1]  # NumPy's short cut, which gives another dtype
    if not all(arg.is_weak for arg in args):
        return identity.owned(elementwise(name, args))
    args = [_within_range(arg, name) for arg in args]
    needs_every_digit = name in ("floor_divide", "remainder") or name.endswith(
        ("shift", "and", "or")
    )
    if trace.rounds_integers and needs_every_digit and any(arg.type == FLOAT for arg in args):
        refuse_for_good("an integer here may not fit in 64 bits", 'Use `/`, or backend="numpy".')
    if name == "power":
        power: Value = _python_power(*args)
        return power
    return ops.apply(name, *args, python=True)


def _is_two(number: Value) -> bool:
    return number.type == INT and is_const(number, 2)


def _within_range(number: Value, name: str) -> Value:
    if isinstance(number, Const) and number.type == INT and not -(2**63) <= number.value < 2**63:
        if not compares(name) and name != "divide":
            refuse("this integer does not fit in 64 bits", "Write it as a float.")
        return Const(float(number.value))
    return number


def _python_power(base: Value, exponent: Value) -> Any:
    """The type of `a ** b` depends on the signs of the numbers."""
    if base.dtype.kind in "bi" and exponent.dtype.kind in "bi":
        site = (*trace.site(), "negative exponent")
        negated = ops.function_of(exponent.op) is np.negative
        if isinstance(exponent, Const):
            base = ops.cast(base, FLOAT.dtype, weak=True) if exponent.value < 0 else base
        elif negated or site in trace.hints.observed:
            return _power_of_either_sign(base, exponent)
        else:
            flow.branch(
                exponent < 0, lambda: specialising.report(site, "value", True), lambda: None
            )
    whole = exponent.dtype.kind != "f" or (
        isinstance(exponent, Const) and exponent.value.is_integer()
    )
    if not whole and base.dtype.kind != "c":
        real = ops.apply("logical_not", base < 0)
        if not isinstance(exponent, Const) and not is_const(real, True):
            real = real | ops.apply("equal", ops.apply("floor", exponent), exponent)
        ops.require(
            real,
            UnsupportedError,
            "a negative number to a fractional power is complex in Python: make the base "
            "`complex`, or `np.float64` for a NaN",
        )
    return ops.apply("power", base, exponent, python=True)


def _power_of_either_sign(base: Value, exponent: Value) -> Any:
    """A float, which stands for an integer where the exponent is not negative."""

    def power(number: Value) -> Value:
        return ops.apply("power", number, exponent, python=True)

    real = ops.cast(base, FLOAT.dtype, weak=True)
    shows = trace.hints.keeps_integers or not promotion.is_allowed(INT, FLOAT)
    if shows and promotion.is_users_arithmetic():
        return flow.branch(exponent < 0, lambda: power(real), lambda: power(base))
    result = power(real)
    if result.op is not None:
        trace.promoted_integer |= promotion.note_merge(result, [Value(INT)], by_loop=False)
    return result


def elementwise(name: str, args: Sequence[Value]) -> Value:
    kinds = {arg.dtype.kind for arg in args}
    if name == "sign" and kinds == {"c"}:
        modulus = ops.apply("absolute", args[0])
        return args[0] / ops.where(ops.apply("equal", modulus, 0), 1.0, modulus)
    if kinds & set("fc"):  # a Python integer of any size can meet a float
        args = [
            Const(float(a.value))
            if isinstance(a, Const) and a.type == INT and abs(a.value) >= 2**63
            else a
            for a in args
        ]
    if kinds <= set("biu") and not compares(name) and not trace.is_in_library():
        for arg, dtype in zip(args, ops.ELEMENTWISE[name].resolve(args)):
            arrays.require_fit(arg, dtype)
    return ops.apply(name, *args, python=False)


def _check_casting(source: DType, target: DType, casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        zero = np.zeros(1, source)
        np.add(zero, zero, out=np.zeros(1, target), casting=casting)  # raises NumPy's error


def write_into(target: Value, result: Value, casting: Any = "same_kind") -> None:
    """What `out=` and augmented assignment do with a result."""
    _check_casting(result.dtype, target.dtype, casting)
    if result.ndim > target.ndim:
        raise ValueError("non-broadcastable output operand doesn't match the broadcast shape")
    stand_in_views.writing(target, lambda a: ops.store(a, [], ops.cast(result, target.dtype)))


def accumulate(target: Value, key: Sequence[Any], name: str, value: Value) -> bool:
    """Emit `target[key] += value` as one addition to memory, if that is exactly NumPy's."""
    if (
        name not in ("add", "subtract")
        or target.dtype.kind not in "fc"
        or value.dtype.kind not in "fc"
    ):
        return False
    if ops.ELEMENTWISE[name].resolve([target, value])[-1] != target.dtype:
        return False
    value = value if value.is_weak else ops.cast(value, target.dtype)
    term = value if name == "add" else -value
    stand_in_views.writing(target, lambda array: ops.store(array, key, term, add=True))
    return True


def _for_loop(ufunc: np.ufunc, operands: Sequence[Value], dtype: Any, casting: Any) -> list[Value]:
    """The operands in the dtypes of the loop that NumPy picks for a result of `dtype`."""
    casting = "no" if casting == "equiv" else casting  # they differ only for other byte orders
    given = [
        PYTHON_TYPES[x.dtype.kind] if x.is_weak and x.dtype.kind != "b" else x.dtype
        for x in operands
    ]
    wanted: Any = (*[None] * ufunc.nin, None if dtype is None else np.dtype(dtype))
    loop = ufunc.resolve_dtypes((*given, None), signature=wanted, casting=casting)
    if any(type_.kind not in "biufc" for type_ in loop):
        refuse(f"arrays of dtype `{loop[-1]}` are not supported", "Use a numeric dtype.")
    return [ops.cast(x, type_) for x, type_ in zip(operands, loop)]


def call_ufunc(
    ufunc: np.ufunc,
    *args: Datum,
    out: Datum = None,
    where: Datum = True,
    dtype: Datum = None,
    casting: str = "same_kind",
    subok: bool = True,
    **others: Datum,
) -> Any:
    """`subok` concerns only subclasses, which have taken the call over by now."""
    if others.get("order") in ("K", None):
        others.pop("order", None)
    if others:
        refuse(
            f"cannot differentiate `np.{ufunc.__name__}` with the keyword `{next(iter(others))}`"
        )
    if len(args) == ufunc.nin + 1 and out is None:
        *args, out = args  # type: ignore[assignment]
    if len(args) != ufunc.nin:
        raise TypeError(f"{ufunc.__name__}() takes {ufunc.nin} inputs but {len(args)} were given")
    operands = [arrays.operand(arg) for arg in args]
    if dtype is not None or casting != "same_kind":
        operands = _for_loop(ufunc, operands, specialising.static(dtype, "a dtype"), casting)
    if ufunc is np.power and where is not True and operands[1].dtype.kind == "i":
        is_used = ops.cast(arrays.operand(where), BOOL.dtype)  # the other exponents may be negative
        operands[1] = ops.where(is_used, operands[1], 0) if operands[1].is_array else operands[1]
    result = elementwise(ops.UFUNCS[ufunc].name, operands)
    if isinstance(out, tuple):
        (out,) = iteration.unpack(out)
    if where is not True:
        mask = arrays.operand(where)
        if mask.dtype.kind != "b" and mask.is_array:
            raise TypeError(f"Cannot cast the mask from {mask.dtype} to bool by the rule 'safe'")
        if is_array(out):
            _check_casting(result.dtype, out.dtype, casting)
            result = ops.cast(result, out.dtype)
        kept = result.dtype.type(0) if out is None or out is ... else out
        result = ops.where(ops.cast(mask, BOOL.dtype), result, kept)
    if out is None or out is ...:
        return result if out is None else arrays.array(result)
    if not is_array(out):
        raise TypeError("return arrays must be of ArrayType")
    write_into(out, result, casting)
    return out
