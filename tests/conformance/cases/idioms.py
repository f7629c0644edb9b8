"""Idioms of published NumPy libraries. One of them is enough to block a whole package."""

import functools
import inspect
import math
import sys
import types

import numpy as np
import scipy.sparse
from case import Case
from scipy import interpolate

import srcad


def at(*values):
    return lambda r: (np.array(values, dtype=float),)


# `sys.float_info` is read inside the function.
def floor_from_float_info(p):
    return np.sum(np.log(np.maximum(p, sys.float_info.min)))


# Warnings are switched off and on again by hand.
def seterr_saved_and_restored(x):
    before = np.seterr(divide="ignore")
    y = 1.0 / x
    np.seterr(**before)
    return np.sum(y)


# Parameters live in a structured array.
RESERVOIR = np.dtype([("rate", "f8"), ("cap", "f8")])


def record_of_parameters(p):
    table = np.zeros(1, dtype=RESERVOIR)
    table["rate"] = p[0]
    table["cap"] = p[1]
    row = table[0]
    return row["cap"] * np.exp(-row["rate"])


# A row sum of a sparse matrix is an np.matrix.
BLUR = scipy.sparse.csc_matrix(np.eye(4) + 0.5 * np.eye(4, k=1))
BLUR_SUMS = BLUR.sum(1)


def divided_by_sparse_row_sums(x):
    return np.sum(np.asarray(BLUR * x[:, None] / BLUR_SUMS)[:, 0] ** 3)


# An ndarray subclass that only adds attributes and helpers.
class Haloed(np.ndarray):
    def __new__(cls, data, halo):
        self = np.asarray(data).view(cls)
        self.halo = halo
        return self

    def __array_finalize__(self, parent):
        self.halo = getattr(parent, "halo", 0)

    def shifted(self, k):
        return np.asarray(self[self.halo + k : len(self) - self.halo + k])


def subclass_with_helpers(u):
    field = Haloed(u * u, 1)
    return np.sum((field.shifted(1) - field.shifted(-1)) ** 2)


# A wrapper forwards to unbound ndarray methods.
class Box:
    def __init__(self):
        self.data = np.zeros(3)

    def __setitem__(self, key, value):
        np.ndarray.__setitem__(self.data, key, value)


def unbound_ndarray_method(x):
    box = Box()
    box[:] = x * x
    return np.prod(box.data)


# A method answers None when out of range; the data never goes there.
def height(x, top):
    if x > top:
        return None
    return x * (top - x)


def none_when_out_of_range(p):
    bearings = []
    for x in list(np.arange(0.0, p[0], 0.4)):
        bearings.append(math.atan2(height(x, p[0]), p[1]))
    return np.sum(np.array(bearings))


# A one-time warning is remembered by looking in globals(); the data never goes there.
def warns_once_through_globals(depth):
    total = 0.0
    for d in depth:
        if d > 50.0 and "_said" not in globals():
            print("very thick layer")
        total += np.exp(-d)
    return total


# Label the result if it is a Series, and let an array refuse the label.
def try_to_label_the_result(tilt):
    reflected = 0.1 * (1.0 - np.cos(tilt))
    try:
        reflected.name = "reflected"
    except AttributeError:
        pass
    return np.sum(reflected)


