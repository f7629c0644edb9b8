"""Reductions, statistics, sorting and products."""

import numpy as np
from sampling import NUMPY, RAISES, Sample, normal, positive

ALL, REAL = ("f8", "f4", "i8", "c16"), ("f8", "f4", "i8")
MASK = np.array([True, False, True, True])
METHODS = "lower higher nearest midpoint inverted_cdf hazen weibull median_unbiased".split()


def gapped(a):
    return np.where([[1, 0, 0, 0], [0, 0, 0, 0], [0, 1, 1, 0]], np.nan, a)


def over_axes(name, dtypes=REAL, prepare=np.asarray, axes=(0, -1, (1, 0))):
    function, is_method = getattr(np, name), hasattr(np.empty(0), name)

    def calls(a):
        a = prepare(a)
        results = [function(a), function(a[1, 1]), function(a, keepdims=True)]
        results += [function(a, axis=axis) for axis in axes]
        return results, getattr(a, name)(1, keepdims=True) if is_method else None

    return Sample(calls, normal(3, 4), dtypes=dtypes, name=name)


def in_place(name, a, *args):
    getattr(a, name)(*args)
    return a


def contraction(subscripts, *shapes, dtypes=("f8", "f4")):
    inputs = [normal(*shape) for shape in shapes]
    return Sample(lambda *x: np.einsum(subscripts, *x), *inputs, dtypes=dtypes, name=subscripts)


