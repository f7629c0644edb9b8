"""Every back end raises what Python and NumPy raise for arithmetic that has no result."""

import numpy as np
import pytest

import srcad


def arithmetic(x, which, a, b):
    if which == 0:
        return x * (a / b)
    if which == 1:
        return x * (a // b)
    if which == 2:
        return x * (a % b)
    if which == 3:
        return x * a**b
    _ = 1 / a
    return x


def powers(x, which, bases, exponents):
    if which == 0:
        return x * (bases**exponents)[0]
    _ = bases**exponents
    return x


def test_between_python_numbers(backend):
    gradient = srcad.grad(arithmetic, backend=backend)
    for which in range(5):
        assert gradient(1.0, which, 7.0, 2.0) == pytest.approx(arithmetic(1.0, which, 7.0, 2.0))
    for args in [(0, 1.0, 0.0), (1, 1.0, 0.0), (2, 1.0, 0.0), (3, 0.0, -1.0), (4, 0.0, 1.0)]:
        with pytest.raises(ZeroDivisionError):
            gradient(1.0, *args)
    with pytest.raises(OverflowError):
        gradient(1.0, 3, 1e200, 2.0)


def test_a_negative_integer_exponent_is_refused_even_where_it_is_not_read(backend):
    gradient, bases = srcad.grad(powers, backend=backend), np.arange(2, 10)
    assert gradient(1.0, 0, bases, bases) == 4
    for which in range(2):
        with pytest.raises(ValueError, match="negative integer powers"):
            gradient(1.0, which, bases, 5 - bases)
