"""Products of small matrices of constant shape have a kernel of their own."""

import numpy as np
import pytest

import srcad

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.complex128])
def test_small_products_agree_with_numpy(dtype):
    def loss(a, b, turns):
        a, b = (x * (1 + 0.5j) if dtype is np.complex128 else x for x in (a, b))
        product = (a @ b) @ b.T
        return np.sum(np.abs(product[1:]) ** 2) / turns

    real = np.zeros(1, dtype).real.dtype
    a, b = RNG.standard_normal((7, 5)).astype(real), RNG.standard_normal((5, 15)).astype(real)
    native, plain = (srcad.grad(loss, argnums=(0, 1), backend=name) for name in ("c", "numpy"))
    assert "sr_product_" in native.source(a, b, 1000, target="c")
    for first in (1.0, np.nan):  # the first row is discarded, whatever it holds
        a[0, 0] = first
        for got, want in zip(native(a, b, 1000), plain(a, b, 1000), strict=True):
            assert np.isfinite(got).all()
            np.testing.assert_allclose(got, want, rtol=1e-3 if real == np.float32 else 1e-10)
