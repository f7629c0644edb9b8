"""The classes of `np.polynomial`. The functions of its modules are followed as they are."""

from __future__ import annotations

import operator
import types
from typing import Any, NamedTuple

import numpy as np
from numpy import polynomial

from srcad.library.numpy.degrees import (
    may_be_abridged,
    shortened,
    significant,
    trimmed,
    trimseq,
    whole,
)
from srcad.library.numpy.fallbacks import check_followed, leave_to_numpy
from srcad.library.numpy.inspection import inexact
from srcad.library.numpy.masked import in_class_of
from srcad.library.tools import implements, intrinsic, method, refuse
from srcad.library.tools.interpreter import registry

_KIND = "a series of `np.polynomial`"
_KINDS: Any = polynomial.Polynomial.__base__


def _mapping(series: Any) -> Any:
    """The offset and scale that take the domain to the window."""
    (low, high), (start, stop) = series.domain, series.window
    return (high * start - low * stop) / (high - low), (stop - start) / (high - low)


class Family(NamedTuple):
    """The functions of one module of `np.polynomial`."""

    val: Any
    der: Any
    int: Any
    add: Any
    sub: Any
    mul: Any
    pow: Any
    roots: Any
    kind: Any
    to_powers: Any
    times_x: Any  # it keeps zeros at the top


_STAND_INS: dict[type, Any] = {}  # for each of NumPy's classes, a subclass of `Series`


@intrinsic()
def _stand_in_for(kind: Any) -> Any:
    return _STAND_INS.get(kind)


def _series(family: Family, coef: Any, domain: Any, window: Any) -> Series:
    return _stand_in_for(family.kind)(family, coef, domain, window)  # type: ignore[no-any-return]


class Series:
    """What a class of `np.polynomial` makes inside a function."""

    __array_ufunc__ = None

    def __init__(self, family: Family, coef: Any, domain: Any, window: Any) -> None:
        self.family, self.coef, self.domain, self.window = family, coef, domain, window

    def _with(self, coef: Any) -> Series:
        return _series(self.family, coef, self.domain.copy(), self.window.copy())

    def _coefficients(self, other: Any) -> Any:
        if not isinstance(other, _KINDS):
            return other
        if not isinstance(other, self.family.kind):
            raise TypeError("Polynomial types differ")
        if np.any(self.domain != other.domain) or np.any(self.window != other.window):
            raise TypeError("Domains or windows differ")
        return other.coef

    def __reduce__(self) -> Any:
        return self.family.kind, (self.coef, self.domain, self.window)

    def __call__(self, arg: Any) -> Any:
        if isinstance(arg, _KINDS):
            leave_to_numpy(_KIND, "a composition")
        offset, scale = _mapping(self)
        if isinstance(arg, np.matrix):  # whose products are another thing
            return self.family.val(offset + scale * arg, self.coef)
        return in_class_of(arg, self.family.val(offset + scale * np.asarray(arg), self.coef))

    def deriv(self, m: Any = 1) -> Series:
        return self._with(self.family.der(self.coef, m, _mapping(self)[1]))

    def integ(self, m: Any = 1, k: Any = (), lbnd: Any = None) -> Series:
        offset, scale = _mapping(self)
        start = 0 if lbnd is None else offset + scale * lbnd
        return self._with(self.family.int(self.coef, m, k, start, 1.0 / scale))

    def roots(self) -> Any:
        offset, scale = _mapping(self)
        return (self.family.roots(self.coef) - offset) / scale

    def convert(self, domain: Any = None, kind: Any = None, window: Any = None) -> Series:
        """By way of powers, which lose no digits if they are one of the two bases anyway."""
        kind = self.family.kind if kind is None else kind
        if _stand_in_for(kind) is None or polynomial.Polynomial not in (kind, self.family.kind):
            leave_to_numpy(_KIND, "such a conversion")
        target: Series = kind([0.0], domain, window)
        (own_offset, own_scale), (new_offset, new_scale) = _mapping(self), _mapping(target)
        scale = own_scale / new_scale
        offset = own_offset - scale * new_offset
        terms = whole(self.family.to_powers(self.coef))
        coef = np.zeros_like(terms)
        for term in terms[::-1]:
            coef = offset * coef + scale * target.family.times_x(coef)[:-1]
            coef[0] += term
        return target._with(trimmed(coef))

    def degree(self) -> Any:
        return len(self.coef) - 1

    def mapparms(self) -> Any:
        return _mapping(self)

    def copy(self) -> Series:
        return self._with(self.coef.copy())

    __copy__ = copy  # NumPy's copies the coefficients too

    def __len__(self) -> Any:
        return len(self.coef)

    def __iter__(self) -> Any:
        return iter(self.coef)

    def __pos__(self) -> Series:
        return self

    def __neg__(self) -> Series:
        return self._with(-self.coef)

    def __add__(self, other: Any) -> Series:
        return self._with(self.family.add(self.coef, self._coefficients(other)))

    def __sub__(self, other: Any) -> Series:
        return self._with(self.family.sub(self.coef, self._coefficients(other)))

    def __rsub__(self, other: Any) -> Series:
        return self._with(self.family.sub(self._coefficients(other), self.coef))

    def __mul__(self, other: Any) -> Series:
        return self._with(self.family.mul(self.coef, self._coefficients(other)))

    def __pow__(self, power: Any) -> Series:
        return self._with(self.family.pow(self.coef, power, 100))

    def __truediv__(self, other: Any) -> Series:
        if not np.isscalar(other):
            raise TypeError("a series can only be divided by a number")
        if other == 0:
            raise ZeroDivisionError
        return self._with(trimseq(self.coef) / other)

    __radd__, __rmul__ = __add__, __mul__

    def __eq__(self, other: Any) -> Any:
        leave_to_numpy(_KIND, "this operator")

    __floordiv__ = __mod__ = __divmod__ = __rfloordiv__ = __rmod__ = __rdivmod__ = __eq__

    def __getattr__(self, name: str) -> Any:
        if not hasattr(polynomial.Polynomial, name):
            raise AttributeError(f"a series has no attribute '{name}'")
        leave_to_numpy(_KIND, f"`{name}`")


