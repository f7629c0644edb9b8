"""Sampled data, polynomials, and functions that take a function."""

import numpy as np
from sampling import RAISES, Sample, normal, positive

ALL, REAL = ("f8", "f4", "i8", "c16"), ("f8", "f4", "i8")
MODES = ("full", "same", "valid")
KNOTS = np.array([-0.6, -0.2, 0.0, 0.55])
power = np.polynomial.polynomial
FIXED = np.poly1d([2.0, 0.0, 1.0])


@np.vectorize
def ramp(x, slope=1.0):
    return slope * x if x > 0 else x * x


def polynomial_objects(c, x):
    p = np.poly1d(c)
    q = (2 * p * p - p.deriv() + 1) / 3
    return p(x), q.coeffs, (-p).integ()(x), (1 - p**2)[1], p.order, np.poly1d(c, True)(x), FIXED(x)


def family(cls):
    outside = cls([1.0, 2.0, 3.0], domain=[0, 2])

    def calls(c, x):
        return cls(c)(x), cls(c, [-2, 3]).deriv()(x), cls(c).integ().coef, outside(x)

    return Sample(calls, normal(3), normal(4), dtypes=("f8",), name=cls.__name__)


SAMPLES = [
    *(
        family(getattr(np.polynomial, name))
        for name in "Polynomial Chebyshev Legendre Laguerre Hermite HermiteE".split()
    ),
    Sample(
        lambda c, x: (
            power.polyval(x, c),
            power.polyvander(x, 2),
            power.polymul(c, x),
            power.polyval2d(x, x, np.outer(c, c)),
        ),
        normal(5),
        normal(3),
    ),
    Sample(lambda x, y: power.polyfit(x, y, 2), normal(6), normal(6), dtypes=("f8",)),
    Sample(
        lambda a: (
            np.diff(a),
            np.diff(a, 2, 0),
            np.diff(a, prepend=0, append=a),
            np.diff(a > 0),
            np.ediff1d(a, a[0, 0]),
        ),
        normal(3, 4),
        dtypes=REAL,
    ),
    Sample(
        lambda a, h: (
            np.gradient(a),
            np.gradient(a, h, 2.0, edge_order=2),
            np.gradient(a, h, axis=1),
        ),
        normal(3, 5),
        positive(),
        dtypes=REAL,
    ),
    Sample(
        lambda a, h: (
            np.gradient(a, h.cumsum(), axis=1),
            np.gradient(a[0], h.cumsum(), edge_order=2),
        ),
        normal(2, 5),
        positive(5),
    ),
    Sample(lambda a: np.gradient(a[:1]), normal(3), dtypes=RAISES),
    Sample(
        lambda a, x: (
            np.trapezoid(a),
            np.trapezoid(a, x, axis=0),
            np.trapezoid(a, a * a),
            np.trapezoid(x, dx=x[0]),
        ),
        normal(3, 4),
        normal(3),
        dtypes=ALL,
    ),
    Sample(lambda a: (np.unwrap(9 * a), np.unwrap(a, axis=0, period=0.7)), normal(3, 4)),
    Sample(
        lambda x, f, h: (
            np.interp(x, KNOTS + h / 99, f),
            np.interp(x[0, 0], KNOTS, f),
            np.interp(x, KNOTS, f, h, 2.0),
        ),
        normal(2, 4),
        normal(4),
        normal(),
    ),
    Sample(
        lambda f: (
            np.interp(KNOTS, KNOTS, f),
            np.interp([0, 1, 2], [1], f[:1]),
            np.interp([0.5, 1, np.nan], [0, 1, 1], f[:3]),
            np.interp(0.5, [0, 1], [np.inf, 1]),
        ),
        normal(4),
        dtypes=ALL,
    ),
    Sample(lambda x, f: np.interp(3 * x, KNOTS, f, period=1.5), normal(5), normal(4)),
    Sample(
        lambda a, v: [(np.convolve(a, v, mode), np.convolve(v[1:], a, mode)) for mode in MODES],
        normal(7),
        normal(4),
        dtypes=ALL,
    ),
    Sample(
        lambda a, v: [(np.correlate(a, v, mode), np.correlate(v, a, mode)) for mode in MODES],
        normal(7),
        normal(4),
        dtypes=ALL,
    ),
    Sample(lambda a: np.convolve(a, a[:0]), normal(3), dtypes=RAISES),
    Sample(
        lambda c, x: (
            np.polyval(c, x),
            np.polyval(c, 2),
            np.polyval([1, c[0]], x),
            np.vander(x),
            np.vander(x, 2, True),
        ),
        normal(5),
        normal(3),
        dtypes=ALL,
    ),
    Sample(
        lambda c, d: (
            np.polyder(c, 2),
            np.polyint(c),
            np.polyint(c, 2, d),
            np.polyadd(c, d),
            np.polysub(d, c),
            np.polymul(c, d),
            np.poly(c),
        ),
        normal(5),
        normal(2),
    ),
    Sample(
        lambda x, y, w: (np.polyfit(x, y, 2), np.polyfit(x, y[:, 0], 1, w=w)),
        normal(6),
        normal(6, 2),
        positive(6),
    ),
    Sample(polynomial_objects, normal(3), normal(4), dtypes=("f8",), name="poly1d"),
    Sample(
        lambda a: (
            np.apply_along_axis(np.dot, 1, a, a[0, :, 0]),
            np.apply_along_axis(lambda v: np.outer(v, v[:2]), 1, a),
        ),
        normal(2, 3, 4),
    ),
    Sample(lambda a: np.apply_over_axes(np.sum, a, [0, 2]), normal(2, 3, 4)),
    Sample(
        lambda c: (
            np.fromfunction(lambda i, j: c * i + j, (2, 3)),
            np.fromiter((c * k for k in range(20)), float, 4),
        ),
        normal(),
    ),
    Sample(
        lambda x: (
            np.piecewise(x, [x < -0.4, x > 0.4], [np.sin, 2.0, lambda t: t * t]),
            np.piecewise(x[0, 0], [x[0, 0] > 0], [np.exp, np.cos]),
        ),
        normal(2, 4),
    ),
    Sample(
        lambda x, c: (ramp(x), ramp(x, slope=c), np.vectorize(max, otypes=[float])(x, 0)),
        normal(2, 3),
        normal(3),
        dtypes=("f8",),
    ),
]
