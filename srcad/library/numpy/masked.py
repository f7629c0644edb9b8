"""Masked arrays that are read, combined and reduced, but not written to."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.fallbacks import check_followed, leave_to_numpy, leave_to_numpy_if
from srcad.library.tools import UnsupportedError, implements, intrinsic, portable
from srcad.library.tools.interpreter import Step, lifting, registry, trace
from srcad.library.tools.semantics import attributes, calls, result_types
from srcad.library.tools.values import Host, Ref

_KIND = "a masked array"
_PASSED_OUT = "its use outside the function"
_UNDER_DERIVATIVE = _KIND, "under a derivative"
# The ufuncs that mask what lies outside their domains: a test against 0, and what stands there.
_DOMAINS: Any = (
    *((ufunc, np.less_equal, 1.0) for ufunc in (np.log, np.log2, np.log10)),
    (np.sqrt, np.less, 0.0),
)


@intrinsic()
def _is_masked(value: Any) -> bool:
    return isinstance(value, Ref) and value.cls is Masked


@intrinsic()
def _parts(value: Any) -> Any:
    """The data and the mask, which is None for anything but a masked array."""
    if not _is_masked(value):
        if attributes.class_of(value) in (np.ma.MaskedArray, type(np.ma.masked)):
            leave_to_numpy(_KIND, "an opaque result")
        return value, None
    if result_types.DIFFERENTIATED in trace.path:
        trace.hints.observed[_UNDER_DERIVATIVE] = True
    if value.origin is None:
        return lifting.contents(value)["_parts"]
    steps = [trace.signature.step(value.origin, "apply", part) for part in (data_of, mask_of)]
    return tuple(map(lifting.lift, steps))


def in_class_of(given: Any, results: Any) -> Any:
    """As from a ufunc, the results keep the mask or the subclass of an argument."""
    if not isinstance(given, np.ndarray) or type(given) is np.ndarray:
        return results
    if not isinstance(given, np.ma.MaskedArray):
        return given.__array_wrap__(results)
    check_followed(_KIND)
    return _made(results, _parts(given)[1])


def data_of(array: Any) -> Any:
    return np.asarray(array)


def mask_of(array: Any) -> Any:
    return np.ma.getmaskarray(array)


@intrinsic()
def _has_domain(ufunc: Any) -> bool:
    return vars(np.ma.core)["ufunc_domain"].get(ufunc) is not None


@portable
def real_masked_array(data: Any, mask: Any) -> Any:
    return np.ma.MaskedArray(data, mask)


@intrinsic()
def _leave_if_possible() -> None:
    """Only NumPy knows which `fill_value` a result has, and whether its mask is `nomask`."""
    is_needed = _UNDER_DERIVATIVE in trace.hints.observed or trace.hints.is_final
    if not is_needed and result_types.DIFFERENTIATED not in trace.path:
        calls.call(leave_to_numpy, [_KIND, _PASSED_OUT])


def _made(data: Any, *masks: Any) -> Any:
    """Masked wherever one of `masks` says so. A lone entry is a number."""
    mask = np.zeros(np.shape(data), bool)
    for part in masks:
        if part is not None:
            mask = mask | part
    if np.ndim(data):
        return Masked(data, mask)
    leave_to_numpy_if(mask, _KIND, "the constant `np.ma.masked`, which a result is")
    return data


def _operator(function: Any, is_reflected: bool) -> Any:
    def method(self: Any, other: Any) -> Any:
        operands = (other, self) if is_reflected else (self, other)
        (a, first), (b, second) = _parts(operands[0]), _parts(operands[1])
        a, b = np.asarray(a), b if function is np.power else np.asarray(b)
        result = _made(function(a, b), first, second)
        data, mask = _parts(result)
        if function is np.power:
            is_invalid = np.any(~np.isfinite(data) & ~mask)
            leave_to_numpy_if(is_invalid, _KIND, "a power that is not finite")
        if is_reflected and isinstance(other, np.generic) and function is not np.divide:
            return result  # NumPy's scalars call the ufunc, which computes the masked entries too
        if function is np.divide:
            mask = mask | ~np.isfinite(data) | (np.abs(a) * np.finfo(float).tiny >= np.abs(b))
        return Masked(np.where(mask, a.astype(data.dtype), data), mask)

    return method


def _comparison(function: Any) -> Any:
    return lambda self, other: function(self, other)


def _rearranging(name: str) -> Any:
    def method(self: Any, *args: Any, **options: Any) -> Any:
        data, mask = _parts(self)
        return Masked(getattr(data, name)(*args, **options), getattr(mask, name)(*args, **options))

    return method


def _unfollowed(use: str) -> Any:
    return lambda self, *args: leave_to_numpy(_KIND, use)


class Masked:
    __array_priority__ = 15

    def __init__(self, data: Any, mask: Any) -> None:
        object.__setattr__(self, "_parts", (data, mask))

    def __reduce__(self) -> Any:
        _leave_if_possible()
        return real_masked_array, _parts(self)

    def __array__(self) -> Any:
        return _parts(self)[0]

    def __len__(self) -> int:
        return len(_parts(self)[0])

    def __getattr__(self, name: str) -> Any:
        data, mask = _parts(self)
        if name in ("shape", "ndim", "size", "dtype"):
            return getattr(data, name)
        if name == "data":
            return data
        if name == "T":
            return Masked(data.T, mask.T)
        if not hasattr(np.ma.MaskedArray, name):
            raise AttributeError(f"'MaskedArray' object has no attribute '{name}'")
        return leave_to_numpy(_KIND, f"`{name}`")

    def __getitem__(self, key: Any) -> Any:
        (data, mask), (key, _) = _parts(self), _parts(key)
        return Masked(data[key], mask[key]) if np.ndim(data[key]) else _made(data[key], mask[key])

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.nout != 1 or ufunc.signature is not None:
            leave_to_numpy(_KIND, f"this call of `{ufunc.__name__}`")
        values, masks = zip(*[_parts(given) for given in inputs])
        for known, test, filler in _DOMAINS:
            if ufunc is known:
                is_outside = test(values[0], 0)
                return _made(np.where(is_outside, filler, ufunc(values[0])), is_outside, *masks)
        if _has_domain(ufunc):
            leave_to_numpy(_KIND, f"`{ufunc.__name__}`")
        return _made(ufunc(*values), *masks)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        if name in ("shape", "ndim", "size") and len(args) == 1 and not kwargs:
            return getattr(self, name)
        if name in _DELEGATED and function is getattr(np, name) and _is_masked(args[0]):
            return getattr(self, name)(*args[1:], **kwargs)
        if function in (np.dot, np.linalg.solve) and len(args) == 2 and not kwargs:
            (a, first), (b, second) = _parts(args[0]), _parts(args[1])
            is_masked = (first is not None and first.any()) or (second is not None and second.any())
            leave_to_numpy_if(is_masked, _KIND, "linear algebra on masked entries")
            is_plain = function is np.linalg.solve and second is None
            return function(a, b) if is_plain else _made(function(a, b))
        return leave_to_numpy(_KIND, f"`{name}`")

    def filled(self, fill_value: Any = None) -> Any:
        if fill_value is None:
            leave_to_numpy(_KIND, "the default `fill_value`")
        data, mask = _parts(self)
        return np.where(mask, data.dtype.type(fill_value), data)

    def compressed(self) -> Any:
        data, mask = _parts(self)
        return data[~mask]

    def count(self, axis: Any = None, *, keepdims: Any = False) -> Any:
        return np.sum(~_parts(self)[1], axis, keepdims=keepdims)

    def _reduced(self, result: Any, axis: Any, keepdims: Any, options: Any) -> Any:
        if options:
            leave_to_numpy(_KIND, "these options of a reduction")
        return _made(result, np.all(_parts(self)[1], axis, keepdims=keepdims))

    def sum(self, axis: Any = None, *, keepdims: Any = False, **options: Any) -> Any:
        return self._reduced(self.filled(0).sum(axis, keepdims=keepdims), axis, keepdims, options)

    def prod(self, axis: Any = None, *, keepdims: Any = False, **options: Any) -> Any:
        return self._reduced(self.filled(1).prod(axis, keepdims=keepdims), axis, keepdims, options)

    def mean(self, axis: Any = None, *, keepdims: Any = False, **options: Any) -> Any:
        if self.dtype != np.float64:  # the result's dtype depends on whether there is a mask
            leave_to_numpy(_KIND, "the mean of this dtype")
        total = self.sum(axis, keepdims=keepdims, **options)
        return total / self.count(axis, keepdims=keepdims)

    def var(self, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False, **options: Any) -> Any:
        deviations = self - self.mean(axis, keepdims=True)
        total = (deviations * deviations).sum(axis, keepdims=keepdims, **options)
        freedom = self.count(axis, keepdims=keepdims) - ddof
        data, mask = _parts(total / freedom)
        return _made(data, mask, freedom <= 0)

    def std(self, axis: Any = None, **options: Any) -> Any:
        return np.sqrt(self.var(axis, **options))

    def _extreme(self, function: Any, filler: float, axis: Any, options: Any) -> Any:
        if self.dtype.kind != "f" or (axis is not None and self.ndim > 1) or options:
            leave_to_numpy(_KIND, "this extreme")
        return self._reduced(function(self.filled(filler), axis), axis, False, options)

    def max(self, axis: Any = None, **options: Any) -> Any:
        return self._extreme(np.max, -np.inf, axis, options)

    def min(self, axis: Any = None, **options: Any) -> Any:
        return self._extreme(np.min, np.inf, axis, options)

    def __neg__(self) -> Any:
        return np.negative(self)

    def __abs__(self) -> Any:
        return np.absolute(self)

    __add__, __radd__ = _operator(np.add, False), _operator(np.add, True)
    __sub__, __rsub__ = _operator(np.subtract, False), _operator(np.subtract, True)
    __mul__, __rmul__ = _operator(np.multiply, False), _operator(np.multiply, True)
    __truediv__, __rtruediv__ = _operator(np.divide, False), _operator(np.divide, True)
    __pow__, __rpow__ = _operator(np.power, False), _operator(np.power, True)
    __lt__, __le__ = _comparison(np.less), _comparison(np.less_equal)
    __gt__, __ge__ = _comparison(np.greater), _comparison(np.greater_equal)
    copy, flatten, ravel = map(_rearranging, ("copy", "flatten", "ravel"))
    reshape, transpose = map(_rearranging, ("reshape", "transpose"))

    __setitem__ = __setattr__ = __iadd__ = __isub__ = __imul__ = _unfollowed("an assignment")
    __itruediv__ = __ipow__ = __iand__ = __ior__ = _unfollowed("an assignment")
    __eq__ = __ne__ = __bool__ = __float__ = __int__ = __iter__ = _unfollowed("this operator")
    __matmul__ = __rmatmul__ = __and__ = __or__ = __rand__ = __ror__ = _unfollowed("this operator")
    __invert__ = __mod__ = __floordiv__ = __pos__ = __xor__ = _unfollowed("this operator")


_DELEGATED = ("sum", "prod", "mean", "var", "std", "max", "min")
registry.STAND_INS[Masked] = np.ma.MaskedArray


@registry.lifter(np.ma.MaskedArray)
def _lift_masked(step: Step) -> Ref | Host:
    if trace.hints.observed.get((_KIND, "opaque")) == _PASSED_OUT:
        return Host(step)
    check_followed(_KIND)
    return Ref(Masked, ("outside", step.path), step)


def _with_mask(a: Any, mask: Any, copy: bool) -> Masked:
    check_followed(_KIND)
    data, before = _parts(a)
    data = np.array(data, copy=True if copy else None)
    if not data.ndim or (np.ndim(mask) and np.ndim(mask) != data.ndim):
        leave_to_numpy(_KIND, "this shape")
    if np.ndim(mask) and np.shape(mask) != data.shape:
        raise UnsupportedError("cannot follow a mask whose shape is not that of its data")
    if before is None and np.ndim(mask) and not copy:
        return Masked(data, np.asarray(mask, bool))  # NumPy shares the mask too
    return _made(data, before, np.asarray(mask, bool))  # type: ignore[no-any-return]


@implements(np.ma.MaskedArray)
def masked_array(data: Any, mask: Any = False, *, copy: bool = False) -> Masked:
    return _with_mask(data, mask, copy)


@implements(np.ma.array)
def array(data: Any, *, mask: Any = False, copy: bool = False) -> Masked:
    return _with_mask(data, mask, copy)


@implements(np.ma.masked_where)
def masked_where(condition: Any, a: Any) -> Masked:
    return _with_mask(a, condition.filled(True) if _is_masked(condition) else condition, True)


@implements(np.ma.masked_invalid)
def masked_invalid(a: Any) -> Masked:
    return _with_mask(a, ~np.isfinite(_parts(a)[0]), True)


def _masking_by(function: Any, comparison: Any) -> None:
    @implements(function)
    def masked_by(x: Any, value: Any) -> Masked:
        return masked_where(comparison(x, value), x)


_masking_by(np.ma.masked_less, np.less)
_masking_by(np.ma.masked_less_equal, np.less_equal)
_masking_by(np.ma.masked_greater, np.greater)
_masking_by(np.ma.masked_greater_equal, np.greater_equal)
