"""`scipy.signal`: convolutions and linear filters."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from srcad.library.numpy.fft import resized
from srcad.library.numpy.inspection import inexact
from srcad.library.numpy.memory import is_known_out_of_order
from srcad.library.numpy.products import conjugated
from srcad.library.scipy.convolution import correlate_inside, extended, window
from srcad.library.tools import (
    UnsupportedError,
    add_rule,
    host,
    implements,
    is_constant,
    is_sequential,
    needs_derivative,
    refuse,
    rehearse,
    unexpectedly,
)

_LONGEST_DELAY_LINE = 17
_LARGEST_DIRECT = 128  # weights; beyond that, transforms are quicker


def _pair(in1: Any, in2: Any, mode: str) -> Any:
    x, kernel = np.asarray(in1), np.asarray(in2)
    if x.ndim != kernel.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    if mode not in ("full", "same", "valid"):
        raise ValueError("acceptable mode flags are 'valid', 'same', or 'full'")
    if x.ndim == 0 or np.result_type(x.dtype, kernel.dtype).kind not in "fc":
        refuse("cannot compile a convolution of scalars or integers")
    return x, kernel


def _extents(x: Any, kernel: Any, mode: str) -> Any:
    """The shape of the result, and where it starts within the full convolution."""
    pairs = list(zip(x.shape, kernel.shape))
    if mode == "full":
        return [n + k - 1 for n, k in pairs], [0 for _ in pairs]
    if mode == "same":
        return [n for n, _ in pairs], [(k - 1) // 2 for _, k in pairs]
    return [abs(n - k) + 1 for n, k in pairs], [min(n, k) - 1 for n, k in pairs]


def _check_nested(x: Any, kernel: Any, mode: str, least: int = 1) -> None:
    """Axes on which either is shorter than `least` do not count."""
    gaps = [(n - k) * (min(n, k) >= least) for n, k in zip(x.shape, kernel.shape)]
    if mode == "valid" and min(gaps) < 0 < max(gaps):
        raise ValueError("For 'valid' mode, one must be at least as large as the other")


def _directly(x: Any, kernel: Any, shape: Any, starts: Any, *boundary: Any) -> Any:
    margins = [
        (k - 1 - start, start + extent - n)
        for n, k, extent, start in zip(x.shape, kernel.shape, shape, starts)
    ]
    x = np.asarray(x, np.result_type(x.dtype, kernel.dtype))
    return correlate_inside(extended(x, margins, *boundary), np.flip(kernel))


def _by_transforms(x: Any, kernel: Any, shape: Any, starts: Any) -> Any:
    axes = tuple(range(x.ndim))
    sizes = tuple(
        [
            (n + k + 14) // 16 * 16 if n + k > 64 else n + k - 1
            for n, k in zip(x.shape, kernel.shape)
        ]
    )
    is_real = x.dtype.kind != "c" and kernel.dtype.kind != "c"
    forward, back = (np.fft.rfftn, np.fft.irfftn) if is_real else (np.fft.fftn, np.fft.ifftn)
    product = forward(x, sizes, axes) * forward(kernel, sizes, axes)
    return window(back(product, sizes, axes), starts, shape).copy()


def _is_dear(weights: Any, count: Any) -> Any:
    """Up to about here SciPy sums vectors directly, which keeps tiny tails and contains a NaN."""
    return weights * count > 5e6 + 25.0 * (weights + count) * np.log(weights + count)


@implements(signal.convolve)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    x, kernel = _pair(in1, in2, mode)
    if method not in ("auto", "direct", "fft"):
        raise ValueError("Acceptable method flags are 'auto', 'direct', or 'fft'.")
    _check_nested(x, kernel, mode)
    shape, starts = _extents(x, kernel, mode)
    is_long = kernel.size > _LARGEST_DIRECT and (x.ndim > 1 or _is_dear(kernel.size, shape[0]))
    dtype = np.result_type(x.dtype, kernel.dtype)
    if method == "fft" or (method == "auto" and is_long):
        return _by_transforms(np.asarray(x, dtype), np.asarray(kernel, dtype), shape, starts)
    is_numpys = x.ndim == 1 and (mode != "same" or len(x) >= len(kernel))
    if is_numpys and unexpectedly(not np.all(np.isfinite(kernel))):  # it must meet no padding
        full = np.zeros(len(x) + len(kernel) - 1, dtype)
        for lag in range(len(kernel)):
            full[lag : lag + len(x)] += kernel[lag] * x
        return window(full, starts, shape).copy()
    return _directly(x, kernel, shape, starts, "constant")


@implements(signal.correlate)
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return convolve(in1, conjugated(np.flip(in2)), mode, method)


@implements(signal.fftconvolve, signal.oaconvolve)
def fftconvolve(in1: Any, in2: Any, mode: str = "full") -> Any:
    x, kernel = _pair(in1, in2, mode)
    _check_nested(x, kernel, mode, least=2)
    return _by_transforms(x, kernel, *_extents(x, kernel, mode))


def _planar(in1: Any, in2: Any, mode: str, boundary: str, fill: Any, is_correlation: bool) -> Any:
    x, kernel = _pair(in1, in2, mode)
    if x.ndim != 2:
        raise ValueError("inputs must both be 2-D arrays")
    modes = {"fill": "constant", "wrap": "wrap", "symm": "reflect"}
    if boundary not in modes:
        refuse(f"the boundary {boundary!r} is not supported", "Use 'fill', 'wrap' or 'symm'.")
    _check_nested(x, kernel, mode)
    if mode == "valid" and x.size < kernel.size:
        return _directly(kernel, x, *_extents(kernel, x, mode), "constant")
    shape, starts = _extents(x, kernel, mode)
    if mode == "same" and is_correlation:
        starts = [k // 2 for k in kernel.shape]
    return _directly(x, kernel, shape, starts, modes[boundary], fill)


@implements(signal.convolve2d)
def convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    return _planar(in1, in2, mode, boundary, fillvalue, False)


@implements(signal.correlate2d)
def correlate2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    result = _planar(in1, conjugated(np.flip(in2)), mode, boundary, fillvalue, True)
    if mode == "valid" and result.dtype.kind == "c" and np.size(in2) > np.size(in1):
        return np.conjugate(result)  # SciPy swaps the two before it conjugates one
    return result


def _filter(b: Any, a: Any, x: Any) -> Any:
    is_plain = a.ndim == 1 and b.ndim == 1 and x.dtype.char in "fdFD"
    if not (is_plain and is_sequential()):
        return host(signal.lfilter, (b, a, x), like=(x.shape, x.dtype)).copy()
    if len(a) == 0 or len(b) == 0 or (len(a) > 1 and a[0] == 0):
        raise ValueError("the filter needs coefficients, and `a[0]` must not be zero")
    y = np.zeros(x.shape, x.dtype)
    _filter_rows(y, b / a[0], a / a[0], x)
    return y


def _filter_rows(y: Any, b: Any, a: Any, x: Any) -> None:
    """The oldest terms come first, as in SciPy's delay line."""
    if x.ndim > 1:
        for row in range(len(x)):
            _filter_rows(y[row], b, a, x[row])
        return
    if is_constant((len(a), len(b))) and len(a) > 1 and max(len(a), len(b)) <= _LONGEST_DELAY_LINE:
        return _filter_with_delays(y, b, a, x)
    if len(a) == 1:
        for lag in range(min(len(b), len(x)) - 1, -1, -1):
            y[lag:] += b[lag] * x[: len(x) - lag]
        return
    for t in range(len(x)):
        total = x.dtype.type(0)
        for lag in range(min(t, max(len(a), len(b)) - 1), 0, -1):
            if lag < len(b):
                total = total + b[lag] * x[t - lag]
            if lag < len(a):
                total = total - a[lag] * y[t - lag]
        y[t] = total + b[0] * x[t]


