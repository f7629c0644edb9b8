"""Operators, ufuncs, products and reductions, with pandas' alignment and its rules for NaN."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from srcad.library.pandas.carriers import (
    TABLES,
    aligned,
    as_laid_out,
    by_pandas,
    can_carry,
    entries,
    gathered,
    holds_numbers,
    is_moving,
    is_plain,
    is_private,
    opaquely,
    rank,
    replace_everywhere,
    with_derivative,
)
from srcad.library.pandas.labels import call_method
from srcad.library.tools import detach_view, intrinsic, method


def declare(name: str, function: Any) -> None:
    for cls in TABLES:
        method(cls, name)(function)


def _are_numbers(operands: Any) -> bool:
    return all(rank(x) > 0 or is_plain(x) for x in operands)


def _elementwise(function: Any, operands: Any) -> Any:
    result = by_pandas(function, operands)
    if not (is_moving(operands) and rank(result) and _are_numbers(operands)):
        return result
    return with_derivative(result, function(*[aligned(x, result) for x in operands]))


def axis_number(axis: Any) -> int:
    return 1 if axis in (1, "columns") else 0


def _declare_operator(stem: str, *aliases: str) -> None:
    function, in_place = getattr(operator, stem), getattr(operator, f"i{stem}")

    def update(table: Any, other: Any) -> Any:
        if not is_private(table) or rank(other) > rank(table):
            opaquely(in_place, table, other)
            return table
        result = by_pandas(_updated, (in_place, table, other))
        if is_moving(table, other) and _are_numbers((other,)):
            carrier = function(entries(table), aligned(other, result))
            result = with_derivative(result, carrier)
        replace_everywhere(table, result)
        return result

    declare(f"__{stem}__", lambda table, other: _elementwise(function, (table, other)))
    declare(f"__r{stem}__", lambda table, other: _elementwise(function, (other, table)))
    declare(f"__i{stem}__", update)
    for name in (stem, *aliases):
        _declare_flexible(name, function, is_reflected=False)
    _declare_flexible(f"r{stem}", function, is_reflected=True)


def _updated(in_place: Any, table: Any, other: Any) -> Any:
    return in_place(table.copy(), other)


def _declare_flexible(name: str, function: Any, is_reflected: bool) -> None:
    def flexible(table: Any, other: Any, **options: Any) -> Any:
        result = by_pandas(call_method, (table, name, other), options)
        if not is_moving(table, other, options) or not _are_numbers((other,)):
            return result
        axis = 1 if options.get("axis") is None else axis_number(options["axis"])
        a, b = aligned(table, result), aligned(other, result, axis)
        if (filler := options.get("fill_value")) is not None:
            a, b = np.where(np.isnan(a), filler, a), np.where(np.isnan(b), filler, b)
        return with_derivative(result, function(b, a) if is_reflected else function(a, b))

    declare(name, flexible)


def _declare_logical(stem: str) -> None:
    function = getattr(operator, f"__{stem}__")
    declare(f"__{stem}__", lambda table, *other: by_pandas(function, (table, *other)))


def _product(function: Any, a: Any, b: Any) -> Any:
    result = by_pandas(function, (a, b))
    if not (is_moving(a, b) and can_carry(result) and _are_numbers((a, b))):
        return result
    right = entries(b)
    if rank(a) and rank(b):
        right = gathered(right, b, 0, a, rank(a) - 1)
    return with_derivative(result, entries(a) @ right)


# Each with what it is when NaN is skipped, and when it is not.
_REDUCTIONS = {
    "sum": (np.nansum, np.sum),
    "prod": (np.nanprod, np.prod),
    "mean": (np.nanmean, np.mean),
    "median": (np.nanmedian, np.median),
    "min": (np.nanmin, np.min),
    "max": (np.nanmax, np.max),
    "std": (np.nanstd, np.std),
    "var": (np.nanvar, np.var),
    "cumsum": (np.nancumsum, np.cumsum),
    "cumprod": (np.nancumprod, np.cumprod),
}


@intrinsic()
def _reduction(name: str, skips: bool) -> Any:
    skipping, plain = _REDUCTIONS[name]
    return skipping if skips else plain


def _reduced(name: str, table: Any, result: Any, axis: Any, options: Any) -> Any:
    if not (is_moving(table) and can_carry(result)) or options.get("numeric_only", False):
        return result
    values = entries(table)
    function = _reduction(name, True) if options.get("skipna", True) else _reduction(name, False)
    along = axis_number(axis) if rank(result) else None
    if name in ("std", "var"):
        carrier = function(values, along, ddof=options["ddof"])
        # Left as it is, a root of 0 keeps the curvature of its square.
        is_bare = name == "std" and not rank(result) and values.dtype == np.float64
        return carrier if is_bare else with_derivative(result, carrier)
    carrier = function(values, along)
    if name in ("cumsum", "cumprod"):
        carrier = np.where(np.isnan(values), np.nan, carrier)
    return with_derivative(result, carrier)


def _declare_reduction(name: str) -> None:
    def reduce(table: Any, *axis: Any, **options: Any) -> Any:
        result = by_pandas(call_method, (table, name, *axis), options)
        if len(axis) > 1:
            return result
        along = axis[0] if axis else options.get("axis", 0)
        return _reduced(name, table, result, along, {"ddof": 1, **options})

    declare(name, reduce)


def _clipped(table: Any, result: Any, lower: Any, upper: Any, axis: int) -> Any:
    bounds = [bound for bound in (lower, upper) if bound is not None]
    if not (is_moving(table, lower, upper) and rank(result) and _are_numbers(bounds)):
        return result
    values = given = entries(table)
    if len(bounds) == 2 and not any(rank(bound) or np.ndim(bound) for bound in bounds):
        is_reversed = lower > upper  # pandas then swaps them
        lower, upper = np.where(is_reversed, upper, lower), np.where(is_reversed, lower, upper)
    for bound, limit in ((lower, np.maximum), (upper, np.minimum)):
        if bound is not None:
            edge = aligned(bound, result, axis)
            # Where bounds cross, pandas holds the upper one against the entry as it was given.
            is_passed_over = (given <= edge) & (values > edge) & (limit is np.minimum)
            values = np.where(np.isnan(edge) | is_passed_over, values, limit(values, edge))
    return with_derivative(result, values)


def clip(table: Any, lower: Any = None, upper: Any = None, **options: Any) -> Any:
    result = by_pandas(call_method, (table, "clip", lower, upper), options)
    return _clipped(table, result, lower, upper, axis_number(options.get("axis", 1)))


def _declare_choice(name: str) -> None:
    def choose(table: Any, cond: Any, other: Any = np.nan, *, axis: Any = None) -> Any:
        result = by_pandas(call_method, (table, name, cond, other), {"axis": axis})
        if not (is_moving(table, other) and _are_numbers((cond, other))):
            return result
        # An entry that the condition has no label for is replaced, by `where` and `mask` alike.
        is_kept = aligned(cond, result, 0) == (1 if name == "where" else 0)
        replacement = aligned(other, result, 1 if axis is None else axis_number(axis))
        return with_derivative(result, np.where(is_kept, entries(table), replacement))

    declare(name, choose)


def fillna(table: Any, value: Any) -> Any:
    result = by_pandas(call_method, (table, "fillna", value))
    if not (is_moving(table, value) and _are_numbers((value,))):
        return result
    values = entries(table)
    return with_derivative(result, np.where(np.isnan(values), aligned(value, result), values))


def diff(table: Any, periods: Any = 1) -> Any:
    if not is_moving(table):
        return by_pandas(call_method, (table, "diff", periods))
    return table - table.shift(periods)


def to_numpy(table: Any, *args: Any, **options: Any) -> Any:
    result = by_pandas(call_method, (table, "to_numpy", *args), options)
    if not (is_moving(table) and can_carry(result)) or "na_value" in options or len(args) > 2:
        return result
    values = as_laid_out(with_derivative(result, entries(table)), table, True)
    if rank(table) == 1 and not args and not options:
        detach_view(values[None], values, "the array of a Series")
    return values


# These see only the entries of a table, in order.
_POSITIONAL = (
    *(np.asarray, np.array, np.asanyarray, np.ascontiguousarray, np.atleast_1d, np.atleast_2d),
    *(np.ravel, np.dot, np.vdot, np.inner, np.outer, np.einsum, np.where, np.interp, np.diff),
    *(np.linalg.norm, np.linalg.solve, np.trapezoid, np.average, np.polyval, np.convolve),
    *(np.nansum, np.nanmean, np.nanstd, np.nanvar, np.nanmax, np.nanmin, np.median, np.sort),
    *(np.cov, np.corrcoef, np.gradient, np.percentile, np.quantile),
)
_BY_METHOD = {np.amax: "max", np.amin: "min"} | {
    plain: name for name, (_, plain) in _REDUCTIONS.items() if name != "median"
}


@intrinsic()
def _treatment(function: Any) -> Any:
    if function is np.matmul:
        return "product"
    if isinstance(function, np.ufunc) and function.nout == 1 and function.signature is None:
        return "elementwise"
    if any(function is known for known in _POSITIONAL):
        return "positional"
    if function is np.clip:
        return "clip"
    return next((name for known, name in _BY_METHOD.items() if function is known), None)


def numpy_function(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    treatment = _treatment(function)
    if treatment is None:
        return NotImplemented
    if treatment == "positional":
        if not all(holds_numbers(x) for x in (*args, *kwargs.values()) if rank(x)):
            return by_pandas(function, args, kwargs)
        named = {key: entries(x) if rank(x) else x for key, x in kwargs.items()}
        converts = function in (np.asarray, np.array, np.asanyarray)
        given = [as_laid_out(entries(x), x, converts) if rank(x) else x for x in args]
        return function(*given, **named)
    if treatment == "elementwise" and not kwargs and len(args) == function.nin:
        return _elementwise(function, args)
    if treatment == "product" and not kwargs and len(args) == 2:
        return _product(function, args[0], args[1])
    if treatment in ("elementwise", "product") or "out" in kwargs or not rank(args[0]):
        return NotImplemented
    result = by_pandas(function, args, kwargs)
    if treatment == "clip":
        return _clipped(args[0], result, args[1], args[2], 1) if len(args) == 3 else result
    if len(args) > 2:
        return result
    axis = args[1] if len(args) == 2 else kwargs.get("axis")
    return _reduced(treatment, args[0], result, axis, {"ddof": 0, **kwargs})


for _stem, *_aliases in (
    *(("add",), ("sub", "subtract"), ("mul", "multiply"), ("truediv", "div", "divide")),
    *(("pow",), ("mod",), ("floordiv",)),
):
    _declare_operator(_stem, *_aliases)
for _stem in ("lt", "le", "gt", "ge", "eq", "ne", "and", "or", "xor", "invert"):
    _declare_logical(_stem)
for _name in _REDUCTIONS:
    _declare_reduction(_name)
_declare_choice("where")
_declare_choice("mask")
for _function in (clip, fillna, diff, to_numpy):
    declare(_function.__name__, _function)
declare("__neg__", lambda table: _elementwise(operator.neg, (table,)))
declare("__pos__", lambda table: _elementwise(operator.pos, (table,)))
declare("__abs__", lambda table: _elementwise(abs, (table,)))
declare("abs", lambda table: _elementwise(abs, (table,)))
declare("__matmul__", lambda table, other: _product(operator.matmul, table, other))
declare("dot", lambda table, other: _product(operator.matmul, table, other))
declare("__rmatmul__", lambda table, other: _product(operator.matmul, other, table))
declare(
    "its items", lambda table: to_numpy(table) if rank(table) == 1 and is_moving(table) else None
)
declare("numpy function", numpy_function)
