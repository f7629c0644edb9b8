"""Moves values between the program and Python code that expects NumPy's types."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import cupy
import numpy as np

from srcad_codegen.cuda.runtime.values import Numbers, byte_range, scalar

# A type is ("number", dtype), ("scalar", dtype) for NumPy's, ("array", dtype, contiguous),
# ("list", type) or ("object",). A float in a list is held as a device array with no axes.
Type = tuple[Any, ...]


def receive(value: Any, type_: Type, boxed: bool = False) -> Any:
    """A value from Python, in the form that the program holds."""
    if type_[0] == "list":
        items = [receive(item, type_[1], boxed=True) for item in value]
        return Numbers(type_[1][1], items) if type_[1][0] in ("number", "scalar") else items
    if type_[0] == "object":
        return value
    dtype = type_[1]
    if type_[0] == "array":
        if not isinstance(value, cupy.ndarray):
            host = np.asarray(value, dtype)
            value = cupy.asarray(host, order="F" if host.flags.fnc and not type_[2] else "C")
        array = cupy.asarray(repacked(value) if has_uneven_strides(value) else value, dtype)
        return array.copy() if type_[2] and not array.flags.c_contiguous else array
    if boxed and dtype[0] in "fc":
        return cupy.asarray(value, dtype)
    if type(value) is int and dtype == "int64":
        return int(np.int64(value))  # refuses to wrap
    return scalar(value.get() if isinstance(value, cupy.ndarray) else value, dtype)


def has_uneven_strides(array: Any) -> bool:
    """Whether its items are not a whole number of items apart, as kernels take them to be."""
    axes = zip(array.shape, array.strides)
    return not array.flags.c_contiguous and any(n > 1 and by % array.itemsize for n, by in axes)


def repacked(array: Any) -> Any:
    """A copy in C order. It moves bytes, because the items may be misaligned."""
    shape, strides = (*array.shape, array.itemsize), (*array.strides, 1)
    packed = cupy.ndarray(shape, np.uint8, array.data, strides).copy()
    return cupy.ndarray(array.shape, array.dtype, packed.data)


def plain(value: Any) -> Any:
    """A result with Python's lists."""
    return [plain(item) for item in value] if isinstance(value, list | Numbers) else value


def phantom(array: Any) -> Any:
    """A NumPy array at a device array's addresses, whose items must never be read."""
    layout = {"shape": array.shape, "strides": array.strides, "typestr": array.dtype.str}
    layout |= {"data": (array.data.ptr or 1, True), "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=layout))


def arrays_among(values: Sequence[Any], types: Sequence[Type]) -> Iterator[Any]:
    for value, type_ in zip(values, types):
        if type_[0] == "list":
            yield from arrays_among(value, [type_[1]] * len(value))
        elif type_[0] == "array" and value.size:
            yield value


class Mirror:
    """Device bytes that stand for bytes of the NumPy array `owner`, while Python keeps it."""

    def __init__(self, device: Any, owner: Any, offset: int) -> None:
        self.device, self.owner, self.offset = device, weakref.ref(owner), offset

    def host(self) -> Any:
        owner = self.owner()
        if owner is None:
            return None
        return np.ndarray(self.device.shape, np.uint8, owner, self.offset)

    def covers(self, low: int, high: int) -> bool:
        start, end = byte_range(self.device)
        return start <= low and high <= end


class Stage:
    """Host copies of device arrays. They overlap as the originals do, and one that Python holds
    on to is used again, so that an object which refers to an array sees it change.
    """

    def __init__(self) -> None:
        self.mirrors: dict[int, Mirror] = {}  # by the id of the device's allocation
        self.current: dict[int, tuple[Any, Any]] = {}  # device and host bytes, for one callback

    def download(self, values: Sequence[Any], types: Sequence[Type]) -> list[Any]:
        ranges: dict[int, tuple[Any, int, int]] = {}
        for array in arrays_among(values, types):
            low, high = byte_range(array)
            _, lowest, highest = ranges.get(id(array.data.mem), (None, low, high))
            ranges[id(array.data.mem)] = array.data, min(low, lowest), max(high, highest)
        for key, (pointer, low, high) in ranges.items():
            mirror = self.mirrors.get(key)
            host = mirror.host() if mirror and mirror.covers(low, high) else None
            if mirror is None or host is None:
                host = np.empty(high - low, np.uint8)
                device = cupy.ndarray(host.shape, np.uint8, pointer + (low - pointer.ptr))
                mirror = self.mirrors[key] = Mirror(device, host, 0)
            host[...] = mirror.device.get()
            self.current[key] = mirror.device, host
        return [self._to_host(value, type_) for value, type_ in zip(values, types)]

    def _to_host(self, value: Any, type_: Type) -> Any:
        if type_[0] == "list":
            return [self._to_host(item, type_[1]) for item in value]
        if type_[0] == "object":
            return value
        if type_[0] != "array":
            number = np.asarray(cupy.asnumpy(value), type_[1])[()]
            return number.item() if type_[0] == "number" else number
        if not value.size:
            return np.empty(value.shape, value.dtype)
        device, host = self.current[id(value.data.mem)]
        offset = value.data.ptr - device.data.ptr
        return np.ndarray(value.shape, value.dtype, host, offset, value.strides)

    def write_back(self) -> None:
        for device, host in self.current.values():
            device.set(host)

    def original(self, value: Any, type_: Type) -> Any:
        """A result that is a view of a copy becomes that view of the device's array."""
        if type_[0] == "list":
            return [self.original(item, type_[1]) for item in value]
        if type_[0] == "array" and isinstance(value, np.ndarray) and value.size:
            for device, host in self.current.values():
                offset = value.ctypes.data - host.ctypes.data
                if 0 <= offset < host.size:
                    start = device.data + offset
                    return cupy.ndarray(value.shape, value.dtype, start, value.strides)
        return value

    def adopt(self, value: Any) -> Any:
        """Uploads a NumPy array that may be written, so that its owner will see the writes."""
        if isinstance(value, cupy.ndarray) and has_uneven_strides(value):
            raise ValueError(
                f"cannot write to a CuPy array whose strides {value.strides} are not multiples of "
                f"its item size, {value.itemsize}. Use a copy of it."
            )
        if not (isinstance(value, np.ndarray) and value.size and value.flags.writeable):
            return value
        owner = value.base if isinstance(value.base, np.ndarray) else value
        if not (owner.flags.forc and value.flags.aligned and value.dtype.isnative):
            return value
        low, high = np.lib.array_utils.byte_bounds(value)
        offset = low - owner.ctypes.data
        device = cupy.asarray(np.ndarray((high - low,), np.uint8, owner, offset))
        self.mirrors[id(device.data.mem)] = Mirror(device, owner, offset)
        start = device.data + (value.ctypes.data - low)
        return cupy.ndarray(value.shape, value.dtype, start, value.strides)

    def end_callback(self) -> None:
        keys, self.current = list(self.current), {}
        for key in keys:
            if self.mirrors[key].owner() is None:
                del self.mirrors[key]

    def finish(self) -> None:
        for mirror in self.mirrors.values():
            if (host := mirror.host()) is not None:
                host[...] = mirror.device.get()
