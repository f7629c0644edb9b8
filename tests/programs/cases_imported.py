"""Pure-Python numerical routines of installed packages, followed through their own source."""

import colorsys
import statistics

import numpy as np
from _inputs import normal, positive, unit
from case import Case
from numpy.polynomial import chebyshev, hermite, laguerre, legendre, polynomial
from scipy import constants, integrate, linalg, optimize, signal, spatial, stats


def rosenbrock(x):
    return optimize.rosen(x)


def rosenbrock_slopes(x):
    return np.sum(np.sin(optimize.rosen_der(x))) + np.sum(np.cos(optimize.rosen_hess_prod(x, x)))


def series_values(c, x):
    values = chebyshev.chebval(x, c) + legendre.legval(x, c) + hermite.hermval(x, c)
    return np.sum(values * laguerre.lagval(x, c))


def series_calculus(c, x):
    return polynomial.polyval(x, polynomial.polyder(c)) @ chebyshev.chebval(x, chebyshev.chebint(c))


def series_basis(x):
    return np.sum(np.sin(legendre.legvander(x, 3)))


def colour_spaces(rgb):
    hue, light, saturation = colorsys.rgb_to_hls(*rgb)
    return sum(colorsys.hsv_to_rgb(hue, saturation, light)) * colorsys.rgb_to_yiq(*rgb)[1]


def plain_statistics(x, y):
    return statistics.correlation(x, y) * statistics.covariance(x, y)


def temperatures(x):
    kelvin = constants.convert_temperature(x, "Celsius", "Kelvin")
    return np.sum(np.log(kelvin)) + np.sum(constants.lambda2nu(x)) / constants.c


def romberg(y):
    return integrate.romb(y**2, dx=0.25)


def structured(a):
    return np.sum(np.sin(linalg.companion(a))) + np.sum(np.cos(linalg.fiedler(a)))


def polar_factor(a):
    rotation, stretch = linalg.polar(a)
    return rotation[0, 1] + stretch[1, 0]


def procrustes(a, b):
    rotation, scale = linalg.orthogonal_procrustes(a, b)
    return rotation[0, 1] * scale


def divergence(p, q):
    return spatial.distance.jensenshannon(p, q)


def waveforms(t):
    return np.sum(signal.chirp(t, 1.0, 2.0, 3.0) + signal.gausspulse(t, fc=0.3))


def newton_root(p):
    return optimize.newton(lambda x: x**3 - p[0] * x - p[1], 2.0, lambda x: 3 * x**2 - p[0])


def pearson(x, y):
    return stats.pearsonr(x, y)[0]


CASES = [
    Case(rosenbrock, normal(5)),
    Case(rosenbrock_slopes, lambda r: (0.1 * r.normal(size=5),), step=1e-5),
    Case(series_values, normal(5, 3), argnums=(0, 1)),
    Case(series_calculus, normal(4, 3), argnums=(0, 1)),
    Case(series_basis, normal(5)),
    Case(colour_spaces, unit(3)),
    Case(plain_statistics, positive(5, 5), argnums=(0, 1)),
    Case(temperatures, positive(3)),
    Case(romberg, normal(9)),
    Case(structured, positive(4)),
    Case(polar_factor, normal((3, 3))),
    Case(procrustes, normal((4, 2), (4, 2)), argnums=(0, 1)),
    Case(divergence, positive(4, 4), argnums=(0, 1)),
    Case(waveforms, unit(4)),
    Case(newton_root, positive(2)),
    Case(pearson, normal(5, 5), argnums=(0, 1), verdict="right-or-refuse"),
]
