"""Masked arrays, and walks over entries."""

import numpy as np
from sampling import Sample, normal

DOUBLE = ("f8",)
OBSERVED = np.ma.array([[1.0, 2.0, np.nan], [0.0, 5.0, 6.0]], mask=[[0, 0, 1], [0, 1, 0]])


def shown(masked):
    return masked.filled(-7.0), masked.data


def arithmetic(a):
    m = np.ma.masked_less(a, -0.5)
    results = [m + OBSERVED, a * m, 2 - m, m / OBSERVED, a[0] / m, m**2, -m.T, np.exp(m)[1]]
    return [shown(result) for result in [*results, np.log(m), np.sqrt(m).ravel()]]


def reductions(a):
    m = np.ma.masked_invalid(a * OBSERVED)
    along = [m.sum(0), np.mean(m, axis=1), m.var(0, ddof=1), m.std(1), m.prod(1)]
    return m.sum(), m.mean(), np.std(m), m.max(), m.count(), [part.filled(0) for part in along]


def makers(a):
    made = [np.ma.array(a, mask=a > 0.5), np.ma.masked_array(a), np.ma.masked_where(a < 0, a)]
    made += [np.ma.masked_greater(a, 0), np.ma.masked_greater_equal(a, 0)]
    return [m.compressed() for m in [*made, np.ma.masked_less_equal(a, 0)]]


def left_to_numpy(a):
    m = np.ma.masked_less(np.arange(3.0), 1)
    m[0] = 5.0
    return a * m.filled(4.0)


def walks(a):
    out, weighted = np.empty(a.shape, a.dtype), 0.0
    for x, y, z in np.nditer(
        [a, a[0], out], op_flags=[["readonly"]] * 2 + [["writeonly"]], order="C"
    ):
        z[...] = x * y
    walk = np.nditer(out, flags=["multi_index"])
    while not walk.finished:
        weighted += float(walk[0]) * walk.multi_index[1]
        walk.iternext()
    return out, weighted


def chosen_number(a):
    result = np.where(a[0] > 0, a[1], a[2])
    result[...] *= 2
    return result, np.isscalar(result)


SAMPLES = [
    Sample(arithmetic, normal(2, 3), dtypes=DOUBLE),
    Sample(reductions, normal(2, 3), dtypes=DOUBLE),
    Sample(makers, normal(5)),
    Sample(left_to_numpy, normal(3), dtypes=DOUBLE),
    Sample(walks, normal(2, 3)),
    Sample(chosen_number, normal(3)),
    Sample(lambda a: np.vectorize(lambda v: (v * v, max(v, 0.0)))(a), normal(5), dtypes=DOUBLE),
    Sample(lambda a: np.vectorize(np.dot, signature="(n),(n)->()")(a, a[0]), normal(2, 3)),
    Sample(lambda a: a.__array_namespace__().ones(3, device=a.device) * a.__array__(), normal(3)),
    Sample(lambda a: np.polynomial.polynomial.polyfromroots(a), normal(3), dtypes=DOUBLE),
    Sample(lambda a: np.polynomial.Polynomial(a, (0, 3)).convert().coef, normal(3), dtypes=DOUBLE),
]
