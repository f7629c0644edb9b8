"""Programs that some C compiler gets wrong without one of the toolchain's flags."""

import ctypes

import numpy as np
import pytest

import srcad
from srcad_codegen.toolchain.compilers import PROGRAM_FLAGS, Compiler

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


# That case, reduced. gcc 12.2 packs the stores into the shuffle {0, 0, 4, 4, 4, 5, 6, 7} of eight
# doubles, and spells that `vpermilpd`, which cannot move an entry out of its pair.
SPREAD = """
void spread(double *y, const double *x) {
    double d[12];
    #pragma omp simd
    for (long i = 0; i < 12; i++) d[i] = x[i] + 1;
    y[0] = y[1] = d[0];
    y[2] = y[3] = d[4];
    y[4] = y[5] = d[8];
}
"""


def test_entries_spread_from_a_wide_vector(tmp_path):
    library = Compiler.find().build_library(SPREAD, PROGRAM_FLAGS, tmp_path, native=True)
    x, y = np.arange(12.0), np.zeros(6)
    ctypes.CDLL(str(library)).spread(y.ctypes, x.ctypes)
    assert y.tolist() == [1, 1, 5, 5, 9, 9]
