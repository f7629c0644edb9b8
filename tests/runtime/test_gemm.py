"""The runtime's matrix products against NumPy's, over shapes and layouts."""

import itertools

import handwritten
import numpy as np
import pytest

EXTENTS = [0, 1, 1, 2, 3, 5, 6, 7, 8, 13, 16, 17, 33, 64, 70, 300]
LARGE = [
    (1, 300, 290, 520),
    (16, 700, 16, 16),
    (16, 16, 16, 700),
    (1, 9, 5, 30_000),
    (1, 5000, 1, 300),
    (1, 1, 5000, 300),
    (1, 1, 1, 200_000),
    (1, 3000, 10, 64),
    (3, 20, 1100, 40),
    (2000, 3, 3, 3),
]


def laid_out(rng, shape, dtype, layout):
    """Small integers, so that every order of summation gives the same result."""
    batches, rows, columns = shape

    def draw(*extents):
        return rng.integers(-3, 4, extents).astype(dtype)

    if layout == "C":
        return draw(*shape)
    if layout == "F":
        return draw(batches, columns, rows).transpose(0, 2, 1)
    if layout == "window":
        return draw(batches, rows + 2, columns + 3)[:, 1:-1, 2:-1]
    return draw(batches, 2 * rows, 2 * columns)[:, ::-2, ::2]


def compare(gemm, rng, dtype, shape, layouts):
    batches, m, n, k = shape
    accumulate, summed, repeated = map(bool, rng.integers(2, size=3))
    a = laid_out(rng, (batches, m, k), dtype, layouts[0])
    b = laid_out(rng, (1 if repeated else batches, k, n), dtype, layouts[1])
    c = laid_out(rng, (1 if summed else batches, m, n), dtype, layouts[2])
    product = np.ascontiguousarray(a) @ np.ascontiguousarray(b)
    expected = (product.sum(0, keepdims=True) if summed else product) + accumulate * c
    whole = c if c.base is None else c.base
    before = c.copy(), whole.copy()
    strides = (0 if summed else c.strides[0], *c.strides[1:])
    target = np.lib.stride_tricks.as_strided(c, (batches, m, n), strides)
    gemm(a, np.broadcast_to(b, (batches, k, n)), target, accumulate, 1)
    assert np.array_equal(c, expected), (shape, layouts, accumulate, summed, repeated)
    c[...] = before[0]
    assert np.array_equal(whole, before[1]), "wrote outside the result"


def sweep(dtype, rounds):
    rng, gemm = np.random.default_rng(0), handwritten.gemm(dtype)
    for _ in range(rounds):
        shape = (int(rng.choice([1, 1, 2, 5])), *map(int, rng.choice(EXTENTS, 3)))
        compare(gemm, rng, dtype, shape, rng.choice(["C", "F", "window", "steps"], 3))
    for shape, layouts in itertools.product(LARGE, ["CCC", "FCC", "CFC", "FFF"]):
        compare(gemm, rng, dtype, shape, layouts)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_match_numpy(dtype):
    sweep(dtype, 1500)


def test_nan_stays_in_its_row_and_old_contents_are_ignored():
    a, c = np.ones((1, 7, 5)), np.full((1, 7, 3), np.nan)
    a[0, 2, 4] = np.nan
    handwritten.gemm("float64")(a, np.ones((1, 5, 3)), c, False, 1)
    np.testing.assert_array_equal(c, a @ np.ones((5, 3)))


def test_long_float32_sums_stay_accurate():
    a, c = np.full((1, 4, 1_000_000), 0.1, np.float32), np.empty((1, 4, 4), np.float32)
    handwritten.gemm("float32")(a, a.transpose(0, 2, 1), c, False, 1)
    np.testing.assert_allclose(c, 1e4, rtol=2e-5)
