"""What a subclass of `np.ndarray` inherits: each method works on the plain array, and wraps it."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from srcad.library.numpy import subclass_trials
from srcad.library.numpy.writing import FlatIterator
from srcad.library.tools import intrinsic, refuse
from srcad.library.tools.interpreter import lifting, registry
from srcad.library.tools.interpreter import refuse as give_up
from srcad.library.tools.semantics import array_objects, arrays, calls, iteration
from srcad.library.tools.values import FOLLOWED_BASES, is_integer, is_list, is_numeric, same_tuple

is_array_object: Any = intrinsic()(array_objects.is_array_object)


@intrinsic()
def entries(value: Any) -> Any:
    """`value` with plain arrays for the instances of subclasses, in sequences too."""
    if isinstance(value, tuple):
        return same_tuple(value, map(entries, value))
    if is_list(value) and any(map(array_objects.is_array_object, subclass_trials.items(value))):
        return calls.call(list, [entries(tuple(iteration.unpack(value)))])
    return array_objects.entries_of(value) if array_objects.is_array_object(value) else value


@intrinsic()
def _allocated(cls: Any, array: Any) -> Any:
    kinds = {real: kind for kind, real in registry.STAND_INS.items()}
    if cls is not np.matrix and not lifting.is_transparent(cls):
        give_up(f"cannot follow an array of the class `{cls.__name__}`", "Use a plain array.")
    return array_objects.new(kinds.get(cls, cls), arrays.array(array))


@intrinsic()
def set_entries(instance: Any, array: Any) -> None:
    if instance.origin is not None:
        give_up("cannot change the shape of an array from outside", "Use `reshape`.")
    array_objects.replace_entries(instance, array)


@intrinsic()
def _overrides(instance: Any, name: str) -> bool:
    return getattr(instance.cls, name) not in (getattr(np.ndarray, name), getattr(ArrayBase, name))


@intrinsic()
def _selects_view(key: Any, rank: int) -> bool:
    """Whether NumPy assigns at `key` by asking the subclass for a view."""
    parts = key if isinstance(key, tuple) else (key,)
    count = sum(map(is_integer, parts))
    is_basic = all(is_integer(p) or p is None or p is ... or isinstance(p, slice) for p in parts)
    return is_basic and key is not ... and not count == len(parts) == rank


@intrinsic()
def _is_same(first: Any, second: Any) -> bool:
    return is_numeric(first) and first is second


def viewed_as(cls: Any, array: Any, parent: Any) -> Any:
    """A new object of the class `cls` over the entries of `array`."""
    instance = _allocated(cls, array)
    instance.__array_finalize__(parent)
    return instance


def _like(result: Any, parent: Any) -> Any:
    return viewed_as(type(parent), result, parent) if isinstance(result, np.ndarray) else result


def _on_entries(function: Any, args: Any, kwargs: Any) -> Any:
    return function(*entries(args), **{key: entries(value) for key, value in kwargs.items()})


def _foremost(operands: Any) -> Any:
    """The operand whose class the result gets."""
    best: Any = None
    for operand in operands:
        if is_array_object(operand) and (
            best is None or operand.__array_priority__ > best.__array_priority__
        ):
            best = operand
    has_plain = np.ndarray in [type(operand) for operand in operands]
    return None if best is not None and has_plain and best.__array_priority__ < 0 else best


class _Written:
    """The members that differ from one another. `ArrayBase` adds those that are all alike."""

    __array_priority__ = 0.0

    def __new__(cls, shape: Any, dtype: Any = float, buffer: Any = None, **options: Any) -> Any:
        if buffer is None:
            return viewed_as(cls, np.ndarray(shape, dtype, **options), None)
        if options or not buffer.flags.c_contiguous or buffer.dtype != np.dtype(dtype):
            refuse("cannot follow an array over this buffer", "Use `view(cls)`.")
        flat = np.asarray(buffer).reshape(-1)
        return viewed_as(cls, flat[: np.empty(shape).size].reshape(shape), None)

    def __init__(self, *args: Any, **options: Any) -> None:
        pass

    def __array_finalize__(self, parent: Any) -> None:
        pass

    def __array__(self, dtype: Any = None, *, copy: Any = None) -> Any:
        return np.array(entries(self), dtype, copy=copy)

    def _kept_by_array(self, result: Any) -> Any:
        """What `np.array` gives with `subok`, for its plain result."""
        return self if _is_same(result, entries(self)) else _like(result, self)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: Any = False) -> Any:
        return viewed_as(type(self), entries(array), self)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        result = _on_entries(
            ufunc if method == "__call__" else getattr(ufunc, method), inputs, options
        )
        if "out" in options:
            return options["out"][0] if len(options["out"]) == 1 else options["out"]
        owner = _foremost(inputs)
        if owner is None or result is None or not options.get("subok", True):
            return result
        parts = result if isinstance(result, tuple) else (result,)
        wrapped = [
            owner.__array_wrap__(
                np.asarray(part),
                (ufunc, inputs, k) if method == "__call__" else None,
                not part.ndim,
            )
            for k, part in enumerate(parts)
        ]
        return tuple(wrapped) if isinstance(result, tuple) else wrapped[0]

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        method, owners = subclass_trials.treatment(function, args, kwargs)
        if method:
            return getattr(args[0], method)(*args[1:], **kwargs)
        result = _on_entries(function, args, kwargs)
        return _owned(result, owners) if kwargs.get("out") is None else kwargs["out"]

    def view(self, dtype: Any = None, type: Any = None) -> Any:
        if is_array_class(dtype):
            dtype, type = None, dtype
        shown = entries(self).view(dtype)
        if type is np.ndarray:
            return shown
        return _like(shown, self) if type is None else viewed_as(type, shown, self)

    @property
    def shape(self) -> Any:
        return entries(self).shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        set_entries(self, entries(self).reshape(shape))
        if isinstance(self, np.matrix) and self.ndim != 2:
            refuse("cannot follow a matrix that has not two axes", "Use a plain array.")

    def __getitem__(self, key: Any) -> Any:
        return _like(entries(self)[entries(key)], self)

    def __setitem__(self, key: Any, value: Any) -> None:
        if _overrides(self, "__getitem__") and _selects_view(key, entries(self).ndim):
            np.asarray(self[key])[...] = entries(value)
        else:
            entries(self)[entries(key)] = entries(value)

    def __iter__(self) -> Any:
        whole: Any = self
        return (whole[k] for k in range(len(entries(self))))

    def __copy__(self) -> Any:
        return _like(entries(self).copy("K"), self)

    def __deepcopy__(self, memo: Any) -> Any:
        return _like(entries(self).copy("K"), self)


def is_array_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, np.ndarray)


@registry.stands_for(np.flatiter)
class _Flat(FlatIterator):
    """The arrays that it gives are of the subclass."""

    def __init__(self, flat: Any, parent: Any) -> None:
        super().__init__(flat.entries)
        self.base = parent

    def __getitem__(self, key: Any) -> Any:
        return _like(super().__getitem__(entries(key)), self.base)

    def copy(self) -> Any:
        return _like(super().copy(), self.base)


def _owned(result: Any, owners: Any) -> Any:
    if isinstance(owners, tuple):
        parts = [_owned(part, owner) for part, owner in zip(result, owners, strict=True)]
        return parts if isinstance(result, list) else _same_sequence(result, tuple(parts))
    if owners is None or isinstance(owners, type):
        return result if owners is None else viewed_as(owners, result, None)
    return viewed_as(type(owners), result, owners)


_same_sequence = intrinsic()(same_tuple)


def _plain_function(function: Any) -> Any:
    return lambda self, *args: function(entries(self), *entries(args))


def _method(name: str, wrap: Any) -> Any:
    def method(self: Any, *args: Any, **options: Any) -> Any:
        result = _on_entries(getattr(entries(self), name), args, options)
        return wrap(result, self) if options.get("out") is None else options["out"]

    return method


def _attribute(name: str, wrap: Any) -> property:
    def assign(self: Any, value: Any) -> None:
        setattr(entries(self), name, entries(value))

    return property(lambda self: wrap(getattr(entries(self), name), self), assign)


def _unwrapped(result: Any, parent: Any) -> Any:
    return result


def _itself_or_like(result: Any, parent: Any) -> Any:
    return parent._kept_by_array(result)


def _reduced(result: Any, parent: Any) -> Any:
    if _overrides(parent, "__array_ufunc__"):
        refuse("cannot follow this method of a class with its own `__array_ufunc__`")
    return parent.__array_wrap__(np.asarray(result), None, not result.ndim)


def _reduced_to_number(result: Any, parent: Any) -> Any:
    wrapped = _reduced(result, parent)
    return wrapped if wrapped.ndim else np.asarray(wrapped)[()]


def _reduction(ufunc: Any) -> Any:
    def reduction(self: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
        if args:
            refuse("cannot follow these arguments by position", "Give them by name.")
        return ufunc.reduce(self, axis=axis, **options)

    return reduction


def _defers_to(other: Any, array: Any) -> bool:
    if is_array_object(other) or isinstance(other, (np.ndarray, np.generic, int, float, complex)):
        return False
    if hasattr(type(other), "__array_ufunc__"):
        return type(other).__array_ufunc__ is None
    return bool(getattr(other, "__array_priority__", -1.0) > array.__array_priority__)


def _operator(stem: str, ufunc: Any) -> dict[str, Any]:
    def forward(self: Any, other: Any) -> Any:
        return NotImplemented if _defers_to(other, self) else ufunc(self, other)

    members: dict[str, Any] = {f"__{stem}__": forward}
    if hasattr(np.ndarray, f"__r{stem}__"):
        members[f"__r{stem}__"] = lambda self, other: ufunc(other, self)
    if hasattr(np.ndarray, f"__i{stem}__"):
        members[f"__i{stem}__"] = lambda self, other: ufunc(self, other, out=(self,))
    return members


def _unary(ufunc: Any) -> Any:
    return lambda self: ufunc(self)


def _unsupported(name: str) -> property:
    reason = f"the attribute `{name}` of a subclass of arrays is not supported"
    return property(lambda self: refuse(reason, "Take `np.asarray` of it first."))


_BINARY: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
}
_BINARY |= {"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "divmod": np.divmod}
_BINARY |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "matmul": np.matmul}
_BINARY |= {"lshift": np.left_shift, "rshift": np.right_shift, "eq": np.equal, "ne": np.not_equal}
_BINARY |= {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
_REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_REDUCTIONS |= {"any": np.logical_or, "all": np.logical_and}
_PLAIN: dict[str, Any] = {"len": len, "float": float, "int": int, "complex": complex, "bool": bool}
_PLAIN |= {"index": operator.index, "contains": operator.contains}
_METHODS = (
    (_unwrapped, "fill item nonzero partition put searchsorted setflags sort tolist"),
    (_itself_or_like, "astype conj conjugate"),
    (_reduced, "mean std var"),
    (_reduced_to_number, "trace"),
    (_like, "argmax argmin argsort choose clip compress copy cumprod cumsum diagonal dot flatten"),
    (_like, "ravel repeat reshape round squeeze swapaxes take transpose"),
)
_ATTRIBUTES = (
    (_unwrapped, "dtype flags itemsize nbytes ndim size strides"),
    (_Flat, "flat"),
    (_itself_or_like, "real"),
    (_like, "T mT imag"),
)


def _members() -> dict[str, Any]:
    members: dict[str, Any] = {}
    for stem, ufunc in _BINARY.items():
        members |= _operator(stem, ufunc)
    members |= {f"__{stem}__": _unary(ufunc) for stem, ufunc in _UNARY.items()}
    members |= {f"__{stem}__": _plain_function(function) for stem, function in _PLAIN.items()}
    members |= {name: _reduction(ufunc) for name, ufunc in _REDUCTIONS.items()}
    for wrap, names in _METHODS:
        members |= {name: _method(name, wrap) for name in names.split()}
    for convert, names in _ATTRIBUTES:
        members |= {name: _attribute(name, convert) for name in names.split()}
    members |= {name: member for name, member in vars(_Written).items() if name != "__dict__"}
    public = [name for name in vars(np.ndarray) if not name.startswith("_")]
    return {name: _unsupported(name) for name in public} | members


ArrayBase: Any = type("ArrayBase", (), _members())
FOLLOWED_BASES[np.ndarray] = ArrayBase