SAMPLES = [
    *(
        over_axes(name, (*ALL, "u1", "?"))
        for name in "sum prod mean var std any all count_nonzero average".split()
    ),
    *(over_axes(name) for name in "max min amax amin ptp median".split()),
    *(over_axes(name, axes=(0, -1)) for name in ("argmax", "argmin")),
    *(
        over_axes(f"nan{name}", prepare=gapped)
        for name in "sum prod mean var std max min median".split()
    ),
    *(over_axes(name, prepare=gapped, axes=(0, -1)) for name in ("nanargmax", "nanargmin")),
    Sample(
        lambda a, c: (a.sum(1, initial=c, where=MASK), np.prod(a, initial=c, where=MASK)),
        normal(3, 4),
        normal(),
    ),
    Sample(
        lambda a, c: (a.max(1, initial=c, where=MASK), a[:0].min(0, initial=c)),
        normal(3, 4),
        normal(),
    ),
    Sample(
        lambda a: (a.mean(1, where=MASK), a.std(where=MASK, ddof=1), np.var(a, 0, correction=1)),
        normal(3, 4),
    ),
    Sample(
        lambda a: (a.sum(dtype=np.float64), a.mean(0, np.float64), a.sum(0, out=a[0] * 0)),
        normal(3, 4),
        dtypes=REAL,
    ),
    Sample(
        lambda a: (np.sum([a, a], 0), np.mean([a[0], 2.0]), np.max((a[0], a[1])), np.sum(2)),
        normal(3),
    ),
    Sample(
        lambda a: (a[:0].sum(), a[:0].prod(0), a[:0].mean(), a[:0].all(), np.median(a[:0])),
        normal(3),
    ),
    Sample(
        lambda a: (
            np.median(gapped(a), 1),
            np.nanmax(gapped(a)[:, :1], 1),
            np.quantile(gapped(a), 0.3, 1),
        ),
        normal(3, 4),
    ),
    Sample(lambda a: a[:0].max(), normal(3), dtypes=RAISES),
    Sample(lambda a: a.sum(2), normal(3), dtypes=RAISES),
    Sample(
        lambda a: (np.cumsum(a), a.cumsum(1), np.cumprod(a, 0), a.cumprod()),
        normal(3, 2),
        dtypes=(*ALL, "u1", "?"),
    ),
    Sample(lambda a: (np.nancumsum(gapped(a)), np.nancumprod(gapped(a), 1)), normal(3, 4)),
    Sample(
        lambda a, w: (
            np.average(a, 1, w, True),
            np.average(a, weights=a * a),
            np.average(a, 0, returned=True),
        ),
        normal(3, 4),
        positive(4),
        dtypes=REAL,
    ),
    Sample(lambda a: np.average(a, weights=0 * a), normal(3), dtypes=RAISES),
    Sample(
        lambda a, q: (
            np.quantile(a, q, 1),
            np.quantile(a, 0.3),
            np.quantile(a, [0, 1], 0, keepdims=True),
        ),
        normal(3, 4),
        positive(2),
    ),
    Sample(
        lambda a: (np.percentile(a, 35, (0, 1)), np.percentile(a, [10, 90], -1)),
        normal(3, 4),
        dtypes=REAL,
    ),
    Sample(lambda a: [np.quantile(a, [0.02, 0.4, 1], method=name) for name in METHODS], normal(7)),
    Sample(
        lambda a: (np.nanquantile(gapped(a), [0.3, 0.8], 1), np.nanpercentile(gapped(a), 40)),
        normal(3, 4),
    ),
    Sample(lambda a: np.quantile(a, 1.5), normal(3), dtypes=RAISES),
    Sample(lambda a: np.quantile(a, 0.4, method="closest_observation"), normal(3), refused=True),
    Sample(
        lambda a: (np.cov(a), np.cov(a, rowvar=False, bias=True), np.cov(a[0]), np.cov(a[0], a[1])),
        normal(3, 5),
        dtypes=ALL,
    ),
    Sample(lambda a, w: np.cov(a, fweights=[1, 2, 1, 3], aweights=w), normal(2, 4), positive(4)),
    Sample(lambda a: np.corrcoef(a), normal(3, 5)),
    Sample(lambda a: np.corrcoef(a[0], a[1]), normal(2, 5)),
    Sample(lambda w: (np.bincount([0, 3, 3], w), np.bincount([1, 1], minlength=4)), normal(3)),
    Sample(lambda w: np.bincount([0, -1, 3], w), normal(3), dtypes=RAISES),
    Sample(
        lambda x, w: np.histogram(x, [-0.5, 0, 0.3, 0.7], weights=w, density=True),
        normal(9),
        positive(9),
    ),
    Sample(
        lambda x: (np.histogram(x, 4, (-1, 1)), np.histogram(x, 3, density=True)),
        normal(9),
        dtypes=REAL,
    ),
    Sample(lambda x: (np.digitize(x, [-0.5, 0, 0.5]), np.digitize(x, [0.5, 0], True)), normal(9)),
    Sample(
        lambda a: (
            np.sort(a),
            np.sort(a, 0),
            np.sort(a, None),
            np.argsort(a, 0),
            a.argsort(kind="stable"),
        ),
        normal(3, 4),
        dtypes=("f8", "f4", "c16"),
    ),
    Sample(
        lambda a: (np.partition(a, 5), np.argpartition(a, 3), a.argpartition([1, 2])), normal(2, 40)
    ),
    Sample(
        lambda a, b: (in_place("sort", a, 0), in_place("partition", b, 2)), normal(3, 2), normal(5)
    ),
    Sample(
        lambda a, v: (np.searchsorted(a.cumsum(), v), a.cumsum().searchsorted(a[0], "right")),
        positive(5),
        normal(2, 2),
        dtypes=REAL,
    ),
    Sample(
        lambda a: (np.unique(a), np.unique(a[[0, 1, 0]], True, True, True)),
        normal(4, 2),
        dtypes=REAL,
    ),
    Sample(
        lambda a, v: (np.dot(v, v), a.dot(v), np.dot(2, v), np.dot(a, a.mT), np.matmul(a, v)),
        normal(2, 3, 4),
        normal(4),
        dtypes=ALL,
    ),
    Sample(
        lambda a, v: (
            np.inner(a, v),
            np.inner(a, a),
            np.outer(a, v),
            np.vdot(a, a),
            np.vecdot(a, v),
        ),
        normal(2, 3, 4),
        normal(4),
        dtypes=ALL,
    ),
    Sample(lambda a: np.dot(a, a[1:]), normal(3), dtypes=RAISES),
    Sample(
        lambda a, b: (
            np.tensordot(a, b),
            np.tensordot(a, b, ([2, 1], [1, 0])),
            np.tensordot(a, b, 0),
            np.tensordot(b, b, (1, 1)),
        ),
        normal(2, 3, 4),
        normal(3, 4),
        dtypes=ALL,
    ),
    Sample(
        lambda a, v: (np.kron(a, a), np.kron(a, v), np.kron(2, v)),
        normal(2, 3),
        normal(2),
        dtypes=ALL,
    ),
    Sample(
        lambda a, v: (
            np.cross(a, v),
            np.cross(v, v[::-1]),
            np.cross(a.T, a.T**2, axis=0),
        ),
        normal(5, 3),
        normal(3),
        dtypes=ALL,
    ),
    Sample(
        lambda a, v: (np.cross(v[:2], a), np.cross(v[:2], v)),
        normal(5, 2),
        normal(3),
        dtypes=ALL if NUMPY < "2.5.0" else RAISES,
    ),
    Sample(lambda a: (np.trace(a), a.trace(1, 1, 2)), normal(2, 3, 4), dtypes=ALL),
    contraction("ij,jk->ik", (2, 5), (5, 3), dtypes=ALL),
    contraction("ij,kj", (2, 5), (3, 5)),
    contraction("i,i", (5,), (5,)),
    contraction("ii", (3, 3), dtypes=(*REAL, "u1", "?")),
    contraction("iji->ji", (3, 2, 3)),
    contraction("ba", (2, 3)),
    contraction("i,j,->ji", (2,), (3,), ()),
    contraction("bij,bj->bi", (5, 2, 6), (5, 6)),
    contraction("ij,j->i", (2, 6), (6,)),
    contraction("ij,jk->ik", (2, 1), (5, 3)),
    contraction("...ij,...jk->...ik", (2, 1, 3, 5), (6, 5, 2)),
    contraction("abcd,dbe->eca", (2, 5, 3, 6), (6, 5, 2)),
    contraction("ni,ij,nj,k->n", (7, 5), (5, 6), (7, 6), (2,)),
    contraction("ij,jk->ik", (2, 5), (6, 3), dtypes=RAISES),
    contraction("ij->iz", (2, 5), dtypes=RAISES),
    Sample(lambda a, v: np.einsum(a, [0, 1], v, [1], [0], optimize=True), normal(2, 3), normal(3)),
]
if hasattr(np, "matvec"):
    SAMPLES += [
        Sample(
            lambda a, v: (np.matvec(a, v), np.matvec(a, v[0]), np.vecmat(v, a), np.vecmat(v[0], a)),
            normal(2, 3, 3),
            normal(2, 3),
            dtypes=ALL,
        ),
    ]
if hasattr(np, "cumulative_sum"):
    SAMPLES += [
        Sample(
            lambda a: (
                np.cumulative_sum(a, axis=1, include_initial=True),
                np.cumulative_prod(a[0]),
            ),
            normal(2, 3),
            dtypes=ALL,
        ),
        Sample(lambda a: np.unstack(a, axis=1), normal(2, 3)),
    ]
