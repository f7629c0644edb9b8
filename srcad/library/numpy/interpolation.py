"""`np.interp`."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.tools import add_rule, implements, refuse, unexpectedly

_LONGEST_SCAN, _NEARBY = 4, 8  # the constants of NumPy's search


def _count_reached(x: Any, xp: Any, guess: Any) -> Any:
    """How many of `xp` are at most `x`. The steps are NumPy's, which shows if `xp` is unsorted."""
    low, high = 0, len(xp)
    if x > xp[-1]:
        return high
    if x < xp[0]:
        return low
    if high <= _LONGEST_SCAN:
        low = 1
        while low < high and x >= xp[low]:
            low += 1
        return low
    guess = max(min(guess, high - 3), 1)
    if x < xp[guess]:
        if not x < xp[guess - 1]:
            return guess
        high = guess - 1
        if guess > _NEARBY and x >= xp[guess - _NEARBY]:
            low = guess - _NEARBY
    elif x < xp[guess + 1]:
        return guess + 1
    elif x < xp[guess + 2]:
        return guess + 2
    else:
        low = guess + 2
        if guess < high - _NEARBY - 1 and x < xp[guess + _NEARBY]:
            high = guess + _NEARBY
    while low < high:
        middle = (low + high) >> 1
        if x >= xp[middle]:
            low = middle + 1
        else:
            high = middle
    return low


def _counts_reached(x: Any, xp: Any) -> Any:
    if not x.ndim:
        return np.intp(_count_reached(x, xp, 0))
    if not unexpectedly(not np.all(xp[:-1] <= xp[1:])):
        return np.searchsorted(xp, x, "right")
    points, counts, count = x.reshape(-1), np.zeros(x.size, np.intp), 1
    for i in range(len(points)):  # each search starts where the last one ended
        if points[i] == points[i]:
            count = _count_reached(points[i], xp, count - 1)
        counts[i] = count
    return counts.reshape(x.shape)


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp = np.float64(x), np.float64(xp)
    number = np.complex128 if np.iscomplexobj(fp) else np.float64
    if isinstance(left, np.complex64) or isinstance(right, np.complex64):
        refuse("NumPy may drop the imaginary part of this `left` or `right`", "Pass a `complex`.")
    fp = number(fp)
    if xp.ndim != 1 or fp.shape != xp.shape or len(xp) == 0:
        raise ValueError("xp and fp must be vectors of the same length, and not empty")
    if period is not None:
        if period == 0:
            raise ValueError("period must be a non-zero value")
        x, xp = x % abs(period), xp % abs(period)
        order = np.argsort(xp)
        xp, fp = xp[order], fp[order]
        xp = np.concatenate([xp[-1:] - abs(period), xp, xp[:1] + abs(period)])
        return interp(x, xp, np.concatenate([fp[-1:], fp, fp[:1]]))
    upper = np.minimum(np.maximum(_counts_reached(x, xp), 1), len(xp) - 1)
    is_above = x > xp[-1]  # NumPy asks this first, which shows if `xp` falls
    is_below = (x < xp[0]) & ~is_above
    takes_last = is_above | (len(xp) == 1)  # a lone value serves even for NaN
    line = _on_line(x, xp[upper - 1], xp[upper], fp[upper - 1], fp[upper], is_below, takes_last)
    line = line if right is None else np.where(is_above, number(right), line)
    return line if left is None else np.where(is_below, number(left), line)


def _on_line(x: Any, x0: Any, x1: Any, f0: Any, f1: Any, is_below: Any, is_above: Any) -> Any:
    slope = (f1 - f0) / (x1 - x0)
    line = slope * (x - x0) + f0
    # For where there is no gap, or something is infinite.
    from_right = np.where(f0 == f1, f0, slope * (x - x1) + f1)
    fallback = np.where(x == x1, f1, np.where(x == x0, f0, from_right))
    inside = np.where(np.isnan(line) & (x == x), fallback, line)
    return np.where(is_below, f0, np.where(is_above, f1, inside))


def _on_line_vjp(
    d_out: Any, out: Any, x: Any, x0: Any, x1: Any, f0: Any, f1: Any, is_below: Any, is_above: Any
) -> Any:
    """It takes far less than to reverse each of the special cases."""
    is_flat = is_below | is_above | (x0 == x1) | (x0 == -np.inf)
    gap = np.where(is_flat, 1.0, x1 - x0)
    share = np.where(is_flat, np.where(is_below, 0.0, 1.0), np.where(is_flat, 0.0, x - x0) / gap)
    is_level = is_flat | np.isinf(f0) | np.isinf(f1)
    d_x = (d_out * (np.where(is_level, 0.0, f1 - f0) / gap)).real
    d_f1 = d_out * share
    return d_x, d_x * (share - 1.0), -d_x * share, d_out - d_f1, d_f1, None, None


add_rule(_on_line, vjp=_on_line_vjp)