def _copy_of(module: Any, **replaced: Any) -> Any:
    """A module whose functions have the same source, and find `replaced` among their globals."""
    made = types.ModuleType(module.__name__)
    names = vars(made)
    names.update(vars(module))
    for name, member in vars(module).items():
        if isinstance(member, types.FunctionType) and member.__module__ == module.__name__:
            names[name] = types.FunctionType(member.__code__, names, name, member.__defaults__)
            names[name].srcad_original = member
    names.update(replaced)
    return made


def _as_int(x: Any, desc: str) -> Any:
    return operator.index(x)


def _untrimmed(seq: Any) -> Any:
    return seq


_UTILITIES = _copy_of(polynomial.polyutils, trimseq=_untrimmed, _as_int=_as_int)


def _trim_only_the_result(function: Any, source: Any) -> None:
    @implements(function)
    def arithmetic(*args: Any, **kwargs: Any) -> Any:
        return trimmed(whole(source(*[whole(arg) for arg in args], **kwargs)))


def _follow_without_trimming(module: Any, prefix: str) -> Any:
    """NumPy's own source, but for the zeros that it drops on the way, whose derivatives count.

    It takes a short cut for a lone zero, so another zero goes on top where that would matter.
    Gives the product with `x`, untrimmed.
    """
    source = _copy_of(module, pu=_UTILITIES)
    times_x, value, derivative, integral, straight = (
        getattr(source, prefix + name) for name in ("mulx", "val", "der", "int", "line")
    )
    slope = float(straight(0.0, 1.0)[1])

    def mulx(c: Any) -> Any:
        return times_x(np.pad(_UTILITIES.as_series([c])[0], (0, 1)))[:-1]

    def from_powers(pol: Any) -> Any:
        terms = np.array(inexact(pol), ndmin=1)
        if terms.ndim != 1 or len(terms) == 0:
            raise ValueError("Coefficient array is not 1-d, or is empty")
        result = terms[-1:].copy()
        for k in range(len(terms) - 2, -1, -1):
            result = mulx(result).copy()
            result[0] += terms[k]
        return result

    setattr(source, f"{prefix}mulx", mulx)
    setattr(source, f"poly2{prefix}", from_powers)
    names = [prefix + name for name in ("add", "sub", "mul", "mulx", "pow")]
    for name in names if prefix == "poly" else [*names, f"{prefix}2poly", f"poly2{prefix}"]:
        _trim_only_the_result(getattr(module, name), getattr(source, name))

    @implements(getattr(module, f"{prefix}line"))
    def line(off: Any, scl: Any) -> Any:
        if np.ndim(off) or np.ndim(scl):
            return straight(off, scl)
        terms = np.array([off + scl if prefix == "lag" else off, slope * scl])
        if np.asarray(off).dtype != terms.dtype:  # the dtype then depends on the degree
            return straight(off, scl)
        return terms if scl != 0 else shortened(terms, 1)

    @implements(getattr(module, f"{prefix}val"))
    def val(x: Any, c: Any, tensor: Any = True) -> Any:
        return value(x, whole(c), tensor)

    @implements(getattr(module, f"{prefix}der"))
    def der(c: Any, m: Any = 1, scl: Any = 1, axis: Any = 0) -> Any:
        result = derivative(whole(c), m, scl, axis)
        return shortened(result, max(len(c) - m, 1)) if may_be_abridged(c) else result

    @implements(getattr(module, f"{prefix}int"))
    def integrate(
        c: Any, m: Any = 1, k: Any = (), lbnd: Any = 0, scl: Any = 1, axis: Any = 0
    ) -> Any:
        terms = np.array(c, ndmin=1)
        if terms.ndim != 1:
            return integral(c, m, k, lbnd, scl, axis)
        if len(terms) == 0 and m:
            raise IndexError("there are no coefficients to integrate")
        result = integral(np.pad(np.atleast_1d(whole(c)), (0, 1)), m, k, lbnd, scl, axis)[:-1]
        is_zero = len(terms) == 1 and terms[0] * scl == 0
        return shortened(result, significant(result) if is_zero else len(terms) + m)

    return mulx


