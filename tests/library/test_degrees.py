"""NumPy drops a polynomial's zero top coefficient. That must not drop its derivative."""

import numpy as np
import pytest
from numpy.polynomial import Chebyshev, Polynomial, chebyshev, hermite, legendre, polynomial

import srcad

ZEROS, DATA, MASK = np.zeros(3), np.arange(6.0), np.array([1.0, 1.0, 0.0])


def product_in_a_loop(c):
    p = np.ones(1)
    for k in range(int(c.size + c[0] * 0)):
        p = 0.5 * polynomial.polymul(p, np.array([1.0, c[k]]))
    return polynomial.polyval(1.5, p)


def written_to(c):
    p = polynomial.polyadd(c, [1.0, 2.0])
    p[0] += 1.0
    return polynomial.polyval(1.5, p)


SMOOTH = {
    "difference": lambda c: polynomial.polyval(1.5, polynomial.polysub(c, [1.0, 2.0])),
    "integral": lambda c: polynomial.polyval(1.5, polynomial.polyint(c[:1], 2, [0.0, 1.0])),
    "square": lambda c: chebyshev.chebval(0.3, chebyshev.chebder(chebyshev.chebpow(c, 2))),
    "times_x": lambda c: hermite.hermval(0.3, hermite.hermmulx(c[:1])),
    "highest_first": lambda c: np.polyval(np.polyder(np.polyadd(np.polymul(c, c + MASK), c)), 1.5),
    "objects": lambda c: np.polyval((np.poly1d(c) * np.poly1d([1.0, 2.0])).coeffs, 1.5),
    "loop": product_in_a_loop,
    "constant_zero": lambda c: np.sum(np.cos(polynomial.polymul(c * MASK + MASK, [1.0, 2.0, 0.0]))),
    "trimmed": lambda c: polynomial.polyval(1.5, polynomial.polytrim(c + MASK)),
    "line": lambda c: hermite.hermval(0.3, hermite.hermline(c[0], c[1])),
    "still_slope": lambda c: np.sum(polynomial.polyline(c[0], np.maximum(c[1] - 1, 0))),
}
UNNOTICED = {
    "squares": lambda c: np.sum(np.trim_zeros(c + MASK) ** 2),
    "flat": lambda c: np.sum(1 - np.cos(np.trim_zeros(c + MASK))),
    "product": lambda c: np.sum((y := np.trim_zeros(c + MASK)) * np.sin(2 * y)),
    "flat_line": lambda c: np.sum(polynomial.polyline(c[0] + 1, c[1]) ** 2),
    "norm": lambda c: np.linalg.norm(2 * np.trim_zeros((c + MASK)[::-1])),
    "largest": lambda c: np.max(np.abs(np.trim_zeros(c + [1, 2, 0]))),
    "printed": lambda c: print(np.trim_zeros(c + MASK)) or c @ MASK,
    "first": lambda c: np.trim_zeros(c + MASK)[1],
    "lowest": lambda c: np.sum(polynomial.polymul(c + MASK, c + MASK)[:2]),
    "last": lambda c: np.polymul(c + 1 - MASK, c + 1)[-1],
}
SLOW = {
    "legendre": lambda c: legendre.legval(0.3, legendre.legmul(c, c + MASK)),
    "conversion": lambda c: polynomial.polyval(0.3, legendre.leg2poly(c)),
    "series": lambda c: ((Chebyshev(c) * Chebyshev(c + MASK) - 1) / 2).integ()(0.3),
    "power_series": lambda c: (Polynomial(c, (0, 3)) + 1).convert()(0.3),
}


def differences(function, x):
    steps = 1e-5 * np.eye(len(x))
    return np.array([(function(x + step) - function(x - step)) / 2e-5 for step in steps])


@pytest.mark.parametrize(
    "name", [*SMOOTH, *UNNOTICED, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)]
)
def test_a_fit_can_start_from_zeros(name):
    function = (SMOOTH | UNNOTICED | SLOW)[name]
    value, gradient = srcad.value_and_grad(function, backend="numpy")(ZEROS)
    assert value == pytest.approx(function(ZEROS))
    np.testing.assert_allclose(gradient, differences(function, ZEROS), atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["numpy", "c"])
@pytest.mark.parametrize("name", SMOOTH)
def test_second_derivatives_at_zeros(name, backend):
    expected = differences(srcad.grad(SMOOTH[name], backend="numpy"), ZEROS)
    hessian = srcad.hessian(SMOOTH[name], backend=backend)(ZEROS)
    np.testing.assert_allclose(hessian, expected, atol=1e-6)


def read_if_there(c):
    p = polynomial.polyadd(c, [1.0])
    return p[0] + (p[1] if len(p) > 1 else 0.0)


@pytest.mark.parametrize(
    "function",
    [
        lambda c: np.sum(polynomial.polyadd(c, [1.0])),
        lambda c: np.sum(polynomial.polyadd(c, [1.0])[:2]),
        lambda c: np.sum(polynomial.polyline(c[0], c[1])),
        lambda c: np.sum(np.sin(polynomial.polyadd(c, [1.0]))),
        written_to,
        read_if_there,
    ],
)
def test_other_uses_of_a_dropped_coefficient_are_refused(function):
    assert srcad.jit(function, backend="numpy")(ZEROS) == function(ZEROS)
    with pytest.raises(srcad.UnsupportedError, match="highest coefficient"):
        srcad.grad(function, backend="numpy")(ZEROS)


def test_a_coefficient_that_moves_only_in_second_order():
    def function(c):
        return np.sum(polynomial.polymul(c[:2], c[1:]))

    assert srcad.grad(function, backend="numpy")(ZEROS).tolist() == [0.0] * 3
    with pytest.raises(srcad.UnsupportedError, match="highest coefficient"):
        srcad.hvp(function, backend="numpy")(ZEROS, np.ones(3))


def test_a_trimmed_square_has_curvature_that_must_not_be_lost():
    with pytest.raises(srcad.UnsupportedError, match="trims zeros"):
        srcad.hvp(UNNOTICED["squares"], backend="numpy")(ZEROS, np.ones(3))


def test_a_constant_series_has_all_its_methods():
    def function(x):
        fitted = Polynomial.fit(DATA, DATA**2, 2)
        return x * fitted.linspace(3)[1][1] * Chebyshev([1, 2.0]).convert(kind=Polynomial).coef[1]

    assert srcad.grad(function, backend="numpy")(1.0) == pytest.approx(function(1.0))


@pytest.mark.parametrize(
    "function",
    [
        lambda c: np.polynomial.Legendre.basis(3)(c),
        lambda c: np.polynomial.Chebyshev(c).convert(kind=np.polynomial.Polynomial).coef,
        lambda c: np.polynomial.Polynomial(c).convert([0, 2], np.polynomial.Legendre).coef,
    ],
)
def test_series_from_class_methods_and_conversions(function):
    c, step = np.array([0.3, -0.7, 1.1]), np.array([1.0, 2.0, -1.0])
    value, slope = srcad.jvp(function, (c,), (step,), backend="numpy")
    np.testing.assert_allclose(value, function(c))
    difference = (function(c + 1e-6 * step) - function(c - 1e-6 * step)) / 2e-6
    np.testing.assert_allclose(slope, difference, atol=1e-7)
