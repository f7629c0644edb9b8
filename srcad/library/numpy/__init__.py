"""NumPy, and the parts of Python that every program uses. Importing a module registers it."""

import numpy as np

from srcad.library import python, scipy, transformations
from srcad.library.numpy import (
    arranging,
    core,
    creation,
    einsum,
    elementwise,
    fft,
    indices,
    inspection,
    joining,
    linalg,
    linalg_factors,
    mapping,
    memory,
    missing,
    polynomials,
    products,
    random,
    reductions,
    repeating,
    selecting,
    series,
    signals,
    sorting,
    statistics,
    ufunc_methods,
    writing,
)
from srcad.library.tools.semantics import result_types

__all__ = [
    "arranging",
    "core",
    "creation",
    "einsum",
    "elementwise",
    "fft",
    "indices",
    "inspection",
    "joining",
    "linalg",
    "linalg_factors",
    "mapping",
    "memory",
    "missing",
    "polynomials",
    "products",
    "python",
    "random",
    "reductions",
    "repeating",
    "scipy",
    "selecting",
    "series",
    "signals",
    "sorting",
    "statistics",
    "transformations",
    "ufunc_methods",
    "writing",
]

result_types.PREDICTABLE_MODULES.update(
    module.__name__
    for module in (
        *(creation, einsum, elementwise, fft, indices, joining, linalg, missing, polynomials),
        *(products, reductions, repeating, selecting, signals, sorting, statistics),
        *(ufunc_methods, writing),
    )
)
result_types.DECIDED_BY_DATA += [np.real_if_close, np.poly, np.roots, np.linalg.eig]
result_types.DECIDED_BY_DATA += [np.linalg.eigvals, np.linalg.matrix_power]
