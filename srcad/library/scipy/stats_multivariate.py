"""The densities of `scipy.stats` in several variables."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from scipy import special, stats

from srcad.library.numpy import linalg_kernels as kernels
from srcad.library.numpy.linalg import solve_with
from srcad.library.python.numbers import constant
from srcad.library.scipy.standins import made_from, real_object
from srcad.library.tools import UnsupportedError, method, refuse
from srcad.library.tools.interpreter import registry

_NORMAL, _STUDENT = type(stats.multivariate_normal), type(stats.multivariate_t)
_DIRICHLET, _FROZEN_NORMAL = type(stats.dirichlet), type(stats.multivariate_normal())
_SINGULAR = 1e6 * np.finfo(np.float64).eps  # SciPy's bound on the ratio of the eigenvalues


def _squeezed(x: Any) -> Any:
    return np.squeeze(x)[()] if x.ndim else x


def _matrix(spread: Any, dimension: Any) -> Any:
    if spread.ndim > 2:
        raise ValueError("Array 'cov' must be at most two-dimensional")
    if spread.ndim and (len(spread) != dimension or spread.shape[-1] != dimension):
        raise ValueError("Dimension mismatch between the mean and the covariance")
    return spread if spread.ndim == 2 else spread * np.eye(dimension)


def _is_singular(matrix: Any, allow_singular: Any) -> Any:
    """With SciPy's errors, unless the matrix is safely positive definite."""
    if not np.all(np.isfinite(matrix)):
        raise ValueError("array must not contain infs or NaNs")
    values = np.linalg.eigvalsh(constant(matrix))
    bound = _SINGULAR * np.max(np.abs(values))
    if values[0] < -bound:
        raise ValueError("The input matrix must be symmetric positive semidefinite.")
    if values[0] <= bound and not allow_singular:
        raise LinAlgError("The input matrix must be symmetric positive definite.")
    return values[0] <= bound


def _factor(matrix: Any, allow_singular: Any) -> Any:
    if _is_singular(matrix, allow_singular):
        raise UnsupportedError("cannot compile a density whose covariance is singular")
    return kernels.cholesky(matrix)


def _whitened(x: Any, mean: Any, spread: Any, allow_singular: Any) -> Any:
    """The squared Mahalanobis distances, half the log-determinant, and the dimension."""
    x, spread = np.asarray(x, np.float64), np.asarray(1.0 if spread is None else spread, np.float64)
    centre = np.zeros(len(spread) if spread.ndim == 2 else 1) if mean is None else mean
    centre = np.atleast_1d(np.asarray(centre, np.float64))
    if centre.ndim != 1:
        raise ValueError("Array 'mean' must be a vector")
    dimension = len(centre)
    if x.ndim < 2 and dimension == 1:
        x = x[..., None]
    factor, offsets = _factor(_matrix(spread, dimension), allow_singular), x - centre
    flat = solve_with(kernels.solve_triangular, factor, offsets.reshape(-1, dimension).T, True)
    squares = np.sum(flat * flat, axis=0).reshape(offsets.shape[:-1])[()]
    return _squeezed(squares), np.sum(np.log(np.diagonal(factor))), dimension


@method(_NORMAL, "logpdf")
def normal_logpdf(
    self: Any, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False
) -> Any:
    squares, half_log_det, dimension = _whitened(x, mean, cov, allow_singular)
    return -0.5 * (squares + dimension * math.log(2.0 * math.pi)) - half_log_det


@method(_STUDENT, "logpdf")
def student_logpdf(self: Any, x: Any, loc: Any = None, shape: Any = 1, df: Any = 1) -> Any:
    df = 1 if df is None else df
    if not df > 0:
        raise ValueError("'df' must be greater than zero.")
    if df == np.inf:
        return normal_logpdf(self, x, loc, shape)
    squares, half_log_det, dimension = _whitened(x, loc, shape, True)
    power = 0.5 * (df + dimension)
    height = special.gammaln(power) - special.gammaln(0.5 * df)
    spread = half_log_det + 0.5 * dimension * np.log(df * math.pi)
    return height - spread - power * np.log1p(squares / df)


def _concentrations(alpha: Any) -> Any:
    alpha = np.asarray(alpha)
    if alpha.dtype.kind == "c":
        refuse("cannot follow a Dirichlet distribution with complex parameters")
    if alpha.ndim != 1 or np.min(alpha) <= 0:
        raise ValueError("The parameters must be a vector of numbers greater than 0")
    return alpha


