"""`splu` and `factorized`: SciPy factors the matrix once, and the derivatives reuse the factors."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import linalg

from srcad.library.scipy.sparse_entries import SPARSE, example, frozen, settled, variation
from srcad.library.scipy.standins import real_object
from srcad.library.tools import add_rule, host, implements, method, portable, refuse
from srcad.library.tools.interpreter import registry


@portable
def factored_solve(factors: Any, b: Any, trans: str) -> Any:
    return factors.solve(b, trans).astype(b.dtype, casting="safe", copy=False)


def _solve(factors: Any, moving: Any, b: Any, flipped: bool) -> Any:
    """`moving` are the triplets that vary as the factored matrix does, or None."""
    return host(factored_solve, (factors, b, "T" if flipped else "N"), like=(b.shape, b.dtype))


def _solve_vjp(d_x: Any, x: Any, factors: Any, moving: Any, b: Any, flipped: bool) -> Any:
    d_b = _solve(factors, moving, d_x, not flipped)
    if moving is None:
        return None, None, d_b, None
    terms = -d_b[moving[2 if flipped else 1]] * x[moving[1 if flipped else 2]]
    return None, (terms if terms.ndim == 1 else np.sum(terms, axis=1), None, None), d_b, None


add_rule(_solve, vjp=_solve_vjp)


def _checked_solve(factors: Any, moving: Any, rhs: Any, trans: str) -> Any:
    b = np.asarray(rhs)
    if b.dtype.char not in "dD" or b.ndim not in (1, 2) or trans not in ("N", "T", "H"):
        refuse("cannot differentiate this solve except for a vector or a matrix of doubles")
    if trans == "H":
        return np.conj(_solve(factors, moving, np.conj(b), True))
    return _solve(factors, moving, b, trans == "T")


@method(linalg.SuperLU)
def solve(factors: Any, rhs: Any, trans: str = "N") -> Any:
    return _checked_solve(factors, None, rhs, trans)


@registry.stands_for(linalg.SuperLU, is_frozen=True)
class _Factors:
    def __init__(self, matrix: Any, args: Any, kwargs: Any) -> None:
        self._given = (matrix, *args), kwargs
        self._factors = real_object(linalg.splu, (frozen(matrix), *args), kwargs)
        moving, self._dtype = variation(matrix), example(matrix)[1]
        # The matrix may hold an array that the function goes on to change.
        self._moving = None if moving is None else (moving[0].copy(), moving[1], moving[2])
        self.shape = matrix.shape

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        b = np.asarray(rhs, np.result_type(self._dtype, np.asarray(rhs).dtype))
        return _checked_solve(self._factors, self._moving, b, trans)

    def __getattr__(self, name: str) -> Any:
        is_fixed = self._moving is None
        return getattr(self._factors if is_fixed else real_object(linalg.splu, *self._given), name)

    def __reduce__(self) -> Any:
        return _itself, (self._factors,)


def _itself(factors: Any) -> Any:
    return factors


@implements(linalg.splu)
def splu(A: Any, *args: Any, **kwargs: Any) -> Any:
    A = settled(A)
    if not isinstance(A, SPARSE) or example(A)[1].char not in "dD":
        refuse("cannot differentiate `splu` except for a sparse matrix of doubles")
    return _Factors(A, args, kwargs)


@implements(linalg.factorized)
def factorized(A: Any) -> Any:
    return splu(A).solve
