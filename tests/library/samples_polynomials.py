"""Polynomials, and histograms in several dimensions."""

import numpy as np
from numpy import polynomial
from numpy.polynomial import legendre
from sampling import Sample, normal, positive

DOUBLE = ("f8",)
FAMILIES = [
    (polynomial.polynomial, "poly"),
    (polynomial.chebyshev, "cheb"),
    (polynomial.legendre, "leg"),
    (polynomial.laguerre, "lag"),
    (polynomial.hermite, "herm"),
    (polynomial.hermite_e, "herme"),
]


def raising_the_degree(module, prefix):
    integral, times_x = getattr(module, f"{prefix}int"), getattr(module, f"{prefix}mulx")
    return Sample(lambda c: (integral(c), times_x(c)), normal(3), dtypes=DOUBLE, name=prefix)


def combining(module, prefix):
    names = "add", "sub", "mul", "pow", "der", "val"
    add, subtract, multiply, power, derivative, value = (getattr(module, prefix + n) for n in names)
    return Sample(
        lambda a, b: value(0.3, derivative(subtract(add(power(a, 2), b), multiply(a, b)))),
        normal(2),
        normal(2),
        dtypes=DOUBLE,
        name=f"{prefix} arithmetic",
    )


def straight(module, prefix):
    line = getattr(module, f"{prefix}line")
    return Sample(lambda a, b: line(a, b), normal(), normal(), dtypes=DOUBLE, name=f"{prefix}line")


def through_powers(module, prefix):
    to_powers, back = getattr(module, f"{prefix}2poly"), getattr(module, f"poly2{prefix}")
    return Sample(lambda c: back(2 * to_powers(c)), normal(3), dtypes=DOUBLE, name=f"{prefix}2poly")


def arithmetic(a, b):
    p, q = polynomial.Polynomial(a), polynomial.Polynomial(b)
    return (1 - p * q + 2.0 * -p / 3).coef, len(q), (q**2)(0.3)


def broadcast(a, b):
    both = np.broadcast(a, b)
    return both.shape, both.size, [x * y for x, y in both]


SAMPLES = [
    *(raising_the_degree(*family) for family in FAMILIES),
    *(combining(*family) for family in FAMILIES),
    *(straight(*family) for family in FAMILIES),
    *(through_powers(*family) for family in FAMILIES[1:]),
    Sample(lambda x: legendre.legval(x, legendre.legder([1, 2, 3])), normal(3), dtypes=DOUBLE),
    Sample(arithmetic, normal(3), normal(2), dtypes=DOUBLE),
    Sample(lambda c: polynomial.polyutils.trimseq(c), normal(3)),
    Sample(lambda c: polynomial.polyutils.trimcoef(c), normal(3)),
    Sample(lambda c: np.roots(np.array([1.0, -6.0, 11.0, -6.0]) + 0.01 * c), normal(4)),
    Sample(lambda a: np.poly(a), normal(3, 3), dtypes=DOUBLE),
    Sample(lambda c: np.abs(np.roots([1.0, c, 2.0])), positive(), dtypes=DOUBLE),
    Sample(lambda u, v: np.polydiv(u, v), normal(5), normal(3)),
    Sample(lambda x, y: np.polyfit(x, y, 1, cov=True), normal(6), normal(6), dtypes=DOUBLE),
    Sample(
        lambda x, w: (
            np.histogram2d(x[0], x[1], (2, 3), ((-1, 1), (-0.5, 1)), weights=w),
            np.histogramdd(x.T, 2, density=True, weights=w),
        ),
        normal(2, 9),
        positive(9),
        dtypes=DOUBLE,
    ),
    Sample(lambda a: (np.r_["0,2", a, a], np.r_["1,2,0", a, a], np.r_["-1", a, 1]), normal(3)),
    Sample(lambda a: (np.iscomplex(a), np.isreal(a)), normal(3), dtypes=("f8", "c16")),
    Sample(broadcast, normal(2, 1), normal(3)),
    Sample(lambda x: np.interp(x, np.arange(-9, 9) / 8, np.arange(18) ** 2), normal(7)),
]
