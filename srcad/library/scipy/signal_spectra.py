"""Welch's cross spectrum, on which SciPy builds `welch`, `periodogram` and `coherence`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from srcad.library.tools import host, implements, needs_derivative, refuse


def _detrended(segments: Any, kind: Any) -> Any:
    if not kind:
        return segments
    centred = segments - np.mean(segments, -1, keepdims=True)
    if kind == "constant":
        return centred
    ramp = np.arange(segments.shape[-1]) - (segments.shape[-1] - 1) / 2
    return centred - (centred @ ramp / max(ramp @ ramp, 0.5))[..., None] * ramp


@implements(signal.csd)
def csd(
    x: Any,
    y: Any,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
) -> Any:
    is_plain = detrend in (False, "constant", "linear") and scaling in ("density", "spectrum")
    if not needs_derivative("spectra") or not is_plain:
        refuse("cannot differentiate this spectrum with these options")
    first, second = np.moveaxis(x, axis, -1), np.moveaxis(y, axis, -1)
    n = first.shape[-1]
    if first.dtype != np.float64 or second.dtype != np.float64 or second.shape[-1] != n or not n:
        refuse("cannot differentiate a spectrum except of real doubles of one length")
    if isinstance(window, (str, tuple)):
        width = min(256 if nperseg is None else int(nperseg), n)
        taper = host(signal.get_window, (window, width), like=((None,), np.float64))
    else:
        taper = np.asarray(window, np.float64)
        width = len(taper) if nperseg is None else int(nperseg)
    size = width if nfft is None else int(nfft)
    hop = width - (width // 2 if noverlap is None else int(noverlap))
    if width != len(taper) or width > n or size < width or hop < 1:
        raise ValueError("the window, `nperseg`, `noverlap` and `nfft` do not fit the signal")
    places = np.arange(0, n - width + 1, hop)[:, None] + np.arange(width)

    def transformed(samples: Any) -> Any:
        segments = _detrended(samples[..., places], detrend) * taper
        return np.fft.rfft(segments, size) if return_onesided else np.fft.fft(segments, size)

    left = transformed(first)
    product = np.mean(np.conj(left) * (left if y is x else transformed(second)), -2)
    product /= fs * np.sum(taper * taper) if scaling == "density" else np.sum(taper) ** 2
    if return_onesided:
        product[..., 1 : (size + 1) // 2] *= 2
    frequencies = np.fft.rfftfreq(size) if return_onesided else np.fft.fftfreq(size)
    return fs * frequencies, np.moveaxis(product.real if y is x else product, -1, axis)
