"""`np.linalg`: solves, determinants, norms and products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from srcad.library.numpy import linalg_kernels as kernels
from srcad.library.numpy.core import choose_where, reduce
from srcad.library.numpy.inspection import inexact
from srcad.library.numpy.linalg_kernels import adjoint, transposed
from srcad.library.numpy.products import conjugated
from srcad.library.numpy.reductions import root as square_root
from srcad.library.numpy.reductions import squared_modulus
from srcad.library.tools import implements, is_constant, static

_SlogdetResult: Any = type(np.linalg.slogdet(np.eye(1)))


def matrices(a: Any) -> Any:
    """A stack of matrices in a dtype that LAPACK takes."""
    a = inexact(a)
    if a.ndim < 2:
        raise LinAlgError("Array must be at least two-dimensional")
    if a.dtype.char not in "fdFD":
        raise TypeError("this array type is unsupported in linalg")
    return a


def square_matrices(a: Any) -> Any:
    a = matrices(a)
    if a.shape[-1] != a.shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    return a


def solve_with(solver: Any, a: Any, b: Any, *options: Any) -> Any:
    """Give `solver` a system of one dtype and batch shape. A vector `b` is one column."""
    b = inexact(b)
    if b.ndim == 1:
        return solve_with(solver, a, b[:, None], *options)[..., 0]
    if b.ndim == 0 or b.shape[-2] != a.shape[-1]:
        raise ValueError("the right-hand side does not match the matrix in its core dimension")
    dtype = np.result_type(a.dtype, b.dtype)
    a, b = np.asarray(a, dtype), np.asarray(b, dtype)
    if a.ndim > 2 or b.ndim > 2:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = np.broadcast_to(a, batch + a.shape[-2:]), np.broadcast_to(b, batch + b.shape[-2:])
    return solver(a, b, *options)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    return solve_with(kernels.solve, square_matrices(a), b)


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    return kernels.inverse(square_matrices(a))


@implements(np.linalg.det)
def det(a: Any) -> Any:
    return kernels.determinant(square_matrices(a))


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    return _SlogdetResult(*kernels.log_determinant(square_matrices(a)))


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    a = square_matrices(a)
    return adjoint(kernels.cholesky(adjoint(a))).copy() if upper else kernels.cholesky(a)


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if axes is not None:
        a = np.moveaxis(a, axes, tuple(range(-len(axes), 0)))
    shape = a.shape[b.ndim - a.ndim :]
    size = math.prod(shape)
    if a.size != size * size:
        raise LinAlgError("Input arrays must satisfy prod(a.shape[b.ndim:]) == prod(b.shape)")
    return solve(a.reshape(size, size), b.ravel()).reshape(shape)


@implements(np.linalg.tensorinv)
def tensorinv(a: Any, ind: int = 2) -> Any:
    a, ind = np.asarray(a), static(ind, "`ind`")
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    return inv(a.reshape(math.prod(a.shape[ind:]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    a = np.asarray(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    if not isinstance(n, (int, np.integer)):
        raise TypeError("exponent must be an integer")
    n = int(static(n, "the exponent") if a.dtype.kind not in "fc" else n)
    if n == 1:
        return a
    square, remaining = inv(a) if n < 0 else a, abs(n)
    if is_constant(n) and n:
        return _fixed_power(square, remaining)
    result = np.broadcast_to(kernels.below_diagonal(a) == 0, a.shape).astype(square.dtype)
    while remaining:
        if remaining % 2:
            result = result @ square
        remaining //= 2
        if remaining:
            square = square @ square
    return result


def _fixed_power(a: Any, n: int) -> Any:
    if n == 1:
        return a
    rest = _fixed_power(a @ a, n // 2)
    return rest @ a if n % 2 else rest


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Any:
    if len(arrays) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(arrays) == 2:
        return np.dot(arrays[0], arrays[1])
    factors = [np.asarray(factor) for factor in arrays]
    if any(factor.ndim != 2 for factor in factors[1:-1]) or factors[0].ndim > 2:
        raise LinAlgError("Array must be two-dimensional")
    if factors[-1].ndim > 2:
        raise LinAlgError("Array must be two-dimensional")
    backwards = factors[-1].ndim == 1  # products with a vector are the cheap ones
    product = factors[-1] if backwards else factors[0]
    for factor in factors[-2::-1] if backwards else factors[1:]:
        product = factor @ product if backwards else product @ factor
    return product


def root(total: Any, power: Any = 2) -> Any:
    """A root whose slope at 0 is 0, as a norm's is taken to be."""
    if is_constant(power) and power == 2:
        return square_root(total)
    zero = total == 0
    at_zero = np.inf if power < 0 else 0.0
    return choose_where(zero, at_zero, choose_where(zero, 1, total) ** (1.0 / power))


