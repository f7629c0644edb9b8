"""Functions that compute nothing new: they inspect, convert, rearrange or overwrite elements.

A rearrangement runs twice, on the data and on the slot numbers, so NumPy itself decides where
each element goes.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from srcad.tape.elementwise import write_result
from srcad.tape.recording import TapeError
from srcad.tape.variable import (
    RULES,
    Function,
    apply,
    call_on_data,
    convert,
    map_nested,
    member,
    moved,
    rule,
    slots_of,
    unwrap,
    variables_in,
)

_CONSTANT = """all allclose any argmax argmin argpartition argsort argwhere around array_equal
    broadcast count_nonzero diag_indices_from digitize empty_like fix flatnonzero isclose
    iscomplexobj isneginf isposinf isrealobj isscalar iterable may_share_memory nanargmax nanargmin
    ndim nonzero ones_like result_type round searchsorted shape shares_memory size
    tril_indices_from triu_indices_from zeros_like"""
_CONVERTING = "array asanyarray asarray ascontiguousarray asfortranarray astype copy"
_REARRANGING = """T array_split block broadcast_to column_stack concatenate delete diag diagflat
    diagonal dstack expand_dims flatten flip fliplr flipud hsplit hstack matrix_transpose moveaxis
    mT ravel real repeat reshape roll rot90 split squeeze stack swapaxes take take_along_axis tile
    transpose tril triu unstack vsplit vstack"""


def _named(names: str) -> list[Any]:
    """The NumPy functions and array methods with these names."""
    functions = [getattr(np, name) for name in names.split() if hasattr(np, name)]
    return functions + [member(name) for name in names.split() if hasattr(np.ndarray, name)]


def rearrange(function: Function, count: int, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that draws its result's elements from its first `count` arguments."""
    sources, rest = args[:count], unwrap(args[count:])
    out = kwargs.pop("out", None)
    data = function(*unwrap(sources), *rest, **kwargs)
    kwargs.pop("dtype", None)
    slots = function(*slots_of(sources), *rest, **kwargs)
    inputs = list(variables_in(sources))
    return write_result(map_nested(functools.partial(moved, inputs=inputs), data, slots), out)


for _function in [*_named(_CONSTANT), math.isclose, math.isfinite, math.isinf, math.isnan]:
    RULES[_function] = functools.partial(call_on_data, _function)
for _function in _named(_CONVERTING):
    RULES[_function] = functools.partial(convert, _function)
for _function in [*_named(_REARRANGING), np.lib.stride_tricks.sliding_window_view]:
    RULES[_function] = functools.partial(rearrange, _function, 1)


@rule(np.where)
def _where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(unwrap(condition))
    return rearrange(functools.partial(np.where, unwrap(condition)), 2, *choices)


@rule(np.broadcast_arrays)
def _broadcast_arrays(*arrays: Any) -> Any:
    return rearrange(np.broadcast_arrays, len(arrays), *arrays)


@rule(np.insert)
def _insert(array: Any, index: Any, values: Any, axis: Any = None) -> Any:
    return rearrange(lambda a, v: np.insert(a, index, v, axis), 2, array, values)


@rule(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", constant_values: Any = 0) -> Any:
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        return rearrange(np.pad, 1, array, pad_width, mode)
    if mode != "constant":
        raise TapeError(f"the tape cannot follow `pad` in mode {mode!r}")
    return rearrange(
        lambda a, c: np.pad(a, pad_width, constant_values=c), 2, array, constant_values
    )


@rule(np.r_.__getitem__)
def _join_rows(items: Any) -> Any:
    return rearrange(np.r_.__getitem__, 1, items)


@rule(np.c_.__getitem__)
def _join_columns(items: Any) -> Any:
    return rearrange(np.c_.__getitem__, 1, items)


@rule(np.sort)
def _sort(x: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    x = apply(np.asarray, x)
    return np.take_along_axis(x, np.argsort(unwrap(x), axis, kind="stable"), axis)


@rule(np.partition)
def _partition(x: Any, kth: Any, axis: Any = -1) -> Any:
    arranged = np.partition(unwrap(x), kth, axis)
    ranks = np.argsort(np.argsort(arranged, axis, kind="stable"), axis)
    return np.take_along_axis(_sort(x, axis), ranks, axis)


@rule("sort")
def _sort_in_place(x: Any, *args: Any, **kwargs: Any) -> None:
    x[...] = _sort(x, *args, **kwargs)


@rule("partition")
def _partition_in_place(x: Any, *args: Any, **kwargs: Any) -> None:
    x[...] = _partition(x, *args, **kwargs)


@rule(np.copyto, "fill")
def _copy_to(target: Any, value: Any, casting: Any = None, where: Any = True) -> None:
    write_result(value, target, where)


@rule(np.fill_diagonal)
def _fill_diagonal(target: Any, values: Any) -> None:
    length = min(target.shape)
    target[np.diag_indices(length, target.ndim)] = rearrange(np.resize, 1, values, length)


@rule("tolist")
def _to_list(x: Any) -> Any:
    return map_nested(moved, x.data.tolist(), slots_of(x).tolist())
