"""Functions written in terms of others, where NumPy's own source is C or cannot be followed."""

from __future__ import annotations

import functools
import math
import sys
import types
from typing import Any

import numpy as np

from srcad.tape.elementwise import add_rules_for_ufuncs, write_result
from srcad.tape.recording import Kind
from srcad.tape.standins import TracingScope, package_of
from srcad.tape.variable import (
    RULE_FINDERS,
    RULES,
    Function,
    apply,
    as_operand,
    record,
    rule,
    unwrap,
)


def _over_all_axes(method: Function) -> Function:
    return lambda x, axis=None, *args, **kwargs: apply(method, x, axis, *args, **kwargs)


def _extreme(ufunc: np.ufunc) -> Function:
    def reduce(
        x: Any, axis: Any = None, out: Any = None, keepdims: Any = False, **rest: Any
    ) -> Any:
        return apply(ufunc.reduce, x, axis, None, out, keepdims, **rest)

    return reduce


_sum = rule(np.sum, "sum")(_over_all_axes(np.add.reduce))
rule(np.prod, "prod")(_over_all_axes(np.multiply.reduce))
rule(np.cumsum, "cumsum")(_over_all_axes(np.add.accumulate))
rule(np.cumprod, "cumprod")(_over_all_axes(np.multiply.accumulate))
rule(np.max, np.amax, "max")(_extreme(np.maximum))
rule(np.min, np.amin, "min")(_extreme(np.minimum))
rule(np.nanmax)(_extreme(np.fmax))
rule(np.nanmin)(_extreme(np.fmin))
rule(math.fsum)(sum)
rule("conj", "conjugate")(lambda x: x)


def _flat_root(x: Any) -> Any:
    """A square root with slope 0 at 0, for norms and deviations."""
    slope = (x, lambda out: np.where(out == 0, 0, 0.5 / out))
    return record(Kind.PARTIAL, np.sqrt(unwrap(x)), [slope])


@rule(np.mean, "mean")
def _mean(
    x: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> Any:
    total = _sum(x, axis, dtype, keepdims=keepdims)
    return write_result(total / (np.size(unwrap(x)) // total.size), out)


@rule(np.nanmean)
def _mean_of_numbers(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    is_number = ~np.isnan(unwrap(x))
    total = _sum(x, axis, keepdims=keepdims, where=is_number)
    return total / np.sum(is_number, axis, total.dtype, keepdims=keepdims)


@rule(np.var, "var")
def _variance(x: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    x = as_operand(x)
    total = _sum((x - _mean(x, axis, keepdims=True)) ** 2, axis, keepdims=keepdims)
    return total / (x.size // total.size - ddof)


@rule(np.std, "std")
def _deviation(*args: Any, **kwargs: Any) -> Any:
    return _flat_root(_variance(*args, **kwargs))


@rule(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = apply(np.asarray, x)
    is_vector = x.ndim == 1 or isinstance(axis, int)
    if ord in (None, "fro") or (ord == 2 and is_vector):
        return _flat_root(_sum(x * x, axis, keepdims=keepdims))
    return TracingScope().rebind(_source_of(np.linalg.norm))(x, ord, axis, keepdims)


@rule(np.clip, "clip")
def _clip(x: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **bounds: Any) -> Any:
    low, high = bounds.get("min", a_min), bounds.get("max", a_max)
    x = apply(np.positive, x) if low is None else apply(np.maximum, x, low)
    return write_result(x if high is None else apply(np.minimum, x, high), out)


@rule(np.trace, "trace")
def _trace(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return _sum(apply(np.diagonal, x, offset, axis1, axis2), -1)


@rule(np.linspace)
def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, axis: int = 0) -> Any:
    start, stop = as_operand(start), as_operand(stop)
    offsets = apply(np.multiply.outer, np.linspace(0, 1, num, endpoint), stop - start)
    return np.moveaxis(start + offsets, 0, axis)


@rule(np.bincount)
def _sum_by_label(labels: Any, weights: Any, minlength: int = 0) -> Any:
    total = apply(np.zeros, max(np.max(labels) + 1, minlength))
    apply(np.add.at, total, labels, weights)
    return total


@rule(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = as_operand(a), as_operand(v)
    if len(a) < len(v):
        return _correlate(v, a, mode)[::-1]
    width = len(v)
    padding = {"valid": 0, "same": (width // 2, (width - 1) // 2), "full": width - 1}[mode]
    return np.lib.stride_tricks.sliding_window_view(apply(np.pad, a, padding), width) @ v


@rule(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    shorter, longer = sorted(map(as_operand, (v, a)), key=len)
    return _correlate(longer, shorter[::-1], mode)


@rule(np.interp)
def _interpolate(x: Any, xp: Any, fp: Any) -> Any:
    x, xp, fp = map(as_operand, (x, xp, fp))
    cell = np.clip(np.searchsorted(unwrap(xp), unwrap(x), side="right") - 1, 0, len(xp) - 2)
    inside = fp[cell] + (x - xp[cell]) * (fp[cell + 1] - fp[cell]) / (xp[cell + 1] - xp[cell])
    return apply(np.where, x < xp[0], fp[0], apply(np.where, x > xp[-1], fp[-1], inside))[()]


def _log_sum_exp(a: Any, axis: Any = None, b: Any = 1.0, keepdims: bool = False) -> Any:
    top = np.max(unwrap(a), axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0)
    total = _sum(as_operand(b) * np.exp(as_operand(a) - top), axis, keepdims=keepdims)
    return np.log(total) + top.reshape(total.shape)[()]


def _log_softmax(x: Any, axis: Any = None) -> Any:
    return as_operand(x) - _log_sum_exp(x, axis, keepdims=True)


@functools.cache
def _add_scipy_rules(special: Any) -> None:
    """Add the rules for `scipy.special`, which the tape leaves it to the user to import."""
    add_rules_for_ufuncs(special)
    rule(special.logsumexp)(_log_sum_exp)
    rule(special.log_softmax)(_log_softmax)
    rule(special.softmax)(lambda x, axis=None: np.exp(_log_softmax(x, axis)))


def _source_of(function: Function) -> Any:
    """The Python function behind one of NumPy's dispatchers."""
    return getattr(function, "_implementation", function)


def _late_rule(function: Function) -> Function | None:
    """For most of NumPy, its own Python source. SciPy's rules wait until it has been imported."""
    source = _source_of(function)
    if isinstance(source, types.FunctionType) and package_of(source) == "numpy":
        return TracingScope().rebind(source)
    if "scipy.special" in sys.modules:
        _add_scipy_rules(sys.modules["scipy.special"])
    return RULES.get(function)


RULE_FINDERS.append(_late_rule)
