"""Products of arrays. All but the element-wise ones come down to `matmul`."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.axes import axes_of, other_axes, picked, upto, volume
from srcad.library.numpy.core import into, is_known
from srcad.library.numpy.results import exactly_into
from srcad.library.tools import implements, method, static


def conjugated(a: Any) -> Any:
    return np.conjugate(a) if a.dtype.kind == "c" else a


with np.errstate(invalid="ignore"):
    _SKIPS_A_ZERO_FACTOR = bool(np.dot(0.0, [np.inf, np.inf])[0] == 0)


def _as_blas_sees(a: Any, factor: Any) -> Any:
    """It does not look at an array that a lone zero multiplies."""
    if _SKIPS_A_ZERO_FACTOR and a.ndim in (1, 2) and np.result_type(a, factor).char in "fdFD":
        is_skipped = np.all(factor == 0) & (factor.size == 1) & (a.size > 1)
        a = np.where(is_skipped & ~np.isfinite(a), a.dtype.type(0), a)
    return a


@method(np.ndarray)
@implements(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if not a.ndim or not b.ndim:
        return into(out, _as_blas_sees(a, b) * b if a.ndim else _as_blas_sees(b, a) * a)
    if max(a.ndim, b.ndim) == 2 and (is_known(a.shape[-1], 1) or is_known(b.shape[0], 1)):
        a, b = _as_blas_sees(a, b), _as_blas_sees(b, a)
    return exactly_into(out, a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2)))


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Any:
    return conjugated(np.reshape(a, -1)) @ np.reshape(b, -1)


@implements(np.inner)
def inner(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    return dot(a, b.swapaxes(-1, -2) if a.ndim and b.ndim > 1 else b)


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return into(out, np.reshape(a, -1)[:, None] * np.reshape(b, -1))


@implements(np.vecdot)
def vecdot(x1: Any, x2: Any, out: Any = None, *, axis: Any = -1) -> Any:
    a, b = np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError("vecdot: the operands differ in their core dimension")
    terms = conjugated(a) * b
    return into(out, terms.sum(-1, terms.dtype))


def _check_ranks(matrices: Any, vectors: Any) -> None:
    if matrices.ndim < 2 or vectors.ndim < 1:
        raise ValueError("an input operand does not have enough dimensions")


def matvec(x1: Any, x2: Any, out: Any = None) -> Any:
    a, b = np.asarray(x1), np.asarray(x2)
    _check_ranks(a, b)
    return into(out, a @ b if b.ndim == 1 else (a @ b[..., None])[..., 0])


def vecmat(x1: Any, x2: Any, out: Any = None) -> Any:
    a, b = conjugated(np.asarray(x1)), np.asarray(x2)
    _check_ranks(b, a)
    return into(out, a @ b if a.ndim == 1 else (a[..., None, :] @ b)[..., 0, :])


if hasattr(np, "matvec"):  # NumPy 2.2
    implements(np.matvec)(matvec)
    implements(np.vecmat)(vecmat)


def _merged(a: Any, *groups: tuple[int, ...]) -> Any:
    """One axis for each group of axes that is not empty."""
    order = sum(groups, ())
    extents = tuple([volume(picked(a.shape, group)) for group in groups if group])
    moved = a.transpose(order)
    return moved if len(extents) == a.ndim else moved.reshape(extents)


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if not np.iterable(axes):
        axes = tuple([a.ndim - axes + k for k in upto(axes)]), upto(axes)
    summed_a, summed_b = axes_of(axes[0], a.ndim), axes_of(axes[1], b.ndim)
    if picked(a.shape, summed_a) != picked(b.shape, summed_b):
        raise ValueError("shape-mismatch for sum")
    if not summed_a:
        return np.multiply.outer(a, b)
    free_a, free_b = other_axes(summed_a, a.ndim), other_axes(summed_b, b.ndim)
    product = _merged(a, free_a, summed_a) @ _merged(b, summed_b, free_b)
    extents = picked(a.shape, free_a) + picked(b.shape, free_b)
    return product if len(extents) == product.ndim else product.reshape(extents)


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    rank = max(a.ndim, b.ndim)
    if not a.ndim or not b.ndim:
        return a * b
    a, b = a[(None,) * (rank - a.ndim)], b[(None,) * (rank - b.ndim)]
    blocks = a[(slice(None), None) * rank] * b[(None, slice(None)) * rank]
    return blocks.reshape([m * n for m, n in zip(a.shape, b.shape)])


_CROSS_LENGTHS = (2, 3) if np.lib.NumpyVersion(np.__version__) < "2.5.0" else (3,)


def _components(a: Any, axis: Any) -> Any:
    a = np.moveaxis(a, axis, 0)
    count = static(len(a), "the length of the vectors of a cross product")
    if count not in _CROSS_LENGTHS:
        raise ValueError(f"incompatible dimensions for cross product: vectors of length {count}")
    return [a[k] for k in upto(count)]


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = _components(a, axisa), _components(b, axisb)
    z = u[0] * v[1] - u[1] * v[0]
    if len(u) == len(v) == 2:
        return z
    u, v = [*u, 0], [*v, 0]
    parts = [u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], z]
    return np.moveaxis(np.stack(parts, -1), -1, axisc)


@method(np.ndarray)
@implements(np.trace)
def trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1, dtype, out)
