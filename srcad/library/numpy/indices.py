"""Functions that make indices, and the objects that are used through a subscript."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from srcad.library.numpy.axes import as_tuple, on_axis, upto, volume
from srcad.library.numpy.core import iota
from srcad.library.numpy.selecting import as_indices, bounded
from srcad.library.tools import (
    host,
    implements,
    intrinsic,
    is_constant,
    is_sequential,
    method,
    operand,
    refuse,
)


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    mask = np.asarray(a, bool).reshape(-1)
    if not is_sequential():
        return host(np.nonzero, (mask,), like=[((None,), np.intp)])[0].copy()
    positions, count = np.zeros(mask.sum(), np.intp), 0
    for i in range(len(mask)):
        if mask[i]:
            positions[count] = i
            count += 1
    return positions


@method(np.ndarray)
@implements(np.nonzero)
def nonzero(a: Any) -> Any:
    mask = np.asarray(a, bool)
    if not mask.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    if not is_sequential():
        return host(np.nonzero, (mask,), like=[((None,), np.intp)] * mask.ndim)
    return unravelled(flatnonzero(mask), mask.shape)


@implements(np.argwhere)
def argwhere(a: Any) -> Any:
    return np.stack(nonzero(np.atleast_1d(a)), 1)[:, : np.ndim(a)]


def unravelled(flat: Any, shape: Any) -> Any:
    """`np.unravel_index`, except that an index out of range stays so, on the first axis."""
    indices: tuple[Any, ...] = ()
    for axis in upto(len(shape))[:0:-1]:
        flat, indices = flat // shape[axis], (flat % shape[axis], *indices)
    return (flat, *indices)


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> Any:
    shape = as_tuple(shape)
    flat = np.asarray(indices).astype(np.intp, casting="same_kind")[()]
    if np.any((flat < 0) | (flat >= volume(shape))):
        raise ValueError("an index is out of bounds for an array of this size")
    return unravelled(flat, shape) if shape else ()


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise") -> Any:
    flat = np.intp(0)
    for index, extent in zip(multi_index, as_tuple(dims), strict=True):
        index = bounded(as_indices(index), extent, mode)
        if np.any((index < 0) | (index >= extent)):
            raise ValueError("invalid entry in coordinates array")
        flat = flat * extent + index
    return flat


@implements(np.ndindex)
def ndindex(*shape: Any) -> Any:
    extents = as_tuple(shape[0]) if len(shape) == 1 else shape
    return itertools.product(*[range(n) for n in extents])


@implements(np.ndenumerate)
def ndenumerate(arr: Any) -> Any:
    a = np.asarray(arr)
    return ((index, a[index]) for index in ndindex(a.shape))


@implements(np.ix_)
def ix_(*args: Any) -> Any:
    return tuple([on_axis(_open_index(args[k]), k, len(args)) for k in upto(len(args))])


def _open_index(sequence: Any) -> Any:
    vector = np.asarray(sequence)
    if vector.ndim != 1:
        raise ValueError("Cross index must be 1 dimensional")
    if is_constant(len(vector)) and len(vector) == 0:
        return iota(0)
    return flatnonzero(vector) if vector.dtype.kind == "b" else vector


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    shape = tuple(dimensions)
    lines = ix_(*[iota(n).astype(dtype, copy=False) for n in shape])
    return lines if sparse else np.array([np.full(shape, line) for line in lines])


@implements(np.diag_indices)
def diag_indices(n: Any, ndim: Any = 2) -> Any:
    return (iota(n),) * ndim


@implements(np.diag_indices_from)
def diag_indices_from(arr: Any) -> Any:
    if arr.ndim < 2 or arr.shape[1:] != arr.shape[:-1]:
        raise ValueError("the array must be at least 2-d, with all dimensions of equal length")
    return diag_indices(len(arr), arr.ndim)


def _triangle_indices(by_size: Any, by_array: Any, triangle: Any) -> None:
    @implements(by_size)
    def of_size(n: Any, k: Any = 0, m: Any = None) -> Any:
        if is_constant((n, k, m)) and n * (n if m is None else m) <= 64:
            return host(by_size, (n, k, m))  # computed while compiling
        shape = max(n, 0), max(n if m is None else m, 0)
        return nonzero(triangle(np.ones(shape, bool), k))

    @implements(by_array)
    def of_array(arr: Any, k: Any = 0) -> Any:
        if arr.ndim != 2:
            raise ValueError("input array must be 2-d")
        return of_size(arr.shape[0], k, arr.shape[1])


_triangle_indices(np.tril_indices, np.tril_indices_from, np.tril)
_triangle_indices(np.triu_indices, np.triu_indices_from, np.triu)


@method(type(np.s_), "__getitem__")
def index_expression(self: Any, item: Any) -> Any:
    return (item,) if self.maketuple and not isinstance(item, tuple) else item


def _expanded(item: Any) -> Any:
    """A slice as the range that it spells. An imaginary step is a number of points."""
    if isinstance(item, str):
        refuse("cannot follow this directive in `np.r_` or `np.c_`", "Use `np.concatenate`.")
    if not isinstance(item, slice):
        return operand(item)
    start = 0 if item.start is None else item.start
    if isinstance(item.step, complex):
        return np.linspace(start, item.stop, int(abs(item.step)))
    return np.arange(start, item.stop, item.step)


def _promoted(key: Any) -> Any:
    parts = [_expanded(item) for item in (key if isinstance(key, tuple) else (key,))]
    return [np.asarray(part, np.result_type(*parts)) for part in parts]


@intrinsic()
def _directive(text: str) -> tuple[int, ...]:
    """The axis to join along, the least rank, and where a part's own axes go."""
    given = tuple(map(int, text.split(",")))
    return given + (0, 1, -1)[len(given) :]


def _raised(part: Any, rank: int, place: int) -> Any:
    added = rank - part.ndim
    if added <= 0:
        return part
    before = place + added + 1 if place < 0 else place
    return part[(*(None,) * before, ..., *(None,) * (added - before))]


@method(type(np.r_), "__getitem__")
def join_rows(self: Any, key: Any) -> Any:
    if isinstance(key, tuple) and isinstance(key[0], str) and key[0] not in ("r", "c"):
        axis, rank, place = _directive(key[0])
        return np.concatenate([_raised(part, rank, place) for part in _promoted(key[1:])], axis)
    return np.concatenate([np.atleast_1d(part) for part in _promoted(key)])


@method(type(np.c_), "__getitem__")
def join_columns(self: Any, key: Any) -> Any:
    return np.concatenate([p if p.ndim > 1 else p.reshape(-1, 1) for p in _promoted(key)], -1)


@method(type(np.ogrid), "__getitem__")
def open_grid(self: Any, key: Any) -> Any:
    return _expanded(key) if isinstance(key, slice) else ix_(*_promoted(tuple(key)))


@method(type(np.mgrid), "__getitem__")
def dense_grid(self: Any, key: Any) -> Any:
    if isinstance(key, slice):
        return _expanded(key)
    return np.array(np.meshgrid(*_promoted(tuple(key)), indexing="ij"))