def _family(cls: Any, module: Any, prefix: str) -> None:
    names = ("val", "der", "int", "add", "sub", "mul", "pow", "roots")
    family = Family(
        **{name: getattr(module, prefix + name) for name in names},
        kind=cls,
        to_powers=getattr(module, f"{prefix}2poly", _untrimmed),
        times_x=_follow_without_trimming(module, prefix),
    )
    _STAND_INS[cls] = registry.stands_for(cls)(type(cls.__name__, (Series,), {}))
    usual = tuple(cls.domain.tolist())

    @implements(cls)
    def make(coef: Any, domain: Any = None, window: Any = None, symbol: str = "x") -> Series:
        check_followed(_KIND)
        if symbol != "x":
            refuse("cannot follow a series with a symbol of its own", "Leave `symbol` out.")
        coef = np.array(inexact(coef), ndmin=1)
        if coef.ndim != 1 or len(coef) == 0:
            raise ValueError("Coefficient array is not 1-d, or is empty")
        limits = [
            np.array(inexact(usual if given is None else given)) for given in (domain, window)
        ]
        if limits[0].shape != (2,) or limits[1].shape != (2,):
            raise ValueError("The domain or the window has the wrong number of elements.")
        return _series(family, coef, *limits)

    @method(cls, "__call__")
    def evaluate(self: Any, arg: Any) -> Any:
        return make(self.coef, self.domain, self.window)(arg)


_family(polynomial.Polynomial, polynomial.polynomial, "poly")
_family(polynomial.Chebyshev, polynomial.chebyshev, "cheb")
_family(polynomial.Legendre, polynomial.legendre, "leg")
_family(polynomial.Laguerre, polynomial.laguerre, "lag")
_family(polynomial.Hermite, polynomial.hermite, "herm")
_family(polynomial.HermiteE, polynomial.hermite_e, "herme")


@implements(polynomial.polyutils.trimcoef)
def trimcoef(c: Any, tol: Any = 0) -> Any:
    if tol < 0:
        raise ValueError("tol must be non-negative")
    (terms,) = _UTILITIES.as_series([whole(c)])
    is_large = np.abs(terms) > tol
    count = significant(is_large)
    if tol > 0 or np.any(np.isnan(terms)):  # what is dropped then stays so nearby
        return terms[:count].copy() if np.any(is_large) else terms[:1] * 0
    return shortened(terms, count)


@implements(polynomial.polynomial.polyfromroots)
def polyfromroots(roots: Any) -> Any:
    if len(roots) == 0:
        return np.ones(1)
    return np.poly(np.asarray(roots) + np.float64(0))[::-1].copy()


if hasattr(polynomial.polyutils, "_as_int"):  # a private helper would count as opaque
    implements(polynomial.polyutils._as_int)(_as_int)
