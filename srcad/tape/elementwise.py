"""Partial derivatives of operators, ufuncs and `math` functions, and the ufuncs' methods."""

from __future__ import annotations

import functools
import importlib
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from srcad.tape.recording import Kind, TapeError
from srcad.tape.variable import (
    OPERATORS,
    RULES,
    Function,
    Variable,
    apply,
    as_operand,
    call_on_data,
    is_active,
    record,
    rule,
    unwrap,
    watch,
)


def _special() -> Any:
    return importlib.import_module("scipy.special")


def _share(x: Any, y: Any, out: Any) -> Any:
    """How much of a maximum or minimum is owed to `x`. Ties are split evenly."""
    return np.where(x == y, 0.5, (x == out) | np.isnan(x) & np.isnan(out))


_NO_VALUE = vars(np)["_NoValue"]  # how NumPy's own source passes on an absent argument
_SELECTIONS = ("maximum", "minimum", "fmax", "fmin")

# By the function's names in NumPy, `math` and scipy.special: a partial for each operand, x and y.
_PARTIALS: dict[str, tuple[Function, ...]] = {
    "add": (lambda: 1.0, lambda: 1.0),
    "subtract": (lambda: 1.0, lambda: -1.0),
    "multiply": (lambda y: y, lambda x: x),
    "divide": (lambda y: 1 / y, lambda y, out: -out / y),
    "power float_power pow": (
        lambda x, y: np.where(y == 0, 0, y * x ** (y - 1)),
        lambda x, y, out: np.where((x == 0) & (y >= 0), 0, out * np.log(x)),
    ),
    "remainder fmod": (lambda: 1.0, lambda x, y, out: np.rint((out - x) / y)),
    "positive conjugate": (lambda: 1.0,),
    "negative": (lambda: -1.0,),
    "absolute fabs": (lambda x: np.sign(x),),
    "copysign": (lambda x, out: np.sign(x) * np.sign(out), lambda: 0.0),
    "square": (lambda x: 2 * x,),
    "reciprocal": (lambda out: -out * out,),
    "sqrt": (lambda out: 0.5 / out,),
    "cbrt": (lambda out: 1 / (3 * out * out),),
    "exp": (lambda out: out,),
    "exp2": (lambda out: out * math.log(2),),
    "expm1": (lambda x: np.exp(x),),
    "log": (lambda x: 1 / x,),
    "log2": (lambda x: 1 / (x * math.log(2)),),
    "log10": (lambda x: 1 / (x * math.log(10)),),
    "log1p": (lambda x: 1 / (1 + x),),
    "logaddexp": (
        lambda x, y: np.where(x == y, 0.5, 1 / (1 + np.exp(y - x))),
        lambda x, y: np.where(x == y, 0.5, 1 / (1 + np.exp(x - y))),
    ),
    "sin": (lambda x: np.cos(x),),
    "cos": (lambda x: -np.sin(x),),
    "tan": (lambda out: 1 + out * out,),
    "arcsin asin": (lambda x: (1 - x * x) ** -0.5,),
    "arccos acos": (lambda x: -((1 - x * x) ** -0.5),),
    "arctan atan": (lambda x: 1 / (1 + x * x),),
    "arctan2 atan2": (lambda x, y: y / (x * x + y * y), lambda x, y: -x / (x * x + y * y)),
    "hypot": (lambda x, out: x / out, lambda y, out: y / out),
    "sinh": (lambda x: np.cosh(x),),
    "cosh": (lambda x: np.sinh(x),),
    "tanh": (lambda out: 1 - out * out,),
    "arcsinh asinh": (lambda x: 1 / np.hypot(x, 1),),
    "arccosh acosh": (lambda x: (x * x - 1) ** -0.5,),
    "arctanh atanh": (lambda x: 1 / (1 - x * x),),
    "deg2rad radians": (lambda: math.pi / 180,),
    "rad2deg degrees": (lambda: 180 / math.pi,),
    " ".join(_SELECTIONS): (_share, lambda x, y, out: _share(y, x, out)),
    "erf": (lambda x: 2 / math.sqrt(math.pi) * np.exp(-x * x),),
    "erfc": (lambda x: -2 / math.sqrt(math.pi) * np.exp(-x * x),),
    "erfinv": (lambda out: math.sqrt(math.pi) / 2 * np.exp(out * out),),
    "ndtr": (lambda x: np.exp(-x * x / 2) / math.sqrt(math.tau),),
    "ndtri": (lambda out: np.exp(out * out / 2) * math.sqrt(math.tau),),
    "log_ndtr": (lambda x, out: np.exp(-x * x / 2 - out) / math.sqrt(math.tau),),
    "expit": (lambda out: out * (1 - out),),
    "logit": (lambda x: 1 / (x * (1 - x)),),
    "log_expit": (lambda x: 1 / (1 + np.exp(x)),),
    "gamma": (lambda x, out: out * _special().psi(x),),
    "gammaln lgamma": (lambda x: _special().psi(x),),
    "psi": (lambda x: _special().polygamma(1, x),),
    "betaln": (
        lambda x, y: _special().psi(x) - _special().psi(x + y),
        lambda x, y: _special().psi(y) - _special().psi(x + y),
    ),
    "xlogy": (lambda y: np.log(y), lambda x, y: np.where(x == 0, 0, x / y)),
    "xlog1py": (lambda y: np.log1p(y), lambda x, y: np.where(x == 0, 0, x / (1 + y))),
    "entr": (lambda x: -1 - np.log(x),),
    "floor ceil rint trunc sign floor_divide": (),
    "heaviside": (lambda: 0.0, lambda x: x == 0),
}
PARTIALS = {name: partials for names, partials in _PARTIALS.items() for name in names.split()}


