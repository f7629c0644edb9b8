"""Questions about the shape and type of a value. The answers are mostly constants."""

from __future__ import annotations

import functools
import numbers
import operator
from typing import Any

import numpy as np

from srcad.library.numpy.axes import as_tuple, axes_of, picked, upto, volume
from srcad.library.tools import getter, implements, intrinsic, operand, refuse
from srcad.library.tools.interpreter import callbacks, registry, specialising, trace
from srcad.library.tools.ir import PYTHON_TYPES, as_value, ops
from srcad.library.tools.semantics import arrays, attributes, identity
from srcad.library.tools.values import is_list, is_numeric, plain


@intrinsic()
def _measured(a: Any) -> Any:
    return tuple(map(plain, ops.shape(arrays.operand(a))))


@implements(np.shape)
def shape(a: Any) -> Any:
    return _measured(a)


@implements(np.ndim)
def ndim(a: Any) -> Any:
    return len(_measured(a))


@implements(np.size)
def size(a: Any, axis: Any = None) -> Any:
    extents = _measured(a)
    return volume(picked(extents, axes_of(axis, len(extents))))


@getter(np.ndarray, "nbytes")
def nbytes(a: Any) -> Any:
    return a.size * a.itemsize


@intrinsic(np.isscalar)
def isscalar(element: Any) -> bool:
    if not trace.is_in_library():
        identity.insist_on_array(element)
    if is_numeric(element):
        return not as_value(element).is_array
    return issubclass(attributes.class_of(element), (*np.ScalarType, numbers.Number))


@intrinsic(np.iterable)
def iterable(y: Any) -> bool:
    if is_numeric(y):
        return as_value(y).ndim > 0
    return any(hasattr(attributes.class_of(y), name) for name in ("__iter__", "__getitem__"))


def _example(value: Any) -> Any:
    """Something that NumPy promotes as it would `value`."""
    if is_numeric(value) or is_list(value) or isinstance(value, tuple):
        number = arrays.operand(value)
        return PYTHON_TYPES[number.dtype.kind]() if number.is_weak else np.zeros(1, number.dtype)
    return specialising.static(value, "a dtype")


def _by_type(function: Any, *args: Any, **options: Any) -> Any:
    takes_sequences = function in (np.iscomplexobj, np.isrealobj) or trace.is_in_library()
    if not takes_sequences and any(is_list(a) or isinstance(a, tuple) for a in args):
        refuse(f"cannot follow `np.{function.__name__}` of a sequence")
    return callbacks.evaluate(function, [_example(arg) for arg in args], options)


for _function in (
    *(np.result_type, np.common_type, np.can_cast, np.promote_types),
    *(np.iscomplexobj, np.isrealobj),
):
    intrinsic(_function)(functools.partial(_by_type, _function))


@intrinsic()
def strong(value: Any) -> Any:
    """Like `np.asarray`, but a number becomes a NumPy scalar."""
    return arrays.strong(arrays.operand(value))


def inexact(a: Any) -> Any:
    """An array of floats or complex numbers: `a` itself if it is one."""
    a = np.asarray(a)
    return a if a.dtype.kind in "fc" else a.astype(np.float64)


def _common_extent(first: Any, second: Any) -> Any:
    if first != second and first != 1 and second != 1:
        raise ValueError("shape mismatch: objects cannot be broadcast to a single shape")
    return second if first == 1 else first


@implements(np.broadcast_shapes)
def broadcast_shapes(*args: Any) -> Any:
    common: tuple[Any, ...] = ()
    for arg in args:
        extents = tuple([operator.index(extent) for extent in as_tuple(arg)])
        longer, shorter = (common, extents) if len(common) >= len(extents) else (extents, common)
        extra = len(longer) - len(shorter)
        shared = [_common_extent(longer[extra + k], shorter[k]) for k in upto(len(shorter))]
        common = (*longer[:extra], *shared)
    return common


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> Any:
    values = [operand(arg) for arg in args]
    common = broadcast_shapes(*[_measured(value) for value in values])
    return tuple([np.broadcast_to(value, common) for value in values])


@getter(np.dtype, "type")
@intrinsic()
def _scalar_class(dtype: Any) -> Any:
    return dtype.type


@implements(np.iscomplex)
def iscomplex(x: Any) -> Any:
    return strong(x).imag != 0


@implements(np.isreal)
def isreal(x: Any) -> Any:
    return operand(x).imag == 0


@registry.stands_for(np.broadcast)
class Broadcast:
    """What `np.broadcast` makes, for its shape or for one pass over its entries."""

    def __init__(self, arrays: tuple[Any, ...]) -> None:
        self.shape = broadcast_shapes(*[_measured(a) for a in arrays])
        self.size, self.numiter = volume(self.shape), len(arrays)
        self.ndim = self.nd = len(self.shape)
        self._arrays: Any = arrays

    def _unread(self) -> Any:
        if self._arrays is None:
            refuse("cannot follow a second pass over `np.broadcast`", "Make it again.")
        return self._arrays

    def __reduce__(self) -> Any:
        return np.broadcast, self._unread()

    def __iter__(self) -> Any:
        arrays, self._arrays = self._unread(), None
        return zip(*[np.broadcast_to(a, self.shape).flat for a in arrays])

    def __getattr__(self, name: str) -> Any:
        refuse(f"the attribute `{name}` of `np.broadcast` is not supported", "Use its `shape`.")


@implements(np.broadcast)
def broadcast(*args: Any) -> Broadcast:
    return Broadcast(tuple([operand(arg) for arg in args]))
