"""NumPy, and the parts of Python that every program uses. Importing a module registers it."""

from srcad.library import bottleneck, numba, pandas, python, scipy, settings, transformations
from srcad.library.numpy import (
    arranging,
    bessel,
    core,
    creation,
    einsum,
    elementwise,
    fft,
    filling,
    indices,
    inspection,
    interpolation,
    iterating,
    joining,
    linalg,
    linalg_factors,
    linalg_singular,
    mapping,
    masked,
    matrices,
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
    "bessel",
    "bottleneck",
    "core",
    "creation",
    "einsum",
    "elementwise",
    "fft",
    "filling",
    "indices",
    "inspection",
    "interpolation",
    "iterating",
    "joining",
    "linalg",
    "linalg_factors",
    "linalg_singular",
    "mapping",
    "masked",
    "matrices",
    "memory",
    "missing",
    "numba",
    "pandas",
    "polynomials",
    "products",
    "python",
    "random",
    "reductions",
    "repeating",
    "scipy",
    "selecting",
    "series",
    "settings",
    "signals",
    "sorting",
    "statistics",
    "transformations",
    "ufunc_methods",
    "writing",
]

result_types.SAFE_TO_TRY += [
    module.__name__
    for module in (
        *(arranging, creation, einsum, elementwise, fft, indices, joining, linalg, missing),
        *(polynomials, products, reductions, repeating, selecting, signals, sorting, statistics),
        *(inspection, interpolation, linalg_factors, linalg_singular, series),
        *(bessel, ufunc_methods, writing),
    )
]
result_types.ALWAYS_TRIED += [
    f"{scipy.__name__}.{part}"
    for part in (
        *("convolution", "fft", "integrate", "interpolate", "linalg", "ndimage", "optimize"),
        *("signal", "spatial", "special", "stats"),
    )
]
result_types.ALWAYS_TRIED.append(f"{polynomials.__name__}.poly.")
result_types.RARELY_EMPTY += [
    *(f"{statistics.__name__}.{name}" for name in ("cov.", "corrcoef.", "histogram")),
    *(f"{polynomials.__name__}.{name}." for name in ("polyfit", "polydiv", "roots")),
]
result_types.RIGHT_WHEN_EMPTY += [f"{scipy.__name__}.special", f"{scipy.__name__}.stats.evaluate"]
