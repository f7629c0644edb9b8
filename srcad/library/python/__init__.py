"""Python's builtins and the standard library. Importing a module registers it."""

from srcad.library.python import containers, iterables, numbers, objects, special

__all__ = ["containers", "iterables", "numbers", "objects", "special"]
