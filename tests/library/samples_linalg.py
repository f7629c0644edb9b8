"""`np.linalg`, `np.fft`, `np.random`, the gamma functions of `math`, and `cmath`."""

import cmath
import math

import numpy as np
from numpy import fft
from numpy import linalg as la
from sampling import Sample, normal, positive

COMPLEX, DOUBLE = ("f8", "f4", "c16"), ("f8",)


def dominant(*shape):
    """Well conditioned, with distinct eigenvalues, and positive definite in either triangle."""
    diagonal = np.eye(*shape[-2:]) * (shape[-1] + 2.0 * np.arange(shape[-1]))
    return lambda rng: rng.uniform(-1, 1, shape) + diagonal


def singular(n):
    return lambda rng: np.vstack([rng.uniform(-1, 1, (n - 1, n)), np.zeros(n)])


def parts(*arrays):
    """For results that are real or complex as the data decides."""
    return [(z.real, z.imag) for z in arrays]


def draws(rng, loc, scale):
    located = [rng.normal(loc, scale), rng.laplace(loc, 2.0, (2, 3)), rng.logistic(1.0, scale)]
    scaled = [rng.exponential(scale), rng.rayleigh(scale[0]), rng.gamma(2.0, scale, size=3)]
    others = [rng.uniform(loc, loc + scale), rng.lognormal(loc[0], scale[1]), rng.gumbel(loc)]
    others += [rng.permutation(loc), rng.choice(scale, 2), rng.choice(5)]
    rng.shuffle(scaled[0])
    return located, scaled, others, rng.multivariate_normal(loc, np.eye(3) + 0.5, 2)


def global_draws(loc, scale):
    np.random.seed(3)
    return draws(np.random, loc, scale)


def correlated_draws(mean, cov):
    return np.random.default_rng(1).multivariate_normal(mean, cov, size=2, method="cholesky")


def complex_functions(x):
    z = complex(x[0], x[1])
    names = "exp sin cos tan sinh cosh tanh sqrt log log10 asin acos atan asinh acosh atanh"
    values = [getattr(cmath, name)(z) for name in names.split()]
    tests = cmath.isfinite(z), cmath.isinf(z), cmath.isnan(z)
    return values, tests, cmath.polar(z), cmath.phase(z), cmath.rect(x[0], x[1]), cmath.log(z, 3)


