"""The standard form of each distribution of one variable: location 0 and scale 1.

A formula takes the point, if it needs one, and then the shape parameters.
"""

from __future__ import annotations

import math
import types
from typing import Any

import numpy as np
from scipy import special, stats

from srcad.library.numpy.core import choose_where
from srcad.library.scipy.special import log_growth

FAMILIES: dict[type, Any] = {}
_LOG_ROOT_TWO_PI = 0.5 * math.log(2.0 * math.pi)
_LOG_OF_LEAST = -1075 * math.log(2.0)


def _all_positive(*shapes: Any) -> Any:
    valid = True
    for shape in shapes:
        valid = valid & (shape > 0)
    return valid


def _family(name: str, support: Any = None, **formulas: Any) -> None:
    """`support` is a pair, or a function of the shapes that gives one; None is the whole line.

    `inside` gives a point at which the formulas are harmless, and `is_open` excludes the ends.
    """
    distribution = getattr(stats, name)
    is_discrete = isinstance(distribution, stats.rv_discrete)
    ends = support or (-np.inf, np.inf)
    defaults = {
        "shapes": tuple((distribution.shapes or "").replace(",", " ").split()),
        "is_discrete": is_discrete,
        "is_unbounded": support is None,
        "usual_ends": (distribution.a, distribution.b),
        "is_open": False,
        "is_valid": _all_positive,
        "support": support if callable(support) else lambda *shapes: ends,
        "inside": lambda *shapes: ends[0] + (0.0 if is_discrete else 0.5),
    }
    FAMILIES[type(distribution)] = types.SimpleNamespace(**(defaults | formulas))


def with_support(family: Any, cls: Any, low: float, high: float) -> Any:
    """SciPy keeps the formulas of such a distribution, and does not normalise them again."""
    changes = {"support": lambda *shapes: (low, high), "is_unbounded": False}
    if family.is_unbounded:
        changes["inside"] = lambda *shapes: 0.5
    formulas = vars(family) | changes
    for own, names in (("_stats", ("mean", "var", "std")), ("_entropy", ("entropy",))):
        if getattr(cls, own) is getattr(stats.rv_continuous, own, None):  # it integrates for those
            formulas = {name: one for name, one in formulas.items() if name not in names}
    return types.SimpleNamespace(**formulas)


def _symmetric(cdf: Any, ppf: Any, logcdf: Any = None) -> dict[str, Any]:
    formulas = {
        "cdf": cdf,
        "sf": lambda z, *shapes: cdf(-z, *shapes),
        "ppf": ppf,
        "isf": lambda q, *shapes: -ppf(q, *shapes),
    }
    return formulas | ({"logcdf": logcdf, "logsf": lambda z: logcdf(-z)} if logcdf else {})


def _by_hazard(total: Any, inverse: Any) -> dict[str, Any]:
    """The distribution whose survival function is `exp(-total(z))`."""
    return {
        "logsf": lambda *args: -total(*args),
        "sf": lambda *args: np.exp(-total(*args)),
        "cdf": lambda *args: -np.expm1(-total(*args)),
        "ppf": lambda q, *shapes: inverse(-np.log1p(-q), *shapes),
        "isf": lambda q, *shapes: inverse(-np.log(q), *shapes),
    }


def _normal(z: Any) -> Any:
    return -0.5 * z * z - _LOG_ROOT_TWO_PI


def _gamma(z: Any, a: Any) -> Any:
    return special.xlogy(a - 1.0, z) - z - special.gammaln(a)


def _gamma_entropy(a: Any) -> Any:
    """By its series where the terms of the formula cancel."""
    r = 1.0 / a
    series = _LOG_ROOT_TWO_PI + 0.5 + 0.5 * np.log(a) - r * (1 / 3 + r * (1 / 12 + r / 90))
    return choose_where(a < 1e3, a + special.gammaln(a) + (1.0 - a) * special.psi(a), series)


def _student(z: Any, df: Any) -> Any:
    nu = choose_where(df == np.inf, 1.0, df)
    normaliser = special.betaln(0.5 * nu, 0.5) + 0.5 * np.log(nu)
    return choose_where(
        df == np.inf, _normal(z), -0.5 * (nu + 1) * np.log1p(z * z / nu) - normaliser
    )


