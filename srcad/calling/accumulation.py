"""Adds a gradient into the caller's buffers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from srcad.devices import is_device_array
from srcad.trees import children


class _Addition(NamedTuple):
    holder: Any  # the container in which `buffer` lies, under `key`
    key: Any
    buffer: Any
    term: Any


def add_into(buffers: Any, gradient: Any) -> None:
    """Everything is checked first, so that a mismatch changes nothing."""
    for holder, key, buffer, term in list(_additions(None, None, buffers, gradient, "buffers")):
        if not np.isscalar(buffer):
            with buffer.device if is_device_array(buffer) else contextlib.nullcontext():
                buffer += term
        elif isinstance(holder, dict | list):
            holder[key] = buffer + term
        else:
            setattr(holder, key, buffer + term)


def _additions(holder: Any, key: Any, buffer: Any, term: Any, name: str) -> Iterator[_Addition]:
    terms, buffers = children(term), children(buffer)
    if terms is not None:
        if buffers is None or buffers.keys() != terms.keys():
            raise ValueError(
                f"`{name}` must mirror the gradient, which has the entries {list(terms)}"
            )
        for inner in terms:
            yield from _additions(buffer, inner, buffers[inner], terms[inner], f"{name}[{inner!r}]")
    elif term is not None:
        _check(holder, buffer, term, name)
        yield _Addition(holder, key, buffer, term)


def _check(holder: Any, buffer: Any, term: Any, name: str) -> None:
    frozen = getattr(getattr(holder, "__dataclass_params__", None), "frozen", False)
    replaceable = holder is not None and not isinstance(holder, tuple) and not frozen
    if isinstance(buffer, float | complex | np.inexact) and replaceable and not np.ndim(term):
        return
    if not (isinstance(buffer, np.ndarray) or is_device_array(buffer)):
        raise TypeError(
            f"`{name}` must be an array, to be added to in place: for a scalar, use `np.zeros(())`"
        )
    if is_device_array(buffer) != is_device_array(term) and not (
        np.isscalar(term) and is_device_array(buffer)
    ):
        raise ValueError(f"`{name}` must be on the same device as the arguments")
    if buffer.shape != term.shape or buffer.dtype.kind != term.dtype.kind:
        raise ValueError(
            f"`{name}` is {buffer.dtype}{list(buffer.shape)}, but its gradient is "
            f"{term.dtype}{list(term.shape)}"
        )
    if not getattr(buffer.flags, "writeable", True):
        raise ValueError(f"`{name}` is read-only")