def _filter_with_delays(y: Any, b: Any, a: Any, x: Any) -> None:
    """The delay line is a tuple, and so stays in registers."""
    zero, lags = x.dtype.type(0), tuple(range(1, max(len(a), len(b))))
    pairs = [(b[k] if k < len(b) else zero, a[k] if k < len(a) else zero) for k in lags]
    delays = (zero,) * len(lags)
    for t in range(len(x)):
        y[t] = out = delays[0] + b[0] * x[t]
        later = (*delays[1:], zero)
        delays = tuple([held + x[t] * p - out * q for held, (p, q) in zip(later, pairs)])


def _lagged_products(late: Any, early: Any, count: Any) -> Any:
    products, n = np.zeros(count, late.dtype), late.shape[-1]
    for lag in range(min(count, n)):
        products[lag] = np.sum(late[..., lag:] * early[..., : n - lag])
    return products


def _filter_vjp(d_y: Any, y: Any, b: Any, a: Any, x: Any) -> Any:
    """The transpose of a causal filter is the same filter run backwards in time."""
    inner = _filter(np.ones(1, b.dtype), a, d_y[..., ::-1])[..., ::-1]
    d_x = _filter(b, a, d_y[..., ::-1])[..., ::-1]
    return _lagged_products(inner, x, len(b)), -_lagged_products(inner, y, len(a)), d_x


add_rule(_filter, vjp=_filter_vjp)


