"""`scipy.stats`: the distributions of one variable, frozen or not, and simple statistics.

A family gives formulas for its standard form. Location, scale, support and invalid parameters
are handled once, here, as SciPy handles them.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import special, stats

from srcad.library.numpy.core import choose_where
from srcad.library.numpy.inspection import inexact
from srcad.library.scipy import stats_families, stats_multivariate, stats_regression
from srcad.library.scipy.standins import made_from, real_object
from srcad.library.tools import UnsupportedError, implements, intrinsic, method, portable, refuse
from srcad.library.tools.interpreter import callbacks, lifting, registry, trace
from srcad.library.tools.ir import BOOL, ops
from srcad.library.tools.semantics import attributes, result_types
from srcad.library.tools.values import Bound, Host, Method

__all__ = ["stats_multivariate", "stats_regression"]

_FROZEN = type(stats.norm()).__mro__[1]
# What each function gives below the support, and above it.
_OUTSIDE = {
    "logpdf": (-np.inf, -np.inf),
    "pdf": (0.0, 0.0),
    "logpmf": (-np.inf, -np.inf),
    "pmf": (0.0, 0.0),
    "cdf": (0.0, 1.0),
    "logcdf": (-np.inf, 0.0),
    "sf": (1.0, 0.0),
    "logsf": (0.0, -np.inf),
}
_PARAMETERS = ("dist", "args", "kwds")
_SUMMARIES = ("mean", "var", "std", "entropy")


def _double(x: Any) -> Any:
    return np.asarray(x, np.float64)[()]


def _parameters(family: Any, args: Any, kwargs: Any) -> Any:
    """The shapes, the location, the scale, and whether they are valid."""
    names = (*family.shapes, "loc") if family.is_discrete else (*family.shapes, "loc", "scale")
    if len(args) > len(names) or any(key not in names[len(args) :] for key in kwargs):
        raise TypeError("these are not the parameters of the distribution")
    given = {"loc": 0.0, "scale": 1.0, **dict(zip(names, args)), **kwargs}
    if any(name not in given for name in names):
        raise TypeError("a shape parameter of the distribution is missing")
    shapes, scale = [_double(given[name]) for name in family.shapes], _double(given["scale"])
    return shapes, _double(given["loc"]), scale, (scale > 0) & family.is_valid(*shapes)


def _log_of_share(share: Any, rest: Any) -> Any:
    """Near 1, only the rest has the digits."""
    return choose_where(share < 0.5, np.log(share), np.log1p(-rest))


def _formula(family: Any, name: str) -> Any:
    if hasattr(family, name):
        return getattr(family, name)
    if name in ("pdf", "pmf"):
        return lambda *args: np.exp(_formula(family, f"log{name}")(*args))
    if name in ("logcdf", "logsf") and hasattr(family, "sf") and not family.is_discrete:
        own, other = (family.cdf, family.sf) if name == "logcdf" else (family.sf, family.cdf)
        return lambda *args: _log_of_share(own(*args), other(*args))
    if name in ("logcdf", "logsf"):
        return lambda *args: np.log(_formula(family, name[3:])(*args))
    if name == "std":
        return lambda *args: np.sqrt(_formula(family, "var")(*args))
    refuse(f"cannot differentiate `{name}` of this distribution")


def _at_point(family: Any, name: str, x: Any, shapes: Any, loc: Any, scale: Any) -> Any:
    z, formula = (_double(x) - loc) / scale, _formula(family, name)
    low, high = family.support(*shapes)
    if name.endswith(("pdf", "pmf")):
        below, above = (z <= low, z >= high) if family.is_open else (z < low, z > high)
        above = above & family.is_open(z, *shapes) if callable(family.is_open) else above
        below = below | (np.floor(z) < z) if family.is_discrete else below
    else:
        below, above = z < low if family.is_discrete else z <= low, z >= high
    z = np.floor(z) if family.is_discrete else z
    if family.is_unbounded:
        value = formula(z, *shapes)
    else:
        value = formula(choose_where(below | above, family.inside(*shapes), z), *shapes)
    value = value / scale if name == "pdf" else value - np.log(scale) if name == "logpdf" else value
    if family.is_unbounded and name in ("logcdf", "logsf"):
        return choose_where(z == (np.inf if name == "logcdf" else -np.inf), 0.0, value)
    if family.is_unbounded:
        return value
    return choose_where(below, _OUTSIDE[name][0], choose_where(above, _OUTSIDE[name][1], value))


def _quantile(family: Any, name: str, q: Any, shapes: Any) -> Any:
    """0 and 1 give the ends of the support, where a formula may fail."""
    value, (low, high) = _formula(family, name)(q, *shapes), family.support(*shapes)
    end = choose_where((q == 0) == (name == "ppf"), low, high)
    return choose_where(((q == 0) | (q == 1)) & (value != end), end, value)


def _evaluate(family: Any, name: str, args: Any, kwargs: Any) -> Any:
    if name in _SUMMARIES:
        shapes, loc, scale, valid = _parameters(family, args, kwargs)
        value = _formula(family, name)(*shapes)
        if name == "mean":
            value = loc + scale * value
        elif name == "entropy":
            value = value + np.log(scale) + 0.0 * loc
        else:
            value = value * (scale if name == "std" else scale * scale) + 0.0 * loc
        return choose_where(valid, value, np.nan)
    if not args:
        key = "q" if name in ("ppf", "isf") else "k" if family.is_discrete else "x"
        if key not in kwargs:
            raise TypeError(f"{name}() missing 1 required positional argument")
        args, kwargs = (kwargs[key],), {k: v for k, v in kwargs.items() if k != key}
    shapes, loc, scale, valid = _parameters(family, args[1:], kwargs)
    if name in ("ppf", "isf"):
        q = _double(args[0])
        value, valid = loc + scale * _quantile(family, name, q, shapes), valid & (q >= 0) & (q <= 1)
    else:
        value = _at_point(family, name, args[0], shapes, loc, scale)
        if family.is_discrete and name == "logcdf":  # SciPy's is 0 there, whatever the parameters
            is_above = _double(args[0]) - loc >= family.support(*shapes)[1]
            value, valid = choose_where(is_above, 0.0, value), valid | is_above
    return choose_where(valid, value, np.nan)


@portable
def has_ends(distribution: Any, low: Any, high: Any) -> bool:
    return bool(distribution.a == low and distribution.b == high)


def _ends_of(distribution: Any) -> tuple[Any, Any]:
    """Those with which it was made, which need not be SciPy's own."""
    if isinstance(distribution, Host):
        low, high = (lifting.attribute(distribution.origin, name) for name in ("a", "b"))
        for end in (low, high):
            end.check("equal", end.example)
        return low.example, high.example
    ends = trace.examples[distribution].a, trace.examples[distribution].b
    is_same = ops.callback(has_ends, [distribution, *ends], types=[BOOL]).result
    ops.require(is_same, UnsupportedError, "cannot follow a distribution whose ends vary")
    return ends


