"""Every element-wise rule at its special points and in its tails, against mpmath.

python tests/generators/special_points.py --programs 2000 --seed 0 --backend numpy

A program is one function, one of its arguments, a mode, and a few points. Where mpmath finds that
the derivative exists, srcad must give it or refuse.
"""

import argparse
import collections
import dataclasses
import functools
import random
import sys
import warnings
from collections.abc import Callable

import mpmath as mp
import numpy as np
from scipy import special

import srcad

POINTS = 5  # in a program: more than the extents that are compiled as constants
MODES = ("reverse", "forward", "forward over reverse", "reverse over reverse")
RTOL = 1e-7

TINY = (0.0, 1e-30, 1e-9, 1e-4)
MODERATE = (*TINY, 0.03, 0.5, 1.0, 2.0, 3.0, 7.5, 9.0, 12.0, 19.0, 25.0)
LARGE = (*MODERATE, 40.0, 250.0)
HUGE = (*LARGE, 1e3, 1e5, 1e8, 1e15)
FRACTIONS = (*TINY, 0.1, 0.3, 0.5, 0.65, 0.9, 1 - 1e-6)
SHAPES = (0.02, 0.5, 1.0, 2.0, 3.5, 12.0, 80.0)
ORDERS = (-2.5, -0.4, 0.0, 0.5, 1.0, 2.0, 3.3, 15.0)
RADII = (1e-4, 0.03, 0.5, 1.0, 3.0, 9.0, 25.0, 120.0)
ON_CUTS = (1.5 + 0j, complex(1.5, -0.0), -2.5 + 0j, complex(-2.5, -0.0), 0.5 + 0j, 2j, 0.3 - 0.4j)


def signed(sizes):
    return (*sizes, *(-size for size in sizes if size))


def positive(sizes):
    return tuple(size for size in sizes if size)


@dataclasses.dataclass(frozen=True)
class Rule:
    name: str
    function: Callable
    exact: Callable
    domains: tuple
    fixed: int = 0  # how many leading arguments have no slope
    # A slope that is made from the rounded result is right to within this, and not relatively.
    floor: float = 0.0


def rule(module, name, exact, *domains, **options):
    return Rule(name, getattr(module, name), exact, domains, **options)


numpy_rule, scipy_rule = functools.partial(rule, np), functools.partial(rule, special)


def normal_cdf(x):
    return mp.erfc(-x / mp.sqrt(2)) / 2


def log_normal_cdf(x):
    return mp.log(normal_cdf(x)) if x < 0 else mp.log1p(-normal_cdf(-x))


def student_cdf(df, t):
    if abs(t) < 1:
        height = mp.gamma((df + 1) / 2) / mp.gamma(df / 2) / mp.sqrt(mp.pi * df)
        return 0.5 + t * height * mp.hyp2f1(0.5, (df + 1) / 2, 1.5, -t * t / df)
    tail = mp.betainc(df / 2, 0.5, 0, df / (df + t * t), regularized=True) / 2
    return tail if t < 0 else 1 - tail


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def scaled_i(v, x):
    return mp.besseli(v, x) * mp.exp(-abs(x))


def bessel_k(v, x):
    """From I, just off the order, since mpmath's own takes a slow limit at whole orders."""
    if x > 200:
        return mp.besselk(v, x)
    with mp.workdps(mp.mp.dps + int(x) + 70):
        v += mp.mpf("1e-60")
        return mp.pi / 2 * (mp.besseli(-v, x) - mp.besseli(v, x)) / mp.sinpi(v)


def scaled_k(v, x):
    return bessel_k(v, x) * mp.exp(x)


def log_sum(base):
    return lambda x, y: max(x, y) + mp.log1p(base ** -abs(x - y)) / mp.log(base)


def of_order(function, order):
    return functools.partial(function, order)


