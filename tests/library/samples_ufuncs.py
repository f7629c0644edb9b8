"""Every ufunc in the table of partial derivatives, the methods of ufuncs, and their relatives."""

import numpy as np
from sampling import RAISES, Sample, normal, positive

from srcad import ops

ALL, REAL = ("f8", "f4", "i8", "c16"), ("f8", "f4", "i8")
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, 1.0])
ON_POSITIVES = "sqrt log log2 log10 power float_power".split()
ON_INTEGERS = "bitwise_and bitwise_or bitwise_xor invert left_shift right_shift".split()


def of_ufunc(ufunc):
    name = ufunc.__name__
    draw = positive if name in ON_POSITIVES + ON_INTEGERS else normal
    inputs = [draw(2, 3), draw(3)][: ufunc.nin]
    if name == "arccosh":
        inputs = [lambda rng: 1 + positive(2, 3)(rng)]
    if name == "ldexp":
        inputs[1] = np.array([2, -1, 0])
    takes_complex = any(loop.startswith("D") for loop in ufunc.types)
    takes_complex &= name not in ("maximum", "minimum", "fmax", "fmin")
    takes_complex &= not name.startswith(("less", "greater"))
    dtypes = ("i8", "u1") if name in ON_INTEGERS else ALL if takes_complex else REAL
    return Sample(lambda *x: ufunc(*x), *inputs, dtypes=dtypes, name=name)


def quietly(x):
    with np.errstate(divide="ignore"):
        return np.log(x)


def quietly_by_hand(x):
    before = np.geterr()
    np.seterr(divide="ignore")
    y = np.log(x)
    np.seterr(**before)
    return y


def written_at(ufunc, a, *rest):
    ufunc.at(a, *rest)
    return a


SAMPLES = [
    of_ufunc(u) for u in ops.UFUNCS if getattr(np, u.__name__, None) is u and u is not np.spacing
] + [
    Sample(quietly, positive(3)),
    Sample(quietly_by_hand, positive(3)),
    Sample(lambda x: np.spacing(np.floor(x)), normal(3), dtypes=("f8",)),
    Sample(lambda a, b: np.add(a, b, out=a, where=b > 0), normal(2, 3), normal(3)),
    Sample(lambda a, b: (np.subtract.outer(a, b), np.hypot.outer(b, 2.0)), normal(2, 3), normal(4)),
    Sample(
        lambda a: (np.add.reduce(a), np.multiply.reduce(a, (0, 1), keepdims=True)),
        normal(2, 3),
        dtypes=ALL,
    ),
    Sample(lambda a: (np.maximum.reduce(a, None), np.fmin.reduce(a, 1, initial=0.0)), normal(2, 3)),
    Sample(lambda a: (np.logical_and.reduce(a > 0), np.logical_xor.reduce(a > 0, 1)), normal(2, 3)),
    Sample(
        lambda a: (np.logaddexp.reduce(a, 1), np.logaddexp.reduce(a, None, keepdims=True)),
        normal(2, 3),
    ),
    Sample(
        lambda a: (np.subtract.reduce(a, 1), np.divide.reduce(a, 0, initial=2.0)),
        normal(2, 3),
        dtypes=REAL,
    ),
    Sample(lambda a: (np.hypot.reduce(a, (0, 1)), np.logaddexp2.reduce(a[0])), normal(2, 3)),
    Sample(lambda a: np.subtract.reduce(a[:0]), normal(3), dtypes=RAISES),
    Sample(
        lambda a: (np.add.accumulate(a, 1), np.multiply.accumulate(a)), normal(2, 3), dtypes=ALL
    ),
    Sample(
        lambda a: (np.maximum.accumulate(a, 1), np.logaddexp.accumulate(a[0])),
        normal(2, 4),
        dtypes=REAL,
    ),
    Sample(
        lambda a: (np.add.reduceat(a, [0, 3, 1, 1], 1), np.maximum.reduceat(a[0], [0, 2])),
        normal(2, 5),
        dtypes=REAL,
    ),
    Sample(lambda a, b: written_at(np.add, a, [0, 1, 0], b), normal(2, 3), normal(3), dtypes=ALL),
    Sample(lambda a, b: written_at(np.subtract, a, ([0, 0], [1, 1]), b), normal(2, 3), normal(2)),
    Sample(
        lambda a, b: written_at(np.multiply, a, [0, 1, 0], b), normal(2, 3), normal(3), dtypes=REAL
    ),
    Sample(lambda a, b: written_at(np.maximum, a, [2, 2, 0], b), normal(3), normal(3)),
    Sample(lambda a: written_at(np.sin, a, [2, 2, 0]), normal(3)),
    Sample(
        lambda x: (np.round(9 * x), np.around(x, 1), (99 * x).round(-1), np.round(x[0], 2)),
        normal(5),
        dtypes=ALL,
    ),
    Sample(
        lambda x: (np.fix(9 * x), np.modf(9 * x), np.divmod(x, 0.3)), normal(5), dtypes=("f8", "f4")
    ),
    Sample(lambda x: np.frexp(9 * x), normal(5), dtypes=REAL),
    Sample(
        lambda z: (z.conj(), z.conjugate(), z.real, z.imag, np.real(z), np.imag(z)),
        normal(3),
        dtypes=ALL,
    ),
    Sample(lambda z: (np.angle(z), np.angle(z, deg=True)), normal(3), dtypes=ALL),
    Sample(lambda x: (np.sinc(x), np.sinc(x / 20), np.sinc(x - x[0])), normal(4), dtypes=ALL),
    Sample(
        lambda x, s: np.nan_to_num(x + s.astype(x.dtype), nan=2.0, posinf=3.0, neginf=-1.0),
        normal(5),
        SPECIAL,
    ),
    Sample(lambda s: (np.nan_to_num(s), np.nan_to_num(s, copy=False), s), SPECIAL, dtypes=("f8",)),
    Sample(
        lambda s: (np.isposinf(s), np.isneginf(s), np.isclose(s, s[:, None], equal_nan=True)),
        SPECIAL,
    ),
    Sample(
        lambda x: (np.allclose(x, x + 1e-9), np.allclose(x, 0.5), np.isclose(x[0], 1)),
        normal(3),
        dtypes=ALL,
    ),
    Sample(
        lambda x: (np.array_equal(x, x), np.array_equal(x, x[1:]), np.array_equal(x, -x)), normal(3)
    ),
    Sample(lambda x: (np.real_if_close(x + 0j), np.real_if_close(x + 1j)), normal(3)),
    Sample(
        lambda x: (np.clip(x, -0.3, 0.4), np.clip(x, None, 0), x.clip(min=x[0] + 0.01)),
        normal(2, 3),
        dtypes=REAL,
    ),
    Sample(lambda x: (x.view(), x.view(x.dtype)), normal(3)),
    Sample(lambda x: x.view(np.int64).view(np.float64), normal(3), dtypes=("f8",), refused=True),
    Sample(lambda x: x[0].view(np.int64).view(np.float64), normal(3), dtypes=("f8",), refused=True),
]