@intrinsic()
def _family_of(distribution: Any) -> Any:
    """By its exact class, because a subclass may have other formulas."""
    family = stats_families.FAMILIES.get(attributes.class_of(distribution))
    if family is None:
        refuse("cannot differentiate this distribution", "Write its formula out.")
    cls: Any = attributes.class_of(distribution)
    ends = _ends_of(distribution)
    if ends != family.usual_ends and cls._get_support is stats.rv_continuous._get_support:
        family = stats_families.with_support(family, cls, *ends)
    elif ends != family.usual_ends and {"a", "b"} & set(cls._get_support.__code__.co_names):
        refuse("cannot differentiate this distribution with other ends", "Write its formula out.")
    return lifting.lift_constant(family)


def _declare(kind: type, name: str) -> None:
    @method(kind, name)
    def evaluate(distribution: Any, *args: Any, **kwargs: Any) -> Any:
        return _evaluate(_family_of(distribution), name, args, kwargs)


@intrinsic()
def _standard_draw(distribution: Any, *args: Any, **kwargs: Any) -> Any:
    real = Bound(Method("rvs"), (distribution,))
    return callbacks.typed(callbacks.call_back(real, args, kwargs))


@method(stats.rv_continuous)
def rvs(self: Any, *args: Any, size: Any = None, random_state: Any = None, **kwargs: Any) -> Any:
    family = _family_of(self)
    if len(args) == len(family.shapes) + 3 and size is None:
        args, size = args[:-1], args[-1]
    shapes, loc, scale, valid = _parameters(family, args, kwargs)
    if isinstance(self, type(stats.vonmises)):
        refuse("cannot differentiate draws that wrap around a circle")
    if not np.all(valid):
        raise UnsupportedError("cannot compile a draw unless its scale and shapes are positive")
    if size is None and np.ndim(valid + loc):
        size = np.shape(valid + loc)
    return _standard_draw(self, *shapes, size=size, random_state=random_state) * scale + loc


result_types.NEVER_TRIED.append(rvs)  # a trial would use up draws


class Frozen:
    """A distribution with its parameters, made inside the function."""

    def __init__(self, dist: Any, *args: Any, **kwds: Any) -> None:
        self.dist, self.args, self.kwds = dist, args, kwds

    def __reduce__(self) -> Any:
        added = {name: one for name, one in vars(self).items() if name not in _PARAMETERS}
        return made_from, (self.dist, self.args, self.kwds, added)

    def rvs(self, size: Any = None, random_state: Any = None) -> Any:
        if random_state is None:
            random_state = vars(self).get("random_state")
        return self.dist.rvs(*self.args, **self.kwds, size=size, random_state=random_state)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "random_state" and isinstance(value, int | np.integer):
            value = np.random.RandomState(value)
        object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        if name not in _DELEGATED:
            return getattr(real_object(self.dist, self.args, self.kwds), name)
        return functools.partial(_unfrozen, self, name)


