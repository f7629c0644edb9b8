"""Turns numbers, sequences and iterables into arrays, as `np.asarray` does."""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.frontend.foreign import callbacks
from srcad.frontend.model import dynamic_lists, flow, lifting, registry
from srcad.frontend.model.payloads import PAYLOAD
from srcad.frontend.model.trace import Raised, refuse, trace
from srcad.frontend.model.values import (
    UNUSED,
    Choice,
    ChoiceLayout,
    Datum,
    DynamicList,
    Host,
    Items,
    Range,
    Ref,
    View,
    is_array,
    is_fixed_list,
    is_instance,
    is_list,
    is_numeric,
    is_object,
    plain,
)
from srcad.frontend.python import attributes, calls, classes, iteration, namespaces
from srcad.ir.nodes import Const, Value, as_value
from srcad.ir.types import INT, DType, join


def operand(value: Datum) -> Value:
    """A number or an array as it is, and a sequence as a new array."""
    value = without_enum(callbacks.typed(value))
    if is_instance(value) and issubclass(value.cls, float):
        return strong(as_value(without_float_class(value)))
    if is_numeric(value):
        return as_value(value)
    if isinstance(value, Choice):
        merged = flow.each_option(operand, promoted(value))
        if isinstance(merged, Choice):
            refuse("the rank or dtype of this value depends on the path taken", "Keep it to one.")
        return as_value(merged)
    if (numbers := lifting.long_list(value)) is not None:
        return ops.copy(numbers)
    if isinstance(value, DynamicList | Items) and not isinstance(value, View):
        items = dynamic_lists.widened(value) if isinstance(value, DynamicList) else value
        stacked = calls.call(_stacked, [items])
        if not is_numeric(stacked):
            refuse("cannot use these items as a numeric array", "Pass numbers or arrays.")
        return as_value(stacked)
    if isinstance(value, range | Range):
        return as_value(calls.call(np.arange, [value.start, value.stop, value.step]))
    if (
        is_instance(value)
        and classes.has(value.cls, "__getitem__")
        and not classes.has(value.cls, "__array__")
    ):
        return operand(iteration.indexable(value))
    if isinstance(value, tuple) or is_list(value):
        return _packed(iteration.unpack(value))
    if is_instance(value) and classes.has(value.cls, "__array__"):
        made = calls.method(value, "__array__")
        if not (is_instance(made) and made.cls is value.cls):  # as for an array of objects
            return operand(made)
    if isinstance(value, Host) or is_object(value):
        converted = callbacks.typed(callbacks.call_back(np.asarray, [value], {}))
        if is_numeric(converted):
            return as_value(converted)
    refuse(
        f"cannot use a `{attributes.class_of(value).__name__}` as a numeric array",
        "Pass numbers, arrays, or lists of them.",
    )


def by_protocol(value: Datum, *dtype: Any, **copy: bool) -> Any:
    """What an `__array__` that takes these arguments gives. None if there is no such."""
    if not is_instance(value) or lifting.is_platform(value.cls) or hasattr(value.cls, "strides"):
        return None
    ask = functools.partial(calls.method_call, value, "__array__", dtype, copy)
    return flow.attempt(ask, Raised)[0] if classes.has(value.cls, "__array__") else None


def promoted(value: Datum) -> Any:
    """A choice among scalars as one scalar, for an array or an IR list to hold."""
    if not isinstance(value, Choice) or not all(
        is_numeric(v) and not is_array(v) for v in value.options
    ):
        return value
    type_: Any = functools.reduce(join, (as_value(option).type for option in value.options))  # type: ignore[arg-type]
    return flow.each_option(lambda option: ops.cast(option, type_.dtype, type_.weak), value)


def without_enum(value: Datum) -> Any:
    return value.value if isinstance(value, enum.Enum) and isinstance(value, int | float) else value


def without_float_class(value: Datum) -> Any:
    is_own = is_instance(value) and issubclass(value.cls, float)
    return namespaces.lookup(value, PAYLOAD) if is_own and isinstance(value, Ref) else value