def elementwise(name: str, compute: Function, *operands: Any, **options: Any) -> Any:
    """Record `compute(*operands)`, whose partials are those of the function called `name`."""
    if PARTIALS[name] and len(operands) != len(PARTIALS[name]):
        raise TapeError(f"the tape has no rule for `{name}` of {len(operands)} operands")
    operands = tuple(map(as_operand, operands))
    data = [unwrap(operand) for operand in operands]
    watch(name, operands)
    kind = Kind.SELECTION if name in _SELECTIONS else Kind.PARTIAL
    inputs = list(zip(operands, PARTIALS[name]))
    return record(kind, compute(*data, **options), inputs, None, **dict(zip("xy", data)))


def write_result(result: Any, out: Any, where: Any = True) -> Any:
    """Honour NumPy's `out` and `where` arguments."""
    (out,) = out if isinstance(out, tuple) else (out,)
    if out is None or out is Ellipsis:
        return result
    out[...] = result if where is True else apply(np.where, where, result, out)
    return out


def _call_ufunc(
    ufunc: np.ufunc, *args: Any, out: Any = None, where: Any = True, **rest: Any
) -> Any:
    result = elementwise(ufunc.__name__, ufunc, *args[: ufunc.nin], **rest)
    return write_result(result, args[ufunc.nin :] or out, where)


def _outer(ufunc: np.ufunc, x: Any, y: Any) -> Any:
    x, y = apply(np.asarray, x), apply(np.asarray, y)
    return apply(ufunc, x.reshape(x.shape + (1,) * y.ndim), y)


