"""Each kind of refusal in docs/language.md, met by a program that then follows the advice.

A program takes `advised`. Without it the program is refused at its own line. With it, it gives the
gradient that differences find.
"""

import functools
import warnings
import weakref
import zlib

import numpy as np
import pytest
import scipy.special
from numpy.polynomial import polynomial

import srcad

X = np.array([0.3, 0.9, 0.5, 1.4, 0.7, 1.1])
PROGRAMS = []


def advice(words):
    def register(program):
        PROGRAMS.append(pytest.param(program, words, id=program.__name__))
        return program

    return register


def wright(x):
    return scipy.special.wright_bessel(0.5, 1.0, x)


@srcad.defvjp(wright)
def wright_rule(g, out, x):
    return g * scipy.special.wright_bessel(0.5, 1.5, x)


@advice("srcad.defvjp")
def fractional_diffusion(x, advised):
    return np.sum(wright(x) if advised else scipy.special.wright_bessel(0.5, 1.0, x))


@advice("stop_gradient")
def tagged_by_checksum(x, advised):
    data = srcad.stop_gradient(x) if advised else x
    zlib.crc32(data)
    return np.sum(x**2)


@advice("Write the code out")
def formula_from_text(x, advised):
    return np.sum(x * np.sin(x) if advised else eval("x * np.sin(x)"))


@advice("isfinite")
def checked_logarithm(x, advised):
    if advised:
        y = np.log(x)
        assert np.isfinite(y).all()
        return np.sum(y)
    with np.errstate(invalid="raise"):
        return np.sum(np.log(x))


@advice("plain")
def edited_masked_array(x, advised):
    if advised:
        y = x.copy()
        y[0] = x[1]
        return np.sum(y[x <= 1] ** 2)
    y = np.ma.masked_greater(x.copy(), 1)
    y[0] = x[1]
    return np.sum(y**2)


PARTICLES = np.zeros(6, [("mass", float), ("charge", float)])


@advice("a dict")
def filled_records(x, advised):
    particles = {} if advised else PARTICLES
    particles["mass"] = x
    return np.sum(particles["mass"] ** 2)


GRID = np.arange(8.0)
INTERIOR = GRID[1:-1]


@advice("take the view inside")
def overlapping_inputs(x, advised):
    GRID[0] = 0.0
    interior = GRID[1:-1] if advised else INTERIOR
    return np.sum(x * interior)


@advice(".copy()")
def spread_out(x, advised):
    a = x.copy()
    a[::3] = a[:2].copy() if advised else a[:2]
    return np.sum(a**2)


@advice("through indices")
def written_through_a_window(x, advised):
    a = x.copy()
    if advised:
        a[1] = 0.0
    else:
        np.lib.stride_tricks.sliding_window_view(a, 2, writeable=True)[0, 1] = 0.0
    return np.sum(a**2)


@advice(".copy()")
def kept_real_part(x, advised):
    field = x * (1 + 2j)
    before = field.real.copy() if advised else field.real
    field[1:] *= 1 + 0j
    return np.sum(before**2)


@advice("complex")
def root_of_a_negative_float(x, advised):
    base = float(x[0]) - 1
    return abs((complex(base) if advised else base) ** 0.5)


@advice("array")
def totals_by_bin(x, advised):
    if advised:
        totals = np.zeros(3)
        for value in x:
            totals[int(2 * value + 0.5) - 1] += value
        return np.sum(totals**2)
    totals = {}
    for value in x:
        key = int(2 * value + 0.5)
        totals[key] = totals.get(key, 0.0) + value
    return sum(total**2 for total in totals.values())


@advice("one type")
def growing_tuple(x, advised):
    peaks = [] if advised else ()
    for level in np.tile(x, 1000):
        if level > 1:
            peaks += [level] if advised else (level,)
    return sum(peaks)


@advice("separate list")
def mixed_log(x, advised):
    entries, states = [], []
    for level in np.tile(x, 1000):
        if level > 1:
            entries.append(level)
            (states if advised else entries).append(level * x)
    return sum(np.sum(entry) for entry in entries) + sum(np.sum(state) for state in states)


