"""NumPy, and the parts of Python that every program uses. Importing a module registers it."""

from srcad.library import python, transformations
from srcad.library.numpy import (
    arranging,
    core,
    creation,
    inspection,
    joining,
    products,
    reductions,
    selecting,
    ufunc_methods,
    writing,
)

__all__ = [
    "arranging",
    "core",
    "creation",
    "inspection",
    "joining",
    "products",
    "python",
    "reductions",
    "selecting",
    "transformations",
    "ufunc_methods",
    "writing",
]
