"""`np.fft`. All is built on four transforms along one axis, which transpose into each other."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.inspection import inexact
from srcad.library.tools import add_rule, host, implements, refuse, static


def swapped(norm: Any) -> str:
    """The norm that gives the opposite transform the same scale."""
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    return "ortho" if norm == "ortho" else "backward" if norm == "forward" else "forward"


def resized(x: Any, n: Any) -> Any:
    """Cut or padded with zeros along the last axis."""
    kept = x[..., :n]
    return np.concatenate((kept, np.zeros((*x.shape[:-1], n - kept.shape[-1]), x.dtype)), axis=-1)


def _transform(x: Any, kind: str, n: Any, norm: Any, fits: bool) -> Any:
    """If `x` fits, it is neither cut nor padded."""
    dtype = np.result_type(x.dtype, np.complex64)
    shape = (*x.shape[:-1], n // 2 + 1 if kind == "rfft" else n)
    like = (shape, np.finfo(dtype).dtype if kind == "irfft" else dtype)
    return host(getattr(np.fft, kind), (x, n, -1, norm), like=like)


def _transform_vjp(d_y: Any, y: Any, x: Any, kind: str, n: Any, norm: Any, fits: bool) -> Any:
    if kind in ("fft", "ifft"):
        d_x = _transform(d_y, kind, n, norm, True)
    else:
        k = np.arange(n // 2 + 1)
        mirrored = (k > 0) & (2 * k < n)  # these bins stand for two of the whole spectrum
        if kind == "rfft":
            halved = np.conjugate(np.where(mirrored, 0.5 * d_y, d_y))
            d_x = _transform(halved, "irfft", n, swapped(norm), True)
        else:
            d_x = np.conjugate(_transform(d_y, "rfft", n, swapped(norm), True))
            d_x = np.where(mirrored, 2.0 * d_x, d_x)
    d_x = d_x if x.dtype.kind == "c" else d_x.real
    return d_x if fits else resized(d_x, x.shape[-1]), None, None, None, None


add_rule(_transform, vjp=_transform_vjp)


def along(kind: str, a: Any, n: Any, axis: Any, norm: Any) -> Any:
    if kind == "hfft":
        return along("irfft", np.conjugate(a), n, axis, swapped(norm))
    if kind == "ihfft":
        return np.conjugate(along("rfft", a, n, axis, swapped(norm)))
    x = inexact(a)
    if x.dtype.char not in "fdFD":
        refuse(f"cannot differentiate a Fourier transform of {x.dtype}", "Use float32 or float64.")
    length, fits = x.shape[axis], n is None
    n = n if n is not None else 2 * (length - 1) if kind == "irfft" else length
    return np.moveaxis(_transform(np.moveaxis(x, axis, -1), kind, n, norm, fits), -1, axis)


def lengths_and_axes(ndim: int, s: Any, axes: Any) -> Any:
    if axes is None:
        axes = tuple(range(ndim)) if s is None else tuple(range(-len(s), 0))
    axes = static(tuple(axes), "`axes`")
    if s is not None and len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    return [(None if s is None else s[k], axis) for k, axis in enumerate(axes)]


def across(kind: str, a: Any, s: Any, axes: Any, norm: Any) -> Any:
    """`kind` along the last of the axes, and its complex counterpart along the others."""
    x = np.asarray(a)
    steps = [
        (n if n is None or n != -1 else x.shape[axis], axis)
        for n, axis in lengths_and_axes(x.ndim, s, axes)
    ]
    if not steps:
        return x
    ends_real = kind in ("irfft", "hfft")
    if not ends_real:
        x = along(kind, x, *steps[-1], norm)
    for n, axis in steps[:-1] if ends_real else steps[-2::-1]:
        x = along("ifft" if kind.startswith("i") else "fft", x, n, axis, norm)
    return along(kind, x, *steps[-1], norm) if ends_real else x


def _declare(kind: str) -> None:
    @implements(getattr(np.fft, kind))
    def one_axis(a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
        return along(kind, a, n, axis, norm)

    def two_axes(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
        return across(kind, a, s, axes, norm)

    def any_axes(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
        return across(kind, a, s, axes, norm)

    if hasattr(np.fft, f"{kind}n"):
        implements(getattr(np.fft, f"{kind}2"))(two_axes)
        implements(getattr(np.fft, f"{kind}n"))(any_axes)


KINDS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
for _kind in KINDS:
    _declare(_kind)


@implements(np.fft.fftfreq)
def fftfreq(n: Any, d: Any = 1.0) -> Any:
    if _count(n) < 0:
        raise ValueError("negative dimensions are not allowed")
    k = np.arange(n)
    return np.where(2 * k < n, k, k - n) * (1.0 / (n * d))


@implements(np.fft.rfftfreq)
def rfftfreq(n: Any, d: Any = 1.0) -> Any:
    return np.arange(_count(n) // 2 + 1) * (1.0 / (n * d))


def _count(n: Any) -> Any:
    if not isinstance(n, (int, np.integer)):
        raise ValueError("n should be an integer")
    return n


def _shifted(x: Any, axes: Any, direction: int) -> Any:
    x, axes = np.asarray(x), static(axes, "`axes`")
    axes = tuple(range(x.ndim)) if axes is None else axes if isinstance(axes, tuple) else (axes,)
    return np.roll(x, tuple(direction * (x.shape[axis] // 2) for axis in axes), axes)


@implements(np.fft.fftshift)
def fftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, -1)
