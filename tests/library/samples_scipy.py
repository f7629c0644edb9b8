"""SciPy's linear algebra, transforms, filters, distances, quadrature and splines."""

import numpy as np
import scipy.sparse.linalg
from samples_linalg import COMPLEX, DOUBLE, dominant, parts
from sampling import SCIPY, Sample, normal, positive
from scipy import fft, fftpack, integrate, interpolate, ndimage, optimize, signal, sparse, spatial
from scipy import linalg as la
from scipy.spatial import distance

WIDE = sparse.csr_array(
    np.array([[1.0, 0.0, 2.0, 0.0], [0.0, 0.0, 3.0, 4.0], [5.0, 0.0, 0.0, 0.0]])
)
SQUARE = sparse.csc_matrix(np.array([[4.0, 1.0, 0.0], [0.0, 3.0, 2.0], [1.0, 0.0, 5.0]]))
FACTORS = scipy.sparse.linalg.splu(SQUARE)
KNOTS, BETWEEN = np.array([-1.0, -0.6, 0.0, 0.3, 1.0]), np.array([-1.2, -0.3, 0.1, 0.8])
SPLINES = (
    interpolate.CubicSpline(KNOTS, np.stack([KNOTS**4, np.exp(KNOTS)], 1)),
    interpolate.BPoly([[1.0], [2.0], [0.5]], [-1.0, 1.0]),
    interpolate.make_interp_spline(KNOTS, np.sin(KNOTS)),
    interpolate.UnivariateSpline(KNOTS, np.exp(KNOTS), s=0),
    interpolate.interp1d(KNOTS, KNOTS**2, fill_value="extrapolate"),
)
MODES, EDGES = ("full", "same", "valid"), ("reflect", "mirror", "nearest", "wrap", "constant")
METRICS = "euclidean sqeuclidean cityblock chebyshev cosine correlation braycurtis".split()
FOURIER = "fft ifft rfft irfft hfft ihfft".split()
STRUCTURES = ("gen", "pos", "sym", "her")
if SCIPY >= "1.15.0":
    STRUCTURES += (None, "lower triangular")


def assumed(a, b):
    return [la.solve(a, b, assume_a=kind) for kind in STRUCTURES]


def unsigned_eigenpairs(d, e):
    """Some of SciPy's drivers flip a vector between nearby inputs, which spoils differences."""
    w, v = la.eigh_tridiagonal(d, e)
    return w, v * v[0]


def equations(a, b, q):
    q, r = q @ q.T, np.eye(2) + 0.1 * (b + b.T)
    return la.solve_discrete_are(a, b, q, r), la.solve_continuous_are(a, b, q, r)


def made_inside(x):
    matrix = sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(len(x), len(x)), format="csr")
    return (0.5 * matrix) @ x, matrix.T @ x


def assembled(x):
    places = np.array([0, 1, 1]), np.array([2, 0, 0])
    listed = sparse.csr_array((x, places), shape=(3, 3)) - SQUARE
    banded = sparse.diags_array([x + 3, x[1:], 0.5], offsets=[0, 1, -1], shape=(3, 3))
    whole = (banded.T @ SQUARE @ banded / x[0] + x[1] * listed).tocsc()
    part = -whole[np.ix_(places[0], places[1])].tocoo().tocsr()[1:]
    reflected = (0 - sum([listed, banded])) @ x
    return scipy.sparse.linalg.spsolve(whole, x), x[1:] @ part, part.toarray(), reflected


def trigonometric(x, norm):
    functions = fft.dct, fft.idct, fft.dst, fft.idst
    return [function(x, kind, norm=norm) for function in functions for kind in (1, 2, 3, 4)]


def cubic(x, y, ends):
    spline = interpolate.CubicSpline(np.cumsum(x) - 1.0, y, bc_type=ends)
    return spline(BETWEEN), spline(x[0], 1)


def cubic_residual(x, p):
    return x**3 + p[0] * x - np.exp(p[1])


GRID = interpolate.RegularGridInterpolator((KNOTS, KNOTS), np.cos(np.arange(25.0)).reshape(5, 5))


def tidied(x):
    matrix = sparse.csr_array(
        (np.array([1.0, 0.0, 2.0, 3.0]), [2, 1, 0, 0], [0, 2, 4]), shape=(2, 3)
    )
    matrix.sort_indices()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix @ x, matrix.nnz, sparse.issparse(matrix), sparse.isspmatrix(matrix)


