"""Numba's functions are differentiated through their Python source."""

import numba
import numpy as np
from case import Case

RAIN = np.array([1.0, 0.0, 3.0, 0.5, 0.0])


@numba.njit
def bucket(rain, leak, size):
    level, out = 0.0, np.zeros(len(rain))
    for t in range(len(rain)):
        level += rain[t]
        out[t] = leak * level**2 / (size + level)
        level -= out[t]
    return out


def njit_kernel(p):
    return np.sum(bucket(RAIN, p[0], p[1]) ** 2)


@numba.njit("f8(f8, i8)")
def term(x, k):
    return np.sin(k * x)


@numba.njit
def harmonics(x):
    total = 0.0
    for k in numba.prange(len(x)):
        total += term(x[k], k + 1)
    return total


@numba.vectorize(["f8(f8, f8)"])
def soft(x, width):
    return x * x / width if abs(x) < width else abs(x)


def vectorized(p):
    return np.sum(soft(RAIN[:, None] - p, p[1]))


@numba.guvectorize(["f8[:], f8, f8[:], f8[:]"], "(n),()->(n),()")
def smoothed(x, rate, out, last):
    level = 0.0
    for k in range(len(x)):
        level += rate * (x[k] - level)
        out[k] = level
    last[0] = level


def generalised(p):
    out, last = smoothed(RAIN * p[0], p)
    return np.sum(out**2) + last @ p


@numba.njit
def brightness(gain, pixels):
    return gain * (pixels[0] + pixels[1])


def dim_pixels(p):
    return brightness(p[0], np.array([20, 10], np.uint8))


def bright_pixels(p):
    return brightness(p[0], np.array([200, 100], np.uint8))


def at(r):
    return (np.array([0.4, 2.0]),)


CASES = [Case(f, at) for f in (njit_kernel, harmonics, vectorized, generalised)]
CASES += [Case(f, at) for f in (dim_pixels, bright_pixels)]
