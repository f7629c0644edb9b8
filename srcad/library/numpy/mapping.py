"""Functions that call the user's function on parts of an array."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from srcad.library.numpy.axes import as_tuple, axis_of, merged_last, resized, upto, volume
from srcad.library.numpy.results import laid_out_like
from srcad.library.tools import implements, intrinsic, method, refuse


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    arr = np.asarray(arr)
    axis = axis_of(axis, arr.ndim)
    others = resized(arr.shape, axis)
    if volume(others) == 0:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    rows = merged_last(arr, (axis,))
    rows = rows if rows.ndim == 2 else rows.reshape(volume(others), arr.shape[axis])
    results = _gathered([_noted(func1d(row, *args, **kwargs), True) for row in rows], None)
    added = upto(results.ndim - 1)
    results = results.reshape(others + results.shape[1:])
    return np.moveaxis(results, [len(others) + k for k in added], [axis + k for k in added])


@implements(np.apply_over_axes)
def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    a = np.asarray(a)
    for axis in as_tuple(axes):
        result = func(a, axis_of(axis, a.ndim))
        a = result if result.ndim == a.ndim else np.expand_dims(result, axis)
    return a


@implements(np.fromfunction)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return function(*[np.full(shape, line) for line in np.indices(shape, dtype, True)], **kwargs)


@implements(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: Any = -1) -> Any:
    items = []
    if count != 0:
        for item in iter:
            items.append(item)
            if len(items) == count:
                break
    if len(items) < count:
        raise ValueError("iterator too short")
    return np.array(items, dtype)


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = np.asarray(x)
    if np.isscalar(condlist) or isinstance(condlist, np.ndarray) and condlist.ndim == x.ndim:
        condlist = [condlist]
    conditions = [np.asarray(condition, bool) for condition in condlist]
    if len(funclist) == len(conditions) + 1:
        conditions.append(np.asarray(~np.any(conditions, axis=0)))
    result, values = np.zeros(x.size, x.dtype), x.reshape(-1)
    for condition, piece in zip(conditions, funclist, strict=True):
        chosen = condition.reshape(-1)
        if not callable(piece):
            result[chosen] = piece
        elif chosen.any():
            result[chosen] = piece(values[chosen], *args, **kw)
    return laid_out_like(result.reshape(x.shape), x)


@intrinsic()
def _core_ranks(signature: str | None, count: int) -> tuple[int, ...]:
    """How many axes of each argument a call gets."""
    if signature is None:
        return (0,) * count
    groups = re.findall(r"\((.*?)\)", signature.partition("->")[0])
    if len(groups) != count:
        raise TypeError(f"wrong number of positional arguments: expected {len(groups)}")
    return tuple(len(re.findall(r"\w+", group)) for group in groups)


def _noted(result: Any, allows_arrays: bool) -> Any:
    """A result, and whether it is an integer and whether a truth."""
    if not allows_arrays and np.ndim(result):
        refuse("can only vectorize a function that returns numbers", "Write the loop out.")
    is_integer = isinstance(result, int)  # asking keeps it from being merged into a float
    result = np.array(result) if np.ndim(result) else result  # the function may use it again
    kind = np.result_type(result).kind
    return result, is_integer or kind in "iu", kind == "b"


def _gathered(noted: Any, dtype: Any) -> Any:
    """NumPy gives all the results the dtype of the first."""
    results = np.array([result for result, _, _ in noted], dtype)
    if dtype is None and results.dtype.kind == "f" and noted[0][1]:
        results = np.trunc(results)
    if dtype is None and results.dtype.kind != "b" and noted[0][2]:
        results = (results != 0).astype(results.dtype)
    return results


def _mapped(
    function: Any, otypes: Any, excluded: Any, signature: Any, cache: Any, args: Any, kwargs: Any
) -> Any:
    """Calls `function` once for each entry of the broadcast arguments."""
    given = dict(enumerate(args)) | kwargs
    names = [name for name in given if name not in excluded]
    ranks = dict(zip(names, _core_ranks(signature, len(names))))
    cuts = {name: np.ndim(given[name]) - ranks[name] for name in names}
    shape = np.broadcast_shapes(*[np.shape(given[name])[: cuts[name]] for name in names])
    columns = {}
    for name in names:
        if cuts[name] < 0:
            raise ValueError("an argument does not have enough dimensions for the signature")
        core = np.shape(given[name])[cuts[name] :]
        columns[name] = np.full(shape + core, given[name]).reshape(volume(shape), *core)
    if otypes is None and volume(shape) == 0:
        raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")

    def entry(i: Any) -> Any:
        values = given | {
            name: columns[name][i] if signature else columns[name][i].item() for name in names
        }
        result = function(*[values[k] for k in upto(len(args))], **{k: values[k] for k in kwargs})
        parts = result if isinstance(result, tuple) else (result,)
        return tuple([_noted(part, signature is not None) for part in parts])

    # NumPy makes one more call to learn the dtype, which shows if the function counts or draws.
    trials = int(otypes is None and signature is None and not cache)
    rows = [entry(max(i - trials, 0)) for i in range(trials + volume(shape))]
    outputs = [
        _gathered([row[k] for row in rows], otypes and otypes[k])[trials:]
        for k in upto(len(otypes or rows[0]))
    ]
    outputs = [results.reshape(shape + results.shape[1:]) for results in outputs]
    for name in names if signature is None else ():
        outputs = [laid_out_like(results, given[name]) for results in outputs]
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


@implements(np.vectorize)
def vectorize(pyfunc: Any, otypes: Any = None, *, excluded: Any = (), signature: Any = None) -> Any:
    return lambda *args, **kwargs: _mapped(pyfunc, otypes, excluded, signature, False, args, kwargs)


@method(np.vectorize, "__call__")
def call_vectorized(self: Any, *args: Any, **kwargs: Any) -> Any:
    return _mapped(
        self.pyfunc, self.otypes, self.excluded, self.signature, self.cache, args, kwargs
    )
