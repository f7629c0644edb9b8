"""`scipy.fftpack`, the older names of some transforms."""

from __future__ import annotations

from typing import Any

import scipy.fft
import scipy.fftpack

from srcad.library.tools import implements, static


def _declare(name: str) -> None:
    @implements(getattr(scipy.fftpack, name))
    def fourier(x: Any, n: Any = None, axis: int = -1) -> Any:
        return getattr(scipy.fft, name)(x, n, axis)

    @implements(getattr(scipy.fftpack, f"{name}2"))
    def planar(x: Any) -> Any:
        return getattr(scipy.fft, f"{name}2")(x)


_declare("fft")
_declare("ifft")


@implements(scipy.fftpack.dct)
def dct(x: Any, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    return scipy.fft.dct(x, type, n, axis, norm)


@implements(scipy.fftpack.idct)
def idct(x: Any, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    """Unlike its successor, it does not divide by the length."""
    return scipy.fft.dct(x, {2: 3, 3: 2}.get(static(type, "`type`"), type), n, axis, norm)
