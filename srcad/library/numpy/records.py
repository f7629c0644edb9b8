"""Structured arrays that the function makes. Each field is an array of its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.fallbacks import check_followed, is_made_of, leave_to_numpy
from srcad.library.tools import implements, intrinsic, portable, refuse, static, with_gaps
from srcad.library.tools.interpreter import callbacks, registry, specialising
from srcad.library.tools.semantics import attributes, iteration

_KIND = "a structured array"


def is_structured(dtype: Any) -> bool:
    return dtype is not None and np.dtype(specialising.static(dtype, "a dtype")).names is not None


@intrinsic()
def _dtype(dtype: Any) -> Any:
    return np.dtype(specialising.static(dtype, "a dtype"))


@intrinsic()
def _fields(dtype: Any) -> tuple[tuple[str, Any, tuple[int, ...]], ...]:
    """The name of each field, the dtype of its entries, and the axes that it adds."""
    return tuple((name, dtype[name].base, dtype[name].shape) for name in dtype.names)


@intrinsic()
def _packed_dtype(names: Any, columns: Any) -> Any:
    return np.dtype([(name, column.dtype) for name, column in zip(names, columns, strict=True)])


@intrinsic()
def _by_numpy(function: Any, args: Any, kwargs: Any) -> Any:
    """The real function, on real structured arrays. It may not need a derivative."""
    return callbacks.call_back(function, iteration.unpack(args), attributes.dict_entries(kwargs))


@portable
def assembled(dtype: Any, shape: Any, columns: Any, cls: Any) -> Any:
    table = np.empty(shape, dtype)
    for name, column in zip(dtype.names, columns):
        table[name] = column
    table = table.view(np.recarray) if cls in (np.recarray, np.record) else table
    return table if issubclass(cls, np.ndarray) else table[()]


def filled(shape: Any, value: Any, dtype: Any) -> Any:
    check_followed(_KIND)
    dtype, frame = _dtype(dtype), np.empty(shape, bool).shape
    columns = [np.full(frame + axes, value, kind) for _, kind, axes in _fields(dtype)]
    return Records(dtype, tuple(columns))


def converted(source: Any, dtype: Any, copy: Any, subok: Any = False) -> Any:
    """`np.array` with a structured dtype, or of structured data."""
    if is_made_of(source, *ARRAYS) and (dtype is None or _dtype(dtype) == source.dtype):
        source = source if subok or type(source) is np.ndarray else source.view(np.ndarray)
        return source.copy() if copy else source
    if not isinstance(source, (list, tuple)):
        refuse("cannot make a structured array from this", "Assign its fields one by one.")
    table = filled(() if isinstance(source, tuple) else len(source), 0, dtype)
    if isinstance(source, tuple):
        table[...] = source
        return table
    for k, row in enumerate(source):
        if not isinstance(row, (tuple, np.void)):
            refuse("cannot make a structured array from this", "Give it a list of tuples.")
        table[k] = row
    return table


class Records:
    def __init__(self, dtype: Any, columns: tuple[Any, ...]) -> None:
        self.dtype, self._columns = dtype, columns

    @property
    def shape(self) -> Any:
        first = self._columns[0]
        return first.shape[: first.ndim - len(_fields(self.dtype)[0][2])]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return np.empty(self.shape, bool).size

    def __len__(self) -> Any:
        return self.shape[0]

    def __iter__(self) -> Any:
        return (self[k] for k in range(len(self)))

    def __reduce__(self) -> Any:
        return assembled, (self.dtype, self.shape, self._columns, type(self))

    def __array__(self) -> Any:
        refuse("cannot use a structured array as a numeric one", "Take one of its fields.")

    def _column(self, name: str) -> Any:
        for (field, _, axes), column in zip(_fields(self.dtype), self._columns):
            if field == name:
                has_gaps = len(self._columns) > 1 and self.ndim > 0
                return with_gaps(column, len(axes)) if has_gaps else column
        raise ValueError(f"no field of name {name}")

    def _with(self, columns: Any) -> Any:
        return Records(self.dtype, tuple(columns))

    def _keys(self, key: Any) -> Any:
        """For each field, the key that leaves its own axes alone and gives no bare number."""
        if isinstance(key, list) and len(key) and isinstance(key[0], str):
            leave_to_numpy(_KIND, "several fields at once")
        parts = key if isinstance(key, tuple) else (key,)
        if True not in [part is ... for part in parts]:
            return [(*parts, ...) for _ in self._columns]
        return [parts + (slice(None),) * len(axes) for _, _, axes in _fields(self.dtype)]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self._column(key)
        part = self._with([column[k] for column, k in zip(self._columns, self._keys(key))])
        return part if part.ndim or key is ... else part._as_record()

    def _as_record(self) -> Any:
        return Record(self.dtype, self._columns)

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, str):
            self._column(key)[...] = value
            return
        if isinstance(value, list):
            rows, value = value, converted(value, self.dtype, None)
            if isinstance(key, slice) and self.ndim == 1 and len(rows) == len(self[key]):
                for k, row in enumerate(rows):  # each is read when the earlier ones are written
                    self[key][k] = row
                return
        if is_made_of(value, *ARRAYS, Record, NamedRecord):
            value = value._columns
        elif isinstance(value, (np.void, np.ndarray)) and value.dtype.names is not None:
            value = tuple([value[name] for name in value.dtype.names])
        elif not isinstance(value, tuple):  # each entry fills a whole record
            added = [(None,) * len(axes) for _, _, axes in _fields(self.dtype)]
            value = [value[(..., *axes)] if np.ndim(value) else value for axes in added]
        for column, part, entry in zip(self._columns, self._keys(key), value, strict=True):
            column[part] = entry

    def copy(self) -> Any:
        return self._with([column.copy() for column in self._columns])

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def fill(self, value: Any) -> None:
        self[...] = value

    def reshape(self, *shape: Any) -> Any:
        frame = np.empty(self.shape, bool).reshape(*shape).shape
        return self._with([c.reshape(frame + c.shape[self.ndim :]) for c in self._columns])

    def ravel(self) -> Any:
        return self.reshape(-1)

    def view(self, type: Any) -> Any:
        if type is not np.recarray and type is not np.ndarray:
            leave_to_numpy(_KIND, "this view")
        return (Records if type is np.ndarray else RecordArray)(self.dtype, self._columns)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs:
            for known, name in ((np.shape, "shape"), (np.ndim, "ndim"), (np.size, "size")):
                if function is known:
                    return getattr(self, name)
            if function is np.zeros_like or function is np.empty_like:
                return self._with([np.zeros_like(column) for column in self._columns])
            if function is np.copy:
                return self.view(np.ndarray).copy()
        return _by_numpy(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if hasattr(type(self), name):
            leave_to_numpy(_KIND, f"`{name}`")
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __eq__(self, other: Any) -> Any:
        return _by_numpy(np.ndarray.__eq__, (self, other), {})

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    def __bool__(self) -> Any:
        leave_to_numpy(_KIND, "a test of its truth")


class Record:
    """One entry of a structured array. As in NumPy, it is a view."""

    def __init__(self, dtype: Any, columns: tuple[Any, ...]) -> None:
        self.dtype, self._columns = dtype, columns

    def _column(self, key: Any) -> Any:
        if isinstance(key, str):
            return Records(self.dtype, self._columns)._column(key)
        return self._columns[static(key, "the number of a field")]

    def __getitem__(self, key: Any) -> Any:
        return self._column(key)[()]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._column(key)[...] = value

    def __len__(self) -> int:
        return len(self._columns)

    def __iter__(self) -> Any:
        return iter([column[()] for column in self._columns])

    def __reduce__(self) -> Any:
        return assembled, (self.dtype, (), self._columns, type(self))

    def copy(self) -> Any:
        return Record(self.dtype, tuple([column.copy() for column in self._columns]))

    def __copy__(self) -> Any:
        return self.copy()

    def item(self) -> Any:
        return tuple([column if column.ndim else column.item() for column in self._columns])

    def __eq__(self, other: Any) -> Any:
        leave_to_numpy(_KIND, "a comparison of records")

    __getattr__, __bool__ = Records.__getattr__, Records.__bool__


class _FieldsAsAttributes:
    dtype: Any

    def __getattr__(self: Any, name: str) -> Any:
        if name in self.dtype.names and not hasattr(type(self), name):
            return self[name]
        return Records.__getattr__(self, name)

    def __setattr__(self: Any, name: str, value: Any) -> None:
        if name not in ("dtype", "_columns") and name in self.dtype.names:
            self[name] = value
        else:
            object.__setattr__(self, name, value)


class RecordArray(_FieldsAsAttributes, Records):
    def _with(self, columns: Any) -> Any:
        return RecordArray(self.dtype, tuple(columns))

    def _as_record(self) -> Any:
        return NamedRecord(self.dtype, self._columns)


class NamedRecord(_FieldsAsAttributes, Record):
    def copy(self) -> Any:
        return NamedRecord(self.dtype, tuple([column.copy() for column in self._columns]))


@implements(np.recarray)
def recarray(shape: Any, dtype: Any) -> Any:
    return filled(shape, 0, dtype).view(np.recarray)


@implements(np.rec.fromarrays)
def fromarrays(arrayList: Any, dtype: Any = None, *, names: Any = None) -> Any:
    columns = tuple([np.array(column) for column in arrayList])
    if dtype is None:
        if names is None:
            refuse("cannot follow fields that have no names", "Give their names.")
        dtype = _packed_dtype(_split(static(names)), columns)
    if _dtype(dtype).names is None:
        refuse("cannot follow fields that have no names", "Give their names.")
    if sum([len(axes) for _, _, axes in _fields(_dtype(dtype))]):
        refuse("cannot follow fields that are arrays here", "Assign the fields one by one.")
    table = filled(columns[0].shape, 0, dtype)
    for column in columns:
        if column.shape != table.shape:
            raise ValueError("array-shape mismatch")
    table[...] = columns
    return table.view(np.recarray)


@intrinsic()
def _split(names: Any) -> tuple[str, ...]:
    return tuple(name.strip() for name in (names.split(",") if isinstance(names, str) else names))


ARRAYS = (Records, RecordArray)
registry.STAND_INS |= {Records: np.ndarray, Record: np.void}
registry.STAND_INS |= {RecordArray: np.recarray, NamedRecord: np.record}
