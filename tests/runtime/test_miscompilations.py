"""Programs that some C compiler gets wrong without one of the toolchain's flags."""

import numpy as np
import pytest

import srcad

cdist = pytest.importorskip("scipy.spatial.distance").cdist


def distances(a, b):
    flat = np.ravel(cdist(a, b) + cdist(a, b, "sqeuclidean"))
    return np.sum(np.sin(flat) * np.cos(1.0 + np.arange(flat.size)))


def test_hvp_of_short_rows():
    """gcc 12.2 with AVX-512 needs -fno-tree-slp-vectorize."""
    r = np.random.default_rng(0)
    a, b, v = r.normal(size=(3, 2)), r.normal(size=(4, 2)), r.normal(size=(3, 2))
    want = np.tensordot(srcad.hessian(distances, backend="numpy")(a, b), v)
    np.testing.assert_allclose(srcad.hvp(distances, backend="c")(a, v, b), want)