FORMATS = sparse.coo_array, sparse.coo_matrix, sparse.csr_matrix, sparse.csc_matrix


def looked_up(a):
    (length,), (factor,) = la.get_blas_funcs(("nrm2",), (a,)), la.get_lapack_funcs(("potrf",), (a,))
    return length(a[0]), factor(a @ a.T + np.eye(2))[0]


SAMPLES = [
    Sample(looked_up, normal(2, 2), dtypes=DOUBLE),
    Sample(tidied, normal(3), dtypes=DOUBLE),
    Sample(
        lambda x: [make((x, ([0, 1], [1, 1]))).transpose() @ x for make in FORMATS],
        normal(2),
        dtypes=DOUBLE,
    ),
    Sample(lambda x, k: signal.oaconvolve(x, k), normal(5), normal(2), dtypes=DOUBLE),
    Sample(lambda x: (GRID(x), GRID((x[0], 0.5))), normal(3, 2), dtypes=DOUBLE),
    Sample(
        lambda x, p: [
            ndimage.map_coordinates(x, 4 * p - 1, order=1, mode=mode)
            for mode in ("constant", "nearest")
        ],
        normal(3, 4),
        positive(2, 6),
        dtypes=DOUBLE,
    ),
    Sample(lambda x: ndimage.maximum_filter(x, 2), normal(3, 4)),
    Sample(
        lambda x: [
            f(x)
            for f in (
                fftpack.fft,
                fftpack.ifft,
                fftpack.fft2,
                fftpack.ifft2,
                fftpack.dct,
                fftpack.idct,
            )
        ],
        normal(2, 3),
        dtypes=DOUBLE,
    ),
    Sample(unsigned_eigenpairs, normal(4), normal(3), dtypes=DOUBLE),
    Sample(lambda d, e: la.eigh_tridiagonal(d, e), KNOTS, BETWEEN, dtypes=DOUBLE),
    Sample(
        lambda b, x, z: signal.lfilter(b, [2, b[0]], x, zi=z),
        normal(3),
        normal(2, 4),
        normal(2, 2),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda x: sparse.csc_array((x, WIDE.indices, WIDE.indptr)) @ x[:3], normal(5), dtypes=DOUBLE
    ),
    Sample(
        lambda p: optimize.brentq(lambda x: np.sin(9 * x + p[0]) - p[1] * x, -9, 11),
        positive(2),
        dtypes=DOUBLE,
    ),
    Sample(lambda p: optimize.newton(cubic_residual, 2, args=(p,)), positive(2), dtypes=DOUBLE),
    Sample(lambda a, b: assumed(a, b), dominant(3, 3), normal(3, 2), dtypes=("f8", "c16")),
    Sample(lambda a, b: la.solve(a, b, transposed=True), dominant(3, 3), normal(3)),
    Sample(lambda a, b: la.solve_triangular(a, b, "C"), dominant(3, 3), normal(3), dtypes=COMPLEX),
    Sample(lambda a, b: la.solve_triangular(a, b, 0, True, True), normal(3, 3), normal(3, 2)),
    Sample(lambda a: (la.inv(a), la.det(a)), dominant(3, 3)),
    Sample(lambda a: (la.cholesky(a), la.cho_factor(a), la.cho_factor(a, True)), dominant(3, 3)),
    Sample(lambda a: la.cho_factor(a.copy(order="F"), overwrite_a=True), dominant(3, 3)),
    Sample(
        lambda a, b: la.cho_solve(la.cho_factor(a), b), dominant(3, 3), normal(3), dtypes=COMPLEX
    ),
    Sample(lambda a: (la.lu(a[[1, 2, 0]]), la.lu(a[::-1], True)), dominant(3, 3)),
    Sample(
        lambda a, b: [la.lu_solve(la.lu_factor(a[[1, 2, 0]]), b, t) for t in (0, 1)],
        dominant(3, 3),
        normal(3),
    ),
    Sample(
        lambda a, b: la.solve_banded((2, 1), a + 4 * (np.arange(4) == 1)[:, None], b),
        normal(4, 5),
        normal(5, 2),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda a, b: la.solveh_banded(a + 4 * (np.arange(2) == 1)[:, None], b),
        normal(2, 5),
        normal(5),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda a, b: la.solveh_banded(a + 6 * (np.arange(3) == 0)[:, None], b, lower=True),
        normal(3, 5),
        normal(5),
        dtypes=DOUBLE,
    ),
    Sample(lambda a: (la.eigh(a), la.eigvalsh(a, lower=False)), dominant(3, 3), dtypes=DOUBLE),
    Sample(
        lambda a, b: la.eigh(a, b, subset_by_index=[0, 1]),
        normal(3, 3),
        dominant(3, 3),
        dtypes=DOUBLE,
    ),
    Sample(lambda a: parts(*la.eig(a), la.eigvals(a)), dominant(3, 3), dtypes=DOUBLE),
    Sample(lambda a: (la.svd(a, False), la.svdvals(a), la.pinv(a)), dominant(3, 2), dtypes=DOUBLE),
    Sample(
        lambda a: (la.qr(a), la.qr(a, mode="economic"), la.qr(a, mode="r")),
        dominant(3, 2),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda a, b: [np.sum(part) for part in la.lstsq(a, b)],
        dominant(4, 2),
        normal(4),
        dtypes=DOUBLE,
    ),
    Sample(lambda a: la.norm(a, axis=0), normal(3, 2)),
    Sample(
        lambda c, r: (la.toeplitz(c, r), la.hankel(c, r), la.circulant(c)), normal(3), normal(2)
    ),
    Sample(
        lambda c, b: la.solve_toeplitz(c + np.array([4, 0, 0]), b),
        normal(3),
        normal(3),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda a, b: (la.block_diag(a, b[0], a), la.khatri_rao(a, b)), normal(2, 2), normal(3, 2)
    ),
    Sample(lambda a: la.expm(a), normal(2, 3, 3), dtypes=COMPLEX),
    Sample(lambda a: (la.logm(a), la.sqrtm(a)), dominant(3, 3), dtypes=DOUBLE),
    Sample(
        lambda a: [f(a / 2) for f in (la.sinm, la.cosm, la.tanm, la.sinhm, la.coshm, la.tanhm)],
        normal(2, 2),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda a, b, q: la.solve_sylvester(a, b, q),
        dominant(3, 3),
        dominant(2, 2),
        normal(3, 2),
        dtypes=COMPLEX,
    ),
    Sample(lambda a, q: la.solve_continuous_lyapunov(a, q), dominant(2, 2), normal(2, 2)),
    Sample(
        lambda a, q: la.solve_discrete_lyapunov(a / 3, q),
        normal(2, 2),
        normal(2, 2),
        dtypes=("f8", "c16"),
    ),
    Sample(
        lambda a, b, q: equations(a, b, q),
        normal(2, 2),
        dominant(2, 2),
        dominant(2, 2),
        dtypes=DOUBLE,
    ),
    Sample(lambda x: (WIDE @ x, SQUARE * x[:3], x[:3].T @ WIDE), normal(4, 2), dtypes=COMPLEX),
    Sample(lambda x: (WIDE.T.dot(x), made_inside(x)), normal(3)),
    Sample(lambda x: WIDE.tocoo() @ x, normal(4)),
    Sample(
        lambda b: (scipy.sparse.linalg.spsolve(SQUARE, b), FACTORS.solve(b)),
        normal(3),
        dtypes=DOUBLE,
    ),
    Sample(lambda x: WIDE.multiply(x) @ x, normal(4)),
    Sample(lambda x: scipy.sparse.linalg.splu(x[0] * SQUARE).solve(x), normal(3), dtypes=DOUBLE),
    Sample(lambda x: assembled(x), positive(3), dtypes=DOUBLE),
    Sample(
        lambda a, b: [distance.cdist(a, b, name) for name in METRICS],
        normal(2, 3),
        normal(4, 3),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda u, v: [getattr(distance, name)(u, v) for name in METRICS],
        normal(3),
        normal(3),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda u, w: (
            distance.minkowski(u, w, 3),
            distance.seuclidean(u, w, w),
            distance.mahalanobis(u, w, np.diag(w)),
        ),
        normal(3),
        positive(3),
        dtypes=DOUBLE,
    ),
    Sample(lambda a: distance.squareform(distance.pdist(a)), normal(4, 2), dtypes=DOUBLE),
    Sample(
        lambda a: distance.squareform(spatial.distance_matrix(a, a)), normal(3, 2), dtypes=DOUBLE
    ),
    Sample(
        lambda y, x: (integrate.trapezoid(y, x), integrate.cumulative_trapezoid(y, x)),
        normal(2, 4),
        normal(4),
    ),
    Sample(lambda y: integrate.cumulative_trapezoid(y, dx=0.5, axis=0, initial=0), normal(3, 2)),
    Sample(
        lambda y, x: [integrate.simpson(y[:n], np.cumsum(x[:n])) for n in (2, 5, 6)],
        normal(6),
        positive(6),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda y: (integrate.simpson(y, dx=0.1), integrate.simpson(y, axis=0)),
        normal(3, 4),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda p: integrate.fixed_quad(lambda t: np.sin(p[0] * t), 0.0, p[1]),
        normal(2),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda x, k: [signal.convolve(x, k, mode) for mode in MODES],
        normal(5),
        normal(2),
        dtypes=COMPLEX,
    ),
    Sample(
        lambda x, k: [signal.correlate(x, k, mode) for mode in MODES],
        normal(2, 3),
        normal(3, 4),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda x, k: [signal.fftconvolve(x, k, mode) for mode in MODES], normal(4, 3), normal(2, 3)
    ),
    Sample(
        lambda x, k: [signal.convolve2d(x, k, mode, "symm") for mode in MODES],
        normal(4, 3),
        normal(2, 3),
    ),
    Sample(
        lambda x, k: [signal.correlate2d(x, k, mode, "fill", 0.5) for mode in MODES],
        normal(4, 3),
        normal(2, 2),
    ),
    Sample(
        lambda x, k: [signal.correlate2d(x, k, mode, "wrap") for mode in MODES],
        normal(2, 2),
        normal(3, 4),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda b, a, x: signal.lfilter(b, a + np.array([3, 0]), x, 0),
        normal(3),
        normal(2),
        normal(5, 2),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda p, x: signal.sosfilt(np.array([[p[0], 1, 0.5, 1, p[1], 0.1]] * 2), x),
        normal(2),
        normal(5),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda b, a: (signal.lfilter_zi(b, a), signal.lfiltic(b, a, b[:1], a)),
        normal(4),
        positive(3),
        dtypes=DOUBLE,
    ),
    Sample(lambda x: (signal.hilbert(x), signal.hilbert(x, 5, 0)), normal(3, 4)),
    Sample(
        lambda x, k: [ndimage.convolve(x, k, mode=mode, cval=0.5) for mode in EDGES],
        normal(3, 4),
        normal(2, 3),
    ),
    Sample(
        lambda x, k: (
            ndimage.correlate(x, k),
            ndimage.correlate1d(x, k[0], 0),
            ndimage.convolve1d(x, k[0]),
        ),
        normal(3, 4),
        normal(3, 2),
    ),
    Sample(
        lambda x: [ndimage.gaussian_filter(x, (0.7, 1.0), order) for order in (0, (1, 2))],
        normal(3, 4),
    ),
    Sample(
        lambda x, s: ndimage.gaussian_filter1d(x, 1 + s[0], radius=3),
        normal(5),
        positive(1),
        dtypes=DOUBLE,
    ),
    Sample(lambda x: (ndimage.uniform_filter(x), ndimage.uniform_filter1d(x, 2)), normal(3, 4)),
    Sample(lambda x: (ndimage.laplace(x), ndimage.sobel(x), ndimage.prewitt(x, 0)), normal(3, 4)),
    Sample(
        lambda x: [getattr(fft, name + rank)(x) for name in FOURIER for rank in ("", "2", "n")],
        normal(3, 4),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda x: (fft.ifftshift(fft.fftshift(x) * fft.fftfreq(4)), x[:3] * fft.rfftfreq(4)),
        normal(4),
        dtypes=DOUBLE,
    ),
    Sample(lambda x: trigonometric(x, None), normal(5)),
    Sample(lambda x: trigonometric(x, "ortho"), normal(4), dtypes=DOUBLE),
    Sample(
        lambda x: (fft.dctn(x), fft.idctn(x, s=(2, 5)), fft.dstn(x, 1), fft.idstn(x, axes=[0])),
        normal(3, 4),
    ),
    Sample(lambda x: [spline(x) for spline in SPLINES], normal(4), dtypes=DOUBLE),
    Sample(lambda x: [spline(x) for spline in SPLINES[::2]], normal(4), dtypes=DOUBLE),  # native
    Sample(
        lambda y: interpolate.interp1d(KNOTS, y, bounds_error=False, fill_value=(1, 2))(BETWEEN),
        normal(2, 5),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda x, y: [cubic(x, y, ends) for ends in ("not-a-knot", "natural", "clamped")],
        positive(5),
        normal(5),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda x, y: (cubic(x, y, "not-a-knot"), cubic(x[:2], y[:2], "not-a-knot")),
        positive(3),
        normal(3, 2),
        dtypes=DOUBLE,
    ),
]
