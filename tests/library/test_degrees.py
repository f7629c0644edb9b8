"""NumPy drops a polynomial's zero top coefficient. That must not drop its derivative silently."""

import numpy as np
import pytest
from numpy.polynomial import polynomial

import srcad

ZEROS = np.zeros(3)


@pytest.mark.parametrize(
    "function, reason",
    [
        (
            lambda c: polynomial.polyval(1.5, polynomial.polysub(c, [1.0, 2.0])),
            "highest coefficient",
        ),
        (lambda c: polynomial.polyval(1.5, polynomial.polyint(c[:1])), "short cut"),
        (lambda c: np.polyval(np.polymul(c, [1.0, 2.0]), 1.5), "highest coefficient"),
    ],
)
def test_dropped_coefficient_is_refused(function, reason):
    assert srcad.jit(function, backend="numpy")(ZEROS) == function(ZEROS)
    with pytest.raises(srcad.UnsupportedError, match=reason):
        srcad.grad(function, backend="numpy")(ZEROS)


def test_constant_zero_coefficient_is_dropped():
    def function(c):
        return polynomial.polyval(2.0, polynomial.polymul(c, [1.0, 2.0, 0.0]))

    assert srcad.grad(function, backend="numpy")(np.ones(2)).tolist() == [5.0, 10.0]
