"""The types of IR values. They hold dtypes and ranks, and almost never sizes."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

DType = np.dtype[Any]
Dims = tuple[int | None, ...]


@dataclasses.dataclass(frozen=True)
class Scalar:
    """A NumPy scalar or, when weak, a Python bool, int, float or complex."""

    dtype: DType
    weak: bool = False

    def __str__(self) -> str:
        return PYTHON_TYPES[self.dtype.kind].__name__ if self.weak else self.dtype.name


@dataclasses.dataclass(frozen=True)
class Array:
    """A reference to memory. An extent of None is known only at run time, and may be 1."""

    dtype: DType
    dims: Dims

    def __str__(self) -> str:
        return f"{self.dtype.name}[{', '.join(':' if n is None else str(n) for n in self.dims)}]"


@dataclasses.dataclass(frozen=True)
class ListOf:
    """A reference to a growable list: the user's, or the tape of a loop."""

    element: Type

    def __str__(self) -> str:
        return f"list[{self.element}]"


@dataclasses.dataclass(frozen=True)
class Opaque:
    """A value that compiled code only passes along: a Python object or a shadow table."""

    name: str

    def __str__(self) -> str:
        return self.name


Type = Scalar | Array | ListOf | Opaque

PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "f": float, "c": complex}
BOOL, INT, FLOAT, COMPLEX = (Scalar(np.dtype(kind), weak=True) for kind in PYTHON_TYPES.values())
_OF_PYTHON_TYPE = {id(PYTHON_TYPES[t.dtype.kind]): t for t in (BOOL, INT, FLOAT, COMPLEX)}
_NUMPY_NUMBERS = np.number, np.bool_
OBJECT = Opaque("object")
TABLE = Opaque("table")
LARGEST_SPECIALISED_EXTENT = 4


def numeric(dtype: DType, dims: Dims) -> Scalar | Array:
    """The type of a computed result: NumPy gives a scalar where no axis is left."""
    return Array(dtype, dims) if dims else Scalar(dtype)


def is_inexact(type_: Type) -> bool:
    """Whether values of this type hold floating-point numbers, and so can have derivatives."""
    if isinstance(type_, ListOf):
        return is_inexact(type_.element)
    return isinstance(type_, Scalar | Array) and type_.dtype.kind in "fc"


def specialised_dims(shape: tuple[int, ...]) -> Dims:
    """What a signature keeps of a shape: size-1 axes, and up to two tiny trailing extents."""
    dims: list[int | None] = [1 if n == 1 else None for n in shape]
    for axis in reversed(range(len(shape))[-2:]):
        if not 0 < shape[axis] <= LARGEST_SPECIALISED_EXTENT:
            break
        dims[axis] = shape[axis]
    return tuple(dims)


def scalar_type(value: object) -> Scalar | None:
    """The type of a Python or NumPy number; None for anything else."""
    if isinstance(value, _NUMPY_NUMBERS) and value.dtype.kind != "m":  # a duration has a unit
        return Scalar(value.dtype)
    return _OF_PYTHON_TYPE.get(id(type(value)))


def fits(type_: Type, wider: Type) -> bool:
    """Whether a value of `type_` can stand where `wider` is declared, with no conversion."""
    if isinstance(type_, Array) and isinstance(wider, Array):
        same_kind = type_.dtype == wider.dtype and len(type_.dims) == len(wider.dims)
        return same_kind and all(n is None or n == m for m, n in zip(type_.dims, wider.dims))
    return type_ == wider


def join(a: Type, b: Type) -> Type | None:
    """One type for a variable that holds either. Scalars promote; arrays only forget extents."""
    if a == b:
        return a
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        samples = (PYTHON_TYPES[t.dtype.kind]() if t.weak else t.dtype for t in (a, b))
        return Scalar(np.result_type(*samples), a.weak and b.weak)
    if not (isinstance(a, Array) and isinstance(b, Array)):
        return None
    if a.dtype != b.dtype or len(a.dims) != len(b.dims):
        return None
    return Array(a.dtype, tuple(m if m == n else None for m, n in zip(a.dims, b.dims)))


def broadcast_dims(*shapes: Dims) -> Dims:
    """What is statically known of the broadcast shape. Mismatches are left to run time."""
    rank = max(map(len, shapes), default=0)
    dims: list[int | None] = []
    for extents in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)):
        wide = [n for n in extents if n not in (1, None)]
        dims.append(wide[0] if wide else None if None in extents else 1)
    return tuple(dims)