@method(_DIRICHLET, "logpdf")
def dirichlet_logpdf(self: Any, x: Any, alpha: Any) -> Any:
    x, alpha = np.asarray(x), _concentrations(alpha)
    if x.dtype.kind in "bc" or alpha.dtype.kind == "b":
        refuse("cannot follow a Dirichlet density for these dtypes", "Pass real floats.")
    if len(x) == len(alpha) - 1:
        x = np.concatenate((x, 1 - np.sum(x, axis=0, keepdims=True)))
    if len(x) != len(alpha) or np.min(x) < 0 or np.max(x) > 1 or np.any((x.T == 0) & (alpha < 1)):
        raise ValueError("Vector 'x' must have one entry in [0, 1] for each parameter")
    if np.any(np.abs(np.sum(x, axis=0) - 1.0) > 1e-9):
        raise ValueError("The input vector 'x' must lie within the normal simplex.")
    normaliser = np.sum(special.gammaln(alpha)) - special.gammaln(np.sum(alpha))
    return _squeezed(np.sum(special.xlogy(alpha - 1, x.T).T, axis=0) - normaliser)


def pdf(self: Any, *args: Any, **kwargs: Any) -> Any:
    return np.exp(self.logpdf(*args, **kwargs))


class Frozen:
    """A distribution with its parameters, made inside the function."""

    def __init__(self, distribution: Any, **parameters: Any) -> None:
        self._distribution, self._parameters = distribution, parameters

    def logpdf(self, x: Any) -> Any:
        return self._distribution.logpdf(x, **self._parameters)

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))

    def __getattr__(self, name: str) -> Any:
        if name in ("mean", "loc", "alpha") and np.ndim(self._parameters.get(name, 0)) == 1:
            return self._parameters[name]
        return getattr(real_object(self._distribution, (), self._parameters), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("mean", "loc", "shape", "df", "alpha", "cov_object", "random_state"):
            refuse(f"cannot follow an assignment to `{name}` here", "Make a new distribution.")
        object.__setattr__(self, name, value)

    def __reduce__(self) -> Any:
        return made_from, (self._distribution, (), self._parameters)


@registry.stands_for(_FROZEN_NORMAL)
class _FrozenNormal(Frozen):
    pass


@registry.stands_for(type(stats.multivariate_t()))
class _FrozenStudent(Frozen):
    pass


@registry.stands_for(type(stats.dirichlet([1.0])))
class _FrozenDirichlet(Frozen):
    pass


def _kept(mean: Any, spread: Any, allow_singular: Any) -> Any:
    """SciPy factors it at once: it raises its errors then, and misses later writes."""
    if not isinstance(spread, (np.ndarray, np.number, list, tuple, float)):
        return spread
    kept = np.array(spread, np.float64)
    implied = len(kept) if kept.ndim == 2 else 1
    dimension = implied if mean is None else np.size(mean)
    _is_singular(_matrix(kept, dimension), allow_singular)
    return kept


def _centre(given: Any) -> Any:
    """SciPy keeps an array of doubles itself, and reads a list at once."""
    return None if given is None else np.asarray(given, np.float64)


@method(_NORMAL, "__call__")
def freeze_normal(self: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    kept = _kept(mean, cov, allow_singular)
    return _FrozenNormal(self, mean=_centre(mean), cov=kept, allow_singular=allow_singular)


@method(_STUDENT, "__call__")
def freeze_student(self: Any, loc: Any = None, shape: Any = 1, df: Any = 1) -> Any:
    if df is not None and not df > 0:
        raise ValueError("'df' must be greater than zero.")
    return _FrozenStudent(self, loc=_centre(loc), shape=_kept(loc, shape, False), df=df)


@method(_DIRICHLET, "__call__")
def freeze_dirichlet(self: Any, alpha: Any) -> Any:
    return _FrozenDirichlet(self, alpha=_concentrations(alpha))


@method(_FROZEN_NORMAL, "logpdf")
def frozen_normal_logpdf(self: Any, x: Any) -> Any:
    spread = self.cov_object
    if not hasattr(spread, "_psd") or spread._rank < self.dim:
        return normal_logpdf(None, x, self.mean, self.cov, self.allow_singular)
    # It goes by its factors, while `cov` is the caller's array and may have changed since.
    x = np.asarray(x, np.float64)
    x = x[..., None] if x.ndim < 2 and len(self.mean) == 1 else x
    squares = _squeezed(np.sum(((x - self.mean) @ spread._LP) ** 2, axis=-1))
    return -0.5 * (squares + len(self.mean) * math.log(2.0 * math.pi) + spread._log_pdet)


for _kind in (_NORMAL, _STUDENT, _DIRICHLET, _FROZEN_NORMAL):
    method(_kind)(pdf)
