"""Arrays of objects: a list of the items, and where each is, which is known while compiling.

NumPy keeps most such arrays itself, until a derivative is found to need one.
"""

from __future__ import annotations

import dataclasses
import functools
import gc
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from srcad.library.numpy.fallbacks import leave_to_numpy
from srcad.library.tools import implements, intrinsic, portable, refuse, static
from srcad.library.tools.interpreter import (
    borrowing,
    callbacks,
    lifting,
    registry,
    specialising,
    trace,
)
from srcad.library.tools.semantics import attributes, calls, iteration, overrides, result_types
from srcad.library.tools.values import is_array, is_list, is_static

_KIND = "an array of objects"


@dataclasses.dataclass(frozen=True, eq=False)
class Places:
    """For each entry, its position in the list."""

    array: Any


def is_followed(classes: Sequence[type] = ()) -> bool:
    """Items with operators are followed first: a run that let NumPy call those cannot be undone."""
    has_operators = any(hasattr(cls, name) for cls in classes for name in _MEMBERS)
    is_wanted = trace.offer(_KIND, anywhere=True)
    is_wanted |= borrowing.changes_held_item()
    is_wanted |= has_operators and result_types.DIFFERENTIATED in trace.path
    return is_wanted and (_KIND, "opaque") not in trace.hints.observed


def is_object_dtype(dtype: Any) -> bool:
    return dtype is not None and is_static(dtype) and np.dtype(dtype) == object


def is_wanted(source: Any, dtype: Any) -> bool:
    """Whether `np.array(source, dtype)` is a matter for this module."""
    if _is_objects(source):
        return True
    if dtype is not None and not is_object_dtype(dtype):
        return False
    classes = [ref.cls for ref in overrides.objects_among([source]) if _is_single(ref.cls)]
    return (dtype is not None or bool(classes)) and is_followed(classes)


def _is_single(cls: type) -> bool:
    is_sequence = hasattr(cls, "__getitem__") and not issubclass(cls, dict)
    return not (is_sequence or hasattr(cls, "__array__") or issubclass(cls, float))


@intrinsic()
def _is_objects(value: Any) -> bool:
    return getattr(value, "cls", None) is Objects


def _parts(value: Any) -> list[Any] | None:
    """The items along the first axis, if NumPy looks into `value`."""
    if is_array(value) or _is_objects(value):
        if not attributes.get(value, "ndim"):
            return None
    elif not (is_list(value) or isinstance(value, tuple | range)):
        if hasattr(value, "cls") and not _is_single(value.cls) and not issubclass(value.cls, float):
            leave_to_numpy(_KIND, "this kind of sequence")
        return None
    parts = iteration.unpack(value, "the shape of an array of objects")
    return (
        [calls.method(x, "item") for x in parts] if is_array(value) and value.ndim == 1 else parts
    )


@intrinsic()
def _gathered(source: Any) -> Any:
    """As NumPy does, it goes as deep as all the sequences have one length."""
    items, shape = [source], []
    while items:
        rows = [_parts(item) for item in items]
        if any(row is None or len(row) != len(rows[0] or ()) for row in rows):
            break
        shape.append(len(rows[0] or ()))
        items = [item for row in rows for item in row or ()]
    return _made(items, tuple(shape))


@intrinsic()
def _made(items: Any, shape: Any) -> Any:
    held = tuple(items if isinstance(items, list) else iteration.unpack(items))
    places = Places(np.arange(len(held)).reshape(shape))
    fields: dict[str, Any] = {"_items": trace.new(list, held), "_places": places}
    return trace.new(Objects, fields)


@intrinsic()
def _moved(places: Places, function: Any, *args: Any) -> Any:
    """What `function` makes of the places, and whether that is a view of them."""
    known = specialising.static(args, "an index into these objects")
    result = callbacks.real_object(function)(places.array, *known)
    if not isinstance(result, np.ndarray):
        return int(result), False
    return Places(result), np.may_share_memory(result, places.array)


@intrinsic()
def _shape(places: Places) -> Any:
    return places.array.shape