@registry.stands_for(type(stats.norm()))
class _FrozenContinuous(Frozen):
    pass


@registry.stands_for(type(stats.poisson(1.0)))
class _FrozenDiscrete(Frozen):
    pass


def _unfrozen(frozen: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    return getattr(frozen.dist, name)(*args, *frozen.args, **kwargs, **frozen.kwds)


def _declare_frozen(name: str) -> None:
    @method(_FROZEN, name)
    def evaluate(frozen: Any, *args: Any, **kwargs: Any) -> Any:
        return _unfrozen(frozen, name, *args, **kwargs)


def freeze(distribution: Any, *args: Any, **kwds: Any) -> Any:
    kind = _FrozenDiscrete if _family_of(distribution).is_discrete else _FrozenContinuous
    return kind(distribution, *args, **kwds)


_DELEGATED = (*_OUTSIDE, *_SUMMARIES, "ppf", "isf")
for _name in _DELEGATED:
    _declare_frozen(_name)
    if not _name.endswith("pmf"):
        _declare(stats.rv_continuous, _name)
for _name in ("logpmf", "pmf", "cdf", "logcdf", "sf", "logsf"):
    _declare(stats.rv_discrete, _name)
for _kind in (stats.rv_continuous, stats.rv_discrete):
    method(_kind, "__call__")(freeze)


@implements(stats.entropy)
def entropy(pk: Any, qk: Any = None, base: Any = None, axis: Any = 0) -> Any:
    if base is not None and base <= 0:
        raise ValueError("`base` must be a positive number or `None`.")
    if qk is not None:
        pk, qk = np.broadcast_arrays(inexact(pk), inexact(qk))
    pk = inexact(pk) / np.sum(pk, axis=axis, keepdims=True)
    if qk is None:
        total = np.sum(special.entr(pk), axis=axis)
    else:
        total = np.sum(special.rel_entr(pk, qk / np.sum(qk, axis=axis, keepdims=True)), axis=axis)
    return total if base is None else total / float(np.log(base))


def _is_rounding(spread: Any, mean: Any) -> Any:
    """SciPy takes a sample with so little spread to be constant."""
    return spread <= np.abs(np.finfo(spread.dtype).eps * mean)


@implements(stats.zscore)
def zscore(a: Any, axis: Any = 0, ddof: Any = 0) -> Any:
    mean = np.mean(a, axis=axis, keepdims=True)
    centred, spread = inexact(a) - mean, np.std(a, axis=axis, ddof=ddof, keepdims=True)
    spread = np.where(_is_rounding(spread, mean), np.nan, spread)
    return centred / (spread if centred.size > ddof * spread.size else spread * np.nan)


@implements(stats.gmean)
def gmean(a: Any, axis: Any = 0, *, weights: Any = None) -> Any:
    return np.exp(np.average(np.log(a), axis=axis, weights=weights))


@implements(stats.hmean)
def hmean(a: Any, axis: Any = 0, *, weights: Any = None) -> Any:
    mean = 1.0 / np.average(1.0 / inexact(a), axis=axis, weights=weights)
    return choose_where(np.any(np.less(a, 0), axis=axis), np.nan, mean)


# SciPy 1.13 divides by a NumPy scalar, which makes single precision double.
_SEM_WIDENS = bool(stats.sem(np.arange(2, dtype=np.float32)).dtype == np.float64)


@implements(stats.sem)
def sem(a: Any, axis: Any = 0, ddof: Any = 1) -> Any:
    count = np.size(a) if axis is None else np.shape(a)[axis]
    return np.std(a, axis=axis, ddof=ddof) / (np.sqrt(count) if _SEM_WIDENS else count**0.5)


def _standard_moment(a: Any, order: int, axis: Any) -> Any:
    centred = inexact(a) - np.mean(a, axis=axis, keepdims=True)
    variance = np.mean(centred**2, axis=axis)
    is_constant = _is_rounding(np.sqrt(variance), np.mean(a, axis=axis))
    if variance.dtype.kind == "c":  # SciPy orders complex numbers by their real parts
        is_constant = is_constant | (variance.real < 0)
    return np.mean(centred**order, axis=axis) / choose_where(is_constant, np.nan, variance) ** (
        order / 2
    )


@implements(stats.skew)
def skew(a: Any, axis: Any = 0) -> Any:
    return _standard_moment(a, 3, axis)


@implements(stats.kurtosis)
def kurtosis(a: Any, axis: Any = 0, fisher: bool = True) -> Any:
    return _standard_moment(a, 4, axis) - (3 if fisher else 0)
