"""Functions that generated Python calls. A module holds the source of those that it uses."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.errors import UnsupportedError


def unbroadcast(x: Any, shape: tuple[int, ...]) -> Any:
    """Sum `x` over the axes along which an array of `shape` was stretched."""
    if x.shape == shape:
        return x
    axes = tuple(k for k, n in enumerate(shape) if n == 1)
    wide = np.promote_types(x.dtype, np.float64)  # rows are added one by one, which loses digits
    return x.sum(axes, wide, keepdims=True).astype(x.dtype, copy=False)


def masked_multiply(seed: Any, factor: Any) -> Any:
    """`seed * factor`, but zero where `seed` is: a discarded NaN or infinity stays discarded."""
    product = seed * factor
    if type(product) is not np.ndarray:
        return product if seed else type(product)(0)
    if (total := product.sum()) != total:
        np.copyto(product, 0, where=seed == 0)
    return product


def masked_matmul(a: Any, b: Any, seed: int) -> Any:
    """`a @ b`, where a zero in operand number `seed` discards what it multiplies."""
    product = a @ b
    if not np.isnan(product).any():
        return product
    rows, columns = np.atleast_2d(a), b if b.ndim > 1 else b[:, None]
    total: Any = 0
    for k in range(rows.shape[-1]):
        factors = rows[..., :, k, None], columns[..., None, k, :]
        total = total + np.where(factors[seed] == 0, 0, factors[0] * factors[1])
    return np.reshape(total, np.shape(product))[()]


class Shadows:
    """Zeroed twins of arrays and lists, found by address, for aliasing decided at run time."""

    def __init__(self) -> None:
        self.twins: dict[int, tuple[Any, Any]] = {}

    def of(self, x: Any) -> Any:
        if isinstance(x, list):
            if id(x) not in self.twins:
                self.twins[id(x)] = x, [type(item)(0) for item in x]
            return self.twins[id(x)][1]
        if x.size == 0:
            return np.zeros_like(x)
        base = x
        while isinstance(base.base, np.ndarray):
            base = base.base
        low, high = np.lib.array_utils.byte_bounds(base)
        if id(base) not in self.twins:
            self.twins[id(base)] = base, np.zeros((high - low) // x.itemsize, x.dtype)
        offset = x.__array_interface__["data"][0] - low
        return np.ndarray(x.shape, x.dtype, self.twins[id(base)][1], offset, x.strides)


def check_distinct(written: Any, *others: Any) -> None:
    if any(np.shares_memory(written, other) for other in others):
        raise UnsupportedError(
            "an array that is written here shares memory with another that is read",
            "Pass in a copy of one, or take the view inside the function. In an assignment, "
            "`.copy()` the right side.",
        )


def check_as_if_distinct(written: Any, source: Any, key: Any = ..., *, in_any_order: bool) -> None:
    """Try `written[key] = source` on arrays of places that overlap in the same way."""
    if not np.shares_memory(written, source):
        return
    bounds = [end for x in (written, source) for end in np.lib.array_utils.byte_bounds(x)]
    places = np.arange((max(bounds) - min(bounds)) // written.itemsize)

    def places_of(x: Any) -> Any:
        start = (x.ctypes.data - min(bounds)) // x.itemsize
        strides = [stride // x.itemsize * places.itemsize for stride in x.strides]
        return np.lib.stride_tricks.as_strided(places[start:], x.shape, strides)

    target, read = places_of(written), places_of(source)
    old, expected = target[key].copy(), read.copy()
    target[key] = read
    depends_on_order = in_any_order and np.isin(expected, old[old != expected]).any()
    if depends_on_order or np.any(target[key] != expected):
        raise UnsupportedError(
            "this assignment reads entries that it has replaced", "`.copy()` the right side."
        )


def itself(value: Any) -> Any:
    return value


def throw(error: Any) -> None:
    raise error


class Surprise(UnsupportedError):
    """A value is not of the kind that the program was compiled for."""

    site: int
    value: Any


def surprise(site: int, value: Any) -> None:
    error = Surprise(
        f"this gave a {type(value).__name__} unlike those that the compiled code expects",
        "Make it give the same type and rank every time, or compute it outside the function.",
    )
    error.site, error.value = site, value
    raise error


def describe(value: Any) -> tuple[Any, ...]:
    """The kind of a value: a tag, then a class's or a dtype's name, then a rank or more kinds."""
    if type(value) is np.ndarray and value.dtype.kind in "biufc":
        return "array", value.dtype.name, value.ndim
    if type(value) is np.matrix and value.dtype.kind in "biufc":
        return "matrix", value.dtype.name, value.ndim
    if isinstance(value, np.number | np.bool_) and value.dtype.kind != "m":
        return "scalar", value.dtype.name
    if type(value) is int and not -(2**63) <= value < 2**63:
        return "huge", "int"
    if type(value) in (bool, int, float, complex):
        return "number", type(value).__name__
    if isinstance(value, tuple) and hasattr(value, "n_fields"):  # which only C code can make again
        return ("object",)
    if isinstance(value, tuple) and getattr(value, "__dict__", None):  # its items are not all of it
        return ("object",)
    if isinstance(value, tuple) or (type(value) is list and len(value) <= 64):
        name = " ".join([type(value).__name__, *getattr(value, "_fields", ())])
        return "sequence", name, *map(describe, value)
    return ("none",) if value is None else ("object",)


def expect(value: Any, kind: tuple[Any, ...], site: int, fresh: bool) -> tuple[Any, ...]:
    """The leaves of `value`, which must be of the given kind."""
    tag, *details = kind
    if type(value) is int and tag == "huge":
        if details != ["int"] and value.bit_length() > 1023:
            message = "this integer outgrows the floats in which native code holds it"
            raise UnsupportedError(message, "Work with its logarithm, as `math.lgamma` does.")
        return (value if details == ["int"] else float(value),)
    if describe(value) != kind:
        surprise(site, value)
    if tag == "sequence":
        return tuple(x for item, k in zip(value, details[1:]) for x in expect(item, k, site, fresh))
    if tag in ("array", "matrix"):
        value = np.array(value, value.dtype.newbyteorder("="), copy=fresh or None)
    return (value,)
