"""Subclasses of arrays, matrices and structured arrays."""

import copy

import numpy as np
import scipy.interpolate
import scipy.sparse
from case import Case


def at(*values):
    return lambda r: (np.array(values, dtype=float),)


class Haloed(np.ndarray):
    def __new__(cls, data, halo):
        self = np.asarray(data).view(cls)
        self.halo = halo
        return self

    def __array_finalize__(self, parent):
        self.halo = getattr(parent, "halo", 0)

    def shifted(self, k):
        return np.asarray(self[self.halo + k : len(self) - self.halo + k])


WEIGHTS = Haloed([1.0, 2.0, 3.0, 4.0], 2)


def subclass_with_helpers(u):
    field = Haloed(u * u, 1)
    return np.sum((field.shifted(1) - field.shifted(-1)) ** 2)


def attributes_follow_results(u):
    field = Haloed(u.copy(), 3)
    field *= u
    field[0] += u[1]
    kept = [u * field, np.sin(field), field.T, np.roll(field, 1), WEIGHTS * field, field.copy()]
    kept += [np.concatenate([field, u]), np.asanyarray(field), np.array(field), copy.copy(field)]
    kept += [np.where(u > 0.5, field, 0), np.cumsum(field), np.zeros_like(field), -field[1:]]
    return sum(float(np.sum(part**2)) * getattr(part, "halo", 7) for part in kept)


def loss_is_an_instance(u):
    field = Haloed(u, 1)
    for _ in range(12):
        field = 0.5 * (field + np.cos(field))
    return field.mean() + np.max(field) + np.linalg.norm(field) + field @ field


class Clamped(np.ndarray):
    def __new__(cls, n):
        return super().__new__(cls, (n,), float)

    def __init__(self, n):
        self.fill(0.0)

    def __getitem__(self, key):
        return super().__getitem__(min(key, len(self) - 1) if isinstance(key, int) else key)

    def __setitem__(self, key, value):
        np.ndarray.__setitem__(self, key, 2 * value)

    def sum(self, *args, **kwargs):
        return 10 * self.view(np.ndarray).sum()


def overridden_methods(u):
    line = Clamped(4)
    line[:] = u * u
    return line[9] * np.sum(line)


class Doubling(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        plain = [np.asarray(x) for x in inputs]
        return (2 * getattr(ufunc, method)(*plain, **options)).view(Doubling)


def own_ufunc_protocol(u):
    return np.asarray(u * np.exp(u.view(Doubling)) + 1).sum()


BLUR = scipy.sparse.csc_matrix(np.eye(4) + 0.5 * np.eye(4, k=1))
BLUR_SUMS = BLUR.sum(1)


def divided_by_sparse_row_sums(x):
    return np.sum(np.asarray(BLUR * x[:, None] / BLUR_SUMS)[:, 0] ** 3)


def sparse_sums_taken_inside(x):
    energy = (np.asmatrix(x) * (BLUR * np.asmatrix(x).T))[0, 0]
    return (
        energy + np.sum(np.power(x[:, None] / BLUR.sum(1), 3)) + (BLUR.todense() * x[:, None]).sum()
    )


def matrix_algebra(x):
    m = np.matrix([[x[0], x[1]], [x[2], 2.0]])
    v = np.asmatrix(x[:2]).T
    m[0, 1] += x[3]
    m[:, 0] = v + m[:, 1] * 3
    gain = (m.T * m + np.eye(2)).I * v
    parts = [v.T * gain, (m**2).sum(0), x[:2] * m, m[:, 0].T, m[1], np.multiply(m, m).A1]
    parts += [np.linalg.inv(m) * v, np.hstack([m, v]) * 2, np.bmat([[m, v]]).mean(1), m.trace()]
    return sum(np.sum(np.sin(part)) * len(part) for part in parts) + np.linalg.det(m)


RESERVOIR = np.dtype([("rate", "f8"), ("cap", "f8")])


def record_of_parameters(p):
    table = np.zeros(1, dtype=RESERVOIR)
    table["rate"] = p[0]
    table["cap"] = p[1]
    row = table[0]
    return row["cap"] * np.exp(-row["rate"])


def particles(p):
    bodies = np.zeros(12, [("at", float, (2,)), ("mass", "f8"), ("id", int)])
    bodies["id"] = np.arange(12)
    bodies["mass"] = p[0]
    for body in bodies:
        body["at"] += p * body["id"]
    bodies[1] = (p**2, p[1], 5)
    late = bodies[bodies["id"] > 4].copy()
    pairs = np.array([(p[0], 2.0), (3.0, p[1])], RESERVOIR).view(np.recarray)
    pairs.cap *= p
    named = np.rec.fromarrays([p, p * p], names="a, b")
    return np.sum(np.sin(late["at"]).T * late["mass"]) * pairs[1].cap + named.b @ pairs.rate


def constant_records_go_to_numpy(p):
    table = np.array([(3.0, 1.0), (1.0, 2.0)], RESERVOIR)
    return np.sort(table, order="rate")["cap"] @ p**2


def objects_share_their_arrays(p):
    values, hidden = 2 * p, p > 0.8
    spline = scipy.interpolate.BSpline(np.arange(6.0), values, 1)
    masked = np.ma.masked_array(values, hidden)
    values[1], hidden[0] = p[0] * p[3], True
    return spline(2.4) + masked.sum()


FOUR = at(0.2, 0.4, 0.6, 0.9)
CASES = [
    Case(subclass_with_helpers, FOUR),
    Case(attributes_follow_results, FOUR),
    Case(loss_is_an_instance, FOUR),
    Case(overridden_methods, FOUR),
    Case(own_ufunc_protocol, FOUR),
    Case(divided_by_sparse_row_sums, FOUR),
    Case(sparse_sums_taken_inside, FOUR),
    Case(matrix_algebra, FOUR),
    Case(objects_share_their_arrays, FOUR),
    Case(record_of_parameters, at(0.3, 2.0)),
    Case(particles, at(0.3, 2.0)),
    Case(constant_records_go_to_numpy, at(0.3, 2.0)),
]