def strong(value: Value) -> Value:
    return ops.cast(value, value.dtype) if value.is_weak else value


def array(value: Datum) -> Value:
    """Like `operand`, but a number becomes a 0-d array."""
    result = operand(value)
    return result if result.is_array else ops.broadcast(strong(result), [])


def converted(value: Value, dtype: DType) -> Value:
    """An array in `dtype`: the same one if it is so already."""
    if value.dtype == dtype:
        return value
    result = ops.cast(value, dtype)
    return ops.broadcast(result, []) if value.is_array and not result.is_array else result


def common(values: Sequence[Value]) -> list[Value]:
    dtype = np.result_type(*(value.dtype for value in values))
    return [ops.cast(value, dtype) for value in values]


def as_entries(value: Datum, dtype: DType) -> Value:
    """`value` for an array of `dtype` to hold. Arrays are cast, but a number must fit."""
    if isinstance(value, tuple) or (is_fixed_list(value) and value.origin is None):
        return _packed(iteration.unpack(value), dtype)
    source = operand(value)
    # NumPy converts its own scalars as it does Python's, but only for signed integers.
    is_checked = source.is_weak or (not source.is_array and dtype.kind == "i")
    if is_checked and source.dtype != dtype and not trace.is_in_library():
        if source.is_weak and source.dtype.kind == "c" and dtype.kind in "fiu":
            raise TypeError("cannot convert a complex number to a real one")
        if dtype.kind in "iu" and dtype != np.uint64 and source.dtype.kind in "fiu":
            source = ops.cast(source, INT.dtype, weak=True)
            require_fit(source, dtype)
    return converted(source, dtype)


def require_fit(number: Value, dtype: DType) -> None:
    """A Python integer does not wrap around when NumPy converts it."""
    if number.type != INT or isinstance(number, Const) or dtype.kind not in "iu":
        return
    limits = np.iinfo(dtype.name)
    fits = number >= limits.min if dtype != INT.dtype else as_value(True)
    if dtype.itemsize < INT.dtype.itemsize:
        fits = fits & (number <= limits.max)
    ops.require(fits, OverflowError, f"Python integer out of bounds for {dtype}")


def as_array_of(value: Datum, dtype: DType) -> Value:
    """The same, except that a lone NumPy scalar counts as an array."""
    is_numpys = is_numeric(value) and not as_value(value).is_weak
    return converted(as_value(value), dtype) if is_numpys else as_entries(value, dtype)


def _packed(items: Sequence[Datum], dtype: DType | None = None) -> Value:
    constants = _constants(items)
    if constants is not None:
        result = np.array(constants, dtype)
        if result.dtype.kind in "biufc":
            return ops.literal(result)
    if dtype is None:
        return ops.pack(common([operand(_unsigned_if_huge(item)) for item in items]))
    return ops.pack([ops.cast(as_entries(item, dtype), dtype) for item in items])


def _unsigned_if_huge(item: Datum) -> Any:
    return np.uint64(item) if type(item) is int and 2**63 <= item < 2**64 else item


def _constants(items: Sequence[Datum]) -> list[Any] | None:
    found = []
    for item in items:
        fixed = isinstance(item, tuple) or (
            isinstance(item, Ref) and item.cls is list and item.origin is None
        )
        inner = _constants(iteration.unpack(item)) if fixed else item
        if inner is None or (not fixed and (isinstance(item, Value) or not is_numeric(item))):
            return None
        found.append(inner)
    return found


def _stacked(items: Any) -> Any:
    """In the subset. An empty list has no item to take a shape from, so it gets extents of 0."""
    first = np.asarray(items[0]) if len(items) > 0 else unused()
    result = np.zeros((len(items), *first.shape), first.dtype)
    for i in range(len(items)):
        item = np.asarray(items[i])
        if item.shape != first.shape:
            raise ValueError("setting an array element with a sequence: the shape is inhomogeneous")
        result[i] = item
    return result


@registry.intrinsic()
def unused() -> Any:
    """For the subset: a placeholder on a path where the variable is never read."""
    return UNUSED