@intrinsic()
def _flat(places: Places) -> Any:
    return tuple(places.array.ravel().tolist())


@intrinsic()
def _common_shape(*shapes: Any) -> Any:
    return np.broadcast_shapes(*shapes)


def _as_objects(value: Any) -> Any:
    return value if _is_objects(value) else _gathered(value)


def _plain_key(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple([_plain_key(part) for part in key])
    return np.asarray(key).tolist() if isinstance(key, np.ndarray) else key


def filled(shape: Any, value: Any) -> Any:
    shape = static(shape, "the shape of an array of objects")
    made = _made((None,) * math.prod(shape if isinstance(shape, tuple) else (shape,)), shape)
    made[...] = value
    return made


def converted(source: Any, dtype: Any, copy: Any) -> Any:
    """`np.array` to or from the dtype of objects."""
    if not _is_objects(source):
        return _gathered(source)
    if dtype is not None and np.dtype(dtype) != object:
        return source.astype(dtype)
    return source.copy() if copy else source


@portable
def object_array(items: Any, shape: Any) -> Any:
    array = np.empty(len(items), object)
    for k, item in enumerate(items):
        array[k] = item
    return array.reshape(shape)


def _mapped(function: Any, *operands: Any) -> Any:
    arrays = [_as_objects(operand) for operand in operands]
    shape = _common_shape(*[array.shape for array in arrays])
    columns = [array._spread(shape) for array in arrays]
    results = tuple([function(*row) for row in zip(*columns)])
    return _made(results, shape) if shape else results[0]


def _rearranging(name: str) -> Any:
    function = getattr(np.ndarray, name)
    return lambda self, *args: self._with(function, *args)


class _Written:
    _items: Any
    _places: Places
    dtype = np.dtype(object)
    __hash__ = None  # type: ignore[assignment]

    @property
    def shape(self) -> Any:
        return _shape(self._places)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return len(_flat(self._places))

    @property
    def T(self) -> Any:
        return self.transpose()

    def _listed(self, places: Any) -> Any:
        return tuple([self._items[k] for k in _flat(places)])

    def _spread(self, shape: Any) -> Any:
        return self._listed(_moved(self._places, np.broadcast_to, shape)[0])

    def _with(self, function: Any, *args: Any) -> Any:
        places, is_view = _moved(self._places, function, *args)
        if isinstance(places, int):
            return self._items[places]
        made = _made(self._listed(places), _shape(places))
        if is_view:
            made._items, made._places = self._items, places
        return made

    copy, flatten, ravel = map(_rearranging, ("copy", "flatten", "ravel"))
    reshape, squeeze, transpose = map(_rearranging, ("reshape", "squeeze", "transpose"))

    def __len__(self) -> Any:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Any:
        for k in tuple(range(len(self))):
            yield self[k]

    def __getitem__(self, key: Any) -> Any:
        return self._with(operator.getitem, _plain_key(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        places, _ = _moved(self._places, operator.getitem, _plain_key(key))
        if isinstance(places, int):
            self._items[places] = value
            return
        if _as_objects(value).ndim > len(_shape(places)):
            leave_to_numpy(_KIND, "this assignment")
        for k, item in zip(_flat(places), _as_objects(value)._spread(_shape(places))):
            self._items[k] = item

    def fill(self, value: Any) -> None:
        for k in _flat(self._places):
            self._items[k] = value

    def item(self) -> Any:
        (only,) = self._listed(self._places)
        return only

    def tolist(self) -> Any:
        return [row.tolist() if self.ndim > 1 else row for row in self] if self.ndim else self[()]

    def astype(self, dtype: Any) -> Any:
        if np.dtype(dtype) == object:
            return self.copy()
        number = {"f": float, "c": complex, "b": bool}.get(np.dtype(dtype).kind, int)
        return np.array([number(x) for x in self._listed(self._places)], dtype).reshape(self.shape)

    def sum(self, axis: Any = None) -> Any:
        if axis is None or self.ndim == 1:
            return functools.reduce(operator.add, self._listed(self._places)) if self.size else 0
        return functools.reduce(operator.add, self._with(np.moveaxis, axis, 0))

    def __array__(self) -> Any:
        """For what is assigned to a numeric array."""
        return np.array(self._listed(self._places)).reshape(self.shape)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc not in _OPERATORS:
            leave_to_numpy(_KIND, f"`{ufunc.__name__}`")
        return _mapped(_OPERATORS[ufunc], *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.shape, np.ndim, np.size) and len(args) == 1 and not kwargs:
            return getattr(self, function.__name__)
        if function is np.sum and len(args) + len(kwargs.keys() - {"axis"}) == 1:
            return self.sum(**kwargs)
        if function in _REARRANGING and args[0] is self and not kwargs:
            return self._with(function, *args[1:])
        if function in _JOINING and args[0] is self:
            return function(tuple(self), *args[1:], **kwargs)
        return leave_to_numpy(_KIND, f"`{function.__name__}`")

    def __reduce__(self) -> Any:
        return object_array, (self._listed(self._places), self.shape)

    def __copy__(self) -> Any:
        return self.copy()

    def __getattr__(self, name: str) -> Any:
        if not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute '{name}'")
        return leave_to_numpy(_KIND, f"`{name}`")


def _operator(stem: str) -> dict[str, Any]:
    function = getattr(operator, stem)

    def update(self: Any, other: Any) -> Any:
        self[...] = _mapped(function, self, other)
        return self

    members: dict[str, Any] = {f"__{stem}__": lambda self, *other: _mapped(function, self, *other)}
    if hasattr(np.ndarray, f"__r{stem}__"):
        members[f"__r{stem}__"] = lambda self, other: _mapped(function, other, self)
        members[f"__i{stem}__"] = update
    return members


def _unfollowed(self: Any, *args: Any) -> Any:
    return leave_to_numpy(_KIND, "this operator")


_UFUNCS: dict[Any, str] = {
    np.add: "add",
    np.subtract: "sub",
    np.multiply: "mul",
    np.divide: "truediv",
}
_UFUNCS |= {np.power: "pow", np.negative: "neg", np.absolute: "abs"}
_OPERATORS = {ufunc: getattr(operator, stem) for ufunc, stem in _UFUNCS.items()}
_REARRANGING = (np.ravel, np.reshape, np.transpose, np.squeeze, np.atleast_1d, np.flip, np.roll)
_JOINING = (np.concatenate, np.stack, np.vstack, np.hstack)
_OTHERS = (
    "eq ne lt le gt ge bool int float complex pos invert matmul mod floordiv and or xor".split()
)
_OTHERS += "rmatmul rmod rfloordiv rand ror rxor".split()
_MEMBERS = {name: one for stem in _UFUNCS.values() for name, one in _operator(stem).items()}
Objects: Any = type("Objects", (_Written,), _MEMBERS | {f"__{s}__": _unfollowed for s in _OTHERS})
registry.STAND_INS[Objects] = np.ndarray


@intrinsic()
def _require_followed() -> None:
    if not is_followed():
        calls.call(refuse, ["cannot differentiate through `np.frompyfunc`", "Use `np.vectorize`."])


@implements(np.frompyfunc)
def frompyfunc(func: Any, nin: int, nout: int) -> Any:
    _require_followed()
    if nout != 1:
        refuse("cannot follow `np.frompyfunc` with several results", "Use `np.vectorize`.")
    return lambda *args: _mapped(func, *args)


@intrinsic()
def _python_function(ufunc: Any) -> Any:
    _require_followed()
    return lifting.lift_constant(next(filter(callable, gc.get_referents(ufunc))))


def _declare(ufunc: Any) -> None:
    @implements(ufunc)
    def apply(*args: Any) -> Any:
        if len(args) != ufunc.nin:
            refuse("cannot follow this ufunc when it is given its output", "Assign the result.")
        return _mapped(_python_function(ufunc), *args)


def _load_for(value: object) -> None:
    """A ufunc that `np.frompyfunc` has made outside the function."""
    if isinstance(value, np.ufunc) and value.types == ["O" * value.nin + "->O"]:
        _declare(value)


registry.LOADERS.append(_load_for)