def _largest(x: Any, axis: Any, keepdims: Any) -> Any:
    return np.max(x, axis=axis, keepdims=keepdims, initial=0)


def _vector_norm(x: Any, order: Any, axis: Any, keepdims: Any) -> Any:
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order '{order}' for vectors")
    if order is None or order == 2:
        return root(reduce("sum", squared_modulus(x), axis, keepdims))
    sizes = np.abs(x)
    if order == np.inf:
        return _largest(sizes, axis, keepdims)
    if order == -np.inf:
        return reduce("min", sizes, axis, keepdims)
    if order == 0:
        return reduce("sum", (x != 0).astype(sizes.dtype), axis, keepdims)
    if order == 1:
        return reduce("sum", sizes, axis, keepdims)
    total = reduce("sum", sizes**order, axis, keepdims)
    return root(total, order).astype(sizes.dtype)


def _matrix_norm(x: Any, order: Any) -> Any:
    if order is None or order in ("fro", "f"):
        return root(reduce("sum", squared_modulus(x), (-2, -1)))
    if order == "nuc":
        return reduce("sum", np.linalg.svdvals(x), -1)
    if order in (2, -2):
        sizes = np.linalg.svdvals(x)
    elif order in (1, -1, np.inf, -np.inf):
        sizes = reduce("sum", np.abs(x), -2 if abs(order) == 1 else -1)
    else:
        raise ValueError("Invalid norm order for matrices.")
    return _largest(sizes, -1, False) if order > 0 else reduce("min", sizes, -1)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x, axis = inexact(x), static(axis, "`axis`")
    if axis is None and ord is None:
        return _vector_norm(x, 2, None, keepdims)
    axes = tuple(range(x.ndim)) if axis is None else axis
    axes = axes if isinstance(axes, tuple) else (int(axes),)
    if len(axes) == 1:
        return _vector_norm(x, ord, axes, keepdims)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    result = _matrix_norm(np.moveaxis(x, axes, (-2, -1)), static(ord, "`ord`"))
    return np.expand_dims(result, axes) if keepdims else result


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    return _vector_norm(inexact(x), ord, axis, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    x, p = matrices(x), static(p, "`p`")
    if x.shape[-2] * x.shape[-1] == 0:
        raise LinAlgError("cond is not defined on empty arrays")
    if p is None or p in (2, -2):
        s = np.linalg.svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
        return choose_where(np.isnan(ratio), np.inf, ratio)
    singular = slogdet(x)[0] == 0
    regular = np.where(np.asarray(singular)[..., None, None], kernels.below_diagonal(x) == 0, x)
    return choose_where(singular, np.inf, _matrix_norm(x, p) * _matrix_norm(inv(regular), p))


@implements(np.linalg.matmul)
def matmul(x1: Any, x2: Any, /) -> Any:
    return np.matmul(x1, x2)


@implements(np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> Any:
    if np.ndim(x) < 2:
        raise ValueError("Input array must be at least 2-dimensional")
    return transposed(np.asarray(x))


@implements(np.linalg.outer)
def outer(x1: Any, x2: Any, /) -> Any:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ValueError("Input arrays must be one-dimensional")
    return np.outer(x1, x2)


@implements(np.linalg.cross)
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    if np.shape(x1)[axis] != 3 or np.shape(x2)[axis] != 3:
        raise ValueError("Both input arrays must be (arrays of) 3-dimensional vectors")
    return np.cross(x1, x2, axis=axis)


@implements(np.linalg.diagonal)
def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    return np.diagonal(x, offset, -2, -1)


@implements(np.linalg.trace)
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    return np.sum(np.diagonal(x, offset, -2, -1), axis=-1, dtype=dtype)


@implements(np.linalg.tensordot)
def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Any:
    return np.tensordot(x1, x2, axes)


@implements(np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    left, right = np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)
    if left.shape[-1] != right.shape[-1]:
        raise ValueError("vecdot: the operands differ in their core dimension")
    return reduce("sum", conjugated(left) * right, -1)
