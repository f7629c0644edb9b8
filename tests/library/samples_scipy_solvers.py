"""The values of the solvers, splines and rotations. `tests/solvers` checks their derivatives."""

import numpy as np
from sampling import Sample
from scipy import integrate, optimize, sparse
from scipy import interpolate as ip
from scipy.sparse import linalg
from scipy.spatial.transform import Rotation, Slerp

X = np.array([0.0, 0.4, 1.1, 1.5, 2.4, 3.0])
Y = np.exp(-X) + 0.1 * np.sin(7 * X)
AT = np.array([0.2, 1.3])
CHAIN = sparse.diags_array([-1.0, 3.0, -1.0], offsets=[-1, 0, 1], shape=(6, 6)).tocsc()
SURFACE = ip.RectBivariateSpline(X, X, np.outer(Y, X))
MOUNT = Rotation.from_euler("zy", [0.3, 0.8])
BRACKETING = (optimize.brenth, optimize.bisect, optimize.ridder, optimize.toms748)
KRYLOV = (
    *(linalg.cg, linalg.minres, linalg.gmres, linalg.lgmres),
    *(linalg.gcrotmk, linalg.bicgstab, linalg.cgs, linalg.tfqmr),
)


def value(function):
    return Sample(function, Y, dtypes=("f8",), rtol=1e-6)


def constrained(y):
    limits = [
        optimize.LinearConstraint(np.ones(2), -np.inf, y[0]),
        optimize.NonlinearConstraint(lambda x: x @ x, 0.0, 9.0),
    ]
    options = {"bounds": optimize.Bounds(0.0, 2.0), "constraints": limits, "tol": 1e-12}
    return optimize.minimize(lambda x: np.sum((x - AT) ** 2), AT / 2, **options).x


def sums_and_diagonals(y):
    matrix = CHAIN + sparse.diags_array(y)
    return matrix.sum(axis=0), matrix.mean(), matrix.diagonal(1), matrix.trace()


def rotations(y):
    made = Rotation.from_quat(y[:4]), Rotation.from_mrp(y[:3]), Rotation.from_euler("xy", y[:2])
    more = Rotation.from_matrix(np.eye(3) + y[:3] / 9), MOUNT.__mul__(Rotation.from_rotvec(y[3:]))
    return Rotation.concatenate([*made, *more, Rotation.identity()]).as_mrp(), MOUNT.apply(y[:3])


SAMPLES = [
    value(lambda y: integrate.solve_ivp(lambda t, z: -z * t, (0, 1), y).y),
    value(lambda y: integrate.odeint(lambda z, t: -z, y, AT, rtol=1e-9, atol=1e-10)),
    value(lambda y: integrate.quad_vec(lambda x: np.exp(x * y), 0, 1)[0]),
    value(lambda y: integrate.quad(np.exp, 0, y[0])[0]),
    value(lambda y: integrate.nquad(np.exp, [(0, y[0])])[0]),
    value(lambda y: integrate.dblquad(np.multiply, 0, y[0], 0, 1)[0]),
    value(lambda y: integrate.tplquad(lambda a, b, c: a * c, 0, y[0], 0, 1, 0, 1)[0]),
    value(lambda y: [find(lambda x: x**3 - y[0], 0, 2) for find in BRACKETING]),
    value(lambda y: optimize.root_scalar(lambda x: x**3 - y[1], x0=1.0, x1=2.0).root),
    value(lambda y: optimize.fsolve(lambda x: x**3 + x - y, y)),
    value(lambda y: optimize.root(lambda x: x**3 + x - y, y, method="lm").x),
    value(lambda y: optimize.fixed_point(lambda x: np.cos(x * y), y)),
    value(constrained),
    value(lambda y: optimize.minimize_scalar(lambda x: np.cosh(x - y[0])).x),
    value(lambda y: optimize.fminbound(lambda x: np.cosh(x - y[0]), 0, 2)),
    value(lambda y: optimize.least_squares(lambda p: p[0] * X - y, [1.0], method="lm").x),
    value(lambda y: optimize.leastsq(lambda p: p[0] * X - y, [1.0])[0]),
    value(lambda y: optimize.curve_fit(lambda x, a, b: a * x + b, X, y)),
    value(lambda y: optimize.nnls(np.outer(X, AT) ** AT, y)),
    value(lambda y: [solve(CHAIN, y, rtol=1e-10)[0] for solve in KRYLOV]),
    value(lambda y: linalg.aslinearoperator(CHAIN).T @ y),
    value(lambda y: linalg.LinearOperator((6, 6), lambda v: v * y) @ X),
    value(lambda y: (linalg.splu(CHAIN).solve(y), linalg.factorized(CHAIN)(y))),
    value(lambda y: linalg.eigsh(CHAIN + sparse.diags_array(y), 2, return_eigenvectors=False)),
    value(sums_and_diagonals),
    value(lambda y: (ip.PchipInterpolator(X, y)(AT), ip.Akima1DInterpolator(X, y)(AT))),
    value(lambda y: (ip.CubicHermiteSpline(X, y, X)(AT), ip.pchip_interpolate(X, y, AT))),
    value(lambda y: ip.PPoly(np.stack([y[1:], y[:-1] ** 2]), X)(AT)),
    value(lambda y: ip.BSpline(*ip.make_interp_spline(X, y).tck)(AT)),
    value(lambda y: ip.make_lsq_spline(X, y, [0, 0, 1, 3, 3], 1)(AT)),
    value(lambda y: ip.splev(AT, ip.splrep(X, y, k=2))),
    value(lambda y: ip.UnivariateSpline(X, y, s=0, k=1)(AT)),
    value(lambda y: ip.InterpolatedUnivariateSpline(X, y, k=1)(AT)),
    value(lambda y: ip.RectBivariateSpline(X, X, np.outer(y, X), kx=1, ky=2)(AT, AT)),
    value(lambda y: (SURFACE(AT, y[:1]), SURFACE.ev(y, y))),
    value(lambda y: (ip.RegularGridInterpolator((X,), y)(AT), ip.interpn((X,), y, AT))),
    value(rotations),
    value(lambda y: Slerp(AT, Rotation.from_rotvec(y.reshape(2, 3)))([0.2, 0.7]).as_quat()),
    value(lambda y: ip.splev(0.3, ip.splprep([X, y], s=0, k=2)[0])),
    value(lambda y: sparse.kron(CHAIN * y[0], CHAIN).diagonal(6)),
]
