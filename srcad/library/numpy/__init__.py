"""NumPy, and the parts of Python that every program uses. Importing a module registers it."""

from srcad.library import python, transformations
from srcad.library.numpy import core, starter

__all__ = ["core", "python", "starter", "transformations"]
