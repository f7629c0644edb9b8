"""The classes of `np.polynomial`. The functions of its modules are followed as they are."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy import polynomial

from srcad.library.numpy.inspection import inexact
from srcad.library.tools import implements, method, refuse


def _mapping(series: Any) -> Any:
    """The offset and scale that take the domain to the window."""
    (low, high), (start, stop) = series.domain, series.window
    return (high * start - low * stop) / (high - low), (stop - start) / (high - low)


class Series:
    """What a class of `np.polynomial` makes inside a function."""

    def __init__(self, family: Any, coef: Any, domain: Any, window: Any) -> None:
        self.family, self.coef, self.domain, self.window = family, coef, domain, window

    def _with(self, coef: Any) -> Series:
        return Series(self.family, coef, self.domain, self.window)

    def __call__(self, arg: Any) -> Any:
        offset, scale = _mapping(self)
        return self.family[0](offset + scale * np.asarray(arg), self.coef)

    def deriv(self, m: Any = 1) -> Series:
        return self._with(self.family[1](self.coef, m, _mapping(self)[1]))

    def integ(self, m: Any = 1, k: Any = (), lbnd: Any = None) -> Series:
        offset, scale = _mapping(self)
        start = 0 if lbnd is None else offset + scale * lbnd
        return self._with(self.family[2](self.coef, m, k, start, 1.0 / scale))

    def degree(self) -> Any:
        return len(self.coef) - 1

    def _refuse(self, name: Any = None) -> Any:
        refuse(
            "a series that is made inside the function can only be evaluated, differentiated "
            "and integrated",
            "Use the functions of its module on `coef`.",
        )

    __getattr__ = __neg__ = __pow__ = __truediv__ = __eq__ = __iter__ = __len__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse


def _family(cls: Any, module: Any, prefix: str) -> None:
    family = tuple(getattr(module, prefix + name) for name in ("val", "der", "int"))
    usual = tuple(cls.domain.tolist())

    @implements(cls)
    def make(coef: Any, domain: Any = None, window: Any = None) -> Series:
        coef = np.array(inexact(coef), ndmin=1)
        if coef.ndim != 1 or len(coef) == 0:
            raise ValueError("Coefficient array is not 1-d, or is empty")
        limits = [
            np.array(inexact(usual if given is None else given)) for given in (domain, window)
        ]
        return Series(family, coef, *limits)

    @method(cls, "__call__")
    def evaluate(self: Any, arg: Any) -> Any:
        return make(self.coef, self.domain, self.window)(arg)


_family(polynomial.Polynomial, polynomial.polynomial, "poly")
_family(polynomial.Chebyshev, polynomial.chebyshev, "cheb")
_family(polynomial.Legendre, polynomial.legendre, "leg")
_family(polynomial.Laguerre, polynomial.laguerre, "lag")
_family(polynomial.Hermite, polynomial.hermite, "herm")
_family(polynomial.HermiteE, polynomial.hermite_e, "herme")


def _as_int(x: Any, desc: str) -> Any:
    return operator.index(x)


if hasattr(polynomial.polyutils, "_as_int"):  # a private helper would count as opaque
    implements(polynomial.polyutils._as_int)(_as_int)
