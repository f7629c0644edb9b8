"""Checks of a compiled function's arguments."""

from typing import Any

import numpy as np

from srcad.devices import is_device_array


def _kind_of(value: Any) -> str:
    if hasattr(value, "dtype") and hasattr(value, "shape") and not isinstance(value, np.generic):
        return f"a {type(value).__name__} of dtype {value.dtype} and shape {value.shape}"
    return type(value).__name__


def _checked(value: Any, name: str, kind: Any, shape: Any, allow_device: bool = False) -> Any:
    """`value` as the compiled code takes it. A `shape` has None for each free extent."""
    if shape is None:
        return _checked_number(value, name, kind)
    if shape is list:
        if not isinstance(value, list):
            raise TypeError(f"`{name}` must be a list, not {_kind_of(value)}")
        items = [_checked_number(item, f"{name}[{k}]", kind) for k, item in enumerate(value)]
        return np.array(items, kind)
    on_device = allow_device and is_device_array(value)
    is_array = on_device or type(value) in (np.ndarray, np.memmap)
    fits = is_array and value.dtype.newbyteorder("=") == kind and value.ndim == len(shape)
    if not fits or any(wanted not in (None, n) for wanted, n in zip(shape, value.shape)):
        extents = ", ".join(":" if wanted is None else str(wanted) for wanted in shape)
        expected = f"an array {np.dtype(kind)}[{extents or '()'}]"
        error = ValueError if fits else TypeError
        raise error(f"`{name}` must be {expected}, not {_kind_of(value)}")
    if on_device:
        return value if value.flags.c_contiguous else value.copy()
    return np.require(value, kind, ["C", "A", "E"])


def _checked_number(value: Any, name: str, kind: Any) -> Any:
    if type(value) is kind:
        return value
    if is_device_array(value) and value.ndim == 0:
        value = value.get()
    is_number = isinstance(value, int | float | complex | np.generic | np.ndarray)
    if is_number and np.ndim(value) == 0 and np.asarray(value).dtype.kind in "biufc":
        # Python's numbers have no precision of their own, and neither does their type.
        casting: Any = "same_kind" if kind in (int, float, complex) else "safe"
        if np.can_cast(np.result_type(value, kind), kind, casting):
            number = kind(value)
            if np.dtype(kind).kind in "fc" or number == value:
                return number
    raise TypeError(f"`{name}` must be of type {kind.__name__}, not {_kind_of(value)}")


def _check_option(value: Any, name: str, fixed: Any) -> None:
    plain = [x.item() if isinstance(x, np.generic) else x for x in (value, fixed)]
    if type(plain[0]) is not type(plain[1]) or plain[0] != plain[1]:
        raise ValueError(f"this module was compiled for `{name}` = {fixed!r}, not {value!r}")


def _check_length(value: Any, name: str, kind: str, length: int) -> None:
    if not isinstance(value, tuple if kind == "tuple" else list):
        raise TypeError(f"`{name}` must be a {kind}, not {_kind_of(value)}")
    if len(value) != length:
        raise ValueError(f"`{name}` must have {length} items, not {len(value)}")


def _check_keys(value: Any, name: str, keys: list[Any]) -> None:
    if not isinstance(value, dict):
        raise TypeError(f"`{name}` must be a dict, not {_kind_of(value)}")
    if value.keys() != set(keys):
        raise ValueError(f"`{name}` must have the keys {keys}, not {list(value)}")


def _check_key_order(value: Any, name: str, keys: list[Any]) -> None:
    _check_keys(value, name, keys)
    if list(value) != keys:
        raise ValueError(f"`{name}` must have its keys in the order {keys}, not {list(value)}")


def _check_fields(value: Any, name: str, fields: list[str]) -> None:
    found = getattr(value, "_fields", None) or getattr(value, "__dataclass_fields__", ())
    if isinstance(value, tuple) and list(found) != fields or not set(fields) <= set(found):
        raise TypeError(f"`{name}` must have the fields {fields}, but is {_kind_of(value)}")


def _with_fields(like: Any, fields: dict[str, Any]) -> Any:
    """Another NamedTuple or dataclass of the same class, made without running its constructor."""
    if isinstance(like, tuple):
        return tuple.__new__(type(like), fields.values())
    instance = object.__new__(type(like))
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


def _refuse_overlap(values: Any, checked: Any, inputs: Any) -> None:
    """A copy made of a strided argument would hide that it shares memory with one written to."""
    for k, (value, copy) in enumerate(zip(values, checked)):
        if isinstance(value, np.ndarray) and copy is not value:
            for other, (name, *_) in zip((*values[:k], None, *values[k + 1 :]), inputs):
                if isinstance(other, np.ndarray) and np.shares_memory(value, other):
                    raise ValueError(f"`{inputs[k][0]}` must not share memory with `{name}`")


def _refuse_strides(values: Any, inputs: Any) -> None:
    """The function writes through a reshape, which is a view for some layouts and not others."""
    for value, (name, kind, _) in zip(values, inputs):
        if kind is not None and hasattr(value, "flags") and not value.flags.c_contiguous:
            raise ValueError(f"`{name}` must be C-contiguous: pass `np.ascontiguousarray({name})`")