def _reduce(
    ufunc: np.ufunc,
    x: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = _NO_VALUE,
    where: Any = True,
) -> Any:
    x = apply(np.asarray, x, dtype)
    if where is not True:
        x = apply(np.where, where, x, ufunc.identity)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    aligned = tuple(1 if i in axes else extent for i, extent in enumerate(x.shape))
    data = ufunc.reduce(unwrap(x), axes, keepdims=keepdims is not _NO_VALUE and keepdims)

    def share_among_ties(x: Any, out: Any) -> Any:
        is_chosen = x == np.reshape(out, aligned)
        return is_chosen / np.sum(is_chosen, axes, keepdims=True)

    if ufunc is np.add:
        result = record(Kind.PARTIAL, data, [(x, lambda: 1.0)], aligned)
    elif ufunc.__name__ in _SELECTIONS:
        watch("extreme", (x, np.reshape(data, aligned)))
        result = record(Kind.SELECTION, data, [(x, share_among_ties)], aligned, x=x)
    else:
        for each in axes:
            x = np.take(_accumulate(ufunc, x, each), [-1], each)
        result = x.reshape(np.shape(data))[()]
    return write_result(result if initial is _NO_VALUE else apply(ufunc, result, initial), out)


def _accumulate(ufunc: np.ufunc, x: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    x = apply(np.array, x, dtype)
    if axis is None:
        x, axis = x.ravel(), 0
    if ufunc is np.add:
        suffix_sums = (x, lambda g: np.flip(np.cumsum(np.flip(g, axis), axis), axis))
        return write_result(record(Kind.PULLBACK, np.cumsum(unwrap(x), axis), [suffix_sums]), out)
    lines, distance = np.moveaxis(x, axis, 0), 1
    while distance < len(lines):  # each pass doubles the number of elements combined
        lines[distance:] = ufunc(lines[:-distance], lines[distance:])
        distance *= 2
    return write_result(x, out)


@rule(np.add.at)
def _add_at(target: Any, index: Any, values: Any) -> None:
    values, total = as_operand(values), np.copy(unwrap(target))
    np.add.at(total, index, unwrap(values))
    positions = np.arange(total.size).reshape(total.shape)[index].copy()
    inputs = [(target, lambda g: g), (values, lambda g: g.ravel()[positions])]
    target[...] = record(Kind.PULLBACK, total, inputs)


def add_rules_for_ufuncs(module: Any) -> None:
    for ufunc in vars(module).values():
        if not isinstance(ufunc, np.ufunc) or ufunc in RULES:
            continue
        if ufunc.__name__ in PARTIALS:
            RULES[ufunc] = functools.partial(_call_ufunc, ufunc)
            RULES[ufunc.outer] = functools.partial(_outer, ufunc)
        elif "d->?" in ufunc.types or "dd->?" in ufunc.types:
            RULES[ufunc] = functools.partial(call_on_data, ufunc)


add_rules_for_ufuncs(np)
for _ufunc in (np.add, np.multiply, np.logaddexp, np.maximum, np.minimum, np.fmax, np.fmin):
    RULES[_ufunc.reduce] = functools.partial(_reduce, _ufunc)
    RULES[_ufunc.accumulate] = functools.partial(_accumulate, _ufunc)
for _name in set(PARTIALS) & set(vars(math)):
    RULES[getattr(math, _name)] = functools.partial(elementwise, _name, getattr(math, _name))


@rule(math.log)
def _log(x: Any, base: Any = None) -> Any:
    logarithm = elementwise("log", math.log, x)
    return logarithm if base is None else logarithm / _log(base)


def _add_operator(name: str, ufunc: np.ufunc) -> None:
    # Python's operator computes the value, so that Python floats stay Python floats.
    python = getattr(operator, name)
    compute = ufunc if ufunc.signature else functools.partial(elementwise, ufunc.__name__, python)

    def in_place(self: Variable, other: Any) -> Any:
        if not isinstance(self.data, np.ndarray):
            return compute(self, other)
        if is_active([self, other]):
            return write_result(compute(self, other), self)
        getattr(operator, f"i{name}")(self.data, unwrap(other))
        return self

    OPERATORS[name], OPERATORS[f"i{name}"] = compute, in_place


_OPERATOR_UFUNCS: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
}
for _name, _operation in _OPERATOR_UFUNCS.items():
    _add_operator(_name, _operation)
