"""`scipy.optimize`. Each solution is differentiated by the implicit function theorem."""

from srcad.library.scipy import (  # noqa: F401
    optimize_fits,
    optimize_minima,
    optimize_roots,
    optimize_scalar,
)
