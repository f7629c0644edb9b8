"""`scipy.fft`: NumPy's transforms by other names, and the cosine and sine transforms."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.fft

from srcad.library.numpy.fft import KINDS, across, along, lengths_and_axes, resized, swapped
from srcad.library.numpy.inspection import inexact
from srcad.library.tools import (
    add_rule,
    has_kernels,
    host,
    implements,
    refuse,
    static,
    unexpectedly,
)

_INVERSE_TYPE = (None, 1, 3, 2, 4)
# The terms of each sum that count once, where the rest count twice: the first, and the last.
_SINGLE_TERMS = {("dct", 1): (True, True), ("dct", 3): (True, False), ("dst", 3): (False, True)}


def _listed(numbers: Any) -> Any:
    return (numbers,) if isinstance(numbers, (int, np.integer)) else numbers


def _check_unique(x: Any, axes: Any) -> None:
    chosen = static(axes, "`axes`")
    places = [axis % np.ndim(x) for axis in chosen] if type(chosen) is tuple and np.ndim(x) else []
    if len(set(places)) < len(places):
        raise ValueError("all axes must be unique")


def _across(kind: str, x: Any, s: Any, axes: Any, norm: Any) -> Any:
    _check_unique(x, axes)
    if kind in ("irfft", "hfft") and s is None and np.ndim(x):
        chosen = static(axes, "`axes`")
        last = (-1, *chosen)[-1] if isinstance(chosen, tuple) else chosen
        if unexpectedly(np.shape(x)[-1 if last is None else last] == 1):  # NumPy's raises
            refuse("cannot follow this transform of a single frequency", "Pass `s`.")
    return across(kind, x, _listed(s), _listed(axes), norm)


def _declare_fourier(kind: str) -> None:
    """The front end sees to `overwrite_x`, and `workers` changes no result."""

    @implements(getattr(scipy.fft, kind))
    def one_axis(
        x: Any,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
    ) -> Any:
        return along(kind, x, n, axis, norm)

    @implements(getattr(scipy.fft, f"{kind}2"))
    def two_axes(
        x: Any,
        s: Any = None,
        axes: Any = (-2, -1),
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
    ) -> Any:
        return _across(kind, x, s, axes, norm)

    @implements(getattr(scipy.fft, f"{kind}n"))
    def any_axes(
        x: Any,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
    ) -> Any:
        return _across(kind, x, s, axes, norm)


for _kind in KINDS:
    _declare_fourier(_kind)


def _same_as(name: str) -> None:
    @implements(getattr(scipy.fft, name))
    def apply(*args: Any, **kwargs: Any) -> Any:
        return getattr(np.fft, name)(*args, **kwargs)


for _name in ("fftfreq", "rfftfreq", "fftshift", "ifftshift"):
    _same_as(_name)


def _trigonometric(x: Any, name: str, kind: Any, norm: Any) -> Any:
    if x.dtype.char in "fd" and norm in (None, "backward", "ortho", "forward") and has_kernels():
        return _by_fourier(x, name, kind, norm)
    like = x.shape, x.dtype
    return host(getattr(scipy.fft, name), (x, kind, None, -1, norm), like=like).copy()


def _by_fourier(x: Any, name: str, kind: Any, norm: Any) -> Any:
    """Term j of sum k has the angle `pi * (j + a) * (k + b) / period`: part of a longer FFT."""
    n, whole = x.shape[-1], int(name == "dst")
    a, b = 0.5 if kind in (2, 4) else whole, 0.5 if kind in (3, 4) else whole
    period, k = n + 2 * whole - 1 if kind == 1 else n, np.arange(n)
    if n < 1:
        raise ValueError("invalid number of data points (0) specified")
    if period < 1:
        raise RuntimeError("zero-length FFT requested")
    weights = _multiplicities(x, name, kind).astype(np.float64)
    scales: Any = 0.5 / period if norm == "forward" else 1.0
    if norm == "ortho":
        weights = np.sqrt(2 * weights)
        scales = np.sqrt(0.25 / period * _multiplicities(k, name, _INVERSE_TYPE[kind]))
    if b == 0.5:
        sums = np.fft.fft(x * (weights * np.exp(-0.5j * np.pi / period * k)), 2 * period)[..., :n]
    else:
        sums = np.fft.rfft(x * weights, 2 * period)[..., whole : whole + n]
    if a:
        sums = sums * np.exp(-1j * np.pi * a / period * (k + b))
    return (scales * (-sums.imag if whole else sums.real)).astype(x.dtype)


def _multiplicities(x: Any, name: str, kind: Any) -> Any:
    first, last = _SINGLE_TERMS.get((name, kind), (False, False))
    k = np.arange(x.shape[-1])
    return np.where((first & (k == 0)) | (last & (k == len(k) - 1)), 1, 2).astype(x.dtype)


def _trigonometric_vjp(d_y: Any, y: Any, x: Any, name: str, kind: int, norm: Any) -> Any:
    inverse = _INVERSE_TYPE[kind]
    if norm == "ortho":
        return _trigonometric(d_y, name, inverse, norm), None, None, None
    d_x = _trigonometric(d_y / _multiplicities(x, name, inverse), name, inverse, norm)
    return d_x * _multiplicities(x, name, kind), None, None, None


add_rule(_trigonometric, vjp=_trigonometric_vjp)


def _declare_trigonometric(name: str) -> None:
    @implements(getattr(scipy.fft, name))
    def one_axis(x: Any, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
        kind, last = static(type, "`type`"), np.moveaxis(inexact(x), axis, -1)
        if kind not in (1, 2, 3, 4):
            raise ValueError("invalid transform type")
        if name.startswith("i"):
            kind, norm = _INVERSE_TYPE[kind], swapped(norm)
        y = _trigonometric(last if n is None else resized(last, n), name[-3:], kind, norm)
        return np.moveaxis(y, -1, axis)

    @implements(getattr(scipy.fft, f"{name}n"))
    def any_axes(x: Any, type: int = 2, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
        _check_unique(x, axes)
        for n, axis in lengths_and_axes(np.ndim(x), _listed(s), _listed(axes)):
            x = one_axis(x, type, n if n is None or n != -1 else np.shape(x)[axis], axis, norm)
        return x


for _name in ("dct", "idct", "dst", "idst"):
    _declare_trigonometric(_name)
