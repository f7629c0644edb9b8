"""`Rotation`, as unit quaternions with the scalar last. Series keep slopes right at no rotation."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from srcad.library.python.numbers import constant
from srcad.library.scipy.sparse_entries import real_method
from srcad.library.scipy.standins import Remade, is_stand_in, real_object
from srcad.library.tools import UnsupportedError, add_rule, host, implements, method, refuse, static
from srcad.library.tools.interpreter import registry


def _vectors(x: Any, size: int, name: str) -> Any:
    x = np.asarray(x, np.float64)
    if x.ndim == 0 or x.shape[-1] != size:
        raise ValueError(f"Expected `{name}` to have shape (..., {size}).")
    return x


def _parts(x: Any, size: int = 4) -> Any:
    return [x[..., k] for k in range(size)]


def _joined(*parts: Any) -> Any:
    return np.stack(parts, axis=-1)


def _unit(q: Any) -> Any:
    return q / np.sqrt(np.sum(q * q, axis=-1, keepdims=True))


def _product(p: Any, q: Any) -> Any:
    (a, b, c, d), (x, y, z, w) = _parts(p), _parts(q)
    return _joined(
        d * x + w * a + b * z - c * y,
        d * y + w * b + c * x - a * z,
        d * z + w * c + a * y - b * x,
        d * w - a * x - b * y - c * z,
    )


def _canonical(q: Any) -> Any:
    """Of a quaternion and its negative, the one whose first entry that is not 0, from the scalar
    on, is positive."""
    x, y, z, w = _parts(q)
    leading = np.where(w != 0, w, np.where(x != 0, x, np.where(y != 0, y, z)))
    return np.where(leading[..., None] < 0, -q, q)


def _axes(seq: Any) -> Any:
    """The axes in the order of turns about fixed axes."""
    seq = static(seq, "the sequence of axes")
    axes = ["xyz".find(letter) for letter in seq.lower()]
    repeats = any(a == b for a, b in zip(axes, axes[1:]))
    if not 1 <= len(seq) <= 3 or -1 in axes or repeats or not (seq.islower() or seq.isupper()):
        raise ValueError(
            "Expected up to three axes of 'xyz' or of 'XYZ', with no two alike in turn"
        )
    return axes if seq.islower() else axes[::-1]


def _quaternions(rotation: Any) -> Any:
    return rotation._quat_entries if is_stand_in(rotation) else real_method(rotation, "as_quat")


def _locked_angles(q: Any, seq: str, options: Any) -> Any:
    return host(_scipy_angles, (q, seq, options), like=((*q.shape[:-1], 3), np.float64)).copy()


def _scipy_angles(q: Any, seq: str, options: Any) -> Any:
    return Rotation.from_quat(q).as_euler(seq, **dict(options))


def _locked_jvp(tangents: Any, angles: Any, q: Any, seq: str, options: Any) -> Any:
    raise UnsupportedError("cannot differentiate Euler angles at gimbal lock")


add_rule(_locked_angles, jvp=_locked_jvp)


@registry.stands_for(Rotation)
class _Rotation:
    def __init__(self, q: Any) -> None:
        self._quat_entries, self.single = q, q.ndim == 1

    def __reduce__(self) -> Any:
        return Rotation, (self._quat_entries,)

    def __getattr__(self, name: str) -> Any:
        return getattr(real_object(Rotation, (self._quat_entries,), {}), name)

    def __len__(self) -> Any:
        if self.single:
            raise TypeError("Single rotation has no len().")
        return len(self._quat_entries)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, key: Any) -> Any:
        if self.single:
            raise TypeError("Single rotation is not subscriptable.")
        return _Rotation(self._quat_entries[key, ...].copy())

    def __setitem__(self, key: Any, value: Any) -> None:
        self._quat_entries[key, ...] = _quaternions(value)

    def __iter__(self) -> Any:
        for k in range(len(self)):
            yield self[k]

    def __mul__(self, other: Any) -> Any:
        return compose(self, other)

    def __pow__(self, n: Any) -> Any:
        if isinstance(n, int) and n in (1, -1):
            return _Rotation(self.as_quat()) if n == 1 else self.inv()
        return from_rotvec(n * self.as_rotvec())

    def inv(self) -> Any:
        return _Rotation(self._quat_entries * np.array([-1.0, -1.0, -1.0, 1.0]))

    def apply(self, vectors: Any, inverse: Any = False) -> Any:
        return apply(self, vectors, inverse)

    def as_quat(self, canonical: Any = False, *, scalar_first: Any = False) -> Any:
        q = _canonical(self._quat_entries) if canonical else self._quat_entries.copy()
        return np.roll(q, 1, axis=-1) if scalar_first else q

    def as_matrix(self) -> Any:
        x, y, z, w = _parts(self._quat_entries)
        rows = (
            _joined(w * w + x * x - y * y - z * z, 2 * (x * y - z * w), 2 * (x * z + y * w)),
            _joined(2 * (x * y + z * w), w * w - x * x + y * y - z * z, 2 * (y * z - x * w)),
            _joined(2 * (x * z - y * w), 2 * (y * z + x * w), w * w - x * x - y * y + z * z),
        )
        return np.stack(rows, axis=-2)

    def as_rotvec(self, degrees: Any = False) -> Any:
        q = _canonical(self._quat_entries)
        square = np.sum(q[..., :3] ** 2, axis=-1, keepdims=True)
        sine = np.sqrt(np.where(square < 1e-5, 1.0, square))
        series = 1.0 + square * (1 / 6 + square * (3 / 40 + square * 15 / 336))
        ratio = np.where(square < 1e-5, series, np.arctan2(sine, q[..., 3:]) / sine)
        vectors = 2.0 * ratio * q[..., :3]
        return np.degrees(vectors) if degrees else vectors

    def as_mrp(self) -> Any:
        q = self._quat_entries
        return np.where(q[..., 3:] < 0, -q[..., :3], q[..., :3]) / (1.0 + np.abs(q[..., 3:]))

    def magnitude(self) -> Any:
        return np.linalg.norm(self.as_rotvec(), axis=-1)

    def as_euler(self, seq: Any, degrees: Any = False, **options: Any) -> Any:
        """After Bernardes and Viollet (2022)."""
        if len(seq) != 3:
            raise ValueError("Expected 3 axes.")
        (i, j, k), q = _axes(seq), _parts(self._quat_entries)
        is_proper, k = i == k, 3 - i - j
        sign = (i - j) * (j - k) * (k - i) // 2
        a, b, c, d = q[3], q[i], q[j], sign * q[k]
        if not is_proper:
            a, b, c, d = a - c, b + d, c + a, d - b
        middle = 2.0 * np.arctan2(np.hypot(c, d), np.hypot(a, b))
        if np.any((middle <= 1e-7) | (middle >= np.pi - 1e-7)):
            angles = _locked_angles(self._quat_entries, seq, tuple(options.items()))
        else:
            half_sum, half_gap = np.arctan2(b, a), np.arctan2(d, c)
            turns = [half_sum - half_gap, middle, half_sum + half_gap]
            if not is_proper:
                turns[1:] = middle - np.pi / 2, sign * turns[2]
            angles = _joined(*(turns if seq.islower() else turns[::-1]))
            angles = angles - 2.0 * np.pi * np.sign(angles) * (np.abs(angles) > np.pi)
        return np.degrees(angles) if degrees else angles


@method(Rotation, "__mul__")
def compose(left: Any, right: Any) -> Any:
    if not isinstance(right, Rotation):
        refuse("a `Rotation` can only be multiplied by another")
    return _Rotation(_unit(_product(_quaternions(left), _quaternions(right))))


@method(Rotation)
def apply(rotation: Any, vectors: Any, inverse: Any = False) -> Any:
    v, q = _vectors(vectors, 3, "vectors"), _quaternions(rotation)
    axis = -q[..., :3] if inverse else q[..., :3]
    turn = 2.0 * np.cross(axis, v)
    return v + q[..., 3:] * turn + np.cross(axis, turn)


@implements(Rotation.from_quat)
def from_quat(quat: Any, *, scalar_first: Any = False) -> Any:
    q = _vectors(quat, 4, "quat")
    if not np.all(np.sum(q * q, axis=-1) > 0):
        raise ValueError("Found zero norm quaternions in `quat`.")
    return _Rotation(_unit(np.roll(q, -1, axis=-1) if scalar_first else q))


@implements(Rotation.from_rotvec)
def from_rotvec(rotvec: Any, degrees: Any = False) -> Any:
    v = _vectors(rotvec, 3, "rot_vec")
    v = 0.5 * (np.radians(v) if degrees else v)
    square = np.sum(v * v, axis=-1, keepdims=True)
    is_small = square < 1e-4
    angle = np.sqrt(np.where(is_small, 1.0, square))
    sinc = np.where(
        is_small, 1 - square / 6 * (1 - square / 20 * (1 - square / 42)), np.sin(angle) / angle
    )
    cosine = np.where(
        is_small, 1 - square / 2 * (1 - square / 12 * (1 - square / 30)), np.cos(angle)
    )
    return _Rotation(np.concatenate((sinc * v, cosine), axis=-1))


@implements(Rotation.from_mrp)
def from_mrp(mrp: Any) -> Any:
    v = _vectors(mrp, 3, "mrp")
    square = np.sum(v * v, axis=-1, keepdims=True)
    return _Rotation(np.concatenate((2.0 * v, 1.0 - square), axis=-1) / (1.0 + square))


@implements(Rotation.from_euler)
def from_euler(seq: Any, angles: Any, degrees: Any = False) -> Any:
    axes, halves = _axes(seq), 0.5 * np.atleast_1d(np.asarray(angles, np.float64))
    if halves.shape[-1] != len(axes):
        refuse("the last axis of `angles` must have one entry for each axis of the sequence")
    halves = np.radians(halves) if degrees else halves
    turns, q = _parts(halves, len(axes)), None
    for axis, half in zip(axes, turns if seq.islower() else turns[::-1]):
        parts = [np.sin(half) if k == axis else np.zeros_like(half) for k in (0, 1, 2)]
        turn = _joined(*parts, np.cos(half))
        q = turn if q is None else _product(turn, q)
    return _Rotation(q)


@implements(Rotation.from_matrix)
def from_matrix(matrix: Any) -> Any:
    m = np.array(matrix, np.float64)
    if m.ndim < 2 or m.shape[-2:] != (3, 3):
        raise ValueError("Expected `matrix` to have shape (..., 3, 3).")
    if not np.all(np.linalg.det(constant(m)) > 0):
        raise ValueError("Non-positive determinant in a rotation matrix.")
    # Newton's iteration for the nearest rotation. Its steps after convergence settle the slopes.
    settled = 0
    for _ in range(100):
        m, previous = 0.5 * (m + np.swapaxes(np.linalg.inv(m), -1, -2)), m
        settled += int(np.max(np.abs(m - previous), initial=0.0) < 1e-9)
        if settled == 3:
            break
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = [_parts(m[..., k, :], 3) for k in (0, 1, 2)]
    # Each is the quaternion times one of its entries. The largest entry loses the least.
    options = (
        _joined(1 + xx - yy - zz, xy + yx, xz + zx, zy - yz),
        _joined(xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx),
        _joined(xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy),
        _joined(zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz),
    )
    best = np.asarray(np.argmax(_joined(xx, yy, zz, xx + yy + zz), axis=-1))[..., None]
    return _Rotation(_unit(np.select([best == k for k in (0, 1, 2, 3)], options)))


@implements(Rotation.identity)
def identity(num: Any = None) -> Any:
    return _Rotation(np.zeros(4 if num is None else (num, 4)) + np.array([0.0, 0.0, 0.0, 1.0]))


@implements(Rotation.concatenate)
def concatenate(rotations: Any) -> Any:
    if isinstance(rotations, Rotation):
        return _Rotation(_quaternions(rotations).copy())
    return _Rotation(np.concatenate([np.atleast_2d(_quaternions(each)) for each in rotations]))


@registry.stands_for(Slerp)
class _Slerp(Remade):
    def __init__(self, times: Any, q: Any) -> None:
        self.times, self.rotations = times, _Rotation(q[:-1])
        self.rotvecs = compose(self.rotations.inv(), _Rotation(q[1:])).as_rotvec()

    def __call__(self, times: Any) -> Any:
        at, knots = np.asarray(times, np.float64), self.times
        if at.ndim > 1 or np.any((at < knots[0]) | (at > knots[-1])):
            raise ValueError("Interpolation times must be a vector within the range of the times.")
        k = np.maximum(np.searchsorted(knots, at) - 1, 0)
        fraction = np.asarray((at - knots[k]) / (knots[k + 1] - knots[k]))
        return compose(self.rotations[k], from_rotvec(fraction[..., None] * self.rotvecs[k]))


@implements(Slerp)
def slerp(times: Any, rotations: Any) -> Any:
    knots, q = np.array(times, np.float64), _quaternions(rotations).copy()
    if q.ndim != 2 or len(q) < 2 or knots.shape != q.shape[:1] or np.any(knots[1:] <= knots[:-1]):
        raise ValueError("Expected at least 2 rotations, at as many strictly increasing times.")
    return _Slerp(knots, q).remember(Slerp, knots, _Rotation(q))