def _cauchy(z: Any) -> Any:
    is_far = np.abs(z) > 1e150  # where the square would overflow
    size = choose_where(is_far, np.abs(z), z * z)
    return choose_where(is_far, -2.0, -1.0) * np.log1p(size) - math.log(math.pi)


def _as_scipys_log(formula: Any, far_out: Any) -> Any:
    """Where SciPy has no formula for a logarithm, what it takes that of underflows."""

    def underflowing(*args: Any) -> Any:
        value = formula(*args)
        return choose_where(value < _LOG_OF_LEAST, -np.inf, value)

    with np.errstate(all="ignore"):
        return underflowing if far_out() == -np.inf else formula


def _times(factor: Any, x: Any) -> Any:
    """A factor of 0 gives 0 at infinity too."""
    return factor * choose_where((factor == 0) & np.isinf(x), 0.0, x)


def _laplace_cdf(z: Any) -> Any:
    tail = 0.5 * np.exp(choose_where(z > 0, -z, z))
    return choose_where(z > 0, 1.0 - tail, tail)


def _cauchy_cdf(z: Any) -> Any:
    return choose_where(np.isinf(z), z > 0, np.arctan2(1.0, -z) / math.pi)


def _cauchy_quantile(q: Any) -> Any:
    """In the tails, from the distance to the nearer end, which keeps its digits."""
    tail = choose_where(q < 0.5, -1.0, 1.0) / np.tan(math.pi * choose_where(q < 0.5, q, 1.0 - q))
    return choose_where(np.abs(q - 0.5) < 0.25, np.tan(math.pi * (q - 0.5)), tail)


def _von_mises(z: Any, kappa: Any) -> Any:
    """`i0e` has a kink at 0, which would hide the slope there."""
    is_flat = kappa == 0
    bessel = choose_where(is_flat, 1.0 - kappa + 0.75 * kappa * kappa, special.i0e(kappa))
    return kappa * special.cosm1(z) - np.log(2 * math.pi * bessel)


def _mass(rest: Any, *powers: Any) -> Any:
    """`exp(rest)` times `base ** count`, for each base, its complement and its count.

    The logarithm of a base of 0 has no slope, so a few such factors are multiplied out instead.
    """
    factor = 1.0
    for base, complement, count in powers:
        plain = choose_where(base == 0, np.minimum(count, 3.0), 0.0)
        if complement is None:
            rest = rest + special.xlogy(count - plain, base)
        else:
            rest = rest + special.xlog1py(count - plain, -complement)
        for k in (1.0, 2.0, 3.0):
            factor = factor * choose_where(plain >= k, base, 1.0)
    return np.exp(rest) * factor


def _log_normal_mass(a: Any, b: Any) -> Any:
    """Worked out in the left tail, where `log_ndtr` keeps its digits."""
    low, high = choose_where(a > 0, -b, a), choose_where(a > 0, -a, b)
    upper = choose_where(high == np.inf, 0.0, special.log_ndtr(np.nan_to_num(high, posinf=0.0)))
    lower = special.log_ndtr(np.nan_to_num(low, neginf=0.0))
    return upper + np.log1p(-np.exp(choose_where(low == -np.inf, -np.inf, lower - upper)))


def _truncated_share(z: Any, a: Any, b: Any) -> Any:
    return choose_where(np.isnan(z), np.nan, _log_normal_mass(a, z) - _log_normal_mass(a, b))


def _log_choose(n: Any, k: Any) -> Any:
    return special.gammaln(n + 1.0) - special.gammaln(k + 1.0) - special.gammaln(n - k + 1.0)


def _beta_share(a: Any, b: Any, part: Any, rest: Any) -> Any:
    """`betainc` at `part / (part + rest)`. Near 1, only the rest has the digits."""
    is_near_one, whole = rest < 1e-4 * part, part + rest
    above = special.betainc(b, a, choose_where(is_near_one, rest / whole, 0.0))
    share = special.betainc(a, b, part / whole)
    return choose_where(is_near_one & (above < 0.5), 1.0 - above, share) + 0.0 * (a + b)


def _beta(z: Any, a: Any, b: Any) -> Any:
    return special.xlogy(a - 1.0, z) + special.xlog1py(b - 1.0, -z) - special.betaln(a, b)


def _beta_density(z: Any, a: Any, b: Any) -> Any:
    is_pole = ((z == 0) & (a < 1)) | ((z == 1) & (b < 1))
    return choose_where(is_pole, np.inf, np.exp(_beta(z, a, b)))


