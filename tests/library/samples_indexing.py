"""Reading and writing arrays by index, and which results are views."""

import numpy as np
from sampling import NUMPY, RAISES, Sample, normal

ALL, REAL = ("f8", "f4", "i8", "c16"), ("f8", "f4", "i8")


def after(write, a, *args, **options):
    write(a, *args, **options)
    return a


def written_through(make, a):
    """Shows whether `make` gives a view or a copy."""
    result = make(a)
    result *= 2
    return a, result


def flat_writes(a, v):
    a.flat[::4] *= 2
    a.flat[[1, -1, 2]] = v
    a.flat[3] = v[0]
    z = np.zeros((3, 3), complex)
    z.flat = v
    z.imag, z.real = z.real.copy(), a
    return z, a.flat[5], a.flat[1:3], np.sum(a.flat), np.sum([x * x for x in a.flat])


def viewing(name, make):
    return Sample(lambda a: written_through(make, a), normal(2, 3), dtypes=("f8",), name=name)


SAMPLES = [
    Sample(
        lambda a: (
            np.where(a > 0, a, 0),
            np.where(a[0] > 0, 1, a),
            np.where(a[0, 0] > 0, a[0, 1], 2.0),
        ),
        normal(2, 3),
        dtypes=REAL,
    ),
    Sample(
        lambda a: (
            np.where(a > 0),
            np.nonzero(a[0]),
            (a < 0).nonzero(),
            np.flatnonzero(a > 0),
            np.argwhere(a > 0),
        ),
        normal(2, 3, 2),
    ),
    Sample(
        lambda a: (
            np.take(a, [[0, -1]]),
            a.take(1, 1),
            np.take(a, [5, -7], 1, mode="wrap"),
            a.take([9, -1], mode="clip"),
            a.take([]),
        ),
        normal(2, 3),
    ),
    Sample(lambda a: a.take([3]), normal(3), dtypes=RAISES),
    Sample(
        lambda a, i: (np.take_along_axis(a, i, 1), np.take_along_axis(a, i[0], None)),
        normal(2, 3),
        np.array([[2, 2], [0, -1]]),
    ),
    Sample(
        lambda a: (
            np.compress([0, 1], a, 0),
            a.compress([1, 0, 1]),
            np.extract(a > 0, a),
            np.trim_zeros(np.pad(a[0], 2)),
        ),
        normal(2, 3),
    ),
    Sample(
        lambda a: (
            np.select([a > 0.5, a > 0], [a, 2], -a),
            np.choose([0, 1, 0], [a, 3]),
            np.array([5, 0, 1]).choose(a, mode="clip"),
        ),
        normal(2, 3),
        dtypes=REAL,
    ),
    Sample(
        lambda a: (
            np.delete(a, 1),
            np.delete(a, [0, -1], 1),
            np.delete(a, np.s_[::2], 1),
            np.delete(a[0], a[0] > 0),
        ),
        normal(2, 3),
    ),
    Sample(
        lambda a: (
            np.insert(a, 1, 5),
            np.insert(a, 1, a[:, 0], 1),
            np.insert(a, [2, 0, 2], a[0, 0], 1),
            np.insert(a[0], -1, a[1]),
        ),
        normal(2, 3),
        dtypes=REAL,
    ),
    Sample(
        lambda a: (
            a[np.ix_([0, 1], a[0] > 0)],
            np.unravel_index(a.argmax(), a.shape),
            np.unravel_index([5, 7], (3, 4)),
        ),
        normal(5, 5),
    ),
    Sample(
        lambda a: (
            a[np.diag_indices(2)],
            a[np.diag_indices_from(a)],
            a[np.tril_indices(3)],
            a[np.triu_indices(len(a), 1)],
            np.tril_indices_from(a, -1),
            np.triu_indices_from(a),
        ),
        normal(5, 5),
    ),
    Sample(
        lambda a: (
            np.sum([a[k] * k[1] for k in np.ndindex(a.shape)]),
            np.sum([k[0] * x for k, x in np.ndenumerate(a)]),
            np.ravel_multi_index(([0, 1], 2), (2, 3)),
        ),
        normal(2, 5),
    ),
    Sample(
        lambda a: (np.ma.masked_less(a, 0).sum(), np.mean(np.ma.masked_less(a, 0))),
        normal(5),
    ),
    Sample(lambda a, c: (a.fill(c), a), normal(3), normal()),
    Sample(lambda a, v: after(np.copyto, a, v, where=v > 0), normal(2, 3), normal(3)),
    Sample(lambda a: np.copyto(a.astype(int), 0.5), normal(3), dtypes=RAISES),
    Sample(
        lambda a, v: (after(np.put, a, [0, 4, -1], v), a.put(7, v[1], mode="wrap")),
        normal(2, 3),
        normal(2),
    ),
    Sample(
        lambda a, b, v: (after(np.place, a, a > 0, v), after(np.putmask, b, b > 0, v)),
        normal(2, 3),
        normal(5),
        normal(2),
    ),
    Sample(
        lambda a, v: after(np.put_along_axis, a, np.array([[2], [0]]), v, 1),
        normal(2, 3),
        normal(2, 1),
    ),
    Sample(
        lambda a, b, v: (
            after(np.fill_diagonal, a, v),
            after(np.fill_diagonal, b, v[0], wrap=True),
        ),
        normal(3, 4),
        normal(5, 2),
        normal(2),
    ),
    Sample(flat_writes, normal(3, 3), normal(2), name="flat"),
    viewing("squeeze is a view", lambda a: np.squeeze(a[:1])),
    viewing("split gives views", lambda a: np.split(a, 2)[1]),
    viewing("flip is a view", np.flip),
    viewing("einsum can be a view", lambda a: np.einsum("ij->ji", a)),
    viewing("ascontiguousarray copies gaps", lambda a: np.ascontiguousarray(a.copy()[:, 0])),
    viewing("take copies", lambda a: a.take(0, 0)),
    viewing("concatenate copies", lambda a: np.concatenate([a])),
    viewing("roll copies", lambda a: np.roll(a, 0)),
    viewing("tile copies", lambda a: np.tile(a, 1)),
    viewing("sum copies", lambda a: a.sum(())),
    viewing("meshgrid copies", lambda a: np.meshgrid(a[0])[0]),
]
if NUMPY >= "2.1.0":
    SAMPLES.append(viewing("clip copies", lambda a: np.clip(a, None, None)))
