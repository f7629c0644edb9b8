"""`scipy.integrate` on samples. The modules that it imports integrate functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from srcad.library.scipy import integrate_ivp, integrate_quad  # noqa: F401
from srcad.library.tools import implements, refuse, unexpectedly


def _samples(y: Any, x: Any, dx: Any, axis: Any) -> Any:
    """The samples and the steps between them, along the last axis."""
    y = np.moveaxis(np.asarray(y), axis, -1)
    if x is None:
        if np.ndim(dx):
            refuse("cannot differentiate this rule for an array `dx`", "Pass the points as `x`.")
        return y, np.full(max(y.shape[-1] - 1, 0), dx, np.result_type(y.dtype, dx, 1.0))
    x = np.asarray(x) if np.ndim(x) == 1 else np.moveaxis(np.asarray(x), axis, -1)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError("If given, length of x along axis must be the same as y.")
    return y, x[..., 1:] - x[..., :-1]


@implements(integrate.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    if np.iscomplexobj(dx if x is None else x) and not np.iscomplexobj(y):
        refuse("cannot follow the integral of real values along a complex path")
    return np.trapezoid(y, x, dx, axis)


@implements(integrate.cumulative_trapezoid)
def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    y, steps = _samples(y, x, dx, axis)
    if y.shape[-1] == 0:
        raise ValueError("At least one point is required along `axis`.")
    total = np.cumsum(steps * (y[..., 1:] + y[..., :-1]) / 2.0, axis=-1)
    if initial is not None:
        if initial != 0:
            raise ValueError("`initial` must be `None` or `0`.")
        total = np.concatenate((np.zeros((*total.shape[:-1], 1), total.dtype), total), axis=-1)
    return np.moveaxis(total, -1, axis)


def _ratio(a: Any, b: Any) -> Any:
    return np.where(b == 0, 0, a / np.where(b == 0, 1, b))


@implements(integrate.simpson)
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Any:
    y, steps = _samples(y, x, dx, axis)
    count = y.shape[-1]
    steps = steps if x is None else steps.astype(np.float64)
    is_point = ~np.any(steps, axis=-1)
    if count > 1 and unexpectedly(np.any(is_point)):  # ends that meet part on an even grid
        even = _by_parabolas(y, np.ones_like(steps)) * np.mean(steps, axis=-1)
        return np.where(is_point, even, _by_parabolas(y, steps))[()]
    return _by_parabolas(y, steps)


def _by_parabolas(y: Any, steps: Any) -> Any:
    count = y.shape[-1]
    end = (count - 1) // 2 * 2
    left, right = steps[..., 0:end:2], steps[..., 1:end:2]
    width = left + right
    parabolas = (
        y[..., 0:end:2] * (2.0 - _ratio(right, left))
        + y[..., 1:end:2] * width * _ratio(width, left * right)
        + y[..., 2 : end + 1 : 2] * (2.0 - _ratio(left, right))
    )
    total = np.sum(width / 6.0 * parabolas, axis=-1)
    if count == 2:
        total = total + 0.5 * steps[..., 0] * (y[..., 0] + y[..., 1])
    elif count % 2 == 0:  # the last step lies under the parabola through the last three points
        before, last = steps[..., -2], steps[..., -1]
        total = total + (
            y[..., -1] * _ratio(last * (2 * last + 3 * before), 6 * (before + last))
            + y[..., -2] * _ratio(last * (last + 3 * before), 6 * before)
            - y[..., -3] * _ratio(last**3, 6 * before * (before + last))
        )
    return total


@implements(integrate.fixed_quad)
def fixed_quad(func: Any, a: Any, b: Any, args: Any = (), n: int = 5) -> Any:
    if np.isinf(a) or np.isinf(b):
        raise ValueError("Gaussian quadrature is only available for finite limits.")
    nodes, weights = np.polynomial.legendre.leggauss(n)
    values = func((b - a) * (nodes + 1) / 2.0 + a, *args)
    return (b - a) / 2.0 * np.sum(weights * values, axis=-1), None