def _pole(c: Any) -> Any:
    return 1.0 / choose_where(c == 0, 1.0, c)


def _is_count(n: Any) -> Any:
    return (n >= 0) & (np.floor(n) == n)


def _is_probability(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


_POSITIVE = (0.0, np.inf)

_family(
    "norm",
    logpdf=_normal,
    **_symmetric(special.ndtr, special.ndtri, special.log_ndtr),
    mean=lambda: 0.0,
    var=lambda: 1.0,
    entropy=lambda: 0.5 + _LOG_ROOT_TWO_PI,
)
_family(
    "t",
    logpdf=_student,
    **_symmetric(lambda z, df: special.stdtr(df, z), lambda q, df: special.stdtrit(df, q)),
)
_family(
    "logistic",
    logpdf=lambda z: special.log_expit(z) + special.log_expit(-z),
    **_symmetric(special.expit, special.logit, special.log_expit),
)
_family(
    "cauchy",
    logpdf=_cauchy,
    **_symmetric(_cauchy_cdf, _cauchy_quantile),
)
_family(
    "laplace",
    logpdf=_as_scipys_log(lambda z: -np.abs(z) - math.log(2.0), lambda: stats.laplace.logpdf(1e3)),
    **_symmetric(_laplace_cdf, lambda q: choose_where(q > 0.5, -np.log(2 - 2 * q), np.log(2 * q))),
)
_family(
    "gumbel_r",
    logpdf=lambda z: -z - np.exp(-z),
    logcdf=lambda z: -np.exp(-z),
    cdf=lambda z: np.exp(-np.exp(-z)),
    sf=lambda z: -np.expm1(-np.exp(-z)),
    ppf=lambda q: -np.log(-np.log(q)),
)
_family("gumbel_l", logpdf=lambda z: z - np.exp(z), **_by_hazard(np.exp, np.log))
_family(
    "skewnorm",
    is_valid=np.isfinite,
    logpdf=lambda z, a: math.log(2.0) + _normal(z) + special.log_ndtr(_times(a, z)),
)
_family(
    "gennorm",
    logpdf=lambda z, b: np.log(0.5 * b) - special.gammaln(1.0 / b) - np.abs(z) ** b,
)
_family(
    "vonmises",
    is_valid=lambda kappa: kappa >= 0,
    logpdf=_von_mises,
)
_family(
    "uniform",
    (0.0, 1.0),
    logpdf=lambda z: 0.0 * z,
    cdf=lambda z: z,
    sf=lambda z: 1.0 - z,
    ppf=lambda q: q,
    mean=lambda: 0.5,
    var=lambda: 1 / 12,
    entropy=lambda: 0.0,
)
_family(
    "beta",
    (0.0, 1.0),
    logpdf=_beta,
    pdf=_beta_density,
    cdf=lambda z, a, b: special.betainc(a, b, z),
    sf=lambda z, a, b: special.betaincc(a, b, z),
    ppf=lambda q, a, b: special.betaincinv(a, b, q),
    mean=lambda a, b: a / (a + b),
    var=lambda a, b: a * b / ((a + b) ** 2 * (a + b + 1.0)),
)
_family(
    "truncnorm",
    lambda a, b: (a, b),
    is_valid=lambda a, b: a < b,
    inside=lambda a, b: choose_where(
        a > -np.inf, choose_where(b < np.inf, b, a + 1), np.minimum(b, 0)
    ),
    logpdf=lambda z, a, b: _normal(z) - _log_normal_mass(a, b),
    logcdf=_truncated_share,
    cdf=lambda z, a, b: np.exp(_truncated_share(z, a, b)),
)
_family(
    "expon",
    _POSITIVE,
    logpdf=lambda z: -z,
    **_by_hazard(lambda z: z, lambda h: h),
    mean=lambda: 1.0,
    var=lambda: 1.0,
    entropy=lambda: 1.0,
)
_family(
    "weibull_min",
    _POSITIVE,
    logpdf=lambda z, c: np.log(c) + special.xlogy(c - 1.0, z) - z**c,
    pdf=lambda z, c: c * z ** (c - 1.0) * np.exp(-(z**c)),
    **_by_hazard(lambda z, c: z**c, lambda h, c: h ** (1.0 / c)),
    mean=lambda c: special.gamma(1.0 + 1.0 / c),
)
_family(
    "rayleigh",
    _POSITIVE,
    is_open=True,
    logpdf=lambda z: np.log(z) - 0.5 * z * z,
    **_by_hazard(lambda z: 0.5 * z * z, lambda h: np.sqrt(2.0 * h)),
)
_family(
    "pareto",
    (1.0, np.inf),
    logpdf=_as_scipys_log(
        lambda z, b: np.log(b) - _times(np.log(z), b + 1.0), lambda: stats.pareto.logpdf(9, 1e3)
    ),
    pdf=lambda z, b: b * z ** (-b - 1.0),
    **_by_hazard(lambda z, b: b * np.log(z), lambda h, b: np.exp(h / b))
    | {"logsf": _as_scipys_log(lambda z, b: -b * np.log(z), lambda: stats.pareto.logsf(9, 1e3))},
)
_family(
    "lomax",
    _POSITIVE,
    logpdf=lambda z, c: np.log(c) - (c + 1.0) * np.log1p(z),
    pdf=lambda z, c: c * (1.0 + z) ** (-c - 1.0),
    **_by_hazard(lambda z, c: c * np.log1p(z), lambda h, c: np.expm1(h / c)),
)
_family(
    "gamma",
    _POSITIVE,
    logpdf=_gamma,
    cdf=lambda z, a: special.gammainc(a, z),
    sf=lambda z, a: special.gammaincc(a, z),
    ppf=lambda q, a: special.gammaincinv(a, q),
    mean=lambda a: a,
    var=lambda a: a,
    entropy=_gamma_entropy,
)
_family(
    "chi2",
    _POSITIVE,
    logpdf=lambda z, df: (
        special.xlogy(0.5 * df - 1.0, z) - special.gammaln(0.5 * df) - 0.5 * (z + math.log(2) * df)
    ),
    cdf=lambda z, df: special.chdtr(df, z),
    sf=lambda z, df: special.chdtrc(df, z),
    ppf=lambda q, df: 2.0 * special.gammaincinv(0.5 * df, q),
)
_family(
    "invgamma",
    _POSITIVE,
    is_open=True,
    logpdf=lambda z, a: -(a + 1.0) * np.log(z) - special.gammaln(a) - 1.0 / z,
    cdf=lambda z, a: special.gammaincc(a, 1.0 / z),
    sf=lambda z, a: special.gammainc(a, 1.0 / z),
)
_family(
    "invgauss",
    _POSITIVE,
    is_open=True,
    logpdf=lambda z, mu: -_LOG_ROOT_TWO_PI - 1.5 * np.log(z) - (z / mu - 1.0) ** 2 / (2.0 * z),
)
_family(
    "lognorm",
    _POSITIVE,
    is_open=True,
    logpdf=lambda z, s: _normal(np.log(z) / s) - np.log(s * z),
    cdf=lambda z, s: special.ndtr(np.log(z) / s),
    sf=lambda z, s: special.ndtr(-np.log(z) / s),
    logcdf=lambda z, s: special.log_ndtr(np.log(z) / s),
    logsf=lambda z, s: special.log_ndtr(-np.log(z) / s),
    ppf=lambda q, s: np.exp(s * special.ndtri(q)),
    mean=lambda s: np.exp(0.5 * s * s),
    var=lambda s: np.exp(s * s) * np.expm1(s * s),
)
_family(
    "f",
    _POSITIVE,
    logpdf=lambda z, m, n: (
        0.5 * (n * np.log(n) + m * np.log(m) - (m + n) * np.log(n + m * z))
        + special.xlogy(0.5 * m - 1.0, z)
        - special.betaln(0.5 * m, 0.5 * n)
    ),
    cdf=lambda z, m, n: _beta_share(0.5 * m, 0.5 * n, m * z, n),
    sf=lambda z, m, n: _beta_share(0.5 * n, 0.5 * m, n, m * z),
)
_family(
    "genpareto",
    lambda c: (0.0, choose_where(c < 0, _pole(-c), np.inf)),
    is_valid=np.isfinite,
    inside=lambda c: 0.0,
    logpdf=lambda z, c: -_times(c + 1.0, log_growth(z, c)),
    **_by_hazard(log_growth, lambda h, c: h * special.exprel(c * h)),
)
_family(
    "genextreme",
    lambda c: (choose_where(c < 0, _pole(c), -np.inf), choose_where(c > 0, _pole(c), np.inf)),
    is_valid=np.isfinite,
    is_open=lambda z, c: (c != 1) | (z != 1),
    inside=lambda c: 0.0,
    logpdf=lambda z, c: _times(c - 1.0, log_growth(z, -c)) - np.exp(-log_growth(z, -c)),
    logcdf=lambda z, c: -np.exp(-log_growth(z, -c)),
    cdf=lambda z, c: np.exp(-np.exp(-log_growth(z, -c))),
)
_family(
    "halfnorm",
    _POSITIVE,
    logpdf=lambda z: _normal(z) + math.log(2.0),
    cdf=lambda z: special.erf(z * math.sqrt(0.5)),
    sf=lambda z: special.erfc(z * math.sqrt(0.5)),
)
_family(
    "halfcauchy",
    _POSITIVE,
    logpdf=lambda z: math.log(2.0 / math.pi) - np.log1p(z * z),
    cdf=lambda z: 2.0 / math.pi * np.arctan(z),
    sf=lambda z: 2.0 / math.pi * np.arctan2(1.0, z),
)
_family(
    "poisson",
    _POSITIVE,
    is_valid=lambda mu: mu >= 0,
    logpmf=lambda k, mu: special.xlogy(k, mu) - special.gammaln(k + 1.0) - mu,
    pmf=lambda k, mu: _mass(-special.gammaln(k + 1.0) - mu, (mu, None, k)),
    cdf=lambda k, mu: special.gammaincc(k + 1.0, mu),
    sf=lambda k, mu: special.gammainc(k + 1.0, mu),
)
_family(
    "bernoulli",
    (0.0, 1.0),
    is_valid=_is_probability,
    logpmf=lambda k, p: special.xlogy(k, p) + special.xlog1py(1.0 - k, -p),
    pmf=lambda k, p: k * p + (1.0 - k) * (1.0 - p),
)
_family(
    "binom",
    lambda n, p: (0.0, n),
    is_valid=lambda n, p: _is_count(n) & _is_probability(p),
    inside=lambda n, p: 0.0,
    logpmf=lambda k, n, p: _log_choose(n, k) + special.xlogy(k, p) + special.xlog1py(n - k, -p),
    pmf=lambda k, n, p: _mass(_log_choose(n, k), (p, None, k), (1.0 - p, p, n - k)),
    cdf=lambda k, n, p: special.betaincc(k + 1.0, n - k, p) + 0.0 * n,  # NaN for an infinite `n`
    sf=lambda k, n, p: special.betainc(k + 1.0, n - k, p) + 0.0 * n,
)
_family(
    "betabinom",
    lambda n, a, b: (0.0, n),
    is_valid=lambda n, a, b: _is_count(n) & (a > 0) & (b > 0),
    inside=lambda n, a, b: 0.0,
    logpmf=lambda k, n, a, b: (
        _log_choose(n, k) + special.betaln(k + a, n - k + b) - special.betaln(a, b)
    ),
)
_family(
    "nbinom",
    _POSITIVE,
    is_valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    logpmf=lambda k, n, p: _log_choose(n + k - 1.0, k) + n * np.log(p) + special.xlog1py(k, -p),
    pmf=lambda k, n, p: _mass(_log_choose(n + k - 1.0, k) + n * np.log(p), (1.0 - p, p, k)),
    cdf=lambda k, n, p: special.betainc(n, k + 1.0, p) + 0.0 * n,
    sf=lambda k, n, p: special.betaincc(n, k + 1.0, p) + 0.0 * n,
)
_family(
    "geom",
    (1.0, np.inf),
    is_valid=lambda p: (p > 0) & (p <= 1),
    logpmf=lambda k, p: special.xlog1py(k - 1.0, -p) + np.log(p),
    pmf=lambda k, p: p * _mass(0.0, (1.0 - p, p, k - 1.0)),
    cdf=lambda k, p: choose_where(p == 1, 1.0 - (1.0 - p) ** k, -np.expm1(k * np.log1p(-p))),
    sf=lambda k, p: choose_where(p == 1, (1.0 - p) ** k, np.exp(k * np.log1p(-p))),
    logsf=lambda k, p: k * np.log1p(-p),
)
