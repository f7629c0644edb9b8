"""Numbers on the host, arrays on the device, and the work that is left to CuPy."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import cupy
import cupyx
import numpy as np


def wrap(number: int) -> int:
    """The int64 that a Python integer wraps round to."""
    return (number + 2**63) % 2**64 - 2**63


def scalar(value: Any, dtype: str) -> Any:
    """A number as the host holds it: in the type that reaches a kernel as `dtype`."""
    number = np.asarray(value)
    if number.dtype.kind == "c" and dtype[0] not in "bc":
        number = number.real
    number = number.astype(dtype)
    return number.item() if dtype in ("bool", "int64", "float64") else number[()]


def window(
    array: Any, shape: tuple[int, ...], origin: tuple[int, ...], steps: tuple[tuple[int, ...], ...]
) -> Any:
    """The view whose element `i` is `array[origin + sum(i[axis] * steps[axis])]`."""

    def distance(index: tuple[int, ...]) -> int:
        return int(sum(position * stride for position, stride in zip(index, array.strides)))

    start = array.data + distance(origin) if all(shape) else array.data
    return cupy.ndarray(shape, array.dtype, start, tuple(map(distance, steps)))


def multiply(c: Any, a: Any, b: Any, add: bool, sum_batches: bool) -> None:
    """`c = a @ b` over leading batch axes, or `+=`."""
    if sum_batches:
        c = cupy.ndarray(c.shape[1:], c.dtype, c.data, c.strides[1:])
    if not (a.size and b.size):
        if c.size and not add:
            c.fill(0)
        return
    if len(a) == 1:
        c, a, b = c if sum_batches else c[0], a[0], b[0]
    if a.ndim > c.ndim:
        product = cupy.tensordot(a, b, axes=((0, 2), (0, 1)))
    elif c.flags.c_contiguous and not add:
        cupy.matmul(a, b, out=c)
        return
    else:
        product = cupy.matmul(a, b)
    if add:
        c += product
    else:
        c[...] = product


def byte_range(array: Any) -> tuple[int, int]:
    """The addresses that a device array spans."""
    low = high = array.data.ptr
    if not array.size:
        return low, high
    for extent, stride in zip(array.shape, array.strides):
        low += min(0, (extent - 1) * stride)
        high += max(0, (extent - 1) * stride)
    return low, high + array.itemsize


def own_allocation(array: Any) -> Any:
    """The same array, as if it were alone in an allocation that just holds it."""
    low, high = byte_range(array)
    if low == high:
        return array
    memory = cupy.cuda.UnownedMemory(low, high - low, array, array.device.id)
    start = cupy.cuda.MemoryPointer(memory, array.data.ptr - low)
    return cupy.ndarray(array.shape, array.dtype, start, array.strides)


class Numbers:
    """A list of numbers that a kernel can use as an array. An item is in `edits` if the host set
    it, else in the first `valid` places of `array`, else zero. A float is an array with no axes.
    """

    def __init__(self, dtype: str, items: Iterable[Any] = ()) -> None:
        self.dtype, self.boxed = dtype, dtype[0] in "fc"
        self.edits = dict(enumerate(items))
        self.length, self.valid = len(self.edits), 0
        self.array: Any = None
        self.copy: Any = None  # of `array`, on the host

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(self.length))

    def __getitem__(self, position: int) -> Any:
        if position in self.edits:
            return self.edits[position]
        if self.boxed:
            return self.array[position] if position < self.valid else cupy.zeros((), self.dtype)
        if position < self.valid and self.copy is None:
            self.copy = self.array.get()
        return scalar(self.copy[position] if position < self.valid else 0, self.dtype)

    def __setitem__(self, position: int, item: Any) -> None:
        self.edits[position] = item

    def append(self, item: Any) -> None:
        self.edits[self.length] = item
        self.length += 1

    def resize(self, length: int) -> None:
        for position in range(length, self.length if self.edits else 0):
            self.edits.pop(position, None)
        self.length, self.valid = length, min(self.valid, length)

    def open(self, room: int) -> Any:
        if self.array is None or len(self.array) < self.length + room:
            old, self.array = self.array, cupy.empty(self.length + room + self.valid, self.dtype)
            if self.valid:
                self.array[: self.valid] = old[: self.valid]
        if self.valid < self.length:
            self.array[self.valid : self.length] = 0
        if self.boxed:
            for position, item in self.edits.items():
                self.array[position] = item
        elif self.edits:
            items = np.array(list(self.edits.values()), self.dtype)
            self.array[cupy.asarray(list(self.edits))] = cupy.asarray(items)
        self.edits, self.copy = {}, None
        return self.array

    def close(self, length: int) -> None:
        self.length = self.valid = length


def resize(items: Any, length: int) -> None:
    if isinstance(items, Numbers):
        items.resize(length)
    else:
        items[length:] = [None] * (length - len(items))


class Shadows:
    """A zeroed twin for each allocation or list that asks for one."""

    def __init__(self) -> None:
        self.twins: dict[int, tuple[Any, Any]] = {}  # holds the original, so that its id is kept

    def of_array(self, array: Any) -> Any:
        if not array.size:
            return array
        memory = array.data.mem
        if id(memory) not in self.twins:
            self.twins[id(memory)] = memory, cupy.zeros(memory.size, np.uint8)
        start = self.twins[id(memory)][1].data + (array.data.ptr - memory.ptr)
        return cupy.ndarray(array.shape, array.dtype, start, array.strides)

    def of_list(self, items: Any) -> Any:
        if id(items) not in self.twins:
            twin: Any = Numbers(items.dtype) if isinstance(items, Numbers) else []
            resize(twin, len(items))
            self.twins[id(items)] = items, twin
        return self.twins[id(items)][1]


def checked(function: Callable[..., Any]) -> Callable[..., Any]:
    """CuPy reports a singular or indefinite matrix only when it is asked to."""

    def call(*operands: Any, **keywords: Any) -> Any:
        with cupyx.errstate(linalg="raise"):
            return function(*operands, **keywords)

    return call


def special(name: str) -> Any:
    return getattr(importlib.import_module("cupyx.scipy.special"), name)


def triangular_solver(lower: bool) -> Callable[[Any, Any], Any]:
    def solve(a: Any, b: Any) -> Any:
        if not a.diagonal(0, -2, -1).all():
            raise np.linalg.LinAlgError("Singular matrix")
        return importlib.import_module("cupyx.scipy.linalg").solve_triangular(a, b, lower=lower)

    return solve


def argsort(a: Any, axis: int | None = -1, **options: Any) -> Any:
    """CuPy's sort is always stable, which every `kind` allows."""
    return cupy.argsort(a, axis)


def irfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    """NumPy ignores the imaginary parts that a real signal cannot have, and cuFFT may not."""
    spectrum = cupy.moveaxis(a, axis, -1).astype(np.result_type(a.dtype, np.complex64), order="C")
    length = 2 * (spectrum.shape[-1] - 1) if n is None else n
    spectrum.imag[..., 0] = 0
    if length % 2 == 0 and 0 < length // 2 < spectrum.shape[-1]:
        spectrum.imag[..., length // 2] = 0
    return cupy.moveaxis(cupy.fft.irfft(spectrum, n, -1, norm), -1, axis)