ANY, WIDE, NEAR, UNIT = signed(HUGE), signed(LARGE), signed(MODERATE), signed(FRACTIONS)
RULES = [
    numpy_rule("add", lambda x, y: x + y, ANY, ANY),
    numpy_rule("subtract", lambda x, y: x - y, ANY, ANY),
    numpy_rule("multiply", lambda x, y: x * y, ANY, ANY),
    numpy_rule("divide", lambda x, y: x / y, ANY, ANY),
    numpy_rule("power", mp.power, MODERATE, signed((0.0, 0.5, 1.0, 2.0, 3.0))),
    numpy_rule("float_power", mp.power, MODERATE, signed((0.0, 0.5, 1.0, 2.0))),
    numpy_rule("maximum", max, ANY, ANY),
    numpy_rule("minimum", min, ANY, ANY),
    numpy_rule("fmax", max, ANY, ANY),
    numpy_rule("fmin", min, ANY, ANY),
    numpy_rule("hypot", mp.hypot, ANY, ANY),
    numpy_rule("arctan2", mp.atan2, ANY, ANY),
    numpy_rule("logaddexp", log_sum(mp.e), ANY, ANY, floor=1e-15),
    numpy_rule("logaddexp2", log_sum(mp.mpf(2)), ANY, ANY, floor=1e-15),
    numpy_rule("remainder", lambda x, y: x - y * mp.floor(x / y), NEAR, (-0.7, 0.375, 2.0)),
    numpy_rule("fmod", lambda x, y: x - y * int(x / y), NEAR, (-0.7, 0.375, 2.0)),
    numpy_rule("copysign", lambda x, y: abs(x) * mp.sign(y), ANY, (-1.0, 2.0)),
    numpy_rule("negative", lambda x: -x, ANY),
    numpy_rule("square", lambda x: x * x, ANY),
    numpy_rule("reciprocal", lambda x: 1 / x, ANY),
    numpy_rule("absolute", abs, ANY),
    numpy_rule("fabs", abs, ANY),
    numpy_rule("sqrt", mp.sqrt, HUGE),
    numpy_rule("cbrt", lambda x: mp.sign(x) * mp.cbrt(abs(x)), ANY),
    numpy_rule("exp2", lambda x: 2**x, WIDE),
    numpy_rule("log2", lambda x: mp.log(x, 2), HUGE),
    numpy_rule("deg2rad", mp.radians, ANY),
    numpy_rule("rad2deg", mp.degrees, ANY),
    numpy_rule("tanh", mp.tanh, WIDE, floor=1e-15),
    numpy_rule("sinc", mp.sincpi, NEAR, floor=1e-13),
    numpy_rule("i0", of_order(mp.besseli, 0), WIDE),
    *(numpy_rule(name, getattr(mp, name), WIDE) for name in ("exp", "expm1", "sinh", "cosh")),
    *(numpy_rule(name, getattr(mp, name), HUGE) for name in ("log", "log10", "log1p")),
    *(numpy_rule(name, getattr(mp, name), ANY) for name in ("sin", "cos", "tan")),
    *(numpy_rule(f"arc{n}", getattr(mp, f"a{n}"), UNIT) for n in ("sin", "cos", "tanh")),
    *(numpy_rule(f"arc{n}", getattr(mp, f"a{n}"), ANY) for n in ("tan", "sinh", "cosh")),
    *(scipy_rule(name, getattr(mp, name), NEAR) for name in ("erf", "erfc", "erfi", "rgamma")),
    scipy_rule("erfcx", lambda x: mp.exp(x * x) * mp.erfc(x), (*HUGE, -1.0, -12.0)),
    scipy_rule("dawsn", lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x), ANY),
    scipy_rule("erfinv", mp.erfinv, UNIT),
    scipy_rule("erfcinv", lambda y: mp.erfinv(1 - y), FRACTIONS[2:]),
    scipy_rule("ndtr", normal_cdf, NEAR),
    scipy_rule("ndtri", lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1), FRACTIONS[2:]),
    scipy_rule("log_ndtr", log_normal_cdf, (*NEAR, -1e3, -1e5, -2e7, -1e15)),
    scipy_rule("expit", lambda x: 1 / (1 + mp.exp(-x)), (*WIDE, 800.0, -800.0), floor=1e-15),
    scipy_rule("log_expit", lambda x: -mp.log1p(mp.exp(-x)), ANY, floor=1e-15),
    scipy_rule("logit", lambda p: mp.log(p / (1 - p)), FRACTIONS),
    scipy_rule("exprel", lambda x: mp.expm1(x) / x if x else mp.mpf(1), WIDE),
    scipy_rule("cosm1", lambda x: mp.cos(x) - 1, NEAR),
    scipy_rule("xlogy", lambda x, y: x * mp.log(y), NEAR, positive(HUGE)),
    scipy_rule("xlog1py", lambda x, y: x * mp.log1p(y), NEAR, HUGE),
    scipy_rule("entr", lambda x: -x * mp.log(x), positive(HUGE)),
    scipy_rule("boxcox", lambda x, p: mp.powm1(x, p) / p if p else mp.log(x), RADII, signed(TINY)),
    scipy_rule("gamma", mp.gamma, (*NEAR, -2.5)),
    scipy_rule("gammaln", lambda x: mp.loggamma(x).real, (*HUGE, -0.5, -7.5, -1e-9)),
    scipy_rule("psi", mp.digamma, (*HUGE, -0.5, -7.25, -1e-9)),
    scipy_rule("beta", mp.beta, SHAPES, SHAPES),
    scipy_rule("betaln", lambda a, b: mp.log(mp.beta(a, b)), (*SHAPES, 1e5, 1e12), SHAPES),
    scipy_rule("binom", mp.binomial, (0.0, 0.5, 2.0, 3.0, 9.0), (0.0, 1.0, 2.5, 4.0, 6.0)),
    scipy_rule("poch", mp.rf, SHAPES, (0.0, 0.5, 2.0)),
    scipy_rule("gammainc", lower_gamma, SHAPES, RADII),
    scipy_rule("gammaincc", lambda a, x: mp.gammainc(a, x, regularized=True), SHAPES, RADII),
    scipy_rule(
        "betainc",
        lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True),
        *(SHAPES, SHAPES, FRACTIONS[2:-1]),
    ),
    scipy_rule("stdtr", student_cdf, SHAPES[1:], signed((0.0, 1e-4, 0.5, 2.0, 9.0, 250.0))),
    scipy_rule("jv", mp.besselj, ORDERS, RADII),
    scipy_rule("yv", mp.bessely, ORDERS, RADII),
    scipy_rule("iv", mp.besseli, ORDERS, RADII),
    scipy_rule("kv", bessel_k, ORDERS, RADII),
    scipy_rule("ive", scaled_i, ORDERS, (*RADII, 3e3)),
    scipy_rule("kve", scaled_k, ORDERS, (*RADII, 3e3)),
    *(scipy_rule(f"j{n}", of_order(mp.besselj, n), WIDE) for n in (0, 1)),
    *(scipy_rule(f"y{n}", of_order(mp.bessely, n), RADII) for n in (0, 1)),
    *(scipy_rule(f"i{n}", of_order(mp.besseli, n), WIDE) for n in (0, 1)),
    *(scipy_rule(f"k{n}", of_order(bessel_k, n), RADII) for n in (0, 1)),
    *(scipy_rule(f"i{n}e", of_order(scaled_i, n), ANY) for n in (0, 1)),
    *(scipy_rule(f"k{n}e", of_order(scaled_k, n), positive(HUGE)) for n in (0, 1)),
    scipy_rule("exp1", mp.e1, positive(LARGE)),
    scipy_rule("expi", mp.ei, WIDE),
    scipy_rule("expn", mp.expint, (1.0, 2.0, 3.0, 5.0), positive(LARGE), fixed=1),
    scipy_rule("spence", lambda x: mp.polylog(2, 1 - x).real, (*RADII, 1 + 1e-9, 0.995)),
    scipy_rule("wrightomega", lambda x: mp.lambertw(mp.exp(x)), WIDE, floor=1e-15),
    scipy_rule("ellipk", mp.ellipk, UNIT),
    scipy_rule("ellipe", mp.ellipe, UNIT),
    scipy_rule("hyp1f1", mp.hyp1f1, (0.5, 2.0), (1.5, 3.0), NEAR, fixed=2),
    scipy_rule("hyp2f1", mp.hyp2f1, (0.5, 2.0), (1.5,), (3.25,), UNIT, fixed=3),
]


