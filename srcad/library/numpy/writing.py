"""Functions that write into an array that they are given."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.axes import axis_of
from srcad.library.numpy.core import iota, is_known
from srcad.library.numpy.indices import unravelled
from srcad.library.numpy.selecting import as_indices, bounded, key_along
from srcad.library.tools import getter, implements, may_share, method, operand, portable, refuse
from srcad.library.tools.interpreter import registry


@method(np.ndarray)
def fill(a: Any, value: Any) -> None:
    if np.ndim(value):
        raise ValueError("setting an array element with a sequence.")
    a[...] = value


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = operand(src)
    is_python_number = not isinstance(src, (np.ndarray, np.generic))
    if not np.can_cast(np.result_type(src, dst) if is_python_number else src, dst.dtype, casting):
        raise TypeError("cannot cast the source to the destination's dtype by this casting rule")
    dst[...] = src if is_known(where, True) else np.where(where, dst.dtype.type(src), dst)


def _write_in_turn(a: Any, positions: Any, values: Any) -> None:
    """Write at a vector of flat positions, starting the values again when they run out."""
    if not np.ndim(values):
        a[unravelled(positions, a.shape)] = values
    elif may_share(a, values) and isinstance(values, np.ndarray):  # NumPy re-reads what it wrote
        for k in range(len(positions) if values.size else 0):
            a[unravelled(positions[k], a.shape)] = values[unravelled(k % values.size, values.shape)]
    elif np.size(values):
        a[unravelled(positions, a.shape)] = np.take(values, iota(len(positions)), mode="wrap")


@method(np.ndarray)
@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    if a.size == 0 and np.size(ind):
        raise IndexError("cannot replace elements of an empty array")
    values = np.copy(v) if may_share(a, v) else v
    _write_in_turn(a, bounded(np.reshape(as_indices(ind), -1), a.size, mode), values)


def _marked(a: Any, mask: Any) -> Any:
    if np.size(mask) != a.size:
        raise ValueError("mask and data must be the same size")
    return np.flatnonzero(mask)


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    positions = _marked(arr, mask)
    if len(positions) and not np.size(vals):
        raise ValueError("Cannot insert from an empty array!")
    _write_in_turn(arr, positions, np.ravel(vals) if may_share(arr, vals) else vals)


@implements(np.putmask)
def putmask(a: Any, mask: Any, values: Any) -> None:
    positions = _marked(a, mask)
    if np.size(values):
        a[unravelled(positions, a.shape)] = np.take(values, positions, mode="wrap")


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        arr[unravelled(indices, arr.shape)] = values
    else:
        arr[key_along(arr.shape, indices, axis_of(axis, arr.ndim))] = values


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if a.ndim == 2 and wrap:
        return _write_in_turn(a, np.arange(0, a.size, a.shape[1] + 1), val)
    steps = (iota(min(a.shape)),) * 2 if a.ndim == 2 else np.diag_indices_from(a)
    if may_share(a, val):
        _write_in_turn(a, np.ravel_multi_index(steps, a.shape), val)
    elif not np.ndim(val):
        a[steps] = val
    elif np.size(val):
        a[steps] = np.take(val, steps[0], mode="wrap")
    return None


@portable
def real_flat(base: Any) -> Any:
    return base.flat


def _comparison(ufunc: Any) -> Any:
    return lambda self, other: ufunc(self.entries.ravel(), other)


@registry.stands_for(np.flatiter)
class FlatIterator:
    """What `array.flat` gives."""

    def __init__(self, base: Any) -> None:
        self.base, self.entries, self._is_begun = base, base, False

    def __len__(self) -> Any:
        return self.entries.size

    def __iter__(self) -> Any:
        self._check_not_begun()
        self._is_begun = True
        return (self._read(i) for i in range(len(self)))

    def _check_not_begun(self) -> None:
        if self._is_begun:
            refuse("cannot follow a second pass over one `flat`", "Take `.flat` again.")

    def __reduce__(self) -> Any:
        self._check_not_begun()
        return real_flat, (self.base,)

    __eq__, __ne__ = _comparison(np.equal), _comparison(np.not_equal)
    __lt__, __le__ = _comparison(np.less), _comparison(np.less_equal)
    __gt__, __ge__ = _comparison(np.greater), _comparison(np.greater_equal)

    def __array__(self) -> Any:
        return self.entries.ravel()

    def copy(self) -> Any:
        return self.entries.flatten()

    def __getattr__(self, name: str) -> Any:
        refuse(f"the attribute `{name}` of `flat` is not supported", "Use `ravel`.")

    def _positions(self, key: Any) -> Any:
        is_index = key is not ... and not isinstance(key, slice)
        if is_index and np.result_type(key).kind in "iu":
            return operand(key)
        return iota(len(self))[key]

    def _read(self, key: Any) -> Any:
        base = np.atleast_1d(self.entries)
        return base[unravelled(self._positions(key), base.shape)]

    def __getitem__(self, key: Any) -> Any:
        self._is_begun = False  # NumPy rewinds it
        return self._read(key)

    def __setitem__(self, key: Any, values: Any) -> None:
        self._is_begun = False
        base, positions = np.atleast_1d(self.entries), self._positions(key)
        if np.ndim(positions):
            _write_in_turn(base, positions.reshape(-1), values)
        else:
            base[unravelled(positions, base.shape)] = values


@getter(np.ndarray, "flat")
def flat(a: Any) -> Any:
    return FlatIterator(np.asarray(a))
