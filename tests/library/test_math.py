"""What `math` and `statistics` have only in some versions of Python."""

import math
import statistics

import numpy as np
import pytest

import srcad

pytestmark = pytest.mark.skipif(not hasattr(math, "sumprod"), reason="needs Python 3.12")


def sum_of_products(p, q):
    return math.sumprod(p, q)


@pytest.mark.parametrize(
    "p, q",
    [
        ([1e16, 1.0, -1e16], [1.0, 1.0, 1.0]),
        ([0.1, -0.1 * 0.1], [0.1, 1.0]),
        ([math.inf, 1.0], [1.0, 2.0]),
        ([1, 2], [3, 4]),
        ([1, 2], [0.5, 4.0]),
        (np.arange(3.0), np.arange(3.0)),
        ([], []),
    ],
)
def test_sumprod_rounds_as_python_does(p, q, backend):
    got, expected = srcad.jit(sum_of_products, backend=backend)(p, q), math.sumprod(p, q)
    assert got == expected
    assert isinstance(got, float) == isinstance(expected, float)


def test_sumprod_has_a_gradient_and_checks_lengths(backend):
    gradient = srcad.grad(sum_of_products, backend=backend)
    assert gradient([1.0, 2.0], [3.0, 4.0]) == [3.0, 4.0]
    np.testing.assert_array_equal(gradient(np.ones(3), np.arange(3.0)), [0, 1, 2])
    with pytest.raises(ValueError):
        gradient(np.ones(3), np.ones(2))


@pytest.mark.parametrize("scale", [1e-80, 1.0, 1e100])
def test_correlation_at_any_scale(scale):
    x, y = [scale * k for k in (1, 2, 4)], [scale * k for k in (1, 3, 2)]
    correlation = srcad.jit(lambda x, y: statistics.correlation(x, y), backend="numpy")
    assert correlation(x, y) == pytest.approx(statistics.correlation(x, y), rel=1e-15, abs=0)