def along_cut(name, exact):
    """A complex function of `z * t`. Where `z` is on a cut, its zero's sign picks the side."""
    ufunc = getattr(np, name)

    def of_point(z):
        def function(t):
            result = ufunc(np.conjugate(t * z.real + 0j) if is_below else t * z)
            return result.real + 2 * result.imag

        def mixed(t):
            result = exact(t * (mp.mpc(z) + nudge))
            return result.real + 2 * result.imag

        is_below = z.imag == 0 and bool(np.signbit(z.imag))
        nudge = mp.mpc("1e-60", "-1e-60" if is_below else "1e-60")
        return Rule(f"{name} along {z}", function, mixed, ((0.9, 1.0, 1.3),), floor=1e-14)

    return map(of_point, ON_CUTS)


for _name in ("sqrt", "log", "arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"):
    RULES += along_cut(_name, getattr(mp, _name.replace("arc", "a")))


@functools.cache
def derivatives(rule, operand, point):
    """The first two, or None for each that does not exist, by differences in many digits."""
    size = abs(point[operand])
    with mp.workdps(130):
        step = mp.mpf(min(size, 1.0) or 1e-30) / 10**20

        def at(k):
            moved = [mp.mpf(x) + (k * step if i == operand else 0) for i, x in enumerate(point)]
            return rule.exact(*moved)

        try:
            values = [at(k) for k in (-2, -1, 0, 1, 2)]
        except (ZeroDivisionError, ValueError):  # a pole
            return None, None
        if not all(mp.isfinite(value) and mp.im(value) == 0 for value in values):
            return None, None
        noise = max(map(abs, values)) / mp.mpf(10) ** 120
        found = []
        for _ in range(2):
            values = [(mp.re(b) - mp.re(a)) / step for a, b in zip(values, values[1:])]
            noise /= step
            # The ends alone would agree around the infinite slope of an odd root.
            is_smooth = max(values) - min(values) <= 1e-10 * abs(values[0]) + 1e-18
            middle = (values[1] + values[-2]) / 2
            if not is_smooth or abs(middle) > 1e290:
                break
            found.append((float(middle), float(noise + max(values) - min(values))))
    return *found, *[None] * (2 - len(found))


