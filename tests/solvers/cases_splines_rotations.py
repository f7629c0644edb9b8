"""Splines through differentiated data, and rotations."""

import numpy as np
from case import Case
from scipy import interpolate
from scipy.spatial.transform import Rotation

KNOTS = np.array([0.0, 0.4, 1.1, 1.5, 2.4, 3.0])
POINTS = np.array([0.2, 1.3, 2.9])
TABLE = np.sin(np.arange(36.0)).reshape(6, 6)
SURFACE = interpolate.RectBivariateSpline(KNOTS, KNOTS, TABLE)
MOUNT = Rotation.from_euler("zy", [0.3, 0.8])


def weigh(y):
    flat = np.ravel(y)
    return np.sum(np.sin(flat) * np.cos(1.0 + np.arange(flat.size)))


def curve(y, make):
    spline = make(KNOTS + 0.05 * y, y)
    at = POINTS + 0.01 * y[0]
    return weigh(spline(at)) + weigh(spline.derivative()(at)) + spline.integrate(0.3, 2 + y[1] / 9)


CURVES = {
    "ends": lambda x, y: interpolate.CubicSpline(x, y, bc_type=((2, y[2]), (1, 0.5))),
    "periodic": lambda x, y: interpolate.CubicSpline(x, np.append(y[:5], y[0]), 0, "periodic"),
    "hermite": lambda x, y: interpolate.CubicHermiteSpline(x, y, y[::-1]),
    "pchip": interpolate.PchipInterpolator,
    "akima": interpolate.Akima1DInterpolator,
    "quadratic": lambda x, y: interpolate.make_interp_spline(x, y, 2),
    "natural": lambda x, y: interpolate.make_interp_spline(x, y, bc_type="natural"),
    "basis": lambda x, y: interpolate.BSpline(np.arange(-3.0, 7.0), y, 3),
}


def fitpack_curves(y):
    spline = interpolate.InterpolatedUnivariateSpline(KNOTS, y, k=4, ext="const")
    slopes = interpolate.splev(POINTS, interpolate.splrep(KNOTS, y), der=1)
    return weigh(spline(POINTS + 0.5)) + spline.integral(-1.0, 2.0) + weigh(slopes)


def rows_of_a_table(y):
    table = TABLE[:, :2] * y[:, None]
    along = interpolate.interp1d(KNOTS, table, "cubic", axis=0)(POINTS)
    return weigh(along) + weigh(interpolate.CubicSpline(KNOTS, table.T, axis=1)(POINTS, 2))


def surfaces(y):
    own = interpolate.RectBivariateSpline(KNOTS, KNOTS, TABLE * y, ky=2)
    grid = interpolate.RegularGridInterpolator((KNOTS, KNOTS[::-1]), TABLE * y)
    inside = weigh(own(POINTS, POINTS + 0.5, dx=1)) + own.integral(0.1, 2.0, 0.5, 1.0)
    return inside + weigh(SURFACE.ev(1.5 + y / 3, 1.0)) + weigh(grid((POINTS, POINTS[::-1])))


def attitude(v, seq):
    turned = MOUNT * Rotation.from_euler(seq, v[:3]) * Rotation.from_quat(v[2:]).inv()
    return weigh(turned.as_euler(seq)) + weigh(turned.as_matrix()) + turned.magnitude()


def many_rotations(v):
    both = Rotation.from_rotvec(v.reshape(2, 3))
    again = Rotation.from_matrix(both.as_matrix() + 0.05 * v[:3])
    return weigh(again.as_quat()) + weigh((both[0] ** 0.3).apply(TABLE[:, :3], inverse=True))


def at_no_rotation(v):
    return weigh(Rotation.from_rotvec(v).as_rotvec()) + weigh(MOUNT.apply(v))


def six(*rest):
    return lambda rng: (rng.normal(size=6), *rest)


CASES = [
    *(Case(curve, six(make), label=name) for name, make in CURVES.items()),
    Case(fitpack_curves, six()),
    Case(rows_of_a_table, six()),
    Case(surfaces, six()),
    *(Case(attitude, six(seq), label=seq) for seq in ("xyz", "ZXZ", "ZYX")),
    Case(many_rotations, six()),
    Case(at_no_rotation, lambda rng: (np.zeros(3),)),
]