# A decorator checks arguments by binding them to the signature.
def checked(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.arguments["power"] < 1:
            raise ValueError("power")
        return function(*args, **kwargs)

    return wrapper


@checked
def misfit(x, power=2):
    return np.mean((x - 1.0) ** power)


def arguments_bound_by_inspect(x):
    return misfit(x)


# Is the input sparse?
def asks_issparse(x):
    if scipy.sparse.issparse(x):
        x = x.toarray()
    return np.sum(x**3)


# A method is handed out by a descriptor.
class when_ready:
    def __init__(self, function):
        self.function = function

    def __get__(self, instance, owner=None):
        return types.MethodType(self.function, instance)


class Surrogate:
    weights = np.array([0.5, -1.5])

    @when_ready
    def predict(self, x):
        return np.tanh(x @ self.weights)


SURROGATE = Surrogate()


def method_from_a_descriptor(x):
    return SURROGATE.predict(x)


# An object is copied by reading its constructor's parameter names.
class Bump:
    def __init__(self, width=1.0, height=2.0):
        self.width, self.height = width, height

    def settings(self):
        names = [p.name for p in inspect.signature(type(self).__init__).parameters.values()]
        return {name: getattr(self, name) for name in names if name != "self"}


BUMP = Bump()


def cloned_from_its_signature(p):
    bump = type(BUMP)(**BUMP.settings())
    bump.width = p[0]
    now = bump.settings()
    return now["height"] * np.exp(-((p[1] / now["width"]) ** 2))


# Settings are a dict whose keys are also attributes.
class Settings(dict):
    def __getattr__(self, key):
        if key not in self:
            raise AttributeError(key)
        return self[key]

    def __setattr__(self, key, value):
        self[key] = value


SETTINGS = Settings(depth=1.0, reach=1.0)


def dict_with_attributes(p, settings):
    settings.depth, settings.reach = p[0], p[1]
    return settings.depth * (settings.reach / 1.3) ** 6


# A model keeps scratch state and also calls a compiled helper on other data.
class Spread:
    def __init__(self):
        self.coefficients = np.zeros(2)
        self.table = interpolate.RBFInterpolator(np.arange(4.0)[:, None], np.arange(4.0) ** 2)

    def score(self, p):
        self.coefficients[:] = p
        known = self.table(np.array([[0.5], [1.5]]))
        return np.sum((self.coefficients - known) ** 2)


SPREAD = Spread()


def scratch_state_and_compiled_helper(p):
    return SPREAD.score(p)


# One matrix repeated for each step, then zipped.
READINGS = np.sin(np.arange(1500.0))


def zip_with_repeated_list(p):
    n = len(READINGS)
    x, cov = np.zeros(2), np.eye(2)
    total = 0.0
    moves, noises, drives = (
        [np.array([[1.0, 0.1], [0.0, 0.9]])] * n,
        [p[0] * np.eye(2)] * n,
        [None] * n,
    )
    for z, move, noise, drive in zip(READINGS, moves, noises, drives):
        x = move @ x if drive is None else move @ x + drive
        cov = move @ cov @ move.T + noise
        gain = cov[:, 0] / (cov[0, 0] + p[1])
        total += (z - x[0]) ** 2
        x = x + gain * (z - x[0])
        cov = cov - np.outer(gain, cov[0])
    return total


# Ports of older code allocate with the constructor, and reshape by assignment.
def constructor_and_assigned_shape(x):
    table = np.ndarray((4,), dtype=x.dtype)
    table[:] = x * x
    table.shape = (2, 2)
    return np.sum(table[0] * table[1])


def writes_through_real_and_imag(x):
    z = np.zeros(2, complex)
    z.real[:], z.imag[:] = x[:2], x[2:]
    return np.abs(np.prod(z))


def writes_through_a_diagonal(x):
    m = np.outer(x, x)
    np.einsum("ii->i", m)[:] += np.sin(x)
    return np.sum(m**2)


def series_with_running_factorial(x):
    total, factorial = 0.0, 1
    for k in range(1, 25):
        factorial *= k
        total += np.sum(x**k) / factorial
    return total


def rule_given_inside_the_function(x):
    def cube(y):
        return y**3

    @srcad.defvjp(cube)
    def _(d_out, out, y):
        return (3 * d_out * y**2,)

    return np.sum(cube(x))


# One helper serves both levels of a nested optimisation.
def descend(f, x):
    for _ in range(5):
        x = x - 0.25 * srcad.grad(f)(x)
    return x


def helper_entered_again_under_grad(p):
    return descend(lambda a: (descend(lambda b: (b - a) ** 2, p[0]) - p[1]) ** 2, p[0])


CASES = [
    Case(floor_from_float_info, at(0.2, 0.7)),
    Case(seterr_saved_and_restored, at(0.5, 2.0)),
    Case(record_of_parameters, at(0.3, 2.0)),
    Case(divided_by_sparse_row_sums, at(0.2, 0.4, 0.6, 0.9)),
    Case(subclass_with_helpers, at(0.2, 0.4, 0.6, 0.9)),
    Case(unbound_ndarray_method, at(0.5, 1.5, 2.0)),
    Case(none_when_out_of_range, at(1.5, 0.7)),
    Case(warns_once_through_globals, at(0.5, 1.5)),
    Case(try_to_label_the_result, at(0.4, 0.9)),
    Case(arguments_bound_by_inspect, at(0.4, 2.0)),
    Case(asks_issparse, at(0.4, 2.0)),
    Case(method_from_a_descriptor, at(0.4, 0.3)),
    Case(cloned_from_its_signature, at(1.4, 0.8)),
    Case(dict_with_attributes, lambda r: (np.array([0.5, 2.0]), Settings(SETTINGS))),
    Case(scratch_state_and_compiled_helper, at(0.5, 2.0)),
    Case(zip_with_repeated_list, at(0.5, 2.0)),
    Case(constructor_and_assigned_shape, at(0.5, 1.5, 2.0, -1.0)),
    Case(writes_through_real_and_imag, at(0.5, 1.5, 2.0, -1.0)),
    Case(writes_through_a_diagonal, at(0.5, 1.5, 2.0)),
    Case(series_with_running_factorial, at(0.3, 0.4)),
    Case(rule_given_inside_the_function, at(0.3, 0.4)),
    Case(helper_entered_again_under_grad, at(1.0, 2.0)),
]