@implements(signal.lfilter)
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    b, a, x = inexact(np.atleast_1d(b)), inexact(np.atleast_1d(a)), inexact(x)
    dtype = np.result_type(b.dtype, a.dtype, x.dtype, x.dtype if zi is None else inexact(zi).dtype)
    b, a, x = (
        np.asarray(b, dtype),
        np.asarray(a, dtype),
        np.moveaxis(np.asarray(x, dtype), axis, -1),
    )
    y = _filter(b, a, x)
    if zi is None:
        return np.moveaxis(y, -1, axis)
    state, n, count = (
        np.moveaxis(np.asarray(zi, dtype), axis, -1),
        x.shape[-1],
        max(len(a), len(b)) - 1,
    )
    if state.ndim != x.ndim or state.shape[-1] != count:
        raise ValueError("Unexpected shape for zi")
    # The state is an extra input to the recursion, and what spills past the end is the new one.
    spill = resized(np.broadcast_to(state, (*x.shape[:-1], count)), n + count)
    y = y + _filter(a[:1], a, spill[..., :n])
    for lag in range(1, count + 1):
        spill[..., lag : lag + n] += (
            resized(b, count + 1)[lag] * x - resized(a, count + 1)[lag] * y
        ) / a[0]
    return np.moveaxis(y, -1, axis), np.moveaxis(spill[..., n:], -1, axis)


@implements(signal.lfilter_zi)
def lfilter_zi(b: Any, a: Any) -> Any:
    """Here and in `lfiltic`, SciPy's own source takes a short cut where `a[0]` is 1."""
    b, a = inexact(np.atleast_1d(b)), inexact(np.atleast_1d(a))
    if not needs_derivative("steady states") or a.ndim != 1 or b.ndim != 1:
        refuse("cannot differentiate `lfilter_zi` except for two vectors")
    count = max(len(a), len(b))
    if count < 2 or a[0] == 0 or np.sum(a) == 0:
        raise UnsupportedError("cannot differentiate the steady state of this filter")
    terms = resized(b, count) - np.sum(b) / np.sum(a) * resized(a, count)
    return np.cumsum(terms[:0:-1])[::-1] / a[0]


@implements(signal.lfiltic)
def lfiltic(b: Any, a: Any, y: Any, x: Any = None) -> Any:
    b, a, y, x = [inexact(np.atleast_1d(part)) for part in (b, a, y, 0.0 if x is None else x)]
    if not needs_derivative("steady states") or any(part.ndim != 1 for part in (b, a, y, x)):
        refuse("cannot differentiate `lfiltic` except for vectors")
    if a[0] == 0:
        raise ValueError("First `a` filter coefficient must be non-zero.")
    state = np.zeros(max(len(a), len(b)) - 1, np.result_type(b, a, y, x))
    for weights, past in ((b, x), (-a, y)):
        for lag in range(min(len(past), len(weights) - 1)):
            state[: len(weights) - 1 - lag] += weights[lag + 1 :] * past[lag]
    return state / a[0]


@implements(signal.sosfilt)
def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    sections = inexact(np.atleast_2d(sos))
    if sections.ndim != 2 or sections.shape[1] != 6 or np.any(sections[:, 3] != 1):
        raise ValueError("sos array must be shape (n_sections, 6), with ones in column 3")
    y = np.asarray(x, np.result_type(sections.dtype, inexact(x).dtype))
    if all(np.asarray(part).dtype.kind in "biu" for part in (sos, x, 0 if zi is None else zi)):
        refuse("cannot follow sections of integers on a signal of integers", "Pass floats.")
    if is_known_out_of_order(sos):
        if sos.dtype == np.result_type(y, y if zi is None else np.asarray(zi)):
            raise ValueError("ndarray is not C-contiguous")
        rehearse(signal.sosfilt, (sos, x, axis, zi))  # a conversion may put it in order
    if zi is None:
        for section in sections:
            y = lfilter(section[:3], section[3:], y, axis)
        return y
    states = np.array(zi, np.result_type(y.dtype, inexact(zi).dtype))
    if len(states) != len(sections):
        raise ValueError("Invalid zi shape")
    y = np.asarray(y, states.dtype)
    for k, section in enumerate(sections):
        y, states[k] = lfilter(section[:3], section[3:], y, axis, states[k])
    return y, states


@implements(signal.hilbert)
def hilbert(x: Any, N: Any = None, axis: int = -1) -> Any:
    if np.iscomplexobj(x):
        raise ValueError("x must be real.")
    spectrum = np.fft.fft(np.moveaxis(x, axis, -1), N)
    k = np.arange(spectrum.shape[-1])
    gains = np.where(k == 0, 1, 1 + np.sign(len(k) - 2 * k)).astype(spectrum.dtype)
    return np.moveaxis(np.fft.ifft(spectrum * gains), -1, axis)
