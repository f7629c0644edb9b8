"""Special functions as straight-line arithmetic, which vectorises and fuses like any other.

They work in double precision, as SciPy does for single-precision operands too. The tables are
Chebyshev fits, written as coefficients of rising powers.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
import operator
from collections.abc import Callable, Sequence

from srcad.lower.writer import Writer
from srcad_codegen.ir.expressions import Expr, constant

# (1 + 2x) erfcx(x), for x >= 0, in t = (x - 4) / (x + 4)
_ERFCX = (
    *(1.2329951186255526, -0.1396211168405625, 0.015379652102610162, 0.0680970542546862),
    *(-0.10103906603585294, 0.09373283499865172, -0.06633036582050367, 0.0371675155318432),
    *(-0.01619773397992426, 0.005031970032548695, -0.0007577737141838885),
    *(-0.00019925700412184815, 0.0001506231178516207, -2.439811794207995e-05),
    *(-1.1225140354449658e-05, 5.707239573693257e-06, 2.980596055322769e-07),
    *(-8.218020654813044e-07, 7.111912428010423e-08, 1.0683442926744586e-07),
    *(-1.6357383982124768e-08, -1.2544825403855518e-08, 1.5712153638319064e-09),
    9.655408225482863e-10,
)
# gammaln(2 + f) / f, for |f| <= 1/2
_LOG_GAMMA = (
    *(0.42278433509846713, 0.3224670334241132, -0.06735230105319563, 0.02058080842778338),
    *(-0.007385551028935545, 0.002890510330865901, -0.0011927539009983087, 0.0005096695196526673),
    *(-0.00022315497746292723, 9.945761692157133e-05, -4.4923727564247656e-05),
    *(2.050601970174762e-05, -9.45628851510172e-06, 4.3828545383846665e-06),
    *(-1.9743106888421067e-06, 9.242852225162277e-07, -5.811277768921246e-07),
    2.7475390051909663e-07,
)
# y digamma(y) / (y - root), for 1 <= y <= 2, in y - 3/2. The root is the sum of two numbers.
_DIGAMMA = (
    *(1.4265838140477494, 0.31561474410964213, -0.06281369492027987, 0.01793509965991083),
    *(-0.005921836374572329, 0.0021055245453552008, -0.0007808823631135956),
    *(0.00029713867777156263, -0.00011492420647282236, 4.49254461497353e-05),
    *(-1.7687150435234557e-05, 6.997232589214956e-06, -2.7791592082028367e-06),
    *(1.1056508971126337e-06, -4.3348675603916483e-07, 1.729202868870817e-07),
    *(-8.414843249408442e-08, 3.361752226974453e-08),
)
_ROOT_HIGH, _ROOT_LOW = 1.4616321449683622, 9.549995429965697e-17
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_STIRLING = 9  # from here on, series in those numbers are good to a rounding
_HANKEL = 20  # and from here on, the asymptotic series of a Bessel function
_TINY_FOR_GAMMA, _HUGE_FOR_GAMMA = 2.0**-1024, 2.556348e305  # beyond, SciPy's `gammaln` overflows


def _binary(name: str, reflected: bool = False) -> Callable[[Real, Real | float], Real]:
    if reflected:
        return lambda self, other: self.lift(other).apply(name, self)
    return lambda self, other: self.apply(name, other)


@dataclasses.dataclass(frozen=True)
class Real:
    """A number in the generated code, whose operators write more of it."""

    writer: Writer
    expr: Expr

    def lift(self, other: Real | float) -> Real:
        if isinstance(other, Real):
            return other
        return Real(self.writer, constant(float(other), "float64"))

    def apply(self, name: str, *others: Real | float) -> Real:
        operands = [self.lift(other).expr for other in others]
        return Real(self.writer, self.writer.apply(name, self.expr, *operands))

    def if_below(self, limit: float, then: Real | float, otherwise: Real | float) -> Real:
        """A NaN is below nothing."""
        is_below = self.writer.test("less", self.expr, self.lift(limit).expr)
        options = self.lift(then).expr, self.lift(otherwise).expr
        return Real(self.writer, self.writer.apply("where", is_below, *options))

    def polynomial(self, coefficients: Sequence[float]) -> Real:
        """By pairs of terms, because one long chain of products would keep the processor idle."""
        terms, power = [self.lift(c) for c in coefficients], self
        while len(terms) > 1:
            pairs = [low + high * power for low, high in zip(terms[::2], terms[1::2])]
            terms, power = pairs + terms[2 * len(pairs) :], power * power
        return terms[0]

    def __abs__(self) -> Real:
        return self.apply("absolute")

    def __neg__(self) -> Real:
        return self.apply("negative")

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)


def _erfcx_of_positive(x: Real) -> Real:
    return (1 - 8 / (x + 4)).polynomial(_ERFCX) * (0.5 / (x + 0.5))


def erfcx(x: Real) -> Real:
    right = _erfcx_of_positive(abs(x))
    return x.if_below(0, 2 * (x * x).apply("exp") - right, right)


def log_ndtr(x: Real) -> Real:
    scaled, exponent = 0.5 * _erfcx_of_positive(abs(x) * math.sqrt(0.5)), -0.5 * x * x
    tail = scaled * exponent.apply("exp")
    rest = 1 - tail
    logarithm = x.if_below(0, scaled, rest).apply("log")
    lost = (1 - rest - tail) / rest  # what `rest` rounded off
    return -abs(logarithm + x.if_below(0, exponent, lost))


def _sin_pi(f: Real) -> Real:
    """For |f| <= 1/2."""
    series = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)]
    return f * (f * f).polynomial(series)


def gammaln(x: Real) -> Real:
    """Of |x|, shifted to near 2 or by Stirling's series, and then reflected."""
    z = abs(x)
    whole = z.apply("rint")
    f = z - whole
    product = whole.if_below(1, z * (z + 1), whole.if_below(2, z, 1))
    for k in range(2, _STIRLING):
        product = product * whole.if_below(k + 1, 1, f + k)
    logarithm = z.if_below(_STIRLING, product, z).apply("log")
    near = f * f.polynomial(_LOG_GAMMA) + whole.if_below(2, -logarithm, logarithm)
    inverse = 1 / z
    series = [b / ((2 * k + 2) * (2 * k + 1)) for k, b in enumerate(_BERNOULLI)]
    correction = inverse * (inverse * inverse).polynomial(series)
    far = (z - 0.5) * (logarithm - 1) + (0.5 * math.log(2 * math.pi) - 0.5 + correction)
    right = z.if_below(_STIRLING, near, far)
    wave = x.if_below(-1e-100, abs(z * _sin_pi(f)), math.pi)  # the logarithm of zero is slow
    left = z.if_below(1e-100, right, -(wave / math.pi).apply("log") - right)
    value = x.if_below(0, left, x.if_below(_HUGE_FOR_GAMMA, right, math.inf))
    return z.if_below(math.inf, z.if_below(_TINY_FOR_GAMMA, math.inf, value), x)