SAMPLES = [
    Sample(lambda a, b: la.solve(a, b), dominant(3, 3), normal(3), dtypes=COMPLEX),
    Sample(lambda a, b: la.solve(a[:, ::-1], b), dominant(2, 5, 5), normal(5, 2)),
    Sample(lambda a: la.inv(a[::-1]), dominant(3, 3), dtypes=COMPLEX),
    Sample(lambda a: la.det(a[:, ::-1]), dominant(2, 3, 3), dtypes=COMPLEX),
    Sample(lambda a: la.det(a), dominant(2, 2)),
    Sample(lambda a: la.det(a), singular(4), dtypes=DOUBLE),
    Sample(lambda a: la.det(a), singular(5), dtypes=DOUBLE),
    Sample(lambda a: la.slogdet(a[::-1]), dominant(3, 3), dtypes=COMPLEX),
    Sample(lambda a: la.cholesky(a), dominant(2, 3, 3), dtypes=COMPLEX),
    Sample(lambda a: la.cholesky(a, upper=True), dominant(5, 5), dtypes=DOUBLE),
    Sample(lambda a, b: la.tensorsolve(a.reshape(4, 2, 2), b), dominant(4, 4), normal(4)),
    Sample(lambda a: la.tensorinv(a.reshape(2, 2, 4)), dominant(4, 4)),
    Sample(lambda a: [la.matrix_power(a, n) for n in (0, 1, 5, -2)], dominant(2, 2)),
    Sample(lambda a, n: la.matrix_power(a, n), normal(3, 3), 6),
    Sample(lambda a, b: la.multi_dot([a, a.T, a, b]), normal(2, 3), normal(3)),
    Sample(lambda x: la.norm(x), normal(2, 3), dtypes=COMPLEX),
    Sample(lambda x: [la.norm(x, p, 1) for p in (0, 1, 2, 3, -1, np.inf, -np.inf)], normal(2, 3)),
    Sample(lambda x: [la.norm(x, p, (2, 0), True) for p in ("fro", 1, -np.inf)], normal(2, 3, 2)),
    Sample(lambda x: [la.matrix_norm(x, ord=p) for p in ("nuc", 2, -2)], dominant(3, 2)),
    Sample(lambda x: la.vector_norm(x, axis=(0, 2), ord=3), normal(2, 3, 2)),
    Sample(lambda a: (la.cond(a), la.cond(a, 1)), dominant(3, 3)),
    Sample(lambda a: la.matmul(a, la.matrix_transpose(a)), normal(2, 3)),
    Sample(lambda x, y: (la.outer(x, y), la.cross(x, y), la.vecdot(x, y)), normal(3), normal(3)),
    Sample(lambda a: (la.diagonal(a, offset=1), la.trace(a), la.tensordot(a, a)), normal(2, 2, 2)),
    Sample(lambda a: la.eigh(a), dominant(2, 3, 3), dtypes=COMPLEX),
    Sample(lambda a: la.eigh(a, "U"), dominant(3, 3), dtypes=("f8", "c16")),
    Sample(lambda a: la.eigvalsh(a), dominant(3, 3)),
    Sample(lambda a: parts(*la.eig(a)), dominant(3, 3), dtypes=("f8", "c16")),
    Sample(lambda a: parts(la.eigvals(a - a.T + np.eye(3))), normal(3, 3), dtypes=DOUBLE),
    Sample(lambda a: la.svd(a, full_matrices=False), dominant(5, 3), dtypes=COMPLEX),
    Sample(lambda a: la.svd(a, full_matrices=False), dominant(2, 2, 4), dtypes=DOUBLE),
    Sample(lambda a: la.svd(a), dominant(2, 3), dtypes=DOUBLE),
    Sample(lambda a: (la.svdvals(a), la.svd(a, compute_uv=False, hermitian=True)), dominant(3, 3)),
    Sample(lambda a: la.qr(a), dominant(4, 3), dtypes=COMPLEX),
    Sample(lambda a: (la.qr(a.T, "r"), la.qr(a, "complete")), dominant(3, 2), dtypes=DOUBLE),
    Sample(lambda a: la.pinv(a), dominant(2, 4), dtypes=COMPLEX),
    Sample(lambda x, y: la.pinv(np.outer(x, y), 1e-8), normal(3), normal(2), dtypes=DOUBLE),
    Sample(lambda a, b: la.lstsq(a, b), dominant(5, 2), normal(5)),
    Sample(lambda a, b: la.lstsq(a, b), dominant(2, 3), normal(2, 2), dtypes=DOUBLE),
    Sample(lambda x: (fft.fft(x, 6), fft.ifft(x, 2, 0, "ortho")), normal(3, 5), dtypes=COMPLEX),
    Sample(lambda x: (fft.rfft(x), fft.rfft(x, 4, norm="forward"), fft.ihfft(x)), normal(5)),
    Sample(lambda x: (fft.irfft(x), fft.irfft(x, 5), fft.hfft(x, 9)), normal(4), dtypes=COMPLEX),
    Sample(lambda x: (fft.fft2(x), fft.ifft2(x), fft.rfft2(x), fft.irfft2(x)), normal(3, 4)),
    Sample(lambda x: (fft.fftn(x), fft.ifftn(x, (3, -1), (2, 0))), normal(2, 3, 2)),
    Sample(lambda x: fft.irfftn(1j * fft.rfftn(x), x.shape, (0, 1)), normal(4, 5)),
    Sample(lambda x: (fft.fftshift(x), fft.ifftshift(x, 1)), normal(3, 5)),
    Sample(lambda d: (fft.fftfreq(5, d[0]), fft.rfftfreq(6, d[0])), positive(1), dtypes=DOUBLE),
    Sample(
        lambda m, s: draws(np.random.default_rng(3), m, s), normal(3), positive(3), dtypes=DOUBLE
    ),
    Sample(
        lambda m, s: draws(np.random.RandomState(3), m, s), normal(3), positive(3), dtypes=DOUBLE
    ),
    Sample(lambda m, s: global_draws(m, s), normal(3), positive(3), dtypes=DOUBLE),
    Sample(lambda m, c: correlated_draws(m, c @ c.T), normal(3), dominant(3, 3), dtypes=DOUBLE),
    Sample(lambda a: np.random.default_rng(0).gamma(a), positive(2), refused=True),
    Sample(
        lambda x: [math.lgamma(x[0]), math.lgamma(-x[1]), math.gamma(30 * x[0])],
        positive(2),
        dtypes=DOUBLE,
    ),
    Sample(lambda x: complex_functions(x), positive(2), dtypes=DOUBLE),
]