@advice("`while`")
def work_list(x, advised):
    pieces, total, k = [x[3]], 0.0, 0
    if advised:
        while k < len(pieces):
            total += pieces[k] ** 2
            if pieces[k] > 0.2:
                pieces.append(pieces[k] / 2)
            k += 1
        return total
    for piece in pieces:
        total += piece**2
        if piece > 0.2:
            pieces.append(piece / 2)
    return total


def halvings(level):
    while True:
        level = level / 2
        yield level


class Halvings:
    def __init__(self, level):
        self.level = level

    def __next__(self):
        self.level = self.level / 2
        return self.level


@advice("class")
def resumed_generator(x, advised):
    levels, total = Halvings(x[3]) if advised else halvings(x[3]), 0.0
    while total < 1.3:
        total += next(levels)
    return total


class Tank:
    def __init__(self, level):
        self.level = level


@advice("in a variable")
def watched_tank(x, advised):
    tank = Tank(x[0])
    watch = weakref.ref(tank)
    if not advised:
        del tank
    return x[1] if watch() is None else x[1] + 0 * watch().level


@advice("each branch")
def drains_one_tank(x, advised):
    main, total = Tank(x[0]), 0.0
    for rain in np.tile(x, 400):
        tank = main if rain > 1 else Tank(rain)
        if not advised:
            tank.level *= 0.99
        elif rain > 1:
            main.level *= 0.99
        total += main.level
    return total


SETTINGS = {"valve": 1.0}


@functools.cache
def outflow(level):
    return SETTINGS["valve"] * level


outflow(X[0])
SETTINGS["valve"] = 2.0


@advice("cache_clear")
def cached_outflow(x, advised):
    if advised:
        outflow.cache_clear()
    return outflow(x[0])


@advice("Define it in a file")
def made_by_exec(x, advised):
    return np.sum(x**3 if advised else CUBE(x))


CUBE = eval("lambda x: x**3")


@advice("write the formula out")
def integral_of_nothing(x, advised):
    slopes = x[2:3, None] - 0.5
    return np.sum(slopes if advised else polynomial.polyint(slopes))


CALIBRATION = {"gains": np.ones(6)}
recalibrate = eval("lambda: CALIBRATION.update(gains=CALIBRATION['gains'] * 1)")
calibrated = eval("lambda gains: gains * 1")


@advice("return")
def recalibrated(x, advised):
    if advised:
        return calibrated(CALIBRATION["gains"]) @ x
    recalibrate()
    return CALIBRATION["gains"] @ x


@advice("Return a sum")
def residuals(x, advised):
    return np.sum(x**2) if advised else x**2


def differences(program):
    steps = 1e-6 * np.eye(len(X))
    with warnings.catch_warnings(action="ignore"):
        return [np.sum(program(X + h, True) - program(X - h, True)) / 2e-6 for h in steps]


@pytest.mark.parametrize(("program", "words"), PROGRAMS)
def test_the_advice_works(program, words):
    gradient = srcad.grad(program, backend="numpy")
    with pytest.raises(srcad.UnsupportedError) as refusal:
        gradient(X, False)
    assert __file__ in str(refusal.value)
    assert words in refusal.value.reason + refusal.value.way_out
    np.testing.assert_allclose(gradient(X, True), differences(program), rtol=1e-6, atol=1e-8)


def test_an_integer_that_outgrows_native_code_may_be_reduced_sooner():
    def jittered(x, advised):
        seed = 1
        for _ in range(4 * len(x)):
            seed = seed * 48271 % 1009 if advised else seed * 48271
        return x[0] * (seed % 1009)

    gradient = srcad.grad(jittered, backend="c")
    with pytest.raises(srcad.UnsupportedError, match="Reduce it with `%` sooner"):
        gradient(X, False)
    assert gradient(X, True)[0] == jittered(np.ones(6), False)
