"""The commonest routines of BLAS and LAPACK, which some packages call directly for speed."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

from srcad.library.scipy.linalg_functions import scaled_length
from srcad.library.scipy.standins import real_object
from srcad.library.tools import (
    UnsupportedError,
    host,
    implements,
    intrinsic,
    needs_derivative,
    portable,
    static,
)
from srcad.library.tools.interpreter import callbacks, trace
from srcad.library.tools.semantics import arrays, attributes, iteration

_Formula = TypeVar("_Formula")


@intrinsic()
def _fits(formula: Any, args: Any, options: Any) -> bool:
    try:
        inspect.signature(formula.function).bind(None, *args, **attributes.dict_entries(options))
    except TypeError:
        return False
    return True


def _routine(*reals: Any) -> Callable[[_Formula], _Formula]:
    """The formula gets the routine's dtype first. Any call that it cannot take stays opaque."""

    def declare(formula: _Formula) -> _Formula:
        for real in reals:
            _declare(real, np.dtype(complex if " z" in real.__name__ else float), formula)
        return formula

    return declare


def _declare(real: Any, dtype: Any, formula: Any) -> None:
    @implements(real)
    def routine(*args: Any, **options: Any) -> Any:
        if needs_derivative("BLAS and LAPACK") and _fits(formula, args, options):
            return formula(dtype, *args, **options)
        return real_object(real, args, options)


def _turned(a: Any, dtype: Any, how: Any) -> Any:
    a, how = np.asarray(a, dtype), static(how, "whether to transpose")
    return np.conj(a.T) if how == 2 else a.T if how else a


@_routine(blas.dgemm, blas.zgemm)
def gemm(
    dtype: Any,
    alpha: Any,
    a: Any,
    b: Any,
    beta: Any = 0.0,
    c: Any = None,
    trans_a: Any = 0,
    trans_b: Any = 0,
    overwrite_c: Any = 0,
) -> Any:
    left, right = _turned(a, dtype, trans_a), _turned(b, dtype, trans_b)
    if left.ndim != 2 or right.ndim != 2:
        raise UnsupportedError("cannot differentiate `gemm` except of matrices")
    product = (dtype.type(alpha) * (left @ right)).copy("F")
    if c is None:
        return product
    is_unread = (beta == 0) & ~np.isfinite(c)
    product += dtype.type(beta) * np.where(is_unread, 0, np.asarray(c, dtype))
    if overwrite_c and c.dtype == dtype and c.flags.f_contiguous:
        c[...] = product
        return c
    return product


@_routine(blas.ddot)
def dot(dtype: Any, x: Any, y: Any) -> Any:
    x, y = np.ravel(x, "F").astype(dtype), np.ravel(y, "F").astype(dtype)
    return float(x @ y[: len(x)])


@_routine(blas.dnrm2)
def nrm2(dtype: Any, x: Any) -> Any:
    return float(scaled_length(np.asarray(x, dtype).ravel()))


@portable
def is_definite(a: Any, lower: Any) -> Any:
    return np.bool_(scipy.linalg.lapack.dpotrf(a, lower)[1] == 0)


@_routine(lapack.dpotrf)
def potrf(dtype: Any, a: Any, lower: Any = 0) -> Any:
    a = np.asarray(a, dtype)
    if not host(is_definite, (a, lower), like=((), np.bool_)):
        raise UnsupportedError("cannot differentiate `potrf` unless it is positive definite")
    return np.asfortranarray(scipy.linalg.cholesky(a, bool(lower), check_finite=False)), 0


@_routine(lapack.dpotrs)
def potrs(dtype: Any, c: Any, b: Any, lower: Any = 0) -> Any:
    factor = np.asarray(c, dtype), bool(lower)
    x = scipy.linalg.cho_solve(factor, np.asarray(b, dtype), check_finite=False)
    return np.asfortranarray(x), 0


@_routine(lapack.dtrtrs)
def trtrs(dtype: Any, a: Any, b: Any, lower: Any = 0, trans: Any = 0) -> Any:
    a, b = np.asarray(a, dtype), np.asarray(b, dtype)
    if np.any(np.diagonal(a) == 0):
        raise UnsupportedError("cannot differentiate `trtrs` of a singular matrix")
    x = scipy.linalg.solve_triangular(a, b, trans, bool(lower), check_finite=False)
    return np.asfortranarray(x), 0


def _declare_lookup(lookup: Any) -> None:
    @intrinsic(lookup)
    def routines(*args: Any, **options: Any) -> Any:
        """The choice rests on the arrays' dtypes. Their order picks only between C and Fortran."""
        if not trace.offer("looking up routines", anywhere=True) or len(args) != 2:
            return callbacks.call_back(lookup, args, options)
        samples: Any = [np.empty(0, arrays.operand(a).dtype) for a in iteration.unpack(args[1])]
        return callbacks.evaluate(lookup, [static(args[0]), samples], options)


_declare_lookup(blas.get_blas_funcs)
_declare_lookup(lapack.get_lapack_funcs)