def digamma(x: Real) -> Real:
    z = x.if_below(0, 1 - x, x)
    y = z.if_below(2, z.if_below(1, z + 1, z), z - z.apply("floor") + 1)
    # The steps from y to z add up to one fraction.
    top, bottom = z.if_below(1, -1, 0), z.if_below(1, z, 1)
    for k in range(_STIRLING - 2):
        step = z.if_below(k + 2, 1, y + k)
        top, bottom = top * step + z.if_below(k + 2, 0, bottom), bottom * step
    near = (y - _ROOT_HIGH - _ROOT_LOW) * (y - 1.5).polynomial(_DIGAMMA) / y + top / bottom
    inverse = 1 / z
    square = inverse * inverse
    series = square * square.polynomial([b / (2 * k + 2) for k, b in enumerate(_BERNOULLI)])
    right = z.if_below(_STIRLING, near, z.apply("log") - 0.5 * inverse - series)
    f = x - x.apply("rint")
    cotangent = abs(f).if_below(math.ulp(0.0), math.nan, _sin_pi(0.5 - abs(f)) / _sin_pi(f))
    return x.if_below(0, right - math.pi * cotangent, right)


def _scaled_bessel(x: Real, order: int) -> Real:
    """`exp(-|x|)` times the modified Bessel function of order 0 or 1."""
    z = abs(x)
    rising = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(36)]
    near = (0.25 * z * z).polynomial(rising) * (-z).apply("exp")
    ratios = [((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, 24)]
    falling = list(itertools.accumulate(ratios, operator.mul, initial=1.0))
    inverse = 1 / z
    far = inverse.polynomial(falling) * inverse.apply("sqrt") * (2 * math.pi) ** -0.5
    if order == 0:
        return z.if_below(_HANKEL, near, far)
    return z.if_below(_HANKEL, (0.5 * x + 0.0) * near, far.apply("copysign", x))


def _in_double(formula: Callable[[Real], Real]) -> Callable[[Writer, Expr], Expr]:
    def write(writer: Writer, x: Expr) -> Expr:
        return writer.cast(formula(Real(writer, writer.cast(x, "float64"))).expr, x.dtype)

    return write


FORMULAS = {
    "erfcx": _in_double(erfcx),
    "log_ndtr": _in_double(log_ndtr),
    "gammaln": _in_double(gammaln),
    "psi": _in_double(digamma),
    "i0e": _in_double(lambda x: _scaled_bessel(x, 0)),
    "i1e": _in_double(lambda x: _scaled_bessel(x, 1)),
    "i0": _in_double(lambda x: _scaled_bessel(x, 0) * abs(x).apply("exp")),
    "i1": _in_double(lambda x: _scaled_bessel(x, 1) * abs(x).apply("exp")),
}