def computed(rule, operand, mode, columns, backend):
    function = rule.function

    def mapped(x, others):
        return function(*others[:operand], x, *others[operand + 1 :])

    def total(x, others):
        return np.sum(mapped(x, others))

    def slopes(x, others):
        return np.sum(srcad.grad(total)(x, others))

    x, ones = columns[operand], np.ones(POINTS)
    if mode == "forward":
        return srcad.jvp(mapped, (x, columns), (ones, None), backend=backend)[1]
    if mode == "forward over reverse":
        return srcad.hvp(total, backend=backend)(x, ones, columns)
    return srcad.grad(total if mode == "reverse" else slopes, backend=backend)(x, columns)


def outcome(rule, mode, rng, backend):
    """The kind of result, and its details."""
    operand = rng.randrange(rule.fixed, len(rule.domains))
    points = [tuple(map(rng.choice, rule.domains)) for _ in range(POINTS)]
    columns = tuple(np.array(column) for column in zip(*points))
    title = f"{rule.name}, argument {operand}, {mode}"
    try:
        with warnings.catch_warnings(action="ignore"):
            results = computed(rule, operand, mode, columns, backend)
            values = rule.function(*columns)
    except srcad.UnsupportedError as error:
        return "refused", f"{title}: {error.reason}"
    except Exception as error:
        return "CRASHED", f"{title}: {error!r}"
    for point, value, got in zip(points, values, results):
        first, second = derivatives(rule, operand, point)
        expected = second if "over" in mode else first
        if expected is None or not np.isfinite(value):
            continue
        right, doubt = expected
        # A slope that passes through zero is only as exact as its neighbours are.
        nearby = 1e-13 * (abs(value) + abs(first[0])) / max(1.0, abs(point[operand])) ** 2
        if not abs(got - right) <= RTOL * abs(right) + doubt + nearby + rule.floor + 1e-290:
            kind = "WRONG" if np.isfinite(got) else "NOT FINITE"
            return kind, f"{title}: at {point}, {got} should be {right}"
    return "agreed", ""


def sweep(programs, seed, backend):
    """Yields each program's outcome. The rules take turns, so that a short sweep meets many."""
    rng = random.Random(seed)
    order = rng.sample(RULES, len(RULES))
    for k in range(programs):
        yield outcome(order[k % len(order)], rng.choice(MODES), rng, backend)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=1000, help="how many to compare")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--backend", default="numpy", choices=["numpy", "c"])
    options = parser.parse_args()
    counts = collections.Counter()
    for kind, details in sweep(options.programs, options.seed, options.backend):
        counts[kind] += 1
        if details:
            print(f"{kind}: {details}", flush=True)
    print(f"{options.backend}, seed {options.seed}: {dict(counts)}")
    return any(kind.isupper() for kind in counts)


if __name__ == "__main__":
    sys.exit(main())
