"""Functions that call the user's function on parts of an array."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from srcad.library.numpy.axes import as_tuple, axis_of, merged_last, resized, upto, volume
from srcad.library.numpy.masked import in_class_of
from srcad.library.numpy.results import laid_out_like
from srcad.library.tools import (
    UnsupportedError,
    implements,
    intrinsic,
    method,
    read_only,
    refuse,
    unexpectedly,
)
from srcad.library.tools.interpreter import callbacks, promotion, registry
from srcad.library.tools.semantics import attributes


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    arr = np.asarray(arr)
    axis = axis_of(axis, arr.ndim)
    others = resized(arr.shape, axis)
    if volume(others) == 0:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    rows = merged_last(arr, (axis,))
    rows = rows if rows.ndim == 2 else rows.reshape(volume(others), arr.shape[axis])
    noted = [_noted(func1d(row, *args, **kwargs), True) for row in rows]
    shape = np.shape(noted[0][0])
    if shape and unexpectedly(any(note[0].shape != shape for note in noted)):
        noted = [(np.full(shape, note[0]), *note[1:]) for note in noted]
    return _as_first(_spliced(_gathered(noted, None), others, axis), noted[0])


def _spliced(results: Any, others: Any, axis: int) -> Any:
    """The axes of each result take the place of `axis` among the others."""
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
    if np.dtype(dtype).shape:  # each item fills a row
        return np.full((len(items), *np.dtype(dtype).shape), items, np.dtype(dtype).base)
    if np.dtype(dtype) == object and items and isinstance(items[0], (list, tuple, np.ndarray)):
        cells = np.empty(len(items), object)  # `np.array` would look inside them
        for k, item in enumerate(items):
            cells[k] = item
        return cells
    return np.array(items, dtype)


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = np.asarray(x)
    if np.isscalar(condlist) or (x.ndim and not isinstance(condlist[0], (list, np.ndarray))):
        condlist = [condlist]
    conditions = [np.asarray(condition, bool) for condition in condlist]
    if len(funclist) == len(conditions) + 1:
        conditions.append(np.asarray(~np.any(conditions, axis=0)))
    result = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            result[condition] = piece
        elif (values := x[condition]).size:
            result[condition] = piece(values, *args, **kw)
    return result


@intrinsic()
def _core_axes(signature: str | None, count: int) -> tuple[tuple[str, ...], ...]:
    """The names of the axes of each argument that a call gets."""
    if signature is None:
        return ((),) * count
    groups = re.findall(r"\((.*?)\)", signature.partition("->")[0])
    if len(groups) != count:
        raise TypeError(f"wrong number of positional arguments: expected {len(groups)}")
    return tuple(tuple(re.findall(r"\w+", group)) for group in groups)


_keep_apart_by: Any = intrinsic()(promotion.test_class)


def _noted(result: Any, allows_arrays: bool) -> Any:
    """A result, and whether it is an integer, whether a truth, and whether complex."""
    if not allows_arrays and np.ndim(result):
        refuse("can only vectorize a function that returns numbers", "Write the loop out.")
    if isinstance(result, np.ndarray) or np.ndim(result):
        result = np.array(result)  # the function may use it again
        kind = result.dtype.kind
        return result if result.ndim else result[()], kind in "iu", kind == "b", kind == "c"
    _keep_apart_by(result, (complex, np.complexfloating))
    # Asking whether it is an integer keeps it from being merged into a float.
    is_integer = isinstance(result, (int, np.integer))
    is_truth = isinstance(result, (bool, np.bool_))
    return result, is_integer, is_truth, isinstance(result, (complex, np.complexfloating))


def _gathered(noted: Any, dtype: Any) -> Any:
    """The results in a dtype that holds them all, but rounded to that of the first."""
    results = np.array([note[0] for note in noted], dtype)
    if dtype is not None:
        return results
    _, is_integer, is_truth, is_complex = noted[0]
    if results.dtype.kind == "c" and not is_complex and np.any(results.imag != 0):
        raise UnsupportedError("the first result is real, so the complex ones do not fit its dtype")
    if results.dtype.kind != "b" and is_truth:
        results = (results != 0).astype(results.dtype)
    if results.dtype.kind == "f" and is_integer:
        results = np.trunc(results)
    return results


_needs_arrays_apart: Any = intrinsic()(promotion.needs_arrays_apart)


def _as_first(results: Any, first: Any) -> Any:
    """NumPy gives all the results the dtype of the first, which the data may decide."""
    _, is_integer, is_truth, is_complex = first
    kind = results.dtype.kind
    if kind != "b" and _needs_arrays_apart(is_truth) and is_truth:
        return results.astype(bool)
    if kind in "fc" and _needs_arrays_apart(is_integer) and is_integer:
        return results.real.astype(int)
    if kind == "c" and _needs_arrays_apart(not is_complex) and not is_complex:
        return results.real.copy("K")
    return results


@intrinsic()
def _is_array_like(value: Any) -> bool:
    return hasattr(attributes.class_of(callbacks.typed(value)), "__array__")


def _is_passed_whole(value: Any) -> bool:
    """Whether NumPy takes it for one object, and not for numbers."""
    if _is_array_like(value):
        return False
    return value is None or isinstance(value, (str, dict)) or callable(value)


def _columns(given: Any, core_axes: Any) -> Any:
    """The shape that the calls fill, and each mapped argument with a row for each call."""
    cuts = {name: np.ndim(given[name]) - len(axes) for name, axes in core_axes.items()}
    shape = np.broadcast_shapes(*[np.shape(given[name])[:cut] for name, cut in cuts.items()])
    columns, extents = {}, {}  # type: ignore[var-annotated]
    for name, cut in cuts.items():
        if cut < 0:
            raise ValueError("an argument does not have enough dimensions for the signature")
        core = np.shape(given[name])[cut:]
        for axis, extent in zip(core_axes[name], core):
            if extents.setdefault(axis, extent) != extent:
                raise ValueError(f"inconsistent size for core dimension {axis!r}")
        columns[name] = np.full(shape + core, np.asarray(given[name])).reshape(volume(shape), *core)
    return shape, columns


@registry.stands_for(np.vectorize, is_frozen=True)
class Vectorized:
    def __init__(self, pyfunc: Any, otypes: Any, excluded: Any, signature: Any) -> None:
        self.pyfunc, self.otypes, self.excluded = pyfunc, otypes, excluded
        self.signature, self.cache = signature, False

    def __getattr__(self, name: str) -> Any:
        if name not in ("__name__", "__qualname__"):
            raise AttributeError(f"'vectorize' object has no attribute '{name}'")
        return getattr(self.pyfunc, name)

    def __reduce__(self) -> Any:
        return np.vectorize, (self.pyfunc, self.otypes, None, self.excluded, False, self.signature)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _mapped(self, args, kwargs)


def _mapped(vectorized: Any, args: Any, kwargs: Any) -> Any:
    """Calls the function once for each entry of the broadcast arguments."""
    otypes, signature = vectorized.otypes, vectorized.signature
    given = dict(enumerate(args)) | kwargs
    names = [name for name in given if name not in vectorized.excluded]
    if not names and signature is None:
        return vectorized.pyfunc(*args, **kwargs)
    if signature is None:
        names = [name for name in names if not _is_passed_whole(given[name])]
    shape, columns = _columns(given, dict(zip(names, _core_axes(signature, len(names)))))
    if otypes is None and volume(shape) == 0:
        raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")

    def entry(i: Any, as_items: bool) -> Any:
        parts = {name: read_only(columns[name][i], columns[name]) for name in names}
        values = given | {name: parts[name].item() if as_items else parts[name] for name in names}
        result = vectorized.pyfunc(
            *[values[k] for k in upto(len(args))], **{k: values[k] for k in kwargs}
        )
        results = result if isinstance(result, tuple) else (result,)
        return tuple([_noted(part, signature is not None) for part in results])

    # NumPy makes one more call to learn the dtype, which shows if the function counts or draws.
    # That call gets NumPy's scalars, which shows if they are narrower than Python's numbers.
    trials = int(otypes is None and signature is None and not vectorized.cache)
    if trials and any(column.dtype.char not in "?lqdD" for column in columns.values()):
        otypes, trials = [np.result_type(note[0]) for note in entry(0, False)], 0
    rows = [entry(max(i - trials, 0), signature is None) for i in range(trials + volume(shape))]
    outputs = [
        _gathered([row[k] for row in rows], otypes and otypes[k])[trials:]
        for k in upto(len(otypes or rows[0]))
    ]
    outputs = [results.reshape(shape + results.shape[1:]) for results in outputs]
    for name in names if signature is None else ():
        outputs = [laid_out_like(results, given[name]) for results in outputs]
    if otypes is None:
        outputs = [_as_first(results, rows[0][k]) for k, results in enumerate(outputs)]
    for name in names[::-1] if signature is None else ():
        outputs = [in_class_of(given[name], results) for results in outputs]
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


@implements(np.vectorize)
def vectorize(
    pyfunc: Any = None, otypes: Any = None, *, excluded: Any = None, signature: Any = None
) -> Any:
    excluded = () if excluded is None else excluded
    if pyfunc is None:
        return lambda decorated: Vectorized(decorated, otypes, excluded, signature)
    return Vectorized(pyfunc, otypes, excluded, signature)


@method(np.vectorize, "__call__")
def call_vectorized(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _mapped(self, args, kwargs)