def is_index_object(value: Datum) -> bool:
    return (
        is_instance(value)
        and classes.has(value.cls, "__index__")
        and not hasattr(value.cls, "shape")
    )


def integer(value: Datum) -> Any:
    """An index or an extent, as a Python int or a weak integer value."""
    if attributes.is_followed(value) and (own := attributes.special(value, "__index__")):
        value = calls.call(own, [])
    number = without_enum(callbacks.typed(value))
    if isinstance(number, Choice):
        return flow.each_option(integer, number)
    if not is_numeric(number) and issubclass(attributes.class_of(number), int):
        number = callbacks.typed(callbacks.call_back(operator.index, [number], {}))
    if not is_numeric(number) or as_value(number).ndim or as_value(number).dtype.kind not in "biu":
        trace.doubt_promotion()
        name = attributes.class_of(number).__name__
        raise TypeError(f"'{name}' object cannot be interpreted as an integer")
    return plain(ops.cast(number, INT.dtype, weak=True))


def extents(shape: Datum) -> list[Value]:
    single = is_numeric(shape) and not as_value(shape).ndim
    single |= is_instance(shape) and not hasattr(shape.cls, "__getitem__")
    return [
        as_value(integer(n)) for n in ([shape] if single else iteration.unpack(shape, "a rank"))
    ]


def size(value: Value) -> Value:
    return math.prod(ops.shape(value), start=Const(1))


def axis_index(axis: int, rank: int) -> int:
    return int(np.lib.array_utils.normalize_axis_index(axis, rank))


def in_one_dtype(value: Datum) -> Any:
    """A list of arrays of two dtypes, as NumPy joins them: in the wider, unless none has that."""
    with trace.within("one dtype"):
        if isinstance(value, DynamicList) and isinstance(value.layout, ChoiceLayout):
            return _columns_in_one_dtype(value, value.layout)
        is_own = is_fixed_list(value) and value.origin is None
        items = iteration.unpack(value) if is_own or type(value) is tuple else []
        return _items_in_one_dtype(items) or value


def _wider_of_two(dtypes: set[DType]) -> DType | None:
    return (
        np.result_type(*dtypes) if len(dtypes) == 2 and np.result_type(*dtypes) in dtypes else None
    )


def _items_in_one_dtype(items: Sequence[Datum]) -> Any:
    if not any(isinstance(item, Choice) for item in items):
        return None
    options: Any = [item.options if isinstance(item, Choice) else (item,) for item in items]
    if not all(is_array(one) for some in options for one in some):
        return None
    dtype = _wider_of_two({one.dtype for some in options for one in some})
    narrow = [[one for one in some if one.dtype != dtype] for some in options]
    if dtype is None or any(len(some) > 1 for some in narrow):
        return None
    widened = tuple(flow.each_option(lambda one: converted(one, dtype), item) for item in items)
    if not all(narrow):
        return widened
    are_wide = [flow.each_option(lambda one: one.dtype == dtype, item) for item in items]
    is_wide = functools.reduce(functools.partial(ops.apply, "logical_or"), are_wide)
    return _either(is_wide, tuple(some[0] for some in narrow), widened)


def _columns_in_one_dtype(items: DynamicList, layout: ChoiceLayout) -> Any:
    dtypes = [option.dtype for option in layout.options]
    if (dtype := _wider_of_two(set(dtypes))) is None:
        return items
    first, tags, second = items.columns
    wide = dtypes.index(dtype)
    narrow = DynamicList(items.site, layout.options[1 - wide], (first if wide else second,))
    is_wide = calls.call(_has_tag, [DynamicList(items.site, INT, (tags,)), wide])
    return _either(is_wide, narrow, calls.call(_each_as, [items, dtype]))


def _either(is_wide: Datum, narrow: Datum, wide: Datum) -> Choice:
    return Choice(ops.cast(is_wide, INT.dtype, weak=True), (narrow, wide))


def _has_tag(tags: Any, tag: int) -> Any:
    return len(tags) == 0 or np.any(np.array(tags) == tag)


def _each_as(items: Any, dtype: Any) -> Any:
    return [item.astype(dtype) for item in items]
